"""Manage an account's users, and make its invitations and tokens, without the admin."""

from msgspec import UNSET

from malkin_core.errors import ConflictError, ForbiddenError
from malkin_core.labels.names import clean_name
from malkin_core.wire import teams as wire
from malkin_core.wire.accounts import IssuedInvitation, OpenInvitation, Scope, TokenOrigin
from malkin_server.actions.accounts import cancel_into, issued
from malkin_server.actions.context import ShortId, User, admin_only, needs
from malkin_server.store import accounts, audit, identities, invitations, users


@needs(Scope.CLASSIFY)
def own_users(user: User) -> list[wire.AccountUser]:
    """The account's users. Whoever is not a manager sees only itself."""
    found = _described(user, user.id)
    return [one for one in found if one.current or user.may(Scope.MANAGE)]


@admin_only
def list_users(admin: User) -> list[wire.AccountUser]:
    """Every account's users."""
    return _described(admin, None)


def _described(user: User, account_id: int | None) -> list[wire.AccountUser]:
    rows = user.fetch(users.listed, account_id)
    return [users.describe(row, user.caller.user_id) for row in rows]


@needs(Scope.MANAGE)
def change_user(user: User, id: ShortId, request: wire.UserChange) -> wire.AccountUser:
    """Change a user's scope or expiry, with effect on all its tokens and sessions."""
    with user.write_access() as (connection, manager):
        old = users.get(connection, id, manager.id)
        scope = request.scope or Scope(old.scope)
        expires_at = old.expires_at if request.days is UNSET else manager.may_give(request.days)
        outlasts = accounts.earliest(expires_at, manager.expires_at) != expires_at
        gains_scope = not Scope(old.scope).includes(scope)
        if (outlasts and gains_scope) or (request.days is None and manager.expires_at):
            raise ForbiddenError("your own access expires, so what you give needs an expiry too")
        users.change(connection, old, scope, expires_at)
        was = users.describe(old, manager.user_id)
        now = users.describe(users.get(connection, id, manager.id), manager.user_id)
        if now != was:
            scopes = {"old_scope": was.scope, "scope": now.scope}
            expiries = {"old_expires_at": was.expires_at, "expires_at": now.expires_at}
            audit.record(connection, user.name, "change-user", user=now.name, **scopes, **expiries)
    return now


@needs(Scope.MANAGE)
def remove_own_user(user: User, id: ShortId) -> wire.AccountUser:
    """Remove a user with its tokens, sessions and open invitations. The samples stay."""
    return _remove(user, id, user.id)


@admin_only
def remove_user(admin: User, id: ShortId) -> wire.AccountUser:
    """Remove a user of any account, with its tokens, sessions and open invitations."""
    return _remove(admin, id, None)


def _remove(user: User, id: str, account_id: int | None) -> wire.AccountUser:
    with user.write_access() as (connection, manager):
        row = users.get(connection, id, account_id)
        users.remove(connection, row)
        facts = {"name": row.account, "user": row.name, "scope": row.scope}
        audit.record(connection, user.name, "remove-user", **facts)
    return users.describe(row, manager.user_id)


@needs(Scope.MANAGE)
def invite_user(user: User, request: wire.UserInvitationRequest) -> IssuedInvitation:
    """Invite a colleague or a machine. The account key is not in the answer: `owner` adds it."""
    with user.write_access() as (connection, manager):
        made, secret = invitations.invite_user(connection, manager, request)
        # Offered even if it is not handed on, or a user who is raised later could set its own.
        key_check = request.key_check
        is_foreign = key_check and not identities.offer_key(connection, manager, key_check)
        if is_foreign and made.scope.includes(Scope.UPLOAD):
            raise ConflictError(
                "this machine's key is not the account's, so it cannot hand it on: "
                "see `owner key --help`"
            )
        facts = {"user": made.user, "scope": made.scope, "id": made.id, "purpose": made.purpose}
        audit.record(
            connection, user.name, "invite-user", **facts, expires_at=made.access_expires_at
        )
    return issued(user, made, secret)


@needs(Scope.MANAGE)
def own_invitations(user: User) -> list[OpenInvitation]:
    """The invitations into the account that can still be used, the admin's included."""
    return user.fetch(invitations.still_open, user.name)


@needs(Scope.MANAGE)
def cancel_own_invitation(user: User, id: ShortId) -> OpenInvitation:
    """End one unused invitation into the account."""
    return cancel_into(user, id, user.name)


@needs(Scope.MANAGE)
def make_token(user: User, request: wire.TokenRequest) -> wire.IssuedToken:
    """Make a token for a pipeline. It belongs to the caller's user, and ends with that user."""
    label = clean_name(request.label, "a token's label")
    with user.write_access() as (connection, manager):
        secret = accounts.give_token(
            connection,
            manager.id,
            manager.user_id,
            TokenOrigin.MANAGER,
            label=label,
            scope=request.scope,
            expires_at=manager.may_give(request.days),
        )
        made_id = accounts.authenticate(connection, secret).token_id
        listed = accounts.list_tokens(connection, manager, everyones=False)
        [made] = [token for token in listed if token.id == made_id]
        facts = {"id": made.id, "label": label, "scope": made.scope, "expires_at": made.expires_at}
        audit.record(connection, user.name, "make-token", **facts)
    return wire.IssuedToken(**vars(made), token=secret)
