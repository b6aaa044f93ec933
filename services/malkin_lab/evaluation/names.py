"""The headline figures: right names, wrong names and strangers named, with new families about."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from malkin_core.errors import ConflictError
from malkin_core.labels.names import is_benign
from malkin_lab.bench import Bench, NotApplicableError, Trial
from malkin_lab.report import Section, Table, rows_of
from malkin_lab.scores import Estimate, share
from malkin_lab.tensors import Verdicts
from malkin_lab.yardsticks import TREES
from malkin_models.arrays import Integers, Mask
from malkin_models.serving.model import Model
from malkin_models.training.portable import train_portable

_ROUNDS = 5
_STRANGERS_NAMED = 0.05  # At the line of the yield.
_COLUMNS = {
    "right": "Right names",
    "wrong": "Wrong names",
    "strangers_named": "Strangers named",
    "yield": "Yield",
    "trees_yield": "Trees' yield",
}


@dataclass(frozen=True, eq=False)
class Round:
    """A trial without some families, and the rows of those: the strangers."""

    trial: Trial
    strangers: Integers

    def hits(self, train: Callable[[Trial], Model]) -> dict[str, Mask]:
        """For each of `_COLUMNS`, which samples count towards it."""
        trial, strangers = self.trial, self.trial.bench.corpus.at(self.strangers)
        model = train(trial)
        known, strange = trial.judge(model), trial.judge(model, strangers)
        trees = trial.yardstick(TREES, trial.test_samples, strangers)
        return {
            "right": known.known & (known.best == trial.truth),
            "wrong": known.known & (known.best != trial.truth),
            "strangers_named": strange.known,
            "yield": yielded(trial.truth, known, strange),
            "trees_yield": yielded(trial.truth, *trees),
        }


def names(bench: Bench) -> Section:
    def train(trial: Trial) -> Model:
        return trial.fit(trial.encoded().dataset(trial.owners()), drsn=False, demi=False).model

    return _played(bench, "Names, among strangers", train)


def portable_names(bench: Bench) -> Section:
    def train(trial: Trial) -> Model:
        try:
            model = train_portable(trial.encoded().dataset(), trial.codec, bench.settings())
        except ConflictError as error:
            raise NotApplicableError(f"there is no portable model: {error}") from error
        return Model.from_bytes(model.to_bytes())

    return _played(bench, "The portable model's names, among strangers", train)


def _played(bench: Bench, title: str, train: Callable[[Trial], Model]) -> Section:
    played = list(rounds(bench))
    if not played:
        raise NotApplicableError("leaving families out needs three families or more")
    hits = [one.hits(train) for one in played]
    figures = {key: share(np.concatenate([one[key] for one in hits])) for key in _COLUMNS}
    by_round = {
        str(one.trial.seed + 1): {
            "known": len(one.trial.test),
            "strangers": len(one.strangers),
            **{key: Estimate(share(mask).value) for key, mask in masks.items()},
        }
        for one, masks in zip(played, hits, strict=True)
    }
    return Section(
        title,
        [
            f"The families are ranked by size. In round k, every {_ROUNDS}th from the k-th is a "
            "stranger, and is left out of the codec and the model. Fold k's other samples are the "
            "known ones. The first three figures are as served, with the line that training drew.",
            "Yield is the share of known samples named rightly with the line drawn afterwards, "
            f"where {_STRANGERS_NAMED:.0%} of the strangers get a name. No product can do that.",
            "These models have no networks, which help to choose a name but not whether to say it.",
        ],
        [
            Table([*_COLUMNS.values()], [[*figures.values()]]),
            Table(["Round", "Known", "Strangers", *_COLUMNS.values()], rows_of(by_round)),
        ],
        figures={**figures, "rounds": by_round},
    )


def rounds(bench: Bench) -> Iterator[Round]:
    """The rounds that have strangers, two families to learn, and samples of those to score.

    Benign samples are learned, but are neither strangers nor known: they have no name to get.
    """
    corpus = bench.corpus
    families = [number for number in corpus.by_size() if not is_benign(corpus.families[number])]
    for number, trial in enumerate(bench.trials[:_ROUNDS]):
        is_stranger = np.isin(corpus.labels, families[number::_ROUNDS])
        is_known = np.isin(corpus.labels, families) & ~is_stranger
        train, test = trial.train[~is_stranger[trial.train]], trial.test[is_known[trial.test]]
        strangers = np.flatnonzero(is_stranger & corpus.scored)
        if len(strangers) and len(test) and len(np.unique(corpus.labels[train])) >= 2:
            yield Round(replace(trial, train=train, test=test), strangers)


def yielded(truth: Integers, known: Verdicts, strange: Verdicts) -> Mask:
    """Which known samples are named rightly at the line that `_STRANGERS_NAMED` sets."""
    line = np.quantile(strange.exact_novelty, _STRANGERS_NAMED)
    return np.asarray((known.best == truth) & (known.exact_novelty < line))
