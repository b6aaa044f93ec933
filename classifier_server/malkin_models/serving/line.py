"""The line between a name that is said and one that is not, and why a sample falls short of it."""

from dataclasses import dataclass

import numpy as np

from malkin_core.wire.verdicts import Reason
from malkin_models.arrays import Floats, Integers, Mask
from malkin_models.serving.members import ABSENT

# Learned samples score close to 1, and no floor lies above this.
FAMILIAR = 0.9
REASONS = (Reason.UNFAMILIAR, Reason.AMBIGUOUS, Reason.BACKGROUND)
_BACKGROUND_FROM, _USUAL_BACKGROUND = 0.5, 0.2
_RIVAL_FROM, _CONTESTED_FROM = 0.2, 0.35


@dataclass(frozen=True, eq=False)
class Line:
    floors: Floats  # Per family, the least support at which a sample is given its name.
    # Per part, how much more a sample without it must score: strangers pass more easily on less.
    surcharges: Floats
    # The kernel member's score joins the judge's, up to this one value. Junk code hardly lowers
    # it, but it is high for many strangers too, so beyond that only the judge's score counts.
    kernel_limit: Floats | None = None

    def support(self, judged: Floats, wide: Floats) -> Floats:
        """The score that must reach a floor, from the judge's and the kernel member's."""
        if self.kernel_limit is None:
            return judged
        # For a family that it has not learned, the root is what a kernel twice as wide would say.
        wide = np.where(wide == ABSENT, np.sqrt(np.maximum(judged, 0)), wide)
        return np.asarray((judged + np.clip(wide, 0, self.kernel_limit)) / (1 + self.kernel_limit))

    def needed(self, best: Integers, present: Mask) -> Floats:
        """The score that each sample needs, to be given the name of its `best` family."""
        return np.asarray(np.minimum(self.floors[best] + self.surcharges @ ~present, FAMILIAR))


def background_penalty(background: Floats) -> Floats:
    """What a sample's score loses for being partly like programs of no family."""
    return np.asarray(np.maximum(background - _USUAL_BACKGROUND, 0))


def rival_penalty(rival: Floats) -> Floats:
    """What it loses to the next family. Near-copies under two labels score 0.5 for each."""
    return np.asarray(3 * np.maximum(rival - _CONTESTED_FROM, 0))


def reasons(scores: Floats, background: Floats, rival: Floats, is_shared: Mask) -> Integers:
    """Why each sample would get no name, as an index into `REASONS`.

    `is_shared` says that several families together would have given it one.
    """
    is_background = background >= np.maximum(scores.max(axis=1), _BACKGROUND_FROM)
    causes = [REASONS.index(Reason.BACKGROUND), REASONS.index(Reason.AMBIGUOUS)]
    is_ambiguous = is_shared & (rival >= _RIVAL_FROM)
    return np.select([is_background, is_ambiguous], causes, REASONS.index(Reason.UNFAMILIAR))
