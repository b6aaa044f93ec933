"""An account's pages on its users, invitations and tokens. An admin sees every account's."""

from collections import Counter
from typing import Annotated

from fastapi import Form, Request, Response

from malkin_core.errors import NotFoundError
from malkin_core.wire.accounts import Scope
from malkin_core.wire.coding import read_request
from malkin_core.wire.teams import AccountUser, TokenRequest, UserChange
from malkin_server import listing
from malkin_server.actions import accounts, teams
from malkin_server.actions.context import ShortId, User
from malkin_server.console import forms, pages
from malkin_server.console.forms import TheChange, TheFields, TheWanted
from malkin_server.console.sessions import TheUser, signed_in

router = pages.new_router(signed_in)


@router.get("/users")
def list_users(request: Request, user: TheUser, wanted: TheWanted) -> Response:
    users = _visible_users(user)
    lasting = [one for one in users if one.scope is Scope.MANAGE and not one.expires_at]
    managers = Counter(one.account for one in lasting)
    return pages.render(
        request,
        "users",
        needed={one.id for one in lasting if managers[one.account] == 1},
        users=listing.page_of(
            wanted,
            users,
            texts=lambda one: [one.name, one.account, one.invited_by],
            filters={"account": lambda one: one.account, "scope": lambda one: one.scope},
            sorts={
                "name": lambda one: one.name.casefold(),
                "-joined": lambda one: one.created_at,
                "expires": lambda one: one.expires_at,
            },
        ),
        invitations=listing.page_of(
            wanted.of("invitations"),
            teams.own_invitations(user) if user.may(Scope.MANAGE) else [],
            texts=lambda one: [one.user, one.invited_by],
            filters={"scope": lambda one: one.scope},
            sorts={"expires": lambda one: one.expires_at, "user": lambda one: one.user},
        ),
        local_admin=accounts.LOCAL_ADMIN,
    )


@router.post("/users/cancel-invitation")
def cancel_invitation(user: TheUser, id: Annotated[ShortId, Form()]) -> Response:
    return forms.remove(
        "/users",
        lambda: f"Cancelled the invitation for {teams.cancel_own_invitation(user, id).user}.",
        if_gone=forms.INVITATION_GONE,
    )


@router.get("/users/{id}")
def one_user(request: Request, user: TheUser, id: ShortId) -> Response:
    user.require(Scope.MANAGE)
    return pages.render(request, "user", one=_find(teams.own_users(user), id))


@router.post("/users/{id}/change")
def change_user(user: TheUser, fields: TheFields, id: ShortId) -> Response:
    """The field `expiry` says whether to keep the expiry, drop it, or count `days` from now."""
    expiries: dict[str, dict[str, str | None]] = {
        "never": {"days": None},
        "days": {"days": fields.get("days", "")},
    }
    asked = {"scope": fields.get("scope"), **expiries.get(fields.get("expiry", ""), {})}
    changed = teams.change_user(user, id, read_request(asked, UserChange))
    return pages.redirect("/users", f"Changed the access of {changed.name}.")


@router.post("/users/{id}/remove")
def remove_user(user: TheUser, change: TheChange, id: ShortId) -> Response:
    user.require(Scope.MANAGE)
    if not change.is_confirmed:
        one = _find(_visible_users(user), id)
        tokens = accounts.list_tokens(user) if user.is_admin else accounts.own_tokens(user)
        ending = [token for token in tokens if (token.name, token.user) == (one.account, one.name)]
        return change.preview("remove_user", "/users", one=one, tokens=ending)
    remove = teams.remove_user if user.is_admin else teams.remove_own_user
    return forms.remove(
        "/users", lambda: f"Removed {remove(user, id).name}.", if_gone="That user is already gone."
    )


def _visible_users(user: User) -> list[AccountUser]:
    return teams.list_users(user) if user.is_admin else teams.own_users(user)


def _find(users: list[AccountUser], id: str) -> AccountUser:
    if (found := next((one for one in users if one.id == id), None)) is None:
        raise NotFoundError(f"there is no user {id}")
    return found


@router.get("/tokens")
def tokens(request: Request, user: TheUser, wanted: TheWanted) -> Response:
    found = accounts.list_tokens(user) if user.is_admin else accounts.own_tokens(user)
    signed_in_with = next((token.parent_id for token in found if token.current), None)
    page = listing.page_of(
        wanted,
        found,
        texts=lambda one: [one.id, one.name, one.user, one.label],
        filters={"origin": lambda one: one.origin, "scope": lambda one: one.scope},
        sorts={
            "holder": lambda one: (one.name.casefold(), (one.user or "").casefold()),
            "-made": lambda one: one.created_at,
            "expires": lambda one: one.expires_at,
        },
    )
    return pages.render(request, "tokens", tokens=page, signed_in_with=signed_in_with)


@router.post("/tokens/new")
def make_token(request: Request, user: TheUser, fields: TheFields) -> Response:
    """Show the token with no redirect: its secret must stay out of addresses and cookies."""
    wanted = read_request({**fields, "days": fields.get("days") or None}, TokenRequest)
    return pages.render(request, "token", made=teams.make_token(user, wanted))


@router.post("/tokens/end")
def end_token(user: TheUser, id: Annotated[ShortId, Form()]) -> Response:
    def end() -> str:
        ended = accounts.end_token(user, id) if user.is_admin else accounts.end_own_token(user, id)
        return f"Ended token {ended.id} of {ended.name}."

    return forms.remove("/tokens", end, if_gone=f"Token {id} is no longer among those below.")
