"""What is left to decide once the required items are packed, and the useless ones and idle limits are set aside."""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from fastml._core.arithmetic.exact import INT64_MAX, Scaled, dot, narrowed, total
from fastml._core.data.validation import Array, first_place
from fastml.knapsack._problem import Groups, Limit, Problem

ALONE = -1  # in place of a group, for an item that excludes no other


class KnapsackProblem(NamedTuple):
    """One limit and no groups. `counts` is None for one copy of each item."""

    values: Scaled
    weights: Scaled
    capacity: int | Fraction
    counts: Array | None


class Remainder(NamedTuple):
    """The undecided items. Its arrays have an entry for each of `items`."""

    required: Array  # the positions of the items that have a copy packed already
    items: Array
    values: Scaled
    limits: list[Limit]  # those that not everything fits, with the room that is left
    counts: Array
    groups: Array
    exactly_one: bool

    def plain(self) -> KnapsackProblem | None:
        """The same problem, if it has at most one limit and no groups."""
        if len(self.limits) > 1 or (self.groups != ALONE).any():
            return None
        counts = None if (self.counts == 1).all() else self.counts
        if not self.limits:
            return KnapsackProblem(self.values, Scaled(np.zeros(len(self.items), np.int64)), 0, counts)
        return KnapsackProblem(self.values, self.limits[0].weights, self.limits[0].capacity or 0, counts)

    def completed(self, places: Array, copies: Array | None) -> tuple[Array, Array]:
        """The items and counts of the whole packing, which has these copies of the items at `places`."""
        packed = self.items[places]
        items = np.union1d(self.required, packed)
        counts = np.zeros(len(items), np.int64 if copies is None or copies.max(initial=0) < INT64_MAX else object)
        counts[np.searchsorted(items, packed)] = 1 if copies is None else copies
        counts[np.searchsorted(items, self.required)] += 1
        return items, counts

    def impossible(self) -> ValueError:
        return ValueError(
            f"No packing is possible: no choice of one item from each group fits {names_of(self.limits)}."
        )


def as_plain(problem: Problem) -> KnapsackProblem | None:
    """The problem, if it was posed with one finite limit and no other rule."""
    if len(problem.limits) != 1 or problem.groups is not None or problem.required is not None:
        return None
    _, weights, capacity = problem.limits[0]
    return None if capacity is None else KnapsackProblem(problem.values, weights, capacity, problem.counts)


def remainder_of(problem: Problem, *, whole: bool = True) -> Remainder:
    """Raise a ValueError if a single limit rules out every packing. Items may be cut unless `whole`."""
    values = problem.values.integers
    counts = np.ones(len(values), np.int64) if problem.counts is None else problem.counts.copy()
    required = np.zeros(len(values), bool) if problem.required is None else problem.required
    if (absent := required & (counts == 0)).any():
        raise ValueError(f"No packing is possible: the item at {first_place(absent)} is required, but its count is 0.")
    groups = np.full(len(values), ALONE)
    exactly_one = problem.groups is not None and problem.groups.exactly_one
    if problem.groups is not None:
        required, groups = _settle_groups(problem.groups, required, counts)
    counts[required] -= 1
    must_choose = (groups != ALONE) & exactly_one
    counts = np.where(values > 0, counts, np.minimum(counts, 1) * must_choose)  # no more than it must
    required = np.flatnonzero(required)

    limits = []
    for limit in problem.limits:
        if limit.capacity is not None:
            weights = limit.weights.integers
            room = limit.capacity - total(weights, required)
            _require_room(limit, room, len(required), _least_weight(weights, groups, must_choose & (counts > 0)))
            limits.append(limit._replace(capacity=math.floor(room) if whole else room))
    for limit in limits if whole else ():
        counts = _copies_that_fit(counts, limit.weights.integers, int(limit.capacity or 0))
    if problem.groups is not None and exactly_one:
        available = np.bincount(groups[must_choose & (counts > 0)], minlength=len(problem.groups.labels))
        if (empty := must_choose & (available[groups] == 0)).any():
            raise ValueError(
                f"No packing is possible: no item of group {problem.groups.labels[groups[empty][0]]!r} fits "
                f"{names_of(limits)}."
            )

    items = np.flatnonzero(counts)
    counts = narrowed(counts[items])
    groups = groups[items]
    if not exactly_one:
        groups[np.bincount(groups + 1)[groups + 1] == 1] = ALONE
    limits = [limit._replace(weights=limit.weights.at(items)) for limit in limits]
    limits = [limit for limit in limits if dot(limit.weights.integers, counts) > (limit.capacity or 0)]
    return Remainder(required, items, problem.values.at(items), limits, counts, groups, exactly_one)


def names_of(limits: list[Limit]) -> str:
    *others, last = (limit.name for limit in limits)
    return f"{', '.join(others)} and {last} together" if others else last


def _settle_groups(groups: Groups, required: Array, counts: Array) -> tuple[Array, Array]:
    """The required items, and each item's group. The rivals of a required item get a count of 0."""
    numbers, labels, exactly_one = groups
    n_required = np.bincount(numbers[required], minlength=len(labels))[numbers]
    if (clashing := required & (n_required > 1)).any():
        group = numbers[clashing][0]
        first, second = np.flatnonzero(required & (numbers == group))[:2]
        raise ValueError(
            f"No packing is possible: the required items at positions {first} and {second} are both in group "
            f"{labels[group]!r}."
        )
    counts[(n_required > 0) & ~required] = 0
    n_available = np.bincount(numbers[counts > 0], minlength=len(labels))[numbers]
    if exactly_one:
        if not n_available.all():
            label = labels[numbers[n_available.argmin()]]
            raise ValueError(f"No packing is possible: every item of group {label!r} has a count of 0.")
        required = required | ((n_available == 1) & (counts > 0))
    return required, np.where(n_available > 1, numbers, ALONE)


def _least_weight(weights: Array, groups: Array, candidates: Array) -> int:
    """The total of the lightest candidate in each group that has one."""
    if not candidates.any():
        return 0
    lightest = np.zeros(groups.max() + 1, weights.dtype)
    lightest[groups[candidates]] = weights[candidates]
    np.minimum.at(lightest, groups[candidates], weights[candidates])
    return total(lightest)


def _require_room(limit: Limit, room: int | Fraction, n_required: int, least_weight: int) -> None:
    if least_weight > room:
        needed = limit.weights.number(int((limit.capacity or 0) - room) + least_weight)
        causes = ["the items that must go in"] * bool(n_required) + ["one item from each group"] * bool(least_weight)
        raise ValueError(
            f"No packing is possible: {limit.name} is {limit.given_capacity()}, but at least {needed} is needed for "
            f"{' and '.join(causes)}."
        )


def _copies_that_fit(counts: Array, weights: Array, room: int) -> Array:
    fitting = room // np.maximum(weights if room <= INT64_MAX else weights.astype(object), 1)
    return np.where(weights > 0, np.minimum(counts, fitting), counts)


def bundle(counts: Array) -> tuple[Array, Array]:
    """Split each count into 1, 2, 4, ... and the rest, which can make up any number: the items and sizes."""
    left = counts.copy()
    items = np.flatnonzero(left)
    size = np.minimum(left[items], 1)
    owners, sizes = [items], [size]
    while len(items):
        left[items] -= size
        more = left[items] > 0
        items = items[more]
        size = np.minimum(left[items], 2 * size[more])
        owners.append(items)
        sizes.append(size)
    return np.concatenate(owners), np.concatenate(sizes)
