"""Model versions: publishing, serving, rolling back and deleting them."""

import time
from dataclasses import dataclass, fields
from typing import TypeVar

import sqlalchemy as sa

from malkin_core.errors import ConflictError, InputError, NotFoundError
from malkin_core.kinds import Kind
from malkin_core.wire.accounts import SERVER_ACTOR
from malkin_core.wire.coding import plain
from malkin_core.wire.training import ModelFigures, ModelRecord, ModelVersion, TrainingReport
from malkin_models.serving.model import Model
from malkin_server import crypto
from malkin_server.store import audit, jobs, kinds
from malkin_server.store.database import read_row
from malkin_server.store.schema import models, withdrawals

KEPT_VERSIONS = 20

V = TypeVar("V", bound=ModelVersion)


class DamagedModelError(InputError):
    """The stored bytes are not those that were written."""


@dataclass(frozen=True)
class Revisions:
    """The store's revisions behind a model.

    Its networks read the store at `base` and its kernel member at `seen`. Its labels are those
    that had passed screening at `trusted`.
    """

    base: int
    seen: int
    trusted: int


def publish(
    connection: sa.Connection,
    kind: Kind,
    model: Model,
    revisions: Revisions,
    *,
    promote: bool,
    reason: str,
    report: TrainingReport,
) -> int:
    """Store a model and, in the same transaction, perhaps serve it. Return its version."""
    content = model.to_bytes()
    version: int = connection.execute(
        models.insert().returning(models.c.version),
        {
            "kind": kind,
            "codec_id": model.codec_id,
            "base_revision": revisions.base,
            "revision": revisions.seen,
            "trusted_revision": revisions.trusted,
            "families": list(model.families),
            "promoted": promote,
            "reason": reason,
            "figures": plain(_figures(report)),
            "report": plain(report),
            "created_at": time.time(),
            "sha256": crypto.checksum(content).hex(),
            "content": content,
        },
    ).scalar_one()
    if promote:
        kinds.update(connection, kind, model_version=version)
    action = "promote-model" if promote else "reject-model"
    audit.record(connection, SERVER_ACTOR, action, kind=kind, version=version, reason=reason)
    newest = sa.select(models.c.version).where(models.c.kind == kind)
    kept = newest.order_by(models.c.version.desc()).limit(KEPT_VERSIONS)
    _delete_unless_served(connection, kind, models.c.version.not_in(kept))
    return version


def _figures(report: TrainingReport) -> ModelFigures:
    found = vars(report) | vars(report.samples)
    return ModelFigures(**{field.name: found[field.name] for field in fields(ModelFigures)})


def load(connection: sa.Connection, version: int) -> Model:
    if (content := _intact_content(connection, version)) is None:
        raise DamagedModelError(f"model {version} is damaged: choose another, or retrain")
    return Model.from_bytes(content)


def _intact_content(connection: sa.Connection, version: int) -> bytes | None:
    query = sa.select(models.c.sha256, models.c.content).where(models.c.version == version)
    row = connection.execute(query).one_or_none()
    if row is None:
        raise _no_such_model(version)
    return row.content if crypto.checksum(row.content).hex() == row.sha256 else None


def versions(connection: sa.Connection) -> list[ModelVersion]:
    """Return every kept version, newest first."""
    return _select(connection, ModelVersion)


def get(connection: sa.Connection, version: int) -> ModelVersion:
    return _select(connection, ModelVersion, version)[0]


def history(connection: sa.Connection) -> list[ModelRecord]:
    """Like `versions`, with the reports."""
    return _select(connection, ModelRecord)


def record(connection: sa.Connection, version: int) -> ModelRecord:
    """Like `get`, with the report."""
    return _select(connection, ModelRecord, version)[0]


def served_records(connection: sa.Connection) -> list[ModelRecord]:
    return [record(connection, version) for version in _served_versions(connection)]


def _select(connection: sa.Connection, form: type[V], version: int | None = None) -> list[V]:
    """Read only the columns that `form` has."""
    query = sa.select(*(models.c[field.name] for field in fields(form) if field.name != "serving"))
    query = query.where(kinds.is_known(models.c.kind)).order_by(models.c.version.desc())
    if version is not None:
        query = query.where(models.c.version == version)
    served, rows = _served_versions(connection), connection.execute(query)
    found = [read_row(row, form, serving=row.version in served) for row in rows]
    if version is not None and not found:
        raise _no_such_model(version)
    return found


