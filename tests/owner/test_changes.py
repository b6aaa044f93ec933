"""`owner changes`, against a real server."""

import os
import select
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest

from malkin_core.errors import InputError
from malkin_owner import Client
from tests.owner.machines import new_codec, set_codec, snapshot
from tests.support import hunting
from tests.support.consortium import family_name, json_lines
from tests.support.hunting import NEW, OLD, Hunt

NAMED, UNNAMED = {("unknown", NEW): 3}, {(NEW, "unknown"): 3}


trained_twice, taught = hunting.trained_twice, hunting.taught


@pytest.fixture
def hunt(sqlite_consortium):
    return Hunt(sqlite_consortium)


def test_a_newly_taught_family_is_reported_once_right_after_the_retraining(consortium):
    hunt = Hunt(consortium)
    assert hunt.news() == {}
    hunt.teach()

    found = hunt.hunter.changes()

    assert sorted(change.id for change in found) == hunt.ids
    assert sorted(change.paths[0] for change in found) == list(map(str, hunt.files))
    assert (found.counts, found.waiting) == (NAMED, 0)
    assert hunt.news() == {}


def test_the_command_prints_a_summary_and_verdict_lines_with_previous(taught):
    run = taught.consortium.owner_command

    lines = json_lines(run(taught.hunter, "changes", "--json", "--peek"))
    printed = run(taught.hunter, "changes").stdout

    classified = {r.path: r.to_json() for r in taught.hunter.classify_many(taught.files)}
    assert [line["previous"] for line in lines] == [None] * 3
    for line in lines:
        assert line.items() >= classified[line["path"]].items()
    assert f"{taught.files[0]}: unknown -> {NEW}\n" in printed
    assert printed.endswith(f"3 that were unknown are now {NEW}.\n")
    assert taught.news() == {}


def test_each_cursor_and_each_machine_gets_the_news_for_itself(taught, tmp_path):
    assert taught.news("watch") == NAMED
    taught.hunter.home.at(tmp_path / "colleague").save(taught.hunter.credentials)

    with Client(tmp_path / "colleague") as colleague:
        assert colleague.changes().counts == NAMED
    assert taught.news() == NAMED
    with pytest.raises(InputError, match="printable"):
        taught.news("")


def test_a_call_that_is_cut_short_loses_nothing(taught):
    reading, closed = os.pipe()
    os.close(reading)
    told = []

    def fail_at_the_last(change):
        told.append(change)
        if len(told) == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        taught.hunter.changes(on_change=fail_at_the_last)
    streams = {"capture_output": False, "stdout": closed, "stderr": subprocess.DEVNULL}
    assert taught.consortium.owner_command(taught.hunter, "changes", **streams).returncode
    os.close(closed)

    assert taught.news() == NAMED


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells what is left in a pipe")
@pytest.mark.parametrize(("lines", "left"), [(2, NAMED), (9, {})])
def test_changes_that_head_reads_but_does_not_show_come_again(taught, lines, left):
    reading, writing = os.pipe()

    def slow_head():
        """Let the pipe fill first, so that one block holds more lines than are shown."""
        select.select([reading], [], [], 60)
        time.sleep(0.3)
        with open(reading) as pipe:  # noqa: PTH123
            return list(islice(pipe, lines))

    with ThreadPoolExecutor() as pool:
        shown = pool.submit(slow_head)
        streams = {"capture_output": False, "stdout": writing, "stderr": subprocess.PIPE}
        finished = taught.consortium.owner_command(taught.hunter, "changes", "--json", **streams)
        os.close(writing)

    assert len(shown.result()) == min(lines, 3)
    assert ("cut short" in finished.stderr, taught.news()) == (bool(left), left)


def test_a_first_verdict_that_has_come_round_to_the_label_is_no_news(sqlite_consortium):
    world = sqlite_consortium
    teacher, owner = world.join("teacher"), world.join("owner")
    teacher.upload(world.listings([0, 2]), family_from_dir=True)
    owner.upload(world.listings([0], [0]), family="Other")
    world.retrain()
    assert owner.changes(peek=True).counts == {(None, OLD): 1}
    owner.relabel(world.listings([0], [0]), OLD)
    assert owner.changes().counts == {}


