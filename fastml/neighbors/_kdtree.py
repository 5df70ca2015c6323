"""The search without an estimator around it."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastml._core.data.validation import Array, as_array, as_integer, as_matrix
from fastml._core.estimator import public
from fastml._core.geometry.search import Search, snapshot
from fastml._core.storage import stamped, upgraded
from fastml.neighbors._queries import as_radii, own_arguments, split_runs


@public
class KDTree:
    """An index of points for exact queries: a k-d tree where the data suits one, and a faster way where not.

    `metric` is a name from docs/distances.md or a function, and `kwargs` are its arguments. `leaf_size`,
    `dualtree` and `breadth_first` change nothing. The tree keeps its own copy of the points.
    """

    def __init__(self, X: ArrayLike, leaf_size: int = 40, metric: Any = "minkowski", **kwargs: Any) -> None:
        as_integer(leaf_size, "leaf_size", 1)
        if metric == "precomputed":
            raise ValueError("KDTree needs points. For precomputed distances use NearestNeighbors.")
        self._points = snapshot(as_matrix(X, "X", half=True), X)
        self._metric = metric
        self._arguments = own_arguments(metric, kwargs)
        self._built: Search | None = Search(self._points, metric, self._arguments)

    @property
    def _search(self) -> Search:
        """A stored tree loads whatever its points are, and builds its search when first asked."""
        if self._built is None:
            self._built = Search(self._points, self._metric, self._arguments)
        return self._built

    @property
    def data(self) -> Array:
        """The points, read-only."""
        return np.asarray(self._points).view()

    def __getstate__(self) -> dict[str, Any]:
        return stamped({"data": self.data, "metric": self._metric, "arguments": self._arguments})

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = upgraded(type(self), state)
        self._points = snapshot(as_matrix(state["data"], "stored", half=True), state["data"])
        self._metric = state["metric"]
        self._arguments = state["arguments"]
        self._built = None

    def _queries(self, X: ArrayLike) -> Array:
        queries = as_array(X, "X", half=True)
        if queries.ndim > 2:
            queries = queries.reshape(-1, queries.shape[-1])
        if as_matrix(queries, "X", half=True).shape[1] != self.data.shape[1]:
            raise ValueError(f"X has {queries.shape[1]} features, but the tree's points have {self.data.shape[1]}.")
        return queries

    def query(
        self,
        X: ArrayLike,
        k: int = 1,
        return_distance: bool = True,
        dualtree: bool = False,
        breadth_first: bool = False,
        sort_results: bool = True,
    ) -> Any:
        """The k nearest points to each row of X, nearest first: (distances, indices), or the indices alone."""
        if as_integer(k, "k", 1) > len(self.data):
            raise ValueError(f"k must be at most the number of points, {len(self.data)}; got {k}.")
        distances, indices = self._search.nearest(self._queries(X), int(k))
        shape = (*np.shape(X)[:-1], k)
        return (distances.reshape(shape), indices.reshape(shape)) if return_distance else indices.reshape(shape)

    def query_radius(
        self,
        X: ArrayLike,
        r: ArrayLike,
        return_distance: bool = False,
        count_only: bool = False,
        sort_results: bool = False,
    ) -> Any:
        """The points at most `r` from each row of X, as object arrays: indices, or (indices, distances); or counts."""
        if count_only and return_distance:
            raise ValueError("count_only and return_distance cannot both be true.")
        queries = self._queries(X)
        shape = np.shape(X)[:-1]
        radii = as_radii(r, len(queries), self._search.by_product)
        if count_only:
            return self._search.count_within(queries, radii).reshape(shape)
        distances, indices, starts = self._search.within(queries, radii, sort_results)
        found = split_runs(indices, starts).reshape(shape)
        return (found, split_runs(distances, starts).reshape(shape)) if return_distance else found
