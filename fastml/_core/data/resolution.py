"""What a column can resolve. Whether it varies, or depends on others, is judged by its own magnitude and type alone."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastml._core.data.frames import columns_of, is_frame, stored_types, vector_widths
from fastml._core.data.scaling import difference, far_origin, integer_origin
from fastml._core.data.validation import Array

SINGLE = 2.0**-23
DOUBLE = 2.0**-52

# Arithmetic, such as a difference of larger numbers, leaves more than one bit in doubt. Float32 has few to spare.
_SINGLE_DRIFT = 2 * SINGLE
_DOUBLE_DRIFT = 1024 * DOUBLE
_PEAK = 8  # how many times its standard deviation one value's rounding may be

_NARROW = ("float32", "float16", "float", "halffloat")  # the last two are Arrow's names
_EXACT = ("int", "uint", "bool")


def precision_of(dtype: Any) -> float:
    """The relative size of the last bit of a type. Integers, booleans and dates are exact."""
    dtype = np.dtype(dtype)
    if dtype.kind != "f":
        return 0.0
    return SINGLE if dtype.itemsize <= 4 else DOUBLE


def _type_names(X: Any) -> list[str]:
    """Those of a frame's columns, without their storage; none for anything else."""
    types = [np.asarray(column).dtype for column in columns_of(X)] if vector_widths(X) else stored_types(X)
    names = {held: str(held).lower().partition("[")[0] for held in set(types)}  # NumPy is slow to name a type
    return [names[held] for held in types]


def column_precisions(X: Any, dtype: Any) -> float | Array:
    """The precision of each column of X, read as `dtype`. In a frame that is widened, each keeps its own type's."""
    precision = precision_of(dtype)
    if precision != DOUBLE:
        return precision
    own = [SINGLE if name in _NARROW else 0.0 if name.startswith(_EXACT) else DOUBLE for name in _type_names(X)]
    return np.array(own) if set(own) - {DOUBLE} else DOUBLE


def _long_integers(X: Any, points: Array) -> Iterator[tuple[int, Array]]:
    """The numbers and values of a frame's columns of 64-bit integers, where `points` holds them as floats."""
    long = [name in ("int64", "uint64") for name in _type_names(X)] if points.dtype.kind == "f" else []
    if any(long):
        for j, column in enumerate(columns_of(X)):
            if long[j] and (values := np.asarray(column)).dtype.kind in "iu":  # which one with gaps is not
                yield j, values


def origin_of(X: Any, points: Array, weights: Array | None) -> Array | None:
    """`integer_origin` of X, which `points` holds as a matrix, also in a frame that has floats."""
    origin = integer_origin(points, weights)
    if not is_frame(X) or far_origin(points, weights) is None:  # which saves a walk over the columns
        return origin
    for j, values in _long_integers(X, points):
        if (middle := integer_origin(values[:, None], weights)) is not None:
            origin = np.zeros(points.shape[1]) if origin is None else origin
            origin[j] = middle[0]
    return origin


def measured_from(origin: Array | None, X: Any, points: Array) -> Array:
    """X less `origin`, if there is one. Integers are subtracted before they are rounded."""
    if origin is None:
        return points
    gaps = difference(points, origin)
    for j, values in _long_integers(X, points):
        gaps[:, j] = difference(values, origin[j])
    return gaps


def rounding(magnitude: Any, precision: Any) -> Array:
    """The last bit of values of this size. Columns are dependent if they are so within their last bits."""
    return _sparing_whole_numbers(np.abs(magnitude) * precision, magnitude, precision)


def is_constant(deviation: Any, mean: Any, precision: Any, count: int = 1) -> Array:
    """Whether a column with this standard deviation and mean varies only by rounding."""
    return deviation <= _sparing_whole_numbers(_drift(mean, precision, count), mean, precision)


def rounding_band(deviation: Any, mean: Any, precision: Any, count: int) -> Array:
    """How near its mean a value is taken to equal it, in a column that only rounding varies; 0 in any other."""
    band = _sparing_whole_numbers(_PEAK * _drift(mean, precision, count), mean, precision)
    return np.where((deviation > 0) & is_constant(deviation, mean, precision, count), band, 0)


def _drift(mean: Any, precision: Any, count: int) -> Array:
    """The deviation that arithmetic may leave. Steps of a running total are in doubt by a last bit for each value."""
    share = np.where(precision > DOUBLE, _SINGLE_DRIFT, _DOUBLE_DRIFT)
    return np.abs(mean) * np.where(precision > 0, np.maximum(share, count * DOUBLE), 0)


def _sparing_whole_numbers(noise: Array, magnitude: Any, precision: Any) -> Array:
    """Where a type holds every whole number, a step of one is data: counts and clock ticks are never rounded."""
    return np.where(np.abs(magnitude) * precision < 2, np.minimum(noise, 0.25), noise)
