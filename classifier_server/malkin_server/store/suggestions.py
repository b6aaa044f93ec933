"""Pairs of names that may stand for one family, from screening and the served model's report."""

from collections import Counter

import sqlalchemy as sa

from malkin_core.errors import NotFoundError
from malkin_core.kinds import Kind
from malkin_core.labels.names import name_key
from malkin_core.wire.families import FamilyPlan, Suggestion
from malkin_server.store import families, kinds, models, quarantine
from malkin_server.store.family_changes import Planner

# The report suggests a pair once the model takes this share of one's samples for the other.
_CONFUSED_SHARE, _FEWEST_CONFUSED = 0.4, 3


def find(connection: sa.Connection, kind: Kind) -> list[Suggestion]:
    """Return at most one suggestion for each family. A pair that has been merged has none."""
    if (state := kinds.states(connection).get(kind)) is None:
        return []
    pairs = [
        (key, family, "screening cannot tell their samples apart")
        for key, family in quarantine.offered_aliases(connection, kind)
    ]
    if state.model_version:
        pairs += _confused(connection, state.model_version)
    registry = families.registry(connection, kind) if pairs else {}
    found: dict[str, Suggestion] = {}
    for one, other, reason in pairs:
        alias, family = registry.get(name_key(one)), registry.get(name_key(other))
        if alias and family and alias != family:
            found.setdefault(alias, Suggestion(kind, alias, family, reason))
    return list(found.values())


def plan(connection: sa.Connection, kind: Kind, alias: str) -> FamilyPlan:
    """Plan to merge a family into the one that is suggested for it."""
    for one in find(connection, kind):
        if name_key(one.alias) == name_key(alias):
            return Planner(connection, kind).merge(one.alias, one.family, new_source=False)
    raise NotFoundError(
        f"no {kind} family is suggested for {alias!r}: see `malkin admin family suggestions`"
    )


def _confused(connection: sa.Connection, version: int) -> list[tuple[str, str, str]]:
    """List the families that the model often takes for a larger one, the most often first."""
    cells = models.record(connection, version).report.confusion.cells()
    sizes = Counter[str]()
    for cell in cells:
        sizes[cell.family] += cell.count
    found = []
    for cell in sorted(cells, key=lambda cell: -cell.count / sizes[cell.family]):
        size = sizes[cell.family]
        is_smaller = (size, cell.family) < (sizes[cell.verdict], cell.verdict)
        if is_smaller and cell.count >= max(_FEWEST_CONFUSED, _CONFUSED_SHARE * size):
            reason = f"the model takes {cell.count} of its {size} held-out samples for that family"
            found.append((cell.family, cell.verdict, reason))
    return found
