"""Training jobs as users see them. Workers turn each into a durable workflow."""

import time
from collections.abc import Collection
from typing import Any

import sqlalchemy as sa

from malkin_core.errors import ConflictError, NotFoundError
from malkin_core.kinds import Kind
from malkin_core.wire.accounts import SERVER_ACTOR
from malkin_core.wire.coding import plain
from malkin_core.wire.training import Job, JobState, KindOutcome, NoNewModel, Task
from malkin_server import crypto
from malkin_server.store import audit, kinds
from malkin_server.store.database import read_row
from malkin_server.store.schema import artefacts, jobs, withdrawals

ACTIVE = (JobState.QUEUED, JobState.RUNNING)
KEPT_JOBS = 1000
_ENDINGS = {JobState.CANCELLED: "was cancelled"}


class JobEndedError(ConflictError):
    """The job is no longer running, so its remaining work must be dropped."""


def request_retraining(
    connection: sa.Connection,
    actor: str,
    wanted: Collection[Kind] = (),
    *,
    force: bool = False,
    switch_codec: bool = False,
    cause: str | None = None,
) -> Job:
    """Queue a retraining of these kinds, or of all that have samples.

    `cause` says why the server asks, where that is neither a withdrawal nor changed samples.
    An active job that covers the request is returned instead, and a queued one may take on its
    kinds. Both need the same terms, or `force` and `switch_codec` would spread to other kinds.
    """
    states = kinds.states(connection)
    wanted = set(wanted or kinds.with_samples(connection))
    terms = actor != SERVER_ACTOR, force, switch_codec
    for row in _rows(connection, ACTIVE):
        job = _describe(row)
        if job.task is not Task.RETRAIN or not wanted.isdisjoint(job.report):
            continue
        has_same_terms = terms == (job.is_from_admin, job.force, job.switch_codec)
        is_queued = job.state is JobState.QUEUED
        sees_all = is_queued or all(row.revisions.get(k) == states[k].revision for k in wanted)
        if sees_all and wanted <= set(job.kinds) and (has_same_terms or not any(terms)):
            return job
        if is_queued and (has_same_terms or (not job.is_from_admin and wanted >= set(job.kinds))):
            job_id, wanted = job.id, {*job.kinds, *wanted}
            break
    else:
        job_id = add(connection, Task.RETRAIN, wanted)
    if actor == SERVER_ACTOR:
        cause = cause or _usual_cause(connection, wanted)
    asked = {"kinds": _ordered(wanted), "force": force, "switch_codec": switch_codec}
    _update(connection, job_id, requested_by=actor, cause=cause, **asked)
    facts = {name: value for name, value in (asked | {"cause": cause}).items() if value}
    audit.record(connection, actor, "request-retraining", job=job_id, **facts)
    return get(connection, job_id)


def _usual_cause(connection: sa.Connection, wanted: Collection[Kind]) -> str:
    is_pending = withdrawals.c.kind.in_(wanted), withdrawals.c.completed_at.is_(None)
    waiting = sa.exists().where(*is_pending, withdrawals.c.may_have_trained)
    return "a withdrawal" if connection.scalar(sa.select(waiting)) else "changed samples or labels"


def repeat(connection: sa.Connection, job: Job, kind: Kind) -> None:
    """Queue another retraining of one kind, on this job's terms."""
    request_retraining(
        connection,
        job.requested_by,
        [kind],
        force=job.force,
        switch_codec=job.switch_codec,
        cause="a withdrawal during training",
    )


def abandon_kind(connection: sa.Connection, kind: Kind, reason: str) -> None:
    """Stop every active job's work on this kind. A job that has no other kind is cancelled."""
    for job in active(connection):
        if kind in job.kinds and kind not in job.report:
            _conclude(connection, job, kind, NoNewModel(reason))
            if job.kinds == [kind]:
                _update(connection, job.id, stages=job.stages)  # It got no further.
                finish(connection, job.id, JobState.CANCELLED)


def add(connection: sa.Connection, task: Task, wanted: Collection[Kind]) -> str:
    job_id = crypto.random_id()
    row = {"id": job_id, "task": task, "kinds": _ordered(wanted), "force": False}
    row["cause"] = "a new family" if task is Task.REFIT else None
    empty: dict[str, object] = {"revisions": {}, "stages": {}, "report": {}}
    connection.execute(
        jobs.insert().values(state=JobState.QUEUED, created_at=time.time(), **row, **empty)
    )
    return job_id


def start(connection: sa.Connection, job: Job, stages: Collection[str]) -> None:
    """Mark a job as running, and note each kind's revision, which is the data that it reads."""
    states = kinds.states(connection)
    revisions = {kind: states[kind].revision for kind in job.kinds if kind not in job.report}
    for kind, revision in revisions.items():
        if job.task is Task.RETRAIN:
            kinds.update(connection, kind, trained_revision=revision, trained_at=time.time())
        else:
            kinds.update(connection, kind, refitted_revision=revision)
    _update(
        connection,
        job.id,
        state=JobState.RUNNING,
        started_at=time.time(),
        revisions=revisions,
        stages={f"{kind}/{stage}": 0.0 for kind in revisions for stage in stages},
    )


def running(connection: sa.Connection, job_id: str) -> Job:
    """Return the job, or raise `JobEndedError` if it no longer runs."""
    job = get(connection, job_id)
    if job.state is not JobState.RUNNING:
        raise JobEndedError(f"job {job_id} has ended: it {_ENDINGS.get(job.state, job.state)}")
    return job


