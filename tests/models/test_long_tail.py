"""Many synthetic families of one to five samples, beside a few large ones."""

from dataclasses import replace

import numpy as np
import pytest

from malkin_core.wire.coding import encode
from malkin_models.training.ridge import solve_ridge
from malkin_worker import pipeline
from tests.models.corpus import KERNEL_ONLY, dataset_of, tensors

LARGE, SMALL, SPREAD = 6, 400, 0.8
LARGE_LABELS = np.arange(900) % LARGE
SMALL_LABELS = LARGE + np.repeat(np.arange(SMALL), 1 + np.arange(SMALL) % 5)
# Both bounds bite: the large families are thinned, and most small ones are outside the core.
SETTINGS = replace(KERNEL_ONLY, max_rows=800, max_families=32)


@pytest.fixture(scope="module")
def everything(codec):
    return dataset_of(codec, np.append(LARGE_LABELS, SMALL_LABELS), owners=3, spread=SPREAD)


@pytest.fixture(scope="module")
def with_tail(everything, codec):
    return pipeline.train(everything, codec, SETTINGS)


def right_names(model, codec, labels):
    said = model.predict(tensors(codec, labels, seed=1, spread=SPREAD))
    return np.mean(said.known & (said.best == labels))


def test_the_large_families_keep_their_names_and_floors(everything, with_tail, codec):
    alone = pipeline.train(everything.take(everything.labels < LARGE), codec, SETTINGS).model
    before, after = (right_names(model, codec, LARGE_LABELS) for model in (alone, with_tail.model))
    assert before > 0.9
    assert after >= before - 0.01
    assert (with_tail.model.line.floors[:LARGE] >= alone.line.floors - 0.03).all()


def test_the_small_families_are_found_as_well_as_by_an_exact_kernel(everything, with_tail, codec):
    model, labels = with_tail.model, LARGE + np.arange(SMALL)
    asked = tensors(codec, labels, seed=1, spread=SPREAD)
    [learned], [points] = model.metric(everything.values()), model.metric(asked)
    exact = solve_ridge(learned, everything.labels, LARGE + SMALL, np.arange(len(learned)))
    reference = np.mean(exact.kernel.scores(points).argmax(axis=1) == labels)
    assert np.mean(model.predict(asked).best == labels) >= reference - 0.01 > 0.9


def test_the_report_counts_the_small_families(with_tail, codec):
    report, small = with_tail.report, with_tail.report.small_families
    assert (small.families, small.single) == (SMALL, SMALL // 5)
    # Unseen samples have one more of their family to go by than held-out ones.
    assert 0 < small.right_names < right_names(with_tail.model, codec, SMALL_LABELS)
    assert small.right_names < report.right_names < report.accuracy


def test_the_report_grows_with_the_families_and_not_with_their_square(with_tail):
    report = with_tail.report
    assert sum(cell.count for cell in report.confusion.cells()) == report.samples.scored
    assert len(encode(report)) < 300 * len(report.families)


def test_a_careless_owner_is_still_found(everything, codec):
    is_careless = (everything.owners == 0) & (everything.labels < LARGE)
    labels = np.where(is_careless, (everything.labels + 1) % LARGE, everything.labels)
    owners = pipeline.train(
        replace(everything, labels=labels), codec, SETTINGS
    ).report.labels.owners
    assert [name for name, owner in owners.items() if owner.suspect] == ["owner0"]
