"""Quarantine: labels that are kept out of training because they would harm the model.

A hold keeps one sample's label out, and a quarantine is the holds that share an owner and a cause.
Screening compares new labels with the trusted ones: those that samples had at the served model's
`trusted_revision`, less those that were held then. So a label that is replaced is remembered here.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from malkin_core.errors import NotFoundError
from malkin_core.kinds import Kind
from malkin_core.labels.names import name_key
from malkin_core.wire.accounts import SERVER_ACTOR
from malkin_core.wire.rulings import RulingAction
from malkin_core.wire.samples import Quarantine
from malkin_server import crypto
from malkin_server.store import audit, families, kinds, lists, ruled
from malkin_server.store.database import in_parts, iso_time, read_row
from malkin_server.store.schema import (
    accounts,
    earlier_labels,
    holds,
    models,
    ruled_labels,
    rulings,
    samples,
    set_aside,
    tensors,
)

# In place of a hold's `family_key`: for a sample that only a ruling labels, and for a lapsed hold.
_UNLABELLED, _LAPSED = "-", ""
# A hold is about one label, so it lapses when the sample gets another from its owner or a ruling.
HOLD_APPLIES = (holds.c.sample == samples.c.number) & (
    holds.c.family_key == sa.func.coalesce(samples.c.family_key, _UNLABELLED)
)
IS_HELD = HOLD_APPLIES & ~holds.c.released
_OPEN_HOLDS = sa.select(holds.c.sample, holds.c.trusted_family).where(~holds.c.released)
_STALE = -1
_EARLIER_COLUMNS = ["sample", "family", "until"]
_REJECTED = "rejected"


@dataclass(frozen=True)
class Finding:
    """Samples to hold, by number. They make a quarantine for each owner, and perhaps each label."""

    samples: Sequence[int]
    cause: str
    reason: str
    alias_of: str | None
    is_by_label: bool = True


@dataclass(frozen=True)
class Findings:
    """What a screening found at revision `seen`, against the labels trusted at `against`."""

    seen: int
    against: int
    found: Sequence[Finding]


def note_relabelling(connection: sa.Connection, rows: Sequence[Any], revision: int) -> None:
    """Call before this revision gives these rows of `samples` new labels. That ends rulings."""
    numbers = [row.number for row in rows]
    _remember_trusted(connection, numbers, revision)
    for part in in_parts(numbers):
        ended = ruled_labels.delete().where(ruled_labels.c.sample.in_(part))
        _lapse(connection, connection.scalars(ended.returning(ruled_labels.c.sample)).all())


def note_ruling(connection: sa.Connection, numbers: Sequence[int], revision: int) -> None:
    """Call before this revision begins or ends a ruling on these samples."""
    _remember_trusted(connection, numbers, revision)
    _lapse(connection, numbers)


def _remember_trusted(connection: sa.Connection, numbers: Sequence[int], until: int) -> None:
    """Remember what these samples have trained as, and forget the doubts about that."""
    is_open = (holds.c.sample == samples.c.number) & ~holds.c.released
    trusted = sa.case((holds.c.sample.is_(None), ruled.LABEL), else_=holds.c.trusted_family)
    query = sa.select(samples.c.number, trusted, sa.literal(until))
    query = ruled.with_rulings(query.select_from(samples.outerjoin(holds, is_open)))
    for part in in_parts(numbers):
        these = query.where(samples.c.number.in_(part))
        connection.execute(earlier_labels.insert().from_select(_EARLIER_COLUMNS, these))
        connection.execute(set_aside.delete().where(set_aside.c.sample.in_(part)))


def _lapse(connection: sa.Connection, numbers: Sequence[int]) -> None:
    for part in in_parts(numbers):
        these = holds.update().where(holds.c.sample.in_(part))
        connection.execute(these.values(family_key=_LAPSED))


def earlier_families(connection: sa.Connection, kind: Kind, revision: int) -> dict[int, str | None]:
    """Return the label trusted at this revision, for each sample since relabelled or held."""
    replaced = sa.select(earlier_labels.c.sample, earlier_labels.c.family).join(samples)
    replaced = replaced.where(samples.c.kind == kind, earlier_labels.c.until > revision)
    held = _OPEN_HOLDS.join(samples).where(samples.c.kind == kind)
    queries = replaced.order_by(earlier_labels.c.until.desc()), held
    return {number: family for query in queries for number, family in connection.execute(query)}


def hold(connection: sa.Connection, kind: Kind, findings: Findings) -> None:
    """Record these holds. Older ones stay until `admit` lifts them."""
    earlier = earlier_families(connection, kind, findings.against)
    relabelled = sa.exists().where(
        earlier_labels.c.sample == samples.c.number, earlier_labels.c.until > findings.seen
    )
    released = sa.exists().where(HOLD_APPLIES, holds.c.released)
    query = sa.select(samples, accounts.c.name.label("owner"), relabelled.label("is_relabelled"))
    query = query.add_columns(ruled_labels.c.ruling_id).select_from(samples.join(accounts))
    query = ruled.with_rulings(query).where(~released)
    known = set(connection.scalars(sa.select(holds.c.id).distinct()))
    for finding in findings.found:
        for numbers in in_parts(finding.samples):
            rows = connection.execute(query.where(samples.c.number.in_(numbers))).all()
            records = [_record(row, finding, earlier.get(row.number)) for row in rows]
            if records:
                connection.execute(
                    holds.delete().where(holds.c.sample.in_([r.number for r in rows]))
                )
                connection.execute(holds.insert().values(seen_revision=findings.seen), records)
            for row, record in zip(rows, records, strict=True):
                if record["id"] not in known:
                    known.add(record["id"])
                    facts = {"id": record["id"], "owner": row.owner, "cause": finding.cause}
                    audit.record(connection, SERVER_ACTOR, "quarantine", kind=kind, **facts)


def admit(connection: sa.Connection, kind: Kind, codec_id: str, findings: Findings) -> None:
    """Lift the holds on labels that the newly served model has learned, given its screening."""
    screened = sa.exists().where(tensors.c.sample == holds.c.sample, tensors.c.codec_id == codec_id)
    lifted = screened & (holds.c.seen_revision <= findings.seen) & ~holds.c.released
    # Holding again renews those that must stay.
    connection.execute(holds.update().where(lifted).values(seen_revision=_STALE))
    hold(connection, kind, findings)
    stale = holds.c.seen_revision == _STALE
    _remember_untrusted(connection, stale, findings.seen)
    connection.execute(holds.delete().where(stale))

    oldest = sa.select(sa.func.min(models.c.trusted_revision)).where(models.c.kind == kind)
    of_kind = sa.exists().where(samples.c.number == earlier_labels.c.sample, samples.c.kind == kind)
    spent = of_kind, earlier_labels.c.until <= oldest.scalar_subquery()
    connection.execute(earlier_labels.delete().where(*spent))


def release(connection: sa.Connection, quarantine_id: str, ruling_id: str, revision: int) -> None:
    """Let these labels train whatever they do to the model. Their holds take the ruling's id."""
    these = (holds.c.id == quarantine_id) & sa.exists().where(IS_HELD)
    _remember_untrusted(connection, these, revision)
    connection.execute(holds.update().where(these).values(released=True, id=ruling_id))


