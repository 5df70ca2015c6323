"""A square root of the features' scatter matrix, by the cheapest method that their conditioning allows.

Columns are scaled to length 1 first, so neither the method nor the rank depends on their units.
"""

from typing import NamedTuple

import numpy as np

from fastml._core.data.validation import Array
from fastml._core.linalg.samples import affine
from fastml._core.linalg.scatter import Scatter
from fastml._kernels.linalg.cholesky import cholesky
from fastml._kernels.linalg.thin import dot

EPSILON = float(np.finfo(np.float64).eps)
TRUSTED = 1e8  # the amplification of rounding error up to which a Gram matrix keeps half its digits
REFINABLE = 1e12  # and up to which refinement wins them all back in a few steps
NEGLIGIBLE = 2e-12  # a combination of unit columns that is shorter than this is zero
_MOST_GATHERED = 1e-6  # beyond this, a column's own last bit dwarfs what arithmetic on its spread can add


class Factor(NamedTuple):
    """root' root is the matrix, and half half' inverts it, apart from the directions that it maps to zero."""

    root: Array  # rank x d
    half: Array  # d x rank
    null: Array  # d x (d - rank), less the columns that are constant
    amplification: float  # of rounding error, in a solution found through the Gram matrix
    tolerance: float = 0  # the longest that a unit combination of unit columns can be, and have been taken for zero

    @property
    def lengths(self) -> Array:
        """Those of the columns."""
        return np.linalg.norm(self.root, axis=0)

    def null_basis(self, units: Array) -> tuple[Array, Array]:
        """Which features are in a dependence, and an orthonormal basis of `null` for them, with `units` undone.

        Undoing the units would magnify the rounding in a short column's entries, so that is removed first.
        """
        involved = np.flatnonzero(self.null.any(axis=1))
        lengths = self.lengths[involved]
        scales = units[involved].min() / units[involved] / lengths
        basis = self.null[involved].T * lengths
        doubt = _doubt(self.half[involved] * lengths[:, None], self.tolerance)
        if np.sqrt(doubt.max()) * scales.max() > 0.01 * scales.min():
            basis = staircase(basis, scales, doubt)[1]
        order = np.argsort(-scales, kind="stable")  # QR of rows sorted by size is accurate row by row
        return involved[order], np.linalg.qr((basis * scales).T[order])[0]


def _doubt(half: Array, tolerance: float) -> Array:
    """How far rounding may have moved each unit column's entries in the null vectors: by its row of the inverse."""
    return np.minimum(tolerance * np.linalg.norm(half, axis=1), 0.01)


def staircase(columns: Array, sizes: Array, noise: Array) -> tuple[Array, Array]:
    """Q' and R by Gram-Schmidt, taking first the longest of `columns * sizes`. A remainder within its `noise` is 0."""
    turn, rows = np.zeros((len(columns), len(columns))), np.zeros(columns.shape)
    rest = columns.copy()
    for i in range(len(columns)):
        remainders = np.linalg.norm(rest, axis=0)
        remainders[remainders <= noise] = 0
        rest[:, remainders == 0] = 0
        if not remainders[pivot := (remainders * sizes).argmax()]:
            return turn[:i], rows[:i]
        turn[i] = rest[:, pivot] / remainders[pivot]
        rows[i] = turn[i] @ rest
        rest -= np.outer(turn[i], rows[i])
        noise = np.maximum(noise, noise[pivot] / remainders[pivot] * np.abs(rows[i]))
    return turn, rows


def weighted_trace(half: Array, weights: Array) -> float:
    """The sum of the diagonal of half half', with a weight for each entry."""
    return dot(weights, np.einsum("ij,ij->i", half, half))


def by_cholesky(matrix: Array, most_amplification: float = TRUSTED) -> Factor | None:
    """The factor of a matrix with a positive diagonal, if it is well conditioned."""
    with np.errstate(all="ignore"):
        if (pair := cholesky(matrix)) is None:  # which are as accurate as if the matrix had been scaled
            return None
        root, half = pair
        amplification = weighted_trace(half, matrix.diagonal())  # that of the scaled inverse
    return Factor(root, half, half[:, :0], amplification) if amplification < most_amplification else None


