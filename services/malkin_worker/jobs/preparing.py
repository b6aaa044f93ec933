"""Choose what a training learns from: its codec, and the labels that pass screening."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

from malkin_core.codecs.codec import Codec
from malkin_core.errors import ConflictError, InputError
from malkin_core.kinds import Kind
from malkin_core.wire.training import Job
from malkin_models.arrays import Integers
from malkin_models.dataset import Dataset, Trust
from malkin_models.serving.model import Model
from malkin_models.settings import TrainingSettings
from malkin_models.training.draft import Draft, make_draft
from malkin_models.training.plan import make_plan
from malkin_models.training.promotion import compare
from malkin_models.training.screening import Hold, Screening
from malkin_server.store import (
    Connection,
    codecs,
    datasets,
    disputes,
    jobs,
    kinds,
    models,
    quarantine,
)
from malkin_server.store.database import Database

# A new codec takes over once it has this share of the labelled samples, and of each family's.
SYNCED_SHARE = 0.9
EARLY = "early"  # A job stores under this name the version that serves until it ends.
_FAMILIES_SHOWN = 5


class UntrainableError(ConflictError):
    """Too little was stored at `revision` to train on."""

    def __init__(self, message: str, revision: int) -> None:
        super().__init__(message)
        self.revision = revision


@dataclass(frozen=True)
class Parent:
    """The model that a training is judged against, and the labels that it was trusted with."""

    model: Model | None
    trusted_revision: int


@dataclass(frozen=True)
class Basis:
    """What a model is made from. `note` is added to the reason that the admin sees."""

    revisions: models.Revisions
    findings: quarantine.Findings | None  # None if no new label was considered.
    note: str = ""

    def noting(self, note: str) -> Self:
        return replace(self, note=f"{self.note}; {note}" if self.note else note)


@dataclass(frozen=True)
class Prepared:
    draft: Draft
    basis: Basis

    def noting(self, note: str) -> Self:
        return replace(self, basis=self.basis.noting(note))


def served_parent(connection: Connection, kind: Kind) -> Parent:
    if (version := kinds.states(connection)[kind].model_version) is None:
        return Parent(None, 0)
    try:
        model = models.load(connection, version)
    except InputError:  # It is damaged.
        return Parent(None, 0)
    return Parent(model, models.get(connection, version).trusted_revision)


def parent_of(connection: Connection, job: Job, kind: Kind) -> Parent:
    """The served model, unless it is this job's early one, which only stands in for the first."""
    if jobs.has_artefact(connection, job.id, kind, EARLY):
        early = int(jobs.get_artefact(connection, job.id, kind, EARLY))
        if early == kinds.states(connection)[kind].model_version:
            return Parent(None, 0)
    return served_parent(connection, kind)


def prepare_retraining(
    database: Database, job: Job, kind: Kind, settings: TrainingSettings
) -> Prepared:
    """Draft a model under the current codec, unless the older one would serve better for now."""
    with database.read() as connection:
        state, parent = kinds.states(connection)[kind], parent_of(connection, job, kind)
        sizes = datasets.sizes_by_codec(connection, kind)
    served, new = parent.model, state.codec_id
    old = served.codec_id if served else max(sizes, key=lambda c: sizes[c].total(), default=new)
    if served and state.is_rolled_back and not job.is_from_admin:
        return _repeat_parent(database, kind, old, parent, settings)

    lagging = _lagging(sizes[old], sizes[new], served)
    if lagging and not job.switch_codec:
        note = f"it keeps the older codec until the owners of {lagging} have run `owner sync`"
        return screen(database, kind, old, parent, settings).noting(note)
    prepared = screen(database, kind, new, parent, settings)
    if lagging:
        return prepared.noting(f"it lacks the samples of {lagging} that were not synced")
    if served and old != new and not (job.force or job.switch_codec):
        comparison = compare(served, prepared.draft)[1]
        if (harmed := comparison.harmed()).any():
            loss = comparison.describe(harmed)
            note = f"it keeps the older codec, since the new one would take {loss}"
            return screen(database, kind, old, parent, settings).noting(note)
    return prepared


def screen(
    database: Database, kind: Kind, codec_id: str, parent: Parent, settings: TrainingSettings
) -> Prepared:
    """Draft a model of all that is stored now. Quarantine harmful labels, and record disputes."""
    revision, codec, dataset, trust = _load(database, kind, codec_id, parent, settings)
    screening = Screening(dataset, trust, codec, settings, parent.model)
    try:
        with _untrainable_at(revision):
            draft = screening.run()
    finally:  # If the holds leave too little to train on, their owners must hear why.
        found = [_finding(hold, screening.keys_of(hold)) for hold in screening.holds]
        findings = quarantine.Findings(revision, parent.trusted_revision, found)
        with database.write() as connection:
            quarantine.hold(connection, kind, findings)
    plan, set_aside = draft.plan, draft.plan.set_aside.keys.tolist()
    examined = plan.rows.keys.tolist() + set_aside
    with database.write() as connection:
        check = disputes.LabelCheck(revision, examined, plan.facts.conflicts, set_aside)
        disputes.record(connection, kind, check)
    return Prepared(draft, Basis(models.Revisions(revision, revision, revision), findings))


def _finding(hold: Hold, keys: Integers) -> quarantine.Finding:
    samples, by_label = keys.tolist(), hold.is_of_batches
    return quarantine.Finding(samples, hold.cause, hold.reason, hold.alias_of, by_label)


def _repeat_parent(
    database: Database, kind: Kind, codec_id: str, parent: Parent, settings: TrainingSettings
) -> Prepared:
    """Draft a model of what is left of the samples of the one that the admin rolled back to."""
    revision, codec, dataset, trust = _load(database, kind, codec_id, parent, settings)
    earlier = trust.without(dataset, trust.changes(dataset) | trust.released)
    with _untrainable_at(revision):
        draft = make_draft(make_plan(earlier, codec, settings, dataset.keys[trust.released]))
    revisions = models.Revisions(revision, revision, parent.trusted_revision)
    note = "it learns only what the model that the admin rolled back to had learned"
    return Prepared(draft, Basis(revisions, None, note))


def _load(
    database: Database, kind: Kind, codec_id: str, parent: Parent, settings: TrainingSettings
) -> tuple[int, Codec, Dataset, Trust]:
    """Read the store's revision, and what it holds under this codec, in one transaction."""
    with database.read() as connection:
        revision, codec = kinds.states(connection)[kind].revision, codecs.load(connection, codec_id)
        return revision, codec, *datasets.load(connection, codec, parent.trusted_revision, settings)


@contextmanager
def _untrainable_at(revision: int) -> Iterator[None]:
    try:
        yield
    except ConflictError as error:
        raise UntrainableError(str(error), revision) from error


def _lagging(old: Counter[str], new: Counter[str], served: Model | None) -> str:
    """Name the families that the new codec would shrink, the worst first, or return nothing."""
    short = [name for name, _ in (old - new).most_common() if new[name] < SYNCED_SHARE * old[name]]
    if served and new.total() >= SYNCED_SHARE * old.total():
        short = [name for name in short if name in served.families]
    more = f" and {len(short) - _FAMILIES_SHOWN} more" * (len(short) > _FAMILIES_SHOWN)
    return ", ".join(short[:_FAMILIES_SHOWN]) + more
