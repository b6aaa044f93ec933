"""Accounts and their tokens. Only the hash of a token is stored."""

import time
from dataclasses import dataclass

import sqlalchemy as sa

from malkin_core.errors import AuthenticationError, ConflictError, NotFoundError
from malkin_core.labels.names import name_key
from malkin_core.wire.accounts import SERVER_ACTOR, Account, Role, Scope, Token, TokenOrigin
from malkin_server import crypto
from malkin_server.store import portable
from malkin_server.store.database import read_row
from malkin_server.store.schema import accounts, invitations, tokens

LOCAL_ADMIN = "admin"
DEFAULT_QUOTA = 2_000_000
DEFAULT_RATE_LIMIT = 600_000
_INVALID_TOKEN = "the token is not valid, or has been revoked: ask the admin for a new invitation"


@dataclass(frozen=True)
class Caller:
    """Whoever presented a valid token. `rate_limit` is in tensors a minute."""

    id: int
    name: str
    role: Role
    rate_limit: int
    token_supersedes: bool = False
    is_session: bool = False
    token_id: str | None = None
    scope: Scope = Scope.MANAGE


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


def issue_token(
    connection: sa.Connection,
    account_id: int,
    origin: TokenOrigin = TokenOrigin.SERVER,
    parent_id: str | None = None,
    expires_at: float | None = None,
    token: str | None = None,
) -> str:
    """Give the account this token, or a random one, and return its secret."""
    token = token or crypto.random_token()
    connection.execute(tokens.delete().where(tokens.c.expires_at < time.time()))
    connection.execute(
        tokens.insert().values(
            hash=crypto.hash_secret(token),
            id=crypto.random_id(),
            account_id=account_id,
            origin=origin,
            parent_id=parent_id,
            supersedes=origin is TokenOrigin.ROTATION,
            created_at=time.time(),
            expires_at=expires_at,
        )
    )
    return token


def authenticate(connection: sa.Connection, token: str) -> Caller:
    row = connection.execute(
        sa.select(accounts, tokens.c.supersedes, tokens.c.origin, tokens.c.id.label("token_id"))
        .join(tokens)
        .where(tokens.c.hash == crypto.hash_secret(token), _unexpired())
    ).one_or_none()
    if row is None or row.revoked:
        raise AuthenticationError(_INVALID_TOKEN)
    is_session = row.origin == TokenOrigin.SESSION
    return Caller(
        row.id, row.name, Role(row.role), row.rate_limit, row.supersedes, is_session, row.token_id
    )


def require_token(connection: sa.Connection, caller: Caller) -> None:
    """Refuse a caller whose token has ended since it was looked up."""
    if not connection.scalar(sa.select(sa.exists().where(tokens.c.id == caller.token_id))):
        raise AuthenticationError(_INVALID_TOKEN)


def keep_only_token(connection: sa.Connection, caller: Caller) -> None:
    """On a rotated token's first use, end the account's other tokens."""
    this = tokens.c.id == caller.token_id
    first_use = tokens.update().where(this, tokens.c.supersedes)
    if connection.execute(first_use.values(supersedes=False, parent_id=None)).rowcount:
        connection.execute(tokens.delete().where(tokens.c.account_id == caller.id, ~this))


def list_tokens(connection: sa.Connection, caller: Caller, *, everyones: bool) -> list[Token]:
    query = sa.select(tokens, accounts.c.name).join(accounts).where(_unexpired())
    if not everyones:
        query = query.where(accounts.c.id == caller.id)
    query = query.order_by(accounts.c.key, tokens.c.created_at.nulls_first(), tokens.c.id)
    return [
        read_row(row, Token, current=row.id == caller.token_id) for row in connection.execute(query)
    ]


def end_token(connection: sa.Connection, caller: Caller, token_id: str, *, anyones: bool) -> Token:
    """End one token, with the sessions and the unused rotations that it began."""
    listed = list_tokens(connection, caller, everyones=anyones)
    token = next((token for token in listed if token.id == token_id), None)
    if token is None:
        raise NotFoundError(f"{'there is' if anyones else 'you have'} no token {token_id}")
    if token.name == LOCAL_ADMIN and token.parent_id is None:
        is_last = [t for t in listed if t.name == LOCAL_ADMIN and t.parent_id is None] == [token]
        if is_last or token.current:
            raise ConflictError(
                "`malkin admin` needs this token: replace it with `malkin admin token --rotate`"
            )
    begun_by_it = tokens.c.parent_id == token_id
    connection.execute(tokens.delete().where((tokens.c.id == token_id) | begun_by_it))
    return token


def end_session(connection: sa.Connection, caller: Caller) -> None:
    connection.execute(tokens.delete().where(tokens.c.id == caller.token_id))


def end_all_tokens(connection: sa.Connection, account_id: int) -> None:
    connection.execute(tokens.delete().where(tokens.c.account_id == account_id))


def revoke(connection: sa.Connection, name: str) -> None:
    """End every token and open invitation of that name."""
    key = name_key(name)
    if key == LOCAL_ADMIN:
        raise ConflictError("the local admin cannot be revoked: rotate its token instead")
    unused = connection.execute(sa.select(invitations).where(invitations.c.used_at.is_(None)))
    hashes = [row.hash for row in unused if name_key(row.name) == key]
    connection.execute(invitations.delete().where(invitations.c.hash.in_(hashes)))
    if not hashes or connection.scalar(accounts.select().filter_by(key=key)) is not None:
        account = named(connection, name)
        end_all_tokens(connection, account.id)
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


def _unexpired() -> sa.ColumnElement[bool]:
    return tokens.c.expires_at.is_(None) | (tokens.c.expires_at >= time.time())
