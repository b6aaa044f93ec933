"""Actions guard themselves, and the routes to them do what they declare."""

import inspect
import pkgutil
from dataclasses import replace
from importlib import import_module

import pytest

from malkin_core.errors import ForbiddenError
from malkin_core.wire.accounts import Role
from malkin_server import actions
from malkin_server.actions.context import User
from malkin_server.api import routes
from malkin_server.store.accounts import Caller
from tests.support.consortium import threaded_consortium

ALL_ROUTES = [route for group in routes.ROUTES.values() for route in group]


def admins_actions():
    """Those that call their user `admin`, and whatever a path under /admin leads to."""
    found = [route.function for route in ALL_ROUTES if route.path.startswith("/admin/")]
    for module in pkgutil.iter_modules(actions.__path__, f"{actions.__name__}."):
        for name, function in inspect.getmembers(import_module(module.name), inspect.isfunction):
            is_public = function.__module__ == module.name and not name.startswith("_")
            if is_public and "admin" in inspect.signature(function).parameters:
                found.append(function)
    return list(dict.fromkeys(found))


@pytest.mark.parametrize("action", admins_actions(), ids=lambda action: action.__name__)
def test_an_admins_action_refuses_an_owner_before_it_touches_anything(action):
    # With no server and no arguments, any work before the check would raise another error.
    owner = User(None, Caller(1, "acme", Role.OWNER, rate_limit=60))
    arguments = [None] * (len(inspect.signature(action).parameters) - 1)
    with pytest.raises(ForbiddenError, match="needs an admin"):
        action(owner, *arguments)


def test_a_check_that_is_added_to_classify_takes_effect(tmp_path, monkeypatch):
    def refuse():
        raise ForbiddenError("closed for today")

    checked = [replace(route, checks=[refuse]) for route in routes.ROUTES["verdicts"]]
    monkeypatch.setitem(routes.ROUTES, "verdicts", checked)
    with threaded_consortium(tmp_path) as consortium:
        answer = consortium.http("admin").post("/classify", content=b"not a tensor")
    assert (answer.status_code, answer.json()["detail"]) == (403, "closed for today")


def test_the_deeds_of_an_admin_are_in_the_audit_log(sqlite_consortium):
    sqlite_consortium.join("acme").upload(sqlite_consortium.listings([0, 2]), family_from_dir=True)
    http = sqlite_consortium.http("admin")
    [token] = [one["id"] for one in http.get("/admin/tokens").json() if one["name"] == "acme"]
    invitation = http.post("/admin/invitations", json={"name": "late"}).json()["id"]
    http.delete(f"/admin/invitations/{invitation}")
    job = http.post("/admin/retrain").json()["id"]
    http.delete(f"/admin/jobs/{job}")
    http.patch("/admin/owners", json={"name": "ACME", "quota": 0})
    http.delete(f"/admin/tokens/{token}")
    http.post("/admin/revocations", json={"name": "acme"})

    log = http.get("/admin/audit", params={"limit": 7}).json()

    late = {"name": "late", "user": "late", "id": invitation}
    assert [(entry["action"], entry["detail"]) for entry in reversed(log)] == [
        ("invite", {**late, "role": "owner", "purpose": "new-account"}),
        ("cancel-invitation", late),
        ("request-retraining", {"job": job, "kinds": ["x86"]}),
        ("cancel-job", {"job": job}),
        ("set-limits", {"name": "acme", "old_quota": 2_000_000, "quota": 0}),
        ("end-token", {"name": "acme", "user": "acme", "id": token}),
        ("revoke", {"name": "acme"}),
    ]


def test_openapi_describes_every_field_that_is_sent(sqlite_consortium):
    sqlite_consortium.join("acme").upload(sqlite_consortium.listings([0, 2]), family_from_dir=True)
    sqlite_consortium.retrain()
    http = sqlite_consortium.http("admin")
    document = http.get("/openapi.json").json()
    for path in ("/admin/jobs", "/admin/models", "/admin/owners", "/codecs", "/models"):
        content = document["paths"][path]["get"]["responses"]["200"]["content"]
        name = content["application/json"]["schema"]["items"]["$ref"].rpartition("/")[2]
        described = document["components"]["schemas"][name]["properties"]
        assert http.get(path).json()[0].keys() == described.keys(), path
