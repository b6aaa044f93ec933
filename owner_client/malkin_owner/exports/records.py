"""What every format is made from: a record for each file of each stored sample."""

import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import PurePath

from malkin_core.errors import InputError, NoModelError, NotAgreedError
from malkin_core.labels.names import clean_family, is_benign
from malkin_core.wire.states import Tlp
from malkin_core.wire.verdicts import StoredVerdict, Verdict
from malkin_owner.results import OwnSample
from malkin_owner.samples import classifying
from malkin_owner.samples.batches import batches
from malkin_owner.samples.encoding import Encoder
from malkin_owner.state.session import OwnerSession

_NAMESPACE = uuid.UUID("6f0c1b0e-5d5b-4c53-9a51-3e8f6d2a7c14")


@dataclass(frozen=True)
class Record:
    """One file of a stored sample. Uploaded from elsewhere, it has no `path` or `sha256`."""

    sample: OwnSample
    path: str | None
    sha256: str | None
    verdict: Verdict | None

    @property
    def file_name(self) -> str | None:
        """The name without its folders, which would tell others about the owner's machines."""
        return None if self.path in (None, "-") else PurePath(self.path or "").name

    @property
    def tlp(self) -> Tlp:
        return self.sample.tlp

    @property
    def label(self) -> str | None:
        """The family, unless an older server holds a hash or a word for none in its place."""
        return clean_family(self.sample.family)

    @property
    def file_key(self) -> str:
        """What the samples of one file have in common. It may be stored as several kinds."""
        return self.sha256 or self.sample.id


@dataclass(frozen=True)
class Export:
    owner: str
    time: datetime
    records: list[Record]

    def is_labelled_benign(self, record: Record) -> bool:
        """Whether any sample of this file is labelled benign. Then none is called malware."""
        return record.file_key in self._benign_files

    @cached_property
    def _benign_files(self) -> set[str]:
        return {record.file_key for record in self.records if is_benign(record.label)}


def gather(session: OwnerSession, samples: list[OwnSample], local: bool) -> Export:
    """With `local`, every verdict is the portable model's. Those on red samples always are."""
    ids = {sample.id for sample in samples}
    red = {sample.id for sample in samples if sample.tlp is Tlp.RED}
    kept = ids if local else ids & {mark.id for mark in session.red.all() if mark.id}
    verdicts: dict[str, Verdict | None] = {}
    if ids - kept:
        verdicts |= _verdicts(session, ids - kept, red)
    for sample_id in kept:
        if found := session.ledger.sample(sample_id):
            verdicts[sample_id] = session.models.verdict_if_any(found)
    files = session.ledger.files([sample.id for sample in samples])
    records = []
    for sample in samples:
        verdict = verdicts.get(sample.id)
        known = [Record(sample, _as_text(path), sha, verdict) for path, sha in files[sample.id]]
        records += known or [Record(sample, None, None, verdict)]
    owner = session.credentials.name if session.home.has_joined else "owner"
    return Export(owner, datetime.now(UTC), records)


def stable_uuid(*parts: object) -> str:
    """Return an id that is the same in every export, so that importing again only updates."""
    return str(uuid.uuid5(_NAMESPACE, " ".join(map(str, parts))))


def _as_text(path: str) -> str:
    """Return the path as UTF-8, which every format must be and a file name need not."""
    return path.encode(errors="surrogateescape").decode(errors="backslashreplace")


def _verdicts(session: OwnerSession, ids: set[str], red: set[str]) -> dict[str, Verdict]:
    stored = session.connection.picked("/verdicts", StoredVerdict, ids)
    found = {one.id: one.verdict for one in stored if one.verdict}
    encoder = Encoder.fetch(session)

    def unjudged() -> Iterator[tuple[str, bytes]]:
        """Encode from the ledger what the model cannot read as stored, during a codec change."""
        for sample_id in ids - found.keys() - red:
            with suppress(InputError, NoModelError, NotAgreedError):
                if sample := session.ledger.sample(sample_id):
                    yield sample_id, encoder.encode(sample, encoder.serving_codec(sample.kind))

    if any(used.serving for used in encoder.codecs.values()):
        for batch in batches(unjudged(), lambda item: len(item[1])):
            sample_ids, tensors = zip(*batch, strict=True)
            judged = classifying.verdicts(session.connection, tensors)
            found.update(zip(sample_ids, judged, strict=True))
    return found
