"""Sign in and out, check the session of each request, and serve the little that needs none."""

import hmac
import re
import secrets
from contextlib import suppress
from http import HTTPMethod
from pathlib import Path
from typing import Annotated

from fastapi import Depends, Form, HTTPException, Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.staticfiles import StaticFiles

from malkin_core.errors import AuthenticationError, ForbiddenError, NotFoundError
from malkin_core.wire.accounts import Scope
from malkin_server.actions import accounts, notes
from malkin_server.actions.accounts import SESSION_SECONDS
from malkin_server.actions.context import Server, User
from malkin_server.console import pages
from malkin_server.web import CONSOLE_PATH

SESSION_COOKIE = f"{pages.COOKIE_PREFIX}session"
# Ties the sign-in form to a browser, so that no other site can sign a user in as someone else.
_VISIT_COOKIE = f"{pages.COOKIE_PREFIX}visit"
CSRF_FIELD = "csrf"
_OWN_PAGE = re.compile(r"(/[a-z0-9-]+)+(\?[\w%&=+.~-]*)?", re.ASCII)
_static = StaticFiles(directory=Path(__file__).with_name("static"))

router = pages.new_router()
fallback_router = pages.new_router(prefix="")


def csrf_token(cookie: str) -> str:
    """Return what a form must send back. It comes from a secret cookie, so any replica knows it."""
    return hmac.digest(cookie.encode(), b"malkin console form", "sha256").hex()


async def check_csrf(request: Request, cookie: str | None) -> None:
    sent = str((await request.form()).get(CSRF_FIELD, "")).encode(errors="replace")
    is_ours = request.headers.get("sec-fetch-site", "none") in ("same-origin", "none")
    if not (cookie and is_ours and hmac.compare_digest(sent, csrf_token(cookie).encode())):
        raise ForbiddenError("this form is out of date, or came from another site: reload its page")


async def _session_user(request: Request) -> User:
    """Return the user whose session is in the cookie. A form must also pass the CSRF check."""
    if not (token := request.cookies.get(SESSION_COOKIE)):
        raise AuthenticationError("sign in first")
    server: Server = request.app.state.server
    user = User(server, await server.access.authenticate(token))
    request.state.session = {"user": user, "csrf": csrf_token(token), "notes": None}
    if request.method != "GET":
        await check_csrf(request, token)
    return user


_SessionUser = Annotated[User, Depends(_session_user)]


async def signed_in(request: Request, user: _SessionUser) -> User:
    """Return the session's user, and count the request against its rate limit."""
    request.app.state.server.access.admit(user.caller)
    if user.may(Scope.UPLOAD):  # For the badge in the navigation.
        request.state.session["notes"] = await run_in_threadpool(notes.count_notes, user)
    return user


TheUser = Annotated[User, Depends(signed_in)]


async def signed_in_admin(user: TheUser) -> User:
    """Actions check this too. Here an owner hears it before any complaint about the form."""
    user.require_admin()
    return user


TheAdmin = Annotated[User, Depends(signed_in_admin)]


@router.get("/sign-in")
async def sign_in_page(request: Request, to: str = "/") -> Response:
    return _sign_in_form(request, to, refused=False)


@router.post("/sign-in")
async def sign_in(
    request: Request, token: Annotated[str, Form()] = "", to: Annotated[str, Form()] = "/"
) -> Response:
    await check_csrf(request, request.cookies.get(_VISIT_COOKIE))
    server: Server = request.app.state.server
    try:
        session_token = await run_in_threadpool(accounts.sign_in, server, token.strip())
    except AuthenticationError:
        return _sign_in_form(request, to, refused=True)
    response = pages.redirect(to if _OWN_PAGE.fullmatch(to) else "/")
    pages.set_cookie(response, SESSION_COOKIE, session_token, SESSION_SECONDS)
    return response


def _sign_in_form(request: Request, to: str, refused: bool) -> Response:
    visit = request.cookies.get(_VISIT_COOKIE) or secrets.token_urlsafe()
    values = {"csrf": csrf_token(visit), "to": to, "refused": refused}
    hours = SESSION_SECONDS // 3600
    response = pages.render(request, "sign_in", 401 if refused else 200, hours=hours, **values)
    pages.set_cookie(response, _VISIT_COOKIE, visit)
    return response


@router.post("/sign-out")
def sign_out(user: _SessionUser) -> Response:
    """The rate limit does not apply: leaving must always work."""
    accounts.sign_out(user)
    response = pages.redirect("/sign-in", "You have signed out.")
    pages.clear_cookie(response, SESSION_COOKIE)
    return response


@router.get("/static/{name}")
async def static_file(request: Request, name: str) -> Response:
    response = await _static.get_response(name, request.scope)
    response.headers["Cache-Control"] = "no-cache"
    return response


@fallback_router.get("/")
@fallback_router.get(CONSOLE_PATH)
async def front_door() -> Response:
    return pages.redirect("/")


@fallback_router.api_route(CONSOLE_PATH + "/{_:path}", methods=list(HTTPMethod))
async def no_such_page(request: Request) -> Response:
    if request.method not in ("GET", "POST"):
        raise HTTPException(405, "the console answers only GET and POST", {"Allow": "GET, POST"})
    with suppress(AuthenticationError, ForbiddenError):  # A session gets the page's navigation.
        await _session_user(request)
    raise NotFoundError("the console has no such page")
