"""What one retraining learns from: a bounded, checked selection of rows, and its split."""

from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Self

import msgspec
import numpy as np

from malkin_core.codecs.codec import Codec
from malkin_core.container import pack, under, unpack
from malkin_core.errors import ConflictError, InputError
from malkin_core.wire.training import LabelReport
from malkin_models.arrays import (
    Floats,
    Integers,
    Mask,
    blocks,
    distinct_rows,
    first_rows,
    flatten,
    rows_by,
    scramble,
    squared_distances,
)
from malkin_models.background import shipped_background
from malkin_models.dataset import COLUMNS, UNLABELLED, Dataset
from malkin_models.drawing import draw_labelled, draw_unlabelled, row_limit
from malkin_models.serving.kernel import KernelMember
from malkin_models.serving.metric import Metric, Points, joined
from malkin_models.settings import TrainingSettings
from malkin_models.training.axes import learn_metric
from malkin_models.training.kernels import Examples, KernelFit
from malkin_models.training.label_check import check_labels, find_conflicts
from malkin_models.training.mutants import Mutants, mutate

_MIN_GROUPS_TO_SPLIT = 3
_MUTANTS_A_ROW, _MAX_MUTANTS = 2, 3000
_MUTANT_LANDMARKS = 0.5  # Mutants that may compete for a place, as a share of the landmarks.
_TEACHER_LANDMARKS = 2000
# Near-copies lie within this share of the squared distance between two samples of one family.
_RADIUS, _MIN_RADIUS = 0.02, 1e-5
_BLOCK = 512


