"""Commands for analysts: similar samples, clusters and exports."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from malkin_core.cli.options import FormatOption, KindOption, MinSize, PasswordOption, note_left_out
from malkin_core.cli.terminal import (
    AsJson,
    example,
    fields_of,
    note,
    say,
    say_json,
    say_table,
    show,
)
from malkin_core.errors import InputError, NotFoundError, UnreadableFileError
from malkin_core.private_files import write_private
from malkin_core.wire.verdicts import DEFAULT_CLUSTER_SIZE
from malkin_owner.client import Client
from malkin_owner.commands import LedgerOption, LocalOption, refuse_overwriting
from malkin_owner.commands.agreeing import sending_client
from malkin_owner.results import NEIGHBOURS, ExportFormat

app = typer.Typer()

_SHOWN = 5


@app.command(
    epilog=example(
        "owner similar suspect.asm", "owner similar 9f2c41d07be8a3650c1d4e7f8a9b0c2d -n 3 --json"
    )
)
def similar(
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE|ID",
            readable=False,
            help="A file, - for standard input, or the id or SHA-256 of one of your samples.",
        ),
    ],
    limit: Annotated[
        int,
        typer.Option(
            "--limit", "-n", min=1, max=100, help="How many of yours, and as many of others'."
        ),
    ] = NEIGHBOURS,
    format: FormatOption = None,
    password: PasswordOption = None,
    kind: KindOption = None,
    local: LocalOption = None,
    as_json: AsJson = False,
) -> None:
    """Show the nearest of your samples, and of others' TLP green ones. Nothing is stored."""
    with sending_client(local) as client:
        try:
            neighbours = client.similar(file, limit=limit, format=format, kind=kind)
        except UnreadableFileError:
            if os.path.lexists(file):
                raise
            try:
                neighbours = client.similar_to(file, limit=limit)
            except NotFoundError as error:
                raise NotFoundError(f"there is no such file, and {error}") from None
        except InputError as error:
            if file.is_dir():
                raise InputError(f"give one sample, and not the folder {file} ({error})") from None
            raise
    if as_json:
        for neighbour in neighbours:
            path = next(iter(neighbour.paths), None)
            say_json(fields_of(neighbour) | {"path": path})
    elif neighbours:
        rows = [
            (f"{n.distance:.3f}", n.family, n.id, ", ".join(n.paths) or None)
            if n.own
            else (f"~{n.distance:.1f}", n.family, "another owner's", n.reference)
            for n in neighbours
        ]
        say_table(("DISTANCE", "FAMILY", "ID", "PATHS OR REFERENCE"), rows)
        if any(n.reference for n in neighbours):
            note("To ask a holder to get in touch: owner ask REFERENCE TEXT")
    else:
        note("There is no sample of this kind to compare it with.")


@app.command(epilog=example("owner clusters", "owner clusters --min-size 3 --json"))
def clusters(
    min_size: MinSize = DEFAULT_CLUSTER_SIZE,
    everything: Annotated[bool, typer.Option("--all", help="List every member.")] = False,
    local: LocalOption = None,
    as_json: AsJson = False,
) -> None:
    """Show which of your unlabelled, unknown samples belong together: perhaps new families."""
    with Client(local=local) as client:
        found = client.clusters(min_size=min_size)
    for cluster in found.clusters:
        size = len(cluster.samples)
        if as_json:
            say_json(fields_of(cluster) | {"size": size})
            continue
        say(f"{cluster.id}: these {size} of yours belong together (nearest to {cluster.nearest})")
        members = sorted(", ".join(paths) or id_ for id_, paths in cluster.samples.items())
        for member in members if everything else members[:_SHOWN]:
            say(f"  {member}")
        if not everything and size > _SHOWN:
            say(f"  and {size - _SHOWN} more, which --all lists")
    if found.clusters and not as_json:
        flag = {None: "", True: " --local", False: " --server"}[local]
        note(f"To label one: owner name-cluster {found.clusters[0].id} FAMILY{flag}")
    elif not as_json:
        note(f"No {min_size} of your unlabelled, unknown samples belong together.")
    note_left_out(found.left_out)


@app.command("name-cluster", epilog=example("owner name-cluster 3fa2c19e Emotet"))
def name_cluster(
    cluster: Annotated[str, typer.Argument(help="An id from `owner clusters`.")],
    family: Annotated[str, typer.Argument(help="The family of all its samples.")],
    local: Annotated[
        bool | None,
        typer.Option("--local/--server", show_default=False, help="As given to `owner clusters`."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Label every sample of a cluster. The next retraining learns the family."""
    with Client() as client:
        count = client.name_cluster(cluster, family, local=local)
    show({"relabelled": count}, as_json, f"Labelled {count} samples as {family}.")


@app.command(
    epilog=example("owner export --format stix -o bundle.json", "owner export inbox/ --format csv")
)
def export(
    targets: Annotated[
        list[str] | None,
        typer.Argument(metavar="[PATH|ID]...", help="By default, all of your samples."),
    ] = None,
    format: Annotated[
        ExportFormat | None,
        typer.Option(case_sensitive=False, help="By default jsonl, or csv for a .csv file."),
    ] = None,
    output: Annotated[
        Path,
        typer.Option("--output", "-o", dir_okay=False, help="A file, or - for standard output."),
    ] = Path("-"),
    local: LedgerOption = False,
    password: PasswordOption = None,
    as_json: AsJson = False,
) -> None:
    """Write your samples' hashes, labels and current verdicts."""
    format = format or (ExportFormat.CSV if output.suffix.lower() == ".csv" else ExportFormat.JSONL)
    if as_json and format is ExportFormat.CSV:
        raise typer.BadParameter("CSV is not JSON: leave out --json, or choose another format")
    with Client(local=local or None) as client:
        if to_file := str(output) != "-":
            refuse_overwriting(client, output)
        text = client.export(format, targets or None)
    if not to_file:
        # A file name may hold control characters, which a terminal must not obey.
        if sys.stdout.isatty():
            for line in text.splitlines():
                say(line)
        else:
            sys.stdout.buffer.write(text.encode())
    elif output.exists() and not output.is_file():  # A pipe or a device must not be replaced.
        output.write_bytes(text.encode())
    else:
        write_private(output.resolve(), text.encode())
        note(f"Wrote {output}.")
