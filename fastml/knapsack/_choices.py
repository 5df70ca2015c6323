"""Any problem as a choice of exactly one option from each group, which is the form that the general kernels take.

An option is some copies of an item, or nothing. An item that is in no group of the user's gets a group of its own.
"""

import math
from typing import NamedTuple

import numpy as np

from fastml._core.arithmetic.exact import narrowed, product, total, widened
from fastml._core.data.validation import Array
from fastml._core.runtime.limits import TooLargeError
from fastml.knapsack._remainder import ALONE, Remainder, bundle

_MOST_COPIES_IN_GROUPS = 10**7


class Choices(NamedTuple):
    """The options of group g are starts[g] to starts[g + 1]. The other arrays have an entry for each option."""

    values: Array
    weights: list[Array]
    capacities: list[int]
    starts: Array
    copies: Array
    numbers: Array  # of the options, before any were left out
    base_value: int = 0  # a packing is worth base_value + value_unit * (the sum of its values)
    value_unit: int = 1

    def spread(self, by_group: Array) -> Array:
        """Each group's entry for each of its options."""
        return by_group.repeat(np.diff(self.starts))

    def least(self, by_option: Array) -> Array:
        return np.minimum.reduceat(by_option, self.starts[:-1])

    def greatest(self, by_option: Array) -> Array:
        return np.maximum.reduceat(by_option, self.starts[:-1])

    def first_where(self, flags: Array) -> Array:
        """The first option of each group for which this is true."""
        return self.least(np.where(flags, np.arange(len(flags)), len(flags)))

    def worth(self, units: int) -> int:
        return self.base_value + self.value_unit * units

    def only(self, kept: Array) -> "Choices":
        """Without the options outside this mask."""
        return self._replace(
            values=self.values[kept],
            weights=[row[kept] for row in self.weights],
            starts=np.concatenate([[0], np.cumsum(kept)])[self.starts],
            copies=self.copies[kept],
            numbers=self.numbers[kept],
        )

    def split(self, group: int, labels: Array) -> list["Choices"]:
        """A problem for each of the labels that a group's options have, in their order. Every option has a label."""
        others = self.spread(np.arange(len(self.starts) - 1) != group)
        return [self.only(others | (labels == label)) for label in np.unique(labels[~others])]

    def blocks(self) -> list["Choices"]:
        """Reduced choices as problems that share no limit, such as one for each department.

        If there are several, none has the base value.
        """
        if len(self.weights) < 2:
            return [self]
        touched = np.array([self.greatest(row) > 0 for row in self.weights])
        linked = touched @ touched.T
        for _ in range(len(linked).bit_length()):  # each squaring doubles the length of the chains
            linked = linked @ linked
        if linked.all():
            return [self]
        block_of_group = linked.argmax(axis=1)[touched.argmax(axis=0)]
        blocks = (self.only(self.spread(block_of_group == block)) for block in np.unique(block_of_group))
        return [block._replace(starts=np.unique(block.starts), base_value=0) for block in blocks]

    def from_zero(self) -> "Choices":
        """The same problem, with the least value and the least of each weight in every group at 0."""
        values = widened(self.values)
        least_values = self.least(values)
        least_weights = [self.least(row) for row in self.weights]
        return self._replace(
            values=narrowed(values - self.spread(least_values)),
            weights=[
                narrowed(row - self.spread(least)) for row, least in zip(self.weights, least_weights, strict=True)
            ],
            capacities=[room - total(least) for room, least in zip(self.capacities, least_weights, strict=True)],
            base_value=self.worth(sum(least_values.tolist())),
        )

    def reduced(self) -> "Choices | None":
        """From zero, in lowest terms, and without options that cannot fit or limits that cannot bind.

        None if that shows that no packing fits.
        """
        choices = self.from_zero()
        fitting = np.ones(len(choices.values), bool)
        for row, room in zip(choices.weights, choices.capacities, strict=True):
            fitting &= row <= room
        if not fitting.all():
            if not choices.greatest(fitting).all():
                return None
            choices = choices.only(fitting).from_zero()
        weights, capacities = [], []
        for row, room in zip(choices.weights, choices.capacities, strict=True):
            if room < 0:
                return None
            if total(choices.greatest(row)) > room:
                lowest, divisor = lowest_terms(row)
                weights.append(lowest)
                capacities.append(room // divisor)
        values, divisor = lowest_terms(choices.values)
        unit = choices.value_unit * divisor
        return choices._replace(values=values, weights=weights, capacities=capacities, value_unit=unit)


def lowest_terms(integers: Array) -> tuple[Array, int]:
    """The integers over their greatest common divisor, and that divisor. A few of them usually show that it is 1."""
    if math.gcd(*integers[:32].tolist()) == 1:
        return integers, 1
    divisor = int(np.gcd.reduce(integers)) or 1
    return narrowed(integers // divisor), divisor


def choices_of(rest: Remainder, places: Array, copies: Array, groups: Array) -> tuple[Choices, Array]:
    """The choice among these copies of the items at `places`; and the place of each option's item, or -1."""
    alone = groups == ALONE
    groups = np.where(alone, groups.max() + np.cumsum(alone), groups)
    optional = groups[alone] if rest.exactly_one else np.flatnonzero(np.bincount(groups))
    groups = np.concatenate([optional, groups])
    order = np.argsort(groups, kind="stable")
    places = np.concatenate([np.full(len(optional), -1), places])[order]
    copies = np.concatenate([np.zeros(len(optional), np.int64), copies])[order]
    choices = Choices(
        product(rest.values.integers[places], copies),
        [product(limit.weights.integers[places], copies) for limit in rest.limits],
        [math.floor(limit.capacity or 0) for limit in rest.limits],
        np.flatnonzero(np.diff(groups[order], prepend=-1, append=-1)),
        copies,
        np.arange(len(places)),
    )
    return choices, places


def extreme_choices(rest: Remainder) -> tuple[Choices, Array]:
    """`choices_of` the most and the fewest copies of each item. Mixtures of those are all the continuous packings."""
    one_copy = np.flatnonzero((rest.counts > 1) & (rest.groups != ALONE) & rest.exactly_one)
    places = np.concatenate([np.arange(len(rest.items)), one_copy])
    return choices_of(rest, places, np.concatenate([rest.counts, np.ones_like(one_copy)]), rest.groups[places])


class WholeChoices:
    """The choices of whole copies, and the way back from options to items.

    An item of a group has an option for each number of copies. Equal items outside the groups are one kind, whose
    copies come in bundles, so that the search does not try them in every order.
    """

    def __init__(self, rest: Remainder) -> None:
        self.counts = rest.counts
        self.alone, self.kind_starts = _sort_into_kinds(rest)
        kinds, sizes = bundle(narrowed(np.add.reduceat(rest.counts[self.alone].astype(object), self.kind_starts)))
        grouped = np.flatnonzero(rest.groups != ALONE)
        if (n_copies := total(rest.counts[grouped])) > max(_MOST_COPIES_IN_GROUPS, len(grouped)):
            raise TooLargeError(
                f"The items that share a group have {n_copies:,} copies that fit, and at most "
                f"{_MOST_COPIES_IN_GROUPS:,} can be searched. Count the copies in larger lots."
            )
        counts = narrowed(rest.counts[grouped])
        places = np.concatenate([grouped.repeat(counts), self.alone[self.kind_starts[kinds]]])
        falling = np.cumsum(counts).repeat(counts) - np.arange(n_copies)
        self.choices, self.places = choices_of(rest, places, np.concatenate([falling, sizes]), rest.groups[places])

    def packed(self, options: Array) -> tuple[Array, Array]:
        """The places of the items in these options, ascending, and their copies. Of equal items, the first go in."""
        options = options[self.places[options] >= 0]
        copies = np.zeros(len(self.counts), object)
        np.add.at(copies, self.places[options], self.choices.copies[options].astype(object))
        if len(self.alone):
            available = self.counts[self.alone].astype(object)
            before = np.cumsum(available) - available
            firsts = self.kind_starts.repeat(np.diff(self.kind_starts, append=len(self.alone)))
            left = copies[self.alone[firsts]] - (before - before[firsts])
            copies[self.alone] = np.minimum(np.maximum(left, 0), available)
        places = np.flatnonzero(copies)
        return places, narrowed(copies[places])


def _sort_into_kinds(rest: Remainder) -> tuple[Array, Array]:
    """The places of the items that are in no group, with equal ones side by side; and where each kind starts."""
    alone = np.flatnonzero(rest.groups == ALONE)
    rows = [numbers.integers[alone] for numbers in (rest.values, *(limit.weights for limit in rest.limits))]
    order = np.lexsort(rows)
    is_first = np.arange(len(alone)) == 0
    for row in rows:
        is_first[1:] |= row[order[1:]] != row[order[:-1]]
    return alone[order], np.flatnonzero(is_first)
