"""Learn from the mutants how to notice junk, and how to undo it."""

import numpy as np

from malkin_models.arrays import Floats, scramble, units
from malkin_models.serving.cleaner import Cleaner
from malkin_models.serving.metric import soften
from malkin_models.training.plan import Plan

_RIDGE = 0.15
# Cleaning flatters strangers, so a sample must show this much of an average mutant's dose, and so
# many times what nine in ten real samples show. Packed ones differ from each other much as by junk.
_LEAST_DOSE, _OVER_USUAL = 0.2, 2
_COMPARED = 500


def learn_cleaner(plan: Plan) -> Cleaner | None:
    """A cleaner for the metric's first part, if that is the opcodes and has mutants."""
    part, power, mutants = plan.metric.parts[0], plan.metric.power, plan.mutants
    if not len(mutants.sources) or part.views.tolist() != plan.codec.features.pair_views:
        return None
    sources = plan.rows.take(mutants.sources).values()
    # Taken from the tensors, since the metric discounts this very direction.
    shifts = soften(mutants.values[:, part.views], power) - soften(sources[:, part.views], power)
    [direction] = units(shifts.mean(axis=0, keepdims=True) @ part.axes)

    moved = plan.metric(mutants.values)[0]
    steps_back = plan.points[0][mutants.sources] - moved
    dose = -steps_back.mean(axis=0) @ direction
    if dose <= 0:
        return None
    offsets = moved - moved.mean(axis=0)
    covariance = offsets.T @ offsets + _RIDGE * np.eye(len(direction), dtype=np.float32)
    weights = np.linalg.solve(covariance, offsets.T @ steps_back)
    least = max(_LEAST_DOSE * dose, _OVER_USUAL * _usual_dose(plan, direction))
    return Cleaner(direction / least, weights, (steps_back - moved @ weights).mean(axis=0))


def _usual_dose(plan: Plan, direction: Floats) -> float:
    """How far nine in ten samples lie at most from their nearest other, along this direction."""
    points = plan.points[0][plan.leaders]
    points = points[points.any(axis=1)]
    asked = np.argsort(scramble(np.arange(len(points))))[:_COMPARED]
    cosines = points[asked] @ points.T
    cosines[np.arange(len(asked)), asked] = -np.inf
    return float(np.quantile((points[asked] - points[cosines.argmax(axis=1)]) @ direction, 0.9))
