"""The admin's rulings on what samples train as. Each is planned, carried out, and can be undone.

A ruling leaves the owner's label as it is, and puts another beside it. To screening and to a
rollback that is a relabelling like any other.
"""

import time
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import sqlalchemy as sa

from malkin_core.errors import ConflictError, NotFoundError
from malkin_core.kinds import Kind
from malkin_core.labels.names import name_key
from malkin_core.wire.accounts import SERVER_ACTOR
from malkin_core.wire.coding import plain
from malkin_core.wire.rulings import Found, LabelChange, Ruling, RulingAction, RulingPlan
from malkin_core.wire.samples import Quarantine
from malkin_server import crypto
from malkin_server.store import audit, families, jobs, kinds, quarantine, ruled, sharing
from malkin_server.store.accounts import Caller
from malkin_server.store.database import in_parts, read_row
from malkin_server.store.family_changes import Planner, counted
from malkin_server.store.schema import accounts, conflicts, holds, ruled_labels, rulings, samples

_SAMPLES = ruled.with_rulings(
    sa.select(samples.c.number, accounts.c.name.label("owner"), samples.c.family)
    .add_columns(ruled.LABEL.label("trains_as"))
    .select_from(samples.join(accounts))
    .where(sharing.may_train())
)
_HELD = _SAMPLES.join(holds, quarantine.HOLD_APPLIES).add_columns(
    holds.c.trusted_family, holds.c.reason
)
_CHANGES_AUDITED = 100


class Step(NamedTuple):
    """One sample, by number: its owner's label, and what it trains as before and after."""

    sample: int
    owner: str
    label: str | None
    old: str | None
    new: str | None
    reason: str | None = None


@dataclass(frozen=True)
class Proposal:
    """A ruling that is not made yet. `undoes` is the id of the ruling that it takes back."""

    kind: Kind
    action: RulingAction
    subject: str
    family: str | None
    headline: str
    steps: Sequence[Step]
    undoes: str | None = None
    hint: str = ""  # For the preview alone.

    def plan(self) -> RulingPlan:
        counts = Counter((step.owner, step.label, step.old, step.new) for step in self.steps)
        changes = [LabelChange(*change, size) for change, size in counts.items()]
        changes.sort(key=lambda change: (-change.samples, change.owner, change.label or ""))
        amount = counted(len(self.steps), "sample") if self.steps else "no sample changes"
        digest = crypto.checksum(repr(sorted(self.steps)).encode()).hex()[:16]
        summary = f"{self.headline}{self.hint}: {amount}."
        return RulingPlan(self.kind, self.action, summary, changes, digest, self.undoes)


def propose_settlement(
    connection: sa.Connection, conflict_id: str, text: str | None, may_be_new: bool
) -> Proposal:
    """Let all of a conflict's samples train as one family or, given none, not at all."""
    query = _SAMPLES.join(conflicts, conflicts.c.sample == samples.c.number).outerjoin(
        rulings, rulings.c.id == ruled_labels.c.ruling_id
    )
    query = query.add_columns(conflicts.c.kind, rulings.c.action)
    query = query.where(conflicts.c.id == conflict_id, kinds.is_known(conflicts.c.kind))
    if not (rows := connection.execute(query).all()):
        raise NotFoundError(f"there is no conflict {conflict_id}: see `malkin admin conflicts`")
    kind, family, outcome, hint = Kind(rows[0].kind), None, "with no label", ""
    if text is not None:
        family, described, hint = Planner(connection, kind).target(text, may_be_new)
        outcome = f"as {described}"
    registry = families.registry(connection, kind)

    def is_chosen(label: str | None) -> bool:
        return (label and registry.get(name_key(label))) == family if label else family is None

    steps = [
        _step(row, row.family if is_chosen(row.family) else family)
        for row in rows
        # A rejected label stays out, and a sample that nobody has labelled stays unlabelled.
        if row.action != RulingAction.REJECT and (row.family or row.action)
        if not is_chosen(row.trains_as)
    ]
    headline = f"Settle conflict {conflict_id} {outcome}"
    return Proposal(kind, RulingAction.SETTLE, conflict_id, family, headline, steps, hint=hint)


