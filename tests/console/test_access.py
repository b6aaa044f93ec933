import re
import time

import pytest
import sqlalchemy as sa

from malkin_core.wire.accounts import Scope
from malkin_server.console.sessions import SESSION_COOKIE, SESSION_SECONDS
from malkin_server.store import schema
from tests.console.visiting import Visitor, routes, token_of
from tests.support.consortium import threaded_consortium, wait_until

# A route that is in none of these must be for admins alone.
OPEN = {"/", "/console", "/console/sign-in", "/console/static/{name}", "/console/{_:path}"}
FOR_OWNERS = {
    "/console/portable",
    "/console/",
    "/console/samples",
    "/console/withdrawals",
    "/console/sign-out",
}
FOR_OWNERS |= {"/console/quarantine", "/console/changes", "/console/sharing"}
OWNERS_GROUPS = ("/console/tokens", "/console/users", "/console/notes", "/console/disputes")


def is_sent_to_sign_in(response):
    return response.status_code == 303 and "/console/sign-in" in response.headers["location"]


def test_every_route_refuses_no_session_and_admin_routes_an_owner(sqlite_consortium):
    owner = Visitor(sqlite_consortium, sqlite_consortium.join("acme"))
    nobody, forger = Visitor(sqlite_consortium), Visitor(sqlite_consortium)
    forger.http.cookies[SESSION_COOKIE] = "mlk_wrong"
    closed = [route for route in routes() if route[1] not in OPEN]
    assert len(closed) > 18
    for method, path, url in closed:
        for visitor in (nobody, forger):
            answer = visitor.http.request(method, url, data={"csrf": visitor.csrf})
            assert is_sent_to_sign_in(answer), url
        if path not in FOR_OWNERS and not path.startswith(OWNERS_GROUPS):
            answer = owner.http.request(method, url, data={"csrf": owner.csrf})
            assert (answer.status_code, "needs an admin" in answer.text) == (403, True), url


def test_every_form_needs_its_own_csrf_token_and_this_site(sqlite_consortium):
    admin, other = Visitor(sqlite_consortium, "admin"), Visitor(sqlite_consortium, "admin")
    log = sqlite_consortium.admin.get("/admin/audit")
    forms = [url for method, _, url in routes() if method == "POST" and "absent" not in url]
    assert len(forms) >= 9
    for url in forms:
        for sent, site in (
            ({}, "same-origin"),
            ({"csrf": "é"}, "same-origin"),
            ({"csrf": other.csrf}, "same-origin"),
            ({"csrf": admin.csrf}, "same-site"),
        ):
            answer = admin.http.post(url, data=sent, headers={"Sec-Fetch-Site": site})
            assert (answer.status_code, "another site" in answer.text) == (403, True), url
    assert sqlite_consortium.admin.get("/admin/audit") == log


def test_every_answer_has_the_security_headers(sqlite_consortium):
    for visitor in (Visitor(sqlite_consortium), Visitor(sqlite_consortium, "admin")):
        answers = [visitor.http.request(method, url) for method, _, url in routes()]
        assert {200, 303, 403, 404, 405} <= {answer.status_code for answer in answers}
        for answer in answers:
            policy = answer.headers["content-security-policy"]
            assert policy.startswith("default-src 'none'"), answer.url
            assert "unsafe" not in policy
            assert answer.headers["x-content-type-options"] == "nosniff"
            assert answer.headers["cache-control"] == "no-store" or "/static/" in answer.url.path


def test_a_session_is_a_short_lived_token_of_its_own(consortium):
    admin = Visitor(consortium, "admin")
    cookie = admin.signing_in.headers["set-cookie"]
    assert {"HttpOnly", "Secure", "SameSite=strict"} <= set(cookie.split("; "))
    assert token_of(consortium, "admin") not in cookie
    with consortium.database.write() as connection:
        expires_at = connection.scalar(sa.select(sa.func.max(schema.tokens.c.expires_at)))
        assert 0 < expires_at - time.time() <= SESSION_SECONDS
        expiring = schema.tokens.update().where(schema.tokens.c.expires_at.is_not(None))
        connection.execute(expiring.values(expires_at=time.time()))
    wait_until(lambda: is_sent_to_sign_in(admin.get("/owners")))


def test_a_session_ends_with_sign_out_rotation_or_revocation(sqlite_consortium):
    owner = sqlite_consortium.join("acme")
    for end in (
        lambda visitor: visitor.post("/sign-out"),
        lambda _: owner.rotate_token(),
        lambda _: sqlite_consortium.admin.post("/admin/revocations", {"name": "acme"}),
    ):
        visitor = Visitor(sqlite_consortium, owner)
        kept = {"Cookie": f"{SESSION_COOKIE}={visitor.http.cookies[SESSION_COOKIE]}"}
        assert visitor.http.get("/console/samples", headers=kept).status_code == 200
        end(visitor)
        assert is_sent_to_sign_in(visitor.http.get("/console/samples", headers=kept))


