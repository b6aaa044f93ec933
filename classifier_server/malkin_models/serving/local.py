"""The local member: a narrow kernel, fitted to a sample's nearest landmarks when it is asked.

Its score falls to 0 away from what it has learned, so it decides whether a name is said. Nothing
is solved in advance, so it learns any number of families, and leaves any rows out exactly.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np

from malkin_core.container import Arrays, nest, nested, under
from malkin_models.arrays import Floats, Integers, Mask, blocks, units
from malkin_models.serving.cleaner import Cleaner, is_well_aimed
from malkin_models.serving.metric import Points, average, has_all, joined, presence

_RIDGE = 0.03
_EARLIER_KERNEL = 32, 3  # The neighbours and narrowness of models that do not state them.
# Among more landmarks than this, neighbours are sought along the first axes only.
_FEW_LANDMARKS, _SEARCH_AXES = 2000, 128
_BLOCK = 64
_BARRED = -2  # Below every cosine.

# A number for each point, and one for each landmark. Equal ones never meet.
Tags = tuple[Integers, Integers]


class Votes(NamedTuple):
    """For each sample, its neighbours, their labels, and what each adds to its label's score."""

    neighbours: Integers
    labels: Integers
    weights: Floats

    def take(self, rows: Integers) -> "Votes":
        return Votes(self.neighbours[rows], self.labels[rows], self.weights[rows])

    def strongest(self) -> Integers:
        return np.take_along_axis(self.neighbours, self.weights.argmax(axis=1)[:, None], 1)[:, 0]

    def scores(self, columns: int) -> Floats:
        cells = self.labels + columns * np.arange(len(self.labels))[:, None]
        sums = np.bincount(cells.ravel(), self.weights.ravel(), len(cells) * columns)
        return sums.astype(np.float32).reshape(len(cells), columns)


@dataclass(frozen=True, eq=False)
class Landmarks:
    """The learned points of one part. The label after the last family's is the background's."""

    points: Floats
    labels: Integers
    neighbours: int = 24
    narrowness: int = 4

    def votes(self, points: Floats, tags: Tags | None = None) -> Votes:
        count = min(self.neighbours, len(self.labels))
        nearest = np.zeros((len(points), count), np.intp)
        weights = np.zeros(nearest.shape, np.float32)
        asked = np.flatnonzero(points.any(axis=1))
        for block in blocks(len(asked) * bool(count), _BLOCK):
            rows = asked[block]
            cosines = points[rows, : self._index.shape[1]] @ self._index.T
            if tags:
                cosines[tags[0][rows, None] == tags[1]] = _BARRED
            nearest[rows] = np.argpartition(cosines, -count)[:, -count:]
            allowed = np.take_along_axis(cosines, nearest[rows], axis=1) > _BARRED
            weights[rows] = self._fit(points[rows], self.points[nearest[rows]], allowed)
        return Votes(nearest, self.labels[nearest], weights)

    @cached_property
    def _index(self) -> Floats:
        is_few = len(self.points) <= _FEW_LANDMARKS
        return self.points if is_few else units(self.points[:, :_SEARCH_AXES])

    def _fit(self, points: Floats, neighbours: Floats, allowed: Mask) -> Floats:
        """Kernel ridge regression for each point, as the weight that it gives each neighbour."""
        among = self._kernel(neighbours @ neighbours.mT)
        among *= allowed[:, :, None] & allowed[:, None, :]
        diagonal = np.arange(allowed.shape[1])
        among[:, diagonal, diagonal] = 1 + _RIDGE
        towards = self._kernel(neighbours @ points[:, :, None]) * allowed[:, :, None]
        return np.linalg.solve(among, towards)[:, :, 0]

    def _kernel(self, cosines: Floats) -> Floats:
        return np.exp(self.narrowness * (cosines - 1))


def whole(points: Points) -> Floats:
    """All parts as one point, main axes first. It is zeros for a sample that lacks a part."""
    ranks = np.concatenate([np.arange(part.shape[1]) for part in points])
    is_complete = has_all(presence(points))
    return np.asarray(joined(points).take(ranks.argsort(kind="stable"), 1) * is_complete[:, None])


