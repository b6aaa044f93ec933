"""Invitations. Each is used once, to make an account or a user, or to get a user a token."""

import time
from contextlib import suppress
from typing import Any

import sqlalchemy as sa

from malkin_core.errors import (
    AuthenticationError,
    ConflictError,
    ForbiddenError,
    InputError,
    NotFoundError,
)
from malkin_core.labels.names import clean_name, name_key
from malkin_core.wire.accounts import (
    SERVER_ACTOR,
    InvitationRequest,
    OpenInvitation,
    Purpose,
    Role,
    Scope,
    TokenOrigin,
)
from malkin_core.wire.teams import UserInvitationRequest
from malkin_server import crypto
from malkin_server.store import accounts, audit, schema, users
from malkin_server.store.accounts import Caller
from malkin_server.store.database import read_row
from malkin_server.store.schema import invitations
from malkin_server.store.users import loose_key

# Of those that an account's managers have made.
MAX_OPEN = 100

_EFFECTS = {
    Purpose.NEW_ACCOUNT: "Makes a new account.",
    Purpose.NEW_USER: "Adds the user {user} to the existing account, with the scope {scope}.",
    Purpose.REPLACE_TOKENS: (
        "Lets the user {user} back into the existing account, with the scope {scope}, "
        "and ends all its earlier tokens."
    ),
    Purpose.ADD_MACHINE: (
        "Opens the existing account to the user {user} on one more machine, with the scope "
        "{scope}. Its tokens stay."
    ),
}
_ASK_AGAIN = "ask whoever invited you for a new one"


def invite(
    connection: sa.Connection, admin: Caller, request: InvitationRequest
) -> tuple[OpenInvitation, str]:
    """Invite an account's manager, as an admin. Return the invitation and its secret."""
    name, role = clean_name(request.name, "an account name"), request.role
    if name_key(name) == SERVER_ACTOR:
        raise ConflictError(f"the name {name!r} stands for the server in the audit log")
    _refuse_local_admin(name)
    if role is Role.ADMIN and admin.expires_at is not None:
        raise ForbiddenError("your own access expires, so you cannot invite an admin")
    alike = {row.name: row for row in _accounts_like(connection, name)}
    account = alike.get(request.name)
    if account is None and alike:
        raise ConflictError(
            f"{request.name!r} differs from the account {min(alike)!r} only by case or spacing: "
            "give a newcomer another name, or write that name exactly to let its holder back in"
        )
    if account is None and request.add_machine:
        raise NotFoundError(f"there is no account named {name!r} to add a machine to")
    if account is not None and account.role != role:
        raise ConflictError(f"{name!r} already has the role {account.role}")

    user = clean_name(request.user, "a user name") if request.user else None
    purpose = Purpose.NEW_ACCOUNT
    if account is not None:
        known = users.names(connection, account.id)
        user = user or _obvious_user(name, known)
        purpose = Purpose.ADD_MACHINE if request.add_machine else Purpose.REPLACE_TOKENS
        if known and not users.named(connection, account.id, user):
            if request.add_machine:
                raise NotFoundError(f"{name!r} has no user named {user!r} to add a machine to")
            purpose = Purpose.NEW_USER
    terms = {"name": name, "role": role, "user": user or name, "scope": Scope.MANAGE}
    return _issue(connection, admin, request.days, purpose=purpose, invited_by=admin.name, **terms)


def invite_user(
    connection: sa.Connection, manager: Caller, request: UserInvitationRequest
) -> tuple[OpenInvitation, str]:
    """Invite somebody into the manager's own account. Return the invitation and its secret."""
    _refuse_local_admin(manager.name)
    name = clean_name(request.name, "a user name")
    user = users.named(connection, manager.id, name)
    purpose = _purpose(request, user)
    if user is None:
        users.require_room(connection, manager.id)
    unused = invitations.c.by_manager, invitations.c.name == manager.name, _unused()
    connection.execute(invitations.delete().where(*unused, invitations.c.expires_at < time.time()))
    if len(connection.scalars(sa.select(invitations.c.id).where(*unused)).all()) >= MAX_OPEN:
        raise ConflictError(f"an account has at most {MAX_OPEN} open invitations: cancel one first")
    return _issue(
        connection,
        manager,
        request.valid_days,
        name=manager.name,
        role=manager.role,
        user=user.name if user else name,
        scope=user.scope if user else request.scope or Scope.UPLOAD,
        purpose=purpose,
        invited_by=manager.user,
        by_manager=True,
        access_expires_at=manager.may_give(request.days),
    )


def redeem(
    connection: sa.Connection, secret: str, retry_key: str | None
) -> tuple[Caller, str, bool]:
    """Use up an invitation. Return the user, a token for it, and whether a manager invited it.

    The same `retry_key` gets the same token again, for as long as that token lasts.
    """
    this = invitations.c.hash == crypto.hash_secret(secret)
    invitation = connection.execute(sa.select(invitations).where(this)).one_or_none()
    if invitation is None:
        raise AuthenticationError(
            f"this server has no such invitation, or it was cancelled: {_ASK_AGAIN}"
        )
    token = crypto.token_for_invitation(secret, retry_key)
    if invitation.used_at is not None:
        with suppress(AuthenticationError):
            return accounts.authenticate(connection, token), token, invitation.by_manager
        raise AuthenticationError(f"this invitation has already been used: {_ASK_AGAIN}")
    if invitation.expires_at < time.time():
        raise AuthenticationError(f"this invitation has expired: {_ASK_AGAIN}")
    if taken := _taken_name(connection, invitation):
        raise AuthenticationError(
            f"this invitation was for a newcomer, but {taken!r} has joined since: {_ASK_AGAIN}"
        )

    connection.execute(invitations.update().where(this).values(used_at=time.time()))
    caller = _admit(connection, invitation, token)
    audit.attribute(connection, caller.name, caller.user, None)
    facts = {"invitation": invitation.id, "token": caller.token_id, "scope": caller.scope}
    audit.record(connection, caller.name, "join", **facts)
    return caller, token, invitation.by_manager


