"""The console over plain HTTP requests, as a browser without scripts would use it."""

import html
import re

from malkin_server import console
from tests.support.consortium import wait_until

HOSTILE_OWNER = '"><img src=x onerror=alert(1)>&amp;/../{{7*7}}'
HOSTILE_FAMILIES = (
    "</title></svg><script>alert(1)</script>",
    "' autofocus onfocus='alert(1)\" `x` %s שלום",
    "W" * 100,
)


def token_of(consortium, who):
    return consortium.home.admin_token.read_text() if who == "admin" else who.credentials.token


def routes():
    """Yield each method and path, and the path with its parameters filled in."""
    for route in (route for router in console.ROUTERS for route in router.routes):
        url = route.path_format.format(id="0" * 16, version=1, name="console.css", _="absent")
        for method in route.methods:
            yield method, route.path, url


def csrf_in(response):
    return re.search(r'name="csrf" value="(\w+)"', response.text)[1]


def next_page(text):
    """The query of the first "Next page" link, if there is one."""
    link = re.search(r'rel="next" href="([^"#]+)', text)
    return link and html.unescape(link[1])


class Visitor:
    def __init__(self, consortium, who=None):
        self.http = consortium.http()
        self.csrf = csrf_in(self.get("/sign-in"))
        if who:
            self.signing_in = self.post("/sign-in", token=token_of(consortium, who))
            self.csrf = csrf_in(self.get("/samples"))

    def get(self, path, **query):
        return self.http.get(f"/console{path}", params=query or None)

    def post(self, path, **fields):
        return self.http.post(f"/console{path}", data={"csrf": self.csrf, **fields})

    def page(self, path, live=False, **query):
        """The page's text, once it no longer waits for anything. A `live` page may still poll."""

        def settled():
            response = self.get(path, **query)
            assert response.status_code == 200, response.text
            poll = int(re.search(r'data-poll="(\d+)"', response.text)[1])
            return (poll == 0 or (live and poll >= 5)) and response.text

        return wait_until(settled)
