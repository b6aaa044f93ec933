"""Draw the line from how strangers fare: each family's samples, with that family left out."""

from dataclasses import dataclass

import numpy as np

from malkin_models.arrays import Floats, Integers, Mask, root_weights, rows_by
from malkin_models.serving.line import FAMILIAR, Line

# Real strangers pass more often than the server's own, whose families have shaped the metric.
_RESERVE = 0.75
# Families of this many groups get a line of their own, which no number of small ones can lower.
_LARGE = 10
# A smaller one's floor may be lower by this much, from this size on, while all such families
# together draw so little of the share.
_YOUNG_RELIEF, _YOUNG, _YOUNG_SHARE = 0.16, 4, 0.2
_YOUNG_MARGIN = 0.3
# A family that draws strangers has its floor raised by this share of their lead over the usual.
_ATTRACTION, _PRIOR_STRANGERS = 0.5, 3
# So many families, or so many groups, halve the doubt that they show what strangers are like.
_TELLING_FAMILIES, _TELLING_GROUPS = 8, 1000
# The least floor, what full doubt adds to it, and what it adds for each share of confused samples.
_LEAST, _FOR_DOUBT, _FOR_CONFUSION = 0.46, 0.25, 2.0
# Only strangers that were seen to score higher raise a floor above this.
_MOST_CAUTIOUS = 0.8


@dataclass(frozen=True, eq=False)
class Trial:
    """What a model said of some samples that it had not learned."""

    labels: Integers
    best: Integers
    support: Floats  # How strongly the model backs `best`.

    def take(self, rows: Mask) -> "Trial":
        return Trial(self.labels[rows], self.best[rows], self.support[rows])


def draw_line(
    strangers: Trial,
    lacking: list[Floats],
    known: Trial,
    sizes: Integers,
    share: float,
    most_cautious: float = _MOST_CAUTIOUS,
) -> Line:
    """Return the line that lets about this `share` of the strangers through.

    `lacking` is, for each part, the strangers' support without it. `sizes` counts groups.
    """
    floors = _floors(strangers, known, sizes, share, most_cautious)
    is_large = sizes >= _LARGE
    if 2 <= is_large.sum() < len(sizes):
        outside, inside = (trial.take(is_large[trial.labels]) for trial in (strangers, known))
        among_large = _floors(outside, inside, sizes * is_large, share, most_cautious)
        floors = np.where(is_large, among_large, floors)

    # A few samples cover little of their family, so the rest score low. So do strangers.
    weights, is_young = root_weights(strangers.labels, sizes), (sizes > 1) & ~is_large
    to_young = strangers.support * is_young[strangers.best]
    drawn = _quantile(to_young, weights, 1 - share * _YOUNG_SHARE)
    relief = np.interp(sizes, (1, _YOUNG), (0, _YOUNG_RELIEF))
    lowest = _LEAST + _doubt(sizes) * _FOR_DOUBT - relief
    # A family whose samples are all alike has no need of that.
    for own in rows_by(known.labels):
        family = known.labels[own[0]]
        lowest[family] = max(lowest[family], np.median(known.support[own]) - _YOUNG_MARGIN)
    floors = np.where(is_young, np.minimum(floors, np.maximum(drawn, lowest)), floors)

    usual = _quantile(strangers.support, weights, 1 - share)
    surcharges = [max(_quantile(support, weights, 1 - share) - usual, 0) for support in lacking]
    return Line(floors.astype(np.float32), np.array(surcharges, np.float32))


def _floors(
    strangers: Trial, known: Trial, sizes: Integers, share: float, most_cautious: float
) -> Floats:
    usual = float(np.median(strangers.support))
    rises, margins = np.zeros(len(sizes)), strangers.support.copy()
    for drawn in rows_by(strangers.best):
        support, labels = strangers.support[drawn], strangers.labels[drawn]
        rises[strangers.best[drawn[0]]] = _rise(support - usual, share)
        # A real stranger has had no say in the floor that it meets.
        for own in rows_by(labels):
            margins[drawn[own]] -= _rise(np.delete(support, own) - usual, share)
    weights = root_weights(strangers.labels, sizes)
    seen = rises + _quantile(strangers.support - rises[strangers.best], weights, 1 - share)
    expected = rises + _quantile(margins, weights, 1 - share * _RESERVE)

    # A few families are a poor guide to the next one. The more they are confused with each other,
    # the likelier it is to resemble one of them.
    confused = np.mean(known.best != known.labels) if len(known.labels) else 0
    least = _LEAST + _doubt(sizes) * (_FOR_DOUBT + _FOR_CONFUSION * confused)
    cautious = np.minimum(least + rises, most_cautious)
    floors = np.maximum(np.clip(expected, cautious, most_cautious), seen)
    return np.minimum(floors, FAMILIAR)


def _rise(leads: Floats, share: float) -> float:
    """How much higher a family's floor is, for how far the strangers that it draws lead."""
    if not len(leads):
        return 0.0
    sureness = len(leads) / (len(leads) + _PRIOR_STRANGERS)
    return float(_ATTRACTION * sureness * np.sort(leads)[int((1 - share) * (len(leads) - 1))])


def _doubt(sizes: Integers) -> float:
    """From 0 to 1: how little these families show of what strangers are like."""
    families = np.sqrt(sizes).sum() ** 2 / sizes.sum()
    return float(
        1 / (1 + (families / _TELLING_FAMILIES) ** 2) / (1 + sizes.sum() / _TELLING_GROUPS)
    )


def _quantile(values: Floats, weights: Floats, share: float) -> float:
    return float(np.quantile(values, share, weights=weights, method="inverted_cdf"))
