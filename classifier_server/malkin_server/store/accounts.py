"""Accounts and their tokens. Only the hash of a token is stored."""

import time
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from malkin_core.errors import AuthenticationError, ConflictError, NotFoundError
from malkin_core.labels.names import name_key
from malkin_core.wire.accounts import SERVER_ACTOR, Account, Role, Scope, Token, TokenOrigin
from malkin_server import crypto
from malkin_server.store import portable, schema, users
from malkin_server.store.database import iso_time, read_row
from malkin_server.store.schema import accounts, invitations, tokens

LOCAL_ADMIN = "admin"
DEFAULT_QUOTA = 2_000_000
DEFAULT_RATE_LIMIT = 600_000
MAX_TOKENS_A_USER = 50
# Of one token's sessions, and of its unused rotations, only the newest are kept.
MAX_BEGUN_BY_A_TOKEN = 20
_ASK_AGAIN = "ask a manager of your account, or the admin, for a new invitation"


@dataclass(frozen=True)
class Caller:
    """Whoever presented a valid token. `id`, `name`, `role` and `rate_limit` are the account's.

    `rate_limit` is in tensors a minute. `scope` and `expires_at` are the lesser of the user's and
    the token's. In a session they are those of `parent_id`, the token that began it.
    """

    id: int
    name: str
    role: Role
    rate_limit: int
    token_supersedes: bool = False
    is_session: bool = False
    token_id: str | None = None
    scope: Scope = Scope.MANAGE
    expires_at: float | None = None
    parent_id: str | None = None
    label: str | None = None
    user_id: str | None = None
    user: str | None = None

    def may_give(self, days: float | None) -> float | None:
        """Return when access for so many days, or for ever, ends: never after the caller's own."""
        return earliest(days and time.time() + days * 86400, self.expires_at)


def earliest(*times: Any) -> float | None:
    """Return the first of some expiries, of which None means never."""
    return min((at for at in times if at is not None), default=None)


def open_account(connection: sa.Connection, name: str, role: Role) -> Caller:
    """Create the account, or reinstate it."""
    this = accounts.c.key == name_key(name)
    if not connection.execute(accounts.update().where(this).values(revoked=False)).rowcount:
        connection.execute(
            accounts.insert().values(
                key=name_key(name),
                name=name,
                role=role,
                samples=0,
                quota=DEFAULT_QUOTA,
                rate_limit=DEFAULT_RATE_LIMIT,
                revoked=False,
                created_at=time.time(),
            )
        )
    return named(connection, name)


def issue_token(connection: sa.Connection, account_id: int) -> str:
    """Return a new token of the user that bears the account's name, who is made if need be."""
    name = describe(connection, account_id)[0].name
    user = users.named(connection, account_id, name) or users.add(connection, account_id, name)
    return give_token(connection, account_id, user.id, TokenOrigin.SERVER)


def give_token(
    connection: sa.Connection,
    account_id: int,
    user_id: str | None,
    origin: TokenOrigin,
    token: str | None = None,
    **terms: object,
) -> str:
    """Give the user this token, or a random one, and return its secret. `terms` are columns."""
    token = token or crypto.random_token()
    connection.execute(tokens.delete().where(tokens.c.expires_at < time.time()))
    if origin in (TokenOrigin.INVITATION, TokenOrigin.MANAGER):
        held = connection.scalars(sa.select(tokens.c.id).filter_by(user_id=user_id, parent_id=None))
        if len(held.all()) >= MAX_TOKENS_A_USER:
            raise ConflictError(f"a user has at most {MAX_TOKENS_A_USER} tokens: end one first")
    connection.execute(
        tokens.insert().values(
            hash=crypto.hash_secret(token),
            id=crypto.random_id(),
            account_id=account_id,
            user_id=user_id,
            origin=origin,
            supersedes=origin is TokenOrigin.ROTATION,
            created_at=time.time(),
            **terms,
        )
    )
    return token


def derive_token(
    connection: sa.Connection, caller: Caller, origin: TokenOrigin, expires_at: float | None = None
) -> str:
    """Begin a session or a rotation, with no more scope or time than the caller's token has."""
    parent = connection.execute(tokens.select().filter_by(id=caller.token_id)).one()
    begun = sa.select(tokens.c.id).filter_by(user_id=caller.user_id, parent_id=parent.id)
    begun = begun.filter_by(origin=origin).order_by(tokens.c.created_at.desc())
    oldest = connection.scalars(begun.offset(MAX_BEGUN_BY_A_TOKEN - 1)).all()
    connection.execute(tokens.delete().where(tokens.c.id.in_(oldest)))
    terms = {"parent_id": parent.id, "label": parent.label, "scope": parent.scope}
    expires_at = earliest(parent.expires_at, expires_at)
    return give_token(connection, caller.id, caller.user_id, origin, expires_at=expires_at, **terms)


def authenticate(connection: sa.Connection, token: str) -> Caller:
    return _caller(connection, tokens.c.hash == crypto.hash_secret(token))


def look_up_again(connection: sa.Connection, caller: Caller) -> Caller:
    """Return the caller as it is now, or refuse it if its token has ended meanwhile."""
    return _caller(connection, tokens.c.id == caller.token_id)


_parents = tokens.alias("parents")
_TOKENS = (
    sa.select(
        tokens,
        *accounts.c["name", "role", "rate_limit", "revoked"],
        schema.users.c.name.label("user"),
        schema.users.c.scope.label("user_scope"),
        schema.users.c.expires_at.label("user_expires_at"),
        _parents.c.expires_at.label("parent_expires_at"),
    )
    .join_from(tokens, accounts)
    .join(schema.users, schema.users.c.id == tokens.c.user_id)
    .outerjoin(_parents, _parents.c.id == tokens.c.parent_id)
)


