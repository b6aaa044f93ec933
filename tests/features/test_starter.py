"""The codec that a new server starts with."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from malkin_core.codecs.codec import starter_codec, upgraded
from malkin_core.features.registry import feature_set
from malkin_core.kinds import Kind
from malkin_core.readers import read_sample
from malkin_core.spelling.cil import CIL_MNEMONICS
from malkin_models.training.mutants import mutate

TALLY = Path(__file__).parents[1] / "readers" / "data" / "tally32.expected"


def test_the_starter_keeps_enough_of_a_program_for_mutants():
    codec, sample = starter_codec(Kind.X86), read_sample(TALLY)
    values = codec.encode(sample).values()[None]
    assert np.square(values[0, 0]).sum() > 0.15
    assert len(mutate(codec, values, np.zeros(10, int), seed=0).sources) >= 5


def test_only_an_outdated_starter_is_replaced():
    today = starter_codec(Kind.X86)
    assert upgraded(today) is today
    assert upgraded(starter_codec(Kind.X86, 1)).id == today.id
    assert upgraded(replace(today, left=today.left[:, ::-1])).id == today.id


def test_the_dotnet_vocabulary_has_every_instruction():
    assert sorted(feature_set(Kind.DOTNET).starter_vocabulary) == sorted(CIL_MNEMONICS)
