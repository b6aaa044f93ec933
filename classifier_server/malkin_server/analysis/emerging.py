"""Emerging families: groups among the unlabelled samples that the served model does not know."""

import threading
from collections import Counter
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from malkin_core.errors import NO_MODEL_YET, NoModelError, UnavailableError
from malkin_core.kinds import Kind
from malkin_models.serving.grouping import MAX_UNKNOWN, cluster_id, group_points
from malkin_server.runtime.inference import Served
from malkin_server.store import Connection, stored_tensors
from malkin_server.store.database import Database

# Bounds one request's work.
MAX_JUDGED = 50_000
# One survey at a time bounds the memory. A long queue would hold up other requests' threads.
_surveying, _QUEUE_SECONDS = threading.Lock(), 1.0


class Unknown(NamedTuple):
    """An unlabelled sample that the model does not know, and its nearest known family."""

    id: str
    owner: str
    nearest: str


@dataclass(frozen=True)
class FoundCluster:
    kind: Kind
    members: list[Unknown]

    @cached_property
    def id(self) -> str:
        return cluster_id(member.id for member in self.members)

    @cached_property
    def nearest(self) -> str:
        return Counter(member.nearest for member in self.members).most_common(1)[0][0]

    @cached_property
    def owners(self) -> dict[str, int]:
        """How many members each owner holds, most first."""
        return dict(Counter(member.owner for member in self.members).most_common())


class Survey(NamedTuple):
    groups: list[FoundCluster]
    judged: int
    left_out: int

    def find(self, id: str) -> FoundCluster | None:
        return next((group for group in self.groups if group.id == id), None)


def survey(
    database: Database, served: Mapping[Kind, Served], account_id: int | None, min_size: int
) -> Survey:
    """Group one account's unknown samples or, given none, all that may train. Largest first."""
    if not _surveying.acquire(timeout=_QUEUE_SECONDS):
        raise UnavailableError("the server is busy with other clusters; try again")
    groups, judged = [], 0
    try:
        with database.read() as connection:
            counts = stored_tensors.count_unlabelled(connection, account_id)
            waiting = [kind for kind in Kind if kind in counts]
            if waiting and served.keys().isdisjoint(waiting):
                raise NoModelError(NO_MODEL_YET.format(kind=waiting[0]))
            for kind in served.keys() & waiting:
                found, count = _find_groups(connection, kind, served[kind], account_id, min_size)
                groups += found
                judged += count
    finally:
        _surveying.release()
    groups.sort(key=lambda group: (-len(group.members), group.id))
    return Survey(groups, judged, sum(counts.values()) - judged)


def _find_groups(
    connection: Connection, kind: Kind, served: Served, account_id: int | None, min_size: int
) -> tuple[list[FoundCluster], int]:
    """Group the newest samples of one kind. Also return how many were judged."""
    model, judged = served.model, 0
    unknown: list[Unknown] = []
    points = []
    batches = stored_tensors.unlabelled(connection, kind, model.codec_id, account_id)
    with closing(batches):
        for rows in batches:
            values = stored_tensors.values_of(rows, model.shape)
            found = model.predict(values)
            strange = np.flatnonzero(~found.known).tolist()
            unknown += [
                Unknown(rows[i].id, rows[i].owner, served.names[found.best[i]]) for i in strange
            ]
            points.append(model.metric.for_grouping(values[strange]))
            judged += len(rows)
            if judged >= MAX_JUDGED or len(unknown) >= MAX_UNKNOWN:
                break
    groups = group_points(np.concatenate(points), min_size) if points else []
    return [FoundCluster(kind, [unknown[row] for row in rows]) for rows in groups], judged
