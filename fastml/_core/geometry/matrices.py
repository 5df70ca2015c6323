"""Matrices of distances: computing them, by the tile or by a user's function, and checking those that are given."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fastml._core.data.resolution import precision_of
from fastml._core.data.validation import Array, first_place, refuse_not_finite
from fastml._core.geometry.metric import NAMES, Metric
from fastml._core.geometry.tiles import exact_tile
from fastml._core.runtime.limits import require_memory
from fastml._kernels.arrays.extent import extent
from fastml._kernels.arrays.rows import Rows
from fastml._kernels.arrays.squareform import Square
from fastml._kernels.distance.pairwise import Layout, store_distances

# Looking these up on each call would show in a small `cdist`.
_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_MATRIX, _TRANSPOSED = Layout.MATRIX, Layout.TRANSPOSED
_CONDENSED, _MIRRORED = Layout.CONDENSED, Layout.MIRRORED

_LEAST_CHECKED = 1 << 20  # entries of a result above which the memory for it is checked first
_LEAST_MIRRORED_BYTES = 320  # in a row. Below that, computing each distance twice is cheaper than mirroring it.
_FEW_COLUMNS = 24  # columns fill the vectors' lanes, so fewer leave many empty
_SAMPLE = 128  # entries of a row that show its typical size


def allocate(shape: tuple[int, ...], dtype: np.dtype[Any] = _FLOAT64) -> Array:
    """Room for a result, or a refusal."""
    size = math.prod(shape)
    if size > _LEAST_CHECKED:
        require_memory(
            size * dtype.itemsize,
            f"Distances of shape {shape}",
            "Use fastml.neighbors for the nearest points, or metrics.pairwise_distances_chunked to go by blocks.",
        )
    return np.empty(shape, dtype)


def most_points_to_store(d: int) -> int:
    """Up to so many points of d features, a job that could do without the matrix may keep it, in 128 MB at most."""
    return min(8 * d, 4000)


def choose_layout(X: Rows, Y: Rows, itemsize: int) -> Layout:
    """The quickest way to fill a matrix. Each gives the same bits."""
    if X is Y and X.array.size * itemsize > _LEAST_MIRRORED_BYTES * X.n:
        return _MIRRORED
    if Y.n < _FEW_COLUMNS and X.n > 4 * Y.n:
        return _TRANSPOSED
    return _MATRIX


def fill_matrix(metric: Metric, X: Rows, Y: Rows, out: Array, gamma: float = math.nan) -> Array:
    """Every distance from X to Y, or exp(-gamma x each). If all three are float32, so is the arithmetic."""
    layout = choose_layout(X, Y, out.itemsize)
    if layout is _TRANSPOSED:
        X, Y = Y, X
    float32 = out.dtype == _FLOAT32 and X.array.dtype == Y.array.dtype == _FLOAT32
    store_distances(exact_tile(metric.formula, X, Y, float32), out, layout, gamma)
    return out


def fill_condensed(metric: Metric, X: Rows, out: Array) -> Array:
    store_distances(exact_tile(metric.formula, X, X), out, _CONDENSED)
    return out


def unless_known(function: Callable[..., Any]) -> Any:
    """The name of one of our own or SciPy's metric functions, which the tile can stand in for; else the function."""
    known = getattr(function, "__module__", None) in ("fastml.distance", "scipy.spatial.distance")
    return function.__name__ if known and function.__name__ in NAMES else function


def call_matrix(function: Callable[..., Any], X: Array, Y: Array, arguments: Mapping[str, Any], out: Array) -> Array:
    for i, x in enumerate(X):
        out[i] = [function(x, y, **arguments) for y in Y]
    return out


def call_condensed(function: Callable[..., Any], X: Array, arguments: Mapping[str, Any], out: Array) -> Array:
    start = 0
    for i, x in enumerate(X, 1):
        out[start : start + len(X) - i] = [function(x, y, **arguments) for y in X[i:]]
        start += len(X) - i
    return out


def points_in_condensed(length: int, name: str) -> int:
    """The n for which there are `length` pairs."""
    n = (1 + math.isqrt(1 + 8 * length)) // 2
    if n * (n - 1) // 2 != length:
        raise ValueError(
            f"{name} has {length} entries, which is not n (n - 1) / 2 for any n, so it is not a condensed distance "
            f"vector. If it is one column of points, use {name}.reshape(-1, 1)."
        )
    return n


