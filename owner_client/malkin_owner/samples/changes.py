"""Find the samples whose verdict is not the one that a cursor last reported.

The server lists the samples that may have changed. Each is compared with what was reported here
or, if nothing was, with its verdict at upload.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from malkin_core.errors import InputError, MalkinError, NotFoundError
from malkin_core.kinds import Kind
from malkin_core.labels.names import name_key
from malkin_core.wire.changes import UNKNOWN, ChangedSample, ChangesPage, Names, name_of
from malkin_core.wire.coding import MAX_BATCH
from malkin_core.wire.samples import LookUp
from malkin_core.wire.states import Tlp
from malkin_core.wire.verdicts import Verdict
from malkin_owner.results import Change, Changes, Result
from malkin_owner.samples import pulling
from malkin_owner.samples.batches import id_batches
from malkin_owner.samples.judging_here import judge_anew
from malkin_owner.samples.tracking import follow_colleagues
from malkin_owner.state.red import RedMark
from malkin_owner.state.reported import AT_UPLOAD, Reported, Seen
from malkin_owner.state.session import OwnerSession

_POLL_SECONDS = 1.0


class _Found(NamedTuple):
    """A changed verdict, with the name of the one before if there was one."""

    id: str
    kind: Kind
    label: str | None
    tlp: Tlp
    verdict: Verdict
    previous: str | None


@dataclass
class Reading:
    """One call's look at the changes. Nothing counts as reported until `save`."""

    session: OwnerSession
    cursor: str
    seen: dict[str, Seen] = field(default_factory=dict)
    waiting: int = 0
    samples: int = 0
    has_followed: bool = False

    def __post_init__(self) -> None:
        if not (self.cursor and self.cursor.isprintable()):
            raise InputError("a cursor's name must be printable text, such as `nightly`")
        self.reported = Reported(self.session.home)
        self.position = self.reported.position(self.cursor)
        self.red = {mark.id: mark for mark in self.session.red.all() if mark.id}

    def run(self, on_change: Callable[[Change], object] | None, wait: bool, local: bool) -> Changes:
        changes: list[Change] = []
        counts: Counter[tuple[str | None, str]] = Counter()

        def tell(found: Iterable[Sequence[_Found]], is_local: bool) -> None:
            for batch in found:
                for change in self._with_files(batch, is_local):
                    (on_change or changes.append)(change)
                    before = None if change.is_first else change.previous or UNKNOWN
                    counts[before, name_of(change.verdict)] += 1

        if not local:
            tell(self._on_server(wait), False)
            if self.red:
                pulling.refresh(self.session)
        tell(map(self._red_changes, id_batches(list(self.red.values()))), True)
        return Changes(changes, dict(counts.most_common()), self.waiting, self.samples)

    def save(self) -> None:
        if self.seen or self.position != self.reported.position(self.cursor):
            self.reported.save(self.cursor, self.position, self.seen)

    def _on_server(self, wait: bool) -> Iterator[list[_Found]]:
        connection, restarted = self.session.connection, False
        while True:
            try:
                page = connection.get("/changes", ChangesPage, after=self.position, limit=MAX_BATCH)
            except NotFoundError as error:
                raise MalkinError("this server keeps no verdicts: have it upgraded") from error
            yield self._compare(page.changes)
            self.position, self.waiting, self.samples = page.position, page.waiting, page.samples
            restarted |= page.restarted
            if not page.more:
                if not (wait and page.waiting):
                    break
                time.sleep(_POLL_SECONDS)
        if restarted:
            # A restored backup may have undone changes that were reported here.
            ids = self.reported.ids(self.cursor) - self.seen.keys() - self.red.keys()
            for part in id_batches(sorted(ids)):
                yield self._compare(
                    connection.post("/changes/lookup", LookUp(part), list[ChangedSample])
                )

    def _compare(self, samples: list[ChangedSample]) -> list[_Found]:
        samples = [sample for sample in samples if sample.id not in self.red]
        saved = self.reported.seen(self.cursor, [sample.id for sample in samples])
        last = {s.id: seen.name for s in samples if (seen := self.seen.get(s.id, saved.get(s.id)))}
        names = {(s.kind, last[s.id]) for s in samples if s.id in last}
        present = present_names(self.session, names)
        found = []
        for one in samples:
            name = name_of(one.verdict)
            previous = present[one.kind, last[one.id]] if one.id in last else one.first
            agrees_at_first = previous is None and name_key(name) == name_key(one.label or UNKNOWN)
            if name not in (previous or UNKNOWN, last.get(one.id)) and not agrees_at_first:
                found.append(_Found(one.id, one.kind, one.label, one.tlp, one.verdict, previous))
            self.seen[one.id] = Seen(name)
        return found

    def _red_changes(self, marks: list[RedMark]) -> list[_Found]:
        """Judge those of these red samples that the portable model here has not judged yet."""
        by_id = {mark.id: mark for mark in marks if mark.id}
        last = self.reported.seen(AT_UPLOAD, by_id) | self.reported.seen(self.cursor, by_id)
        found = []
        for id_, kind, verdict, seen in judge_anew(self.session, by_id, last):
            label, previous = by_id[id_].family, last[id_].name if id_ in last else None
            # As on the server, a first verdict is no news if it is the owner's label or no name.
            expected = [previous] if previous else [UNKNOWN, label or UNKNOWN]
            if name_key(seen.name) not in map(name_key, expected):
                found.append(_Found(id_, kind, label, Tlp.RED, verdict, previous))
            self.seen[id_] = seen
        return found

    def _with_files(self, found: Sequence[_Found], local: bool) -> Iterator[Change]:
        ids = [one.id for one in found]
        files = self.session.ledger.files(ids) if ids else {}
        if not (local or self.has_followed or all(files.values())):
            self.has_followed = True
            if follow_colleagues(self.session):
                files = self.session.ledger.files(ids)
        for one in found:
            yield Change(
                one.id,
                one.kind,
                one.label,
                one.tlp,
                one.verdict,
                previous=None if one.previous == UNKNOWN else one.previous,
                is_first=one.previous is None,
                paths=[path for path, _ in files[one.id]],
                sha256=next((sha256 for _, sha256 in files[one.id] if sha256), None),
                local=local,
            )


def present_names(
    session: OwnerSession, names: set[tuple[Kind, str]]
) -> dict[tuple[Kind, str], str]:
    """Ask the server what verdicts call these families today, after any alias or merge."""
    present = {(kind, name): name for kind, name in names}
    with suppress(NotFoundError):  # An earlier release's server cannot say.
        for kind in {kind for kind, _ in names}:
            for old in id_batches(sorted(name for of_kind, name in names if of_kind is kind)):
                new = session.connection.post("/changes/names", Names(kind, old), list[str])
                present |= {(kind, was): now for was, now in zip(old, new, strict=True)}
    return present


def note_red_verdicts(session: OwnerSession, results: Iterable[Result]) -> None:
    """Keep the verdicts that red samples got when they were recorded. Changes count from these."""
    names = {r.id: name_of(r.verdict) for r in results if r.local and r.id and r.verdict}
    if names:
        reported = Reported(session.home)
        new = names.keys() - reported.seen(AT_UPLOAD, names).keys()
        reported.save(AT_UPLOAD, 0, {id_: Seen(names[id_]) for id_ in new})
