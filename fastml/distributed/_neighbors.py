"""Nearest neighbours over blocks: the neighbours in each block, merged."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import dask
import numpy as np

from fastml._core.data.targets import as_classes
from fastml._core.data.validation import Array, as_array, as_integer, as_weights, require_choice
from fastml._core.estimator import Classifier, Estimator, as_sample_weight, public
from fastml._core.geometry.matrices import unless_known
from fastml._core.geometry.metric import canonical_name, is_inner_product
from fastml._core.geometry.search import Search, runs_without_own, without_own
from fastml._core.storage import State, Upgrades
from fastml.distributed._blocks import Blocks, blocks_like_fitted, checked_weights, computed, is_lazy, merged, task
from fastml.distributed._glossary import documented as common
from fastml.neighbors._queries import as_n_neighbors, as_radii, effective_metric, split_runs
from fastml.neighbors._votes import require_vote_weights, vote_shares, vote_winners, votes_for

Found = tuple[Array, Array]  # distances, and the neighbours' indices or classes
Runs = tuple[Array, Array, Array]  # distances, indices, and where each query's run of them starts

documented = common.extended("""
n_neighbors : int, default=5
    The number of neighbours.
algorithm : {"auto", "ball_tree", "kd_tree", "brute"}, default="auto"
    Only a hint. The search is exact, and each block picks its own method.
leaf_size : int, default=30
    Only a hint, like `algorithm`.
p : float, default=2
    The power of the Minkowski metric.
n_jobs : int, default=None
    The number of threads in each task. None is one, since Dask runs a task on each core.
verbose : bool or int, default=False
    Whether to show a progress bar for a search whose result is not lazy. It needs the `progress` extra.
n_samples_fit_ : int
    The number of fitted points.
