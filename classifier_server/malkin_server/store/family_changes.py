"""The admin's changes to the family registry. Each is planned, then carried out, and can be undone.

A change is a list of moves, and undoing it makes the same moves backwards.
"""

import difflib
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

import sqlalchemy as sa

from malkin_core.errors import ConflictError, InputError, NotFoundError
from malkin_core.kinds import Kind
from malkin_core.labels.names import name_key, typed_family
from malkin_core.wire.coding import plain
from malkin_core.wire.families import FamilyAction, FamilyChange, FamilyPlan, Move
from malkin_server.store import audit, families, kinds
from malkin_server.store.database import read_row
from malkin_server.store.families import RegistryEntry
from malkin_server.store.schema import family_changes

Plan = TypeVar("Plan", bound=FamilyPlan)

_MOVES_AUDITED = 100
_OF_KNOWN_KINDS = family_changes.select().where(kinds.is_known(family_changes.c.kind))
_NEWEST_FIRST = _OF_KNOWN_KINDS.order_by(family_changes.c.number.desc())


class Planner:
    """Works out what an operation would move. It changes nothing."""

    def __init__(self, connection: sa.Connection, kind: Kind) -> None:
        self._connection, self._kind = connection, kind
        self._entries = families.entries(connection, kind)

    def merge(self, source: str, target: str, new_source: bool) -> FamilyPlan:
        """Move a family with its aliases, or one alias alone. A new target renames."""
        moved, into = self._find(source, may_be_new=new_source), self._find(target, may_be_new=True)
        if moved.is_alias or self._is_new(moved):
            return self._move_one(FamilyAction.MERGE, moved, into)
        if self._is_new(into) or into.family == moved.family:
            return replace(self.rename(source, target), action=FamilyAction.MERGE)
        return self._plan(
            FamilyAction.MERGE,
            f"Merge {moved.family} into {into.family}",
            self._names(moved),
            into.family,
        )

    def rename(self, source: str, target: str) -> FamilyPlan:
        """Give a family a new name, another spelling, or the name of one of its aliases."""
        old, new = self._find(source), self._find(target, may_be_new=True)
        name = _clean(target)
        if old.is_alias and old.family != name:
            raise ConflictError(f"{old.name!r} is an alias of {old.family!r}: rename that instead")
        if not self._is_new(new) and new.family != old.family:
            raise ConflictError(f"{new.name!r} is already in use: merge them, if they are one")
        headline = f"Rename {old.family} to {self._describe_target(replace(new, family=name))}"
        return self._plan(FamilyAction.RENAME, headline, self._names(old), name)

    def alias(self, alias: str, family: str, new_alias: bool) -> FamilyPlan:
        """Make exactly one name an alias of an existing family."""
        moved, into = self._find(alias, may_be_new=new_alias), self._find(family)
        if not moved.is_alias and len(self._names(moved)) > 1:
            raise ConflictError(f"{moved.name!r} has aliases of its own: merge it to move them all")
        return self._move_one(FamilyAction.ALIAS, moved, into)

    def split(self, alias: str) -> FamilyPlan:
        """Make an alias a family again, or drop it if no sample has it."""
        moved = self._find(alias)
        if not moved.is_alias:
            raise NotFoundError(f"{moved.name!r} is not an alias of any {self._kind} family")
        return self._plan(
            FamilyAction.SPLIT, f"Split {moved.name} off {moved.family}", [moved], moved.name
        )

    def target(self, text: str, may_be_new: bool) -> tuple[str, str, str]:
        """Return the family that a name stands for, how to call it, and a hint for a preview."""
        entry = self._find(text, may_be_new)
        return entry.family, self._call(entry), self._hint(entry)

    def _move_one(
        self, action: FamilyAction, moved: RegistryEntry, into: RegistryEntry
    ) -> FamilyPlan:
        headline = f"Make {moved.name} an alias of {self._describe_target(into)}"
        return self._plan(action, headline, [moved], into.family)

    def _plan(
        self, action: FamilyAction, headline: str, moved: Sequence[RegistryEntry], target: str
    ) -> FamilyPlan:
        moves = [Move(e.name, 0, e.family, target, self._kind) for e in moved if e.family != target]
        return plan_moves(self._connection, self._kind, action, headline, moves)

    def _find(self, text: str, may_be_new: bool = False) -> RegistryEntry:
        name = _clean(text)
        if name_key(name) not in self._entries and not may_be_new:
            hint = self._similar_names(name, " (did you mean {}?)")
            raise NotFoundError(
                f"no {self._kind} family or alias is named {name!r}{hint}. "
                "Only with `--new` do alias, merge and settle take a name that no sample has had"
            )
        return self._entries.get(name_key(name), RegistryEntry(name, name))

    def _is_new(self, entry: RegistryEntry) -> bool:
        return name_key(entry.name) not in self._entries

    def _names(self, entry: RegistryEntry) -> list[RegistryEntry]:
        return [other for other in self._entries.values() if other.family == entry.family]

    def _describe_target(self, target: RegistryEntry) -> str:
        """Name the target for the preview, and point out a new one: it may be a typing mistake."""
        return self._call(target) + self._hint(target)

    def _call(self, target: RegistryEntry) -> str:
        return f"the new name {target.family}" if self._is_new(target) else target.family

    def _hint(self, target: RegistryEntry) -> str:
        return self._similar_names(target.name, " (similar to {})") if self._is_new(target) else ""

    def _similar_names(self, name: str, remark: str) -> str:
        """Fill `remark` with similar known names, or return nothing if there are none."""
        near = difflib.get_close_matches(name_key(name), self._entries)
        names = " or ".join(repr(self._entries[key].name) for key in near)
        return remark.format(names) if near else ""


