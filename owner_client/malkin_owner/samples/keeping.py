"""Keep red samples at home: record them, and withdraw what the server holds of them."""

import logging
import secrets
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from malkin_core.errors import UnavailableError
from malkin_core.wire.samples import UploadStatus
from malkin_core.wire.states import SampleState, Tlp
from malkin_owner.results import Result
from malkin_owner.samples.preparing import EncodedSample
from malkin_owner.samples.tracking import Tracked, Tracker
from malkin_owner.state.ledger import NO_PATH, Reference, thaw
from malkin_owner.state.red import RedMark
from malkin_owner.state.session import OwnerSession

log = logging.getLogger(__name__)


def record(
    session: OwnerSession,
    samples: Sequence[EncodedSample],
    states: Mapping[str, SampleState | None],
    dry_run: bool,
) -> list[Result]:
    """Mark samples red in the ledger, and judge them here. Nothing connects.

    `states` has, by file, what the server has just said of any of them.
    """
    if not samples:
        return []
    ledger, files = session.ledger, [sample.entry.file for sample in samples]
    marks, recorded = session.red.of(files), ledger.ids_for(files)
    ids = {file: recorded.get(file) or _new_id(session, file) for file in files}
    known = ledger.states(ids.values())
    results = []
    for sample, file in zip(samples, files, strict=True):
        state = states.get(file) or known.get(ids[file])
        state = state if state and state.is_stored else None
        old = marks.get(file)
        was_red = bool(old.id if old else state and state.tlp is Tlp.RED)
        # A ledger of 0.1.0 has no states, but all that it records was stored.
        is_stored = bool(state or (old.still_stored if old else file in recorded))
        had = old.family if old else state.family if state else None
        marks[file] = RedMark(file, ids[file], sample.family or had, is_stored)
        if was_red and marks[file].family == had:
            status = UploadStatus.DUPLICATE
        else:
            status = UploadStatus.UPDATED if was_red or is_stored else UploadStatus.STORED
        verdict = None if dry_run else session.models.verdict_if_any(thaw(sample.entry.content))
        results.append(
            Result(
                sample.entry.path,
                verdict,
                id=ids[file],
                status=status,
                label=sample.family,
                tlp=Tlp.RED,
                sha256=sample.entry.sha256,
                kind=sample.kind,
                local=True,
            )
        )
    if not dry_run:
        session.red.save(marks.values())  # First: after a kill, nothing is here without its mark.
        ledger.reserve([(ids[sample.entry.file], sample.entry) for sample in samples])
    return results


def _new_id(session: OwnerSession, file: str) -> str:
    """A machine that has never joined has no account key."""
    return session.key.file_id(file) if session.home.has_joined else secrets.token_hex(16)


def withdraw_still_stored(session: OwnerSession) -> None:
    """Withdraw the red samples that were stored before. Only if there are any does this connect."""
    if count := sum(mark.still_stored for mark in session.red.all()):
        try:
            withdraw_copies(session, Tracker(session))
        except UnavailableError as error:
            raise UnavailableError(
                f"all is marked red here, but the server still holds {count} of your red samples: "
                f"run `owner sync` to withdraw them ({error})"
            ) from error


def withdraw_copies(session: OwnerSession, tracker: Tracker, held: Collection[str] = ()) -> int:
    """Withdraw the red samples that were stored from here, or are among the `held` ids.

    The server hears of no other red sample. Return how many it held.
    """
    marks = [
        mark
        for mark in session.red.all()
        if mark.still_stored or mark.id in held or tracker.key.file_id(mark.file) in held
    ]
    tracked = tracker.track([Reference.of(mark.id, mark.file) for mark in marks])
    pairs = list(zip(marks, tracked, strict=True))
    session.red.save(
        replace(mark, family=mark.family or sample.state.family, still_stored=True)
        for mark, sample in pairs
        if sample.state and mark.id
    )
    erased = tracker.erase({sample.id: (sample, NO_PATH) for sample in tracked})
    done = session.red.of([mark.file for mark in marks]).values()
    session.red.save(replace(mark, still_stored=False) for mark in done)
    return len(erased)


def bring_home(session: OwnerSession, tracker: Tracker, samples: Iterable[Tracked]) -> None:
    """Turn stored samples red: keep the ledger's copies, and withdraw them from the server."""
    by_id = {sample.id: sample for sample in samples}
    marks = list(_marks_for(session, by_id))
    session.red.save(marks)
    tracker.erase({id_: (sample, NO_PATH) for id_, sample in by_id.items()})
    session.red.save(replace(mark, still_stored=False) for mark in marks)
    if missing := len(by_id.keys() - {mark.id for mark in marks}):
        log.warning(
            "%d of these were withdrawn, but are not in this ledger: to keep them here, upload "
            "their files with --tlp red",
            missing,
        )


def _marks_for(session: OwnerSession, samples: Mapping[str, Tracked]) -> Iterator[RedMark]:
    by_file_id = {s.state.file_id: s for s in samples.values() if s.state and s.state.file_id}
    for sample_id, file, _ in session.ledger.recorded():
        if sample := samples.get(sample_id) or by_file_id.get(session.key.file_id(file)):
            yield RedMark(file, sample.id, sample.state.family if sample.state else None, True)