""")


def _check(block: Array, weights: Array | None, metric: Any, arguments: Any) -> None:
    """Refuse what one machine would refuse."""
    if weights is None or weights.any():
        Search(block if weights is None else block[weights > 0], metric, arguments)


def _nearest(
    block: Array, names: Array | int, weights: Array | None, queries: Array, k: int, metric: Any, arguments: Any
) -> Found:
    """`names` is each row's class, or the index of the block's first row. A row of weight 0 is never found."""
    points = as_array(block, "X", half=True)
    names = np.arange(names, names + len(points)) if isinstance(names, int) else names
    if weights is not None:
        points, names = points[weights > 0], names[weights > 0]
    if not len(points):
        return np.empty((len(queries), 0)), np.empty((len(queries), 0), names.dtype)
    distances, indices = Search(points, metric, arguments).nearest(as_array(queries, "X"), min(k, len(points)))
    return distances, names[indices]


def _merge(k: int, *parts: Found) -> Found:
    """A stable sort of parts in order keeps ties with the lowest index."""
    distances, names = (np.hstack(arrays) for arrays in zip(*parts, strict=True))
    order = distances.argsort(axis=1, kind="stable")[:, :k]
    return np.take_along_axis(distances, order, axis=1), np.take_along_axis(names, order, axis=1)


def _within(block: Array, start: int, queries: Array, radius: Array, metric: Any, arguments: Any) -> Runs:
    search = Search(as_array(block, "X", half=True), metric, arguments)
    distances, indices, starts = search.within(as_array(queries, "X"), np.full(len(queries), radius), False)
    return distances, indices + start, starts


def _merge_runs(*parts: Runs, by_distance: bool = False) -> Runs:
    """A stable sort of parts in order keeps each run in order of index, or of distance and then index."""
    distances, indices, starts = zip(*parts, strict=True)
    rows = np.concatenate([np.arange(len(each) - 1).repeat(np.diff(each)) for each in starts])
    joined = np.concatenate(distances)
    order = np.lexsort((joined, rows) if by_distance else (rows,))
    return joined[order], np.concatenate(indices)[order], np.sum(starts, axis=0)


def _split(runs: Runs, first_own: int | None, by_distance: bool) -> Found:
    """An array for each query. If the queries are fitted points, from `first_own` on, each loses itself."""
    distances, indices, starts = _merge_runs(runs, by_distance=by_distance)
    if first_own is not None:
        distances, indices, starts = runs_without_own(distances, indices - first_own, starts)
        indices += first_own
    return split_runs(distances, starts), split_runs(indices, starts)


def _with_hints(state: State) -> State:
    """Format 3 lacks the parameters that change no result, and has no sample weights."""
    state = {"algorithm": "auto", "leaf_size": 30, "n_jobs": None, "verbose": False} | state
    return state | {"_weights": None, "_n_present": state["n_samples_fit_"]} if "_array" in state else state


@documented
class BlockNeighborsBase(Estimator):
    """Searches every block of fitted points for every block of queries."""

    _blocks: Blocks
    _derived = ("_blocks",)
    _upgrades: ClassVar[Upgrades] = {3: _with_hints}
    _array: Any
    _weights: list[Any] | None  # for each block
    _n_present: int  # the points whose weight is not 0
    algorithm: str
    _search: tuple[Any, dict[str, Any]]  # the metric and its arguments
    n_neighbors: int
    metric: Any
    p: float | None
    metric_params: Mapping[str, Any] | None
    n_jobs: int | None
    verbose: bool

    def _restore(self) -> None:
        self._blocks = Blocks(self._array)

    def _fit(self, X: Any, blocks: Blocks, weights: list[Any], n_present: int, **fitted: Any) -> Self:
        require_choice(self.algorithm, "algorithm", ("auto", "ball_tree", "kd_tree", "brute"))
        if self.n_neighbors is not None:
            as_integer(self.n_neighbors, "n_neighbors", 1)
        metric, arguments = effective_metric(self.metric, self.p, self.metric_params)
        if metric == "precomputed":
            raise ValueError("metric='precomputed' needs the distances on one machine: use fastml.neighbors.")
        name = unless_known(metric) if callable(metric) else canonical_name(metric)
        if name in ("seuclidean", "mahalanobis") and all(value is None for value in arguments.values()):
            raise ValueError(f"{name} needs V or VI in metric_params here: no one block can estimate it.")
        dask.compute(*blocks.map(functools.partial(_check, metric=metric, arguments=arguments), weights))
        state = {"_array": blocks.array, "_blocks": blocks, "_search": (metric, arguments)}
        return self._commit(
            X, blocks.d, n_samples_fit_=blocks.n, _weights=weights, _n_present=n_present, **state, **fitted
        )

    def _find(self, queries: Blocks, k: int, names: list[Any]) -> list[Any]:
        """A task for each block of queries. `names` has what `_nearest` takes for each block of points."""
        metric, arguments = self._search
        search = functools.partial(_nearest, k=k, metric=metric, arguments=arguments)
        blocks = list(zip(self._blocks.parts, names, self._weights or [None] * len(names), strict=True))
        return [
            merged([task(search, *block, asked, n_jobs=self.n_jobs) for block in blocks], functools.partial(_merge, k))
            for asked in queries.parts
        ]

    def _delivered(self, X: Any, *results: Any) -> tuple[Any, ...]:
        """The results, computed if the queries X are in memory."""
        return results if X is None or is_lazy(X) else computed(*results, verbose=self.verbose, label="neighbours")

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """Find the nearest fitted points to each query.

        Parameters
        ----------
        X : Dask array or array-like of shape (n_queries, n_features), default=None
            The queries. By default they are the fitted points, and none is its own neighbour.
        n_neighbors : int, default=None
            How many to find, in place of the estimator's own number.
        return_distance : bool, default=True
            Whether to return the distances too.

        Returns
        -------
        distances : Dask array or ndarray of shape (n_queries, n_neighbors)
            From the nearest up. They are left out unless `return_distance` is set.
        indices : Dask array or ndarray of shape (n_queries, n_neighbors)
            The neighbours' rows among the fitted points. Both results are lazy unless X is in memory.
        """
        self._require_fitted()
        queries = self._blocks if X is None else blocks_like_fitted(self, X)
        n_own = 1 if X is None else 0  # a fitted point finds itself, and is then left out
        available = self._n_present - n_own
        k = as_n_neighbors(self.n_neighbors if n_neighbors is None else n_neighbors, available, queries.n)
        found = self._find(queries, k + n_own, self._blocks.starts)
        if X is None:
            found = [task(_without_own, part, start) for part, start in zip(found, queries.starts, strict=True)]
        results = self._delivered(X, *_stacked(queries, found, (np.float64, np.intp), k))
        return results if return_distance else results[1]


def _stacked(queries: Blocks, found: list[Any], dtypes: tuple[Any, Any], *row_shape: int) -> list[Any]:
    """The lazy distances and indices, from a task of both for each block of queries."""
    return [
        queries.stack([task(operator.itemgetter(which), part) for part in found], dtype, *row_shape)
        for which, dtype in enumerate(dtypes)
    ]


def _without_own(found: Found, start: int) -> Found:
    return without_own(*found, np.arange(start, start + len(found[0])))


@public
@documented
class NearestNeighbors(BlockNeighborsBase):
    """`fastml.neighbors.NearestNeighbors` for a Dask array, which is kept where it is and read at each search.

    Parameters
    ----------
    {n_neighbors}
    radius : float, default=1.0
        The greatest distance to a neighbour in `radius_neighbors`.
    {algorithm, leaf_size}
    {metric}, default="minkowski"
    {p, metric_params, n_jobs, verbose}

    Attributes
    ----------
    {n_samples_fit_, n_features_in_, feature_names_in_}

    Examples
    --------
    >>> import dask.array as da
    >>> from fastml.distributed import NearestNeighbors
    >>> points = da.from_array([[0.0], [1.0], [5.0], [12.0]], chunks=2)
    >>> NearestNeighbors(n_neighbors=2).fit(points).kneighbors([[4.0]], return_distance=False).tolist()
    [[2, 1]]
    """

    radius: float
    _upgrades: ClassVar[Upgrades] = {3: lambda state: {"radius": 1.0} | state}

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: Mapping[str, Any] | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._keep_parameters(locals())

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check the points, and remember where they are.

        Parameters
        ----------
        {X, y.ignored}

        Returns
        -------
        {self}
        """
        blocks = Blocks(X, n_jobs=self.n_jobs)
        return self._fit(X, blocks, *checked_weights(blocks, None))

    def radius_neighbors(
        self, X: Any = None, radius: Any = None, return_distance: bool = True, sort_results: bool = False
    ) -> Any:
        """Find the fitted points within a distance of each query.

        Parameters
        ----------
        X : Dask array or array-like of shape (n_queries, n_features), default=None
            The queries. By default they are the fitted points, and none is its own neighbour.
        radius : float or array-like of shape (n_queries,), default=None
            The greatest distance to a neighbour, for all the queries or for each. None is the estimator's own.
        return_distance : bool, default=True
            Whether to return the distances too.
        sort_results : bool, default=False
            Whether each query's neighbours come nearest first, and not in the order of their indices.

        Returns
        -------
        distances : Dask array or ndarray of shape (n_queries,)
            For each query, an array of its neighbours' distances. They are left out unless `return_distance` is set.
        indices : Dask array or ndarray of shape (n_queries,)
            For each query, an array of their rows among the fitted points. Both results are lazy unless X is in memory.
        """
        self._require_fitted()
        queries = self._blocks if X is None else blocks_like_fitted(self, X)
        metric, arguments = self._search
        radius = self.radius if radius is None else radius
        radii = as_radii(radius, 1 if np.isscalar(radius) else queries.n, is_inner_product(metric))
        search = functools.partial(_within, metric=metric, arguments=arguments)
        blocks, found = list(zip(self._blocks.parts, self._blocks.starts, strict=True)), []
        for asked, start, size in zip(queries.parts, queries.starts, queries.sizes, strict=True):
            own = radii if len(radii) == 1 else radii[start : start + size]
            runs = merged([task(search, *block, asked, own, n_jobs=self.n_jobs) for block in blocks], _merge_runs)
            found.append(task(_split, runs, start if X is None else None, sort_results))
        results = self._delivered(X, *_stacked(queries, found, (object, object)))
        return results if return_distance else results[1]


