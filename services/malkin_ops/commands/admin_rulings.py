"""Admin commands on disputed labels: conflicts, quarantines, and the rulings on them."""

from typing import Annotated

import typer

from malkin_core.cli.terminal import AsJson, example, note, say, show, show_records
from malkin_core.kinds import Kind
from malkin_core.wire import rulings as wire
from malkin_core.wire.coding import MAX_BATCH
from malkin_core.wire.samples import Quarantine
from malkin_ops.commands.deciding import DryRun, Yes, rule
from malkin_ops.commands.options import as_admin, checked_id

app = typer.Typer()
conflicts_app, quarantine_app, rulings_app = typer.Typer(), typer.Typer(), typer.Typer()
app.add_typer(conflicts_app, name="conflicts")
app.add_typer(quarantine_app, name="quarantine")
app.add_typer(rulings_app, name="rulings")

Id = Annotated[str, typer.Argument(help="An id from the list.")]
OnlyKind = Annotated[Kind | None, typer.Option(help="Only this kind.")]
Search = Annotated[str, typer.Option(help="A part of a name, or the start of an id.")]
Limit = Annotated[int, typer.Option(min=1, max=MAX_BATCH, help="How many to show.")]
Offset = Annotated[int, typer.Option(min=0, help="How many to pass over first.")]

# For each group: its commands, what its ids stand for, and the answer to a ruling.
_GROUPS: dict[str, tuple[typer.Typer, str, type[wire.RulingPlan | wire.QuarantineRuling]]] = {
    "quarantine": (quarantine_app, "quarantine", wire.QuarantineRuling),
    "rulings": (rulings_app, "ruling", wire.RulingPlan),
}


def _add_ruling(group: str, action: str, help: str) -> None:
    """Add a command that takes only an id. Its route has the same words."""
    commands, what, shape = _GROUPS[group]

    @commands.command(
        action, help=help, epilog=example(f"malkin admin {group} {action} 3f2a9c0d1e4b5a67")
    )
    def command(
        context: typer.Context,
        id: Id,
        dry_run: DryRun = False,
        yes: Yes = False,
        as_json: AsJson = False,
    ) -> None:
        path = f"/admin/{group}/{checked_id(id, what)}/{action}"
        rule(context, path, wire.RulingRequest(dry_run=dry_run), yes, as_json, shape)


@conflicts_app.callback(
    invoke_without_command=True, epilog=example("malkin admin conflicts --search zeus")
)
def list_conflicts(
    context: typer.Context,
    kind: OnlyKind = None,
    search: Search = "",
    order: Annotated[
        wire.ConflictOrder, typer.Option(help="What comes first.")
    ] = wire.ConflictOrder.LARGEST,
    limit: Limit = 50,
    offset: Offset = 0,
    as_json: AsJson = False,
) -> None:
    """Show near-copies whose labels differ: who said what of which sample."""
    if context.invoked_subcommand:
        return
    query = {"kind": kind, "search": search, "order": order, "limit": limit, "offset": offset}
    found = as_admin(context).get("/admin/conflicts", wire.Found[wire.Conflict], **query)
    for conflict in found.items:
        _show_conflict(conflict, as_json)
    if not found.items:
        note("No conflict was found." if search or offset else "No labels are in conflict.")
    elif not as_json:
        note(f"To settle one: malkin admin conflicts settle {found.items[0].id} FAMILY")
    _note_rest(found.total, offset + len(found.items))


@conflicts_app.command("show", epilog=example("malkin admin conflicts show 3f2a9c0d1e4b5a67"))
def show_conflict(context: typer.Context, id: Id, as_json: AsJson = False) -> None:
    """Show all the samples of one conflict."""
    path = f"/admin/conflicts/{checked_id(id, 'conflict')}"
    _show_conflict(as_admin(context).get(path, wire.Conflict), as_json)


