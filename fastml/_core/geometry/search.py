"""Exact searches among points, by a named metric, a user's function or precomputed distances."""

import mmap
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastml._core.data.frames import is_frame
from fastml._core.data.sparse import Csr, Matrix, as_any_matrix
from fastml._core.data.validation import Array, require_finite
from fastml._core.geometry.index import Index
from fastml._core.geometry.matrices import allocate, as_nonnegative, call_matrix, fill_matrix, unless_known
from fastml._core.geometry.metric import bind, bind_product, bind_search, is_inner_product, sparse_name
from fastml._core.runtime.limits import memory_size, require_memory, require_time
from fastml._kernels.arrays.reorder import duplicate
from fastml._kernels.arrays.rows import Rows
from fastml._kernels.distance.precomputed_tile import PrecomputedTile
from fastml._kernels.neighbors.brute_force import BruteForceSearch
from fastml._kernels.neighbors.search import NeighborSearch

_MOST_CALLS_AT_ONCE = 1 << 20
_MOST_MOVED_AT_ONCE = 1 << 16
_MOST_QUERIES_UNTIMED = 10_000  # a search for more is refused if it could not finish in useful time
_MOST_PAIRS_UNSIZED = 1 << 24  # a search by radius among more is refused if its matches would not fit in memory
_SAMPLE_ROWS = 256
_SAMPLE_COLUMNS = 1024
_LEAST_SAMPLE_MATCHES = 100  # fewer are too noisy an estimate
_BYTES_PER_MATCH = 40  # a distance and an index, in lists that grow and then in the result


def without_own(distances: Array, indices: Array, own: Array) -> tuple[Array, Array]:
    """Each row's neighbours less the point itself. If too many duplicates hid it, the last is the one too many."""
    others = indices != own[:, None]
    others[others.all(axis=1), -1] = False
    shape = (len(own), indices.shape[1] - 1)
    return distances[others].reshape(shape), indices[others].reshape(shape)


def runs_without_own(distances: Array, indices: Array, starts: Array) -> tuple[Array, Array, Array]:
    """`without_own` for each point's run of neighbours. They move in place, in pieces, so as to heed Ctrl-C."""
    counts = np.diff(starts)
    end = 0
    for left in range(0, len(indices), _MOST_MOVED_AT_ONCE):
        right = min(left + _MOST_MOVED_AT_ONCE, len(indices))
        first, last = starts.searchsorted([left, right - 1], "right") - 1  # the rows that have entries in this piece
        lengths = np.diff(starts[first : last + 2].clip(left, right))
        rows = np.arange(first, last + 1).repeat(lengths)
        others = indices[left:right] != rows
        counts[rows[~others]] -= 1
        place = slice(end, end + int(np.count_nonzero(others)))
        distances[place] = distances[left:right][others]
        indices[place] = indices[left:right][others]
        end = place.stop
    return distances[:end], indices[:end], np.concatenate([[0], counts.cumsum()])


def _is_read_only_file(points: Matrix) -> bool:
    owner: Any = points
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return isinstance(owner, mmap.mmap) and memoryview(owner).readonly


def as_points(X: Any, metric: Any) -> Matrix:
    """What to search among or for. Float16 stays float16, unless it holds precomputed distances."""
    return as_any_matrix(X, "X", half=metric != "precomputed")


def _negated(X: Matrix) -> Matrix:
    if isinstance(X, Csr):
        return X / -1.0
    out = np.empty(X.shape, X.dtype if X.dtype.kind == "f" else np.float64)
    height = 1 + _MOST_MOVED_AT_ONCE // max(X.shape[1], 1)
    for top in range(0, len(X), height):  # in pieces, so as to heed Ctrl-C
        np.negative(X[top : top + height], out[top : top + height], dtype=out.dtype)
    return out


def snapshot(points: Matrix, given: Any) -> Matrix:
    """A copy that nobody can change, so that an index of it stays true.

    A read-only file is not copied, and nor are points that were just converted from what the user has `given`.
    """
    if isinstance(points, Csr):
        return Csr(points.data.copy(), points.indices.copy(), points.indptr.copy(), points.shape)
    converted = points is not given and points.flags.owndata and (is_frame(given) or type(given) in (list, np.ndarray))
    frozen = points.view() if converted or _is_read_only_file(points) else duplicate(points)
    frozen.flags.writeable = False
    return frozen


