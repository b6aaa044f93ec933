"""Group unknown samples that belong together, on the server and on an owner's machine alike."""

import hashlib
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from malkin_models.arrays import Floats, rows_by

# Two groups, each named by one of its rows, and their mean distance when they became one.
Join = tuple[int, int, float]

# Mean distances up to which two groups become one. Unrelated unit vectors are 1.41 apart.
_TIGHT, _LOOSE = 1.2, 1.3
_LARGE_CORE = 8
# Grouping takes time and memory by the square of its input.
MAX_UNKNOWN = 5_000


def cluster_id(members: Iterable[str]) -> str:
    """A digest of the members' ids, so that naming a cluster never labels unseen samples."""
    return hashlib.sha256(" ".join(sorted(members)).encode()).hexdigest()[:8]


def group_points(points: Floats, min_size: int) -> list[NDArray[np.intp]]:
    """Return the rows of each group, by average linkage: one stray sample cannot join two.

    A loose group with several large, tight cores gives only those: they may be related families.
    """
    if len(points) < min_size:
        return []
    distances = np.sqrt(np.maximum(2 - 2 * (points @ points.T), 0))
    np.fill_diagonal(distances, np.inf)
    joins = average_linkage(distances)
    tight, groups = cut(joins, _TIGHT), []
    for loose in rows_by(cut(joins, _LOOSE)):
        cores = [loose[rows] for rows in rows_by(tight[loose]) if len(rows) >= _LARGE_CORE]
        groups += cores if len(cores) > 1 else [loose]
    return [rows for rows in groups if len(rows) >= min_size]


def average_linkage(distances: Floats) -> list[Join]:
    """Join groups along chains of nearest neighbours. The matrix is used up.

    Its diagonal must be infinite. scipy has this too, but is larger than an owner's whole install.
    """
    sizes = np.ones(len(distances), distances.dtype)
    joins: list[Join] = []
    chain: list[int] = []
    while len(joins) < len(distances) - 1:
        chain = chain or [int(sizes.argmax())]
        last = chain[-1]
        nearest = int(distances[last].argmin())
        if len(chain) == 1 or distances[last, nearest] < distances[last, chain[-2]]:
            chain.append(nearest)
            continue
        gone, kept = chain.pop(), chain.pop()
        joins.append((gone, kept, float(distances[gone, kept])))
        summed = sizes[gone] * distances[gone] + sizes[kept] * distances[kept]
        sizes[kept], sizes[gone] = sizes[kept] + sizes[gone], 0
        distances[kept] = distances[:, kept] = summed / sizes[kept]
        distances[:, gone] = np.inf
    return joins


def cut(joins: list[Join], height: float) -> NDArray[np.intp]:
    """Number each row's group, counting only the joins up to this distance."""
    groups = list(range(len(joins) + 1))
    for gone, kept, distance in reversed(joins):
        if distance <= height:
            groups[gone] = groups[kept]
    return np.array(groups)
