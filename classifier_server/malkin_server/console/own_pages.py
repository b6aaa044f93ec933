"""An account's pages on its samples and what it shares. An admin sees everyone's quarantines."""

from typing import Annotated

from fastapi import Form, Request, Response
from starlette.background import BackgroundTask

from malkin_core.wire.accounts import Scope
from malkin_core.wire.coding import read_request
from malkin_core.wire.portable import PortableChoice
from malkin_core.wire.rulings import Declining
from malkin_server import listing
from malkin_server.actions import accounts, browsing, changes, families, overview, portable, rulings
from malkin_server.actions.context import User
from malkin_server.console import admin_pages, pages
from malkin_server.console.background import TheBackground
from malkin_server.console.forms import TheChange, TheWanted
from malkin_server.console.sessions import TheUser, signed_in

router = pages.new_router(signed_in)


@router.get("/")
def first_page(request: Request, user: TheUser, background: TheBackground) -> Response:
    if user.is_admin:
        return admin_pages.first_page(request, user, background)
    account = accounts.get_account(user)
    if not user.may(Scope.UPLOAD):
        return pages.render(request, "own_overview", account=account, gains=None)
    return pages.render(
        request,
        "own_overview",
        account=account,
        gains=overview.own_gains(user),
        held=sum(found.samples for found in families.own_quarantines(user)),
        disputed=overview.count_own_disputes(user),
        changes=browsing.changed_verdicts(user, listing.Wanted()),
    )


@router.get("/samples")
def own_samples(request: Request, user: TheUser, wanted: TheWanted) -> Response:
    is_judging = overview.is_being_judged(user)
    samples = browsing.own_samples(user, wanted)
    return _with_verdicts(request, user, "samples", is_judging, samples=samples)


@router.get("/changes")
def changed_verdicts(request: Request, user: TheUser, wanted: TheWanted) -> Response:
    is_judging = overview.is_being_judged(user)
    found = browsing.changed_verdicts(user, wanted)
    return _with_verdicts(request, user, "changes", is_judging, changes=found)


def _with_verdicts(
    request: Request, user: User, template: str, is_judging: bool, **values: object
) -> Response:
    """Show a page of stored verdicts. If some are old, judge a batch once the page is sent."""
    response = pages.render(request, template, 200, is_judging=is_judging, **values)
    if is_judging:
        response.background = BackgroundTask(changes.progress, user)
    return response


@router.get("/disputes")
def own_disputes(request: Request, user: TheUser, wanted: TheWanted) -> Response:
    return pages.render(request, "disputes", disputes=browsing.own_disputes(user, wanted))


@router.post("/disputes/decline")
def decline_names(user: TheUser, change: TheChange) -> Response:
    user.require(Scope.UPLOAD)
    declining = read_request({"ids": change.fields.get("ids", "").split()}, Declining)
    if not change.is_confirmed:
        return change.preview("decline", "/disputes", ids=declining.ids)
    count = rulings.decline_names(user, declining).samples
    done = f"Declined the name for {count:,} of your samples."
    return pages.redirect("/disputes", done if count else "No such name was left to decline.")


@router.get("/withdrawals")
def own_withdrawals(request: Request, user: TheUser, wanted: TheWanted) -> Response:
    return pages.render(request, "withdrawals", withdrawals=browsing.own_withdrawals(user, wanted))


@router.get("/quarantine")
def quarantines(request: Request, user: TheUser, wanted: TheWanted) -> Response:
    found = listing.page_of(
        wanted,
        families.all_quarantines(user) if user.is_admin else families.own_quarantines(user),
        texts=lambda one: [one.owner, one.family, one.reason, one.id],
        filters={"kind": lambda one: one.kind, "cause": lambda one: one.cause},
        sorts={"-samples": lambda one: one.samples, "-checked": lambda one: one.checked_at},
    )
    return pages.render(request, "quarantine", found=found)


@router.get("/sharing")
def sharing(request: Request, user: TheUser, background: TheBackground) -> Response:
    counts = None
    if user.may(Scope.UPLOAD):
        revision = overview.own_revision(user)
        counts = background.get(f"tlp/{user.id}", "", revision, lambda: overview.count_by_tlp(user))
    return pages.render(
        request,
        "sharing",
        counts=counts,
        is_on=portable.get_choice(user).on,
        codecs=overview.codec_facts(user),
    )


@router.get("/portable")
def portable_page(request: Request, user: TheUser) -> Response:
    is_on, offer = portable.get_choice(user).on, portable.portable_offer(user)
    return pages.render(request, "portable", is_on=is_on, offer=offer)


@router.post("/portable")
def choose_portable(user: TheUser, on: Annotated[bool, Form()]) -> Response:
    portable.choose(user, PortableChoice(on))
    teach = "now teach" if on else "no longer teach"
    return pages.redirect("/portable", f"Your amber samples {teach} portable models.")
