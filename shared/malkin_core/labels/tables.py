"""Read a table of samples and their families, as spreadsheets and malware tools write it."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from malkin_core.errors import LabelError, TooLargeError
from malkin_core.labels.names import AVCLASS_TAGS, families_in
from malkin_core.readers.content import reporting_os_errors

MAX_LABEL_BYTES = 256 << 20
HASH_OF_LENGTH = {64: "sha256", 40: "sha1", 32: "md5"}

_SEPARATORS = ",;\t|"
_TITLE_ROWS = 50
_MAX_SAMPLE_COLUMNS = 8
_HASH = re.compile("|".join(f"[0-9a-fA-F]{{{length}}}" for length in HASH_OF_LENGTH))
_AVCLASS_START = re.compile(rf"\s*(?:{_HASH.pattern})([\t ]) *[\w-]")
# As `sha256sum` prints them.
_FILE_NAME = re.compile(r"^(\*|\.?/)|\.(exe|dll|elf|apk|bin|asm|lst|txt|bytes|png|gz|xz|zip|7z)$")
_MWDB_START = re.compile(r'\s*(\[\s*)?\{\s*"')
# Headers without case, spaces or punctuation. A later pattern counts only if no earlier one does.
_HASH_HEADER = "(sample|file)?((sha(256|1)?|md5)(hash|sum)?|hash)"
_SAMPLE_HEADERS = (
    f"(sample|file|rel(ative)?|full)?path|(sample)?file(name)?s?|sample(name)?s?|{_HASH_HEADER}",
    "(sample|file)?id",
    "name",
)
_TAGS_HEADER = "(mwdb|avclass)?tags"
_FAMILY_HEADERS = (
    "(malware)?(family|families)(name|label)?",
    "avclass(family|label)?",  # EMBER has it beside a `label` that says only "malicious".
    "(malware)?(class|label)(name|label|id|s|es)?|familyid|signature",
    "(malware)?category|malwaretype",
    _TAGS_HEADER,
    "type",
)


class LabelRow(NamedTuple):
    """One sample's names, its hashes (the longest first), and the families that the row gives."""

    line: int
    names: tuple[str, ...]
    hashes: tuple[str, ...]
    families: tuple[str, ...]

    @property
    def family(self) -> str | None:
        """The row's family. Tags that name several give none."""
        return self.families[0] if len(self.families) == 1 else None


class _Row(NamedTuple):
    line: int
    cells: list[str]

    def filled(self) -> list[int]:
        return [column for column, cell in enumerate(self.cells) if cell]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    def columns(self, *headers: str) -> list[int]:
        """The columns with a header, by the first of these patterns that any cell matches."""
        names = [re.sub(r"[\W_]+", "", cell.casefold()) for cell in self.cells]
        found = ([n for n, name in enumerate(names) if re.fullmatch(h, name)] for h in headers)
        return next(filter(None, found), [])

    def is_header(self) -> bool:
        return bool(self.columns(*_SAMPLE_HEADERS) and self.columns(*_FAMILY_HEADERS))


class _Layout(NamedTuple):
    """Which columns hold what. `hashes` are those of `samples` whose header names a hash."""

    samples: list[int]
    family: int
    width: int
    hashes: tuple[int, ...] = ()
    holds_tags: bool = False


def read_label_rows(path: Path) -> list[LabelRow]:
    with reporting_os_errors():
        text = read_text(path)
        rows = _mwdb_rows(text) if _MWDB_START.match(text) else _rows(text, _separator(text))
        if not (labelled := list(_labelled(list(rows)))):
            raise LabelError("no labels found: it needs a column of samples and one of families")
    return labelled


def read_text(path: Path) -> str:
    with path.open("rb") as stream:
        data = stream.read(MAX_LABEL_BYTES + 1)
    if len(data) > MAX_LABEL_BYTES:
        raise TooLargeError(f"a label file may hold {MAX_LABEL_BYTES >> 20} MiB")
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise LabelError("this is a workbook or an archive, not text: save the sheet as CSV")
    import charset_normalizer  # Too slow to import in a run that reads no table.

    # These settings take the first encoding that fits: judged as prose, short tables are misread.
    decoded = charset_normalizer.from_bytes(
        data,
        cp_isolation=["utf_8", "utf_16", "cp1252"],
        steps=1,
        chunk_size=1,
        threshold=float("inf"),
        preemptive_behaviour=False,
    ).best()
    if decoded is None or "\0" in (text := str(decoded)):
        raise LabelError("it holds NUL bytes, or is in an unknown encoding: save it as UTF-8 CSV")
    if not text.strip():
        raise LabelError("no labels found: the file is empty")
    return text


def _mwdb_rows(text: str) -> Iterator[_Row]:
    """MWDB's JSON: pages of its file list, a list of files, or a file a line."""
    yield _Row(0, ["sha256", "tags"])
    decoder, blank = json.JSONDecoder(), re.compile(r"\s*")
    position, line = 0, 1
    try:
        while (gap := blank.match(text, position)) and gap.end() < len(text):
            line += gap[0].count("\n")
            value, position = decoder.raw_decode(text, gap.end())
            for file in value if isinstance(value, list) else value.get("files", [value]):
                tags = (tag if isinstance(tag, str) else tag["tag"] for tag in file["tags"])
                yield _Row(line, [str(file.get("sha256") or file["id"]), " ".join(tags)])
            line += text.count("\n", gap.end(), position)
    except (ValueError, RecursionError) as error:
        raise LabelError(f"the JSON is damaged or truncated ({error})") from error
    except (KeyError, TypeError, AttributeError) as error:
        raise LabelError("JSON must list files as MWDB does, with `sha256` and `tags`") from error


