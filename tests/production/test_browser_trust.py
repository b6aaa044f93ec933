"""Chromium with its certificate checks on, and authorities in a throwaway home."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import Error, sync_playwright

from malkin_server.runtime.certificates import ensure_certificate
from malkin_server.runtime.home import ServerHome
from tests.production.test_certificates import running

NAME = "malkin.test"
# The browser reaches the test's server, and nothing else.
_FLAGS = (
    f"--host-resolver-rules=MAP {NAME} 127.0.0.1, MAP * ~NOTFOUND",
    "--no-proxy-server",
    "--disable-gpu",
    "--disable-quic",
)


@pytest.fixture(scope="module")
def playwright():
    for program in ("chromium", "certutil"):
        if shutil.which(program) is None:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")
    with sync_playwright() as started:
        yield started


@contextmanager
def tab_trusting(playwright, folder, authority):
    """Open a tab of a user who has imported this authority's certificate."""
    database = folder / ".pki" / "nssdb"
    database.mkdir(parents=True)
    certutil = ["certutil", "-d", f"sql:{database}"]
    subprocess.run([*certutil, "-N", "--empty-password"], check=True)
    subprocess.run([*certutil, "-A", "-t", "C,,", "-n", "malkin", "-i", authority], check=True)
    browser = playwright.chromium.launch(
        executable_path=shutil.which("chromium"),
        args=_FLAGS,
        env={"HOME": str(folder), "PATH": os.environ["PATH"]},
    )
    try:
        yield browser.new_page()
    finally:
        browser.close()


@pytest.fixture
def home(tmp_path):
    return ServerHome(tmp_path / "server")


@pytest.fixture
def outside(tmp_path):
    """Another authority and its certificate for the server. It stands in for a public one."""
    authority = ServerHome(tmp_path / "outside")
    ensure_certificate(authority, [NAME])
    return authority


def sign_in(tab, url, home):
    """Sign in as the admin, and return the answer that brought the sign-in page."""
    response = tab.goto(url)
    assert tab.evaluate("isSecureContext")
    tab.get_by_label("Token").fill(home.admin_token.read_text())
    tab.keyboard.press("Enter")
    tab.wait_for_url(f"{url}/console/")
    return response


def without_tls(url):
    return urlsplit(url)._replace(scheme="http").geturl()


def assert_plain_http_is_tried(tab, url):
    """The server speaks only TLS, so it hangs up on a browser that has not switched to that."""
    with pytest.raises(Error, match=r"ERR_EMPTY_RESPONSE|ERR_CONNECTION_RESET"):
        tab.goto(without_tls(url))


def test_a_browser_refuses_the_server_without_its_authority(playwright, tmp_path, home, outside):
    with (
        running(home, host_names=(NAME,)) as service,
        tab_trusting(playwright, tmp_path / "user", outside.ca_certificate) as tab,
        pytest.raises(Error, match="ERR_CERT_AUTHORITY_INVALID"),
    ):
        tab.goto(service.url)


def test_a_browser_trusts_the_servers_own_authority_and_gets_no_hsts(playwright, tmp_path, home):
    """HSTS binds every port of a host, and leaves no way past a later certificate's warning."""
    with (
        running(home, host_names=(NAME,)) as service,
        tab_trusting(playwright, tmp_path / "user", home.ca_certificate) as tab,
    ):
        assert sign_in(tab, service.url, home).header_value("strict-transport-security") is None
        assert_plain_http_is_tried(tab, service.url)


def test_under_a_public_authority_a_browser_keeps_to_https(playwright, tmp_path, home, outside):
    options = {"certificate": outside.server_key, "key": outside.server_key}
    with (
        running(home, host_names=(NAME,), **options) as service,
        tab_trusting(playwright, tmp_path / "user", outside.ca_certificate) as tab,
    ):
        assert_plain_http_is_tried(tab.context.browser.new_page(), service.url)
        response = sign_in(tab, service.url, home)
        assert response.header_value("strict-transport-security") == "max-age=31536000"

        response = tab.goto(without_tls(f"{service.url}/console/"))
        assert (response.status, tab.url) == (200, f"{service.url}/console/")
        upgrade = response.request.redirected_from.response()
        assert upgrade.headers["non-authoritative-reason"] == "HSTS"