def as_stored(distances: Array, name: str) -> tuple[Array, float]:
    """Finite distances as floats, and the greatest of their magnitudes."""
    if distances.dtype.kind != "f":
        distances = distances.astype(np.float64)
    greatest = extent(distances)[1]
    if not greatest < math.inf:
        refuse_not_finite(distances, name)
    return distances, greatest


def _rounding_share(D: Array) -> float:
    """The share of a typical distance that the usual |x|^2 + |y|^2 - 2 x.y leaves in doubt."""
    if D.dtype.kind != "f":
        return 0.0
    return 1e-3 if D.itemsize == 4 else 1e-6


def _rounding_by_row(D: Array) -> Array:
    """How far from 0 rounding may leave a distance in each row. A condensed vector is one row.

    It follows the median of a row's distinct sizes, so a stand-in for infinity cannot raise it, however common.
    """
    rows = np.atleast_2d(D)
    if D.dtype.kind != "f" or not D.size:
        return np.zeros(len(rows))
    sizes = np.abs(rows[:, :: rows.shape[1] // _SAMPLE + 1])
    sizes[~np.isfinite(sizes)] = 0
    sizes.sort(axis=1)
    ranks = (np.diff(sizes, prepend=0) > 0).cumsum(axis=1)  # among the distinct nonzero sizes, from 1
    count = ranks[:, -1:]
    median = sizes[np.arange(len(sizes)), (2 * ranks >= count).argmax(axis=1)]
    typical = np.where(count[:, 0] > 1, median, 0).astype(np.float64)
    # 1 - a similarity has the rounding of 1, however small it is. It shows: no entry has a bit below that of 1/2.
    last_bit = precision_of(D.dtype)
    coarse = ~np.fmod(sizes, last_bit / 2).any(axis=1)
    from_one = 16 * last_bit * np.where(coarse, 1, sizes[:, -1].clip(max=1))
    return np.maximum(_rounding_share(D) * typical, from_one)


def flaw_in_square(D: Array, name: str, tolerance: float | None = None, *, symmetric: bool = True) -> str | None:
    """Why D is not a symmetric matrix with a zero diagonal, if it is not: within `tolerance`, or else rounding."""
    if D.ndim != 2 or D.shape[0] != D.shape[1]:
        return f"The distance matrix {name} must be square; got shape {D.shape}."
    share = _rounding_share(D) if tolerance is None else 0.0
    flaw = _flaw(D, name, np.full(len(D), float(tolerance or 0)), share, symmetric)
    if flaw and tolerance is None:  # the allowances cost a sort, which most matrices can do without
        return _flaw(D, name, _rounding_by_row(D), share, symmetric)
    return flaw


def _flaw(D: Array, name: str, allowances: Array, share: float, symmetric: bool) -> str | None:
    diagonal = D.diagonal()
    if diagonal.any():
        off = ~(np.abs(diagonal.astype(np.float64)) <= allowances)  # NaN is off
        if off.any():
            row = off.argmax()
            return f"The distance matrix {name} must have a zero diagonal, but has {diagonal[row]} in row {row}."
    if symmetric and (place := Square(D, len(D)).asymmetry(allowances, share)):
        i, j = place
        return f"The distances {name} must be symmetric, but row {i}, column {j} is {D[i, j]} and not {D[j, i]}."
    return None


def looks_like_distances(X: Array) -> bool:
    """Whether a matrix is square, symmetric, hollow, non-negative and not all zeros."""
    if X.shape[0] != X.shape[1]:
        return False
    greatest = float(X.max())
    if not np.abs(X.diagonal(), dtype=float).max() < 0.01 * greatest:
        return False
    allowance = min(float(np.median(_rounding_by_row(X))), greatest)
    return X.min() >= -allowance and flaw_in_square(X, "") is None


def as_square(D: Array, name: str) -> tuple[Array, float]:
    """`as_stored` for a matrix that must be symmetric and hollow, up to rounding."""
    D, greatest = as_stored(D, name)
    if flaw := flaw_in_square(D, name):
        raise ValueError(flaw)
    return D, greatest


def as_nonnegative(D: Array, name: str) -> Array:
    """`as_stored` for distances that must not be negative, beyond rounding."""
    floats = as_stored(D, name)[0]
    if floats.min() < 0:
        floors = -_rounding_by_row(D)
        if (floats.min(axis=-1) < floors).any():
            place = first_place(floats < (floors[:, None] if D.ndim == 2 else floors))
            raise ValueError(f"Negative values in data: the distances {name} have one at {place}.")
    return floats
