"""Admin commands on jobs and models."""

from collections.abc import Sequence
from typing import Annotated

import typer

from malkin_core.cli.terminal import (
    AsJson,
    example,
    fields_of,
    if_interrupted,
    note,
    progress,
    say,
    show,
    show_records,
)
from malkin_core.errors import ExitCode, NotFoundError
from malkin_core.kinds import Kind
from malkin_core.wire.training import (
    Job,
    JobState,
    ModelRecord,
    ModelSummary,
    ModelVersion,
    NewModel,
    RetrainingRequest,
    describe_cancelling,
)
from malkin_ops.commands.options import as_admin, checked_id

app = typer.Typer()

Wait = Annotated[bool, typer.Option("--wait", help="Follow the job until it ends.")]
JobId = Annotated[str, typer.Argument(metavar="JOB", help="The job's id.")]


@app.command(epilog=example("malkin admin retrain --wait"))
def retrain(
    context: typer.Context,
    wait: Wait = False,
    kind: Annotated[Kind | None, typer.Option(help="By default, each kind with samples.")] = None,
    force: Annotated[
        bool,
        typer.Option("--force", help="Serve the result even if it is clearly worse."),
    ] = False,
    switch_codec: Annotated[
        bool,
        typer.Option("--switch-codec", help="Use the current codec now, without unsynced samples."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Train a new model. It is served unless it is clearly worse for some family."""
    queued = as_admin(context).retrain(RetrainingRequest(kind, force, switch_codec))
    job(context, queued.id, wait, as_json)


@app.command(epilog=example("malkin admin job 3f2a9c0d1e4b5a67 --wait"))
def job(context: typer.Context, job_id: JobId, wait: Wait = False, as_json: AsJson = False) -> None:
    """Show a job's progress or its report."""
    admin = as_admin(context)
    found = admin.job(checked_id(job_id, "job"))
    if wait:
        advice = f"The job goes on; `malkin admin cancel {job_id}` ends it."
        with if_interrupted(advice), progress("Training", 100) as move_bar:
            found = admin.await_job(job_id, lambda seen: move_bar(100 * seen.progress))
    show(found, as_json, lambda: _say_job(found))
    if not found.is_active and found.state is not JobState.SUCCEEDED:
        raise typer.Exit(ExitCode.FAILED)


@app.command(epilog=example("malkin admin jobs"))
def jobs(context: typer.Context, as_json: AsJson = False) -> None:
    """List recent jobs."""
    asked = "requested_by", "cause", "force"
    columns = "id", "task", "kinds", "state", "progress", "created_at", "seconds", *asked
    found = as_admin(context).get("/admin/jobs", list[Job])
    show_records(found, as_json, "No job has run yet.", *columns)


@app.command(epilog=example("malkin admin cancel 3f2a9c0d1e4b5a67"))
def cancel(context: typer.Context, job_id: JobId) -> None:
    """Cancel a job. A model that it has already promoted stays."""
    admin = as_admin(context)
    admin.tell("DELETE", f"/admin/jobs/{checked_id(job_id, 'job')}")
    versions = admin.get("/admin/models/versions", list[ModelVersion])
    say(describe_cancelling(admin.job(job_id), versions))


@app.command(epilog=example("malkin admin models"))
def models(context: typer.Context, as_json: AsJson = False) -> None:
    """List the kept model versions."""
    admin = as_admin(context)
    history: Sequence[ModelVersion] = (
        admin.get("/admin/models", list[ModelRecord])
        if as_json
        else admin.get("/admin/models/versions", list[ModelVersion])
    )
    records = [fields_of(model) | fields_of(model.figures) for model in history]
    shares = dict.fromkeys(("right_names", "wrong_names", "strangers_named", "accuracy"), _percent)
    columns = "version", "kind", "serving", "families", *shares, "created_at", "reason"
    empty = "There is no model yet: run `malkin admin retrain`."
    show_records(records, as_json, empty, *columns, families=len, **shares)


@app.command(epilog=example("malkin admin rollback", "malkin admin rollback 12"))
def rollback(
    context: typer.Context,
    version: Annotated[
        int | None, typer.Argument(help="By default, the one served before.")
    ] = None,
    kind: Annotated[Kind, typer.Option(help="The kind, when no version is given.")] = Kind.X86,
) -> None:
    """Serve another kept model."""
    admin = as_admin(context)
    if version is None:
        history = [
            model for model in admin.get("/models", list[ModelSummary]) if model.kind == kind
        ]
        serving = next((model.version for model in history if model.serving), 0)
        version = next((model.version for model in history if model.version < serving), None)
        if version is None:
            raise NotFoundError(f"no earlier {kind} model is kept")
    admin.tell("POST", f"/admin/models/{version}/serve")
    say(f"Serving model {version}.")
    note("While an earlier model serves, automatic training waits for `malkin admin retrain`.")


def _say_job(found: Job) -> None:
    if found.is_active:
        say(f"Job {found.id} is {found.state} ({found.progress:.0%}).")
        note(f"Follow it with: malkin admin job {found.id} --wait")
        return
    took = f" after {found.seconds:.0f} s" if found.seconds else ""
    if found.error:
        note(f"error: job {found.id} failed{took}: {found.error}")
        return
    say(f"Job {found.id} {found.state}{took}.")
    for kind, outcome in found.report.items():
        if isinstance(outcome, NewModel):
            _say_model(kind, outcome)
        else:
            say(f"{kind}: no new model: {outcome.reason}")


def _say_model(kind: Kind, model: NewModel) -> None:
    fate, counts = "promoted" if model.promoted else "not promoted", model.samples
    say(f"{kind}: model {model.version} {fate}: {model.reason}")
    say(
        f"  right names {_percent(model.right_names)}, wrong names {_percent(model.wrong_names)}, "
        f"strangers named {_percent(model.strangers_named)}"
    )
    if small := model.small_families:
        families = "family" if small.families == 1 else "families"
        say(
            f"  in the {small.families} {families} of under ten samples ({small.single} of one): "
            f"right names {_percent(small.right_names)}, wrong names {_percent(small.wrong_names)}"
        )
    say(
        f"  {len(model.families)} families; samples: {counts.labelled} labelled, "
        f"{counts.unlabelled} unlabelled, {counts.excluded} excluded, {counts.generated} generated"
    )
    members = ", ".join(f"{name} {_percent(m.accuracy)}" for name, m in model.members.items())
    say(f"  accuracy on {counts.scored} held out: {_percent(model.accuracy)} ({members})")
    if model.quarantined:
        say(f"  {model.quarantined} samples wait in quarantine: see `malkin admin quarantine`")
    if conflicts := model.labels.conflicts:
        say(f"  {len(conflicts)} conflicts of labels: see `malkin admin conflicts`")
    for owner, labels in model.labels.owners.items():
        if labels.suspect:
            compared = f" of {labels.compared} compared" if labels.compared else ""
            share = f"{labels.disagreement:.0%}{compared}"
            say(f"  suspect labels: {owner} differs from the others on {share}")


def _percent(share: float | None) -> str:
    return "not measured" if share is None else f"{share:.2%}"
