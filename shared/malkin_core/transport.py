"""HTTPS to one server: pinned trust, retries, and problems turned back into errors."""

import itertools
import logging
import random
import ssl
import time
from bisect import bisect
from collections.abc import Iterator, Set
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import httpx
import msgspec

from malkin_core.errors import MalkinError, RateLimitError, UnavailableError, error_for
from malkin_core.proxies import ProxyTransport, proxy_for, refuses_login
from malkin_core.wire.coding import MAX_BATCH, ShapeError, encode, read_answer

T = TypeVar("T")

# A server that has never answered is probably not there; one that has is probably restarting.
FIRST_CONTACT_SECONDS = 2.0
PATIENCE_SECONDS = 120.0
_LONGEST_PAUSE_SECONDS = 5.0
_RETRIED_STATUSES = (408, 429, 502, 503, 504)
_TIMEOUT = httpx.Timeout(90, connect=10)
_LONGEST_QUOTE = 300
_ANY: Any = Any  # As a shape, this gives plain JSON.
_JSON = {"Content-Type": "application/json"}

PROXY_ADVICE = (
    "Check HTTPS_PROXY and ALL_PROXY, or add the server to NO_PROXY. "
    "If the proxy works, ask whether the server is running."
)
PROXY_LOGIN_ADVICE = (
    "The proxy wants a valid user and password: put USER:PASSWORD@ before its host in "
    "HTTPS_PROXY or ALL_PROXY, or add the server to NO_PROXY."
)


class _Listed(msgspec.Struct):
    id: str


class Connection:
    """Every route is safe to repeat, so a request whose answer was lost is simply sent again."""

    def __init__(self, url: str, trust: ssl.SSLContext, token: str | None = None) -> None:
        self.url = url
        self._has_answered = False
        self._is_patient = True
        proxy = proxy_for(httpx.URL(url))
        # The proxy's URL comes without its password.
        self.route = f"{url} through the proxy {proxy.url}" if proxy else url
        self.has_proxy = proxy is not None
        self._http = httpx.Client(
            base_url=url,
            verify=trust,
            headers={"Authorization": f"Bearer {token}"} if token else None,
            timeout=_TIMEOUT,
            transport=ProxyTransport(proxy=proxy, verify=trust) if proxy else None,
            trust_env=False,
        )

    def send(self, method: str, path: str, **options: Any) -> httpx.Response:
        started = time.monotonic()
        for attempt in itertools.count():
            pause = min(0.2 * 2 ** min(attempt, 8), _LONGEST_PAUSE_SECONDS) * random.uniform(0.5, 1)
            try:
                response = self._http.request(method, path, **options)
            except httpx.RequestError as cause:
                error = self._unreachable(cause)
            else:
                self._has_answered = True
                if response.is_success or response.status_code == httpx.codes.NOT_MODIFIED:
                    return unless_web_page(response)
                error = problem_in(response)
                if response.status_code not in _RETRIED_STATUSES:
                    raise error
                asked = response.headers.get("Retry-After", "")
                pause = max(pause, int(asked)) if asked.isdecimal() else pause
                if isinstance(error, RateLimitError):
                    # Giving up would not help: the next run would spend its allowance afresh.
                    started = time.monotonic() + pause
                    if pause > _LONGEST_PAUSE_SECONDS:
                        logging.getLogger(__name__).warning("rate limit: waiting %.0f s", pause)
            waits_long = self._has_answered and self._is_patient
            patience = PATIENCE_SECONDS if waits_long else FIRST_CONTACT_SECONDS
            if time.monotonic() + pause - started > patience:
                break
            time.sleep(pause)
        raise error

    @contextmanager
    def impatient(self) -> Iterator[None]:
        """Give up soon on a server that is away, for a caller that waits and retries by itself."""
        self._is_patient = False
        try:
            yield
        finally:
            self._is_patient = True

    def call(self, method: str, path: str, body: object, shape: type[T], **query: object) -> T:
        """Send a request, or bare bytes, and return the answer as a `shape`."""
        given = {name: value for name, value in query.items() if value is not None}
        is_bare = body is None or isinstance(body, bytes)
        content, headers = (body, None) if is_bare else (encode(body), _JSON)
        response = self.send(method, path, params=given or None, content=content, headers=headers)
        return answer_in(response, shape)

    def get(self, path: str, shape: type[T] = _ANY, **query: object) -> T:
        return self.call("GET", path, None, shape, **query)

    def post(self, path: str, body: object = None, shape: type[T] = _ANY, **query: object) -> T:
        return self.call("POST", path, body, shape, **query)

    def tell(self, method: str, path: str, body: object = None, **query: object) -> None:
        """Send a request whose answer is of no interest."""
        self.call(method, path, body, object, **query)

    def pages(self, path: str, shape: type[T] = _ANY, **query: str | bool) -> Iterator[T]:
        """Yield every item of a listing that is paged by id."""
        after: dict[str, str] = {}
        while True:
            response = self.send("GET", path, params={"limit": MAX_BATCH, **query, **after})
            yield from answer_in(response, list[shape])  # type: ignore[valid-type]
            # Items of unknown kinds are skipped above, but they fill the page too.
            listed = answer_in(response, list[_Listed])
            if len(listed) < MAX_BATCH:
                return
            after["after"] = listed[-1].id

    def picked(self, path: str, shape: type[T], ids: Set[str], **query: str | bool) -> Iterator[T]:
        """Yield the items of a listing that have these sample ids.

        Each page starts at the next wanted id, so that a few cost little in a long listing.
        """
        wanted, done = sorted(ids), 0
        while done < len(wanted):
            after = {"after": f"{first - 1:032x}"} if (first := int(wanted[done], 16)) else {}
            limit = min(len(wanted) - done, MAX_BATCH)
            response = self.send("GET", path, params={"limit": limit, **query, **after})
            items: list[Any] = answer_in(response, list[shape])  # type: ignore[valid-type]
            yield from (item for item in items if item.id in ids)
            listed = answer_in(response, list[_Listed])
            done = bisect(wanted, listed[-1].id) if listed else len(wanted)

    def close(self) -> None:
        self._http.close()

    def _unreachable(self, cause: httpx.RequestError) -> MalkinError:
        if "CERTIFICATE_VERIFY_FAILED" in str(cause):
            raise UnavailableError(
                f"the certificate of {self.url} cannot be trusted ({cause}); run `owner doctor`"
            ) from cause
        failure = f"cannot reach {self.route} ({str(cause) or type(cause).__name__})"
        if refuses_login(cause):
            # Trying again could lock the user's account at the proxy.
            raise UnavailableError(f"{failure}. {PROXY_LOGIN_ADVICE}") from cause
        if self.has_proxy:
            return UnavailableError(f"{failure}. {PROXY_ADVICE}")
        return UnavailableError(f"{failure}: is the server running?")


