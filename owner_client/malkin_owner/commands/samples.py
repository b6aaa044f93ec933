"""Commands on samples that are already stored."""

import sys
from collections import Counter
from contextlib import suppress
from typing import Annotated

import typer

from malkin_core.cli.options import PasswordOption
from malkin_core.cli.terminal import (
    AsJson,
    example,
    fields_of,
    note,
    samples_count,
    say,
    say_json,
    show,
    show_records,
)
from malkin_core.errors import ExitCode, NotFoundError
from malkin_core.wire.accounts import Scope
from malkin_core.wire.states import Tlp
from malkin_owner.client import Client
from malkin_owner.commands import LedgerOption
from malkin_owner.commands.agreeing import sending_client
from malkin_owner.results import SyncReport

app = typer.Typer()

_TARGETS = typer.Argument(metavar="PATH|ID...", help="Ids, or where samples were uploaded from.")
AnyMachine = Annotated[
    bool,
    typer.Option("--any-machine", help="Also what other machines uploaded from the same paths."),
]


@app.command(
    "list",
    epilog=example(
        "owner list inbox/",
        "owner list --verdict Emotet --since 2026-03-01",
        "owner list --withdrawn",
    ),
)
def list_samples(
    targets: Annotated[list[str] | None, _TARGETS] = None,
    family: Annotated[
        str | None, typer.Option(help="Only those with this label, or `unknown` for none.")
    ] = None,
    verdict: Annotated[
        str | None, typer.Option(help="Only those that the model calls this, or `unknown`.")
    ] = None,
    tlp: Annotated[
        Tlp | None, typer.Option(case_sensitive=False, help="Only those with this TLP.")
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="DATE", help="Only those uploaded then or later (UTC).")
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="DATE", help="Only those uploaded then or earlier (UTC).")
    ] = None,
    withdrawn: Annotated[
        bool, typer.Option("--withdrawn", help="Show withdrawals, and whether each is complete.")
    ] = False,
    local: LedgerOption = False,
    as_json: AsJson = False,
) -> None:
    """Show your samples and their verdicts: those on the server, and the red ones here."""
    is_filtered = any(
        one is not None for one in (targets or None, family, verdict, tlp, since, until)
    )
    if withdrawn and is_filtered:
        raise typer.BadParameter("--withdrawn takes no filter")
    with Client(local=local or None) as client:
        if withdrawn:
            records = [
                fields_of(w) | {"complete": bool(w.completed_at)} for w in client.withdrawals()
            ]
            shown = "id", "kind", "withdrawn_at", "complete"
            show_records(records, as_json, "You have withdrawn nothing.", *shown)
            return
        samples = client.samples(
            targets or None, family=family, verdict=verdict, tlp=tlp, since=since, until=until
        )
        if client.home.has_joined and not local:
            note_quarantine(client)
    records = [fields_of(sample) | {"path": next(iter(sample.paths), None)} for sample in samples]
    empty = "You have stored nothing yet: try `owner upload FILE --family NAME`."
    columns = "id", "kind", "family", "verdict", "tlp", "uploaded_at", "paths"
    show_records(records, as_json, "No sample matches." if is_filtered else empty, *columns)
    if stale := sum(not sample.synced for sample in samples):
        note(f"{stale} of these are under an old codec: run `owner sync` where they were uploaded.")


@app.command(epilog=example("owner quarantine"))
def quarantine(as_json: AsJson = False) -> None:
    """Show your labels that do not train because they would harm the model, and why."""
    with Client() as client:
        found = client.quarantines()
    for one in found:
        if as_json:
            say_json(one)
            continue
        label = f" labelled {one.family}" if one.family else ""
        say(f"{samples_count(one.samples)}{label}: {one.reason}")
        for line in sorted(", ".join(paths) or id_ for id_, paths in one.files.items()):
            say(f"  {line}")
        if one.alias_of and one.family:
            say(f"  If it is {one.alias_of}, relabel them so, or ask the admin for an alias.")
    if not as_json:
        advice = "Relabel or withdraw them, or ask the admin to release them."
        note(advice if found else "None of your labels waits in quarantine.")


