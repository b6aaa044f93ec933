"""Learn a codec in two passes over a corpus: first its vocabulary, then its axes.

Each pass only adds up sums, so owners can make it apart and add their results in a codec round.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from malkin_core.codecs.codec import Codec, random_axes
from malkin_core.errors import InputError
from malkin_core.features.registry import FeatureSet, feature_set
from malkin_core.features.views import Axes, Cells, Moments, View
from malkin_core.kinds import Kind
from malkin_core.sample import VIEW_SIDE, Opcodes, Sample

# Samples, each with its family.
Labelled = Iterable[tuple[Sample, str]]

MIN_SCORE = 0.2
# Added to both frequencies, so that an opcode which one side lacks has a finite ratio.
_SMOOTHING = 1e-6


@dataclass
class OpcodeStatistics:
    """What DEMI's choice of opcodes needs to know of a corpus.

    `sizes` counts each family's samples, and `users` the samples that use each opcode. `shares`
    has, by family and opcode, the sum of the shares of a sample that the opcode makes up.
    """

    sizes: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    shares: dict[str, dict[str, float]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(float))
    )
    users: Counter[str] = field(default_factory=Counter)

    def add(self, sample: Opcodes, family: str) -> None:
        counts = np.bincount(sample.sequence, minlength=len(sample.names))
        self.sizes[family] += 1
        shares = self.shares[family]
        for name, count in zip(sample.names, counts.tolist(), strict=True):
            if count:
                shares[name] += count / len(sample.sequence)
                self.users[name] += 1

    def scores(self) -> dict[str, float]:
        """DEMI's equation 1: how much oftener a family uses an opcode than the rest, on average."""
        opcodes, families = sorted(self.users), sorted(self.sizes)
        if len(families) < 2:
            return dict.fromkeys(opcodes, 1.0)
        sums = np.array([[self.shares[f].get(o, 0.0) for o in opcodes] for f in families])
        sizes = np.array([[self.sizes[family]] for family in families])
        inside = sums / sizes
        outside = (sums.sum(axis=0) - sums) / (sizes.sum() - sizes)
        ratios = (inside + _SMOOTHING) / (outside + _SMOOTHING)
        return dict(zip(opcodes, ratios.mean(axis=0).tolist(), strict=True))

    def vocabulary(self) -> tuple[str, ...]:
        """Return the opcodes that score enough, most used first: by score, `mov` would be cut."""
        kept = [opcode for opcode, score in self.scores().items() if score >= MIN_SCORE]
        return tuple(sorted(kept, key=lambda opcode: (-self.users[opcode], opcode))[:VIEW_SIDE])


class ViewSums:
    """Each view's moments over `count` samples, padded with zeros to `VIEW_SIDE`."""

    def __init__(self, features: FeatureSet) -> None:
        self.features = features
        self.count = 0.0
        self.moments = [Moments(*np.zeros((3, VIEW_SIDE, VIEW_SIDE))) for _ in features.views]

    def add(self, views: Sequence[Cells]) -> None:
        self.count += 1
        for view, cells, moments in zip(self.features.views, views, self.moments, strict=True):
            view.accumulate(cells, moments)

    def check_count(self) -> None:
        if self.count < 2:
            raise InputError("a codec needs at least two usable samples to learn from")

    def fit(self, vocabulary: tuple[str, ...], side: int | None = None) -> Codec:
        """Return the codec that keeps the most of the views' variation."""
        self.check_count()
        features = self.features
        side = features.default_side if side is None else side
        axes = [
            self._learn(view, moments, side)
            for view, moments in zip(features.views, self.moments, strict=True)
        ]
        left, right = (np.array(part) for part in zip(*axes, strict=True))
        return Codec(features.kind, vocabulary, left, right, "learned", features.version)

    def _learn(self, view: View, moments: Moments, side: int) -> tuple[Axes, Axes]:
        if self.features.traits_view is None:
            return view.learn(moments, self.count, side)
        # A sample may have traits alone. An opcode view has norm 1, so this counts the others.
        if (count := float(np.trace(moments.rows))) < 1.5:
            left, right = random_axes(self.features, side)
            return left[0], right[0]
        return view.learn(moments, count, side)


def count_opcodes(corpus: Labelled, features: FeatureSet | None = None) -> OpcodeStatistics:
    statistics = OpcodeStatistics()
    for sample, family in corpus:
        if isinstance(sample, Opcodes):
            statistics.add(features.counted(sample) if features else sample, family)
    return statistics


def sum_views(corpus: Labelled, features: FeatureSet, vocabulary: tuple[str, ...]) -> ViewSums:
    slots = {opcode: slot for slot, opcode in enumerate(vocabulary)}
    sums = ViewSums(features)
    for sample, _ in corpus:
        with suppress(InputError):  # Too short to upload, so it should not shape the codec.
            sums.add(features.compute(sample, slots))
    return sums


def learn_vocabulary(open_corpus: Callable[[], Labelled], features: FeatureSet) -> tuple[str, ...]:
    if not features.has_opcodes:
        return ()
    return count_opcodes(open_corpus(), features).vocabulary() or features.starter_vocabulary


def learn_codec(
    open_corpus: Callable[[], Labelled],
    kind: Kind,
    side: int | None = None,
    version: int | None = None,
) -> Codec:
    """Learn a codec, by default of the newest feature version. `open_corpus` starts a pass."""
    features = feature_set(kind, version)
    vocabulary = learn_vocabulary(open_corpus, features)
    return sum_views(open_corpus(), features, vocabulary).fit(vocabulary, side)
