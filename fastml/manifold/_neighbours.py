"""Each point's nearest others, from points, a matrix of distances or a sparse graph of them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastml._core.data.sparse import Matrix
from fastml._core.data.validation import Array
from fastml._core.geometry.metric import require_distance
from fastml._core.geometry.search import Search, without_own

_MOST_MOVED_AT_ONCE = 1 << 16


def nearest_others(points: Matrix, k: int, metric: Any, arguments: Mapping[str, Any]) -> tuple[Array, Array]:
    """(distances, indices), nearest first and the lowest index among equals."""
    require_distance(metric)
    n = len(points)
    found_distances, found_indices = Search(points, metric, arguments).nearest(points, k + 1)
    distances = np.empty((n, k))
    indices = np.empty((n, k), np.intp)
    height = _MOST_MOVED_AT_ONCE // k + 1
    for top in range(0, n, height):  # in pieces, so as to heed Ctrl-C
        rows = np.arange(top, min(top + height, n))
        piece, indices[rows] = without_own(found_distances[rows], found_indices[rows], rows)
        distances[rows] = piece.clip(min=0)  # rounding may leave a given distance below 0
    if np.isinf(distances[:, -1]).any():
        raise ValueError(f"Row {distances[:, -1].argmax()} of X is at an infinite distance from its neighbours.")
    return distances, indices


def nearest_in_graph(X: Any, k: int) -> tuple[Array, Array]:
    """The same from a SciPy sparse matrix, in which a stored zero is a distance, and the diagonal is passed over."""
    graph = X.tocsr().astype(np.float64)  # a copy
    graph.sum_duplicates()
    n = graph.shape[0]
    rows = np.arange(n).repeat(np.diff(graph.indptr))
    if (negative := graph.data < 0).any():
        place = f"row {rows[negative.argmax()]}, column {graph.indices[negative.argmax()]}"
        raise ValueError(f"Negative values in data: the distances X have one at {place}.")
    others = graph.indices != rows
    values, columns = graph.data[others], graph.indices[others]
    counts = np.bincount(rows[others], minlength=n)
    if counts.min() < k:
        raise ValueError(
            f"This perplexity needs {k} neighbours of each sample, but row {counts.argmin()} of the graph X has only "
            f"{counts.min()}. Store more neighbours, or lower perplexity."
        )
    starts = counts.cumsum() - counts
    chosen = np.empty((n, k), np.intp)
    for count in np.unique(counts):  # rows of one length sort as a rectangle
        alike = counts == count
        firsts = starts[alike, None]
        chosen[alike] = firsts + values[firsts + np.arange(count)].argsort(axis=1, kind="stable")[:, :k]
    return values[chosen], columns[chosen].astype(np.intp)