def get(connection: sa.Connection, quarantine_id: str) -> Quarantine:
    found = next((one for one in waiting(connection) if one.id == quarantine_id), None)
    if found is None:
        raise NotFoundError(
            f"nothing waits in quarantine {quarantine_id}: see `malkin admin quarantine`"
        )
    return found


def waiting(connection: sa.Connection, account_id: int | None = None) -> list[Quarantine]:
    """Return one owner's quarantines, or everyone's, largest first."""
    shared = holds.c.id, samples.c.kind, accounts.c.name.label("owner"), holds.c.cause
    details = ruled.LABEL.label("family"), holds.c.reason, holds.c.alias_of, holds.c.checked_at
    is_own = sa.true() if account_id is None else samples.c.account_id == account_id
    has_one_name = sa.func.min(ruled.LABEL_KEY) == sa.func.max(ruled.LABEL_KEY)
    query = (
        sa.select(*shared, *(sa.func.max(column).label(column.name) for column in details))
        .add_columns(sa.func.count().label("samples"), has_one_name.label("has_one_name"))
        .select_from(holds.join(samples).join(accounts).outerjoin(ruled_labels, ruled.APPLIES))
        .where(IS_HELD, lists.unindexed(is_own, kinds.is_known(samples.c.kind)))
        .group_by(*shared)
        .order_by(sa.func.count().desc(), holds.c.id)
    )
    return [
        read_row(row, Quarantine, family=row.family if row.has_one_name else None)
        for row in connection.execute(query)
    ]


