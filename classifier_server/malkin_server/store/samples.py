"""An owner's own samples: listing, relabelling and withdrawing them."""

import time
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from malkin_core.errors import NotFoundError
from malkin_core.labels.names import name_key
from malkin_core.wire.states import SampleState, Tlp
from malkin_server.store import (
    audit,
    families,
    kinds,
    portable,
    quarantine,
    sharing,
    withdrawals,
)
from malkin_server.store.accounts import Caller
from malkin_server.store.schema import accounts, samples, tombstones


def belongs_to(caller: Caller, ids: Collection[str] | None = None) -> sa.ColumnElement[bool]:
    """Select the caller's samples, or those of them with these ids.

    Every query by id uses this, so that to a caller others' samples do not exist.
    """
    if ids is None:
        return samples.c.account_id == caller.id
    # Asked in one go, SQLite would rather read an index of all the account's samples.
    own = samples.alias()
    named = sa.select(own.c.number).where(own.c.account_id == caller.id, own.c.id.in_(ids))
    return samples.c.number.in_(named)


def named_by(
    connection: sa.Connection, caller: Caller, ids: Collection[str]
) -> dict[str, sa.Row[Any]]:
    """Find samples by id or file id. Each row is returned under both."""
    by_file = belongs_to(caller) & samples.c.file_id.in_(ids)
    query = sa.union_all(
        samples.select().where(belongs_to(caller, ids)), samples.select().where(by_file)
    )
    return {id_: row for row in connection.execute(query) for id_ in (row.id, row.file_id) if id_}


def state_of(row: sa.Row[Any]) -> SampleState:
    times = row.family_at, row.tlp_at, row.tlp_named_at, row.asked_at
    return SampleState(row.id, row.file_id, row.family, Tlp(row.tlp), *times)


def relabel(
    connection: sa.Connection, caller: Caller, ids: Collection[str], changes: dict[str, Any]
) -> None:
    """Change these samples. `changes` may hold a `family`, which None removes, and a `tlp`."""
    rows = connection.execute(sa.select(samples).where(belongs_to(caller, ids))).all()
    if missing := set(ids) - {row.id for row in rows}:
        raise no_such_sample(min(missing))
    now, changed = time.time(), []
    for row in rows:
        state = state_of(row)
        if "family" in changes:
            state = state.with_family(changes["family"], now)
        if tlp := changes.get("tlp"):
            state = state.with_tlp(Tlp(tlp), now, named=True)
        changed.append((row, state))
    save(connection, changed)
    audit.record(connection, caller.name, "relabel", samples=len(rows), changed=sorted(changes))


def insert(
    connection: sa.Connection, caller: Caller, kind: str, states: Sequence[SampleState]
) -> dict[str, int]:
    """Add samples, without their tensors, and return each id's number."""
    revision = kinds.advance(connection, kind, len(states))
    shared = {"account_id": caller.id, "kind": kind, "created_at": time.time()}
    shared |= {"first_revision": revision, "revision": revision}
    keys = {family: family and name_key(family) for family in {state.family for state in states}}
    rows = [
        dict(shared, id=state.id, tlp=state.tlp, family=state.family, **_file_and_times(state))
        | {"family_key": keys[state.family]}
        for state in states
    ]
    inserted = connection.execute(samples.insert().returning(samples.c.id, samples.c.number), rows)
    numbers = {row.id: row.number for row in inserted}
    _add_to_count(connection, caller, len(rows))
    labels = (state.family for state in states if state.family and state.tlp in sharing.TRAINING)
    families.register(connection, kind, dict.fromkeys(labels))
    return numbers


def save(
    connection: sa.Connection,
    changes: Sequence[tuple[Any, SampleState]],
    with_new_tensors: Collection[str] = (),
) -> None:
    """Write new states over stored rows. Only what training would notice advances a revision."""
    records = [
        {"n": row.number, "former_tlp": None if state.tlp_named_at else row.former_tlp}
        | _file_and_times(state)
        for row, state in changes
    ]
    if records:
        connection.execute(samples.update().where(samples.c.number == sa.bindparam("n")), records)
    marks = [
        (row, state.family, state.tlp)
        for row, state in changes
        if (row.family, row.tlp) != (state.family, state.tlp) or row.id in with_new_tensors
    ]
    for kind in {row.kind for row, _, _ in marks}:
        _set_marks(connection, kind, [mark for mark in marks if mark[0].kind == kind])


