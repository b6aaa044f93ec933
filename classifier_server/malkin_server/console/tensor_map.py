"""A bounded sample of the tensors that may train, laid out in two dimensions by t-SNE."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from threadpoolctl import threadpool_limits

from malkin_core.kinds import Kind
from malkin_models.arrays import Floats
from malkin_server.actions import overview
from malkin_server.actions.context import User
from malkin_server.console.background import Answer, Background

MAX_POINTS, MIN_POINTS = 1500, 5
UNLABELLED = "Unlabelled"
_AXES = 40
# Places are percentages of the map, so that dots and captions keep their size on any screen.
_MARGIN = 8
_JITTER = 0.5  # About a dot's radius, so that near-copies do not hide each other.
_CAPTION_ROOM = {"wide": (22, 5), "narrow": (42, 6)}
_MAX_CAPTIONS, _MOST_TRIED = 10, 40

Place = tuple[float, float]
Colouring = Literal["family", "owner"]


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    family: str | None
    owner: str


@dataclass(frozen=True)
class Group:
    """Points of one colour. Unlabelled ones have no `name`. `captions` are by screen width."""

    name: str | None
    points: list[Point]
    is_picked: bool
    captions: dict[str, Place] = field(default_factory=dict)

    @property
    def title(self) -> str:
        return self.name or UNLABELLED


def draw(
    admin: User,
    background: Background,
    kind: Kind,
    colouring: Colouring,
    picked: Collection[str] = (),
) -> Answer[list[Group]]:
    """Return the map's points. Only places are cached, so a withdrawn sample is gone at once."""
    codec_id = overview.fullest_codec(admin, kind)
    revision = overview.revision_of(admin, kind)
    layout = background.get(f"map/{kind}", codec_id, revision, lambda: _lay_out(admin, codec_id))
    places = layout.value or {}
    labels = overview.families_and_owners(admin, kind, places)
    points = [Point(*places[number], *label) for number, label in labels.items()]
    return Answer(_group(points, colouring, picked), layout.pending, layout.stale)


def _lay_out(admin: User, codec_id: str) -> dict[int, Place]:
    numbers, vectors = overview.tensors_across_families(admin, codec_id, MAX_POINTS)
    if len(numbers) < MIN_POINTS:
        return {}
    places = _embed(vectors)
    places -= places.min(axis=0)
    places = _MARGIN + (100 - 2 * _MARGIN) * places / (places.max(axis=0) + 1e-12)
    places = (places + np.random.default_rng(0).normal(0, _JITTER, places.shape)).round(2)
    return {number: (x, y) for number, (x, y) in zip(numbers, places.tolist(), strict=True)}


def _embed(vectors: Floats) -> Floats:
    # Imported here, since a server whose map nobody opens never needs scikit-learn.
    from sklearn.decomposition import PCA
    from sklearn.manifold import TSNE
    from sklearn.preprocessing import normalize

    directions = normalize(vectors - vectors.mean(axis=0))
    # t-SNE divides by the spread, which copies of one tensor would lack.
    directions += np.random.default_rng(0).normal(0, 1e-4, directions.shape)
    perplexity = min(30, (len(vectors) - 1) / 3)
    with threadpool_limits(1, "openmp"):
        reduced = PCA(min(_AXES, *vectors.shape), random_state=0).fit_transform(directions)
        tsne = TSNE(perplexity=perplexity, max_iter=400, angle=0.7, random_state=0)
        places: Floats = tsne.fit_transform(reduced).astype(np.float64)
    return places


def _group(points: list[Point], colouring: Colouring, picked: Collection[str]) -> list[Group]:
    """Group the points by name, largest first."""
    by_name = defaultdict(list)
    for point in points:
        by_name[getattr(point, colouring)].append(point)
    ordered = sorted(by_name.items(), key=lambda item: (-len(item[1]), item[0] or ""))
    groups = [Group(name, own, is_picked=(name or UNLABELLED) in picked) for name, own in ordered]
    if colouring == "family":
        named = [group for group in groups if group.name]
        captioned = [group for group in named if group.is_picked] or named
        for screen, room in _CAPTION_ROOM.items():
            _place_captions(captioned[:_MOST_TRIED], screen, *room)
    return groups


def _place_captions(groups: list[Group], screen: str, width: float, height: float) -> None:
    """Give each group a caption above or below its middle, if an earlier one is not in the way."""
    taken: list[Place] = []
    for group in groups:
        x, middle = _middle(group.points)
        x = min(max(x, width / 2), 100 - width / 2)
        for y in (middle - 0.6 * height, middle + 1.2 * height):
            is_free = all(abs(x - a) > width or abs(y - b) > height for a, b in taken)
            if is_free and len(taken) < _MAX_CAPTIONS:
                group.captions[screen] = x, round(y, 1)
                taken.append((x, y))
                break


def _middle(points: list[Point]) -> Place:
    """Return the most central point's place. The mean may lie between two parts."""
    places = np.array([(point.x, point.y) for point in points])
    x, y = places[np.abs(places - np.median(places, axis=0)).sum(axis=1).argmin()].tolist()
    return x, y
