"""List, find, relabel and withdraw an owner's samples: the stored ones, and the red ones here."""

import logging
import os
import re
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from pathlib import Path

from msgspec import UNSET, UnsetType

from malkin_core.errors import ConflictError, InputError, MalkinError, NotFoundError
from malkin_core.kinds import Kind
from malkin_core.labels.labelling import Paths, as_list, list_inputs
from malkin_core.parallel import map_files
from malkin_core.readers import read_input
from malkin_core.sample import ByteImage
from malkin_core.wire.accounts import Scope
from malkin_core.wire.changes import Progress
from malkin_core.wire.filters import SampleFilter
from malkin_core.wire.samples import (
    HeldSample,
    Quarantine,
    Relabelling,
    StoredSample,
    Withdrawal,
    WithdrawalRequest,
    Withdrawn,
)
from malkin_core.wire.states import Tlp
from malkin_owner.results import OwnQuarantine, OwnSample
from malkin_owner.samples.batches import id_batches
from malkin_owner.samples.judging_here import verdict_names
from malkin_owner.samples.tracking import Found, Tracker, follow_colleagues
from malkin_owner.state.ledger import ANY_PATH, Ledger, Reference, absolute, file_name
from malkin_owner.state.red import RedMark, as_any_kind
from malkin_owner.state.reported import Reported
from malkin_owner.state.session import OwnerSession

# A target, a sample that it may stand for, and the file's path if that had to be read.
Wanted = tuple[str, Reference, str | None]
Confirm = Callable[[dict[str, bool]], object]
_ALL = SampleFilter()

log = logging.getLogger(__name__)


def own_samples(
    session: OwnerSession, ids: set[str] | None, chosen: SampleFilter = _ALL
) -> list[OwnSample]:
    """Return the stored and the red samples, or those among `ids`, filtered and oldest first."""
    Tracker(session)  # After an upgrade from 0.1.0, this first tells merged samples apart.
    red = in_ledger(session, ids, red_only=True)
    # A page that starts at a red sample's id would give that id away.
    stored = _on_server(session, ids and ids - {sample.id for sample in red}, chosen)
    paths = session.ledger.paths([sample.id for sample in stored])
    own = [OwnSample(**vars(sample), paths=paths[sample.id]) for sample in stored]
    if held := sum(sample.id in paths for sample in red):
        log.warning("the server holds %d samples that are red here: run `owner sync`", held)
    own += judged_here(session, [sample for sample in red if sample.id not in paths], chosen)
    return sorted(own, key=lambda sample: (sample.uploaded_at, sample.paths))


def _on_server(
    session: OwnerSession, ids: set[str] | None, chosen: SampleFilter
) -> list[StoredSample]:
    query = {name: value for name, value in vars(chosen).items() if value is not None}
    if ids is None:
        pages = session.connection.pages("/samples", StoredSample, all_kinds=True, **query)
    else:
        pages = session.connection.picked("/samples", StoredSample, ids, all_kinds=True, **query)
    try:
        progress = session.connection.get("/changes/progress", Progress)
    except NotFoundError:  # An earlier release's server ignores the filter.
        if chosen.verdict:
            raise MalkinError("this server keeps no verdicts: have it upgraded") from None
        return list(filter(chosen.matches, pages))
    if progress.waiting:
        log.warning(
            "the latest model has still to judge %d of your %d samples: their verdicts are older",
            progress.waiting,
            progress.samples,
        )
    return list(pages)


def judged_here(
    session: OwnerSession, samples: list[OwnSample], chosen: SampleFilter
) -> list[OwnSample]:
    """Give samples of the ledger the portable model's verdicts, and filter them."""
    samples = list(filter(replace(chosen, verdict=None).matches, samples))
    names = verdict_names(session, [sample.id for sample in samples])
    return list(filter(chosen.matches, (replace(s, verdict=names.get(s.id)) for s in samples)))


def in_ledger(
    session: OwnerSession, among: set[str] | None = None, *, red_only: bool = False
) -> list[OwnSample]:
    """Return the red samples and, as last seen, those stored from here. Nothing connects."""
    ledger, marks = session.ledger, {mark.file: mark for mark in session.red.all()}
    if red_only and not marks:
        return []
    rows = [row for row in ledger.recorded() if row[1] in marks or not red_only]
    rows = [row for row in rows if among is None or row[0] in among]
    ids = [id_ for id_, _, _ in rows]
    states, paths, found = ledger.states(ids), ledger.paths(ids), {}
    for id_, file, recorded_at in rows:
        if file in marks:
            family, tlp = marks[file].family, Tlp.RED
        elif state := states.get(id_):
            family, tlp = state.family, state.tlp
        else:
            continue  # The server has never confirmed it.
        unnamed = ledger.sample(id_) if file.startswith("?") else None
        kind = unnamed.kind if unnamed else Kind(file.split()[0])
        found[id_] = OwnSample(id_, kind, family, tlp, True, recorded_at, paths[id_])
    return list(found.values())


