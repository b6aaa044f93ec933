"""Similar samples and clusters among the ledger's samples, measured as the server measures."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from malkin_core.codecs.codec import Codec
from malkin_core.codecs.tensor import Tensor
from malkin_core.errors import InputError
from malkin_core.kinds import Kind
from malkin_core.sample import Sample
from malkin_models.arrays import Floats, blocks
from malkin_models.serving.distances import embed, part_slices, shared_distances
from malkin_models.serving.grouping import MAX_UNKNOWN, cluster_id, group_points
from malkin_models.serving.portable import PortableModel
from malkin_owner.results import Cluster, Clusters, Neighbour, OwnSample
from malkin_owner.state.ledger import Ledger

_BATCH = 500


def similar(
    ledger: Ledger, own: Sequence[OwnSample], sample: Sample, codec: Codec, limit: int
) -> list[Neighbour]:
    traits_view = codec.features.traits_view
    query = embed(codec.encode(sample).values()[None], traits_view)[0]
    parts, found = part_slices(codec.shape, traits_view), []
    for samples, values in _tensors(ledger, own, codec):
        distances, _ = shared_distances(query, embed(values, traits_view), parts)
        found += [
            Neighbour(True, one.family, round(distance, 3), one.id, one.paths)
            for one, distance in zip(samples, distances.tolist(), strict=True)
            if np.isfinite(distance)
        ]
    return sorted(found, key=lambda neighbour: neighbour.distance)[:limit]


def clusters(
    ledger: Ledger, own: Sequence[OwnSample], models: dict[Kind, PortableModel], min_size: int
) -> Clusters:
    """Group those of these samples that have no label, and that the models do not know."""
    unlabelled = [sample for sample in reversed(own) if sample.family is None]
    found, judged = [], 0
    for kind, portable in models.items():
        unknown: list[tuple[OwnSample, str]] = []
        points = []
        for samples, values in _tensors(ledger, unlabelled, portable.codec):
            predicted = portable.model.predict(values)
            strange = np.flatnonzero(~predicted.known).tolist()
            unknown += [(samples[row], portable.names[predicted.best[row]]) for row in strange]
            points.append(portable.model.metric.for_grouping(values[strange]))
            judged += len(samples)
            if len(unknown) >= MAX_UNKNOWN:
                break
        for rows in group_points(np.concatenate(points), min_size) if points else []:
            members = {unknown[row][0].id: unknown[row][0].paths for row in rows}
            [(nearest, _)] = Counter(unknown[row][1] for row in rows).most_common(1)
            found.append(Cluster(cluster_id(members), kind, nearest, members))
    return Clusters(found, len(unlabelled) - judged)


def _tensors(
    ledger: Ledger, own: Sequence[OwnSample], codec: Codec
) -> Iterator[tuple[list[OwnSample], Floats]]:
    """Yield batches of the samples that this codec can hold. The ledger keeps their tensors."""
    of_kind = [sample for sample in own if sample.kind is codec.kind]
    for block in blocks(len(of_kind), _BATCH):
        kept, new = ledger.tensors([one.id for one in of_kind[block]], codec.id), {}
        for one in of_kind[block]:
            if one.id not in kept and (sample := ledger.sample(one.id)):
                with suppress(InputError):
                    new[one.id] = codec.encode(sample).to_bytes()
        ledger.keep_tensors(new, codec.id)
        kept |= new
        if samples := [one for one in of_kind[block] if one.id in kept]:
            yield samples, np.stack([Tensor.from_bytes(kept[one.id]).values() for one in samples])
