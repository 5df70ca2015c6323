"""Numbers as exact integer multiples of a unit, so that no rounding decides what fits.

An array of integers here is int64, or holds Python integers (dtype object) where int64 is too narrow.
"""

import math
from decimal import Decimal
from fractions import Fraction
from numbers import Integral, Rational, Real
from typing import Any, NamedTuple

import numpy as np

from fastml._core.data.validation import Array, as_vector, exact_array, first_place
from fastml._kernels.knapsack.bitmasks import exact_sum

INT64_MAX = 2**63 - 1

# Up to this many units, and this many places, no two decimals share a float and the scaling is exact.
_DECIMAL_RANGE = {np.dtype(np.float64): (10**15, 22), np.dtype(np.float32): (2**23, 10)}

# Arithmetic, such as 3 * 1.10, misses a decimal by a few units in the last place. A float that is so near to a decimal
# of up to so many units is seldom there by chance.
_NEAR_RANGE = {np.dtype(np.float64): (10**13, 4), np.dtype(np.float32): (10**6, 2)}
_HALF_A_CENT = 0.005  # is never rounding, though in float32 79,999.99 is one unit in the last place from 80,000


class Scaled(NamedTuple):
    """The numbers `integers * unit`. The unit is None if they were given as integers."""

    integers: Array
    unit: Fraction | None = None
    binary: bool = False  # they are floats that are not short decimals

    def number(self, units: int | Fraction) -> int | float:
        """So many units, as an int if integers were given and otherwise as the nearest float."""
        if self.unit is None:
            return units if isinstance(units, int) else float(units)
        try:
            return float(units * self.unit)
        except OverflowError:
            return math.inf if units > 0 else -math.inf

    def at(self, places: Array) -> "Scaled":
        return self._replace(integers=narrowed(self.integers[places]))


def narrowed(integers: Array) -> Array:
    """As int64, if that holds them."""
    if integers.dtype != np.int64 and integers.size and max(integers.max(), -int(integers.min())) > INT64_MAX:
        return integers.astype(object)
    return integers.astype(np.int64, copy=False)


def widened(integers: Array) -> Array:
    """As Python's integers, if the difference of two could overflow."""
    return integers.astype(object) if _magnitude(integers) > INT64_MAX // 2 else integers


def _magnitude(integers: Array) -> int:
    return max(int(integers.max(initial=0)), -int(integers.min(initial=0)))


def total(integers: Array, indices: Array | None = None) -> int:
    """The exact sum of all the integers, or of those at `indices`. The terms must not be negative."""
    if integers.dtype.hasobject:
        return sum((integers if indices is None else integers[indices]).tolist())
    return exact_sum(integers, indices)


def product(a: Array, b: Array) -> Array:
    """The exact products of integers."""
    if _magnitude(a) * _magnitude(b) <= INT64_MAX:
        return narrowed(narrowed(a) * narrowed(b))
    return narrowed(a.astype(object) * b.astype(object))


def dot(a: Array, b: Array) -> int:
    """The exact sum of the products of integers."""
    terms = product(a, b)
    return int(terms.sum()) if _magnitude(terms) * len(terms) <= INT64_MAX else sum(terms.tolist())


def read_numbers(data: Any, name: str, length: int | None = None) -> Scaled:
    """A vector of finite numbers. Floats mean short decimals if all are near one, else what is stored."""
    given = exact_array(data, name)
    is_vector_of_objects = given.dtype == object and given.ndim == 1 and length in (None, len(given))
    objects = given.tolist() if is_vector_of_objects else []
    if objects and all(isinstance(x, Rational) for x in objects):
        return _as_ratios(objects, binary=False)
    array = as_vector(given, name, length)
    if array.dtype.kind != "f" or not array.size:
        return Scaled(narrowed(array))
    largest = float(np.abs(array).max())
    if largest >= 2**53 and any(isinstance(x, Integral) for x in objects):  # as floats, they would be rounded
        return _as_ratios([x if isinstance(x, Integral) else float(x) for x in objects], binary=True)
    return _as_decimals(array, largest) or _as_binary(array)


