"""Kill server, worker, owner and database at random while they work, and check what is left.

`python -m benchmarks.faults --kills 100 --seed 1` does so on SQLite, and again on PostgreSQL.
The seed fixes what is done and who dies; the exact moment also depends on the machine.
"""

import argparse
import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil
import sqlalchemy as sa

from benchmarks.fleet import Fleet, fleet
from malkin_core.codecs.codec import starter_codec
from malkin_core.kinds import Kind
from malkin_core.wire.changes import UNKNOWN, name_of
from malkin_core.wire.training import Job, JobState, NewModel
from malkin_ops.local_server import isolated_environment
from malkin_server.store import jobs, kinds, models, schema, sweeps
from tests.support.consortium import family_name, wait_until
from tests.support.postgres import Postgres, running_postgres
from tests.support.routes import as_text
from tests.support.teams import colleague

VICTIMS = {
    "upload": ("owner", "server"),
    "sync": ("owner", "server"),
    "withdrawal": ("owner", "server", "worker"),
    "retraining": ("worker", "server"),
    "promotion": ("worker", "server"),
    "sweep": ("worker", "server"),
    "changes": ("owner", "server"),
}
_FAMILIES = (0, 2, 4)
# Another account teaches this family and withdraws it by turns, so that verdicts change.
_HUNTED_FAMILY = 6


