"""A model that has yet to be judged, and its calibration from held-out scores."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from malkin_core.container import pack, unpack
from malkin_models.arrays import Floats, Integers, Mask, root_weights, rows_by, scramble
from malkin_models.serving.disclosure import Disclosure, coarse_support
from malkin_models.serving.line import FAMILIAR, Line
from malkin_models.serving.members import ABSENT, Blend
from malkin_models.serving.metric import presence
from malkin_models.serving.model import HeldOut, Model
from malkin_models.settings import KERNEL, LOCAL
from malkin_models.training.plan import Plan
from malkin_models.training.rehearsal import Rehearsal
from malkin_models.training.strangers import Trial, draw_line

_ARRAYS = ("best", "support", "excused")
# What is believed before any held-out sample is seen; it matters only when there are few.
_USUAL_SHARPNESS = {KERNEL: 8.0, LOCAL: 8.0}
_HEAD_STARTS, _NETWORK_HEAD_START = {KERNEL: 30.0, LOCAL: 30.0}, 2.0
# Of a family's unseen samples that get its name, the share whose numbers are shown. No learned
# sample is among them, so they add half as much to the AUC of a membership test: 2.5 points.
_DOUBTFUL_SHARE = 0.05
# In a family's confidence, the whole model's counts as much as this many samples of its own.
_PRIOR_SAMPLES = 10
_MAX_CALIBRATION_SCORES = 2_000_000
_KERNEL_LIMIT = np.array([0.7], np.float32)


@dataclass(frozen=True, eq=False)
class Draft:
    """A model, and what it would say of each of the plan's rows had it not learned that row."""

    plan: Plan
    model: Model
    best: Integers  # Each row's likeliest family, which is that of its group's leader.
    support: Floats  # How strongly the model backs that family.
    validation_outputs: dict[str, Floats]  # Each member's own, for the rows in `plan.scored`.
    landmarks: int
    strangers_named: float  # The share of samples that get a name when their family is left out.
    # Keys of samples that fare worse through a withdrawal or the admin, and so do not count.
    excused: Integers = field(default_factory=lambda: np.empty(0, np.int64))
    rehearsal: Rehearsal | None = None  # For screening. It is not stored.

    @property
    def named(self) -> Mask:
        needed = self.model.line.needed(self.best, presence(self.plan.points))
        return np.asarray(self.support >= needed)

    def finished(self, decline: Floats | None = None) -> Model:
        """The model with its held-out verdicts, by which its successor will be judged."""
        rows = self.plan.leaders
        held_out = HeldOut(self.plan.rows.keys[rows], self.best[rows], self.named[rows], decline)
        return replace(self.model, held_out=held_out)

    def to_bytes(self) -> bytes:
        """Store all but the plan, which more stages need and is stored by itself."""
        arrays = {name: getattr(self, name) for name in _ARRAYS} | self.validation_outputs
        model = np.frombuffer(self.model.to_bytes(), np.uint8)
        about = {"landmarks": self.landmarks, "strangers_named": self.strangers_named}
        return pack({**arrays, "model": model}, about)

    @classmethod
    def from_bytes(cls, data: bytes, plan: Plan) -> Self:
        arrays, about = unpack(data, "draft of a model")
        model = Model.from_bytes(arrays.pop("model").tobytes())
        outputs = {name: arrays.pop(name) for name in model.members}
        return cls(plan, model, validation_outputs=outputs, **(about | arrays))


