"""What every action works with: the server, the user, and the checks of scope and role.

An action says who may call it with `@needs(Scope.CLASSIFY)`, `@needs(Scope.UPLOAD)`,
`@needs(Scope.MANAGE)` or `@admin_only`. One that says nothing is closed to all but managers.
"""

import asyncio
import math
import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import wraps
from typing import Annotated, Concatenate, ParamSpec, TypeVar

from pydantic import Field
from starlette.concurrency import run_in_threadpool

from malkin_core.errors import ForbiddenError, InputError, RateLimitError
from malkin_core.wire.accounts import Role, Scope
from malkin_core.wire.coding import MAX_BATCH
from malkin_core.wire.samples import SAMPLE_ID_PATTERN
from malkin_server.analysis.similarity import Similarity
from malkin_server.runtime.inference import Batcher, Inference
from malkin_server.runtime.monitoring import Metrics
from malkin_server.store import Connection, accounts, audit
from malkin_server.store.accounts import Caller
from malkin_server.store.database import Database

P = ParamSpec("P")
T = TypeVar("T")
U = TypeVar("U")

# Arguments that arrive in a path or a query. FastAPI enforces these limits.
SampleId = Annotated[str, Field(pattern=SAMPLE_ID_PATTERN)]
AfterId = Annotated[SampleId | None, Field(description="The last id already seen")]
ShortId = Annotated[str, Field(pattern="^[0-9a-f]{16}$")]
Number = Annotated[int, Field(ge=1, lt=2**31)]
AuditNumber = Annotated[int, Field(ge=1, lt=2**63)]
AllKinds = Annotated[bool, Field(description="Also the kinds that release 0.1.0 lacks")]
PageSize = Annotated[int, Field(ge=1, le=MAX_BATCH)]

# How long another replica may still accept a token that has just been revoked.
_CACHE_SECONDS = 1.0


class Access:
    """Who holds a token, and how much each account may still ask."""

    def __init__(self, database: Database, metrics_token: str) -> None:
        self._database, self._metrics_token = database, metrics_token.encode()
        self._callers: dict[str, asyncio.Task[Caller]] = {}
        self._cached_at = 0.0
        self._balances: dict[int, tuple[float, float]] = {}

    async def authenticate(self, token: str) -> Caller:
        if time.monotonic() - self._cached_at > _CACHE_SECONDS:
            self.forget()
        # A look-up that straddles `forget` then fills a cache that is no longer read.
        callers = self._callers
        if (found := callers.get(token)) is None:
            # Concurrent requests share one look-up.
            found = callers[token] = asyncio.create_task(run_in_threadpool(self.look_up, token))
        try:
            return found.result() if found.done() else await asyncio.shield(found)
        except Exception:
            callers.pop(token, None)
            raise

    def is_metrics_token(self, token: str) -> bool:
        return secrets.compare_digest(token.encode(), self._metrics_token)

    def forget(self) -> None:
        """Call after changing tokens or limits, so that this process heeds it at once."""
        self._callers, self._cached_at = {}, time.monotonic()

    def admit(self, caller: Caller) -> None:
        """Charge one request, or refuse it. The allowance refills over a minute."""
        if (balance := self._balance(caller)) < 1:
            raise RateLimitError(
                f"you have passed your limit of {caller.rate_limit} tensors a minute",
                retry_after=math.ceil((1 - balance) * 60 / caller.rate_limit),
            )
        self._balances[caller.id] = balance - 1, time.monotonic()

    def charge_batch(self, caller: Caller, size: int) -> None:
        """An admitted batch is served whole, on credit if need be."""
        self._balances[caller.id] = self._balance(caller) - (size - 1), time.monotonic()

    def _balance(self, caller: Caller) -> float:
        balance, then = self._balances.get(caller.id, (caller.rate_limit, time.monotonic()))
        return min(caller.rate_limit, balance + (time.monotonic() - then) * caller.rate_limit / 60)

    def look_up(self, token: str) -> Caller:
        """Authenticate without the cache. Using a rotated token ends the one before it."""
        with self._database.read() as connection:
            caller = accounts.authenticate(connection, token)
        if caller.token_supersedes:
            with self._database.write() as connection:
                accounts.complete_rotation(connection, caller)
                caller = accounts.look_up_again(connection, caller)
            self.forget()
        return caller


