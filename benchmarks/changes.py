"""Judge a large store again after a promotion, then list its changes. All is synthetic."""

import argparse
import secrets
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import psutil

from benchmarks import rig
from malkin_core.kinds import Kind
from malkin_owner import Client
from malkin_server.store import accounts, uploads
from tests.support.consortium import Consortium

# The model that the benchmark trains second knows this family too. One sample in 100 is of it.
_NEW_FAMILY = rig.FAMILIES
# A worker's part, with its pauses, in a process of its own.
_SWEEP = """
import sys, time
from threadpoolctl import threadpool_limits
from malkin_server.analysis.sweeping import PAUSE_SECONDS, Sweeper
from malkin_server.store.database import Database
threadpool_limits(1)
sweeper, cpu, wall = Sweeper(Database(input())), time.process_time(), time.monotonic()
while sweeper.work():
    time.sleep(PAUSE_SECONDS)
print(f"{time.process_time() - cpu:.1f} core-seconds in {time.monotonic() - wall:.0f} s")
"""


def _fill(ours: Consortium, count: int) -> None:
    """Store unlabelled tensors."""
    for start in range(0, count, 1000):
        rows = range(start, min(count, start + 1000))
        families = [row % rig.FAMILIES if row % 100 else _NEW_FAMILY for row in rows]
        batch = [uploads.Upload(t, Kind.X86, secrets.token_hex(16)) for t in rig.tensors(families)]
        with ours.database.write() as connection:
            uploads.store(connection, accounts.named(connection, "hunter"), batch)


def _upload_times(owner: Client, go_on: Callable[[int], bool]) -> str:
    """Upload one tensor every tenth of a second."""
    times: list[float] = []
    while go_on(len(times)):
        tensor, started = rig.tensors([0])[0].to_bytes(), time.perf_counter()
        owner.connection.send("POST", "/samples", content=tensor)
        times.append(1e3 * (time.perf_counter() - started))
        time.sleep(0.1)
    return f"median {statistics.median(times):.0f} ms, slowest {max(times):.0f} ms"


def _sweep(ours: Consortium, other: Client, title: str) -> None:
    command = [sys.executable, "-c", _SWEEP]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:
        assert worker.stdin
        assert worker.stdout
        worker.stdin.write(ours.database.url.render_as_string(hide_password=False).encode())
        worker.stdin.close()
        meanwhile = _upload_times(other, lambda _: worker.poll() is None)
        print(f"  {title:<36}{worker.stdout.read().decode().strip()}")
    print(f"  {'  an upload meanwhile':<36}{meanwhile}", flush=True)


def _report(ours: Consortium, title: str, work: Callable[[], Any]) -> None:
    server = psutil.Process(ours.server.process.pid)
    cpu, wall = sum(server.cpu_times()[:2]), time.perf_counter()
    found = work()
    wall, cpu = time.perf_counter() - wall, sum(server.cpu_times()[:2]) - cpu
    print(f"  {title:<36}{wall:.2f} s, of the server's CPU {cpu:.2f} s: {found}", flush=True)


def measure(ours: Consortium, hunter: Client, other: Client, serve: Callable[[int], None]) -> None:
    def changes() -> str:
        found = hunter.changes()
        return f"{len(found.changes)} changes, {found.waiting} samples waiting"

    def listed(path: str, **query: object) -> Callable[[], str]:
        return lambda: f"{len(hunter.connection.get(path, list[object], **query))} rows"

    print(f"  {'an upload, at rest':<36}{_upload_times(other, lambda done: done < 30)}")
    serve(0)
    _sweep(ours, other, "the first sweep")
    _report(ours, "changes, all first verdicts", changes)
    serve(1)
    _report(ours, "changes, right after a promotion", changes)
    _sweep(ours, other, "the sweep after it")
    _report(ours, "changes, after the sweep", changes)
    _report(ours, "changes, with no news", changes)
    for query in (
        {},
        {"verdict": f"Synthetic.{_NEW_FAMILY}"},
        {"verdict": "Synthetic.1", "tlp": "amber"},
        {"verdict": "Nothing"},
        {"family": "unknown"},
        {"family": "Nothing"},
        {"tlp": "green"},
        {"since": "2020-01-01"},
        {"until": "2020-01-01"},
    ):
        title = " ".join(["list", *(f"{name}={value}" for name, value in query.items())])
        _report(ours, title, listed("/samples", limit=1000, all_kinds=True, **query))
    _report(ours, "clusters", lambda: f"{hunter.connection.get('/clusters')['left_out']} left out")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", nargs="?", type=int, default=100_000)
    rig.add_store_options(parser)
    options = parser.parse_args()
    with rig.workspace(options.keep) as folder:
        rig.train_once(folder, 2000, options.database, options.small)
        with rig.serving(
            folder, "--no-auto-train", "--effort=0.05", database_url=options.database
        ) as ours:
            rig.store(ours, "acme", [_NEW_FAMILY] * 200)
            rig.retrain(ours)
        with rig.serving(folder, "--no-worker", database_url=options.database) as ours:
            versions = sorted(
                model["version"] for model in ours.admin.get("/admin/models/versions")
            )[-2:]
            hunter, other = rig.join(ours, "hunter"), rig.join(ours, "other")
            ours.admin.send("PATCH", "/admin/owners", json={"name": "hunter", "quota": 10**9})
            _fill(ours, options.size - hunter.account().samples)
            print(f"{hunter.account().samples} stored tensors of one account")
            measure(
                ours, hunter, other, lambda n: ours.admin.post(f"/admin/models/{versions[n]}/serve")
            )


if __name__ == "__main__":
    main()
