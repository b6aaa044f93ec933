"""An account's users. Every account keeps one manager whose access does not expire."""

import time
from typing import Any

import sqlalchemy as sa

from malkin_core.errors import ConflictError, NotFoundError
from malkin_core.labels.names import name_key
from malkin_core.wire.accounts import Scope
from malkin_core.wire.teams import AccountUser
from malkin_server import crypto
from malkin_server.store.database import read_row
from malkin_server.store.schema import accounts, invitations, tokens, users

MAX_USERS = 200

Row = sa.Row[Any]


def loose_key(name: str) -> str:
    """Return the name without case or spaces, under which look-alike names are equal."""
    return name_key(name).replace(" ", "")


def named(connection: sa.Connection, account_id: int, name: str) -> Row | None:
    query = users.select().filter_by(account_id=account_id, key=loose_key(name))
    return connection.execute(query).one_or_none()


def names(connection: sa.Connection, account_id: int) -> list[str]:
    query = sa.select(users.c.name).filter_by(account_id=account_id).order_by(users.c.key)
    return list(connection.scalars(query))


def get(connection: sa.Connection, user_id: str, account_id: int | None) -> Row:
    """Return a user of this account, or with None of any."""
    user = connection.execute(_with_accounts(account_id).where(users.c.id == user_id)).first()
    if user is None:
        raise NotFoundError(f"there is no user {user_id}")
    return user


def listed(connection: sa.Connection, account_id: int | None) -> list[Row]:
    return list(
        connection.execute(_with_accounts(account_id).order_by(accounts.c.key, users.c.key))
    )


def describe(user: Row, callers_id: str | None) -> AccountUser:
    return read_row(user, AccountUser, current=user.id == callers_id)


def require_room(connection: sa.Connection, account_id: int) -> None:
    if len(names(connection, account_id)) >= MAX_USERS:
        raise ConflictError(f"an account has at most {MAX_USERS} users: remove one first")


def add(
    connection: sa.Connection,
    account_id: int,
    name: str,
    scope: Scope = Scope.MANAGE,
    expires_at: float | None = None,
    invited_by: str | None = None,
) -> Row:
    require_room(connection, account_id)
    values = {
        "id": crypto.random_id(),
        "account_id": account_id,
        "key": loose_key(name),
        "name": name,
        "scope": scope,
        "invited_by": invited_by,
        "created_at": time.time(),
        "expires_at": expires_at,
    }
    return connection.execute(users.insert().returning(users), values).one()


def change(connection: sa.Connection, user: Row, scope: Scope, expires_at: float | None) -> None:
    """Set a user's scope and expiry, which bound all its tokens at once."""
    if not (scope is Scope.MANAGE and expires_at is None):
        _require_another_manager(connection, user)
        # They may give more than the user now has.
        _cancel_invitations(connection, invitations.c.inviter_id == user.id)
    connection.execute(
        users.update().filter_by(id=user.id).values(scope=scope, expires_at=expires_at)
    )


def end_tokens(connection: sa.Connection, user: Row) -> None:
    """End a user's tokens and sessions, and the open invitations that it made."""
    connection.execute(tokens.delete().filter_by(user_id=user.id))
    _cancel_invitations(connection, invitations.c.inviter_id == user.id)


def remove(connection: sa.Connection, user: Row) -> None:
    _require_another_manager(connection, user)
    _delete(connection, user)


def remove_all(connection: sa.Connection, account_id: int) -> None:
    for user in listed(connection, account_id):
        _delete(connection, user)


def _delete(connection: sa.Connection, user: Row) -> None:
    """Delete a user from `get` or `listed`, with all that would let it back in."""
    end_tokens(connection, user)
    to_account = connection.execute(invitations.select().filter_by(name=user.account))
    to_user = [row.id for row in to_account if loose_key(row.user) == user.key]
    _cancel_invitations(connection, invitations.c.id.in_(to_user))
    connection.execute(users.delete().filter_by(id=user.id))


def _cancel_invitations(connection: sa.Connection, which: sa.ColumnElement[bool]) -> None:
    connection.execute(invitations.delete().where(which, invitations.c.used_at.is_(None)))


def _require_another_manager(connection: sa.Connection, user: Row) -> None:
    lasting = sa.select(users.c.id).filter_by(
        account_id=user.account_id, scope=Scope.MANAGE, expires_at=None
    )
    if connection.scalars(lasting).all() == [user.id]:
        raise ConflictError(
            f"{user.name!r} is the account's last manager without an expiry: make another first"
        )


def _with_accounts(account_id: int | None) -> sa.Select[Any]:
    query = sa.select(users, accounts.c.name.label("account")).join(accounts)
    return query if account_id is None else query.where(accounts.c.id == account_id)
