"""Codecs, training jobs, models, and the reports on them."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from msgspec import Meta

from malkin_core.kinds import Kind
from malkin_core.wire.accounts import SERVER_ACTOR
from malkin_core.wire.coding import Body, OneOf, OpenEnum


class RetrainingRequest(Body):
    """Without a `kind`, every kind that has samples is retrained.

    `force` serves the result even if it is clearly worse. `switch_codec` uses the current codec,
    even if owners have not synced.
    """

    kind: Kind | None = None
    force: bool = False
    switch_codec: bool = False


@dataclass(frozen=True)
class BackgroundSize:
    """How many programs of no family come with malkin, and how many the admin has added."""

    kind: Kind
    shipped: int
    added: int


@dataclass(frozen=True)
class BackgroundReceipt:
    is_new: bool


@dataclass(frozen=True)
class SampleCounts:
    """`scored` validation samples lie behind the report's figures; `excluded` ones are suspect."""

    train: int
    validation: int
    generated: int
    unlabelled: int
    excluded: int
    labelled: int
    scored: int
    landmarks: int


@dataclass(frozen=True)
class MemberScore:
    accuracy: float | None
    weight: float


@dataclass(frozen=True)
class FamilyScore:
    """The names are as in `Names`. The rest is of validation samples' likeliest families."""

    samples: int
    precision: float | None
    recall: float | None
    f1: float | None
    right_names: float | None = None
    wrong_names: float | None = None


@dataclass(frozen=True)
class SmallFamilies:
    """The names of families with under ten distinct samples.

    `single` of the `families` have one sample, which cannot get its name while it is held out.
    """

    families: int
    single: int
    right_names: float
    wrong_names: float


@dataclass(frozen=True)
class ConfusionCell:
    """`count` validation samples of `family` were taken for `verdict`."""

    family: str
    verdict: str
    count: int


@dataclass(frozen=True)
class Confusion:
    """`counts[i][j]` validation samples of family `i` were taken for family `j`.

    The matrix has the 100 largest families at most. The cells outside it that are not 0 are `rest`.
    """

    families: list[str]
    counts: list[list[int]]
    rest: list[ConfusionCell] = field(default_factory=list)

    def cells(self) -> list[ConfusionCell]:
        """Every cell that is not 0, in the matrix or outside it."""
        return self.rest + [
            ConfusionCell(family, verdict, count)
            for family, row in zip(self.families, self.counts, strict=True)
            for verdict, count in zip(self.families, row, strict=True)
            if count
        ]


@dataclass(frozen=True)
class LabelConflict:
    """Near-copies that bear different labels."""

    samples: list[str]
    families: list[str]
    owners: list[str]


@dataclass(frozen=True)
class OwnerLabels:
    """`disagreement` is the share of `compared` labels that the other owners' model contradicts.

    A label is compared only if others hold its family, and near-copies count once.
    """

    samples: int
    disagreement: float | None
    suspect: bool
    compared: int | None = None


@dataclass(frozen=True)
class LabelReport:
    """What the label check found. `suspects` are the ids of samples that it set aside."""

    conflicts: list[LabelConflict]
    suspects: list[str]
    owners: dict[str, OwnerLabels]


@dataclass(frozen=True)
class OwnerGain:
    """Accuracy and families with one owner's samples alone, and with everyone's."""

    alone: float | None
    together: float | None
    families_alone: int
    families_together: int


@dataclass(frozen=True, kw_only=True)
class Names:
    """A model's headline figures. They are null for a model that release 0.1.0 trained.

    Each distinct sample of every family is judged as if it had not been learned, and gets a right
    name, a wrong name or none. `strangers_named` is the share that get a name when their whole
    family is left out.
    """

    right_names: float | None = None
    wrong_names: float | None = None
    strangers_named: float | None = None


@dataclass(frozen=True)
class TrainingReport(Names):
    """How good a model is. A figure is null if no validation sample bears on it."""

    samples: SampleCounts
    accuracy: float | None
    macro_f1: float | None
    members: dict[str, MemberScore]
    families: dict[str, FamilyScore]
    confusion: Confusion
    generated_share: float
    labels: LabelReport
    owners: dict[str, OwnerGain]
    small_families: SmallFamilies | None = field(default=None, kw_only=True)


