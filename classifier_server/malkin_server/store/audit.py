"""The append-only record of who did what."""

import json
import time
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from malkin_core.wire.accounts import SERVER_ACTOR, AuditEntry
from malkin_server.store.database import read_row
from malkin_server.store.schema import AUDIT_HAS_TEXT, audit_log

MAX_REFUSALS_AN_HOUR = 10
# A search by time allows for clocks that were set back by this many seconds.
_CLOCK_ERROR = 86400


@dataclass(frozen=True)
class Search:
    """What entries must match. `text` is looked for in their details; `until` is left out."""

    actor: str | None = None
    user: str | None = None
    action: str | None = None
    text: str | None = None
    since: float | None = None
    until: float | None = None


def attribute(connection: sa.Connection, actor: str, user: str | None, token: str | None) -> None:
    """Name this user, and its token's label, in all that the transaction records of `actor`."""
    connection.execution_options(audit_names={actor: {"user": user, "token": token}})


def record(connection: sa.Connection, actor: str, action: str, **detail: object) -> None:
    names = connection.get_execution_options().get("audit_names", {}).get(actor, {})
    entry = {"at": time.time(), "actor": actor, "action": action, "detail": detail}
    connection.execute(audit_log.insert(), entry | names)


def room_for_refusals(connection: sa.Connection, action: str) -> int:
    """Return how many more may be recorded now. Strangers cause them, and must not fill the log."""
    newest = sa.select(audit_log.c.at).filter_by(action=action).order_by(audit_log.c.number.desc())
    times = connection.scalars(newest.limit(MAX_REFUSALS_AN_HOUR))
    return MAX_REFUSALS_AN_HOUR - sum(at > time.time() - 3600 for at in times)


def record_refusal(connection: sa.Connection, action: str, reason: str) -> None:
    if room := room_for_refusals(connection, action):
        last = {"note": "further refusals within this hour are not logged"} if room == 1 else {}
        record(connection, SERVER_ACTOR, action, reason=reason, **last)


def entries(
    connection: sa.Connection, before: int | None, limit: int, search: Search
) -> list[AuditEntry]:
    """Return the newest entries that match, the newest first."""
    query = matching(connection, search)
    if before is not None:
        query = query.where(audit_log.c.number < before)
    rows = connection.execute(query.order_by(audit_log.c.number.desc()).limit(limit))
    return [read_row(row, AuditEntry) for row in rows]


def matching(connection: sa.Connection, search: Search) -> sa.Select[*tuple[Any, ...]]:
    """Select the entries that match. Text is looked for in uploads only if they are asked for."""
    query = sa.select(audit_log)
    for name in ("actor", "user", "action"):
        if wanted := getattr(search, name):
            # A search for text must use the index without uploads. Adding "" hides the others.
            column = (
                audit_log.c[name] + "" if search.text and name != "action" else audit_log.c[name]
            )
            query = query.where(column == wanted)
    if search.text:
        as_stored = json.dumps(search.text)[1:-1]
        query = query.where(audit_log.c.detail.cast(sa.Text).icontains(as_stored, autoescape=True))
        if not search.action:
            query = query.where(sa.text(AUDIT_HAS_TEXT))
    if search.since is not None or search.until is not None:
        query = query.where(_between(connection, search.since, search.until))
    return query


def _between(
    connection: sa.Connection, since: float | None, until: float | None
) -> sa.ColumnElement[bool]:
    """Turn a span of time into one of numbers, which every index of the log can use."""
    at = audit_log.c.at
    # Adding 0 keeps a planner from choosing the column's index where another is far quicker.
    plain_at, plain_number = at + 0, audit_log.c.number + 0

    def find(value: Any, *where: sa.ColumnElement[bool]) -> Any:
        return connection.scalar(sa.select(value).where(*where))

    conditions = []
    if since is not None:
        if (first := find(sa.func.min(at), at >= since)) is None:
            return sa.false()
        lowest = find(sa.func.min(plain_number), at.between(first, first + _CLOCK_ERROR))
        conditions += [plain_at >= since, audit_log.c.number >= lowest]
    if until is not None:
        if (last := find(sa.func.max(at), at < until)) is None:
            return sa.false()
        highest = find(sa.func.max(plain_number), at.between(last - _CLOCK_ERROR, last))
        conditions += [plain_at < until, audit_log.c.number <= highest]
    return sa.and_(*conditions)
