"""The stages of a job. Each may run on any worker, and may safely run twice."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import msgspec

from malkin_core.errors import ConflictError
from malkin_core.kinds import Kind
from malkin_core.wire.accounts import SERVER_ACTOR
from malkin_core.wire.training import Job, Task
from malkin_models.serving.model import Model
from malkin_models.settings import NETWORKS, TrainingSettings
from malkin_models.training.assembly import assemble
from malkin_models.training.batches import Generated
from malkin_models.training.draft import Draft
from malkin_models.training.plan import Plan
from malkin_server.store import datasets, jobs, kinds, models
from malkin_server.store.database import OUTAGES, Database
from malkin_worker import pipeline
from malkin_worker.jobs import preparing, publishing
from malkin_worker.jobs.publishing import Candidate

PREPARE, GENERATE, ASSEMBLE, REFIT = "prepare", "cvae-gan", "assemble", "refit"
# Stages in one tuple run side by side.
STAGES: dict[Task, list[tuple[str, ...]]] = {
    Task.RETRAIN: [(PREPARE,), (GENERATE,), NETWORKS, (ASSEMBLE,)],
    Task.REFIT: [(REFIT,)],
}

NEW_FAMILY_SIZE = 5
_REPORT_SECONDS = 1.0
_DRAFT, _BASIS = "draft", "basis"  # Stored beside the plan, for the last stage.
# Networks pause for a refit in their process. Beside one, it takes five times as long.
_REFIT_RUNNING = threading.Lock()


@dataclass(frozen=True)
class Stage:
    database: Database
    settings: TrainingSettings
    job_id: str
    kind: Kind
    name: str

    def run(self) -> None:
        """Do this stage, unless it is done or its job has no more use for it."""
        try:
            with self.database.read() as connection:
                job = jobs.running(connection, self.job_id)
                is_done = jobs.has_artefact(connection, *self._place(self.name))
            if is_done or self.kind in job.report:
                return
            if self.name == PREPARE:
                self._prepare(job)
            elif self.name == GENERATE:
                generated = pipeline.generate(self._plan(), self._progress())
                self._keep({GENERATE: generated.to_bytes()})
            elif self.name == ASSEMBLE:
                self._assemble(job)
            elif self.name == REFIT:
                with _REFIT_RUNNING:
                    self._refit()
            else:
                inputs = self._plan(), self._generated(), self._progress()
                self._keep({self.name: pipeline.train_network(self.name, *inputs)})
        except preparing.UntrainableError as error:
            reason = self._awaited_sync() or str(error)
            with suppress(jobs.JobEndedError), self.database.write() as connection:
                publishing.skip(connection, self.job_id, self.kind, reason, error.revision)
        except jobs.JobEndedError:
            return

    def _awaited_sync(self) -> str | None:
        """Say so if two families are stored, but the current codec lacks one of them."""
        with self.database.read() as connection:
            sizes = datasets.sizes_by_codec(connection, self.kind)
            synced = sizes[kinds.states(connection)[self.kind].codec_id]
        if len(synced) < 2 <= len(set().union(*sizes.values())):
            return (
                "training needs two families under the current codec, but the labelled samples "
                "are still under an older one: their owners must run `owner sync`"
            )
        return None

    def _prepare(self, job: Job) -> None:
        self._serve_early(job)
        prepared = preparing.prepare_retraining(self.database, job, self.kind, self.settings)
        draft, basis = prepared.draft, msgspec.json.encode(prepared.basis)
        self._keep({PREPARE: draft.plan.to_bytes(), _DRAFT: draft.to_bytes(), _BASIS: basis})

    def _serve_early(self, job: Job) -> None:
        """If no model serves, serve one without networks, which is as quick to make as a refit."""
        with self.database.read() as connection:
            is_serving = kinds.states(connection)[self.kind].model_version is not None
        if is_serving or not self.settings.networks:
            return
        settings = pipeline.refit_settings(self.settings)
        prepared = preparing.prepare_retraining(self.database, job, self.kind, settings)
        basis = prepared.basis.noting("it serves until the networks are trained")
        early = Candidate(assemble(prepared.draft, None), basis)
        with self.database.write() as connection:
            publishing.publish_early(connection, self.job_id, self.kind, early)

    def _assemble(self, job: Job) -> None:
        basis = msgspec.json.decode(self._get(_BASIS), type=preparing.Basis)
        with self.database.read() as connection:
            served = preparing.parent_of(connection, job, self.kind).model
            is_outdated = models.includes_withdrawn(connection, self.kind, basis.revisions)
        if is_outdated:
            # A kernel member takes seconds, so withdrawals cannot keep every model from serving.
            prepared = preparing.prepare_retraining(self.database, job, self.kind, self.settings)
            note = "a sample was withdrawn during training, so the networks follow in the next job"
            trained = Candidate(assemble(prepared.draft, served), prepared.basis.noting(note))
        else:
            trained = self._with_networks(basis, served, job.force)
        refit = self._catch_up(trained)
        with self.database.write() as connection:
            jobs.working_on(connection, self.job_id, self.kind)
            publishing.publish_retraining(connection, self.job_id, self.kind, trained, refit)
            if is_outdated:
                jobs.request_retraining(connection, SERVER_ACTOR, [self.kind])

    def _with_networks(
        self, basis: preparing.Basis, served: Model | None, force: bool
    ) -> Candidate:
        """Finish the draft with its networks, unless only they would make it clearly worse."""
        draft = Draft.from_bytes(self._get(_DRAFT), self._plan())
        networks = pipeline.open_networks(draft.plan, {name: self._get(name) for name in NETWORKS})
        outcome = assemble(draft, served, networks, self._generated())
        if not (outcome.promote or force) and (alone := assemble(draft, served)).promote:
            note = f"its networks are left out, since with them {outcome.reason}"
            return Candidate(alone, basis.noting(note))
        return Candidate(outcome, basis)

    def _catch_up(self, trained: Candidate) -> Candidate | None:
        """Refit for a family that arrived during training, which may be in service already."""
        model, revisions = trained.outcome.model, trained.basis.revisions
        with self.database.read() as connection:
            has_changed = kinds.states(connection)[self.kind].revision != revisions.seen
            is_rolled_back = revisions.trusted != revisions.seen
            if is_rolled_back or not has_changed:
                return None
            known = model.codec_id, model.families
            if not datasets.has_new_family(connection, self.kind, *known, NEW_FAMILY_SIZE):
                return None
        with suppress(preparing.UntrainableError):  # The other families were withdrawn meanwhile.
            return self._refitted(model, revisions)
        return None

    def _refit(self) -> None:
        with self.database.write() as connection:
            models.replace_damaged(connection, self.kind)
        with self.database.read() as connection:
            version = kinds.states(connection)[self.kind].model_version
            if version is None:
                raise ConflictError(f"there is no {self.kind} model to refit")
            model, record = models.load(connection, version), models.get(connection, version)
        revisions = models.Revisions(record.base_revision, record.revision, record.trusted_revision)
        refit = self._refitted(model, revisions)
        with self.database.write() as connection:
            publishing.publish_refit(connection, self.job_id, self.kind, refit, version)

    def _refitted(self, model: Model, revisions: models.Revisions) -> Candidate:
        parent = preparing.Parent(model, revisions.trusted)
        settings = pipeline.refit_settings(self.settings)
        prepared = preparing.screen(self.database, self.kind, model.codec_id, parent, settings)
        outcome = pipeline.finish_refit(prepared.draft, model)
        kept = replace(prepared.basis.revisions, base=revisions.base)
        return Candidate(outcome, replace(prepared.basis, revisions=kept))

    def _place(self, stage: str) -> tuple[str, Kind, str]:
        return self.job_id, self.kind, stage

    def _get(self, stage: str) -> bytes:
        with self.database.read() as connection:
            return jobs.get_artefact(connection, *self._place(stage))

    def _generated(self) -> Generated:
        return Generated.from_bytes(self._get(GENERATE))

    def _plan(self) -> Plan:
        """The plan on this worker's device: another worker may have prepared it."""
        plan = Plan.from_bytes(self._get(PREPARE))
        return replace(plan, settings=replace(plan.settings, device=self.settings.device))

    def _keep(self, results: dict[str, bytes]) -> None:
        with self.database.write() as connection:
            for stage, content in results.items():
                jobs.put_artefact(connection, *self._place(stage), content)
            jobs.set_progress(connection, *self._place(self.name), 1.0)

    def _progress(self) -> Callable[[float], None]:
        """Return a function that records progress, and raises after a cancel or a rollback."""
        reported_at = time.monotonic()

        def report(fraction: float) -> None:
            nonlocal reported_at
            with _REFIT_RUNNING:
                pass  # Training pauses here while a refit runs.
            if time.monotonic() - reported_at >= _REPORT_SECONDS:
                # Training goes on while the database restarts.
                with suppress(*OUTAGES), self.database.write() as connection:
                    jobs.set_progress(connection, *self._place(self.name), min(fraction, 0.99))
                reported_at = time.monotonic()

        return report
