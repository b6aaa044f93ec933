"""Which of an account's samples the served model has still to judge.

Samples are taken in the order of their revisions, so one that is uploaded or encoded anew moves to
the end, where it is found again.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import sqlalchemy as sa

from malkin_core.kinds import Kind
from malkin_core.wire.changes import UNKNOWN
from malkin_server.store import kinds, verdicts
from malkin_server.store.schema import FOR_SWEEPS, accounts, samples, sweeps
from malkin_server.store.schema import kinds as kind_rows
from malkin_server.store.schema import verdicts as verdict_rows

# A sample's revision and number.
Place = tuple[int, int]
_START: Place = (-1, 0)
_HIGHEST_NUMBER = 2**62


class Holding(NamedTuple):
    """One account's samples of one kind."""

    account_id: int
    kind: Kind


@dataclass(frozen=True)
class Sweep:
    """This model, under this registry, has judged the samples up to `revision`, but for `spans`.

    A span runs from after one place up to another. Together they hold about `waiting` samples.
    """

    model_version: int
    registry_revision: int
    revision: int
    spans: list[tuple[Place, Place]]
    waiting: int

    def is_for(self, state: kinds.KindState) -> bool:
        model = self.model_version, self.registry_revision
        return model == (state.model_version, state.registry_revision)

    def after(self, judged: Sequence[Any], is_span_done: bool) -> "Sweep":
        """Return the sweep once these rows, from the start of its first span, are judged."""
        (_, end), *spans = self.spans
        if not is_span_done:
            spans.insert(0, ((judged[-1].revision, judged[-1].number), end))
        waiting = max(1, self.waiting - len(judged)) if spans else 0
        return replace(self, spans=spans, waiting=waiting)


def due(
    connection: sa.Connection, of_kinds: Collection[Kind], account_id: int | None = None
) -> list[Holding]:
    """Return the holdings, of one account or of all, that have samples still to be judged."""
    is_same_model = sa.and_(
        sweeps.c.model_version == kind_rows.c.model_version,
        sweeps.c.registry_revision == kind_rows.c.registry_revision,
    )
    judged_through = sa.case((is_same_model & (sweeps.c.waiting == 0), sweeps.c.revision), else_=-1)
    # Asked for as a maximum, this is one step in an index on both databases.
    latest = sa.select(sa.func.max(samples.c.revision)).where(
        samples.c.account_id == accounts.c.id, samples.c.kind == kind_rows.c.kind, FOR_SWEEPS
    )
    own = (sweeps.c.account_id == accounts.c.id) & (sweeps.c.kind == kind_rows.c.kind)
    query = sa.select(accounts.c.id, kind_rows.c.kind).select_from(
        accounts.join(kind_rows, kind_rows.c.kind.in_(of_kinds)).outerjoin(sweeps, own)
    )
    query = query.where(latest.scalar_subquery() > judged_through)
    if account_id is not None:
        query = query.where(accounts.c.id == account_id)
    return [Holding(id_, Kind(kind)) for id_, kind in connection.execute(query)]


def is_named() -> sa.ColumnElement[bool]:
    """Whether the served model is known to give a row of `samples` a family's name."""
    is_judged = sa.exists().where(
        sweeps.c.account_id == samples.c.account_id,
        sweeps.c.kind == samples.c.kind,
        kind_rows.c.kind == samples.c.kind,
        sweeps.c.model_version == kind_rows.c.model_version,
        sweeps.c.waiting == 0,
        sweeps.c.revision >= samples.c.revision,
    )
    has_name = sa.exists().where(
        verdict_rows.c.sample == samples.c.number,
        verdict_rows.c.is_current,
        verdict_rows.c.name != UNKNOWN,
    )
    return has_name.correlate(samples) & is_judged.correlate(samples)


def load(connection: sa.Connection, holding: Holding) -> Sweep | None:
    row = connection.execute(sweeps.select().where(_row_of(holding))).one_or_none()
    if row is None:
        return None
    spans = [(tuple(start), tuple(end)) for start, end in row.spans]
    return Sweep(row.model_version, row.registry_revision, row.revision, spans, row.waiting)


def save(connection: sa.Connection, holding: Holding, sweep: Sweep) -> None:
    connection.execute(sweeps.delete().where(_row_of(holding)))
    connection.execute(sweeps.insert(), holding._asdict() | vars(sweep))


def plan(
    connection: sa.Connection, holding: Holding, state: kinds.KindState, old: Sweep | None
) -> Sweep:
    """Return what the kind's served model has to judge, given how far the last sweep got."""
    assert state.model_version is not None
    end = state.revision, _HIGHEST_NUMBER
    if old is None:
        spans = [(_START, end)]
    elif not old.is_for(state):
        # Go on from here and round again, so that every sample has its turn however often the
        # model changes.
        here = old.spans[0][0] if old.spans else (old.revision, _HIGHEST_NUMBER)
        spans = [(here, end), (_START, here)]
    elif old.spans:
        return old
    else:
        spans = [((old.revision, _HIGHEST_NUMBER), end)]
    whole = min(start for start, _ in spans), end
    waiting = connection.scalar(sa.select(sa.func.count()).where(_within(holding, *whole))) or 0
    return Sweep(state.model_version, state.registry_revision, state.revision, spans, waiting)


def count_waiting(connection: sa.Connection, holding: Holding) -> int:
    """Count the samples that wait, except new ones, which were judged at their upload."""
    state, old = kinds.states(connection)[holding.kind], load(connection, holding)
    if state.model_version is None:
        return 0
    return (
        old.waiting if old and old.is_for(state) else plan(connection, holding, state, old).waiting
    )


def next_rows(
    connection: sa.Connection, holding: Holding, sweep: Sweep, codec_id: str, limit: int
) -> Sequence[Any]:
    """Return the first samples of the sweep's first span, as `verdicts.to_judge` selects them."""
    order = samples.c.revision, samples.c.number
    query = verdicts.to_judge(codec_id).where(_within(holding, *sweep.spans[0]))
    return connection.execute(query.order_by(*order).limit(limit)).all()


def _row_of(holding: Holding) -> sa.ColumnElement[bool]:
    return (sweeps.c.account_id == holding.account_id) & (sweeps.c.kind == holding.kind)


def _within(holding: Holding, start: Place, end: Place) -> sa.ColumnElement[bool]:
    place = sa.tuple_(samples.c.revision, samples.c.number)
    own = samples.c.account_id == holding.account_id, samples.c.kind == holding.kind
    return sa.and_(*own, FOR_SWEEPS, place > start, place <= end)
