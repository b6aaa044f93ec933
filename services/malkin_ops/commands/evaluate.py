"""`malkin eval` and `malkin audit`: the lab's experiments on a labelled corpus."""

from pathlib import Path
from typing import Annotated

import typer

from malkin_core.cli.options import KindOption
from malkin_core.cli.terminal import AsJson, example, show_records
from malkin_core.errors import InputError
from malkin_lab.catalogue import AUDIT, EVAL, LabOptions, Suite
from malkin_ops.commands.options import DeviceOption, EffortOption
from malkin_ops.processes import check_device

app = typer.Typer()

_CORPUS = typer.Option(metavar="DIR", help="A folder for each family.")
ManifestOption = Annotated[
    Path | None,
    typer.Option(metavar="CSV", help="Its groups and folds; by default a manifest.csv nearby."),
]
OutOption = Annotated[
    Path, typer.Option(metavar="DIR", file_okay=False, help="For the report and the cache.")
]
KernelOnly = Annotated[bool, typer.Option("--kernel-only", help="Train no networks.")]


@app.command(
    "eval",
    epilog=example(
        "malkin eval --corpus big2015/",
        "malkin eval robustness left-out --corpus big2015/ --kernel-only",
        "malkin eval papers --corpus big2015/ --folds 1 --subsample 1500",
    ),
)
def evaluate(
    experiments: Annotated[
        list[str] | None,
        typer.Argument(help="From --list, or product, papers or all. By default, names accuracy."),
    ] = None,
    corpus: Annotated[Path | None, _CORPUS] = None,
    manifest: ManifestOption = None,
    out: OutOption = Path("malkin-eval"),
    folds: Annotated[int | None, typer.Option(min=1, help="Use only the first few folds.")] = None,
    subsample: Annotated[
        int | None, typer.Option(min=1, help="Train on, and score, about this many a fold.")
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, help="Draws of ten samples a family.")] = 10,
    kernel_only: KernelOnly = False,
    starter_codec: Annotated[
        bool, typer.Option("--starter-codec", help="Use a new server's codec, and learn none.")
    ] = False,
    benign: Annotated[
        list[Path] | None,
        typer.Option(metavar="DIR", exists=True, help="Benign programs; by default /usr/bin."),
    ] = None,
    effort: EffortOption = 1.0,
    device: DeviceOption = "cpu",
    kind: KindOption = None,
    listing: Annotated[bool, typer.Option("--list", help="Name the experiments.")] = False,
    as_json: AsJson = False,
) -> None:
    """Measure malkin on a labelled corpus, and write report.html and results.json.

    No server is needed. An interrupted run resumes where it stopped.
    """
    if listing:
        records: list[dict[str, object]] = [
            {"name": name, "group": what.group, "about": what.about}
            for name, what in EVAL.experiments.items()
        ]
        show_records(records, as_json, "", "name", "group", "about")
        return
    if corpus is None:
        raise InputError("give --corpus DIR, a folder with a folder of samples for each family")
    common = corpus, manifest, kind, device, effort, kernel_only
    options = LabOptions(
        *common, folds, seeds, subsample, benign or (), starter_codec=starter_codec
    )
    _run(EVAL, experiments or [], options, out, as_json)


@app.command(
    epilog=example(
        "malkin audit --corpus big2015/",
        "malkin audit tradeoff --corpus big2015/ --side 8 --noise 0.02 --json",
    )
)
def audit(
    corpus: Annotated[Path, _CORPUS],
    parts: Annotated[
        list[str] | None,
        typer.Argument(help=f"Any of {', '.join(AUDIT.experiments)}. By default, all."),
    ] = None,
    manifest: ManifestOption = None,
    out: OutOption = Path("malkin-audit"),
    side: Annotated[
        list[int] | None, typer.Option(min=4, max=64, help="A tensor side to try; repeatable.")
    ] = None,
    noise: Annotated[
        list[float] | None, typer.Option(metavar="LEVEL", help="Noise to try; repeatable.")
    ] = None,
    family_size: Annotated[
        list[int] | None,
        typer.Option(min=1, help="Samples a family in the membership test; repeatable."),
    ] = None,
    kernel_only: KernelOnly = False,
    effort: EffortOption = 1.0,
    device: DeviceOption = "cpu",
    kind: KindOption = None,
    as_json: AsJson = False,
) -> None:
    """Measure what tensors and verdicts reveal, and write report.html and results.json.

    Plays a curious server and a curious owner on a labelled corpus. Nothing is sent anywhere.
    """
    common = corpus, manifest, kind, device, effort, kernel_only
    options = LabOptions(*common, side=side or (), noise=noise or (), family_size=family_size or ())
    _run(AUDIT, parts or [], options, out, as_json)


def _run(suite: Suite, words: list[str], options: LabOptions, out: Path, as_json: bool) -> None:
    from malkin_lab import running

    check_device(options.device)
    running.run(suite, words, options, out, as_json)