def _as_ratios(numbers: list[Any], *, binary: bool) -> Scaled:
    """Python's numbers over their common denominator."""
    ratios = [Fraction(int(x) if isinstance(x, Integral) else x) for x in numbers]
    denominator = math.lcm(*(ratio.denominator for ratio in ratios))
    integers = narrowed(np.array([int(ratio * denominator) for ratio in ratios], object))
    return Scaled(integers, None if all(isinstance(x, Integral) for x in numbers) else Fraction(1, denominator), binary)


def _as_decimals(array: Array, largest: float) -> Scaled | None:
    """The decimals that these floats stand for, or None unless every one survives rounding to a common place."""
    if largest > INT64_MAX // 2:
        return None
    most_units, most_places = _DECIMAL_RANGE[array.dtype]
    for units_allowed, ulps in (_NEAR_RANGE[array.dtype], (most_units, 0)):
        places = most_places
        while largest * 10**places > units_allowed and places:
            places -= 1
        power = float(10**places)
        units = np.rint(array.astype(np.float64) * power)
        allowed = np.minimum(ulps * np.spacing(np.abs(array)), _HALF_A_CENT) if ulps and largest <= units_allowed else 0
        if (np.abs((units / power).astype(array.dtype) - array) <= allowed * (units != 0)).all():
            integers = units.astype(np.int64)
            divisor = int(np.gcd.reduce(integers)) or 1
            return Scaled(integers // divisor, Fraction(abs(divisor), 10**places))
    return None


def _as_binary(array: Array) -> Scaled:
    """The exact values, in units of the lowest bit that is set in any. A float is mantissa * 2^(exponent - 53)."""
    fractions, exponents = np.frexp(array.astype(np.float64))
    mantissas = np.ldexp(fractions, 53).astype(np.int64)
    trailing_zeros = np.frexp(mantissas & -mantissas)[1] - 1
    lowest_bits = exponents - 53 + trailing_zeros
    scale = int(lowest_bits[mantissas != 0].min())
    if int(exponents[mantissas != 0].max()) - scale <= 63:
        integers = np.ldexp(fractions, exponents - scale).astype(np.int64)
    else:  # shift 106 bits too far and back, since a shift cannot be negative
        shifts = np.maximum(exponents + 53 - scale, 0).astype(object)
        integers = (mantissas.astype(object) << shifts) >> 106
    return Scaled(integers, Fraction(2) ** scale, binary=True)


def read_weights(data: Any, length: int | None = None, name: str = "weights") -> Scaled:
    """The weights, which may be zero but not negative."""
    weights = read_numbers(data, name, length)
    if weights.integers.size and weights.integers.min() < 0:
        raise ValueError(f"{name} must not be negative; there is one at {first_place(weights.integers < 0)}.")
    return weights


def read_capacity(capacity: Any, weights: Scaled, name: str = "capacity") -> int | Fraction | None:
    """The capacity in the weights' unit, or None if it is infinite. A float is read as the weights were."""
    if type(capacity) is int and capacity >= 0 and weights.unit is None:
        return capacity
    if isinstance(capacity, np.ndarray) and not capacity.ndim:
        capacity = capacity[()]
    if not isinstance(capacity, (Real, Decimal)):
        raise TypeError(f"{name} must be a real number; got {capacity!r:.60}.")
    if capacity != capacity or capacity < 0:
        raise ValueError(f"{name} must be a number, at least 0; got {capacity}.")
    if capacity == math.inf:
        return None
    if isinstance(capacity, Rational):
        exact = Fraction(int(capacity.numerator), int(capacity.denominator))
    else:
        exact = Fraction(*capacity.as_integer_ratio())  # type: ignore[union-attr]
        if not weights.binary and exact.denominator > 1:
            exact = _as_decimal(capacity)
    return exact / (weights.unit or 1)


def _as_decimal(number: Any) -> Fraction:
    """The short decimal that a float is near, or else the one that it prints as."""
    array = np.array([number])
    near = _as_decimals(array, float(number)) if array.dtype in _DECIMAL_RANGE else None
    return Fraction(str(number)) if near is None else int(near.integers[0]) * Fraction(near.unit or 1)