def test_a_session_works_on_another_replica(sqlite_consortium, tmp_path):
    admin = Visitor(sqlite_consortium, "admin")
    with threaded_consortium(tmp_path / "replica", str(sqlite_consortium.database.url)) as replica:
        there = Visitor(replica)
        there.http.cookies, there.csrf = admin.http.cookies, admin.csrf
        assert "owner join malkin1." in there.post("/owners/invite", name="acme").text


def test_signing_in_forgives_spaces_and_leads_only_to_the_console(sqlite_consortium):
    visitor, token = Visitor(sqlite_consortium), token_of(sqlite_consortium, "admin")
    assert visitor.get("/models").headers["location"] == "/console/sign-in?to=%2Fmodels"
    for wrong in ("", "mlk_wrong", "\0é", sqlite_consortium.invite("acme")):
        answer = visitor.post("/sign-in", token=wrong)
        assert (answer.status_code, "not a valid token" in answer.text) == (401, True)
    for to, place in (("/models", "/models"), ("//example.invalid", "/"), ("/../admin", "/")):
        answer = visitor.post("/sign-in", token=f" {token}\r\n", to=to)
        assert answer.headers["location"] == f"/console{place}"


def test_the_cookie_opens_no_api_route_and_openapi_has_no_page(sqlite_consortium):
    admin = Visitor(sqlite_consortium, "admin")
    assert admin.http.get("/admin/owners").status_code == 401
    session = admin.http.cookies[SESSION_COOKIE]
    as_bearer = {"Authorization": f"Bearer {session}"}
    assert admin.http.post("/account/token", headers=as_bearer).status_code == 401
    assert Visitor(sqlite_consortium).post("/sign-in", token=session).status_code == 401
    paths = admin.http.get("/openapi.json").json()["paths"]
    assert not {path for _, path, _ in routes()} & paths.keys()


def test_no_form_takes_a_file(sqlite_consortium):
    admin = Visitor(sqlite_consortium, "admin")
    for url in (url for method, _, url in routes() if method == "POST"):
        answer = admin.http.post(url, data={"csrf": admin.csrf}, files={"name": b"MZ"})
        assert (answer.status_code, "takes no files" in answer.text) == (422, True), url


def test_pages_count_against_the_rate_limit(sqlite_consortium):
    owner = Visitor(sqlite_consortium, sqlite_consortium.join("slow"))
    sqlite_consortium.admin.send("PATCH", "/admin/owners", json={"name": "slow", "rate_limit": 1})
    refused = [owner.get("/samples") for _ in range(2)][-1]
    assert (refused.status_code, "passed your limit" in refused.text) == (429, True)
    assert int(refused.headers["retry-after"]) > 0


def test_bad_requests_get_a_page_that_names_the_cause(sqlite_consortium):
    admin = Visitor(sqlite_consortium, "admin")
    for answer, status, cause in (
        (admin.get("/models/7"), 404, "no model 7"),
        (admin.get(f"/models/{10**30}"), 404, "not a valid version"),
        (admin.get("/map", kind="<x>"), 422, "kind"),
        (admin.get("/samples", after="\0"), 422, "after"),
        (admin.get("/static/%2e%2e"), 404, "Not Found"),
        (admin.get("/static/%00"), 404, "Not Found"),
        (admin.post("/owners/invite", name=" "), 422, "1 to 100 characters"),
        (admin.post("/owners/invite", name="a", days="nan"), 422, "Days"),
        (admin.post("/owners/revoke", name="Admin"), 409, "cannot be revoked"),
        (admin.post("/families/split", alias="Zbot"), 404, "or alias is named"),
        (admin.post(f"/training/{'0' * 16}/cancel"), 404, "no job"),
    ):
        assert (answer.status_code, cause in answer.text) == (status, True), answer.text
        assert answer.headers["content-type"].startswith("text/html")


@pytest.mark.parametrize("scope", ["classify", "upload", "manage"])
def test_every_page_in_the_navigation_opens_for_its_scope(sqlite_consortium, scope):
    token = sqlite_consortium.join("acme").team.new_token("pipeline", scope=Scope(scope)).token
    visitor = Visitor(sqlite_consortium)
    visitor.post("/sign-in", token=token)
    navigation = re.search(r'aria-label="Pages">(.*?)</nav>', visitor.page("/"), re.DOTALL)[1]
    paths = re.findall(r'href="/console([^"]+)"', navigation)
    assert ("/samples" in paths) == (scope != "classify")
    assert [path for path in paths if not visitor.get(path).is_success] == []
