"""Join, sign in, and manage accounts, invitations and tokens. Read the audit log."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Annotated

from pydantic import Field

from malkin_core.errors import AuthenticationError, ConflictError
from malkin_core.labels.names import clean_name, name_key
from malkin_core.wire import accounts as wire
from malkin_core.wire.accounts import Scope
from malkin_server.actions.context import (
    AuditNumber,
    PageSize,
    Server,
    ShortId,
    User,
    admin_only,
    needs,
)
from malkin_server.store import accounts, audit, identities, invitations, samples, users
from malkin_server.store.database import iso_time

LOCAL_ADMIN = accounts.LOCAL_ADMIN
SESSION_SECONDS = 8 * 3600

Text = Annotated[str | None, Field(max_length=200, description="To look for in the details")]
Moment = Annotated[datetime | None, Field(description="A date or a time, by default in UTC")]


def join(server: Server, request: wire.JoinRequest, retry_key: str | None) -> wire.Grant:
    with _refusals_logged(server, "refuse-join"), server.database.write() as connection:
        caller, token, by_manager = invitations.redeem(connection, request.secret, retry_key)
        key_check = request.key_check if caller.scope.includes(Scope.UPLOAD) else None
        if key_check and not identities.offer_key(connection, caller, key_check):
            raise ConflictError(
                "the key in this invitation is not the account's, which may have been replaced "
                "since: ask for a new invitation"
            )
    server.access.forget()
    return wire.Grant(caller.name, caller.role, token, by_manager)


def sign_in(server: Server, token: str) -> str:
    """Trade a token for a console session: a short-lived token of its scope that ends with it."""
    with _refusals_logged(server, "refuse-sign-in"):
        caller = server.access.look_up(token)
        if caller.is_session:
            raise AuthenticationError("a session cannot start another: sign in with your token")
    server.access.admit(caller)
    with User(server, caller, Scope.CLASSIFY).write_access() as (connection, caller):
        audit.record(connection, caller.name, "sign-in", token=caller.token_id)
        expires_at = time.time() + SESSION_SECONDS
        return accounts.derive_token(connection, caller, wire.TokenOrigin.SESSION, expires_at)


@contextmanager
def _refusals_logged(server: Server, action: str) -> Iterator[None]:
    try:
        yield
    except AuthenticationError as error:
        # Past the limit, a stranger does not even make the writers wait.
        with server.database.read() as connection:
            has_room = audit.room_for_refusals(connection, action)
        if has_room:
            with server.database.write() as connection:
                audit.record_refusal(connection, action, str(error))
        raise


@needs(Scope.CLASSIFY)
def sign_out(user: User) -> None:
    with user.write(then=user.server.access.forget) as connection:
        accounts.end_session(connection, user.caller)
        audit.record(connection, user.name, "sign-out", token=user.caller.parent_id)


@needs(Scope.CLASSIFY)
def get_account(user: User) -> wire.OwnAccount:
    """The account's limits, and the user, scope and expiry of the caller's token."""
    caller, [account] = user.caller, user.fetch(accounts.describe, user.id)
    expires_at = iso_time(caller.expires_at) if caller.expires_at else None
    return wire.OwnAccount(
        **vars(account), user=caller.user, scope=caller.scope, expires_at=expires_at
    )


@needs(Scope.CLASSIFY)
def rotate_token(user: User) -> wire.Grant:
    """Issue a token with the same scope and expiry. Its first use ends this one, and no other."""
    with user.write_access() as (connection, caller):
        new = accounts.derive_token(connection, caller, wire.TokenOrigin.ROTATION)
        new_id = accounts.authenticate(connection, new).token_id
        audit.record(connection, user.name, "rotate-token", old_id=caller.token_id, id=new_id)
    return wire.Grant(user.name, caller.role, new)


@needs(Scope.CLASSIFY)
def own_tokens(user: User) -> list[wire.Token]:
    """Tokens and console sessions, without their secrets: a manager's account's, or one's own."""
    return user.fetch(accounts.list_tokens, user.caller, everyones=False)


@needs(Scope.CLASSIFY)
def end_own_token(user: User, id: ShortId) -> wire.Token:
    """End one of the tokens that the caller sees, and the console sessions that it began."""
    return _end_token(user, id, anyones=False)


@admin_only
def list_tokens(admin: User) -> list[wire.Token]:
    """Every account's tokens and console sessions, without their secrets."""
    return admin.fetch(accounts.list_tokens, admin.caller, everyones=True)


