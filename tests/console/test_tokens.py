import re

from malkin_owner import Client
from tests.console.visiting import Visitor


def ids_in(page):
    return re.findall(r'name="id" value="(\w{16})"', page)


def test_sessions_end_with_the_token_that_began_them(sqlite_consortium, tmp_path):
    first = sqlite_consortium.join("acme")
    request = {"name": "acme", "add_machine": True}
    text = sqlite_consortium.admin.post("/admin/invitations", request)["invitation"]
    with Client.join(text, tmp_path / "second") as second:
        kept, lost = Visitor(sqlite_consortium, first), Visitor(sqlite_consortium, second)
    token, _session = ids_in(kept.page("/tokens"))

    kept.post("/tokens/end", id=token)

    assert (kept.get("/samples").status_code, lost.get("/samples").status_code) == (200, 303)


def test_only_an_admin_sees_and_ends_the_tokens_of_others(sqlite_consortium):
    victim = sqlite_consortium.http(sqlite_consortium.join("acme"))
    admin = Visitor(sqlite_consortium, "admin")
    [token] = ids_in(admin.page("/tokens"))
    other = Visitor(sqlite_consortium, sqlite_consortium.join("other"))
    assert token not in other.page("/tokens")
    other.post("/tokens/end", id=token)
    assert victim.get("/account").status_code == 200
    admin.post("/tokens/end", id=token)
    assert victim.get("/account").status_code == 401


def test_an_invitation_says_what_it_does_and_is_cancelled_alone(sqlite_consortium):
    owner, admin = sqlite_consortium.join("acme"), Visitor(sqlite_consortium, "admin")
    assert "ends all its earlier tokens" in admin.post("/owners/invite", name="acme").text
    assert "tokens stay" in admin.post("/owners/invite", name="acme", add_machine="true").text
    spare, kept = ids_in(admin.page("/owners"))
    admin.post("/owners/cancel-invitation", id=spare)
    assert (ids_in(admin.page("/owners")), owner.account().name) == ([kept], "acme")
