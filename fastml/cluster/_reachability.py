"""HDBSCAN's hierarchy: the single linkage of the mutual reachabilities, from points, distances or a graph."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastml._core.data.sparse import Csr, Matrix, dense
from fastml._core.data.validation import Array, as_real
from fastml._core.geometry.index import finder_among, finder_in_cells
from fastml._core.geometry.matrices import allocate, as_nonnegative, call_condensed
from fastml._kernels.density.graph import kruskal, kth_least
from fastml._kernels.density.reachability import reachability_tree
from fastml._kernels.distance.precomputed_tile import PrecomputedTile
from fastml._kernels.distance.tile import Tile
from fastml._kernels.hierarchy.linkage_matrix import linkage_matrix
from fastml._kernels.neighbors.brute_force import BruteForceSearch
from fastml.cluster._density import bind_known, needs_calls, tile_of_distances, tile_of_points, wants_tree

_UNREACHABLE = 1e300  # stands for a missing distance while the tree is built


def reachability_linkage(
    data: Matrix, metric: Any, arguments: Mapping[str, Any], min_samples: int, alpha: float
) -> Array:
    """The linkage matrix. Parts that no finite distance joins merge at infinity."""
    if metric != "precomputed" and not needs_calls(metric):
        tile = tile_of_points(data, bind_known(metric, arguments, data))
        if wants_tree(tile, "HDBSCAN"):
            search, _, order = finder_among(tile.formula, tile.Y, by_tree=True)
        else:
            search, order = finder_in_cells(tile)
        return linkage_matrix(reachability_tree(search, min_samples, alpha), True, names=order)
    if metric == "precomputed" and isinstance(data, Csr):
        edges = _of_graph(data, min_samples, alpha, as_real(arguments.get("max_distance", 0), "max_distance", 0))
    else:
        edges = reachability_tree(BruteForceSearch(_stored_tile(dense(data), metric, arguments)), min_samples, alpha)
    edges[:, 2].clip(0, _UNREACHABLE, out=edges[:, 2])
    Z = linkage_matrix(edges, True)
    Z[Z[:, 2] > 0.5 * _UNREACHABLE / max(alpha, 1), 2] = math.inf
    return Z


def _stored_tile(array: Array, metric: Any, arguments: Mapping[str, Any]) -> Tile:
    n = len(array)
    if callable(metric):
        condensed = call_condensed(metric, array.astype(np.float64), arguments, allocate((n * (n - 1) // 2,)))
        return PrecomputedTile(as_nonnegative(condensed, "from the metric"), n, n, True)
    if array.max() == math.inf:
        array = np.minimum(array, _UNREACHABLE, dtype=np.float64)
    return tile_of_distances(array)


def _of_graph(graph: Csr, min_samples: int, alpha: float, max_distance: float) -> Array:
    """The spanning tree of the stored pairs. A point with too few has the core distance `max_distance`, or infinity."""
    n = len(graph)
    rows = np.arange(n).repeat(np.diff(graph.indptr))
    distances = graph.data.astype(np.float64, copy=False)
    cores = kth_least(graph.indptr, distances, min_samples - 1) if min_samples > 1 else np.zeros(n)
    cores[cores == math.inf] = max_distance or math.inf
    lengths = np.maximum(np.maximum(cores[rows], cores[graph.indices]), distances / alpha)
    return kruskal(n, np.column_stack([rows, graph.indices, lengths]), lengths.argsort(), _UNREACHABLE)