def working_on(connection: sa.Connection, job_id: str, kind: Kind) -> Job:
    """Like `running`, but also raise if the job is done with this kind, as after a rollback."""
    job = running(connection, job_id)
    if kind in job.report:
        raise JobEndedError(f"job {job_id} has no more use for kind {kind}")
    return job


def set_progress(
    connection: sa.Connection, job_id: str, kind: Kind, stage: str, progress: float
) -> None:
    stages = working_on(connection, job_id, kind).stages
    _update(connection, job_id, stages=stages | {f"{kind}/{stage}": round(progress, 3)})


def conclude_kind(connection: sa.Connection, job_id: str, kind: Kind, outcome: KindOutcome) -> None:
    """Record a job's outcome for one kind, and delete what that kind's stages stored."""
    _conclude(connection, running(connection, job_id), kind, outcome)


def _conclude(connection: sa.Connection, job: Job, kind: Kind, outcome: KindOutcome) -> None:
    # Not `job.report`, which lacks whatever only another release knows.
    stored = connection.execute(
        sa.select(jobs.c.report, jobs.c.outcomes).filter_by(id=job.id)
    ).one()
    entry = plain(outcome)
    brief = {name: entry.get(name) for name in ("promoted", "reason", "version")}
    done = {stage: 1.0 for stage in job.stages if stage.startswith(f"{kind}/")}
    report, outcomes = stored.report | {kind: entry}, stored.outcomes | {kind: brief}
    _update(connection, job.id, report=report, outcomes=outcomes, stages=job.stages | done)
    connection.execute(artefacts.delete().filter_by(job_id=job.id, kind=kind))


def put_artefact(
    connection: sa.Connection, job_id: str, kind: Kind, stage: str, content: bytes
) -> None:
    """Store a stage's result. The first one stays, since later stages may have built on it."""
    is_wanted = kind not in running(connection, job_id).report
    if is_wanted and not has_artefact(connection, job_id, kind, stage):
        row = {"job_id": job_id, "kind": kind, "stage": stage, "content": content}
        connection.execute(artefacts.insert(), row)


def has_artefact(connection: sa.Connection, job_id: str, kind: Kind, stage: str) -> bool:
    query = sa.select(artefacts.c.stage).filter_by(job_id=job_id, kind=kind, stage=stage)
    return connection.scalar(query) is not None


def get_artefact(connection: sa.Connection, job_id: str, kind: Kind, stage: str) -> bytes:
    query = sa.select(artefacts.c.content).filter_by(job_id=job_id, kind=kind, stage=stage)
    content: bytes | None = connection.scalar(query)
    if content is None:
        raise JobEndedError(f"job {job_id} has no more use for kind {kind}")
    return content


def restart(connection: sa.Connection, job_id: str) -> None:
    """Forget what a job's stages have stored, so that they run again."""
    connection.execute(artefacts.delete().where(artefacts.c.job_id == job_id))


def finish(
    connection: sa.Connection, job_id: str, state: JobState, error: str | None = None
) -> None:
    """End a job that is still active, and delete what its stages stored and the oldest jobs."""
    if get(connection, job_id).state in ACTIVE:
        _update(connection, job_id, state=state, error=error, finished_at=time.time())
        connection.execute(artefacts.delete().where(artefacts.c.job_id == job_id))
        newest = sa.select(jobs.c.id).order_by(jobs.c.created_at.desc()).limit(KEPT_JOBS)
        old = jobs.c.state.not_in(ACTIVE), jobs.c.id.not_in(newest), jobs.c.id != job_id
        connection.execute(jobs.delete().where(*old))


def cancel(connection: sa.Connection, job_id: str) -> None:
    if (state := get(connection, job_id).state) not in ACTIVE:
        raise JobEndedError(f"job {job_id} has already ended: it {_ENDINGS.get(state, state)}")
    finish(connection, job_id, JobState.CANCELLED)


def get(connection: sa.Connection, job_id: str) -> Job:
    row = connection.execute(sa.select(jobs).where(jobs.c.id == job_id)).one_or_none()
    if row is None:
        raise NotFoundError(f"there is no job {job_id}")
    return _describe(row)


def active(connection: sa.Connection) -> list[Job]:
    """Return queued and running jobs, oldest first."""
    return [_describe(row) for row in _rows(connection, ACTIVE)]


def recent(connection: sa.Connection, limit: int) -> list[Job]:
    query = sa.select(jobs).order_by(jobs.c.created_at.desc()).limit(limit)
    return [_describe(row) for row in connection.execute(query)]


def revisions_in_use(connection: sa.Connection, kind: Kind) -> list[int]:
    """Return the revisions that running jobs read. They may hold samples withdrawn later."""
    rows = _rows(connection, [JobState.RUNNING])
    return [row.revisions[kind] for row in rows if kind in row.revisions]


def _rows(connection: sa.Connection, states: Collection[JobState]) -> list[Any]:
    query = sa.select(jobs).where(jobs.c.state.in_(states)).order_by(jobs.c.created_at)
    return list(connection.execute(query))


def _update(connection: sa.Connection, job_id: str, **values: object) -> None:
    connection.execute(jobs.update().where(jobs.c.id == job_id).values(values))


def _ordered(wanted: Collection[str]) -> list[Kind]:
    return [kind for kind in Kind if kind in wanted]


def _describe(row: Any) -> Job:
    progress = round(sum(row.stages.values()) / max(len(row.stages), 1), 3)
    seconds = row.started_at and round((row.finished_at or time.time()) - row.started_at, 1)
    return read_row(row, Job, progress=progress, seconds=seconds)
