from dataclasses import replace

import numpy as np

from malkin_core.codecs.learning import learn_codec
from malkin_core.kinds import Kind
from malkin_models.training.plan import make_plan
from malkin_worker import pipeline
from tests.models.corpus import KERNEL_ONLY, dataset_of
from tests.models.programs import program

LABELS = np.arange(200) % 4


def with_junk(sample, random):
    """The junk has the opcode frequencies of family 0, so it misleads."""
    count = len(sample.sequence) // 2
    places = random.integers(len(sample.sequence), size=count)
    junk = random.choice(program(0, 0).sequence, count)
    return replace(sample, sequence=np.insert(sample.sequence, places, junk))


def test_mutants_make_a_model_withstand_real_junk():
    samples = [(program(family, seed), str(family)) for seed, family in enumerate(LABELS)]
    codec = learn_codec(lambda: samples, Kind.X86)
    encoded = [codec.encode(sample) for sample, _ in samples]
    dataset = replace(
        dataset_of(codec, LABELS),
        codes=np.array([tensor.codes for tensor in encoded]),
        scales=np.array([tensor.scales for tensor in encoded]),
    )
    random = np.random.default_rng(0)
    unseen = [with_junk(program(f, 1000 + seed), random) for seed, f in enumerate(LABELS)]
    values = np.array([codec.encode(sample).values() for sample in unseen])
    hardened = replace(KERNEL_ONLY, junk=True)
    plain, robust = (
        pipeline.train(dataset, codec, settings).model.predict(values)
        for settings in (KERNEL_ONLY, hardened)
    )
    assert (robust.best == LABELS).mean() > 0.95
    assert robust.known.mean() > plain.known.mean() + 0.05
    plan = make_plan(dataset, codec, hardened)
    assert not plan.validation[plan.mutants.sources].any()
