"""`owner watch` and `Client.watch`, against a real server."""

import json
import os
import shutil
import subprocess
import sys
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from malkin_core.errors import ConflictError, ForbiddenError, InputError
from malkin_core.kinds import Kind
from malkin_ops.local_server import isolated_environment
from malkin_owner import Client
from malkin_owner.watching import arrivals, journal, watcher
from tests.analysis.codec_change import change_codec
from tests.pipelines.users import classify_only
from tests.support.consortium import DISTINCT, family_name, wait_until
from tests.support.teams import colleague

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs /proc")


@pytest.fixture
def inbox(tmp_path):
    (folder := tmp_path / "inbox").mkdir()
    return folder


def drop(path, family=0, number=100):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(DISTINCT.listing(family, number))
    return path


def once(owner, folder, **options):
    lines = []
    owner.watch(folder, lines.append, once=True, settle=0, **options)
    return lines


def told(lines, folder):
    """Each line's path below the folder, with its family or its error's code."""
    return [
        (line["path"].removeprefix(f"{folder}/"), line.get("code") or line["family"])
        for line in lines
    ]


@contextmanager
def watching(owner, folder, settle=0.2, **options):
    lines, stop = [], threading.Event()
    with ThreadPoolExecutor() as pool, Client(owner.home.path) as client:
        running = pool.submit(
            client.watch, folder, lines.append, settle=settle, stop=stop, **options
        )

        def wait_for(count):
            wait_until(lambda: len(lines) >= count or (running.done() and running.result()), 60)
            return lines

        try:
            yield wait_for
        finally:
            stop.set()
        running.result()


def teach(consortium, *families):
    consortium.trainer.upload(consortium.listings(families, range(25)), family_from_dir=True)
    consortium.retrain()


def test_a_restart_prints_only_what_arrived_meanwhile_and_nothing_is_stored(owner, inbox):
    assert once(owner, inbox) == []
    drop(inbox / "a")
    (inbox / "junk").write_bytes(b"")
    assert told(once(owner, inbox), inbox) == [("a", family_name(0)), ("junk", "no-code")]
    drop(inbox / "deep" / "b!c", 2)
    assert told(once(owner, inbox), inbox) == [("deep/b!c", family_name(2))]
    assert (once(owner, inbox), owner.account().samples) == ([], 0)


def test_a_file_is_told_again_only_if_its_contents_change(owner, inbox):
    file = drop(inbox / "a")
    once(owner, inbox)
    file.touch()
    file.chmod(0o600)
    assert once(owner, inbox) == []
    drop(file, 2)
    assert told(once(owner, inbox), inbox) == [("a", family_name(2))]


def test_a_file_that_is_dropped_anew_is_told_again(owner, inbox):
    drop(inbox / "a")
    once(owner, inbox)
    (inbox / "a").unlink()
    once(owner, inbox)
    drop(inbox / "a")
    assert len(once(owner, inbox)) == 1


def test_a_share_that_was_unmounted_is_not_told_twice(owner, inbox, tmp_path):
    drop(inbox / "share" / "a")
    once(owner, inbox)
    (inbox / "share").rename(tmp_path / "away")
    assert once(owner, inbox) == []
    (tmp_path / "away").rename(inbox / "share")
    assert once(owner, inbox) == []


def test_an_archive_gives_a_line_for_each_new_member(owner, inbox):
    for number, family in enumerate((0, 2)):
        with zipfile.ZipFile(inbox / "a.zip", "a") as archive:
            archive.writestr(f"m{number}", DISTINCT.listing(family, 100))
        assert told(once(owner, inbox), inbox) == [(f"a.zip!m{number}", family_name(family))]


def test_an_app_folder_is_one_input(owner, inbox):
    (inbox / "app" / "smali").mkdir(parents=True)
    for name in ("apktool.yml", "smali/A.smali", "smali/B.smali"):
        (inbox / "app" / name).write_text("version: 2\n")
    assert [line["path"] for line in once(owner, inbox)] == [str(inbox / "app")]
    assert once(owner, inbox) == []


def test_odd_names_are_files_like_others(owner, inbox, monkeypatch):
    monkeypatch.chdir(inbox)
    for name in ("-", os.fsdecode(b"\xff\n")):
        drop(inbox / name)
    assert [line["family"] for line in once(owner, ".")] == [family_name(0)] * 2
    assert once(owner, ".") == []


