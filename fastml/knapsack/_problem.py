"""A problem as it was posed, checked and in exact integers."""

import math
from collections.abc import Hashable, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from fastml._core.arithmetic.exact import Scaled, dot, narrowed, read_capacity, read_numbers, read_weights, total
from fastml._core.data.frames import (
    column_names,
    columns_of,
    distinct,
    has,
    is_frame,
    is_missing,
    is_series,
    require_same_index,
)
from fastml._core.data.validation import Array, as_array, as_flag, as_integer, exact_array, first_place, plain_array
from fastml.knapsack._packing import Packing

GivenLimit = tuple[str, Any, Any]  # the subscript that names it in messages, its weights and its capacity


class Limit(NamedTuple):
    """One constraint. The capacity is in the weights' unit, and None if it is infinite."""

    name: str  # for messages
    weights: Scaled
    capacity: int | Fraction | None

    def given_capacity(self) -> int | float:
        if self.capacity is None:
            return math.inf
        return self.weights.number(int(self.capacity) if self.capacity.denominator == 1 else self.capacity)


class Groups(NamedTuple):
    """The number of each item's group, and the label of each number."""

    numbers: Array
    labels: list[Any]
    exactly_one: bool


class Problem(NamedTuple):
    """All the input. `counts` is None for one copy of each item, and otherwise finite."""

    values: Scaled
    limits: list[Limit]  # `max_items` is the last, if it was given
    keys: Sequence[Hashable] | None  # those of the weights: names, a range of rows, or None for one vector
    counts: Array | None
    groups: Groups | None
    required: Array | None  # a mask
    max_items: int | None

    def as_given(self, amounts: list[Any]) -> Any:
        """An amount for each limit, in the form of the capacity."""
        if self.keys is None:
            return amounts[0]
        amounts = amounts[: len(self.keys)]
        return tuple(amounts) if isinstance(self.keys, range) else dict(zip(self.keys, amounts, strict=True))

    def packing(self, items: Array, counts: Array | None, gap: int, optimal: bool) -> Packing:
        """The result for these items, when no packing is worth over `gap` units more.

        `counts` may be None for one copy of each, if none has a negative value.
        """
        value = _packed(self.values, items, counts)
        used, capacities = [], []
        for limit in self.limits:
            used.append(limit.weights.number(_packed(limit.weights, items, counts)))
            capacities.append(limit.given_capacity())
        if counts is None:
            counts = np.empty(len(items), np.int64)
            counts.fill(1)
        return Packing(
            self.values.number(value),
            self.as_given(used),
            items,
            counts,
            optimal,
            self.values.number(value + gap),
            self.as_given(capacities),
            self.max_items,
            len(self.values.integers),
        )


def _packed(numbers: Scaled, items: Array, counts: Array | None) -> int:
    return total(numbers.integers, items) if counts is None else dot(numbers.integers[items], counts)


def read_problem(
    values: Any,
    weights: Any,
    capacity: Any,
    counts: Any = None,
    groups: Any = None,
    exactly_one: bool = False,
    max_items: int | None = None,
    required: Any = None,
) -> Problem:
    """Check the arguments that all the solvers share."""
    keys, given = _split_limits(weights, capacity)
    columns = {"values": values}
    for suffix, row, _ in given:
        columns["weights" + suffix] = row
    columns["groups"] = groups
    require_same_index(**columns, counts=counts, required=required)
    scaled_values = read_numbers(values, "values")
    n = len(scaled_values.integers)
    limits = []
    for suffix, row, room in given:
        scaled = read_weights(row, n, "weights" + suffix)
        limits.append(Limit("capacity" + suffix, scaled, read_capacity(room, scaled, "capacity" + suffix)))
    if max_items is not None:
        max_items = as_integer(max_items, "max_items", 0)
        limits.append(Limit("max_items", Scaled(np.ones(n, np.int64)), max_items))
    if as_flag(exactly_one, "exactly_one") and groups is None:
        raise ValueError("exactly_one=True needs groups, a label for each item.")
    return Problem(
        scaled_values,
        limits,
        keys,
        None if counts is None else _read_counts(counts, scaled_values.integers, limits),
        None if groups is None else _read_groups(groups, n, bool(exactly_one)),
        None if required is None else _read_required(required, n, columns),
        max_items,
    )


def _split_limits(weights: Any, capacity: Any) -> tuple[Sequence[Hashable] | None, list[GivenLimit]]:
    """The keys of the limits, and the limits."""
    if isinstance(weights, Mapping):
        return _match_names(list(weights), list(weights.values()), capacity)
    if is_frame(weights):
        return _match_names(column_names(weights) or [], list(columns_of(weights)), capacity)
    listed = isinstance(weights, (list, tuple))
    if not (len(weights) and np.ndim(weights[0]) if listed else getattr(weights, "ndim", 1) == 2):
        return None, [("", weights, capacity)]
    rows = list(weights if listed else plain_array(weights, "weights"))  # each row of a list keeps its own type
    if isinstance(capacity, Mapping):
        raise TypeError("capacity has names, so weights must be a frame or a dict of columns.")
    if np.ndim(capacity) != 1 or len(capacity) != len(rows):
        raise ValueError(
            f"weights has {len(rows)} rows, one for each limit, so capacity must have shape ({len(rows)},); got "
            f"{np.shape(capacity)}. If each row is an item, use weights.T."
        )
    if has(capacity, "iloc"):
        names, labels = [getattr(row, "name", None) for row in rows], capacity.index.tolist()
        if names != labels and set(names) == set(labels):
            raise ValueError(
                f"weights is in the order {names}, but capacity is in the order {labels}. Give weights as a frame or a "
                "dict of columns to match them by name."
            )
    rooms = list(capacity.to_numpy() if is_series(capacity) else capacity)
    return range(len(rows)), [(f"[{i}]", rows[i], rooms[i]) for i in range(len(rows))]