@dataclass(frozen=True)
class Facts:
    """What the report says of the whole dataset, of which a plan holds only a part."""

    labels: LabelReport
    labelled: int
    unlabelled: int
    # The keys in every conflict, of which `labels` lists only some.
    conflicts: list[list[int]] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Plan:
    settings: TrainingSettings
    codec: Codec
    rows: Dataset  # Labelled and trusted, by key. Every family that it names has a row.
    unlabelled: Dataset
    set_aside: Dataset  # Rows whose labels the label check distrusts.
    groups: Integers  # For each row, the first row of its near-duplicate group.
    validation: Mask
    mutants: Mutants  # Of training rows only.
    background: Floats  # Tensors of no family.
    metric: Metric
    facts: Facts

    @property
    def families(self) -> tuple[str, ...]:
        return self.rows.family_names

    @cached_property
    def points(self) -> Points:
        return self.metric(self.rows.values())

    @cached_property
    def distinct(self) -> Integers:
        """One row for each label in each group."""
        return distinct_rows(self.groups, self.rows.labels)

    @cached_property
    def sizes(self) -> Integers:
        """How many groups have a sample of each family."""
        return np.bincount(self.rows.labels[self.distinct])

    @cached_property
    def leaders(self) -> Mask:
        """Mark one row a group. Only these are scored, so a much-copied sample counts once."""
        return np.asarray(self.groups == np.arange(len(self.groups)))

    @cached_property
    def scored(self) -> Integers:
        """The rows that the networks are scored on."""
        return np.flatnonzero(self.validation & self.leaders)

    @cached_property
    def in_core(self) -> Mask:
        largest = np.argsort(-self.sizes, kind="stable")[: max(self.settings.max_families, 2)]
        return np.isin(self.rows.labels, largest)

    @property
    def core(self) -> "Plan":
        """The plan of the largest families, which the kernel member and the networks learn."""
        return self if self.in_core.all() else self._thinned

    @cached_property
    def _thinned(self) -> "Plan":
        kept, sources = self.in_core, self.mutants.sources
        places = np.cumsum(kept) - 1
        return replace(
            self,
            rows=self.rows.take(kept).renumbered(),
            groups=first_rows(self.groups[kept]),
            validation=self.validation[kept],
            mutants=Mutants(self.mutants.values[kept[sources]], places[sources[kept[sources]]]),
        )

    @cached_property
    def teacher(self) -> KernelMember:
        """A kernel of the training part only, so that its pupils can be judged on the rest."""
        limit = min(self.settings.max_landmarks, _TEACHER_LANDMARKS)
        return self.fit_kernel(~self.validation, limit).member

    def teach(self, values: Floats) -> Floats:
        return self.teacher.outputs(values, self.metric(values))

    def fit_kernel(self, chosen: Mask, limit: int) -> KernelFit:
        """Fit to these rows, some mutants and the background."""
        limit = max(limit, 2 * len(self.families))
        examples = self.examples(np.flatnonzero(chosen), int(limit * _MUTANT_LANDMARKS))
        return KernelFit(examples, self.families, limit)

    def examples(self, rows: Integers, mutants: int = 0) -> Examples:
        """These rows, then at most so many mutants, and then the background."""
        # What junk leaves as it was would only be learned twice.
        is_mutated = np.isin(np.arange(self.codec.shape[0]), self.codec.features.pair_views)
        mutated = self.mutants.values[:mutants] * is_mutated[:, None, None]
        others = self.metric(np.concatenate([mutated, self.background]))
        origins, count = np.append(rows, self.mutants.sources[:mutants]), len(self.background)
        return Examples(
            [np.vstack([a[rows], b]) for a, b in zip(self.points, others, strict=True)],
            np.append(self.rows.labels[origins], np.full(count, len(self.families))),
            np.append(self.groups[origins], len(self.groups) + np.arange(count)),
        )

    def to_bytes(self) -> bytes:
        arrays = {
            "codec": np.frombuffer(self.codec.to_bytes(), np.uint8),
            "mutants": self.mutants.values.astype(np.float16),
            "mutant sources": self.mutants.sources,
            "groups": self.groups,
            "validation": self.validation,
            "background": self.background,
            **{f"metric.{key}": array for key, array in self.metric.to_arrays().items()},
            **{column: getattr(self.rows, column) for column in COLUMNS},
            **{f"unlabelled {column}": getattr(self.unlabelled, column) for column in COLUMNS},
            **{f"aside {column}": getattr(self.set_aside, column) for column in COLUMNS},
        }
        about = {
            "settings": asdict(self.settings),
            "families": self.families,
            "owners": self.rows.owner_names,
            "facts": asdict(self.facts),
        }
        return pack(arrays, about)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        arrays, about = unpack(data, "training plan")
        codec = Codec.from_bytes(arrays["codec"].tobytes())
        rows, unlabelled, aside = (
            Dataset(
                codec.id,
                **{column: arrays[prefix + column] for column in COLUMNS},
                family_names=tuple(about["families"]),
                owner_names=tuple(about["owners"]),
                undrawn=None,
            )
            for prefix in ("", "unlabelled ", "aside ")
        )
        return cls(
            TrainingSettings(**about["settings"]),
            codec,
            rows,
            unlabelled,
            aside,
            arrays["groups"],
            arrays["validation"],
            Mutants(arrays["mutants"].astype(np.float32), arrays["mutant sources"]),
            arrays["background"],
            Metric.from_arrays(under(arrays, "metric")),
            msgspec.convert(about["facts"], Facts),
        )