def still_open(connection: sa.Connection, account: str | None = None) -> list[OpenInvitation]:
    """Return the invitations that would work now, the first to expire first."""
    query = sa.select(invitations).where(_unused(), invitations.c.expires_at > time.time())
    rows = connection.execute(query.where(_into(account)).order_by(invitations.c.expires_at))
    return [_describe(row) for row in rows.all() if not _taken_name(connection, row)]


def cancel(
    connection: sa.Connection, invitation_id: str, account: str | None = None
) -> OpenInvitation:
    """End one unused invitation, and nothing else."""
    this = invitations.c.id == invitation_id
    row = connection.execute(sa.select(invitations).where(this, _into(account))).one_or_none()
    if row is None:
        raise NotFoundError(f"there is no invitation {invitation_id}")
    if row.used_at is not None:
        raise ConflictError(
            f"invitation {row.id} has already been used: end the token that {row.user!r} got "
            "for it, which the `tokens` command lists"
        )
    connection.execute(invitations.delete().where(this))
    return _describe(row)


def _issue(
    connection: sa.Connection, inviter: Caller, days: float, **terms: object
) -> tuple[OpenInvitation, str]:
    secret = crypto.random_invitation_secret()
    values = {
        "hash": crypto.hash_secret(secret),
        "id": crypto.random_id(),
        "inviter_id": inviter.user_id,
        # It is no use once the access that it gives has expired.
        "expires_at": accounts.earliest(inviter.may_give(days), terms.get("access_expires_at")),
    }
    row = connection.execute(invitations.insert().returning(invitations), values | terms).one()
    return _describe(row), secret


def _admit(connection: sa.Connection, invitation: Any, token: str) -> Caller:
    """Make or find the invitation's account and user, and give the user this token."""
    account = accounts.open_account(connection, invitation.name, Role(invitation.role))
    scope, expires_at = Scope(invitation.scope), invitation.access_expires_at
    user = users.named(connection, account.id, invitation.user)
    if user is None:
        user = users.add(
            connection, account.id, invitation.user, scope, expires_at, invitation.invited_by
        )
        expires_at = None  # The user's expiry bounds the token, and can be moved.
    elif not invitation.by_manager:
        users.change(connection, user, scope, None)
    if invitation.purpose == Purpose.REPLACE_TOKENS:
        users.end_tokens(connection, user)
    origin = TokenOrigin.INVITATION
    accounts.give_token(connection, account.id, user.id, origin, token, expires_at=expires_at)
    return accounts.authenticate(connection, token)


def _purpose(request: UserInvitationRequest, user: users.Row | None) -> Purpose:
    """Only an explicit wish leads to an existing user, since two colleagues may share a name."""
    if request.add_machine and request.replace_tokens:
        raise InputError("give only one of --add-machine and --replace-tokens")
    if not (request.add_machine or request.replace_tokens):
        if user is None:
            return Purpose.NEW_USER
        raise ConflictError(
            f"the account already has the user {user.name!r}: give a newcomer another name, or "
            "invite that user with --add-machine or --replace-tokens"
        )
    if user is None:
        raise NotFoundError(f"the account has no user named {request.name!r}")
    if request.scope not in (None, user.scope):
        raise ConflictError(f"{user.name!r} has the scope {user.scope}: see `owner change-user`")
    if user.expires_at and user.expires_at < time.time():
        raise ConflictError(f"the access of {user.name!r} has expired: see `owner change-user`")
    return Purpose.ADD_MACHINE if request.add_machine else Purpose.REPLACE_TOKENS


def _obvious_user(account: str, known: list[str]) -> str:
    """Return whom the admin means by an account's name alone."""
    if len(known) == 1:
        return known[0]
    if known and account not in known:
        raise ConflictError(
            f"{account!r} has several users: name one with --user (see `malkin admin users`)"
        )
    return account


def _taken_name(connection: sa.Connection, invitation: Any) -> str | None:
    """Return the name that a newcomer was invited under, if somebody has taken it since."""
    if invitation.purpose == Purpose.NEW_ACCOUNT:
        return invitation.name if _accounts_like(connection, invitation.name) else None
    if invitation.purpose == Purpose.NEW_USER:
        account = accounts.named(connection, invitation.name)
        return invitation.user if users.named(connection, account.id, invitation.user) else None
    return None


def _refuse_local_admin(name: str) -> None:
    if loose_key(name) == accounts.LOCAL_ADMIN:
        raise ConflictError(
            f"{name!r} is the local admin, which cannot be invited: give the new admin a name of "
            "its own, with `--role admin`"
        )


def _describe(row: Any) -> OpenInvitation:
    effect = _EFFECTS[row.purpose].format(user=row.user, scope=row.scope)
    return read_row(row, OpenInvitation, effect=effect)


def _unused() -> sa.ColumnElement[bool]:
    return invitations.c.used_at.is_(None)


def _into(account: str | None) -> sa.ColumnElement[bool]:
    return sa.true() if account is None else invitations.c.name == account


def _accounts_like(connection: sa.Connection, name: str) -> list[Any]:
    is_alike = sa.func.replace(schema.accounts.c.key, " ", "") == loose_key(name)
    return list(connection.execute(schema.accounts.select().where(is_alike)))
