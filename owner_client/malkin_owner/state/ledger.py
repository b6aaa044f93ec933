"""The owner's private record of its uploads: enough to encode each again without its file."""

import hashlib
import json
import os
import re
import sqlite3
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import zstandard
from numpy.typing import NDArray

from malkin_core.container import Arrays, pack, unpack
from malkin_core.errors import ConflictError, MalkinError
from malkin_core.features.registry import feature_set
from malkin_core.kinds import Kind
from malkin_core.private_files import private_folder
from malkin_core.sample import Opcodes, Sample
from malkin_core.wire.coding import encode, read_answer
from malkin_core.wire.states import SampleState

# What `withdraw --all` names: any upload may store such a sample again.
ANY_PATH = ""
# What turning red names: only an upload of the very file stores such a sample again.
NO_PATH = "-"

_VERSION = 3
# `file` is a sample's `file_name`, and `digest` stands for its opcodes or picture. `states` has
# each sample as last seen on the server and, once it is withdrawn, the path that the owner named.
# `tensors` is only a cache, for searches on this machine.
_TABLES = """
CREATE TABLE contents (
    file TEXT PRIMARY KEY,
    id TEXT NOT NULL,
    digest BLOB NOT NULL,
    recorded_at TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%SZ')),
    content BLOB NOT NULL
);
CREATE TABLE tensors (
    file TEXT PRIMARY KEY REFERENCES contents ON DELETE CASCADE,
    codec TEXT NOT NULL,
    tensor BLOB NOT NULL
);
CREATE TABLE red (file TEXT PRIMARY KEY, family TEXT, still_stored INTEGER NOT NULL);
CREATE INDEX contents_id ON contents (id);
CREATE INDEX contents_digest ON contents (digest);
CREATE TABLE paths (
    path BLOB NOT NULL,
    file TEXT NOT NULL REFERENCES contents ON DELETE CASCADE,
    sha256 TEXT,
    stamp TEXT,
    PRIMARY KEY (path, file)
);
CREATE INDEX paths_file ON paths (file);
CREATE TABLE states (id TEXT PRIMARY KEY, state TEXT NOT NULL, withdrawn_as BLOB);
CREATE TABLE withdrawn_digests (digest BLOB PRIMARY KEY, id TEXT NOT NULL);
CREATE TABLE claims (key_check TEXT NOT NULL)
"""
# Version 1 had one sample for all files with the same opcodes, and of a withdrawn one only their
# digest. It had no hash of an apktool folder.
_FROM_VERSION_1 = """
CREATE TEMP TABLE named AS
    SELECT files.*, id, coalesce(file_name(content, sha256), '?' || hex(digest)) AS file
    FROM files JOIN samples USING (digest) ORDER BY files.rowid;
INSERT OR IGNORE INTO contents (file, id, digest, content)
    SELECT file, named.id, digest, content FROM named JOIN samples USING (digest)
    ORDER BY named.rowid;
INSERT OR REPLACE INTO paths SELECT path, file, sha256, stamp FROM named ORDER BY rowid;
INSERT INTO states
    SELECT id, withdrawn_state(id), coalesce(named_as, x'') FROM withdrawn
    WHERE id NOT IN (SELECT id FROM samples);
INSERT OR REPLACE INTO withdrawn_digests
    SELECT digest, id FROM withdrawn WHERE digest NOT NULL
    AND digest NOT IN (SELECT digest FROM samples) ORDER BY rowid;
DROP TABLE files;
DROP TABLE samples;
DROP TABLE withdrawn
"""
# Version 3 has the shared ledger: `shared_paths` came from the account's other machines. One of
# this machine's paths is `unshared` while it is 'due' to be sent, or 'held' back because its sample
# is red or not stored.
_SHARING = """
ALTER TABLE paths ADD COLUMN unshared TEXT DEFAULT 'due';
CREATE INDEX paths_unshared ON paths (unshared) WHERE unshared NOT NULL;
CREATE TABLE shared_paths (
    path BLOB NOT NULL,
    file TEXT NOT NULL,
    id TEXT NOT NULL,
    sha256 TEXT,
    user TEXT,
    PRIMARY KEY (path, file)
);
CREATE INDEX shared_paths_id ON shared_paths (id);
CREATE INDEX shared_paths_file ON shared_paths (file);
CREATE TABLE shared_position (position INTEGER NOT NULL);
INSERT INTO shared_position VALUES (0);
CREATE TABLE turned_red (id TEXT PRIMARY KEY)
"""
_UPGRADES = {0: [_TABLES, _SHARING], 1: [_TABLES, _FROM_VERSION_1, _SHARING], 2: [_SHARING]}
_DROP_TENSOR = "DELETE FROM tensors WHERE file IN (?, '?' || hex(?))"
_LISTED = "SELECT value FROM json_each(?1)"
_OWN_PATHS = "paths JOIN contents USING (file)"
# The server must not hear of a red sample, unless it is one that it may still hold.
_SHARED = "file NOT IN (SELECT file FROM red WHERE NOT still_stored)"