def _as_labels(labels: Any) -> Array:
    classes = as_classes(labels, len(labels))
    if classes.size != len(classes):
        raise ValueError(f"y must be a vector; got {classes.shape[1]} columns.")
    return classes.ravel()


def _classes_in(block: Array, labels: Any, weights: Array | None) -> Array:
    return np.unique(_as_labels(labels)[slice(None) if weights is None else weights > 0])


def _codes(classes: Array, labels: Any, weights: Array | None = None) -> Array:
    """Each row's class; if there are weights, as records of both, which pass through a merge together."""
    codes = classes.searchsorted(_as_labels(labels))
    if weights is None:
        return codes
    return np.asarray(np.rec.fromarrays([codes, weights], [("code", np.intp), ("weight", np.float64)]))


def _vote(found: Found, count: Callable[..., Array], weights: Any, n_classes: int) -> Array:
    codes, votes = found[1], votes_for(found[0], weights)
    if codes.dtype.names:
        codes, votes = codes["code"], codes["weight"] * (1 if votes is None else votes)
    return count(codes, votes, n_classes)


class _IdentityClassifier(Classifier):
    """Takes its input for its predictions, so that a block is scored as one machine scores."""

    def predict(self, X: Array) -> Array:
        return X


def _score(predicted: Array, labels: Any, sample_weight: Any) -> tuple[float, float]:
    """A block's accuracy, and its weight."""
    total = (
        len(predicted) if sample_weight is None else as_weights(sample_weight, "sample_weight", len(predicted)).sum()
    )
    return (_IdentityClassifier().score(predicted, labels, sample_weight) if total else 0.0), total


