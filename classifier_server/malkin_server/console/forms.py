"""What pages take from a request: a list's state, a form's fields, and a confirmation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request, Response

from malkin_core.errors import NotFoundError
from malkin_server.console import pages
from malkin_server.console.sessions import CSRF_FIELD
from malkin_server.listing import Wanted

INVITATION_GONE = "That invitation is no longer open: it was cancelled or used, or it expired."
_CONFIRMED_FIELD = "confirmed"


@dataclass(frozen=True)
class Change:
    """A form that is sent twice: first for a preview, and then from the preview, confirmed.

    A route returns `preview(...)` unless `is_confirmed`, and only otherwise changes anything.
    """

    request: Request
    fields: dict[str, str]
    is_confirmed: bool

    def preview(
        self, template: str, back: str, pinned: Mapping[str, object] = {}, **values: object
    ) -> Response:
        """Show a template that extends `preview.html`. Its Cancel button leads to `back`.

        `pinned` fields come back with the confirmation, so that the action can refuse it if what
        was shown has changed since.
        """
        fields = {**self.fields, **pinned, _CONFIRMED_FIELD: "true"}
        return pages.render(self.request, template, 200, back=back, fields=fields, **values)


def remove(back: str, removal: Callable[[], str], if_gone: str) -> Response:
    """Remove something and show the notice returned. A second click finds it gone: no error."""
    try:
        return pages.redirect(back, removal())
    except NotFoundError:
        return pages.redirect(back, if_gone)


async def _wanted(request: Request) -> Wanted:
    return Wanted(request.query_params.multi_items())


async def _fields(request: Request) -> dict[str, str]:
    form = await request.form()
    return {name: str(value) for name, value in form.items() if name != CSRF_FIELD}


async def _change(request: Request) -> Change:
    fields = await _fields(request)
    is_confirmed = fields.pop(_CONFIRMED_FIELD, None) is not None
    return Change(request, fields, is_confirmed)


TheWanted = Annotated[Wanted, Depends(_wanted)]
TheFields = Annotated[dict[str, str], Depends(_fields)]
TheChange = Annotated[Change, Depends(_change)]