@dataclass(frozen=True)
class LedgerEntry:
    """A file that was read. `sha256` is None for a folder, and `stamp` is the file's state."""

    path: str
    file: str
    digest: bytes
    content: bytes
    sha256: str | None
    stamp: str | None


@dataclass(frozen=True)
class Reference:
    """What is known of a sample here: its id on the server, its `file_name`, or both."""

    id: str | None
    file: str | None

    @classmethod
    def of(cls, sample_id: str | None, file: str) -> Self:
        """Release 0.1.0 had no name for a folder, and a stand-in is no file's."""
        return cls(sample_id, None if file.startswith("?") else file)


def file_name(kind: Kind, sha256: str) -> str:
    """Name a file by its kind and hash, which stay the same on any path, machine or codec."""
    return f"{kind} {sha256}"


def digest_of(sample: Sample) -> bytes:
    """The same code gives the same digest, from any tool."""
    return _digest(sample, *sample.to_stored())


def _digest(sample: Sample, names: list[str], values: NDArray[Any]) -> bytes:
    digest = hashlib.sha256(" ".join([sample.kind, *names, ""]).encode())
    digest.update(np.ascontiguousarray(values).data)
    # Or else all samples without opcodes would pass for copies of each other.
    if isinstance(sample, Opcodes) and not names:
        digest.update(json.dumps(sorted(sample.traits)).encode())
    return digest.digest()


def freeze(sample: Sample) -> tuple[bytes, bytes]:
    """Return a digest and a compact copy."""
    names, values = sample.to_stored()
    about: dict[str, object] = {"kind": sample.kind, "names": names}
    if isinstance(sample, Opcodes):
        about["traits"] = sorted(sample.traits)
        about["runtime"] = [[int(start), int(stop)] for start, stop in sample.runtime]
    content = zstandard.compress(pack({"values": values}, about), level=1)
    return _digest(sample, names, values), content


def thaw(content: bytes) -> Sample:
    arrays, about = _unpacked(content)
    kind = Kind(about["kind"])
    sample = feature_set(kind).sample_type.from_stored(kind, about["names"], arrays["values"])
    if isinstance(sample, Opcodes) and "traits" in about:  # 0.1.0 kept only the opcodes.
        runtime = tuple((start, stop) for start, stop in about["runtime"])
        return replace(sample, traits=frozenset(about["traits"]), runtime=runtime)
    return sample


def _unpacked(content: bytes) -> tuple[Arrays, Any]:
    return unpack(zstandard.decompress(content), "ledger entry")


def absolute(path: str | Path) -> str:
    return "-" if str(path) == "-" else os.path.abspath(path)  # noqa: PTH100  (links keep their names)


