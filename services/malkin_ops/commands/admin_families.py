"""Admin commands on the family registry, and on emerging families."""

import re
import sys
from collections.abc import Callable
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer
from msgspec import structs

from malkin_core.cli.options import MinSize, note_left_out
from malkin_core.cli.terminal import (
    AsJson,
    example,
    new_app,
    note,
    say,
    say_table,
    show,
    show_records,
)
from malkin_core.errors import InputError, NotFoundError
from malkin_core.kinds import Kind
from malkin_core.labels.alias_lists import read_alias_lists
from malkin_core.wire.coding import MAX_BATCH
from malkin_core.wire.families import (
    AcceptRequest,
    Family,
    FamilyAction,
    FamilyChange,
    FamilyPlan,
    FamilyRequest,
    ImportPlan,
    ImportRequest,
    MergeRequest,
    RenameRequest,
    SplitRequest,
    Suggestion,
    Synonyms,
    UndoRequest,
)
from malkin_core.wire.rulings import ClusterNaming
from malkin_core.wire.verdicts import DEFAULT_CLUSTER_SIZE, SharedClusters
from malkin_ops.commands.deciding import DryRun, Yes, confirm, rule
from malkin_ops.commands.options import as_admin

family_app = new_app(
    "Name, alias and merge families. Case never matters.", "malkin admin family list"
)
app = typer.Typer()
app.add_typer(family_app, name="family")

OfKind = Annotated[Kind, typer.Option(help="Each kind has its own families.")]
New = Annotated[
    bool, typer.Option("--new", help="The first name is one that no sample has had yet.")
]
Number = Annotated[int | None, typer.Argument(help="From `history`. By default the latest.")]
MakeRequest = Callable[..., FamilyRequest]

_MOVES_SHOWN = 40


def _change(
    make_request: MakeRequest,
    *,
    context: typer.Context,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: AsJson = False,
    **arguments: object,
) -> None:
    """Show what will move, ask on a terminal, and then make exactly that change."""
    request = make_request(**arguments)
    admin, path = as_admin(context), f"/admin/families/{make_request.__name__}"
    plan = admin.post(path, structs.replace(request, dry_run=True), FamilyPlan)
    if not as_json:
        _say_plan(plan)
    if plan.moves and not dry_run:
        confirm(plan.summary, yes, as_json)
        request.revision = plan.revision
        if isinstance(request, UndoRequest):
            request.number = plan.number
        plan = admin.post(path, request, FamilyPlan)
    show(plan, as_json, lambda: _say_outcome(plan))


def _change_command(*examples: str) -> Callable[[MakeRequest], None]:
    """Make a command of a function that returns a request, adding --dry-run, --yes and --json."""

    def register(make_request: MakeRequest) -> None:
        def command(**arguments: Any) -> None:
            _change(make_request, **arguments)

        own = signature(make_request).parameters.values()
        shared = [p for p in signature(_change).parameters.values() if p.kind is p.KEYWORD_ONLY]
        command.__signature__ = Signature([*own, *shared])  # type: ignore[attr-defined]
        command.__doc__ = make_request.__doc__
        family_app.command(make_request.__name__, epilog=example(*examples))(command)

    return register


@family_app.command("list", epilog=example("malkin admin family list"))
def list_families(context: typer.Context, as_json: AsJson = False) -> None:
    """List the families, with their aliases and the samples that may train."""
    families = as_admin(context).get("/admin/families", list[Family])
    empty = "No labelled sample has been uploaded yet."
    show_records(families, as_json, empty, "kind", "name", "samples", "aliases")


@_change_command("malkin admin family merge Zbot Zeus --dry-run")
def merge(source: str, target: str, kind: OfKind = Kind.X86, new: New = False) -> MergeRequest:
    """Move the family SOURCE, with its aliases, into TARGET.

    If SOURCE is an alias, only that alias moves. If TARGET is a new name, this renames.
    """
    return MergeRequest(kind=kind, source=source, target=target, new=new)


@_change_command("malkin admin family rename Emotet Heodo")
def rename(family: str, name: str, kind: OfKind = Kind.X86) -> RenameRequest:
    """Give FAMILY another NAME or spelling. Its old name stays as an alias."""
    return RenameRequest(kind=kind, source=family, target=name)


@_change_command("malkin admin family alias Geodo Emotet --new")
def alias(name: str, family: str, kind: OfKind = Kind.X86, new: New = False) -> MergeRequest:
    """Make the one NAME an alias of the existing FAMILY."""
    return MergeRequest(kind=kind, source=name, target=family, new=new)


@_change_command("malkin admin family split Zbot")
def split(alias: str, kind: OfKind = Kind.X86) -> SplitRequest:
    """Make the samples that were labelled ALIAS a family again. An unused alias is dropped."""
    return SplitRequest(kind=kind, alias=alias)


@family_app.command(epilog=example("malkin admin family suggestions"))
def suggestions(context: typer.Context, as_json: AsJson = False) -> None:
    """List the names that screening or the model's report takes for another family's."""
    found = as_admin(context).get("/admin/families/suggestions", list[Suggestion])
    show_records(found, as_json, "No alias is suggested.", "kind", "alias", "family", "reason")
    if found and not as_json:
        note("To accept one: malkin admin family accept ALIAS")


