"""Linkage along a graph: only clusters that an edge joins can merge."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from fastml._core.data.scaling import near_origin
from fastml._core.data.sparse import Csr, as_any_matrix
from fastml._core.data.validation import Array, require_finite
from fastml._core.geometry.index import Index
from fastml._core.geometry.matrices import as_square, as_stored, unless_known
from fastml._core.geometry.metric import bind_pair, canonical_name
from fastml._core.geometry.search import Search
from fastml._core.runtime.limits import require_memory
from fastml._kernels.arrays.rows import Rows
from fastml._kernels.distance.pairwise import paired_distances
from fastml._kernels.distance.tile import PointTile
from fastml._kernels.hierarchy.graph_linkage import constrained_ward, contract_edges, spanning_forest
from fastml._kernels.hierarchy.linkage_matrix import linkage_matrix

ALONG_A_GRAPH = ("ward", "complete", "average", "single")

_BYTES_PER_EDGE = 130
_NUMBERS_AT_ONCE = 1 << 20  # of the rows that are copied to be measured


class _Named:
    """The distances among points by a named metric."""

    def __init__(self, points: Array, name: str) -> None:
        metric = bind_pair(name, {}, points, points)
        self.formula, self.rows = metric.formula, metric.rankable_rows(points, "X")

    def of_pairs(self, pairs: Array) -> Array:
        parts = []
        for some in np.array_split(pairs, min(len(pairs), 1 + len(pairs) * self.rows.d // _NUMBERS_AT_ONCE)):
            tile = PointTile(self.formula, self.rows.take(some[:, 0]), self.rows)
            parts.append(paired_distances(tile, some[:, 1].astype(np.intp)))
        return np.concatenate(parts)

    def nearest(self, queries: Array, among: Array) -> tuple[Array, Array]:
        """Each query's distance to the nearest of some points, and the first place in `among` that has it."""
        return Index(self.formula, self.rows.take(among)).finder(self.rows.take(queries), 1).nearest(1)


class _Precomputed:
    """The same, from a square matrix."""

    def __init__(self, distances: Array) -> None:
        self.distances = as_square(distances, "X")[0]

    def of_pairs(self, pairs: Array) -> Array:
        return self.distances[pairs[:, 0], pairs[:, 1]].astype(np.float64)

    def nearest(self, queries: Array, among: Array) -> tuple[Array, Array]:
        block = self.distances[np.ix_(queries, among)]
        return block.min(axis=1), block.argmin(axis=1)


class _Called:
    """The same, by a function of two rows."""

    def __init__(self, points: Array, function: Callable[..., Any]) -> None:
        self.points, self.function = points.astype(np.float64), function

    def of_pairs(self, pairs: Array) -> Array:
        return np.fromiter((self.function(self.points[a], self.points[b]) for a, b in pairs), np.float64, len(pairs))

    def nearest(self, queries: Array, among: Array) -> tuple[Array, Array]:
        return Search(self.points[among], self.function, {}).nearest(self.points[queries], 1)


Distances = _Named | _Precomputed | _Called


def linkage_along(points: Array, connectivity: Any, method: str, metric: Any) -> tuple[Array, int]:
    """The linkage matrix of finite points, in the order of the merges, and the graph's number of components."""
    n = len(points)
    if n < 2:
        raise ValueError("Clustering needs at least 2 observations, but X has 1 sample.")
    distances = _distances(points, method, metric)
    pairs = _edges(connectivity, n)
    lowest = spanning_forest(n, pairs)[1]
    n_components = int(np.count_nonzero(lowest == np.arange(n)))
    if n_components > 1:
        what = f"Joining each pair of the graph's {n_components:,} connected components"
        require_memory(_BYTES_PER_EDGE * (len(pairs) + n_components**2 / 2), what, "Give connectivity more edges.")
        message = (
            f"The number of connected components of the connectivity matrix is {n_components} > 1. "
            "Each two of them get an edge between their nearest points."
        )
        warnings.warn(message, UserWarning, stacklevel=3)
        pairs = np.concatenate([pairs, *_bridges(lowest, distances)])
    if method == "ward":
        rows, unit = near_origin(Rows(points))
        return linkage_matrix(constrained_ward(rows.array, pairs), False, True, unit), n_components
    lengths = as_stored(distances.of_pairs(pairs), "from the metric")[0]
    if method == "single":
        order = _stable_order(lengths)
        merges = spanning_forest(n, pairs[order])[0]
        merges[:, 2] = lengths[order[merges[:, 2].astype(np.intp)]]
    else:
        merges = contract_edges(n, pairs, lengths, method == "average")
    return linkage_matrix(merges, False), n_components


def _distances(points: Array, method: str, metric: Any) -> Distances:
    metric = unless_known(metric) if callable(metric) else "euclidean" if metric is None else metric
    named = not callable(metric) and metric != "precomputed"
    if method == "ward" and not (named and canonical_name(metric) in ("euclidean", "minkowski")):
        raise ValueError(f"With a connectivity, ward needs points and the Euclidean metric; got {metric!r}.")
    if named:
        return _Named(points, metric)
    return _Called(points, metric) if callable(metric) else _Precomputed(points)


def _edges(connectivity: Any, n: int) -> Array:
    """Each pair of points that has a nonzero entry either way round, once and with the lower first."""
    matrix = as_any_matrix(connectivity, "connectivity")
    if matrix.shape != (n, n):
        raise ValueError(
            f"connectivity must have shape {(n, n)}, a row and a column for each sample; got {matrix.shape}."
        )
    count = len(matrix.data) if isinstance(matrix, Csr) else np.count_nonzero(matrix)
    require_memory(_BYTES_PER_EDGE * count / 2, f"A graph of {count:,} entries", "Give connectivity fewer edges.")
    if isinstance(matrix, Csr):
        rows, columns = np.arange(n).repeat(np.diff(matrix.indptr)), matrix.indices
    else:
        require_finite(matrix, "connectivity")
        rows, columns = matrix.nonzero()
    codes = (np.minimum(rows, columns) << 32 | np.maximum(rows, columns))[rows != columns]
    codes.sort()
    codes = codes[np.diff(codes, prepend=-1) > 0]
    return np.column_stack([codes >> 32, codes & 0xFFFFFFFF])


def _stable_order(lengths: Array) -> Array:
    """By two of NumPy's vectorised sorts. Its stable one is several times slower, and deaf to Ctrl-C meanwhile."""
    order = lengths.argsort()
    ranks = np.cumsum(np.diff(lengths[order], prepend=-np.inf) > 0)
    return np.sort(ranks << 32 | order) & 0xFFFFFFFF


def _bridges(lowest: Array, distances: Distances) -> list[Array]:
    """An edge between the nearest points of each two components, which are named by their `lowest` points."""
    order = lowest.argsort(kind="stable")
    starts = np.flatnonzero(order == lowest[order])
    bridges = []
    for component in range(len(starts) - 1):
        end = starts[component + 1]
        members, later = order[starts[component] : end], order[end:]
        gaps, places = (found.ravel() for found in distances.nearest(later, members))
        runs = starts[component + 1 :] - end
        least = np.minimum.reduceat(gaps, runs).repeat(np.diff(runs, append=len(later)))
        tied = np.flatnonzero(gaps == least)
        chosen = tied[tied.searchsorted(runs)]  # the first in each later component
        bridges.append(np.column_stack([members[places[chosen]], later[chosen]]))
    return bridges
