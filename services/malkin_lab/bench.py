"""What experiments work with: a corpus, its folds, and cached codecs, tensors and models."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from malkin_core.codecs.codec import Codec, starter_codec
from malkin_core.codecs.learning import learn_codec
from malkin_core.codecs.tensor import dequantise
from malkin_core.container import pack, unpack
from malkin_core.errors import InputError
from malkin_core.sample import ByteImage, Sample
from malkin_core.wire.coding import plain, read_answer
from malkin_core.wire.training import TrainingReport
from malkin_lab import yardsticks
from malkin_lab.cache import ENCODING_CODE, Cache, digest
from malkin_lab.catalogue import LabOptions
from malkin_lab.corpus import LabelledCorpus, Split, load_corpus
from malkin_lab.tensors import Encoded, Verdicts, encode_samples
from malkin_models.arrays import (
    Floats,
    Integers,
    rows_by,
    scramble,
)
from malkin_models.dataset import COLUMNS, Dataset
from malkin_models.serving.model import Model
from malkin_models.settings import NETWORKS, TrainingSettings
from malkin_worker import pipeline

NO_AUGMENTATION: dict[str, Any] = {"generated_share": 0} | dict.fromkeys(
    ("noise", "mixup", "junk", "distil"), False
)
OWNERS = 5
_UNEVENNESS = 0.5  # Dirichlet's parameter for the owners' shares of a family.
_FEWEST_OF_A_FAMILY = 25  # That a subsample keeps.


class NotApplicableError(InputError):
    """The experiment cannot be run on this corpus, or on this install."""


@dataclass(frozen=True, eq=False)
class Trained:
    model: Model
    report: TrainingReport


@dataclass(frozen=True, eq=False)
class Bench:
    corpus: LabelledCorpus
    cache: Cache
    options: LabOptions
    announce: Callable[[str], None]

    @classmethod
    def open(
        cls, options: LabOptions, out: Path, announce: Callable[[str], None] = lambda _: None
    ) -> Self:
        cache = Cache(out / "cache")
        corpus = load_corpus(
            options.corpus, options.manifest, cache.of_code(*ENCODING_CODE), options.kind
        )
        return cls(corpus, cache, options, announce)

    def need_opcodes(self) -> None:
        if not self.corpus.has_opcodes:
            raise NotApplicableError("the samples have no instructions")

    def need_networks(self) -> None:
        if self.options.kernel_only:
            raise NotApplicableError("this experiment trains networks: leave out --kernel-only")

    @cached_property
    def trials(self) -> list["Trial"]:
        """A trial for each fold in use."""
        return self.trials_of(self.corpus.splits())

    def trials_of(self, splits: Sequence[Split]) -> list["Trial"]:
        return [
            Trial(self, self._subsample(split.train), self._subsample(split.test), seed)
            for seed, split in enumerate(splits[: self.options.folds])
        ]

    def settings(self, **changes: Any) -> TrainingSettings:
        """The product's defaults, but for the command's options and these changes."""
        options = self.options
        settings = TrainingSettings(device=options.device, effort=options.effort, **changes)
        return replace(settings, drsn=False, demi=False) if options.kernel_only else settings

    def paper_settings(self, seed: int, network: str, generated: float = 0) -> TrainingSettings:
        """Train as the papers do: one network, and only `generated` tensors for each real one."""
        self.need_networks()
        changes = NO_AUGMENTATION | {name: name == network for name in NETWORKS}
        changes["generated_share"] = generated / (1 + generated)
        return self.settings(seed=seed, max_bytes=sys.maxsize, **changes)

    def codec(self, rows: Integers, side: int | None = None) -> Codec:
        """The codec that `malkin admin codec learn` makes of these rows, or the starter."""
        corpus = self.corpus
        if self.options.starter_codec and side is None:
            return starter_codec(corpus.kind)

        def compute() -> bytes:
            return learn_codec(lambda: corpus.labelled(rows), corpus.kind, side).to_bytes()

        cache = self.cache.of_code(*ENCODING_CODE)
        return Codec.from_bytes(cache.blob("codec", self.key(rows, side), compute))

    def encode(self, codec: Codec, rows: Integers) -> Encoded:
        key, samples = self.key(rows, codec.id), self.corpus.at(rows)
        cache = self.cache.of_code(*ENCODING_CODE)
        arrays = cache.arrays("tensors", key, lambda: encode_samples(codec, samples))
        return Encoded(self.corpus, codec, rows, **arrays)

    def train(self, dataset: Dataset, codec: Codec, settings: TrainingSettings) -> Trained:
        def compute() -> bytes:
            self.announce(f"training on {len(dataset.keys)} tensors of {codec.shape}")
            outcome = pipeline.train(dataset, codec, settings)
            content = np.frombuffer(outcome.model.to_bytes(), np.uint8)
            return pack({"model": content}, plain(outcome.report))

        stored = self.cache.blob("model", training_key(dataset, settings), compute)
        arrays, report = unpack(stored, "cache entry")
        model = Model.from_bytes(arrays["model"].tobytes())
        return Trained(model, read_answer(report, TrainingReport))

    def key(self, rows: Integers, *parts: object) -> tuple[object, ...]:
        """A cache key for what is made from these rows of the corpus, and these parts."""
        return self.corpus.content, self.corpus.kind, rows, self.corpus.labels[rows], *parts

    def thin(self, rows: Integers, count: Callable[[int], float]) -> Integers:
        """Keep `count(size)` of each family's `size` rows. Smaller choices lie within larger."""
        families = [rows[own] for own in rows_by(self.corpus.labels[rows])]
        kept = [own[scramble(own).argsort()[: round(count(len(own)))]] for own in families]
        return np.sort(np.concatenate(kept))

    def _subsample(self, rows: Integers) -> Integers:
        kept = (self.options.subsample or len(rows)) / len(rows)
        return self.thin(rows, lambda size: max(size * kept, _FEWEST_OF_A_FAMILY))


