"""The search without an estimator around it."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastml._core.data.validation import Array, as_array, as_integer, as_matrix
from fastml._core.estimator import public
from fastml._core.geometry.search import Search, snapshot
from fastml._core.storage import stamped, upgraded
from fastml.neighbors._glossary import documented
from fastml.neighbors._queries import as_radii, own_arguments, split_runs


@public
@documented
class KDTree:
    """An index of points for exact queries: a k-d tree where the data suits one, and a faster way where not.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        The points, of which it keeps its own copy.
    leaf_size : int, default=40
        Only a hint. The index is laid out to suit the data.
    metric : str or callable, default="minkowski"
        The name of a metric in `fastml.distance`, a function of two rows, or "inner_product" for minus the dot product.
        The default is Euclidean, unless ``p`` is given.
    **kwargs
        The metric's own arguments.

    Examples
    --------
    >>> from fastml.neighbors import KDTree
    >>> tree = KDTree([[0], [1], [5], [12]])
    >>> tree.query([[4]], k=2)
    (array([[1., 3.]]), array([[2, 1]]))
    >>> tree.query_radius([[4]], r=4, count_only=True)
    array([3])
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
        """Find the nearest points to each query. Among equally near points, the lowest index comes first.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            The queries. Any further leading axes are kept in the results.
        k : int, default=1
            The number of neighbours to find.
        {return_distance}, default=True
        dualtree, breadth_first : bool, default=False
            Only hints.
        sort_results : bool, default=True
            It changes nothing, as the nearest always come first.

        Returns
        -------
        distances : ndarray of shape (n_queries, k)
            They are returned only if `return_distance` is true.
        indices : ndarray of shape (n_queries, k)
            The neighbours' rows in `data`.
        """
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
        """Find the points within a distance of each query.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            The queries. Any further leading axes are kept in the results.
        r : float or array-like of shape (n_queries,)
            The greatest distance to a neighbour, for all the queries or for each.
        {return_distance}, default=False
        count_only : bool, default=False
            Whether to return only each query's number of neighbours, which needs no memory for them.
        {sort_results}

        Returns
        -------
        indices : ndarray of shape (n_queries,)
            For each query, an array of its neighbours' rows in `data`; or with `count_only`, their number.
        distances : ndarray of shape (n_queries,)
            For each query, an array of their distances. They are returned only if `return_distance` is true.
        """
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
