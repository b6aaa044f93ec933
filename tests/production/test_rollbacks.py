"""The admin rolls back while a job runs that the server began by itself."""

from types import SimpleNamespace

import pytest

from malkin_core.errors import ConflictError
from malkin_core.kinds import Kind
from malkin_core.wire.accounts import SERVER_ACTOR
from malkin_core.wire.changes import UNKNOWN, name_of
from malkin_core.wire.training import Task
from malkin_server.analysis.sweeping import Sweeper
from malkin_server.store import jobs, schema
from malkin_worker import pipeline
from malkin_worker.jobs import preparing, stages
from malkin_worker.jobs.loop import JobLoop
from tests.support.consortium import KERNEL_ONLY, family_name, threaded_consortium

LATE_FAMILY = family_name(4)
CHOSEN = "the admin chose model 1 meanwhile"


def with_two_models(consortium):
    """Model 2 has learned a family that model 1 lacks, and has named three stored samples so."""
    owner = consortium.join("acme")
    early, late = consortium.listings([0, 2]), consortium.listings([4])
    owner.upload(early, family_from_dir=True)
    consortium.retrain()
    hunted = {result.id for result in owner.upload(consortium.listings([4], range(50, 53)))}
    owner.upload(late, family_from_dir=True)
    consortium.retrain()
    consortium.case = SimpleNamespace(owner=owner, early=early, late=late, hunted=hunted)
    assert news(consortium) == {(None, LATE_FAMILY)}
    return consortium


def with_jobs_due(consortium):
    """A third family calls for a refit, and the number of new samples for a retraining."""
    world = with_two_models(consortium)
    paths = world.listings([7], range(6)) + world.listings([0], range(100, 115))
    world.case.owner.upload(paths, family_from_dir=True)
    return world


@pytest.fixture(scope="module")
def shared_world(tmp_path_factory):
    with threaded_consortium(tmp_path_factory.mktemp("rollbacks")) as consortium:
        yield with_jobs_due(consortium)


@pytest.fixture
def world(shared_world):
    """For tests that leave no new model. Rolling forward makes both jobs due again."""
    yield shared_world
    shared_world.work()
    shared_world.admin.post("/admin/models/2/serve")
    news(shared_world)


def news(world):
    """What `owner changes` now reports of the unlabelled samples, which must be all or none."""
    changes = [one for one in world.case.owner.changes() if one.id in world.case.hunted]
    assert len(changes) in (0, len(world.case.hunted))
    return {(one.previous, name_of(one.verdict)) for one in changes}


def begin(world, task):
    """Let the server start the jobs that are due, and return the one with this task."""
    [job] = [job for job in world.start_jobs(quiet_seconds=0) if job.task is task]
    assert not job.is_from_admin
    return job


def roll_back(world):
    world.admin.post("/admin/models/1/serve")


def roll_back_inside(world, monkeypatch, module, function):
    """Roll back when a stage has just returned from this function, and has stored nothing yet."""
    original = getattr(module, function)

    def then_roll_back(*arguments):
        result = original(*arguments)
        roll_back(world)
        return result

    monkeypatch.setattr(module, function, then_roll_back)


def go_on(world, job):
    """Do what a worker would: it knows nothing of the rollback, and then looks for more work."""
    JobLoop(world.database, KERNEL_ONLY).run_here(job)
    world.work(quiet_seconds=0)
    Sweeper(world.database).work()


def assert_model_1_serves(world):
    case = world.case
    assert case.owner.classify(case.early[0]).model == 1
    # Read before any request for changes, which would do the worker's part itself.
    with world.database.read() as connection:
        stored = connection.execute(schema.verdicts.select()).all()
    assert {row.name for row in stored if row.id in case.hunted} == {UNKNOWN}
    assert {row.name for row in stored} == {family_name(0), family_name(2), UNKNOWN}
    assert news(world) == {(LATE_FAMILY, UNKNOWN)}
    assert news(world) == set()


def versions(world):
    return sorted(model["version"] for model in world.admin.get("/admin/models/versions"))


def record(world, job):
    return world.admin.get(f"/admin/jobs/{job.id}")


def assert_stopped(world, job, state="cancelled"):
    found = record(world, job)
    assert (found["error"], found["report"]["x86"]["reason"]) == (None, CHOSEN)
    assert found["state"] == state
    assert "version" not in found["report"]["x86"]


@pytest.mark.parametrize("task", Task)
def test_a_rollback_before_the_first_stage(world, task):
    job = begin(world, task)
    roll_back(world)
    go_on(world, job)
    assert_stopped(world, job)
    assert versions(world) == [1, 2]
    assert_model_1_serves(world)


@pytest.mark.parametrize(
    ("task", "module", "function"),
    [
        (Task.RETRAIN, preparing, "prepare_retraining"),
        (Task.RETRAIN, pipeline, "generate"),
        (Task.RETRAIN, pipeline, "train_network"),
        (Task.RETRAIN, stages, "assemble"),
        (Task.REFIT, pipeline, "finish_refit"),
    ],
    ids=["prepare", "cvae-gan", "network", "assemble", "refit"],
)
def test_a_rollback_inside_each_stage(world, monkeypatch, task, module, function):
    job = begin(world, task)
    roll_back_inside(world, monkeypatch, module, function)
    go_on(world, job)
    assert_stopped(world, job)
    assert versions(world) == [1, 2]
    assert_model_1_serves(world)