class Trial:
    """`acknowledged`, `withdrawn` and `told` hold only what the `owner` command has reported.

    The owner uploads and withdraws. Its colleague's machine follows the paths and the changed
    verdicts, and `told` is the last that it heard of each sample. `hunted` samples have no label.
    """

    def __init__(self, running: Fleet, seed: int, postgres: Postgres | None = None) -> None:
        self.fleet, self.postgres, self.random = running, postgres, random.Random(seed)
        self.server, self.worker = running.server(), running.worker("--no-auto-train")
        self.consortium = running.consortium()
        self.owner = self.consortium.join("acme")
        self.colleague = colleague(self.consortium, self.owner, "colleague")
        self.teacher = self.consortium.join("teacher")
        hunted = self.owner.upload(self.consortium.listings([_HUNTED_FAMILY], range(50, 55)))
        self.hunted = {str(result.path): result.id for result in hunted}
        self.told = dict.fromkeys(self.hunted.values(), UNKNOWN)
        self.acknowledged: dict[str, str] = {}
        self.withdrawn: dict[str, bytes] = {}
        self.kills: Counter[tuple[str, str]] = Counter()
        self._rounds = 0
        self._seconds = dict.fromkeys(VICTIMS, 0.2)
        self.upload(None)
        self.retraining(None)

    def kill_during(self, activity: str, victim: str) -> None:
        """Repeat the activity until a kill lands before its end."""
        before = self.kills.total()
        while self.kills.total() == before:
            self._rounds += 1
            getattr(self, activity)(victim)
            self.check(complete=True)

    def upload(self, victim: str | None) -> None:
        numbers = range(10 * self._rounds, 10 * self._rounds + 10)
        paths = self.consortium.listings(_FAMILIES, numbers)
        self._owner_does("upload", victim, "upload", "--family-from-dir", "--json", *paths)
        assert self.acknowledged.keys() >= set(map(str, paths))

    def sync(self, victim: str) -> None:
        codec = replace(starter_codec(Kind.X86), method=f"trial {self._rounds}")
        self.consortium.admin.send("POST", "/admin/codecs", content=codec.to_bytes())
        self._owner_does("sync", victim, "sync")
        assert all(sample.synced for sample in self.owner.samples()), "a sync left samples out"
        self.teacher.sync()

    def withdrawal(self, victim: str) -> None:
        if len(self.acknowledged) < 20:
            self.upload(None)
        paths = self.random.sample(sorted(self.acknowledged), 3)
        leaving = {self.acknowledged.pop(path): self.owner.encode(path) for path in paths}
        self._owner_does("withdrawal", None if victim == "worker" else victim, "withdraw", *paths)
        self.withdrawn |= leaving
        if victim == "worker":
            self._strike("withdrawal", victim, self._withdrawals_pending, key="retraining")
        # A late copy of the upload must not bring the sample back.
        late = [{"id": id_, "tensor": as_text(tensor)} for id_, tensor in leaving.items()]
        self.owner.connection.post("/samples", {"samples": late})

    def retraining(self, victim: str | None, activity: str = "retraining") -> None:
        job_id = self.consortium.admin.post("/admin/retrain")["id"]

        def has_begun() -> bool:
            if activity == "retraining":
                return self._job(job_id).state is not JobState.QUEUED
            stages = self.worker.logged("starting a stage")
            return any((s["job"], s["stage"]) == (job_id, "assemble") for s in stages)

        def is_active() -> bool:
            return self._job(job_id).state in jobs.ACTIVE

        _poll(lambda: has_begun() or not is_active())
        self._strike(activity, victim, is_active)
        wait_until(lambda: not is_active())
        assert self._job(job_id).state is JobState.SUCCEEDED, self._job(job_id)

    def promotion(self, victim: str) -> None:
        self.retraining(victim, "promotion")

    def sweep(self, victim: str | None) -> None:
        """Change the hunted samples' verdicts, which the worker must then store unasked."""
        if taught := [sample.id for sample in self.teacher.samples()]:
            self.teacher.withdraw(taught)
        else:
            self.teacher.upload(self.consortium.listings([_HUNTED_FAMILY]), family_from_dir=True)
        before = self._served_version()
        job_id = self.consortium.admin.post("/admin/retrain")["id"]
        _poll(lambda: self._served_version() != before or not self._job(job_id).is_active)
        self._strike("sweep", victim, self._is_sweep_due)
        names = self._check_stored_verdicts()
        is_named = {names[id_] == family_name(_HUNTED_FAMILY) for id_ in self.hunted.values()}
        assert (not taught) in is_named, "no verdict has changed, so nothing was tried"

    def changes(self, victim: str | None) -> None:
        self.sweep(None)
        self._hear_changes(victim)

    def check(self, complete: bool) -> None:
        """`complete` means that no upload or withdrawal is half done."""
        # First, since the owner's machine would send what it still owes at its next contact.
        self._check_shared_ledger(complete)
        stored = {sample.id: sample.family for sample in self.owner.samples()}
        for path, sample_id in self.acknowledged.items():
            assert stored.get(sample_id) == Path(path).parent.name, f"{path} was lost"
        assert not stored.keys() & self.withdrawn.keys(), "a withdrawn sample has returned"
        if complete:
            assert len(stored) == len(self._paths()), "a sample is stored twice"
        assert self.owner.account().samples == len(stored), "the quota's count is wrong"
        everyones = len(stored) + self.teacher.account().samples
        with self.consortium.database.read() as connection:
            with_tensors = sa.select(sa.func.count(schema.tensors.c.sample.distinct()))
            assert connection.scalar(with_tensors) == everyones, "a sample lacks its tensor"
            if version := kinds.states(connection)[Kind.X86].model_version:
                models.load(connection, version)
        if version:
            [result] = self.owner.classify_many(self.consortium.listings([2], range(9999, 10000)))
            assert result.verdict.best == family_name(2), "the served model is wrong"

    def finish(self) -> None:
        """Everything that was begun must end well, and each job have published once."""
        wait_until(lambda: not self._withdrawals_pending())
        with self.consortium.database.read() as connection:
            ended = jobs.recent(connection, jobs.KEPT_JOBS)
            actions = Counter(connection.scalars(sa.select(schema.audit_log.c.action)))
        assert not [job for job in ended if job.state is JobState.FAILED]
        assert not actions["drop-damaged-model"], "a model was half written"
        published = sum(isinstance(job.report.get(Kind.X86), NewModel) for job in ended)
        assert actions["promote-model"] + actions["reject-model"] == published
        self._hear_changes(None)
        assert not self.server.logged("a request failed")
        self.check(complete=True)

    def _check_shared_ledger(self, complete: bool) -> None:
        """Each stored sample has one entry, which the colleague can read, and no other has any."""
        entries, samples = schema.ledger_entries.c, schema.samples.c
        with self.consortium.database.read() as connection:
            shared = connection.scalars(sa.select(entries.id).where(~entries.is_erasure)).all()
            stored = set(connection.scalars(sa.select(samples.id)))
        assert len(shared) == len(set(shared)), "a path is shared twice"
        assert stored.issuperset(shared), "a withdrawn sample's path is still on the server"
        seen = {path: sample.id for sample in self.colleague.samples() for path in sample.paths}
        if complete:
            assert seen == self._paths(), "the colleague does not see the owner's paths"
        kept = self.colleague.ledger.files(list(self.withdrawn))
        assert not any(kept.values()), "the colleague keeps a withdrawn sample's path"

    def _check_stored_verdicts(self) -> dict[str, str]:
        """Once the worker rests, they are the served model's. Return those, by sample id."""
        wait_until(self._is_at_rest)
        verdicts = schema.verdicts.c
        with self.consortium.database.read() as connection:
            rows = connection.execute(sa.select(verdicts.id, verdicts.name)).all()
        self.consortium.admin.get("/readyz")
        paths = self._paths()
        results = self.owner.classify_many(list(paths))
        names = {paths[str(result.path)]: name_of(result.verdict) for result in results}
        assert names.items() <= {(row.id, row.name) for row in rows}, "a stored verdict is stale"
        assert not self.withdrawn.keys() & {row.id for row in rows}, "a withdrawal left a verdict"
        return names

    def _hear_changes(self, victim: str | None) -> None:
        """A call that is cut short loses no change, and one that ends leaves none to repeat."""
        names = self._check_stored_verdicts()
        self._owner_does("changes", victim, "changes", "--json", "--wait")
        told = {id_: name for id_, name in self.told.items() if id_ not in self.withdrawn}
        assert told.items() <= names.items(), "a changed verdict was never reported"
        assert not list(self.colleague.changes(peek=True)), "a change is reported again"

    def _owner_does(self, activity: str, victim: str | None, *arguments: object) -> None:
        """Run the command and, if it is killed or gives up, check the store and run it again."""
        machine = self.colleague if activity == "changes" else self.owner
        output = self.fleet.folder / "owner.out"
        with output.open("wb") as file:
            owner = subprocess.Popen(
                [sys.executable, "-m", "malkin_owner", *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                env=isolated_environment(MALKIN_OWNER_HOME=machine.home.path),
            )
        with suppress(psutil.Error):
            _poll(lambda: owner.poll() is not None or psutil.Process(owner.pid).net_connections())
        self._strike(activity, victim, lambda: owner.poll() is None, owner)
        status, text = owner.wait(), output.read_text()
        for result in (json.loads(line) for line in text.split("\n")[:-1] if line[:1] == "{"):
            if activity == "changes":
                self.told[result["id"]] = result["family"] or UNKNOWN
            else:
                known = self.acknowledged.setdefault(result["path"], result["id"])
                assert known == result["id"], "a sample is stored twice"
        if status == 0 or (activity == "withdrawal" and not self._ledger_knows(arguments[1])):
            return
        assert victim, text
        assert "Traceback" not in text, text
        self.check(complete=False)
        self._owner_does(activity, None, *arguments)

    def _strike(
        self,
        activity: str,
        victim: str | None,
        is_going: Callable[[], bool],
        owner: subprocess.Popen[bytes] | None = None,
        key: str | None = None,
    ) -> None:
        """Kill at a random moment of the time that this activity last took."""
        started, key = time.monotonic(), key or activity
        moment = started + self.random.uniform(0, self._seconds[key]) if victim else float("inf")
        _poll(lambda: time.monotonic() >= moment or not is_going())
        if not is_going():
            self._seconds[key] = time.monotonic() - started
            return
        self._seconds[key] *= 1.1
        self.kills[activity, victim] += 1
        if victim == "owner":
            owner.kill()
        elif victim == "database":
            self.postgres.stop()
            self.postgres.start()
        else:
            process = getattr(self, victim)
            process.kill()
            process.start()
        self.fleet.await_servers()

    def _paths(self) -> dict[str, str]:
        return self.acknowledged | self.hunted

    def _served_version(self) -> int | None:
        with self.consortium.database.read() as connection:
            return kinds.states(connection)[Kind.X86].model_version

    def _is_sweep_due(self) -> bool:
        with self.consortium.database.read() as connection:
            return bool(sweeps.due(connection, [Kind.X86]))

    def _is_at_rest(self) -> bool:
        with self.consortium.database.read() as connection:
            is_training = bool(jobs.active(connection))
        return not (is_training or self._withdrawals_pending() or self._is_sweep_due())

    def _ledger_knows(self, path: object) -> bool:
        return bool(self.owner.ledger.ids_under(str(path)))

    def _job(self, job_id: str) -> Job:
        with self.consortium.database.read() as connection:
            return jobs.get(connection, job_id)

    def _withdrawals_pending(self) -> bool:
        pending = sa.exists().where(schema.withdrawals.c.completed_at.is_(None))
        with self.consortium.database.read() as connection:
            return connection.scalar(sa.select(pending))


def _poll(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline, "the work never went on"
        time.sleep(0.01)


def run(
    folder: Path, plan: Sequence[tuple[str, str]], seed: int, postgres: Postgres | None = None
) -> Trial:
    with fleet(folder, postgres and postgres.new_database()) as running:
        trial = Trial(running, seed, postgres)
        for number, (activity, victim) in enumerate(plan, 1):
            trial.kill_during(activity, victim)
            print(f"{number:4} {victim} killed during {activity}", file=sys.stderr, flush=True)
        trial.finish()
    return trial


def main(arguments: Sequence[str] = ()) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100, help="on each database")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args(arguments)
    draw = random.Random(options.seed)
    pairs = [(activity, victim) for activity, victims in VICTIMS.items() for victim in victims]
    with running_postgres() as cluster:
        for name, postgres in (("SQLite", None), ("PostgreSQL", cluster)):
            plan = draw.choices(pairs, k=options.kills)
            if postgres:
                plan += [(activity, "database") for activity in VICTIMS] * (options.kills // 50)
                draw.shuffle(plan)
            # Kept after a failure, for its logs.
            folder = Path(tempfile.mkdtemp(prefix="malkin-faults-"))
            trial = run(folder, plan, options.seed, postgres)
            shutil.rmtree(folder)
            print(
                f"{name}: {trial.kills.total()} kills, {len(trial.acknowledged)} samples kept, "
                f"{len(trial.withdrawn)} withdrawn, every check passed"
            )
            for (activity, victim), count in sorted(trial.kills.items()):
                print(f"  {activity:<12}{victim:<10}{count:4}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
