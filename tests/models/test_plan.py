from dataclasses import replace

import numpy as np

from malkin_models.settings import TrainingSettings
from malkin_models.training.batches import Batches, Generated
from malkin_models.training.plan import make_plan
from malkin_models.training.ridge import fit_ridge, solve_ridge
from malkin_worker import pipeline
from tests.models.corpus import KERNEL_ONLY, dataset_of, tensors


def test_near_duplicates_stay_on_one_side_of_the_split(dataset, codec):
    thrice = dataset.take(np.tile(np.arange(300), 3))
    jitter = np.random.default_rng(0).integers(2, size=thrice.codes.shape, dtype=np.int8)
    thrice = replace(thrice, keys=np.arange(900), codes=thrice.codes - jitter)
    plan = make_plan(thrice, codec, KERNEL_ONLY)
    assert (plan.groups == np.arange(900) % 300).all()
    assert 0 < plan.validation.sum() == 3 * (plan.validation & plan.leaders).sum() < 150


def test_later_uploads_leave_the_split_as_it_was(dataset, codec):
    before = make_plan(dataset.take(np.arange(200)), codec, KERNEL_ONLY).validation
    assert (make_plan(dataset, codec, KERNEL_ONLY).validation[:200] == before).all()


def test_batches_hold_no_validation_row(dataset, codec):
    plan = make_plan(dataset, codec, TrainingSettings(noise=False, mixup=False, junk=False))
    drawn = {row.tobytes() for row in Batches(plan, Generated.none(codec.shape)).draw(9000)[0]}
    assert drawn == {row.tobytes() for row in plan.rows.take(~plan.validation).values()}


def test_bounds_thin_large_families_and_keep_small_ones(codec):
    dataset = dataset_of(codec, [0] * 5000 + [1] * 900 + [2] * 7)
    settings = replace(KERNEL_ONLY, max_rows=407, max_landmarks=60)
    assert np.bincount(make_plan(dataset, codec, settings).rows.labels).tolist() == [200, 200, 7]
    model = pipeline.train(dataset, codec, settings).model
    labels = np.arange(90) % 3
    assert len(model.members["kernel"].kernels[0].landmarks) == 60
    assert (model.predict(tensors(codec, labels, seed=1)).best == labels).all()


def test_closed_form_scores_equal_those_of_a_kernel_fitted_without_the_group(dataset, codec):
    points, labels = make_plan(dataset, codec, KERNEL_ONLY).points[0][:60], dataset.labels[:60]
    groups = np.arange(60) % 20
    ridge = fit_ridge(points, labels, groups, 3, limit=40)
    quick, general = (
        ridge.held_out_scores(points, labels, groups),
        ridge.scores_without(points, groups, groups),
    )
    for leader in range(20):
        without = solve_ridge(points, labels, 3, ridge.rows[groups[ridge.rows] != leader])
        expected = without.kernel.scores(points[[leader]])[0]
        np.testing.assert_allclose([quick[leader], general[leader]], [expected] * 2, atol=1e-3)