def propose_name(
    connection: sa.Connection,
    kind: Kind,
    cluster_id: str,
    members: Collection[tuple[str, str]],
    text: str,
) -> Proposal:
    """Let a cluster's samples, each given as its owner's name and its id, train as one family."""
    family, described, hint = Planner(connection, kind).target(text, may_be_new=True)
    query = _SAMPLES.where(samples.c.family_key.is_(None))
    steps = []
    for owner in {owner for owner, _ in members}:
        own = accounts.c.name == owner, samples.c.id.in_([i for o, i in members if o == owner])
        rows = connection.execute(query.where(*own))
        steps += [_step(row, family) for row in rows if row.trains_as != family]
    headline = f"Let cluster {cluster_id} train as {described}"
    return Proposal(kind, RulingAction.NAME_CLUSTER, cluster_id, family, headline, steps, hint=hint)


def propose_release(connection: sa.Connection, held: Quarantine) -> Proposal:
    """Let these labels train whatever they do to the model."""
    rows = connection.execute(_HELD.where(holds.c.id == held.id, ~holds.c.released))
    steps = [Step(r.number, r.owner, r.family, r.trusted_family, r.trains_as) for r in rows]
    headline = f"Release the labels of {held.owner}, although {held.reason}"
    return Proposal(held.kind, RulingAction.RELEASE, held.id, held.family, headline, steps)


def propose_rejection(connection: sa.Connection, held: Quarantine) -> Proposal:
    """Keep these labels out for good. A sample goes on training as its trusted label, if any."""
    rows = connection.execute(_HELD.where(holds.c.id == held.id, ~holds.c.released))
    steps = [_rejection(row)._replace(old=row.trusted_family) for row in rows]
    headline = f"Reject the labels of {held.owner}, which are then not tried again"
    return Proposal(held.kind, RulingAction.REJECT, held.id, held.family, headline, steps)


def propose_undo(connection: sa.Connection, ruling_id: str) -> Proposal:
    """Give the samples back what they would train as without this ruling."""
    ruling = _get(connection, ruling_id)
    if ruling.undone_at:
        raise ConflictError(f"ruling {ruling_id} has already been undone")
    about = ruling.subject, ruling.family
    if ruling.action is RulingAction.RELEASE:
        # Screening would let them pass again, since the served model may have learned them.
        rows = connection.execute(_HELD.where(holds.c.id == ruling_id, holds.c.released))
        headline, steps = f"Undo release {ruling_id}, and reject its labels", map(_rejection, rows)
        return Proposal(ruling.kind, RulingAction.REJECT, *about, headline, [*steps], ruling_id)
    older, this = ruled_labels.alias(), ruled_labels.c.ruling_id == ruling_id
    beneath = sa.select(older.c.sample, older.c.family).join(samples).order_by(older.c.since)
    beneath = beneath.where(
        older.c.sample.in_(sa.select(ruled_labels.c.sample).where(this)),
        ~older.c.is_latest,
        older.c.since >= samples.c.first_revision,
    )
    earlier = {row.sample: row.family for row in connection.execute(beneath)}
    rows = connection.execute(_SAMPLES.where(this))
    undone = [_step(row, earlier.get(row.number, row.family)) for row in rows]
    headline = f"Undo ruling {ruling_id}"
    return Proposal(ruling.kind, RulingAction.UNDO, *about, headline, undone, ruling_id)


def carry_out(connection: sa.Connection, actor: str, proposal: Proposal) -> RulingPlan:
    """Make a ruling, in the transaction that proposed it."""
    plan, kind, steps = proposal.plan(), proposal.kind, proposal.steps
    if not (steps or proposal.undoes):
        return plan
    revision = kinds.advance(connection, kind, len(steps))
    if proposal.undoes:
        undone = rulings.update().filter_by(id=proposal.undoes)
        connection.execute(undone.values(undone_at=time.time(), revision=revision))
    if proposal.action is RulingAction.UNDO:
        ruling_id = str(proposal.undoes)
        quarantine.note_ruling(connection, [step.sample for step in steps], revision)
        _remove_labels(connection, ruled_labels.c.ruling_id == ruling_id)
    else:
        ruling_id = crypto.random_id()
        row = {"id": ruling_id, "kind": kind, "action": plan.action, "summary": plan.summary}
        row |= {"subject": proposal.subject, "actor": actor}
        connection.execute(
            rulings.insert().values(
                **row, family=proposal.family, revision=revision, at=time.time()
            )
        )
        if proposal.action is RulingAction.RELEASE:
            quarantine.release(connection, proposal.subject, ruling_id, revision)
            jobs.request_retraining(connection, SERVER_ACTOR, [kind], cause="a released quarantine")
        else:
            _add_labels(connection, proposal, ruling_id, revision)
    families.register(connection, kind, {step.new for step in steps if step.new})
    families.forget_unused(connection, kind)
    detail = {"kind": kind, "id": proposal.subject, "ruling": ruling_id, "samples": len(steps)}
    changes = plain(plan.changes[:_CHANGES_AUDITED])
    audit.record(connection, actor, plan.action, **detail, changes=changes)
    return replace(plan, id=ruling_id, done=True)


