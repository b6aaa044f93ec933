"""`owner changes`."""

from typing import Annotated

import typer

from malkin_core.cli.terminal import AsJson, example, note, say, say_json
from malkin_core.wire.changes import UNKNOWN, name_of
from malkin_owner.client import Client
from malkin_owner.commands.piping import Delivery
from malkin_owner.results import DEFAULT_CURSOR, Change, Changes
from malkin_owner.state.models import HOW_TO_GET_ONE

app = typer.Typer()


@app.command(epilog=example("owner changes", "owner changes --json --cursor nightly --wait"))
def changes(
    cursor: Annotated[
        str, typer.Option(metavar="NAME", help="Each name has its own last call.")
    ] = DEFAULT_CURSOR,
    peek: Annotated[
        bool, typer.Option("--peek", help="Leave these changes for the next call too.")
    ] = False,
    wait: Annotated[
        bool, typer.Option("--wait", help="Wait until a new model has judged all your samples.")
    ] = False,
    local: Annotated[
        bool, typer.Option("--local", help="Only red samples, with no connection.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show your samples whose verdict changed since the last call on this machine.

    The first call counts from each sample's upload. A call that is cut short loses nothing.
    """
    show = Delivery[Change]((lambda one: say_json(one.to_json())) if as_json else _say_change)
    with Client(local=local or None) as client:
        try:
            found = client.changes(cursor, on_change=show, on_end=show.finish, peek=peek, wait=wait)
        except BrokenPipeError:
            note("The output was cut short, so the next call shows these changes again.")
            raise
        is_red_unjudged = client.session.red.exist() and not client.session.models.kinds()
    for line in _summary(found):
        (note if as_json else say)(line)
    if found.waiting:
        note(
            f"The server has judged {found.samples - found.waiting} of your {found.samples} "
            "samples with its latest model. Ask again later, or add --wait."
        )
    elif not found.counts:
        note("No verdict has changed.")
    if is_red_unjudged:
        note(f"There is no portable model to judge your red samples: {HOW_TO_GET_ONE}.")


def _say_change(change: Change) -> None:
    before = "no verdict" if change.is_first else change.previous or UNKNOWN
    say(f"{', '.join(change.paths) or change.id}: {before} -> {name_of(change.verdict)}")


def _summary(found: Changes) -> list[str]:
    lines = []
    for (before, now), count in found.counts.items():
        were, are = ("was", "is") if count == 1 else ("were", "are")
        past = f"{were} {before}" if before else "had no verdict"
        lines.append(f"{count} that {past} {are} now {now}.")
    return lines
