"""The large tables as the console lists them: samples, verdicts, withdrawals, notes and logs."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import sqlalchemy as sa

from malkin_core.kinds import Kind
from malkin_core.labels.names import name_key
from malkin_core.wire.accounts import AuditEntry
from malkin_core.wire.changes import UNKNOWN, RecentChange
from malkin_core.wire.notes import ReceivedNote, SentNote
from malkin_core.wire.samples import StoredSample, Withdrawal
from malkin_core.wire.states import Tlp
from malkin_core.wire.training import JobState, Task
from malkin_server.listing import Page, Wanted
from malkin_server.store import audit, codecs, inbox, kinds, lists, notes, sample_lists
from malkin_server.store.database import read_row
from malkin_server.store.jobs import ACTIVE
from malkin_server.store.schema import (
    accounts,
    audit_log,
    jobs,
    note_replies,
    samples,
    verdicts,
    withdrawals,
)
from malkin_server.store.schema import notes as note_rows
from malkin_server.store.verdicts import Change, at_positions
from malkin_server.store.withdrawals import IS_UNDONE, latest

_ANY_FAMILY = "any family"
_DAY = 24 * 3600
_NOTES_BY_TIME = note_rows.c.asked_at, note_rows.c.id
_ITS_VERDICT = (verdicts.c.sample == samples.c.number) & verdicts.c.is_current
_ID_START = re.compile("[0-9a-f]{4,32}")  # Fewer digits match too many to be of use.
_CHANGES = {change.name.lower().replace("_", " "): change for change in Change}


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
    connection: sa.Connection,
    account_id: int,
    wanted: Wanted,
    aliases: Collection[str],
    verdict_names: Collection[str],
) -> Page[StoredSample]:
    """Search the labels, or else for the start of an id. The keys in `aliases` match too.

    `verdict_names` are the names that the wanted verdict stands for.
    """
    own, search = samples.c.account_id == account_id, None
    if wanted.search:
        text, keys = wanted.search, lists.distinct(connection, samples.c.family_key, own)
        # A word such as `dead` can be a label or the start of an id. A label is likelier meant.
        if keys := [key for key in keys if text in key or key in aliases]:
            search = lists.among(connection, samples.c.family_key, keys, text)
        else:
            search = _id_starts(samples.c.id, text)
    by_time = samples.c.created_at, samples.c.id
    sorts = {"-uploaded": by_time, "family": (samples.c.family_key, *by_time)}
    by_verdict: dict[str, lists.Condition] = {}
    most_counted = None
    if chosen := wanted.get("verdict"):
        if (rare := _with_rare_verdict(connection, account_id, verdict_names)) is not None:
            # This names the account, whose own index would now be the slower way in.
            own, by_verdict[chosen] = sa.true(), rare
        else:
            # Each sample's verdict must be looked up. By label, the first match may be far off.
            by_verdict[chosen] = (
                sa.select(_is_named(verdict_names)).where(_ITS_VERDICT).scalar_subquery()
            )
            sorts, most_counted = {"-uploaded": by_time}, lists.MOST_COUNTED // 10
    columns = "id", "kind", "family", "family_key", "tlp", "created_at"
    verdict = sa.select(verdicts.c.name).where(_ITS_VERDICT).scalar_subquery().label("verdict")
    rows = sa.select(*samples.c[columns], codecs.is_synced().label("synced"), verdict)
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
            "verdict": by_verdict,
        },
        sorts=sorts,
        most_counted=most_counted,
    )
    if page.is_count_cut and not page.is_narrowed:
        total = connection.execute(sa.select(accounts.c.samples).filter_by(id=account_id))
        page = replace(page, count=total.scalar_one(), is_count_cut=False)
    page = replace(
        page, filters={**page.filters, "verdict": [UNKNOWN, _ANY_FAMILY]}, typed=["verdict"]
    )
    return page.with_rows(map(sample_lists.describe, page.rows))


def _is_named(names: Collection[str]) -> lists.Condition:
    name = verdicts.c.name
    return (name < UNKNOWN) | (name > UNKNOWN) if _ANY_FAMILY in names else name.in_(names)


def _with_rare_verdict(
    connection: sa.Connection, account_id: int, names: Collection[str]
) -> lists.Condition | None:
    """Select the account's samples that have this verdict, unless they are too many to sort."""
    matches = sa.select(verdicts.c.sample).filter_by(account_id=account_id)
    matches = matches.where(_is_named(names))
    if lists.count(connection, matches.limit(sample_lists.FEW)) == sample_lists.FEW:
        return None
    return samples.c.number.in_(matches.where(verdicts.c.is_current).correlate(None))


def count_by_tlp(connection: sa.Connection, account_id: int) -> dict[Tlp, int]:
    counts = (sa.func.count().filter(samples.c.tlp == tlp) for tlp in Tlp)
    row = connection.execute(sa.select(*counts).where(samples.c.account_id == account_id)).one()
    return dict(zip(Tlp, row, strict=True))


