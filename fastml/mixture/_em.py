"""Expectation-maximisation on one table, from each kind of start.

Moments are summed about a point near each component's own mean, so nothing cancels however far out it lies.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastml._core.data.validation import Array
from fastml._core.linalg.samples import Samples, rough_mean
from fastml._core.linalg.scatter import Scatter, measure_scatter
from fastml._core.runtime.limits import require_memory
from fastml._kernels.mixture.em_pass import weighted_moments
from fastml.cluster import KMeans, kmeans_plusplus
from fastml.mixture._components import WITH_MATRICES, Components, Mixture, factors_of_covariances

STARTS = ("kmeans", "k-means++", "random", "random_from_data")

_LEAST_COUNT = 10 * np.finfo(np.float64).eps  # of rows in a component, which keeps an empty one's weight positive
_MOST_CANCELLED = 1e3  # a sum of squares may be so many times the variance that is left of it
_MOST_PASSES = 3  # in one round; each brings the origins about 15 digits nearer to the means
_RESOLVED = 1e-13  # the least share of a variance that can be added to it without being lost in a matrix's rounding


class Moments(NamedTuple):
    """Each component's rows, weighed by its responsibility for them."""

    counts: Array
    origins: Array
    offsets: Array  # of the means from the origins
    spreads: Array  # the covariances (k, d, d), or their diagonals (k, d)
    log_likelihood: float

    @property
    def variances(self) -> Array:
        return self.spreads if self.spreads.ndim == 2 else self.spreads.diagonal(axis1=1, axis2=2)


class Run(NamedTuple):
    mixture: Mixture
    lower_bound: float
    lower_bounds: list[float]  # the mean log likelihood that each round began with
    converged: bool

    def beats(self, other: "Run") -> bool:
        """Whether it is likelier by more than rounding."""
        return self.lower_bound > other.lower_bound + 1e-13 * abs(other.lower_bound)


def measure_moments(X: Array, source: Components | Array, origins: Array, matrices: bool, floor: float) -> Moments:
    """One pass, unless a mean is so far from its origin that the variance, with the `floor` added, would cancel."""
    for _ in range(_MOST_PASSES):
        totals, sums, spreads, log_likelihood = weighted_moments(X, source, origins, matrices)
        if not math.isfinite(log_likelihood + spreads.sum()):
            raise ValueError("The rows are too many standard deviations from the components to square. Rescale X.")
        counts = totals + _LEAST_COUNT
        offsets = sums / counts[:, None]
        if matrices:
            spreads /= counts[:, None, None]
            spreads -= offsets[:, :, None] * offsets[:, None, :]
        else:
            spreads = spreads / counts[:, None] - offsets**2
        moments = Moments(counts, origins, offsets, spreads, log_likelihood)
        if (offsets**2 <= _MOST_CANCELLED * (moments.variances + floor)).all():
            break
        origins = origins + offsets
    return moments