class Ledger:
    def __init__(self, file: Path) -> None:
        self._file = file

    def exists(self) -> bool:
        return self._file.exists()

    def reserve(self, entries: Sequence[tuple[str, LedgerEntry]]) -> None:
        """Record samples under their ids before they are sent.

        A kill at any later moment then leaves no stored sample that the ledger cannot name.
        """
        add = (
            "INSERT INTO contents (file, id, digest, content) VALUES (?1, ?2, ?3, ?4) "
            "ON CONFLICT (file) "
            "DO UPDATE SET id = ?2, digest = ?3, content = ?4 WHERE (id, content) != (?2, ?4)"
        )
        with self.transaction() as database:
            database.executemany(add, [(e.file, id_, e.digest, e.content) for id_, e in entries])
            database.executemany(_DROP_TENSOR, [(e.file, e.digest) for _, e in entries])
            paths = [(_stored_path(e.path), e.file, e.sha256, e.stamp) for _, e in entries]
            database.executemany("REPLACE INTO paths VALUES (?, ?, ?, ?, 'due')", paths)

    def without_traits(self, ids: Collection[str]) -> list[str]:
        """Return those of these samples that were recorded before the ledger kept traits."""
        query = "SELECT content FROM contents WHERE id = ? LIMIT 1"
        with self.transaction() as database:
            rows = ((id_, content) for id_ in ids for (content,) in database.execute(query, [id_]))
            return [id_ for id_, content in rows if "traits" not in _unpacked(content)[1]]

    def renew(self, entry: LedgerEntry) -> None:
        """Replace what is kept of a file, if anything is. 0.1.0 knew a folder by its opcodes."""
        update = "UPDATE contents SET digest = ?, content = ? WHERE file IN (?, '?' || hex(?1))"
        self.run(_DROP_TENSOR, entry.file, entry.digest)
        self.run(update, entry.digest, entry.content, entry.file)

    def set_ids(self, ids_by_file: Mapping[str, str]) -> None:
        if ids_by_file:
            with self.transaction() as database:
                update = "UPDATE contents SET id = ?2 WHERE file = ?1"
                database.executemany(update, ids_by_file.items())
                share = "UPDATE paths SET unshared = 'due' WHERE file = ?"
                database.executemany(share, zip(ids_by_file))

    def observe(self, states: Collection[SampleState]) -> None:
        """Note states that the server sent, and drop withdrawn samples, unless they are red."""
        if not states:
            return
        save = (
            "INSERT INTO states VALUES (?1, ?2, NULL) ON CONFLICT (id) "
            "DO UPDATE SET state = ?2, withdrawn_as = CASE WHEN ?3 THEN withdrawn_as END"
        )
        drop = "DELETE FROM contents WHERE id = ? AND file NOT IN (SELECT file FROM red)"
        share = (
            "UPDATE paths INDEXED BY paths_file SET unshared = 'due' "
            "WHERE unshared = 'held' AND file IN (SELECT file FROM contents WHERE id = ?)"
        )
        with self.transaction() as database:
            database.execute("BEGIN IMMEDIATE")
            known, rows, withdrawn, changed = _states(database, [s.id for s in states]), [], [], []
            for state in states:
                old = known.get(state.id)
                new = known[state.id] = state.merged(old) if old else state
                # Version 1 kept no times, so learning the time makes it no other withdrawal.
                is_same_withdrawal = old and old.withdrawn_at in (0, new.withdrawn_at)
                rows.append((new.id, encode(new).decode(), bool(is_same_withdrawal)))
                if not new.is_stored:
                    withdrawn.append([new.id])
                elif new != old:
                    changed.append([new.id])
            database.executemany(save, rows)
            database.executemany(drop, withdrawn)
            database.executemany("DELETE FROM shared_paths WHERE id = ?", withdrawn)
            database.executemany(share, changed)

    def states(self, ids: Collection[str] | None = None) -> dict[str, SampleState]:
        with self.transaction() as database:
            return _states(database, ids)

    def set_withdrawn_as(self, paths_by_id: Mapping[str, str]) -> None:
        rows = [(_stored_path(path) if path else b"", id_) for id_, path in paths_by_id.items()]
        with self.transaction() as database:
            database.executemany("UPDATE states SET withdrawn_as = ? WHERE id = ?", rows)

    def withdrawn_as(self, ids: Collection[str]) -> dict[str, str]:
        """Return the path by which this machine withdrew each of these samples, if it did."""
        query = "SELECT withdrawn_as FROM states WHERE id = ? AND withdrawn_as NOT NULL"
        with self.transaction() as database:
            return {i: os.fsdecode(path) for i in ids for (path,) in database.execute(query, [i])}

    def withdrawn_digests(self) -> dict[bytes, str]:
        """Return the ids that release 0.1.0 withdrew, by the digest of their opcodes."""
        return dict(self.run("SELECT digest, id FROM withdrawn_digests"))

    def claimed_under(self) -> str | None:
        """Return the check value of the key under which the server was told of every file here."""
        return next((check for (check,) in self.run("SELECT * FROM claims")), None)

    def set_claimed_under(self, key_check: str) -> None:
        self.run("REPLACE INTO claims (rowid, key_check) VALUES (1, ?)", key_check)

    def ids(self) -> set[str]:
        """Return the ids of the samples that were sent, or were about to be."""
        return {id_ for (id_,) in self.run(f"SELECT id FROM contents WHERE {_SHARED}")}

    def ids_for(self, files: Collection[str]) -> dict[str, str]:
        """Return the ids under which files were recorded here or, failing that, by colleagues."""
        wanted, found = json.dumps(list(files)), dict[str, str]()
        with self.transaction() as database:
            for table in ("shared_paths", "contents"):
                query = f"SELECT file, id FROM {table} WHERE file IN ({_LISTED})"
                found.update(database.execute(query, [wanted]))
        return found

    def ids_like(self, sample: Sample) -> set[str]:
        """Return the ids of all samples with these opcodes, or this picture."""
        rows = self.run("SELECT id FROM contents WHERE digest = ?", digest_of(sample))
        return {id_ for (id_,) in rows}

    def ids_under(self, path: str | Path) -> set[str]:
        """Return the samples that were uploaded from this path on this machine."""
        return {found.id for _, found in self._under(path, _OWN_PATHS, "paths") if found.id}

    def references(self) -> list[Reference]:
        """Return the samples that the server may be asked about."""
        rows = self.run(f"SELECT id, file FROM contents WHERE {_SHARED} ORDER BY rowid")
        return [Reference.of(*row) for row in rows]

    def recorded(self) -> list[tuple[str, str, str]]:
        """Return the id and name of each file, and when it was recorded, oldest first."""
        return self.run("SELECT id, file, recorded_at FROM contents ORDER BY rowid")

    def elsewhere_under(self, path: str | Path) -> list[tuple[str, Reference]]:
        """Return what other machines uploaded from this path.

        A path is left out where this machine has a file, which may be another one.
        """
        return [
            (found, reference)
            for found, reference in self._under(path, "shared_paths", "shared_paths")
            if found != "-" and not (os.path.lexists(found) or os.path.isfile(path))  # noqa: PTH113
        ]

    def is_own_path(self, path: str | Path) -> bool:
        """Whether this machine has this path, or has uploaded or withdrawn by it."""
        withdrawn = "SELECT 1 FROM states WHERE withdrawn_as = ? LIMIT 1"
        return bool(
            os.path.lexists(path) or self.ids_under(path) or self.run(withdrawn, _stored_path(path))
        )

    def references_under(self, path: str | Path, any_machine: bool) -> list[tuple[str, Reference]]:
        """Return the paths and samples of a file, folder, archive or SHA-256, the latest last.

        Without `any_machine`, a path that this machine has too does not stand for the others'.
        """
        shared = self.elsewhere_under(path)
        if shared and not any_machine and self.is_own_path(path):
            shared = []
        recorded = shared + self._under(path, _OWN_PATHS, "paths")
        if recorded or os.path.lexists(path) or not re.fullmatch("[0-9a-fA-F]{64}", str(path)):
            return recorded
        ids = self.ids_for([file_name(kind, str(path).lower()) for kind in Kind])
        return [(str(path), Reference(id_, file)) for file, id_ in ids.items()]

    def _under(self, path: str | Path, source: str, table: str) -> list[tuple[str, Reference]]:
        exact = _stored_path(path)
        query = f"SELECT path, id, file FROM {source} WHERE path >= ? AND path < ? "
        query += f"ORDER BY {table}.rowid"
        folder, archive = exact.rstrip(os.sep.encode()), exact
        ranges = [(exact, exact + b"\0")] + [
            (stem + bytes([mark]), stem + bytes([mark + 1]))
            for stem, mark in ((folder, ord(os.sep)), (archive, ord("!")))
        ]
        with self.transaction() as database:
            rows = (row for bounds in ranges for row in database.execute(query, bounds))
            return [(os.fsdecode(found), Reference.of(id_, file)) for found, id_, file in rows]

    def files(self, ids: Collection[str]) -> dict[str, list[tuple[str, str | None]]]:
        """Return the path and the SHA-256 of each file of these samples, on any machine."""
        query = (
            f"SELECT path, sha256 FROM {_OWN_PATHS} WHERE id = ?1 "
            "UNION SELECT path, sha256 FROM shared_paths WHERE id = ?1 ORDER BY path"
        )
        with self.transaction() as database:
            return {
                id_: [(os.fsdecode(p), sha256) for p, sha256 in database.execute(query, [id_])]
                for id_ in ids
            }

    def paths(self, ids: Collection[str]) -> dict[str, list[str]]:
        return {id_: [path for path, _ in files] for id_, files in self.files(ids).items()}

    def sample(self, sample_id: str) -> Sample | None:
        rows = self.run("SELECT content FROM contents WHERE id = ? LIMIT 1", sample_id)
        return thaw(rows[0][0]) if rows else None

    def entry(self, file: str) -> LedgerEntry:
        """Return a recorded file, under its latest path."""
        query = (
            "SELECT path, digest, content, sha256, stamp FROM contents JOIN paths USING (file) "
            "WHERE file = ? ORDER BY paths.rowid DESC LIMIT 1"
        )
        [(path, *rest)] = self.run(query, file)
        return LedgerEntry(os.fsdecode(path), file, *rest)

    def tensors(self, ids: Collection[str], codec_id: str) -> dict[str, bytes]:
        query = "SELECT tensor FROM contents JOIN tensors USING (file) WHERE id = ? AND codec = ?"
        with self.transaction() as database:
            return {i: tensor for i in ids for (tensor,) in database.execute(query, [i, codec_id])}

    def keep_tensors(self, tensors: Mapping[str, bytes], codec_id: str) -> None:
        add = "REPLACE INTO tensors SELECT file, ?, ? FROM contents WHERE id = ?"
        with self.transaction() as database:
            database.executemany(add, [(codec_id, tensor, i) for i, tensor in tensors.items()])

    def unchanged(self, path: Path, stamp: str) -> LedgerEntry | None:
        """Return the entry of a file that has not changed since it was read."""
        query = (
            "SELECT file, digest, content, sha256, stamp FROM paths JOIN contents USING (file) "
            "WHERE path = ? AND stamp = ? AND sha256 NOT NULL"
        )
        rows = self.run(query, _stored_path(path), stamp)
        return LedgerEntry(str(path), *rows[0]) if rows else None

    def run(self, statement: str, *parameters: object) -> list[Any]:
        with self.transaction() as database:
            return database.execute(statement, parameters).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """One transaction, on a connection of its own, so any thread or process may call."""
        if not self._file.exists():
            private_folder(self._file.parent)
            self._file.touch(0o600)
        database = sqlite3.connect(self._file, timeout=60, isolation_level="IMMEDIATE")
        try:
            database.executescript("PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON")
            if _version(database) > _VERSION:
                raise ConflictError(f"a newer malkin wrote {self._file}: upgrade this one")
            if _version(database) < _VERSION:
                _upgrade(database)
            with database:
                yield database
        except sqlite3.DatabaseError as error:
            raise MalkinError(f"cannot use the ledger {self._file}: {error}") from error
        finally:
            database.close()