def _rows(text: str, separator: str, *, strict: bool = True) -> Iterator[_Row]:
    lines = io.StringIO(text, newline=None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            row = _Row(line, list(map(_tidy, cells)))
            if any(row.cells):
                yield row
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise LabelError(f"line {line} has an open quote or a huge cell ({error})") from error


def _tidy(cell: str) -> str:
    cell = cell.strip().strip("\ufeff\u200b\x1a")
    # A spreadsheet takes MalwareBazaar's `, "a"` for text with quotes, and saves it so.
    return cell[1:-1] if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell


def _separator(text: str) -> str:
    """Choose the separator that reveals a header, or else that splits the most rows alike."""

    def merit(separator: str) -> tuple[bool, int]:
        rows = list(islice(_rows(start, separator, strict=False), 4 * _TITLE_ROWS))
        widths = Counter(len(row.cells) for row in rows if len(row.filled()) > 1)
        return any(map(_Row.is_header, rows)), max(widths.values(), default=0)

    # AVClass's tags hold commas and bars.
    if avclass := _AVCLASS_START.match(text):
        return avclass[1]
    start = text[: 1 << 18]
    best = max(_SEPARATORS, key=merit)
    return best if merit(best) >= merit(" ") or merit(best)[1] > 1 else " "


def _labelled(rows: list[_Row]) -> Iterator[LabelRow]:
    if header := next(filter(_Row.is_header, rows[:_TITLE_ROWS]), None):
        rows = [row for row in rows if row.line > header.line and row.cells != header.cells]
        layout = _layout_of_header(header)
    else:
        rows = [row for row in rows if len(row.filled()) > 1 and not row.cells[0].startswith("#")]
        if not rows:
            return
        layout = _layout_of_avclass(rows) or _layout_of_two_columns(rows)
    for row in rows:
        names = [name for column in layout.samples if (name := row.cell(column))]
        if row.cells[0].startswith("#") and not names[1:] and not row.cell(layout.family):
            continue
        _check_row(row, layout)
        # A file that is called like a hash need not have it, so a column of hashes comes first.
        hashes = [*filter(_HASH.fullmatch, map(row.cell, layout.hashes))]
        hashes = hashes or [*filter(_HASH.fullmatch, names)]
        if names:
            yield LabelRow(
                row.line,
                tuple(name for name in names if name not in hashes),
                tuple(sorted(map(str.lower, hashes), key=len, reverse=True)),
                families_in(row.cell(layout.family), layout.holds_tags),
            )


def _layout_of_header(header: _Row) -> _Layout:
    family, *others = families = header.columns(*_FAMILY_HEADERS)
    if others:
        names = " and ".join(repr(header.cells[column]) for column in families)
        raise LabelError(
            f"line {header.line}: the columns {names} could each be the family: "
            "name just one of them `family`"
        )
    return _Layout(
        header.columns(*_SAMPLE_HEADERS)[:_MAX_SAMPLE_COLUMNS],
        family,
        len(header.cells),
        tuple(header.columns(_HASH_HEADER)),
        family in header.columns(_TAGS_HEADER),
    )


def _layout_of_avclass(rows: list[_Row]) -> _Layout | None:
    """AVClass writes `hash count tags`, or `hash family` with perhaps a flag of 0 or 1."""
    width = max(len(row.cells) for row in rows)
    if width < 3 or not any(_HASH.fullmatch(row.cells[0]) for row in rows):
        return None
    thirds = {row.cell(2) for row in rows} - {"", "[]"}
    only_counts = not thirds and all(re.fullmatch("[0-9]+|-|NULL", row.cells[1]) for row in rows)
    if only_counts or any(map(AVCLASS_TAGS.fullmatch, thirds)):
        return _Layout([0], 2, width, holds_tags=True)
    return _Layout([0], 1, width) if width == 3 and thirds <= {"0", "1"} else None


def _layout_of_two_columns(rows: list[_Row]) -> _Layout:
    """The left column holds the samples, unless it is headed `family` or repeats beside hashes."""
    for row in rows:
        if len(row.filled()) > 2:
            raise LabelError(
                f"line {row.line} has {len(row.filled())} columns, and no header says which is "
                "which: name one column `file` or `id`, and one `family`"
            )
    last = rows[-1]
    left, right = last.filled()
    if _HASH.fullmatch(last.cell(left)) and _FILE_NAME.search(last.cell(right)):
        raise LabelError(f"line {last.line} gives a file's name, not a family, for its hash")
    repeats = len({row.cell(left) for row in rows}) < len({row.cell(right) for row in rows})
    if rows[0].columns(*_FAMILY_HEADERS) == [left] or (repeats and _HASH.match(last.cell(right))):
        return _Layout([right], left, right + 1)
    return _Layout([left], right, right + 1)


def _check_row(row: _Row, layout: _Layout) -> None:
    if any(row.cells[layout.width :]):
        raise LabelError(
            f"line {row.line} has more columns than the {layout.width} expected: "
            "put quotes around a name that holds the separator"
        )
    if any("\n" in row.cell(column) for column in (*layout.samples, layout.family)):
        raise LabelError(f"line {row.line} has a quote that is not closed on that line")
    if any(cell.startswith('"') and cell.count('"') == 1 for cell in row.cells[: layout.family]):
        raise LabelError(f"line {row.line} has a quoted name that was split over two columns")
    if len(row.cells) == 1 and any(separator in row.cells[0] for separator in _SEPARATORS):
        raise LabelError(f"line {row.line} does not use the separator of the other lines")