class KindOutcome(OneOf):
    """What a job did for one kind: a `NewModel` or `NoNewModel`."""

    promoted: bool
    reason: str

    @classmethod
    def subclass_for(cls, fields: dict[str, Any]) -> type:
        return NewModel if "version" in fields else NoNewModel


@dataclass(frozen=True)
class NoNewModel(KindOutcome):
    """`untrainable` says that too little was stored to train on."""

    reason: str
    promoted: bool = False
    untrainable: bool = False


@dataclass(frozen=True)
class NewModel(TrainingReport, KindOutcome):
    """A model's report, and whether it serves. `quarantined` samples did not train."""

    version: int
    codec: str
    promoted: bool
    reason: str
    quarantined: int = 0


# JSON Schema cannot be derived for a `OneOf`.
AnyOutcome = Annotated[
    KindOutcome,
    Meta(
        description="`promoted` and `reason`; with a new model, also its `version` and report",
        extra_json_schema={"type": "object", "required": ["promoted", "reason"]},
    ),
]


class Task(OpenEnum):
    RETRAIN = "retrain"
    REFIT = "refit"


class JobState(OpenEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


@dataclass(frozen=True)
class Job:
    """`stages` gives each stage's progress from 0 to 1; `report` has an entry for each kind.

    `cause` says what made the server ask for the job, if no admin did.
    """

    id: str
    task: Task
    kinds: list[Kind]
    force: bool
    switch_codec: bool
    requested_by: str
    state: JobState
    progress: float
    stages: dict[str, float]
    report: dict[Kind, AnyOutcome]
    error: str | None
    created_at: str
    seconds: float | None
    cause: str | None = None

    @property
    def is_active(self) -> bool:
        return self.state in (JobState.QUEUED, JobState.RUNNING)

    @property
    def is_from_admin(self) -> bool:
        return self.requested_by != SERVER_ACTOR


@dataclass(frozen=True)
class ModelFigures(Names):
    """What lists show of a report. `train` and `validation` count samples."""

    accuracy: float | None
    macro_f1: float | None
    train: int
    validation: int


@dataclass(frozen=True)
class ModelVersion:
    """A stored model without its report, which is slow to parse."""

    version: int
    kind: Kind
    codec_id: str
    base_revision: int
    revision: int
    trusted_revision: int
    families: list[str]
    promoted: bool
    serving: bool
    created_at: str
    reason: str
    figures: ModelFigures


@dataclass(frozen=True)
class ModelRecord(ModelVersion):
    """All that the admin may know of one kept version."""

    report: TrainingReport


def describe_cancelling(job: Job, versions: list[ModelVersion]) -> str:
    """Say what came of asking to cancel a job, which may have replaced a model before that."""
    if job.state is JobState.CANCELLED:
        said = [f"Cancelled job {job.id}."]
    else:
        said = [f"Too late to cancel: job {job.id} had already {job.state}."]
    serving = {one.kind: one.version for one in versions if one.serving}
    for kind in job.kinds:
        if kind in job.report and job.report[kind].promoted:
            said.append(f"It had promoted a new {kind} model.")
        if kind in serving:
            said.append(f"Model {serving[kind]} serves {kind}.")
    return " ".join(said)


@dataclass(frozen=True)
class ModelSummary(Names):
    """The figures are of the consortium's own data. Sizes would reveal others' holdings."""

    version: int
    kind: Kind
    codec: str
    families: list[str]
    accuracy: float | None
    macro_f1: float | None
    serving: bool
    created_at: str


@dataclass(frozen=True)
class CodecsInUse:
    """Uploads use `current`. Verdicts need `serving`, which lags while a codec is changed."""

    kind: Kind
    current: str
    serving: str | None


@dataclass(frozen=True)
class Unsynced:
    """How many of an owner's samples lack a tensor under the current codec."""

    owner: str
    kind: Kind
    samples: int