def quarantines(session: OwnerSession) -> Iterator[OwnQuarantine]:
    for found in session.connection.get("/quarantine", list[Quarantine]):
        follow_colleagues(session)
        held = session.connection.pages(f"/quarantine/{found.id}/samples", HeldSample)
        yield OwnQuarantine(**vars(found), files=session.ledger.paths([one.id for one in held]))


def find(session: OwnerSession, targets: Paths, local: bool = False) -> list[str]:
    red, wanted, names = _set_red_apart(session, targets, local, any_machine=True)
    ids = {mark.id for mark in red if mark.id}
    if local:
        here = session.ledger.ids()
        matched = {(target, r.id) for target, r, _ in wanted if r.id and r.id in here}
        if unmatched := names - {target for target, _ in matched}:
            raise NotFoundError(
                f"{min(unmatched)} is none of this machine's samples: --local leaves out those "
                "from other machines"
            )
        return sorted(ids | {id_ for _, id_ in matched})
    found = _resolve(Tracker(session), wanted, names) if wanted else {}
    return sorted(ids.union(_stored_ids(found, red)))


def _set_red_apart(
    session: OwnerSession, targets: Paths, local: bool = False, *, any_machine: bool
) -> tuple[list[RedMark], list[Wanted], set[str]]:
    """Return the red samples among the targets, and what the server may be asked about.

    The last part has the targets for which nothing red was found. Unless all are red, or
    `local` is set, colleagues' newest paths count too.
    """
    names, marks = list(dict.fromkeys(map(str, as_list(targets)))), session.red.all()
    by_id, by_file = {m.id: m for m in marks if m.id}, {m.file: m for m in marks}
    red, wanted, unmatched = {}, [], set(names)
    for target in names:
        for reference, path in _references(session.ledger, target, any_machine):
            same_file = as_any_kind(reference.file.split()[-1]) if reference.file else []
            if mark := by_file.get(reference.file or "") or by_id.get(reference.id or ""):
                red[mark.file] = mark
                unmatched.discard(target)
            elif reference.id or by_file.keys().isdisjoint(same_file):
                wanted.append((target, reference, path))
    if (
        (wanted or unmatched)
        and session.home.has_joined
        and not local
        and follow_colleagues(session)
    ):
        return _set_red_apart(session, names, local=True, any_machine=any_machine)
    if not any_machine:
        ids = {r.id for _, r, _ in wanted if r.id} | {mark.id for mark in red.values() if mark.id}
        _tell_of_other_machines(session.ledger, names, ids)
    if not (wanted and session.home.has_joined):
        _refuse_unmatched(unmatched)
    return list(red.values()), wanted if session.home.has_joined else [], unmatched


def _tell_of_other_machines(ledger: Ledger, targets: list[str], meant: set[str]) -> None:
    """Say which samples were left out because they came from the same path on another machine."""
    for target in targets:
        if others := {found.id for _, found in ledger.elsewhere_under(target)} - meant:
            message = (
                f"{len(others)} of the samples that `owner list` shows under {target} came from "
                "another machine: add --any-machine to include them"
            )
            if not meant:
                raise NotFoundError(message)
            log.warning("%s", message)


def _refuse_unmatched(targets: Collection[str]) -> None:
    if targets:
        raise NotFoundError(
            f"nothing was uploaded from {min(targets)}, nor is it the whole id of a "
            "sample of yours: see `owner list`"
        )


def _resolve(tracker: Tracker, wanted: list[Wanted], names: set[str]) -> Found:
    """Find stored and withdrawn samples: by id, by where they came from, or by a file's content."""
    tracked = tracker.track([reference for _, reference, _ in wanted])
    found: Found = {}
    unmatched_targets, unmatched_files = set(names), {path for _, _, path in wanted if path}
    for (target, reference, path), sample in zip(wanted, tracked, strict=True):
        if sample.state or (reference.id and reference.file):
            found[sample.id] = sample, target
            unmatched_targets.discard(target)
            unmatched_files.discard(path or "")
    _refuse_unmatched(unmatched_targets)
    if unmatched_files:
        count, example = len(unmatched_files), min(unmatched_files)
        log.warning("no stored sample is known for %d of the files, such as %r", count, example)
    return found


def _references(
    ledger: Ledger, target: str, any_machine: bool
) -> Iterator[tuple[Reference, str | None]]:
    """Yield what a target may stand for, with the path of each file that had to be read."""
    if not target:
        raise InputError("an empty path would stand for the whole current folder")
    exists = target != "-" and os.path.lexists(target)
    if not exists and re.fullmatch("[0-9a-f]{32}", target):
        yield Reference(target, None), None
    recorded = ledger.references_under(target, any_machine)
    at_target = dict.fromkeys(r.id or "" for path, r in recorded if path == absolute(target))
    if len(at_target) > 1:
        raise InputError(
            f"different samples were uploaded as {target}: name those that you mean by "
            f"id. The latest is last: {' '.join(at_target)}"
        )
    yield from ((reference, None) for _, reference in recorded)
    # The others may be copies, or another machine's uploads, or the ledger may have been lost.
    paths = {path for path, _ in recorded}
    others = [p for p in list_inputs(target) if absolute(p) not in paths] if exists else []
    files = [
        (path, file_name(kind, sha256))
        for path, sha256 in map_files(_content_hashes, others, lambda path, _: (path, ""))
        if absolute(path) not in paths
        for kind in Kind
    ]
    ids = ledger.ids_for([file for _, file in files])
    yield from ((Reference(ids.get(file), file), path) for path, file in files)


