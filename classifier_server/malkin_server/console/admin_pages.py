"""The admin's pages on the consortium: the overview, the owners and the audit log."""

from collections import Counter
from typing import Annotated, NamedTuple

from fastapi import Form, Request, Response

from malkin_core.kinds import Kind
from malkin_core.wire.accounts import AccountRequest, InvitationRequest, Revocation
from malkin_core.wire.coding import read_request
from malkin_server import listing
from malkin_server.actions import accounts, browsing, families, overview, training
from malkin_server.actions.context import ShortId, User
from malkin_server.console import family_pages, forms, pages, ruling_pages, tensor_map
from malkin_server.console.background import Answer, Background, TheBackground
from malkin_server.console.forms import TheFields, TheWanted
from malkin_server.console.sessions import TheAdmin, signed_in_admin

router = pages.new_router(signed_in_admin)

_RECENT_ENTRIES = 5


class _Doubts(NamedTuple):
    conflicts: int
    set_aside: int
    held: int
    aliases: Counter[Kind]


def first_page(request: Request, admin: User, background: Background) -> Response:
    kind = next(iter(overview.kinds_with_samples(admin)), None)
    no_map = Answer[list[tensor_map.Group]](None, pending=False)
    sizes = family_pages.family_sizes(admin, background)
    # In this order, a job that ends meanwhile is still shown, and the page goes on polling.
    active = training.active_jobs(admin)
    ended = browsing.ended_jobs(admin, listing.Wanted()).rows[:1]
    return pages.render(
        request,
        "overview",
        accounts=accounts.list_owners(admin),
        invitations=accounts.open_invitations(admin),
        entries=accounts.audit_log(admin, limit=_RECENT_ENTRIES),
        served=overview.served_models(admin),
        kept=overview.kept_versions(admin),
        rolled_back=overview.rolled_back_kinds(admin),
        active=active,
        ended=ended,
        has_worker=training.has_worker(admin),
        doubts=_doubts(admin, background, [job.id for job in ended]),
        clusters=ruling_pages.find_clusters(admin, background),
        cluster_names=overview.cluster_names(admin),
        withdrawing=overview.pending_withdrawals(admin),
        families=sizes,
        unlearned=overview.unlearned(admin, sizes.value or []),
        unsynced=_unsynced_by_owner(admin, background),
        map=tensor_map.draw(admin, background, kind, "family") if kind else no_map,
        kind=kind,
    )


def _doubts(admin: User, background: Background, last_job: object) -> Answer[_Doubts]:
    def count() -> _Doubts:
        held = sum(found.samples for found in families.all_quarantines(admin))
        aliases = Counter(one.kind for one in families.suggested_aliases(admin))
        return _Doubts(*overview.count_disputes(admin), held, aliases)

    now = overview.revisions(admin)
    # A job finds doubts without changing any revision.
    return background.get("doubts", (last_job, now.models), now.samples, count)


def _unsynced_by_owner(admin: User, background: Background) -> Answer[Counter[str]]:
    def count() -> Counter[str]:
        owners = Counter[str]()
        for row in training.unsynced_owners(admin):
            owners[row.owner] += row.samples
        return owners

    now = overview.revisions(admin)
    return background.get("unsynced", now.codecs, now.samples, count)


@router.get("/owners")
def owners(
    request: Request, admin: TheAdmin, background: TheBackground, wanted: TheWanted
) -> Response:
    everyone = accounts.list_owners(admin)
    return pages.render(
        request,
        "owners",
        accounts=listing.page_of(
            wanted,
            everyone,
            texts=lambda one: [one.name],
            filters={
                "role": lambda one: one.role,
                "access": lambda one: "revoked" if one.revoked else "active",
            },
            sorts={
                "name": lambda one: one.name.casefold(),
                "-samples": lambda one: one.samples,
                "-quota": lambda one: one.quota,
            },
        ),
        invitations=listing.page_of(
            wanted.of("invitations"),
            accounts.open_invitations(admin),
            texts=lambda one: [one.name, one.invited_by],
            filters={"role": lambda one: one.role},
            sorts={"expires": lambda one: one.expires_at, "name": lambda one: one.name.casefold()},
        ),
        largest=max(one.samples for one in everyone),
        unsynced=_unsynced_by_owner(admin, background),
        local_admin=accounts.LOCAL_ADMIN,
    )


@router.post("/owners/invite")
def invite(request: Request, admin: TheAdmin, fields: TheFields) -> Response:
    """Show the invitation with no redirect: its secret must stay out of addresses and cookies."""
    wanted = read_request(fields, InvitationRequest)
    return pages.render(request, "invitation", wanted=wanted, issued=accounts.invite(admin, wanted))


@router.post("/owners/cancel-invitation")
def cancel_invitation(admin: TheAdmin, id: Annotated[ShortId, Form()]) -> Response:
    return forms.remove(
        "/owners",
        lambda: f"Cancelled the invitation for {accounts.cancel_invitation(admin, id).name}.",
        if_gone=forms.INVITATION_GONE,
    )


@router.get("/owners/revoke")
def confirm_revocation(request: Request, admin: TheAdmin) -> Response:
    name = read_request(dict(request.query_params), AccountRequest).name
    held = sum(owner.samples for owner in accounts.list_owners(admin) if owner.name == name)
    return pages.render(request, "revoke", back="/owners", fields={"name": name}, held=held)


@router.post("/owners/revoke")
def revoke(admin: TheAdmin, fields: TheFields) -> Response:
    wanted = read_request(fields, Revocation)
    accounts.revoke(admin, wanted)
    samples = " Its samples are withdrawn." if wanted.withdraw else ""
    return pages.redirect("/owners", f"Revoked {wanted.name}.{samples}")


@router.get("/audit")
def audit_log(request: Request, admin: TheAdmin, wanted: TheWanted) -> Response:
    return pages.render(request, "audit", entries=browsing.audit_entries(admin, wanted))
