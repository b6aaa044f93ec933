"""Commands that turn files into tensors: `owner classify`, `owner upload` and `owner encode`."""

import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from malkin_core.cli.options import FormatOption, KindOption, LabelsOption, PasswordOption
from malkin_core.cli.terminal import AsJson, example, if_interrupted, note, progress, say, say_json
from malkin_core.errors import ExitCode, NoModelError
from malkin_core.labels.labelling import list_inputs
from malkin_core.labels.names import name_key
from malkin_core.wire.changes import name_of
from malkin_core.wire.samples import UploadStatus
from malkin_core.wire.states import Tlp
from malkin_core.wire.verdicts import Reason, Verdict
from malkin_owner.client import Client
from malkin_owner.commands import LocalOption, ManyPaths, OneFile
from malkin_owner.commands.agreeing import sending_client
from malkin_owner.commands.marking import FamilyFromDir, FamilyOption, TlpOption
from malkin_owner.commands.samples import note_quarantine
from malkin_owner.results import Explanation, Result, UploadOptions
from malkin_owner.samples.changes import present_names
from malkin_owner.state.models import HOW_TO_GET_ONE

app = typer.Typer()

_WHY_UNKNOWN: dict[Reason | None, str] = {
    Reason.AMBIGUOUS: "between families, ",
    Reason.BACKGROUND: "like ordinary programs, ",
}
_STATUS_WORDS: dict[str, str] = {
    UploadStatus.DUPLICATE: "already stored",
    UploadStatus.WITHDRAWN: "left out",
}
_NAMES_SHOWN = 20


@app.command(
    epilog=example("owner classify suspect.asm --explain", "owner classify inbox/ --local")
)
def classify(
    paths: ManyPaths,
    explain: Annotated[
        bool,
        typer.Option(
            "--explain", help="Add the opcode pairs, functions and traits that speak most for it."
        ),
    ] = False,
    format: FormatOption = None,
    password: PasswordOption = None,
    kind: KindOption = None,
    local: LocalOption = None,
    as_json: AsJson = False,
) -> None:
    """Print each sample's verdict, or a saved tensor's. Nothing is stored."""
    inputs = list_inputs(paths)
    with sending_client(local) as client, progress("Classifying", len(inputs)) as move_bar:
        reporter = Reporter(as_json, move_bar)
        results = client.classify_many(
            inputs, format=format, kind=kind, explain=explain, on_result=reporter
        )
    is_local = client.home.is_local_by_default if local is None else local
    if not is_local and (red := [result.path for result in results if result.local]):
        note(f"Red samples got the portable model's verdict: {len(red)}, such as {red[0]}.")
    reporter.exit()


@app.command(
    epilog=example(
        "owner upload sample.asm --family Ramnit",
        "owner upload train/ --labels trainLabels.csv --tlp green",
    )
)
def upload(
    paths: ManyPaths,
    family: FamilyOption = None,
    family_from_dir: FamilyFromDir = False,
    labels: LabelsOption = None,
    tlp: TlpOption = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show exactly what would be sent, and send nothing.")
    ] = False,
    format: FormatOption = None,
    password: PasswordOption = None,
    kind: KindOption = None,
    as_json: AsJson = False,
) -> None:
    """Store samples as tensors, and print their verdicts.

    Without a family a sample is stored unlabelled. To resume an upload, run it again.
    """
    if (family is not None) + family_from_dir + (labels is not None) > 1:
        raise typer.BadParameter("give only one of --family, --family-from-dir and --labels")
    total = len(list_inputs(paths, labels)) if sys.stderr.isatty() else 0
    options = UploadOptions(
        family=family,
        family_from_dir=family_from_dir,
        labels=labels,
        tlp=tlp,
        format=format,
        kind=kind,
    )
    is_red = tlp is Tlp.RED
    client = Client() if is_red else sending_client()
    with client, progress("Recording" if is_red else "Uploading", total) as move_bar:
        reporter = Reporter(as_json, move_bar)
        results: list[Result] = []
        if dry_run:
            for item in client.preview_upload(paths, on_result=results.append, **options):
                reporter(item) if isinstance(item, Result) else _preview(*item, as_json)
            has_model = is_red or any(used.serving for used in client.encoder().codecs.values())
        else:
            with if_interrupted("To go on, run the same command again."):
                results = client.upload(paths, on_result=reporter, **options)
            has_model = all(result.verdict for result in results if result.id and not result.local)
        if not is_red:
            note_quarantine(client)
        doubted = _called_otherwise(client, results)
    _sum_up(results, family_from_dir or labels is not None, has_model)
    if doubted:
        note(
            f"The model names another family for {len(doubted)} of these, such as "
            f"{doubted[0].path}. If a label is wrong, `owner relabel` corrects it."
        )
    judged = client.session.models.kinds()
    if unjudged := sum(result.local and result.kind not in judged for result in results):
        note(f"There is no portable model to judge {unjudged} red samples: {HOW_TO_GET_ONE}.")
    if dry_run and is_red:
        note("Nothing was recorded. A red sample is never sent.")
    elif dry_run:
        note(f"Nothing was sent to {client.credentials.url}. Paths go only encrypted.")
    reporter.exit()


