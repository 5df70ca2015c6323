"""The weighted rows that a linear method fits, and the products of a dense or sparse matrix that it needs."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastml._core.data.resolution import is_constant, precision_of, rounding
from fastml._core.data.scaling import SAFE, difference, integer_origin, units_of
from fastml._core.data.sparse import Csr, Matrix, dense
from fastml._core.data.validation import Array, require_finite
from fastml._core.runtime.limits import require_memory
from fastml._kernels.arrays.extent import extent
from fastml._kernels.linalg import csr_algebra
from fastml._kernels.linalg.projection import project
from fastml._kernels.linalg.thin import thin_product

FEW_ROWS = 61  # that are looked at to guess a mean


def float_type(X: Matrix) -> type:
    """The type of the results for X."""
    return np.float32 if X.dtype == np.float32 else np.float64


def in_doubles(X: Csr) -> Csr:
    return replace(X, data=X.data.astype(np.float64, copy=False))


def transposed(X: Csr) -> Csr:
    """For float64 X."""
    return Csr(*csr_algebra.transpose(X), X.shape[::-1])


def rough_mean(X: Array, weights: Array | None = None) -> Array:
    """The mean of a few rows, exact for a constant column. Sums of squares about it do not cancel."""
    step = len(X) // FEW_ROWS + 1
    few = X[::step].astype(np.float64)
    shares = np.full(len(few), 1 / len(few)) if weights is None else weights[::step] / weights[::step].sum()
    return few[0] + np.einsum("i,ij->j", shares, few - few[0])


def affine(X: Matrix, origin: Array, matrix: Array, offset: Array, dtype: type, float32: bool = False) -> Array:
    """(X - origin) @ matrix + offset, for finite X. With `float32`, X of that type is multiplied as it is."""
    n, k = X.shape[0], matrix.shape[1]
    require_memory(n * k * np.dtype(dtype).itemsize, f"A result of {n:,} x {k:,}", "Pass fewer rows at a time.")
    out: Array = np.empty((n, k), dtype)
    if not k:
        return out
    if isinstance(X, Csr):
        X = in_doubles(X)
        rest = origin
        if origin.any():  # in columns that are over half full, subtracting it afterwards could cancel
            filled = np.where(2 * np.bincount(X.indices, minlength=X.shape[1]) > n, origin, 0)
            X = _subtract(X, filled)
            rest = origin - filled
        return np.add(csr_algebra.multiply(X, matrix), offset - rest @ matrix, out=out)
    if not project(X, origin, matrix, offset, out, float32):
        require_finite(X, "X")
        if float32:
            project(X, origin, matrix, offset, out, False)
    return out


def product(A: Array, B: Array) -> Array:
    """A B in float64, not by BLAS, whose threads would spin beside ours."""
    if B.size < 1000 or not A.size:
        return thin_product(A, B)
    return affine(A, np.zeros(len(B)), B, np.zeros(B.shape[1]), np.float64)


def _subtract(X: Csr, origin: Array) -> Csr:
    return Csr(*csr_algebra.subtract(X, origin), X.shape) if origin.any() else X


class Samples(NamedTuple):
    """Features X and float64 targets Y, in `units`, with positive weights in `weight_unit`."""

    X: Matrix
    Y: Array
    weights: Array | None
    centred: bool  # whether the columns are measured from their means, or from zero
    units: Array  # one for each column of [X, Y]
    weight_unit: float
    precision: float | Array  # the relative rounding of X, or of each of its columns, as it was given
    base: Array | None = None  # what has been subtracted from each column of [X, Y], in the user's units

    @classmethod
    def of(cls, X: Matrix, Y: Array | None = None, weights: Array | None = None, centred: bool = True) -> "Samples":
        """Dense X is not looked at yet: the first pass over it finds a value that is not finite."""
        Y = np.empty((X.shape[0], 0)) if Y is None else Y.reshape(len(Y), -1).astype(np.float64, copy=False)
        precision = precision_of(X.dtype)
        X = in_doubles(X) if isinstance(X, Csr) else X
        unit = 1.0
        if weights is not None:
            unit = float(np.ldexp(0.5, np.frexp(weights.max())[1]))
            weights = weights / unit
            if len(present := weights.nonzero()[0]) < len(weights):
                if not isinstance(X, Csr):
                    require_finite(X, "X")
                X, Y, weights = X[present], Y[present], weights[present]
        return cls(X, Y, weights, centred, np.ones(X.shape[1] + Y.shape[1]), unit, precision)

    @classmethod
    def about_integers(cls, X: Matrix, Y: Array, weights: Array | None) -> "Samples":
        """Centred samples, in which integers too long for float64 are measured from a `base` near them."""
        Y = Y.reshape(len(Y), -1)
        x_base = None if isinstance(X, Csr) else integer_origin(X, weights)
        y_base = integer_origin(Y, weights)
        if x_base is None and y_base is None:
            return cls.of(X, Y, weights)
        d = X.shape[1]
        precision = precision_of(X.dtype)
        base = np.zeros(d + Y.shape[1])
        if x_base is not None:
            X, base[:d] = difference(np.asarray(X), x_base), x_base
        if y_base is not None:
            Y, base[d:] = difference(Y, y_base), y_base
        return cls.of(X, Y, weights)._replace(precision=precision, base=base)

    @property
    def total(self) -> float:
        return float(len(self.Y) if self.weights is None else self.weights.sum())

    def with_targets(self, chosen: Array) -> "Samples":
        """Only the targets with these numbers."""
        d = self.X.shape[1]
        kept = np.append(np.arange(d), d + chosen)
        base = None if self.base is None else self.base[kept]
        return self._replace(Y=self.Y.take(chosen, axis=1), units=self.units[kept], base=base)

    def resolve(self, mean: Array, squares: Array) -> tuple[Array, Array]:
        """Which features vary, and the length of each one's last bits, with the sign of its mean."""
        d, total = len(mean), self.total
        if self.centred and self.weights is not None and self.weights.max() > total / 2:
            # The mean follows a row that outweighs all the others, so its own weight adds nothing to a spread.
            total = 2 * np.delete(self.weights, self.weights.argmax()).sum() or total
        units, root = self.units[:d], math.sqrt(total)
        deviation = np.sqrt(np.maximum(squares, 0)) / root * units
        mean = mean * units if self.base is None else mean * units + self.base[:d]
        noise = rounding(np.hypot(mean, deviation), self.precision) / units * root
        return ~is_constant(deviation, mean, self.precision), np.copysign(noise, mean)

    def weigh(self, rows: Array) -> Array:
        """Times the roots of the weights."""
        return rows if self.weights is None else rows * np.sqrt(self.weights)[:, None]

    def in_safe_units(self, *, alike: bool = False, least: float = 0) -> "Samples":
        """Checked, and rescaled if need be: the features all `alike`, and as if none were smaller than `least`."""
        X, d = self.X, self.X.shape[1]
        values = X.data if isinstance(X, Csr) else X
        require_finite(values, "X")
        ranges = [extent(part) for part in (values, self.Y) if part.dtype == np.float64]
        if all(low > 1 / SAFE and high < SAFE for low, high in ranges):
            return self
        if isinstance(X, Csr):
            greatest = np.zeros(d)
            np.maximum.at(greatest, X.indices, np.abs(X.data))
        else:
            greatest = np.abs(X, dtype=np.float64).max(axis=0)
        greatest = np.maximum(np.full(d, greatest.max()) if alike else greatest, least)
        units = units_of(np.append(greatest, np.abs(self.Y).max(axis=0)))
        X = replace(X, data=X.data / units[X.indices]) if isinstance(X, Csr) else X / units[:d]
        return self._replace(X=X, Y=self.Y / units[d:], units=self.units * units)

    def deviations(self, columns: Array) -> tuple[Array, Array]:
        """A weighed float64 copy of dense columns about their means, and those means."""
        if not self.centred:
            return self.weigh(columns.astype(np.float64)), np.zeros(columns.shape[1])
        origin = rough_mean(columns, self.weights)
        moved = columns - origin
        offset = np.average(moved, axis=0, weights=self.weights)
        moved -= offset
        return self.weigh(moved), origin + offset

    def blocks(self, height: int) -> Iterator[tuple[Array, Array]]:
        """Dense runs of rows of X, each with the roots of its weights as a column."""
        X, n = self.X, len(self.Y)
        for start in range(0, n, height):
            end = min(start + height, n)
            rows = dense(X[start:end])
            yield rows, np.ones((1, 1)) if self.weights is None else np.sqrt(self.weights[start:end, None])


