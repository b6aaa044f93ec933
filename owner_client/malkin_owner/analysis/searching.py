"""Find similar samples and clusters: on the server, and here for what it must not hear of."""

import logging
import os
import re
from contextlib import suppress
from dataclasses import replace

from malkin_core.codecs.codec import Codec, starter_codec
from malkin_core.errors import InputError, NotAgreedError, NotFoundError
from malkin_core.sample import Sample
from malkin_core.wire.verdicts import Matches, OwnClusters, TensorBatch
from malkin_owner.analysis import local as here
from malkin_owner.results import Cluster, Clusters, Neighbour
from malkin_owner.samples import stored
from malkin_owner.samples.classifying import Router
from malkin_owner.samples.encoding import Encoder, download_codec
from malkin_owner.samples.tracking import Tracker, follow_colleagues
from malkin_owner.state.ledger import Reference
from malkin_owner.state.red import as_any_kind
from malkin_owner.state.session import OwnerSession

MAX_NEIGHBOURS = 100
_SHA256_LENGTH = 64
_ONLY_HERE = "this sample is red, so only the samples in this ledger were searched"

log = logging.getLogger(__name__)


def similar(
    session: OwnerSession,
    sample: Sample,
    sha256: str | None,
    limit: int,
    local: bool,
    leave_out: str | None = None,
) -> list[Neighbour]:
    _check_limit(limit)
    encoder = Router.open(session, local).encoder_for(sample, sha256)
    if encoder is None:
        if not local:
            log.warning(_ONLY_HERE)
        return _similar_here(session, sample, limit, leave_out)
    found = _ask_for_similar(session, encoder, sample, min(limit + bool(leave_out), MAX_NEIGHBOURS))
    found = replace(found, own=[match for match in found.own if match.id != leave_out])
    red = _red_neighbours(session, found, sample, encoder.upload_codec(sample.kind), limit)
    return _nearest_first(session, found, red, limit)


def similar_to(session: OwnerSession, target: str, limit: int, local: bool) -> list[Neighbour]:
    """Search from a stored or red sample. The server knows those whose opcodes are not here."""
    _check_limit(limit)
    sample_id = _one_id(session, target, local)
    sample = session.ledger.sample(sample_id)
    if local or (sample and session.red.cover(sample, None)):
        if sample is None:
            raise NotFoundError(f"this ledger has no opcodes of {target}: add --server")
        if not local:
            log.warning(_ONLY_HERE)
        return _similar_here(session, sample, limit, sample_id)
    found = session.connection.get(f"/samples/{sample_id}/similar", Matches, limit=limit)
    if sample and found.other_codecs:
        with suppress(NotAgreedError):  # Only the opcodes give tensors for those codecs.
            return similar(session, sample, None, limit, local=False, leave_out=sample_id)
    if found.other_codecs:
        log.warning("samples under a codec that this one lacks were not searched")
    red = []
    if session.red.exist():
        if sample:
            codec = Encoder.fetch(session).upload_codec(sample.kind)
            red = _red_neighbours(session, found, sample, codec, limit)
        else:
            log.warning("this ledger has no opcodes of it, so your red samples were not searched")
    return _nearest_first(session, found, red, limit)


def _check_limit(limit: int) -> None:
    if not 1 <= limit <= MAX_NEIGHBOURS:
        raise InputError(f"the limit must be 1 to {MAX_NEIGHBOURS}, not {limit}")


def _one_id(session: OwnerSession, target: str, local: bool) -> str:
    """Return the id of the sample that an id, a SHA-256 or a path stands for."""
    if _is_id_or_hash(target):
        target = target.lower()
    if _is_id_or_hash(target) and len(target) == _SHA256_LENGTH:
        ids = _ids_of_hash(session, target, local)
    else:
        is_known = _is_id_or_hash(target) or os.path.lexists(target)
        if not (local or is_known or session.ledger.ids_under(target)):
            follow_colleagues(session)  # It may be a path on a colleague's machine.
        ids = stored.find(session, target, local)
    if not ids:
        raise NotFoundError(f"you have no sample {target}: see `owner list`")
    if len(ids) > 1:
        raise InputError(f"{target} stands for {len(ids)} samples: give one id, such as {ids[0]}")
    return ids[0]


def _is_id_or_hash(text: str) -> bool:
    return re.fullmatch("([0-9a-fA-F]{32}){1,2}", text) is not None


def _ids_of_hash(session: OwnerSession, sha256: str, local: bool) -> list[str]:
    """The server is asked only by keyed file ids, and never about a red file."""
    files = as_any_kind(sha256)
    ids = set(session.ledger.ids_for(files).values())
    if not (ids or local or session.red.of(files)):
        tracked = Tracker(session).track([Reference(None, file) for file in files])
        ids = {sample.id for sample in tracked if sample.is_held}
    return sorted(ids)


