"""What DBSCAN and HDBSCAN share: reading points, a matrix of distances or a sparse graph of them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastml._core.data.sparse import Csr, Matrix, checked
from fastml._core.data.validation import as_integer, require_choice
from fastml._core.geometry.index import tree_beats_cells
from fastml._core.geometry.matrices import as_nonnegative, as_square, unless_known
from fastml._core.geometry.metric import Metric, bind, bind_search
from fastml._core.geometry.tiles import point_tile
from fastml._core.runtime.limits import require_time
from fastml._kernels.distance.precomputed_tile import PrecomputedTile
from fastml._kernels.distance.tile import PointTile


def check_hints(algorithm: Any, leaf_size: Any) -> None:
    require_choice(algorithm, "algorithm", ("auto", "ball_tree", "kd_tree", "brute"))
    as_integer(leaf_size, "leaf_size", 1)


def as_arguments(metric_params: Any) -> dict[str, Any]:
    if metric_params is not None and not isinstance(metric_params, Mapping):
        raise TypeError(f"metric_params must be a dict or None; got {metric_params!r}.")
    return dict(metric_params or {})


def needs_calls(metric: Any) -> bool:
    """Whether the metric is a function that no tile can stand in for."""
    return callable(metric) and callable(unless_known(metric))


def bind_known(metric: Any, arguments: Mapping[str, Any], points: Matrix) -> Metric:
    if callable(metric):  # SciPy's function keeps SciPy's formula
        return bind(unless_known(metric), arguments, points, zero_rows=True)
    return bind_search(metric, arguments, points)


def tile_of_points(points: Matrix, bound: Metric) -> PointTile:
    rows = bound.rankable_rows(points, "X")
    return point_tile(bound.formula, rows, rows)


def tile_of_distances(distances: Any) -> PrecomputedTile:
    square = as_nonnegative(as_square(distances, "X")[0], "X")
    return PrecomputedTile(square, len(square), len(square), False)


def wants_tree(tile: PointTile, method: str) -> bool:
    """Whether to search by a k-d tree. If not, every pair may be read, and too long a job is refused."""
    if tree_beats_cells(tile):
        return True
    require_time(
        tile.cost * tile.n_rows**2, f"{method} of {tile.n_rows:,} points", "Cluster a sample, or use PCA first."
    )
    return False


def as_graph(X: Any) -> Csr:
    """A sparse matrix of distances, less its diagonal. A stored zero stays: it is the distance between two copies."""
    if X.ndim != 2 or X.shape[0] != X.shape[1] or not X.shape[0]:
        raise ValueError(f"The distance matrix X must be square and not empty; got shape {X.shape}.")
    matrix = X.tocsr()
    graph = checked(Csr(matrix.data, matrix.indices, matrix.indptr, matrix.shape), "X")
    rows = np.arange(len(graph), dtype=np.int32).repeat(np.diff(graph.indptr))
    if (bad := ~(graph.data >= 0)).any():
        entry = bad.argmax()
        what = "NaN (a missing value)" if np.isnan(graph.data[entry]) else "Negative values in data: one is"
        raise ValueError(f"{what} among the distances X, at row {rows[entry]}, column {graph.indices[entry]}.")
    others = graph.indices != rows
    if others.all():
        return graph
    starts = graph.indptr - np.flatnonzero(~others).searchsorted(graph.indptr)
    return Csr(graph.data[others], graph.indices[others], starts, graph.shape)