def factorise(scatter: Scatter, penalty: Array | None = None) -> Factor:
    """The factor of the features' scatter matrix, with `penalty` added to its diagonal.

    It leaves out the features that are constant, and the combinations that are zero, but for rounding.
    """
    d = scatter.samples.X.shape[1]
    live, noise = scatter.samples.resolve(scatter.mean[:d], scatter.matrix.diagonal()[:d])
    matrix = scatter.matrix[:d, :d] if penalty is None else scatter.matrix[:d, :d] + np.diag(penalty)
    if not (whole := np.count_nonzero(live) == d):
        matrix, noise = matrix[np.ix_(live, live)], noise[live]
    most = TRUSTED if penalty is None else REFINABLE  # a penalty leaves no standard errors to find
    part = by_cholesky(matrix, most)
    if part is None or weighted_trace(part.half, noise * noise) >= 1:
        part = _UnitColumns(scatter, matrix, live, noise, penalty).factorise()
    if whole:
        return part
    root, half, null = (_spread(rows, live) for rows in (part.root.T, part.half, part.null))
    return part._replace(root=root.T, half=half, null=null)


def are_null(scatter: Scatter, directions: Array) -> bool:
    """Whether no feature is constant, and the data has no extent in the space that these columns span."""
    live, noise = scatter.samples.resolve(scatter.mean, scatter.matrix.diagonal())
    if not live.all():
        return False
    columns = _UnitColumns(scatter, scatter.matrix, live, noise, None)
    return columns.all_vanish(np.linalg.qr(directions * columns.lengths[:, None])[0])


def rounding_along(vectors: Array, noise: Array) -> Array:
    """The length up to which each combination of unit columns is zero, if `noise` is each column's last bit.

    Storing moves a value by half of that at most, and separate roundings add in squares. One with a common cause, as
    in shares of a total, moves a whole row by a last bit. A sum of many columns gathers the rounding of each.
    """
    separate = np.sqrt(noise**2 @ vectors**2) / 2
    common = np.abs(noise @ vectors)
    gathered = np.clip(np.abs(noise) @ np.abs(vectors), NEGLIGIBLE, _MOST_GATHERED)
    return np.maximum.reduce([separate, common, gathered])


def _spread(rows: Array, live: Array) -> Array:
    full = np.zeros((len(live), rows.shape[1]))
    full[live] = rows
    return full


class _UnitColumns:
    """The columns that vary, scaled to length 1, when they are dependent or nearly so."""

    def __init__(self, scatter: Scatter, matrix: Array, live: Array, noise: Array, penalty: Array | None) -> None:
        self.samples, self.live = scatter.samples, live
        self.origin, self.offset = scatter.origin[: len(live)], scatter.offset[: len(live)]
        self.lengths = np.sqrt(matrix.diagonal())
        self.matrix = matrix / self.lengths / self.lengths[:, None]
        self.damping = None if penalty is None else np.sqrt(penalty[live]) / self.lengths
        self.noise = noise / self.lengths

    def factorise(self) -> Factor:
        if self.damping is None:
            squares, vectors = np.linalg.eigh(self.matrix)
            doubtful = squares < np.maximum(1 / TRUSTED, self.thresholds(vectors) ** 2)
            if self.all_vanish(vectors[:, doubtful]):
                return self.factor(np.sqrt(squares[~doubtful]), vectors, doubtful)
        _, singular, transposed = np.linalg.svd(self.triangle())
        null = singular <= self.thresholds(transposed.T)
        return self.factor(singular[~null], transposed.T, null)

    def thresholds(self, vectors: Array) -> Array:
        return rounding_along(vectors, self.noise)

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
        tolerance = float(self.thresholds(lost).max(initial=0))
        half = kept / singular
        lost[np.linalg.norm(lost, axis=1) < _doubt(half, tolerance)] = 0  # the columns outside every dependence
        return Factor((kept * lengths * singular).T, half / lengths, lost / lengths, np.sum(singular**-2), tolerance)
