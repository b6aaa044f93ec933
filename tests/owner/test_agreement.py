"""The move to feature version 2, and the bounds that an owner sets on what leaves."""

import json
import os
import pty
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest
import sqlalchemy as sa

from malkin_core.codecs.codec import random_axes, starter_codec
from malkin_core.codecs.tensor import Tensor
from malkin_core.errors import ConflictError, NotAgreedError
from malkin_core.kinds import Kind
from malkin_core.readers import read_sample
from malkin_ops.local_server import isolated_environment
from malkin_owner import Client
from malkin_owner.state import ledger
from malkin_server.store import schema
from tests.rounds import cohort
from tests.support.consortium import family_name, json_lines, threaded_consortium
from tests.support.outside import SHARED

RELEASE = SHARED.parent / "release"
needs_release = pytest.mark.skipif(
    not RELEASE.is_dir(), reason="../release is not a 0.1.0 checkout"
)


@pytest.fixture
def old(tmp_path):
    """A server whose database release 0.1.0 wrote. It serves an x86 model of version 1."""
    with zipfile.ZipFile(Path(__file__).parents[1] / "stored/0.1.0/backup.zip") as backup:
        backup.extract("malkin.db", tmp_path / "server")
    with threaded_consortium(tmp_path) as consortium:
        yield consortium


def upgrade(consortium):
    return consortium.admin.post("/admin/codecs/upgrade")


def reports(consortium, numbers=range(3)):
    for path in consortium.listings([0], numbers):
        opcodes, traits = read_sample(path).mnemonics(), {"import": ["kernel32.dll!Sleep"]}
        path.write_text(json.dumps({"kind": "x86", "opcodes": opcodes, "traits": traits}))
        yield path


def stored_traits(consortium):
    """For each stored tensor of version 2, whether its traits view holds anything."""
    with consortium.database.read() as connection:
        blobs = connection.scalars(sa.select(schema.tensors.c.codes)).all()
    return sorted(any(codes[512:]) for codes in blobs if len(codes) == 768)


def first_release(home, *arguments):
    sources = os.pathsep.join(str(RELEASE / name) for name in ("shared", "owner_client"))
    return subprocess.run(
        [sys.executable, "-m", "malkin_owner", *map(str, arguments)],
        env=isolated_environment(MALKIN_OWNER_HOME=home, PYTHONPATH=sources),
        capture_output=True,
        text=True,
    )


def test_joining_a_new_server_says_what_leaves_and_agrees(sqlite_consortium, tmp_path):
    joined = sqlite_consortium.owner_command(tmp_path / "a", "join", sqlite_consortium.invite("a"))
    assert "imports" in joined.stderr
    with Client(tmp_path / "a") as owner:
        assert owner.proposals() == []
        assert Tensor.from_bytes(owner.encode(next(reports(sqlite_consortium)))).codes[2].any()


def test_an_upgraded_server_stays_at_version_1_even_when_it_learns(old):
    old.listings([0, 2], range(3))
    assert old.admin_command("codec", "learn", old.folder / "listings").returncode == 0
    encoder = old.join("new").encoder()
    assert {encoder.current_codec(kind).version for kind in Kind} == {1}


def test_until_it_agrees_an_owner_goes_on_with_version_1(old):
    owner, paths = old.join("new"), list(reports(old))
    assert old.admin_command("codec", "upgrade").returncode == 0
    assert upgrade(old) == []
    assert all(result.verdict for result in owner.upload(paths, family=family_name(0)))
    assert owner.classify(paths[0]).best
    assert len(owner.similar(paths[0])) >= 3
    with pytest.raises(NotAgreedError, match=r"imports.*owner agree"):
        owner.sync()
    assert old.owner_command(owner, "agree").returncode == 1
    assert stored_traits(old) == []

    assert old.owner_command(owner, "agree", "--yes").returncode == 0
    assert (owner.sync().synced, stored_traits(old)) == (3, [True] * 3)


def test_once_version_2_serves_nothing_is_sent_without_agreement(old, monkeypatch):
    wary, paths = old.join("wary"), list(reports(old))
    upgrade(old)
    (other := old.join("other")).upload(old.listings([2, 4]), family_from_dir=True)
    old.retrain(switch_codec=True, force=True)
    saved, posted = other.encode(paths[0], for_verdict=True), []
    monkeypatch.setattr(wary.connection._http, "event_hooks", {"request": [posted.append]})
    for method in (wary.classify, wary.explain, wary.similar, wary.encode):
        with pytest.raises(NotAgreedError):
            method(paths[0])
    with pytest.raises(NotAgreedError):
        wary.classify(saved)
    results = [*wary.upload(paths), *wary.classify_many(paths)]
    assert {result.to_json()["code"] for result in results} == {"not-agreed"}
    assert {request.method for request in posted} == {"GET"}


@pytest.mark.parametrize(("answer", "left"), [(b"y\n", False), (b"n\n", True)])
def test_at_a_terminal_the_owner_is_asked(old, answer, left):
    owner = old.join("new")
    upgrade(old)
    ours, theirs = pty.openpty()
    os.write(ours, answer)
    streams = {"capture_output": False, "input": None, "stdin": theirs, "stderr": theirs}
    old.owner_command(owner, "sync", **streams)
    assert b"imports" in os.read(ours, 4096)
    os.close(ours), os.close(theirs)
    assert bool(owner.proposals()) is left


