"""Samples of no known family: a family left out, benign programs, and a family just added."""

import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from malkin_core.labels.labelling import list_inputs
from malkin_core.wire.verdicts import DEFAULT_CLUSTER_SIZE
from malkin_lab.bench import Bench, NotApplicableError, Trial, extent
from malkin_lab.corpus import read_samples
from malkin_lab.report import Section, Table
from malkin_lab.scores import Estimate, share
from malkin_lab.yardsticks import PLAIN_KERNEL
from malkin_models.arrays import Floats, Integers, Mask, scramble
from malkin_models.serving.grouping import group_points
from malkin_worker import pipeline

_REJECTED = 5  # Per cent of known samples.
_SYSTEM_PROGRAMS = Path("/usr/bin")
_BENIGN_FILES, _BENIGN_BYTES = 500, 8 << 20
_UPLOADS = 5
_CAMPAIGN, _CAMPAIGN_DRAWS, _PURITY = 20, 20, 0.9
_MOST_LEFT_OUT = 10
_COLUMNS = {
    "caught": "Caught as served",
    "rejected": "Known rejected as served",
    "caught_at_5": "Caught at 5%",
    "auroc": "AUROC",
    "exact_caught_at_5": "Exact: caught at 5%",
    "exact_auroc": "Exact: AUROC",
    "plain_caught_at_5": "Plain kernel: caught at 5%",
    "plain_auroc": "Plain kernel: AUROC",
}


def left_out(bench: Bench) -> Section:
    corpus, figures = bench.corpus, {}
    for family, trial in _without_each_family(bench):
        rows = np.flatnonzero(corpus.scored & (corpus.labels == family))
        strangers = corpus.at(rows)
        model = trial.fit().model
        known, strange = trial.judge(model), trial.judge(model, strangers)
        plain = trial.yardstick(PLAIN_KERNEL, trial.test_samples, strangers)
        found = (
            share(~strange.known),
            share(~known.known),
            *_ranked(known.novelty, strange.novelty),
            *_ranked(known.exact_novelty, strange.exact_novelty),
            *_ranked(*(verdicts.novelty for verdicts in plain)),
        )
        figures[corpus.families[family]] = dict(zip(_COLUMNS, found, strict=True))
    means = {key: float(np.mean([row[key].value for row in figures.values()])) for key in _COLUMNS}
    table = [
        [name, row["caught"], *(f"{row[key].value:.2f}" for key in list(_COLUMNS)[1:])]
        for name, row in figures.items()
    ]
    table.append(["Mean of the families", *(f"{mean:.2f}" for mean in means.values())])
    return Section(
        "A family left out",
        [
            f"Each family in turn, up to the {_MOST_LEFT_OUT} largest, is left out of the codec "
            "and the model, on one fold. One sample of each of its groups, from every fold, should "
            "then come back unknown.",
            "The served line was drawn in training. The columns at 5% draw it afterwards, where "
            "5% of the fold's known samples are rejected, to compare with the yardstick.",
            "Those columns and the AUROC rank by the novelty that owners see, which is 0 for every "
            "plain verdict. The exact ones rank by the model's own, which only the server sees.",
        ],
        [Table(["Left out", *_COLUMNS.values()], table)],
        figures={"families": figures, "means": means},
    )


