import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import pdist, squareform

from malkin_models.arrays import first_rows
from malkin_models.serving.grouping import average_linkage, cut, group_points


@pytest.mark.parametrize("seed", range(10))
def test_average_linkage_agrees_with_scipy(seed):
    random = np.random.default_rng(seed)
    pairs = pdist(random.normal(size=(random.integers(2, 120), 3)))
    distances = squareform(pairs)
    np.fill_diagonal(distances, np.inf)
    joins, tree = average_linkage(distances), linkage(pairs, "average")
    for height in (0.3, 1, 2, 9):
        expected = fcluster(tree, height, "distance")
        assert first_rows(cut(joins, height)).tolist() == first_rows(expected).tolist()


def test_equal_points_are_one_group():
    points = np.repeat(np.eye(2, dtype=np.float32), 5, axis=0)
    assert sorted(rows.tolist() for rows in group_points(points, 5)) == [
        [0, 1, 2, 3, 4],
        [5, 6, 7, 8, 9],
    ]


@pytest.mark.parametrize(("size", "expected"), [(4, [12]), (10, [10, 10, 10])])
def test_related_cores_stay_apart_once_each_is_large(size, expected):
    cores = np.hstack([np.eye(3) * np.sqrt(0.8), np.full((3, 1), np.sqrt(0.2))])
    points = np.repeat(cores, size, axis=0).astype(np.float32)
    assert [len(rows) for rows in group_points(points, 5)] == expected
