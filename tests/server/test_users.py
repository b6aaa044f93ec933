"""An account's users and tokens: each ends alone, and none can give more than it has."""

import math
import time
from datetime import datetime

import pytest

from malkin_core.errors import (
    AuthenticationError,
    ConflictError,
    ForbiddenError,
    InputError,
    NotFoundError,
)
from malkin_core.wire.teams import TokenRequest
from malkin_owner import Client
from malkin_server.actions import accounts as account_actions
from malkin_server.actions import teams
from malkin_server.actions.context import Identity, Server, User
from malkin_server.crypto import hash_secret
from malkin_server.store import accounts, invitations, schema, users
from tests.console.visiting import Visitor
from tests.support.consortium import threaded_consortium
from tests.support.old_store import first_release_store
from tests.support.teams import as_new, colleague, http_with


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with threaded_consortium(tmp_path_factory.mktemp("users")) as consortium:
        yield consortium


@pytest.fixture
def shared(running, tmp_path):
    return as_new(running, tmp_path)


def works(client):
    try:
        return bool(client.account())
    except AuthenticationError:
        return False


def days_until(moment):
    return round((datetime.fromisoformat(moment).timestamp() - time.time()) / 86400, 2)


def let_days_pass(consortium, days):
    """Bring every expiry nearer, and have the server forget whom it has looked up."""
    with consortium.database.write() as connection:
        for table in (schema.users, schema.tokens, schema.invitations):
            connection.execute(table.update().values(expires_at=table.c.expires_at - days * 86400))
    consortium.admin.tell("PATCH", "/admin/owners", {"name": "admin"})


def server_of(consortium):
    return Server(consortium.database, Identity(consortium.url, None), "metrics")


def test_rotating_ends_only_the_token_that_asked(shared):
    manager = shared.join("acme")
    analyst = colleague(shared, manager, "analyst")
    laptop = colleague(shared, manager, "analyst", "laptop", add_machine=True)
    old = shared.http(analyst)

    analyst.rotate_token()

    assert [works(client) for client in (manager, analyst, laptop)] == [True, True, True]
    assert old.get("/account").status_code == 401


def test_a_rotated_token_keeps_its_label_scope_and_expiry(shared):
    made = shared.join("acme").team.new_token("sandbox", days=3)
    new = http_with(shared, made.token).post("/account/token").json()["token"]
    [token] = http_with(shared, new).get("/account/tokens").json()
    assert token["id"] != made.id
    assert (token["label"], token["scope"]) == ("sandbox", "classify")
    assert token["expires_at"] == made.expires_at


def test_removing_a_user_ends_all_that_is_theirs_and_nothing_else(consortium, tmp_path):
    manager = consortium.join("acme")
    deputy = colleague(consortium, manager, "deputy", scope="manage")
    analyst = colleague(consortium, deputy, "analyst")
    pipeline = http_with(consortium, deputy.team.new_token("sandbox").token)
    session = Visitor(consortium, deputy)
    back_in = consortium.admin.post("/admin/invitations", {"name": "acme", "user": "Deputy"})
    ended = [deputy.team.invite("friend"), manager.team.invite("deputy", add_machine=True)]
    kept = manager.team.invite("guest")

    manager.team.remove_user("DEPUTY")

    assert [works(client) for client in (manager, deputy, analyst)] == [True, False, True]
    assert (pipeline.get("/account").status_code, session.get("/tokens").status_code) == (401, 303)
    assert [found.id for found in manager.team.invitations()] == [kept.id]
    for text in (back_in["invitation"], *(issued.invitation for issued in ended)):
        with pytest.raises(AuthenticationError, match="cancelled"):
            Client.join(text, tmp_path / "late")


def test_a_change_of_scope_binds_the_users_tokens_and_invitations(consortium):
    manager = consortium.join("acme")
    deputy = colleague(consortium, manager, "deputy", scope="manage")
    pipeline = http_with(consortium, deputy.team.new_token("all", scope="manage").token)
    deputy.team.invite("friend", scope="manage")

    manager.team.change_user("deputy", scope="classify")

    assert (deputy.account().scope, pipeline.get("/samples").status_code) == ("classify", 403)
    assert manager.team.invitations() == []
    manager.team.change_user("deputy", scope="upload")
    assert deputy.samples() == []


def test_access_ends_at_its_expiry_which_a_manager_can_move(shared):
    manager = shared.join("acme")
    guest = colleague(shared, manager, "guest", days=0.1)
    pipeline = http_with(shared, manager.team.new_token("sandbox", days=0.1).token)
    session = Visitor(shared, guest)
    assert [days_until(token.expires_at) for token in guest.tokens()] == [0.1, 0.1]

    let_days_pass(shared, 0.2)

    with pytest.raises(AuthenticationError, match="'guest' at 'acme' expired at 20"):
        guest.account()
    assert (pipeline.get("/account").status_code, session.get("/tokens").status_code) == (401, 303)
    with pytest.raises(ConflictError, match="has expired"):
        manager.team.invite("guest", add_machine=True)
    manager.team.change_user("guest", days=math.inf)
    assert guest.account().expires_at is None


