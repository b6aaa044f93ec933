"""Whom the audit log names, what strangers can add to it, and how it is searched."""

import random

import pytest

from malkin_core.errors import AuthenticationError
from malkin_server.actions import accounts
from malkin_server.actions.context import Identity, Server
from malkin_server.store import audit, schema
from tests.console.visiting import Visitor
from tests.support.consortium import json_lines
from tests.support.teams import colleague, http_with


def log(consortium, **filters):
    return consortium.admin.get("/admin/audit", **filters)[::-1]


def test_entries_name_the_user_and_a_pipelines_token(sqlite_consortium):
    consortium = sqlite_consortium
    manager, paths = consortium.join("acme"), consortium.listings([0], range(2))
    analyst = colleague(consortium, manager, "analyst")
    analyst.upload(paths[0])
    pipeline = http_with(consortium, manager.team.new_token("intake", scope="upload").token)
    pipeline.post("/samples", content=manager.encode(paths[1]))
    Visitor(consortium, analyst).post("/sign-out")

    assert log(consortium, user="ANALYST") == log(consortium, user="analyst") != []
    assert [(e["user"], e["token"], e["action"]) for e in log(consortium, actor="ACME")] == [
        ("acme", None, "join"),
        ("acme", None, "invite-user"),
        ("analyst", None, "join"),
        ("analyst", None, "upload"),
        ("acme", None, "make-token"),
        ("acme", "intake", "upload"),
        ("analyst", None, "sign-in"),
        ("analyst", None, "sign-out"),
    ]
    with consortium.database.write() as connection:
        audit.record(connection, "acme", "later")
    assert log(consortium, action="later")[0]["user"] is None


def test_a_change_is_logged_with_its_old_and_new_values(sqlite_consortium):
    manager = sqlite_consortium.join("acme")
    colleague(sqlite_consortium, manager, "analyst")
    changed = manager.team.change_user("analyst", scope="classify", days=3)
    manager.team.change_user("analyst", scope="classify")
    [entry] = log(sqlite_consortium, action="change-user")
    old = {"old_scope": "upload", "old_expires_at": None}
    new = {"scope": "classify", "expires_at": changed.expires_at}
    assert entry["detail"] == {"user": "analyst", **old, **new}


def test_refusals_are_logged_without_their_secret_and_only_so_often(consortium):
    server, http = Server(consortium.database, Identity("", None), "metrics"), consortium.http()
    for _ in range(audit.MAX_REFUSALS_AN_HOUR + 3):
        assert http.post("/join", json={"secret": "guessed"}).status_code == 401
        with pytest.raises(AuthenticationError):
            accounts.sign_in(server, "guessed")
    for action in ("refuse-join", "refuse-sign-in"):
        entries = log(consortium, action=action)
        assert ["note" in entry["detail"] for entry in entries] == [False] * 9 + [True]
    assert log(consortium, text="guessed") == []


def test_every_search_finds_what_reading_the_whole_log_would(consortium):
    rng = random.Random(1)
    words = ["Zeus", "zbot", "100%", "a_b", "axb", 'say "x"', "back\\slash", "Émotet"]
    rows = [
        {
            # Replicas' clocks differ, so times are not quite in order.
            "at": number * 4000.0 + rng.uniform(0, 30_000),
            "actor": rng.choice("ab"),
            "user": rng.choice("uv"),
            "action": rng.choice(["relabel", "withdraw"]),
            "detail": {"name": rng.choice(words)},
        }
        for number in range(200)
    ]
    with consortium.database.write() as connection:
        connection.execute(schema.audit_log.insert(), rows)
        for _ in range(150):
            pattern = rng.choice(rows)
            equal = {
                name: pattern[name] for name in ("actor", "user", "action") if rng.random() < 0.3
            }
            text = rng.choice([None, None, "ZEUS", "%", "\0", *words])
            since, until = (rng.choice([None, rng.uniform(-1e5, 1e6)]) for _ in range(2))
            search = audit.Search(**equal, text=text, since=since, until=until)
            expected = [
                number
                for number, row in enumerate(rows, 1)
                if equal.items() <= row.items()
                and (text or "").lower() in row["detail"]["name"].lower()
                and (since or -1e9) <= row["at"] < (until or 1e9)
            ]
            found = audit.entries(connection, None, 20, search)
            assert [entry.number for entry in found] == expected[::-1][:20], search


def test_the_command_filters_and_explains_a_bad_time(sqlite_consortium):
    colleague(sqlite_consortium, sqlite_consortium.join("acme"), "analyst")
    filters = "--user", "acme", "--text", "ANALYST", "--since", "2020-01-01"
    found = json_lines(sqlite_consortium.admin_command("log", *filters, "--json"))
    assert [entry["action"] for entry in found] == ["invite-user"]
    assert log(sqlite_consortium, until="2020-01-01T10:00:00+02:00") == []
    for bad in ({"since": "yesterday"}, {"user": "\0"}):
        answer = sqlite_consortium.http("admin").get("/admin/audit", params=bad)
        assert (answer.status_code, next(iter(bad)) in answer.text) == (422, True)
