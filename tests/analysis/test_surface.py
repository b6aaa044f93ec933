"""What users may rely on. A change here is a change of the product."""

import inspect
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import malkin_owner
from malkin_owner import Client
from malkin_owner.results import UploadOptions

EXPORTED = """
    Account AccountUser AuthenticationError Bounds Check Client Cluster Clusters ConflictError
    Explanation ExportFormat ForbiddenError Holder InputError IssuedInvitation IssuedToken Kind
    MalkinError ModelInfo Neighbour NoModelError NotAgreedError NotFoundError OpenInvitation Opinion
    OwnAccount OwnQuarantine OwnSample Pair Proposal QuotaError Result Round Scope SyncReport Tlp
    Token Trait UnavailableError UploadOptions UploadStatus Verdict Withdrawal diagnose
"""
INTERNAL = {"connection", "credentials", "encoder"}
METHODS = {
    "account": "",
    "agree": "proposals",
    "answer_note": "note_id text",
    "ask": "text reference family",
    "cancel_invitation": "invitation_id",
    "change_user": "name scope days",
    "changes": "cursor on_change peek wait local",
    "classify": "path format kind local",
    "classify_many": "paths format kind explain on_result local",
    "close": "",
    "clusters": "min_size local",
    "contribute": "paths family labels format kind wait keys_only fingerprint tell progress",
    "dismiss_note": "note_id",
    "doctor": "",
    "encode": "path format kind for_verdict local",
    "end_token": "token_id current",
    "explain": "path pairs format kind local",
    "export": "format targets local",
    "export_model": "path kind",
    "find": "targets",
    "import_key": "text",
    "import_model": "path key",
    "invitations": "",
    "invite": "name scope days valid_days add_machine replace_tokens",
    "join": "invitation home",
    "models": "",
    "mute": "note_id",
    "mutes": "",
    "name_cluster": "cluster_id family local",
    "new_token": "label scope days",
    "note_counts": "",
    "note_samples": "note_id",
    "notes": "state search",
    "portable": "",
    "preview_upload": "paths on_result options",
    "proposals": "",
    "pull_models": "",
    "quarantines": "",
    "relabel": "targets family tlp",
    "remove_user": "name",
    "replace_key": "",
    "retract_note": "note_id",
    "rotate_token": "",
    "samples": "local",
    "sent_notes": "search",
    "set_local": "on",
    "set_noise": "level",
    "set_portable": "on",
    "set_tlp": "targets tlp",
    "similar": "path limit format kind local",
    "similar_to": "target limit local",
    "sync": "bring_home",
    "tokens": "",
    "unmute": "asker",
    "upload": "paths on_result options",
    "users": "",
    "what_leaves": "",
    "withdraw": "targets wait confirm",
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
    return {name: getattr(Client, name) for name in set(dir(Client)) - INTERNAL if name[0] != "_"}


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
