"""The Quarantine page in a browser, after a member has flooded a family with a hostile name."""

import pytest
from playwright.sync_api import expect

from tests.console.visiting import HOSTILE_FAMILIES, HOSTILE_OWNER

HOSTILE_FAMILY = HOSTILE_FAMILIES[0]


@pytest.fixture
def flooded(sqlite_consortium):
    consortium = sqlite_consortium
    consortium.acme, consortium.careless = consortium.join("acme"), consortium.join(HOSTILE_OWNER)
    consortium.acme.upload(consortium.listings([0, 2, 4], range(30)), family_from_dir=True)
    consortium.retrain()
    consortium.careless.upload(consortium.listings([0], range(100, 200)), family=HOSTILE_FAMILY)
    consortium.retrain()
    return consortium


def open_page(tab):
    assert tab.goto("/console/quarantine").ok
    expect(tab.locator("body script, main img")).to_have_count(0)
    return tab.locator("main")


def test_an_owner_sees_only_its_own_labels_and_cannot_release_them(flooded, sign_in):
    page = open_page(sign_in(flooded, flooded.careless))
    expect(page).to_contain_text(f"x86 samples, labelled {HOSTILE_FAMILY}")
    expect(page.get_by_role("button", name="Release")).to_have_count(0)
    expect(open_page(sign_in(flooded, flooded.acme))).to_contain_text("Nothing waits")


def test_the_admin_sees_hostile_names_as_text_and_releases_the_labels(flooded, sign_in):
    page = open_page(sign_in(flooded, "admin"))
    expect(page).to_contain_text(f"of {HOSTILE_OWNER}, labelled {HOSTILE_FAMILY}")

    page.get_by_role("button", name="Release").click()
    expect(page.get_by_role("row", name=HOSTILE_OWNER)).to_contain_text(HOSTILE_FAMILY)
    page.get_by_role("button", name="Confirm").click()

    expect(page).to_contain_text(f"Done. Release the labels of {HOSTILE_OWNER},")
    expect(page).to_contain_text("Nothing waits")
    assert flooded.admin.get("/admin/jobs")[0]["state"] == "queued"
