import re

import pytest
from playwright.sync_api import expect

from malkin_core.errors import AuthenticationError
from malkin_owner import Client
from malkin_server.store import jobs
from tests.console.visiting import HOSTILE_FAMILIES, HOSTILE_OWNER
from tests.server.test_rulings import ALDER, CEDAR, with_conflict

# Only the confusion matrix may scroll sideways.
OFF_SCREEN_OR_TINY = """[...document.querySelectorAll("main *:not(.scroll *)")]
    .filter((one) => one.checkVisibility() && one.textContent.trim())
    .filter((one) => one.getBoundingClientRect().right > innerWidth
        || parseFloat(getComputedStyle(one).fontSize) * (one.getScreenCTM?.().a ?? 1) < 12)
    .map((one) => one.outerHTML.slice(0, 100))"""


def visit(tab, path):
    assert tab.goto(f"/console{path}").ok
    expect(tab.locator(".empty progress")).to_have_count(0)


def tab_to(tab, target):
    for _ in range(40):
        if target.evaluate("element => element === document.activeElement"):
            return
        tab.keyboard.press("Tab")
    pytest.fail("the keyboard never reached the element")


def test_hostile_names_stay_text_and_fit_a_narrow_window(trained, sign_in):
    admin, owner = sign_in(trained, "admin"), sign_in(trained, trained.hostile)
    holder, [conflict] = (
        sign_in(trained, trained.acme),
        trained.admin.get("/admin/conflicts")["items"],
    )
    for tab, path, names in (
        (admin, "/", HOSTILE_FAMILIES),
        (admin, "/families", (*HOSTILE_FAMILIES, "<b>alias</b>")),
        (admin, "/map", HOSTILE_FAMILIES),
        (admin, "/map?colour=owner", [HOSTILE_OWNER]),
        (admin, "/labels", [HOSTILE_OWNER]),
        (admin, "/conflicts", [HOSTILE_OWNER, HOSTILE_FAMILIES[0]]),
        (admin, f"/conflicts/{conflict['id']}", [HOSTILE_OWNER, HOSTILE_FAMILIES[0]]),
        (admin, "/users", [HOSTILE_OWNER]),
        (admin, "/training", ["Model 1"]),
        (admin, "/models", ["Model 1"]),
        (admin, "/models/1", (HOSTILE_OWNER, *HOSTILE_FAMILIES)),
        (admin, "/owners", [HOSTILE_OWNER]),
        (admin, "/tokens", [HOSTILE_OWNER]),
        (admin, "/audit", [HOSTILE_OWNER, HOSTILE_FAMILIES[0]]),
        (owner, "/", [HOSTILE_OWNER]),
        (owner, "/samples", HOSTILE_FAMILIES),
        (owner, "/disputes", HOSTILE_FAMILIES[:1]),
        (owner, "/notes/sent", HOSTILE_FAMILIES[:2]),
        (owner, "/sharing", ["45 stored"]),
        (holder, "/notes", [HOSTILE_OWNER, *HOSTILE_FAMILIES[:2]]),
    ):
        visit(tab, path)
        text = tab.inner_text("body")
        assert [name for name in names if name not in text] == [], path
        assert tab.locator("body script, main img, [onfocus], [style], [type=file]").count() == 0
        for width in (360, 1280):
            tab.set_viewport_size({"width": width, "height": 800})
            assert tab.evaluate("document.documentElement.scrollWidth") <= width, path
            assert tab.evaluate(OFF_SCREEN_OR_TINY) == [], (path, width)
    assert admin.evaluate("document.cookie") == ""


def test_the_policy_stops_inline_scripts_and_the_colours_follow_the_system(trained, sign_in):
    # A second tab, since the first counts a refused script as a fault.
    tab = sign_in(trained, "admin").context.new_page()
    visit(tab, "/models")
    tab.evaluate("""document.body.append(
        Object.assign(document.createElement("script"), {text: "document.title = 'ran'"}))""")
    assert tab.title() == "Models · malkin"
    for scheme, is_light in (("light", True), ("dark", False)):
        tab.emulate_media(color_scheme=scheme)
        colour = tab.evaluate("getComputedStyle(document.body).backgroundColor")
        assert (int(re.findall(r"\d+", colour)[0]) > 128) == is_light


def test_a_family_picked_by_keyboard_stays_picked(trained, sign_in):
    tab = sign_in(trained, "admin")
    visit(tab, "/map")
    tab.keyboard.press("Tab")
    expect(tab.get_by_text("Skip to the content")).to_be_in_viewport()
    tab.keyboard.press("Enter")
    tab_to(tab, tab.get_by_role("link", name="Plain"))
    tab.keyboard.press("Enter")
    expect(tab.get_by_text("Clear the picks")).to_be_visible()
    tab.reload()
    assert set(tab.locator("g:not(.faded) title").all_text_contents()) == {"Plain · acme"}


