"""The admin's pages on disputed labels and clusters, and the rulings that decide them."""

from collections.abc import Callable
from typing import TypeVar

from fastapi import Request, Response

from malkin_core.errors import ConflictError, NotFoundError
from malkin_core.wire.coding import read_request
from malkin_core.wire.rulings import ClusterNaming, RulingPlan, RulingRequest, Settlement
from malkin_core.wire.verdicts import DEFAULT_CLUSTER_SIZE
from malkin_server import listing
from malkin_server.actions import browsing, families, overview, rulings
from malkin_server.actions.context import ShortId, User
from malkin_server.actions.rulings import ClusterId
from malkin_server.analysis.emerging import Survey
from malkin_server.console import pages
from malkin_server.console.background import Answer, Background, TheBackground
from malkin_server.console.forms import Change, TheChange, TheWanted
from malkin_server.console.sessions import TheAdmin, signed_in_admin

R = TypeVar("R", bound=RulingRequest)

router = pages.new_router(signed_in_admin)


@router.get("/conflicts")
def list_conflicts(request: Request, admin: TheAdmin, wanted: TheWanted) -> Response:
    return pages.render(request, "conflicts", conflicts=browsing.open_conflicts(admin, wanted))


@router.get("/conflicts/{id}")
def one_conflict(request: Request, admin: TheAdmin, wanted: TheWanted, id: ShortId) -> Response:
    conflict = rulings.get_conflict(admin, id)
    claims = listing.page_of(
        wanted,
        conflict.claims,
        texts=lambda one: [one.owner, one.label, one.trains_as, one.sample],
        filters={"owner": lambda one: one.owner},
        sorts={
            "says": lambda one: one.label and one.label.casefold(),
            "owner": lambda one: one.owner.casefold(),
        },
    )
    return pages.render(request, "conflict", conflict=conflict, claims=claims)


@router.post("/conflicts/{id}/settle")
def settle_conflict(admin: TheAdmin, change: TheChange, id: ShortId) -> Response:
    """Without a `family` field, none of the samples trains. The preview points out a new name."""
    return _rule(
        change,
        "/conflicts",
        Settlement,
        lambda request: rulings.settle_conflict(admin, id, request),
        family=change.fields.get("family"),
        new=True,
    )


@router.get("/set-aside")
def list_set_aside(request: Request, admin: TheAdmin, wanted: TheWanted) -> Response:
    return pages.render(request, "set_aside", found=browsing.samples_set_aside(admin, wanted))


@router.post("/quarantine/{id}/release")
def release(admin: TheAdmin, change: TheChange, id: ShortId) -> Response:
    return _rule(
        change, "/quarantine", RulingRequest, lambda r: families.release(admin, id, r).plan
    )


@router.post("/quarantine/{id}/reject")
def reject(admin: TheAdmin, change: TheChange, id: ShortId) -> Response:
    return _rule(change, "/quarantine", RulingRequest, lambda r: families.reject(admin, id, r).plan)


def find_clusters(admin: User, background: Background) -> Answer[Survey]:
    now = overview.revisions(admin)
    return background.get(
        "clusters", now.models, now.samples, lambda: overview.shared_clusters(admin)
    )


@router.get("/clusters")
def list_clusters(
    request: Request, admin: TheAdmin, background: TheBackground, wanted: TheWanted
) -> Response:
    survey, names = find_clusters(admin, background), overview.cluster_names(admin)
    clusters = listing.page_of(
        wanted,
        survey.value.groups if survey.value else [],
        texts=lambda one: [one.id, one.nearest, names.get(one.id), *one.owners],
        filters={
            "kind": lambda one: one.kind,
            "owners": lambda one: "several" if len(one.owners) > 1 else "one",
            "named": lambda one: "yes" if one.id in names else "no",
        },
        sorts={
            "-samples": lambda one: len(one.members),
            "-owners": lambda one: len(one.owners),
            "nearest family": lambda one: one.nearest.casefold(),
        },
    )
    return pages.render(
        request,
        "clusters",
        clusters=clusters,
        survey=survey,
        names=names,
        smallest=DEFAULT_CLUSTER_SIZE,
    )


@router.post("/clusters/{id}/name")
def name_cluster(
    admin: TheAdmin, change: TheChange, background: TheBackground, id: ClusterId
) -> Response:
    """A new survey takes seconds, so it is made only if this process has not listed the cluster."""
    listed: Survey | None = background.latest("clusters", overview.revisions(admin).models)

    def name(request: ClusterNaming) -> RulingPlan:
        if cluster := listed and listed.find(id):
            return rulings.name_found_cluster(admin, cluster, request)
        return rulings.name_cluster(admin, id, request)

    return _rule(change, "/clusters", ClusterNaming, name)


@router.get("/rulings")
def list_rulings(request: Request, admin: TheAdmin, wanted: TheWanted) -> Response:
    return pages.render(request, "rulings", rulings=browsing.past_rulings(admin, wanted))


@router.post("/rulings/{id}/undo")
def undo_ruling(admin: TheAdmin, change: TheChange, id: ShortId) -> Response:
    return _rule(change, "/rulings", RulingRequest, lambda r: rulings.undo_ruling(admin, id, r))


def _rule(
    change: Change, back: str, shape: type[R], action: Callable[[R], RulingPlan], **fixed: object
) -> Response:
    """Preview a ruling or, once it is confirmed, make just the ruling that was shown."""
    request = read_request({**change.fields, **fixed, "dry_run": not change.is_confirmed}, shape)
    try:
        plan = action(request)
    except (ConflictError, NotFoundError):
        if not change.is_confirmed:
            raise
        return pages.redirect(
            back, "The samples had changed since the preview, so nothing more was done."
        )
    # An undo that changes no sample still ends its ruling, which is then the plan's `id`.
    if not change.is_confirmed and (plan.changes or plan.id):
        return change.preview("ruling", back, {"digest": plan.digest}, plan=plan)
    return pages.redirect(back, f"Done. {plan.summary}" if plan.done else plan.summary)