def benign(bench: Bench) -> Section:
    figures, rows = {}, []
    for folder in bench.options.benign or filter(Path.is_dir, [_SYSTEM_PROGRAMS]):
        files = {path.resolve() for path in list_inputs(folder) if path.is_file()}
        paths = sorted(file for file in files if file.stat().st_size <= _BENIGN_BYTES)
        paths = paths[:: 1 + len(paths) // _BENIGN_FILES]
        read = read_samples(paths, bench.corpus.kind, bench.cache)[0] if paths else []
        if not (samples := [sample for sample in read if sample is not None]):
            continue
        served, plain = [], []
        for trial in bench.trials:
            served.append(share(~trial.judge(trial.model, samples).known))
            known, strange = trial.yardstick(PLAIN_KERNEL, trial.test_samples, samples)
            plain.append(_ranked(known.novelty, strange.novelty)[0])
        worst, plain_worst = (min(runs, key=lambda run: run.value) for runs in (served, plain))
        figures[str(folder)] = {"programs": len(samples), "unknown": served, "plain": plain}
        mean = np.mean([run.value for run in served])
        rows.append([folder, len(samples), f"{mean:.2f}", worst, plain_worst])
    if not rows:
        raise NotApplicableError(f"give --benign a folder of {bench.corpus.kind} programs")
    header = ["Folder", "Programs", "Unknown, mean", "Worst fold", "Plain kernel at 5%, worst fold"]
    return Section(
        "Benign programs",
        [f"Every fold's default model judges programs that are no malware. {extent(bench.trials)}"],
        [Table(header, rows, "A file that the readers refuse, such as a script, is not counted.")],
        figures=figures,
    )


def new_family(bench: Bench) -> Section:
    figures = {
        bench.corpus.families[family]: _refitted(trial, family)
        for family, trial in _without_each_family(bench)
    }
    rows = [
        [name, row["likeliest"], row["named"], row["others"], f"{row['seconds']:.1f}"]
        for name, row in figures.items()
    ]
    means = [np.mean([f[key].value for f in figures.values()]) for key in ("likeliest", "named")]
    rows.append(["Mean of the families", *(f"{mean:.2f}" for mean in means), None, None])
    return Section(
        "A new family from five uploads",
        [
            f"A model and codec that never saw a family get {_UPLOADS} samples of it and a quick "
            "refit. One sample of each of the family's other groups is then judged."
        ],
        [Table(["Family", "Likeliest", "Named", "Accuracy on the others", "Refit, CPU s"], rows)],
        figures=figures,
    )


def campaigns(bench: Bench) -> Section:
    figures = {
        bench.corpus.families[family]: share(_clustered(trial, family))
        for family, trial in _without_each_family(bench)
        if (bench.corpus.scored & (bench.corpus.labels == family)).sum() >= _CAMPAIGN
    }
    if not figures:
        raise NotApplicableError(f"no family has {_CAMPAIGN} distinct samples")
    return Section(
        "Small campaigns",
        [
            f"{_CAMPAIGN} samples of a family that the codec and the model never saw arrive among "
            "the fold's other samples, and all that get no name are clustered. The campaign is "
            f"found if a cluster holds half of it and is {_PURITY:.0%} pure. There are "
            f"{_CAMPAIGN_DRAWS} draws of each family."
        ],
        [Table(["Family", "Found"], [[*row] for row in figures.items()])],
        figures=figures,
    )


def _clustered(trial: Trial, family: int) -> Mask:
    bench, model = trial.bench, trial.fit().model
    rows = np.flatnonzero(bench.corpus.scored & (bench.corpus.labels == family))
    own, others = (bench.encode(trial.codec, one).dataset().values() for one in (rows, trial.test))
    others, found = others[~model.predict(others).known], []
    for seed in range(_CAMPAIGN_DRAWS):
        drawn = np.random.default_rng(seed).permutation(own)[:_CAMPAIGN]
        drawn = drawn[~model.predict(drawn).known]
        points = model.metric.for_grouping(np.concatenate([drawn, others]))
        members = [group < len(drawn) for group in group_points(points, DEFAULT_CLUSTER_SIZE)]
        found.append(any(2 * its.sum() >= _CAMPAIGN and its.mean() >= _PURITY for its in members))
    return np.array(found)


def _without_each_family(bench: Bench) -> Iterator[tuple[int, Trial]]:
    corpus = bench.corpus
    if len(corpus.families) < 3:
        raise NotApplicableError("leaving a family out needs three families or more")
    for family in np.intersect1d(corpus.by_size()[:_MOST_LEFT_OUT], corpus.labels[corpus.scored]):
        trial = bench.trials[family % len(bench.trials)]
        train, test = trial.train[trial.labels != family], trial.test[trial.truth != family]
        if len(test):
            yield int(family), replace(trial, train=train, test=test)


def _ranked(known: Floats, strange: Floats) -> tuple[Estimate, Estimate]:
    """From two sets of novelties: the strangers caught at `_REJECTED`, and the ROC's area."""
    line = np.percentile(known, 100 - _REJECTED, method="higher")
    is_strange = np.repeat([False, True], [len(known), len(strange)])
    area = roc_auc_score(is_strange, np.append(known, strange))
    return share(strange > line), Estimate(100 * float(area))


def _refitted(trial: Trial, family: int) -> dict[str, Any]:
    bench, corpus = trial.bench, trial.bench.corpus
    rows: Integers = np.flatnonzero(corpus.scored & (corpus.labels == family))
    if len(rows) <= _UPLOADS:
        raise NotApplicableError(
            f"{corpus.families[family]} needs over {_UPLOADS} distinct samples"
        )
    uploads, unseen = np.split(rows[scramble(rows).argsort()], [_UPLOADS])
    dataset = bench.encode(trial.codec, np.union1d(trial.train, uploads)).dataset()
    current, started = trial.fit().model, time.process_time()
    model = pipeline.refit(current, dataset, trial.codec, bench.settings(seed=trial.seed)).model
    seconds = time.process_time() - started
    said = trial.judge(model, corpus.at(unseen))
    return {
        "likeliest": share(said.best == family),
        "named": share((said.best == family) & said.known),
        "others": share(trial.judge(model).best == trial.truth),
        "seconds": seconds,
    }
