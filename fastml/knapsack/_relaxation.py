"""A choice among options in the floats that the simplex method takes."""

import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from fastml._core.arithmetic.exact import narrowed, total
from fastml._core.data.validation import Array
from fastml._kernels.knapsack.branch_and_bound import BranchAndBound
from fastml.knapsack._choices import Choices

EXACT_BITS = 52  # of a row's span, so that every sum and difference of its entries is exact in float64


class Rounded(NamedTuple):
    """Choices from zero, with values rounded up and weights down until float64 adds them exactly.

    Whatever fitted still fits and is worth no less, so its bounds hold for the exact problem.
    """

    choices: Choices
    value_shift: int  # the bits that the values lost
    is_exact: bool

    def worth(self, bound: float) -> int:
        """A bound on these values as one on the exact packings."""
        return self.choices.worth(math.floor(bound) << self.value_shift)

    def target(self, to_beat: int) -> int:
        """The least of these values that a packing worth more than `to_beat` has, from 0 to beyond all packings."""
        units = (to_beat - self.choices.base_value) // self.choices.value_unit + 1
        return min(max(-(-units >> self.value_shift), 0), 2 ** (EXACT_BITS + 1))


def excess_bits(choices: Choices, row: Array) -> int:
    """The bits by which a row's span, which is the most by which two packings differ, is too wide for float64."""
    return max(0, total(choices.greatest(row)).bit_length() - EXACT_BITS)


def rounded(choices: Choices) -> Rounded:
    value_shift = excess_bits(choices, choices.values)
    shifts = [excess_bits(choices, row) for row in choices.weights]
    narrow = choices._replace(
        values=narrowed(-(-choices.values >> value_shift)),
        weights=[narrowed(row >> shift) for row, shift in zip(choices.weights, shifts, strict=True)],
        capacities=[room >> shift for room, shift in zip(choices.capacities, shifts, strict=True)],
    )
    return Rounded(narrow, value_shift, not value_shift and not any(shifts))


class Relaxation:
    """The continuous optimum of choices, whose values are from zero.

    Attributes:
        kernel: Ready to search from there.
        scales: The power of two by which the kernel has each row of weights.
        bound: No packing is worth more. It is negative if none fits.
        prices: Of a unit of each weight.
        keys: An option of each group.
        shares: How much of each option the optimum takes.
    """

    def __init__(self, choices: Choices) -> None:
        table = np.array([*choices.weights, choices.values], float)
        tops = np.maximum.reduceat(np.abs(table), choices.starts[:-1], axis=1)
        capacities = np.array(choices.capacities, float)
        heaviest = tops[:-1].max(axis=1)
        sizes = np.where(capacities > 0, np.minimum(heaviest, capacities), heaviest)
        self.scales = np.ldexp(1.0, -np.frexp(sizes)[1])
        table[:-1] *= self.scales[:, None]
        spans = tops.sum(axis=1) * [*self.scales, 1]
        copies = choices.greatest(choices.copies)  # a search must come to an item's small bundles before its large ones
        lots = _as_floats(copies, int(copies.max()) or 1)
        self.kernel = BranchAndBound(table, choices.starts, capacities * self.scales, spans, lots)
        self.bound, prices, self.keys, basic = self.kernel.relax()
        self.prices = prices * self.scales
        self.shares = np.zeros(len(choices.values))
        self.shares[self.keys] = 1
        for group, option, share in basic:
            self.shares[option] += share
            self.shares[self.keys[group]] -= share


def continuous_shares(choices: Choices, capacities: list[int | Fraction]) -> Array | None:
    """How much of each option the continuous optimum takes under the unrounded capacities, or None if nothing fits."""
    zeroed = choices.from_zero()
    values = _as_floats(zeroed.values, int(zeroed.values.max()) or 1)
    weights = []
    rooms: list[Any] = []
    for row, room, capacity in zip(zeroed.weights, zeroed.capacities, capacities, strict=True):
        heaviest = int(row.max()) or 1
        weights.append(_as_floats(row, heaviest))
        rooms.append(min((room + Fraction(capacity) % 1) / heaviest, len(row)))
    relaxation = Relaxation(zeroed._replace(values=values, weights=weights, capacities=rooms))
    return None if relaxation.bound < 0 else relaxation.shares.clip(0, 1)


def _as_floats(integers: Array, divisor: int) -> Array:
    """The quotients. Integers of Python's can be beyond the range of floats."""
    return (integers / divisor).astype(float)
