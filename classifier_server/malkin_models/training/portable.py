"""Train the model that may leave the server.

Its landmarks are means of five or more distinct samples, and its metric is learned from those
means alone. Single samples reach it only through the sums of the kernel's regression, and through
the few numbers a family that calibrate it.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from malkin_core.codecs.codec import Codec
from malkin_core.errors import ConflictError
from malkin_models.arrays import Floats, Integers, Mask, ranks_within, scramble, stratified, units
from malkin_models.background import shipped_background
from malkin_models.dataset import UNLABELLED, Dataset
from malkin_models.serving.disclosure import Disclosure
from malkin_models.serving.kernel import Kernel, KernelMember, similarities
from malkin_models.serving.line import Line
from malkin_models.serving.means import Means, MeansMember
from malkin_models.serving.members import Blend
from malkin_models.serving.metric import Metric, Part, presence
from malkin_models.serving.model import Model
from malkin_models.settings import KERNEL, LOCAL, TrainingSettings
from malkin_models.training.aggregation import SMALLEST, aggregate, means
from malkin_models.training.axes import learn_metric, main_axes
from malkin_models.training.draft import fit_blend, fit_disclosure
from malkin_models.training.plan import Plan, make_plan
from malkin_models.training.strangers import Trial, draw_line

TOO_FEW = f"it needs two families that each have {SMALLEST} distinct samples that it may learn from"

# The file stays under 2 MB by keeping fewer axes, and fewer families in the kernel member.
_FILE_BYTES, _KERNEL_BYTES, _BYTES_A_FAMILY = 1_900_000, 400_000, 100
_FEWEST_AXES, _MOST_AXES = 32, 256
# Minor axes hold what is peculiar to single samples, and so give away who taught the model.
# It keeps this many, and one more for each family.
_BASE_AXES = 56
_RIDGE, _REFITS = 0.0003, 20
_MOST_CAUTIOUS = 0.85  # Averages score a related stranger higher than single samples do.
_TURNS, _MAX_ASKED = 5, 3000


@dataclass(frozen=True, eq=False)
class _Aggregated:
    """One part of the rows, and the aggregates that they form."""

    part: Part
    directions: Floats
    aggregates: list[Integers]

    def without(self, left_out: Mask) -> "_Aggregated":
        rests = (rows[~left_out[rows]] for rows in self.aggregates)
        return replace(self, aggregates=[rows for rows in rests if len(rows)])


def train_portable(
    dataset: Dataset, codec: Codec, settings: TrainingSettings, released: Integers | None = None
) -> Model:
    """`dataset` holds only what the model may learn. `released` is as for `make_plan`."""
    if (np.bincount(dataset.labels[dataset.labels != UNLABELLED]) >= SMALLEST).sum() < 2:
        raise ConflictError(TOO_FEW)
    plan = make_plan(dataset, codec, replace(settings, junk=False), released)
    return _Builder(plan, dataset.background).calibrated()


class _Builder:
    """Rows are the plan's distinct samples, then the admin's clean programs, then the shipped."""

    def __init__(self, plan: Plan, added: Floats | None) -> None:
        self._plan, codec = plan, plan.codec
        shipped = shipped_background(codec)
        added = shipped[:0] if added is None else np.unique(added, axis=0)
        self._values = np.concatenate([plan.rows.take(plan.leaders).values(), added, shipped])
        self._plan_labels = plan.rows.labels[plan.leaders]
        self._background = len(plan.families)
        labels = np.full(len(self._values), self._background)
        labels[: len(self._plan_labels)] = self._plan_labels

        # The shipped programs are public, so each is a landmark by itself.
        is_public = np.arange(len(labels)) >= len(labels) - len(shipped)
        sets: dict[tuple[int, ...], list[Integers]] = {}
        for part, points in zip(plan.metric.parts, plan.metric(self._values), strict=True):
            has = points.any(axis=1)
            sets[tuple(part.views)] = aggregate(points, labels, np.flatnonzero(has & ~is_public))
            sets[tuple(part.views)] += list(np.flatnonzero(has & is_public)[:, None])
        if not any(sets.values()):
            raise ConflictError(TOO_FEW)
        self._metric = self._metric_of(sets, labels)
        sets = {tuple(part.views): sets[tuple(part.views)] for part in self._metric.parts}
        found = {labels[rows[0]] for own in sets.values() for rows in own}
        self._kept = np.array(sorted(found - {self._background}), int)
        if len(self._kept) < 2:
            raise ConflictError(TOO_FEW)
        self._families = tuple(plan.families[label] for label in self._kept)
        # In the model's own numbering. The families that it lacks are -1.
        numbers = np.full(self._background + 1, -1)
        numbers[[*self._kept, self._background]] = np.arange(len(self._kept) + 1)
        self._labels = numbers[labels]
        self._parts = [
            _Aggregated(part, part.directions(self._values, self._metric.power), own)
            for part, own in zip(self._metric.parts, sets.values(), strict=True)
        ]
        self._core, self._axes = self._afford()

    def calibrated(self) -> Model:
        """The model, with a blend and a line from samples and families that were left out."""
        model, plan, kept = self._fit(self._parts), self._plan, self._kept
        rows = self._asked(np.flatnonzero(self._labels[: len(self._plan_labels)] >= 0))
        outputs, labels = self._held_out_outputs(rows), self._labels[rows]
        # The kernel member chooses better among its families. The judge speaks for the others.
        blend = replace(fit_blend(model, outputs, labels, {}), weights={KERNEL: 1.0, LOCAL: 0.0})
        model = replace(model, blend=blend)
        said = model.weigh(outputs, presence(model.metric(self._values[rows])))
        support = 1 - said.novelty
        # Drawn among all the plan's families: those that the model lacks are strangers too.
        known = Trial(kept[labels], kept[said.best], support)
        share = plan.settings.stranger_share
        line = draw_line(*self._strangers(model), known, plan.sizes, share, _MOST_CAUTIOUS)
        line = replace(line, floors=line.floors[kept])
        told = fit_disclosure(Trial(labels, said.best, support), line.floors, plan.sizes[kept])
        return replace(model, line=line, disclosure=told)

    def _metric_of(self, sets: dict[tuple[int, ...], list[Integers]], labels: Integers) -> Metric:
        """Learn the centres from one mean tensor an aggregate."""
        codec = self._plan.codec
        is_view = np.arange(codec.shape[0])[:, None, None]
        tensors = np.concatenate(
            [means(self._values, own) * np.isin(is_view, views) for views, own in sets.items()]
        )
        families = labels[[rows[0] for own in sets.values() for rows in own]]
        return learn_metric(codec.features, tensors, families)

    def _afford(self) -> tuple[Integers, int]:
        """The largest families, for the kernel member, and the number of axes that then fit."""
        labels = [self._labels[rows[0]] for part in self._parts for rows in part.aggregates]
        counts = np.bincount(labels)[: len(self._families)]
        largest = np.argsort(-counts, kind="stable")
        coefficients = np.cumsum(counts[largest]) * np.arange(1, len(counts) + 1)
        size = max(int((4 * coefficients <= _KERNEL_BYTES).sum()), 2)
        parts, core = self._metric.parts, np.sort(largest[:size])
        spare = _FILE_BYTES - len(self._plan.codec.to_bytes()) - 4 * coefficients[size - 1]
        spare -= _BYTES_A_FAMILY * len(counts)
        vectors = len(labels) + counts[core].sum() + sum(len(part.centre) for part in parts)
        axes = min(spare // (2 * vectors), _BASE_AXES + len(counts))
        return core, int(np.clip(axes, _FEWEST_AXES, _MOST_AXES))

    def _fit(self, aggregated: list[_Aggregated]) -> Model:
        """A model of these aggregates, with no blend or line yet."""
        parts, landmarks, kernels = [], [], []
        having = np.zeros((len(aggregated), len(self._families) + 1), np.float32)
        for one, counts in zip(aggregated, having, strict=True):
            centres = means(one.directions, one.aggregates)
            labels = self._labels[[rows[0] for rows in one.aggregates]].astype(np.int32)
            # Rounded as they will be stored, so that the line is drawn for the model that leaves.
            axes = main_axes(units(centres))[:, : self._axes].astype(np.float16)
            parts.append(replace(one.part, axes=axes))
            points = (centres @ axes).astype(np.float16).astype(np.float32)
            landmarks.append(Means(points, labels))
            kernels.append(self._kernel(one, axes, landmarks[-1]))
            np.add.at(counts, labels, [len(rows) for rows in one.aggregates])
        coverage = having / np.maximum(having.max(axis=0), 1)
        core = tuple(self._families[label] for label in self._core)
        no_line = Line(np.zeros(len(self._families)), np.zeros(len(parts)))
        return Model(
            self._plan.codec.id,
            self._plan.codec.shape,
            self._families,
            replace(self._metric, parts=tuple(parts)),
            {
                KERNEL: KernelMember(tuple(kernels), coverage[:, self._core], core),
                LOCAL: MeansMember(tuple(landmarks), coverage, self._families),
            },
            judge=LOCAL,
            blend=Blend({}, {}),
            line=no_line,
            disclosure=Disclosure.cautious(no_line.floors, 1),
        )

    def _kernel(self, aggregated: _Aggregated, axes: Floats, means: Means) -> Kernel:
        """Ridge regression from the aggregates' samples, with only the means as landmarks."""
        chosen = np.flatnonzero(np.isin(means.labels, self._core))
        landmarks = units(means.points[chosen]).astype(np.float16)
        rows = [row for place in chosen for row in aggregated.aggregates[place]]
        across = similarities(aggregated.directions[rows] @ axes, landmarks).astype(np.float64)
        among = similarities(landmarks.astype(np.float64), landmarks)
        matrix = across.T @ across + _RIDGE * among + 1e-6 * np.eye(len(chosen))
        factor, is_own = linalg.cho_factor(matrix), self._labels[rows][:, None] == self._core
        coefficients = linalg.cho_solve(factor, across.T @ is_own)
        for _ in range(_REFITS):
            # A score beyond its target is no error. Forgiving it frees the fit for hard samples.
            scores = across @ coefficients
            targets = np.where(is_own, np.maximum(scores, 1), np.minimum(scores, 0))
            coefficients = linalg.cho_solve(factor, across.T @ targets)
        return Kernel(landmarks, coefficients.astype(np.float32))

    def _asked(self, rows: Integers) -> Integers:
        return rows[stratified(self._plan_labels[rows], scramble(rows), _MAX_ASKED)]

    def _held_out_outputs(self, rows: Integers) -> dict[str, Floats]:
        """Each member's outputs for these rows, from models that have not learned them."""
        turns = ranks_within(self._labels, scramble(np.arange(len(self._labels)))) % _TURNS
        turns[len(self._plan_labels) :] = -1
        widths = {KERNEL: len(self._core), LOCAL: len(self._families) + 1}
        outputs: dict[str, Floats] = {
            name: np.empty((len(rows), n), np.float32) for name, n in widths.items()
        }
        for turn in range(_TURNS):
            model = self._fit([part.without(turns == turn) for part in self._parts])
            values = self._values[rows[turns[rows] == turn]]
            for name, own in model.outputs(values, model.metric(values), widths).items():
                outputs[name][turns[rows] == turn] = own
        return outputs

    def _strangers(self, model: Model) -> tuple[Trial, list[Floats]]:
        """Ask about samples whose whole family is left out. Also score them without each part."""
        rows = self._asked(np.arange(len(self._plan_labels)))
        member, points = model.members[LOCAL], model.metric(self._values[rows])
        assert isinstance(member, MeansMember)
        votes = [
            means.votes(own, (self._labels[rows], means.labels))
            for means, own in zip(member.parts, points, strict=True)
        ]
        present, others = presence(points), ~np.eye(len(points), dtype=bool)
        scores = member.tally(votes, present)[:, :-1]
        lacking = [member.tally(votes, present & has[:, None])[:, :-1].max(1) for has in others]
        best = self._kept[scores.argmax(axis=1)]
        return Trial(self._plan_labels[rows], best, scores.max(axis=1)), lacking
