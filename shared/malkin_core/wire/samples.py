"""Uploading, changing, withdrawing and syncing an owner's samples."""

from dataclasses import asdict, dataclass, field
from typing import Annotated, Literal, Self

from msgspec import UNSET, Meta, UnsetType

from malkin_core.errors import InputError
from malkin_core.kinds import Kind
from malkin_core.labels.names import clean_family
from malkin_core.wire.coding import MAX_BATCH, Body, OpenEnum
from malkin_core.wire.states import SampleState, Tlp
from malkin_core.wire.verdicts import Verdict

MAX_OLDER_CODECS = 16
SAMPLE_ID_PATTERN = "^[0-9a-f]{32}$"

# The length is checked too, since Python's `$` also matches before a final newline.
SampleId = Annotated[str, Meta(pattern=SAMPLE_ID_PATTERN, max_length=32)]
SampleIds = Annotated[list[SampleId], Meta(min_length=1, max_length=MAX_BATCH)]
Moment = Annotated[float, Meta(ge=0, lt=2**40)]


class KnownState(Body):
    """A `SampleState` that the server once sent, offered back after a restored backup."""

    id: SampleId
    file_id: SampleId | None
    family: str | None
    tlp: Tlp
    family_at: Moment
    tlp_at: Moment
    tlp_named_at: Moment
    asked_at: Moment
    withdrawn_at: Moment | None

    def __post_init__(self) -> None:
        self.family = clean_family(self.family)

    @classmethod
    def of(cls, state: SampleState) -> Self:
        return cls(**asdict(state))

    def state(self) -> SampleState:
        return SampleState(**self.fields())


class UploadMarks(Body):
    """The id, label and TLP that an upload gives a sample.

    Without an `id`, the server chooses one. Without a `tlp`, a new sample is amber and a stored
    one keeps its own.
    """

    id: SampleId | None = None
    family: str | None = None
    tlp: Tlp | None = None

    def __post_init__(self) -> None:
        self.family = clean_family(self.family)


class NewSample(UploadMarks, kw_only=True):
    """One sample of an upload.

    `named` says that the user named this very sample, so its TLP may loosen. `file_id` is the
    file's keyed hash, if that is not `id`. `undoes` is the time of a withdrawal to take back.
    `known` is what a restored backup has lost. `older_tensors` are only compared with stored
    ones, never stored.
    """

    tensor: bytes
    named: bool = False
    file_id: SampleId | None = None
    undoes: Moment | None = None
    known: KnownState | None = None
    older_tensors: Annotated[list[bytes], Meta(max_length=MAX_OLDER_CODECS)] = []  # noqa: RUF012

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.known and self.known.withdrawn_at is not None:
            raise InputError("`known` must be the state of a stored sample, not of a withdrawn one")


class SampleBatch(Body):
    """An upload. With a `key_check`, its ids are the keyed hashes of files."""

    samples: Annotated[list[NewSample], Meta(min_length=1, max_length=MAX_BATCH)]
    key_check: SampleId | None = None


class Relabelling(Body):
    """A new label or TLP. A `family` of null removes the label; leave it out to keep it."""

    ids: SampleIds
    family: str | UnsetType | None = UNSET
    tlp: Tlp | None = None

    def __post_init__(self) -> None:
        if self.family is not UNSET:
            self.family = clean_family(self.family)


class WithdrawalRequest(Body):
    ids: SampleIds | Literal["all"]


class KeyCheck(Body):
    """A value that identifies the key with which an owner hashes files, without revealing it."""

    key_check: SampleId


class FileClaims(KeyCheck):
    """Pairs of a sample's id and its file's id."""

    files: Annotated[list[tuple[SampleId, SampleId]], Meta(max_length=MAX_BATCH)]


class LookUp(Body):
    ids: SampleIds


class KnownStates(Body):
    states: Annotated[list[KnownState], Meta(min_length=1, max_length=MAX_BATCH)]


class UploadStatus(OpenEnum):
    STORED = "stored"
    DUPLICATE = "duplicate"
    UPDATED = "updated"
    WITHDRAWN = "withdrawn"


@dataclass(frozen=True)
class Receipt:
    """The answer to one upload. `verdict` is None while no model reads the tensor's codec.

    `tlp` is the sample's own, which may be stricter than the upload asked for.
    """

    id: str
    status: UploadStatus
    verdict: Verdict | None
    tlp: Tlp | None


@dataclass(frozen=True)
class Receipts:
    """The answer to a batch. It has `states` only if the batch had a `key_check`."""

    receipts: list[Receipt]
    states: list[SampleState] | UnsetType = UNSET


@dataclass(frozen=True)
class StoredSample:
    """`synced` tells whether the server has the sample under its kind's current codec.

    `family` is the owner's label. `verdict` is the model's family, "unknown", or None for none.
    """

    id: str
    kind: Kind
    family: str | None
    tlp: Tlp
    synced: bool
    uploaded_at: str
    verdict: str | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class Withdrawn:
    withdrawn: int


@dataclass(frozen=True)
class Withdrawal:
    """`completed_at` is set once no model or database file holds anything of the sample."""

    id: str
    kind: Kind
    withdrawn_at: str
    completed_at: str | None


@dataclass(frozen=True)
class Quarantine:
    """An owner's labels that do not train, and why. `family` is None if they bear several names."""

    id: str
    kind: Kind
    owner: str
    family: str | None
    samples: int
    cause: str
    reason: str
    alias_of: str | None
    checked_at: str


@dataclass(frozen=True)
class HeldSample:
    id: str


@dataclass(frozen=True)
class KeyStatus:
    """Whether a machine's key is the account's, as any key is until the account has one.

    `older_codecs` hold samples that the server can recognise for that machine only by a tensor.
    """

    matches: bool
    older_codecs: list[str]