def _file_and_times(state: SampleState) -> dict[str, Any]:
    names = "file_id", "family_at", "tlp_at", "tlp_named_at", "asked_at"
    return {name: getattr(state, name) for name in names}


def _set_marks(
    connection: sa.Connection, kind: str, marks: Sequence[tuple[Any, str | None, Tlp]]
) -> None:
    """Give each stored row a family and a TLP. Turning red takes it out of the models too."""
    revision = kinds.advance(connection, kind, len(marks))
    training = [(row, family, tlp) for row, family, tlp in marks if row.tlp in sharing.TRAINING]
    relabelled = [row for row, new, _ in training if row.family_key != (new and name_key(new))]
    quarantine.note_relabelling(connection, relabelled, revision)
    turned_red = [row.number for row, _, tlp in training if tlp not in sharing.TRAINING]
    if turned_red:
        withdrawals.begin(connection, kind, samples.c.number.in_(turned_red), revision)
    remarked = samples.c.number.in_([row.number for row, _, tlp in marks if row.tlp != tlp])
    taught = portable.teachers(connection, remarked)
    connection.execute(
        samples.update().where(samples.c.number == sa.bindparam("n")).values(revision=revision),
        [
            {"n": row.number, "tlp": tlp, "family": family}
            | {"first_revision": row.first_revision if row.tlp in sharing.TRAINING else revision}
            | {"family_key": family and name_key(family)}
            for row, family, tlp in marks
        ],
    )
    if taught != (teach := portable.teachers(connection, remarked)):
        portable.renew(connection, kind, recall=bool(taught - teach))
    labels = (family for _, family, tlp in marks if family and tlp in sharing.TRAINING)
    families.register(connection, kind, labels)
    families.forget_unused(connection, kind)


def withdraw(
    connection: sa.Connection, actor: str, owner: Caller, ids: Collection[str] | None
) -> int:
    """Erase these samples, or all of the owner's; return how many there were."""
    now, which = time.time(), belongs_to(owner, ids)
    rows = connection.execute(samples.select().where(which))
    gone = {
        id_: state_of(row).time_after(now) for row in rows for id_ in (row.id, row.file_id) if id_
    }
    bar(connection, owner, gone)
    return erase(connection, actor, owner, which)


def erase(
    connection: sa.Connection, actor: str, owner: Caller, which: sa.ColumnElement[bool]
) -> int:
    """Delete samples and take them out of the models, without barring their ids."""
    counts = connection.execute(
        sa.select(samples.c.kind, sa.func.count()).where(which).group_by(samples.c.kind)
    ).all()
    for kind, count in counts:
        revision = kinds.advance(connection, kind, count)
        withdrawals.begin(connection, kind, which, revision)
    total = connection.execute(samples.delete().where(which)).rowcount
    for kind, _ in counts:
        families.forget_unused(connection, kind)
    if total:
        _add_to_count(connection, owner, -total)
        audit.record(connection, actor, "withdraw", owner=owner.name, samples=total)
    return total


def barred(
    connection: sa.Connection, owner: Caller, ids: Collection[str]
) -> dict[str, SampleState]:
    """Return the state of each of these ids that was withdrawn."""
    query = tombstones.select().where(tombstones.c.account_id == owner.id, tombstones.c.id.in_(ids))
    return {r.id: SampleState(r.id, withdrawn_at=r.withdrawn_at) for r in connection.execute(query)}


def bar(connection: sa.Connection, owner: Caller, withdrawn_at: Mapping[str, float]) -> None:
    """Record these ids as withdrawn, so that no late retry or routine upload stores them."""
    if withdrawn_at:
        unbar(connection, owner, withdrawn_at)
        rows = [{"id": id_, "withdrawn_at": at} for id_, at in withdrawn_at.items()]
        connection.execute(tombstones.insert().values(account_id=owner.id), rows)


def unbar(connection: sa.Connection, owner: Caller, ids: Collection[str]) -> None:
    """Let these withdrawn ids be stored again."""
    if ids:
        this = tombstones.c.account_id == owner.id, tombstones.c.id == sa.bindparam("barred")
        connection.execute(tombstones.delete().where(*this), [{"barred": id_} for id_ in ids])


def _add_to_count(connection: sa.Connection, owner: Caller, added: int) -> None:
    own = accounts.update().where(accounts.c.id == owner.id)
    connection.execute(own.values(samples=accounts.c.samples + added))


def no_such_sample(sample_id: str) -> NotFoundError:
    return NotFoundError(f"you have no sample {sample_id}")
