"""One limit and no groups: reduce the problem to one that the methods take."""

import math
from typing import NamedTuple

import numpy as np

from fastml._core.arithmetic.exact import INT64_MAX, narrowed, product, total
from fastml._core.data.validation import Array
from fastml.knapsack._greedy import pack_to_break
from fastml.knapsack._methods import ExactMethod, ItemsAndGap, SearchLimits, fall_back
from fastml.knapsack._remainder import KnapsackProblem, bundle
from fastml.knapsack._wide import outweighing, round_values, round_weights, search_unrounded

_FINE = 2**20  # units in each packed value, for the rounding of floats to pass
_TOTAL_BITS = (
    46  # floats are compared to so many bits of their total, which is a little above the margin of the bounds,
)
_LEAST_BITS = 10  # and to at least so many of the least


def pack_plain(method: ExactMethod, problem: KnapsackProblem, limits: SearchLimits) -> tuple[Array, Array | None, int]:
    """The items packed, how many of each unless there is one copy of all, and the gap."""
    reduction = _Reduction(method, limits, problem.values.binary)
    if problem.counts is not None:
        return reduction.pack_copies(problem, problem.counts)
    items, gap = reduction.pack(problem.values.integers, problem.weights.integers, math.floor(problem.capacity))
    return items, None, gap


class _Reduction(NamedTuple):
    """The steps from any problem to one that `method` takes: one copy of each item, and numbers within int64."""

    method: ExactMethod
    limits: SearchLimits
    may_round_values: bool  # they are floats, whose total is rounded anyway

    def pack_copies(self, problem: KnapsackProblem, counts: Array) -> tuple[Array, Array, int]:
        """The items packed, how many of each, and the gap.

        Some optimum x and the continuous one x* have sum |x - x*| <= 2 * (the greatest weight) + 1, so only those
        copies are in question. See Eisenbrand and Weismantel (2018), "Proximity results and faster algorithms for
        integer programming using the Steinitz lemma".
        """
        values, weights = problem.values.integers, problem.weights.integers
        divisor = int(np.gcd.reduce(weights)) or 1
        proximity = 2 * (int(weights.max(initial=0)) // divisor) + 1
        centre = pack_to_break(problem)
        copies = np.where(weights > 0, np.maximum(centre - proximity, 0), centre)  # these are sure to be packed
        room = math.floor(problem.capacity) - total(product(weights, copies))
        in_question = np.minimum(centre + proximity, np.where(values > 0, counts, 0)) - copies
        fitting = room // np.maximum(weights, 1).astype(object)
        owners, sizes = bundle(narrowed(np.minimum(in_question, fitting)))
        packed, gap = self.pack(product(values[owners], sizes), product(weights[owners], sizes), room)
        np.add.at(copies, owners[packed], sizes[packed].astype(object))
        items = np.flatnonzero(copies)
        return items, narrowed(copies[items]), gap

    def pack(self, values: Array, weights: Array, capacity: int) -> ItemsAndGap:
        """Decide the items that need no search, and search among the others."""
        if not len(values) or (values.min() > 0 and weights.min() > 0 and weights.max() <= capacity):
            return self._pack_undecided(values, weights, capacity)
        packed = (values > 0) & (weights == 0)
        undecided = np.flatnonzero((values > 0) & (weights > 0) & (weights <= capacity))
        items, gap = self._pack_undecided(values[undecided], weights[undecided], capacity)
        packed[undecided[items]] = True
        return np.flatnonzero(packed), gap

    def _pack_undecided(self, values: Array, weights: Array, capacity: int) -> ItemsAndGap:
        if total(weights) <= capacity:
            return np.arange(len(values)), 0
        if total(values) < 2**62 and capacity <= INT64_MAX:
            return self._search(narrowed(values), narrowed(weights), capacity)
        if 2 * int(values.max()) > total(values):  # such as 1e30 for "must have", beside which the rest would vanish
            packed, rest = outweighing(values, weights, capacity)
            items, gap = self.pack(values[rest], weights[rest], capacity - total(weights, packed))
            return np.sort(np.concatenate([packed, rest[items]])), gap
        return self._pack_wide(values, weights, capacity)

    def _search(self, values: Array, weights: Array, capacity: int) -> ItemsAndGap:
        """Floats that are in proportion to the weights differ from it by rounding, which no bound can resolve."""
        if not self.may_round_values:
            return self.method(values, weights, capacity, self.limits)
        tolerance = min(total(values) >> _TOTAL_BITS, int(values.min()) >> _LEAST_BITS)
        items, gap = self.method(values, weights, capacity, self.limits._replace(tolerance=tolerance))
        return items, gap if gap > tolerance else 0

    def _pack_wide(self, values: Array, weights: Array, capacity: int) -> ItemsAndGap:
        """Solve a rounded problem that is no worse. If its answer does not carry over, do not round."""
        value_divisor = int(np.gcd.reduce(values))
        values = values // value_divisor
        divisor = int(np.gcd.reduce(weights))
        weights, capacity = weights // divisor, capacity // divisor
        rounded, shift = round_values(values)
        items, gap = self.pack(rounded, *round_weights(weights, capacity))
        if total(weights, items) <= capacity:
            # Values were rounded up and weights down, so the rounded problem's bound holds for this one.
            if gap or not self.may_round_values or rounded[items].min() < _FINE:
                gap = ((total(rounded, items) + gap) << shift) - total(values, items)
            stopped = self.limits.chosen and gap >> shift > len(values)  # not just rounding: a limit
            if stopped or gap <= self.limits.allowance(total(values, items)):
                return items, gap * value_divisor
        else:
            items, gap = fall_back(values, weights, capacity)
        exact_items, exact_gap = search_unrounded(values, weights, capacity, self.limits)
        found, exact = total(values, items), total(values, exact_items)
        upper = min(found + gap, exact + exact_gap)
        return (items if found > exact else exact_items), (upper - max(found, exact)) * value_divisor
