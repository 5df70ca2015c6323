"""The means of the columns and the sums of their products, which least squares and PCA both start from."""

from typing import NamedTuple

import numpy as np

from fastml._core.data.scaling import SAFE
from fastml._core.data.sparse import Csr
from fastml._core.data.validation import Array
from fastml._core.linalg.samples import FEW_ROWS, Samples, SparseDeviations, rough_mean
from fastml._core.runtime.limits import require_memory
from fastml._kernels.linalg.gram import LEAST_SKIPPING_COLUMNS, gram

_SAFE_SQUARE = SAFE**2
_MANY_ZEROS = 0.3  # the share of a column with which its mean is within about 1.5 standard deviations of zero
_FEW_TARGETS = 32  # whose products with each other cost little


class Scatter(NamedTuple):
    """The sum of w (z - mean)(z - mean)' over the rows z of [X, Y], in the units of `samples`.

    The mean is origin + offset. Kept apart, they hold digits that rounding their sum would lose.
    """

    samples: Samples
    origin: Array
    offset: Array
    matrix: Array
    sums: Array | None = None  # of w x, if the samples are not centred

    @property
    def mean(self) -> Array:
        return self.origin + self.offset


class Targets(NamedTuple):
    """What least squares needs of Y, which leaves out the targets' products with each other."""

    mean: Array
    cross: Array  # d x targets: the sums of products with the features
    squares: Array


def measure_scatter(samples: Samples, *, float32: bool = False, least_unit: float = 0) -> Scatter:
    """One pass, unless the magnitudes are extreme. With `float32`, X is multiplied as it is where it can be."""
    _require_room(len(samples.units))
    if isinstance(samples.X, Csr):
        return _sparse(samples.in_safe_units(least=least_unit))
    with np.errstate(all="ignore"):
        scatter = _dense(samples, float32)
        squares = scatter.matrix.diagonal()
        if float32:
            return scatter if 1e-15 < squares.max() < 1e35 else measure_scatter(samples)
        if _are_safe(squares):
            return scatter
    safe = samples.in_safe_units(least=least_unit)
    return scatter if safe is samples else _dense(safe)


def measure_regression(samples: Samples, least_unit: float = 0) -> tuple[Scatter, Targets]:
    """The scatter of the features, and the targets' sums, in time and memory that are linear in the targets."""
    d, count = samples.X.shape[1], samples.Y.shape[1]
    if count <= _FEW_TARGETS:
        whole = measure_scatter(samples, least_unit=least_unit)
        scatter = Scatter(whole.samples, whole.origin[:d], whole.offset[:d], whole.matrix[:d, :d], whole.sums)
        return scatter, Targets(whole.mean[d:], whole.matrix[:d, d:], whole.matrix.diagonal()[d:].copy())
    _require_room(d)
    if isinstance(samples.X, Csr):
        samples = samples.in_safe_units(least=least_unit)
        Y, mean = samples.deviations(samples.Y)
        targets = Targets(mean, SparseDeviations(samples).transposed_times(Y), np.einsum("ij,ij->j", Y, Y))
        return _sparse(samples.with_targets(np.arange(0)))._replace(samples=samples), targets
    with np.errstate(all="ignore"):
        found = _dense(samples, whole=False)
    if not _are_safe(found.matrix[d]) and (safe := samples.in_safe_units(least=least_unit)) is not samples:
        found = _dense(safe, whole=False)
    scatter = Scatter(found.samples, found.origin[:d], found.offset[:d], found.matrix[:d, :d], found.sums)
    return scatter, Targets(found.mean[d:], found.matrix[:d, d:], found.matrix[d, d:].copy())


def _are_safe(squares: Array) -> bool:
    return bool(squares.min() > 1 / _SAFE_SQUARE and squares.max() < _SAFE_SQUARE)


def _require_room(size: int) -> None:
    require_memory(32.0 * size * size, f"The covariance of {size:,} columns", "Use fewer features.")


def _dense(samples: Samples, float32: bool = False, *, whole: bool = True) -> Scatter:
    """Unless `whole`, the matrix has only the features' rows, and then one that holds the diagonal."""
    X, Y, weights = samples.X, samples.Y, samples.weights
    assert not isinstance(X, Csr)
    if not samples.centred:
        origin = np.zeros(len(samples.units))
        sums = gram(X, Y, origin, weights, float32, whole)
        return Scatter(samples, origin, origin, sums[:-1, :-1], sums[-1, : X.shape[1]])
    mean = rough_mean(X, weights)
    if X.shape[1] >= LEAST_SKIPPING_COLUMNS:  # a column with many zeros lies near zero, and keeps them to be skipped
        mean[np.mean(X[:: len(X) // FEW_ROWS + 1] == 0, axis=0) > _MANY_ZEROS] = 0
    if Y.size:
        mean = np.concatenate([mean, rough_mean(Y, weights)])
    for _ in range(3):  # again only if the few rows were so unlike the rest that the correction would cancel
        origin = mean.astype(np.float32).astype(np.float64) if float32 else mean
        sums = gram(X, Y, origin, weights, float32, whole)
        offset = sums[-1, :-1] / sums[-1, -1]
        excess = offset * sums[-1, :-1]  # of each square, over that about the mean
        if not np.count_nonzero(excess > 0.9 * (sums.diagonal() if whole else sums[-2])[:-1]):
            break
        mean = origin + offset
    correction = offset[: len(sums) - 1, None] * sums[-1, :-1]
    if not whole:
        correction[-1] = excess
    return Scatter(samples, origin, offset, np.subtract(sums[:-1, :-1], correction, out=correction))


def _sparse(samples: Samples) -> Scatter:
    Z = SparseDeviations(samples)
    sums = None if samples.centred else Z.transposed_times(Z.roots)[:, 0]
    if not samples.Y.size:
        return Scatter(samples, Z.origin, Z.offset, Z.gram(), sums)
    Y, y_mean = samples.deviations(samples.Y)
    cross = Z.transposed_times(Y)
    matrix = np.block([[Z.gram(), cross], [cross.T, np.einsum("ij,ik->jk", Y, Y)]])
    return Scatter(samples, np.append(Z.origin, y_mean), np.append(Z.offset, 0 * y_mean), matrix, sums)


def column_products(Z: Array) -> Array:
    """Z'Z."""
    return gram(Z, np.empty((len(Z), 0)), np.zeros(Z.shape[1]), None, False)[:-1, :-1]


def row_products(Z: Array) -> Array:
    """Z Z', for a float64 matrix with more columns than rows."""
    require_memory(8.0 * Z.size + 32.0 * len(Z) ** 2, f"The products of {len(Z):,} rows", "Use fewer samples.")
    # The kernel reads targets with any strides, so all rows but one go in as those, with no copy.
    return gram(np.ascontiguousarray(Z[:1].T), Z[1:].T, np.zeros(len(Z)), None, False)[:-1, :-1]