def test_partial_names_are_passed_over_and_temporary_ones_wait(owner, inbox, monkeypatch):
    for name in ("a.part", "b.crdownload", ".c.Xy12", "d.tmp", "e.partial/f"):
        drop(inbox / name)
    assert once(owner, inbox) == []
    monkeypatch.setattr(arrivals, "TEMPORARY_SECONDS", 0)
    assert told(once(owner, inbox), inbox) == [("d.tmp", family_name(0))]


@pytest.mark.parametrize("has_events", [True, False])
def test_arrivals_are_found_by_events_and_by_scans(owner, inbox, monkeypatch, has_events):
    monkeypatch.setattr(arrivals, "SCAN_SECONDS", 999 if has_events else 0.2)
    if not has_events:
        monkeypatch.setattr(arrivals.Arrivals, "_notice", lambda *_: None)
    drop(inbox / "first")
    with watching(owner, inbox) as wait_for:
        wait_for(1)
        drop(inbox / "a.part").rename(inbox / "a")
        wait_for(2)
        drop(inbox / "new" / "deep" / "b", 2)
        assert [name for name, _ in told(wait_for(3), inbox)] == ["first", "a", "new/deep/b"]


@on_linux
def test_a_writer_that_pauses_is_waited_for(owner, inbox):
    text = DISTINCT.listing(0, 100)
    with watching(owner, inbox) as wait_for:
        with (inbox / "slow").open("w") as file:
            print(text[:99], end="", file=file, flush=True)
            drop(inbox / "witness", 2)
            wait_for(1)
            file.write(text[99:])
        assert told(wait_for(2), inbox) == [("witness", family_name(2)), ("slow", family_name(0))]


def test_a_file_that_keeps_changing_is_not_complete(inbox, tmp_path, monkeypatch):
    found, file = arrivals.Arrivals(inbox, tmp_path / "home", {}, settle=2), drop(inbox / "a")
    monkeypatch.setattr(time, "monotonic", lambda: now)
    now = 0
    found.scan()
    for now in (1, 2, 4):
        file.write_text("x" * now)
        assert found.complete(9) == {}
    now = 6
    assert list(found.complete(9)) == ["a"]


def test_it_waits_for_a_server_that_is_away(taught, owner, inbox, caplog):
    drop(inbox / "a")
    with watching(owner, inbox) as wait_for:
        wait_for(1)
        with taught.server.away():
            drop(inbox / "b", 2)
            wait_until(lambda: "waiting, and trying again: cannot reach" in caplog.text, 30)
        assert told(wait_for(2), inbox) == [("a", family_name(0)), ("b", family_name(2))]


def test_it_goes_on_when_another_command_replaces_the_token(owner, inbox):
    drop(inbox / "a")
    with watching(owner, inbox) as wait_for:
        wait_for(1)
        owner.rotate_token()
        drop(inbox / "b")
        assert len(wait_for(2)) == 2


def test_a_line_that_was_not_taken_comes_first_next_time(owner, inbox):
    drop(inbox / "a").with_name("b").write_bytes(b"")

    def refuse(line):
        raise ValueError(line["number"])

    with pytest.raises(ValueError, match="1"):
        owner.watch(inbox, refuse, once=True, settle=0)
    assert [line["number"] for line in once(owner, inbox)] == [1, 2]


@on_linux
@pytest.mark.parametrize("step", ["record", "next_line", "handed_over"])
def test_a_kill_at_any_step_leaves_each_file_once_in_the_log(owner, inbox, tmp_path, step):
    files = [str(drop(inbox / f"{number}", number=number)) for number in range(5)]
    killed = f"""
import itertools, os
from malkin_owner.__main__ import main
from malkin_owner.watching.journal import Journal
real, calls = Journal.{step}, itertools.count()
Journal.{step} = lambda *given: os._exit(9) if next(calls) == 3 else real(*given)
main()"""
    environment = isolated_environment(MALKIN_OWNER_HOME=owner.home.path)
    for program, status in ((["-c", killed], 9), (["-m", "malkin_owner"], 0)):
        command = [sys.executable, *program, "watch", inbox, "--once", "--settle", "0"]
        with (tmp_path / "log").open("a") as log:
            assert subprocess.run(command, stdout=log, env=environment).returncode == status
    lines = (tmp_path / "log").read_text().splitlines()
    assert [json.loads(line)["path"] for line in lines] == files


