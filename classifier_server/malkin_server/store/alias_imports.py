"""Plan to take aliases from an outside list of families, such as a MISP galaxy.

Only names that the list gives to one family alone are used, so no chain of shared names can join
two of its families. An import renames nothing: a family keeps its name, or merges into another.
"""

import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

import sqlalchemy as sa

from malkin_core.errors import InputError
from malkin_core.kinds import Kind
from malkin_core.labels.names import clean_family, is_benign, is_generic, name_key
from malkin_core.wire.families import (
    FamilyAction,
    ImportPlan,
    ImportRequest,
    LeftOut,
    Merger,
    Move,
    Synonyms,
)
from malkin_server.store import families, family_changes, kinds
from malkin_server.store.families import RegistryEntry
from malkin_server.store.family_changes import counted

# One listed family: each name under its key, the main name first.
Names = dict[str, str]

_SHORTEST_NAME = 3
_FAMILIES_SHOWN = 3


def plan(connection: sa.Connection, request: ImportRequest) -> ImportPlan:
    listed, unusable = _usable_names(request.families, request.skip)
    split = family_changes.split_off(connection)
    importer = _Importer(connection, listed, unusable, split, request.all)
    for kind in [request.kind] if request.kind else kinds.states(connection):
        importer.add(kind)
    moves, mergers = importer.moves, importer.mergers
    if mergers:
        _refuse_misspelt_skips(request, importer.left_out)
    kind = moves[0].kind if moves else request.kind or Kind.X86
    headline = f"Import aliases, with {counted(len(mergers), 'merger')} of existing families"
    made = family_changes.plan_moves(connection, kind, FamilyAction.IMPORT, headline, moves)
    # An upload can bring a family that the import would merge, and changes no registry revision.
    revision = zlib.crc32(repr((moves, [(m.kind, m.source) for m in mergers])).encode())
    summary = made.summary if moves else "The list has nothing to add to the registry."
    left_out = [LeftOut(*pair) for pair in sorted(importer.left_out.items())]
    return ImportPlan(
        kind, made.action, summary, made.moves, revision, mergers=mergers, left_out=left_out
    )


def _refuse_misspelt_skips(request: ImportRequest, left_out: Iterable[str]) -> None:
    """Otherwise the family that was to be kept apart would merge."""
    listed = (name for family in request.families for name in (family.name, *family.others))
    known = set(map(name_key, (*listed, *left_out)))
    if unknown := [name for name in request.skip if name_key(name) not in known]:
        raise InputError(f"neither the list nor the registry has {unknown[0]!r} to skip")


def _usable_names(
    listed: Iterable[Synonyms], skipped: Iterable[str]
) -> tuple[list[Names], dict[str, str]]:
    """Return each listed family's usable names, and by key why the others are not."""
    # Two entries with one main name may be two families. Only an exact repeat counts once.
    distinct: dict[frozenset[str], Names] = {}
    owners = defaultdict[str, list[str]](list)
    for family in listed:
        names: Names = {}
        for name in filter(None, map(_cleaned, (family.name, *family.others))):
            names.setdefault(name_key(name), name)
        if distinct.setdefault(frozenset(names), names) is names:
            for key in names:
                owners[key].append(family.name)
    unusable = {name_key(name): "you chose to skip it" for name in skipped}
    for key, mains in owners.items():
        if len(mains) > 1:
            shown = ", ".join(mains[:_FAMILIES_SHOWN])
            unusable[key] = f"the list gives it to {len(mains)} families, such as {shown}"
        elif len(key) < _SHORTEST_NAME or is_generic(key) or is_benign(key):
            unusable[key] = "it is too short or too general to name one family"
    usable = [{k: n for k, n in names.items() if k not in unusable} for names in distinct.values()]
    return [names for names in usable if len(names) > 1], unusable


def _cleaned(name: str) -> str | None:
    """Return None for what no sample could bear, so that one odd name does not stop a list."""
    try:
        return clean_family(name)
    except InputError:
        return None


@dataclass
class _Importer:
    connection: sa.Connection
    listed: list[Names]
    unusable: dict[str, str]
    split: Collection[tuple[Kind, str]]
    takes_all: bool
    moves: list[Move] = field(default_factory=list)
    mergers: list[Merger] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)

    def add(self, kind: Kind) -> None:
        """Plan one kind's moves."""
        entries = families.entries(self.connection, kind)
        members = defaultdict[str, list[RegistryEntry]](list)
        for key, entry in entries.items():
            members[entry.family].append(entry)
            if (kind, key) in self.split:
                self.left_out[entry.name] = "you have split it off a family"
            elif key in self.unusable:
                self.left_out[entry.name] = self.unusable[key]
        listed = [
            {key: name for key, name in names.items() if (kind, key) not in self.split}
            for names in self.listed
        ]
        known = [list(dict.fromkeys(entries[k].family for k in n if k in entries)) for n in listed]
        claims = Counter(family for found in known for family in found)
        for names, found in zip(listed, known, strict=True):
            if not (found or (self.takes_all and names)):
                continue
            # Such a family is not known to be this one alone, so nothing may merge through it.
            mixed = [f for f in found if claims[f] > 1 or name_key(f) in self.unusable]
            if mixed and len(found) > 1:
                reason = f"merging it with {' or '.join(mixed)} could join unrelated families"
                self.left_out |= {family: reason for family in found if family not in mixed}
                for family in mixed:
                    self.left_out.setdefault(family, "its names belong to several listed families")
                continue
            target = self._merge(kind, found, members) if found else next(iter(names.values()))
            new = [name for key, name in names.items() if key not in entries and name != target]
            self.moves += [Move(name, 0, name, target, kind) for name in new]

    def _merge(self, kind: Kind, found: list[str], members: dict[str, list[RegistryEntry]]) -> str:
        """Move these families into the largest, or into the first among equals. Return its name."""
        if len(found) == 1:
            return found[0]
        keys = {family: [name_key(entry.name) for entry in members[family]] for family in found}
        counts = families.sizes(self.connection, kind, [k for own in keys.values() for k in own])
        sizes = {family: sum(counts.get(key, 0) for key in own) for family, own in keys.items()}
        target = max(found, key=sizes.__getitem__)
        for family in (family for family in found if family != target):
            self.mergers.append(Merger(kind, family, target, sizes[family]))
            self.moves += [Move(entry.name, 0, family, target, kind) for entry in members[family]]
        return target
