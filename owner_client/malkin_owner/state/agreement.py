"""What the owner has agreed may leave. The server chooses the codecs, but only within these bounds.

The bounds have a file of their own, since 0.1.0 refuses credentials with a field that it lacks.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import msgspec

from malkin_core.codecs.codec import Codec
from malkin_core.errors import InputError, MalkinError, NotAgreedError
from malkin_core.features.registry import FeatureSet, feature_set
from malkin_core.kinds import Kind
from malkin_core.private_files import write_private
from malkin_core.sample import VIEW_SIDE
from malkin_owner.results import Bounds, Proposal
from malkin_owner.state.home import OwnerHome

_TRAITS = (
    "traits, which are the imports, framework calls and permissions that a program asks of its "
    "platform. Only public names enter, but the server can work out most of them"
)


@dataclass(frozen=True)
class Agreement:
    """The bounds of each kind. One that is not listed may have tensors of the default size."""

    bounds: Mapping[str, Bounds]

    @classmethod
    def load(cls, home: OwnerHome) -> Self:
        """A folder of 0.1.0 has recorded nothing, and has agreed to the codecs that it used."""
        if not home.agreement_file.exists():
            used = cls({}).widened(_first_version_codecs(home))
            # Now, before any newer codec is downloaded and passes for one that was used.
            with suppress(FileExistsError):
                write_private(home.agreement_file, msgspec.json.encode(used.bounds), replace=False)
        try:
            return cls(
                msgspec.json.decode(home.agreement_file.read_bytes(), type=dict[str, Bounds])
            )
        except msgspec.DecodeError as error:
            raise MalkinError(
                f"{home.agreement_file} is damaged: replace its contents with {{}}, "
                "then run `owner agree`"
            ) from error

    def save(self, home: OwnerHome) -> None:
        write_private(home.agreement_file, msgspec.json.format(msgspec.json.encode(self.bounds)))

    def of(self, kind: Kind) -> Bounds:
        if kind in self.bounds:
            return self.bounds[kind]
        version = max((bounds.version for bounds in self.bounds.values()), default=1)
        return default_bounds(feature_set(kind, min(version, feature_set(kind).version)))

    def allows(self, kind: Kind, wanted: Bounds) -> bool:
        return _widest(self.of(kind), wanted) == self.of(kind)

    def check(self, kind: Kind, wanted: Bounds) -> None:
        if not self.allows(kind, wanted):
            raise NotAgreedError(
                f"the server asks for more of {kind} samples than you have agreed to send: "
                f"{self.proposal(kind, wanted).reveals}. To accept, run `owner agree`"
            )

    def proposal(self, kind: Kind, wanted: Bounds) -> Proposal:
        agreed = self.of(kind)
        had, features = feature_set(kind, agreed.version), feature_set(kind, wanted.version)
        more = [_TRAITS] if had.traits_view is None and features.traits_view is not None else []
        if wanted.side > agreed.side:
            more.append(
                f"{wanted.side**2:,} values of each view in place of {agreed.side**2:,}, from "
                f"which it can rebuild more of the view (all of it, at {VIEW_SIDE**2:,})"
            )
        reveals = "; and ".join(more) or f"{wanted.views} views of feature version {wanted.version}"
        return Proposal(kind, wanted, reveals)

    def widened(self, wanted: Iterable[tuple[Kind, Bounds]]) -> Self:
        # Listing every kind keeps one kind's new version from passing for the others'.
        bounds = {kind.value: self.of(kind) for kind in Kind} | dict(self.bounds)
        for kind, more in wanted:
            bounds[kind.value] = _widest(bounds[kind], more)
        return type(self)(bounds)

    def describe(self) -> str:
        """Say what leaves, in plain words."""
        agreed = {kind: self.of(kind) for kind in Kind}
        most = max(bounds.views * bounds.side**2 for bounds in agreed.values())
        features = [feature_set(kind, bounds.version) for kind, bounds in agreed.items()]
        has_traits = any(entry.traits_view is not None for entry in features)
        return (
            f"Of each sample, a tensor of at most {most:,} values leaves, with any family and TLP "
            "that you give it; never its file. An upload's path and hash leave only encrypted, for "
            "your colleagues, under a key that the server never gets. The tensor sums up which "
            "opcodes stand near each other, or for the kind bytes a picture of the file."
        ) + (f" It also holds {_TRAITS}." if has_traits else "")


def bounds_of(codec: Codec) -> Bounds:
    views, side, _ = codec.shape
    return Bounds(codec.version, views, side)


def default_bounds(features: FeatureSet) -> Bounds:
    return Bounds(features.version, len(features.views), features.default_side)


def _widest(a: Bounds, b: Bounds) -> Bounds:
    return Bounds(max(a.version, b.version), max(a.views, b.views), max(a.side, b.side))


def _first_version_codecs(home: OwnerHome) -> list[tuple[Kind, Bounds]]:
    found = []
    for file in home.codecs_folder.glob("*.safetensors"):
        with suppress(InputError, OSError):
            if (codec := Codec.from_bytes(file.read_bytes())).version == 1:
                found.append((codec.kind, bounds_of(codec)))
    return found
