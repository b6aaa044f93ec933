"""From files to tensors, under the codecs that the server uses now."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Self

import msgspec

from malkin_core.codecs.codec import Codec
from malkin_core.codecs.tensor import Tensor, add_noise
from malkin_core.errors import (
    NO_MODEL_YET,
    InputError,
    MalkinError,
    NoModelError,
    StaleCodecError,
    UnsupportedError,
)
from malkin_core.kinds import Kind
from malkin_core.private_files import write_private
from malkin_core.sample import Sample
from malkin_core.wire.training import CodecsInUse
from malkin_owner.results import Proposal
from malkin_owner.state.agreement import Agreement, bounds_of
from malkin_owner.state.home import OwnerHome
from malkin_owner.state.session import OwnerSession


@dataclass(frozen=True)
class Encoder:
    """Turns samples into tensors. Other processes can be handed one: it holds only codecs' ids."""

    home: OwnerHome
    codecs: Mapping[Kind, CodecsInUse]
    agreement: Agreement
    noise: float
    noise_key: str = field(repr=False)

    @classmethod
    def fetch(cls, session: OwnerSession) -> Self:
        """Ask the server which codecs are in use now, and download those that are new."""
        agreement = Agreement.load(session.home)
        listed = session.connection.get("/codecs", list[CodecsInUse], all_kinds=True)
        for codec_id in {id_ for used in listed for id_ in (used.current, used.serving) if id_}:
            download_codec(session, codec_id)
        file, content = session.home.codecs_in_use_file, msgspec.json.encode(listed)
        if not file.exists() or file.read_bytes() != content:
            write_private(file, content)
        return cls._of(session, listed, agreement)

    @classmethod
    def recall(cls, session: OwnerSession) -> Self:
        """Go by what the server said when it was last asked, without a connection."""
        listed = []
        with suppress(FileNotFoundError, msgspec.DecodeError):
            content = session.home.codecs_in_use_file.read_bytes()
            listed = msgspec.json.decode(content, type=list[CodecsInUse])
        return cls._of(session, listed, Agreement.load(session.home))

    @classmethod
    def _of(cls, session: OwnerSession, listed: list[CodecsInUse], agreement: Agreement) -> Self:
        by_kind, credentials = {used.kind: used for used in listed}, session.credentials
        return cls(session.home, by_kind, agreement, credentials.noise, credentials.noise_key)

    def codec(self, codec_id: str) -> Codec:
        return _load(self.home, codec_id)

    def in_use(self, kind: Kind) -> CodecsInUse:
        if kind not in self.codecs:
            raise UnsupportedError(f"the server has no kind {kind}: ask its admin to upgrade it")
        return self.codecs[kind]

    def is_agreed(self, codec: Codec) -> bool:
        return self.agreement.allows(codec.kind, bounds_of(codec))

    def proposals(self) -> list[Proposal]:
        """What the codecs in use would send beyond the agreement."""
        found = []
        for used in self.codecs.values():
            for codec_id in filter(None, (used.current, used.serving)):
                with suppress(MalkinError):  # A codec that cannot be loaded sends nothing.
                    if not self.is_agreed(codec := self.codec(codec_id)):
                        found.append(self.agreement.proposal(codec.kind, bounds_of(codec)))
        return list(dict.fromkeys(found))

    def current_codec(self, kind: Kind) -> Codec:
        return self.codec(self.in_use(kind).current)

    def upload_codec(self, kind: Kind) -> Codec:
        """The current codec or, until the owner agrees to that, the one that is still served."""
        current, serving = self.current_codec(kind), self.codecs[kind].serving
        if serving and not self.is_agreed(current) and self.is_agreed(self.codec(serving)):
            return self.codec(serving)
        return current

    def serving_codec(self, kind: Kind) -> Codec:
        if (serving := self.in_use(kind).serving) is None:
            raise NoModelError(NO_MODEL_YET.format(kind=kind))
        return self.codec(serving)

    def for_upload(self, sample: Sample) -> bytes:
        return self.encode(sample, self.upload_codec(sample.kind))

    def for_verdict(self, sample: Sample) -> bytes:
        if self.in_use(sample.kind).serving is None:
            # A fault of the file is the more useful thing to report.
            self.current_codec(sample.kind).views(sample)
        return self.encode(sample, self.serving_codec(sample.kind))

    def kind_of_saved(self, content: bytes) -> Kind:
        """Return a saved tensor's kind, or refuse one that may not be sent for a verdict."""
        tensor = Tensor.from_bytes(content)
        for used in self.codecs.values():
            if tensor.codec_id == used.current and used.serving is None:
                raise NoModelError(NO_MODEL_YET.format(kind=used.kind))
            if tensor.codec_id == used.serving:
                (codec := self.codec(tensor.codec_id)).check(tensor)
                self.agreement.check(codec.kind, bounds_of(codec))
                return codec.kind
        raise StaleCodecError(
            f"no served model reads codec {tensor.codec_id}: make the tensor again with "
            "`owner encode --for-verdict`"
        )

    def encode(self, sample: Sample, codec: Codec) -> bytes:
        """Every tensor that is made to be sent is made here, so that none passes the bounds."""
        self.agreement.check(codec.kind, bounds_of(codec))
        return add_noise(codec.encode(sample), self.noise, bytes.fromhex(self.noise_key)).to_bytes()


def download_codec(session: OwnerSession, codec_id: str) -> None:
    if not (file := session.home.codec_file(codec_id)).exists():
        write_private(file, session.connection.send("GET", f"/codecs/{codec_id}").content)


def encode_offline(session: OwnerSession, sample: Sample, for_verdict: bool) -> bytes:
    """Make what an upload would send, as far as this machine knows, or the portable model reads."""
    if not session.home.has_joined:
        return session.models.encode(sample)
    encoder = Encoder.recall(session)
    if for_verdict or sample.kind not in encoder.codecs:
        return encoder.encode(sample, session.models.get(sample.kind).codec)
    return encoder.for_upload(sample)


@lru_cache(maxsize=16)
def _load(home: OwnerHome, codec_id: str) -> Codec:
    file, cause = home.codec_file(codec_id), "its contents do not match its id"
    try:
        if (codec := Codec.from_bytes(file.read_bytes())).id == codec_id:
            return codec
    except (InputError, OSError) as error:
        cause = str(error)
    with suppress(OSError):
        file.unlink()
    raise MalkinError(f"cannot use codec {codec_id}: {cause}. The next run downloads it again")
