"""Names are said only when they can be trusted. All tensors here are synthetic."""

from dataclasses import replace

import numpy as np
import pytest

from malkin_core.codecs.codec import Codec
from malkin_core.kinds import Kind
from malkin_core.wire.verdicts import Reason
from malkin_models.serving.line import REASONS
from malkin_models.serving.local import Landmarks
from malkin_models.serving.model import Model
from malkin_models.settings import TrainingSettings
from malkin_worker import pipeline
from tests.models.corpus import KERNEL_ONLY, dataset_of, tensors

OPCODES, TRAITS = [0, 1], [2]


def trained(codec, values, labels, settings=KERNEL_ONLY, background=None):
    scales = np.maximum(np.abs(values).max(axis=(2, 3)) / 127, 1e-12).astype(np.float32)
    codes = np.rint(values / scales[:, :, None, None]).astype(np.int8)
    dataset = replace(dataset_of(codec, labels), codes=codes, scales=scales, background=background)
    return Model.from_bytes(pipeline.train(dataset, codec, settings).model.to_bytes())


def named_rightly(model, values, labels):
    found = model.predict(values)
    return np.mean(found.known & (found.best == labels))


def relatives(codec, labels, seed):
    """Families that vary along a few shared axes, so that some lie close together."""
    axes = np.random.default_rng(1).normal(size=(5, *codec.shape))
    places = np.array([np.random.default_rng(label).normal(size=5) for label in labels])
    shared = np.tensordot(places, axes, 1) / (2 * codec.shape[1])
    return (shared + tensors(codec, labels, seed) / 2).astype(np.float32)


@pytest.mark.parametrize("share", [0.05, 0.2])
def test_about_the_chosen_share_of_strangers_gets_a_name(codec, share):
    labels, settings = np.arange(600) % 60, replace(KERNEL_ONLY, stranger_share=share)
    model = trained(codec, relatives(codec, labels, 0), labels, settings)
    assert named_rightly(model, relatives(codec, labels, 1), labels) > 0.9
    passed = model.predict(relatives(codec, np.arange(60, 660), 2)).known.mean()
    assert share / 4 < passed < share * 2


@pytest.mark.parametrize(("sizes", "named"), [((40, 40), 0.9), ((40, 1), 0.4), ((6, 6), 0.9)])
def test_two_families_name_no_stranger(codec, sizes, named):
    labels = np.repeat([0, 1], sizes)
    model = trained(codec, tensors(codec, labels), labels)
    assert named_rightly(model, tensors(codec, [0] * 50, seed=1), 0) > named
    assert not model.predict(tensors(codec, np.arange(2, 200))).known.any()


def test_five_samples_name_the_rest_of_their_family(codec):
    labels = np.repeat([0, 1, 2, 3], [100, 100, 100, 5])
    model = trained(codec, tensors(codec, labels, spread=0.7), labels)
    assert named_rightly(model, tensors(codec, [3] * 100, seed=1, spread=0.7), 3) > 0.9


def test_the_background_keeps_a_shared_runtime_from_getting_a_name(codec):
    def with_runtime(labels, seed):
        return tensors(codec, [99], spread=0) + 0.15 * tensors(codec, labels, seed)

    labels = np.repeat([0, 1, 2], 20)
    values = np.vstack([with_runtime(labels[:20], 0), tensors(codec, labels[20:])])
    unrelated = with_runtime(np.arange(40, 80), 1)
    assert trained(codec, values, labels).predict(unrelated).known.mean() > 0.5

    model = trained(codec, values, labels, background=with_runtime(np.arange(10, 30), 2))
    found = model.predict(unrelated)
    assert not found.known.any()
    assert {REASONS[cause] for cause in found.reasons} == {Reason.BACKGROUND}
    assert named_rightly(model, with_runtime([0] * 40, 3), 0) > 0.9


def test_a_sample_without_a_name_says_why(codec):
    labels = np.arange(120) % 4
    model = trained(codec, tensors(codec, np.array([0, 0, 1, 2])[labels]), labels)
    found = model.predict(tensors(codec, [0, 50], seed=1))
    assert not found.known.any()
    assert [REASONS[cause] for cause in found.reasons] == [Reason.AMBIGUOUS, Reason.UNFAMILIAR]