def plan_moves(
    connection: sa.Connection, kind: Kind, action: FamilyAction, headline: str, moves: list[Move]
) -> FamilyPlan:
    """Count the samples that these moves take along."""
    kinds_moved = {kind} | {move.kind for move in moves}
    sizes = {
        one: families.sizes(connection, one, [name_key(m.name) for m in moves if m.kind is one])
        for one in kinds_moved
    }
    moves = [replace(m, samples=sizes[m.kind].get(name_key(m.name), 0)) for m in moves]
    samples = sum(move.samples for move in moves)
    amount = f"{counted(len(moves), 'name')} and {counted(samples, 'sample')}"
    summary = f"{headline}: {amount if moves else 'it is so already'}."
    states = kinds.states(connection)
    revision = sum(states[one].registry_revision for one in kinds_moved)
    return FamilyPlan(kind, action, summary, moves, revision)


def plan_undo(connection: sa.Connection, number: int | None) -> FamilyPlan:
    """Plan to undo this change or, given none, the latest that still stands."""
    standing = _NEWEST_FIRST.filter_by(undone_at=None)
    wanted = standing.limit(1) if number is None else _NEWEST_FIRST.filter_by(number=number)
    if (row := connection.execute(wanted).one_or_none()) is None:
        raise NotFoundError(f"there is no change {number or 'to undo'}")
    change = _read(row)
    if change.undone_at:
        raise ConflictError(f"change {change.number} has already been undone")
    later = standing.where(family_changes.c.number > change.number)
    touched = _touched(change)
    for other in map(_read, connection.execute(later).all()):
        if touched & _touched(other):
            raise ConflictError(
                f"change {change.number} cannot be undone exactly, since change {other.number} "
                f"has moved the same families ({other.summary[:-1]}): undo that first"
            )
    moves = [replace(move, source=move.target, target=move.source) for move in change.moves]
    headline = f"Undo change {change.number}"
    plan = plan_moves(connection, change.kind, FamilyAction.UNDO, headline, moves)
    return replace(plan, number=change.number)


def carry_out(connection: sa.Connection, actor: str, plan: Plan, **asked: object) -> Plan:
    """Make the moves, in the transaction that planned them. `asked` goes into the audit log."""
    if not plan.moves:
        return plan
    for kind, state in kinds.states(connection).items():
        if moves := [move for move in plan.moves if move.kind is kind]:
            families.assign(connection, kind, [RegistryEntry(m.name, m.target) for m in moves])
            kinds.advance(connection, kind, sum(move.samples for move in moves))
            kinds.update(connection, kind, registry_revision=state.registry_revision + 1)
    if plan.action is FamilyAction.UNDO:
        this = family_changes.c.number == plan.number
        connection.execute(family_changes.update().where(this).values(undone_at=time.time()))
    else:
        row = {"kind": plan.kind, "action": plan.action, "summary": plan.summary}
        insertion = family_changes.insert().values(
            **row, actor=actor, moves=plain(plan.moves), at=time.time()
        )
        plan = replace(plan, number=connection.scalar(insertion.returning(family_changes.c.number)))
    samples = sum(move.samples for move in plan.moves)
    detail = {"kind": plan.kind, **asked, "change": plan.number, "samples": samples}
    largest = sorted(plan.moves, key=lambda move: -move.samples)[:_MOVES_AUDITED]
    changes = [{"name": move.name, "old": move.source, "new": move.target} for move in largest]
    audit.record(connection, actor, plan.action, **detail, changes=changes)
    return replace(plan, done=True)


def history(connection: sa.Connection, limit: int, before: int | None = None) -> list[FamilyChange]:
    """Return the newest changes first."""
    query = _NEWEST_FIRST.limit(limit)
    if before is not None:
        query = query.where(family_changes.c.number < before)
    return list(map(_read, connection.execute(query)))


def split_off(connection: sa.Connection) -> set[tuple[Kind, str]]:
    """Return the kind and key of each name that the admin has split off a family."""
    splits = _OF_KNOWN_KINDS.filter_by(action=FamilyAction.SPLIT, undone_at=None)
    changes = map(_read, connection.execute(splits))
    return {(move.kind, name_key(move.name)) for change in changes for move in change.moves}


def _read(row: Any) -> FamilyChange:
    # Moves that were stored without a kind are of their change's.
    return read_row(row, FamilyChange, moves=[{"kind": row.kind} | move for move in row.moves])


def _touched(change: FamilyChange) -> set[tuple[Kind, str]]:
    return {(m.kind, name_key(name)) for m in change.moves for name in (m.name, m.source, m.target)}


def _clean(text: str) -> str:
    if (name := typed_family(text)) is None:
        raise InputError(f"{text!r} means that there is no family, so it cannot name one")
    return name


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
