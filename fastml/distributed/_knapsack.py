"""The knapsack, with the packings split among tasks by what they do with a few of the items."""

from __future__ import annotations

import copy
from typing import Any

import dask
import numpy as np

from fastml._core.data.validation import Array, as_integer
from fastml.distributed._blocks import task
from fastml.knapsack._choices import Choices
from fastml.knapsack._methods import ItemsAndGap, SearchLimits, brute_force
from fastml.knapsack._packing import Packing
from fastml.knapsack._problem import read_problem
from fastml.knapsack._search import Search, split_evenly
from fastml.knapsack._solve import read_limits, solve_by

_MOST_FREE_ITEMS = 38  # a task of under a minute
_MOST_FIXED_ITEMS = 16


def _best_with(
    values: Array, weights: Array, capacity: int, fixed: Array, n_free: int, limits: SearchLimits
) -> tuple[int, Array]:
    """The best packing among the masks whose high bits are the `fixed` items."""
    if (room := capacity - sum(weights[fixed].tolist())) < 0:
        return -1, fixed
    free = (weights[:n_free] <= room).nonzero()[0]
    if sum(weights[free].tolist()) > room:
        free = free[brute_force(values[free], weights[free], room, limits)[0]]
    items = np.concatenate([free, fixed])
    return int(values[items].sum()), items


def _search_part(start: Search, part: Choices) -> Search:
    return copy.copy(start).run(part)


def solve_knapsack(
    values: Any,
    weights: Any,
    capacity: Any,
    *,
    counts: Any = None,
    groups: Any = None,
    exactly_one: bool = False,
    max_items: int | None = None,
    required: Any = None,
    gap: float = 0,
    n_tasks: int = 64,
) -> Packing:
    """`fastml.knapsack.solve` by brute force, with the packings shared among Dask's tasks.

    With several limits or with groups, each task runs the branch and bound on its share of the packings.

    Parameters
    ----------
    values : array-like of shape (n,)
        The value of each item.
    weights : array-like of shape (n,) or (m, n), data frame, or dict of columns
        The weight of each item, under one limit or under each of m.
    capacity : number, array-like of shape (m,), or dict
        The most weight allowed under each limit.
    counts : number or array-like of shape (n,), default=None
        The copies available, of all items or of each. None is one of each.
    groups : array-like of shape (n,), default=None
        A label for each item. Of the items with one label, at most one is packed.
    exactly_one : bool, default=False
        Whether an item of every group must be packed.
    max_items : int, default=None
        The most items to pack.
    required : array-like, default=None
        The items that must go in, as a boolean for each item or as positions.
    gap : float, default=0
        The branch and bound may stop when it is within this share of the optimum.
    n_tasks : int, default=64
        About how many tasks to make. There are more if each would be long.

    Returns
    -------
    Packing
        The best choice of items, with its value and weight.

    Examples
    --------
    >>> from fastml.distributed import solve_knapsack
    >>> solve_knapsack([175, 90, 20, 50, 10, 200], [10, 9, 4, 2, 1, 20], 20, n_tasks=4).items.tolist()
    [0, 1, 4]
    """
    wanted = as_integer(n_tasks, "n_tasks", 1).bit_length() - 1  # fixed items, each of which doubles the tasks

    def by_tasks(values: Array, weights: Array, capacity: int, limits: SearchLimits) -> ItemsAndGap:
        n = len(values)
        if n > _MOST_FREE_ITEMS + _MOST_FIXED_ITEMS:
            raise ValueError(f"Trying all 2^{n} subsets would take too long on any cluster. Use fastml.knapsack.solve.")
        n_fixed = max(min(wanted, n, _MOST_FIXED_ITEMS), n - _MOST_FREE_ITEMS)
        n_free = n - n_fixed
        choices = (n_free + np.flatnonzero(high >> np.arange(n_fixed) & 1) for high in range(1 << n_fixed))
        found = dask.compute(*(task(_best_with, values, weights, capacity, fixed, n_free, limits) for fixed in choices))
        return max(found, key=lambda packing: packing[0])[1], 0

    def by_parts(best: Search, choices: Choices) -> Search:
        parts = split_evenly(choices, 1 << min(wanted, _MOST_FIXED_ITEMS))
        for found in dask.compute(*(task(_search_part, best, part) for part in parts)):
            best.join(found)
        return best

    problem = read_problem(values, weights, capacity, counts, groups, exactly_one, max_items, required)
    return solve_by(by_tasks, by_parts, problem, read_limits(gap))
