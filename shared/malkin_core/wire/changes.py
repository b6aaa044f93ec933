"""Changed verdicts on an owner's stored samples."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from malkin_core.kinds import Kind
from malkin_core.wire.coding import MAX_BATCH, Body
from malkin_core.wire.states import Tlp
from malkin_core.wire.verdicts import Verdict

# A verdict's name is its family, or this word, which no family can be called.
UNKNOWN = "unknown"


def name_of(verdict: Verdict) -> str:
    return verdict.family or UNKNOWN


@dataclass(frozen=True)
class ChangedSample:
    """A stored sample with today's verdict, and the names of two earlier ones.

    `first` is the verdict at its upload, and `previous` the one before its latest change.
    Either is null if there was no verdict then.
    """

    id: str
    kind: Kind
    label: str | None
    tlp: Tlp
    verdict: Verdict
    previous: str | None
    first: str | None
    changed_at: str | None


@dataclass(frozen=True)
class ChangesPage:
    """Send `position` back as `after`: at once if there is `more`, or else whenever you like.

    `restarted` says that a restored backup has lost `after`, so that this is the first page.
    `waiting` of the account's `samples` are still to be judged by the served models.
    """

    changes: list[ChangedSample]
    position: int
    more: bool
    restarted: bool
    waiting: int
    samples: int


@dataclass(frozen=True)
class Progress:
    """`waiting` of the account's `samples` are still to be judged by the served models."""

    waiting: int
    samples: int


@dataclass(frozen=True)
class RecentChange:
    """A sample's latest change, from the verdict named `previous` to the one named `verdict`."""

    id: str
    kind: Kind
    label: str | None
    tlp: Tlp
    verdict: str
    previous: str | None
    changed_at: str
    position: int


class Names(Body):
    """Families that earlier verdicts on samples of this kind gave."""

    kind: Kind
    names: Annotated[list[Annotated[str, Meta(max_length=1000)]], Meta(max_length=MAX_BATCH)]
