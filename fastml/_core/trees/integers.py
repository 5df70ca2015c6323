"""Columns of large integers in a table that is read as float64, such as ids or nanoseconds beside floats.

Each value is held as a complex number: the nearest float, and what rounding took from it. NumPy sorts complex numbers
by the first part and then the second, which is the integers' order. A tree only compares, so its kernels get ranks.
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


def ranked(matrix: Array, pairs: LargeIntegers) -> Array:
    """The matrix with ranks in these columns. NaN stays."""
    if pairs:
        matrix = matrix.copy()
    for feature, values in pairs.items():
        matrix[:, feature] = np.where(np.isnan(values), math.nan, np.unique(values, return_inverse=True)[1])
    return matrix


def ranked_thresholds(pairs: LargeIntegers, features: Array, thresholds: Array, remainders: Array) -> Array:
    """Thresholds that part the ranks as these part the values."""
    thresholds = thresholds.copy()
    for feature, values in pairs.items():
        nodes = (features == feature) & np.isfinite(thresholds)
        thresholds[nodes] = np.unique(values).searchsorted(thresholds[nodes] + 1j * remainders[nodes], "right") - 0.5
    return thresholds


def widest_remainders(thresholds: Array) -> Array:
    """How far above each threshold an integer can lie and still round to it. A tie rounds to the even float."""
    large = np.isfinite(thresholds) & (np.abs(thresholds) >= 2**53)
    values, remainders = thresholds[large], np.zeros(len(thresholds))
    remainders[large] = (np.nextafter(values, math.inf) - values) / 2 - 0.5 * (values.view(np.int64) & 1)
    return remainders


def midway(low: Array, high: Array) -> tuple[Array, Array]:
    """The nearest floats to the means of these pairs, and what rounding took, by Knuth's two-sum."""
    a, b = low.real / 2, high.real / 2
    total = a + b
    from_b = total - a
    rest = (a - (total - from_b)) + (b - from_b) + (low.imag + high.imag) / 2
    nearest = total + rest
    return nearest, (total - nearest) + rest
