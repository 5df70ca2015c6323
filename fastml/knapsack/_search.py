"""The exact search among choices. The kernels work on rounded numbers and only nominate; packings are judged here."""

import math
from time import monotonic

import numpy as np

from fastml._core.arithmetic.exact import total
from fastml._core.data.validation import Array
from fastml._kernels.knapsack.multiple_choice import multiple_choice
from fastml.knapsack._choices import Choices
from fastml.knapsack._methods import SearchLimits
from fastml.knapsack._relaxation import EXACT_BITS, Relaxation, Rounded, excess_bits, rounded

_MOST_OUTLIERS = 32  # groups
_OUTLYING_BITS = 20
_MOST_COUNTED = 2**40


class Search:
    """The best packing that has been found, and a bound on those in the problems that have been searched.

    Attributes:
        options: The numbers of its options, or None if there is none yet.
        value: What it is worth.
        bound: No packing is worth more, or None if none is possible.
    """

    def __init__(self, limits: SearchLimits, values_are_floats: bool) -> None:
        self.limits = limits
        self.values_are_floats = values_are_floats
        self.options: Array | None = None
        self.value = 0
        self.bound: int | None = None

    def offer(self, choices: Choices, chosen: Array) -> None:
        """Keep this packing of choices from zero, if it fits exactly and is the best so far."""
        if all(total(row, chosen) <= room for row, room in zip(choices.weights, choices.capacities, strict=True)):
            self._keep_if_best(choices.numbers[chosen], choices.worth(total(choices.values, chosen)))

    def _keep_if_best(self, options: Array, value: int) -> None:
        if self.options is None or value > self.value:
            self.options = options
            self.value = value
            self.allow_for(value)

    def is_finished(self) -> bool:
        """Whether it has a packing within the gap allowed, or has shown that there is none."""
        if self.bound is None:
            return True
        return self.options is not None and self.bound - self.value <= self.limits.allowance(self.value)

    def join(self, other: "Search") -> None:
        """Take in the results of a search among other packings."""
        if other.options is not None:
            self._keep_if_best(other.options, other.value)
        if other.bound is not None:
            self.allow_for(other.bound)

    def allow_for(self, bound: int) -> None:
        self.bound = bound if self.bound is None else max(self.bound, bound)

    def run(self, whole: Choices) -> "Search":
        parts = [whole]
        while parts:
            choices = parts.pop().reduced()
            if choices is None:
                continue
            most = choices.greatest(choices.values)
            if self.options is not None and choices.worth(total(most)) <= self.value:
                continue
            if not choices.weights:
                self.offer(choices, choices.first_where(choices.values == choices.spread(most)))
            elif len(blocks := choices.blocks()) > 1:
                self._run_apart(blocks, choices.base_value)
            elif self.limits.seconds > 0 and (halves := _split_outlier(choices)):
                if self._might_gain(choices):
                    parts += halves
            else:
                _Part(self, choices).search()
        return self

    def _run_apart(self, blocks: list[Choices], base_value: int) -> None:
        """A packing is one of each block, so their values and bounds add up.

        Each block first gets a share of the time, so that a hard one leaves some for the others.
        """
        limits = self.limits.of_part(base_value)
        share = limits.seconds / (2 * len(blocks))
        found = []
        for block in blocks:
            found.append(Search(limits._replace(deadline=monotonic() + share), self.values_are_floats).run(block))
        bound = base_value
        for block, best in zip(blocks, found, strict=True):
            first_bound = best.bound
            if 0 < limits.seconds < math.inf and not best.is_finished():
                best.limits = limits
                best.bound = None if best.options is None else best.value
                best.run(block)
            if first_bound is None or best.bound is None:
                return
            bound += min(first_bound, best.bound)
        options = [best.options for best in found if best.options is not None]
        if len(options) == len(blocks):
            self._keep_if_best(np.concatenate(options), base_value + sum(best.value for best in found))
        self.allow_for(bound)

    def _might_gain(self, choices: Choices) -> bool:
        narrow = rounded(choices)
        bound = Relaxation(narrow.choices).bound
        return bound >= 0 and (self.options is None or narrow.worth(bound) > self.value)


def split_evenly(whole: Choices, most_parts: int) -> list[Choices]:
    """Problems that hold every packing between them, split on the groups that the relaxation is least sure of."""
    choices = whole.reduced()
    if choices is None:
        return []
    narrow = rounded(choices).choices
    relaxation = Relaxation(narrow)
    losses = relaxation.prices @ np.reshape(narrow.weights, (-1, len(narrow.values))) - narrow.values
    losses -= narrow.spread(losses[relaxation.keys])
    losses[relaxation.keys] = math.inf
    parts = [choices]
    for group in np.argsort(narrow.least(losses), kind="stable"):
        if len(parts) * np.diff(choices.starts[group : group + 2]) > most_parts:
            break
        parts = [piece for part in parts for piece in part.split(group, part.numbers)]
    return parts


