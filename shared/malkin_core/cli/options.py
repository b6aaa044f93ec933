"""The options that `owner` and `malkin` both take, and the lists that both show."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from malkin_core.cli.terminal import note, show_records
from malkin_core.kinds import Kind


def short_id(text: str) -> str:
    """Refuse all but an id, so that a secret given by mistake never travels in an address."""
    if not re.fullmatch("[0-9a-f]{16}", text):
        raise typer.BadParameter("give the 16 characters in the list's ID column")
    return text


def _try_passwords(context: typer.Context, given: list[str] | None) -> None:
    if given:
        from malkin_core.readers.passwords import trying  # Most commands load no reader.

        context.with_resource(trying(given))


TokenId = Annotated[str, typer.Argument(help="From the `tokens` command.", callback=short_id)]
InvitationId = Annotated[
    str, typer.Argument(help="From the `invitations` command.", callback=short_id)
]
FormatOption = Annotated[
    str | None, typer.Option("--format", help="Read as this format, whatever the content suggests.")
]
KindOption = Annotated[
    Kind | None, typer.Option("--kind", help="`bytes` reads any file as an image.")
]
# It takes effect by itself, for the whole command.
PasswordOption = Annotated[
    list[str] | None,
    typer.Option(
        "--password",
        callback=_try_passwords,
        help="An archive's password, besides `infected`; may be repeated. "
        "MALKIN_ARCHIVE_PASSWORD hides it from other users' `ps`.",
    ),
]
LabelsOption = Annotated[
    Path | None,
    typer.Option("--labels", metavar="CSV", help="Take families from a table of names."),
]
MinSize = Annotated[int, typer.Option(min=2, help="The fewest samples that count as a cluster.")]


def show_tokens(tokens: Sequence[object], as_json: bool) -> None:
    columns = "id", "name", "user", "label", "scope", "origin", "parent_id"
    times = "created_at", "expires_at"
    show_records(tokens, as_json, "There are no tokens.", *columns, *times, "current")


def show_users(users: Sequence[object], as_json: bool) -> None:
    columns = "id", "account", "name", "scope", "invited_by", "created_at", "expires_at", "current"
    show_records(users, as_json, "There are no users.", *columns)


def show_invitations(invitations: Sequence[object], as_json: bool) -> None:
    columns = "id", "name", "role", "user", "scope", "purpose", "invited_by", "expires_at"
    show_records(invitations, as_json, "No invitation is open.", *columns)


def note_left_out(count: int) -> None:
    """Explain a search for clusters that did not cover every unlabelled sample."""
    if count:
        note(
            f"{count} unlabelled samples were left out: no served model reads their codec yet, "
            "or they are older than the many that one request examines."
        )
