"""Colleagues see the same paths and hashes, which the server holds only as ciphertext."""

import hashlib
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
import sqlalchemy as sa
from hypothesis import given
from hypothesis import strategies as st

from malkin_core.errors import DamagedError, NotFoundError
from malkin_core.transport import Connection
from malkin_core.wire.shared_ledger import MAX_PATHS, MAX_SEALED_BYTES
from malkin_owner import Client
from malkin_owner.samples import sharing
from malkin_owner.state.home import OwnerHome
from malkin_owner.state.keys import AccountKey
from malkin_owner.state.sealing import Sealer
from malkin_owner.state.shared_paths import SamplePath
from malkin_server.runtime.backups import back_up, restore
from malkin_server.runtime.home import ServerHome
from malkin_server.store.schema import ledger_entries
from tests.owner.machines import new_codec, set_codec, snapshot
from tests.support.consortium import store_red, threaded_consortium
from tests.support.teams import colleague

KEY, ID, SHA256 = AccountKey("1" * 64), "a" * 32, "b" * 64
RELEASES = sorted(file.parent for file in Path(__file__).parents[1].glob("stored/*/ledger.db"))


class Team:
    """A manager, a colleague who may upload, and three files."""

    def __init__(self, consortium):
        self.consortium = consortium
        self.first = consortium.join("acme")
        self.second = colleague(consortium, self.first, "second", scope="upload")
        self.files = consortium.listings([6], range(3))
        self.folder = self.files[0].parent

    def sealed_paths(self):
        query = ledger_entries.select().where(~ledger_entries.c.is_erasure)
        with self.consortium.database.read() as connection:
            return connection.execute(query.order_by(ledger_entries.c.position)).all()


@pytest.fixture
def team(sqlite_consortium):
    return Team(sqlite_consortium)


@pytest.fixture
def team_on_each_database(consortium):
    return Team(consortium)


def seen(client):
    return sorted(path for sample in client.samples() for path in sample.paths)


def texts(paths):
    return sorted(map(str, paths))