def _split_outlier(choices: Choices) -> list[Choices]:
    """Halve the range of a group whose numbers are so large that rounding them would blur others, such as 1e30.

    Return the problems with its lower and its upper half, or none if there is no such group.
    """
    for row in (choices.values, *choices.weights):
        if excess_bits(choices, row):
            spans = choices.greatest(row)
            ranked = np.sort(spans[spans > 0])[::-1]
            top = ranked[: _MOST_OUTLIERS + 1]
            outweighs = 2 * int(top[0]) > total(spans) and top[0] >> _OUTLYING_BITS > ranked[-1]
            if outweighs or (top[:-1] >> _OUTLYING_BITS > top[1:]).any():
                return choices.split(int(spans.argmax()), row > top[0] // 2)
    return []


class _Part:
    """One run of the kernels, on reduced choices that have a limit."""

    def __init__(self, best: Search, choices: Choices) -> None:
        self.best = best
        self.exact = choices
        self.narrow: Rounded = rounded(choices)
        self.first_bound = math.inf  # that of the relaxation, once it is solved
        self.tolerance = 0
        if best.values_are_floats:  # a last bit of the total for each term of it, and the margin of the bounds
            n_bits = len(choices.starts) + 64 * (len(choices.weights) + 4)
            self.tolerance = choices.value_unit * total(choices.greatest(choices.values)) * n_bits >> EXACT_BITS

    def good_enough(self) -> int:
        """The value up to which better packings may be missed, by the leave of `gap`."""
        return self.best.value + self.best.limits.allowance(self.best.value)

    def target(self) -> int:
        if self.best.options is None:
            return 0
        return self.narrow.target(max(self.good_enough(), self.best.value + self.tolerance))

    def judge(self, chosen: Array) -> int:
        self.best.offer(self.exact, chosen)
        return self.target()

    def search(self) -> None:
        bound = math.inf
        stopped = False
        if len(self.exact.weights) == 1:
            bound, stopped = self.by_states()
        if bound >= self.target() and not stopped:  # after the states, only if rounding misled them
            bound = self.by_branching()
        if bound >= self.target():
            self.offer_lightest()
            self.best.allow_for(self.narrow.worth(bound))
        if self.best.options is not None and self.first_bound >= 0:
            self.best.allow_for(min(self.good_enough(), self.narrow.worth(self.first_bound)))

    def offer_lightest(self) -> None:
        """For a search that was cut short. Under one limit, this packing is sure to fit."""
        choices = self.exact
        loads = np.sum([row / (room or 1) for row, room in zip(choices.weights, choices.capacities, strict=True)], 0)
        self.best.offer(choices, choices.first_where(loads == choices.spread(choices.least(loads))))

    def relax(self, choices: Choices) -> Relaxation:
        relaxation = Relaxation(choices)
        self.first_bound = relaxation.bound
        return relaxation

    def by_states(self) -> tuple[float, bool]:
        """Under one limit: a bound on the packings that were worth the target, and whether a limit was reached."""
        choices = self.narrow.choices
        relaxation = self.relax(choices)
        keys, price = relaxation.keys, relaxation.prices[0]
        values, weights = choices.values, choices.weights[0]
        gains = values - choices.spread(values[keys])
        changes = weights - choices.spread(weights[keys])
        rates = gains / np.where(changes, changes, 1)
        fill_rates = np.minimum(choices.greatest(np.where(changes > 0, rates, 0)), price)
        shed_rates = np.maximum(choices.least(np.where(changes < 0, rates, math.inf)), price)
        magnitude = choices.greatest(values + price * weights).sum()
        margin = 2.0**-49 * magnitude + choices.greatest(gains - price * changes).sum() * (1 + 2.0**-20)

        # The groups come by turns from the best at filling room and the cheapest at shedding weight.
        turns = np.minimum(2 * _ranks(-fill_rates), 2 * _ranks(shed_rates) + 1)
        order = np.argsort(turns)
        later_rates = np.empty((len(order), 2))
        later_rates[:, 0] = np.maximum.accumulate(np.append(fill_rates[order[1:]], 0)[::-1])[::-1]
        later_rates[:, 1] = np.minimum.accumulate(np.append(shed_rates[order[1:]], math.inf)[::-1])[::-1]
        sizes = np.diff(choices.starts)[order]
        starts = np.concatenate([[0], np.cumsum(sizes)])
        options = (choices.starts[order] - starts[:-1]).repeat(sizes) + np.arange(starts[-1])
        groups = order.repeat(sizes)

        def judge(moves: Array) -> int:
            chosen = keys.copy()
            chosen[groups[moves]] = options[moves]
            return self.judge(chosen)

        limits = self.best.limits
        return multiple_choice(
            gains[options],
            changes[options],
            starts,
            later_rates,
            total(values, keys),
            total(weights, keys) - choices.capacities[0],
            price,
            margin,
            self.target(),
            judge,
            limits.seconds,
            limits.memory,
        )

    def by_branching(self) -> float:
        """A bound on the packings that were not looked at, or -1.

        The continuous optimum packs a fractional number of items, which no packing does. So the search is in parts, on
        the numbers to either side and on those beyond them. Two more rows hold that number from above and below.
        """
        choices = self.narrow.choices
        copies = choices.copies - choices.spread(choices.least(choices.copies))
        most = total(choices.greatest(copies))
        counted = 0 < most < _MOST_COUNTED
        if counted:
            copies = copies.astype(np.int64)
            choices = choices._replace(
                weights=[*choices.weights, copies, -copies], capacities=[*choices.capacities, most, 0]
            )
        relaxation = self.relax(choices)
        if relaxation.bound < self.target():
            return -1
        parts = np.zeros((1, len(choices.weights)))
        if counted:
            below = math.floor(math.fsum(relaxation.shares * copies))
            ranges = [(below, below), (below + 1, below + 1), (0, below - 1), (below + 2, most)]
            parts = np.array([[*parts[0, :-2], most - high, low] for low, high in ranges if 0 <= low <= high <= most])
        limits = self.best.limits
        return relaxation.kernel.search(
            parts * relaxation.scales, self.target(), self.judge, limits.seconds, limits.memory
        )


def _ranks(numbers: Array) -> Array:
    ranks = np.empty(len(numbers), np.intp)
    ranks[np.argsort(numbers, kind="stable")] = np.arange(len(numbers))
    return ranks
