"""What each scope opens, over the API and in the console."""

import inspect
import pkgutil
from importlib import import_module
from types import SimpleNamespace

import pytest

from malkin_core.errors import ExitCode, ForbiddenError
from malkin_core.wire.accounts import Role, Scope
from malkin_server import actions
from malkin_server.actions.context import User, needs, scope_of
from malkin_server.api import routes
from malkin_server.api.gate import PUBLIC_PATHS
from malkin_server.store.accounts import Caller
from tests.console import visiting
from tests.support.consortium import json_lines, threaded_consortium
from tests.support.routes import operations
from tests.support.teams import colleague, http_with

# Other routes may be added to the two wider scopes.
NEEDED = {
    Scope.CLASSIFY: """POST /classify, GET /codecs, GET /codecs/{id}, GET /models, GET /portable,
        GET /portable/{kind}, GET /account, POST /account/token, GET /account/tokens,
        DELETE /account/tokens/{id}, GET /account/portable, GET /account/users""",
    Scope.UPLOAD: """POST /samples, GET /samples, PATCH /samples, DELETE /samples/{id},
        POST /withdrawals, GET /withdrawals, GET /sync/key, GET /sync/states, POST /similar,
        GET /clusters, GET /verdicts, GET /rounds""",
    Scope.MANAGE: """PUT /sync/key, PUT /account/portable, POST /account/tokens,
        POST /account/invitations, GET /account/invitations, DELETE /account/invitations/{id},
        PATCH /account/users/{id}, DELETE /account/users/{id}""",
}


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    """An account with samples and a model, and a client of each scope."""
    with threaded_consortium(tmp_path_factory.mktemp("scopes")) as consortium:
        manager = consortium.join("acme")
        stored = manager.upload(consortium.listings([0, 2]), family_from_dir=True, tlp="green")
        consortium.retrain()
        yield SimpleNamespace(
            consortium=consortium,
            ids=[result.id for result in stored],
            clients={scope: colleague(consortium, manager, scope, scope=scope) for scope in Scope},
        )


def declared():
    every = [route for group in routes.ROUTES.values() for route in group]
    return {f"{route.method} {route.path}": scope_of(route.function) for route in every}


def test_these_routes_need_these_scopes():
    wanted = {name.strip(): scope for scope in NEEDED for name in NEEDED[scope].split(",")}
    assert {name: declared()[name] for name in wanted} == wanted
    assert {name for name, scope in declared().items() if scope is Scope.CLASSIFY} <= wanted.keys()


@pytest.mark.parametrize("scope", Scope)
def test_every_route_answers_its_scope_and_tells_a_lesser_one_what_it_needs(team, scope):
    http = team.consortium.http(team.clients[scope])
    for method, path, url in operations(http):
        if path in PUBLIC_PATHS:
            continue
        answer, needed = http.request(method, url), declared()[f"{method} {path}"]
        if path.startswith(("/admin/", "/metrics")):
            assert (answer.status_code, "admin's token" in answer.text) == (403, True), url
        elif scope.includes(needed):
            assert answer.status_code not in (401, 403, 500), (method, url, answer.text)
        else:
            assert answer.status_code == 403, (method, url)
            assert f"needs the scope {needed}," in answer.json()["detail"], (method, url)


def test_only_a_manager_withdraws_everything(team):
    client = team.clients[Scope.UPLOAD]
    with pytest.raises(ForbiddenError, match="needs the scope manage"):
        client.withdraw_all()
    assert team.consortium.http(client).post("/withdrawals", json={"ids": "all"}).status_code == 403
    assert client.account().samples == len(team.ids)


def signed_in(consortium, token):
    visitor = visiting.Visitor(consortium)
    assert visitor.post("/sign-in", token=token).status_code == 303
    visitor.csrf = visiting.csrf_in(visitor.get("/tokens"))
    return visitor


def test_classify_sees_no_stored_sample_in_any_answer_or_page(team):
    def ids_seen(scope):
        client = team.clients[scope]
        http, visitor = (
            team.consortium.http(client),
            signed_in(team.consortium, client.credentials.token),
        )
        answers = [http.get(url) for m, _, url in operations(http, team.ids[0]) if m == "GET"]
        pages = [visitor.http.get(url) for m, _, url in visiting.routes() if m == "GET"]
        return [
            any(i[:12] in one.text for one in got for i in team.ids) for got in (answers, pages)
        ]

    assert (ids_seen(Scope.CLASSIFY), ids_seen(Scope.UPLOAD)) == ([False, False], [True, True])


def test_a_session_has_the_scope_of_its_token_and_not_of_its_user(team):
    token = team.clients[Scope.MANAGE].team.new_token("intake", scope=Scope.UPLOAD).token
    refused = signed_in(team.consortium, token).post("/portable", on="true")
    assert (refused.status_code, "needs the scope manage" in refused.text) == (403, True)


def test_only_an_admin_accounts_managers_are_admins(team):
    made = team.consortium.admin.post("/account/tokens", {"label": "probe", "scope": "upload"})
    http = http_with(team.consortium, made["token"])
    for method, path, url in operations(http):
        if path.startswith(("/admin/", "/metrics")):
            assert "needs the scope manage" in http.request(method, url).text, url
    assert signed_in(team.consortium, made["token"]).get("/owners").status_code == 403


def test_the_owner_command_works_with_the_scope_classify(team):
    def run(*arguments):
        return team.consortium.owner_command(team.clients[Scope.CLASSIFY], *arguments)

    [path] = team.consortium.listings([0], range(1))
    judged = run("classify", path, "--json")
    assert (json_lines(judged)[0]["family"], judged.stderr) == (path.parent.name, "")
    client = team.clients[Scope.CLASSIFY]
    assert [model.kind for model in client.pull_models()] == ["x86"]
    assert client.classify(path, local=True).best == path.parent.name
    assert client.explain(path).verdict.family == path.parent.name
    assert [check.finding for check in client.doctor() if not check.ok] == []
    refused = run("upload", path)
    assert refused.returncode == ExitCode.NOT_AUTHORISED
    assert "needs the scope upload, and your token has the scope classify" in refused.stderr


def user_with(scope):
    return User(object(), Caller(1, "acme", Role.OWNER, rate_limit=60, scope=scope))


@pytest.mark.parametrize(
    "reach", [lambda u: u.server, lambda u: u.read(), lambda u: u.write().__enter__()]
)
def test_an_action_that_says_nothing_is_for_managers(reach):
    with pytest.raises(ForbiddenError, match="needs the scope manage"):
        reach(user_with(Scope.UPLOAD))


def test_an_action_opens_the_server_only_for_its_own_call():
    user = user_with(Scope.UPLOAD)
    assert needs(Scope.UPLOAD)(lambda user: user.server)(user) is not None
    with pytest.raises(ForbiddenError):
        _ = user.server


def test_every_marked_action_refuses_a_lesser_scope_before_it_starts():
    modules = map(
        import_module,
        (m.name for m in pkgutil.iter_modules(actions.__path__, f"{actions.__name__}.")),
    )
    found = [f for module in modules for _, f in inspect.getmembers(module, inspect.isfunction)]
    closed = [f for f in found if getattr(f, "scope", Scope.CLASSIFY) is not Scope.CLASSIFY]
    assert len(closed) > 20
    for action in closed:
        with pytest.raises(ForbiddenError, match=f"needs the scope {action.scope}"):
            action(user_with(Scope.CLASSIFY))
