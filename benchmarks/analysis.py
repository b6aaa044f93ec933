"""How good clusters and explanations are on a labelled corpus, and how soon a verdict comes.

    python -m benchmarks.analysis CORPUS [--manifest CSV] [--work DIR] [--only PART]

Models have the kernel member alone, and are measured on the first fold.
"""

import argparse
import sys
import tempfile
from collections import defaultdict
from contextlib import closing
from pathlib import Path

import numpy as np

from benchmarks.timing import OWNER, best_seconds, process, report
from malkin_core.codecs.codec import Codec
from malkin_core.codecs.tensor import Tensor
from malkin_core.errors import InputError
from malkin_core.features.opcodes import Adjacency
from malkin_core.sample import Opcodes
from malkin_core.wire.verdicts import DEFAULT_CLUSTER_SIZE
from malkin_lab.bench import Bench
from malkin_lab.catalogue import LabOptions
from malkin_models.arrays import Integers
from malkin_models.serving.grouping import group_points
from malkin_models.serving.model import Model
from malkin_models.settings import TrainingSettings
from malkin_ops.admin_client import AdminClient
from malkin_ops.demo.synthetic import Generator
from malkin_ops.local_server import isolated_environment, local_server
from malkin_owner import Client
from malkin_owner.analysis.explaining import attribute, measure_slope
from malkin_owner.results import PAIRS
from malkin_server.runtime.inference import Served
from malkin_worker.pipeline import train

KERNEL_ONLY = TrainingSettings(drsn=False, demi=False)
EXPLAINED = 100


def corpus_arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--manifest", type=Path)
    parser.add_argument("--work", type=Path, default=Path.home() / ".cache" / "malkin")
    return parser


def open_bench(arguments: argparse.Namespace) -> Bench:
    return Bench.open(LabOptions(arguments.corpus, arguments.manifest), arguments.work)


def fit(bench: Bench, rows: Integers) -> tuple[Codec, Model]:
    codec = bench.codec(rows)
    return codec, train(bench.encode(codec, rows).dataset(), codec, KERNEL_ONLY).model


def clusters(bench: Bench) -> None:
    """Neither the codec nor the model has seen the family. The whole fold is unlabelled."""
    corpus = bench.corpus
    known, unlabelled = corpus.splits()[0]
    print(f"{'left out':<16}samples  its clusters  in them   purity  least pure  other clusters")
    for family, name in enumerate(corpus.families):
        codec, model = fit(bench, known[corpus.labels[known] != family])
        inbox = bench.encode(codec, unlabelled).dataset()
        unknown = inbox.take(~model.predict(inbox.values()).known)
        groups = group_points(model.metric.for_grouping(unknown.values()), DEFAULT_CLUSTER_SIZE)
        members = [unknown.labels[rows] for rows in groups]
        its = [labels == family for labels in members if np.bincount(labels).argmax() == family]
        size, found = (inbox.labels == family).sum(), sum(right.sum() for right in its)
        purity = found / max(1, sum(map(len, its)))
        least = min((right.mean() for right in its), default=0)
        print(
            f"{name:<16}{size:>7}{len(its):>14}{found / size:>9.1%}{purity:>9.1%}{least:>12.1%}"
            f"{len(groups) - len(its):>16}",
            flush=True,
        )


def explanations(bench: Bench) -> None:
    """Delete the named pairs' instructions from real samples, and ask the model again."""
    corpus, random = bench.corpus, np.random.default_rng(0)
    known, unseen = corpus.splits()[0]
    codec, model = fit(bench, known)
    served = Served(1, model, {}, model.families)
    outcomes = defaultdict(list)
    for sample, _ in corpus.labelled(random.choice(unseen, EXPLAINED, replace=False)):
        assert isinstance(sample, Opcodes)
        try:
            [verdict] = served.verdicts([tensor := codec.encode(sample)])
            slope = measure_slope(
                tensor, verdict, lambda sent: served.verdicts([*map(Tensor.from_bytes, sent)])
            )
            adjacency = Adjacency(sample, codec.slots)
            present, counts = adjacency.pairs(), adjacency.counts()
            numbers = {adjacency.opcodes(pair): pair for pair in present.tolist()}
            named = [numbers[pair.opcodes] for pair in attribute(sample, codec, slope, PAIRS)[0]]
            choices = {
                "named": named,
                "random": random.choice(present, len(named), replace=False).tolist(),
                "random, as frequent": as_frequent(named, random.permutation(present), counts),
            }
            edited = {name: adjacency.without(pairs) for name, pairs in choices.items()}
            after = served.verdicts([codec.encode(rest) for rest in edited.values()])
        except InputError:  # Too little is left of it.
            continue
        for (name, rest), new in zip(edited.items(), after, strict=True):
            # Once another family leads, its novelty is no longer the one that was explained.
            rise = (new.novelty if new.best == verdict.best else 1) - verdict.novelty
            deleted = 1 - len(rest.sequence) / len(sample.sequence)
            outcomes[name].append((rise, new.family != verdict.family, deleted))
    named_rises = np.array(outcomes["named"])[:, 0]
    print(f"{len(named_rises)} samples, {PAIRS} pairs deleted from each")
    for name, rows in outcomes.items():
        rises, changed, deleted = np.array(rows).T
        print(
            f"{name:<20} novelty {rises.mean():+.3f} (median {np.median(rises):+.3f})  "
            f"verdict changed {changed.mean():.0%}  instructions deleted {deleted.mean():.0%}  "
            f"named pairs moved it more {(named_rises > rises).mean():.0%}"
        )


def as_frequent(named: list[int], present: Integers, counts: Integers) -> list[int]:
    """For each named pair, another whose count is nearest to its own."""
    rest, chosen = [pair for pair in present.tolist() if pair not in named], []
    for pair in named[: len(rest)]:
        chosen.append(rest.pop(int(np.abs(counts[rest] - counts[pair]).argmin())))
    return chosen


def commands() -> None:
    """Whole processes, on synthetic listings, against Python's start with the two libraries."""
    with (
        tempfile.TemporaryDirectory() as temporary,
        local_server((folder := Path(temporary)) / "server", "--effort", "0.01") as server,
        closing(AdminClient(server.home)) as admin,
    ):
        invitation = admin.post("/admin/invitations", {"name": "acme"})["invitation"]
        paths = [p for family in range(4) for p in Generator().write(folder, family, range(25))]
        with Client.join(invitation, folder / "owner") as client:
            client.upload(paths, family_from_dir=True)
        admin.await_job(admin.retrain().id)
        environment = isolated_environment(MALKIN_OWNER_HOME=folder / "owner")
        arguments = {
            "classify": [paths[0]],
            "classify --explain": [paths[0]],
            "similar": [paths[0]],
            "export --format stix": [],
            "doctor": [],
        }
        work = {c: process(OWNER, *c.split(), *a, env=environment) for c, a in arguments.items()}
        start = process(sys.executable, "-c", "import numpy, httpx", env=environment)
        seconds = best_seconds(work | {"start": start}, repeats=10)
    for command in work:
        report(f"owner {command}", seconds[command], seconds["start"])


def main() -> None:
    parser = corpus_arguments(__doc__)
    parser.add_argument("--only", choices=("commands", "explanations", "clusters"))
    arguments = parser.parse_args()
    if arguments.only in (None, "commands"):
        commands()
    for part in (explanations, clusters):
        if arguments.only in (None, part.__name__):
            part(open_bench(arguments))


if __name__ == "__main__":
    main()
