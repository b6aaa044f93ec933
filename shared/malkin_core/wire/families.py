"""The registry of family names, and the admin's changes to it."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from malkin_core.kinds import Kind
from malkin_core.wire.coding import Body, OpenEnum

MAX_IMPORTED = 50_000


class FamilyRequest(Body, kw_only=True):
    """A change to the registry. A `dry_run` only says what would move.

    With the `revision` from a dry run, the change is refused if the registry has changed since.
    """

    dry_run: bool = False
    revision: int | None = None


class RenameRequest(FamilyRequest, kw_only=True):
    kind: Kind = Kind.X86
    source: str
    target: str


class MergeRequest(RenameRequest, kw_only=True):
    """A merge or an alias. `new` accepts a source that no sample has had yet."""

    new: bool = False


class SplitRequest(FamilyRequest, kw_only=True):
    kind: Kind = Kind.X86
    alias: str


class UndoRequest(FamilyRequest, kw_only=True):
    """A dry run without a `number` finds the latest change."""

    number: Annotated[int, Meta(ge=1, lt=2**31)] | None = None


class AcceptRequest(FamilyRequest, kw_only=True):
    """`alias` is a name for which a family is suggested."""

    kind: Kind = Kind.X86
    alias: str


class Synonyms(Body):
    """The names that an outside list has for one family."""

    name: str
    others: list[str]


class ImportRequest(FamilyRequest, kw_only=True):
    """Without a `kind`, every kind takes the aliases.

    `all` also adds families that the registry lacks. The names in `skip` are left as they are.
    """

    families: Annotated[list[Synonyms], Meta(max_length=MAX_IMPORTED)]
    kind: Kind | None = None
    all: bool = False
    skip: tuple[str, ...] = ()


@dataclass(frozen=True)
class Suggestion:
    """`alias` may be a second name for `family`."""

    kind: Kind
    alias: str
    family: str
    reason: str


@dataclass(frozen=True)
class Family:
    kind: Kind
    name: str
    aliases: list[str]
    samples: int


class FamilyAction(OpenEnum):
    """The values are also the audit log's actions."""

    MERGE = "merge-families"
    RENAME = "rename-family"
    ALIAS = "alias-family"
    SPLIT = "split-family"
    IMPORT = "import-aliases"
    UNDO = "undo-family-change"


@dataclass(frozen=True)
class Move:
    """A name, with the trainable samples that bear it, goes from one family to another."""

    name: str
    samples: int
    source: str
    target: str
    kind: Kind


@dataclass(frozen=True)
class FamilyPlan:
    """`number` is the change's place in the history: for an undo, that of the change undone."""

    kind: Kind
    action: FamilyAction
    summary: str
    moves: list[Move]
    revision: int
    number: int | None = None
    done: bool = False


@dataclass(frozen=True)
class Merger:
    """A family that the registry already has, which an import moves into another."""

    kind: Kind
    source: str
    target: str
    samples: int


@dataclass(frozen=True)
class LeftOut:
    """A name that the registry has, and why an import leaves it alone."""

    name: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class ImportPlan(FamilyPlan):
    """Each move has its own kind. `kind` is that of the first."""

    mergers: list[Merger]
    left_out: list[LeftOut]


@dataclass(frozen=True)
class FamilyChange:
    number: int
    kind: Kind
    action: FamilyAction
    summary: str
    moves: list[Move]
    actor: str
    at: str
    undone_at: str | None