def decline_names(connection: sa.Connection, caller: Caller, ids: Collection[str]) -> int:
    """End the rulings on those of the caller's samples that have no label; return how many."""
    query = sa.select(samples.c.kind, samples.c.number).where(
        samples.c.account_id == caller.id, samples.c.id.in_(ids), samples.c.family_key.is_(None)
    )
    rows = connection.execute(query.where(ruled.IS_RULED)).all()
    for kind in {row.kind for row in rows}:
        numbers = [row.number for row in rows if row.kind == kind]
        quarantine.note_ruling(connection, numbers, kinds.advance(connection, kind, len(numbers)))
        connection.execute(ruled_labels.delete().where(ruled_labels.c.sample.in_(numbers)))
        families.forget_unused(connection, kind)
    if rows:
        audit.record(connection, caller.name, "decline-name", samples=len(rows))
    return len(rows)


def history(connection: sa.Connection, search: str, limit: int, offset: int) -> Found[Ruling]:
    """Return the newest rulings first. `search` is a part of an id, a summary or an actor."""
    query = rulings.select().where(kinds.is_known(rulings.c.kind))
    if search:
        columns = rulings.c["id", "subject", "summary", "actor"]
        query = query.where(sa.or_(*(one.icontains(search, autoescape=True) for one in columns)))
    total = connection.execute(sa.select(sa.func.count()).select_from(query.subquery()))
    rows = connection.execute(query.order_by(rulings.c.at.desc()).limit(limit).offset(offset))
    return Found([read_row(row, Ruling) for row in rows], total.scalar_one())


def _get(connection: sa.Connection, ruling_id: str) -> Ruling:
    query = rulings.select().where(rulings.c.id == ruling_id, kinds.is_known(rulings.c.kind))
    if (row := connection.execute(query).one_or_none()) is None:
        raise NotFoundError(f"there is no ruling {ruling_id}: see `malkin admin rulings`")
    return read_row(row, Ruling)


def _step(row: Any, new: str | None) -> Step:
    return Step(row.number, row.owner, row.family, row.trains_as, new)


def _rejection(row: Any) -> Step:
    return _step(row, row.trusted_family)._replace(reason=row.reason)


def _add_labels(
    connection: sa.Connection, proposal: Proposal, ruling_id: str, revision: int
) -> None:
    numbers = [step.sample for step in proposal.steps]
    quarantine.note_ruling(connection, numbers, revision)
    for part in in_parts(numbers):
        older = ruled_labels.update().where(ruled_labels.c.sample.in_(part))
        connection.execute(older.values(is_latest=False))
    shared = {"ruling_id": ruling_id, "kind": proposal.kind, "since": revision, "is_latest": True}
    if rows := list(_label_rows(proposal.steps)):
        connection.execute(ruled_labels.insert().values(shared), rows)


def _label_rows(steps: Iterable[Step]) -> Iterable[dict[str, object]]:
    for step in steps:
        key = step.new and name_key(step.new)
        yield {"sample": step.sample, "family": step.new, "family_key": key, "reason": step.reason}


def _remove_labels(connection: sa.Connection, which: sa.ColumnElement[bool]) -> None:
    """Delete these ruled labels, so that the ones that they replaced count again."""
    connection.execute(ruled_labels.delete().where(which))
    later = ruled_labels.alias()
    is_replaced = sa.exists().where(
        later.c.sample == ruled_labels.c.sample, later.c.since > ruled_labels.c.since
    )
    uncovered = ruled_labels.update().where(~ruled_labels.c.is_latest, ~is_replaced)
    connection.execute(uncovered.values(is_latest=True))
