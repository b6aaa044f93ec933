"""What belongs to the server as a whole: its secret, its workers' heartbeats and its totals."""

import time
from collections.abc import Collection
from typing import NamedTuple

import sqlalchemy as sa

from malkin_core.wire.training import JobState
from malkin_server.store.jobs import ACTIVE
from malkin_server.store.schema import (
    accounts,
    jobs,
    kinds,
    models,
    server_secret,
    withdrawals,
    workers,
)

# After this long without a heartbeat, the console, the metrics and the health check call a worker
# dead. Workers judge each other by counting beats, since their clocks need not agree.
WORKER_SILENCE_SECONDS = 30


class Totals(NamedTuple):
    accounts: int
    samples: int
    models: int
    active_jobs: int
    failed_jobs: int
    pending_withdrawals: int


def totals(connection: sa.Connection) -> Totals:
    count = sa.select(sa.func.count())
    queries = (
        count.select_from(accounts),
        sa.select(sa.func.sum(accounts.c.samples)),
        count.select_from(models),
        count.where(jobs.c.state.in_(ACTIVE)),
        count.where(jobs.c.state == JobState.FAILED),
    )
    counts = [int(connection.scalar(query) or 0) for query in queries]
    return Totals._make([*counts, count_pending_withdrawals(connection)])


def count_pending_withdrawals(connection: sa.Connection) -> int:
    # Naming the kinds lets the index lead straight to the pending rows.
    of_any_kind = withdrawals.c.kind.in_(connection.scalars(sa.select(kinds.c.kind)).all())
    query = sa.select(sa.func.count()).where(of_any_kind, withdrawals.c.completed_at.is_(None))
    return connection.execute(query).scalar_one()


def kept_versions(connection: sa.Connection) -> set[int]:
    return set(connection.scalars(sa.select(models.c.version)))


def install_secret(connection: sa.Connection, value: bytes) -> None:
    """Store the secret unless there is one. No migration may do it: a restore needs no rows."""
    if connection.scalar(server_secret.select()) is None:
        connection.execute(server_secret.insert().values(value=value))


def secret(connection: sa.Connection) -> bytes:
    """Return the random key that all the server's processes share, and that no owner sees."""
    return bytes(connection.execute(server_secret.select()).scalar_one())


def count_live_workers(connection: sa.Connection) -> int:
    is_alive = workers.c.seen_at > time.time() - WORKER_SILENCE_SECONDS
    return connection.execute(sa.select(sa.func.count()).where(is_alive)).scalar_one()


def heartbeats(connection: sa.Connection) -> dict[str, int]:
    """Return how often each worker has beaten."""
    return {row.id: row.beats for row in connection.execute(workers.select())}


def record_heartbeat(connection: sa.Connection, worker_id: str, beats: int) -> None:
    forget_workers(connection, [worker_id])
    connection.execute(workers.insert().values(id=worker_id, beats=beats, seen_at=time.time()))


def forget_workers(connection: sa.Connection, worker_ids: Collection[str]) -> None:
    connection.execute(workers.delete().where(workers.c.id.in_(worker_ids)))