class Search:
    """The points to search among, from `snapshot`. With precomputed distances, a query is a row of them.

    By inner product, the distance is -x.y, so that the greatest product is the nearest.
    """

    def __init__(self, points: Matrix, metric: Any, arguments: Mapping[str, Any], name: str = "X") -> None:
        self.points = points
        self._may_change = _is_read_only_file(points)  # through another handle, so no index of it outlives a call
        self._arguments = dict(arguments)
        self._metric = unless_known(metric) if callable(metric) else metric
        self.by_product = is_inner_product(metric)
        self._named = not callable(self._metric) and self._metric != "precomputed"
        if self._named or isinstance(points, Csr):
            if callable(metric):  # SciPy's function keeps SciPy's formula
                self._bound = bind(self._metric, arguments, points, zero_rows=True)
            elif self.by_product:
                self._bound = bind_product(arguments)
            else:
                self._bound = bind_search(metric, arguments, points)
            self._index = self._new_index(name)
        elif callable(self._metric):
            require_finite(points, name)
            self._floats = points.astype(np.float64, copy=False)

    def _new_index(self, name: str) -> Index:
        return Index(self._bound.formula, self._bound.rankable_rows(self.points, name), lean=True)

    def _rows(self, queries: Matrix, name: str) -> Rows:
        points = self._index.points
        if not self.by_product:
            return points if queries is self.points else self._bound.rankable_rows(queries, name, self.points)
        rows = self._bound.finite_rows(_negated(queries), name)
        if rows.greatest * points.greatest * rows.d > sys.float_info.max:
            raise ValueError(f"The inner products of {name} with the points could overflow. Scale either down.")
        return rows

    def _begin_call(self, queries: Matrix, name: str) -> None:
        if isinstance(queries, Csr):
            sparse_name(self._metric, self._arguments)
        width = len(self.points) if self._metric == "precomputed" else self.points.shape[1]
        if queries.shape[1:] != (width,):
            raise ValueError(f"{name} must have {width} columns, to suit the points; got shape {queries.shape}.")
        if self._may_change and self._named:
            self._index = self._new_index("the fitted points")

    def _finder(self, queries: Any, k: int, name: str) -> NeighborSearch:
        if self._named:
            finder = self._index.finder(self._rows(queries, name), k)
            if len(queries) > _MOST_QUERIES_UNTIMED and isinstance(finder, BruteForceSearch):
                require_time(finder.cost * len(queries) * len(self.points), "This search", "Search a sample.")
            return finder
        if callable(self._metric):
            require_finite(queries, name)
            out = allocate((len(queries), len(self.points)))
            name = "from the metric"
            queries = call_matrix(self._metric, queries.astype(np.float64), self._floats, self._arguments, out)
        return BruteForceSearch(PrecomputedTile(as_nonnegative(queries, name), len(queries), queries.shape[1], False))

    def _batches(self, n: int) -> list[slice]:
        """A function's distances are stored, so they are taken a block at a time."""
        height = max(1, _MOST_CALLS_AT_ONCE // len(self.points))
        return [slice(top, top + height) for top in range(0, n, height)]

    def nearest(self, queries: Matrix, k: int, name: str = "X") -> tuple[Array, Array]:
        """Each query's k nearest, nearest first and the lowest index among equals, as (distances, indices)."""
        self._begin_call(queries, name)
        require_memory(16 * k * len(queries), "The neighbours", "Query in batches.")
        if callable(self._metric):
            found = (self._finder(queries[batch], k, name).nearest(k) for batch in self._batches(len(queries)))
            distances, indices = (np.concatenate(parts) for parts in zip(*found, strict=True))
        else:
            distances, indices = self._finder(queries, k, name).nearest(k)
        row = indices[:, -1].argmax()  # an empty place holds an index past every point
        if indices[row, -1] >= len(self.points):
            raise ValueError(f"Row {row} of {name} has fewer than {k} neighbours: its other distances are NaN.")
        return distances, indices

    def count_within(self, queries: Matrix, radii: Array) -> Array:
        """How many points are within each query's radius."""
        self._begin_call(queries, "X")
        if callable(self._metric):
            batches = self._batches(len(queries))
            return np.concatenate([self._finder(queries[b], 1, "X").count_within(radii[b]) for b in batches])
        return self._finder(queries, 1, "X").count_within(radii)

    def within(self, queries: Matrix, radii: Array, by_distance: bool) -> tuple[Array, Array, Array]:
        """The points within each query's radius, as (distances, indices, where each query's run starts).

        A run is in order of index, or `by_distance` and then index.
        """
        self._begin_call(queries, "X")
        n = len(queries)
        if callable(self._metric):
            found = (self._finder(queries[b], 1, "X").within(radii[b], by_distance) for b in self._batches(n))
            distances, indices, starts = zip(*found, strict=True)
            counts = np.concatenate([[0], *map(np.diff, starts)])
            return np.concatenate(distances), np.concatenate(indices), counts.cumsum()
        finder = self._finder(queries, 1, "X")
        n_pairs = n * len(self.points)
        if n_pairs > _MOST_PAIRS_UNSIZED and _BYTES_PER_MATCH * n_pairs > memory_size():
            expected = self._share_within(queries, radii) * n_pairs
            what = f"The {expected:.2g} or so neighbours in this radius"
            require_memory(_BYTES_PER_MATCH * expected, what, "Use a smaller one, or query in batches.")
        return finder.within(radii, by_distance)

    def _share_within(self, queries: Any, radii: Array) -> float:
        """Roughly what share of all pairs is within the radius, from a sample that costs little beside the search."""
        n, n_points = len(queries), len(self.points)
        random = np.random.default_rng(0)
        rows = random.choice(n, min(n, _SAMPLE_ROWS), replace=False)
        columns = random.choice(n_points, min(n_points, _SAMPLE_COLUMNS), replace=False)
        if self._named:
            asked = _negated(queries[rows]) if self.by_product else queries[rows]
            X, Y = self._bound.rows(asked, "X"), self._bound.rows(self.points[columns], "X")
            distances = fill_matrix(self._bound, X, Y, np.empty((X.n, Y.n)))
        else:
            distances = queries[np.ix_(rows, columns)]
        matches = np.count_nonzero(distances <= radii[rows, None])
        if matches >= _LEAST_SAMPLE_MATCHES or n <= 4 * _SAMPLE_ROWS:
            return float(matches / distances.size)
        # Matches are too rare for that sample to measure, so these rows are searched in full.
        return float(self.count_within(queries[rows], radii[rows]).mean() / n_points)
