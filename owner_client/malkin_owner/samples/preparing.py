"""Read, encode and label the files of an upload, on every core.

Each of those processes imports this module, so it loads no HTTP client.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

from malkin_core.errors import InputError, MalkinError, NotAgreedError
from malkin_core.kinds import Kind
from malkin_core.labels.labelling import FamilyOf
from malkin_core.labels.names import name_key
from malkin_core.parallel import map_files
from malkin_core.readers import Origin, read_input
from malkin_core.sample import Sample
from malkin_owner.results import Result
from malkin_owner.samples.encoding import Encoder
from malkin_owner.state.ledger import Ledger, LedgerEntry, file_name, freeze, thaw

# A smaller file is read again sooner than it is looked up.
_RESUMED_BYTES = 2 << 20

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EncodedSample:
    """A sample that has been read and encoded.

    `for_served_model` is a second tensor, needed while the served model reads an older codec.
    By `older_tensors` the server can recognise a sample that it holds without a file id.
    """

    entry: LedgerEntry
    origin: Origin
    kind: Kind
    tensor: bytes
    for_served_model: bytes | None
    older_tensors: list[bytes]
    family: str | None = None


@dataclass(frozen=True)
class Preparer:
    """Reads and encodes a file: the part of an upload that runs on every core.

    An upload that sends nothing has no `encoder`, and its tensors are empty.
    """

    ledger: Ledger
    encoder: Encoder | None
    format: str | None
    kind: Kind | None
    hashes: frozenset[str]
    older_codecs: Sequence[str]

    def __call__(self, path: Path) -> Iterator[EncodedSample | Result]:
        stamp = self._stamp(path)
        # The ledger knows a file's SHA-256, and no other hash that a table may list.
        if stamp and self.hashes <= {"sha256"} and (entry := self.ledger.unchanged(path, stamp)):
            origin = Origin(entry.path, {"sha256": entry.sha256} if entry.sha256 else {})
            yield self.prepare(entry, origin, thaw(entry.content))
            return
        for reading in read_input(
            path, format=self.format, kind=self.kind, digest=True, hashes=self.hashes
        ):
            if isinstance(reading.sample, InputError):
                yield Result(reading.path, error=reading.sample)
            else:
                sha256 = reading.origin.hashes.get("sha256")
                assert reading.sha256
                file = file_name(reading.sample.kind, reading.sha256)
                entry = LedgerEntry(reading.path, file, *freeze(reading.sample), sha256, stamp)
                yield self.prepare(entry, reading.origin, reading.sample)

    def prepare(self, entry: LedgerEntry, origin: Origin, sample: Sample) -> EncodedSample | Result:
        if self.encoder is None:
            return EncodedSample(entry, origin, sample.kind, b"", None, [])
        try:
            tensor = self.encoder.for_upload(sample)
        except MalkinError as error:
            return Result(entry.path, error=error)
        serving, for_served_model = self.encoder.codecs[sample.kind].serving, None
        if serving not in (None, self.encoder.upload_codec(sample.kind).id):
            with suppress(InputError, NotAgreedError):
                for_served_model = self.encoder.for_verdict(sample)
        older = []
        for codec in map(self.encoder.codec, self.older_codecs):
            if codec.kind is sample.kind and self.encoder.is_agreed(codec):
                with suppress(InputError):  # Then that codec cannot hold this sample either.
                    older.append(self.encoder.encode(sample, codec))
        return EncodedSample(entry, origin, sample.kind, tensor, for_served_model, older)

    def _stamp(self, path: Path) -> str | None:
        """Describe a large file and how it is read, to tell later whether either has changed."""
        with suppress(OSError):
            if path.is_file() and (s := path.stat()).st_size >= _RESUMED_BYTES:
                file = f"{s.st_ino} {s.st_size} {s.st_mtime_ns} {s.st_ctime_ns}"
                return f"{file} {self.format} {self.kind} {version('malkin')} with traits"
        return None


def prepare_all(
    preparer: Preparer, inputs: list[Path], family_of: FamilyOf
) -> Iterator[EncodedSample | Result]:
    """Yield each sample that is ready to send, or a `Result` that says why it is not sent."""
    first_labels: dict[str, str] = {}
    for item in map_files(preparer, inputs, lambda path, error: Result(path, error=error)):
        if isinstance(item, Result):
            yield item
            continue
        path = item.entry.path
        try:
            family = family_of(item.origin)
        except InputError as error:
            yield Result(path, error=error)
            continue
        first = first_labels.setdefault(item.entry.file, family) if family else None
        if family and first and first != family and name_key(first) != name_key(family):
            log.warning("%r is not labelled %r: a copy of it is labelled %r", path, family, first)
            family = first
        yield replace(item, family=family)