def make_plan(
    dataset: Dataset, codec: Codec, settings: TrainingSettings, released: Integers | None = None
) -> Plan:
    """Bound the rows, check their labels, split them and make mutants.

    `released` are the keys of samples whose labels the admin has vouched for.
    """
    if dataset.codec_id != codec.id or dataset.codes.shape[1:] != codec.shape:
        raise InputError(f"the tensors were not made by codec {codec.id}")
    labelled = dataset.labels != UNLABELLED
    if (families := len(np.unique(dataset.labels[labelled]))) < 2:
        raise ConflictError(
            f"training needs labelled samples of at least two families, and has {families}: "
            "upload more with `owner upload --family NAME`"
        )
    limit = row_limit(settings, codec.shape)
    rows = _by_key(dataset, draw_labelled(dataset.keys, dataset.labels, limit)).renumbered()
    background = _background(dataset, codec)
    groups = _near_duplicate_groups(flatten(rows.values()), rows.labels)
    metric = _metric(codec, rows, background)
    suspects, label_report = check_labels(rows, joined(metric(rows.values())), groups)
    suspects &= settings.audit & ~np.isin(rows.keys, () if released is None else released)
    set_aside = rows.take(suspects)
    conflicts = [rows.keys[own].tolist() for own in find_conflicts(rows, groups)]
    if suspects.any():
        rows, groups = rows.take(~suspects), first_rows(groups[~suspects])
    counts = np.array([labelled.sum(), (~labelled).sum()])
    if dataset.undrawn:
        counts += dataset.undrawn.labelled, dataset.undrawn.unlabelled
    facts = Facts(label_report, int(counts[0]), int(counts[1]), conflicts)
    unlabelled = _by_key(dataset, draw_unlabelled(dataset.keys, dataset.labels, limit))
    validation = _split(rows, groups, settings)
    count = min(_MUTANTS_A_ROW * len(groups), _MAX_MUTANTS * min(settings.effort, 1), limit / 8)
    sources = np.random.default_rng(settings.seed).choice(
        len(groups), int(count) * settings.junk, p=chances(rows.labels, groups, validation)
    )
    mutants = mutate(codec, rows.values(), sources, settings.seed)
    if suspects.any() or len(mutants.sources):
        metric = _metric(codec, rows, background, mutants)
    chosen = rows, unlabelled, set_aside, groups, validation, mutants, background
    return Plan(settings, codec, *chosen, metric, facts)


def _background(dataset: Dataset, codec: Codec) -> Floats:
    shipped = shipped_background(codec)
    return shipped if dataset.background is None else np.concatenate([shipped, dataset.background])


def _metric(
    codec: Codec, rows: Dataset, background: Floats, mutants: Mutants | None = None
) -> Metric:
    labels = np.append(rows.labels, np.full(len(background), len(rows.family_names)))
    return learn_metric(
        codec.features, np.concatenate([rows.values(), background]), labels, mutants
    )


def chances(labels: Integers, groups: Integers, validation: Mask) -> Floats:
    """How often to draw each row: never for validation, less for copies, more for rare families."""
    weights = ~validation / np.bincount(groups)[groups]
    weights /= np.sqrt(np.bincount(labels, weights))[labels]
    shares: Floats = weights / weights.sum()
    return shares


def _near_duplicate_groups(vectors: Floats, labels: Integers) -> Integers:
    """Give each row the number of its group's first row, its leader.

    A row joins the nearest earlier leader in reach, so later uploads leave old groups as they
    were, and no chain of small steps can swallow a whole family.
    """
    vectors = vectors - vectors.mean(axis=0)
    spread = sum(len(rows) * vectors[rows].var(axis=0).sum() for rows in rows_by(labels))
    radius = max(_RADIUS * 2 * spread / len(vectors), _MIN_RADIUS)
    groups = np.arange(len(vectors))
    leads = np.zeros(len(vectors), bool)
    for part in blocks(len(vectors), _BLOCK):
        distances = squared_distances(vectors[part], vectors[: part.stop])
        for row, distance in enumerate(distances, part.start):
            near = np.flatnonzero((distance[:row] <= radius) & leads[:row])
            if len(near):
                groups[row] = near[distance[near].argmin()]
            else:
                leads[row] = True
    return groups


def _by_key(dataset: Dataset, drawn: Mask) -> Dataset:
    rows = np.flatnonzero(drawn)
    return dataset.take(rows[np.argsort(dataset.keys[rows])])


def _split(rows: Dataset, groups: Integers, settings: TrainingSettings) -> Mask:
    """Hold out whole groups by their leader's key, so that successive models share the split."""
    draws = scramble(rows.keys, settings.seed)
    held = draws < settings.validation_share
    families = [np.unique(groups[own]) for own in rows_by(rows.labels)]
    for leaders in families:
        if settings.validation_share and len(leaders) >= _MIN_GROUPS_TO_SPLIT:
            held[leaders[draws[leaders].argmin()]] = True
    for leaders in families:
        spare = len(leaders) // 3
        held[leaders[np.argsort(draws[leaders])[spare:]]] = False
    return held[groups]
