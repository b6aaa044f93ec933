"""Which of a model's numbers a verdict may show.

Every member fits its training samples better than unseen ones, so exact numbers would tell one
owner which files the others have uploaded. Most named verdicts are therefore *plain*: they carry
their family's usual numbers, the same for a learned sample as for an unseen one. Only unknown
samples and the most doubtful few of a family get numbers of their own.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from malkin_models.arrays import Floats, Integers

# Exact sizes would reveal what the other owners hold.
_SUPPORT_STEPS = np.array([1, 5, 20, 100])


def coarse_support(sizes: Integers) -> Integers:
    return _SUPPORT_STEPS[np.searchsorted(_SUPPORT_STEPS, sizes, side="right") - 1]


@dataclass(frozen=True, eq=False)
class Disclosure:
    plain_from: Floats  # Per family, the least support at which a named verdict is plain.
    confidence: Floats  # Per family, how often a plain verdict is right.
    support: Integers  # Per family, how many distinct samples taught it at least; 0 if not known.

    @classmethod
    def cautious(cls, floors: Floats, sharpness: float) -> Self:
        """Make every named verdict plain, for want of held-out scores.

        The confidence is the kernel member's for a score halfway between the floor and 1.
        """
        rivals = (len(floors) - 1) * np.exp(-sharpness * (1 + floors) / 2)
        return cls(floors, 1 / (1 + rivals), np.zeros(len(floors), np.int64))