def sha256_of(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def entry(path):
    return SamplePath(ID, f"x86 {SHA256}", path, SHA256)


@given(st.binary(max_size=8000), st.booleans())
def test_any_path_comes_back_from_one_of_a_few_sizes(path, is_folder):
    sealer, original = Sealer(KEY, "acme"), entry(path)
    original = original._replace(sha256=None) if is_folder else original
    sealed = sealer.seal_path(original)
    assert sealer.open_path(ID, sealed) == original
    assert len(sealed) in (256, 512, 1024, 2048, 4096, 8192)


def test_ordinary_paths_have_one_size_and_an_endless_one_is_cut():
    sizes = [len(Sealer(KEY, "acme").seal_path(entry(b"/" * n))) for n in (1, 160, 100_000)]
    assert sizes == [256, 256, MAX_SEALED_BYTES]


def test_an_entry_opens_only_for_its_key_account_and_sample():
    sealed = Sealer(KEY, "acme").seal_path(entry(b"/in/a"))
    others = (AccountKey("2" * 64), "acme", ID), (KEY, "other", ID), (KEY, "acme", "c" * 32)
    for key, account, sample_id in others:
        with pytest.raises(DamagedError):
            Sealer(key, account).open_path(sample_id, sealed)


def test_a_colleague_sees_finds_and_exports_the_same_paths_and_hashes(team):
    results = team.first.upload(team.folder, family="A")
    hashes = [sha256_of(path) for path in team.files]
    shutil.rmtree(team.folder)
    assert team.second.samples() == team.first.samples()
    assert seen(team.second) == texts(team.files)
    assert team.second.export("csv") == team.first.export("csv")
    assert all(sha256 in team.second.export("csv") for sha256 in hashes)
    for client in (team.first, team.second):
        assert client.find(team.folder) == sorted(result.id for result in results)
        assert client.find(hashes[1].upper()) == [results[1].id]
    assert team.second.relabel(team.files[0], "B") == 1
    assert team.second.withdraw(hashes[2]) == [results[2].id]


def test_a_file_here_outranks_a_colleagues_at_the_same_path(team):
    [theirs] = team.first.upload(team.files[0])
    team.second.samples()
    shutil.copy(team.files[1], team.files[0])
    with pytest.raises(NotFoundError):
        team.second.withdraw(team.files[0])
    [ours] = team.second.upload(team.files[0])
    assert team.second.withdraw(team.files[0]) == [ours.id]
    assert [sample.id for sample in team.second.samples()] == [theirs.id]


def test_a_folder_that_both_machines_have_changes_only_this_ones_samples(team, caplog):
    [theirs] = team.first.upload(team.files[0])
    team.files[0].unlink()
    [ours, _] = team.second.upload(team.folder)
    assert team.second.set_tlp(team.folder, "green") == 2
    assert "1 of the samples" in caplog.text
    shutil.rmtree(team.folder)
    assert ours.id in team.second.withdraw(team.folder)
    with pytest.raises(NotFoundError, match="add --any-machine"):
        team.second.withdraw(team.folder)
    assert [(sample.id, sample.tlp) for sample in team.second.samples()] == [(theirs.id, "amber")]
    assert team.second.withdraw(team.folder, any_machine=True) == [theirs.id]


def test_the_server_holds_no_path_or_hash_and_no_red_sample(team):
    team.first.upload(team.files[0], tlp="red")
    amber = team.first.upload(team.files[1:])
    assert {row.id for row in team.sealed_paths()} == {result.id for result in amber}
    stored = b"".join(f.read_bytes() for f in team.consortium.home.path.glob("malkin.db*"))
    sha256 = sha256_of(team.files[1])
    secrets = team.files[1].name.encode(), sha256.encode(), bytes.fromhex(sha256)
    assert [secret for secret in secrets if secret in stored] == []
    assert seen(team.second) == texts(team.files[1:])


def test_another_account_and_a_token_that_only_classifies_get_no_entries(team):
    team.first.upload(team.files)
    guest = colleague(team.consortium, team.first, "guest", scope="classify")
    assert team.consortium.http(guest).get("/sync/entries").status_code == 403
    assert team.consortium.join("other").connection.get("/sync/entries")["entries"] == []


def test_colleagues_who_add_paths_at_once_lose_none(team_on_each_database, tmp_path):
    team = team_on_each_database
    copies = [shutil.copy(team.files[0], tmp_path / f"copy{n}.asm") for n in range(8)]

    def upload(client, paths):
        return [client.upload(path) for path in paths]

    with ThreadPoolExecutor() as pool:
        list(pool.map(upload, (team.first, team.second), (copies[:4], copies[4:])))
    assert seen(team.first) == seen(team.second) == texts(copies)
    assert len(team.sealed_paths()) == len(copies)


def test_only_new_entries_travel_and_in_pages(team, monkeypatch):
    fetched, get = [], Connection.get

    def counting(connection, path, *arguments, **query):
        answer = get(connection, path, *arguments, **query)
        fetched.extend(answer.entries if path == "/sync/entries" else [])
        return answer

    monkeypatch.setattr(Connection, "get", counting)
    monkeypatch.setattr(sharing, "MAX_BATCH", 2)
    team.first.upload(team.files)
    team.first.upload(team.files)
    assert (seen(team.first), len(fetched)) == (texts(team.files), 0)
    assert (seen(team.second), len(fetched)) == (texts(team.files), 3)
    team.first.withdraw(team.files[2])
    fetched.clear()
    team.second.sync()
    assert (seen(team.second), len(fetched)) == (texts(team.files[:2]), 1)


def test_odd_bytes_in_a_path_come_through_and_stay_text(team):
    name = os.fsdecode(b"caf\xe9 \x1b[2J\n=1.asm")
    team.first.upload(path := team.files[0].rename(team.folder / name))
    path.unlink()
    assert seen(team.second) == [str(path)]
    set_codec(team.consortium, new_codec(team.consortium))
    for command in ("list", "sync"):
        shown = team.consortium.owner_command(team.second, command)
        assert "=1.asm" in shown.stdout + shown.stderr
        assert "\x1b" not in shown.stdout + shown.stderr


@pytest.mark.parametrize("how", ["withdraw", "turn red", "turn red with curl"])
def test_a_sample_that_goes_is_erased_everywhere(team_on_each_database, how, tmp_path):
    team = team_on_each_database
    third = colleague(team.consortium, team.first, "third")
    [gone, *_] = team.first.upload(team.files)
    team.second.upload(shutil.copy(team.files[0], tmp_path / "second-copy.asm"))
    assert len(seen(third)) == 4
    sealed = [row.sealed for row in team.sealed_paths() if row.id == gone.id]
    if how == "withdraw":
        team.first.withdraw(team.files[0])
    elif how == "turn red":
        team.first.set_tlp(team.files[0], "red")
    else:
        store_red(team.first, team.files[0])
    team.consortium.work()
    assert seen(third) == texts(team.files[1:])
    team.second.samples()
    assert gone.id not in {row.id for row in team.sealed_paths()}
    stored = b"".join(f.read_bytes() for f in team.consortium.home.path.glob("malkin.db*"))
    assert not any(one in stored for one in sealed)
    for client in (third, team.second):
        assert team.files[0].name.encode() not in client.home.ledger_file.read_bytes()
    assert (team.second.ledger.sample(gone.id) is None) == (how != "turn red with curl")


def test_a_colleague_refuses_a_file_that_turned_red_but_not_one_that_was_withdrawn(team):
    team.first.upload(team.files)
    team.first.set_tlp(team.files[0], "red")
    team.first.withdraw(team.files[1])
    erasures = team.first.connection.get("/sync/entries")["entries"][1:]
    assert [len(erasure["sealed"]) for erasure in erasures] == [44, 44]
    team.second.withdraw(team.files[0])
    refused, stored = team.second.upload(team.files[:2])
    assert ("marked it red" in str(refused.error), stored.status) == (True, "stored")
    assert team.second.upload(team.files[0], tlp="amber")[0].status == "stored"
    team.second.withdraw(team.files[0])
    assert team.second.upload(team.files[0])[0].status == "stored"


def test_marking_a_colleagues_file_red_withdraws_it(team):
    team.first.upload(team.files[0])
    team.second.samples()
    team.second.upload(team.files[0], tlp="red")
    assert (team.first.samples(), team.sealed_paths()) == ([], [])


def test_sync_says_whose_machine_has_the_opcodes_until_the_file_is_here(team):
    [result] = team.second.upload(team.files[0])
    set_codec(team.consortium, new_codec(team.consortium))
    assert f"where second uploaded {team.files[0]}" in team.first.sync().failed[result.id]
    team.first.upload(team.files[0])
    set_codec(team.consortium, new_codec(team.consortium, 2))
    report = team.first.sync()
    assert (report.synced, report.failed) == (1, {})


def test_the_command_sync_has_one_line_for_all_of_a_colleagues_samples(team):
    team.second.upload(team.files)
    set_codec(team.consortium, new_codec(team.consortium))
    [line] = team.consortium.owner_command(team.first, "sync").stderr.splitlines()
    assert " and 2 more: error: its opcodes are only on the machine where second" in line


@pytest.mark.parametrize("harm", ["swapped", "cut"])
def test_a_damaged_entry_is_never_shown_and_is_sent_again(team, harm, caplog, tmp_path):
    [result, _] = team.first.upload(team.files[:2])
    team.first.upload(copy := shutil.copy(team.files[0], tmp_path / "copy.asm"))
    row = next(row for row in team.sealed_paths() if row.id == result.id)
    other = next(row for row in team.sealed_paths() if row.id != result.id)
    with team.consortium.database.write() as connection:
        this = sa.update(ledger_entries).where(ledger_entries.c.position == row.position)
        connection.execute(this.values(sealed=other.sealed if harm == "swapped" else b"x"))
    assert seen(team.second) == texts([copy, team.files[1]])
    assert "1 entries of the shared ledger were damaged" in caplog.text
    team.first.samples()
    assert seen(team.second) == texts([copy, *team.files[:2]])


def test_a_foreign_key_neither_reads_nor_harms_the_entries(team):
    team.first.upload(team.files[0])
    stranger = team.second
    stranger.session.save(noise_key="ab" * 32)
    stranger.upload(team.files[1])
    assert (seen(stranger), len(team.sealed_paths())) == (texts(team.files[1:2]), 1)
    request = {"key_check": stranger.session.key.check, "entries": []}
    assert team.consortium.http(stranger).post("/sync/entries", json=request).status_code == 409
    stranger.import_key(team.first.session.key.secret)
    assert seen(stranger) == seen(team.first) == texts(team.files[:2])


def test_after_a_new_key_each_machine_that_gets_it_shares_again(team):
    team.first.upload(team.files[0])
    team.second.upload(team.files[1])
    team.first.session.save(noise_key="ab" * 32)
    team.first.replace_key()
    assert team.sealed_paths() == []
    assert seen(team.first) == texts(team.files[:1])
    assert seen(team.second) == texts(team.files[1:2])
    team.second.import_key("ab" * 32)
    team.second.samples()
    assert seen(team.first) == seen(team.second) == texts(team.files[:2])


def test_what_a_restored_backup_lost_is_shared_again(team, tmp_path):
    team.first.upload(team.files[0])
    put_back = snapshot(team.consortium)
    copy = shutil.copy(team.files[0], tmp_path / "copy.asm")
    team.first.upload([copy, team.files[1]])
    team.second.samples()
    put_back()
    team.second.upload(team.files[2])
    team.first.samples()
    assert seen(team.second) == texts([copy, team.files[0], team.files[2]])
    team.first.sync()
    assert seen(team.second) == seen(team.first) == texts([copy, *team.files])


def test_a_sample_shares_only_so_many_paths(team, caplog):
    copies = [shutil.copy(team.files[0], team.folder / f"{n}.asm") for n in range(MAX_PATHS + 1)]
    team.first.upload(copies)
    assert (len(seen(team.first)), len(seen(team.second))) == (MAX_PATHS + 1, MAX_PATHS)
    assert caplog.text.count(f"only the first {MAX_PATHS} paths") == 1


def moved_to(consortium, folder):
    home, ca_pem = OwnerHome(folder), consortium.home.ca_certificate.read_text()
    home.save(replace(home.credentials(), url=consortium.url, ca_pem=ca_pem))
    return Client(folder)


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_released_ledger_is_shared_by_its_next_list_and_survives_a_backup(release, tmp_path):
    old = shutil.copytree(release, tmp_path / "old")
    new = shutil.copytree(release, tmp_path / "new", ignore=shutil.ignore_patterns("ledger.db"))
    restore(ServerHome(tmp_path / "before" / "server"), None, release / "backup.zip")
    with threaded_consortium(tmp_path / "before") as before, moved_to(before, old) as owner:
        expected = {sample.id: sample.paths for sample in owner.samples() if sample.tlp != "red"}
        back_up(before.home, None, tmp_path / "backup.zip")
    assert expected
    assert all(expected.values())
    restore(ServerHome(tmp_path / "after" / "server"), None, tmp_path / "backup.zip")
    with threaded_consortium(tmp_path / "after") as after, moved_to(after, new) as colleague:
        assert {sample.id: sample.paths for sample in colleague.samples()} == expected


def test_a_colleagues_newest_paths_count_without_a_list_first(team):
    for ask in (
        lambda path: team.second.similar(path)[0].paths == [str(path)],
        lambda path: path.unlink() or team.second.relabel(path, "B") == 1,
        lambda path: path.unlink() or len(team.second.withdraw(team.folder, any_machine=True)) == 3,
    ):
        team.first.upload(path := team.files.pop())
        assert ask(path)
