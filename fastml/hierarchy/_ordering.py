"""The order of a tree's leaves."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastml._core.data.validation import Array
from fastml._core.runtime.limits import require_memory
from fastml._kernels.arrays.extent import extent
from fastml._kernels.hierarchy.dendrogram import Dendrogram
from fastml._kernels.hierarchy.leaf_order import best_flips
from fastml.hierarchy._checks import as_tree
from fastml.hierarchy._glossary import documented
from fastml.hierarchy._input import as_condensed


@documented
def leaves_list(Z: Any) -> Array:
    """The observations in the order of a tree's leaves, from left to right.

    Parameters
    ----------
    {Z}

    Returns
    -------
    leaves : ndarray of int32 of shape (n,)

    Examples
    --------
    >>> from fastml.hierarchy import leaves_list, linkage
    >>> leaves_list(linkage([[0], [1], [5], [12]])).tolist()
    [3, 2, 0, 1]
    """
    tree = as_tree(Z)
    leaves = np.empty(tree.n, np.int32)
    leaves[tree.starts()[: tree.n]] = np.arange(tree.n, dtype=np.int32)
    return leaves


@documented
def optimal_leaf_ordering(Z: Any, y: Any, metric: Any = None) -> Array:
    """Exchange a tree's children so that the distances between neighbouring leaves have the least sum.

    The time grows as n³, and the memory is up to 14 n² bytes.

    Parameters
    ----------
    {Z, y, metric}

    Returns
    -------
    Z_ordered : ndarray of shape (n - 1, 4)
        A linkage matrix with the same merges.

    Examples
    --------
    >>> from fastml.hierarchy import leaves_list, linkage, optimal_leaf_ordering
    >>> X = [[0], [1], [5], [12]]
    >>> leaves_list(optimal_leaf_ordering(linkage(X), X)).tolist()
    [3, 2, 1, 0]
    """
    tree = as_tree(Z)
    require_room_to_order(tree.n)
    condensed = as_condensed(y, metric)
    if len(condensed) != (n_pairs := tree.n * (tree.n - 1) // 2):
        raise ValueError(
            f"Z has {tree.n} observations, and so {n_pairs} pairs, but y gives {len(condensed)} distances."
        )
    return order_leaves(tree.matrix, condensed)


def require_room_to_order(n: int) -> None:
    # The condensed distances, a square table, and a quarter of one for the node being solved.
    require_memory(
        14 * n * n,
        f"The optimal order of {n:,} leaves",
        "Keep the tree's own order, or order a sample's tree.",
    )


def order_leaves(Z: Array, condensed: Array) -> Array:
    """`optimal_leaf_ordering` for a float64 linkage matrix and its finite float64 condensed distances."""
    tree = Dendrogram(Z)
    require_room_to_order(tree.n)
    if extent(condensed)[1] * tree.n > 1e308:  # a path's length could overflow
        condensed = condensed * 2.0**-64
    return flipped(Z, best_flips(tree, condensed))


def flipped(Z: Array, flips: Array) -> Array:
    """A copy of `Z` with the children exchanged in the rows where `flips` is true."""
    result = Z.copy()
    np.copyto(result[:, :2], Z[:, 1::-1], where=flips[:, None])
    return result