@conflicts_app.command(
    epilog=example(
        "malkin admin conflicts settle 3f2a9c0d1e4b5a67 Zeus",
        "malkin admin conflicts settle 3f2a9c0d1e4b5a67 --none",
    )
)
def settle(
    context: typer.Context,
    id: Id,
    family: Annotated[str | None, typer.Argument(help="The label that trains.")] = None,
    none: Annotated[bool, typer.Option("--none", help="Let none of them train.")] = False,
    new: Annotated[bool, typer.Option("--new", help="No sample has had FAMILY yet.")] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Let a conflict's samples train as FAMILY. Their owners' labels stay as they are."""
    if none == (family is not None):
        raise typer.BadParameter("give either a FAMILY or --none")
    path = f"/admin/conflicts/{checked_id(id, 'conflict')}/settle"
    rule(context, path, wire.Settlement(family=family, new=new, dry_run=dry_run), yes, as_json)


@app.command(epilog=example("malkin admin set-aside --search acme"))
def set_aside(
    context: typer.Context,
    kind: OnlyKind = None,
    search: Search = "",
    limit: Limit = 50,
    offset: Offset = 0,
    as_json: AsJson = False,
) -> None:
    """Show the samples whose labels did not train, since other owners' samples contradict them."""
    query = {"kind": kind, "search": search, "limit": limit, "offset": offset}
    found = as_admin(context).get("/admin/set-aside", wire.Found[wire.SetAside], **query)
    columns = "sample", "kind", "owner", "label", "conflict", "found_at"
    show_records(
        found.items,
        as_json,
        "No such sample is set aside." if search or offset else "No sample is set aside.",
        *columns,
    )
    _note_rest(found.total, offset + len(found.items))


@quarantine_app.callback(invoke_without_command=True, epilog=example("malkin admin quarantine"))
def list_quarantines(context: typer.Context, as_json: AsJson = False) -> None:
    """Show the labels that wait because they would harm the model, and why."""
    if context.invoked_subcommand:
        return
    found = as_admin(context).get("/admin/quarantine", list[Quarantine])
    columns = "id", "kind", "owner", "family", "samples", "reason"
    show_records(found, as_json, "Nothing waits in quarantine.", *columns)
    if found and not as_json:
        note("Its owner can relabel or withdraw them. To learn them as they are, or never:")
        note(f"  malkin admin quarantine release {found[0].id}")
        note(f"  malkin admin quarantine reject {found[0].id}")
        if any(one.alias_of for one in found):
            note("To accept a name as an alias: malkin admin family accept NAME")


_add_ruling("quarantine", "release", "Learn these labels whatever they do to the model.")
_add_ruling(
    "quarantine",
    "reject",
    "Keep these labels out, without trying them again, until their owner relabels them.",
)


@rulings_app.callback(invoke_without_command=True, epilog=example("malkin admin rulings"))
def list_rulings(
    context: typer.Context,
    search: Search = "",
    limit: Limit = 50,
    offset: Offset = 0,
    as_json: AsJson = False,
) -> None:
    """List the settled conflicts, releases, rejections and named clusters, newest first."""
    if context.invoked_subcommand:
        return
    query = {"search": search, "limit": limit, "offset": offset}
    found = as_admin(context).get("/admin/rulings", wire.Found[wire.Ruling], **query)
    columns = "id", "at", "actor", "kind", "undone_at", "summary"
    show_records(
        found.items,
        as_json,
        "There is no such ruling." if search or offset else "There is no ruling yet.",
        *columns,
    )
    _note_rest(found.total, offset + len(found.items))


_add_ruling("rulings", "undo", "Take a ruling back. Undoing a release rejects its labels.")


def _show_conflict(conflict: wire.Conflict, as_json: bool) -> None:
    def say_claims() -> None:
        names = " or ".join(conflict.families) or "no family"
        say(f"Conflict {conflict.id}: {conflict.samples} {conflict.kind} samples, {names}")
        columns = "sample", "owner", "label", "trains_as", "set_aside"
        show_records(conflict.claims, False, "", *columns)
        if more := conflict.samples - len(conflict.claims):
            say(f"and {more} more: malkin admin conflicts show {conflict.id}")
        say()

    show(conflict, as_json, say_claims)


def _note_rest(total: int, shown: int) -> None:
    if total > shown:
        note(f"{total - shown} more follow: add --offset {shown}")
