"""The pages that every account has. On some of them, an admin sees everyone's entries."""

from typing import Annotated

from fastapi import Form, Request, Response

from malkin_core.wire.accounts import Scope
from malkin_core.wire.portable import PortableChoice
from malkin_server import listing
from malkin_server.actions import accounts, browsing, families, overview, portable
from malkin_server.actions.context import ShortId
from malkin_server.console import admin_pages, forms, pages
from malkin_server.console.background import TheBackground
from malkin_server.console.forms import TheWanted
from malkin_server.console.sessions import TheUser, signed_in

router = pages.new_router(signed_in)


@router.get("/")
def first_page(request: Request, user: TheUser, background: TheBackground) -> Response:
    if user.is_admin:
        return admin_pages.first_page(request, user, background)
    may_upload = user.may(Scope.UPLOAD)
    held = families.own_quarantines(user) if may_upload else []
    return pages.render(
        request,
        "own_overview",
        account=accounts.get_account(user),
        gains=overview.own_gains(user) if may_upload else None,
        held=sum(found.samples for found in held),
    )


@router.get("/samples")
def own_samples(request: Request, user: TheUser, wanted: TheWanted) -> Response:
    return pages.render(request, "samples", samples=browsing.own_samples(user, wanted))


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


@router.get("/portable")
def portable_page(request: Request, user: TheUser) -> Response:
    is_on, offer = portable.get_choice(user).on, portable.portable_offer(user)
    return pages.render(request, "portable", is_on=is_on, offer=offer)


@router.post("/portable")
def choose_portable(user: TheUser, on: Annotated[bool, Form()]) -> Response:
    portable.choose(user, PortableChoice(on))
    teach = "now teach" if on else "no longer teach"
    return pages.redirect("/portable", f"Your amber samples {teach} portable models.")


@router.get("/tokens")
def tokens(request: Request, user: TheUser, wanted: TheWanted) -> Response:
    found = accounts.list_tokens(user) if user.is_admin else accounts.own_tokens(user)
    signed_in_with = next((token.parent_id for token in found if token.current), None)
    page = listing.page_of(
        wanted,
        found,
        texts=lambda one: [one.id, one.name, one.user, one.label],
        filters={"origin": lambda one: one.origin, "scope": lambda one: one.scope},
        sorts={"account": lambda one: one.name.casefold(), "-made": lambda one: one.created_at},
    )
    return pages.render(request, "tokens", tokens=page, signed_in_with=signed_in_with)


@router.post("/tokens/end")
def end_token(user: TheUser, id: Annotated[ShortId, Form()]) -> Response:
    def end() -> str:
        ended = accounts.end_token(user, id) if user.is_admin else accounts.end_own_token(user, id)
        return f"Ended token {ended.id} of {ended.name}."

    return forms.remove("/tokens", end, if_gone=f"Token {id} is no longer among those below.")
