"""List an owner's samples with their stored verdicts, all of them or by a filter."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from math import inf, isfinite
from typing import Any

import sqlalchemy as sa

from malkin_core.kinds import Kind
from malkin_core.wire.samples import StoredSample
from malkin_core.wire.states import Tlp
from malkin_server.store import codecs
from malkin_server.store.database import iso_time
from malkin_server.store.schema import samples, verdicts

# So many matches are quickly sorted for each page. More are found sooner by walking the ids.
FEW = 10_000


@dataclass(frozen=True)
class Wanted:
    """By kind: the `labels`' keys, which are empty for no label, and the `verdicts`' name."""

    labels: Mapping[Kind, Collection[str]] | None = None
    verdicts: Mapping[Kind, str] | None = None
    tlp: Tlp | None = None
    period: tuple[float, float] = (-inf, inf)
    id: str | None = None


def page(
    connection: sa.Connection,
    account_id: int,
    limit: int,
    after: str | None,
    of_kinds: Collection[Kind],
    wanted: Wanted,
) -> list[StoredSample]:
    """Return samples in the order of their ids, each with its label as the owner wrote it."""
    verdict = sa.case((verdicts.c.is_current, verdicts.c.name)).label("verdict")
    query = sa.select(samples, codecs.is_synced().label("synced"), verdict)
    query = query.join(verdicts, isouter=wanted.verdicts is None)
    conditions = _conditions(wanted)
    matches = sa.select(samples.c.number).where(samples.c.account_id == account_id, *conditions)
    first_matches = sa.select(sa.func.count()).select_from(matches.limit(FEW).subquery())
    tests, id_ = [samples.c.kind.in_(of_kinds), *conditions], samples.c.id
    if wanted.verdicts is not None:
        named = (
            (samples.c.kind == kind) & (verdicts.c.name == name)
            for kind, name in wanted.verdicts.items()
        )
        tests += [sa.or_(sa.false(), *named), verdicts.c.is_current]
    if conditions and connection.execute(first_matches).scalar_one() < FEW:
        query = query.where(samples.c.number.in_(matches.correlate(None)))
    elif wanted.verdicts is not None:
        names, id_ = set(wanted.verdicts.values()), verdicts.c.id
        query = query.where(verdicts.c.account_id == account_id, verdicts.c.name.in_(names))
    else:
        query = query.where(samples.c.account_id == account_id)
    # Inside a function the tests cannot lead the planner to another index than the one just chosen.
    query = query.where(sa.func.coalesce(sa.and_(*tests), sa.false(), type_=sa.Boolean))
    rows = connection.execute(query.where(id_ > (after or "")).order_by(id_).limit(limit))
    return [describe(row) for row in rows]


def describe(row: Any) -> StoredSample:
    """Turn a row of `samples`, with `synced` and `verdict` added, into what its owner sees."""
    facts = row.family, Tlp(row.tlp), row.synced, iso_time(row.created_at)
    return StoredSample(row.id, Kind(row.kind), *facts, verdict=row.verdict)


def _conditions(wanted: Wanted) -> list[sa.ColumnElement[bool]]:
    conditions: list[sa.ColumnElement[bool]] = []
    if wanted.labels is not None:
        key = samples.c.family_key
        every_key = {one for keys in wanted.labels.values() for one in keys}
        by_kind = [(samples.c.kind == kind) & key.in_(keys) for kind, keys in wanted.labels.items()]
        conditions += [key.in_(every_key), sa.or_(*by_kind)] if every_key else [key.is_(None)]
    if wanted.tlp:
        conditions.append(samples.c.tlp == wanted.tlp)
    start, end = wanted.period
    if isfinite(start):
        conditions.append(samples.c.created_at >= start)
    if isfinite(end):
        conditions.append(samples.c.created_at < end)
    if wanted.id:
        conditions.append(samples.c.id == wanted.id)
    return conditions