def _similar_here(
    session: OwnerSession, sample: Sample, limit: int, leave_out: str | None
) -> list[Neighbour]:
    portable = session.models.find(sample.kind)
    codec = portable.codec if portable else starter_codec(sample.kind)
    own = [one for one in stored.in_ledger(session) if one.id != leave_out]
    return here.similar(session.ledger, own, sample, codec, limit)


def _red_neighbours(
    session: OwnerSession, found: Matches, sample: Sample, codec: Codec, limit: int
) -> list[Neighbour]:
    listed = {match.id for match in found.own}
    red = [one for one in stored.in_ledger(session, red_only=True) if one.id not in listed]
    return here.similar(session.ledger, red, sample, codec, limit)


def _nearest_first(
    session: OwnerSession, found: Matches, red: list[Neighbour], limit: int
) -> list[Neighbour]:
    """Join the server's answer with the red samples that were found here."""
    paths = paths_of(session, [match.id for match in found.own if match.id])
    own = [Neighbour(True, m.family, m.distance, m.id, paths[m.id]) for m in found.own if m.id]
    own = sorted(own + red, key=lambda neighbour: neighbour.distance)
    shared = [Neighbour(False, m.family, m.distance, None, [], m.reference) for m in found.shared]
    return sorted([*own[:limit], *shared[:limit]], key=lambda neighbour: neighbour.distance)


def paths_of(session: OwnerSession, ids: list[str]) -> dict[str, list[str]]:
    """Return these samples' paths. If one has none here, a colleague may have uploaded it."""
    paths = session.ledger.paths(ids)
    if not all(paths.values()) and follow_colleagues(session):
        return session.ledger.paths(ids)
    return paths


def _ask_for_similar(
    session: OwnerSession, encoder: Encoder, sample: Sample, limit: int
) -> Matches:
    tensors = [encoder.for_upload(sample)]

    def ask() -> Matches:
        return session.connection.post("/similar", TensorBatch(tensors), Matches, limit=limit)

    found = ask()
    # During a codec change, some samples are stored under another codec only.
    for codec_id in found.other_codecs:
        download_codec(session, codec_id)
        with suppress(InputError, NotAgreedError):  # That codec is left out of the search.
            tensors.append(encoder.encode(sample, encoder.codec(codec_id)))
    return ask() if len(tensors) > 1 else found


def clusters(session: OwnerSession, min_size: int, local: bool) -> Clusters:
    if min_size < 2:
        raise InputError(f"a cluster has at least 2 members, not {min_size}")
    found = _clusters_here(session, min_size) if local else _clusters_anywhere(session, min_size)
    largest_first = sorted(found.clusters, key=lambda cluster: (-len(cluster.samples), cluster.id))
    return Clusters(largest_first, found.left_out)


def _clusters_here(session: OwnerSession, min_size: int) -> Clusters:
    own = stored.in_ledger(session)
    kinds = sorted({sample.kind for sample in own if sample.family is None})
    models = {kind: model for kind in kinds if (model := session.models.find(kind))}
    if kinds and not models:
        session.models.get(kinds[0])  # Its error says why there is none.
    return here.clusters(session.ledger, own, models, min_size)


def _clusters_anywhere(session: OwnerSession, min_size: int) -> Clusters:
    """Clusters with a red member are made here, and replace those of the server that they meet."""
    answer = session.connection.get("/clusters", OwnClusters, min_size=min_size, all_kinds=True)
    paths = paths_of(session, [id_ for cluster in answer.clusters for id_ in cluster.samples])
    theirs = [
        Cluster(c.id, c.kind, c.nearest, {id_: paths[id_] for id_ in c.samples})
        for c in answer.clusters
    ]
    red = {s.id: s.kind for s in stored.in_ledger(session, red_only=True) if s.family is None}
    if not red:
        return Clusters(theirs, answer.left_out)
    models = {kind: model for kind in set(red.values()) if (model := session.models.find(kind))}
    if unjudged := sum(kind not in models for kind in red.values()):
        log.warning("%d red samples have no portable model: see `owner model pull`", unjudged)
    own = [sample for sample in stored.in_ledger(session) if sample.kind in models]
    local = here.clusters(session.ledger, own, models, min_size)
    ours = [cluster for cluster in local.clusters if red.keys() & cluster.samples]
    taken = {id_ for cluster in ours for id_ in cluster.samples}
    rest = [cluster for cluster in theirs if taken.isdisjoint(cluster.samples)]
    return Clusters(ours + rest, answer.left_out + local.left_out + unjudged)
