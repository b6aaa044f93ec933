"""The ledger's part in the shared ledger: what colleagues have sent, and what is still to send."""

import json
import os
import sqlite3
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from malkin_owner.state.ledger import Ledger
from malkin_owner.state.red import IS_RED

_OF_SAMPLE = "file IN (SELECT file FROM contents WHERE id = ?1)"


class SamplePath(NamedTuple):
    """Where a sample came from. `file` is its `file_name`, and a folder has no `sha256`."""

    id: str
    file: str
    path: bytes
    sha256: str | None


@dataclass
class News:
    """A page of the shared ledger, opened. `paths` are by sample, each with its user."""

    erased: set[str] = field(default_factory=set)
    paths: dict[str, list[tuple[SamplePath, str | None]]] = field(default_factory=dict)
    is_red: dict[str, bool] = field(default_factory=dict)


@dataclass(frozen=True)
class SharedPaths:
    """Several processes may follow the log at once, so each step says where it started."""

    ledger: Ledger

    def position(self) -> int:
        """Return how far this machine has read the shared ledger."""
        with self.ledger.transaction() as database:
            return _position(database)

    def take(self, news: News, start: int, end: int) -> None:
        """Note what lies between two positions, unless another process has done so."""
        erased = [[id_] for id_ in news.erased]
        paths = [(*path, user) for found in news.paths.values() for path, user in found]
        own = f"path = ?3 AND file = ?2 AND {_OF_SAMPLE}"
        with self.ledger.transaction() as database:
            if not _advance(database, start, end):
                return
            database.executemany("DELETE FROM shared_paths WHERE id = ?", erased)
            database.executemany(f"UPDATE paths SET unshared = 'due' WHERE {_OF_SAMPLE}", erased)
            database.executemany(
                f"UPDATE paths SET unshared = NULL WHERE {own}", [row[:3] for row in paths]
            )
            database.executemany(
                "REPLACE INTO shared_paths (id, file, path, sha256, user) "
                f"SELECT ?1, ?2, ?3, ?4, ?5 WHERE NOT EXISTS (SELECT 1 FROM paths WHERE {own})",
                paths,
            )
            database.executemany("DELETE FROM turned_red WHERE id = ?", zip(news.is_red))
            red = [[id_] for id_, is_red in news.is_red.items() if is_red]
            database.executemany("INSERT INTO turned_red VALUES (?)", red)

    def start_again(self) -> None:
        """Forget what colleagues have sent, and take nothing for shared."""
        with self.ledger.transaction() as database:
            database.execute("UPDATE shared_position SET position = 0")
            database.execute("DELETE FROM shared_paths")
            database.execute("UPDATE paths SET unshared = 'due'")

    def due(self, limit: int) -> list[tuple[SamplePath, bool]]:
        """Return paths that have not been offered yet, each with whether it is red."""
        query = (
            f"SELECT id, file, path, sha256, {IS_RED} FROM paths JOIN contents USING (file) "
            "WHERE unshared = 'due' LIMIT ?"
        )
        return [(SamplePath(*row), bool(is_red)) for *row, is_red in self.ledger.run(query, limit)]

    def settle(
        self, shared: Iterable[SamplePath], held: Iterable[SamplePath], start: int, end: int
    ) -> None:
        """Note which paths the server has taken, and which are held back for now."""
        update = "UPDATE paths SET unshared = ? WHERE path = ? AND file = ?"
        with self.ledger.transaction() as database:
            # Otherwise they stay due: what another process has read may be their erasure.
            if _advance(database, start, end):
                database.executemany(update, [(None, one.path, one.file) for one in shared])
                database.executemany(update, [("held", one.path, one.file) for one in held])

    def offer_again(self) -> None:
        self.ledger.run("UPDATE paths SET unshared = 'due' WHERE unshared = 'held'")

    def recorded_here(self, ids: Collection[str]) -> list[str]:
        """Return those of these samples whose opcodes are here, apart from the red ones."""
        query = "SELECT id FROM contents WHERE id IN (SELECT value FROM json_each(?)) "
        query += "AND file NOT IN (SELECT file FROM red)"
        return [id_ for (id_,) in self.ledger.run(query, json.dumps(list(ids)))]

    def turned_red(self, ids: Collection[str]) -> set[str]:
        """Return those of these samples that were last withdrawn because they turned red."""
        query = "SELECT id FROM turned_red WHERE id IN (SELECT value FROM json_each(?))"
        return {id_ for (id_,) in self.ledger.run(query, json.dumps(list(ids)))}

    def uploader(self, sample_id: str) -> tuple[str, str] | None:
        """Return the user who last uploaded a sample on another machine, and its path there."""
        query = "SELECT user, path FROM shared_paths WHERE id = ? ORDER BY rowid DESC LIMIT 1"
        rows = self.ledger.run(query, sample_id)
        return next(((user, os.fsdecode(path)) for user, path in rows), None)


def _position(database: sqlite3.Connection) -> int:
    return int(database.execute("SELECT position FROM shared_position").fetchone()[0])


def _advance(database: sqlite3.Connection, start: int, end: int) -> bool:
    update = "UPDATE shared_position SET position = ? WHERE position = ?"
    return bool(database.execute(update, [end, start]).rowcount)