def _stored_path(path: str | Path) -> bytes:
    return os.fsencode(absolute(path))


def _states(database: sqlite3.Connection, ids: Collection[str] | None) -> dict[str, SampleState]:
    query = "SELECT id, state FROM states"
    if ids is None:
        rows = database.execute(query)
    else:
        rows = database.execute(f"{query} WHERE id IN ({_LISTED})", [json.dumps(list(ids))])
    return {id_: read_answer(json.loads(state), SampleState) for id_, state in rows}


def _version(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def _upgrade(database: sqlite3.Connection) -> None:
    """Make the tables, and move an older ledger into them, all or not at all."""
    database.create_function(
        "file_name", 2, lambda content, sha256: sha256 and file_name(thaw(content).kind, sha256)
    )
    database.create_function(
        "withdrawn_state", 1, lambda id_: json.dumps(vars(SampleState(id_, withdrawn_at=0.0)))
    )
    database.execute("PRAGMA temp_store = MEMORY")  # Paths must not spill into a shared folder.
    with database:
        database.execute("BEGIN IMMEDIATE")
        # Another process may have been first.
        scripts = _UPGRADES.get(_version(database), [])
        for statement in (statement for script in scripts for statement in script.split(";")):
            database.execute(statement)
        database.execute(f"PRAGMA user_version = {_VERSION}")
