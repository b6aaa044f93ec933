"""The large tables as the console lists them: samples, verdicts, withdrawals, notes and logs."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass, replace

import sqlalchemy as sa

from malkin_core.kinds import Kind
from malkin_core.wire.accounts import AuditEntry
from malkin_core.wire.changes import UNKNOWN, RecentChange
from malkin_core.wire.notes import ReceivedNote, SentNote
from malkin_core.wire.samples import StoredSample, Withdrawal
from malkin_core.wire.states import Tlp
from malkin_core.wire.training import JobState, Task
from malkin_server.listing import Page, Wanted
from malkin_server.store import audit, codecs, inbox, kinds, lists, notes, sample_lists, sharing
from malkin_server.store.database import read_row
from malkin_server.store.jobs import ACTIVE
from malkin_server.store.schema import (
    AUDIT_HAS_TEXT,
    accounts,
    audit_log,
    jobs,
    note_replies,
    samples,
    verdicts,
    withdrawals,
)
from malkin_server.store.schema import notes as note_rows

_ANY_FAMILY = "any family"
_DAY = 24 * 3600
_NOTES_BY_TIME = note_rows.c.asked_at, note_rows.c.id
_ITS_VERDICT = (verdicts.c.sample == samples.c.number) & verdicts.c.is_current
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
        search = _search_samples(text, [key for key in keys if text in key or key in aliases])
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
    some = sa.select(sa.func.count()).select_from(matches.limit(sample_lists.FEW).subquery())
    if connection.execute(some).scalar_one() == sample_lists.FEW:
        return None
    return samples.c.number.in_(matches.where(verdicts.c.is_current).correlate(None))


def _search_samples(text: str, keys: list[str]) -> lists.Condition:
    """A word such as `dead` can be a label or the start of an id. A label is likelier meant."""
    if not keys:
        return _id_starts(samples.c.id, text)
    if len(keys) > _MOST_NAMES:
        return samples.c.family_key.contains(text, autoescape=True)
    return samples.c.family_key.in_(keys)


def count_by_tlp(connection: sa.Connection, account_id: int) -> dict[Tlp, int]:
    counts = (sa.func.count().filter(samples.c.tlp == tlp) for tlp in Tlp)
    row = connection.execute(sa.select(*counts).where(samples.c.account_id == account_id)).one()
    return dict(zip(Tlp, row, strict=True))


def changed_verdicts(
    connection: sa.Connection, account_id: int, wanted: Wanted
) -> Page[RecentChange]:
    """List each sample's latest change. Search both verdicts, or for the start of an id."""
    text = wanted.get("search").strip()
    # As a sum the name has no index, which holds the verdicts that never changed too.
    name, previous = verdicts.c.name + "", verdicts.c.previous
    found = name.icontains(text, autoescape=True) | previous.icontains(text, autoescape=True)
    was_named = sa.func.coalesce(previous, UNKNOWN) != UNKNOWN

    def of_sample(column: sa.Column[str]) -> sa.ScalarSelect[str]:
        return sa.select(column).where(samples.c.number == verdicts.c.sample).scalar_subquery()

    rows = sa.select(*verdicts.c["id", "name", "previous", "changed_at", "position"])
    rows = rows.add_columns(
        *(of_sample(c).label(c.name) for c in samples.c["kind", "family", "tlp"])
    )
    page = lists.page_of(
        connection,
        wanted,
        rows.where(
            verdicts.c.account_id == account_id,
            verdicts.c.position > 0,
            *_of_known_kinds(connection, of_sample(samples.c.kind)),
        ),
        search=found | _id_starts(verdicts.c.id + "", wanted.search) if text else None,
        filters={
            "change": {
                "newly named": ~was_named & (name != UNKNOWN),
                "another family": was_named & (name != UNKNOWN),
                "now unknown": name == UNKNOWN,
            }
        },
        sorts={"-changed": [verdicts.c.position]},
    )
    return page.with_rows(
        read_row(row, RecentChange, verdict=row.name, label=row.family) for row in page.rows
    )


def received_notes(
    connection: sa.Connection, account_id: int, wanted: Wanted
) -> Page[ReceivedNote]:
    """The notes come without their samples, which take a query or two for each."""
    page = lists.computed_page(
        connection,
        wanted,
        inbox.select_received(account_id, wanted.get("search").strip()),
        filters={"state": {state.value: test for state, test in inbox.IS_IN_STATE.items()}},
        sorts={"-asked": _NOTES_BY_TIME, "asker": (accounts.c.key, *_NOTES_BY_TIME)},
    )
    return page.with_rows(map(inbox.describe, page.rows))


def sent_notes(connection: sa.Connection, account_id: int, wanted: Wanted) -> Page[SentNote]:
    is_answered = notes.ITS_ANSWERS.exists()
    has_news = notes.ITS_ANSWERS.where(note_replies.c.is_new).exists()
    page = lists.computed_page(
        connection,
        wanted,
        notes.select_sent(account_id, wanted.get("search").strip()),
        filters={"answers": {"new": has_news, "some": is_answered, "none": ~is_answered}},
        sorts={"-asked": _NOTES_BY_TIME, "family": (note_rows.c.family_key, *_NOTES_BY_TIME)},
    )
    return page.with_rows(notes.with_answers(connection, page.rows))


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
    rows, since, last_day = audit_log.select(), wanted.midnight("from"), wanted.midnight("to")
    if since is not None or last_day is not None:
        until = None if last_day is None else last_day + _DAY
        rows = rows.where(audit.between(connection, since, until))
    page = lists.page_of(
        connection,
        wanted,
        rows,
        search=_details_mention(text) if text else None,
        filters={
            # A search must use the index without uploads. Adding "" hides the others.
            name: lists.one_of(column + "" if text else column, lists.distinct(connection, column))
            for name, column in columns.items()
        },
        sorts={"-when": [audit_log.c.number]},
    )
    page = replace(page, dates=("from", "to"))
    return page.with_rows(read_row(row, AuditEntry) for row in page.rows)


def latest_entry(connection: sa.Connection, actor: str) -> int:
    """Return a number that grows whenever this account changes something."""
    own = sa.select(sa.func.max(audit_log.c.number)).where(audit_log.c.actor == actor)
    return connection.scalar(own) or 0


def _details_mention(text: str) -> lists.Condition:
    as_stored = json.dumps(text)[1:-1]
    found = audit_log.c.detail.cast(sa.Text).icontains(as_stored, autoescape=True)
    return sa.and_(found, sa.text(AUDIT_HAS_TEXT))


def _id_starts(column: sa.ColumnElement[str], text: str) -> lists.Condition:
    if not _ID_START.fullmatch(text):
        return sa.false()
    return column.between(text.ljust(32, "0"), text.ljust(32, "f"))


def _of_known_kinds(
    connection: sa.Connection, kind: sa.ColumnElement[str]
) -> list[lists.Condition]:
    """Leave out another release's kinds. Naming the known ones instead would mislead planners."""
    return [kind != other for other in kinds.unknown(connection)]
