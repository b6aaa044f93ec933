"""An owner's verdicts, notes, users and tokens, and what it shares."""

import re

import pytest

from malkin_core.errors import AuthenticationError
from malkin_core.wire.accounts import Scope
from malkin_core.wire.states import Tlp
from malkin_server.store import lists, sample_lists, verdicts
from tests.console.test_families import confirm
from tests.console.test_lists import count_in, follow
from tests.console.test_pages import store
from tests.console.test_telling import notice_after, words
from tests.console.visiting import HOSTILE_FAMILIES, Visitor, routes
from tests.support.hunting import NEW, OLD, Hunt
from tests.support.teams import colleague, http_with


def badge(visitor):
    found = re.search(r'Notes <b class="badge busy"[^>]*>(\d+)', visitor.page("/tokens"))
    return int(found[1]) if found else 0


def test_changed_verdicts_appear_without_a_worker_and_are_found(consortium, monkeypatch):
    hunt = Hunt(consortium)
    owner = Visitor(consortium, hunt.hunter)
    assert "No verdict has changed" in owner.page("/changes")
    assert sorted(follow(owner, "/samples", verdict="unknown")) == hunt.ids
    hunt.teach()

    assert words(owner.page("/changes")).count(f"unknown {NEW} x86") == 3
    assert "3 verdicts changed" in words(owner.page("/"))
    for path, query, expected in (
        ("/changes", {"change": "newly named", "search": NEW[-3:].upper()}, hunt.ids),
        ("/changes", {"search": hunt.ids[0][:8]}, hunt.ids[:1]),
        ("/changes", {"search": "unkn"}, hunt.ids),
        ("/changes", {"search": OLD}, []),
        ("/changes", {"change": "another family"}, []),
        ("/changes", {"change": "now unknown"}, []),
        ("/samples", {"verdict": NEW.upper()}, hunt.ids),
        ("/samples", {"verdict": OLD}, [hunt.old_id]),
        ("/samples", {"verdict": "any family"}, sorted([*hunt.ids, hunt.old_id])),
        ("/samples", {"verdict": "unknown"}, []),
    ):
        for few in (10_000, 1):  # A common verdict takes another query.
            monkeypatch.setattr(sample_lists, "FEW", few)
            monkeypatch.setattr(lists, "_MOST_SORTED", few)
            assert sorted(follow(owner, path, **query)) == expected, (query, few)

    hunt.serve(hunt.first_model)
    assert sorted(follow(owner, "/changes", change="now unknown", search=NEW)) == hunt.ids


def test_a_change_from_one_name_to_another_is_told_from_a_first_name():
    assert verdicts._change(OLD, NEW) is verdicts.Change.ANOTHER_FAMILY
    assert verdicts._change(None, NEW) is verdicts.Change.NEWLY_NAMED


def test_a_note_is_answered_only_after_its_preview(consortium):
    holding = consortium.join("holder")
    [sample] = store(consortium, holding, ["Zeus"])
    holder, asker = Visitor(consortium, holding), Visitor(consortium, consortium.join("asker"))
    question, answer = HOSTILE_FAMILIES[:2]
    asker.post("/notes/ask", family="zeus", text=question)
    inbox = holder.page("/notes", state="waiting", search="ASK", sort="asker")
    assert (badge(holder), question in words(inbox), question in inbox) == (1, True, False)
    note = re.search(r'href="/console(/notes/\w{16})', inbox)[1]
    assert (sample in holder.page(note), asker.get(note).status_code) == (True, 404)

    preview = holder.post(f"{note}/answer", text=answer)
    assert count_in(asker.page("/notes/sent", answers="none")) == "1 note"
    confirm(holder, f"{note}/answer", preview)
    sent = asker.page("/notes/sent", answers="new", search="holder")
    assert (badge(holder), badge(asker), answer in words(sent)) == (0, 1, True)
    asker.post("/notes/seen", ids=re.search(r'name="ids" value="(\w+)"', sent)[1])
    assert badge(asker) == 0

    confirm(asker, f"{note}/retract", asker.post(f"{note}/retract"))
    assert "no longer open" in notice_after(holder, holder.post(f"{note}/dismiss"))


