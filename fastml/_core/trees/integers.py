"""Columns of large integers in a table that is read as float64, such as ids or nanoseconds beside floats.

Each value is held as a complex number: the nearest float, and what rounding took from it. NumPy sorts complex numbers
by the first part and then the second, which is the integers' order. A tree only compares, so its kernels get stand-ins.
"""

import math
from numbers import Integral
from typing import Any

import numpy as np

from fastml._core.data.validation import Array, exact_array, may_be_rounded
from fastml._core.trees.features import Encoded, table_columns
from fastml._kernels.arrays.extent import extent

LargeIntegers = dict[int, Array]  # by feature: the pairs of its rows


def rounding_error(integers: Array, nearest: Array) -> Array:
    """integers - nearest, exactly. Without its low 11 bits, a 64-bit integer is exactly a float."""
    low_bits = integers & 2047
    return (integers - low_bits - nearest) + low_bits


def large_integers(X: Any, matrix: Array) -> LargeIntegers:
    """The columns of X whose integers may have been rounded in reading it as `matrix`."""
    if isinstance(X, Encoded):
        return large_integers(X.source, matrix)
    has_one_type = isinstance(X, np.ndarray) and X.dtype != object
    if has_one_type or matrix.dtype != np.float64 or extent(matrix)[1] < 2**53:
        return {}
    features = [feature for feature, column in enumerate(matrix.T) if may_be_rounded(column)]
    columns = table_columns(X) if features else []
    pairs = {}
    for feature in features:
        exact = exact_array(columns[feature], "X")
        nearest = matrix[:, feature]
        if exact.dtype.kind in "iu":
            pairs[feature] = nearest + 1j * rounding_error(exact, nearest)
        elif exact.dtype == object:
            lost = [int(x) - int(float(x)) if isinstance(x, Integral) else 0 for x in exact]
            pairs[feature] = nearest + 1j * np.array(lost, np.float64)
    return pairs


def long_integers(matrix: Array) -> LargeIntegers:
    """The columns of a matrix of 64-bit integers whose values, or the halves between them, floats would round."""
    if matrix.dtype not in (np.int64, np.uint64) or extent(matrix)[1] < 2**52:
        return {}
    nearest = matrix.T.astype(np.float64)
    features = np.flatnonzero(np.abs(nearest).max(axis=1) >= 2**52).tolist()
    return {
        feature: nearest[feature] + 1j * rounding_error(matrix[:, feature], nearest[feature]) for feature in features
    }


def widest_remainders(thresholds: Array) -> Array:
    """How far above each threshold an integer can lie and still round to it. A tie rounds to the even float."""
    large = np.isfinite(thresholds) & (np.abs(thresholds) >= 2**53)
    values, remainders = thresholds[large], np.zeros(len(thresholds))
    remainders[large] = (np.nextafter(values, math.inf) - values) / 2 - 0.5 * (values.view(np.int64) & 1)
    return remainders


def pair_sum(a: Array, b: Array) -> Array:
    """a + b as a pair, by Knuth's two-sum."""
    total = a.real + b.real
    from_b = total - a.real
    rest = (a.real - (total - from_b)) + (b.real - from_b) + (a.imag + b.imag)
    nearest = total + rest
    return nearest + 1j * ((total - nearest) + rest)


def midway(low: Array, high: Array) -> tuple[Array, Array]:
    """The nearest floats to the means of these pairs, and what rounding took."""
    middle = pair_sum(low / 2, high / 2)
    return middle.real, middle.imag


class StandIn:
    """A column of floats in the order of these pairs: their offsets from the least, nudged apart where those tie."""

    def __init__(self, pairs: Array) -> None:
        present = ~np.isnan(pairs)
        self.values, places = np.unique(pairs[present], return_inverse=True)
        offsets = np.abs(pair_sum(self.values / 2, -self.values[:1] / 2).real)  # halved, so that none overflows
        steps = np.arange(len(offsets))  # a positive float's bits count up with it
        self.offsets = (np.maximum.accumulate(offsets.view(np.int64) - steps) + steps).view(np.float64)
        self.column = np.full(len(pairs), math.nan)
        self.column[present] = self.offsets[places]
        self.is_blurred_by_float32 = bool(self.offsets[-1] < abs(self.values[-1].real) * 2**-13)

    def exact(self, thresholds: Array) -> tuple[Array, Array]:
        """Thresholds, and what rounding took from them, that part the values as these part the column."""
        above = self.offsets.searchsorted(thresholds, "right")
        low, high = self.values[above - 1], self.values[above]
        shifted = pair_sum(self.values[:1] / 2, thresholds) * 2
        parting = np.where((low <= shifted) & (shifted < high), shifted, pair_sum(low / 2, high / 2))
        parting = np.where(parting < high, parting, low)  # adjacent floats beside the integers
        return parting.real, parting.imag
