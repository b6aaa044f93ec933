"""`owner watch` on synthetic listings: a backlog beside `owner classify`, and a new file's wait.

python -m benchmarks.watching [--files N] [--empty N]
"""

import argparse
import statistics
import subprocess
import time
from pathlib import Path

import psutil

from benchmarks.rig import join, retrain, serving, workspace
from benchmarks.timing import OWNER, report
from malkin_ops.local_server import isolated_environment
from tests.support.consortium import DISTINCT

_ARRIVALS = 10
_IDLE_SECONDS = 60


def run(command: list[object], environment: dict[str, str]) -> tuple[float, float, int]:
    """Return a command's seconds, its processor seconds, and the number of its lines."""
    before, started = psutil.Process().cpu_times(), time.perf_counter()
    output = subprocess.check_output(list(map(str, command)), env=environment)
    seconds, after = time.perf_counter() - started, psutil.Process().cpu_times()
    used = after.children_user + after.children_system
    return seconds, used - before.children_user - before.children_system, output.count(b"\n")


def watch_arrivals(inbox: Path, environment: dict[str, str]) -> None:
    command = [OWNER, "watch", str(inbox)]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as watcher:
        assert watcher.stdout
        waits = []
        for number in range(1 + _ARRIVALS):
            (inbox / f"new-{number}.asm").write_text(DISTINCT.listing(0, 500 + number))
            written = time.perf_counter()
            assert f"new-{number}.asm".encode() in watcher.stdout.readline()
            waits.append(time.perf_counter() - written)
        waits = waits[1:]  # The first includes the start.
        print(
            f"from file to line: median {statistics.median(waits):.2f} s, most {max(waits):.2f} s"
        )
        process = psutil.Process(watcher.pid)
        before = sum(process.cpu_times()[:2])
        time.sleep(_IDLE_SECONDS)
        share = (sum(process.cpu_times()[:2]) - before) / _IDLE_SECONDS
        print(f"idle: {share:.1%} of a core, {process.memory_info().rss / 1e6:.0f} MB")
        watcher.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=5000)
    parser.add_argument("--empty", type=int, default=0, help="then add so many empty files")
    options = parser.parse_args()
    count = options.files
    with workspace(None) as folder, serving(folder, "--no-auto-train", "--effort=0.01") as ours:
        owner = join(ours, "acme")
        owner.upload(ours.listings([0, 2]), family_from_dir=True)
        retrain(ours)
        (inbox := folder / "inbox").mkdir()
        texts = [
            DISTINCT.listing(0, 100 + number)[:4000].rpartition("\n")[0] for number in range(99)
        ]
        for number in range(count):
            (inbox / f"{number}.asm").write_text(texts[number % len(texts)])
        environment = isolated_environment(MALKIN_OWNER_HOME=owner.home.path)
        plain = run([OWNER, "classify", "--json", inbox], environment)
        watched = run([OWNER, "watch", "--once", inbox], environment)
        assert plain[2] == watched[2] == count
        report(f"a backlog of {count} files, beside owner classify", watched[0], plain[0])
        report("the same, in the owner's processor time", watched[1], plain[1])
        size = sum(file.stat().st_size for file in (owner.home.path / "watches").iterdir())
        print(f"the journal: {size / count:.0f} bytes a file")
        if options.empty:
            for number in range(options.empty):
                (inbox / f"{number}.empty").touch()
            seconds, used, lines = run([OWNER, "watch", "--once", inbox], environment)
            print(f"{lines} empty files: {seconds:.2f} s, {used:.2f} s of processor time")
        seconds, used, lines = run([OWNER, "watch", "--once", inbox], environment)
        assert not lines
        print(f"a restart: {seconds:.2f} s, {used:.2f} s of processor time")
        watch_arrivals(inbox, environment)


if __name__ == "__main__":
    main()
