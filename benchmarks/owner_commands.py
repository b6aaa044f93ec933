"""The owner's commands as whole processes, and how soon a new family is served.

`--corpus` names a folder with a folder for each family. Without it, the listings are synthetic.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import psutil

from benchmarks import rig
from benchmarks.timing import OWNER, best_seconds, process, report
from malkin_ops.demo.synthetic import Generator
from malkin_ops.local_server import isolated_environment
from malkin_owner import Client
from tests.support.consortium import Consortium, wait_until

# Reads and encodes as an upload does, on every core, but records and sends nothing.
_ENCODE_ONLY = """
import functools, os, sys
os.environ["OPENBLAS_NUM_THREADS"] = "1"
from malkin_core.labels.labelling import list_inputs
from malkin_core.parallel import map_files
from malkin_owner import Client
from malkin_owner.samples.classifying import Router, encode_for_verdict
work = functools.partial(encode_for_verdict, Router.open(Client().session, False), None, None)
assert any([isinstance(tensor, bytes) for _, tensor in map_files(work, list_inputs(sys.argv[1]))])
"""


def _as(owner: Client) -> dict[str, str]:
    return isolated_environment(MALKIN_OWNER_HOME=owner.home.path)


def upload(ours: Consortium, corpus: Path) -> None:
    """Each turn is a new owner's, so every sample is stored and gets a verdict."""
    owners = [rig.join(ours, f"uploader {time.time()} {turn}") for turn in range(2)]
    alone = process(sys.executable, "-c", _ENCODE_ONLY, corpus, env=_as(owners[0]))
    waiting = iter(owners)
    used: dict[str, list[tuple[float, float]]] = {"ours": [], "alone": []}
    server = psutil.Process(ours.server.process.pid)

    def whole() -> None:
        command = [OWNER, "upload", corpus, "--family-from-dir"]
        finished = subprocess.run(command, env=_as(next(waiting)), capture_output=True)
        assert finished.returncode in (0, 3)  # 3 says that some files were refused, as too short.

    def counting(name: str, run: Callable[[], object]) -> None:
        owners_before, servers_before = sum(os.times()[2:4]), sum(server.cpu_times()[:2])
        run()
        owners_time = sum(os.times()[2:4]) - owners_before
        used[name].append((owners_time, sum(server.cpu_times()[:2]) - servers_before))

    work = {name: partial(counting, name, run) for name, run in (("ours", whole), ("alone", alone))}
    best = best_seconds(work, repeats=len(owners))
    stored = owners[0].account().samples
    report(f"owner upload of {stored} samples, against encoding", *best.values())
    report("the same in the owner's processor time", *(min(one)[0] for one in used.values()))
    report("the same with the server's", *(min(map(sum, one)) for one in used.values()))


def small_file(ours: Consortium, _: Path) -> None:
    owner = rig.join(ours, "acme")
    [file] = Generator().write(ours.folder / "small", 0, range(1))
    for command, modules in (("classify", "numpy, httpx"), ("extract --opcodes", "numpy")):
        work = {
            "ours": process(OWNER, *command.split(), file, env=_as(owner)),
            "imports": process(sys.executable, "-c", f"import {modules}"),
        }
        report(f"owner {command}, against import {modules}", *best_seconds(work, 10).values())


def new_family(ours: Consortium, _: Path) -> None:
    owner = rig.join(ours, "acme")
    for stage in (None, "prepare", "drsn"):
        job = stage and ours.admin.post("/admin/retrain")["id"]
        if job:
            rig.await_stage(ours, job, stage)
        name = f"New.{time.time():.0f}"
        *five, unseen = Generator(time.time_ns(), overlap=0).write(ours.folder / name, 0, range(6))
        owner.upload(five, family=name)
        started = time.perf_counter()
        wait_until(lambda file=unseen, name=name: owner.classify(file).best == name)
        beside = f"a retraining's {stage} stage" if stage else "an idle worker"
        print(f"a new family is served beside {beside}: {time.perf_counter() - started:.1f} s")
        if job:
            ours.admin.send("DELETE", f"/admin/jobs/{job}")


def main() -> None:
    parts = {part.__name__: part for part in (small_file, upload, new_family)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--corpus", type=Path)
    parser.add_argument("--keep", type=Path, help="a folder that keeps the trained server")
    options = parser.parse_args()
    with rig.workspace(options.keep) as folder:
        corpus = options.corpus or folder / "corpus"
        if not options.corpus and not corpus.exists():
            for family in range(8):
                list(Generator().write(corpus, family, range(500)))
        if not (folder / "server").exists():
            with rig.serving(folder, "--no-auto-train", "--effort=0.05") as ours:
                rig.join(ours, "acme").upload(corpus, family_from_dir=True)
                rig.retrain(ours)
        # Refits start by themselves, and retrainings do not.
        with rig.serving(folder, "--quiet-seconds=86400") as ours:
            rig.await_worker(ours)
            for name in options.parts:
                parts[name](ours, corpus)


if __name__ == "__main__":
    main()