def rejected(connection: sa.Connection, account_id: int) -> list[Quarantine]:
    """Return the owner's labels that the admin has rejected, each group under its ruling's id."""
    shared = rulings.c.id, rulings.c.kind, rulings.c.family, rulings.c.at, accounts.c.name
    query = (
        sa.select(*shared, sa.func.count(), sa.func.max(ruled_labels.c.reason))
        .select_from(rulings.join(ruled_labels).join(samples, ruled.APPLIES).join(accounts))
        .where(rulings.c.action == RulingAction.REJECT, kinds.is_known(rulings.c.kind))
        # The sum keeps the database from walking the index of all the account's samples.
        .where(accounts.c.id + 0 == account_id)
        .group_by(*shared)
        .order_by(rulings.c.at)
    )
    found = []
    for id_, kind, family, at, owner, size, why in connection.execute(query):
        facts = size, _REJECTED, f"the admin rejected them: {why}", None, iso_time(at)
        found.append(Quarantine(id_, Kind(kind), owner, family, *facts))
    return found


def sample_ids(
    connection: sa.Connection, account_id: int, quarantine_id: str, limit: int, after: str | None
) -> list[str]:
    """Return one page of the ids of the owner's samples in this quarantine, or this rejection."""
    # As in `rejected`, the sum avoids the index of all the account's samples.
    own = sa.select(samples.c.id.label("id")).where(
        samples.c.account_id + 0 == account_id, samples.c.id > (after or "")
    )
    query = sa.union_all(
        own.where(IS_HELD, holds.c.id == quarantine_id),
        own.where(ruled.APPLIES, ruled_labels.c.ruling_id == quarantine_id),
    )
    return list(connection.scalars(query.order_by("id").limit(limit)))


def awaits_training(connection: sa.Connection, kind: Kind, trained: int) -> bool:
    """Whether a label was corrected or ruled on since this revision, or an alias accepted."""
    ruled_on = sa.exists().where(rulings.c.kind == kind, rulings.c.revision > trained)
    corrected = sa.exists().where(
        earlier_labels.c.sample == samples.c.number,
        samples.c.kind == kind,
        earlier_labels.c.until > trained,
        earlier_labels.c.family.is_not(None)
        | earlier_labels.c.sample.in_(sa.select(holds.c.sample)),
    )
    if connection.scalar(sa.select(corrected | ruled_on)):
        return True
    pairs = offered_aliases(connection, kind)
    registry = families.registry(connection, kind) if pairs else {}
    return any(registry.get(key) == registry.get(name_key(other)) for key, other in pairs)


def offered_aliases(connection: sa.Connection, kind: Kind) -> Sequence[tuple[str, str]]:
    """Return the key of each label that waits as an alias, and the family that it may stand for."""
    query = sa.select(ruled.LABEL_KEY, holds.c.alias_of).select_from(holds.join(samples)).distinct()
    query = ruled.with_rulings(query).where(IS_HELD, holds.c.alias_of.is_not(None))
    rows = connection.execute(query.where(lists.unindexed(samples.c.kind == kind)))
    return [(key, other) for key, other in rows]


def _record(row: Any, finding: Finding, trusted_family: str | None) -> dict[str, Any]:
    topic = [row.kind, row.account_id, finding.cause, finding.is_by_label and row.family_key]
    reason = finding.reason
    if row.ruling_id:  # What the admin said waits apart from what the owner said.
        topic[-1], reason = row.ruling_id, f"the admin gave this label, and {reason}"
    return {
        "sample": row.number,
        "id": crypto.checksum(repr(topic).encode()).hex()[:16],
        # A label given since the screening is not the one that was found at fault.
        "family_key": _LAPSED if row.is_relabelled else row.family_key or _UNLABELLED,
        "trusted_family": trusted_family,
        "cause": finding.cause,
        "reason": reason,
        "alias_of": finding.alias_of,
        "released": False,
        "checked_at": time.time(),
    }


def _remember_untrusted(
    connection: sa.Connection, which: sa.ColumnElement[bool], until: int
) -> None:
    """Remember what these holds trained as, so that a rollback does not trust the held labels."""
    held = sa.select(holds.c.sample, holds.c.trusted_family, sa.literal(until)).where(which)
    connection.execute(earlier_labels.insert().from_select(_EARLIER_COLUMNS, held))
