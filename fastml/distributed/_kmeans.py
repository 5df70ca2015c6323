"""k-means over blocks, seeded by k-means||: Bahmani et al. (2012), "Scalable k-means++"."""

from __future__ import annotations

from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from fastml import cluster
from fastml._core.data.scaling import safe_unit
from fastml._core.data.validation import Array, as_integer, as_matrix, as_real, require_choice
from fastml._core.estimator import as_random_state, public
from fastml._core.linalg.samples import float_type
from fastml._core.runtime.progress import Report, progress
from fastml._core.storage import State, Upgrades
from fastml._kernels.cluster.assignment import Assignment
from fastml._kernels.cluster.sums import ClusterSums
from fastml.cluster._dataset import Dataset
from fastml.cluster._kmeans import MAX_ITER, Centres, count_clusters, warn_of_empty_clusters, warn_of_running_out
from fastml.distributed._blocks import Blocks, blocks_like_fitted, by_blocks, checked_weights, is_lazy, merged, shared
from fastml.distributed._glossary import documented

_DRAWN_STARTS = ("k-means||", "k-means++", "random")
_SKETCH = 10  # points for each centre in one of `refine`'s two draws
_LEAST_GAIN = 1e-4  # the relative fall in inertia that earns `refine` another turn


class Totals(NamedTuple):
    """Of the points nearest to each centre."""

    masses: Array
    offsets: Array  # the weighted sums of point - centre, which stay small however far off the data lies
    inertia: float


def _add(*parts: Totals) -> Totals:
    return Totals(*(sum(values) for values in zip(*parts, strict=True)))  # type: ignore[arg-type]


def _assigned(block: Array, weights: Any, centres: Array) -> tuple[Dataset, Assignment]:
    data = Dataset(block, weights, "euclidean", centres)
    return data, data.assign(data.inward(centres))


def _totals(block: Array, weights: Any, centres: Array, with_offsets: bool, with_inertia: bool) -> Totals:
    data, assignment = _assigned(block, weights, centres)
    if with_offsets:
        means, masses = ClusterSums(data.rows, len(centres), data.weights).fill(assignment.labels)
        offsets = (means - data.inward(centres)) * masses[:, None] * data.unit
    else:
        masses = np.bincount(assignment.labels, data.weights, len(centres))
        offsets = np.zeros(0)
    inertia = data.cost(data.total(assignment.squared_distances())) if with_inertia else 0.0
    return Totals(masses, offsets, inertia)


def _spread(block: Array, weights: Any, origin: Array, unit: float) -> Totals:
    """The unweighted totals about one origin, in a unit that is safe to square, of the rows whose weight is not 0."""
    present = None if weights is None else (weights > 0).astype(np.float64)
    return _totals(block if unit == 1 else block / np.float64(unit), present, origin / unit, True, True)


def _costs(block: Array, weights: Any, centres: Array) -> Array:
    data, assignment = _assigned(block, weights, centres)
    squares = assignment.squared_distances()
    return squares if data.weights is None else squares * data.weights


def _draw(block: Array, weights: Any, centres: Array | None, count: int, seed: int, start: int) -> tuple[Array, Array]:
    """The keys and rows of `count` points, drawn by cost without replacement: those of greatest cost / exponential.

    See Efraimidis and Spirakis (2006), "Weighted random sampling with a reservoir". Each row's random number depends
    on its place in the whole array, so the chunks do not change the draw.
    """
    if centres is not None:
        costs = _costs(block, weights, centres)
    else:
        costs = np.ones(len(block)) if weights is None else np.asarray(weights)
    uniform = np.random.Generator(np.random.PCG64(seed).advance(start)).random(len(block))
    exponential = -np.log1p(-uniform.clip(1e-300))
    return _greatest(costs / exponential, block, count)


def _farthest(block: Array, weights: Any, centres: Array, count: int) -> tuple[Array, Array]:
    """The squared distances of the `count` points farthest from their centres, and rows of (point, label, weight)."""
    data, assignment = _assigned(block, weights, centres)
    masses = np.ones(len(block)) if data.weights is None else data.weights
    keys, rows = _greatest(assignment.squared_distances() * (masses > 0), np.arange(len(block)), count)
    return keys, np.column_stack([block[rows], assignment.labels[rows], masses[rows]])


