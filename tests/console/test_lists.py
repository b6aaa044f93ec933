"""Searching, filtering, sorting and paging, on both databases."""

import html
import re
from urllib.parse import urlencode

import pytest
from hypothesis import given
from hypothesis import strategies as st

from malkin_core.wire.states import Tlp
from malkin_server import listing
from malkin_server.store import audit, lists, schema
from tests.console.test_pages import ID, store
from tests.console.visiting import Visitor, next_page

FAMILY = r'scope="row" class=""><bdi class="name">([^<]+)'
ENTRY = r'data-label="No.">(\d+)'


@pytest.fixture
def small_pages(monkeypatch):
    monkeypatch.setattr(listing, "PAGE_SIZE", 4)


def follow(visitor, path, pattern=ID, **query):
    """Return the matches on all pages, through the "Next page" links."""
    found, link = [], f"?{urlencode(query)}"
    while link:
        text = visitor.page(path + link, live=True)
        found += re.findall(pattern, text)
        link = next_page(text)
    return found


def count_in(text):
    return re.search(r'class="count">\s*<b>([^<]+)', text)[1]


def test_samples_are_searched_filtered_and_sorted_without_loss(consortium, small_pages):
    client, other = consortium.join("acme"), consortium.join("other")
    batches = [
        (["Zeus"] * 5, Tlp.AMBER),
        ([None] * 6, Tlp.GREEN),
        (["gatak"] * 3, Tlp.GREEN),
        (["100% Zbot"] * 2, Tlp.RED),
    ]
    zeus, bare, gatak, zbot = (
        sorted(store(consortium, client, *batch, seed=seed)) for seed, batch in enumerate(batches)
    )
    [foreign] = store(consortium, other, ["Zeus"])
    owner = Visitor(consortium, client)

    for query, expected in (
        ({}, (zeus + bare + gatak + zbot)[::-1]),
        ({"sort": "uploaded"}, zeus + bare + gatak + zbot),
        ({"sort": "family"}, zbot + gatak + zeus + bare),
        ({"sort": "-family"}, (bare + zbot + gatak + zeus)[::-1]),
        ({"sort": "family", "sharing": "green"}, gatak + bare),
        ({"sort": "family", "label": "unlabelled"}, bare),
        ({"sort": "family", "search": " Z"}, zbot + zeus),
        ({"sort": "family", "search": "%"}, zbot),
        ({"search": gatak[1]}, gatak[1:2]),
        ({"search": gatak[1][:12].upper()}, gatak[1:2]),
        ({"search": gatak[1], "sharing": "red"}, []),
        ({"search": foreign}, []),
        ({"kind": "dalvik"}, []),
    ):
        assert follow(owner, "/samples", **query) == expected, query
        assert count_in(owner.page("/samples", **query)).split()[0] == str(len(expected)), query


def test_a_label_is_found_under_the_name_that_verdicts_use(sqlite_consortium):
    client = sqlite_consortium.join("acme")
    client.upload(sqlite_consortium.listings([0, 1], range(6)), family_from_dir=True)
    sqlite_consortium.retrain()
    renaming = {"source": "Synthetic.Alder", "target": "Zeus"}
    sqlite_consortium.admin.post("/admin/families/rename", renaming)
    text = Visitor(sqlite_consortium, client).page("/samples", search="zeus")
    assert (count_in(text), text.count("Zeus</bdi> in verdicts")) == ("6 samples", 6)


def test_a_long_count_is_cut_short_unless_it_is_known(sqlite_consortium, small_pages, monkeypatch):
    monkeypatch.setattr(lists, "MOST_COUNTED", 5)
    client = sqlite_consortium.join("acme")
    store(sqlite_consortium, client, ["Zeus"] * 9)
    owner = Visitor(sqlite_consortium, client)
    assert count_in(owner.page("/samples")) == "9 samples"
    assert count_in(owner.page("/samples", search="zeus")) == "More than 5 samples"
    assert len(follow(owner, "/samples", search="zeus")) == 9


def test_withdrawals_are_found_and_the_page_follows_them(consortium, small_pages):
    client = consortium.join("acme")
    ids = sorted(store(consortium, client, ["Zeus"] * 7))
    client.withdraw(ids[:5])
    consortium.work()
    owner = Visitor(consortium, client)
    assert 'data-poll="0"' in owner.get("/withdrawals").text

    client.withdraw(ids[5:6])
    waiting = owner.get("/withdrawals", state="under way").text
    assert (ID.findall(waiting), 'data-poll="3"' in waiting) == (ids[5:6], True)
    consortium.work()
    assert follow(owner, "/withdrawals") == ids[5::-1]
    assert follow(owner, "/withdrawals", search=ids[2][:9]) == ids[2:3]


def test_a_sample_that_is_shared_again_is_not_called_withdrawn(sqlite_consortium):
    client = sqlite_consortium.join("acme")
    ids = store(sqlite_consortium, client, ["Zeus"])
    for tlp in ("red", "amber"):
        client.connection.tell("PATCH", "/samples", {"ids": ids, "tlp": tlp})
        sqlite_consortium.work()
    text = Visitor(sqlite_consortium, client).page("/withdrawals")
    assert ("shared again" in text, ">Complete<" in text) == (True, False)


