"""Undo what junk code does to a sample's point, where junk is what sets it apart."""

from dataclasses import dataclass

import numpy as np

from malkin_models.arrays import Floats, Integers, Mask, units

# A large, varied program can pass for junked, but cleaning then does not head for any landmark.
_LEAST_AIM = 0.45


@dataclass(frozen=True, eq=False)
class Cleaner:
    gauge: Floats  # Junk's usual direction, scaled so that a move by more than 1 is junk.
    # A linear map from a mutant's point to the step back to its source's.
    weights: Floats
    offset: Floats

    def junked(self, points: Floats, nearest: Floats) -> Integers:
        """The rows that differ from their `nearest` landmark as mutants do from their sources."""
        return np.flatnonzero(((points - nearest) @ self.gauge > 1) & points.any(axis=1))

    def clean(self, points: Floats) -> Floats:
        cleaned = points + points @ self.weights + self.offset
        # What lies off the metric's axes is not known to be junk, and still counts against a name.
        off_axes = np.maximum(1 - np.square(points).sum(axis=1), 0)
        return np.asarray(cleaned / np.sqrt(np.square(cleaned).sum(axis=1) + off_axes)[:, None])


def is_well_aimed(points: Floats, cleaned: Floats, reached: Floats) -> Mask:
    """Whether each point's cleaning went towards the landmark that it `reached`."""
    return np.asarray(np.vecdot(units(cleaned - points), units(reached - points)) > _LEAST_AIM)