def changed_verdicts(
    connection: sa.Connection, account_id: int, wanted: Wanted
) -> Page[RecentChange]:
    """List each sample's latest change. Search both verdicts, or for the start of an id."""
    own = verdicts.c.account_id == account_id, verdicts.c.position.is_not(None)
    its_kind = sa.select(samples.c.kind).where(samples.c.number == verdicts.c.sample)
    positions = sa.select(verdicts.c.position)
    positions = positions.where(*own, *_of_known_kinds(connection, its_kind.scalar_subquery()))
    if chosen := wanted.get("change"):
        positions = positions.where(verdicts.c.change == _CHANGES.get(chosen, 0))
    known_count = None
    if wanted.search:
        ways = _ways_to_match(connection, account_id, own, wanted.search)
        positions, known_count = lists.matching_any(connection, positions, ways)
    order: Any = positions.selected_columns
    page = lists.page_of(
        connection, wanted, positions, sorts={"-changed": list(order)}, known_count=known_count
    )
    listed = [row.position for row in page.rows]
    rows = sorted(
        at_positions(connection, account_id, listed), key=lambda r: listed.index(r.position)
    )
    page = replace(page, filters={"change": list(_CHANGES)})
    return page.with_rows(read_row(row, RecentChange, verdict=row.name) for row in rows)


def _ways_to_match(
    connection: sa.Connection, account_id: int, own: Sequence[lists.Condition], text: str
) -> list[lists.Condition]:
    """Names are few, so find those that match. An index then leads to their changes."""
    ways = []
    for column in verdicts.c["name", "previous"]:
        if names := [n for n in lists.distinct(connection, column, *own) if text in name_key(n)]:
            ways.append(lists.among(connection, column, names, text))
    if _ID_START.fullmatch(text):
        by_id = sa.select(verdicts.c.position).join(samples).correlate(None)
        by_id = by_id.where(samples.c.account_id == account_id, _id_starts(samples.c.id, text))
        ways.append(verdicts.c.position.in_(by_id))
    return ways or [sa.false()]


def received_notes(
    connection: sa.Connection, account_id: int, wanted: Wanted
) -> Page[ReceivedNote]:
    """The notes come without their samples, which only a note's own page shows."""
    page = lists.computed_page(
        connection,
        wanted,
        inbox.select_received(account_id, wanted.get("search").strip()),
        filters={"state": {state.value: test for state, test in inbox.IS_IN_STATE.items()}},
        sorts={"-asked": _NOTES_BY_TIME, "asker": (accounts.c.key, *_NOTES_BY_TIME)},
    )
    return page.with_rows(map(inbox.describe, page.rows))


def sent_notes(
    connection: sa.Connection, account_id: int, reader: str, wanted: Wanted
) -> Page[SentNote]:
    is_answered = notes.ITS_ANSWERS.exists()
    has_news = notes.ITS_ANSWERS.where(note_replies.c.is_new, note_rows.c.user == reader).exists()
    page = lists.computed_page(
        connection,
        wanted,
        notes.select_sent(account_id, wanted.get("search").strip()),
        filters={"answers": {"new": has_news, "some": is_answered, "none": ~is_answered}},
        sorts={"-asked": _NOTES_BY_TIME, "family": (note_rows.c.family_key, *_NOTES_BY_TIME)},
    )
    return page.with_rows(notes.with_answers(connection, page.rows, reader))


def own_withdrawals(
    connection: sa.Connection, account_id: int, wanted: Wanted
) -> Page[PastWithdrawal]:
    """List each id's latest withdrawal. Search for the start of an id."""
    rows = latest(account_id).add_columns(IS_UNDONE.label("is_undone"))
    is_pending = withdrawals.c.completed_at.is_(None)
    page = lists.page_of(
        connection,
        wanted,
        rows.where(*_of_known_kinds(connection, withdrawals.c.kind)),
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
    last_day = wanted.midnight("to")
    search = audit.Search(
        actor=wanted.get("who"),
        user=wanted.get("user"),
        action=wanted.get("action"),
        text=wanted.get("search").strip(),
        since=wanted.midnight("from"),
        until=None if last_day is None else last_day + _DAY,
    )
    page = lists.page_of(
        connection,
        wanted,
        audit.matching(connection, search),
        # Unlike the API, the console never reads through the uploads.
        search=sa.false() if search.text and search.action == "upload" else None,
        sorts={"-when": [audit_log.c.number]},
    )
    columns = {"who": audit_log.c.actor, "user": audit_log.c.user, "action": audit_log.c.action}
    options = {name: lists.distinct(connection, column) for name, column in columns.items()}
    page = replace(page, filters=options, dates=("from", "to"))
    return page.with_rows(read_row(row, AuditEntry) for row in page.rows)


def latest_entry(connection: sa.Connection, actor: str) -> int:
    """Return a number that grows whenever this account changes something."""
    own = sa.select(sa.func.max(audit_log.c.number)).where(audit_log.c.actor == actor)
    return connection.scalar(own) or 0


def _id_starts(column: sa.ColumnElement[str], text: str) -> lists.Condition:
    if not _ID_START.fullmatch(text):
        return sa.false()
    return column.between(text.ljust(32, "0"), text.ljust(32, "f"))


def _of_known_kinds(
    connection: sa.Connection, kind: sa.ColumnElement[str]
) -> list[lists.Condition]:
    """Leave out another release's kinds. Naming the known ones instead would mislead planners."""
    return [kind != other for other in kinds.unknown(connection)]
