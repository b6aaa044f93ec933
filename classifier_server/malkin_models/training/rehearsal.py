"""A plan's kernel and local members, and what they would say of rows they had not learned."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from malkin_models.arrays import Floats, Integers, Mask, blocks, scramble, stratified
from malkin_models.serving.members import Member
from malkin_models.serving.metric import average, presence
from malkin_models.serving.model import Model
from malkin_models.settings import KERNEL, LOCAL
from malkin_models.training.cleaning import learn_cleaner
from malkin_models.training.kernels import Examples, LocalFit
from malkin_models.training.plan import Plan
from malkin_models.training.strangers import Trial

_MAX_STRANGERS = 3000
_BLOCK = 512

# Each member's own outputs for some rows, given the parts that each row has.
Outputs = Callable[[Integers, Mask], dict[str, Floats]]


class Rehearsal:
    def __init__(self, plan: Plan) -> None:
        core, rows = plan.core, Examples(plan.points, plan.rows.labels, plan.groups)
        self._rows, self._present = rows, presence(plan.points)

        kernel = core.fit_kernel(np.ones_like(core.validation), plan.settings.max_landmarks)
        self._kernel_scores = np.empty((len(plan.groups), len(core.families)), np.float32)
        self._kernel_scores[plan.in_core] = kernel.without_group()[core.groups]
        others = rows.take(~plan.in_core).points
        self._kernel_scores[~plan.in_core] = kernel.member.outputs(np.empty(0), others)
        self.landmarks = max(len(part.landmarks) for part in kernel.member.kernels)

        local = LocalFit(plan.examples(plan.distinct), plan.families, learn_cleaner(plan))
        self._votes = local.without_group(rows.take(plan.leaders))
        self._places = (np.cumsum(plan.leaders) - 1)[plan.groups]
        self._plan, self._kernel, self._local = plan, kernel, local
        self.members: dict[str, Member] = {KERNEL: kernel.member, LOCAL: local.member}

    def outputs(self, rows: Integers) -> dict[str, Floats]:
        """Each member's own outputs for these rows' leaders, had it not learned their groups."""
        votes = [part.take(self._places[rows]) for part in self._votes]
        local = self._local.member.tally(votes, self._present[:, rows])
        return {KERNEL: self._kernel_scores[rows], LOCAL: local}

    def known(self, model: Model) -> Trial:
        """What the model would say of each row, had it not learned that row's group."""
        return _ask(model, lambda rows, _: self.outputs(rows), self._rows.labels, self._present)

    def strangers(self, model: Model) -> tuple[Trial, list[Floats]]:
        """Ask about samples whose whole family is left out. Also score them without each part."""
        asked = self._rows.take(_strangers(self._plan))
        outputs, present = self._without_family(asked), presence(asked.points)
        others = ~np.eye(len(present), dtype=bool)
        lacking = [_ask(model, outputs, asked.labels, present & has[:, None]) for has in others]
        return _ask(model, outputs, asked.labels, present), [trial.support for trial in lacking]

    def _without_family(self, asked: Examples) -> Outputs:
        plan, kernel, local = self._plan, self._kernel.member, self._local.member
        # The kernel member numbers only its own families.
        learned = np.unique(plan.rows.labels[plan.in_core])
        numbers = np.full(len(plan.families), -1)
        numbers[learned] = np.arange(len(learned))
        scores = self._kernel.without_family(replace(asked, labels=numbers[asked.labels]))
        votes = self._local.without_family(asked)
        return lambda rows, present: {
            KERNEL: average(list(scores[:, rows]), present, kernel.coverage),
            LOCAL: local.tally([part.take(rows) for part in votes], present),
        }


def _strangers(plan: Plan) -> Integers:
    """The rows to ask about. An even draw alone would let small families crowd out the large."""
    rows = plan.distinct
    draws = scramble(plan.rows.keys[rows])
    even = stratified(plan.rows.labels[rows], draws, _MAX_STRANGERS // 2)
    return rows[np.union1d(even, np.argsort(draws)[: _MAX_STRANGERS // 2])]


def _ask(model: Model, outputs: Outputs, labels: Integers, present: Mask) -> Trial:
    best, support = np.zeros(len(labels), np.intp), np.zeros(len(labels), np.float32)
    for block in blocks(len(labels) * bool(present.any()), _BLOCK):
        rows = np.arange(block.start, block.stop)
        said = model.weigh(outputs(rows, present[:, rows]), present[:, rows])
        best[rows], support[rows] = said.best, 1 - said.novelty
    return Trial(labels, best, support)
