"""How the admin's commands decide: show what will change, ask, and then change exactly that."""

import sys
from typing import Annotated

import typer
from msgspec import structs

from malkin_core.cli.terminal import note, say, show, show_records
from malkin_core.wire.rulings import QuarantineRuling, RulingAction, RulingPlan, RulingRequest
from malkin_ops.commands.options import as_admin

DryRun = Annotated[bool, typer.Option("--dry-run", help="Only show what would change.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first on a terminal.")]


def confirm(summary: str, yes: bool, as_json: bool) -> None:
    """On a terminal, end the command unless the admin agrees."""
    if sys.stdin.isatty() and not yes:
        if as_json or not sys.stdout.isatty():
            note(summary)
        typer.confirm("Go ahead?", abort=True, err=True)


def rule(
    context: typer.Context,
    path: str,
    request: RulingRequest,
    yes: bool,
    as_json: bool,
    shape: type[RulingPlan | QuarantineRuling] = RulingPlan,
) -> None:
    """Preview a ruling and, unless the request is a dry run, make it."""
    admin = as_admin(context)

    def send(**changes: object) -> tuple[object, RulingPlan]:
        answer = admin.post(path, structs.replace(request, **changes), shape)
        return answer, answer.plan if isinstance(answer, QuarantineRuling) else answer

    answer, plan = send(dry_run=True)
    if not as_json:
        say(plan.summary)
        if plan.changes:
            show_records(plan.changes, False, "", "owner", "label", "samples", "old", "new")
    if (plan.changes or plan.id) and not request.dry_run:
        confirm(plan.summary, yes, as_json)
        answer, plan = send(digest=plan.digest)
    show(answer, as_json, lambda: _say_outcome(plan))


def _say_outcome(plan: RulingPlan) -> None:
    if not plan.done:
        say("Nothing was changed.")
        return
    is_queued = plan.action is RulingAction.RELEASE
    say("Done. A retraining is queued." if is_queued else "Done. The next training follows this.")
    if plan.action is not RulingAction.UNDO:
        say(f"To undo it: malkin admin rulings undo {plan.id}")
