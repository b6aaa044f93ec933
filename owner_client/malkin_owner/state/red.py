"""The ledger's marks on the files that must never leave this machine.

A mark outlives its sample's withdrawal, so that a later upload of the folder cannot send the file.
"""

import json
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Self

from malkin_core.kinds import Kind
from malkin_core.sample import Sample
from malkin_owner.state.keys import AccountKey
from malkin_owner.state.ledger import Ledger, digest_of, file_name

_MARKS = "SELECT file, id, family, still_stored FROM red LEFT JOIN contents USING (file)"
# Release 0.1.0 stored red samples on the server. Those are red without a mark.
IS_RED = """
    (file IN (SELECT file FROM red)
     OR (SELECT json_extract(state, '$.tlp') FROM states WHERE states.id = contents.id) = 'red')
"""
# A sample that has been stored again since has a path here or in the shared ledger.
_RED_ELSEWHERE = """
    SELECT id FROM turned_red
    WHERE id NOT IN (SELECT id FROM contents) AND id NOT IN (SELECT id FROM shared_paths)
"""


@dataclass(frozen=True)
class RedMark:
    """`id` is None once the sample is withdrawn. If `still_stored`, the server may hold it yet."""

    file: str
    id: str | None
    family: str | None
    still_stored: bool


@dataclass(frozen=True)
class RedMarks:
    ledger: Ledger

    def all(self) -> list[RedMark]:
        return [RedMark(*row) for row in self.ledger.run(_MARKS)]

    def are_none(self) -> bool:
        return not self.ledger.run("SELECT 1 FROM red LIMIT 1")

    def of(self, files: Collection[str]) -> dict[str, RedMark]:
        query = f"{_MARKS} WHERE file IN (SELECT value FROM json_each(?))"
        return {row[0]: RedMark(*row) for row in self.ledger.run(query, json.dumps(list(files)))}

    def save(self, marks: Iterable[RedMark]) -> None:
        rows = [(mark.file, mark.family, mark.still_stored) for mark in marks]
        with self.ledger.transaction() as database:
            database.executemany("REPLACE INTO red VALUES (?, ?, ?)", rows)

    def remove(self, files: Iterable[str]) -> None:
        with self.ledger.transaction() as database:
            database.executemany("DELETE FROM red WHERE file = ?", [[file] for file in files])

    def forget_samples(self, marks: Collection[RedMark]) -> None:
        """Erase these samples from the ledger, all but their marks."""
        files = [[mark.file] for mark in marks]
        with self.ledger.transaction() as database:
            database.executemany("DELETE FROM contents WHERE file = ?", files)
            database.executemany("UPDATE red SET family = NULL WHERE file = ?", files)

    def exist(self) -> bool:
        if not self.ledger.exists():
            return False
        query = f"SELECT 1 FROM red UNION ALL SELECT 1 FROM contents WHERE {IS_RED} LIMIT 1"
        return bool(self.ledger.run(query))

    def cover(self, sample: Sample, sha256: str | None) -> bool:
        """Whether a question about this sample would disclose a red one: its file, or its code."""
        query = f"SELECT 1 FROM contents WHERE digest = ? AND {IS_RED} LIMIT 1"
        is_same_code = self.ledger.run(query, digest_of(sample))
        return bool(is_same_code or (sha256 and self.of(as_any_kind(sha256))))


@dataclass(frozen=True)
class RedGuard:
    """The files that the server must not be asked about: red here, or turned red by colleagues.

    Of the latter this machine knows only the file ids, from the shared ledger.
    """

    marks: RedMarks
    key: AccountKey
    elsewhere: frozenset[str]

    @classmethod
    def if_needed(cls, marks: RedMarks, key: AccountKey) -> Self | None:
        rows = marks.ledger.run(_RED_ELSEWHERE) if marks.ledger.exists() else []
        return cls(marks, key, frozenset(id_ for (id_,) in rows)) if rows or marks.exist() else None

    def covers(self, sample: Sample, sha256: str | None) -> bool:
        return self.marks.cover(sample, None) or self.covers_file(sha256)

    def covers_file(self, sha256: str | None) -> bool:
        files = as_any_kind(sha256) if sha256 else []
        is_red_elsewhere = not self.elsewhere.isdisjoint(map(self.key.file_id, files))
        return is_red_elsewhere or bool(self.marks.of(files))


def as_any_kind(sha256: str) -> list[str]:
    """Return every name of a file. One that is red stays so, however it is read."""
    return [file_name(kind, sha256) for kind in Kind]