def test_a_manager_who_expires_gives_nothing_that_lasts_longer(shared):
    manager = shared.join("acme")
    colleague(shared, manager, "analyst")
    guest = colleague(shared, manager, "guest", scope="manage", days=2)
    ends = [
        colleague(shared, guest, "friend", scope="manage").account().expires_at,
        colleague(shared, guest, "acme", "stand-in", add_machine=True).account().expires_at,
        guest.team.new_token("sandbox", days=900).expires_at,
        guest.team.invite("late", valid_days=300).expires_at,
        guest.team.change_user("guest", days=900).expires_at,
    ]
    assert set(ends) == {guest.account().expires_at}
    for name, change in (("guest", {"days": math.inf}), ("analyst", {"scope": "manage"})):
        with pytest.raises(ForbiddenError, match="your own access expires"):
            guest.team.change_user(name, **change)
    assert guest.team.change_user("analyst", scope="classify").expires_at is None


def test_an_admin_who_expires_invites_no_admin(shared):
    made = shared.admin.post("/account/tokens", {"label": "x", "scope": "manage", "days": 1})
    http = http_with(shared, made["token"])
    asked = [
        http.post("/admin/invitations", json={"name": "b", "role": r}) for r in ("admin", "owner")
    ]
    assert [answer.status_code for answer in asked] == [403, 201]


def test_what_a_session_gives_is_bound_by_its_token_and_not_by_its_own_hours(shared):
    server, manager = server_of(shared), shared.join("acme")
    token = manager.team.new_token("all", scope="manage", days=5).token
    session = User(server, server.access.look_up(account_actions.sign_in(server, token)))
    assert days_until(teams.make_token(session, TokenRequest("sandbox")).expires_at) == 5


def test_a_manager_who_has_just_been_demoted_makes_no_token(shared):
    server, manager = server_of(shared), shared.join("acme")
    deputy = colleague(shared, manager, "deputy", scope="manage")
    cached = User(server, server.access.look_up(deputy.credentials.token))
    manager.team.change_user("deputy", scope="upload")
    with pytest.raises(ForbiddenError, match="needs the scope manage"):
        teams.make_token(cached, TokenRequest("sandbox"))


def test_the_last_lasting_manager_stays(shared):
    manager = shared.join("acme")
    colleague(shared, manager, "guest", scope="manage", days=9)
    for end in (
        lambda: manager.team.remove_user("acme"),
        lambda: manager.team.change_user("acme", scope="upload"),
        lambda: manager.team.change_user("acme", days=30),
    ):
        with pytest.raises(ConflictError, match="last manager"):
            end()
    manager.team.change_user("guest", days=math.inf)
    manager.team.remove_user("acme")
    assert not works(manager)


def test_a_user_sees_its_own_tokens_and_a_pipeline_only_itself(shared):
    manager = shared.join("acme")
    analyst, made = colleague(shared, manager, "analyst"), manager.team.new_token("sandbox")
    pipeline, managers = http_with(shared, made.token), manager.tokens()

    assert [(t.user, t.label) for t in managers] == [
        ("acme", None),
        ("analyst", None),
        ("acme", "sandbox"),
    ]
    assert (
        [token.user for token in analyst.tokens()]
        == [u.name for u in analyst.team.users()]
        == ["analyst"]
    )
    assert [token["id"] for token in pipeline.get("/account/tokens").json()] == [made.id]
    for http in (pipeline, shared.http(analyst)):
        assert http.delete(f"/account/tokens/{managers[0].id}").status_code == 404
    with pytest.raises(ForbiddenError, match="needs the scope manage"):
        analyst.team.remove_user("acme")


def test_a_manager_reaches_nothing_of_another_account(shared):
    manager, other = shared.join("acme"), shared.join("other")
    colleague(shared, manager, "analyst")
    user, invitation = manager.team.users()[1].id, manager.team.invite("guest").id
    http = shared.http(other)
    answers = [
        http.patch(f"/account/users/{user}", json={"scope": "manage"}),
        http.delete(f"/account/users/{user}"),
        http.delete(f"/account/invitations/{invitation}"),
    ]
    assert [answer.status_code for answer in answers] == [404] * 3
    assert ([user.name for user in other.team.users()], other.team.invitations()) == (["other"], [])


