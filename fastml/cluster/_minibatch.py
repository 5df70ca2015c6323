"""k-means from small random batches, for streams and for a quick rough answer.

See Sculley (2010), "Web-scale k-means clustering".
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._core.data.sparse import as_any_matrix
from fastml._core.data.validation import Array, as_integer, as_real
from fastml._core.estimator import as_random_state, as_sample_weight, public
from fastml._core.runtime.progress import progress
from fastml._kernels.arrays.rows import Rows
from fastml._kernels.cluster.sums import ClusterSums
from fastml._kernels.hierarchy.duplicates import originals_of_rows
from fastml.cluster._dataset import Dataset
from fastml.cluster._glossary import documented
from fastml.cluster._kmeans import Centres, count_clusters, filled_clusters, warn_of_empty_clusters

_ROWS_PER_CHECK = 10  # for each centre, between looks for starved centres


@dataclass
class _Stream:
    """Each centre is the mean of all the points that it has ever been given."""

    centres: Array
    masses: Array
    unchecked: int = 0  # rows seen since the last look for starved centres

    def absorb(self, batch: Dataset, ratio: float, random: np.random.RandomState) -> float:
        """Take in a batch, and return its inertia about the centres as they were."""
        k = len(self.centres)
        self.unchecked += batch.n
        check = self.unchecked >= _ROWS_PER_CHECK * k or not self.masses.all()
        assignment = batch.assign(self.centres)
        inertia = batch.total(assignment.squared_distances())
        means, masses = ClusterSums(batch.rows, k, batch.weights).fill(assignment.labels)
        self.masses = self.masses + masses
        # centre += (batch's mean - centre) x batch's mass / all its mass. The old arrays may be a fitted model's.
        rates = masses / np.where(self.masses > 0, self.masses, 1)
        steps = np.subtract(means, self.centres, out=means)
        steps *= rates[:, None]
        self.centres = np.add(self.centres, steps, out=steps)
        if check:
            self.unchecked = 0
            self._reseed(batch, ratio, random)
        return inertia

    def _reseed(self, batch: Dataset, ratio: float, random: np.random.RandomState) -> None:
        """Move the centres with under `ratio` of the greatest mass to random rows, using at most half the batch."""
        starved = self.masses < ratio * self.masses.max()
        if starved.sum() > batch.n / 2:
            starved[np.argsort(self.masses)[batch.n // 2 :]] = False
        if starved.any() and not starved.all():
            self.centres[starved] = batch.points(random.choice(batch.n, starved.sum(), replace=False))
            self.masses[starved] = self.masses[~starved].min()


@dataclass
class _EarlyStopping:
    """Follows an exponentially weighted average of the batches' inertia per row."""

    smoothing: float
    patience: float  # batches without a new lowest average
    average: float = 0.0
    lowest: float = math.inf
    n_idle: int = 0

    def has_stalled(self, step: int, inertia: float) -> bool:
        """Take in a batch. The first only measures the start, so the average begins with the second."""
        self.average += (inertia - self.average) * (self.smoothing if step > 2 else 1)
        if step == 1:
            return False
        if self.average < self.lowest:
            self.lowest = self.average
            self.n_idle = 0
        else:
            self.n_idle += 1
        return self.n_idle >= self.patience


