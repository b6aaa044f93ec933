"""The family registry. Samples keep their labels as written, so a merge can be undone."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import sqlalchemy as sa

from malkin_core.kinds import Kind
from malkin_core.labels.names import name_key
from malkin_core.wire.families import Family
from malkin_server.store import ruled, sharing
from malkin_server.store.database import in_parts
from malkin_server.store.schema import families, ruled_labels, samples


@dataclass(frozen=True)
class RegistryEntry:
    """A name as it was written, and the family that it stands for."""

    name: str
    family: str

    @property
    def is_alias(self) -> bool:
        return self.name != self.family


def registry(connection: sa.Connection, kind: Kind) -> dict[str, str]:
    """Map each known spelling's key to its family's name."""
    query = sa.select(families.c.key, families.c.name).where(families.c.kind == kind)
    return {key: name for key, name in connection.execute(query)}  # noqa: C416


def register(connection: sa.Connection, kind: str, labels: Iterable[str]) -> None:
    """Add unseen labels. A family's first spelling becomes its name."""
    names: dict[str, str] = {}
    for label in labels:
        names.setdefault(name_key(label), label)
    new, known = set(names), sa.select(families.c.key).where(families.c.kind == kind)
    for keys in in_parts(list(names)):
        new -= set(connection.scalars(known.where(families.c.key.in_(keys))))
    if new:
        _insert(connection, kind, [RegistryEntry(names[key], names[key]) for key in new])


def entries(connection: sa.Connection, kind: Kind) -> dict[str, RegistryEntry]:
    """Return every entry under its key, in the keys' order."""
    query = sa.select(families.c.key, families.c.spelling, families.c.name)
    rows = connection.execute(query.where(families.c.kind == kind))
    return {key: RegistryEntry(spelling, name) for key, spelling, name in sorted(rows)}


def assign(connection: sa.Connection, kind: Kind, assigned: Collection[RegistryEntry]) -> None:
    """Store these entries, and one for the name of each family that they belong to."""
    own_names = [RegistryEntry(entry.family, entry.family) for entry in assigned]
    by_key = {name_key(entry.name): entry for entry in (*assigned, *own_names)}
    for keys in in_parts(list(by_key)):
        these = families.c.kind == kind, families.c.key.in_(keys)
        connection.execute(families.delete().where(*these))
    _insert(connection, kind, by_key.values())
    forget_unused(connection, kind)


def forget_unused(connection: sa.Connection, kind: str) -> None:
    """Delete the names that no amber or green sample has. The admin's aliases stay."""
    of_kind = families.c.kind == kind
    with_aliases = sa.select(families.c.name).where(of_kind, families.c.spelling != families.c.name)
    is_aliased = families.c.name.in_(with_aliases.correlate(None))
    connection.execute(families.delete().where(of_kind, ~_is_used(), ~is_aliased))


def shared_names(connection: sa.Connection, kind: Kind) -> dict[str, str]:
    """Return the part of `registry` that members may see: families with a sample that may train."""
    query = sa.select(families.c.name).where(families.c.kind == kind, _is_used())
    in_use = set(connection.scalars(query))
    return {key: name for key, name in registry(connection, kind).items() if name in in_use}


def sizes(
    connection: sa.Connection, kind: Kind, keys: Collection[str] | None = None
) -> dict[str | None, int]:
    """Count the samples that may train, under each of these keys or under every key."""
    query = sa.select(samples.c.family_key, sa.func.count()).group_by(samples.c.family_key)
    query = query.where(samples.c.kind == kind, sharing.may_train())
    found = Counter[str | None]()
    parts = [query.where(samples.c.family_key.in_(part)) for part in in_parts(list(keys or ()))]
    for part in [query] if keys is None else parts:
        found.update({key: size for key, size in connection.execute(part)})  # noqa: C416
    route = samples.c.family_key, ruled_labels.c.family_key
    moved = sa.select(*route, sa.func.count()).where(ruled.APPLIES, ruled_labels.c.kind == kind)
    for said, trained, size in connection.execute(moved.group_by(*route)):
        found[said] -= size
        found[trained] += size
    wanted = found.keys() if keys is None else set(keys)
    return {key: size for key, size in (+found).items() if key in wanted}


def describe(connection: sa.Connection, kind: Kind) -> list[Family]:
    """Return the families that have aliases or samples that may train, largest first."""
    counts = sizes(connection, kind)
    members = defaultdict(list)
    for entry in entries(connection, kind).values():
        members[entry.family].append(entry)
    found = [
        Family(
            kind,
            name,
            aliases=[entry.name for entry in own if entry.is_alias],
            samples=sum(counts.get(name_key(entry.name), 0) for entry in own),
        )
        for name, own in members.items()
    ]
    return sorted((f for f in found if f.samples or f.aliases), key=lambda f: (-f.samples, f.name))


def _is_used() -> sa.ColumnElement[bool]:
    """Select the names that an owner or a ruling gives to a sample that may train."""
    said, ruled_as = (
        (table.c.kind == families.c.kind) & (table.c.family_key == families.c.key)
        for table in (samples, ruled_labels)
    )
    return sa.exists().where(said, sharing.may_train()) | sa.exists().where(ruled_as, ruled.APPLIES)


def _insert(connection: sa.Connection, kind: str, new: Iterable[RegistryEntry]) -> None:
    rows = [
        {"kind": kind, "key": name_key(entry.name), "name": entry.family, "spelling": entry.name}
        for entry in new
    ]
    connection.execute(families.insert(), rows)
