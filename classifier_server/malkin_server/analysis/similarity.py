"""Find the samples nearest to a query, without giving away other owners' tensors."""

import hashlib
import math
import threading
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from malkin_core.codecs.tensor import Tensor
from malkin_core.errors import InputError
from malkin_core.kinds import Kind
from malkin_core.wire.verdicts import Match, Matches
from malkin_models.arrays import Floats, Mask
from malkin_models.serving.distances import embed, part_slices, shared_distances
from malkin_server.analysis.index import Index, rounded
from malkin_server.analysis.references import References
from malkin_server.runtime.inference import Inference
from malkin_server.store import server_state, stored_tensors
from malkin_server.store.database import Database

# Other owners' distances are rounded up to a multiple of this.
BAND = 0.1
# The length of the fixed offset that hides another owner's vector, whose own length is 1.
BLUR = 1.0
# The index's vectors are rounded, so this many more candidates are measured exactly.
_SPARE = 30
_EVERYWHERE = slice(None)


class _Candidate(NamedTuple):
    distance: float
    row: Any
    vector: Floats
    shared: Mask


class Similarity:
    def __init__(self, database: Database, inference: Inference) -> None:
        self._database, self._inference = database, inference
        self._indexes = {kind: (Index(kind), threading.Lock()) for kind in Kind}

    def catch_up(self) -> None:
        """Update the indexes ahead of a search, and take withdrawn samples out of memory."""
        for index, lock in self._indexes.values():
            with lock, self._database.read() as connection:
                index.catch_up(connection)

    def search(
        self, account_id: int, tensors: Sequence[Tensor], count: int, leave_out: int | None = None
    ) -> Matches:
        """Find the own and the shared samples nearest to one sample, given under several codecs.

        Own and shared samples never compete for a place: an owner could otherwise upload
        tensors as yardsticks, and read an exact distance from the order. `leave_out` is the
        number of an own sample.
        """
        kind, *other_kinds = {self._inference.codec_of(tensor).kind for tensor in tensors}
        by_codec = {tensor.codec_id: tensor for tensor in tensors}
        if other_kinds or len(by_codec) < len(tensors):
            raise InputError("send one sample, with one tensor for each codec of its kind")
        traits = {t.codec_id: self._inference.codec_of(t).features.traits_view for t in tensors}
        queries = {id_: embed(t.values()[None], traits[id_])[0] for id_, t in by_codec.items()}
        if not all(query.any() for query in queries.values()):
            raise InputError("nothing to compare: every code of the tensor is zero")
        coarse, wanted = {id_: rounded(query) for id_, query in queries.items()}, count + _SPARE
        index, lock = self._indexes[kind]
        # The snapshot begins once the lock is held, so the index never has to go back in time.
        with lock, self._database.read() as connection:
            index.catch_up(connection)
            own, shown = index.nearest(account_id, coarse, wanted)
            own = [number for number in own if number != leave_out]
            other_codecs = sorted(index.codecs(account_id) - queries.keys())
            rows = stored_tensors.visible(connection, account_id, own + shown)
            secret = server_state.secret(connection)

        def nearest(numbers: list[int]) -> list[_Candidate]:
            found: list[_Candidate] = []
            for codec_id, query in queries.items():
                if part := [rows[n] for n in numbers if rows[n].codec_id == codec_id]:
                    shape = by_codec[codec_id].codes.shape
                    vectors = embed(stored_tensors.values_of(part, shape), traits[codec_id])
                    found += _measured(query, part, vectors, part_slices(shape, traits[codec_id]))
            return sorted(found, key=lambda one: (one.distance, one.row.number))[:count]

        name_of = partial(self._inference.shown_name, kind)
        mine = [Match(row.id, name_of(row.family), round(d, 3)) for d, row, *_ in nearest(own)]
        shared, references = [], References(secret, account_id)
        for _, row, vector, where in nearest(shown):
            # Equal tensors get one offset, or their owners' copies would average it away.
            distance = coarse_distance(queries[row.codec_id], vector, secret + row.codes, where)
            reference = references.make(row.number, row.id)
            shared.append(Match(None, name_of(row.family), distance, reference))
        shared.sort(key=lambda match: (match.distance, match.family or ""))
        return Matches(mine, shared, other_codecs)


def _measured(
    query: Floats, rows: Sequence[Any], vectors: Floats, parts: Sequence[slice]
) -> Iterator[_Candidate]:
    distances, shared = shared_distances(query, vectors, parts)
    found = map(_Candidate, distances.tolist(), rows, vectors, shared)
    return (one for one in found if math.isfinite(one.distance))


def coarse_distance(
    query: Floats, vector: Floats, secret: bytes, shared: Mask | slice = _EVERYWHERE
) -> float:
    """Measure to a point beside the vector, always the same one, and round up.

    Rounding alone would not do: bisection finds a band's edge exactly. Here it can only find
    that other point. An offset in many dimensions changes each distance very little.
    """
    offset = _secret_normals(secret, len(vector))
    offset *= BLUR / np.linalg.norm(offset)
    squared = np.square((query - vector - offset)[shared]).sum() - np.square(offset[shared]).sum()
    squared /= np.square(query[shared]).sum()  # As if the shared parts were the whole.
    return round(BAND * max(1, math.ceil(math.sqrt(max(squared, 0)) / BAND)), 2)


def _secret_normals(secret: bytes, count: int) -> Floats:
    """Standard normal numbers from SHAKE-256's output, by the Box-Muller transform."""
    words = np.frombuffer(hashlib.shake_256(secret).digest(8 * count), "<u4")
    radii, turns = (words.reshape(2, count) + 0.5) / 2**32
    normals: Floats = np.sqrt(-2 * np.log(radii)) * np.cos(2 * np.pi * turns)
    return normals