def test_a_larger_codec_is_refused_and_joining_again_does_not_accept_it(sqlite_consortium):
    owner, (left, right) = (
        sqlite_consortium.join("acme"),
        random_axes(starter_codec(Kind.X86).features, 64),
    )
    larger = replace(starter_codec(Kind.X86), left=left, right=right)
    sqlite_consortium.admin.send("POST", "/admin/codecs", content=larger.to_bytes())
    owner, path = sqlite_consortium.join("acme"), next(reports(sqlite_consortium))
    with pytest.raises(NotAgreedError, match="4,096 values of each view in place of 256"):
        owner.encode(path)
    owner.agree()
    assert Tensor.from_bytes(owner.encode(path)).codec_id == larger.id


def test_old_entries_are_read_again_or_go_on_as_opcodes_alone(old, monkeypatch):
    owner, (kept, zipped, gone, changed) = old.join("new"), reports(old, range(4))
    with zipfile.ZipFile(archive := old.folder / "a!b.zip", "w") as writing:
        writing.write(zipped, "inner.json")
    pack = ledger.pack
    with monkeypatch.context() as as_in_the_first_release:
        as_in_the_first_release.setattr(
            ledger,
            "pack",
            lambda arrays, about: pack(arrays, {k: about[k] for k in ("kind", "names")}),
        )
        owner.upload([kept, archive, gone, changed])
    gone.unlink()
    changed.write_text(changed.read_text().replace("Sleep", "Beep"))
    upgrade(old)
    owner.agree()
    assert (owner.sync().synced, stored_traits(old)) == (4, [False, False, True, True])


@needs_release
def test_old_arm_names_are_folded_when_synced_to_version_2(old, tmp_path):
    home, path = tmp_path / "early", tmp_path / "list.txt"
    text = "stmfd ldreqb mov bhs swi add blo ldmfd\n" * 5
    path.write_text(text)
    for command in (["join", old.invite("early")], ["upload", path]):
        assert first_release(home, *command).returncode == 0
    path.unlink()
    upgrade(old)
    with Client(home) as owner:
        owner.agree()
        assert owner.sync().synced == 1
        path.write_text(text)
        read_now = Tensor.from_bytes(owner.encode(path))
    with old.database.read() as connection:
        stored = connection.scalars(sa.select(schema.tensors.c.codes)).all()
    assert read_now.codes.tobytes() in stored


@needs_release
def test_the_first_releases_client_lists_the_kinds_that_it_knows(sqlite_consortium, tmp_path):
    home, path = tmp_path / "early", tmp_path / "list.txt"
    assert first_release(home, "join", sqlite_consortium.invite("early")).returncode == 0
    path.write_text("addiu lw sw jalr lui\n" * 5)
    (gone := tmp_path / "gone.txt").write_text("addiu lw jalr\n" * 5)
    with Client(home) as owner:
        owner.agree()
        owner.upload([path, gone, *sqlite_consortium.listings([0], range(1))])
        owner.withdraw([gone])
        assert [withdrawal.kind for withdrawal in owner.withdrawals()] == ["mips"]
        assert sorted(sample.kind for sample in owner.samples()) == ["mips", "x86"]
    (home / "ledger.db").unlink()  # As on a second machine, which was not upgraded.
    listed = first_release(home, "list", "--json")
    assert listed.returncode == 0, listed.stderr
    assert [sample["kind"] for sample in json_lines(listed)] == ["x86"]
    assert first_release(home, "list", "--withdrawn").returncode == 0


def test_a_round_of_version_2_needs_agreement_and_an_open_round_blocks_the_upgrade(old):
    members = cohort.gather(old)
    terms = {"owners": [member.name for member in members]}
    first = cohort.open_round(old, **terms)
    with pytest.raises(ConflictError, match="old version back"):
        upgrade(old)
    old.admin.send("DELETE", f"/admin/rounds/{first.id}")
    upgrade(old)
    assert (first.version, cohort.open_round(old, **terms).version) == (1, 2)
    with pytest.raises(NotAgreedError):
        members[0].turn()
    assert cohort.look(old).keys == {}


@needs_release
def test_the_first_releases_client_works_until_the_admin_moves_on(old, tmp_path):
    home, members = tmp_path / "early", cohort.gather(old, 2)
    paths = old.listings([0, 2], range(2))
    files = old.folder / "listings"
    for command in (
        ["join", old.invite("early")],
        ["upload", files, "--family-from-dir"],
        ["doctor"],
    ):
        finished = first_release(home, *command)
        assert finished.returncode == 0, finished.stdout + finished.stderr

    owners = ["early", *(member.name for member in members)]
    cohort.open_round(old, kind="mips", owners=owners)
    round_ = cohort.open_round(old, owners=owners, keep_vocabulary=True)
    for _ in range(2):
        for member in members:
            member.turn(kind="x86")
        assert first_release(home, "contribute", files, "--no-wait").returncode == 0
    members[0].turn(kind="x86"), members[1].turn(kind="x86")
    assert old.admin.get(f"/admin/rounds/{round_.id}")["state"] == "done"

    old.admin.send("DELETE", f"/admin/rounds/{cohort.look(old).id}")
    upgrade(old)
    assert json_lines(first_release(home, "classify", paths[0], "--json"))[0]["best"]
    cohort.open_round(old, owners=owners)
    for command in (["upload", paths[0]], ["contribute", files, "--no-wait"]):
        assert "upgrade malkin" in first_release(home, *command).stderr
    with Client(home) as upgraded:
        assert upgraded.proposals()
        upgraded.agree()
        assert upgraded.sync().synced == 4
