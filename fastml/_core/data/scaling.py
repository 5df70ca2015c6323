"""Exact changes of coordinates that keep sums of squares and means accurate."""

import math
from typing import Any

import numpy as np

from fastml._core.data.validation import Array, first_place
from fastml._kernels.arrays.extent import extent
from fastml._kernels.arrays.rows import Rows

SAFE = 1e60  # magnitudes within this factor of 1 can be squared, weighted and summed


def units_of(greatest: Any) -> Array:
    """Powers of two to divide by, so that magnitudes up to `greatest` are safe: 1 where they already are."""
    safe = (greatest == 0) | ((greatest > 1 / SAFE) & (greatest < SAFE))
    return np.where(safe, 1.0, np.ldexp(0.5, np.frexp(greatest)[1]))


def safe_unit(greatest: float) -> float:
    """`units_of` for one number, without the cost of NumPy's calls."""
    return 1.0 if greatest == 0 or 1 / SAFE < greatest < SAFE else math.ldexp(0.5, max(math.frexp(greatest)[1], -1000))


def common_unit(values: Array, greatest: float, name: str) -> float:
    """`safe_unit`, unless one huge value would make the squares of the others vanish."""
    unit = safe_unit(greatest)
    if unit > 1 and (least := extent(values)[0]) < 1e-140 * unit:
        raise ValueError(
            f"{name} holds {greatest:.3g} at {first_place(np.abs(values) == greatest)}, too far above {least:.3g} for "
            "both to be squared. If it stands for infinity or a missing value, drop or clip it."
        )
    return unit


def difference(X: Array, origin: Array) -> Array:
    """X - origin as float64. 64-bit integers are subtracted before they are rounded."""
    if not _holds_long_integers(X):
        return np.subtract(X, origin, dtype=np.float64)
    if origin.dtype == X.dtype:
        gap = (np.maximum(X, origin) - np.minimum(X, origin)).view(np.uint64).astype(np.float64)
        return np.where(origin > X, -gap, gap)
    low = X & 2047  # float64 holds the other 53 bits exactly
    return np.subtract(X - low, origin, dtype=np.float64) + low


def _holds_long_integers(X: Array) -> bool:
    return X.dtype.kind in "iu" and X.itemsize == 8


def integer_origin(X: Array, weights: Array | None) -> Array | None:
    """A typical value of each column of integers that float64 would round, and 0 for the others; or None if none is."""
    return far_origin(X, weights) if _holds_long_integers(X) else None


def far_origin(X: Array, weights: Array | None) -> Array | None:
    """A typical value of each column in which that is 2^52 or more, and 0 for the others; or None if none is."""
    step = len(X) // 15 + 1
    few = X[::step] if weights is None else X[weights.nonzero()[0][:: np.count_nonzero(weights) // 15 + 1]]
    middle = np.sort(few, axis=0)[len(few) // 2].astype(np.float64)
    far = np.abs(middle) >= 2.0**52
    return np.where(far, middle, 0) if far.any() else None


def near_origin(points: Rows) -> tuple[Rows, float]:
    """The points, with far-off features shifted to zero and divided by a safe unit, and that unit.

    A feature is shifted only if all its values lie within a factor of two, when the subtraction is exact.
    """
    X = points.array
    sample = X[:: points.n // 16 + 1].astype(np.float64) / 32
    if (np.ptp(sample, axis=0) * 16 < np.abs(sample[0])).any():
        low, high = X.min(axis=0), X.max(axis=0)
        origin = np.where((low > 0) & (high / 2 <= low), low, np.where((high < 0) & (low / 2 >= high), high, 0))
        points = Rows(difference(X, origin.astype(X.dtype)))
    unit = common_unit(points.array, points.greatest, "X")
    return (points if unit == 1 else Rows(points.array / unit)), unit