@public
@documented
class KNeighborsClassifier(Classifier, BlockNeighborsBase):
    """`fastml.neighbors.KNeighborsClassifier` for a Dask array and one column of labels.

    Parameters
    ----------
    {n_neighbors}
    weights : {"uniform", "distance"} or callable, default="uniform"
        Whether each neighbour's vote counts 1, the inverse of its distance, or a function of the distances.
    {algorithm, leaf_size, p}
    {metric}, default="minkowski"
    {metric_params, n_jobs, verbose}

    Attributes
    ----------
    {classes_, n_samples_fit_, n_features_in_, feature_names_in_}

    Examples
    --------
    >>> import dask.array as da
    >>> from fastml.distributed import KNeighborsClassifier
    >>> points = da.from_array([[0.0], [1.0], [10.0], [11.0]], chunks=2)
    >>> KNeighborsClassifier(3).fit(points, ["low", "low", "high", "high"]).predict([[9.0]]).tolist()
    ['high']
    """

    classes_: Array
    weights: Any
    _labels: list[Any]

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Any = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Any = "minkowski",
        metric_params: Mapping[str, Any] | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._keep_parameters(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Check the points and labels, and remember where they are.

        Parameters
        ----------
        {X, y.labels, sample_weight}

        Returns
        -------
        {self}
        """
        require_vote_weights(self.weights, self.metric)
        blocks = Blocks(X, n_jobs=self.n_jobs)
        labels = blocks.alongside(y if is_lazy(y) else as_classes(y, blocks.n), "y")
        weights, n_present = checked_weights(blocks, sample_weight)
        classes = np.unique(np.concatenate(dask.compute(*blocks.map(_classes_in, labels, weights))))
        codes = [task(functools.partial(_codes, classes), *pair) for pair in zip(labels, weights, strict=True)]
        return self._fit(X, blocks, weights, n_present, classes_=classes, _labels=codes)

    def _votes(self, queries: Blocks, count: Callable[..., Array]) -> list[Any]:
        k = as_n_neighbors(self.n_neighbors, self._n_present, queries.n)
        vote = functools.partial(_vote, count=count, weights=self.weights, n_classes=len(self.classes_))
        return [task(vote, found) for found in self._find(queries, k, self._labels)]

    def _predictions(self, queries: Blocks) -> list[Any]:
        return [task(self.classes_.take, winners) for winners in self._votes(queries, vote_winners)]

    def predict_proba(self, X: Any) -> Any:
        """Find each class's share of the vote.

        Parameters
        ----------
        {X}

        Returns
        -------
        Dask array or ndarray
            A column for each class, in the order of `classes_`. It is lazy if X is.
        """
        queries = blocks_like_fitted(self, X)
        result = queries.stack(self._votes(queries, vote_shares), np.float64, len(self.classes_))
        return self._delivered(X, result)[0]

    def predict(self, X: Any) -> Any:
        """Predict the classes.

        Parameters
        ----------
        {X}

        Returns
        -------
        Dask array or ndarray
            The winning label for each row. It is lazy if X is.
        """
        queries = blocks_like_fitted(self, X)
        result = queries.stack(self._predictions(queries), self.classes_.dtype)
        return self._delivered(X, result)[0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Judge the predictions.

        Parameters
        ----------
        {X, y.labels, sample_weight}

        Returns
        -------
        float
            The weighted share of the samples whose label is predicted.
        """
        queries = blocks_like_fitted(self, X)
        if np.isscalar(sample_weight):
            sample_weight = np.full(queries.n, sample_weight)
        labels, weights = queries.alongside(y, "y"), queries.alongside(sample_weight, "sample_weight")
        blocks = zip(queries.starts, self._predictions(queries), labels, weights, strict=True)
        scored = (task(_score, *parts, first_row=start) for start, *parts in blocks)
        scores, totals = np.transpose(computed(*scored, verbose=self.verbose, label="neighbours"))
        return float(np.average(scores, weights=as_sample_weight(totals, len(totals))))
