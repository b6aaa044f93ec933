"""Every request passes here first: token, rate, load and size, before its body is read."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from malkin_core.errors import (
    AuthenticationError,
    InputError,
    RequestTimeoutError,
    TooLargeError,
    UnavailableError,
)
from malkin_core.wire.coding import MAX_BODY_BYTES, encode
from malkin_server.actions.context import Server, User
from malkin_server.web import CONSOLE_PATH, describe_error

# All other paths need a token, so a new route is closed until it is listed here.
PUBLIC_PATHS = frozenset({"/", "/healthz", "/readyz", "/ca.pem", "/join", "/openapi.json"})
METRICS_PATH = "/metrics"
PROBLEM_TYPE = "application/problem+json"

MAX_PUBLIC_BODY_BYTES = 64 << 10
MAX_REQUESTS = 512
MAX_BUFFERED_BYTES = 128 << 20
BODY_SECONDS = 120.0
BODY_SILENCE_SECONDS = 20.0


class Gate:
    """ASGI middleware. It leaves the `User` in the request's state, and times the answer."""

    def __init__(self, app: ASGIApp, server: Server) -> None:
        self._app, self._server = app, server
        self._requests = 0
        self._buffered = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started, status, body = time.perf_counter(), 0, bytearray()

        async def send_noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        async def replay_body() -> Message:
            return unread.pop() if unread else await receive()

        try:
            with self._turn():
                limit = await self._admit(scope)
            # A body that is still arriving holds no turn, so slow clients cannot shut others out.
            await self._read_body(receive, limit, body)
            unread: list[Message] = [{"type": "http.request", "body": bytes(body)}]
            with self._turn():
                if body and "user" in scope.get("state", {}):
                    # The token may have ended while the body arrived.
                    scope["state"]["user"] = await self._user(_bearer_token(scope))
                await self._app(scope, replay_body, send_noting_status)
        except ClientDisconnect:
            pass
        except Exception as error:
            if status:
                raise
            await problem_response(error)(scope, receive, send_noting_status)
        finally:
            self._buffered -= len(body)
            route = getattr(scope.get("route"), "path", "other")
            self._server.metrics.requests.labels(route, status).observe(
                time.perf_counter() - started
            )

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Count a request as being worked on, or refuse it if too many are."""
        if self._requests >= MAX_REQUESTS:
            raise _overloaded()
        self._requests += 1
        try:
            yield
        finally:
            self._requests -= 1

    async def _admit(self, scope: Scope) -> int:
        """Refuse the request, or return how large its body may be."""
        headers, path = dict(scope["headers"]), scope["path"]
        # The console carries its token in a cookie, and checks it itself.
        if path in PUBLIC_PATHS or f"{path}/".startswith(f"{CONSOLE_PATH}/"):
            limit = MAX_PUBLIC_BODY_BYTES
        else:
            token = _bearer_token(scope)
            if path == METRICS_PATH and self._server.access.is_metrics_token(token):
                return 0
            user = await self._user(token)
            if path == METRICS_PATH:
                user.require_admin()
            self._server.access.admit(user.caller)
            scope.setdefault("state", {}).update(user=user)
            limit = MAX_BODY_BYTES
        if int(headers.get(b"content-length", 0)) > limit:
            raise _too_large(limit)
        if headers.get(b"content-encoding", b"identity").lower() != b"identity":
            raise InputError("send the body without a content encoding")
        return limit

    async def _user(self, token: str) -> User:
        caller = await self._server.access.authenticate(token)
        if caller.is_session:
            raise AuthenticationError("a console session is not a token for the API")
        return User(self._server, caller)

    async def _read_body(self, receive: Receive, limit: int, body: bytearray) -> None:
        loop = asyncio.get_running_loop()
        deadline = loop.time() + BODY_SECONDS
        while True:
            try:
                async with asyncio.timeout_at(min(deadline, loop.time() + BODY_SILENCE_SECONDS)):
                    message = await receive()
            except TimeoutError:
                raise RequestTimeoutError("the body was truncated, or came too slowly") from None
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            body += message["body"]
            self._buffered += len(message["body"])
            if len(body) > limit:
                raise _too_large(limit)
            if self._buffered > MAX_BUFFERED_BYTES and len(body) > MAX_PUBLIC_BODY_BYTES:
                raise _overloaded()
            if not message.get("more_body"):
                return


def problem_response(error: Exception) -> Response:
    problem, headers = describe_error(error)
    headers["X-Content-Type-Options"] = "nosniff"
    return Response(encode(problem), problem.status, headers, PROBLEM_TYPE)


def _bearer_token(scope: Scope) -> str:
    header: bytes = dict(scope["headers"]).get(b"authorization", b"")
    scheme, _, token = header.decode("latin-1").partition(" ")
    if scheme.lower() != "bearer" or not token.strip():
        raise AuthenticationError("send your token as `Authorization: Bearer TOKEN`")
    return token.strip()


def _overloaded() -> UnavailableError:
    return UnavailableError("the server is overloaded; try again")


def _too_large(limit: int) -> TooLargeError:
    return TooLargeError(f"the body is too large: the limit is {limit} bytes")