@on_linux
def test_lines_that_a_pipes_reader_left_unread_come_again(owner, inbox):
    for number in range(3):
        drop(inbox / f"{number}", number=number)
    command = [sys.executable, "-m", "malkin_owner", "watch", inbox, "--once", "--settle", "0"]
    environment = isolated_environment(MALKIN_OWNER_HOME=owner.home.path)
    with subprocess.Popen(command, stdout=subprocess.PIPE, bufsize=0, env=environment) as watch:
        watch.stdout.readline()
        time.sleep(0.2)
    assert [line["number"] for line in once(owner, inbox)] == [2, 3]


def test_a_second_watch_of_the_folder_is_refused(owner, inbox):
    drop(inbox / "a")
    with watching(owner, inbox) as wait_for:
        wait_for(1)
        with pytest.raises(ConflictError, match="is being watched already"):
            once(owner, inbox)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tlp": "red"}, "--tlp needs --upload"),
        ({"family": "Zeus"}, "--family needs --upload"),
        ({"upload": True, "local": True}, "add --tlp red"),
        ({"upload": True, "family": "Zeus", "family_from_dir": True}, "only one of"),
    ],
)
def test_options_that_contradict_are_refused(owner, inbox, options, message):
    with pytest.raises(InputError, match=message):
        once(owner, inbox, **options)


def test_changed_verdicts_are_told_once_in_every_mode(untaught, inbox, tmp_path, monkeypatch):
    monkeypatch.setattr(watcher, "MODELS_SECONDS", 0.1)
    modes = [{}, {"upload": True}, {"local": True}, {"upload": True, "tlp": "red"}]
    owners = [untaught.join(f"owner-{number}") for number in range(len(modes))]
    live = classify_only(untaught.trainer)
    drop(inbox / "known", 0)
    new = drop(inbox / "new", 4)

    def each_told():
        for owner in owners:
            owner.pull_models()
        return [once(owner, inbox, **mode) for owner, mode in zip(owners, modes, strict=True)]

    assert [lines[0].get("code") for lines in each_told()] == ["no-model", None] * 2
    teach(untaught, 0, 2)
    for lines in each_told():
        assert told(lines, inbox)[0] == ("known", family_name(0))
    with watching(live, inbox) as wait_for:
        wait_for(2)
        new.unlink()
        teach(untaught, 4)
        for lines in [wait_for(3)[2:], *each_told()]:
            assert told(lines, inbox) == [("new", family_name(4))]
            assert lines[0]["previous"] is None
    assert each_told() == [[]] * 4
    assert [owner.account().samples for owner in owners] == [0, 2, 0, 0]

    untaught.admin_command("family", "rename", family_name(4), "Renamed", check=True)
    [line] = once(owners[0], inbox)
    assert (line["previous"], line["family"]) == (family_name(4), "Renamed")


def turn_red_elsewhere(consortium, owner, file):
    other = colleague(consortium, owner, "other")
    other.upload(file)
    other.set_tlp(file, "red")
    return other


def test_a_file_that_a_colleague_turned_red_stays_here_until_it_is_stored_again(
    taught, owner, inbox
):
    other = turn_red_elsewhere(taught, owner, file := drop(inbox / "a"))
    drop(inbox / "b", number=101)
    assert [line["local"] for line in once(owner, inbox)] == [True, False]
    assert "portable model's verdict: 1" in taught.owner_command(owner, "classify", file).stderr
    other.set_tlp(file, "amber")
    owner.samples()
    assert [result.local for result in owner.classify_many(file)] == [False]


@pytest.mark.parametrize("how", ["turned red", "red at a colleague's", "watched locally"])
def test_a_kept_tensor_that_must_stay_here_is_not_sent(taught, owner, inbox, monkeypatch, how):
    file = drop(inbox / "a")
    once(owner, inbox, local=how == "watched locally")
    if how == "turned red":
        owner.upload(file, tlp="red")
    elif how == "red at a colleague's":
        turn_red_elsewhere(taught, owner, file)
    with journal.open_journal(owner.home, inbox, "classify") as kept:
        kept._database.executescript("UPDATE samples SET asked_under = 'an older model'")
    monkeypatch.setattr(owner.connection, "post", lambda path, *_: pytest.fail(f"it sent {path}"))
    assert once(owner, inbox) == []


