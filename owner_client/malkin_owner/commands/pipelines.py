"""Commands that keep running: `owner watch` and `owner karton`."""

import json
import os
import signal
import threading
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import typer

from malkin_core.cli.options import FormatOption, KindOption, LabelsOption, PasswordOption
from malkin_core.cli.terminal import example
from malkin_core.errors import MalkinError
from malkin_owner.client import Client
from malkin_owner.commands import LocalOption
from malkin_owner.commands.marking import FamilyFromDir, FamilyOption, TlpOption
from malkin_owner.commands.piping import is_pipe, wait_until_read
from malkin_owner.state.home import OwnerHome

app = typer.Typer()

_TAIL_BYTES = 1 << 16


@app.command(
    epilog=example(
        "owner watch inbox/ >> verdicts.jsonl", "owner watch sorted/ --upload --family-from-dir"
    )
)
def watch(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder, with its subfolders.")],
    upload: Annotated[bool, typer.Option("--upload", help="Store the samples, too.")] = False,
    family: FamilyOption = None,
    family_from_dir: FamilyFromDir = False,
    labels: LabelsOption = None,
    tlp: TlpOption = None,
    settle: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS",
            help="How long a file must stay unchanged before it is read: 2, or 5 with --upload.",
        ),
    ] = None,
    once: Annotated[bool, typer.Option("--once", help="Stop when nothing is left to do.")] = False,
    format: FormatOption = None,
    password: PasswordOption = None,
    kind: KindOption = None,
    local: LocalOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Lines are always JSON.")] = True,
) -> None:
    """Print a JSON line for each file that arrives, and another when its verdict changes.

    Nothing is stored without --upload. Run it again, and it goes on where it stopped.
    """
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    printed, waits_for_reader = _end_of_output(), is_pipe()

    def say_line(line: dict[str, Any]) -> None:
        nonlocal waits_for_reader
        # A kill may have come after a line was printed, and before that was noted.
        if (text := json.dumps(line) + "\n") not in printed:
            print(text, end="", flush=True)
        # Lines that lie in a pipe die with its reader. But a script may read only after the end.
        while waits_for_reader and not wait_until_read():
            waits_for_reader = not (once or stop.is_set())

    with Client(local=local) as client:
        client.watch(
            folder,
            say_line,
            upload=upload,
            local=local,
            settle=settle,
            once=once,
            stop=stop,
            family=family,
            family_from_dir=family_from_dir,
            labels=labels,
            tlp=tlp,
            format=format,
            kind=kind,
        )


@app.command(epilog=example("owner karton --config-file karton.ini", "owner karton --local"))
def karton(
    config_file: Annotated[
        Path | None, typer.Option(help="Karton's settings, besides those in its usual places.")
    ] = None,
    tag_prefix: Annotated[str, typer.Option(help="What a tag has before the family.")] = "malkin:",
    local: LocalOption = None,
) -> None:
    """Run a Karton service that tags samples and dumps in MWDB with their family.

    Nothing is stored on the server.
    """
    if find_spec("karton") is None:
        raise MalkinError("Karton is not installed: install malkin with the extra [karton]")
    from karton.core import Config
    from redis import RedisError

    from malkin_owner.karton_service import Tagger

    local = OwnerHome.at(None).is_local_by_default if local is None else local
    try:
        Tagger(Config(str(config_file) if config_file else None), local, tag_prefix).loop()
    except (RuntimeError, RedisError) as error:  # Karton's own errors are RuntimeError.
        raise MalkinError(f"Karton cannot work: {error}. Check its karton.ini") from error


def _end_of_output() -> str:
    """Return the last lines of the file that standard output is appended to, if there is one."""
    with suppress(OSError):
        if (output := Path("/dev/stdout")).is_file():
            with output.open("rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
                return file.read().decode(errors="replace")
    return ""
