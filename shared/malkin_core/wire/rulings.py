"""Disputed labels, and the admin's rulings on what they train as."""

from dataclasses import dataclass
from typing import Annotated, Generic, TypeVar

from msgspec import Meta

from malkin_core.kinds import Kind
from malkin_core.wire.coding import MAX_BATCH, Body, OpenEnum
from malkin_core.wire.samples import SAMPLE_ID_PATTERN, Quarantine

T = TypeVar("T")


@dataclass(frozen=True)
class Found(Generic[T]):
    """One page of a search, and how many items the whole search has."""

    items: list[T]
    total: int


@dataclass(frozen=True)
class Claim:
    """What an owner says of its sample. `trains_as` follows aliases and rulings."""

    sample: str
    owner: str
    label: str | None
    trains_as: str | None
    set_aside: bool
    ruling: str | None


@dataclass(frozen=True)
class Conflict:
    """Near-copies that train as different `families`. A list gives at most 20 `claims` of each."""

    id: str
    kind: Kind
    families: list[str]
    samples: int
    claims: list[Claim]
    found_at: str


class ConflictOrder(OpenEnum):
    LARGEST = "largest"
    NEWEST = "newest"
    FAMILY = "family"


@dataclass(frozen=True)
class SetAside:
    """A sample whose label the other owners' samples contradict, so that it did not train."""

    sample: str
    kind: Kind
    owner: str
    label: str | None
    conflict: str | None
    found_at: str


class RulingRequest(Body, kw_only=True):
    """A `dry_run` only says what would change.

    With the `digest` from a dry run, the request is refused unless it would change exactly that.
    """

    dry_run: bool = False
    digest: str | None = None


class Settlement(RulingRequest, kw_only=True):
    """With a `family` of null, none of the samples trains. `new` accepts an unknown name."""

    family: str | None
    new: bool = False


class ClusterNaming(RulingRequest, kw_only=True):
    family: str


class RulingAction(OpenEnum):
    """The values are also the audit log's actions."""

    SETTLE = "settle-conflict"
    RELEASE = "release-quarantine"
    REJECT = "reject-quarantine"
    NAME_CLUSTER = "name-cluster"
    UNDO = "undo-ruling"


@dataclass(frozen=True)
class LabelChange:
    """So many of an owner's samples trained as `old` and will train as `new`. Null is no family."""

    owner: str
    label: str | None
    old: str | None
    new: str | None
    samples: int


@dataclass(frozen=True)
class RulingPlan:
    """Once it is `done`, `id` is the ruling's: for an undo, that of the ruling undone."""

    kind: Kind
    action: RulingAction
    summary: str
    changes: list[LabelChange]
    digest: str
    id: str | None = None
    done: bool = False


@dataclass(frozen=True)
class QuarantineRuling(Quarantine):
    """A quarantine as it was, and what its release or rejection changes."""

    plan: RulingPlan


@dataclass(frozen=True)
class Ruling:
    """`subject` is the id of the conflict, the quarantine or the cluster."""

    id: str
    kind: Kind
    action: RulingAction
    subject: str
    family: str | None
    summary: str
    actor: str
    at: str
    undone_at: str | None


class DisputeState(OpenEnum):
    CONFLICT = "conflict"
    SET_ASIDE = "set-aside"
    OVERRULED = "overruled"
    REJECTED = "rejected"
    NAMED = "named"


@dataclass(frozen=True)
class Dispute:
    """One of the caller's samples whose `label` is in doubt, or does not decide how it trains.

    `trains_as` is null if it does not train. `other_labels` are those of its near-copies that the
    caller may see: its own, and green ones.
    """

    id: str
    kind: Kind
    label: str | None
    state: DisputeState
    trains_as: str | None
    other_labels: list[str]
    reason: str


class Declining(Body):
    """The caller's unlabelled samples that must not train under a cluster's name."""

    ids: Annotated[
        list[Annotated[str, Meta(pattern=SAMPLE_ID_PATTERN)]], Meta(max_length=MAX_BATCH)
    ]


@dataclass(frozen=True)
class Declined:
    samples: int
