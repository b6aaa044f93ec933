"""Decide, in one transaction, what becomes of a trained model."""

from dataclasses import dataclass, replace

from malkin_core.kinds import Kind
from malkin_core.wire.accounts import SERVER_ACTOR
from malkin_core.wire.training import JobState, LabelReport, NewModel, NoNewModel
from malkin_models.training.assembly import Outcome
from malkin_server.store import Connection, datasets, jobs, kinds, models, quarantine
from malkin_worker.jobs.preparing import EARLY, Basis


@dataclass(frozen=True)
class Candidate:
    outcome: Outcome
    basis: Basis


def publish_early(connection: Connection, job_id: str, kind: Kind, early: Candidate) -> None:
    """Serve a model while its job goes on, if none serves yet."""
    if (
        kind in jobs.running(connection, job_id).report
        or kinds.states(connection)[kind].model_version is not None
        or models.includes_withdrawn(connection, kind, early.basis.revisions)
    ):
        return
    kinds.update(connection, kind, refitted_revision=early.basis.revisions.seen)
    version = _publish(connection, kind, early).version
    jobs.put_artefact(connection, job_id, kind, EARLY, str(version).encode())


def publish_retraining(
    connection: Connection, job_id: str, kind: Kind, trained: Candidate, refit: Candidate | None
) -> None:
    """Store a retrained model, and perhaps serve it. `refit` adds families that came meanwhile."""
    job = jobs.running(connection, job_id)
    if kind in job.report:
        return
    promote, reason = trained.outcome.promote, trained.outcome.reason
    must_replace = models.serves_withdrawn(connection, kind)
    is_serving = kinds.states(connection)[kind].model_version is not None
    is_outdated = models.includes_withdrawn(connection, kind, trained.basis.revisions)
    if is_outdated and is_serving and not must_replace:
        reason = "a sample was withdrawn during training, so training starts again"
        jobs.conclude_kind(connection, job_id, kind, NoNewModel(reason))
        jobs.repeat(connection, job, kind)
        return
    if must_replace and not promote:  # Screening has kept out whatever would do harm.
        promote, reason = True, f"the served model must lose withdrawn samples, although {reason}"
    elif job.force and not promote:
        promote, reason = True, f"the admin forced it, although {reason}"

    trained = replace(trained, outcome=replace(trained.outcome, promote=promote, reason=reason))
    jobs.conclude_kind(connection, job_id, kind, _publish(connection, kind, trained))
    if not promote:
        return
    # This model has replaced every refit since its revision, so they may be due again.
    kinds.update(connection, kind, refitted_revision=trained.basis.revisions.seen)
    if job.is_from_admin:
        kinds.update(connection, kind, is_rolled_back=False)
    if refit and not models.includes_withdrawn(connection, kind, refit.basis.revisions):
        _publish(connection, kind, refit)


def publish_refit(
    connection: Connection, job_id: str, kind: Kind, refit: Candidate, parent: int
) -> None:
    """Store a refit, and perhaps serve it. `parent` is the version whose networks it keeps."""
    if kind in jobs.running(connection, job_id).report:
        return
    is_overtaken = kinds.states(connection)[kind].model_version != parent
    if is_overtaken or models.includes_withdrawn(connection, kind, refit.basis.revisions):
        reason = "a withdrawal or a newer model overtook this refit"
        jobs.conclude_kind(connection, job_id, kind, NoNewModel(reason))
        return
    jobs.conclude_kind(connection, job_id, kind, _publish(connection, kind, refit))
    if not refit.outcome.promote:  # The new family must not wait for a tenth more samples.
        jobs.request_retraining(connection, SERVER_ACTOR, [kind], cause="a rejected refit")


def skip(connection: Connection, job_id: str, kind: Kind, reason: str, revision: int) -> None:
    """Record that too little was stored at `revision`. A withdrawal still takes the model away."""
    if kind in jobs.running(connection, job_id).report:
        return
    version = kinds.states(connection)[kind].model_version
    withdrawn_from = version and models.first_withdrawal_from(connection, version)
    withdrew = bool(withdrawn_from and withdrawn_from <= revision)
    if withdrew:
        kinds.update(connection, kind, model_version=None, is_rolled_back=False)
        reason += "; the served model had learned from withdrawn samples, so none serves now"
    jobs.conclude_kind(connection, job_id, kind, NoNewModel(reason, untrainable=not withdrew))


def finish(connection: Connection, job_id: str) -> None:
    """End a job. It fails only if it could do nothing for any of its kinds."""
    report = jobs.get(connection, job_id).report
    if all(isinstance(entry, NoNewModel) and entry.untrainable for entry in report.values()):
        reasons = "; ".join(f"{kind}: {entry.reason}" for kind, entry in report.items())
        error = reasons or "there is nothing to train on: upload labelled samples first"
        jobs.finish(connection, job_id, JobState.FAILED, error)
    else:
        jobs.finish(connection, job_id, JobState.SUCCEEDED)


def _publish(connection: Connection, kind: Kind, candidate: Candidate) -> NewModel:
    """Store the model, and return what the job reports of it."""
    outcome, basis = candidate.outcome, candidate.basis
    model, promote = outcome.model, outcome.promote
    reason = f"{outcome.reason}; {basis.note}" if basis.note else outcome.reason
    report = replace(outcome.report, labels=_with_sample_ids(connection, outcome.report.labels))
    version = models.publish(
        connection, kind, model, basis.revisions, promote=promote, reason=reason, report=report
    )
    if promote and basis.findings:
        quarantine.admit(connection, kind, model.codec_id, basis.findings)
    return NewModel(
        **vars(report),
        version=version,
        codec=model.codec_id,
        promoted=promote,
        reason=reason,
        quarantined=sum(one.samples for one in quarantine.waiting(connection) if one.kind is kind),
    )


def _with_sample_ids(connection: Connection, labels: LabelReport) -> LabelReport:
    """Replace the dataset's keys by the ids that owners can look up."""
    keys = labels.suspects + [key for conflict in labels.conflicts for key in conflict.samples]
    ids = datasets.sample_ids(connection, {int(key) for key in keys})

    def to_ids(keys: list[str]) -> list[str]:
        return [ids[key] for key in map(int, keys) if key in ids]

    conflicts = [replace(one, samples=to_ids(one.samples)) for one in labels.conflicts]
    return replace(labels, conflicts=conflicts, suspects=to_ids(labels.suspects))
