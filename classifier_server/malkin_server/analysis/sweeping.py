"""Judge stored samples again when the model changes, a batch at a time.

A worker does this for everybody, and a request for its own account. Each batch is judged outside
the write lock, and stored only if nobody else has stored it and the model is still served.
"""

import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from malkin_core.kinds import Kind
from malkin_core.wire.changes import UNKNOWN
from malkin_models.serving.verdicts import is_family
from malkin_server.runtime.inference import Inference, Served
from malkin_server.store import kinds, stored_tensors, sweeps, verdicts
from malkin_server.store.database import OUTAGES, Database
from malkin_server.store.sweeps import Holding

BATCH = 500
# A request finishes a sweep of up to this many samples. It leaves longer ones to the workers.
MOST_AT_ONCE = 5000
# A worker pauses between shifts, to leave time for its jobs and for uploads.
_SHIFT_SECONDS, PAUSE_SECONDS = 1.0, 0.5


class Sweeper:
    """A worker's part. Accounts take turns, so that a large one holds up no small one."""

    def __init__(self, database: Database) -> None:
        self._database, self._inference = database, Inference(database)
        self._queue: deque[Holding] = deque()

    def work(self) -> bool:
        """Judge samples for a moment. Return whether more are waiting."""
        self._inference.refresh()
        served = dict(self._inference.served)
        with self._database.read() as connection:
            due = sweeps.due(connection, served)
        queued = set(self._queue)
        self._queue.extend(holding for holding in due if holding not in queued)
        deadline = time.monotonic() + _SHIFT_SECONDS
        while self._queue and time.monotonic() < deadline:
            holding = self._queue.popleft()
            model = served.get(holding.kind)
            if model and step(self._database, model, holding):
                self._queue.append(holding)
        return bool(self._queue)


def catch_up(database: Database, served: Mapping[Kind, Served], account_id: int) -> int:
    """Do a request's part of an account's sweeps. Return how many samples are still waiting."""
    with database.read() as connection:
        due = sweeps.due(connection, served, account_id)
    if not due:
        return 0
    with suppress(*OUTAGES):  # A full disk must not keep an owner from listing its samples.
        for holding in due:
            # The second sweep takes what was uploaded while the first was unfinished.
            if _finish_if_short(database, served[holding.kind], holding):
                _finish_if_short(database, served[holding.kind], holding)
    with database.read() as connection:
        return sum(sweeps.count_waiting(connection, holding) for holding in due)


def _finish_if_short(database: Database, served: Served, holding: Holding) -> bool:
    """Judge at least a batch, so that even a server without a worker gets there."""
    while waiting := step(database, served, holding):
        if waiting > MOST_AT_ONCE:
            return False
    return True


def step(database: Database, served: Served, holding: Holding) -> int:
    """Judge the next batch. Return how many samples this model has still to judge."""
    with database.read() as connection:
        state, old = kinds.states(connection)[holding.kind], sweeps.load(connection, holding)
        if not served.is_served_in(state):
            return 0
        sweep = sweeps.plan(connection, holding, state, old)
        if not sweep.waiting:
            return 0
        rows = sweeps.next_rows(connection, holding, sweep, served.model.codec_id, BATCH)
    judged = list(zip(rows, _names(served, rows), strict=True))
    sweep = sweep.after(rows, is_span_done=len(rows) < BATCH)
    with database.write() as connection:
        if not served.is_served_in(kinds.states(connection)[holding.kind]):
            return 0
        if sweeps.load(connection, holding) == old:
            verdicts.record(connection, holding.account_id, judged, served.shown_name)
            sweeps.save(connection, holding, sweep)
    return sweep.waiting


def _names(served: Served, rows: Sequence[Any]) -> list[str | None]:
    """Name each row's verdict. A row without a tensor gets None."""
    readable = [row for row in rows if row.codes is not None]
    names = {}
    if readable:
        found = served.model.predict(stored_tensors.values_of(readable, served.model.shape))
        for row, best, known in zip(readable, found.best.tolist(), found.known, strict=True):
            name = served.names[best]
            names[row.number] = name if known and is_family(name) else UNKNOWN
    return [names.get(row.number) for row in rows]
