"""A codec turns a sample into a tensor. It never changes, and its id is a hash of its contents."""

import hashlib
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from malkin_core.codecs.tensor import Tensor
from malkin_core.container import pack, unpack
from malkin_core.errors import InputError
from malkin_core.features.registry import FeatureSet, feature_set
from malkin_core.features.views import MISSING, Cells
from malkin_core.kinds import Kind
from malkin_core.sample import VIEW_SIDE, Sample

MIN_SIDE = 4
# Keeps every coefficient of a unit-norm view within what a tensor's scale may express.
_MAX_GAIN = 8.0
_STARTER = "starter"
_COMMON_OPCODES = 20


@dataclass(frozen=True, eq=False)
class Codec:
    """A vocabulary, and the axes on which each view of feature `version` is compressed.

    `left` is (views, side, 256) and `right` is (views, 256, side). `method` made them.
    """

    kind: Kind
    vocabulary: tuple[str, ...]
    left: NDArray[np.float32]
    right: NDArray[np.float32]
    method: str
    version: int = 1

    def __post_init__(self) -> None:
        views, side = len(self.features.views), self.left.shape[1] if self.left.ndim == 3 else 0
        if self.left.shape != (views, side, VIEW_SIDE) or self.right.shape != self.left.mT.shape:
            raise InputError(f"the codec's matrices have the wrong shape for kind {self.kind}")
        if not MIN_SIDE <= side <= VIEW_SIDE:
            raise InputError(f"a codec's side must be from {MIN_SIDE} to {VIEW_SIDE}, not {side}")
        if self.left.dtype != np.float32 or self.right.dtype != np.float32:
            raise InputError("the codec's matrices must be float32")
        gains = np.append(np.linalg.norm(self.left, axis=2), np.linalg.norm(self.right, axis=1))
        if not (gains <= _MAX_GAIN).all():
            raise InputError("the codec's matrices hold NaN or are not normalised")
        if not len(self.slots) == len(self.vocabulary) <= VIEW_SIDE:
            raise InputError(f"a vocabulary holds at most {VIEW_SIDE} distinct opcodes")
        if self.features.has_opcodes and not self.vocabulary:
            raise InputError("the codec's vocabulary is empty")

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        arrays, about = unpack(data, "codec")
        try:
            return cls(
                Kind(about["kind"]),
                tuple(map(str, about["vocabulary"])),
                arrays["left"],
                arrays["right"],
                str(about["method"]),
                operator.index(about["features"]),
            )
        except (KeyError, TypeError, ValueError) as error:
            raise InputError("this safetensors data is not a malkin codec") from error

    def to_bytes(self) -> bytes:
        about = {
            "kind": self.kind,
            "features": self.version,
            "method": self.method,
            "vocabulary": self.vocabulary,
        }
        return pack({"left": self.left, "right": self.right}, about)

    @cached_property
    def id(self) -> str:
        # Not a hash of `to_bytes`, whose layout a safetensors release may change.
        fields = [f"{self.kind} {self.version} {self.shape} {self.method}", *self.vocabulary]
        content = (
            "\n".join(fields).encode(errors="replace") + self.left.tobytes() + self.right.tobytes()
        )
        return hashlib.sha256(content).hexdigest()[:16]

    @property
    def features(self) -> FeatureSet:
        return feature_set(self.kind, self.version)

    @cached_property
    def slots(self) -> dict[str, int]:
        """The row of each opcode in a view."""
        return {opcode: slot for slot, opcode in enumerate(self.vocabulary)}

    @property
    def shape(self) -> tuple[int, int, int]:
        """The shape of this codec's tensors."""
        views, side, _ = self.left.shape
        return views, side, side

    def views(self, sample: Sample) -> list[Cells]:
        if sample.kind is not self.kind:
            raise InputError(f"the sample is of kind {sample.kind}, and the codec of {self.kind}")
        return self.features.compute(sample, self.slots)

    def dense_views(self, sample: Sample) -> NDArray[np.float64]:
        """Stack the whole views, as `left` and `right` see them. One without axes is zeros."""
        pairs = zip(self.features.views, self.views(sample), strict=True)
        return np.array([(cells if all(view.shape) else MISSING).dense() for view, cells in pairs])

    def project(self, views: Sequence[Cells]) -> NDArray[np.float64]:
        """Compress each view. These are a tensor's values before they are rounded."""
        parts = zip(self.features.views, views, self.left, self.right, strict=True)
        return np.array([view.compress(cells, left, right) for view, cells, left, right in parts])

    def encode(self, sample: Sample) -> Tensor:
        return Tensor.quantise(self.id, self.project(self.views(sample)))

    def check(self, tensor: Tensor) -> None:
        if tensor.codes.shape != self.shape:
            raise InputError(
                f"wrong shape: codec {self.id} makes {self.shape}, not {tensor.codes.shape}"
            )


def starter_codec(kind: Kind, version: int | None = None) -> Codec:
    """Return the codec of a fresh server: a common vocabulary, and seeded orthonormal axes."""
    features = feature_set(kind, version)
    left, right = random_axes(features, features.default_side)
    return Codec(kind, features.starter_vocabulary, left, right, _STARTER, features.version)


def random_axes(features: FeatureSet, side: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return `left` and `right` for when there is nothing to learn them from."""
    draws = np.random.default_rng(0).normal(size=(2, len(features.views), VIEW_SIDE, side))
    if features.version > 1:
        # A vocabulary begins with the commonest opcodes. Axes that weighed all alike would keep
        # under 1% of a view, and these keep about a third of the transitions.
        draws /= (1 + np.arange(VIEW_SIDE)[:, None] / _COMMON_OPCODES) ** 2
    left, right = np.linalg.qr(draws).Q.astype(np.float32)
    return left.mT, right


def upgraded(codec: Codec) -> Codec:
    """Return today's starter for a starter. Any other keeps its vocabulary, axes and side."""
    if codec.method == _STARTER:
        starter = starter_codec(codec.kind)
        # Another machine may round the same axes differently, which would give another id.
        is_same = codec.shape == starter.shape and np.allclose(codec.left, starter.left, atol=1e-4)
        return codec if is_same else starter
    features = feature_set(codec.kind)
    # Views keep their places from version to version, and the added one uses no axes.
    views = np.minimum(np.arange(len(features.views)), len(codec.left) - 1)
    return replace(
        codec, left=codec.left[views], right=codec.right[views], version=features.version
    )
