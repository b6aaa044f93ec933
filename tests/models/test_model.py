import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import pytest

from malkin_core.errors import InputError
from malkin_models.arrays import flatten
from malkin_models.serving.disclosure import Disclosure
from malkin_models.serving.members import FORMS, Blend
from malkin_models.serving.model import Model
from malkin_worker import pipeline
from tests.models.corpus import KERNEL_ONLY, dataset_of, tensors

LABELS = np.arange(150) % 3


def test_every_member_learns_the_families(outcome, codec):
    predictions = outcome.model.predict(tensors(codec, LABELS, seed=1))
    assert predictions.members.keys() == {"drsn", "demi", "kernel", "local"}
    for opinion in predictions.members.values():
        assert (opinion.argmax(axis=1) == LABELS).mean() > 0.9
    assert (predictions.best == LABELS).all()
    assert predictions.known.mean() > 0.9
    np.testing.assert_allclose(predictions.probabilities.sum(axis=1), 1, atol=1e-5)


def test_a_family_never_seen_is_unknown(outcome, codec):
    strangers = outcome.model.predict(tensors(codec, np.arange(3, 40)))
    familiar = outcome.model.predict(tensors(codec, LABELS, seed=1))
    assert not strangers.known.any()
    assert strangers.novelty.min() > familiar.novelty.max()


@pytest.mark.parametrize("value", [0, 1e-12, 127, -127])
def test_extreme_tensors_get_finite_answers(outcome, codec, value):
    predictions = outcome.model.predict(np.full((1, *codec.shape), value, np.float32))
    numbers = [predictions.novelty, predictions.probabilities, *predictions.members.values()]
    assert all(np.isfinite(array).all() for array in numbers)
    assert not predictions.known[0]


def test_a_verdict_does_not_depend_on_its_batch_or_thread(outcome, codec):
    values = tensors(codec, LABELS, seed=2, spread=3)
    with ThreadPoolExecutor(4) as pool:
        alone = [p.probabilities[0] for p in pool.map(outcome.model.predict, values[:, None])]
    np.testing.assert_allclose(alone, outcome.model.predict(values).probabilities, atol=1e-3)


def test_a_wrong_shape_is_refused(outcome):
    with pytest.raises(InputError, match="wrong shape"):
        outcome.model.predict(np.zeros((1, 2, 9, 9), np.float32))


def test_a_stored_model_gives_the_same_verdicts(outcome, codec):
    values = tensors(codec, LABELS, seed=3, spread=3)
    before = outcome.model.predict(values)
    after = Model.from_bytes(outcome.model.to_bytes()).predict(values)
    np.testing.assert_allclose(after.probabilities, before.probabilities, atol=1e-5)
    assert (after.known == before.known).all()


def test_a_stored_model_discloses_the_same(outcome):
    before = Disclosure(np.float32([0.6, 0.7, 0.8]), np.float32([0.5, 0.75, 1]), np.ones(3, int))
    after = Model.from_bytes(replace(outcome.model, disclosure=before).to_bytes()).disclosure
    np.testing.assert_array_equal(after.plain_from, before.plain_from)
    np.testing.assert_array_equal(after.confidence, before.confidence)


def test_every_learned_sample_of_a_family_gets_the_same_numbers(outcome, dataset):
    said = outcome.model.disclose(outcome.model.predict(dataset.values()))
    members = [column for opinion in said.members.values() for column in opinion]
    verdicts = np.column_stack([said.best, said.confidence, said.novelty, *members])
    assert len(np.unique(verdicts, axis=0)) == 3


def test_disclosure_keeps_the_names_and_the_order_of_unknown_samples(outcome, codec):
    exact = outcome.model.predict(tensors(codec, np.arange(40), seed=4))
    said = outcome.model.disclose(exact)
    assert (said.best == exact.best).all()
    assert (said.known == exact.known).all()
    assert (said.novelty[3:] > 0).all()
    assert (said.novelty[3:].argsort() == exact.novelty[3:].argsort()).all()


