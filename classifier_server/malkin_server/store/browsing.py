"""The large tables as the console lists them: samples, withdrawals, jobs and the audit log."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass, replace

import sqlalchemy as sa

from malkin_core.kinds import Kind
from malkin_core.wire.accounts import AuditEntry
from malkin_core.wire.samples import StoredSample, Withdrawal
from malkin_core.wire.states import Tlp
from malkin_core.wire.training import JobState, Task
from malkin_server.listing import Page, Wanted
from malkin_server.store import codecs, kinds, lists, sharing
from malkin_server.store.database import iso_time, read_row
from malkin_server.store.jobs import ACTIVE
from malkin_server.store.schema import (
    AUDIT_HAS_TEXT,
    accounts,
    audit_log,
    jobs,
    samples,
    withdrawals,
)

_ID_START = re.compile("[0-9a-f]{4,32}")  # Fewer digits match too many to be of use.
_MOST_NAMES = 10_000  # Both databases limit the parameters of a statement.


@dataclass(frozen=True)
class PastWithdrawal(Withdrawal):
    """`is_undone` says that the sample has since been stored or shared again."""

    is_undone: bool


@dataclass(frozen=True)
class Outcome:
    """What a job did for one kind, without the model's report."""

    promoted: bool
    reason: str
    version: int | None


@dataclass(frozen=True)
class EndedJob:
    id: str
    task: Task
    state: JobState
    force: bool
    switch_codec: bool
    requested_by: str
    cause: str | None
    outcomes: dict[Kind, Outcome]
    error: str | None
    created_at: str
    seconds: float | None


def own_samples(
    connection: sa.Connection, account_id: int, wanted: Wanted, aliases: Collection[str]
) -> Page[StoredSample]:
    """Search the labels, or else for the start of an id. The keys in `aliases` match too."""
    own, search = samples.c.account_id == account_id, None
    if wanted.search:
        text, keys = wanted.search, lists.distinct(connection, samples.c.family_key, own)
        search = _search_samples(text, [key for key in keys if text in key or key in aliases])
    columns = "id", "kind", "family", "family_key", "tlp", "created_at"
    rows = sa.select(*samples.c[columns], codecs.is_synced().label("synced"))
    by_time = samples.c.created_at, samples.c.id
    has_label = samples.c.family_key.is_not(None)
    page = lists.page_of(
        connection,
        wanted,
        rows.where(own, *_of_known_kinds(connection, samples.c.kind)),
        search=search,
        filters={
            "kind": lists.one_of(samples.c.kind, list(Kind)),
            "sharing": lists.one_of(samples.c.tlp, list(Tlp)),
            "label": {"labelled": has_label, "unlabelled": ~has_label},
        },
        sorts={"-uploaded": by_time, "family": (samples.c.family_key, *by_time)},
    )
    if page.is_count_cut and not page.is_narrowed:
        total = connection.execute(sa.select(accounts.c.samples).filter_by(id=account_id))
        page = replace(page, count=total.scalar_one(), is_count_cut=False)
    return page.with_rows(
        StoredSample(r.id, Kind(r.kind), r.family, Tlp(r.tlp), r.synced, iso_time(r.created_at))
        for r in page.rows
    )


def _search_samples(text: str, keys: list[str]) -> lists.Condition:
    """A word such as `dead` can be a label or the start of an id. A label is likelier meant."""
    if not keys:
        return _id_starts(samples.c.id, text)
    if len(keys) > _MOST_NAMES:
        return samples.c.family_key.contains(text, autoescape=True)
    return samples.c.family_key.in_(keys)


def own_withdrawals(
    connection: sa.Connection, account_id: int, wanted: Wanted
) -> Page[PastWithdrawal]:
    """List each id's latest withdrawal. Search for the start of an id."""
    own, later = withdrawals.c.account_id == account_id, withdrawals.alias()
    is_repeated = sa.exists().where(
        later.c.account_id == account_id,
        later.c.id == withdrawals.c.id,
        later.c.sample > withdrawals.c.sample,
    )
    is_undone = sa.exists().where(
        samples.c.account_id == account_id,
        samples.c.id == withdrawals.c.id,
        sharing.may_train() | (samples.c.number != withdrawals.c.sample),
    )
    rows = sa.select(withdrawals, is_undone.label("is_undone"))
    is_pending = withdrawals.c.completed_at.is_(None)
    page = lists.page_of(
        connection,
        wanted,
        rows.where(own, ~is_repeated, *_of_known_kinds(connection, withdrawals.c.kind)),
        search=_id_starts(withdrawals.c.id, wanted.search) if wanted.search else None,
        filters={
            "kind": lists.one_of(withdrawals.c.kind, list(Kind)),
            "state": {"under way": is_pending, "ended": ~is_pending},
        },
        sorts={"-withdrawn": (withdrawals.c.withdrawn_at, withdrawals.c.id)},
    )
    return page.with_rows(read_row(r, PastWithdrawal, is_undone=r.is_undone) for r in page.rows)


def ended_jobs(connection: sa.Connection, wanted: Wanted) -> Page[EndedJob]:
    """Search for a job's id, or for who or what asked for it."""
    texts = jobs.c.id, jobs.c.requested_by, jobs.c.cause
    found = sa.or_(*(text.icontains(wanted.search, autoescape=True) for text in texts))
    rows = sa.select(*(column for column in jobs.c if column is not jobs.c.report))
    page = lists.page_of(
        connection,
        wanted,
        rows.where(jobs.c.state.not_in(ACTIVE)),
        search=found if wanted.search else None,
        filters={
            "state": lists.one_of(jobs.c.state, [s for s in JobState if s not in ACTIVE]),
            "task": lists.one_of(jobs.c.task, list(Task)),
        },
        sorts={"-requested": (jobs.c.created_at, jobs.c.id)},
    )
    return page.with_rows(
        read_row(row, EndedJob, seconds=row.started_at and row.finished_at - row.started_at)
        for row in page.rows
    )


def audit_entries(connection: sa.Connection, wanted: Wanted) -> Page[AuditEntry]:
    """Search the details. Those of uploads, which fill most of a log, have no text."""
    text = wanted.get("search").strip()
    columns = {"who": audit_log.c.actor, "user": audit_log.c.user, "action": audit_log.c.action}
    page = lists.page_of(
        connection,
        wanted,
        audit_log.select(),
        search=_details_mention(text) if text else None,
        filters={
            # A search must use the index without uploads. Adding "" hides the others.
            name: lists.one_of(column + "" if text else column, lists.distinct(connection, column))
            for name, column in columns.items()
        },
        sorts={"-when": [audit_log.c.number]},
    )
    return page.with_rows(read_row(row, AuditEntry) for row in page.rows)


def _details_mention(text: str) -> lists.Condition:
    as_stored = json.dumps(text)[1:-1]
    found = audit_log.c.detail.cast(sa.Text).icontains(as_stored, autoescape=True)
    return sa.and_(found, sa.text(AUDIT_HAS_TEXT))


def _id_starts(column: sa.Column[str], text: str) -> lists.Condition:
    if not _ID_START.fullmatch(text):
        return sa.false()
    return column.between(text.ljust(32, "0"), text.ljust(32, "f"))


def _of_known_kinds(connection: sa.Connection, kind: sa.Column[str]) -> list[lists.Condition]:
    """Leave out another release's kinds. Naming the known ones instead would mislead planners."""
    return [kind != other for other in kinds.unknown(connection)]
