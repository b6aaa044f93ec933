"""A withdrawal, from the owner's request until nothing on the server has learned from it."""

import time
from collections.abc import Collection
from typing import Any

import sqlalchemy as sa

from malkin_core.kinds import Kind
from malkin_core.wire.accounts import SERVER_ACTOR
from malkin_core.wire.samples import Withdrawal
from malkin_server.store import audit, jobs, kinds, models, portable, shared_ledger, sharing
from malkin_server.store.accounts import Caller
from malkin_server.store.database import Database, read_row
from malkin_server.store.schema import samples, withdrawals

_SAME_ID = (withdrawals.c.account_id == samples.c.account_id) & (withdrawals.c.id == samples.c.id)
# The sample has since been stored or shared again.
IS_UNDONE = sa.exists().where(
    _SAME_ID, sharing.may_train() | (samples.c.number != withdrawals.c.sample)
)


def begin(
    connection: sa.Connection, kind: str, which: sa.ColumnElement[bool], revision: int
) -> None:
    """Erase these samples' sealed entries, and queue the retraining that makes models lose them."""
    # As an expression the kind has no index, which SQLite would read whole for a few samples.
    which = which & (samples.c.kind + "" == kind)
    shared_ledger.erase(connection, which)
    if portable.teachers(connection, which):
        portable.renew(connection, kind, recall=True)
    # A sample that turned red earlier has a row already, and may have trained before that.
    earlier = sa.tuple_(withdrawals.c.account_id, withdrawals.c.id, withdrawals.c.sample).in_(
        sa.select(samples.c.account_id, samples.c.id, samples.c.number).where(which)
    )
    renewed = {"revision": revision, "withdrawn_at": time.time()}
    connection.execute(withdrawals.update().where(earlier).values(completed_at=None, **renewed))
    columns = {
        "account_id": samples.c.account_id,
        "id": samples.c.id,
        "kind": samples.c.kind,
        "sample": samples.c.number,
        "may_have_trained": sharing.may_train(),
        "first_revision": samples.c.first_revision,
        **{name: sa.literal(value) for name, value in renewed.items()},
    }
    recorded = sa.exists().where(_SAME_ID, withdrawals.c.sample == samples.c.number)
    first_time = sa.select(*columns.values()).where(which, ~recorded)
    connection.execute(withdrawals.insert().from_select(list(columns), first_time))
    # For a kind that this release does not know, it stays pending until one that does runs.
    if kind in kinds.states(connection) and models.serves_withdrawn(connection, Kind(kind)):
        jobs.request_retraining(connection, SERVER_ACTOR, [Kind(kind)])


def page(
    connection: sa.Connection,
    caller: Caller,
    limit: int,
    after: str | None,
    of_kinds: Collection[Kind],
) -> list[Withdrawal]:
    """Return the withdrawals that still stand: not those of samples that may train again."""
    query = latest(caller.id).where(
        withdrawals.c.id > (after or ""), ~IS_UNDONE, withdrawals.c.kind.in_(of_kinds)
    )
    rows = connection.execute(query.order_by(withdrawals.c.id).limit(limit))
    return [read_row(row, Withdrawal) for row in rows]


def latest(account_id: int) -> sa.Select[*tuple[Any, ...]]:
    """Select the latest withdrawal of each of an account's ids."""
    later = withdrawals.alias()
    is_repeated = sa.exists().where(
        later.c.account_id == account_id,
        later.c.id == withdrawals.c.id,
        later.c.sample > withdrawals.c.sample,
    )
    return sa.select(withdrawals).where(withdrawals.c.account_id == account_id, ~is_repeated)


def settle(database: Database, kind: Kind) -> None:
    """Delete the models that learned withdrawn samples, then scrub and complete the withdrawals.

    A withdrawal waits while the served model or a running job still holds its sample.
    """
    with database.read() as connection:
        if _settled_through(connection, kind) is None:
            return
    with database.write() as connection:
        if (revision := _settled_through(connection, kind)) is None:
            return
        models.delete_with_withdrawn(connection, kind)
    if not database.scrub():
        return
    with database.write() as connection:
        done = withdrawals.update().where(_pending(kind), withdrawals.c.revision <= revision)
        if count := connection.execute(done.values(completed_at=time.time())).rowcount:
            audit.record(connection, SERVER_ACTOR, "complete-withdrawal", kind=kind, samples=count)


def _settled_through(connection: sa.Connection, kind: Kind) -> int | None:
    """Return the revision up to which pending withdrawals can complete, or None if none can."""
    oldest = connection.scalar(sa.select(sa.func.min(withdrawals.c.revision)).where(_pending(kind)))
    if oldest is None:
        return None
    state = kinds.states(connection)[kind]
    limits = [state.revision, *jobs.revisions_in_use(connection, kind)]
    if state.model_version is not None:
        withdrawn_from = models.first_withdrawal_from(connection, state.model_version)
        limits += [] if withdrawn_from is None else [withdrawn_from - 1]
    return min(limits) if min(limits) >= oldest else None


def _pending(kind: Kind) -> sa.ColumnElement[bool]:
    return (withdrawals.c.kind == kind) & withdrawals.c.completed_at.is_(None)
