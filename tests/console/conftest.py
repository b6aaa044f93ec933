import os
import shutil

import pytest

from malkin_server.console import background
from tests.console.visiting import HOSTILE_FAMILIES, HOSTILE_OWNER, token_of
from tests.support.consortium import store_red, threaded_consortium

_FLAGS = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)


@pytest.fixture(autouse=True)
def no_rest(monkeypatch):
    """On a busy machine, small work counts as slow, and a page would stay stale for long."""
    monkeypatch.setattr(background, "_REST", 0)


@pytest.fixture(scope="package")
def trained(tmp_path_factory):
    """Two owners, hostile names, one label conflict and a model. Tests only look at it."""
    with threaded_consortium(tmp_path_factory.mktemp("trained")) as consortium:
        hostile, acme = consortium.join(HOSTILE_OWNER), consortium.join("acme")
        for number, name in enumerate(HOSTILE_FAMILIES):
            hostile.upload(consortium.listings([number], range(15)), family=name)
        acme.upload(consortium.listings([3], range(15)), family="Plain")
        acme.upload(consortium.listings([0], range(1)), family="Plain")
        store_red(acme, consortium.listings([4], range(6)), family="Secret")
        consortium.invite(HOSTILE_OWNER)
        merge = {"source": "<b>alias</b>", "target": HOSTILE_FAMILIES[0], "new": True}
        consortium.admin.post("/admin/families/merge", merge)
        assert consortium.retrain()["state"] == "succeeded"
        for text in HOSTILE_FAMILIES[:2]:
            hostile.notes.ask(text, family="Plain")
        consortium.hostile, consortium.acme = hostile, acme
        yield consortium


@pytest.fixture(scope="module")
def browser():
    if (chromium := shutil.which("chromium")) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=_FLAGS)


@pytest.fixture
def sign_in(browser):
    """Open a signed-in tab. Any dialog, script error, refused load or outside request fails."""
    faults = []

    def open_tab(consortium, who):
        # The browser does not know this server's throwaway authority.
        context = browser.new_context(ignore_https_errors=True, base_url=consortium.url)
        context.grant_permissions(["clipboard-read", "clipboard-write"])
        tab = context.new_page()
        tab.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        tab.on("pageerror", lambda error: faults.append(error))
        tab.on("console", lambda line: line.type == "error" and faults.append(line.text))
        tab.on("request", lambda r: r.url.startswith(consortium.url) or faults.append(r.url))
        tab.goto("/")
        tab.get_by_label("Token").fill(token_of(consortium, who))
        tab.keyboard.press("Enter")
        tab.wait_for_url("/console/")
        return tab

    yield open_tab
    for context in browser.contexts:
        context.close()
    assert not faults
