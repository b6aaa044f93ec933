"""Render pages, and guard every route that serves one.

Jinja escapes every value, and no template marks one as safe.
"""

from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlencode

import jinja2
from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.routing import APIRoute

from malkin_core.errors import AuthenticationError, InputError
from malkin_core.wire.accounts import SERVER_ACTOR, Scope
from malkin_core.wire.changes import UNKNOWN
from malkin_core.wire.notes import MAX_NOTE_LENGTH
from malkin_server.console import marks
from malkin_server.web import CONSOLE_PATH, describe_error

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Permissions-Policy": "camera=(), geolocation=(), microphone=()",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
_FORM = "application/x-www-form-urlencoded"
# With this prefix, browsers let no other host and no plain connection set the cookie.
COOKIE_PREFIX = "__Host-malkin-"
_NOTICE_COOKIE = f"{COOKIE_PREFIX}notice"
_LONGEST_NOTICE = 300  # Even in four-byte characters, this fits a cookie.
_NOTICE_SECONDS = 30


def _percent(share: float | None) -> str:
    return "–" if share is None else f"{share:.1%}"


def _counted(count: int, one: str, many: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return "–"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(root=CONSOLE_PATH, Scope=Scope, server_actor=SERVER_ACTOR)
_templates.globals.update(unknown=UNKNOWN, longest_note=MAX_NOTE_LENGTH)
_templates.filters.update(colour=marks.colour, shape=marks.shape)
_templates.filters.update(
    percent=_percent, counted=_counted, duration=_duration, number="{:,}".format
)


def render(request: Request, template: str, status: int = 200, **values: object) -> Response:
    notice = unquote(request.cookies.get(_NOTICE_COOKIE, ""))
    page = _templates.get_template(f"{template}.html").render(
        session=getattr(request.state, "session", None),
        path=request.url.path.removeprefix(CONSOLE_PATH),
        notice=notice,
        **values,
    )
    # An error may quote a request that is not valid Unicode.
    response = HTMLResponse(page.encode(errors="replace"), status)
    if notice:
        clear_cookie(response, _NOTICE_COOKIE)
    return response


def redirect(path: str, notice: str | None = None) -> Response:
    """Go to a page of the console, which shows the notice once."""
    response = RedirectResponse(CONSOLE_PATH + path, 303)
    if notice:
        text = quote(notice[:_LONGEST_NOTICE], safe="")
        set_cookie(response, _NOTICE_COOKIE, text, _NOTICE_SECONDS)
    return response


def set_cookie(response: Response, name: str, value: str, seconds: int | None = None) -> None:
    response.set_cookie(name, value, seconds, secure=True, httponly=True, samesite="strict")


def clear_cookie(response: Response, name: str) -> None:
    set_cookie(response, name, "", 0)


class _GuardedRoute(APIRoute):
    """Refuses files, shows any error as a page, and adds the security headers."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            try:
                if not request.headers.get("content-type", _FORM).startswith(_FORM):
                    raise InputError("the console takes no files: use `owner upload`")
                response = await handle(request)
            except Exception as error:
                response = _error_page(request, error)
            for name, value in _HEADERS.items():
                response.headers.setdefault(name, value)
            # This binds every port of a host, so it is not for a server with its own authority.
            if request.app.state.server.identity.ca_pem is None:
                response.headers["Strict-Transport-Security"] = "max-age=31536000"
            return response

        return guarded


def new_router(*checks: Callable[..., object], prefix: str = CONSOLE_PATH) -> APIRouter:
    return APIRouter(
        prefix=prefix,
        route_class=_GuardedRoute,
        dependencies=[Depends(check) for check in checks],
        include_in_schema=False,
    )


def _error_page(request: Request, error: Exception) -> Response:
    if isinstance(error, AuthenticationError):
        address = request.url.path + (f"?{request.url.query}" if request.url.query else "")
        wanted = address.removeprefix(CONSOLE_PATH) if request.method == "GET" else "/"
        return redirect("/sign-in" + ("" if wanted == "/" else f"?{urlencode({'to': wanted})}"))
    problem, headers = describe_error(error)
    response = render(request, "error", problem.status, code=problem.status, cause=problem.detail)
    response.headers.update(headers)
    return response