@dataclass(frozen=True)
class Identity:
    """How owners reach and recognise this server. A public authority needs no `ca_pem`."""

    url: str
    ca_pem: str | None


class Server:
    """The database, and all that this process keeps in memory between requests."""

    def __init__(self, database: Database, identity: Identity, metrics_token: str) -> None:
        self.database = database
        self.identity = identity
        self.access = Access(database, metrics_token)
        self.inference = Inference(database)
        self.similarity = Similarity(database, self.inference)
        self.batcher = Batcher()
        self.metrics = Metrics(database)


class User:
    """Somebody who has shown a valid token to this server. `id` and `name` are the account's.

    `needed` is the scope that the running action needs. Without it, the server is out of reach.
    """

    def __init__(self, server: Server, caller: Caller, needed: Scope = Scope.MANAGE) -> None:
        self._server, self.caller, self._needed = server, caller, needed
        self.id, self.name = caller.id, caller.name

    @property
    def server(self) -> Server:
        self.require(self._needed)
        return self._server

    @property
    def is_admin(self) -> bool:
        return self.caller.role is Role.ADMIN and self.may(Scope.MANAGE)

    @property
    def person(self) -> str:
        return self.caller.user or self.name

    def may(self, scope: Scope) -> bool:
        return self.caller.scope.includes(scope)

    def require(self, scope: Scope) -> None:
        self.caller.scope.require(scope)

    def require_admin(self) -> None:
        if self.caller.role is not Role.ADMIN:
            raise ForbiddenError("this needs an admin's token")
        self.require(Scope.MANAGE)

    def charge(self, tensors: int) -> None:
        """Count this request as so many tensors against the rate limit."""
        self.server.access.charge_batch(self.caller, max(1, tensors))

    def read(self) -> AbstractContextManager[Connection]:
        return self.server.database.read()

    def fetch(
        self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run one function of the store in a read transaction of its own."""
        with self.read() as connection:
            return query(connection, *args, **kwargs)

    @contextmanager
    def write(self, then: Callable[[], object] = lambda: None) -> Iterator[Connection]:
        """Run a write transaction. `then` refreshes a cache once it has committed."""
        with self._write() as (connection, _):
            yield connection
        then()

    @contextmanager
    def write_access(self) -> Iterator[tuple[Connection, Caller]]:
        """Run a transaction that gives or takes access, and yield the caller as it is now."""
        with self._write() as (connection, caller):
            yield connection, caller
        self.server.access.forget()

    @contextmanager
    def _write(self) -> Iterator[tuple[Connection, Caller]]:
        with self.server.database.write() as connection:
            # `self.caller` comes from a cache, and access that has just ended must change nothing.
            caller = accounts.look_up_again(connection, self.caller)
            caller.scope.require(self._needed)
            audit.attribute(connection, self.name, caller.user, caller.label)
            yield connection, caller


class needs:  # noqa: N801
    """Open an action to this scope and the higher ones. Others are refused before it starts."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    def __call__(
        self, action: Callable[Concatenate[User, P], T]
    ) -> Callable[Concatenate[User, P], T]:
        @wraps(action)
        def checked(user: User, /, *args: P.args, **kwargs: P.kwargs) -> T:
            user.require(self._scope)
            return action(User(user._server, user.caller, self._scope), *args, **kwargs)

        vars(checked)["scope"] = self._scope
        return checked


def scope_of(action: Callable[..., object]) -> Scope:
    """Return the least scope that may call an action."""
    return getattr(action, "scope", Scope.MANAGE)


def admin_only(action: Callable[Concatenate[User, P], T]) -> Callable[Concatenate[User, P], T]:
    """Make an action refuse everybody but admins, before it does anything else."""

    @wraps(action)
    def checked(user: User, /, *args: P.args, **kwargs: P.kwargs) -> T:
        user.require_admin()
        return action(user, *args, **kwargs)

    return checked


def each(parse: Callable[[T], U], items: Iterable[T]) -> list[U]:
    """Parse a batch. One bad item refuses all of it, and the error says which."""
    parsed: list[U] = []
    try:
        parsed.extend(map(parse, items))
    except InputError as error:
        raise InputError(f"item {len(parsed)}: {error}") from error
    return parsed
