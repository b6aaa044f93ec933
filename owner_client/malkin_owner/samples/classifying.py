"""Get verdicts: from the server, which stores nothing, or from the portable models here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Self

from malkin_core.errors import InputError, MalkinError, NoModelError, StaleCodecError
from malkin_core.kinds import Kind
from malkin_core.parallel import map_files
from malkin_core.readers import read_input
from malkin_core.sample import Sample
from malkin_core.wire.verdicts import TensorBatch, Verdict, Verdicts
from malkin_owner.results import Result
from malkin_owner.samples.batches import batches
from malkin_owner.samples.encoding import Encoder
from malkin_owner.samples.saved import saved_tensor
from malkin_owner.state.models import PortableModels
from malkin_owner.state.red import RedGuard
from malkin_owner.state.session import OwnerSession

if TYPE_CHECKING:
    from malkin_core.transport import Connection


@dataclass(frozen=True)
class Router:
    """Decides which samples the server may be asked about. Other processes can be handed one.

    Without an `encoder` that is none. `red` is None if no file is known to be red.
    """

    models: PortableModels
    encoder: Encoder | None
    red: RedGuard | None

    @classmethod
    def open(cls, session: OwnerSession, local: bool) -> Self:
        if local:
            return cls(session.models, None, None)
        red = RedGuard.if_needed(session.red, session.key)
        return cls(session.models, Encoder.fetch(session), red)

    def encoder_for(self, sample: Sample, sha256: str | None) -> Encoder | None:
        """Return the server's encoder, or None if the sample must stay here."""
        return None if self.red and self.red.covers(sample, sha256) else self.encoder

    def for_verdict(self, sample: Sample, sha256: str | None) -> tuple[bytes, bool]:
        """Return the sample's tensor, and whether it is to be judged here."""
        if encoder := self.encoder_for(sample, sha256):
            return encoder.for_verdict(sample), False
        try:
            return self.models.encode(sample), True
        except NoModelError as error:
            if self.encoder:
                raise NoModelError(f"it is red, so the server is not asked, and {error}") from None
            raise

    def kind_of_saved(self, tensor: bytes) -> Kind:
        return (self.encoder or self.models).kind_of_saved(tensor)


def verdicts(connection: "Connection", tensors: Sequence[bytes]) -> list[Verdict]:
    if not tensors:
        return []
    return connection.post("/classify", TensorBatch(list(tensors)), Verdicts).verdicts


def judge(session: OwnerSession, local: bool, tensors: Sequence[bytes]) -> list[Verdict]:
    if not tensors:
        return []
    return session.models.verdicts(tensors) if local else verdicts(session.connection, tensors)


def classify_files(
    session: OwnerSession, paths: Sequence[Path], format: str | None, kind: Kind | None, local: bool
) -> Iterator[Result]:
    """Encode files on every core, and yield their verdicts in order."""
    return (result for result, _ in judged_tensors(session, paths, format, kind, local))


def judged_tensors(
    session: OwnerSession, paths: Sequence[Path], format: str | None, kind: Kind | None, local: bool
) -> Iterator[tuple[Result, bytes | None]]:
    """Yield each sample's result in order, with the tensor that was judged."""
    done = 0
    while True:
        router = Router.open(session, local)
        work = partial(encode_for_verdict, router, format, kind)
        encoded = map_files(work, paths, lambda path, error: (Result(path, error=error), None))
        try:
            for batch in batches(islice(encoded, done, None), _size):
                found = {
                    here: iter(judge(session, here, [t for r, t in batch if t and r.local is here]))
                    for here in (True, False)
                }
                done += len(batch)
                for result, tensor in batch:
                    verdict = next(found[result.local]) if tensor else None
                    yield replace(result, verdict=verdict), tensor
            return
        except (StaleCodecError, NoModelError):
            # A model for another codec took over meanwhile: go on with that codec.
            if Router.open(session, local).encoder == router.encoder:
                raise


def encode_for_verdict(
    router: Router, format: str | None, kind: Kind | None, path: Path
) -> Iterator[tuple[Result, bytes | None]]:
    """Yield each sample's result so far, with its tensor unless there is an error."""
    if format is None and (tensor := saved_tensor(path)):
        try:
            of_kind = router.kind_of_saved(tensor)
            yield Result(str(path), kind=of_kind, local=router.encoder is None), tensor
        except MalkinError as error:
            yield Result(str(path), error=error), None
        return
    for reading in read_input(path, format=format, kind=kind, hashes=["sha256"]):
        try:
            if isinstance(sample := reading.sample, InputError):
                raise sample
            tensor, local = router.for_verdict(sample, reading.sha256)
            sha256 = reading.origin.hashes.get("sha256")
            yield Result(reading.path, sha256=sha256, kind=sample.kind, local=local), tensor
        except MalkinError as error:
            yield Result(reading.path, error=error), None


def _size(item: tuple[Result, bytes | None]) -> int:
    return len(item[1] or b"")
