"""See and control codecs, training jobs and models."""

from collections.abc import Iterable
from dataclasses import dataclass

from malkin_core.codecs.codec import Codec, upgraded
from malkin_core.errors import ConflictError
from malkin_core.kinds import FIRST_KINDS, Kind
from malkin_core.labels.names import name_key
from malkin_core.wire import training as wire
from malkin_core.wire.accounts import Scope
from malkin_server.actions.context import (
    AllKinds,
    Number,
    PageSize,
    ShortId,
    User,
    admin_only,
    needs,
)
from malkin_server.store import (
    audit,
    codecs,
    families,
    jobs,
    kinds,
    models,
    round_state,
    server_state,
)

KEPT_VERSIONS = models.KEPT_VERSIONS
JobEndedError = jobs.JobEndedError


@dataclass(frozen=True)
class ModelChoice:
    """What serving the `chosen` model in place of the `served` one would do."""

    chosen: wire.ModelVersion
    served: wire.ModelVersion | None
    pauses_training: bool
    stops_job: bool


@needs(Scope.CLASSIFY)
def codecs_in_use(user: User, all_kinds: AllKinds = False) -> list[wire.CodecsInUse]:
    listed = user.server.inference.refresh()
    return [used for used in listed if all_kinds or used.kind in FIRST_KINDS]


@needs(Scope.CLASSIFY)
def get_codec(user: User, id: ShortId) -> bytes:
    return user.fetch(codecs.content, id)


@admin_only
def set_codec(admin: User, content: bytes) -> wire.CodecsInUse:
    """Make this codec file the one for new uploads of its kind."""
    codec = Codec.from_bytes(content)
    with admin.write() as connection:
        codecs.activate(connection, admin.name, codec)
    return next(used for used in admin.server.inference.refresh() if used.kind is codec.kind)


@admin_only
def upgrade_codecs(admin: User) -> list[wire.CodecsInUse]:
    """Move every kind to the newest feature version, keeping its axes. Return those that moved."""
    with admin.write() as connection:
        newer = {
            codec.kind: new
            for codec in codecs.current(connection)
            if (new := upgraded(codec)).id != codec.id
        }
        for round_ in round_state.all_open(connection):
            if round_.kind in newer:
                raise ConflictError(
                    f"round {round_.id} would put a codec of the old version back: let it finish, "
                    "or run `malkin admin codec round cancel`"
                )
        for codec in newer.values():
            codecs.activate(connection, admin.name, codec)
    return [used for used in admin.server.inference.refresh() if used.kind in newer]


@admin_only
def unsynced_owners(admin: User) -> list[wire.Unsynced]:
    """Who has yet to run `owner sync` since the codec changed."""
    return admin.fetch(codecs.unsynced)


@admin_only
def retrain(admin: User, request: wire.RetrainingRequest) -> wire.Job:
    wanted = [request.kind] if request.kind else []
    with admin.write() as connection:
        return jobs.request_retraining(
            connection, admin.name, wanted, force=request.force, switch_codec=request.switch_codec
        )


@admin_only
def list_jobs(admin: User, limit: PageSize = 20) -> list[wire.Job]:
    return admin.fetch(jobs.recent, limit)


@admin_only
def active_jobs(admin: User) -> list[wire.Job]:
    return admin.fetch(jobs.active)


@admin_only
def get_job(admin: User, id: ShortId) -> wire.Job:
    job = admin.fetch(jobs.get, id)
    # Whoever sees that a job has succeeded gets its model from the very next request.
    admin.server.inference.refresh()
    return job


@admin_only
def cancel_job(admin: User, id: ShortId) -> None:
    with admin.write() as connection:
        jobs.cancel(connection, id)
        audit.record(connection, admin.name, "cancel-job", job=id)


@admin_only
def has_worker(admin: User) -> bool:
    return admin.fetch(server_state.count_live_workers) > 0


@admin_only
def model_history(admin: User) -> list[wire.ModelRecord]:
    return admin.fetch(models.history)


@admin_only
def model_versions(admin: User) -> list[wire.ModelVersion]:
    """The kept versions without their reports, which grow with the number of families."""
    return admin.fetch(models.versions)


@admin_only
def newest_model(admin: User, kind: Kind) -> wire.ModelRecord | None:
    with admin.read() as connection:
        of_kind = [model.version for model in models.versions(connection) if model.kind is kind]
        return models.record(connection, of_kind[0]) if of_kind else None


@admin_only
def get_model(admin: User, version: Number) -> wire.ModelRecord:
    return admin.fetch(models.record, version)


@admin_only
def holding_withdrawn(admin: User, among: Iterable[wire.ModelVersion]) -> set[int]:
    """The versions that may have learned a withdrawn sample. They will be deleted."""
    with admin.read() as connection:
        return {
            one.version
            for one in among
            if models.includes_withdrawn(
                connection,
                one.kind,
                models.Revisions(one.base_revision, one.revision, one.trusted_revision),
            )
        }


@admin_only
def preview_serving(admin: User, version: Number) -> ModelChoice:
    with admin.read() as connection:
        chosen = models.get(connection, version)
        others = [one for one in models.versions(connection) if one.kind is chosen.kind]
        unfinished = [set(job.kinds) - job.report.keys() for job in jobs.active(connection)]
    return ModelChoice(
        chosen,
        served=next((one for one in others if one.serving), None),
        pauses_training=any(one.promoted and one.version > version for one in others),
        stops_job=any(chosen.kind in job_kinds for job_kinds in unfinished),
    )


@admin_only
def serve_model(admin: User, version: Number) -> None:
    """Roll back, or forward, to any kept version."""
    with admin.write(then=admin.server.inference.refresh) as connection:
        models.serve(connection, admin.name, version)


@needs(Scope.CLASSIFY)
def list_models(user: User) -> list[wire.ModelSummary]:
    """The versions that have served, newest first. Models themselves never leave the server."""
    user.server.inference.refresh()
    with user.read() as connection:
        names = {kind: families.shared_names(connection, kind) for kind in kinds.states(connection)}
        versions = models.versions(connection)
    return [
        wire.ModelSummary(
            model.version,
            model.kind,
            model.codec_id,
            _present_names(model.families, names[model.kind]),
            model.figures.accuracy,
            model.figures.macro_f1,
            model.serving,
            model.created_at,
            right_names=model.figures.right_names,
            wrong_names=model.figures.wrong_names,
            strangers_named=model.figures.strangers_named,
        )
        for model in versions
        if model.promoted or model.serving
    ]


def _present_names(learned: list[str], shared: dict[str, str]) -> list[str]:
    """Name families as they are now. One that no trainable sample bears any more is left out."""
    names = (shared.get(name_key(name)) for name in learned)
    return list(dict.fromkeys(name for name in names if name))
