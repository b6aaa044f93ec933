"""The admin's pages on labels: the families, the map, and what the label check doubted."""

from collections.abc import Callable
from typing import Annotated, TypeVar
from urllib.parse import urlencode

from fastapi import Query, Request, Response

from malkin_core.errors import ConflictError, NotFoundError
from malkin_core.kinds import Kind
from malkin_core.wire.coding import MAX_BATCH, read_request
from malkin_core.wire.families import (
    AcceptRequest,
    Family,
    FamilyPlan,
    MergeRequest,
    RenameRequest,
    SplitRequest,
    UndoRequest,
)
from malkin_core.wire.training import OwnerLabels
from malkin_server import listing
from malkin_server.actions import families, overview, training
from malkin_server.actions.context import User
from malkin_server.console import pages, tensor_map
from malkin_server.console.background import Answer, Background, TheBackground
from malkin_server.console.forms import TheChange, TheWanted
from malkin_server.console.sessions import TheAdmin, signed_in_admin

T = TypeVar("T")

router = pages.new_router(signed_in_admin)


def family_sizes(admin: User, background: Background) -> Answer[list[Family]]:
    now = overview.revisions(admin)
    return background.get(
        "families", now.registries, now.samples, lambda: families.list_families(admin)
    )


@router.get("/families")
def list_families(
    request: Request,
    admin: TheAdmin,
    background: TheBackground,
    wanted: TheWanted,
    kind: Kind | None = None,
) -> Response:
    kind, kinds = _choose_kind(admin, kind)
    sizes = family_sizes(admin, background)
    of_kind = [family for family in sizes.value or [] if family.kind is kind]
    learned = overview.learned_names(admin, kind)
    return pages.render(
        request,
        "families",
        kind=kind,
        kinds=kinds,
        sizes=sizes,
        of_kind=of_kind,
        learned=learned,
        found=listing.page_of(
            wanted,
            of_kind,
            texts=lambda one: [one.name, *one.aliases],
            filters={
                "model": lambda one: "learned" if one.name in learned else "not yet",
                "aliases": lambda one: "some" if one.aliases else "none",
            },
            sorts={"-samples": lambda one: one.samples, "family": lambda one: one.name.casefold()},
        ),
        suggested=listing.page_of(
            wanted.of("suggested"),
            [one for one in families.suggested_aliases(admin) if one.kind is kind],
            texts=lambda one: [one.alias, one.family],
            filters={"model": lambda one: "learned" if one.alias in learned else "not yet"},
            sorts={
                "name": lambda one: one.alias.casefold(),
                "may be": lambda one: one.family.casefold(),
            },
        ),
        history=listing.page_of(
            wanted.of("changes"),
            families.change_history(admin, MAX_BATCH),
            texts=lambda one: [one.summary, one.actor],
            filters={
                "kind": lambda one: one.kind,
                "state": lambda one: "undone" if one.undone_at else "in force",
            },
            sorts={"-when": lambda one: one.number, "by": lambda one: one.actor.casefold()},
        ),
        most_changes=MAX_BATCH,
    )


def _add_family_form(path: str, action: Callable[[User, T], FamilyPlan], shape: type[T]) -> None:
    @router.post(path)
    def preview_or_change(admin: TheAdmin, change: TheChange) -> Response:
        request = read_request({**change.fields, "dry_run": not change.is_confirmed}, shape)
        try:
            plan = action(admin, request)
        except (ConflictError, NotFoundError):
            # What the preview showed is no longer possible, most often after a double click.
            if not change.is_confirmed:
                raise
            return pages.redirect(
                f"/families?{urlencode({'kind': change.fields.get('kind', Kind.X86)})}",
                "The families had already changed since the preview, so nothing more was done. "
                "Latest changes, below, shows how.",
            )
        back = f"/families?kind={plan.kind}"
        if plan.moves and not plan.done:
            return change.preview("family_change", back, {"revision": plan.revision}, plan=plan)
        return pages.redirect(back, f"Done. {plan.summary}" if plan.done else plan.summary)


_add_family_form("/families/merge", families.merge_families, MergeRequest)
_add_family_form("/families/rename", families.rename_family, RenameRequest)
_add_family_form("/families/alias", families.alias_family, MergeRequest)
_add_family_form("/families/split", families.split_family, SplitRequest)
_add_family_form("/families/accept", families.accept_alias, AcceptRequest)
_add_family_form("/families/undo", families.undo_change, UndoRequest)


@router.get("/labels")
def labels(
    request: Request, admin: TheAdmin, wanted: TheWanted, kind: Kind | None = None
) -> Response:
    """Show the label check of the newest model, whether or not that model serves."""
    kind, kinds = _choose_kind(admin, kind)
    model = training.newest_model(admin, kind)
    return pages.render(
        request,
        "labels",
        kind=kind,
        kinds=kinds,
        model=model,
        owners=listing.page_of(
            wanted,
            sorted(model.report.labels.owners.items()) if model else [],
            texts=lambda one: [one[0]],
            filters={"finding": lambda one: _finding(one[1])},
            sorts={
                "-disagreement": lambda one: one[1].disagreement,
                "owner": lambda one: one[0].casefold(),
                "-samples": lambda one: one[1].samples,
            },
        ),
        finding=_finding,
    )


def _finding(found: OwnerLabels) -> str:
    if found.disagreement is None:
        return "nobody to compare with"
    return "suspect" if found.suspect else "not suspect"


@router.get("/map")
def map_of_tensors(
    request: Request,
    admin: TheAdmin,
    background: TheBackground,
    wanted: TheWanted,
    pick: Annotated[list[str], Query(default_factory=list)],
    kind: Kind | None = None,
    colour: tensor_map.Colouring = "family",
) -> Response:
    kind, kinds = _choose_kind(admin, kind)
    drawn = tensor_map.draw(admin, background, kind, colour, pick)
    return pages.render(
        request,
        "map",
        kind=kind,
        kinds=kinds,
        map=drawn,
        colour=colour,
        limit=tensor_map.MAX_POINTS,
        picked=pick,
        legend=listing.page_of(
            wanted,
            drawn.value or [],
            texts=lambda group: [group.title],
            filters={"picked": lambda group: "yes" if group.is_picked else "no"},
            sorts={"-size": lambda group: len(group.points), "name": lambda g: g.title.casefold()},
        ),
    )


def _choose_kind(admin: User, wanted: Kind | None) -> tuple[Kind, list[Kind]]:
    """Return the kind to show, and those to offer."""
    offered = overview.kinds_with_samples(admin)
    return wanted or next(iter(offered), Kind.X86), offered
