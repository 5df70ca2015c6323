"""Running the rounds of boosting on checked data, with some rows held out to watch."""

import math
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from fastml._core.data.sparse import Matrix
from fastml._core.data.validation import Array
from fastml._core.runtime.limits import TooLargeError, require_memory
from fastml._core.trees.structure import Tree
from fastml._core.trees.walker import Walker
from fastml._kernels.boosting.rounds import Booster
from fastml._kernels.boosting.table import BinnedTable
from fastml.ensemble._boosting_bins import lay_out
from fastml.ensemble._boosting_objectives import Objective, safe_divisor
from fastml.ensemble._boosting_trees import Ranks, stored_trees

# Both are in units of the typical weight.
_LEAST_CURVATURE = 1e-3  # in a leaf
_CATEGORY_SMOOTHING = 10


@dataclass(frozen=True)
class Part:
    """Some rows of a table, each with a target and a positive weight."""

    X: Any  # as the walker takes it
    matrix: Matrix
    rows: Array | None  # rising, or None for all
    targets: Array
    weights: Array | None

    def __len__(self) -> int:
        return len(self.targets)

    def where(self, chosen: Array) -> "Part":
        places = np.flatnonzero(chosen)
        return replace(
            self,
            rows=places if self.rows is None else self.rows[places],
            targets=self.targets[places],
            weights=None if self.weights is None else self.weights[places],
        )

    def present(self) -> "Part":
        """Without the rows of weight 0."""
        return self if self.weights is None or self.weights.all() else self.where(self.weights > 0)


