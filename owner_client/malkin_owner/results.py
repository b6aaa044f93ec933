"""What the client returns, and the options that several of its methods take."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field, fields
from enum import StrEnum
from pathlib import Path
from typing import TypedDict

from malkin_core.errors import ExitCode, MalkinError
from malkin_core.kinds import Kind
from malkin_core.wire.coding import plain
from malkin_core.wire.samples import Quarantine, StoredSample, UploadStatus
from malkin_core.wire.states import Tlp
from malkin_core.wire.verdicts import Verdict

# How much the analysis methods return by default.
NEIGHBOURS = 10
PAIRS = 10

DEFAULT_CURSOR = "default"


class ExportFormat(StrEnum):
    STIX = "stix"
    MISP = "misp"
    CSV = "csv"
    JSONL = "jsonl"


class UploadOptions(TypedDict, total=False):
    """How to label, mark and read an upload. Give at most one of the first three."""

    family: str | None
    family_from_dir: bool
    labels: str | Path | None
    tlp: Tlp | None
    format: str | None
    kind: Kind | None


@dataclass(frozen=True)
class Result:
    """One sample's outcome. An upload has an `id`, and no verdict while there is no model.

    `tlp_kept` says that the sample's `tlp` is stricter than the upload would have made it.
    A folder and a saved tensor have no `sha256`. `local` says that nothing of the sample was sent,
    and that any verdict is the portable model's.
    """

    path: str
    verdict: Verdict | None = None
    error: MalkinError | None = None
    id: str | None = None
    status: UploadStatus | None = None
    label: str | None = None
    explanation: "Explanation | None" = None
    tlp: Tlp | None = None
    tlp_kept: bool = False
    sha256: str | None = None
    kind: Kind | None = None
    local: bool = False

    def to_json(self) -> dict[str, object]:
        if self.error:
            return {"path": self.path, "error": str(self.error), "code": self.error.code}
        nothing = dict.fromkeys(one.name for one in fields(Verdict))
        names = ("id", "status", "label", "tlp", "tlp_kept") if self.status else ()
        stored = {name: getattr(self, name) for name in names}
        record = {"path": self.path, **(plain(self.verdict) if self.verdict else nothing), **stored}
        record |= {"sha256": self.sha256, "kind": self.kind, "local": self.local}
        if self.explanation:
            reasons = asdict(self.explanation)
            record["explanation"] = {
                name: reasons[name] for name in ("pairs", "functions", "traits")
            }
        return record


OnResult = Callable[[Result], object]


@dataclass(frozen=True)
class OwnSample(StoredSample):
    """A stored or red sample, with the files that it came from, which only the ledger knows."""

    paths: list[str]


@dataclass(frozen=True)
class Change:
    """A sample whose verdict changed. `previous` is the family that it had, or None for unknown.

    `is_first` says that it had no verdict at all. `local` says that the sample is red, and judged
    by the portable model. A sample that the ledger does not know has no `paths` or `sha256`.
    """

    id: str
    kind: Kind
    label: str | None
    tlp: Tlp
    verdict: Verdict
    previous: str | None
    is_first: bool
    paths: list[str]
    sha256: str | None
    local: bool

    def to_json(self) -> dict[str, object]:
        """Return a verdict line. Its `path` is the first of the `paths`."""
        others = {name: value for name, value in vars(self).items() if name != "verdict"}
        return {"path": next(iter(self.paths), None), **plain(self.verdict), **others}


@dataclass(frozen=True)
class Changes:
    """`counts` is by the verdict before and the verdict now: a family, "unknown", or None for none.

    The server has still to judge `waiting` of the account's `samples`; their changes come later.
    """

    changes: list[Change]
    counts: dict[tuple[str | None, str], int]
    waiting: int
    samples: int

    def __iter__(self) -> Iterator[Change]:
        return iter(self.changes)


@dataclass(frozen=True)
class OwnQuarantine(Quarantine):
    """Labels that do not train. `files` maps their samples' ids to the local files."""

    files: dict[str, list[str]]


@dataclass(frozen=True)
class SyncReport:
    """What a sync did. `failed` says, by id, why a sample could not be encoded again.

    The later fields count what a restored backup had undone. `lost_elsewhere` counts the lost
    samples that only the ledger of another machine can store again. `brought_home` counts the
    red samples that were withdrawn, and `red_on_server` those that the server still holds.
    `uploaded_by` names the user, for those of `failed` that only another machine can encode.
    """

    synced: int
    already_current: int
    failed: dict[str, str]
    stored_again: int = 0
    withdrawn_again: int = 0
    tlp_restored: int = 0
    labels_restored: int = 0
    lost_elsewhere: int = 0
    brought_home: int = 0
    red_on_server: int = 0
    uploaded_by: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class ModelInfo:
    """A portable model on this machine, of `size` bytes, which the server's `key` signed.

    It was built beside the served model of this `version`, some of whose families it `lacks`.
    """

    kind: Kind
    version: int
    created_at: str
    lacks: list[str]
    size: int
    key: str


@dataclass(frozen=True)
class Bounds:
    """The most that a tensor may hold: `views` of `side` x `side` values, of feature `version`."""

    version: int
    views: int
    side: int


@dataclass(frozen=True)
class Proposal:
    """More that the server asks for of one kind. `reveals` says what it would then get too."""

    kind: Kind
    bounds: Bounds
    reveals: str


@dataclass(frozen=True)
class Neighbour:
    """A similar sample. Another owner's has no `id` or `paths`, and a coarse `distance`.

    Its `reference`, for leaving its holder a note, is another one in each search.
    """

    own: bool
    family: str | None
    distance: float
    id: str | None
    paths: list[str]
    reference: str | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Cluster:
    """Unknown samples that belong together. `samples` maps their ids to their local files."""

    id: str
    kind: Kind
    nearest: str
    samples: dict[str, list[str]]


@dataclass(frozen=True)
class Clusters:
    """All clusters. `left_out` counts samples past the limits, or that no served model reads."""

    clusters: list[Cluster]
    left_out: int


@dataclass(frozen=True)
class Pair:
    """Adjacent opcodes. `weight` estimates how much the novelty would rise without them."""

    opcodes: tuple[str, str]
    count: int
    weight: float
    functions: list[str]


@dataclass(frozen=True)
class Holder:
    """A function, with its share of the pairs' occurrences and of their weight."""

    name: str
    count: int
    weight: float


@dataclass(frozen=True)
class Trait:
    """An import, framework call or permission, as `group:name`. `weight` is as for a pair."""

    name: str
    weight: float


@dataclass(frozen=True)
class Explanation:
    """What speaks most for `verdict.best`, strongest first. Pictures have no pairs."""

    verdict: Verdict
    pairs: list[Pair]
    functions: list[Holder]
    traits: list[Trait] = field(default_factory=list)


@dataclass(frozen=True)
class Check:
    """One thing that a working client needs. A failed check has a `remedy`."""

    name: str
    finding: str
    remedy: str | None = None
    exit_code: ExitCode = ExitCode.OK

    @property
    def ok(self) -> bool:
        return self.exit_code is ExitCode.OK
