"""The shared ledger: what an account's machines tell each other, in entries that only they read."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from malkin_core.wire.coding import MAX_BATCH
from malkin_core.wire.samples import KeyCheck, SampleId

MAX_SEALED_BYTES = 8192
MAX_PATHS = 100  # Of one sample.
MAX_POSITION = 2**53

Position = Annotated[int, Meta(ge=0, lt=MAX_POSITION)]
Sealed = Annotated[bytes, Meta(min_length=16, max_length=MAX_SEALED_BYTES)]
SealedById = Annotated[list[tuple[SampleId, Sealed]], Meta(max_length=MAX_BATCH)]


class NewEntries(KeyCheck):
    """Pairs of a stored sample's id and a sealed path. `after` is how far the sender has read."""

    entries: SealedById
    after: Position = 0


class Reasons(KeyCheck):
    """Pairs of a withdrawn sample's id and the sealed reason for its withdrawal."""

    reasons: SealedById


class DamagedEntries(KeyCheck):
    positions: Annotated[list[Position], Meta(max_length=MAX_BATCH)]


@dataclass(frozen=True)
class EntriesAdded:
    """`refused` indexes the entries whose sample is not stored, is red, or is among `full`.

    The sender has now read as far as `position`. That is None if it has more to fetch.
    """

    refused: list[int]
    full: list[str]
    position: int | None


@dataclass(frozen=True)
class Entry:
    """A sealed path of the sample `id`, which `user` has sent.

    An erasure instead ends the sample's earlier entries, and may have a sealed reason.
    """

    position: int
    id: str
    is_erasure: bool
    sealed: bytes | None
    user: str | None


@dataclass(frozen=True)
class EntryPage:
    """The next entries, oldest first. A short page is the last.

    `is_lost` says that the reader's position is gone, with a restored backup or a replaced key.
    The page is then empty, and the reader must start again from 0.
    """

    entries: list[Entry]
    is_lost: bool