def make_draft(plan: Plan) -> Draft:
    """Fit and calibrate the plan's kernel and local members, as a model by themselves."""
    rehearsal, labels = Rehearsal(plan), plan.rows.labels
    no_line = Line(np.zeros(len(plan.families)), np.zeros(len(plan.metric.parts)), _KERNEL_LIMIT)
    model = Model(
        plan.codec.id,
        plan.codec.shape,
        plan.families,
        plan.metric,
        rehearsal.members,
        judge=LOCAL,
        blend=Blend({}, {}),
        line=no_line,
        disclosure=Disclosure.cautious(no_line.floors, 1),
    )
    # Without its only group, a family is a stranger, and says nothing about known families.
    is_fair = plan.leaders & (plan.sizes[labels] > 1)
    fair = np.flatnonzero(is_fair)
    fair = fair[np.argsort(scramble(fair))[: _MAX_CALIBRATION_SCORES // len(plan.families)]]
    model = replace(model, blend=fit_blend(model, rehearsal.outputs(fair), labels[fair], {}))

    said = rehearsal.known(model)
    known, (strangers, lacking) = said.take(is_fair), rehearsal.strangers(model)
    line = draw_line(strangers, lacking, known, plan.sizes, plan.settings.stranger_share)
    line = replace(line, kernel_limit=_KERNEL_LIMIT)
    model = replace(model, line=line, disclosure=fit_disclosure(known, line.floors, plan.sizes))
    passed = strangers.support >= line.floors[strangers.best]
    share = float(np.average(passed, weights=root_weights(strangers.labels, plan.sizes)))
    outputs = rehearsal.outputs(plan.scored)
    return Draft(
        plan,
        model,
        said.best,
        said.support,
        outputs,
        rehearsal.landmarks,
        share,
        rehearsal=rehearsal,
    )


def fit_blend(
    model: Model, outputs: Mapping[str, Floats], labels: Integers, settled: Mapping[str, float]
) -> Blend:
    """Fit to members' own held-out outputs. Some may have a `settled` sharpness already."""
    outputs, sharpness = model.aligned(outputs), dict(settled)
    learned = {n: own[np.arange(len(labels)), labels] != ABSENT for n, own in outputs.items()}
    for name in outputs.keys() - settled.keys():
        sharpness[name] = fit_sharpness(name, outputs[name][learned[name]], labels[learned[name]])
    rows = np.all(list(learned.values()), axis=0)
    opinions = Blend(sharpness, {}).opinions({name: own[rows] for name, own in outputs.items()})
    return Blend(sharpness, fit_weights(opinions, labels[rows]))


def fit_sharpness(member: str, outputs: Floats, labels: Integers) -> float:
    """The inverse temperature under which the held-out labels are likeliest."""
    usual = np.log(_USUAL_SHARPNESS.get(member, 1.0))

    def loss(logarithm: float) -> float:
        likelihoods = log_softmax(outputs.astype(np.float64) * np.exp(logarithm), axis=1)
        return float((logarithm - usual) ** 2 - likelihoods[np.arange(len(labels)), labels].sum())

    return float(np.exp(minimize_scalar(loss, bounds=(usual - 3, usual + 3)).x))


def fit_weights(opinions: Mapping[str, Floats], labels: Integers) -> dict[str, float]:
    """The mixture of the members that best explains the held-out labels, by EM."""
    likelihoods = np.array([o[np.arange(len(labels)), labels] for o in opinions.values()]) + 1e-6
    start = np.array([_HEAD_STARTS.get(name, _NETWORK_HEAD_START) for name in opinions])
    weights = start / start.sum()
    for _ in range(300):
        credit = weights[:, None] * likelihoods
        weights = start + (credit / credit.sum(axis=0)).sum(axis=1)
        weights /= weights.sum()
    return dict(zip(opinions, weights.tolist(), strict=True))


def fit_disclosure(known: Trial, floors: Floats, sizes: Integers) -> Disclosure:
    """Per family, the score from which a verdict is plain, and how often those are right."""
    best, support = known.best, known.support
    is_right = best == known.labels
    plain_from = floors.copy()
    named = np.flatnonzero(is_right & (support >= floors[best]))
    for own in rows_by(best[named]):
        # Whatever their distribution, an unseen sample scores under the k-th lowest of n others
        # k times in n + 1. A small family has no such k, so all its named verdicts are plain.
        if rank := int(_DOUBTFUL_SHARE * (len(own) + 1)):
            plain_from[best[named[own[0]]]] = min(np.sort(support[named[own]])[rank - 1], FAMILIAR)

    is_plain = support >= plain_from[best]
    counts = np.bincount(best[is_plain], minlength=len(floors))
    hits = np.bincount(best[is_plain & is_right], minlength=len(floors))
    overall = (hits.sum() + 1) / (counts.sum() + 2)  # Laplace's rule of succession.
    confidence = (hits + _PRIOR_SAMPLES * overall) / (counts + _PRIOR_SAMPLES)
    return Disclosure(plain_from, confidence, coarse_support(sizes))
