"""Nearest neighbours over blocks: the k nearest of each block, merged."""

import functools
import operator
from collections.abc import Mapping
from typing import Any, Self

import dask
import numpy as np

from fastml._core.estimator import Classifier, Estimator, public
from fastml._core.metric import canonical_name
from fastml._core.search import Search, without_own
from fastml._core.targets import as_classes
from fastml._core.validation import Array, as_array, as_integer, require_choice, require_finite
from fastml.distributed._blocks import Blocks, blocks_like_fitted, is_lazy, merged, task
from fastml.neighbors._votes import tally, votes_for

Found = tuple[Array, Array]  # distances, and the neighbours' indices or classes


def _nearest(block: Array, names: Array | int, queries: Array, k: int, metric: Any, arguments: Any) -> Found:
    """`names` is each row's class, or the index of the block's first row."""
    search = Search(as_array(block, "X"), metric, arguments)
    distances, indices = search.nearest(as_array(queries, "X"), min(k, len(block)))
    return distances, indices + names if isinstance(names, int) else names[indices]


def _merge(k: int, *parts: Found) -> Found:
    """A stable sort of parts in order keeps ties with the lowest index."""
    distances, names = (np.hstack(arrays) for arrays in zip(*parts, strict=True))
    order = distances.argsort(axis=1, kind="stable")[:, :k]
    return np.take_along_axis(distances, order, axis=1), np.take_along_axis(names, order, axis=1)


class Neighbors(Estimator):
    _blocks: Blocks
    _derived = ("_blocks",)
    _array: Any
    n_neighbors: int
    metric: Any
    p: float
    metric_params: Mapping[str, Any] | None

    def _restore(self) -> None:
        self._blocks = Blocks(self._array)

    def _fit(self, X: Any, blocks: Blocks, **fitted: Any) -> Self:
        as_integer(self.n_neighbors, "n_neighbors", 1)
        arguments = dict(self.metric_params or {})
        name = None if callable(self.metric) else canonical_name(self.metric)
        if name == "minkowski":
            arguments.setdefault("p", self.p)
        if name in ("seuclidean", "mahalanobis") and not arguments:
            raise ValueError(f"{name} needs V or VI in metric_params here: no one block can estimate it.")
        dask.compute(*blocks.map(require_finite, "X"))
        state = {"_array": blocks.array, "_blocks": blocks, "_search": (self.metric, arguments)}
        return self._commit(X, blocks.d, n_samples_fit_=blocks.n, **state, **fitted)

    def _find(self, queries: Blocks, k: int, names: list[Any]) -> list[Any]:
        if k > self._blocks.n:
            raise ValueError(f"Expected n_neighbors <= n_samples_fit, but they are {k} and {self._blocks.n}.")
        search = functools.partial(_nearest, k=k, metric=vars(self)["_search"][0], arguments=vars(self)["_search"][1])
        pairs = list(zip(self._blocks.parts, names, strict=True))
        return [
            merged([task(search, *pair, asked) for pair in pairs], functools.partial(_merge, k))
            for asked in queries.parts
        ]

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """As in `fastml.neighbors`. The results are lazy if the queries are a Dask array, or the fitted points."""
        self._require_fitted()
        queries = self._blocks if X is None else blocks_like_fitted(self, X)
        k = as_integer(self.n_neighbors if n_neighbors is None else n_neighbors, "n_neighbors", 1)
        found = self._find(queries, k + (X is None), self._blocks.starts)
        if X is None:
            found = [task(_without_own, part, start) for part, start in zip(found, queries.starts, strict=True)]
        results = tuple(
            queries.stack([task(operator.itemgetter(which), part) for part in found], dtype, k)
            for which, dtype in enumerate((np.float64, np.intp))
        )
        results = results if X is None or is_lazy(X) else dask.compute(*results)
        return results if return_distance else results[1]


def _without_own(found: Found, start: int) -> Found:
    return without_own(*found, np.arange(start, start + len(found[0])))


@public
class NearestNeighbors(Neighbors):
    """`fastml.neighbors.NearestNeighbors` for a Dask array, which is kept where it is and read at each search."""

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        metric: Any = "minkowski",
        p: float = 2,
        metric_params: Mapping[str, Any] | None = None,
    ) -> None:
        self._keep_parameters(locals())

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check the points, and remember where they are."""
        return self._fit(X, Blocks(X))


def _classes_in(block: Array, labels: Any) -> Array:
    if (classes := as_classes(labels, len(block))).ndim != 1:
        raise ValueError(f"y must be a vector; got {classes.shape[1]} columns.")
    return np.unique(classes)


def _shares(found: Found, weights: Any, n_classes: int) -> Array:
    totals = tally(found[1], votes_for(found[0], weights), n_classes)
    return totals / totals.sum(axis=1, keepdims=True)


@public
class KNeighborsClassifier(Classifier, Neighbors):
    """`fastml.neighbors.KNeighborsClassifier` for a Dask array and one column of labels."""

    classes_: Array
    weights: Any
    _labels: list[Any]

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Any = "uniform",
        metric: Any = "minkowski",
        p: float = 2,
        metric_params: Mapping[str, Any] | None = None,
    ) -> None:
        self._keep_parameters(locals())

    def fit(self, X: Any, y: Any) -> Self:
        """Check the points and labels, and remember where they are."""
        if not callable(self.weights):
            require_choice(self.weights, "weights", ("uniform", "distance"))
        blocks = Blocks(X)
        labels = blocks.alongside(y, "y")
        classes = np.unique(np.concatenate(dask.compute(*blocks.map(_classes_in, labels))))
        return self._fit(X, blocks, classes_=classes, _labels=[task(classes.searchsorted, part) for part in labels])

    def _shares(self, X: Any) -> tuple[Blocks, list[Any]]:
        queries = blocks_like_fitted(self, X)
        vote = functools.partial(_shares, weights=self.weights, n_classes=len(self.classes_))
        return queries, [task(vote, found) for found in self._find(queries, self.n_neighbors, self._labels)]

    def predict_proba(self, X: Any) -> Any:
        """Each class's share of the vote, in the order of `classes_`; lazy if X is."""
        queries, shares = self._shares(X)
        result = queries.stack(shares, np.float64, len(self.classes_))
        return result if is_lazy(X) else result.compute()

    def predict(self, X: Any) -> Any:
        """The winning label for each row; lazy if X is."""
        (queries, shares), classes = self._shares(X), self.classes_
        result = queries.stack(
            [task(lambda part: classes[part.argmax(axis=1)], part) for part in shares], classes.dtype
        )
        return result if is_lazy(X) else result.compute()

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of samples whose label is predicted."""
        queries = blocks_like_fitted(self, X)
        right = self.predict(queries.array) == queries.stack(queries.alongside(y, "y"), np.asarray(y[:0]).dtype)
        weights = (
            None if sample_weight is None else queries.stack(queries.alongside(sample_weight, "sample_weight"), float)
        )
        return float(dask.array.average(right, weights=weights))