@dataclass(frozen=True, eq=False)
class Trial:
    """One split of the corpus. Everything, the codec included, is learned from `train` alone."""

    bench: Bench
    train: Integers
    test: Integers
    seed: int = 0

    @property
    def truth(self) -> Integers:
        return self.bench.corpus.labels[self.test]

    @property
    def labels(self) -> Integers:
        return self.bench.corpus.labels[self.train]

    @property
    def test_samples(self) -> list[Sample | None]:
        return self.bench.corpus.at(self.test)

    @cached_property
    def codec(self) -> Codec:
        return self.bench.codec(self.train)

    def owners(self, even: bool = False) -> Integers:
        """Deal the training rows to owners. The last alone holds one family, and of the others
        the first has most samples.
        """
        corpus, random = self.bench.corpus, np.random.default_rng(self.seed)
        shares = random.dirichlet([_UNEVENNESS] * OWNERS, len(corpus.families))
        if even:
            shares[:] = 1 / OWNERS
        sizes = np.bincount(corpus.labels)
        shares[np.argsort(sizes)[len(sizes) // 3]] = np.eye(OWNERS)[-1]
        shares[:, :-1] = shares[:, np.argsort(-sizes @ shares[:, :-1])]
        draws = scramble(corpus.groups[self.train], self.seed)
        owners: Integers = (draws[:, None] > shares.cumsum(axis=1)[self.labels, :-1]).sum(axis=1)
        return owners

    def encoded(self) -> Encoded:
        return self.bench.encode(self.codec, self.train)

    def fit(self, dataset: Dataset | None = None, **changes: Any) -> Trained:
        """Train on `dataset`, by default the training rows, with some changes to the settings."""
        settings = self.bench.settings(seed=self.seed, **changes)
        return self.bench.train(dataset or self.encoded().dataset(), self.codec, settings)

    @cached_property
    def model(self) -> Model:
        """The default model, of five owners' tensors."""
        return self.fit(self.encoded().dataset(self.owners())).model

    def judge(self, model: Model, samples: Sequence[Sample | None] | None = None) -> Verdicts:
        """Judge the test rows, or other samples."""
        if samples is None:
            return self.bench.encode(self.codec, self.test).judged_by(model)
        codes, scales, usable = encode_samples(self.codec, samples).values()
        families = self.bench.corpus.families
        return Verdicts.of_model(model, dequantise(codes, scales), usable, families)

    def yardstick(self, name: str, *queries: Sequence[Sample | None]) -> list[Verdicts]:
        """Fit a yardstick once, and judge each list of samples with it."""
        corpus = self.bench.corpus
        rows = self.train[[sample is not None for sample in corpus.at(self.train)]]
        labels = corpus.labels[rows]
        readable = [[sample for sample in query if sample is not None] for query in queries]

        def compute() -> dict[str, Floats]:
            self.bench.announce(f"fitting the yardstick, {name}, on {len(rows)} samples")
            fitted = yardsticks.YARDSTICKS[name]([s for s, _ in corpus.labelled(rows)], labels)
            return {str(number): fitted.scores(part) for number, part in enumerate(readable)}

        asked = [[_sample_digest(sample) for sample in part] for part in readable]
        cache = self.bench.cache.of_code(yardsticks.__name__)
        scores = cache.arrays("yardstick", self.bench.key(rows, name, asked), compute)
        usable = [np.array([sample is not None for sample in query]) for query in queries]
        return [
            Verdicts.of_scores(scores[str(number)], mask, np.unique(labels))
            for number, mask in enumerate(usable)
        ]


def training_key(dataset: Dataset, settings: TrainingSettings) -> tuple[object, ...]:
    columns = (getattr(dataset, column) for column in COLUMNS)
    return asdict(settings), dataset.codec_id, dataset.family_names, *columns


def truths(trials: Sequence[Trial]) -> Integers:
    return np.concatenate([trial.truth for trial in trials])


def extent(trials: Sequence[Trial]) -> str:
    """How much was measured, as a sentence."""
    folds = f"{len(trials)} fold{'s' * (len(trials) > 1)}"
    size = round(np.mean([len(trial.train) for trial in trials]))
    return f"{folds}, trained on about {size:,} samples; {len(truths(trials)):,} scored."


def _sample_digest(sample: Sample) -> str:
    if isinstance(sample, ByteImage):
        return digest(sample.pixels)
    return digest(sample.names, sample.sequence, sorted(sample.traits))
