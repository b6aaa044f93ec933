"""What a manager's invitation hands to a colleague, past the server."""

import base64
from dataclasses import replace

import pytest

from malkin_core.errors import ConflictError, InputError, NotFoundError
from malkin_core.kinds import Kind
from malkin_owner import Client
from malkin_owner.results import Bounds
from malkin_owner.state.agreement import Agreement
from malkin_owner.state.joining import Handover
from tests.owner.test_traffic import recording_relay
from tests.support.consortium import json_lines
from tests.support.teams import colleague


@pytest.fixture
def manager(sqlite_consortium):
    manager = sqlite_consortium.join("acme")
    manager.set_noise(0.03)
    return manager


def test_a_colleague_sends_the_same_tensor_and_id_for_a_file(sqlite_consortium, manager):
    analyst = colleague(sqlite_consortium, manager, "analyst")
    [path] = sqlite_consortium.listings([0], range(1))
    assert analyst.encode(path) == manager.encode(path)
    [first], [second] = analyst.upload(path), manager.upload(path)
    assert (first.id, manager.account().samples) == (second.id, 1)


def test_a_colleague_sees_the_paths_that_the_manager_uploaded(sqlite_consortium, manager):
    manager.upload(paths := sqlite_consortium.listings([0], range(1)))
    [sample] = colleague(sqlite_consortium, manager, "analyst").samples()
    assert sample.paths == manager.samples()[0].paths == [str(paths[0])]


def test_the_key_reaches_neither_the_server_nor_its_files(sqlite_consortium, manager, tmp_path):
    with recording_relay(sqlite_consortium) as (url, recorded):
        manager.home.save(replace(manager.credentials, url=url))
        with Client(manager.home.path) as relayed:
            handover = Handover.parse(relayed.team.invite("analyst").invitation)
            text = str(replace(handover, invitation=replace(handover.invitation, url=url)))
            with pytest.raises(NotFoundError):
                relayed.team.cancel_invitation(text)
        with Client.join(text, tmp_path / "analyst") as analyst:
            key = analyst.credentials.noise_key

    assert key == manager.credentials.noise_key
    assert b"POST /account/invitations" in recorded
    assert b"POST /join" in recorded
    seen = recorded + b"".join(f.read_bytes() for f in sqlite_consortium.home.path.glob("*.db*"))
    forms = [key.encode(), bytes.fromhex(key)]
    for form in forms[:]:
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            forms += [encode(form[shift:]) for shift in range(3)]
    assert [form for form in forms if form[:16] in seen] == []


def test_the_scope_classify_gets_the_noise_and_not_the_key(sqlite_consortium, manager):
    sandbox = colleague(sqlite_consortium, manager, "sandbox", scope="classify")
    assert sandbox.credentials.noise == 0.03
    assert sandbox.credentials.noise_key != manager.credentials.noise_key
    assert Handover.parse(manager.team.invite("sandbox", add_machine=True).invitation).key is None


def test_a_key_that_is_not_the_accounts_is_neither_given_nor_taken(manager, tmp_path):
    stale = manager.team.invite("analyst")
    manager.connection.tell("PUT", "/sync/key", {"key_check": "0" * 32})
    with pytest.raises(ConflictError, match="cannot hand it on"):
        manager.team.invite("other")
    with pytest.raises(ConflictError, match="key in this invitation is not the account's"):
        Client.join(stale.invitation, tmp_path / "analyst")
    assert [found.id for found in manager.team.invitations()] == [stale.id]


def test_joining_again_brings_the_key_and_never_lowers_the_noise(sqlite_consortium, manager):
    colleague(sqlite_consortium, manager, "analyst", scope="classify").set_noise(0.05)
    manager.team.change_user("analyst", scope="upload")
    again = colleague(sqlite_consortium, manager, "analyst", replace_tokens=True).credentials
    assert (again.noise_key, again.noise) == (manager.credentials.noise_key, 0.05)


def test_a_colleague_agrees_to_no_more_than_the_manager_has(sqlite_consortium, manager, tmp_path):
    assert colleague(sqlite_consortium, manager, "early").proposals() == []
    narrow = Agreement({kind.value: Bounds(1, 1, 2) for kind in Kind})
    narrow.save(manager.home)
    assert Agreement.load(colleague(sqlite_consortium, manager, "analyst").home) == narrow

    bare = manager.connection.post("/account/invitations", {"name": "by curl"})["invitation"]
    with Client.join(bare, tmp_path / "bare") as joined:
        assert Agreement.load(joined.home).bounds.get("x86", Bounds(1, 0, 0)).version == 1
        assert joined.proposals()


def test_an_invitation_may_be_wrapped_but_not_cut(manager, tmp_path):
    text = manager.team.invite("analyst").invitation
    for length in range(1, len(text), 7):
        with pytest.raises(InputError, match="not a whole invitation"):
            Client.join(text[:length], tmp_path / "analyst")
    with Client.join(f" {text[:4]}\r\n{text[4:70]}\n{text[70:]}", tmp_path / "analyst") as joined:
        assert joined.account().user == "analyst"


def test_the_commands(sqlite_consortium, manager, tmp_path):
    consortium = sqlite_consortium

    def run(*arguments, home=manager, **options):
        finished = consortium.owner_command(home, *arguments, **options)
        assert finished.returncode == 0, finished.stderr
        return finished

    invitation = run("invite", "sandbox", "--scope", "classify").stdout
    joined = run("join", "-", home=tmp_path / "sandbox", input=invitation)
    assert "as sandbox of acme, with the scope classify. Next: owner classify" in joined.stdout
    raised = run("change-user", "sandbox", "--scope=manage", "--days=2")
    assert "manage, which ends at" in raised.stdout
    assert "owner invite sandbox --replace-tokens" in raised.stderr
    with Client(tmp_path / "sandbox") as sandbox:
        assert not sandbox.session.key_status().matches
        sandbox.team.new_token("intake")
    removed = run("remove-user", "sandbox")
    assert ("Removed sandbox" in removed.stdout, "ended: intake" in removed.stderr) == (True, True)

    analyst = colleague(consortium, manager, "analyst").team.users()[0].id
    listed = json_lines(consortium.admin_command("users", "--json"))
    assert [user["name"] for user in listed] == ["acme", "analyst", "admin"]
    assert "Removed analyst from acme" in consortium.admin_command("remove-user", analyst).stdout