def test_disclosed_confidence_is_calibrated_where_families_overlap(codec):
    labels = np.arange(1500) % 5
    model = pipeline.train(dataset_of(codec, labels, spread=3.8), codec, KERNEL_ONLY).model
    said = model.disclose(model.predict(tensors(codec, labels, seed=1, spread=3.8)))
    for part in (said.novelty == 0, said.novelty > 0):
        accuracy = (said.best == labels)[part].mean()
        assert said.confidence[part].mean() == pytest.approx(accuracy, abs=0.04)


def test_damage_anywhere_is_noticed(outcome, codec):
    data = outcome.model.to_bytes()
    damaged = [b"", data[:-1], codec.to_bytes(), data.replace(b"family0", b"family7", 1)]
    for position in np.random.default_rng(0).integers(len(data), size=20):
        damaged.append(data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :])
    for candidate in damaged:
        with pytest.raises(InputError):
            Model.from_bytes(candidate)


def modules_after_a_verdict(folder, also=""):
    """The modules that a fresh process has loaded once it has used the folder's model."""
    script = f"""
import pathlib, sys, numpy
from malkin_models.serving.model import Model
model = Model.from_bytes(pathlib.Path("model").read_bytes())
model.predict(numpy.ones((1, *model.shape), "float32"))
{also}
print(*sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=folder, text=True)
    return set(printed.split())


def test_serving_imports_no_training_library(outcome, tmp_path):
    (tmp_path / "model").write_bytes(outcome.model.to_bytes())
    assert not modules_after_a_verdict(tmp_path) & {"torch", "scipy", "sklearn"}


def test_the_pipeline_does_not_import_torch_before_it_is_needed(outcome, tmp_path):
    (tmp_path / "model").write_bytes(outcome.model.to_bytes())
    assert "torch" not in modules_after_a_verdict(tmp_path, "import malkin_worker.pipeline")


def test_folding_a_wide_tensor_keeps_its_length():
    values = np.random.default_rng(0).random((5, 2, 181, 181), np.float32)
    folded = flatten(values)
    assert folded.shape == (5, 2048)
    lengths = np.linalg.norm(values.reshape(5, -1), axis=1)
    np.testing.assert_allclose(np.linalg.norm(folded, axis=1), lengths, rtol=0.1)


def test_a_model_without_networks_runs_on_numpy_alone(dataset, codec, tmp_path):
    (tmp_path / "model").write_bytes(pipeline.train(dataset, codec, KERNEL_ONLY).model.to_bytes())
    loaded = modules_after_a_verdict(tmp_path)
    assert not loaded & {"onnxruntime", "torch", "scipy", "sklearn"}


@dataclass(frozen=True)
class Centres:
    """A member that scores a sample by its cosine with each family's middle."""

    form = "centres"
    centres: np.ndarray
    families: tuple

    def outputs(self, values, points):
        return points[0] @ self.centres.T

    def to_arrays(self):
        return {"centres": self.centres}

    @classmethod
    def from_arrays(cls, arrays, families):
        return cls(arrays["centres"], families)


@pytest.fixture
def model_of_centres(outcome, dataset):
    model = outcome.model
    points = model.metric(dataset.values())[0]
    centres = np.array([points[dataset.labels == label].mean(axis=0) for label in range(3)])
    members, blend = {"own": Centres(centres, model.families)}, Blend({"own": 8.0}, {"own": 1.0})
    return replace(model, members=members, judge="own", blend=blend).to_bytes()


def test_a_new_member_is_one_class_and_one_table_entry(model_of_centres, codec, monkeypatch):
    monkeypatch.setitem(FORMS, "centres", f"{__name__}:Centres")
    found = Model.from_bytes(model_of_centres).predict(tensors(codec, LABELS, seed=1))
    assert (found.best == LABELS).all()


def test_a_member_of_a_later_release_asks_for_an_upgrade(model_of_centres):
    with pytest.raises(InputError, match="unknown form 'centres': upgrade"):
        Model.from_bytes(model_of_centres)