@app.command(epilog=example("owner encode sample.asm -o sample.tensor"))
def encode(
    file: OneFile,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="A file, or - for standard output.")
    ],
    for_verdict: Annotated[
        bool,
        typer.Option(
            "--for-verdict", help="Use the served model's codec, which lags during a change."
        ),
    ] = False,
    format: FormatOption = None,
    password: PasswordOption = None,
    kind: KindOption = None,
    local: LocalOption = None,
    as_json: AsJson = False,
) -> None:
    """Write the exact tensor that an upload would send."""
    if output.exists() and file.exists() and output.samefile(file):
        raise typer.BadParameter("the output would overwrite the sample")
    with sending_client(local) as client:
        tensor = client.encode(file, format=format, kind=kind, for_verdict=for_verdict)
    if str(output) == "-":
        sys.stdout.buffer.write(tensor)
        return
    output.write_bytes(tensor)
    if as_json:
        say_json({"path": str(file), "output": str(output), "bytes": len(tensor)})
    else:
        note(f"Wrote {len(tensor)} bytes to {output}.")


class Reporter:
    """Prints each file's result as it arrives, and sums them up in the exit status."""

    def __init__(self, as_json: bool, move_bar: Callable[[float], None]) -> None:
        self._as_json, self._move_bar = as_json, move_bar
        self._seen = 0
        self.failures: Counter[ExitCode] = Counter()

    def __call__(self, result: Result) -> None:
        self._seen += 1
        self._move_bar(self._seen)
        if result.error:
            self.failures[result.error.exit_code] += 1
        if self._as_json:
            say_json(result.to_json())
        elif result.error:
            # The remedy for a missing model is long, and the same for every file.
            code = result.error.code
            is_repeat = code == NoModelError.code and self.failures[ExitCode.NO_MODEL] > 1
            cause = "there is no model yet for its kind" if is_repeat else result.error
            note(f"{result.path}: error: {cause}")
        else:
            kept = f"it stays {result.tlp}" if result.tlp_kept else None
            parts = [_stored(result), kept, result.verdict and _describe(result.verdict)]
            say(f"{result.path}: {'; '.join(part for part in parts if part)}")
            if result.explanation:
                _say_reasons(result.explanation)

    def exit(self) -> None:
        if self.failures:
            raise typer.Exit(min(self.failures))


def _describe(verdict: Verdict) -> str:
    members = ", ".join(
        f"{name} {opinion.family} {opinion.confidence:.0%}"
        for name, opinion in verdict.members.items()
        if name not in verdict.unversed
    )
    if verdict.family is None:
        why = _WHY_UNKNOWN.get(verdict.reason, "")
        return f"unknown, {why}nearest to {verdict.best}, novelty {verdict.novelty:.2f} ({members})"
    named = f"{verdict.family} {verdict.confidence:.0%}"
    if verdict.support:
        few = verdict.support == 1
        named += ", from under 5 samples" if few else f", from {verdict.support}+ samples"
    # The members of a plain verdict only repeat it.
    return f"{named} ({members})" if verdict.novelty else named