def test_a_name_that_is_taken_opens_nothing_by_accident(shared, tmp_path):
    manager = shared.join("acme")
    spare = manager.team.invite("night shift").invitation
    first = colleague(shared, manager, "Night Shift")
    with pytest.raises(AuthenticationError, match="has joined since"):
        Client.join(spare, tmp_path / "late")
    with pytest.raises(ConflictError, match="already has the user 'Night Shift'"):
        manager.team.invite("nightshift")
    with pytest.raises(NotFoundError, match="no user named 'day shift'"):
        manager.team.invite("day shift", add_machine=True)

    again = colleague(shared, manager, "night shift", "new", replace_tokens=True)
    assert [works(client) for client in (manager, first, again)] == [True, False, True]


def test_senseless_days_are_refused(shared):
    manager = shared.join("acme")
    for days in (0, -1, math.nan, 1e9):
        with pytest.raises(InputError, match="days"):
            manager.team.new_token("sandbox", days=days)


def test_the_admins_way_back_in_is_for_one_user_who_becomes_a_manager(shared, tmp_path):
    def join(folder, **request):
        issued = shared.admin.post("/admin/invitations", {"name": "acme", **request})
        return shared._stack.enter_context(Client.join(issued["invitation"], tmp_path / folder))

    lead = join("lead", user="lead")
    analyst = colleague(shared, lead, "analyst", days=5)
    with pytest.raises(ConflictError, match="several users: name one with --user"):
        join("unclear")
    again = join("again", user="analyst").account()
    assert (again.user, again.scope, again.expires_at) == ("analyst", "manage", None)
    assert (works(lead), works(analyst)) == (True, False)


def test_revoking_an_account_leaves_no_user_to_come_back(shared, tmp_path):
    manager = shared.join("acme")
    analyst, spare = colleague(shared, manager, "analyst"), manager.team.invite("guest").invitation
    shared.admin.post("/admin/revocations", {"name": "acme"})
    assert [user.name for user in shared.join("acme").team.users()] == ["acme"]
    assert not works(analyst)
    with pytest.raises(AuthenticationError, match="cancelled"):
        Client.join(spare, tmp_path / "late")


def test_the_local_admin_has_no_colleagues_and_keeps_its_own_token(sqlite_consortium):
    http = sqlite_consortium.http("admin")
    [user], [token] = (http.get(f"/account/{what}").json() for what in ("users", "tokens"))
    made = http.post("/account/tokens", json={"label": "script", "scope": "manage"}).json()
    answers = [
        http.post("/account/invitations", json={"name": "deputy"}),
        http.delete(f"/admin/users/{user['id']}"),
        http_with(sqlite_consortium, made["token"]).delete(f"/admin/tokens/{token['id']}"),
    ]
    assert [answer.status_code for answer in answers] == [409] * 3


def test_users_tokens_and_invitations_have_limits(shared, monkeypatch, tmp_path):
    monkeypatch.setattr(users, "MAX_USERS", 2)
    monkeypatch.setattr(accounts, "MAX_TOKENS_A_USER", 2)
    monkeypatch.setattr(accounts, "MAX_BEGUN_BY_A_TOKEN", 2)
    monkeypatch.setattr(invitations, "MAX_OPEN", 2)
    manager = shared.join("acme")
    first, second = manager.team.invite("a").invitation, manager.team.invite("b").invitation
    with pytest.raises(ConflictError, match="at most 2 open invitations"):
        manager.team.invite("c")
    Client.join(first, tmp_path / "a").close()
    with pytest.raises(ConflictError, match="at most 2 users"):
        Client.join(second, tmp_path / "b")
    manager.team.new_token("one")
    with pytest.raises(ConflictError, match="at most 2 tokens"):
        manager.team.new_token("two")
    for _ in range(4):
        manager.connection.post("/account/token")
    assert [token.origin for token in manager.tokens()].count("rotation") == 2


def test_the_first_releases_tokens_become_a_managers(tmp_path, database_url):
    with first_release_store(tmp_path, database_url) as insert:
        account = {"role": "owner", "samples": 0, "quota": 9, "rate_limit": 999, "created_at": 2}
        insert("accounts", id=12, key="acme labs", name="Acme Labs", revoked=False, **account)
        for token in ("old", "rotated"):
            insert("tokens", hash=hash_secret(token), account_id=12, supersedes=token == "rotated")

    with threaded_consortium(tmp_path, database_url) as consortium:
        old, rotated = http_with(consortium, "old"), http_with(consortium, "rotated")
        [user] = old.get("/account/users").json()
        assert (user["name"], user["scope"], user["expires_at"]) == ("Acme Labs", "manage", None)
        assert [http.get("/account").status_code for http in (rotated, old)] == [200, 401]
