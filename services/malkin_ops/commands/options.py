"""Options that several commands take."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from malkin_core.errors import NotFoundError
from malkin_server.runtime.home import ServerHome

if TYPE_CHECKING:
    from malkin_ops.admin_client import AdminClient

HomeOption = Annotated[
    Path | None,
    typer.Option(
        "--home",
        envvar="MALKIN_HOME",
        file_okay=False,
        help="The server's state folder, by default ~/.malkin/server.",
    ),
]
DatabaseOption = Annotated[
    str | None,
    typer.Option(
        "--database",
        metavar="URL",
        envvar="MALKIN_DATABASE_URL",
        help="A PostgreSQL URL. By default, SQLite in the state folder.",
    ),
]
DeviceOption = Annotated[
    str, typer.Option("--device", envvar="MALKIN_DEVICE", help="Where to train: cpu or cuda.")
]
EffortOption = Annotated[
    float,
    typer.Option("--effort", envvar="MALKIN_EFFORT", min=0.001, help="Scales the training steps."),
]
SideOption = Annotated[
    int | None, typer.Option("--side", min=4, max=256, help="A view becomes SIDE x SIDE bytes.")
]


def server_home(path: Path | None) -> ServerHome:
    return ServerHome() if path is None else ServerHome(path)


def as_admin(context: typer.Context) -> "AdminClient":
    """Connect for the length of a `malkin admin` command."""
    from malkin_ops.admin_client import AdminClient

    admin = AdminClient(context.obj)
    context.call_on_close(admin.close)
    return admin


def checked_id(text: str, what: str) -> str:
    """Refuse anything but an id, since other text in an address could name another route."""
    if not re.fullmatch("[0-9a-f]{16}", text):
        raise NotFoundError(f"there is no {what} {text}: give the 16 characters of its id")
    return text
