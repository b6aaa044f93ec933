"""Ask the models: for verdicts, similar samples, and clusters of unknown ones."""

from typing import Annotated, cast

from pydantic import Field
from starlette.concurrency import run_in_threadpool

from malkin_core.codecs.tensor import Tensor
from malkin_core.kinds import FIRST_KINDS, Kind
from malkin_core.wire import verdicts as wire
from malkin_core.wire.accounts import Scope
from malkin_models.serving.grouping import MAX_UNKNOWN
from malkin_server.actions.context import (
    AfterId,
    AllKinds,
    PageSize,
    SampleId,
    User,
    admin_only,
    each,
    needs,
)
from malkin_server.analysis import emerging
from malkin_server.runtime.inference import judge
from malkin_server.store import neighbours, sample_lists, stored_tensors

# A search may read the whole index, so it costs this many tensors of the caller's rate limit.
_SEARCH_COST = 100

Neighbours = Annotated[int, Field(ge=1, le=100, description="Own samples, and as many shared")]
ClusterSize = Annotated[int, Field(ge=2, le=MAX_UNKNOWN)]


@needs(Scope.CLASSIFY)
async def classify(user: User, body: bytes | wire.TensorBatch) -> wire.Verdict | wire.Verdicts:
    """Judge one bare tensor, or a JSON batch. Nothing is stored."""
    if isinstance(body, wire.TensorBatch):
        user.charge(len(body.tensors))
        return await run_in_threadpool(_classify_batch, user, body)
    # One tensor stays on the event loop if it can: a thread would cost more than its verdict.
    tensor, inference = Tensor.from_bytes(body), user.server.inference
    served = inference.ready_for(tensor) or await run_in_threadpool(inference.model_for, tensor)
    return cast(wire.Verdict, await user.server.batcher.verdict(tensor, served))


def _classify_batch(user: User, batch: wire.TensorBatch) -> wire.Verdicts:
    tensors = each(Tensor.from_bytes, batch.tensors)
    served = each(user.server.inference.model_for, tensors)
    return wire.Verdicts(cast(list[wire.Verdict], judge(tensors, served)))


@needs(Scope.UPLOAD)
def similar(user: User, body: bytes | wire.TensorBatch, limit: Neighbours = 10) -> wire.Matches:
    """The nearest own samples, and others' green ones, to one sample. Nothing is stored.

    Send one bare tensor, or as JSON the same sample under several codecs.
    """
    if isinstance(body, wire.TensorBatch):
        tensors = each(Tensor.from_bytes, body.tensors)
    else:
        tensors = [Tensor.from_bytes(body)]
    user.charge(_SEARCH_COST)
    return user.server.similarity.search(user.id, tensors, limit)


@needs(Scope.UPLOAD)
def similar_to_stored(user: User, id: SampleId, limit: Neighbours = 10) -> wire.Matches:
    """The nearest own samples, and others' green ones, to one of the caller's. It is left out."""
    number, tensors = user.fetch(neighbours.tensors_of, user.caller, id)
    user.charge(_SEARCH_COST)
    return user.server.similarity.search(user.id, tensors, limit, leave_out=number)


@needs(Scope.UPLOAD)
def stored_verdicts(
    user: User, limit: PageSize = 100, after: AfterId = None
) -> list[wire.StoredVerdict]:
    """What the served models say now of the caller's samples: one page, in the order of ids."""
    user.server.inference.refresh()
    with user.read() as connection:
        every = sample_lists.Wanted()
        ids = [
            s.id for s in sample_lists.page(connection, user.id, limit, after, list(Kind), every)
        ]
        verdicts: dict[str, wire.Verdict | None] = dict.fromkeys(ids)
        for served in list(user.server.inference.served.values()):
            if tensors := stored_tensors.by_id(connection, user.id, ids, served.model):
                verdicts.update(zip(tensors, served.verdicts([*tensors.values()]), strict=True))
    user.charge(len(ids))
    return [wire.StoredVerdict(*pair) for pair in verdicts.items()]


@needs(Scope.UPLOAD)
def own_clusters(
    user: User, min_size: ClusterSize = wire.DEFAULT_CLUSTER_SIZE, all_kinds: AllKinds = False
) -> wire.OwnClusters:
    """Groups among the caller's own unknown samples, largest first."""
    found = _survey(user, user.id, min_size)
    clusters = []
    for group in found.groups:
        if all_kinds or group.kind in FIRST_KINDS:
            ids = sorted(member.id for member in group.members)
            clusters.append(wire.OwnCluster(group.id, group.kind, group.nearest, ids))
    return wire.OwnClusters(clusters, found.left_out)


@admin_only
def all_clusters(
    admin: User, min_size: ClusterSize = wire.DEFAULT_CLUSTER_SIZE
) -> wire.SharedClusters:
    """Groups among all owners' unknown samples, largest first. Red samples take no part."""
    return describe_shared(_survey(admin, None, min_size))


def describe_shared(found: emerging.Survey) -> wire.SharedClusters:
    clusters = [
        wire.SharedCluster(group.id, group.kind, group.nearest, len(group.members), group.owners)
        for group in found.groups
    ]
    return wire.SharedClusters(clusters, found.left_out)


def _survey(user: User, account_id: int | None, min_size: int) -> emerging.Survey:
    server = user.server
    server.inference.refresh()
    found = emerging.survey(server.database, dict(server.inference.served), account_id, min_size)
    user.charge(found.judged)
    return found
