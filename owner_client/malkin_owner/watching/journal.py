"""What a watch has handled, and the lines that it has yet to hand over.

A file is noted in the same transaction as its lines, so that a kill loses neither.
"""

import hashlib
import json
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from malkin_core.errors import ConflictError, MalkinError
from malkin_core.private_files import private_folder
from malkin_owner.state.home import OwnerHome

Line = dict[str, Any]

KEPT_SECONDS = 90 * 24 * 3600
_VERSION = 1
# `failed_under` is set if reading the file again could help: see `Models.readiness`.
# `gone_at` is when a file left the folder, and `replaced_at` when another took its name.
_TABLES = f"""
BEGIN;
CREATE TABLE files (name BLOB PRIMARY KEY, stamp TEXT NOT NULL, failed_under TEXT, gone_at REAL);
CREATE TABLE samples (
    name BLOB NOT NULL REFERENCES files ON DELETE CASCADE,
    member BLOB NOT NULL,
    identity TEXT NOT NULL,
    model TEXT,
    asked_under TEXT,
    replaced_at REAL,
    line TEXT NOT NULL,
    tensor BLOB,
    PRIMARY KEY (name, member, identity)
);
CREATE INDEX samples_due ON samples (model, asked_under);
CREATE INDEX samples_id ON samples (json_extract(line, '$.id'));
CREATE TABLE lines (number INTEGER PRIMARY KEY AUTOINCREMENT, line TEXT NOT NULL);
PRAGMA user_version = {_VERSION};
COMMIT;
"""
_COLUMNS = "name, member, identity, model, asked_under, line, tensor"


@dataclass(frozen=True)
class Entry:
    """A sample in the file `name`, or an error, with the last `line` about it.

    `member` is what its path has after the file's, and `identity` tells it from other contents.
    `model` says which model judges its `tensor`, and `asked_under` which state that was in.
    """

    name: str
    member: str
    identity: str
    model: str | None
    asked_under: str | None
    line: Line
    tensor: bytes | None