def hold_out(part: Part, size: float, by_class: bool, seed: int) -> tuple[Part, Part]:
    """(training rows, held-out rows). `size` is a count or a share. Each class gives its share, but never all."""
    n = len(part)
    count = int(size) if isinstance(size, Integral) else math.ceil(size * n)
    held = np.zeros(n, bool)
    if count < n:
        order = np.random.default_rng(seed).permutation(n)
        if by_class:
            codes = part.targets.astype(np.min_scalar_type(part.targets.max()))[order]  # few bytes sort quickly
            order = order[codes.argsort(kind="stable")]
        held[order[(2 * np.arange(count) + 1) * n // (2 * count)]] = True
        if by_class:
            sizes = np.bincount(part.targets)
            all_held = (np.bincount(part.targets[held], minlength=len(sizes)) == sizes) & (sizes > 0)
            held[order[sizes.cumsum()[all_held] - 1]] = False
    if not held.any():
        raise ValueError(f"validation_fraction={size} of {n} sample(s) must leave some to validate and some to train.")
    return part.where(~held), part.where(held)


def normalised(part: Part) -> tuple[Part, float]:
    """The part with weights near 1, or with none if they are all equal; and what they were divided by."""
    if part.weights is None:
        return part, 1.0
    greatest = float(part.weights.max())
    if greatest == part.weights.min():
        return replace(part, weights=None), greatest
    divisor = math.ldexp(0.5, math.frexp(greatest)[1])
    return replace(part, weights=np.maximum(part.weights / divisor, 1e-300)), divisor


def _typical_weight(weights: Array | None) -> float:
    """The mean, with the heaviest tenth cut down to the rest, so that a few huge weights cannot move it."""
    return 1.0 if weights is None else float(np.minimum(weights, np.quantile(weights, 0.9, method="lower")).mean())


@dataclass(frozen=True)
class Growth:
    """The checked parameters that shape the trees."""

    learning_rate: float
    max_leaves: int
    max_depth: int
    least_count: int
    l2: float
    feature_share: float
    max_bins: int
    n_categories: Array  # by column; -1 if it is numeric
    slopes: Array  # by column
    groups: Array | None  # (n_groups, n_columns): flags of the columns that may interact
    most_interacting: int  # columns on a path; 0 for any number


class Rounds:
    """The binned rows and their scores. `parts` are the training rows and then any held out, all `normalised`."""

    def __init__(self, parts: list[Part], objective: Objective, growth: Growth, weight_unit: float) -> None:
        training = parts[0]
        n, d = sum(map(len, parts)), training.matrix.shape[1]
        if n >= 2**31:
            raise TooLargeError(f"Boosting takes fewer than 2**31 rows; X has {n:,}. Use a sample.")
        self.parts = parts
        self.objective = objective
        self.ranks = Ranks(training.X, training.matrix, training.rows)
        sources = [(self.ranks.apply(part.X, part.matrix), part.rows) for part in parts]
        self.layout = lay_out(
            *sources[0], training.weights, growth.n_categories, growth.slopes, growth.max_bins, growth.least_count
        )
        n_scores = len(objective.baseline)
        require_memory(
            n * (2 * self.layout.n_dense + 16 * n_scores) + 64 * int(self.layout.quad_starts[-1]),
            f"Boosting {n_scores:,} score(s) on X of shape {n, d}",
            "Use a sample, or fewer classes.",
        )
        table = BinnedTable(self.layout, sources)

        self.scores = np.empty((n_scores, n))
        self.scores[:] = objective.baseline[:, None] / objective.unit
        targets = training.targets if len(parts) == 1 else np.concatenate([part.targets for part in parts])
        targets = np.ascontiguousarray(targets if objective.unit == 1 else targets / objective.unit, np.float64)
        divisor = safe_divisor(objective.curvature)
        weights = None
        if divisor != 1 or any(part.weights is not None for part in parts):
            weights = np.concatenate([np.ones(len(part)) if part.weights is None else part.weights for part in parts])
            weights /= divisor
        self.totals = [(len(part) if part.weights is None else part.weights.sum()) / divisor for part in parts]
        self.weight_unit = weight_unit * divisor
        row_curvature = objective.curvature * _typical_weight(training.weights) / divisor
        least_count = min(growth.least_count, len(training))
        max_depth = min(growth.max_depth, len(training))
        options = {
            "max_leaves": min(growth.max_leaves, len(training) // least_count, 2 ** min(max_depth, 31)),
            "max_depth": max_depth,
            "least_count": least_count,
            "least_curvature": _LEAST_CURVATURE * row_curvature,
            "l2": growth.l2 / self.weight_unit,
            "smoothing": _CATEGORY_SMOOTHING * row_curvature,
            "learning_rate": growth.learning_rate,
            "feature_share": growth.feature_share,
            "most_interacting": growth.most_interacting,
            "quantile": objective.quantile,
            "is_exponential": objective.is_exponential,
        }
        self.booster = Booster(table, objective.loss, self.scores, targets, weights, options, growth.groups)

    def scores_of(self, index: int) -> Array:
        """A view of a part's scores, in the kernels' unit: (rows, n_scores)."""
        n = len(self.parts[0])
        return (self.scores[:, n:] if index else self.scores[:, :n]).T

    def resume(self, walker: Walker, baseline: Array) -> None:
        """Start from the predictions of earlier trees."""
        for index, part in enumerate(self.parts):
            sums = np.tile(baseline, (len(part.matrix), 1))
            walker.add_values(part.X, sums, in_turn=True, rows=part.rows)
            self.scores_of(index)[:] = (sums if part.rows is None else sums[part.rows]) / self.objective.unit

    def evaluate(self) -> list[float]:
        """Find the gradients for the next round, and return each part's mean loss, in the kernels' unit."""
        return [loss / total for loss, total in zip(self.booster.evaluate(), self.totals, strict=False)]

    def stored(self, grown: list[Array]) -> tuple[list[Tree], Array]:
        """The trees of these records, and the sum of each column's gains, in the kernels' unit."""
        gain_unit = self.weight_unit * (self.objective.loss_unit if math.isnan(self.objective.quantile) else 1)
        return stored_trees(grown, self.layout, self.ranks, self.objective.unit, gain_unit)
