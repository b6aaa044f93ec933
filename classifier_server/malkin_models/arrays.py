"""Small operations on arrays that serving and training share."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]

MAX_WIDTH = 2048


def blocks(count: int, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def flatten(values: Floats) -> Floats:
    """One vector a tensor. A wide one is folded with random signs, which keeps distances."""
    width = int(np.prod(values.shape[1:]))
    vectors = values.reshape(len(values), width)
    if width <= MAX_WIDTH:
        return vectors
    signs = np.where(scramble(np.arange(width)) < 0.5, np.float32(-1), np.float32(1))
    folded = np.zeros((len(values), MAX_WIDTH), np.float32)
    for part in blocks(width, MAX_WIDTH):
        folded[:, : part.stop - part.start] += vectors[:, part] * signs[part]
    return folded


def units(vectors: Floats) -> Floats:
    scaled: Floats = vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12)
    return scaled


def scramble(keys: Integers, seed: int = 0) -> Floats:
    """A number in [0, 1) for each key, the same in every run: SplitMix64's mixing step."""
    mixed = (keys.astype(np.uint64) + np.uint64(((seed << 40) + 1) % 2**64)) * np.uint64(
        0x9E3779B97F4A7C15
    )
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return (mixed >> np.uint64(11)).astype(np.float64) / 2**53


def squared_distances(first: Floats, second: Floats) -> Floats:
    distances: Floats = (-2 * first) @ second.T
    distances += np.einsum("ij,ij->i", first, first)[:, None]
    distances += np.einsum("ij,ij->i", second, second)
    return np.maximum(distances, 0, out=distances)


def softmax(logits: Floats) -> Floats:
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    shares: Floats = powers / powers.sum(axis=1, keepdims=True)
    return shares


def rows_by(values: Integers) -> list[NDArray[np.intp]]:
    """The rows that hold each distinct value, in the order of the values."""
    order = np.argsort(values, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(values[order])) + 1) if len(order) else []


def ranks_within(strata: Integers, priority: Floats | Integers) -> NDArray[np.intp]:
    """Each row's place in its stratum, lowest `priority` first."""
    order = np.lexsort((priority, strata))
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - np.searchsorted(strata[order], strata[order])
    return ranks


def stratified(strata: Integers, priority: Floats, limit: int) -> NDArray[np.intp]:
    """At most `limit` rows, in order. Small strata stay whole while large ones are thinned."""
    return np.sort(np.lexsort((priority, ranks_within(strata, priority)))[:limit])


def root_weights(labels: Integers, sizes: Integers) -> Floats:
    """Weigh rows so that each family counts as the root of its size, however many rows it has.

    Then neither a giant nor a long tail decides alone.
    """
    return np.asarray(np.sqrt(sizes[labels]) / np.bincount(labels)[labels])


def distinct_rows(groups: Integers, labels: Integers) -> NDArray[np.intp]:
    """The first row of each label in each group, in order."""
    return np.sort(np.unique([groups, labels], axis=1, return_index=True)[1])


def first_rows(values: Integers) -> NDArray[np.intp]:
    """For each row, the first row that holds the same value."""
    _, firsts, inverse = np.unique(values, return_index=True, return_inverse=True)
    return firsts[inverse]