class Journal:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def stamps(self) -> dict[str, str]:
        """Return the stamps of the handled files that were there when last seen."""
        rows = self._database.execute("SELECT name, stamp FROM files WHERE gone_at IS NULL")
        return {os.fsdecode(name): stamp for name, stamp in rows}

    def mark_gone(self, names: Iterable[str]) -> None:
        update = "UPDATE files SET gone_at = ? WHERE name = ? AND gone_at IS NULL"
        with self._database:
            self._database.executemany(update, [(time.time(), os.fsencode(n)) for n in names])

    def come_back(self, name: str, stamp: str) -> bool:
        """Whether this very file was handled and then missing, as when its share was unmounted."""
        update = "UPDATE files SET gone_at = NULL WHERE name = ? AND stamp = ? AND gone_at NOT NULL"
        with self._database:
            return bool(self._database.execute(update, [os.fsencode(name), stamp]).rowcount)

    def entries_of(self, name: str) -> list[Entry]:
        """Return what a file held when it was last read, unless it has left the folder since."""
        where = "JOIN files USING (name) WHERE name = ? AND gone_at IS NULL AND replaced_at IS NULL"
        return self._entries(where, os.fsencode(name))

    def stored_as(self, sample_id: str) -> list[Entry]:
        return self._entries("WHERE json_extract(line, '$.id') = ?", sample_id)

    def record(
        self,
        name: str,
        stamp: str,
        failed_under: str | None,
        entries: list[Entry],
        lines: list[Line],
    ) -> None:
        """Note all that a file holds now, and queue the lines about it."""
        key, run = os.fsencode(name), self._database.execute
        with self._database:
            run(
                "INSERT INTO files VALUES (?1, ?2, ?3, NULL) ON CONFLICT (name) "
                "DO UPDATE SET stamp = ?2, failed_under = ?3, gone_at = NULL",
                [key, stamp, failed_under],
            )
            replaced = "UPDATE samples SET replaced_at = ? WHERE name = ? AND replaced_at IS NULL"
            run(replaced, [time.time(), key])
            add = f"REPLACE INTO samples ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?)"
            self._database.executemany(add, map(_row, entries))
            self._queue(lines)

    def failed(self, readiness: str) -> list[str]:
        """Return the files that failed when less was ready than now, or that must be read again."""
        rows = self._database.execute("SELECT name FROM files WHERE failed_under != ?", [readiness])
        return [os.fsdecode(name) for (name,) in rows]

    def due(self, model: str, state: str, limit: int) -> list[Entry]:
        """Return samples that this model has not judged in this state."""
        where = "WHERE model = ? AND asked_under {} ? LIMIT ?"  # With `!=` no index would be used.
        below = self._entries(where.format("<"), model, state, limit)
        return below or self._entries(where.format(">"), model, state, limit)

    def update(self, entries: list[Entry], lines: list[Line], read_again: Iterable[str]) -> None:
        """Note that these samples were asked about again, and queue the lines about them."""
        update = (
            "UPDATE samples SET model = ?4, asked_under = ?5, line = ?6, tensor = ?7 "
            "WHERE (name, member, identity) = (?1, ?2, ?3)"
        )
        again = "UPDATE files SET failed_under = '' WHERE name = ?"
        with self._database:
            self._database.executemany(update, map(_row, entries))
            self._database.executemany(again, [[os.fsencode(name)] for name in read_again])
            self._queue(lines)

    def next_line(self) -> Line | None:
        row = self._database.execute("SELECT * FROM lines ORDER BY number LIMIT 1").fetchone()
        return None if row is None else {**json.loads(row[1]), "number": row[0]}

    def handed_over(self, number: int) -> None:
        with self._database:
            self._database.execute("DELETE FROM lines WHERE number = ?", [number])

    def forget_old(self) -> None:
        limit = time.time() - KEPT_SECONDS
        with self._database:
            self._database.execute("DELETE FROM files WHERE gone_at < ?", [limit])
            self._database.execute("DELETE FROM samples WHERE replaced_at < ?", [limit])

    def _queue(self, lines: list[Line]) -> None:
        rows = [[json.dumps(line)] for line in lines]
        self._database.executemany("INSERT INTO lines (line) VALUES (?)", rows)

    def _entries(self, where: str, *parameters: object) -> list[Entry]:
        rows = self._database.execute(f"SELECT {_COLUMNS} FROM samples {where}", parameters)
        return [
            Entry(
                os.fsdecode(name),
                os.fsdecode(member),
                identity,
                model,
                state,
                json.loads(line),
                tensor,
            )
            for name, member, identity, model, state, line, tensor in rows
        ]


@contextmanager
def open_journal(home: OwnerHome, folder: Path, purpose: str) -> Iterator[Journal]:
    """Open the journal of a folder for one purpose. It stays locked against a second watch."""
    digest = hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()[:16]
    file = private_folder(home.path / "watches") / f"{purpose}-{digest}.db"
    if not file.exists():
        file.touch(0o600)
    database = sqlite3.connect(file, timeout=0)
    try:
        # Without waiting for the disk, a power cut can undo the last steps, which are then redone.
        database.executescript(
            "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; "
            "PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON; BEGIN EXCLUSIVE; COMMIT"
        )
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version > _VERSION:
            raise ConflictError(f"a newer malkin wrote {file}: upgrade this one")
        if not version:
            database.executescript(_TABLES)
        yield Journal(database)
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            raise ConflictError(f"{folder} is being watched already") from error
        raise MalkinError(f"cannot use the journal {file}: {error}") from error
    finally:
        database.close()


def _row(entry: Entry) -> tuple[object, ...]:
    key = os.fsencode(entry.name), os.fsencode(entry.member), entry.identity
    return *key, entry.model, entry.asked_under, json.dumps(entry.line), entry.tensor