class SparseDeviations:
    """The weighed deviations of sparse samples from their means, as Z = rows - roots offset', never formed.

    Columns that are over half full, by weight, have their mean subtracted outright, which about doubles them at
    most. In the others the mean is below the standard deviation, so subtracting it afterwards cancels nothing.
    """

    def __init__(self, samples: Samples, room: csr_algebra.PanelRoom | None = None) -> None:
        """A `room` speeds up a long run of products on one thread."""
        self._room = room
        X, weights, total = samples.X, samples.weights, samples.total
        assert isinstance(X, Csr)
        n, d = X.shape
        self.roots = samples.weigh(np.ones((n, 1)))
        self.origin, self.offset = np.zeros(d), np.zeros(d)
        if samples.centred:
            each = None if weights is None else weights.repeat(np.diff(X.indptr))
            if (filled := 2 * np.bincount(X.indices, each, d) > total).any():
                shares = np.ones(n) if weights is None else weights
                few = np.searchsorted(shares.cumsum(), (np.arange(FEW_ROWS) + 0.5) * (total / FEW_ROWS))
                self.origin[filled] = _column_medians(X[few], filled)
                X = _subtract(X, self.origin)
        if weights is not None:
            X = replace(X, data=X.data * self.roots[:, 0].repeat(np.diff(X.indptr)))
        self.rows, self.columns = X, transposed(X)
        if samples.centred:
            self.offset = csr_algebra.multiply(self.columns, self.roots)[:, 0] / total
        self.total = total
        self.centred = samples.centred

    def squares(self) -> Array:
        """The diagonal of Z'Z."""
        return csr_algebra.row_squares(self.columns) - self.total * self.offset**2

    def gram(self) -> Array:
        """Z'Z."""
        return csr_algebra.sparse_gram(self.rows, self.columns) - self.total * np.outer(self.offset, self.offset)

    def times(self, V: Array) -> Array:
        """Z V."""
        product = csr_algebra.multiply(self.rows, V, self._room)
        if self.centred:
            product -= self.roots * np.einsum("i,ij->j", self.offset, V)
        return product

    def transposed_times(self, U: Array) -> Array:
        """Z'U."""
        product = csr_algebra.multiply(self.columns, U, self._room)
        if self.centred:
            product -= self.offset[:, None] * np.einsum("i,ij->j", self.roots[:, 0], U)
        return product


def dense_columns(X: Csr, chosen: Array) -> Array:
    """The columns that a mask picks."""
    kept = chosen[X.indices]
    values = np.zeros((X.shape[0], chosen.sum()))
    rows = np.arange(X.shape[0]).repeat(np.diff(X.indptr))
    values[rows[kept], (chosen.cumsum() - 1)[X.indices[kept]]] = X.data[kept]
    return values


def _column_medians(X: Csr, chosen: Array) -> Array:
    """A median lies within a standard deviation of the mean, and leaves a column of ones with nothing stored."""
    return np.sort(dense_columns(X, chosen), axis=0)[X.shape[0] // 2]