@admin_only
def end_token(admin: User, id: ShortId) -> wire.Token:
    """End one token of any account, and the console sessions that it began."""
    return _end_token(admin, id, anyones=True)


def _end_token(user: User, id: str, *, anyones: bool) -> wire.Token:
    with user.write_access() as (connection, caller):
        ended = accounts.end_token(connection, caller, id, anyones=anyones)
        audit.record(connection, user.name, "end-token", name=ended.name, user=ended.user, id=id)
    return ended


@admin_only
def invite(admin: User, request: wire.InvitationRequest) -> wire.IssuedInvitation:
    """Invite a newcomer or, by an existing account's exact name, let a manager into that."""
    with admin.write_access() as (connection, caller):
        made, secret = invitations.invite(connection, caller, request)
        facts = {"name": made.name, "role": made.role, "id": made.id, "purpose": made.purpose}
        audit.record(connection, admin.name, "invite", **facts, user=made.user)
    return issued(admin, made, secret)


def issued(user: User, made: wire.OpenInvitation, secret: str) -> wire.IssuedInvitation:
    """Add the line that `owner join` takes."""
    url, ca_pem = user.server.identity.url, user.server.identity.ca_pem
    invitation = wire.Invitation(url, wire.fingerprint(ca_pem) if ca_pem else "", made.name, secret)
    return wire.IssuedInvitation(**vars(made), invitation=str(invitation))


@admin_only
def open_invitations(admin: User) -> list[wire.OpenInvitation]:
    return admin.fetch(invitations.still_open)


@admin_only
def cancel_invitation(admin: User, id: ShortId) -> wire.OpenInvitation:
    """End one unused invitation. An account of that name stays as it is."""
    return cancel_into(admin, id, None)


def cancel_into(user: User, id: str, account: str | None) -> wire.OpenInvitation:
    """End an invitation into this account, or with None into any."""
    if account != user.name:
        user.require_admin()
    with user.write() as connection:
        ended = invitations.cancel(connection, id, account)
        facts = {"name": ended.name, "user": ended.user, "id": id}
        audit.record(connection, user.name, "cancel-invitation", **facts)
    return ended


@admin_only
def list_owners(admin: User) -> list[wire.Account]:
    return admin.fetch(accounts.describe)


@admin_only
def set_limits(admin: User, request: wire.AccountLimits) -> None:
    asked = {"quota": request.quota, "rate_limit": request.rate_limit}
    limits = {name: limit for name, limit in asked.items() if limit is not None}
    with admin.write(then=admin.server.access.forget) as connection:
        account = accounts.named(connection, request.name)
        if limits:
            [was] = accounts.describe(connection, account.id)
            old = {f"old_{name}": getattr(was, name) for name in limits}
            accounts.set_limits(connection, account.id, limits)
            audit.record(connection, admin.name, "set-limits", name=account.name, **old, **limits)


@admin_only
def revoke(admin: User, request: wire.Revocation) -> None:
    """End an account's users, tokens and open invitations."""
    with admin.write(then=admin.server.access.forget) as connection:
        accounts.revoke(connection, request.name)
        audit.record(connection, admin.name, "revoke", name=request.name)
        if request.withdraw:
            samples.withdraw(connection, admin.name, accounts.named(connection, request.name), None)


@admin_only
def audit_log(
    admin: User,
    limit: PageSize = 100,
    before: AuditNumber | None = None,
    actor: str | None = None,
    user: str | None = None,
    action: str | None = None,
    text: Text = None,
    since: Moment = None,
    until: Moment = None,
) -> list[wire.AuditEntry]:
    """One page of the entries that match, newest first. `until` itself is left out."""
    given = {"an actor": actor, "a user name": user, "an action": action}
    actor, user, action = (name and clean_name(name, what) for what, name in given.items())
    with admin.read() as connection:
        actor = actor and _as_spelt(actor, [one.name for one in accounts.describe(connection)])
        user = user and _as_spelt(user, [one.name for one in users.listed(connection, None)])
        search = audit.Search(actor, user, action, text, _seconds(since), _seconds(until))
        return audit.entries(connection, before, limit, search)


def _as_spelt(name: str, known: list[str]) -> str:
    """Return the known name that differs from this one only by case, unless it is known itself."""
    alike = (one for one in known if name_key(one) == name_key(name))
    return name if name in known else next(alike, name)


def _seconds(moment: datetime | None) -> float | None:
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() if moment else None
