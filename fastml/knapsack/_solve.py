"""The exact solver: set aside what needs no search, and give the rest to the search that suits it."""

from __future__ import annotations

import math
from collections.abc import Callable
from time import monotonic
from typing import Any

from fastml._core.arithmetic.exact import dot
from fastml._core.data.validation import Array, as_real, require_choice
from fastml._core.runtime.limits import TooLargeError
from fastml._core.runtime.progress import progress
from fastml.knapsack._choices import Choices, WholeChoices
from fastml.knapsack._glossary import documented
from fastml.knapsack._greedy import fill_in_order
from fastml.knapsack._methods import METHODS, ExactMethod, SearchLimits, default_memory
from fastml.knapsack._packing import Packing
from fastml.knapsack._plain import pack_plain
from fastml.knapsack._problem import Problem, read_problem
from fastml.knapsack._remainder import Remainder, as_plain, remainder_of
from fastml.knapsack._search import Search

Runner = Callable[[Search, Choices], Search]


@documented
def solve(
    values: Any,
    weights: Any,
    capacity: Any,
    method: str = "auto",
    *,
    counts: Any = None,
    groups: Any = None,
    exactly_one: bool = False,
    max_items: int | None = None,
    required: Any = None,
    gap: float = 0,
    time_limit: float | None = None,
    memory_limit: float | None = None,
    verbose: bool = False,
) -> Packing:
    """The most valuable choice of items that keeps within every limit.

    Integers are exact. Floats that are all short decimals, such as prices, or within a few units in the last place of
    them, mean those decimals. Other floats mean their exact binary values.

    Parameters
    ----------
    {values, weights, capacity}
    method : {"auto", "core", "dynamic", "meet_in_the_middle", "brute_force"}, default="auto"
        The search to use when one limit and no groups are left to decide. Otherwise it has no effect.
    {counts, groups, exactly_one, max_items, required}
    gap : float, default=0
        From 0 to 1. The search stops when ``upper_bound - value`` is at most ``gap * abs(value)``.
    time_limit : float, default=None
        The seconds after which to return the best packing found, with ``optimal=False``.
    memory_limit : float, default=None
        The bytes of search memory at which to do the same.
    {verbose}

    Returns
    -------
    Packing

    Raises
    ------
    ValueError
        If no packing is possible. The message names the limit.
    MemoryError
        If neither `time_limit` nor `memory_limit` is given and the proof needs over half of the machine's memory.
    TimeoutError
        If one of those is reached before any packing is found, which takes `exactly_one` and several limits.

    Examples
    --------
    >>> from fastml import knapsack
    >>> knapsack.solve([175, 90, 20, 50, 10, 200], [10, 9, 4, 2, 1, 20], 20).items
    array([0, 1, 4])
    >>> weights = {"cost": [5.5, 4.25, 3.0, 2.0], "days": [6, 2, 2, 3]}
    >>> knapsack.solve([9, 7, 6, 5], weights, {"cost": 9.9, "days": 8}, groups=["a", "b", "b", "c"])
    Packing of value 16 (optimal), items [0, 1]
    limit  used  capacity  left
    cost   9.75       9.9  0.15
    days      8         8     0
    """
    require_choice(method, "method", METHODS)
    limits = read_limits(gap, time_limit, memory_limit)
    with progress(verbose, "knapsack"):
        problem = read_problem(values, weights, capacity, counts, groups, exactly_one, max_items, required)
        return solve_by(METHODS[method], Search.run, problem, limits)


def read_limits(gap: float, time_limit: float | None = None, memory_limit: float | None = None) -> SearchLimits:
    if (gap := as_real(gap, "gap", 0)) > 1:
        raise ValueError(f"gap must be a share from 0 to 1, such as 0.01 for 1%; got {gap}.")
    return SearchLimits(
        math.inf if time_limit is None else monotonic() + as_real(time_limit, "time_limit", 0),
        default_memory() if memory_limit is None else as_real(memory_limit, "memory_limit", 0),
        time_limit is not None or memory_limit is not None,
        gap,
    )


def solve_by(method: ExactMethod, run: Runner, problem: Problem, limits: SearchLimits) -> Packing:
    """`method` searches under one limit and no groups, and `run` otherwise."""
    values = problem.values.integers
    if plain := as_plain(problem):
        items, copies, gap = pack_plain(method, plain, limits)
    else:
        rest = remainder_of(problem)
        settled = sum(values[rest.required].tolist())
        if plain := rest.plain():
            places, copies, gap = pack_plain(method, plain, limits.of_part(settled))
        else:
            places, copies, gap = _pack_choices(run, rest, settled, limits)
        items, copies = rest.completed(places, copies)
    packing = problem.packing(items, copies, gap, optimal=not gap)
    if gap and not limits.chosen and gap > limits.allowance(dot(values[items], packing.counts)):
        raise TooLargeError(
            f"Proving the optimum needs over {limits.memory / 1e9:,.1f} GB of memory. It lies between "
            f"{packing.value} and {packing.upper_bound}; give gap, time_limit or memory_limit to get the best "
            "packing found."
        )
    return packing


def _pack_choices(run: Runner, rest: Remainder, settled: int, limits: SearchLimits) -> tuple[Array, Array, int]:
    """The places of the items packed, their copies and the gap, when items worth `settled` are packed already."""
    whole = WholeChoices(rest)
    best = run(Search(limits, rest.values.binary), whole.choices._replace(base_value=settled))
    if best.bound is None:
        raise rest.impossible()
    if best.options is None:
        raise (TimeoutError if limits.chosen else TooLargeError)(
            "The search ran out of time or memory before it found a packing with an item of every group. There may be "
            "none."
        )
    places, copies = whole.packed(best.options)
    if not best.is_finished() and not rest.exactly_one:  # cut short, perhaps very early
        greedy_places, greedy_copies = fill_in_order(rest, "density")
        if (greedy_value := settled + dot(rest.values.integers[greedy_places], greedy_copies)) > best.value:
            return greedy_places, greedy_copies, max(best.bound - greedy_value, 0)
    return places, copies, best.bound - best.value
