"""Fit the kernel and local members, and tell what each would say had it not learned some rows."""

from dataclasses import dataclass, replace

import numpy as np

from malkin_models.arrays import Floats, Integers, Mask, blocks, distinct_rows, first_rows
from malkin_models.serving.cleaner import Cleaner
from malkin_models.serving.kernel import Kernel, KernelMember, similarities
from malkin_models.serving.local import Landmarks, LocalMember, Votes
from malkin_models.serving.metric import Points, average, has_all, presence
from malkin_models.training.ridge import Ridge, fit_ridge

_LEAST_WEIGHT = 0.01  # Keeps a part in use for the samples that have no other.
_NARROWNESS = 3
_BLOCK = 512


@dataclass(frozen=True, eq=False)
class Examples:
    """Points to learn. A mutant follows its source, and has that row's label and group.

    The label after the last family's is the background's.
    """

    points: Points
    labels: Integers
    groups: Integers

    def take(self, rows: Integers | Mask) -> "Examples":
        return Examples([part[rows] for part in self.points], self.labels[rows], self.groups[rows])

    def coverage(self, present: Mask, families: int) -> Floats:
        """For each row of `present`, the share of each label's groups that it marks."""
        firsts = distinct_rows(self.groups, self.labels)
        labels = self.labels[firsts]
        counts = np.array([np.bincount(labels, has[firsts], families + 1) for has in present])
        return np.asarray(counts / np.maximum(counts.max(axis=0), 1), np.float32)

    def distinctness(self, families: int) -> Floats:
        """Per part and label, how unlike the background the points are: from nearly 0 to 1.

        A part in which a family resembles the background, such as the imports that every Rust
        program has, should count for little beside the other parts.
        """
        distinctness = np.ones((len(self.points), families + 1), np.float32)
        for points, has, own in zip(self.points, presence(self.points), distinctness, strict=True):
            background = points[has & (self.labels == families)]
            rows = np.flatnonzero(has & (self.labels < families))
            sizes = np.maximum(np.bincount(self.labels[rows], minlength=len(own)), 1)
            for block in blocks(len(rows) * bool(len(background)), _BLOCK):
                likeness = similarities(points[rows[block]], background).max(axis=1) ** _NARROWNESS
                own -= np.bincount(self.labels[rows[block]], likeness, len(own)) / sizes
        return np.maximum(distinctness, _LEAST_WEIGHT)


class KernelFit:
    """The kernel member of some examples, which can be asked as if it had learned fewer."""

    def __init__(self, examples: Examples, families: tuple[str, ...], limit: int) -> None:
        self._examples, self._present = examples, presence(examples.points)
        self._ridges: dict[int, Ridge] = {}
        kernels = []
        for part, (points, has) in enumerate(zip(examples.points, self._present, strict=True)):
            kernel = Kernel(points[has], np.empty((0, len(families) + 1), np.float32))
            if has.any():
                self._ridges[part] = fit_ridge(*self._rows(part), len(families) + 1, limit)
                kernel = self._ridges[part].kernel
            # The background only teaches the families where to score 0.
            kernels.append(replace(kernel, coefficients=kernel.coefficients[:, :-1].copy()))
        coverage = examples.coverage(self._present, len(families))
        weights = coverage * examples.distinctness(len(families))
        self.member = KernelMember(tuple(kernels), weights[:, :-1].copy(), families)

    def without_group(self) -> Floats:
        """The scores of each group's first example, had its group not been learned."""
        scores = self._zeros(len(self._examples.labels))
        for part, ridge in self._ridges.items():
            scores[part, self._present[part]] = ridge.held_out_scores(*self._rows(part))[:, :-1]
        return average(list(scores), self._present, self.member.coverage)

    def without_family(self, asked: Examples) -> Floats:
        """Each part's scores, had the asked example's family not been learned."""
        scores = self._zeros(len(asked.labels))
        for part, ridge in self._ridges.items():
            learned = self._examples.labels[self._present[part]]
            scores[part] = ridge.scores_without(asked.points[part], asked.labels, learned)[:, :-1]
        return scores

    def _rows(self, part: int) -> tuple[Floats, Integers, Integers]:
        examples, has = self._examples, self._present[part]
        return examples.points[part][has], examples.labels[has], first_rows(examples.groups[has])

    def _zeros(self, count: int) -> Floats:
        return np.zeros((len(self._present), count, len(self.member.families)), np.float32)


class LocalFit:
    """The local member of some examples, which can be asked as if it had learned fewer."""

    def __init__(
        self, examples: Examples, families: tuple[str, ...], cleaner: Cleaner | None
    ) -> None:
        present = presence(examples.points)
        parts = tuple(
            # Rounded as they will be stored, so that the line is drawn for the served model.
            Landmarks(
                points[has].astype(np.float16).astype(np.float32),
                examples.labels[has].astype(np.int32),
            )
            for points, has in zip(examples.points, present, strict=True)
        )
        is_complete, distinctness = has_all(present), examples.distinctness(len(families))
        complete: tuple[Mask, ...] = ()
        weights = examples.coverage(present, len(families)) * distinctness
        if len(parts) > 1 and is_complete.any():
            complete = tuple(is_complete[has] for has in present)
            present = np.vstack([present, is_complete])
            # The whole takes over as much weight as every part has.
            whole = examples.coverage(present, len(families))[-1] * distinctness.min(axis=0)
            weights = np.vstack([weights - (1 - _LEAST_WEIGHT) * whole, whole])
        self._examples, self._present = examples, present
        self.member = LocalMember(parts, weights, families, complete, cleaner)

    def without_group(self, asked: Examples) -> list[Votes]:
        return self._votes(asked.points, asked.groups, self._examples.groups)

    def without_family(self, asked: Examples) -> list[Votes]:
        return self._votes(asked.points, asked.labels, self._examples.labels)

    def _votes(self, points: Points, asked: Integers, learned: Integers) -> list[Votes]:
        return self.member.votes(points, [(asked, learned[has]) for has in self._present])
