"""The two views of a program's opcodes. Both count pairs, and discard the rest of the order."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from malkin_core.errors import NoCodeError, RuntimeOnlyError
from malkin_core.features.views import Cells, Matrix, View, ViewInput
from malkin_core.sample import Opcodes

WINDOW = 2
MIN_OPCODES = 8
# An empty `main` leaves fewer than this beside its runtime, not counting padding.
MIN_OWN_OPCODES = 40
_PADDING = ("nop", "int3")
# Counts are scaled by the root of this over the number of pairs, so that length matters less.
_USUAL_PAIRS = 400
# Makes the logarithm tell a pair that is rare from one that never occurs.
_ASSOCIATION_GAIN = 30
_CHUNK = 1 << 18

# The slots in use, and their pairs' counts at each gap from 1 to `WINDOW`.
_Pairs = tuple[NDArray[np.intp], Matrix]


def _transitions(used: NDArray[np.intp], pairs: Matrix) -> Cells:
    """How often each opcode directly follows each other."""
    return _log_cells(used, pairs[0] * np.sqrt(_USUAL_PAIRS / max(pairs[0].sum(), 1)))


def _association(used: NDArray[np.intp], pairs: Matrix) -> Cells:
    """How much oftener than by chance two opcodes stand near each other: DEMI's opcode2vec."""
    near = pairs.sum(axis=0)
    near = near + near.T
    totals = near.sum(axis=1)
    association = near * totals.sum() / np.maximum(np.outer(totals, totals), 1)
    return _log_cells(used, _ASSOCIATION_GAIN * association)


def _count_pairs(given: ViewInput) -> _Pairs:
    assert isinstance(given.sample, Opcodes)
    used, sequence = _within_vocabulary(given.sample, given.slots)
    if len(sequence) < MIN_OPCODES:
        raise NoCodeError(
            f"too few opcodes to judge: found {len(given.sample.sequence)}, of which the codec "
            f"knows {len(sequence)}; at least {MIN_OPCODES} are needed"
        )
    size = len(used)
    counts = np.zeros((WINDOW, size * size))
    for start in range(0, len(sequence), _CHUNK):
        chunk = sequence[start : start + _CHUNK + WINDOW].astype(np.intp)
        rows = chunk[:_CHUNK] * size
        for gap in range(1, WINDOW + 1):
            columns = chunk[gap : gap + _CHUNK]
            counts[gap - 1] += np.bincount(rows[: len(columns)] + columns, minlength=size * size)
    return used, counts.reshape(WINDOW, size, size)


def _count_own_pairs(given: ViewInput) -> _Pairs:
    """Count as if the program had no runtime."""
    assert isinstance(given.sample, Opcodes)
    own = without_runtime(given.sample)
    if given.sample.runtime and (count := _count_without_padding(own)) < MIN_OWN_OPCODES:
        raise RuntimeOnlyError(
            f"nothing but a language's runtime: only {count} of "
            f"{len(given.sample.sequence)} instructions are the program's own"
        )
    return _count_pairs(ViewInput(own, given.slots))


def _count_without_padding(sample: Opcodes) -> int:
    return int(np.count_nonzero(~np.isin(sample.names, _PADDING)[sample.sequence]))


def _pair_views(count: Callable[[ViewInput], _Pairs]) -> tuple[View, View]:
    return (
        View(lambda given: _transitions(*given.once(count))),
        View(lambda given: _association(*given.once(count)), is_symmetric=True),
    )


TRANSITIONS, ASSOCIATION = _pair_views(_count_pairs)
OWN_TRANSITIONS, OWN_ASSOCIATION = _pair_views(_count_own_pairs)


def without_runtime(sample: Opcodes) -> Opcodes:
    """The program's own instructions, and the functions that have any."""
    if not sample.runtime:
        return sample
    is_own = np.ones(len(sample.sequence), np.bool_)
    for start, stop in sample.runtime:
        is_own[start:stop] = False
    own = np.flatnonzero(is_own)
    bounds = np.searchsorted(own, [(f.start, f.stop) for f in sample.functions]).tolist()
    functions = tuple(
        function._replace(start=start, stop=stop)
        for function, (start, stop) in zip(sample.functions, bounds, strict=True)
        if start < stop
    )
    return replace(sample, sequence=sample.sequence[own], functions=functions, runtime=())


def _within_vocabulary(
    sample: Opcodes, slots: Mapping[str, int]
) -> tuple[NDArray[np.intp], NDArray[np.int16]]:
    """Drop other opcodes; return the slots in use and the sequence as indices into them."""
    slot_of_name = np.array([slots.get(name, -1) for name in sample.names], np.intp)
    known = slot_of_name >= 0
    used = np.unique(slot_of_name[known])
    renumbered = np.where(known, np.searchsorted(used, slot_of_name), -1).astype(np.int16)
    sequence = renumbered[sample.sequence]
    return used, sequence if known.all() else sequence[sequence >= 0]


def _log_cells(used: NDArray[np.intp], counts: Matrix) -> Cells:
    values = np.log1p(counts)
    return Cells(used, used, values / np.sqrt(np.square(values).sum()))


class Adjacency:
    """Where a sample's pairs of adjacent opcodes stand, for explanations.

    As in the views, opcodes outside the vocabulary are skipped. A pair is named by one number:
    its cell in a square of the vocabulary.
    """

    def __init__(self, sample: Opcodes, slots: Mapping[str, int]) -> None:
        self._sample, self._vocabulary = sample, sorted(slots, key=slots.__getitem__)
        in_slots = np.array([slots.get(name, -1) for name in sample.names], np.int32)
        sequence = in_slots[sample.sequence]
        self._places = np.flatnonzero(sequence >= 0)
        known = sequence[self._places]
        self._pairs = known[:-1] * len(slots) + known[1:]

    def counts(self) -> NDArray[np.intp]:
        """How often each pair occurs, by its number."""
        return np.bincount(self._pairs)

    def pairs(self) -> NDArray[np.intp]:
        return np.flatnonzero(self.counts())

    def opcodes(self, pair: int) -> tuple[str, str]:
        first, second = divmod(pair, len(self._vocabulary))
        return self._vocabulary[first], self._vocabulary[second]

    def positions(self, pair: int) -> NDArray[np.intp]:
        """Where each occurrence begins in the sample's sequence."""
        return self._places[np.flatnonzero(self._pairs == pair)]

    def counts_by_function(self, pair: int) -> NDArray[np.float64]:
        """How many occurrences begin in each of the sample's functions."""
        bounds = np.array([(f.start, f.stop) for f in self._sample.functions], np.intp)
        before = np.searchsorted(self.positions(pair), bounds.reshape(-1, 2))
        return np.asarray(before[:, 1] - before[:, 0], np.float64)

    def without(self, pairs: Collection[int]) -> Opcodes:
        """The sample with both instructions of every occurrence deleted, and no functions."""
        is_hit = np.isin(self._pairs, list(pairs))
        is_kept = np.ones(len(self._sample.sequence), np.bool_)
        is_kept[self._places[:-1][is_hit]] = is_kept[self._places[1:][is_hit]] = False
        return replace(self._sample, sequence=self._sample.sequence[is_kept], functions=())
