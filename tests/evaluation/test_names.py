"""The headline figures follow their protocol, and count what is served."""

from dataclasses import replace

import numpy as np
import pytest

from malkin_lab.bench import NotApplicableError
from malkin_lab.evaluation.names import names, portable_names, rounds, yielded
from malkin_lab.tensors import Verdicts
from malkin_models.serving.model import Model
from tests.evaluation.conftest import bench_on, write_corpus


@pytest.fixture(scope="module")
def bench(corpus, out):
    return bench_on(corpus, out, folds=2)


def test_every_fifth_family_by_size_is_a_stranger_and_is_not_learned(bench):
    labels = np.repeat(np.arange(7), [10, 70, 20, 60, 30, 50, 40])
    rows = np.arange(len(labels))
    columns = {"labels": labels, "folds": rows % 5, "scored": rows >= 0}
    corpus = replace(bench.corpus, families=tuple("abcdefg"), **columns)
    played = list(rounds(replace(bench, corpus=corpus)))
    assert [set(labels[one.strangers]) for one in played] == [{1, 2}, {3, 0}]
    for one in played:
        assert not set(labels[one.strangers]) & {*one.trial.labels, *one.trial.truth}


def test_the_portable_model_plays_the_same_rounds(bench):
    served, portable = names(bench).figures, portable_names(bench).figures
    assert portable["trees_yield"] == served["trees_yield"]
    assert (portable["right"].value > 50, portable["wrong"].value) == (True, 0)


def test_benign_samples_are_learned_but_never_named(bench):
    corpus = replace(bench.corpus, families=("benign", "b", "c"), content="renamed")
    bench = replace(bench, corpus=corpus)
    for one in rounds(bench):
        assert 0 in one.trial.labels
        assert 0 not in {*one.trial.truth, *corpus.labels[one.strangers]}
    trial = bench.trials[0]
    said = trial.judge(trial.fit(drsn=False, demi=False).model)
    assert set(said.best[said.known]) == {1, 2}


@pytest.mark.parametrize("says_names", [True, False])
def test_the_served_figures_follow_the_models_own_line(bench, monkeypatch, says_names):
    predict = Model.predict

    def with_another_line(model, values):
        return replace(predict(model, values), known=np.full(len(values), says_names))

    monkeypatch.setattr(Model, "predict", with_another_line)
    figures = names(bench).figures
    assert figures["right"].value == figures["strangers_named"].value == 100 * says_names
    assert figures["wrong"].value == 0
    assert figures["yield"].value > 80


def test_yield_counts_right_names_above_all_but_a_twentieth_of_the_strangers():
    def verdicts(tops):
        scores = np.column_stack([tops, np.zeros(len(tops))])
        return Verdicts.of_scores(scores, np.ones(len(tops), bool), np.arange(2))

    strangers, known = verdicts(np.linspace(0, 1, 101)), verdicts([0.96, 0.94, 0.99])
    assert yielded(np.array([0, 0, 1]), known, strangers).tolist() == [True, False, False]


def test_two_families_leave_none_to_spare(tmp_path):
    folder = write_corpus(tmp_path / "corpus", families=(0, 2), count=5)
    with pytest.raises(NotApplicableError, match="three families"):
        names(bench_on(folder, tmp_path))
