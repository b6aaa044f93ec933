"""What users may rely on. A change here is a change of the product."""

import inspect
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import malkin_owner
from malkin_owner import Client, Notes, Team
from malkin_owner.results import UploadOptions

EXPORTED = """
    Account AccountUser Answer AuthenticationError Bounds Change Changes Check Client Cluster
    Clusters ConflictError DisputeState Explanation ExportFormat ForbiddenError Holder InputError
    IssuedInvitation IssuedToken Kind MalkinError ModelInfo Mute Neighbour NoModelError
    NotAgreedError NotFoundError NoteCounts NoteState NotedSample Notes OpenInvitation Opinion
    OwnAccount OwnDispute OwnQuarantine OwnSample Pair Proposal QuotaError ReceivedNote Result Round
    Scope SentNote SyncReport Team Tlp Token Trait UnavailableError UploadOptions UploadStatus
    Verdict Withdrawal diagnose
"""
INTERNAL = {"connection", "credentials", "encoder"}
METHODS = {
    "account": "",
    "agree": "proposals",
    "changes": "cursor on_change on_end peek wait local",
    "classify": "path format kind local",
    "classify_many": "paths format kind explain on_result local",
    "close": "",
    "clusters": "min_size local",
    "contribute": "paths family labels format kind wait keys_only fingerprint tell progress",
    "decline_name": "targets",
    "disputes": "",
    "doctor": "",
    "encode": "path format kind for_verdict local",
    "end_token": "token_id current",
    "explain": "path pairs format kind local",
    "export": "format targets local",
    "export_model": "path kind",
    "find": "targets",
    "import_key": "text",
    "import_model": "path key",
    "join": "invitation home",
    "models": "",
    "name_cluster": "cluster_id family local",
    "notes.answer": "note_id text",
    "notes.ask": "text reference family",
    "notes.counts": "",
    "notes.dismiss": "note_id",
    "notes.mute": "note_id",
    "notes.mutes": "",
    "notes.received": "state search",
    "notes.retract": "note_id",
    "notes.samples": "note_id",
    "notes.sent": "search",
    "notes.unmute": "asker",
    "portable": "",
    "preview_upload": "paths on_result options",
    "proposals": "",
    "pull_models": "",
    "quarantines": "",
    "relabel": "targets family tlp any_machine",
    "replace_key": "",
    "rotate_token": "",
    "samples": "targets family verdict tlp since until local",
    "set_local": "on",
    "set_noise": "level",
    "set_portable": "on",
    "set_tlp": "targets tlp any_machine",
    "similar": "path limit format kind local",
    "similar_to": "target limit local",
    "sync": "bring_home",
    "team.cancel_invitation": "invitation_id",
    "team.change_user": "name scope days",
    "team.invitations": "",
    "team.invite": "name scope days valid_days add_machine replace_tokens",
    "team.new_token": "label scope days",
    "team.remove_user": "name",
    "team.users": "",
    "tokens": "",
    "upload": "paths on_result options",
    "watch": "folder on_line upload local settle once stop options",
    "what_leaves": "",
    "withdraw": "targets wait confirm any_machine",
    "withdraw_all": "wait",
    "withdrawals": "",
}
# For each command: a module that it does need, and those that would only slow its start.
NOT_LOADED = {
    "--help": ("typer", ["numpy", "httpx"]),
    "extract": ("malkin_core.readers", ["httpx", "sqlite3", "malkin_owner.client"]),
    "classify": (
        "malkin_owner.client",
        [
            "malkin_owner.analysis.explaining",
            "malkin_owner.doctor",
            "malkin_owner.exports",
            "malkin_owner.rounds",
            "malkin_owner.samples.uploading",
        ],
    ),
}


def test_the_package_exports_exactly_these_names():
    assert dir(malkin_owner) == EXPORTED.split()
    assert [getattr(malkin_owner, name).__name__ for name in EXPORTED.split()] == EXPORTED.split()


def public_methods():
    return {
        prefix + name: getattr(owner, name)
        for prefix, owner in {"": Client, "notes.": Notes, "team.": Team}.items()
        for name in set(dir(owner)) - INTERNAL
        if name[0] != "_"
    }


def test_the_client_has_exactly_these_methods():
    assert {
        name: " ".join(p for p in inspect.signature(method).parameters if p != "self")
        for name, method in public_methods().items()
    } == METHODS


def test_every_method_has_a_docstring():
    assert [name for name, method in public_methods().items() if not method.__doc__] == []


def test_an_upload_takes_exactly_these_options():
    assert (
        " ".join(UploadOptions.__annotations__) == "family family_from_dir labels tlp format kind"
    )


@pytest.mark.parametrize("method", ["upload", "preview_upload"])
def test_a_misspelt_option_stops_an_upload(sqlite_consortium, method):
    owner, paths = sqlite_consortium.join("acme"), sqlite_consortium.listings([0], range(1))
    with pytest.raises(TypeError, match="no option 'tpl'"):
        getattr(owner, method)(paths, tpl="red")


def modules_loaded(*arguments, home):
    """Run the command, and return all that it has imported, by statement or by name."""
    script = (
        "import atexit, sys; from malkin_owner.__main__ import main; "
        "atexit.register(lambda: print(*sys.modules, file=sys.stderr)); main()"
    )
    finished = subprocess.run(
        [sys.executable, "-c", script, *arguments],
        capture_output=True,
        text=True,
        env=os.environ | {"MALKIN_OWNER_HOME": str(home)},
    )
    assert finished.returncode == 0, finished.stderr
    return set(finished.stderr.split())


@pytest.mark.parametrize("command", NOT_LOADED)
def test_a_command_loads_only_what_it_needs(trained, command):
    [path] = trained.listings([0], range(1))
    needed, unwanted = NOT_LOADED[command]
    assert [name for name in unwanted if not find_spec(name)] == [], "these modules have moved"
    loaded = modules_loaded(command, path, home=trained.join(f"quick {command}").home.path)
    assert needed in loaded
    assert loaded & set(unwanted) == set()


def test_the_processes_of_an_upload_load_no_http_client():
    script = "import sys, malkin_owner.samples.preparing; print('httpx' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        ("owner sim", "similar"),
        ("owner export --format s", "stix"),
        ("malkin admin family cl", "clusters"),
    ],
)
def test_bash_completes_commands(words, offered):
    program, folder = words.split()[0], Path(sys.executable).parent
    script = f"""
        eval "$({program} --show-completion)"
        COMP_WORDS=({words}); COMP_CWORD={len(words.split()) - 1}
        _{program}_completion {program}
        echo "${{COMPREPLY[@]}}"
    """
    environment = os.environ | {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}
    finished = subprocess.run(
        ["bash", "-c", script], capture_output=True, text=True, env=environment
    )
    assert finished.stdout.split() == [offered], finished.stderr
