"""The names that verdicts give stored samples, and each account's list of their changes."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from enum import IntEnum
from typing import Any

import sqlalchemy as sa

from malkin_core.wire.changes import UNKNOWN
from malkin_server.store import kinds
from malkin_server.store.schema import accounts, samples, tensors, verdict_positions, verdicts

_LABEL = samples.c.family.label("label")
_HISTORY = verdicts.c["name", "is_current", "first", "previous", "changed_at", "position", "change"]


class Change(IntEnum):
    """How a verdict last changed. Its two names tell this too, but no index could filter by it."""

    NEWLY_NAMED = 1
    ANOTHER_FAMILY = 2
    NOW_UNKNOWN = 3


def note_uploads(connection: sa.Connection, account_id: int, names: Mapping[str, str]) -> None:
    """Store, by id, the verdicts that new samples were given. Changes count from these."""
    if names:
        query = sa.select(samples.c.number, samples.c.id).where(_own(account_id, names))
        rows = [
            {"sample": number, "id": id_, "name": names[id_], "first": names[id_]}
            for number, id_ in connection.execute(query)
        ]
        connection.execute(verdicts.insert().values(account_id=account_id, is_current=True), rows)


def to_judge(codec_id: str | None) -> sa.Select[Any]:
    """Select samples with their tensor under this codec and their stored verdict, if any."""
    has_tensor = (tensors.c.sample == samples.c.number) & (tensors.c.codec_id == codec_id)
    return sa.select(
        *tensors.c["codes", "scales"],
        *samples.c["number", "revision"],
        *verdicts.c["name", "is_current"],
    ).select_from(samples.outerjoin(tensors, has_tensor).outerjoin(verdicts))


def with_tensors(
    connection: sa.Connection, numbers: Collection[int], codec_id: str | None
) -> Sequence[Any]:
    return connection.execute(to_judge(codec_id).where(samples.c.number.in_(numbers))).all()


def record(
    connection: sa.Connection,
    account_id: int,
    judged: Sequence[tuple[Any, str | None]],
    renamed: Callable[[str], str],
) -> None:
    """Store what differs, given rows of `to_judge` with their verdicts' names, or None for none.

    `renamed` gives a family's present name: a verdict whose family is renamed has not changed.
    """
    names = {row.number: (row.revision, name) for row, name in judged if name != current_name(row)}
    if not names:
        return
    now, new, changed = time.time(), [], []
    # Another writer may have changed or withdrawn these since they were judged.
    for row in histories(connection, names):
        revision, name = names[row.number]
        if row.revision == revision and name != current_name(row):
            values = {"n": row.number} | _next_history(row, name, renamed, now)
            if row.name is None:
                new.append(values | {"id": row.id})
            else:
                changed.append(values)
    _give_positions(connection, account_id, [one for one in new + changed if one.pop("is_news")])
    if new:
        insert = verdicts.insert().values(sample=sa.bindparam("n"), account_id=account_id)
        connection.execute(insert, new)
    if changed:
        connection.execute(verdicts.update().where(verdicts.c.sample == sa.bindparam("n")), changed)


def current_name(row: Any) -> str | None:
    return row.name if row.is_current else None


def _next_history(
    row: Any, name: str | None, renamed: Callable[[str], str], now: float
) -> dict[str, Any]:
    history = {str(column.name): row._mapping[column] for column in _HISTORY}
    history |= {"name": name or row.name, "is_current": name is not None}
    if name is None:
        return history | {"is_news": False}
    if row.name is None:
        # A first verdict is no news if it gives no name, or the one that the owner gave.
        if name in (UNKNOWN, row.label and renamed(row.label)):
            return history | {"first": name, "is_news": False}
    elif name in (row.name, renamed(row.name)):
        # A reader may have passed over its last change while it had no verdict.
        return history | {"is_news": row.position is not None and not row.is_current}
    change = _change(row.name, name)
    return history | {"previous": row.name, "changed_at": now, "change": change, "is_news": True}


def _change(previous: str | None, name: str) -> Change:
    if name == UNKNOWN:
        return Change.NOW_UNKNOWN
    return Change.NEWLY_NAMED if previous in (None, UNKNOWN) else Change.ANOTHER_FAMILY


def _give_positions(connection: sa.Connection, account_id: int, rows: list[dict[str, Any]]) -> None:
    """Move these rows to the end of the account's list. No other account's changes count."""
    if rows:
        own = verdict_positions.c.account_id == account_id
        last = connection.scalar(sa.select(sa.func.max(verdict_positions.c.last)).where(own))
        first = max((last or 0) + 1, time.time_ns() // 1000)
        for position, row in enumerate(rows, first):
            row["position"] = position
        run = {"account_id": account_id, "first": first, "last": rows[-1]["position"]}
        connection.execute(verdict_positions.insert(), run)


def has_position(connection: sa.Connection, account_id: int, position: int) -> bool:
    """Whether a change of this account was ever given this position."""
    runs = verdict_positions.c
    query = sa.select(runs.first).where(runs.account_id == account_id, runs.last >= position)
    first: int | None = connection.scalar(query.order_by(runs.last).limit(1))
    return first is not None and first <= position


def changed_after(
    connection: sa.Connection, account_id: int, position: int, limit: int
) -> Sequence[Any]:
    """Return the histories of the samples whose latest change comes after this position."""
    query = _histories(samples.join(verdicts)).where(
        verdicts.c.account_id == account_id, verdicts.c.position > position
    )
    return connection.execute(query.order_by(verdicts.c.position).limit(limit)).all()


def at_positions(
    connection: sa.Connection, account_id: int, positions: Collection[int]
) -> Sequence[Any]:
    these = verdicts.c.account_id == account_id, verdicts.c.position.in_(positions)
    return connection.execute(_histories(samples.join(verdicts)).where(*these)).all()


def histories(connection: sa.Connection, numbers: Collection[int]) -> Sequence[Any]:
    query = _histories(samples.outerjoin(verdicts)).where(samples.c.number.in_(numbers))
    return connection.execute(query.order_by(verdicts.c.position, samples.c.number)).all()


def by_id(connection: sa.Connection, account_id: int, ids: Collection[str]) -> Sequence[Any]:
    query = _histories(samples.outerjoin(verdicts)).where(_own(account_id, ids))
    return connection.execute(query).all()


def count_samples(connection: sa.Connection, account_id: int) -> int:
    return connection.scalar(sa.select(accounts.c.samples).filter_by(id=account_id)) or 0


def _histories(joined: sa.Join) -> sa.Select[Any]:
    columns = *samples.c["number", "revision", "id", "kind", "tlp"], _LABEL, *_HISTORY
    # As an expression the kind has no index, which would be a poor way into these rows.
    return sa.select(*columns).select_from(joined).where(kinds.is_known(samples.c.kind + ""))


def _own(account_id: int, ids: Collection[str]) -> sa.ColumnElement[bool]:
    return (samples.c.account_id == account_id) & samples.c.id.in_(list(ids))
