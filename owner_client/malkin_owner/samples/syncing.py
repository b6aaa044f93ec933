"""Bring the server up to date from the ledger, after a change of codec or a restored backup."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from malkin_core.errors import InputError, NotAgreedError
from malkin_core.kinds import Kind
from malkin_core.sample import Opcodes, Sample
from malkin_core.spelling.arm import canonical_arm
from malkin_core.wire.samples import (
    KnownState,
    NewSample,
    Receipts,
    SampleBatch,
    StoredSample,
    UploadStatus,
)
from malkin_core.wire.states import Tlp
from malkin_owner.results import SyncReport
from malkin_owner.samples import keeping, pulling
from malkin_owner.samples.batches import batches
from malkin_owner.samples.encoding import Encoder
from malkin_owner.samples.rereading import reread
from malkin_owner.samples.tracking import Tracked, Tracker
from malkin_owner.state.agreement import bounds_of
from malkin_owner.state.ledger import Reference
from malkin_owner.state.session import OwnerSession


def sync(session: OwnerSession, bring_home: Callable[[int], bool]) -> SyncReport:
    """`bring_home` is given the number of red samples on the server that this ledger could keep."""
    tracker, encoder = Tracker(session), Encoder.fetch(session)
    held = {id_ for s in tracker.all_held() if s.is_stored for id_ in (s.id, s.file_id) if id_}
    brought_home = keeping.withdraw_copies(session, tracker, held)
    samples = _track_all(tracker)
    # A backup from before the upgrade has lost which file each sample is.
    if unclaimed := {
        s.id for s in samples if s.file_id and s.held and s.is_held and s.held.file_id != s.file_id
    }:
        _claim(tracker, unclaimed)
        samples = _track_all(tracker)
    redone = Counter(change for sample in samples for change in _undone_changes(sample))
    tracker.catch_up(samples)
    if any(sample.needs_redoing for sample in samples):
        samples = _track_all(tracker)

    failed: dict[str, str] = {}
    here = tracker.ledger.ids()
    red = [
        s for s in samples if s.id in here and s.is_stored and s.state and s.state.tlp is Tlp.RED
    ]
    red_held = sum(sample.is_held for sample in red)
    # One that the server has lost is never sent again.
    going = red if red_held and bring_home(red_held) else [s for s in red if s.is_lost]
    keeping.bring_home(session, tracker, going)
    gone = {sample.id for sample in going}
    lost = [sample for sample in samples if sample.is_lost and sample.id not in gone]
    restorable = [(s.id, KnownState.of(s.state)) for s in lost if s.state and s.id in here]
    stored = list(session.connection.pages("/samples", StoredSample, all_kinds=True))
    stale = [sample for sample in stored if not sample.synced and sample.tlp is not Tlp.RED]
    codecs = {kind: encoder.current_codec(kind) for kind in {sample.kind for sample in stale}}
    sendable = [sample for sample in stale if encoder.is_agreed(codecs[sample.kind])]
    with_traits = [s.id for s in sendable if codecs[s.kind].features.traits_view is not None]
    failed |= reread(tracker.ledger, with_traits)
    synced = _send(tracker, encoder, [(s.id, None) for s in sendable if s.id not in failed], failed)
    if stored_again := _send(tracker, encoder, restorable, failed):
        _claim(tracker, {sample_id for sample_id, _ in restorable})
    tracker.shared.here.offer_again()
    tracker.shared.exchange()
    pulling.refresh(session)
    # Last, so that all else is done even for an owner who never agrees.
    for kind, codec in codecs.items():
        encoder.agreement.check(kind, bounds_of(codec))
    uploaders = {id_: tracker.shared.here.uploader(id_) for id_ in failed if id_ not in here}
    return SyncReport(
        synced=synced,
        already_current=sum(sample.synced for sample in stored),
        failed=failed,
        stored_again=stored_again,
        withdrawn_again=redone["withdrawal"],
        tlp_restored=redone["tlp"],
        labels_restored=redone["family"],
        lost_elsewhere=len(lost) - len(restorable),
        brought_home=brought_home + len(going),
        red_on_server=sum(sample.tlp is Tlp.RED for sample in stored),
        uploaded_by={id_: found[0] for id_, found in uploaders.items() if found},
    )


def _claim(tracker: Tracker, ids: set[str]) -> None:
    if tracker.key_status.matches:
        tracker.claim([r for r in tracker.ledger.references() if r.id in ids])


def _track_all(tracker: Tracker) -> list[Tracked]:
    """Track each sample that the ledger or the server knows of, once."""
    references = tracker.ledger.references()
    found = tracker.track(references)
    # Another machine may have withdrawn a file and stored it again, under its file id.
    moved = zip(references, found, strict=True)
    tracker.ledger.set_ids({r.file: s.id for r, s in moved if r.file and r.id != s.id})
    ids = tracker.ledger.states().keys() | {state.id for state in tracker.all_held()}
    others = tracker.track([Reference(id_, None) for id_ in ids - {s.id for s in found}])
    return list({sample.id: sample for sample in (*others, *found)}.values())


def _undone_changes(sample: Tracked) -> list[str]:
    """Name the changes to a sample that the ledger knows of and the server has lost."""
    if not sample.is_held:
        return []
    if not sample.is_stored:
        return ["withdrawal"]
    marks = "family", "tlp"
    return [name for name in marks if getattr(sample.state, name) != getattr(sample.held, name)]


def _send(
    tracker: Tracker,
    encoder: Encoder,
    samples: Iterable[tuple[str, KnownState | None]],
    failed: dict[str, str],
) -> int:
    """Encode samples from the ledger and send them, each with its state if the server lost it."""

    def items() -> Iterator[NewSample]:
        for sample_id, known in samples:
            try:
                if (sample := tracker.ledger.sample(sample_id)) is None:
                    raise InputError(_where_to_sync(tracker, sample_id))
                if encoder.upload_codec(sample.kind).version > 1:
                    sample = _respelled(sample)
                tensor = encoder.for_upload(sample)
            except (InputError, NotAgreedError) as error:
                failed[sample_id] = str(error)
            else:
                yield NewSample(sample_id, tensor=tensor, known=known)

    count = 0
    for batch in batches(items(), lambda item: len(item.tensor)):
        receipts = tracker.connection.post("/samples", SampleBatch(batch), Receipts).receipts
        count += sum(receipt.status is not UploadStatus.WITHDRAWN for receipt in receipts)
    return count


def _where_to_sync(tracker: Tracker, sample_id: str) -> str:
    if (uploader := tracker.shared.here.uploader(sample_id)) is None:
        return "it is not in this ledger: sync where it was uploaded"
    user, path = uploader
    return (
        f"its opcodes are only on the machine where {user} uploaded {path}: "
        "run `owner sync` there, or upload the same file here"
    )


def _respelled(sample: Sample) -> Sample:
    """Fold the ARM aliases that 0.1.0 kept, as far as their names tell without operands."""
    if isinstance(sample, Opcodes) and sample.kind is Kind.ARM:
        return replace(sample, names=tuple(canonical_arm(name) or name for name in sample.names))
    return sample
