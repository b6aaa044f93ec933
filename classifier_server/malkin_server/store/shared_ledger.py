"""Each account's shared ledger: a log of sealed entries, which its machines add to and follow.

Every path is an entry of its own, so machines that write at once overwrite nothing. A deleted
entry leaves an erasure at the end of the log, which tells the machines to delete theirs.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from malkin_core.wire.shared_ledger import MAX_PATHS, EntriesAdded, Entry, EntryPage
from malkin_core.wire.states import Tlp
from malkin_server.store.accounts import Caller
from malkin_server.store.database import in_parts
from malkin_server.store.schema import ledger_entries as entries
from malkin_server.store.schema import ledger_writes as writes
from malkin_server.store.schema import samples, tombstones


class _Row(NamedTuple):
    id: str
    is_erasure: bool
    sealed: bytes | None
    user_name: str | None = None


def page(connection: sa.Connection, caller: Caller, after: int, limit: int) -> EntryPage:
    """Return the entries that follow a position."""
    write = sa.select(writes.c.first).where(
        writes.c.account_id == caller.id, writes.c.last >= after
    )
    first = connection.scalar(write.order_by(writes.c.last).limit(1))
    if after and (first is None or first > after):
        return EntryPage([], is_lost=True)
    query = sa.select(*entries.c["position", "id", "is_erasure", "sealed", "user_name"])
    query = query.where(entries.c.account_id == caller.id, entries.c.position > after)
    rows = connection.execute(query.order_by(entries.c.position).limit(limit))
    return EntryPage([Entry(*row) for row in rows], is_lost=False)


def add(
    connection: sa.Connection, caller: Caller, new: Sequence[tuple[str, bytes]], after: int
) -> EntriesAdded:
    """Add sealed paths to stored samples. One that is here already is not added again."""
    ids = {id_ for id_, _ in new}
    own = samples.c.account_id == caller.id, samples.c.id.in_(ids), samples.c.tlp != Tlp.RED
    held: dict[str, set[bytes | None]] = {
        id_: set() for id_ in connection.scalars(sa.select(samples.c.id).where(*own)).all()
    }
    for row in _paths(connection, caller.id, held):
        held[row.id].add(row.sealed)
    rows, refused, full = [], [], set()
    for index, (id_, sealed) in enumerate(new):
        if id_ not in held:
            refused.append(index)
        elif sealed in held[id_]:
            continue
        elif len(held[id_]) >= MAX_PATHS:
            refused.append(index)
            full.add(id_)
        else:
            held[id_].add(sealed)
            rows.append(_Row(id_, False, sealed, caller.user or caller.name))
    has_read_all = after == _end(connection, caller.id)
    _append(connection, caller.id, rows)
    return EntriesAdded(
        refused, sorted(full), _end(connection, caller.id) if has_read_all else None
    )


def erase(connection: sa.Connection, which: sa.ColumnElement[bool]) -> None:
    """Erase the entries of these samples."""
    has_entries = sa.exists().where(
        entries.c.account_id == samples.c.account_id, entries.c.id == samples.c.id
    )
    erasures = defaultdict(list)
    query = sa.select(samples.c.account_id, samples.c.id).where(which, has_entries)
    for account_id, id_ in connection.execute(query):
        erasures[account_id].append(_Row(id_, True, None))
    for account_id, rows in erasures.items():
        _replace(connection, account_id, rows)


def give_reasons(
    connection: sa.Connection, caller: Caller, reasons: Iterable[tuple[str, bytes]]
) -> None:
    """Attach sealed reasons to the erasures of samples that are still withdrawn."""
    by_id = dict(reasons)
    own = tombstones.c.account_id == caller.id, tombstones.c.id.in_(by_id)
    withdrawn = connection.scalars(sa.select(tombstones.c.id).where(*own))
    _replace(connection, caller.id, [_Row(id_, True, by_id[id_]) for id_ in withdrawn])


def discard(connection: sa.Connection, caller: Caller, positions: Collection[int]) -> None:
    """Delete damaged entries. The erasures make the machines that have those paths send them."""
    damaged = entries.c.account_id == caller.id, entries.c.position.in_(positions)
    ids = set(connection.scalars(sa.select(entries.c.id).where(*damaged)))
    connection.execute(entries.delete().where(*damaged))
    erasures = [_Row(id_, True, None) for id_ in ids]
    _replace(connection, caller.id, erasures + _paths(connection, caller.id, ids))


def clear(connection: sa.Connection, caller: Caller) -> None:
    """Delete the account's whole log. Its machines then start again."""
    for table in (entries, writes):
        connection.execute(table.delete().where(table.c.account_id == caller.id))


def _paths(connection: sa.Connection, account_id: int, ids: Collection[str]) -> list[_Row]:
    query = sa.select(*entries.c[_Row._fields]).where(
        entries.c.account_id == account_id, entries.c.id.in_(ids), ~entries.c.is_erasure
    )
    return [_Row(*row) for row in connection.execute(query)]


def _replace(connection: sa.Connection, account_id: int, rows: Sequence[_Row]) -> None:
    """Put these rows in place of all that their samples had."""
    for part in in_parts([row.id for row in rows]):
        own = entries.c.account_id == account_id, entries.c.id.in_(part)
        connection.execute(entries.delete().where(*own))
    _append(connection, account_id, rows)


def _append(connection: sa.Connection, account_id: int, rows: Sequence[_Row]) -> None:
    if not rows:
        return
    # Positions follow the clock, so that a restored backup does not give out the lost ones again.
    first = max(_end(connection, account_id) + 1, time.time_ns() // 1000)
    numbered = [
        row._asdict() | {"account_id": account_id, "position": position}
        for position, row in enumerate(rows, first)
    ]
    connection.execute(entries.insert(), numbered)
    last = first + len(rows) - 1
    connection.execute(writes.insert(), {"account_id": account_id, "first": first, "last": last})


def _end(connection: sa.Connection, account_id: int) -> int:
    query = sa.select(sa.func.max(writes.c.last)).where(writes.c.account_id == account_id)
    return connection.scalar(query) or 0
