"""Search, filter, sort and page a large table, in a time that hardly grows with it.

A page starts after the last row's values rather than at an offset, and counting stops early.
Each order needs an index that also holds every column that is filtered on.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any

import msgspec
import sqlalchemy as sa

from malkin_server import listing
from malkin_server.listing import Page, Wanted

Condition = sa.ColumnElement[bool]
Order = Sequence[sa.Column[Any]]

MOST_COUNTED = 10_000
_MOST_SORTED = 300_000  # Sorting these takes about as long as passing over the rest of a million.
_MOST_PARAMETERS = 10_000
_CURSOR_TYPES = {
    int: Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)],
    float: float,
    str: Annotated[str, msgspec.Meta(pattern="^[^\0]*$")],
}


def page_of(
    connection: sa.Connection,
    wanted: Wanted,
    rows: sa.Select[*tuple[Any, ...]],
    *,
    search: Condition | None = None,
    filters: Mapping[str, Mapping[str, Condition]] = {},
    sorts: Mapping[str, Order],
    most_counted: int | None = None,
    known_count: int | None = None,
) -> Page[sa.Row[*tuple[Any, ...]]]:
    """Return a page of `rows`. `search` selects those that match the wanted text, if there is any.

    `filters` has a condition for each option of each filter. The first of `sorts` is the default.
    An order's columns must be among those selected, and tell all rows apart. Only its first may
    be null, and such rows come last. `known_count` saves counting, and may be any that is too high
    to be shown.
    """
    rows = _filtered(wanted, rows if search is None else rows.where(search), filters)
    sort = wanted.sort(sorts)
    order, size = listing.sort_named(sorts, sort), listing.PAGE_SIZE
    after = _read_cursor(wanted.get("after"), order)

    most_counted = most_counted or MOST_COUNTED
    some = rows.with_only_columns(order[-1]).limit(most_counted + 1)
    total = known_count or count(connection, some)
    found: list[sa.Row[*tuple[Any, ...]]] = []
    for part in _parts_after(order, after, descending=sort.startswith("-")):
        if limit := min(size + 1, total) - len(found):
            columns = [column.desc() if sort.startswith("-") else column for column in order]
            found += connection.execute(rows.where(part).order_by(*columns).limit(limit))

    next_page = None
    if len(found) > size:
        last = found[size - 1]
        next_page = msgspec.json.encode([getattr(last, column.name) for column in order]).decode()
    shown, is_cut = min(total, most_counted), total > most_counted
    return Page(wanted, found[:size], shown, next_page, filters, list(sorts), is_cut)


def computed_page(
    connection: sa.Connection,
    wanted: Wanted,
    rows: sa.Select[*tuple[Any, ...]],
    *,
    filters: Mapping[str, Mapping[str, Condition]],
    sorts: Mapping[str, Sequence[sa.ColumnElement[Any]]],
) -> Page[sa.Row[*tuple[Any, ...]]]:
    """Return a page of rows that no index can order, such as groups. Its time grows with them.

    The caller has applied the search. An order's expressions must tell all rows apart.
    """
    sort = wanted.sort(sorts)
    order = [
        (one.desc() if sort.startswith("-") else one.asc()).nulls_last()
        for one in listing.sort_named(sorts, sort)
    ]
    rows = _filtered(wanted, rows, filters)
    counted = rows.add_columns(sa.func.count().over().label("total")).order_by(*order)
    found = list(connection.execute(counted.offset(wanted.offset).limit(listing.PAGE_SIZE)))
    if wanted.offset and not found:  # The list has shrunk since the link was made.
        first = replace(wanted, query=wanted.query_with())
        return computed_page(connection, first, rows, filters=filters, sorts=sorts)
    total, end = found[0].total if found else 0, wanted.offset + len(found)
    return Page(wanted, found, total, str(end) if end < total else None, filters, list(sorts))


def count(connection: sa.Connection, rows: sa.SelectBase) -> int:
    return connection.execute(sa.select(sa.func.count()).select_from(rows.subquery())).scalar_one()


def matching_any(
    connection: sa.Connection, rows: sa.Select[Any], ways: Sequence[Condition]
) -> tuple[sa.Select[Any], int | None]:
    """Narrow a list by conditions that each have an index. Also return a `known_count`.

    Few matches are taken from those indexes and sorted. Many are met soon in the list's own order.
    """
    matches = [rows.where(way) for way in ways]
    found = count(connection, sa.union_all(*matches).limit(_MOST_SORTED))
    known_count = found if found > len(ways) * MOST_COUNTED else None  # Ways can share rows.
    if found == _MOST_SORTED:
        return rows.where(unindexed(sa.or_(*ways))), known_count
    # The limit keeps a planner from going through the whole list after all.
    return sa.select(sa.union(*matches).limit(_MOST_SORTED).subquery()), known_count


def among(
    connection: sa.Connection, column: sa.ColumnElement[str], values: list[str], text: str
) -> Condition:
    """Select the rows with one of `values`, which a search for `text` has found."""
    if connection.dialect.name == "postgresql":  # Its driver is slow with many parameters.
        return column == sa.any_(sa.literal(values, sa.ARRAY(sa.Text)))
    if len(values) > _MOST_PARAMETERS:
        return column.icontains(text, autoescape=True)
    return column.in_(values)


def one_of(column: sa.ColumnElement[str], values: Sequence[str]) -> dict[str, Condition]:
    """Return the options of a filter on one column's value."""
    return {value: column == value for value in values}


