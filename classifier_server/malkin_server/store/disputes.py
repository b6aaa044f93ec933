"""Disputed labels: conflicts between near-copies, and samples that the label check set aside.

Training records which samples it found. Their labels are read as they are now, so a conflict is
over as soon as a relabelling, a withdrawal, an alias or a ruling has made its samples agree.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from malkin_core.errors import NotFoundError
from malkin_core.kinds import Kind
from malkin_core.labels.names import name_key
from malkin_core.wire.rulings import (
    Claim,
    Conflict,
    ConflictOrder,
    Dispute,
    DisputeState,
    Found,
    RulingAction,
    SetAside,
)
from malkin_server import crypto
from malkin_server.store import kinds, lists, quarantine, ruled, sharing
from malkin_server.store.database import in_parts, iso_time, read_row
from malkin_server.store.schema import (
    accounts,
    conflicts,
    earlier_labels,
    families,
    holds,
    ruled_labels,
    rulings,
    samples,
    set_aside,
)

_CLAIMS_LISTED = 20
# The samples in conflicts, each with the family that it trains as.
_MEMBERS = (
    ruled.with_rulings(sa.select(conflicts.c.id).select_from(conflicts.join(samples)))
    .outerjoin(
        families, (families.c.kind == conflicts.c.kind) & (families.c.key == ruled.LABEL_KEY)
    )
    .where(sharing.may_train(), kinds.is_known(conflicts.c.kind))
)
_IS_SET_ASIDE = sa.exists().where(set_aside.c.sample == samples.c.number)
_FIRST_FAMILY = sa.func.min(families.c.name)
# What `select_conflicts` can be sorted by.
SIZE, FOUND_AT = sa.func.count(), sa.func.max(conflicts.c.found_at)
FAMILY = sa.func.lower(_FIRST_FAMILY)

_KEEPS_LABEL = ruled.LABEL_KEY.is_not_distinct_from(samples.c.family_key)
# The state of a row of `select_disputed`.
STATE = sa.case(
    (_KEEPS_LABEL & _IS_SET_ASIDE, DisputeState.SET_ASIDE.value),
    (_KEEPS_LABEL, DisputeState.CONFLICT.value),
    (rulings.c.action == RulingAction.REJECT, DisputeState.REJECTED.value),
    (samples.c.family.is_(None), DisputeState.NAMED.value),
    else_=DisputeState.OVERRULED.value,
)
_REASONS = {
    DisputeState.SET_ASIDE: "the other owners' samples speak for another family",
    DisputeState.CONFLICT: "a near-copy of it is labelled as another family",
    DisputeState.REJECTED: "the admin rejected the label: {}",
    DisputeState.NAMED: "the admin named a cluster that it belongs to",
    DisputeState.OVERRULED: "the admin settled a conflict with its near-copies",
}


@dataclass(frozen=True)
class LabelCheck:
    """What a training that read the store at revision `seen` found among samples, by number."""

    seen: int
    examined: Collection[int]
    conflicts: Sequence[Sequence[int]]
    set_aside: Collection[int]


def record(connection: sa.Connection, kind: Kind, check: LabelCheck) -> None:
    """Replace what was known of the examined samples. A refit examines fewer than a retraining."""
    _record_conflicts(connection, kind, check)
    known = set(connection.scalars(sa.select(set_aside.c.sample).filter_by(kind=kind)))
    _delete(connection, set_aside, known.intersection(check.examined) - set(check.set_aside))
    is_relabelled = sa.exists().where(
        earlier_labels.c.sample == samples.c.number, earlier_labels.c.until > check.seen
    )
    new = sa.select(samples.c.number, samples.c.kind, sa.literal(time.time())).where(~is_relabelled)
    for numbers in in_parts(list(set(check.set_aside) - known)):
        these = new.where(samples.c.number.in_(numbers))
        connection.execute(set_aside.insert().from_select(["sample", "kind", "found_at"], these))


def _record_conflicts(connection: sa.Connection, kind: Kind, check: LabelCheck) -> None:
    """Store the conflicts. One that is found again keeps its id and its date."""
    known = {row.sample: row for row in connection.execute(conflicts.select().filter_by(kind=kind))}
    unexamined = {known[number].id for number in known.keys() - set(check.examined)}
    rows: dict[int, dict[str, object]] = {}
    taken = set()
    for group in check.conflicts:
        old = next((known[n] for n in group if n in known and known[n].id not in taken), None)
        conflict_id, found_at = (old.id, old.found_at) if old else (crypto.random_id(), time.time())
        taken.add(conflict_id)
        rows |= {n: {"sample": n, "id": conflict_id, "found_at": found_at} for n in group}
    outdated = [n for n, row in known.items() if n in rows or row.id not in unexamined]
    _delete(connection, conflicts, outdated)
    for numbers in in_parts(list(rows)):
        stored = sa.select(samples.c.number).where(samples.c.number.in_(numbers))
        if records := [rows[number] for number in connection.scalars(stored)]:
            connection.execute(conflicts.insert().values(kind=kind), records)


def _delete(connection: sa.Connection, table: sa.Table, numbers: Collection[int]) -> None:
    for part in in_parts(list(numbers)):
        connection.execute(table.delete().where(table.c.sample.in_(part)))


def open_conflicts(
    connection: sa.Connection,
    kind: Kind | None,
    search: str,
    order: ConflictOrder,
    limit: int,
    offset: int,
) -> Found[Conflict]:
    """Return one page of the conflicts whose samples still train as different families."""
    query = select_conflicts(search)
    if kind:
        query = query.where(conflicts.c.kind == kind)
    orders: dict[ConflictOrder, sa.ColumnElement[Any]] = {
        ConflictOrder.LARGEST: SIZE.desc(),
        ConflictOrder.NEWEST: FOUND_AT.desc(),
        ConflictOrder.FAMILY: FAMILY,
    }
    ids = connection.scalars(query.order_by(orders[order], conflicts.c.id)).all()
    return Found(describe_conflicts(connection, ids[offset : offset + limit]), len(ids))


def select_conflicts(search: str = "") -> sa.Select[Any]:
    """Select the ids of the open conflicts that mention this owner, label, family or id."""
    query = _MEMBERS.group_by(conflicts.c.id).having(sa.func.max(families.c.name) != _FIRST_FAMILY)
    if key := name_key(search):
        matches = _matches(key) | conflicts.c.id.startswith(key, autoescape=True)
        matches |= families.c.name.icontains(search.strip(), autoescape=True)
        query = query.having(sa.func.max(sa.case((matches, 1), else_=0)) == 1)
    return query


def describe_conflicts(connection: sa.Connection, ids: Sequence[str]) -> list[Conflict]:
    members = _members(connection, ids)
    return [_describe(members[id_], _CLAIMS_LISTED) for id_ in ids]


def conflict(connection: sa.Connection, conflict_id: str) -> Conflict:
    """Return a conflict with all its claims. One that is over stays until the next training."""
    if not (rows := _members(connection, [conflict_id])[conflict_id]):
        raise NotFoundError(f"there is no conflict {conflict_id}: see `malkin admin conflicts`")
    return _describe(rows, len(rows))


def samples_set_aside(
    connection: sa.Connection, kind: Kind | None, search: str, limit: int, offset: int
) -> Found[SetAside]:
    """Return one page of the samples that were set aside, newest first."""
    query = select_set_aside(search)
    if kind:
        query = query.where(set_aside.c.kind == kind)
    total = connection.execute(sa.select(sa.func.count()).select_from(query.subquery()))
    query = query.order_by(set_aside.c.found_at.desc(), set_aside.c.sample)
    rows = connection.execute(query.limit(limit).offset(offset))
    return Found([read_row(row, SetAside) for row in rows], total.scalar_one())


def select_set_aside(search: str = "") -> sa.Select[Any]:
    query = (
        sa.select(samples.c.id.label("sample"), *set_aside.c["kind", "found_at"])
        .add_columns(accounts.c.name.label("owner"), samples.c.family.label("label"))
        .add_columns(conflicts.c.id.label("conflict"))
        .select_from(set_aside.join(samples).join(accounts).outerjoin(conflicts))
        .where(sharing.may_train(), kinds.is_known(set_aside.c.kind))
    )
    return query.where(_matches(key)) if (key := name_key(search)) else query


def of_owner(
    connection: sa.Connection, account_id: int, limit: int, after: str | None
) -> list[Dispute]:
    """Return one page of an owner's disputed samples, in the order of their ids."""
    query = select_disputed(account_id).where(samples.c.id > (after or ""))
    rows = connection.execute(query.order_by(samples.c.id).limit(limit)).all()
    return describe_disputed(connection, account_id, rows)


