"""Searches that start from a stored sample."""

import hashlib
import shutil

import pytest

from malkin_core.errors import InputError, NotFoundError
from malkin_owner import Client
from tests.analysis.codec_change import change_codec
from tests.support.consortium import json_lines


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def test_a_stored_sample_has_its_files_neighbours_but_for_itself(consortium):
    owner, paths = consortium.join("acme"), consortium.listings([0], range(6))
    [sample, *_] = owner.upload(paths[:3])
    owner.upload(paths[3], tlp="red")
    consortium.join("other").upload(paths[4:], tlp="green")
    itself, *expected = owner.similar(paths[0], limit=4)
    assert (itself.id, len(expected)) == (sample.id, 5)
    for target in (sample.id, sha256(paths[0]).upper(), paths[0]):
        assert owner.similar_to(target, limit=3) == expected


def test_the_server_knows_a_sample_that_this_ledger_does_not(sqlite_consortium, tmp_path):
    consortium = sqlite_consortium
    owner, paths = consortium.join("acme"), consortium.listings([0], range(3))
    ids = [result.id for result in owner.upload(paths[:2])]
    by_curl = consortium.http(owner).post("/samples", content=owner.encode(paths[2])).json()["id"]
    lines = json_lines(consortium.owner_command(owner, "similar", by_curl, "--json"))
    assert sorted(line["id"] for line in lines) == sorted(ids)

    ignored = shutil.ignore_patterns(f"{owner.home.ledger_file.name}*")
    with Client(shutil.copytree(owner.home.path, tmp_path / "second", ignore=ignored)) as second:
        assert {one.id for one in second.similar_to(sha256(paths[0]))} == {ids[1], by_curl}


def test_a_colleagues_paths_are_shown_and_taken(sqlite_consortium, tmp_path):
    owner, paths = sqlite_consortium.join("acme"), sqlite_consortium.listings([0], range(3))
    homes = [tmp_path / name for name in ("bob", "eve")]
    for home in homes:
        Client.join(owner.team.invite(home.name).invitation, home).close()
    owner.upload(paths[:2])
    paths[0].unlink()
    with Client(homes[0]) as bob:
        assert sorted(one.paths for one in bob.similar(paths[2])) == [[str(p)] for p in paths[:2]]
    [line] = json_lines(sqlite_consortium.owner_command(homes[1], "similar", paths[0], "--json"))
    assert line["path"] == str(paths[1])
    assert "no such file" in sqlite_consortium.owner_command(owner, "similar", "typo.asm").stderr


def test_a_red_sample_is_searched_without_a_connection(sqlite_consortium):
    owner, paths = sqlite_consortium.join("acme"), sqlite_consortium.listings([0], range(2))
    [red], [amber] = owner.upload(paths[0], tlp="red"), owner.upload(paths[1])
    with Client(owner.home.path) as offline:
        offline.session.may_connect = False
        for target in (red.id, sha256(paths[0]), paths[0]):
            assert [one.id for one in offline.similar_to(target)] == [amber.id]
        assert [one.id for one in offline.similar_to(amber.id, local=True)] == [red.id]


def test_samples_are_found_across_a_codec_change(sqlite_consortium):
    owner, paths = sqlite_consortium.join("acme"), sqlite_consortium.listings([0], range(2))
    [old] = owner.upload(paths[0])
    change_codec(sqlite_consortium)
    [new] = owner.upload(paths[1])
    assert [one.id for one in owner.similar_to(old.id)] == [new.id]
    assert [one.id for one in owner.similar_to(new.id)] == [old.id]


def test_a_target_must_be_one_sample_of_ones_own(sqlite_consortium):
    owner, other = sqlite_consortium.join("acme"), sqlite_consortium.join("other")
    paths = sqlite_consortium.listings([0], range(3))
    owner.upload(paths[:2])
    [theirs] = other.upload(paths[2], tlp="green")
    for target in (theirs.id, sha256(paths[2])):
        with pytest.raises(NotFoundError):
            owner.similar_to(target)
    assert sqlite_consortium.http(owner).get(f"/samples/{theirs.id}/similar").status_code == 404
    with pytest.raises(InputError, match="stands for 2 samples"):
        owner.similar_to(paths[0].parent)