def _greatest(keys: Array, rows: Array, count: int) -> tuple[Array, Array]:
    """Up to `count` of the positive keys, the greatest first, and their rows."""
    cut = np.partition(keys, -count)[-count] if count < len(keys) else 0
    chosen = ((keys >= cut) & (keys > 0)).nonzero()[0]
    chosen = chosen[np.argsort(-keys[chosen], kind="stable")[:count]]
    return keys[chosen], rows[chosen]


def _greatest_of_all(parts: list[Any], count: int) -> Array:
    """The rows with the greatest keys, from each block's `_greatest`."""

    def merge(*found: tuple[Array, Array]) -> tuple[Array, Array]:
        keys, rows = zip(*found, strict=True)
        return _greatest(np.concatenate(keys), np.concatenate(rows), count)

    _, rows = merged(parts, merge).compute()
    return rows.astype(np.float64)


def _mean_variance(blocks: Blocks, weights: list[Any], n: int, origin: Array, unit: float) -> float:
    """The mean over the features of their variance, in `unit`s, among the n rows whose weight is not 0."""
    spread = merged(blocks.map(_spread, weights, shared(origin), unit), _add).compute()
    return max(spread.inertia - np.square(spread.offsets).sum() / n, 0) / (n * blocks.d)


def _within_rounding(steps: Array, centres: Array) -> bool:
    return bool((np.abs(steps) <= 8 * np.spacing(np.abs(centres).max(axis=0))).all())


def _unit_rows(block: Array) -> Array:
    return Dataset(block, None, "cosine").as_centres(block)


class Run(NamedTuple):
    """The end of Lloyd's iteration."""

    centres: Array
    masses: Array
    inertia: float
    n_iter: int
    converged: bool


class BlockDataset:
    """Weighted blocks, and the steps that k-means takes on them.

    For the cosine metric the rows and centres have length 1, and 1 - cos is then half the squared distance.
    """

    def __init__(self, blocks: Blocks, sample_weight: Any, metric: str) -> None:
        self.in_memory = Dataset(np.ones((1, blocks.d)), None, metric)  # which checks and shapes centres
        self.given, self.metric, self.dtype = blocks.array, metric, float_type(blocks.array)
        self.blocks = (
            Blocks(blocks.stack(blocks.map(_unit_rows), np.float64, blocks.d)) if metric == "cosine" else blocks
        )
        self.weights, self.n = checked_weights(blocks, sample_weight)

    def draw(self, centres: Array | None, count: int, random: np.random.RandomState) -> Array:
        """Rows drawn by weight times squared distance from the centres, if there are any."""
        known, seed = None if centres is None else shared(centres), int(random.randint(2**31))
        return _greatest_of_all(self.blocks.map(_draw, self.weights, known, count, seed, self.blocks.starts), count)

    def oversample(self, centres: Array, count: int, n_passes: int, random: np.random.RandomState) -> Array:
        """The distinct points among the centres and `count` more from each pass."""
        for _ in range(n_passes):
            centres = np.concatenate([centres, self.draw(centres, count, random)])
        return np.unique(centres, axis=0)

    def totals(self, centres: Array, *, offsets: bool = False, inertia: bool = False) -> Totals:
        """One pass over the blocks. It finds the masses, and the other totals that are asked for."""
        found = merged(self.blocks.map(_totals, self.weights, shared(centres), offsets, inertia), _add).compute()
        return found._replace(inertia=self.in_memory.cost(found.inertia))

    def lloyd(self, centres: Array, max_iter: int, least_shift: float, unit: float, report: Report) -> Run:
        """Rounds of one pass each, until the squared steps, in `unit`s, sum to at most `least_shift`."""
        previous_masses, converged = np.empty(0), False
        for n_iter in range(1, max_iter + 1):
            masses, offsets, _ = self.totals(centres, offsets=True)
            if not masses.all():
                _refill(self.blocks, self.weights, centres, masses, offsets)
            steps = offsets / np.where(masses > 0, masses, 1)[:, None]
            if self.metric == "cosine":
                means = centres + steps
                steps = self.in_memory.as_centres(np.where(means.any(axis=1, keepdims=True), means, centres)) - centres
            # With the same points as before, a centre is already at their mean, up to rounding.
            unchanged = np.array_equal(masses, previous_masses) and _within_rounding(steps, centres)
            centres, previous_masses = centres + steps, masses
            if converged := bool(unchanged or (least_shift and np.square(steps / unit).sum() <= least_shift)):
                break
            report(n_iter, max_iter)
        centres = centres.astype(self.dtype)
        masses, _, inertia = self.totals(centres, inertia=True)
        return Run(centres, masses, inertia, n_iter, converged)

    def swapped(self, centres: Array, random: np.random.RandomState) -> Array | None:
        """The centres after the single-machine swaps on a sketch: the means and masses of many small clusters."""
        k = len(centres)
        fine = self.oversample(centres.astype(np.float64), _SKETCH * k, 2, random)
        masses, offsets, _ = self.totals(fine, offsets=True)
        means = fine + offsets / np.where(masses > 0, masses, 1)[:, None]
        usable = (masses > 0) & (means.any(axis=1) | (self.metric != "cosine"))
        if usable.sum() <= k:
            return None
        model = cluster.KMeans(k, init=centres, metric=self.metric, refine=True, random_state=random)
        return model.fit(means[usable], sample_weight=masses[usable]).cluster_centers_