def test_a_rollback_after_the_last_stage_leaves_the_jobs_models_on_record(sqlite_consortium):
    world = with_jobs_due(sqlite_consortium)
    refit, retraining = begin(world, Task.REFIT), begin(world, Task.RETRAIN)
    world.run_stages(refit.id, "refit")
    world.run_stages(retraining.id, "prepare", "cvae-gan", "drsn", "demi", "assemble")
    assert news(world) == set()
    roll_back(world)
    go_on(world, retraining)
    for job, version in ((refit, 3), (retraining, 4)):
        found = record(world, job)
        assert (found["state"], found["report"]["x86"]["version"]) == ("succeeded", version)
    assert_model_1_serves(world)


def test_a_rollback_past_a_withdrawn_sample_completes_its_withdrawal(tmp_path, postgres):
    with threaded_consortium(tmp_path, postgres.new_database()) as consortium:
        world = with_two_models(consortium)
        world.case.owner.withdraw(world.case.late[:1])
        [job] = world.start_jobs()
        world.run_stages(job.id, "prepare")
        roll_back(world)
        go_on(world, job)
        assert_stopped(world, job)
        assert [bool(one.completed_at) for one in world.case.owner.withdrawals()] == [True]
        assert versions(world) == [1]
        assert_model_1_serves(world)


def test_a_rollback_to_a_withdrawn_sample_is_refused_and_the_job_goes_on(sqlite_consortium):
    world = with_two_models(sqlite_consortium)
    world.case.owner.withdraw(world.case.early[:1])
    [job] = world.start_jobs()
    world.run_stages(job.id, "prepare")
    with pytest.raises(ConflictError, match="learned from a withdrawn sample"):
        roll_back(world)
    go_on(world, job)
    assert record(world, job)["report"]["x86"]["promoted"]
    assert versions(world) == [3]
    assert news(world) == set()


def test_a_withdrawal_just_after_the_rollback_repeats_the_chosen_model(sqlite_consortium):
    world = with_jobs_due(sqlite_consortium)
    job = begin(world, Task.RETRAIN)
    world.run_stages(job.id, "prepare")
    roll_back(world)
    world.case.owner.withdraw(world.case.early[:1])
    go_on(world, job)
    assert_stopped(world, job)
    [served] = world.admin.get("/admin/models/versions")
    assert sorted(served["families"]) == [family_name(0), family_name(2)]
    assert [bool(one.completed_at) for one in world.case.owner.withdrawals()] == [True]
    assert news(world) == {(LATE_FAMILY, UNKNOWN)}


def test_a_rollback_while_a_job_leaves_out_a_withdrawn_sample(sqlite_consortium, monkeypatch):
    """The job would ask for another, which would replace the chosen model."""
    world = with_two_models(sqlite_consortium)
    with world.database.write() as connection:  # With a second kind, the job outlives the rollback.
        jobs.request_retraining(connection, SERVER_ACTOR, [Kind.X86, Kind.ARM])
    [job] = world.start_jobs()
    world.run_stages(job.id, "prepare")
    world.case.owner.withdraw(world.case.late[:1])
    roll_back_inside(world, monkeypatch, stages, "assemble")
    JobLoop(world.database, KERNEL_ONLY).run_here(job)
    monkeypatch.undo()
    go_on(world, job)
    assert_stopped(world, job, "succeeded")
    assert versions(world) == [1]
    assert_model_1_serves(world)


def test_a_job_that_a_rollback_leaves_without_work_is_cancelled_at_once(world):
    job = begin(world, Task.RETRAIN)
    world.run_stages(job.id, "prepare")
    progress = record(world, job)["progress"]
    roll_back(world)
    assert (record(world, job)["state"], record(world, job)["progress"]) == ("cancelled", progress)


@pytest.mark.parametrize("kinds", [[Kind.X86], [Kind.X86, Kind.ARM]], ids=["alone", "with arm"])
def test_a_rollback_stops_a_network_in_training(world, monkeypatch, kinds):
    """It could go on for hours, while the admin's retraining and every withdrawal wait for it."""
    with world.database.write() as connection:
        job_id = jobs.request_retraining(connection, SERVER_ACTOR, kinds).id
    world.start_jobs()
    world.run_stages(job_id, "prepare", "cvae-gan")
    epochs = []

    def train_network(name, plan, generated, progress):
        for epoch in range(10):
            epochs.append(epoch)
            if epoch == 2:
                roll_back(world)
            progress(epoch / 10)
        return b""

    monkeypatch.setattr(stages, "_REPORT_SECONDS", 0)
    monkeypatch.setattr(pipeline, "train_network", train_network)
    world.run_stages(job_id, "drsn")
    assert epochs == [0, 1, 2]
    state = world.admin.get(f"/admin/jobs/{job_id}")["state"]
    assert state == ("running" if Kind.ARM in kinds else "cancelled")