class Problem:
    """The fit of k components of one shape to finite rows X."""

    def __init__(self, X: Array, k: int, shape: str, reg_covar: float) -> None:
        self.X = X
        self.k = k
        self.shape = shape
        self.reg_covar = reg_covar
        self._matrices = shape == "full"  # whether each component's whole matrix is summed

    @cached_property
    def whole(self) -> Moments:
        """The columns' means and variances."""
        return measure_moments(self.X, np.zeros(len(self.X), np.int64), rough_mean(self.X)[None], False, 0)

    @cached_property
    def _scatter(self) -> Scatter:
        return measure_scatter(Samples.of(self.X))

    def start(
        self, how: str, random: np.random.RandomState, weights: Array | None, means: Array | None, factors: Array | None
    ) -> Mixture:
        """The parts that are given, with the others drawn."""
        if weights is not None and means is not None and factors is not None:
            return Mixture(self.shape, weights, means, factors)
        drawn_weights, drawn_means, covariances = self._draw(how, random)
        weights = drawn_weights if weights is None else weights
        means = drawn_means if means is None else means
        if factors is not None:
            return Mixture(self.shape, weights, means, factors)
        return Mixture(self.shape, weights, means, self._factors(covariances), covariances)

    def _draw(self, how: str, random: np.random.RandomState) -> tuple[Array, Array, Array]:
        """The weights, means and covariances to start from, drawn as scikit-learn draws them."""
        X, k, n = self.X, self.k, len(self.X)
        if how == "kmeans":
            clusters = KMeans(k, n_init=1, random_state=random).fit(X)
            return self._maximise(clusters.labels_.astype(np.int64), clusters.cluster_centers_.astype(np.float64))[:3]
        if how == "random":
            require_memory(8 * n * k, f"Random shares of {n:,} rows in {k:,} components", "Use another init_params.")
            shares = random.uniform(size=(n, k))
            shares /= shares.sum(axis=1, keepdims=True)
            return self._maximise(shares, (self.whole.origins + self.whole.offsets).repeat(k, axis=0))[:3]
        if how == "k-means++":
            chosen = kmeans_plusplus(X, k, random_state=random)[1]
        else:
            chosen = random.choice(n, k, replace=False)
        d = X.shape[1]
        spreads = np.zeros({"full": (k, d, d), "tied": (d, d)}.get(self.shape, (k, d)))  # each is one row
        return np.full(k, 1 / k), X[chosen].astype(np.float64), self._regularised(spreads)

    def _factors(self, covariances: Array) -> Array:
        if (factors := factors_of_covariances(self.shape, covariances)) is None:
            raise ValueError(
                "Fitting the mixture model failed because some components have ill-defined empirical covariance: their "
                "rows do not vary in every direction. Raise reg_covar, or lower n_components."
            )
        return factors

    def run(
        self, mixture: Mixture, lower_bound: float, max_iter: int, tol: float, report: Callable[[int], None]
    ) -> Run:
        """Rounds, until one changes the mean log likelihood by less than `tol`."""
        bounds: list[float] = []
        converged = False
        while not converged and len(bounds) < max_iter:
            weights, means, covariances, log_likelihood = self._maximise(mixture.components(), mixture.means)
            mixture = Mixture(self.shape, weights, means, self._factors(covariances), covariances)
            bounds.append(log_likelihood / len(self.X))
            converged = abs(bounds[-1] - lower_bound) < tol
            lower_bound = bounds[-1]
            report(len(bounds))
        return Run(mixture, lower_bound, bounds, converged)

    def _maximise(self, source: Components | Array, origins: Array) -> tuple[Array, Array, Array, float]:
        """The weights, means and covariances that the source's responsibilities give, and its log likelihood."""
        moments = measure_moments(self.X, source, origins, self._matrices, self.reg_covar)
        weights = moments.counts / moments.counts.sum()
        means = moments.origins + moments.offsets
        spreads = moments.spreads
        if self.shape == "tied":
            spreads = np.einsum("c,c...->...", weights, spreads)
            if not self._matrices:
                if (pooled := self._total_less_between(moments, weights, spreads)) is None:
                    what = f"Tying the covariances of {self.k:,} components so far apart"
                    require_memory(32.0 * means.size * means.shape[1], what, "Use fewer components or features.")
                    self._matrices = True
                    return self._maximise(source, means)
                spreads = pooled
        return weights, means, self._regularised(spreads), moments.log_likelihood

    def _total_less_between(self, moments: Moments, weights: Array, variances: Array) -> Array | None:
        """The pooled covariance, whose diagonal is known, without any component's own; or None if it would cancel."""
        scatter = self._scatter
        units = scatter.samples.units
        total = scatter.matrix / len(self.X) * units * units[:, None]
        if (total.diagonal() > _MOST_CANCELLED * (variances + self.reg_covar)).any():
            return None
        gaps = (moments.origins - scatter.origin * units) + (moments.offsets - scatter.offset * units)
        gaps *= np.sqrt(weights)[:, None]
        return total - np.einsum("ci,cj->ij", gaps, gaps)

    def _regularised(self, spreads: Array) -> Array:
        """The covariances in their fitted shape. Matrices are changed in place."""
        if self.shape not in WITH_MATRICES:
            variances = np.maximum(spreads, 0) + self.reg_covar
            return variances if self.shape == "diag" else variances.mean(axis=1)
        if self.reg_covar:
            diagonals = np.einsum("...ii->...i", spreads)
            diagonals += np.maximum(self.reg_covar, _RESOLVED * diagonals)
        return spreads