def _match_names(names: list[Any], columns: list[Any], capacity: Any) -> tuple[list[Any], list[GivenLimit]]:
    if isinstance(capacity, Mapping):
        by_name = dict(capacity)
    elif has(capacity, "iloc") and is_series(capacity) and capacity.index.is_unique:
        by_name = dict(zip(capacity.index, capacity.to_numpy(), strict=True))
    else:
        raise TypeError(f"weights has the columns {names}, so capacity must be a dict with a number for each.")
    if len(set(names)) < len(names):
        raise ValueError(f"The columns of weights must have different names; got {names}.")
    if unknown := [name for name in by_name if name not in names]:
        raise ValueError(f"capacity names {unknown}, but the columns of weights are {names}.")
    if unlimited := [name for name in names if name not in by_name]:
        raise ValueError(f"capacity has nothing for {unlimited}. Leave those columns out, or give them math.inf.")
    return names, [(f"[{name!r}]", column, by_name[name]) for name, column in zip(names, columns, strict=True)]


def _read_counts(data: Any, values: Array, limits: list[Limit]) -> Array:
    """The counts, with infinity replaced by enough copies to fill one of the limits."""
    given = exact_array(data, "counts")
    counts = as_array(given, "counts")
    if counts.shape not in ((), values.shape):
        raise ValueError(f"counts must be one number or have shape {values.shape}; got shape {counts.shape}.")
    counts = np.broadcast_to(counts, values.shape)
    fractional = counts != np.floor(counts) if counts.dtype.kind == "f" else False
    bad = ~(counts >= 0) | fractional
    if bad.any():
        raise ValueError(f"counts must be whole, from 0 up, or math.inf; got {counts[bad][0]} at {first_place(bad)}.")
    unlimited = counts == math.inf
    copies = np.array([int(count) for count in np.where(unlimited, 1, given).tolist()], object)
    wanted = unlimited & (values > 0)
    endless = wanted.copy()
    for _, weights, capacity in limits:
        if capacity is not None:
            held = wanted & (weights.integers > 0)
            filling = math.floor(capacity) // weights.integers[held].astype(object) + 1
            copies[held] = np.where(endless[held], filling, np.minimum(copies[held], filling))
            endless &= ~held
    if endless.any():
        raise ValueError(f"The value is unbounded: counts is infinite at {first_place(endless)}, and all copies fit.")
    return narrowed(copies)


def _read_groups(data: Any, n: int, exactly_one: bool) -> Groups:
    if isinstance(data, (str, bytes, Mapping, set)) or not has(data, "__len__") or getattr(data, "ndim", 1) != 1:
        raise TypeError(f"groups must be a vector with a label for each item; got {data!r:.60}.")
    if len(data) != n:
        raise ValueError(f"groups must have a label for each of the {n} items; got {len(data)}.")
    try:
        labels, numbers = distinct(data)
    except TypeError as error:
        raise TypeError(f"groups must hold labels, such as numbers or strings: {error}.") from None
    missing = np.array([type(label) not in (int, str) and is_missing(label) for label in labels], bool)[numbers]
    if missing.any():
        raise ValueError(
            f"groups has no label at {first_place(missing)}. Give an item that is in no group a label of its own."
        )
    return Groups(numbers, labels, exactly_one)


def _read_required(data: Any, n: int, columns: dict[str, Any]) -> Array:
    """A mask, from a mask or from positions."""
    given = plain_array(sorted(data) if isinstance(data, (set, frozenset)) else data, "required")
    holds_flags = given.dtype == object and given.size and all(isinstance(x, (bool, np.bool_)) for x in given.flat)
    given = given.astype(bool) if holds_flags else as_array(given, "required")
    if given.ndim != 1 or (given.size and given.dtype.kind == "f"):
        raise TypeError(f"required must be a vector of booleans or of positions; got {data!r:.60}.")
    if given.dtype == bool:
        if len(given) != n:
            raise ValueError(f"required must have a boolean for each of the {n} items; got {len(given)}.")
        return given
    indexes = [column.index for column in columns.values() if has(column, "iloc")]
    if given.size and any(index.tolist() != list(range(n)) for index in indexes):
        raise ValueError(
            "required holds integers, which could be positions or labels of the index. Give a boolean for each item, "
            "such as frame.index.isin(labels)."
        )
    if (outside := (given < 0) | (given >= n)).any():
        raise ValueError(f"required must hold positions from 0 to {n - 1}; got {given[outside][0]}.")
    mask = np.zeros(n, bool)
    mask[given.astype(np.intp)] = True
    if mask.sum() < len(given):
        raise ValueError("required repeats a position. If it holds a 0 or 1 for each item, use required.astype(bool).")
    return mask