def _content_hashes(path: Path) -> list[tuple[str, str]]:
    readings = list(read_input(path, digest=True))
    if not all(reading.sha256 for reading in readings):  # It may have been stored as a picture.
        readings += read_input(path, kind=ByteImage.kind, digest=True)
    return [(reading.path, reading.sha256) for reading in readings if reading.sha256]


def _stored_ids(found: Found, red: Collection[RedMark]) -> list[str]:
    stored = sorted(id_ for id_, (sample, _) in found.items() if sample.is_stored)
    if (found or red) and not (stored or any(mark.id for mark in red)):
        raise NotFoundError("none of these is stored any more: see `owner list --withdrawn`")
    return stored


def change(
    session: OwnerSession,
    targets: Paths,
    family: str | UnsetType | None,
    tlp: Tlp | None,
    any_machine: bool,
) -> int:
    """Set the family, unless it is UNSET, and any `tlp`. Return how many samples there were."""
    # Only these commands need the code that uploads.
    from malkin_owner.samples import keeping
    from malkin_owner.samples.uploading import Uploader

    red, wanted, names = _set_red_apart(session, targets, any_machine=any_machine)
    tlp, found = tlp and Tlp(tlp), {}
    if wanted:
        found = _resolve(tracker := Tracker(session), wanted, names)
    ids = _stored_ids(found, red)
    if tlp is Tlp.RED and ids:
        keeping.bring_home(session, tracker, [found[id_][0] for id_ in ids])
    elif found:
        if lost := sum(sample.is_lost for sample, _ in found.values()):
            raise ConflictError(
                f"the server has lost {lost} of these samples: run `owner sync` first"
            )
        tracker.catch_up(sample for sample, _ in found.values())
        for part in id_batches(ids):
            tracker.connection.tell("PATCH", "/samples", Relabelling(part, family, tlp))
            tracker.refresh(part)

    red = [mark for mark in red if mark.id]
    if family is not UNSET:
        turned = [mark for mark in session.red.all() if mark.id in found]
        session.red.save(replace(mark, family=family) for mark in red + turned)
    if tlp is Tlp.RED:
        keeping.withdraw_still_stored(session)
    elif tlp and red:
        results = Uploader(session, [], {"tlp": tlp}).run_from_ledger(mark.file for mark in red)
        if failed := [result for result in results if result.error]:
            assert failed[0].error
            raise type(failed[0].error)(
                f"{len(failed)} samples stay red, such as {failed[0].path}: {failed[0].error}"
            )
    return len(ids) + len(red)


def withdraw(
    session: OwnerSession, targets: Paths, wait: bool, confirm: Confirm | None, any_machine: bool
) -> list[str]:
    from malkin_owner.samples import keeping

    red, wanted, names = _set_red_apart(session, targets, any_machine=any_machine)
    kept = [mark.id for mark in red if mark.id]
    found: Found = {}
    if wanted:
        found = _resolve(tracker := Tracker(session), wanted, names)
    if confirm:
        confirm({i: sample.is_held for i, (sample, _) in found.items()} | dict.fromkeys(kept, True))
    erased = tracker.erase(found) if found else []
    keeping.withdraw_still_stored(session)
    session.red.forget_samples(red)
    Reported(session.home).forget([*found, *kept])
    if wait and session.home.has_joined:
        _wait_until_complete(Tracker(session), found)
    return erased + kept


def withdraw_all(session: OwnerSession, wait: bool) -> int:
    # The server would refuse only the last step, after those by id had erased nearly everything.
    session.account().scope.require(Scope.MANAGE)
    tracker = Tracker(session)
    ids = {state.id for state in tracker.all_held() if state.is_stored}
    ids |= tracker.ledger.ids() | {s.id for s in tracker.ledger.states().values() if s.is_stored}
    tracked = tracker.track([Reference(id_, None) for id_ in ids])
    erased = tracker.erase({sample.id: (sample, ANY_PATH) for sample in tracked})
    session.red.forget_samples(red := session.red.all())
    Reported(session.home).forget(None)
    count = len({*erased, *(mark.id for mark in red if mark.id)})
    stored_meanwhile = tracker.connection.post("/withdrawals", WithdrawalRequest("all"), Withdrawn)
    if wait:
        _wait_until_complete(tracker, None)
    return count + stored_meanwhile.withdrawn


def _wait_until_complete(tracker: Tracker, ids: Collection[str] | None) -> None:
    """Wait for every withdrawal of the account, and check that these, or all, are still gone."""
    while not all(
        one.completed_at
        for one in tracker.connection.pages("/withdrawals", Withdrawal, all_kinds=True)
    ):
        time.sleep(1)
    held = tracker.all_held() if ids is None else tracker.refresh(ids).values()
    if again := len({state.id for state in held if state.is_stored}):
        raise ConflictError(f"{again} samples were uploaded again meanwhile: see `owner list`")