def answer_in(response: httpx.Response, shape: type[T]) -> T:
    is_empty = response.status_code == httpx.codes.NO_CONTENT
    try:
        return read_answer(None if is_empty else response.json(), shape)
    except ValueError:
        raise _foreign_answer(response, "it is not JSON") from None
    except ShapeError as error:
        raise UnavailableError(
            f"the answer of {response.url.host} to {response.url.path} cannot be read ({error}). "
            "Upgrade malkin here, or ask the admin to check any gateway in front of the server"
        ) from error


def unless_web_page(response: httpx.Response) -> httpx.Response:
    """A gateway's sign-in page comes with 200, and must not pass for a request that was done."""
    if response.headers.get("content-type", "").startswith("text/html"):
        raise _foreign_answer(response, "it is a web page")
    return response


def problem_in(response: httpx.Response) -> MalkinError:
    """The error that a malkin server describes, or else whatever a gateway's answer tells."""
    texts = {}
    with suppress(ValueError):
        if isinstance(document := response.json(), dict):
            texts = {name: text for name, text in document.items() if isinstance(text, str)}
    is_problem = response.headers.get("content-type", "").startswith("application/problem+json")
    if is_problem and texts.get("code") and texts.get("detail"):
        return error_for(texts["code"], texts["detail"])
    told = texts.get("detail") or texts.get("title") or texts.get("message")
    return _foreign_answer(response, "it redirects" if response.is_redirect else told)


def _foreign_answer(response: httpx.Response, remark: str | None) -> UnavailableError:
    status = f"{response.status_code} {response.reason_phrase}".strip()
    quoted = f" ({remark[:_LONGEST_QUOTE]})" if remark else ""
    return UnavailableError(
        f"{response.url.host} answered {status}{quoted}. That is not malkin's answer: "
        "ask the admin to check any proxy or gateway in front of the server"
    )
