"""The problem that `LinearSVC` and `LinearSVR` solve."""

from typing import NamedTuple

import numpy as np

from fastml._core.data.sparse import Matrix
from fastml._core.data.validation import Array
from fastml._kernels.linalg.thin import dot


class MarginSolution(NamedTuple):
    coefficients: Array
    intercept: float
    n_iter: int
    converged: bool


class MarginProblem(NamedTuple):
    """Minimise (|w|^2 + (intercept / scaling)^2) / 2C plus the weighted sum of the rows' excesses, or of their squares.

    The excess is how far a score is from its target, beyond `epsilon`. If `one_sided`, the targets are -1 or 1, and
    a score that is further from zero than its target has none. A `scaling` of 0 means no intercept.
    """

    X: Matrix
    targets: Array
    weights: Array | None
    C: float
    scaling: float
    squared: bool
    one_sided: bool
    epsilon: float = 0.0
    l1: bool = False  # the penalty is (sum(|w|) + |intercept| / scaling) / C instead

    def total(self, by_row: Array) -> float:
        return float(by_row.sum() if self.weights is None else dot(by_row, self.weights))

    def costs(self) -> Array:
        """What each row's loss is multiplied by, where the penalty is |w|^2 / 2."""
        return np.full(len(self.targets), self.C) if self.weights is None else self.C * self.weights

    def overshoot(self, scores: Array | float) -> Array:
        """Each row's excess, or minus its distance from having one."""
        residuals = self.targets - scores
        return residuals * self.targets if self.one_sided else np.abs(residuals) - self.epsilon

    def spread(self) -> float:
        """A typical error of a constant model, which a shift of the targets or a few wild ones do not change."""
        if self.one_sided:
            return 1.0
        few = np.sort(self.targets[:: len(self.targets) // 1000 + 1])
        deviations = np.sort(np.abs(few - few[len(few) // 2]))
        deviations = deviations[deviations > 0]
        return float(deviations[len(deviations) // 2] if len(deviations) else np.abs(self.targets).max() or 1)

    def ceiling(self) -> float:
        """The loss of such errors. Tolerances are shares of the objective, or of this if it is less."""
        weight = len(self.targets) if self.weights is None else float(self.weights.sum())
        spread = self.spread()
        return weight * spread * (spread if self.squared else 1)
