"""How tensors are compared: each part by its direction from the middle of the families.

A *part* is the views that a sample has or lacks together, such as its opcodes or its traits.
Parts are compared one by one and their scores are then averaged, so a sample that lacks one is
judged by the rest.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from malkin_core.container import Arrays, nest, nested
from malkin_models.arrays import Floats, Integers, Mask, flatten, units

# For each part, one row a sample: of length 1 at most, and zeros if the sample lacks the part.
Points = Sequence[Floats]
_MAIN_AXES, _DAMPING = 100, 0.75


def soften(values: Floats, power: float) -> Floats:
    """Shrink the few large coefficients, which would otherwise decide every comparison."""
    vectors = flatten(values)
    softened: Floats = np.copysign(np.abs(vectors) ** np.float32(power), vectors)
    return softened


@dataclass(frozen=True, eq=False)
class Part:
    views: Integers
    centre: Floats
    axes: Floats  # In the order of how much samples vary along them.
    junk: Floats  # The ways in which junk moves a sample, each as long as it is discounted.

    def directions(self, values: Floats, power: float) -> Floats:
        vectors = soften(values[:, self.views], power)
        offsets = vectors - self.centre
        offsets -= offsets @ self.junk @ self.junk.T
        return np.asarray(units(offsets) * vectors.any(axis=1, keepdims=True))

    def peculiarities(self, values: Floats, power: float) -> Floats:
        """Directions with the main axes damped, since unrelated samples meet on those by chance."""
        ranks = np.arange(1, self.axes.shape[1] + 1, dtype=np.float32)
        kept = (1 + _MAIN_AXES / ranks) ** -_DAMPING
        directions = self.directions(values, power)
        return units(directions - (directions @ self.axes * (1 - kept)) @ self.axes.T)


@dataclass(frozen=True, eq=False)
class Metric:
    parts: tuple[Part, ...]
    power: float

    def __call__(self, values: Floats) -> Points:
        return [part.directions(values, self.power) @ part.axes for part in self.parts]

    def for_grouping(self, values: Floats) -> Floats:
        """One unit vector a tensor, which stresses what no learned sample has shown."""
        return units(np.hstack([part.peculiarities(values, self.power) for part in self.parts]))

    def to_arrays(self) -> Arrays:
        return {"power": np.array([self.power]), **nest([vars(part) for part in self.parts])}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(tuple(Part(**own) for own in nested(arrays)), float(arrays["power"][0]))


def presence(points: Points) -> Mask:
    """Which parts each sample has, as (parts, samples)."""
    return np.array([part.any(axis=1) for part in points])


def has_all(present: Mask) -> Mask:
    """Which samples have every part."""
    return np.asarray(present.all(axis=0))


def joined(points: Points) -> Floats:
    """One point a sample, for comparisons that need not be exact about missing parts."""
    counts = np.maximum(presence(points).sum(axis=0), 1)
    return np.asarray(np.hstack(points) / np.sqrt(counts, dtype=np.float32)[:, None])


def average(scores: Sequence[Floats], present: Mask, coverage: Floats) -> Floats:
    """Average the parts' scores, each of shape (samples, families).

    `coverage` is (parts, families): the share of a family's samples that have a part. A part
    counts for a family in that measure, and only for samples that have it.
    """
    if len(scores) == 1:
        return np.asarray(scores[0] * present[0][:, None])
    weights = present[:, :, None] * coverage[:, None, :]
    mean: Floats = (weights * scores).sum(axis=0) / (weights.sum(axis=0) + np.float32(1e-9))
    return mean