def _served_versions(connection: sa.Connection) -> list[int]:
    states = kinds.states(connection).values()
    return [state.model_version for state in states if state.model_version]


def serve(connection: sa.Connection, actor: str, version: int) -> None:
    """Serve any kept version. Going back to an earlier one pauses automatic training."""
    chosen = get(connection, version)
    kind = chosen.kind
    if first_withdrawal_from(connection, version) is not None:
        raise ConflictError(f"model {version} learned from a withdrawn sample, and will be deleted")
    if chosen.serving:
        return
    load(connection, version)
    old = kinds.states(connection)[kind].model_version
    later = sa.exists().where(models.c.kind == kind, models.c.promoted, models.c.version > version)
    kinds.update(
        connection,
        kind,
        model_version=version,
        is_rolled_back=connection.scalar(sa.select(later)),
        # What arrived after this model is still to be learned.
        trained_revision=min(chosen.base_revision, chosen.trusted_revision),
        refitted_revision=chosen.trusted_revision,
    )
    jobs.abandon_kind(connection, kind, f"the admin chose model {version} meanwhile")
    audit.record(connection, actor, "serve-model", kind=kind, version=version, old_version=old)


def replace_damaged(connection: sa.Connection, kind: Kind) -> None:
    """If the served model is damaged, go back to the last usable one, and queue a retraining."""
    damaged = kinds.states(connection)[kind].model_version
    if damaged is None or _intact_content(connection, damaged):
        return  # Another process was first.
    earlier = (
        model.version
        for model in versions(connection)
        if model.kind is kind
        and model.promoted
        and model.version < damaged
        and first_withdrawal_from(connection, model.version) is None
        and _intact_content(connection, model.version)
    )
    serving = next(earlier, None)
    kinds.update(connection, kind, model_version=serving)
    connection.execute(models.delete().where(models.c.version == damaged))
    audit.record(connection, SERVER_ACTOR, "drop-damaged-model", version=damaged, serving=serving)
    jobs.request_retraining(connection, SERVER_ACTOR, [kind], cause="a damaged model")


def _pending_withdrawals(
    kind: object, base_revision: object, revision: object
) -> sa.ColumnElement[bool]:
    """Select the pending withdrawals of samples that a model with these revisions may have seen."""
    return sa.and_(
        withdrawals.c.kind == kind,
        withdrawals.c.completed_at.is_(None),
        withdrawals.c.may_have_trained,
        withdrawals.c.first_revision <= revision,
        withdrawals.c.revision > base_revision,
    )


_LEARNED_BY_MODEL = _pending_withdrawals(models.c.kind, models.c.base_revision, models.c.revision)


def includes_withdrawn(connection: sa.Connection, kind: Kind, revisions: Revisions) -> bool:
    """Whether a model made at these revisions may have learned a sample since withdrawn."""
    found = sa.exists().where(_pending_withdrawals(kind, revisions.base, revisions.seen))
    return bool(connection.scalar(sa.select(found)))


def first_withdrawal_from(connection: sa.Connection, version: int) -> int | None:
    """Return the revision of the first pending withdrawal that this model may have learned."""
    query = sa.select(sa.func.min(withdrawals.c.revision)).where(_LEARNED_BY_MODEL)
    revision: int | None = connection.scalar(query.where(models.c.version == version))
    return revision


def serves_withdrawn(connection: sa.Connection, kind: Kind) -> bool:
    """Whether the served model may have learned a sample that has since been withdrawn."""
    version = kinds.states(connection)[kind].model_version
    return version is not None and first_withdrawal_from(connection, version) is not None


def delete_with_withdrawn(connection: sa.Connection, kind: Kind) -> None:
    """Delete the models that may have learned a withdrawn sample, except the served one."""
    _delete_unless_served(connection, kind, sa.exists().where(_LEARNED_BY_MODEL))


def _delete_unless_served(
    connection: sa.Connection, kind: Kind, which: sa.ColumnElement[bool]
) -> None:
    served = kinds.states(connection)[kind].model_version
    deletion = models.delete().where(
        models.c.kind == kind, models.c.version.is_distinct_from(served), which
    )
    if deleted := connection.scalars(deletion.returning(models.c.version)).all():
        audit.record(connection, SERVER_ACTOR, "delete-models", versions=sorted(deleted))


def _no_such_model(version: int) -> NotFoundError:
    return NotFoundError(f"there is no model {version}")
