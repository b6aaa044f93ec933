"""Commands on samples whose labels are in doubt, or that the admin has ruled on."""

from typing import Annotated

import typer

from malkin_core.cli.terminal import AsJson, example, note, samples_count, show, show_records
from malkin_core.wire.rulings import DisputeState
from malkin_owner.client import Client

app = typer.Typer()


@app.command(epilog=example("owner disputes", "owner disputes --state overruled --json"))
def disputes(
    state: Annotated[DisputeState | None, typer.Option(help="Only those in this state.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show your samples that are in a conflict, set aside, or ruled on by the admin, and why."""
    with Client() as client:
        found = [one for one in client.disputes() if state in (None, one.state)]
    columns = "id", "state", "label", "trains_as", "other_labels", "paths", "reason"
    show_records(found, as_json, "None of your samples is disputed.", *columns)
    if found and not as_json:
        states = {one.state for one in found}
        note("Your labels are unchanged. If one is wrong, `owner relabel` corrects it.")
        if states & {DisputeState.CONFLICT, DisputeState.SET_ASIDE}:
            note("If yours is right, ask the admin to decide.")
        if states - {DisputeState.CONFLICT, DisputeState.SET_ASIDE}:
            note("Relabelling a sample to another family ends the admin's ruling on it.")
        if DisputeState.NAMED in states:
            note("To refuse the admin's name without giving your own: owner decline-name FILE")


@app.command(epilog=example("owner decline-name odd.exe"))
def decline_name(
    targets: Annotated[list[str], typer.Argument(help="Files, folders or sample ids.")],
    as_json: AsJson = False,
) -> None:
    """Stop unlabelled samples from training under the name that the admin gave their cluster."""
    with Client() as client:
        count = client.decline_name(targets)
    show({"declined": count}, as_json, f"Declined the admin's name for {samples_count(count)}.")
