"""How both commands meet the terminal: safe printing, results, progress, and plain errors."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from typing import Annotated, Any, NoReturn

import typer

from malkin_core.errors import ExitCode, MalkinError
from malkin_core.printing import is_printable

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, one object a line.")]


def new_app(help: str, *examples: str, completion: bool = False, **options: Any) -> typer.Typer:
    # Rich help and tracebacks would cost every run their import.
    return typer.Typer(
        help=help,
        epilog=example(*examples),
        no_args_is_help=True,
        add_completion=completion,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
        **options,
    )


def example(*commands: str) -> str:
    """An epilog for `--help`. The backspace stops its lines from being joined."""
    return "\b\nExample:\n" + "\n".join(f"  {command}" for command in commands)


def run(app: typer.Typer) -> None:
    try:
        app()
    except MalkinError as error:
        fail(str(error), error.exit_code)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        fail(f"{place}{error.strerror or error}", ExitCode.FAILED)


def fail(message: str, status: int) -> NoReturn:
    note(f"error: {message}")
    sys.exit(status)


@contextmanager
def if_interrupted(advice: str) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        note(f"Interrupted. {advice}")
        raise


def show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version  # Too slow to import in every run.

        say(f"malkin {version('malkin')}")
        raise typer.Exit


Version = Annotated[
    bool, typer.Option("--version", is_eager=True, callback=show_version, help="Show the version.")
]


def samples_count(count: int) -> str:
    return "1 sample" if count == 1 else f"{count} samples"


def printable(value: object) -> str:
    """Escape control characters, so that a file or family name cannot drive the terminal."""
    text = str(value)
    if text.isprintable():
        return text
    return "".join(c if is_printable(c) else c.encode("unicode_escape").decode() for c in text)


def say(text: object = "") -> None:
    encoding = sys.stdout.encoding or "utf-8"
    print(printable(text).encode(encoding, "backslashreplace").decode(encoding), flush=True)


def note(text: object) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def say_json(value: object) -> None:
    print(json.dumps(value, default=fields_of), flush=True)


def say_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Plain columns, never wrapped or cut, so that ids and paths can be copied."""
    cells = [list(header), *([printable("-" if c is None else c) for c in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        say("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def show(result: object, as_json: bool, text: str | Callable[[], object]) -> None:
    """Print a command's result: as JSON, or else as a line or whatever `text` prints."""
    if as_json:
        say_json(result)
    elif callable(text):
        text()
    else:
        say(text)


def show_records(
    records: Sequence[object],
    as_json: bool,
    empty: str,
    *columns: str,
    **formats: Callable[[Any], object],
) -> None:
    """Print whole records as JSON, or else some of their fields as a table.

    `formats` turn the values of the columns that they name into cells.
    """
    if as_json:
        for record in records:
            say_json(record)
    elif records:
        rows = (
            [formats.get(column, _cell)(record[column]) for column in columns]
            for record in map(fields_of, records)
        )
        say_table([column.replace("_", " ").upper() for column in columns], rows)
    else:
        note(empty)


def fields_of(record: Any) -> dict[str, Any]:
    """Return a dataclass's fields by name. A dict stays as it is."""
    if isinstance(record, dict):
        return record
    return {field.name: getattr(record, field.name) for field in fields(record)}


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return ", ".join(map(str, value)) or None if isinstance(value, list) else value


@contextmanager
def progress(description: str, total: float) -> Iterator[Callable[[float], None]]:
    """Yield what moves a bar to a position. The bar shows on a terminal only."""
    if not sys.stderr.isatty() or total == 1 or os.environ.get("TERM") == "dumb":
        yield lambda _: None
        return
    # Too slow to import in a run that shows no bar.
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True, soft_wrap=True)
    with Progress(console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        task = bar.add_task(description, total=total)
        yield lambda position: bar.update(task, completed=position)
