"""Lists that can be searched, filtered, sorted and paged, with all their state in the address.

`page_of` makes a page from rows that are in memory, and `store.lists.page_of` from a large table.
The console shows either with the macros in `templates/lists.html`.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time
from typing import Any, Generic, Self, TypeVar

from malkin_core.errors import InputError
from malkin_core.labels.names import name_key

T = TypeVar("T")
U = TypeVar("U")

PAGE_SIZE = 50
_LONGEST_VALUE = 1000


@dataclass(frozen=True)
class Wanted:
    """What an address's query asks of one list: `search`, `sort`, `after` and its filters."""

    query: Sequence[tuple[str, str]] = ()
    prefix: str = ""

    def of(self, name: str) -> Self:
        """Return what is asked of a further list on the page, whose parameters begin `name.`."""
        return replace(self, prefix=f"{name}.")

    def get(self, name: str) -> str:
        value = dict(self.query).get(self.prefix + name, "")
        if "\0" in value or len(value) > _LONGEST_VALUE:
            raise InputError(f"`{name}` is too long, or is not text")
        return value

    @property
    def search(self) -> str:
        """The text to find, in the form in which names are compared."""
        return name_key(self.get("search"))

    @property
    def offset(self) -> int:
        """How many rows to skip, in a list whose `after` counts rows."""
        after = self.get("after") or "0"
        if not after.isdecimal() or int(after) >= 2**31:
            raise no_such_page()
        return int(after)

    def midnight(self, name: str) -> float | None:
        """Return when the day in this field begins in UTC, if there is one."""
        if not (text := self.get(name)):
            return None
        try:
            return datetime.combine(date.fromisoformat(text), time(), UTC).timestamp()
        except ValueError as error:
            raise InputError(f"`{name}` must be a date such as 2027-01-31") from error

    def sort(self, sorts: Collection[str]) -> str:
        """Return the chosen order, or the first. A leading `-` means descending."""
        wanted = self.get("sort")
        is_known = wanted.removeprefix("-") in (sort.removeprefix("-") for sort in sorts)
        return wanted if is_known else next(iter(sorts))

    def query_with(self, **changes: str | None) -> list[tuple[str, str]]:
        """Return the query with these changes. Unless `after` is one, it asks for a first page."""
        changed = {self.prefix + name: value for name, value in ({"after": None} | changes).items()}
        kept = [(name, value) for name, value in self.query if name not in changed]
        return [(name, value) for name, value in (*kept, *changed.items()) if value]


@dataclass(frozen=True)
class Page(Generic[T]):
    """Some rows of a list, and what its controls offer.

    `count` rows match, or more if `is_count_cut`. `next` is the next page's `after`.
    Each of `sorts` is in the direction that users mostly want.
    `dates` are filters that take a day. The `typed` filters take any text, besides their options.
    """

    wanted: Wanted
    rows: list[T]
    count: int
    next: str | None
    filters: Mapping[str, Collection[str]]
    sorts: Collection[str]
    is_count_cut: bool = False
    dates: Collection[str] = ()
    typed: Collection[str] = ()

    @property
    def is_narrowed(self) -> bool:
        return bool(self.wanted.search) or any(map(self.wanted.get, [*self.filters, *self.dates]))

    def with_rows(self, rows: Iterable[U]) -> "Page[U]":
        fields: dict[str, Any] = vars(self) | {"rows": list(rows)}
        return Page(**fields)


def page_of(
    wanted: Wanted,
    rows: Sequence[T],
    *,
    texts: Callable[[T], Iterable[str | None]],
    filters: Mapping[str, Callable[[T], str]],
    sorts: Mapping[str, Callable[[T], Any]],
) -> Page[T]:
    """Search each row's `texts`, filter by the values that `filters` give it, and sort.

    The first of `sorts` is the default. Ties keep their order, and rows without a value come last.
    """
    options = {name: sorted({value(row) for row in rows}) for name, value in filters.items()}
    if search := wanted.search:
        rows = [row for row in rows if any(search in name_key(t) for t in texts(row) if t)]
    for name, value in filters.items():
        if chosen := wanted.get(name):
            rows = [row for row in rows if value(row) == chosen]

    sort = wanted.sort(sorts)
    key = sort_named(sorts, sort)
    valued = sorted((r for r in rows if key(r) is not None), key=key, reverse=sort.startswith("-"))
    rows = valued + [row for row in rows if key(row) is None]

    start, end = wanted.offset, wanted.offset + PAGE_SIZE
    next_page = str(end) if end < len(rows) else None
    return Page(wanted, rows[start:end], len(rows), next_page, options, list(sorts))


def sort_named(sorts: Mapping[str, T], sort: str) -> T:
    """Return the entry for this order, whichever direction either has."""
    return next(one for name, one in sorts.items() if name.lstrip("-") == sort.lstrip("-"))


def no_such_page() -> InputError:
    return InputError("`after` names no page of this list: start at its first page")