def _say_reasons(explanation: Explanation) -> None:
    if explanation.pairs:
        say(f"  Opcode pairs that speak most for {explanation.verdict.best}:")
    elif not explanation.traits:
        say("  No opcode pair speaks for this verdict. A sample of kind bytes has none.")
    for pair in explanation.pairs:
        places = f" in {', '.join(pair.functions)}" if pair.functions else ""
        say(f"    {pair.weight:.4f}  {' '.join(pair.opcodes):<20} {pair.count:>6} x{places}")
    if explanation.functions:
        say("  Functions that hold the most of them:")
    for function in explanation.functions:
        say(f"    {function.weight:.4f}  {function.name:<20} {function.count:>6} x")
    if explanation.traits:
        say(f"  Traits that speak most for {explanation.verdict.best}:")
    for trait in explanation.traits:
        say(f"    {trait.weight:.4f}  {trait.name}")


def _stored(result: Result) -> str | None:
    if result.status is None:
        return None
    if result.status is UploadStatus.WITHDRAWN:
        return "left out, since it was withdrawn; to store it again, upload it by name"
    if result.local:
        return f"kept here as {result.label}, red" if result.label else "kept here, red"
    if result.status is UploadStatus.DUPLICATE:
        return "already stored"
    if result.label:
        return f"{result.status} as {result.label}"
    return "stored unlabelled" if result.status is UploadStatus.STORED else str(result.status)


def _preview(path: str, sent: dict[str, Any], as_json: bool) -> None:
    if as_json:
        say_json({"path": path, "sends": sent})
        return
    say(f"{path} would be sent as:")
    for name, value in sent.items():
        size = f"({len(value.rstrip('=')) * 3 // 4} bytes, in base64) " if name == "tensor" else ""
        say(f"  {name:<7} {size}{value}")


def _called_otherwise(client: Client, results: list[Result]) -> list[Result]:
    """Return the stored samples whose verdict is neither their label nor an alias of it."""
    differing = [
        (result, (result.kind, result.label), name_key(result.verdict.family))
        for result in results
        if result.kind and result.label and result.verdict and result.verdict.family
        # The server must not hear a red sample's label.
        if not result.local and name_key(result.label) != name_key(result.verdict.family)
    ]
    present = present_names(client.session, {label for _, label, _ in differing})
    return [result for result, label, called in differing if name_key(present[label]) != called]


def _outcome(result: Result) -> str:
    if result.status is None:
        return "failed"
    return "kept here" if result.local else _STATUS_WORDS.get(result.status, result.status)


def _commonest(counts: Counter[str]) -> str:
    shown = counts.most_common(_NAMES_SHOWN)
    rest = f", and {len(counts) - len(shown)} more" if len(counts) > len(shown) else ""
    return ", ".join(f"{name} ({count})" for name, count in shown) + rest


def _sum_up(results: list[Result], expects_labels: bool, has_model: bool) -> None:
    stored = [result for result in results if result.id]
    families = Counter(result.label for result in stored if result.label)
    unlabelled = len(stored) - families.total()
    if len(results) > 1:
        counts = Counter(map(_outcome, results))
        note(", ".join(f"{count} {outcome}" for outcome, count in counts.items()))
        if families:
            note(f"Families: {_commonest(families)}")
        if verdicts := Counter(name_of(result.verdict) for result in stored if result.verdict):
            note(f"Verdicts: {_commonest(verdicts)}")
    if expects_labels and unlabelled:
        note(
            f"The labels or folders give no family for {unlabelled} of these; `owner relabel` can."
        )
    if kept := [result for result in stored if result.tlp_kept]:
        note(
            f"A stricter TLP holds for {len(kept)} of these, such as {kept[0].path} "
            f"({kept[0].tlp}). To loosen it, name the samples in `owner relabel --tlp`."
        )
    if stored and not has_model:
        first = (
            "" if len(families) > 1 else "upload labelled samples of two families or more, then "
        )
        note(
            "There is no model yet for this kind of sample, so no verdict. "
            f"Next, {first}have the admin run `malkin admin retrain`."
        )
