"""An immutable model: its members, their blend, and the line between known and unknown."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from malkin_core.container import Arrays, pack, under, unpack
from malkin_core.errors import InputError
from malkin_models.arrays import Floats, Integers, Mask
from malkin_models.serving.disclosure import Disclosure
from malkin_models.serving.line import FAMILIAR, Line, background_penalty, reasons, rival_penalty
from malkin_models.serving.members import ABSENT, Blend, Member, load_member
from malkin_models.serving.metric import Metric, Points, presence
from malkin_models.settings import KERNEL

FORMAT = 2
_DIGEST = "sha256"


@dataclass(frozen=True, eq=False)
class Predictions:
    """A model's exact numbers, which tell learned samples from others. No owner may see them."""

    best: NDArray[np.intp]  # Indices into the model's families.
    confidence: Floats
    novelty: Floats  # From 0 to 1; higher is stranger.
    known: Mask
    reasons: Integers  # Indices into `REASONS`, for the samples that are not known.
    probabilities: Floats
    members: dict[str, Floats]


@dataclass(frozen=True, eq=False)
class Disclosed:
    """What an owner may be told of some samples."""

    best: NDArray[np.intp]
    confidence: Floats
    novelty: Floats  # 0 for a plain verdict.
    known: Mask
    members: dict[str, tuple[NDArray[np.intp], Floats]]  # Each one's best, and its confidence.


@dataclass(frozen=True, eq=False)
class HeldOut:
    """What a model said of samples that it had not learned, for its successor to be judged by."""

    keys: Integers = field(default_factory=lambda: np.empty(0, np.int64))
    verdicts: Integers = field(default_factory=lambda: np.empty(0, np.int64))
    named: Mask | None = None  # Which verdicts were not unknown. Release 0.1.0 did not record it.
    # Per family, the share of its samples that uploads have cost it since it was at its best.
    decline: Floats | None = None