def _with_one_start(state: State) -> State:
    """Format 3 lacks these parameters, and always made one start."""
    return {"n_init": 1, "copy_x": True, "algorithm": "lloyd", "metric": "euclidean", "refine": False} | state


@public
@documented
class KMeans(Centres):
    """`fastml.cluster.KMeans` for a Dask array, which is read once in each round.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of centres.
    init : {"k-means||", "k-means++", "random"}, array-like or callable, default="k-means||"
        How to start. "k-means||" draws well-spread rows in a few passes and clusters them in memory. "k-means++"
        means the same here, since it would take a pass for each centre. The other choices are random rows, an array
        of centres, and a function of ``(X, n_clusters, random_state)``, which gets X as a Dask array.
    n_init : int or "auto", default="auto"
        The number of starts, of which the best is kept. "auto" is 10 for "random" or a function, and otherwise 1.
    max_iter : int, default=300
        The most rounds in a start. Running out of 300 or more gives a warning.
    tol : float, default=1e-4
        A start ends when the centres stop, or when their squared moves sum to at most `tol` times the features' mean
        variance.
    {verbose, random_state}
    copy_x : bool, default=True
        It changes nothing, as X is never modified.
    algorithm : {"lloyd", "elkan"}, default="lloyd"
        Only a hint. The labels are always those of Lloyd's iteration.
    metric : {"euclidean", "cosine"}, default="euclidean"
        "cosine" is spherical k-means: the centres have length 1, and the inertia sums ``1 - cos``.
    refine : bool, default=False
        Whether to go on by moving the least useful centres into the worst clusters. The moves are chosen on a small
        summary of X, and kept only if they lower the inertia of all of it.
    oversampling_factor : float, default=2
        Each pass of "k-means||" draws this many rows for each centre.
    init_max_iter : int, default=5
        The number of those passes.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        The centres.
    labels_ : Dask array of shape (n_samples,)
        Each sample's nearest centre. It is lazy, and is not kept in a pickle.
    inertia_ : float
        The weighted sum of the squared distances to those centres.
    n_iter_ : int
        The number of rounds that the best start took.
    {n_features_in_, feature_names_in_}

    Examples
    --------
    >>> import dask.array as da
    >>> from fastml.distributed import KMeans
    >>> X = da.from_array([[0.0], [1.0], [10.0], [11.0]], chunks=2)
    >>> model = KMeans(2, n_init=2, random_state=0).fit(X)
    >>> sorted(model.cluster_centers_.ravel().tolist())
    [0.5, 10.5]
    """

    _metric = "euclidean"
    _derived = ("labels_",)
    _upgrades: ClassVar[Upgrades] = {3: _with_one_start}
    n_clusters: int
    max_iter: int
    tol: float
    verbose: int
    random_state: Any
    algorithm: str
    metric: str
    refine: bool
    oversampling_factor: float
    init_max_iter: int

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means||",
        n_init: int | str = "auto",
        max_iter: int = MAX_ITER,
        tol: float = 1e-4,
        verbose: int = False,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        metric: str = "euclidean",
        refine: bool = False,
        oversampling_factor: float = 2,
        init_max_iter: int = 5,
    ) -> None:
        self._keep_parameters(locals())

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the centres.

        Parameters
        ----------
        {X, y.ignored, sample_weight}

        Returns
        -------
        {self}
        """
        require_choice(self.algorithm, "algorithm", ("lloyd", "elkan"))
        blocks = Blocks(X)
        data = BlockDataset(blocks, sample_weight, self.metric)
        with progress(self.verbose, "k-means", nested=False) as report:
            best = self._best_start(data, count_clusters(self.n_clusters, data.n), report)
        if not best.converged:
            warn_of_running_out(self.max_iter)
        warn_of_empty_clusters(best.masses > 0)
        state = {"cluster_centers_": best.centres, "inertia_": best.inertia, "n_iter_": best.n_iter}
        self._commit(X, blocks.d, **state, _metric=self.metric)
        self.labels_ = self.predict(blocks.array)
        return self

    def _best_start(self, data: BlockDataset, k: int, report: Report) -> Run:
        max_iter, tol = as_integer(self.max_iter, "max_iter", 1), as_real(self.tol, "tol", 0)
        n_starts = self._count_starts(1 if isinstance(self.init, str) and self.init == "k-means||" else 10)
        random = as_random_state(self.random_state)
        first = self._start(data, k, random)
        unit = safe_unit(np.abs(first).max())
        least_shift = tol * _mean_variance(data.blocks, data.weights, data.n, first[:1], unit) if tol else 0.0

        def run(centres: Array, number: int) -> Run:
            def within_all(done: int, total: int, note: str = "") -> None:
                report(number * total + done, n_starts * total)

            return data.lloyd(centres, max_iter, least_shift, unit, within_all)

        best = run(first, 0)
        for number in range(1, n_starts):
            if (trial := run(self._start(data, k, random), number)).inertia < best.inertia * (1 - 1e-12):
                best = trial
        while self.refine and k > 1 and (centres := data.swapped(best.centres, random)) is not None:
            trial, before = run(centres, n_starts), best.inertia
            if trial.inertia < before:
                best = trial._replace(n_iter=best.n_iter)
            if not trial.inertia < before * (1 - _LEAST_GAIN):
                break
        return best

    def _start(self, data: BlockDataset, k: int, random: np.random.RandomState) -> Array:
        if not isinstance(self.init, str):
            given = self.init(data.given, k, random_state=random) if callable(self.init) else self.init
            return data.in_memory.start(as_matrix(given, "init"), k, random)
        require_choice(self.init, "init", _DRAWN_STARTS)
        drawn = data.draw(None, k if self.init == "random" else 1, random)
        if self.init != "random":
            count = int(k * as_real(self.oversampling_factor, "oversampling_factor", 1))
            drawn = data.oversample(drawn, count, as_integer(self.init_max_iter, "init_max_iter", 1), random)
        if len(drawn) <= k:
            return np.resize(drawn, (k, data.blocks.d))
        model = cluster.KMeans(k, metric=self.metric, refine=True, random_state=random)
        return model.fit(drawn, sample_weight=data.totals(drawn).masses).cluster_centers_

    def predict(self, X: Any) -> Any:
        """Find each row's nearest centre.

        Parameters
        ----------
        {X}

        Returns
        -------
        Dask array or ndarray of shape (n_samples,)
            The number of that centre. It is lazy if X is.
        """
        return by_blocks(self, Centres.predict, X)

    def transform(self, X: Any) -> Any:
        """Measure each row's distance to each centre.

        Parameters
        ----------
        {X}

        Returns
        -------
        Dask array or ndarray of shape (n_samples, n_clusters)
            The distances. They are lazy if X is, unless `set_output` asks for a frame.
        """
        return by_blocks(self, Centres.transform, X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Judge how near the samples lie to the centres.

        Parameters
        ----------
        {X, y.ignored, sample_weight}

        Returns
        -------
        float
            Minus the inertia of X, so that higher is better.
        """
        if not is_lazy(X):
            return super().score(X, y, sample_weight)
        data = BlockDataset(blocks_like_fitted(self, X), sample_weight, self._metric)
        return -data.totals(self._centres(), inertia=True).inertia


def _refill(blocks: Blocks, weights: list[Any], centres: Array, masses: Array, offsets: Array) -> None:
    """Give each empty cluster the point farthest from its own centre, unless that would empty another."""
    k = len(centres)
    empty = list((masses == 0).nonzero()[0])
    for row in _greatest_of_all(blocks.map(_farthest, weights, shared(centres), k), k):
        point, source, weight = row[:-2], int(row[-2]), row[-1]
        if empty and masses[source] > weight:
            target = empty.pop(0)
            masses[source] -= weight
            masses[target] += weight
            offsets[source] -= weight * (point - centres[source])
            offsets[target] += weight * (point - centres[target])
