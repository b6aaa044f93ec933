"""Each kind's present state: its codec, its served model and its revision.

A database may hold kinds that only another release knows. Their rows are never listed or trained
on, but owners can still relabel and withdraw them: the functions for that take a kind as `str`.
"""

import time
from dataclasses import dataclass

import sqlalchemy as sa

from malkin_core.kinds import Kind
from malkin_server.store.schema import kinds, samples


@dataclass(frozen=True)
class KindState:
    """A row of `kinds`. Revisions are explained beside that table."""

    codec_id: str
    model_version: int | None
    revision: int
    changed_at: float
    trained_revision: int
    trained_at: float
    refitted_revision: int
    registry_revision: int
    is_rolled_back: bool


def states(connection: sa.Connection) -> dict[Kind, KindState]:
    """Return the state of each kind that both this release and the database know."""
    found = {row.kind: KindState(*row[1:]) for row in connection.execute(sa.select(kinds))}
    return {kind: found[kind] for kind in Kind if kind in found}


def is_known(kind: sa.ColumnElement[str]) -> sa.ColumnElement[bool]:
    """Whether this release knows a row's kind."""
    return kind.in_(list(Kind))


def unknown(connection: sa.Connection) -> list[str]:
    """Return the database's kinds that this release does not know."""
    return list(connection.scalars(sa.select(kinds.c.kind).where(~is_known(kinds.c.kind))))


def with_samples(connection: sa.Connection) -> list[Kind]:
    has_samples = sa.exists().where(samples.c.kind == kinds.c.kind)
    found = set(connection.scalars(sa.select(kinds.c.kind).where(has_samples)))
    return [kind for kind in Kind if kind in found]


def update(connection: sa.Connection, kind: Kind, **values: object) -> None:
    connection.execute(kinds.update().where(kinds.c.kind == kind).values(values))


def advance(connection: sa.Connection, kind: str, changes: int) -> int:
    """Count changed samples; return the new revision."""
    revision: int = connection.execute(
        kinds.update()
        .where(kinds.c.kind == kind)
        .values(revision=kinds.c.revision + changes, changed_at=time.time())
        .returning(kinds.c.revision)
    ).scalar_one()
    return revision