def select_disputed(account_id: int) -> sa.Select[Any]:
    is_own = sa.func.max(sa.case((samples.c.account_id == account_id, 1), else_=0)) == 1
    still_open = select_conflicts().having(is_own).correlate(None)
    in_conflict = sa.select(conflicts.c.sample).where(conflicts.c.id.in_(still_open)).cte()
    sources = in_conflict, set_aside, ruled_labels
    numbers = sa.union(*(sa.select(one.c.sample).correlate(None) for one in sources))
    trains_as = sa.case((holds.c.sample.is_(None), ruled.LABEL), else_=holds.c.trusted_family)
    query = ruled.with_rulings(
        sa.select(*samples.c["id", "kind", "family", "family_key"], ruled_labels.c.reason)
        .add_columns(trains_as.label("trains_as"), STATE.label("state"))
        .add_columns(conflicts.c.id.label("conflict"), _IS_SET_ASIDE.label("is_set_aside"))
        .select_from(samples.outerjoin(conflicts).outerjoin(holds, quarantine.IS_HELD))
    ).outerjoin(rulings, rulings.c.id == ruled_labels.c.ruling_id)
    is_disputed = sa.or_(
        ruled.LABEL_KEY.is_distinct_from(samples.c.family_key),
        _IS_SET_ASIDE,
        ruled.LABEL_KEY.is_not(None) & samples.c.number.in_(in_conflict.select()),
    )
    return query.where(
        samples.c.number.in_(numbers),
        lists.unindexed(samples.c.account_id == account_id, kinds.is_known(samples.c.kind)),
        sharing.may_train(),
        is_disputed,
    )


