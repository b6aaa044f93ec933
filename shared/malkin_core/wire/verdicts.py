"""Verdicts, similar samples and clusters: what the models say of samples."""

from dataclasses import dataclass, field
from typing import Annotated

from msgspec import Meta

from malkin_core.kinds import Kind
from malkin_core.wire.coding import MAX_BATCH, Body, OpenEnum

DEFAULT_CLUSTER_SIZE = 5


class TensorBatch(Body):
    tensors: Annotated[list[bytes], Meta(min_length=1, max_length=MAX_BATCH)]


@dataclass(frozen=True)
class Opinion:
    """One member's likeliest family."""

    family: str
    confidence: float


class Reason(OpenEnum):
    """Why a sample gets no name."""

    UNFAMILIAR = "unfamiliar"
    AMBIGUOUS = "ambiguous"
    BACKGROUND = "background"


@dataclass(frozen=True)
class Verdict:
    """`family` is None if no name can be trusted, for this `reason`; `best` is still the likeliest.

    At least `support` distinct samples taught `best`. The `unversed` members never learned it.
    """

    family: str | None
    best: str
    confidence: float
    novelty: float
    members: dict[str, Opinion]
    model: int
    reason: Reason | None = None
    support: int | None = None
    unversed: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Verdicts:
    verdicts: list[Verdict]


@dataclass(frozen=True)
class StoredVerdict:
    """`verdict` is null while no served model reads the stored tensor."""

    id: str
    verdict: Verdict | None


@dataclass(frozen=True)
class Match:
    """Another owner's sample has no `id`, a coarse `distance`, and a `reference` for a note.

    The reference is another one in each search.
    """

    id: str | None
    family: str | None
    distance: float
    reference: str | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Matches:
    """To search the samples stored under `other_codecs`, send tensors under those as well."""

    own: list[Match]
    shared: list[Match]
    other_codecs: list[str]


@dataclass(frozen=True)
class OwnCluster:
    """`nearest` is the known family that most of its samples are nearest to."""

    id: str
    kind: Kind
    nearest: str
    samples: list[str]


@dataclass(frozen=True)
class OwnClusters:
    """`left_out` counts unlabelled samples past the limits, or that no served model can read."""

    clusters: list[OwnCluster]
    left_out: int


@dataclass(frozen=True)
class SharedCluster:
    id: str
    kind: Kind
    nearest: str
    size: int
    owners: dict[str, int]


@dataclass(frozen=True)
class SharedClusters:
    clusters: list[SharedCluster]
    left_out: int
