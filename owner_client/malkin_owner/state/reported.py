"""What `owner changes` has reported on this machine, for each named cursor."""

import json
import sqlite3
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from malkin_core.errors import MalkinError
from malkin_core.private_files import private_folder
from malkin_owner.state.home import OwnerHome

# Two names that no cursor can have: for the verdicts that red samples got when they were recorded,
# and for those that `owner list` has worked out.
AT_UPLOAD, LISTED = "\tupload", "\tlist"

_SET_UP = """
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS cursors (cursor TEXT PRIMARY KEY, position INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS reported (
    id TEXT NOT NULL,
    cursor TEXT NOT NULL,
    name TEXT NOT NULL,
    portable_model TEXT,
    PRIMARY KEY (id, cursor)
) WITHOUT ROWID
"""
_AMONG = "id IN (SELECT value FROM json_each(?))"


class Seen(NamedTuple):
    """The name of a verdict and, for a red sample, the portable model that gave it."""

    name: str
    portable_model: str | None = None


@dataclass(frozen=True)
class Reported:
    home: OwnerHome

    def position(self, cursor: str) -> int:
        """Return where the cursor stands in the server's list of changes."""
        with self._transaction() as database:
            rows = database.execute("SELECT position FROM cursors WHERE cursor = ?", [cursor])
            return next((position for (position,) in rows), 0)

    def seen(self, cursor: str, ids: Collection[str]) -> dict[str, Seen]:
        query = f"SELECT id, name, portable_model FROM reported WHERE cursor = ? AND {_AMONG}"
        with self._transaction() as database:
            rows = database.execute(query, [cursor, json.dumps(list(ids))])
            return {id_: Seen(*rest) for id_, *rest in rows}

    def ids(self, cursor: str) -> set[str]:
        with self._transaction() as database:
            rows = database.execute("SELECT id FROM reported WHERE cursor = ?", [cursor])
            return {id_ for (id_,) in rows}

    def save(self, cursor: str, position: int, seen: Mapping[str, Seen]) -> None:
        rows = ((id_, cursor, *seen[id_]) for id_ in sorted(seen))
        with self._transaction() as database:
            database.executemany("REPLACE INTO reported VALUES (?, ?, ?, ?)", rows)
            database.execute("REPLACE INTO cursors VALUES (?, ?)", [cursor, position])

    def forget(self, ids: Collection[str] | None) -> None:
        """Erase what was reported of these samples, or of all."""
        with self._transaction() as database:
            if ids is None:
                database.execute("DELETE FROM reported")
            else:
                database.execute(f"DELETE FROM reported WHERE {_AMONG}", [json.dumps(list(ids))])

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        file = self.home.path / "changes.db"
        if not file.exists():
            private_folder(file.parent)
            file.touch(0o600)
        try:
            with closing(sqlite3.connect(file, 60, isolation_level="IMMEDIATE")) as database:
                database.executescript(_SET_UP)
                with database:
                    yield database
        except sqlite3.DatabaseError as error:
            raise MalkinError(
                f"cannot use {file}: {error}. Without it, `owner changes` starts from the uploads"
            ) from error