def test_an_admin_invites_and_revokes_by_keyboard(sqlite_consortium, sign_in, tmp_path):
    tab = sign_in(sqlite_consortium, "admin")
    visit(tab, "/owners")
    tab_to(tab, tab.get_by_label("Name", exact=True))
    tab.keyboard.insert_text(HOSTILE_OWNER)
    tab.keyboard.press("Enter")
    tab.get_by_role("button", name="Copy").press("Enter")
    expect(tab.get_by_role("button", name="Copied")).to_be_visible()
    invitation = tab.evaluate("navigator.clipboard.readText()").removeprefix("owner join ")

    with Client.join(invitation, tmp_path / "owner") as client:
        client.upload(sqlite_consortium.listings([0], range(2)))
        visit(tab, "/owners")
        tab.get_by_role("link", name="Revoke").press("Enter")
        tab.get_by_label("Also erase its 2 samples").press("Space")
        tab.get_by_role("button", name="Revoke").press("Enter")
        expect(tab.get_by_role("status")).to_contain_text(f"Revoked {HOSTILE_OWNER}.")
        with pytest.raises(AuthenticationError):
            client.account()
    assert {account["samples"] for account in sqlite_consortium.admin.get("/admin/owners")} == {0}


def test_an_admin_settles_a_conflict_and_its_owner_is_told(sqlite_consortium, sign_in):
    world = with_conflict(sqlite_consortium)
    admin, bob = sign_in(world, "admin"), sign_in(world, world.bob)
    admin.get_by_role("link", name="1 conflict").click()
    expect(admin.get_by_role("row", name=f"bob {CEDAR}")).to_contain_text(world.sample.id)
    admin.get_by_role("link", name="Settle").click()
    admin.get_by_role("button", name=ALDER).click()
    expect(admin.get_by_role("row", name=f"bob {CEDAR} 1 {CEDAR} {ALDER}")).to_be_visible()
    admin.get_by_role("button", name="Confirm").click()
    expect(admin.get_by_text("No conflict is open")).to_be_visible()

    bob.get_by_role("link", name="Disputes").click()
    expect(bob.get_by_role("row", name=f"Overruled {CEDAR} {ALDER}")).to_be_visible()

    admin.get_by_role("link", name="Rulings").click()
    admin.get_by_role("button", name="Undo").click()
    admin.get_by_role("button", name="Confirm").click()
    expect(admin.get_by_role("cell", name="Undone")).to_be_visible()
    assert world.admin.get("/admin/conflicts")["total"] == 1


def test_an_admin_follows_training_merges_and_rolls_back(sqlite_consortium, sign_in):
    consortium = sqlite_consortium
    consortium.join("acme").upload(consortium.listings([0, 1, 2], range(8)), family_from_dir=True)
    tab = sign_in(consortium, "admin")
    tab.get_by_role("button", name="Retrain now").click()
    expect(tab.get_by_text("No worker is running")).to_be_visible()

    # The page follows the job without a reload, and the focus stays where it was.
    tab.get_by_role("button", name="Cancel").focus()
    [job] = consortium.start_jobs()
    with consortium.database.write() as connection:
        jobs.set_progress(connection, job.id, "x86", "prepare", 0.5)
    expect(tab.get_by_label("prepare")).to_have_attribute("value", "0.5")
    tab.keyboard.press("Enter")
    expect(tab.get_by_role("cell", name="Cancelled")).to_be_visible()
    tab.get_by_role("button", name="Retrain now").click()
    expect(tab.get_by_text("Queued")).to_be_visible()
    consortium.work()
    expect(tab.get_by_text("Model 1 (x86) was promoted")).to_be_visible()

    visit(tab, "/families")
    tab.get_by_label("This family").fill("Synthetic.Birch")
    tab.get_by_label("Becomes an alias of").fill("Synthetic.Alder")
    tab.get_by_role("button", name="Merge").click()
    expect(tab.get_by_role("row", name="Synthetic.Birch 8")).to_contain_text("Synthetic.Alder")
    tab.get_by_role("button", name="Confirm").click()
    expect(tab.get_by_role("row", name="Synthetic.Alder 16")).to_be_visible()
    consortium.retrain(force=True)
    tab.get_by_role("button", name="Split off Synthetic.Birch").click()
    tab.get_by_role("button", name="Confirm").click()
    expect(tab.get_by_text("3 families")).to_be_visible()

    visit(tab, "/models")
    tab.get_by_role("button", name="Roll back").click()
    expect(tab.get_by_text("This pauses automatic training")).to_be_visible()
    tab.get_by_role("button", name="Confirm").dblclick()
    expect(tab.get_by_role("row", name="Model 1")).to_contain_text("Serving")
    assert [m["version"] for m in consortium.admin.get("/models") if m["serving"]] == [1]

    tab.get_by_role("button", name="Sign out").click()
    expect(tab.get_by_role("heading", name="Sign in")).to_be_visible()
