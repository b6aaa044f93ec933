from dataclasses import replace

import numpy as np
import pytest

from malkin_core.wire.training import LabelConflict
from malkin_core.wire.verdicts import Reason
from malkin_models.serving.line import REASONS
from malkin_worker import pipeline
from tests.models.corpus import KERNEL_ONLY, dataset_of

LABELS = np.arange(1000) % 5


def report_on(dataset, codec):
    return pipeline.train(dataset, codec, KERNEL_ONLY).report


def named(report):
    return {name for name, owner in report.labels.owners.items() if owner.suspect}


def mislabelled(dataset, owner, systematic=False):
    random = np.random.default_rng(1)
    wrong = (dataset.owners == owner) & (random.random(len(LABELS)) < 0.5)
    shifts = 1 if systematic else random.integers(1, 5, len(LABELS))
    labels = np.where(wrong, (LABELS + shifts) % 5, LABELS).astype(np.int32)
    return replace(dataset, labels=labels), dataset.keys[wrong].tolist()


@pytest.mark.parametrize("systematic", [False, True])
def test_an_owner_who_mislabels_half_is_named_and_its_errors_left_out(codec, systematic):
    dataset, wrong = mislabelled(dataset_of(codec, LABELS, owners=5), 2, systematic)
    report = report_on(dataset, codec)
    assert named(report) == {"owner2"}
    assert report.labels.owners["owner2"].disagreement == pytest.approx(0.5, abs=0.1)
    assert report.labels.suspects == list(map(str, wrong))
    assert report.samples.excluded == len(wrong)


def test_honest_owners_of_overlapping_families_are_not_named(codec):
    report = report_on(dataset_of(codec, LABELS, owners=5, spread=4.5), codec)
    assert min(owner.disagreement for owner in report.labels.owners.values()) > 0.1
    assert not named(report)
    assert report.samples.excluded == 0


def test_a_sole_holder_is_not_named_even_when_another_misuses_its_family(codec):
    dataset = dataset_of(codec, LABELS, owners=5)
    dataset = replace(dataset, owners=np.where(LABELS == 0, 0, np.maximum(dataset.owners, 1)))
    report = report_on(mislabelled(dataset, 2)[0], codec)
    assert named(report) == {"owner2"}
    assert report.labels.owners["owner0"].disagreement is None
    assert report.families["family0"].samples == 200
    gain = report.owners["owner0"]
    assert (gain.families_alone, gain.families_together) == (1, 5)
    assert gain.alone < 0.5 < gain.together


def test_a_copy_under_another_name_is_a_conflict(codec):
    dataset = dataset_of(codec, LABELS, owners=5).take(np.append(np.arange(1000), 0))
    dataset.keys[-1], dataset.labels[-1], dataset.owners[[0, -1]] = 5000, 3, [0, 1]
    labels = report_on(dataset, codec).labels
    assert labels.conflicts == [
        LabelConflict(["1", "5000"], ["family0", "family3"], ["owner0", "owner1"])
    ]
    assert labels.suspects == ["5000"]


def with_copies(codec, count, label):
    """Owner 1 also has owner 0's first samples, under a label that only it uses for others."""
    labels = np.repeat([0, 1, 2], [40, 40, 20])
    dataset = dataset_of(codec, labels, owners=2, spread=2.5)
    dataset = replace(dataset, owners=np.where(labels == 2, 1, np.arange(100) % 2))
    dataset = dataset.take(np.append(np.arange(100), 2 * np.arange(count)))
    dataset.keys[100:] = 5000 + np.arange(count)
    dataset.labels[100:], dataset.owners[100:] = label, 1
    return dataset


def test_a_wrong_copy_is_no_witness_against_the_right_label(codec):
    dataset = with_copies(codec, 3, label=2)
    outcome = pipeline.train(dataset, codec, KERNEL_ONLY)
    assert outcome.report.labels.suspects == []
    said = outcome.model.predict(dataset.values()[100:])
    assert [REASONS[cause] for cause in said.reasons[~said.known]] == [Reason.AMBIGUOUS] * 3


def test_an_open_conflict_gets_no_name_however_low_the_floors(codec):
    dataset = with_copies(codec, 3, label=2)
    model = pipeline.train(dataset, codec, KERNEL_ONLY).model
    model = replace(model, line=replace(model.line, floors=np.full(3, 0.3)))
    assert not model.predict(dataset.values()[100:]).known.any()
