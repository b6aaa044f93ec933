"""Learn a metric: for each part, the middle of the families and the main axes around it."""

import numpy as np

from malkin_core.features.registry import FeatureSet
from malkin_models.arrays import Floats, Integers, root_weights, scramble, stratified, units
from malkin_models.serving.metric import Metric, Part, soften
from malkin_models.training.mutants import Mutants

_POWER = 0.55
_AXES = 512
_ROWS = 5000
_JUNK_AXES, _JUNK_KNEE = 32, 0.005
_NOISY = (0.35, 0.5)


def views_by_part(features: FeatureSet) -> list[list[int]]:
    """The opcode pairs' views go together, and every other view is a part by itself."""
    pairs = features.pair_views
    others = [[view] for view in range(len(features.views)) if view not in pairs]
    return [pairs, *others] if pairs else others


def learn_metric(
    features: FeatureSet, values: Floats, labels: Integers, mutants: Mutants | None = None
) -> Metric:
    """A part that only one family has says nothing of how families differ, and is left out."""
    having = {
        tuple(views): np.flatnonzero(values[:, views].any(axis=(1, 2, 3)))
        for views in views_by_part(features)
    }
    shared = [views for views, rows in having.items() if len(np.unique(labels[rows])) > 1]
    chosen = shared or [views for views, rows in having.items() if len(rows)] or [*having]
    parts = (
        _learn_part(np.array(views), values, labels, having[views], mutants) for views in chosen
    )
    return Metric(tuple(parts), _POWER)


def _learn_part(
    views: Integers, values: Floats, labels: Integers, rows: Integers, mutants: Mutants | None
) -> Part:
    rows = rows if len(rows) else np.arange(len(labels))
    sizes = np.bincount(labels[rows])
    rows = rows[stratified(labels[rows], scramble(rows), _ROWS)]
    vectors, labels = soften(values[rows][:, views], _POWER), labels[rows]
    weights = root_weights(labels, sizes)
    centre = np.average(vectors, axis=0, weights=weights).astype(np.float32)
    offsets, junk = vectors - centre, np.empty((len(centre), 0), np.float32)
    if mutants and len(mutants.sources):
        moved, unmoved = mutants.values[:, views], values[mutants.sources][:, views]
        shifts = soften(moved, _POWER) - soften(unmoved, _POWER)
        junk = _junk(shifts, offsets * np.sqrt(weights / weights.sum(), dtype=np.float32)[:, None])
    offsets -= offsets @ junk @ junk.T
    axes = main_axes(units(offsets) * np.sqrt(weights, dtype=np.float32)[:, None])
    return Part(views, centre, np.ascontiguousarray(axes[:, :_AXES]), junk)


def _junk(shifts: Floats, offsets: Floats) -> Floats:
    """Discount an axis the more, the further junk moves samples along it.

    Where much of the samples' variation is scattered over minor axes, it is mostly noise, and
    would be all that is left. Then the discount fades.
    """
    axes = main_axes(shifts)[:, :_JUNK_AXES]
    variances = np.square(shifts @ axes).mean(axis=0)
    spread = np.square(offsets).sum() + 1e-12
    scattered = 1 - np.square(offsets @ main_axes(offsets)[:, :_JUNK_AXES]).sum() / spread
    kept = (1 + variances / (_JUNK_KNEE * spread)) ** np.interp(scattered, _NOISY, (-0.5, 0))
    return np.asarray((axes * np.sqrt(1 - kept))[:, variances > 1e-6], np.float32)


def main_axes(vectors: Floats) -> Floats:
    if len(vectors) < vectors.shape[1]:
        return np.linalg.svd(vectors, full_matrices=False).Vh.T
    return np.linalg.eigh(vectors.T @ vectors).eigenvectors[:, ::-1]