def test_the_audit_log_is_filtered_and_searched(consortium, small_pages):
    admin = Visitor(consortium, "admin")
    with consortium.database.write() as connection:
        for turn in range(20):
            audit.record(connection, f"owner {turn % 2}", f"act-{turn % 3}", name=f'"é_{turn % 5}')
    entries = consortium.admin.get("/admin/audit")
    today = entries[-1]["at"][:10]

    for query, is_wanted in (
        ({}, lambda _: True),
        ({"who": "owner 1"}, lambda e: e["actor"] == "owner 1"),
        ({"action": "act-2"}, lambda e: e["action"] == "act-2"),
        ({"search": '"é_3'}, lambda e: e["detail"].get("name") == '"é_3'),
        ({"from": today, "who": "owner 1"}, lambda e: e["actor"] == "owner 1"),
        ({"user": "admin"}, lambda e: e["user"] == "admin"),
        ({"search": "_", "who": "owner 0"}, lambda e: e["actor"] == "owner 0"),
    ):
        expected = [str(entry["number"]) for entry in entries if is_wanted(entry)]
        assert expected
        assert follow(admin, "/audit", ENTRY, **query) == expected, query
        assert follow(admin, "/audit", ENTRY, sort="when", **query) == expected[::-1], query


def test_the_audit_log_s_dates_include_both_days(consortium):
    admin = Visitor(consortium, "admin")
    with consortium.database.write() as connection:
        for at in (86_399, 86_400, 2 * 86_400 - 1, 2 * 86_400):
            entry = {"at": at, "actor": "old", "action": f"at-{at}", "detail": {}}
            connection.execute(schema.audit_log.insert(), entry)
    day = {"from": "1970-01-02", "to": "1970-01-02"}
    assert follow(admin, "/audit", r'badge ">at-(\d+)', **day) == ["172799", "86400"]
    assert "must be a date" in admin.get("/audit", to="soon").text


def test_two_lists_on_one_page_keep_each_other_s_state(sqlite_consortium, small_pages):
    for number in range(6):
        sqlite_consortium.invite(f"guest {number}")
    text = Visitor(sqlite_consortium, "admin").page("/owners", search="adm", sort="-samples")
    assert next_page(text) == "?search=adm&sort=-samples&invitations.after=4"
    assert '<input type="hidden" name="search" value="adm">' in text


def test_families_are_searched_and_paged(sqlite_consortium, small_pages):
    names = [f"F{number:02}" for number in range(15)]
    store(sqlite_consortium, sqlite_consortium.join("acme"), [*names, "F07"])
    admin = Visitor(sqlite_consortium, "admin")
    assert follow(admin, "/families", FAMILY)[:2] == ["F07", "F00"]
    assert follow(admin, "/families", FAMILY, sort="-family", search=" f1") == names[:9:-1]


def test_a_bad_address_is_refused_or_harmless_and_stays_text(consortium):
    admin, markup = Visitor(consortium, "admin"), '"><b>'
    for path in (
        "/samples",
        "/withdrawals",
        "/audit",
        "/training",
        "/tokens",
        "/changes",
        "/disputes",
        "/notes",
        "/notes/sent",
        "/conflicts",
        "/set-aside",
        "/rulings",
    ):
        for after in ("x", "-1", '[1,"\\u0000"]', f"[{2**63}]", "[null,null]"):
            answer = admin.get(path, after=after)
            assert (answer.status_code, "names no page" in answer.text) == (422, True), path
        assert admin.get(path, search="\0").status_code == 422
        odd = dict.fromkeys(("search", "sort", "state", "kind", "who", "origin", markup), markup)
        text = admin.page(path, live=True, **odd)
        assert (markup in text, markup in html.unescape(text)) == (False, True), path


def test_signing_in_leads_back_to_the_list_as_it_was(sqlite_consortium):
    visitor = Visitor(sqlite_consortium)
    form = visitor.http.get(visitor.get("/audit", search="a b").headers["location"])
    to = re.search(r'name="to" value="([^"]+)"', form.text)[1]
    answer = visitor.post("/sign-in", token=sqlite_consortium.home.admin_token.read_text(), to=to)
    assert answer.headers["location"] == "/console/audit?search=a+b"


@given(st.lists(st.none() | st.integers(0, 9), max_size=120), st.sampled_from(["n", "-n"]))
def test_pages_in_memory_hold_every_row_once_with_blanks_last(values, sort):
    found, after = [], "0"
    while after:
        wanted = listing.Wanted([("sort", sort), ("after", after)])
        page = listing.page_of(wanted, values, texts=str, filters={}, sorts={"n": lambda n: n})
        found, after = found + page.rows, page.next
    numbers = sorted((n for n in values if n is not None), reverse=sort == "-n")
    assert found == numbers + [None] * values.count(None)
