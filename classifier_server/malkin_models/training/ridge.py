"""Fit a wide kernel, and tell in closed form what it would say had it not seen some rows."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from malkin_models.arrays import Floats, Integers, ranks_within, rows_by, scramble, stratified
from malkin_models.serving.kernel import Kernel, similarities

RIDGE = 0.003


@dataclass(frozen=True, eq=False)
class Ridge:
    kernel: Kernel
    rows: Integers  # The row that each landmark came from.
    root: Floats  # Upper triangular; root @ root.T is the inverse of the regularised kernel matrix.

    def scores_without(self, points: Floats, tags: Integers, learned: Integers) -> Floats:
        """Score each point as if no row with its tag, such as its owner, had been learned.

        `learned` has a tag for each row that the kernel was fitted to.
        """
        scores, tagged = self.kernel.scores(points), learned[self.rows]
        for rows in rows_by(tags):
            if len(own := np.flatnonzero(tagged == tags[rows[0]])):
                towards = similarities(points[rows], self.kernel.landmarks)
                factors = [towards, self.root, self.root[own].T, self._errors(own)]
                scores[rows] -= np.linalg.multi_dot(factors)
        return scores

    def held_out_scores(self, points: Floats, labels: Integers, groups: Integers) -> Floats:
        """`scores_without` for many small groups, far quicker, and exact for their leaders only."""
        scores = np.zeros((len(points), self.kernel.coefficients.shape[1]), np.float32)
        scores[self.rows, labels[self.rows]] = 1
        for landmarks in rows_by(groups[self.rows]):
            scores[self.rows[landmarks]] -= self._errors(landmarks)
        others = np.setdiff1d(groups, self.rows)
        scores[others] = self.kernel.scores(points[others])
        return scores

    def _errors(self, landmarks: Integers) -> Floats:
        """How far a kernel without these landmarks would miss their targets."""
        root = self.root[landmarks, landmarks[0] :]
        return np.linalg.solve(root @ root.T, self.kernel.coefficients[landmarks])


def solve_ridge(
    points: Floats, labels: Integers, families: int, rows: Integers, ridge: float = RIDGE
) -> Ridge:
    targets = np.eye(families, dtype=np.float32)[labels[rows]]
    landmarks = points[rows]
    matrix = similarities(landmarks, landmarks)
    np.fill_diagonal(matrix, 1 + ridge)
    # Transposed, the symmetric matrix lies as LAPACK wants it, and is overwritten in place.
    factor, failed = lapack.spotrf(matrix.T, lower=True, overwrite_a=True)
    if failed:
        raise np.linalg.LinAlgError("the kernel matrix is not positive definite")
    root = lapack.strtri(factor, lower=True, overwrite_c=True)[0].T
    return Ridge(Kernel(landmarks, root @ (root.T @ targets)), rows, root)


def fit_ridge(
    points: Floats, labels: Integers, groups: Integers, families: int, limit: int
) -> Ridge:
    """Past `limit` rows, the landmarks are an even sample and the rows that it explains worst."""
    rows = np.arange(len(points))
    if len(rows) > limit:
        even = stratified(labels, ranks_within(groups, rows) + scramble(rows), limit // 2)
        support = solve_ridge(points, labels, families, even).kernel.scores(points)[rows, labels]
        support[even] = -np.inf
        # A leader goes before the rest of its group, as `held_out_scores` needs.
        np.minimum.at(support, groups, support.copy())
        rows = np.sort(np.argsort(support, kind="stable")[:limit])
    return solve_ridge(points, labels, families, rows)
