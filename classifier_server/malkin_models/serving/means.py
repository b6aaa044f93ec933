"""The local member of a portable model, whose landmarks are means of several samples."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from malkin_core.container import Arrays, nested
from malkin_models.arrays import Floats, units
from malkin_models.serving.local import Landmarks, LocalMember, Tags, Votes

_GAIN = 1.5


@dataclass(frozen=True, eq=False)
class Means(Landmarks):
    """A mean of scattered samples is short, and far from each of them, so its vote is raised."""

    neighbours: int = 12  # Each stands for five samples or more, so fewer are needed.
    narrowness: int = 3

    def votes(self, points: Floats, tags: Tags | None = None) -> Votes:
        votes = self._directions.votes(points, tags)
        return votes._replace(weights=votes.weights * self._gains[votes.neighbours])

    @cached_property
    def _directions(self) -> Landmarks:
        return Landmarks(units(self.points), self.labels, self.neighbours, self.narrowness)

    @cached_property
    def _gains(self) -> Floats:
        return np.asarray(np.exp(_GAIN * (1 - np.linalg.norm(self.points, axis=1))))


@dataclass(frozen=True, eq=False)
class MeansMember(LocalMember):
    form: ClassVar[str] = "means"

    @classmethod
    def from_arrays(cls, arrays: Arrays, families: tuple[str, ...]) -> Self:
        parts = (Means(part["points"], part["labels"]) for part in nested(arrays))
        return cls(tuple(parts), arrays["coverage"], families)