def unindexed(*conditions: Condition) -> Condition:
    """Test rows that are found another way, without offering the planner these columns' indexes.

    Adding 0 to a column does that too, but PostgreSQL then expects hardly a row, and joins badly.
    """
    return sa.func.coalesce(sa.and_(*conditions), sa.false(), type_=sa.Boolean)


def distinct(connection: sa.Connection, column: sa.Column[str], *among: Condition) -> list[str]:
    """Return a column's values in order, by hopping along its index from each to the next."""
    lowest = sa.select(column).where(*among).order_by(column).limit(1)
    first = lowest.where(column.is_not(None)).scalar_subquery()
    hops = sa.select(first.label("value")).cte(recursive=True)
    following = lowest.where(column > hops.c.value).correlate(hops).scalar_subquery()
    hops = hops.union_all(sa.select(following).where(hops.c.value.is_not(None)))
    return list(connection.scalars(sa.select(hops.c.value).where(hops.c.value.is_not(None))))


def _filtered(
    wanted: Wanted,
    rows: sa.Select[*tuple[Any, ...]],
    filters: Mapping[str, Mapping[str, Condition]],
) -> sa.Select[*tuple[Any, ...]]:
    for name, options in filters.items():
        if chosen := wanted.get(name):
            rows = rows.where(options.get(chosen, sa.false()))
    return rows


def _read_cursor(after: str, order: Order) -> Sequence[Any]:
    types: list[Any] = [_CURSOR_TYPES[column.type.python_type] for column in order]
    if order[0].nullable:
        types[0] = types[0] | None
    try:
        return msgspec.json.decode(after, type=tuple[*types]) if after else ()  # type: ignore[valid-type]
    except msgspec.DecodeError as error:
        raise listing.no_such_page() from error


def _parts_after(order: Order, after: Sequence[Any], descending: bool) -> list[Condition]:
    """Select the rows that follow. Nulls are a part of their own, as databases differ on them."""

    def follows(columns: Order, values: Sequence[Any]) -> Condition:
        row, last = sa.tuple_(*columns), tuple(values)
        return row < last if descending else row > last

    first = order[0]
    if after and after[0] is None:
        return [first.is_(None) & follows(order[1:], after[1:])]
    rest = follows(order, after) if after else sa.true()
    return [first.is_not(None) & rest, first.is_(None)] if first.nullable else [rest]
