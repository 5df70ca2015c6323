"""Exact searches among points, by a named metric, a user's function or precomputed distances."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastml._core.index import Index
from fastml._core.limits import require_memory, require_time
from fastml._core.matrices import allocate, as_nonnegative, call_matrix, unless_known
from fastml._core.metric import bind, sparse_name
from fastml._core.sparse import Csr, Matrix
from fastml._core.validation import Array, require_finite
from fastml._kernels.blocksearch import BlockSearch
from fastml._kernels.finder import Finder
from fastml._kernels.stored import StoredTile

_MOST_CALLS_AT_ONCE = 1 << 20
_SAMPLE = 256


def without_own(distances: Array, indices: Array, own: Array) -> tuple[Array, Array]:
    """Each row's neighbours less the point itself. If too many duplicates hid it, the last is the one too many."""
    others, shape = indices != own[:, None], (len(own), indices.shape[1] - 1)
    others[others.all(axis=1), -1] = False
    return distances[others].reshape(shape), indices[others].reshape(shape)


class Search:
    """The points to search among. With precomputed distances, a query is a row of distances to them."""

    def __init__(self, points: Matrix, metric: Any, arguments: Mapping[str, Any], name: str = "X") -> None:
        self.points, self._arguments = points, arguments
        self._metric = unless_known(metric) if callable(metric) else metric
        self._named = not callable(self._metric) and self._metric != "precomputed"
        if self._named or isinstance(points, Csr):
            self._bound = bind(self._metric, arguments, points, zero_rows=True)
            self._index = Index(self._bound.formula, self._bound.rankable_rows(points, name), lean=True)
        elif callable(self._metric):
            require_finite(points, name)
            self._floats = points.astype(np.float64, copy=False)

    def _finder(self, queries: Matrix, k: int, name: str) -> Finder:
        if isinstance(queries, Csr):
            sparse_name(self._metric, self._arguments)
        if self._named or isinstance(queries, Csr):
            rows = (
                self._index.points if queries is self.points else self._bound.rankable_rows(queries, name, self.points)
            )
            finder = self._index.finder(rows, k)
            if rows.n > 10_000 and isinstance(finder, BlockSearch):
                require_time(finder.cost * rows.n * len(self.points), "This search", "Search a sample.")
            return finder
        if callable(self._metric):
            require_finite(queries, name)
            out, name = allocate((len(queries), len(self.points))), "from the metric"
            queries = call_matrix(self._metric, queries.astype(np.float64), self._floats, self._arguments, out)
        return BlockSearch(StoredTile(as_nonnegative(queries, name), len(queries), queries.shape[1], False))

    def _batches(self, n: int) -> list[slice]:
        """A function's distances are stored, so they are taken a block at a time."""
        height = max(1, _MOST_CALLS_AT_ONCE // len(self.points))
        return [slice(top, top + height) for top in range(0, n, height)]

    def nearest(self, queries: Matrix, k: int, name: str = "X") -> tuple[Array, Array]:
        """Each query's k nearest, nearest first and the lowest index among equals, as (distances, indices)."""
        require_memory(16 * k * len(queries), "The neighbours", "Query in batches.")
        if not callable(self._metric):
            return self._finder(queries, k, name).nearest(k)
        found = (self._finder(queries[batch], k, name).nearest(k) for batch in self._batches(len(queries)))
        distances, indices = zip(*found, strict=True)
        return np.concatenate(distances), np.concatenate(indices)

    def within(self, queries: Matrix, radii: Array, by_distance: bool) -> tuple[Array, Array, Array]:
        """The points within each query's radius, as (distances, indices, where each query's run starts).

        A run is in order of index, or `by_distance` and then index.
        """
        n = len(queries)
        if callable(self._metric):
            found = (self._finder(queries[b], 1, "X").in_reach(radii[b], by_distance) for b in self._batches(n))
            distances, indices, starts = zip(*found, strict=True)
            counts = np.concatenate([[0], *map(np.diff, starts)])
            return np.concatenate(distances), np.concatenate(indices), counts.cumsum()
        if n * len(self.points) > 1 << 27 and n > 4 * _SAMPLE:
            sample = np.arange(0, n, n // _SAMPLE)
            expected = len(self.within(queries[sample], radii[sample], False)[1]) * n / len(sample)
            require_memory(40 * expected, "The neighbours in this radius", "Use a smaller one, or query in batches.")
        return self._finder(queries, 1, "X").in_reach(radii, by_distance)
