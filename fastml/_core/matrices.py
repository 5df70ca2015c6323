"""Matrices of distances: computing them, by the tile or by a user's function, and checking those that are given."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fastml._core.index import exact_tile
from fastml._core.limits import require_memory
from fastml._core.metric import NAMES, Metric
from fastml._core.validation import Array, first_place, refuse_not_finite
from fastml._kernels.extent import extent
from fastml._kernels.pairwise import Layout, store_distances
from fastml._kernels.rows import Rows
from fastml._kernels.square import Square

_FLOAT64 = np.dtype(np.float64)
_MATRIX, _TRANSPOSED, _CONDENSED, _MIRRORED = Layout


def allocate(shape: tuple[int, ...], dtype: np.dtype[Any] = _FLOAT64) -> Array:
    """Room for a result, or a refusal."""
    if (size := math.prod(shape)) > 1 << 20:
        require_memory(
            size * dtype.itemsize,
            f"Distances of shape {shape}",
            "Use fastml.neighbors for the nearest points, or metrics.pairwise_distances_chunked to go by blocks.",
        )
    return np.empty(shape, dtype)


def most_points_to_store(d: int) -> int:
    """Up to so many points of d features, a job that could do without the matrix may keep it, in 128 MB at most."""
    return min(8 * d, 4000)


def fill_matrix(metric: Metric, X: Rows, Y: Rows, out: Array, gamma: float = math.nan) -> Array:
    """Every distance from X to Y, or exp(-gamma x each). If `out` is float32, so is the arithmetic where it can be."""
    if X is Y and X.array.size * out.itemsize > 800 * X.n:  # below that, computing twice is cheaper than mirroring
        layout = _MIRRORED
    elif Y.n < 24 and X.n > 4 * Y.n:  # columns fill the vectors' lanes
        X, Y, layout = Y, X, _TRANSPOSED
    else:
        layout = _MATRIX
    store_distances(exact_tile(metric.formula, X, Y, out.itemsize == 4), out, layout, gamma)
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


def rounding_allowance(D: Array, greatest: float) -> float:
    """How far from symmetric or hollow the usual |x|^2 + |y|^2 - 2 x.y leaves a matrix."""
    return 0.0 if D.dtype.kind != "f" else greatest * (1e-3 if D.itemsize == 4 else 1e-6)


def flaw_in_square(D: Array, name: str, tolerance: float, *, symmetric: bool = True) -> str | None:
    """Why D is not a symmetric matrix with a zero diagonal, if it is not."""
    if D.ndim != 2 or D.shape[0] != D.shape[1]:
        return f"The distance matrix {name} must be square; got shape {D.shape}."
    diagonal = D.diagonal()
    if diagonal.any() and (off := ~(np.abs(diagonal.astype(np.float64)) <= tolerance)).any():
        return (
            f"The distance matrix {name} must have a zero diagonal, but has {diagonal[off][0]} in row {off.argmax()}."
        )
    if symmetric and (place := Square(D, len(D)).asymmetry(tolerance)):
        i, j = place
        return f"The distances {name} must be symmetric, but row {i}, column {j} is {D[i, j]} and not {D[j, i]}."
    return None


def as_square(D: Array, name: str) -> tuple[Array, float]:
    """`as_stored` for a matrix that must be symmetric and hollow, up to rounding."""
    D, greatest = as_stored(D, name)
    if flaw := flaw_in_square(D, name, rounding_allowance(D, greatest)):
        raise ValueError(flaw)
    return D, greatest


def as_nonnegative(D: Array, name: str) -> Array:
    """`as_stored` for distances that must not be negative, beyond rounding."""
    D, greatest = as_stored(D, name)
    if D.min() < (floor := -rounding_allowance(D, greatest)):
        raise ValueError(f"Negative values in data: the distances {name} have one at {first_place(floor > D)}.")
    return D