@dataclass(frozen=True, eq=False)
class LocalMember:
    """Its outputs have one more column than it has families: the background's.

    `complete` marks, in each part, the landmarks that have every part. Together they make one more
    set of landmarks, with a row of its own in `coverage`, where a neighbour must be near in all.
    """

    form: ClassVar[str] = "local"
    parts: tuple[Landmarks, ...]
    coverage: Floats
    families: tuple[str, ...]
    complete: tuple[Mask, ...] = ()
    cleaner: Cleaner | None = None  # For the first part.

    def outputs(self, values: Floats, points: Points) -> Floats:
        return self.tally(self.votes(points), presence(points))

    def votes(self, points: Points, tags: Sequence[Tags | None] = ()) -> list[Votes]:
        """Ask each of `landmarks`, with its own `tags` if there are any."""
        first_tags, *other_tags = tags or [None] * len(self.landmarks)
        first, cleaned = self._votes_without_junk(points[0], first_tags)
        others = [*points[1:], whole([cleaned, *points[1:]])] if self.complete else points[1:]
        asked = zip(self.landmarks[1:], others, other_tags, strict=True)
        return [first, *(landmarks.votes(own, own_tags) for landmarks, own, own_tags in asked)]

    def _votes_without_junk(self, points: Floats, tags: Tags | None) -> tuple[Votes, Floats]:
        """The first part's votes, and the points that got them."""
        landmarks = self.parts[0]
        votes = landmarks.votes(points, tags)
        if not self.cleaner:
            return votes, points
        rows = self.cleaner.junked(points, landmarks.points[votes.strongest()])
        if len(rows):
            points, cleaned = points.copy(), self.cleaner.clean(points[rows])
            again = landmarks.votes(cleaned, tags and (tags[0][rows], tags[1]))
            kept = is_well_aimed(points[rows], cleaned, landmarks.points[again.strongest()])
            for old, new in zip((points, *votes), (cleaned, *again), strict=True):
                old[rows[kept]] = new[kept]
        return votes, points

    @cached_property
    def landmarks(self) -> tuple[Landmarks, ...]:
        if not self.complete:
            return self.parts
        points = [part.points[rows] for part, rows in zip(self.parts, self.complete, strict=True)]
        labels = self.parts[0].labels[self.complete[0]]
        return *self.parts, replace(self.parts[0], points=whole(points), labels=labels)

    def tally(self, votes: Sequence[Votes], present: Mask) -> Floats:
        if self.complete:
            present = np.vstack([present, has_all(present)])
        scores = [part.scores(len(self.families) + 1) for part in votes]
        return average(scores, present, self.coverage)

    def to_arrays(self) -> Arrays:
        parts: list[Arrays] = [
            {"points": p.points.astype(np.float16), "labels": p.labels} for p in self.parts
        ]
        for part, rows in zip(parts, self.complete, strict=False):
            part["complete"] = rows
        kernel = np.array([self.parts[0].neighbours, self.parts[0].narrowness])
        cleaner = vars(self.cleaner) if self.cleaner else {}
        cleaner = {f"cleaner.{key}": array for key, array in cleaner.items()}
        return {"coverage": self.coverage, "kernel": kernel, **cleaner, **nest(parts)}

    @classmethod
    def from_arrays(cls, arrays: Arrays, families: tuple[str, ...]) -> Self:
        neighbours, narrowness = map(int, arrays.get("kernel", _EARLIER_KERNEL))
        stored = nested(arrays)
        parts = (
            Landmarks(part["points"].astype(np.float32), part["labels"], neighbours, narrowness)
            for part in stored
        )
        complete = tuple(part["complete"] for part in stored if "complete" in part)
        cleaner = Cleaner(**own) if (own := under(arrays, "cleaner")) else None
        return cls(tuple(parts), arrays["coverage"], families, complete, cleaner)