@app.command(
    epilog=example("owner relabel a.asm b.asm --family Zeus", "owner relabel old/ --tlp red")
)
def relabel(
    targets: Annotated[list[str], _TARGETS],
    family: Annotated[str | None, typer.Option(help="The family; `unknown` removes it.")] = None,
    tlp: Annotated[
        Tlp | None,
        typer.Option(
            case_sensitive=False,
            help="Turning red withdraws them and keeps them here; turning back uploads them.",
        ),
    ] = None,
    any_machine: AnyMachine = False,
    password: PasswordOption = None,
    as_json: AsJson = False,
) -> None:
    """Change the family or the TLP of stored samples."""
    if family is None and tlp is None:
        raise typer.BadParameter("give --family, --tlp or both")
    with Client() as client:
        if family is not None:
            count = client.relabel(targets, family, tlp=tlp, any_machine=any_machine)
        elif tlp is not None:
            count = client.set_tlp(targets, tlp, any_machine=any_machine)
    show({"relabelled": count}, as_json, f"Relabelled {samples_count(count)}.")


@app.command(epilog=example("owner withdraw sample.asm --wait", "owner withdraw --all --yes"))
def withdraw(
    targets: Annotated[list[str] | None, _TARGETS] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Every sample of the account. It needs a manager.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Wait until no model holds them.")] = False,
    any_machine: AnyMachine = False,
    password: PasswordOption = None,
    as_json: AsJson = False,
) -> None:
    """Erase samples from the server, and from every model that learned from them."""
    if bool(targets) == everything:
        raise typer.BadParameter("give either paths and ids, or --all")
    found: set[str] = set()

    def ask(count: int) -> None:
        typer.confirm(f"Withdraw {samples_count(count)}?", abort=True, err=True)

    def confirm(is_held: dict[str, bool]) -> None:
        found.update(is_held)
        if any(is_held.values()) and not yes and sys.stdin.isatty():
            ask(sum(is_held.values()))

    with Client() as client:
        if targets:
            erased = client.withdraw(targets, wait=wait, confirm=confirm, any_machine=any_machine)
            count, not_stored = len(erased), sorted(found - set(erased))
        else:
            (account := client.account()).scope.require(Scope.MANAGE)
            if not yes:
                ask(account.samples + sum(bool(mark.id) for mark in client.session.red.all()))
            count, not_stored = client.withdraw_all(wait=wait), []
    done = f"Withdrew {samples_count(count)}" if count else "There was nothing to withdraw"
    if not_stored:
        done += f"; the server did not hold {len(not_stored)} of those that you named"
    end = "`owner list --withdrawn` shows when it is complete."
    if wait:
        end = "No model holds any of it now."
    outcome = {"withdrawn": count, "not_stored": not_stored, "complete": wait}
    show(outcome, as_json, f"{done}. {end}")


@app.command(epilog=example("owner sync"))
def sync(
    bring_home: Annotated[
        bool,
        typer.Option(
            "--bring-home", help="Withdraw the red samples that 0.1.0 stored, and keep them here."
        ),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Encode your samples under a new codec, and redo what a restored backup has undone.

    Their files are not needed, but those that 0.1.0 uploaded are read again for their traits.
    """
    with sending_client() as client:
        report = client.sync(bring_home=bring_home or _offer_to_bring_home)
        note_quarantine(client)
    show(report, as_json, lambda: _say_synced(report))
    if report.failed:
        raise typer.Exit(ExitCode.BAD_INPUT)


def _offer_to_bring_home(count: int) -> bool:
    question = f"The server holds {count} of your red samples. Withdraw them, and keep them here?"
    is_attended = sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()
    return bool(is_attended) and typer.confirm(question, default=True, err=True)


def _say_synced(report: SyncReport) -> None:
    # A colleague may have thousands, so one stands for all of that user's.
    untold = Counter(report.uploaded_by.values())
    for sample_id, reason in report.failed.items():
        user = report.uploaded_by.get(sample_id)
        if count := untold.pop(user, 0) if user else 1:
            note(f"{sample_id}{f' and {count - 1} more' if count > 1 else ''}: error: {reason}")
    say(f"Synced {samples_count(report.synced)}; {report.already_current} were already current.")
    for count, sentence in (
        (report.withdrawn_again, "Withdrew {} again."),
        (report.tlp_restored, "Restored the TLP of {}."),
        (report.labels_restored, "Restored the family of {}."),
        (report.brought_home, "Brought home {} marked red, which the server no longer holds."),
        (
            report.red_on_server,
            "The server still holds {} marked red: run `owner sync --bring-home` on the machine "
            "that uploaded them, or withdraw them.",
        ),
        (report.stored_again, "Stored {} again, which the server had lost."),
        (
            report.lost_elsewhere,
            "The server has lost {} from another machine: sync there, then here again.",
        ),
    ):
        if count:
            say(sentence.format(samples_count(count)))


def note_quarantine(client: Client) -> None:
    with suppress(NotFoundError):  # A 0.1.0 server has no quarantine.
        if held := sum(found.samples for found in client.quarantines()):
            note(f"The labels of {held} of your samples do not train: see `owner quarantine`.")
