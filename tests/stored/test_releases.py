"""What each release stored still opens whole: database, backup, ledger, codec, tensor and model."""

import hashlib
import json
import shutil
import sqlite3
import zipfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from malkin_core.codecs.tensor import Tensor
from malkin_owner import Client
from malkin_owner.state.home import OwnerHome
from malkin_server.runtime.backups import restore
from malkin_server.runtime.home import ServerHome
from malkin_server.store import inbox
from tests.console.visiting import Visitor
from tests.support.consortium import DISTINCT, threaded_consortium

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/expected.json"))

each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


@pytest.fixture(autouse=True)
def recorded_notes_stay_open(monkeypatch):
    monkeypatch.setattr(inbox, "OPEN_DAYS", 100_000)


def check_team(consortium, owner, lists):
    for path, recorded in lists.items():
        assert holds(
            consortium.http("admin" if "admin" in path else owner).get(path).json(), recorded
        ), path
    assert owner.changes().changes == []
    assert owner.changes("another reader").changes

    [arrival], lines = DISTINCT.write(consortium.folder / "inbox", 2, range(70, 71)), []
    [journal] = (owner.home.path / "watches").iterdir()
    digest = hashlib.sha256(bytes(arrival.parent.resolve())).hexdigest()[:16]
    journal.rename(journal.with_stem(f"{journal.stem[:-16]}{digest}"))
    owner.watch(arrival.parent, lines.append, once=True, settle=0)
    assert [line["number"] for line in lines] == [2]


def holds(found, recorded):
    """Whether all that was recorded is found. Later releases may add fields."""
    if isinstance(recorded, dict):
        return all(holds(found[key], value) for key, value in recorded.items())
    if isinstance(recorded, list):
        return len(found) == len(recorded) and all(map(holds, found, recorded))
    return found == recorded


def check(release, folder, database_url=None):
    expected = json.loads((release / "expected.json").read_text())
    tensor = (release / "sample.tensor").read_bytes()
    home = OwnerHome(shutil.copytree(release, folder / "owner"))
    with threaded_consortium(folder, database_url) as consortium:
        ca_pem = consortium.home.ca_certificate.read_text()
        home.save(replace(home.credentials(), url=consortium.url, ca_pem=ca_pem))
        with Client(home.path) as owner:
            http = consortium.http(owner)
            for listing in ("samples", "withdrawals"):
                found = http.get(f"/{listing}").json()
                assert holds(found, expected[listing]), listing
            assert all(sample.paths for sample in owner.samples())

            verdict, recorded = http.post("/classify", content=tensor).json(), expected["verdict"]
            assert (verdict["family"], verdict["model"]) == (recorded["family"], recorded["model"])
            for name, opinion in recorded["members"].items():
                assert verdict["members"][name] == pytest.approx(opinion, abs=0.011)

            if "red" in expected:
                [red] = [sample for sample in owner.samples() if sample.tlp == "red"]
                assert red.id == expected["red"]
                verdict = owner.classify(release / "sample.tensor", local=True)
                recorded = expected["local verdict"]
                assert (verdict.family, verdict.model) == (recorded["family"], recorded["model"])
                assert [model.version for model in owner.pull_models()] == [verdict.model]

            if "team" in expected:
                check_team(consortium, owner, expected["team"])

            model = max(consortium.admin.get("/admin/models"), key=lambda one: one["version"])
            assert model["figures"]["accuracy"] == model["report"]["accuracy"] is not None
            assert Visitor(consortium, "admin").get(f"/models/{model['version']}").is_success

            again = owner.encoder().for_upload(owner.ledger.sample(expected["sample"]))
            old, new = Tensor.from_bytes(tensor), Tensor.from_bytes(again)
            assert new.codec_id == old.codec_id
            assert np.abs(new.codes.astype(int) - old.codes).max() <= 1
        assert consortium.retrain()["state"] == "succeeded"


def test_the_first_release_is_recorded():
    assert RELEASES[0].name == "0.1.0"


@each_release
def test_its_database_opens_in_place(release, tmp_path):
    with zipfile.ZipFile(release / "backup.zip") as backup:
        backup.extract("malkin.db", tmp_path / "server")
    check(release, tmp_path)


@each_release
def test_its_backup_restores(release, tmp_path, database_url):
    restore(ServerHome(tmp_path / "server"), database_url, release / "backup.zip")
    check(release, tmp_path, database_url)


def test_the_number_of_a_deleted_model_is_not_given_again(tmp_path):
    with zipfile.ZipFile(RELEASES[0] / "backup.zip") as backup:
        file = backup.extract("malkin.db", tmp_path / "server")
    with closing(sqlite3.connect(file)) as database, database:
        database.execute("UPDATE sqlite_sequence SET seq = 7 WHERE name = 'models'")
    with threaded_consortium(tmp_path) as consortium:
        assert consortium.retrain()["report"]["x86"]["version"] == 8


@pytest.mark.parametrize(("updated", "tlp"), [(0, "green"), (1, "red")])
def test_files_that_the_first_release_merged_are_told_apart(tmp_path, updated, tlp):
    """If a later upload changed any sample, it may have turned a red one green."""
    merged = json.loads((RELEASES[0] / "expected.json").read_text())["sample"]
    home = OwnerHome(shutil.copytree(RELEASES[0], tmp_path / "owner"))
    with closing(sqlite3.connect(home.ledger_file)) as ledger, ledger:
        twin = "INSERT INTO files SELECT ?, digest, ?, NULL FROM samples WHERE id = ?"
        ledger.execute(twin, [b"/in/twin.asm", "e" * 64, merged])
    with zipfile.ZipFile(RELEASES[0] / "backup.zip") as backup:
        file = backup.extract("malkin.db", tmp_path / "server")
    with closing(sqlite3.connect(file)) as database, database:
        entry = "INSERT INTO audit_log (at, actor, action, detail) VALUES (?, 'acme', 'upload', ?)"
        database.execute(entry, [2**32, json.dumps({"stored": 0, "updated": updated})])

    with threaded_consortium(tmp_path) as consortium:
        ca_pem = consortium.home.ca_certificate.read_text()
        home.save(replace(home.credentials(), url=consortium.url, ca_pem=ca_pem))
        with Client(home.path) as owner:
            [twin] = owner.find("/in/twin.asm")
            found = {sample.id: sample for sample in owner.samples()}
            first, second = found.pop(merged), found.pop(twin)
            assert (first.tlp, second.tlp, second.family) == (tlp, tlp, first.family)
            assert (len(first.paths), second.synced) == (1, True)
            assert [sample.tlp for sample in found.values()] == ["green"] * 14
            assert owner.withdraw("/in/twin.asm") == [twin]
            assert owner.account().samples == len(owner.samples()) == 15
