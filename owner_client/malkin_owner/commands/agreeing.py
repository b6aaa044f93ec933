"""`owner agree`, and the question that other commands ask when the server wants more."""

import sys
from collections import defaultdict
from contextlib import suppress
from typing import Annotated

import typer

from malkin_core.cli.terminal import AsJson, example, fields_of, note, show
from malkin_core.errors import ForbiddenError, NotAgreedError, NotFoundError
from malkin_owner.client import Client
from malkin_owner.results import Proposal

app = typer.Typer()


@app.command(epilog=example("owner agree", "owner agree --yes"))
def agree(
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show what leaves this machine, and accept the server's codecs if they send more."""
    with Client() as client:
        if proposals := client.proposals():
            _tell(proposals)
            if not (yes or (sys.stdin and sys.stdin.isatty() and _confirm())):
                raise NotAgreedError("nothing was agreed: to accept, run `owner agree --yes`")
            client.agree(proposals)
        text = client.what_leaves() + (" Next: owner sync" if proposals else "")
    show({"agreed": [fields_of(proposal) for proposal in proposals]}, as_json, text)


def sending_client(local: bool | None = False) -> Client:
    """Open a client that may send tensors. If it will, first ask at a terminal about what is new.

    There it also mentions new notes. A `local` of None goes by the owner's setting.
    """
    client = Client(local=local)
    if client.home.is_local_by_default if local is None else local:
        return client
    is_attended = sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()
    if is_attended and (proposals := client.proposals()):
        _tell(proposals)
        if _confirm():
            client.agree(proposals)
    if is_attended:
        _mention_notes(client)
    return client


def _mention_notes(client: Client) -> None:
    # This token may not see notes, or the server is too old to have any.
    with suppress(ForbiddenError, NotFoundError):
        counts = client.notes.counts()
        if counts.waiting or counts.new_answers:
            note(
                f"Notes waiting: {counts.waiting}. New answers: {counts.new_answers}. "
                "See `owner notes`."
            )


def _tell(proposals: list[Proposal]) -> None:
    kinds = defaultdict(list)
    for proposal in proposals:
        kinds[proposal.reveals].append(proposal.kind)
    note("The server asks for more than you have agreed to send.")
    for reveals, of_kinds in kinds.items():
        note(f"Of {', '.join(dict.fromkeys(of_kinds))} samples it would also get {reveals}.")


def _confirm() -> bool:
    return typer.confirm("Agree?", err=True)
