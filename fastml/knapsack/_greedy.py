"""The methods that do not search: one sorted pass, and the continuous optimum."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

import numpy as np

from fastml._core.arithmetic.exact import Scaled, dot, narrowed, product, total
from fastml._core.data.validation import Array, require_choice
from fastml.knapsack._choices import extreme_choices
from fastml.knapsack._glossary import documented
from fastml.knapsack._packing import FractionalPacking, Packing
from fastml.knapsack._problem import read_problem
from fastml.knapsack._relaxation import Relaxation, continuous_shares, rounded
from fastml.knapsack._remainder import ALONE, KnapsackProblem, Remainder, as_plain, remainder_of

Parts = list[tuple[int, Fraction]]  # items, and the amounts of them that are not whole


@documented
def greedy(
    values: Any,
    weights: Any,
    capacity: Any,
    key: str = "density",
    *,
    counts: Any = None,
    groups: Any = None,
    max_items: int | None = None,
    required: Any = None,
) -> Packing:
    """Go through the items in order and pack each that still fits. Quick, but not always the best.

    Parameters
    ----------
    {values, weights, capacity}
    key : {"density", "value", "weight"}, default="density"
        Most value for its weight first, highest value first, or lightest first. Ties go to the lowest index. Under
        several limits, an item's weight is the sum of the shares that it takes of the room in those that can bind.
    {counts, groups, max_items, required}
        They go in first.

    Returns
    -------
    Packing
        It has `optimal=False`, and the continuous optimum, rounded down, as its `upper_bound`.

    Examples
    --------
    >>> from fastml import knapsack
    >>> knapsack.greedy([9, 7, 6], [5, 4, 3], 9, groups=["north", "south", "north"]).items
    array([1, 2])
    """
    require_choice(key, "key", ("value", "weight", "density"))
    problem = read_problem(values, weights, capacity, counts, groups, False, max_items, required)
    if plain := as_plain(problem):
        return problem.packing(*pack_greedily(plain, key), optimal=False)
    rest = remainder_of(problem)
    if rest.limits and (plain := rest.plain()):
        places, copies, gap = pack_greedily(plain, key)
    else:
        places, copies = fill_in_order(rest, key)
        gap = _continuous_bound(rest) - dot(rest.values.integers[places], copies)
    return problem.packing(*rest.completed(places, copies), gap, optimal=False)


@documented
def fractional(
    values: Any,
    weights: Any,
    capacity: Any,
    *,
    counts: Any = None,
    groups: Any = None,
    exactly_one: bool = False,
    max_items: int | None = None,
    required: Any = None,
) -> FractionalPacking:
    """The best packing when any part of an item may be taken.

    Under one limit that is the densest first, as in Dantzig (1957), "Discrete-variable extremum problems", and it is
    exact. With more limits or with groups it is a linear program, which is solved in float64.

    Parameters
    ----------
    {values, weights, capacity, counts}
    groups : array-like of shape (n,), default=None
        A label for each item. The parts taken of the items with one label add up to at most one item.
    exactly_one : bool, default=False
        Whether they must add up to exactly one.
    {max_items, required}
        They go in whole.

    Returns
    -------
    FractionalPacking

    Examples
    --------
    >>> from fastml import knapsack
    >>> knapsack.fractional([6, 4], [[2, 4], [4, 1]], [5, 3]).fractions
    array([0.5, 1. ])
    """
    problem = read_problem(values, weights, capacity, counts, groups, exactly_one, max_items, required)
    if plain := as_plain(problem):
        items, copies, parts = _cut_densest(plain)
    else:
        rest = remainder_of(problem, whole=False)
        places, copies, parts = _cut_densest(plain) if (plain := rest.plain()) else _cut_by_simplex(rest)
        items, copies = rest.completed(places, copies)
        parts = [(rest.items[place], amount) for place, amount in parts]
    fractions = np.zeros(len(problem.values.integers))
    fractions[items] = copies
    for item, amount in parts:
        fractions[item] += float(amount)

    def packed(numbers: Scaled, most: int | Fraction | None = None) -> float:
        units = Fraction(dot(numbers.integers[items], copies))
        units += sum(int(numbers.integers[item]) * amount for item, amount in parts)
        return numbers.number(units if most is None else min(units, Fraction(most)))  # a part may have been rounded up

    used = [packed(limit.weights, limit.capacity) for limit in problem.limits]
    return FractionalPacking(packed(problem.values), problem.as_given(used), fractions)


def _cut_densest(problem: KnapsackProblem) -> tuple[Array, Array, Parts]:
    """The items that go in with all their copies, those copies, and the part of the next."""
    order = _in_order(problem, "density")
    n_whole, part, _ = _fill_continuously(problem, order)
    return order[:n_whole], _copies(problem, order[:n_whole]), [(order[n_whole], part)] if part else []


def _cut_by_simplex(rest: Remainder) -> tuple[Array, Array, Parts]:
    choices, places = extreme_choices(rest)
    shares = continuous_shares(choices, [limit.capacity or 0 for limit in rest.limits])
    if shares is None:
        raise rest.impossible()
    shares[places < 0] = 0
    cut = np.flatnonzero((shares > 0) & (shares < 1))
    parts = [(places[option], Fraction(shares[option]) * int(choices.copies[option])) for option in cut]
    return places[shares == 1], choices.copies[shares == 1], parts


def _continuous_bound(rest: Remainder) -> int:
    if not len(rest.items):
        return 0
    narrow = rounded(extreme_choices(rest)[0].from_zero())
    return narrow.worth(Relaxation(narrow.choices).bound)


def fill_in_order(rest: Remainder, key: str) -> tuple[Array, Array]:
    """The places of the items that the greedy rule packs under any limits, at most one of a group; and their copies."""
    rooms = [math.floor(limit.capacity or 0) for limit in rest.limits]
    rows = [limit.weights.integers.astype(object) for limit in rest.limits]
    common = math.lcm(*rooms)
    shares = np.zeros(len(rest.items), object)
    for row, room in zip(rows, rooms, strict=True):
        shares += row * (common // room)
    copies = np.zeros(len(rest.items), object)
    groups, counts = rest.groups.tolist(), rest.counts.tolist()
    served = set()
    for place in _in_order(KnapsackProblem(rest.values, Scaled(narrowed(shares)), 0, None), key).tolist():
        if groups[place] not in served:
            weights = [row[place] for row in rows]
            fitting = (room // weight for room, weight in zip(rooms, weights, strict=True) if weight)
            copies[place] = taken = min([counts[place], *fitting])
            if taken:
                rooms = [room - taken * weight for room, weight in zip(rooms, weights, strict=True)]
                served.update({groups[place]} - {ALONE})
    places = np.flatnonzero(copies)
    return places, narrowed(copies[places])


def pack_greedily(problem: KnapsackProblem, key: str) -> tuple[Array, Array, int]:
    """The items packed, their counts, and how far their value is below the continuous bound."""
    order = _in_order(problem, key)
    room = math.floor(problem.capacity)
    taken = _copies(problem, order).tolist()
    for place, weight in enumerate(problem.weights.integers[order].tolist()):
        if taken[place] * weight > room:
            taken[place] = room // weight
        room -= taken[place] * weight
    copies = np.zeros(len(problem.values.integers), object)
    copies[order] = taken
    items = np.flatnonzero(copies)
    copies = narrowed(copies[items])
    densest_first = order if key == "density" else _in_order(problem, "density")
    _, _, bound = _fill_continuously(problem, densest_first)
    return items, copies, math.floor(bound) - total(product(problem.values.integers[items], copies))


def pack_to_break(problem: KnapsackProblem) -> Array:
    """The whole copies of each item in the continuous optimum, as Python integers."""
    order = _in_order(problem, "density")
    n_whole, part, _ = _fill_continuously(problem, order)
    copies = np.zeros(len(problem.values.integers), object)
    copies[order[:n_whole]] = _copies(problem, order[:n_whole])
    copies[order[n_whole : n_whole + 1]] = math.floor(part)
    return copies


def by_density(values: Array, weights: Array) -> Array:
    """The exact, stable order of falling value / weight, for positive values."""
    heaviest = int(weights.max(initial=0))
    weightless = weights == 0
    divisors = np.where(weightless, 1, weights)
    if int(values.max(initial=0)) * max(heaviest, 1) < 2**52:  # then unequal ratios are unequal floats
        densities = narrowed(values) / narrowed(divisors)
    else:  # unequal ratios differ by at least 1 / heaviest^2
        densities = (values.astype(object) << 2 * heaviest.bit_length()) // divisors.astype(object)
    densities[weightless] = math.inf
    return np.argsort(-densities, kind="stable")


def _in_order(problem: KnapsackProblem, key: str) -> Array:
    """The items of positive value, best first."""
    wanted = np.flatnonzero(problem.values.integers > 0)
    values, weights = problem.values.integers[wanted], problem.weights.integers[wanted]
    if key == "density":
        return wanted[by_density(values, weights)]
    return wanted[np.argsort(-values if key == "value" else weights, kind="stable")]


def _copies(problem: KnapsackProblem, items: Array) -> Array:
    return np.ones(len(items), np.int64) if problem.counts is None else problem.counts[items]


def _fill_continuously(problem: KnapsackProblem, order: Array) -> tuple[int, Fraction, Fraction]:
    """How many items of `order` go in whole, how much of the next, and the total value."""
    values, weights = problem.values.integers, problem.weights.integers
    copies = _copies(problem, order)
    loads = product(weights[order], copies)
    filled = np.cumsum(loads if total(loads) < 2**63 else loads.astype(object))
    n_whole = int(np.count_nonzero(filled <= math.floor(problem.capacity)))
    value = Fraction(total(product(values[order[:n_whole]], copies[:n_whole])))
    weight = Fraction(total(loads[:n_whole]))
    if n_whole == len(order):
        return n_whole, Fraction(0), value
    part = (problem.capacity - weight) / int(weights[order[n_whole]])
    return n_whole, part, value + part * int(values[order[n_whole]])