@dataclass(frozen=True, eq=False)
class Model:
    codec_id: str
    shape: tuple[int, ...]
    families: tuple[str, ...]
    metric: Metric
    members: Mapping[str, Member]
    # The member that tells known from unknown. It knows every family, and scores from 0 to 1.
    # Any further output of its own is the background's.
    judge: str
    blend: Blend
    line: Line
    disclosure: Disclosure
    held_out: HeldOut = field(default_factory=HeldOut)

    def predict(self, values: NDArray[np.float32]) -> Predictions:
        if values.shape[1:] != self.shape:
            raise InputError(f"wrong shape: the model reads {self.shape}, not {values.shape[1:]}")
        values = np.ascontiguousarray(values, np.float32)
        points = self.metric(values)
        return self.weigh(self.outputs(values, points, self.members), presence(points))

    def weigh(self, outputs: Mapping[str, Floats], present: Mask) -> Predictions:
        """Draw conclusions from every member's own outputs, and the parts that each sample has."""
        background = outputs[self.judge][:, len(self.families) :].sum(axis=1)
        outputs = self.aligned(outputs)
        members = self.blend.opinions(outputs)
        probabilities = self.blend.probabilities(outputs, members, self.judge)
        best = probabilities.argmax(axis=1)
        rows = np.arange(len(best))
        penalty = background_penalty(background)
        judged, wide = outputs[self.judge], outputs.get(KERNEL, outputs[self.judge])
        support = self.line.support(judged[rows, best], wide[rows, best]) - penalty
        rival = judged.max(axis=1, where=np.arange(len(self.families)) != best[:, None], initial=0)
        support -= rival_penalty(rival)
        together = self.line.support(judged.sum(axis=1), wide.sum(axis=1, where=wide != ABSENT))
        needed = self.line.needed(best, present)
        return Predictions(
            best=best,
            confidence=probabilities[rows, best],
            novelty=np.clip(1 - support, 0, 1),
            known=support >= needed,
            reasons=reasons(judged, background, rival, together - penalty >= needed),
            probabilities=probabilities,
            members=members,
        )

    def disclose(self, exact: Predictions) -> Disclosed:
        """Put the family's usual numbers in place of each plain verdict's own."""
        support = 1 - exact.novelty
        is_plain = exact.known & (support >= self.disclosure.plain_from[exact.best])
        usual = self.disclosure.confidence[exact.best]
        return Disclosed(
            best=exact.best,
            confidence=np.where(is_plain, usual, exact.confidence),
            novelty=np.where(is_plain, 0, np.maximum(1 - support / FAMILIAR, 0)),
            known=exact.known,
            # Members agree on a learned sample, so even a dissent would mark an unseen one.
            members={
                name: (
                    np.where(is_plain, exact.best, opinion.argmax(axis=1)),
                    np.where(is_plain, usual, opinion.max(axis=1)),
                )
                for name, opinion in exact.members.items()
            },
        )

    def outputs(self, values: Floats, points: Points, names: Iterable[str]) -> dict[str, Floats]:
        return {name: self.members[name].outputs(values, points) for name in names}

    def aligned(self, outputs: Mapping[str, Floats]) -> dict[str, Floats]:
        """Give members' own outputs a column for each of the model's families."""
        aligned = {name: output[:, : len(self.families)] for name, output in outputs.items()}
        for name in outputs.keys() & self._shared_columns:
            ours, theirs = self._shared_columns[name]
            aligned[name] = np.full((len(outputs[name]), len(self.families)), ABSENT, np.float32)
            aligned[name][:, ours] = outputs[name][:, theirs]
        return aligned

    def unversed(self, family: int) -> list[str]:
        """The members that never learned this family."""
        return [name for name, (ours, _) in self._shared_columns.items() if family not in ours]

    @cached_property
    def _shared_columns(self) -> dict[str, tuple[Integers, Integers]]:
        """For a member with other families than the model's, where each has those that both do."""
        return {
            name: np.intersect1d(self.families, member.families, return_indices=True)[1:]
            for name, member in self.members.items()
            if member.families != self.families
        }

    def to_bytes(self) -> bytes:
        parts = {name: member.to_arrays() for name, member in self.members.items()}
        parts |= {name: vars(getattr(self, name)) for name in ("line", "disclosure", "held_out")}
        parts["metric"] = self.metric.to_arrays()
        arrays: Arrays = {}
        for part, own in parts.items():
            arrays |= {f"{part}.{key}": array for key, array in own.items() if array is not None}
        about = {
            "format": FORMAT,
            "codec": self.codec_id,
            "shape": self.shape,
            "families": self.families,
            "members": [[name, one.form, one.families] for name, one in self.members.items()],
            "judge": self.judge,
            "blend": asdict(self.blend),
        }
        return pack({**arrays, _DIGEST: _digest(arrays, about)}, about)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        arrays, about = unpack(data, "model")
        try:
            if not np.array_equal(arrays.pop(_DIGEST), _digest(arrays, about)):
                raise InputError("the model is damaged: its checksum does not match")
            arrays |= {k: a.astype(np.float32) for k, a in arrays.items() if a.dtype == np.float16}
            if about["format"] == 1:
                arrays, about = _from_format_1(arrays, about)
            elif about["format"] != FORMAT:
                raise InputError(f"the model has format {about['format']}: upgrade malkin")
            return cls(
                about["codec"],
                tuple(about["shape"]),
                tuple(about["families"]),
                Metric.from_arrays(under(arrays, "metric")),
                {
                    name: load_member(form, under(arrays, name), tuple(families))
                    for name, form, families in about["members"]
                },
                about["judge"],
                Blend(**about["blend"]),
                Line(**under(arrays, "line")),
                Disclosure(**under(arrays, "disclosure")),
                HeldOut(**under(arrays, "held_out")),
            )
        except (KeyError, TypeError, ValueError) as error:
            raise InputError("this safetensors data is not a malkin model") from error


def _from_format_1(arrays: Arrays, about: dict[str, Any]) -> tuple[Arrays, dict[str, Any]]:
    """Convert what release 0.1.0 stored: a kernel member, any networks, and no disclosure."""
    disclosure = Disclosure.cautious(arrays["floors"], about["blend"]["sharpness"][KERNEL])
    converted = {
        "line.floors": arrays["floors"],
        "line.surcharges": np.zeros(1, np.float32),
        "metric.power": np.array([0.8]),
        "metric.0.junk": np.empty((len(arrays["centre"]), 0), np.float32),
        "metric.0.views": np.arange(about["shape"][0]),
        f"{KERNEL}.coverage": np.ones((1, len(about["families"])), np.float32),
        **{f"metric.0.{key}": arrays[key] for key in ("centre", "axes")},
        **{f"{KERNEL}.0.{key}": arrays[key] for key in ("landmarks", "coefficients")},
        **{f"{name}.graph": arrays[name] for name, _ in about["networks"]},
        **{f"disclosure.{key}": array for key, array in vars(disclosure).items()},
        **{f"held_out.{key}": arrays[f"held_out_{key}"] for key in ("keys", "verdicts")},
    }
    members = [[name, "network", families] for name, families in about["networks"]]
    members.append([KERNEL, "kernel", about["families"]])
    return converted, about | {"members": members, "judge": KERNEL}


def _digest(arrays: Arrays, about: Any) -> NDArray[np.uint8]:
    """A checksum. safetensors has none, and one flipped bit would change verdicts unnoticed."""
    digest = hashlib.sha256(json.dumps(about, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
    return np.frombuffer(digest.digest(), np.uint8)