def test_families_past_the_largest_are_named_by_the_local_member(codec):
    labels = np.repeat(np.arange(30), [20] * 4 + [3] * 26)
    settings = TrainingSettings(max_families=4, effort=0.05, junk=False)
    model = trained(codec, tensors(codec, labels), labels, settings)
    assert named_rightly(model, tensors(codec, labels, seed=1), labels) > 0.95
    assert (model.unversed(0), set(model.unversed(29))) == ([], {"drsn", "demi", "kernel"})
    assert model.disclosure.support[[0, 29]].tolist() == [20, 1]


def test_barring_landmarks_equals_never_having_learned_them():
    random = np.random.default_rng(0)
    points = random.normal(size=(60, 8)).astype(np.float32)
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    labels, tags = np.arange(60) % 3, (np.arange(60) < 40).astype(int)
    barred = Landmarks(points, labels).votes(points[:5], (tags[:5], tags))
    absent = Landmarks(points[40:], labels[40:]).votes(points[:5])
    np.testing.assert_allclose(barred.scores(3), absent.scores(3), atol=1e-5)


def test_a_young_family_of_like_samples_keeps_a_high_floor(codec):
    labels = np.repeat([0, 1, 2, 3, 4], [100, 100, 100, 5, 5])
    values = tensors(codec, labels, spread=1.2)
    values[labels == 4] = tensors(codec, [4] * 5, spread=0.3)
    floors = trained(codec, values, labels).line.floors
    assert floors[4] > floors[3] + 0.1


@pytest.fixture(scope="module")
def codec_with_traits(codec):
    views = [0, 1, 0]
    return Codec(Kind.X86, codec.vocabulary, codec.left[views], codec.right[views], "test", 2)


def lacking(values, views, rows=slice(None)):
    values = values.copy()
    for view in views:
        values[rows, view] = 0
    return values


@pytest.mark.parametrize(
    ("unlearned", "rows", "unasked"),
    [
        ([], slice(0), TRAITS),
        ([], slice(0), OPCODES),
        (TRAITS, slice(None), []),
        (OPCODES, slice(None), []),
        (TRAITS, slice(40), []),
        (TRAITS, slice(40), TRAITS),
        (TRAITS, slice(80), []),
        (TRAITS, slice(None, None, 2), []),
    ],
)
def test_either_part_may_be_missing(codec_with_traits, unlearned, rows, unasked):
    codec, labels = codec_with_traits, np.repeat([0, 1, 2], 40)
    settings = TrainingSettings(drsn=False, effort=0.1, junk=False, generated_share=0)
    model = trained(codec, lacking(tensors(codec, labels), unlearned, rows), labels, settings)
    asked = lacking(tensors(codec, labels, seed=1), unasked)
    assert named_rightly(model, asked, labels) > 0.9
    assert (model.predict(asked).members["demi"].argmax(axis=1) == labels).mean() > 0.9
    assert not model.predict(lacking(tensors(codec, np.arange(3, 50)), unasked)).known.any()


def test_agreeing_in_one_part_alone_seldom_gives_a_name(codec_with_traits):
    codec, labels = codec_with_traits, np.arange(400) % 20
    model = trained(codec, tensors(codec, labels), labels)
    for views in (OPCODES, TRAITS):
        values = tensors(codec, labels, seed=1)
        values[:, views] = tensors(codec, 50 + np.arange(400))[:, views]
        assert model.predict(values).known.mean() < 0.15


def test_a_sample_with_only_what_no_family_has_gets_no_name(codec_with_traits):
    codec, labels = codec_with_traits, np.arange(60) % 3
    model = trained(codec, lacking(tensors(codec, labels), TRAITS), labels)
    assert not model.predict(lacking(tensors(codec, labels), OPCODES)).known.any()


def test_a_family_that_has_grown_does_not_keep_its_low_floor(codec):
    def model_of(size, served=None):
        dataset = dataset_of(codec, np.repeat([0, 1, 2], [60, 60, size]), spread=1.3)
        return pipeline.train(dataset, codec, KERNEL_ONLY, served)

    young = model_of(40).model
    young = replace(young, line=replace(young.line, floors=np.full(3, 0.1, np.float32)))
    named = np.ones_like(young.held_out.named)
    grown = model_of(60, replace(young, held_out=replace(young.held_out, named=named)))
    assert grown.promote
    assert (grown.model.line.floors >= 0.4).all()
