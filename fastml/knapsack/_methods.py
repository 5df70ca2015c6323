"""The exact methods.

Each takes positive int64 values that sum to under 2^62, and positive int64 weights that fit one by one but
not all together. It returns the indices packed and the gap: how much more a packing might be worth.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import cache
from time import monotonic
from typing import NamedTuple

import numpy as np

from fastml._core.arithmetic.exact import Scaled, total
from fastml._core.data.validation import Array
from fastml._core.runtime.limits import TooLargeError, memory_size
from fastml._kernels.base import pool
from fastml._kernels.knapsack import exhaustive, expanding_core
from fastml._kernels.knapsack.meet_in_the_middle import meet_in_the_middle as pair_halves
from fastml.knapsack._greedy import pack_greedily
from fastml.knapsack._remainder import KnapsackProblem

ItemsAndGap = tuple[Array, int]

_SECONDS_PER_SUBSET = 5e-11  # on one core with wide vectors
_DAY = 86400
_BYTES_PER_STATE = 3 * 48  # two buffers of 24 bytes a state, with room to grow
_MOST_ITEMS_TO_MEET = 64
_MOST_ITEMS_IN_MASK = 62
_CORE_SHARE = 1 / 8  # of the memory for meeting in the middle; more wastes time on the problems that the core loses
_LEAST_CORE_BYTES = 2**18
_ADVICE = "Use method='auto'."


class SearchLimits(NamedTuple):
    """When to give up, and the bytes allowed. If `chosen` by the caller, reaching a limit is no error."""

    deadline: float
    memory: float
    chosen: bool
    gap: float = 0  # a search may stop when the bound is within this share of the value found,
    tolerance: int = 0  # or within this many units

    def of_part(self, settled: int) -> "SearchLimits":
        """For what is left once so much value is settled. If that is a loss, a share of the part can exceed the gap."""
        return self if settled >= 0 else self._replace(gap=0)

    def allowance(self, value: int) -> int:
        """How far the bound may stay above a packing of this value."""
        return max(self.tolerance, math.floor(Fraction(self.gap) * abs(value)))

    @property
    def seconds(self) -> float:
        return self.deadline - monotonic()


ExactMethod = Callable[[Array, Array, int, SearchLimits], ItemsAndGap]


@cache
def default_memory() -> float:
    """Half of what there is: growing a list briefly holds both the old and the new."""
    return memory_size() / 2


def core(values: Array, weights: Array, capacity: int, limits: SearchLimits) -> ItemsAndGap:
    return expanding_core.expanding_core(
        values, weights, capacity, limits.seconds, limits.memory, limits.gap, limits.tolerance
    )


def core_budget(n: int, capacity: int, memory: float) -> float | None:
    """The bytes at which the core gives way to meeting in the middle, or None if that would not fit."""
    needed = _bytes_to_meet(n, capacity)
    if n > _MOST_ITEMS_TO_MEET or needed > memory:
        return None
    return max(needed * _CORE_SHARE, _LEAST_CORE_BYTES)


def auto(values: Array, weights: Array, capacity: int, limits: SearchLimits) -> ItemsAndGap:
    """The core, unless it nears the worst case of meeting in the middle, as on a few huge weights."""
    budget = core_budget(len(values), capacity, limits.memory)
    if budget is None:
        return core(values, weights, capacity, limits)
    items, gap = core(values, weights, capacity, limits._replace(memory=budget))
    if not gap or gap <= limits.allowance(total(values, items)):
        return items, gap
    best = pair_halves(values, weights, capacity, limits.seconds, math.inf)
    return (items, gap) if best is None else (best, 0)


def meet_in_the_middle(values: Array, weights: Array, capacity: int, limits: SearchLimits) -> ItemsAndGap:
    if not limits.chosen:
        _require_room(_bytes_to_meet(len(values), capacity), limits, "Meeting in the middle could")
    items = pair_halves(values, weights, capacity, limits.seconds, limits.memory)
    return fall_back(values, weights, capacity) if items is None else (items, 0)


def dynamic(values: Array, weights: Array, capacity: int, limits: SearchLimits) -> ItemsAndGap:
    divisor = int(np.gcd.reduce(weights))
    bytes_per_capacity = np.dtype(np.int64).itemsize + len(values) / 8  # its best value, and a bit for each item
    needed = (capacity // divisor + 8) * bytes_per_capacity
    if not limits.chosen:
        _require_room(needed, limits, "The table for method='dynamic' would")
    if needed <= limits.memory:
        items = exhaustive.dynamic(values, weights // divisor, capacity // divisor, limits.seconds)
        if items is not None:
            return np.array(items, np.intp), 0
    return fall_back(values, weights, capacity)


def brute_force(values: Array, weights: Array, capacity: int, limits: SearchLimits) -> ItemsAndGap:
    n = len(values)
    days = 2.0 ** min(n, 1000) * _SECONDS_PER_SUBSET / pool.thread_count() / _DAY
    if n > _MOST_ITEMS_IN_MASK or (days > 1 and limits.seconds > _DAY):
        raise ValueError(f"Trying all 2^{n} subsets would take at least {days:,.3g} days. {_ADVICE}")
    members, finished = exhaustive.brute_force(values, weights, capacity, limits.seconds)
    items = np.flatnonzero(members >> np.arange(n) & 1)
    if finished:
        return items, 0
    greedy_items, gap = fall_back(values, weights, capacity)
    lead = total(values, items) - total(values, greedy_items)
    return (items, gap - lead) if lead > 0 else (greedy_items, gap)


def fall_back(values: Array, weights: Array, capacity: int) -> ItemsAndGap:
    """The greedy packing, for a method that was stopped before it had one."""
    items, _, gap = pack_greedily(KnapsackProblem(Scaled(values), Scaled(weights), capacity, None), "density")
    return items, gap


def _bytes_to_meet(n: int, capacity: int) -> float:
    subsets_of_half = 1 << min((n + 1) // 2, 64)
    return 2 * _BYTES_PER_STATE * min(subsets_of_half, capacity + 1)


def _require_room(needed: float, limits: SearchLimits, what: str) -> None:
    if needed > limits.memory:
        raise TooLargeError(
            f"{what} need {needed / 1e9:,.1f} GB of memory, and {limits.memory / 1e9:,.1f} GB are allowed. " + _ADVICE
        )


METHODS: dict[str, ExactMethod] = {
    method.__name__: method for method in (auto, brute_force, meet_in_the_middle, dynamic, core)
}
