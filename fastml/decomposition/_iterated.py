"""A few principal axes of large data, from its products with vectors alone.

Eigenvalues of Z'Z err by rounding times the greatest. So the axes are found in tiers: those that can be trusted
are taken out of Z, on both sides, and the search goes on in what is left.
"""

from typing import NamedTuple, Protocol

import numpy as np

from fastml._core.data.validation import Array
from fastml._core.linalg.factor import NEGLIGIBLE
from fastml._core.linalg.samples import Samples, affine, rough_mean
from fastml._core.runtime.limits import require_memory
from fastml._kernels.linalg.deviations import transposed_product
from fastml.decomposition._lanczos import Effort, basis_size, top_eigenvectors
from fastml.decomposition._trust import TRUSTED_FLOAT64, all_trusted, count_trusted

_LEAST = 1e-140  # a smaller sum of squares could not be squared again
_BATCH = 32  # columns measured at once


class Deviations(Protocol):
    """The deviations Z of samples from origin + offset, which is their mean, or 0 if they are not centred."""

    origin: Array
    offset: Array

    def squares(self) -> Array: ...
    def times(self, V: Array) -> Array: ...
    def transposed_times(self, U: Array) -> Array: ...


class DenseDeviations:
    """`SparseDeviations` for dense, unweighted samples. Floats are read in place."""

    def __init__(self, samples: Samples) -> None:
        X = samples.X
        assert isinstance(X, np.ndarray)
        self.X = X if X.dtype.kind == "f" else X.astype(np.float64)
        self.origin = rough_mean(X) if samples.centred else np.zeros(X.shape[1])
        sums, squares = np.zeros((2, X.shape[1]))
        for rows, _ in samples.blocks(1 + 100_000 // X.shape[1]):
            moved = rows - self.origin
            sums += moved.sum(axis=0)
            squares += np.einsum("ij,ij->j", moved, moved)
        self.offset = sums / len(X) if samples.centred else self.origin
        self._squares = np.maximum(squares - sums * self.offset, 0)

    def squares(self) -> Array:
        """The diagonal of Z'Z."""
        return self._squares

    def times(self, V: Array) -> Array:
        """Z V."""
        return affine(self.X, self.origin, V, -np.einsum("i,ij->j", self.offset, V), np.float64)

    def transposed_times(self, U: Array) -> Array:
        """Z'U."""
        return transposed_product(self.X, self.origin, np.ascontiguousarray(U)) - np.outer(self.offset, U.sum(axis=0))


class IteratedAxes(NamedTuple):
    axes: Array
    squares: Array
    rest: float  # the sum of squares in all other directions
    converged: bool


def _without(basis: Array, columns: Array) -> Array:
    """The columns, less their parts along the basis's orthonormal rows."""
    return columns - basis.T @ (basis @ columns) if len(basis) else columns


class _Remainder:
    """(I - U U') Z (I - V V'), where U and V are the singular vectors found so far."""

    def __init__(self, Z: Deviations, n: int, d: int) -> None:
        self.Z, self.column_squares = Z, Z.squares()
        self.scores, self.singular, self.axes = np.empty((0, n)), np.empty(0), np.empty((0, d))

    def times(self, V: Array) -> Array:
        return _without(self.scores, self.Z.times(_without(self.axes, V)))

    def transposed_times(self, U: Array) -> Array:
        return _without(self.axes, self.Z.transposed_times(_without(self.scores, U)))

    def take_out(self, axes: Array, singular: Array) -> None:
        """Add a tier. Its axes' tiny parts along the earlier, longer axes are first made to give no score there."""
        if len(self.axes):
            axes = _without(self.axes, axes.T).T
            axes -= (self.scores @ self.Z.times(axes.T) / self.singular[:, None]).T @ self.axes
        self.scores = np.vstack([self.scores, (self.times(axes.T) / singular).T])
        self.singular, self.axes = np.append(self.singular, singular), np.vstack([self.axes, axes])

    def vanishes(self) -> bool:
        """Whether only rounding is left of a random mix of the columns, each scaled to length 1."""
        live = self.column_squares > _LEAST
        shares, mix = np.random.default_rng(0).normal(size=(live.sum(), 2)), np.zeros((len(live), 2))
        mix[live] = shares / np.sqrt(self.column_squares[live, None])
        return bool(np.linalg.norm(self.times(mix)) <= NEGLIGIBLE * np.linalg.norm(shares))

    def sum_of_squares(self) -> float:
        """By subtraction in each column, except in those where it cancels."""
        left = self.column_squares - np.square(self.Z.transposed_times(self.scores.T)).sum(axis=1)
        cancelled = (left < TRUSTED_FLOAT64 * self.column_squares).nonzero()[0]
        for first in range(0, len(cancelled), _BATCH):
            some = cancelled[first : first + _BATCH]
            picks = np.zeros((len(left), len(some)))
            picks[some, np.arange(len(some))] = 1
            left[some] = np.square(self.times(picks)).sum(axis=0)
        return float(left.sum())


def _next_tier(Z: _Remainder, k: int, effort: Effort) -> tuple[Array, Array, bool]:
    """Of the k leading axes, those that can be trusted; their singular values; and whether the search converged."""
    n, d = Z.scores.shape[1], Z.axes.shape[1]
    if n >= d:
        squares, axes, converged = top_eigenvectors(lambda rows: Z.transposed_times(Z.times(rows.T)).T, d, k, effort)
        count = count_trusted(squares)
        return axes[:count], np.sqrt(squares[:count]), converged
    squares, scores, converged = top_eigenvectors(lambda rows: Z.times(Z.transposed_times(rows.T)).T, n, k, effort)
    columns, singular, _ = np.linalg.svd(Z.transposed_times(scores[: count_trusted(squares)].T), full_matrices=False)
    return columns.T, singular, converged


def iterate(Z: Deviations, n: int, rank: int, k: int, effort: Effort) -> IteratedAxes:
    """The k leading axes of n samples, which span at most `rank` dimensions."""
    d = len(Z.origin)
    room = 16.0 * basis_size(k, effort.block) * min(n, d) + 24.0 * k * (n + d)
    require_memory(room, f"The search for {k:,} components", "Lower n_components.")
    remainder, converged = _Remainder(Z, n, d), True
    total = float(remainder.column_squares.sum())
    exhausted = total < _LEAST
    while not exhausted and len(remainder.axes) < k:
        axes, singular, settled = _next_tier(remainder, k - len(remainder.axes), effort)
        converged &= settled
        if len(axes) == k and all_trusted(squares := singular**2, total, rank):
            return IteratedAxes(axes, squares, total - squares.sum(), converged)
        remainder.take_out(axes, singular)
        exhausted = remainder.vanishes()
    axes, squares = remainder.axes, remainder.singular**2
    if missing := k - len(axes):  # any directions will do for those that have no variance
        filler = _without(axes, np.random.default_rng(0).normal(size=(d, missing)))
        axes, squares = np.vstack([axes, np.linalg.qr(filler)[0].T]), np.append(squares, np.zeros(missing))
    return IteratedAxes(axes, squares, 0.0 if exhausted else remainder.sum_of_squares(), converged)
