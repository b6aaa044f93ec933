"""Conflicts, quarantines, aliases and clusters: each decision has a preview, and can be undone."""

import re

from malkin_server import listing
from malkin_server.analysis import emerging
from malkin_server.store import schema
from tests.console.test_families import confirm
from tests.console.test_lists import count_in, follow
from tests.console.test_pages import store
from tests.console.test_telling import notice_after, words
from tests.console.visiting import Visitor
from tests.server.test_rulings import (
    ALDER,
    CEDAR,
    disputes,
    with_cluster,
    with_conflict,
    with_flood,
)

CONFLICT = r'conflicts/(\w+)">Settle'
SAMPLE = r'scope="row" class="id">(\w+)'


def test_only_the_settlement_that_was_previewed_is_made(sqlite_consortium):
    world = with_conflict(sqlite_consortium)
    admin, path = Visitor(world, "admin"), f"/conflicts/{world.conflict['id']}/settle"
    assert (
        "the new name Synthetic.Aldr (similar to" in admin.post(path, family="Synthetic.Aldr").text
    )
    as_alder, as_nothing = admin.post(path, family=ALDER), admin.post(path)
    assert world.admin.get("/admin/rulings")["total"] == 0

    assert "Done." in notice_after(admin, confirm(admin, path, as_nothing))
    assert "nothing more was done" in notice_after(admin, confirm(admin, path, as_alder))
    assert disputes(world.bob) == {("overruled", CEDAR, None)}
    assert "conflict</a>" not in admin.page("/")


def test_an_owner_learns_neither_the_holder_nor_the_label_of_an_amber_near_copy(trained):
    text = words(Visitor(trained, trained.acme).page("/disputes"))
    assert "Plain" in text
    assert "alert(1)" not in text


def test_a_rejection_reaches_its_owner_and_is_undone(sqlite_consortium):
    world = with_flood(sqlite_consortium)
    admin, bob = Visitor(world, "admin"), Visitor(world, world.bob)
    path = f"/quarantine/{world.held['id']}/reject"
    preview = admin.post(path)
    assert "bob Win32.Alder 30 Not trained Not trained" in words(preview.text)
    confirm(admin, path, preview)
    assert "nothing more was done" in notice_after(admin, confirm(admin, path, preview))
    assert count_in(bob.page("/disputes", state="rejected")) == "30 samples"
    assert "30 samples disputed" in words(bob.page("/"))

    [undo] = re.findall(r'action="/console(/rulings/\w+/undo)', admin.page("/rulings"))
    confirm(admin, undo, admin.post(undo))
    assert count_in(admin.page("/rulings", state="undone")) == "1 ruling"
    assert disputes(world.bob) == set()


def test_a_suggested_alias_needs_a_look_and_is_accepted(sqlite_consortium):
    admin = Visitor(with_flood(sqlite_consortium), "admin")
    assert "1 x86 name may stand for another family" in words(admin.page("/"))
    assert f"Win32.Alder {ALDER} Screening cannot tell" in words(admin.page("/families"))
    confirm(admin, "/families/accept", admin.post("/families/accept", alias="Win32.Alder"))
    text = admin.page("/families")
    assert ("Split off Win32.Alder" in text, "Suggested" in text) == (True, False)


def test_a_cluster_is_named_and_an_owner_declines_the_name(sqlite_consortium, monkeypatch):
    world, name = with_cluster(sqlite_consortium), "<i>New"
    admin, bob = Visitor(world, "admin"), Visitor(world, world.bob)
    path = f"/clusters/{world.cluster['id']}/name"
    assert "(similar to" in admin.post(path, family=f"{ALDER}s").text, "before any listing"
    assert "1 cluster of unknown samples" in words(admin.page("/"))
    with monkeypatch.context() as patch:
        patch.delattr(emerging, "survey")  # A listed cluster is not looked for again.
        preview = admin.post(path, family=name)
        assert f"bob No label 6 Not trained {name}" in words(preview.text)
        confirm(admin, path, preview)
    assert f"Named {name}" in words(admin.page("/clusters"))
    assert "of unknown samples" not in admin.page("/")

    ids = re.search(r'value="([^"]+)">Decline all 6', bob.page("/disputes"))[1]
    preview = bob.post("/disputes/decline", ids=ids)
    assert disputes(world.bob) == {("named", None, name)}
    confirm(bob, "/disputes/decline", preview)
    assert (disputes(world.bob), disputes(world.acme)) == (set(), {("named", None, name)})


def test_a_listed_cluster_is_named_without_the_samples_that_have_left_it(sqlite_consortium):
    world = with_cluster(sqlite_consortium)
    admin, path = Visitor(world, "admin"), f"/clusters/{world.cluster['id']}/name"
    admin.page("/clusters")
    world.bob.withdraw(world.files[0])
    world.bob.relabel(world.files[1], family="Mine")
    confirm(admin, path, admin.post(path, family=f"{ALDER}s"))
    [ruling] = world.admin.get("/admin/rulings")["items"]
    assert ruling["summary"].endswith(f"as the new name {ALDER}s: 10 samples.")


def test_disputes_are_searched_filtered_and_sorted_without_loss(consortium, monkeypatch):
    monkeypatch.setattr(listing, "PAGE_SIZE", 2)
    acme, bob = consortium.join("acme"), consortium.join("bob")
    own = store(consortium, acme, ["C", "A", "B"])
    others = store(consortium, bob, ["Zeus", "Zeus", "Zbot", "Zbot"], seed=1)
    first, second, third = (digit * 16 for digit in "123")
    groups = dict(zip(own + others, [first, second, third] * 2 + [third], strict=True))
    with consortium.database.write() as connection:
        for row in connection.execute(schema.samples.select()).all():
            found = {"sample": row.number, "kind": "x86", "found_at": row.number}
            connection.execute(schema.conflicts.insert(), found | {"id": groups[row.id]})
            if row.id in own:
                connection.execute(schema.set_aside.insert(), found)
    admin, owner = Visitor(consortium, "admin"), Visitor(consortium, acme)
    by_label = [own[1], own[2], own[0]]

    for visitor, path, pattern, query, expected in (
        (admin, "/conflicts", CONFLICT, {}, [third, second, first]),
        (admin, "/conflicts", CONFLICT, {"sort": "family"}, [second, third, first]),
        (admin, "/conflicts", CONFLICT, {"search": "zbot"}, [third]),
        (admin, "/conflicts", CONFLICT, {"search": "zbot", "after": 2}, [third]),
        (admin, "/conflicts", CONFLICT, {"kind": "arm"}, []),
        (admin, "/set-aside", SAMPLE, {"sort": "label"}, by_label),
        (admin, "/set-aside", SAMPLE, {"search": "bob"}, []),
        (owner, "/disputes", SAMPLE, {"sort": "-your label"}, by_label[::-1]),
        (owner, "/disputes", SAMPLE, {"state": "set-aside"}, sorted(own)),
        (owner, "/disputes", SAMPLE, {"state": "conflict"}, []),
        (owner, "/disputes", SAMPLE, {"search": own[0][:9]}, own[:1]),
        (owner, "/disputes", SAMPLE, {"search": "zeus"}, []),
    ):
        assert follow(visitor, path, pattern, **query) == expected, (path, query)
    assert "3 samples set aside" in words(admin.page("/"))