def test_notes_are_dismissed_and_muted_unseen_by_their_asker(sqlite_consortium):
    holding = sqlite_consortium.join("holder")
    store(sqlite_consortium, holding, ["Zeus"])
    holder = Visitor(sqlite_consortium, holding)
    asker = Visitor(sqlite_consortium, sqlite_consortium.join("asker"))
    for text in ("one", "two"):
        asker.post("/notes/ask", family="Zeus", text=text)
    asker.page("/notes/sent")  # This takes the notice.
    before = asker.page("/notes/sent")
    note = re.search(r'href="/console(/notes/\w{16})', holder.page("/notes"))[1]

    holder.post(f"{note}/dismiss")
    assert badge(holder) == 1
    holder.post(f"{note}/mute")
    assert (badge(holder), "Unmute asker" in holder.page("/notes")) == (0, True)
    assert asker.page("/notes/sent") == before
    holder.post("/notes/unmute", asker="asker")
    assert badge(holder) == 1


def test_a_manager_changes_and_removes_a_user_of_its_own_account_only(sqlite_consortium):
    acme = sqlite_consortium.join("acme")
    analyst = colleague(sqlite_consortium, acme, "analyst")
    manager, admin = Visitor(sqlite_consortium, acme), Visitor(sqlite_consortium, "admin")
    stranger = Visitor(sqlite_consortium, sqlite_consortium.join("other"))
    path = next(f"/users/{one.id}" for one in acme.team.users() if one.name == "analyst")
    assert ("analyst" in admin.page("/users"), "analyst" in stranger.page("/users")) == (
        True,
        False,
    )
    assert stranger.post(f"{path}/remove").status_code == 404
    stranger.post(f"{path}/remove", confirmed="true")

    assert 'value="upload" checked' in manager.page(path)
    for scope, expiry, expires in (
        ("classify", "days", True),
        ("manage", "keep", True),
        ("upload", "never", False),
    ):
        manager.post(f"{path}/change", scope=scope, expiry=expiry, days="3")
        account = analyst.account()
        assert (account.scope, bool(account.expires_at)) == (scope, expires)

    preview = manager.post(f"{path}/remove")
    assert "1 token or session" in preview.text
    confirm(manager, f"{path}/remove", preview)
    with pytest.raises(AuthenticationError):
        analyst.account()


def test_a_manager_makes_a_token_and_cancels_an_invitation(sqlite_consortium):
    acme = sqlite_consortium.join("acme")
    manager, invitation = Visitor(sqlite_consortium, acme), acme.team.invite("guest")
    made = manager.post("/tokens/new", label="sandbox", scope="classify", days="")
    token = re.search(r"mlk_[\w-]+", made.text)[0]
    account = http_with(sqlite_consortium, token).get("/account").json()
    assert (account["scope"], account["expires_at"]) == ("classify", None)
    assert token not in manager.page("/tokens")

    assert ("guest" in manager.page("/users"), "owner invite" in manager.page("/users")) == (1, 1)
    manager.post("/users/cancel-invitation", id=invitation.id)
    assert acme.team.invitations() == []


def test_a_classify_token_sees_no_samples_and_changes_nothing(sqlite_consortium):
    acme = sqlite_consortium.join("acme")
    visitor = Visitor(sqlite_consortium)
    visitor.post("/sign-in", token=acme.team.new_token("pipeline", scope=Scope.CLASSIFY).token)
    visitor.csrf = re.search(r'name="csrf" value="(\w+)"', visitor.page("/"))[1]
    assert "</b> stored" not in visitor.page("/sharing")
    forms = {"ask": "text", "answer": "text", "new": "label", "unmute": "asker", "seen": "ids"}
    closed = ("/notes", "/disputes", "/changes", "/users/", "/tokens/new")
    for method, _, url in routes():
        if url.removeprefix("/console").startswith(closed):
            own = {forms.get(url.rpartition("/")[2], "id"): "0" * 16}
            answer = visitor.http.request(method, url, data={"csrf": visitor.csrf, **own})
            assert (answer.status_code, "needs the scope" in answer.text) == (403, True), url


def test_sharing_follows_the_markings_and_the_portable_choice(consortium):
    acme = consortium.join("acme")
    ids = store(consortium, acme, ["Zeus"] * 3)
    store(consortium, consortium.join("other"), ["Zeus"], Tlp.GREEN)
    owner = Visitor(consortium, acme)
    text = words(owner.page("/sharing"))
    assert re.findall(r"(\d+) stored", text) == ["0", "3", "0"]
    assert "Does not teach the portable model" in text
    assert "768 Which opcodes stand near each other, and traits" in text

    acme.connection.tell("PATCH", "/samples", {"ids": ids[:1], "tlp": "green"})
    assert re.findall(r"(\d+) stored", words(owner.page("/sharing"))) == ["1", "2", "0"]
    owner.post("/portable", on="true")
    assert "Does not teach" not in owner.page("/sharing")
