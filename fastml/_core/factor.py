"""A square root of the features' scatter matrix, by the cheapest method that their conditioning allows.

Columns are scaled to length 1 first, so neither the method nor the rank depends on their units.
"""

from typing import NamedTuple

import numpy as np

from fastml._core.samples import affine
from fastml._core.scatter import Scatter
from fastml._core.validation import Array
from fastml._kernels.cholesky import cholesky

EPSILON = float(np.finfo(np.float64).eps)
TRUSTED = 1e8  # the amplification of rounding error up to which a Gram matrix keeps half its digits
_REFINABLE = 1e12  # and up to which refinement wins them all back in a few steps
NEGLIGIBLE = 2e-12  # a combination of unit columns that is shorter than this is zero


class Factor(NamedTuple):
    """root' root is the matrix, and half half' inverts it, apart from the directions that it maps to zero."""

    root: Array  # rank x d
    half: Array  # d x rank
    null: Array  # d x (d - rank), less the columns that are zero themselves
    amplification: float  # of rounding error, in a solution found through the Gram matrix


def by_cholesky(matrix: Array, most_amplification: float = TRUSTED) -> Factor | None:
    """The factor of a matrix with a positive diagonal, if it is well conditioned."""
    with np.errstate(all="ignore"):
        if (pair := _triangles(matrix)) is None:  # which are as accurate as if the matrix had been scaled
            return None
        root, half = pair
        amplification = float(np.einsum("i,ij,ij->", matrix.diagonal(), half, half))  # the scaled inverse's trace
    return Factor(root, half, half[:, :0], amplification) if amplification < most_amplification else None


def _triangles(matrix: Array) -> tuple[Array, Array] | None:
    """Cholesky's factor and its inverse. A large matrix goes by halves, so that most of the work is products."""
    if (h := len(matrix) // 2) < 200:  # products wake threads that then spin, which a small matrix does not repay
        return cholesky(matrix)
    root, half = np.zeros(matrix.shape), np.zeros(matrix.shape)
    if (first := _triangles(matrix[:h, :h])) is None:
        return None
    root[:h, :h], half[:h, :h] = first
    root[:h, h:] = corner = first[1].T @ matrix[:h, h:]
    if (second := _triangles(matrix[h:, h:] - corner.T @ corner)) is None:
        return None
    root[h:, h:], half[h:, h:] = second
    half[:h, h:] = -(half[:h, :h] @ corner) @ half[h:, h:]
    return root, half


def factorise(scatter: Scatter, penalty: Array | None = None) -> Factor:
    """The factor of the features' scatter matrix, with `penalty` added to its diagonal."""
    d = scatter.samples.X.shape[1]
    matrix = scatter.matrix[:d, :d] if penalty is None else scatter.matrix[:d, :d] + np.diag(penalty)
    live = matrix.diagonal() > 0
    if not (whole := live.all()):
        matrix = matrix[np.ix_(live, live)]
    most = TRUSTED if penalty is None else _REFINABLE  # a penalty leaves no rank to judge, and no standard errors
    part = by_cholesky(matrix, most) or _Columns(scatter, matrix, live, penalty).factorise()
    if whole:
        return part
    return Factor(_spread(part.root.T, live).T, _spread(part.half, live), _spread(part.null, live), part.amplification)


def are_null(scatter: Scatter, directions: Array) -> bool:
    """Whether no feature is constant, and the data has no extent in the space that these columns span."""
    if not (live := scatter.matrix.diagonal() > 0).all():
        return False
    columns = _Columns(scatter, scatter.matrix, live, None)
    return columns.all_vanish(np.linalg.qr(directions * columns.lengths[:, None])[0])


def _spread(rows: Array, live: Array) -> Array:
    full = np.zeros((len(live), rows.shape[1]))
    full[live] = rows
    return full


class _Columns:
    """The nonzero columns, scaled to length 1, when they are dependent or nearly so."""

    def __init__(self, scatter: Scatter, matrix: Array, live: Array, penalty: Array | None) -> None:
        self.samples, self.live = scatter.samples, live
        self.origin, self.offset = scatter.origin[: len(live)], scatter.offset[: len(live)]
        self.lengths = np.sqrt(matrix.diagonal())
        self.matrix = matrix / self.lengths / self.lengths[:, None]
        self.damping = None if penalty is None else np.sqrt(penalty[live]) / self.lengths
        # Storing a column rounded it by this much of its length. A dependence survives only to that accuracy.
        sizes = np.hypot(1, self.origin[live] / self.lengths * np.sqrt(self.samples.total))
        self.noise = sizes * self.samples.precision if penalty is None else 0 * sizes

    def factorise(self) -> Factor:
        if self.damping is None:
            squares, vectors = np.linalg.eigh(self.matrix)
            doubtful = squares < 1 / TRUSTED
            if self.all_vanish(vectors[:, doubtful]):
                return self.factor(np.sqrt(squares[~doubtful]), vectors, doubtful)
        _, singular, transposed = np.linalg.svd(self.triangle())
        null = singular <= self.thresholds(transposed.T)
        return self.factor(singular[~null], transposed.T, null)

    def thresholds(self, vectors: Array) -> Array:
        return np.clip(self.noise @ np.abs(vectors), NEGLIGIBLE, 1e-6)

    def all_vanish(self, vectors: Array) -> bool:
        """Whether the data itself maps these directions to zero, as it does a full set of one-hot columns' sum."""
        for first in range(0, vectors.shape[1], 24):
            some = vectors[:, first : first + 24]
            directions = _spread(some / self.lengths[:, None], self.live)
            images = affine(self.samples.X, self.origin, directions, -self.offset @ directions, np.float64)
            images = self.samples.weigh(images)
            if (np.einsum("ij,ij->j", images, images) > self.thresholds(some) ** 2).any():
                return False
        return True

    def triangle(self) -> Array:
        """R of a Householder QR, updated a block of rows at a time."""
        d = len(self.lengths)
        R = np.zeros((d, d)) if self.damping is None else np.diag(self.damping)
        for rows, roots in self.samples.blocks(max(4 * d, 50_000 // d)):
            block = (rows - self.origin - self.offset)[:, self.live] / self.lengths * roots
            R = np.asarray(np.linalg.qr(np.vstack([block, R]), mode="r"))
        return R

    def factor(self, singular: Array, vectors: Array, null: Array) -> Factor:
        kept, lost, lengths = vectors[:, ~null], vectors[:, null], self.lengths[:, None]
        # A column outside every dependence has only rounding here, which its units could magnify.
        rounding = 10 * self.thresholds(lost).max(initial=0) / singular.min()
        lost[np.linalg.norm(lost, axis=1) < min(rounding, 1e-6)] = 0
        return Factor((kept * lengths * singular).T, kept / lengths / singular, lost / lengths, np.sum(singular**-2))