def test_a_rollback_is_news_unless_it_undoes_a_change_that_was_never_reported(taught):
    assert taught.news("eager") == NAMED

    taught.serve(taught.first_model)

    assert taught.news("lazy") == {}
    assert [change.previous for change in taught.hunter.changes("eager")] == [NEW] * 3
    taught.serve(taught.second_model)
    assert taught.news("eager") == taught.news("lazy") == NAMED


def test_a_renamed_or_merged_family_is_no_news(hunt):
    hunt.teach()
    assert hunt.news() == NAMED

    hunt.change_family("rename", NEW, "Emotet")
    hunt.change_family("merge", OLD, family_name(2))

    assert hunt.news() == {}
    assert hunt.news("late") == {("unknown", "Emotet"): 3}
    hunt.serve(hunt.first_model)
    assert hunt.news() == {(NEW, "unknown"): 3}, "no model gives the new name now"


def test_a_first_verdict_is_news_if_it_is_not_the_owners_label(sqlite_consortium):
    owner = sqlite_consortium.join("owner")
    owner.upload(files := sqlite_consortium.listings([0, 2]), family_from_dir=True)
    other = sqlite_consortium.join("other")
    other.upload(files[0])
    assert other.changes().counts == {}

    sqlite_consortium.retrain()

    assert owner.changes().counts == {}
    [change] = other.changes()
    assert (change.previous, change.is_first, change.verdict.family) == (None, True, OLD)


def test_a_change_waits_while_the_codec_leaves_the_sample_unreadable(hunt):
    hunt.teach()
    assert hunt.news("eager") == NAMED
    set_codec(hunt.consortium, new_codec(hunt.consortium))
    hunt.teacher.agree()
    hunt.teacher.sync()
    hunt.consortium.retrain(switch_codec=True, force=True)

    assert hunt.news("eager") == hunt.news("lazy") == {}
    assert {sample.verdict for sample in hunt.hunter.samples()} == {None}
    hunt.hunter.agree()
    hunt.hunter.sync()
    assert (hunt.news("eager"), hunt.news("lazy")) == ({}, NAMED)


def test_what_a_restored_backup_undoes_is_reported_and_so_is_what_follows(hunt):
    restore = snapshot(hunt.consortium)
    hunt.teach()
    assert hunt.news() == NAMED

    restore()

    assert hunt.news() == UNNAMED
    hunt.teach()
    assert hunt.news() == NAMED


def test_a_withdrawn_sample_is_not_reported_and_its_verdicts_are_erased_here(taught):
    taught.news("eager")

    taught.hunter.withdraw(taught.ids[0])

    assert sorted(change.id for change in taught.hunter.changes()) == taught.ids[1:]
    assert taught.ids[0].encode() not in (taught.hunter.home.path / "changes.db").read_bytes()


def test_red_samples_follow_the_portable_model(hunt):
    keeper, run = hunt.consortium.join("keeper"), hunt.consortium.owner_command
    files = hunt.consortium.listings([0, 4], range(4))
    before = json_lines(run(keeper, "upload", *files, "--tlp", "red", "--json"))
    assert keeper.changes().counts == {}
    hunt.teach()

    assert keeper.changes(local=True).counts == {}, "the new model is not here yet"
    found = keeper.changes()

    now = {r.path: r.verdict.family for r in keeper.classify_many(files, local=True)}
    expected = {
        (line["path"], line["family"], now[line["path"]])
        for line in before
        if line["family"] != now[line["path"]]
    }
    assert expected
    assert {(c.paths[0], c.previous, c.verdict.family) for c in found if c.local} == expected
    assert keeper.changes().counts == {}
    listed = {sample.paths[0] for sample in keeper.samples(verdict=NEW, tlp="red")}
    assert listed == {path for path, family in now.items() if family == NEW}
