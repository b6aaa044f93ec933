"""Record and send samples. Running an upload again finishes it, and stores nothing twice."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from malkin_core.errors import InputError
from malkin_core.kinds import Kind
from malkin_core.labels.labelling import Paths, as_list, hashes_needed, labelling, list_inputs
from malkin_core.readers import Origin
from malkin_core.wire.coding import MAX_BATCH, plain
from malkin_core.wire.samples import (
    KnownState,
    NewSample,
    Receipt,
    Receipts,
    SampleBatch,
    UploadStatus,
)
from malkin_core.wire.states import DEFAULT_TLP, SampleState, Tlp
from malkin_owner.results import OnResult, Result, UploadOptions
from malkin_owner.samples import keeping
from malkin_owner.samples.batches import batches
from malkin_owner.samples.encoding import Encoder, download_codec
from malkin_owner.samples.preparing import EncodedSample, Preparer, prepare_all
from malkin_owner.samples.tracking import Tracked, Tracker
from malkin_owner.state.ledger import ANY_PATH, LedgerEntry, Reference, absolute, thaw
from malkin_owner.state.red import RedMark, as_any_kind
from malkin_owner.state.session import OwnerSession

_LEFT_OUT = Receipt("", UploadStatus.WITHDRAWN, None, None)
_TURNED_RED = (
    "it was withdrawn because someone in your account marked it red. "
    "To upload it all the same, name it with --tlp amber or --tlp green"
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Planned:
    """A sample that is to be sent: what is known of it, and its item in the request."""

    prepared: EncodedSample
    tracked: Tracked
    id: str
    item: NewSample

    def for_served_model(self, sample_id: str) -> NewSample | None:
        tensor = self.prepared.for_served_model
        return NewSample(sample_id, tensor=tensor) if tensor else None


class Uploader:
    """One upload of files and folders. A dry run makes the same plan, and stops there.

    Red samples are only recorded. An upload with the TLP red does not even connect, unless it has
    to withdraw a sample that was stored before.

    Naming a file loosens its TLP and undoes its withdrawal, which only a person may do. So in an
    `unattended` upload no path counts as named, and a sample that was stored from the same path
    before keeps the label and TLP that it has now. The label `not_a_family` counts as none.
    """

    def __init__(
        self,
        session: OwnerSession,
        paths: Paths,
        options: UploadOptions,
        *,
        dry_run: bool = False,
        unattended: bool = False,
        not_a_family: str | None = None,
    ) -> None:
        # A misspelt `tlp` must not quietly leave samples amber.
        if unknown := options.keys() - UploadOptions.__annotations__.keys():
            raise TypeError(f"an upload has no option {min(unknown)!r}")
        labels, tlp, kind = options.get("labels"), options.get("tlp"), options.get("kind")
        family_of = labelling(options.get("family"), options.get("family_from_dir", False), labels)
        paths = as_list(paths)
        self._session, self._ledger = session, session.ledger
        self._dry_run, self._unattended = dry_run, unattended
        self._given = set() if unattended else {absolute(path) for path in paths}
        self._tlp = None if tlp is None else Tlp(tlp)
        self._withdrawn_digests = self._ledger.withdrawn_digests()

        encoder, older_codecs = None, []
        if self._tlp is not Tlp.RED:
            self._tracker = Tracker(session, dry_run=dry_run)
            encoder, older_codecs = Encoder.fetch(session), self._tracker.key_status.older_codecs
            if encoder.proposals():
                log.warning(
                    "the server's newest codecs send more than you agreed: see `owner agree`"
                )
        for codec_id in older_codecs:
            download_codec(session, codec_id)
        reading = options.get("format"), kind and Kind(kind), hashes_needed(family_of)
        self._preparer = Preparer(self._ledger, encoder, *reading, older_codecs)
        inputs = list_inputs(paths, labels) if paths else []

        def label_of(origin: Origin) -> str | None:
            label = family_of(origin)
            return None if label == not_a_family else label

        self._prepared = prepare_all(self._preparer, inputs, label_of)

    def run(self) -> Iterator[Result]:
        unshared = 0
        for batch in self._plan():
            planned = [step for step in batch if isinstance(step, Planned)]
            results = iter(self._send(planned))
            if (unshared := unshared + len(planned)) >= MAX_BATCH:
                self._tracker.shared.exchange()
                unshared = 0
            yield from (step if isinstance(step, Result) else next(results) for step in batch)
        if unshared:
            self._tracker.shared.exchange()
        keeping.withdraw_still_stored(self._session)

    def run_from_ledger(self, files: Iterable[str]) -> Iterator[Result]:
        """Upload recorded samples, as if their files were named."""

        def prepare(file: str) -> EncodedSample | Result:
            entry = self._ledger.entry(file)
            self._given.add(absolute(entry.path))
            return self._preparer.prepare(entry, Origin(entry.path, {}), thaw(entry.content))

        self._prepared = map(prepare, files)
        return self.run()

    def preview(self, on_result: OnResult | None) -> Iterator[tuple[str, dict[str, Any]] | Result]:
        """Yield what `run` would send, as JSON, and give `on_result` the expected results."""
        new, seen = 0, dict[str, SampleState]()
        for step in chain.from_iterable(self._plan()):
            expected = step if isinstance(step, Result) else self._expected_result(step, seen)
            new += expected.status is UploadStatus.STORED and not expected.local
            if on_result:
                on_result(expected)
            if isinstance(step, Result):
                yield step
                continue
            for item in filter(None, (step.item, step.for_served_model(step.id))):
                yield expected.path, plain(item)
        if new and (account := self._session.account()).samples + new > account.quota:
            log.warning("%d more samples would pass your quota of %d", new, account.quota)

    def _plan(self) -> Iterator[list[Planned | Result]]:
        for batch in batches(self._prepared, _size):
            steps = iter(self._plan_samples([s for s in batch if isinstance(s, EncodedSample)]))
            yield [item if isinstance(item, Result) else next(steps) for item in batch]

    def _plan_samples(self, samples: list[EncodedSample]) -> list[Planned | Result]:
        """Set the red samples apart before the server is asked about any."""
        marks = self._red_marks([sample.entry for sample in samples])
        steps: dict[int, Planned | Result] = {}
        red: list[int] = []
        asked: list[int] = []
        for row, (sample, mark) in enumerate(zip(samples, marks, strict=True)):
            if self._tlp is Tlp.RED or (mark and not self._loosens(sample)):
                if mark and not mark.id and self._tlp is not Tlp.RED and not self._names(sample):
                    steps[row] = self._result(sample, _LEFT_OUT)
                else:
                    red.append(row)
            else:
                asked.append(row)
                if mark and not sample.family:
                    samples[row] = replace(sample, family=mark.family)

        tracked, withdrawn_as = self._track([samples[row].entry for row in asked])
        states = {}
        for row, found in zip(asked, tracked, strict=True):
            # An earlier release, or curl, has stored it as red.
            is_red = found.is_stored and found.state and found.state.tlp is Tlp.RED
            if is_red and not self._loosens(samples[row]):
                red.append(row)
                states[samples[row].entry.file] = found.state
            else:
                steps[row] = self._step(samples[row], found, withdrawn_as)

        kept = keeping.record(self._session, [samples[row] for row in red], states, self._dry_run)
        for row, result in zip(red, kept, strict=True):
            steps[row] = replace(result, tlp_kept=self._tlp not in (None, Tlp.RED))
        return [steps[row] for row in range(len(samples))]

    def _red_marks(self, entries: Sequence[LedgerEntry]) -> list[RedMark | None]:
        """Find each file's mark, under any kind or as 0.1.0 named a folder."""
        if self._session.red.are_none():
            return [None] * len(entries)
        names = [
            [e.file, *as_any_kind(e.file.split()[-1]), f"?{e.digest.hex().upper()}"]
            for e in entries
        ]
        marks = self._session.red.of(list(chain.from_iterable(names)))
        return [next((marks[name] for name in own if name in marks), None) for own in names]

    def _track(self, entries: Sequence[LedgerEntry]) -> tuple[list[Tracked], dict[str, str]]:
        """Look these files up. Also return the paths by which this machine withdrew any."""
        if not entries:
            return [], {}
        ids = self._ledger.ids_for([entry.file for entry in entries])
        tracked = self._tracker.track(
            [
                Reference(ids.get(e.file) or self._withdrawn_digests.get(e.digest), e.file)
                for e in entries
            ]
        )
        withdrawn_as = self._ledger.withdrawn_as(
            {s.known.id for s in tracked if s.known and s.is_last_withdrawal_known}
        )
        self._tracker.catch_up(tracked)
        return tracked, withdrawn_as

    def _names(self, sample: EncodedSample) -> bool:
        return absolute(sample.entry.path) in self._given

    def _loosens(self, sample: EncodedSample) -> bool:
        return self._tlp not in (None, Tlp.RED) and self._names(sample)

    def _step(
        self, prepared: EncodedSample, sample: Tracked, withdrawn_as: dict[str, str]
    ) -> Planned | Result:
        named, state = self._names(prepared), sample.state
        undoes = state.withdrawn_at if state else None
        withdrawn_path = withdrawn_as.get(sample.known.id) if sample.known else None
        if undoes is not None and not (named or self._asks_again(withdrawn_path)):
            return self._result(prepared, _LEFT_OUT)
        if undoes is not None and not self._loosens(prepared) and self._has_turned_red(sample):
            return Result(prepared.entry.path, error=InputError(_TURNED_RED))
        sample_id = sample.id if undoes is None else sample.file_id or sample.id
        tlp = self._tlp
        if state and self._is_unattended_repeat(prepared, sample):
            prepared, tlp = replace(prepared, family=state.family), state.tlp
        item = NewSample(
            sample_id,
            prepared.family,
            tlp,
            tensor=prepared.tensor,
            named=named,
            file_id=None if sample.file_id == sample_id else sample.file_id,
            undoes=undoes,
            known=KnownState.of(state) if state and sample.is_lost else None,
            older_tensors=[] if sample.is_stored else prepared.older_tensors,
        )
        return Planned(prepared, sample, sample_id, item)

    def _is_unattended_repeat(self, prepared: EncodedSample, sample: Tracked) -> bool:
        if not (self._unattended and sample.is_stored):
            return False
        return absolute(prepared.entry.path) in self._ledger.paths([sample.id])[sample.id]

    def _has_turned_red(self, sample: Tracked) -> bool:
        return bool(self._tracker.shared.here.turned_red([sample.id, sample.file_id or sample.id]))

    def _expected_result(self, step: Planned, seen: dict[str, SampleState]) -> Result:
        """Work out what the server would answer. `seen` has this upload's files so far."""
        sample, file, family = step.tracked, step.prepared.entry.file, step.prepared.family
        before = seen.get(file) or (sample.state if sample.is_stored else None)
        after = before or SampleState(step.id, tlp=self._tlp or DEFAULT_TLP)
        after = after.with_family(family, 0) if family else after
        after = after.with_tlp(self._tlp, 0, named=step.item.named) if self._tlp else after
        if not before or (sample.is_lost and file not in seen):
            status = UploadStatus.STORED
        elif (before.family, before.tlp) == (after.family, after.tlp):
            status = UploadStatus.DUPLICATE
        else:
            status = UploadStatus.UPDATED
        seen[file] = after
        return self._result(step.prepared, Receipt(step.id, status, None, after.tlp))

    def _asks_again(self, withdrawn_as: str | None) -> bool:
        """Whether this upload is of the folder that this machine withdrew, or of a part of it."""
        if withdrawn_as is None or withdrawn_as == ANY_PATH:
            return withdrawn_as == ANY_PATH
        return any(Path(asked).is_relative_to(withdrawn_as) for asked in self._given)

    def _send(self, planned: list[Planned]) -> list[Result]:
        if not planned:
            return []
        self._ledger.reserve([(step.id, step.prepared.entry) for step in planned])
        batch = SampleBatch([step.item for step in planned], self._tracker.key.check)
        answer = self._session.connection.post("/samples", batch, Receipts)
        sent = list(zip(planned, answer.receipts, strict=True))
        # The server answers with another id when it has recognised a sample by its tensor.
        self._ledger.set_ids({p.prepared.entry.file: r.id for p, r in sent if r.id != p.id})
        self._session.red.remove(p.prepared.entry.file for p, r in sent if r.tlp)
        self._ledger.observe(answer.states or [])
        # The older codec's tensors are stored too, so that the served model goes on learning.
        second = [p.for_served_model(r.id) for p, r in sent if r.tlp and not r.verdict]
        if items := [item for item in second if item]:
            answer = self._session.connection.post("/samples", SampleBatch(items), Receipts)
            verdicts = {receipt.id: receipt.verdict for receipt in answer.receipts}
            sent = [(p, replace(r, verdict=r.verdict or verdicts.get(r.id))) for p, r in sent]
        return [self._result(step.prepared, receipt) for step, receipt in sent]

    def _result(self, prepared: EncodedSample, receipt: Receipt) -> Result:
        path, status = prepared.entry.path, receipt.status
        if status is UploadStatus.WITHDRAWN:
            return Result(path, status=status, sha256=prepared.entry.sha256, kind=prepared.kind)
        if self._tlp:
            kept = receipt.tlp is not self._tlp
        else:
            kept = status is UploadStatus.STORED and receipt.tlp is Tlp.RED
        return Result(
            path,
            receipt.verdict,
            id=receipt.id,
            status=status,
            label=prepared.family,
            tlp=receipt.tlp,
            tlp_kept=kept,
            sha256=prepared.entry.sha256,
            kind=prepared.kind,
        )


def _size(item: EncodedSample | Result) -> int:
    """Weigh an item for batching. Part of the ledger's copy counts, to bound memory too."""
    if isinstance(item, Result):
        return 0
    return sum(map(len, [item.tensor, *item.older_tensors])) + len(item.entry.content) // 8