def describe_disputed(
    connection: sa.Connection, account_id: int, rows: Sequence[Any]
) -> list[Dispute]:
    labels = _visible_labels(connection, account_id, {row.conflict for row in rows if row.conflict})
    return [_dispute(row, labels[row.conflict]) for row in rows]


def _visible_labels(
    connection: sa.Connection, account_id: int, ids: Collection[str]
) -> dict[str, set[str]]:
    """For each conflict, the labels that this account could also find among similar samples."""
    query = sa.select(conflicts.c.id, samples.c.family).join_from(conflicts, samples).distinct()
    query = query.where(conflicts.c.id.in_(ids), samples.c.family.is_not(None))
    labels = defaultdict(set)
    for row in connection.execute(query.where(sharing.visible_to(account_id))):
        labels[row.id].add(row.family)
    return labels


def _dispute(row: Any, labels: Collection[str]) -> Dispute:
    state = DisputeState(row.state)
    reason = _REASONS[state].format(row.reason)
    others = sorted(label for label in labels if name_key(label) != row.family_key)
    return Dispute(row.id, Kind(row.kind), row.family, state, _trains_as(row), others, reason)


def _trains_as(row: Any) -> str | None:
    return None if row.is_set_aside else row.trains_as


def _matches(key: str) -> sa.ColumnElement[bool]:
    """Select samples by the start of their id, or by a part of their label or owner."""
    owners = sa.select(accounts.c.id).where(accounts.c.key.contains(key, autoescape=True))
    return sa.or_(
        samples.c.id.startswith(key, autoescape=True),
        samples.c.family_key.contains(key, autoescape=True),
        samples.c.account_id.in_(owners.correlate(None)),
    )


def _members(connection: sa.Connection, ids: Collection[str]) -> dict[str, list[Any]]:
    query = (
        _MEMBERS.join(accounts, accounts.c.id == samples.c.account_id)
        .add_columns(*conflicts.c["kind", "found_at"], samples.c.id.label("sample"))
        .add_columns(accounts.c.name.label("owner"), samples.c.family.label("label"))
        .add_columns(families.c.name.label("trains_as"), _IS_SET_ASIDE.label("is_set_aside"))
        .add_columns(ruled_labels.c.ruling_id)
    )
    members = defaultdict(list)
    for row in connection.execute(query.where(conflicts.c.id.in_(ids)).order_by(samples.c.number)):
        members[row.id].append(row)
    return members


def _describe(rows: Sequence[Any], limit: int) -> Conflict:
    # Owners and labels take turns, so that the limit cannot hide the odd one out.
    turns, ranked = Counter[object](), []
    for row in rows:
        turns[row.owner, row.label] += 1
        ranked.append((turns[row.owner, row.label], row))
    listed = [row for _, row in sorted(ranked, key=lambda pair: pair[0])[:limit]]
    claims = [
        Claim(r.sample, r.owner, r.label, _trains_as(r), bool(r.is_set_aside), r.ruling_id)
        for r in listed
    ]
    names, first = sorted({row.trains_as for row in rows if row.trains_as}), rows[0]
    return Conflict(first.id, Kind(first.kind), names, len(rows), claims, iso_time(first.found_at))
