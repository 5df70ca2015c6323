"""The results."""

from collections.abc import Hashable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from fastml._core.data.validation import Array
from fastml._core.display import Table

_MOST_ITEMS_SHOWN = 12


@dataclass(eq=False, repr=False)
class Packing:
    """A choice of items that fits. It prints as a table of its use of each limit.

    Attributes
    ----------
    value : int or float
        Its total value; an int if the values were integers.
    weight : int, float, tuple or dict
        Its total weight, likewise. With several limits it is a tuple, or a dict if they have names.
    items : ndarray of int
        The positions of the items packed, ascending, each once.
    counts : ndarray of int
        How many copies of each of `items` are packed.
    optimal : bool
        Whether it is proved that no packing is worth more.
    upper_bound : int or float
        No packing is worth more than this. It equals `value` if `optimal`.
    capacity : int, float, tuple or dict
        The capacity as it was read, in the form of `weight`.
    max_items : int or None
        The limit on the number of items, if there was one.
    n_items : int
        The number of items that there were to choose from.
    mask : ndarray of bool, shape (n_items,)
        Whether each item is packed. `frame[packing.mask]` gives the rows packed, whatever the frame's index.

    Examples
    --------
    >>> from fastml import knapsack
    >>> packing = knapsack.solve([9, 7, 6], {"cost": [5, 4, 3], "days": [6, 2, 2]}, {"cost": 9, "days": 7})
    >>> packing
    Packing of value 13 (optimal), items [1, 2]
    limit  used  capacity  left
    cost      7         9     2
    days      4         7     3
    >>> packing.mask
    array([False,  True,  True])
    """

    value: int | float
    weight: Any
    items: Array
    counts: Array
    optimal: bool
    upper_bound: int | float
    capacity: Any = None
    max_items: int | None = None
    n_items: int | None = None

    @property
    def mask(self) -> Array:
        """Whether each item is packed."""
        if self.n_items is None:
            raise AttributeError(
                "This Packing has no mask, because it was made or saved without the number of items. Select by "
                "position, as with frame.iloc[packing.items], or solve the problem again."
            )
        mask = np.zeros(self.n_items, bool)
        mask[self.items] = True
        return mask

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()

    def _table(self) -> Table:
        proof = "optimal" if self.optimal else f"upper bound {_written(self.upper_bound)}"
        items = f"items {self.items.tolist()}" if len(self.items) <= _MOST_ITEMS_SHOWN else f"{len(self.items):,} items"
        capacities = _by_name(self.capacity)
        limits = [(name, used, capacities[name]) for name, used in _by_name(self.weight).items()]
        if self.max_items is not None:
            limits.append(("max_items", sum(self.counts.tolist()), self.max_items))
        title = f"Packing of value {_written(self.value)} ({proof}), {items}"
        return Table(["limit", "used", "capacity", "left"], [_row(*limit) for limit in limits], title)


@dataclass(eq=False, slots=True)
class FractionalPacking:
    """The best choice when items can be cut.

    Attributes
    ----------
    value : float
        Its total value.
    weight : float, tuple or dict
        Its total weight. With several limits it is a tuple, or a dict if they have names.
    fractions : ndarray of float
        How much of every item is packed. Under one limit and no groups, at most one entry is not a whole number.

    Examples
    --------
    >>> from fastml import knapsack
    >>> knapsack.fractional([6, 4], [2, 4], 4)
    FractionalPacking(value=8.0, weight=4.0, fractions=array([1. , 0.5]))
    """

    value: float
    weight: Any
    fractions: Array


def _by_name(amounts: Any) -> dict[Hashable, Any]:
    if isinstance(amounts, tuple):
        return {f"weights[{row}]": amount for row, amount in enumerate(amounts)}
    return amounts if isinstance(amounts, dict) else {"weight": amounts}


def _row(name: Hashable, used: Any, capacity: Any) -> tuple[str, str, str, str]:
    if capacity is None:
        return str(name), _written(used), "", ""
    left = capacity if capacity == np.inf else Fraction(str(capacity)) - Fraction(str(used))  # of the decimals shown
    whole = isinstance(capacity, int) and isinstance(used, int)
    return str(name), _written(used), _written(capacity), _written(int(left) if whole else float(left))


def _written(number: int | float) -> str:
    return f"{number:,}" if isinstance(number, int) else f"{number:,.15g}"