def test_a_new_codec_has_the_files_read_again(untaught, inbox):
    owner = untaught.join("owner")
    teach(untaught, 0, 2)
    drop(inbox / "known", 0)
    drop(inbox / "new", 4)
    once(owner, inbox)
    codec = change_codec(untaught)
    untaught.trainer.sync()
    teach(untaught, 4)
    [line] = once(owner, inbox)
    assert owner.encoder().serving_codec(Kind.X86).id == codec.id
    assert (line["previous"], line["family"]) == (None, family_name(4))


def test_the_journal_forgets_a_file_long_after_it_left(owner, inbox, monkeypatch):
    drop(inbox / "stays")
    drop(inbox / "leaves")
    once(owner, inbox)
    (inbox / "leaves").unlink()
    once(owner, inbox)
    monkeypatch.setattr(journal, "KEPT_SECONDS", 0)
    once(owner, inbox)
    with journal.open_journal(owner.home, inbox, "classify") as kept:
        assert [entry.name for entry in kept.due("served x86", "", 9)] == ["stays"]


class TestUploading:
    def test_subfolders_name_families_and_the_watched_folder_does_not(self, owner, inbox):
        drop(inbox / "Zeus" / "a")
        drop(inbox / "b", number=101)
        lines = once(owner, inbox, upload=True, family_from_dir=True, tlp="green")
        assert [(one["label"], one["tlp"]) for one in lines] == [("Zeus", "green"), (None, "green")]

    def test_a_copy_in_the_watched_folder_does_not_take_a_subfolders_label_away(self, owner, inbox):
        for path in (inbox / "A", inbox / "Zeus" / "b", inbox / "z"):
            drop(path)
        once(owner, inbox, upload=True, family_from_dir=True)
        assert [sample.family for sample in owner.samples()] == ["Zeus"]

    def test_it_loosens_no_tlp_and_undoes_no_withdrawal(self, owner, inbox, tmp_path):
        red, amber, withdrawn = (drop(tmp_path / "case" / f"{n}", number=n) for n in range(3))
        owner.upload(red, tlp="red")
        owner.upload([amber, withdrawn])
        owner.withdraw(withdrawn)
        shutil.copytree(red.parent, inbox, dirs_exist_ok=True)
        lines = once(owner, inbox, upload=True, tlp="green")
        assert [line["tlp"] for line in lines] == ["red", "amber", None]
        assert owner.account().samples == 1

    def test_a_token_that_may_only_classify_ends_the_watch(self, owner, inbox):
        drop(inbox / "a")
        with pytest.raises(ForbiddenError):
            classify_only(owner).watch(inbox, print, upload=True, settle=0)

    @pytest.mark.parametrize("name", ["a", "a.zip"])
    def test_a_touched_file_keeps_its_corrected_label(self, owner, inbox, name):
        file = drop(inbox / name)
        if file.suffix:
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr("a", DISTINCT.listing(0, 100))
                archive.writestr("README", "")
        once(owner, inbox, upload=True, family="Wrong")
        owner.relabel(file, "Right")
        file.touch()
        again = once(owner, inbox, upload=True, family="Wrong")
        # A refused member has no hash to show that it is the same.
        assert [line.get("code") for line in again] == ["no-code"] * bool(file.suffix)
        assert [sample.family for sample in owner.samples()] == ["Right"]

    def test_an_archive_that_grows_keeps_what_was_corrected(self, owner, inbox):
        for number in range(2):
            with zipfile.ZipFile(inbox / "a.zip", "a") as archive:
                archive.writestr(f"m{number}", DISTINCT.listing(0, 100 + number))
            assert len(once(owner, inbox, upload=True, family="Wrong", tlp="amber")) == 1
            if not number:
                owner.relabel(inbox / "a.zip", "Right", tlp="green")
        marks = {(sample.family, sample.tlp) for sample in owner.samples()}
        assert marks == {("Right", "green"), ("Wrong", "amber")}


def test_other_commands_load_neither_watchfiles_nor_karton():
    program = (
        "import sys, malkin_owner.commands.verdicts, malkin_owner.commands.pipelines;"
        "assert not {'watchfiles', 'karton.core'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