@public
@documented
class MiniBatchKMeans(Centres):
    """k-means that moves its centres after each small batch of random rows: rougher than `KMeans`, but fit for streams.

    Parameters
    ----------
    {n_clusters, init}
    max_iter : int, default=100
        `fit` draws at most this many times as many rows as X has.
    batch_size : int, default=1024
        The number of rows in a batch.
    {verbose}
    compute_labels : bool, default=True
        Whether to end by finding `labels_` and `inertia_` for all of X.
    {random_state}
    tol : float, default=0.0
        `fit` ends when the centres' squared moves in one batch sum to at most `tol` times the features' mean variance.
        0 turns this test off.
    max_no_improvement : int or None, default=10
        `fit` ends when the smoothed inertia has not fallen for this many batches. None turns this test off.
    init_size : int, default=None
        The number of random rows that a start is picked from. None is three batches.
    n_init : int or "auto", default="auto"
        The number of starts to compare; only the best is run. "auto" is 3 if `init` is "random" or a function, and
        otherwise 1.
    reassignment_ratio : float, default=0.01
        A centre with less than this share of the largest cluster's weight is moved to a random row.

    Attributes
    ----------
    {cluster_centers_}
    labels_ : ndarray of shape (n_samples,)
        Each sample's nearest centre, if `compute_labels` is true.
    inertia_ : float
        The weighted sum of the squared distances to those centres. Without `compute_labels`, `fit` estimates it from
        the batches.
    n_iter_ : int
        The number of rows that `fit` drew, in passes over X, rounded up.
    n_steps_ : int
        The number of batches taken in.
    {n_features_in_, feature_names_in_}

    Examples
    --------
    >>> from fastml.cluster import MiniBatchKMeans
    >>> model = MiniBatchKMeans(2, init=[[0], [10]])
    >>> for batch in ([[0], [10]], [[2], [14]]):
    ...     model = model.partial_fit(batch)
    >>> model.cluster_centers_.tolist()
    [[1.0], [12.0]]
    """

    _metric = "euclidean"
    _masses: Array
    _unchecked: int
    _random_state: np.random.RandomState
    n_steps_: int

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        max_iter: int = 100,
        batch_size: int = 1024,
        verbose: int = 0,
        compute_labels: bool = True,
        random_state: Any = None,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        n_init: int | str = "auto",
        reassignment_ratio: float = 0.01,
    ) -> None:
        self._keep_parameters(locals())

    def _sizes(self, n: int) -> tuple[int, int, int]:
        """The numbers of clusters, of rows in a batch, and of rows to start from."""
        k = count_clusters(self.n_clusters, n)
        batch = min(as_integer(self.batch_size, "batch_size", 1), n)
        start = 3 * batch if self.init_size is None else as_integer(self.init_size, "init_size", 1)
        if start < k:
            start = 3 * k
        return k, batch, min(start, n)

    def _start(self, data: Dataset, random: np.random.RandomState) -> Array:
        k, _, size = self._sizes(data.n)
        data.require_room(k)
        sample = data.take(random.randint(0, data.n, size)) if size < data.n else data
        return sample.start(self.init, k, random)

    def _best_start(self, data: Dataset, size: int, random: np.random.RandomState) -> Array:
        """The start with the least inertia on `size` random rows."""
        held_out = random.randint(0, data.n, size)  # drawn even for one start, to keep to scikit-learn's order
        starts = [self._start(data, random) for _ in range(self._count_starts(3))]
        if len(starts) == 1:
            return starts[0]
        validation = data.take(held_out)
        return min(starts, key=lambda centres: validation.total(validation.assign(centres).squared_distances()))

    def _batch(self, data: Dataset, size: int, random: np.random.RandomState) -> Dataset:
        return data.take(data.draw(random, size), weighted=False)

    def fit(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the centres, from batches whose rows are drawn in proportion to their weights.

        Parameters
        ----------
        {X.sparse, y.ignored, sample_weight}

        Returns
        -------
        {self}
        """
        points = as_any_matrix(X, "X")
        random = as_random_state(self.random_state)
        everything = Dataset(points, as_sample_weight(sample_weight, len(points)), "euclidean")
        data = everything.present()
        k, batch_size, start_size = self._sizes(data.n)
        data.require_room(k)
        max_steps = as_integer(self.max_iter, "max_iter", 1) * data.n // batch_size
        tol = as_real(self.tol, "tol", 0)
        least_shift = tol * data.variance if tol else 0
        ratio = as_real(self.reassignment_ratio, "reassignment_ratio", 0)
        patience = math.inf
        if self.max_no_improvement is not None:
            patience = as_integer(self.max_no_improvement, "max_no_improvement", 0)

        stream = _Stream(self._best_start(data, start_size, random), np.zeros(k))
        stopping = _EarlyStopping(min(2 * batch_size / (data.n + 1), 1), patience)
        with progress(self.verbose, "mini-batch k-means", nested=False) as report:
            for step in range(1, max_steps + 1):
                before = stream.centres
                inertia = stream.absorb(self._batch(data, batch_size, random), ratio, random)
                if stopping.has_stalled(step, inertia / batch_size):
                    break
                if step > 1 and least_shift > 0 and np.square(stream.centres - before).sum() <= least_shift:
                    break
                report(step, max_steps)

        passes = math.ceil(step * batch_size / data.n)
        fitted = self._state(everything, stream, random)
        if self.compute_labels:
            labels = fitted["labels_"] if data is everything else fitted["labels_"][np.asarray(everything.weights) > 0]
        else:
            fitted["inertia_"] = data.cost(stopping.average * data.total(np.ones(data.n)))
            labels = originals_of_rows(Rows(fitted["cluster_centers_"]))  # of equal centres, only the first has points
        warn_of_empty_clusters(filled_clusters(labels, k))
        return self._commit(X, data.d, n_steps_=step, n_iter_=passes, **fitted)

    def partial_fit(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Take in X as one batch. The first call also picks the starting centres from it.

        Parameters
        ----------
        {X.sparse, y.ignored, sample_weight}

        Returns
        -------
        {self}
        """
        ratio = as_real(self.reassignment_ratio, "reassignment_ratio", 0)
        if not self.__sklearn_is_fitted__():
            points = as_any_matrix(X, "X")
            random = as_random_state(self.random_state)
            data = Dataset(points, as_sample_weight(sample_weight, len(points)), "euclidean")
            centres = self._start(data.present(), random)
            stream = _Stream(centres, np.zeros(len(centres)))
            steps = 0
            known = {}
        else:
            data, centres = self._against_centres(X, sample_weight)
            data.dtype = self._centres().dtype
            stream = _Stream(centres, self._masses, self._unchecked)
            steps = self.n_steps_
            random = self._random_state
            known = {name: vars(self)[name] for name in ("feature_names_in_", "n_iter_") if name in vars(self)}
        stream.absorb(data.present(), ratio, random)
        return self._commit(X, data.d, n_steps_=steps + 1, **known, **self._state(data, stream, random))

    def _state(self, data: Dataset, stream: _Stream, random: np.random.RandomState) -> dict[str, Any]:
        """The fitted attributes that `fit` and `partial_fit` share."""
        centres = data.outward(stream.centres)
        fitted: dict[str, Any] = {"cluster_centers_": centres}
        if self.compute_labels:
            assignment = data.assign(data.inward(centres))
            fitted |= {"labels_": assignment.labels, "inertia_": data.cost(data.total(assignment.squared_distances()))}
        return fitted | {"_masses": stream.masses, "_unchecked": stream.unchecked, "_random_state": random}