@_change_command("malkin admin family accept Win32.Gatak")
def accept(alias: str, kind: OfKind = Kind.X86) -> AcceptRequest:
    """Merge ALIAS into the family that `suggestions` shows for it."""
    return AcceptRequest(kind=kind, alias=alias)


@family_app.command(
    "import",
    epilog=example(
        "malkin admin family import clusters/malpedia.json --dry-run",
        "malkin admin family import default.tagging default.taxonomy --kind x86 --skip panda",
    ),
)
def import_aliases(
    context: typer.Context,
    files: Annotated[list[Path], typer.Argument(help="A galaxy's clusters, or AVClass's files.")],
    kind: Annotated[Kind | None, typer.Option(help="By default every kind.")] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Also families that no sample has had yet.")
    ] = False,
    skip: Annotated[
        list[str] | None, typer.Option(help="Leave this name as it is; may be repeated.")
    ] = None,
    dry_run: DryRun = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Merge without asking.")] = False,
    as_json: AsJson = False,
) -> None:
    """Take aliases from a MISP galaxy or from AVClass, as one change that can be undone."""
    listed = [Synonyms(*family) for family in read_alias_lists(files)]
    request = ImportRequest(families=listed, kind=kind, all=everything, skip=tuple(skip or ()))
    admin, path = as_admin(context), "/admin/families/import"
    plan = admin.post(path, structs.replace(request, dry_run=True), ImportPlan)
    if not as_json:
        _say_import(plan)
    if plan.moves and not dry_run:
        if plan.mergers and not (yes or sys.stdin.isatty()):
            raise InputError("this would merge families: check them with --dry-run, and add --yes")
        confirm(plan.summary, yes, as_json)
        plan = admin.post(path, structs.replace(request, revision=plan.revision), ImportPlan)
    show(plan, as_json, lambda: _say_outcome(plan))


@_change_command("malkin admin family undo", "malkin admin family undo 3")
def undo(number: Number = None) -> UndoRequest:
    """Put back exactly what a merge, renaming, alias, split or import moved."""
    return UndoRequest(number=number)


@family_app.command(epilog=example("malkin admin family history"))
def history(
    context: typer.Context,
    limit: Annotated[int, typer.Option(min=1, max=MAX_BATCH, help="How many changes.")] = 50,
    before: Annotated[int | None, typer.Option(help="Only changes below this number.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the changes to the families, newest first."""
    path = "/admin/families/history"
    changes = as_admin(context).get(path, list[FamilyChange], limit=limit, before=before)
    columns = "number", "at", "actor", "kind", "undone_at", "summary"
    show_records(changes, as_json, "No family has been changed yet.", *columns)


@family_app.command(epilog=example("malkin admin family clusters --min-size 20"))
def clusters(
    context: typer.Context, min_size: MinSize = DEFAULT_CLUSTER_SIZE, as_json: AsJson = False
) -> None:
    """Show emerging families: groups of unknown samples across owners. Red ones take no part."""
    found = as_admin(context).get("/admin/clusters", SharedClusters, min_size=min_size)
    columns = "id", "kind", "size", "nearest", "owners"
    empty = f"No {min_size} unknown samples belong together."
    show_records(found.clusters, as_json, empty, *columns, owners=_with_counts)
    note_left_out(found.left_out)


@family_app.command(epilog=example("malkin admin family name-cluster 3fa2c19e Emotet"))
def name_cluster(
    context: typer.Context,
    id: Annotated[str, typer.Argument(help="An id from `clusters`.")],
    family: str,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Let a cluster's samples train as FAMILY. Their owners see that, and can override it."""
    if not re.fullmatch("[0-9a-f]{8}", id):
        raise NotFoundError(f"there is no cluster {id}: see `malkin admin family clusters`")
    request = ClusterNaming(family=family, dry_run=dry_run)
    rule(context, f"/admin/clusters/{id}/name", request, yes, as_json)


def _with_counts(owners: dict[str, int]) -> str:
    return ", ".join(f"{owner} ({count})" for owner, count in owners.items())


def _say_plan(plan: FamilyPlan) -> None:
    say(plan.summary)
    if plan.moves:
        shown = sorted(plan.moves, key=lambda move: not move.samples)[:_MOVES_SHOWN]
        rows = ([move.name, move.samples, move.source, move.target, move.kind] for move in shown)
        say_table(["NAME", "SAMPLES", "FROM FAMILY", "TO FAMILY", "KIND"], rows)
    if more := len(plan.moves[_MOVES_SHOWN:]):
        say(f"and {more} more names, which --json lists")


def _say_import(plan: ImportPlan) -> None:
    _say_plan(plan)
    if plan.left_out:
        say()
        say_table(["LEFT AS IT IS", "WHY"], ([one.name, one.reason] for one in plan.left_out))
    if plan.mergers:
        say()
        say("These families would merge. --skip NAME keeps one apart.")
        rows = ([one.source, one.samples, one.target, one.kind] for one in plan.mergers)
        say_table(["FAMILY", "SAMPLES", "INTO", "KIND"], rows)


def _say_outcome(plan: FamilyPlan) -> None:
    if not plan.done:
        say("Nothing was changed.")
        return
    say(f"Done. {plan.summary} The model learns this at its next training.")
    if plan.action is not FamilyAction.UNDO:
        say(f"To undo it: malkin admin family undo {plan.number}")
