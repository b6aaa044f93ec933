import numpy as np
import pytest

from malkin_models.arrays import units
from malkin_models.serving.cleaner import Cleaner
from malkin_models.serving.local import Landmarks, LocalMember

AXES = np.eye(4, dtype=np.float32)
FIRST, SECOND, JUNK, OTHER = AXES
CLEANER = Cleaner(4 * JUNK, -np.outer(JUNK, JUNK), 0 * JUNK)


def scores(points, cleaner):
    landmarks = Landmarks(np.array([FIRST, SECOND]), np.arange(2))
    member = LocalMember((landmarks,), np.ones((1, 3), np.float32), ("a", "b"), cleaner=cleaner)
    stored = LocalMember.from_arrays(member.to_arrays(), member.families)
    return stored.outputs(np.empty(0), [np.array(points)])[:, 0]


def test_only_a_sample_that_junk_has_moved_is_cleaned():
    moves = JUNK, OTHER, -JUNK, 0.1 * JUNK
    points = [*units(FIRST + np.array(moves)), 0 * FIRST]
    cleaned, plain = scores(points, CLEANER), scores(points, None)
    assert plain[0] < 0.4
    assert cleaned[0] == pytest.approx(scores([FIRST], None)[0])
    assert cleaned[1:].tolist() == plain[1:].tolist()


def test_a_cleaning_that_heads_for_no_landmark_is_dropped():
    sideways = Cleaner(CLEANER.gauge, np.outer(JUNK, OTHER - JUNK / 2), CLEANER.offset)
    points = units(np.array([FIRST + JUNK]))
    assert scores(points, sideways) == scores(points, None)
    assert scores(sideways.clean(points), None) != scores(points, None)


def test_what_lies_off_the_axes_is_not_cleaned_away():
    [cleaned] = CLEANER.clean(np.array([0.5 * FIRST + 0.5 * JUNK]))
    assert cleaned == pytest.approx(FIRST * 0.5 / np.sqrt(0.75))
