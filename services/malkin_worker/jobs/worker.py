"""A worker process. It runs the job loop through DBOS, and takes over from dead workers."""

import logging
import secrets
import threading
from contextlib import suppress
from pathlib import Path

from dbos import DBOS, DBOSConfig, DBOSPortableJSONSerializer, WorkflowStatus

from malkin_core.wire.training import JobState
from malkin_models.settings import TrainingSettings
from malkin_server.analysis import sweeping
from malkin_server.runtime.monitoring import configure_logs
from malkin_server.runtime.opening import open_database
from malkin_server.runtime.upkeep import repeat
from malkin_server.store import Connection, jobs, server_state
from malkin_server.store.database import OUTAGES, Database
from malkin_worker.jobs import workflows
from malkin_worker.jobs.loop import JobLoop

_TICK_SECONDS = 0.25
_FORGET_SECONDS = 5
BEAT_SECONDS = 1.0
# Counted in this worker's own beats, so a database outage makes nobody look dead.
SILENT_BEATS = 10
# A stage that kills its worker, as by using up its memory, must not be tried for ever.
MAX_TAKEOVERS = 10

log = logging.getLogger(__name__)


def work(
    database_url: str,
    settings: TrainingSettings,
    quiet_seconds: float | None,
    stop: threading.Event,
) -> None:
    """Work until `stop` is set. The caller must then exit, since a stage may still be running."""
    configure_logs()
    database, worker_id = open_database(database_url), secrets.token_hex(8)
    heartbeat = Heartbeat(database, worker_id)
    DBOS(config=_dbos_config(database, worker_id))
    logging.getLogger("dbos").handlers = logging.getLogger().handlers
    loop = JobLoop(database, settings)
    keep_running = workflows.declare(loop)
    heartbeat.announce()
    # Never inside the store's write lock. DBOS has a lock of its own, and builds its indexes
    # CONCURRENTLY, which waits for every transaction that is waiting for ours.
    DBOS.launch()
    workflows.register_queues()
    log.info("worker ready", extra={"worker": worker_id})

    repeat(heartbeat.beat, BEAT_SECONDS, stop)
    repeat(lambda: loop.tick(quiet_seconds, keep_running), _TICK_SECONDS, stop)
    repeat(loop.settle_withdrawals, 4 * _TICK_SECONDS, stop)
    repeat(loop.build_portable_models, 4 * _TICK_SECONDS, stop)
    repeat(sweeping.Sweeper(database).work, sweeping.PAUSE_SECONDS, stop)
    repeat(workflows.forget_ended, _FORGET_SECONDS, stop)
    stop.wait()
    with suppress(*OUTAGES):
        heartbeat.leave()


def _dbos_config(database: Database, worker_id: str) -> DBOSConfig:
    url = database.url
    if database.is_sqlite:
        # A file of its own keeps DBOS's polling from queueing behind uploads.
        path = Path(f"{url.database}-jobs")
        path.touch(0o600)
        url = url.set(database=str(path))
    return {
        "name": "malkin",
        "system_database_url": url.render_as_string(hide_password=False),
        "executor_id": worker_id,
        "application_version": workflows.VERSION,
        "serializer": DBOSPortableJSONSerializer(),
        "sys_db_pool_size": 6,
        "log_level": "WARNING",
    }


class Heartbeat:
    """DBOS does not notice a dead worker, so the living resume its workflows."""

    def __init__(self, database: Database, worker_id: str) -> None:
        self._database, self._id = database, worker_id
        self._beats, self._has_left = 0, False
        self._last_heard: dict[str, tuple[int, int]] = {}

    def beat(self) -> None:
        """Say that this worker lives, and take over from those that have fallen silent."""
        # Listed before the workers are: whoever holds a workflow by now has beaten by then.
        pending = DBOS.list_workflows(status="PENDING", load_input=False, load_output=False)
        alive = self.announce()
        if dead := {workflow.executor_id or "" for workflow in pending} - alive:
            # Listed again as the only writer, so that two workers do not both resume one.
            with self._database.write() as connection:
                for workflow in DBOS.list_workflows(status="PENDING", executor_id=list(dead)):
                    _take_over(connection, workflow)

    def announce(self) -> set[str]:
        """Write this worker's row, remove the silent workers' rows, and return who is left."""
        with self._database.write() as connection:
            if self._has_left:
                return {self._id, *self._last_heard}
            others = server_state.heartbeats(connection)
            others.pop(self._id, None)
            self._last_heard = {id_: self._heard(id_, beats) for id_, beats in others.items()}
            silent = {
                worker
                for worker, (_, when) in self._last_heard.items()
                if self._beats - when >= SILENT_BEATS
            }
            server_state.forget_workers(connection, silent)
            server_state.record_heartbeat(connection, self._id, self._beats)
        self._beats += 1
        return {self._id, *self._last_heard} - silent

    def leave(self) -> None:
        """Let others take over at once."""
        self._has_left = True
        with self._database.write() as connection:
            server_state.forget_workers(connection, [self._id])

    def _heard(self, worker: str, beats: int) -> tuple[int, int]:
        """Return a worker's count, and our own when that count was new."""
        previous = self._last_heard.get(worker)
        return previous if previous and previous[0] == beats else (beats, self._beats)


def _take_over(connection: Connection, workflow: WorkflowStatus) -> None:
    takeovers = (workflow.attributes or {}).get("takeovers", 0) + 1
    log.info("taking over a workflow", extra={"workflow": workflow.workflow_id})
    if takeovers > MAX_TAKEOVERS and workflow.parent_workflow_id:
        error = f"a worker stopped {takeovers} times in one stage: is it short of memory?"
        jobs.finish(connection, workflow.parent_workflow_id, JobState.FAILED, error)
    DBOS.update_workflow_attributes(workflow.workflow_id, {"takeovers": takeovers})
    DBOS.resume_workflow(workflow.workflow_id)