def _caller(connection: sa.Connection, which: sa.ColumnElement[bool]) -> Caller:
    row = connection.execute(_TOKENS.where(which)).one_or_none()
    if row is None or row.revoked:
        raise AuthenticationError(
            f"the token is not valid, has expired or has been revoked: {_ASK_AGAIN}"
        )
    if (end := _expiry(row)) and end < time.time():
        raise AuthenticationError(
            f"the token of {row.user!r} at {row.name!r} expired at {iso_time(end)}: {_ASK_AGAIN}"
        )
    is_session = row.origin == TokenOrigin.SESSION
    return Caller(
        row.account_id,
        row.name,
        Role(row.role),
        row.rate_limit,
        token_supersedes=row.supersedes,
        is_session=is_session,
        token_id=row.id,
        scope=_scope(row),
        expires_at=earliest(row.parent_expires_at, row.user_expires_at) if is_session else end,
        parent_id=row.parent_id,
        label=row.label,
        user_id=row.user_id,
        user=row.user,
    )


def _scope(row: Any) -> Scope:
    users_scope = Scope(row.user_scope)
    return Scope(row.scope) if row.scope and users_scope.includes(row.scope) else users_scope


def _expiry(row: Any) -> float | None:
    return earliest(row.expires_at, row.user_expires_at)


def complete_rotation(connection: sa.Connection, caller: Caller) -> None:
    """On a rotated token's first use, end the token before it, and all that that one began."""
    first_use = tokens.update().filter_by(id=caller.token_id, supersedes=True)
    if connection.execute(first_use.values(supersedes=False, parent_id=None)).rowcount:
        # Release 0.1.0 did not record which token a rotation came from.
        unknown = sa.select(tokens.c.id).filter_by(user_id=caller.user_id, origin="upgrade")
        before = [caller.parent_id] if caller.parent_id else connection.scalars(unknown).all()
        _end(connection, [token_id for token_id in before if token_id != caller.token_id])


def list_tokens(connection: sa.Connection, caller: Caller, *, everyones: bool) -> list[Token]:
    """A manager sees its account's tokens, any other user its own, and a pipeline only itself."""
    query = _TOKENS if everyones else _TOKENS.where(accounts.c.id == caller.id)
    if caller.scope is not Scope.MANAGE:
        own = _with_begun([caller.parent_id or caller.token_id])
        query = query.where(own if caller.label else tokens.c.user_id == caller.user_id)
    found = []
    order = accounts.c.key, tokens.c.created_at.nulls_first(), tokens.c.id
    for row in connection.execute(query.order_by(*order)):
        # The tokens of an expired user are listed, since they work again if its expiry is moved.
        if row.expires_at is None or row.expires_at >= time.time():
            end = _expiry(row)
            bounds = {"scope": _scope(row), "expires_at": end and iso_time(end)}
            found.append(read_row(row, Token, current=row.id == caller.token_id, **bounds))
    return found


def end_token(connection: sa.Connection, caller: Caller, token_id: str, *, anyones: bool) -> Token:
    """End one token, with the sessions and the unused rotations that it began."""
    listed = list_tokens(connection, caller, everyones=anyones)
    token = next((token for token in listed if token.id == token_id), None)
    if token is None:
        raise NotFoundError(f"{'there is' if anyones else 'you have'} no token {token_id}")
    local = [t for t in listed if t.name == LOCAL_ADMIN and not (t.parent_id or t.label)]
    if token in local and (token.current or local == [token]):
        raise ConflictError(
            "`malkin admin` needs this token: replace it with `malkin admin token --rotate`"
        )
    _end(connection, [token_id])
    return token


def end_session(connection: sa.Connection, caller: Caller) -> None:
    _end(connection, [caller.token_id])


def _end(connection: sa.Connection, token_ids: list[str | None]) -> None:
    connection.execute(tokens.delete().where(_with_begun(token_ids)))


def _with_begun(token_ids: list[str | None]) -> sa.ColumnElement[bool]:
    return tokens.c.id.in_(token_ids) | tokens.c.parent_id.in_(token_ids)


def revoke(connection: sa.Connection, name: str) -> None:
    """End every user, token and open invitation of that name."""
    key = name_key(name)
    if key == LOCAL_ADMIN:
        raise ConflictError("the local admin cannot be revoked: rotate its token instead")
    unused = connection.execute(sa.select(invitations).where(invitations.c.used_at.is_(None)))
    hashes = [row.hash for row in unused if name_key(row.name) == key]
    connection.execute(invitations.delete().where(invitations.c.hash.in_(hashes)))
    if not hashes or connection.scalar(accounts.select().filter_by(key=key)) is not None:
        account = named(connection, name)
        users.remove_all(connection, account.id)
        connection.execute(accounts.update().where(accounts.c.key == key).values(revoked=True))
        # Its holder could no longer take the consent back.
        portable.choose(connection, SERVER_ACTOR, account.id, on=False)


def set_limits(connection: sa.Connection, account_id: int, limits: dict[str, int]) -> None:
    connection.execute(accounts.update().where(accounts.c.id == account_id).values(limits))


def named(connection: sa.Connection, name: str) -> Caller:
    row = connection.execute(accounts.select().filter_by(key=name_key(name))).one_or_none()
    if row is None:
        raise NotFoundError(f"there is no account named {name!r}")
    return Caller(row.id, row.name, Role(row.role), row.rate_limit)


def describe(connection: sa.Connection, account_id: int | None = None) -> list[Account]:
    query = sa.select(accounts).order_by(accounts.c.key)
    if account_id is not None:
        query = query.where(accounts.c.id == account_id)
    return [read_row(row, Account) for row in connection.execute(query)]
