"""Cutting a tree into flat clusters.

Centroid and median linkage can merge below an earlier merge. Every cut by height therefore goes by a merge's
peak, the greatest height at or under it, so that a cluster is always a whole subtree.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from fastml._core.data.validation import (
    Array,
    as_array,
    as_real,
    as_vector,
    first_place,
    require_choice,
)
from fastml._core.runtime.limits import require_memory
from fastml._kernels.hierarchy.dendrogram import Dendrogram
from fastml._kernels.hierarchy.dendrogram_tables import cuts
from fastml.hierarchy._checks import as_inconsistency, as_tree
from fastml.hierarchy._glossary import documented
from fastml.hierarchy._statistics import inconsistency_of

_CRITERIA = ("inconsistent", "distance", "maxclust", "monocrit", "maxclust_monocrit")


@documented
def fcluster(
    Z: Any, t: float, criterion: str = "inconsistent", depth: int = 2, R: Any = None, monocrit: Any = None
) -> Array:
    """Cut a tree into flat clusters, which are the largest subtrees that meet a criterion.

    Parameters
    ----------
    {Z, t}
    criterion : str, default="inconsistent"
        What a subtree must meet.

        - "inconsistent": no inconsistency coefficient in it exceeds `t`.
        - "distance": no merge in it is higher than `t`.
        - "maxclust": as "distance", with the least threshold that gives at most `t` clusters. Tied heights can give
          fewer; `cut_tree` gives an exact number.
        - "monocrit": ``monocrit[i] <= t`` for its top row i.
        - "maxclust_monocrit": as "maxclust", with `monocrit` for the heights.
    {depth, R}, default=None
        None is ``inconsistent(Z, depth)``.
    monocrit : array-like of shape (n - 1,), default=None
        A value for each merge, for the two criteria that name it.

    Returns
    -------
    {labels}

    Examples
    --------
    >>> from fastml.hierarchy import fcluster, linkage
    >>> Z = linkage([[0], [1], [5], [12]])
    >>> fcluster(Z, 2, "maxclust").tolist(), fcluster(Z, 3.0, "distance").tolist()
    ([1, 1, 1, 2], [1, 1, 2, 3])
    """
    require_choice(criterion, "criterion", _CRITERIA)
    tree = as_tree(Z)
    by_count = criterion.startswith("maxclust")
    t = as_real(t[()] if isinstance(t, np.ndarray) else t, "t", 1 if by_count else -np.inf)
    if criterion == "inconsistent":
        R = inconsistency_of(tree, depth, "depth") if R is None else as_inconsistency(R, tree=tree)
        values = R[:, 3]
    elif criterion.endswith("monocrit"):
        if monocrit is None:
            raise ValueError(f"criterion={criterion!r} needs monocrit, a value for each row of Z.")
        values = _thresholds(monocrit, "monocrit")
        if len(values) != tree.n - 1:
            raise ValueError(f"monocrit must have a value for each of the {tree.n - 1} rows of Z; got {len(values)}.")
    else:
        values = tree.matrix[:, 2]
    if criterion != "monocrit":
        values = tree.peaks(values)
    if by_count:
        if t >= tree.n:
            return np.arange(1, tree.n + 1, dtype=np.int32)
        last_merge = tree.n - int(t) - 1
        t = np.partition(values, last_merge)[last_merge]
    return tree.flat_clusters(values, t)


def _thresholds(data: Any, name: str) -> Array:
    """A number or a vector of them as a float64 vector. Infinity is allowed."""
    values = np.atleast_1d(as_array(data, name)).astype(np.float64, copy=False)
    if values.ndim != 1:
        raise ValueError(f"{name} must be 1-dimensional; got shape {values.shape}.")
    if (missing := np.isnan(values)).any():
        raise ValueError(f"{name} holds NaN at {first_place(missing)}.")
    return values


@documented
def cut_tree(Z: Any, n_clusters: Any = None, height: Any = None) -> Array:
    """Cut a tree at several levels at once.

    With neither `n_clusters` nor `height`, the cuts go from n clusters down to 1. Of equally high merges, the deepest
    is made first, and then the leftmost.

    Parameters
    ----------
    {Z}
    n_clusters : int or array-like of int, default=None
        The exact number of clusters in each cut.
    height : float or array-like of float, default=None
        In place of `n_clusters`: each cut makes only the merges strictly below its height.

    Returns
    -------
    labels : ndarray of shape (n, n_cuts)
        Each observation's cluster in each cut, counted from 0 in order of first appearance.

    Examples
    --------
    >>> from fastml.hierarchy import cut_tree, linkage
    >>> cut_tree(linkage([[0], [1], [5], [12]]), n_clusters=[3, 2]).T.tolist()
    [[0, 0, 1, 2], [0, 0, 0, 1]]
    """
    if n_clusters is not None and height is not None:
        raise ValueError("Give either n_clusters or height, not both.")
    tree = as_tree(Z)
    n = tree.n
    peaks = tree.peaks(tree.matrix[:, 2])
    order = np.lexsort((tree.starts()[n:], -tree.depths(), peaks))
    if height is not None:
        n_steps = np.searchsorted(peaks[order], _thresholds(height, "height"))
    elif n_clusters is not None:
        counts = _thresholds(n_clusters, "n_clusters")
        if (bad := (counts < 1) | (counts > n) | (counts != np.floor(counts))).any():
            raise ValueError(
                f"n_clusters must hold integers from 1 to the number of observations, {n}; "
                f"got {counts[bad][0]:g} at {first_place(bad)}."
            )
        n_steps = n - counts
    else:
        n_steps = np.arange(n)
    require_memory(
        8 * n * len(n_steps),
        f"{len(n_steps):,} cuts of {n:,} observations",
        "Ask for fewer with n_clusters or height.",
    )
    steps = np.empty(n - 1, np.int64)
    steps[order] = np.arange(n - 1)
    return cuts(tree, steps, n_steps.astype(np.int64)).T


@documented
def leaders(Z: Any, T: Any) -> tuple[Array, Array]:
    """Find the node of a tree that each flat cluster is.

    Parameters
    ----------
    {Z}
    T : array-like of int of shape (n,)
        Each observation's cluster, as `fcluster` returns it. A cluster that is not a whole subtree is an error.

    Returns
    -------
    L : ndarray of shape (n_clusters,)
        The nodes.
    M : ndarray of shape (n_clusters,)
        Their labels: node ``L[j]`` holds exactly the observations labelled ``M[j]``.

    Examples
    --------
    >>> from fastml.hierarchy import leaders, linkage
    >>> L, M = leaders(linkage([[0], [1], [5], [12]]), [1, 1, 1, 2])
    >>> L.tolist(), M.tolist()
    ([3, 5], [2, 1])
    """
    tree = as_tree(Z)
    T = as_vector(T, "T", tree.n)
    if T.dtype.kind not in "iu":
        raise TypeError(f"T must hold integer labels; got {T.dtype}.")
    mixed, samples = tree.mixed_labels(T.astype(np.int64, copy=False))
    tips, links = tree.outline(mixed)
    if len(links):  # list the clusters in their parents' order
        children = children_of(tree, links).ravel()
        is_tip = np.zeros(2 * tree.n - 1, bool)
        is_tip[tips] = True
        tips = children[is_tip[children]]
    labels = samples[tips].astype(T.dtype)
    ranked = np.sort(labels)
    if (repeated := ranked[1:] == ranked[:-1]).any():
        raise ValueError(f"T is not a cut of Z: its cluster {ranked[1:][repeated][0]} is not a whole subtree.")
    return tips.astype(np.int32), labels


def children_of(tree: Dendrogram, rows: Array) -> Array:
    """The left and right nodes of the given rows."""
    return tree.matrix.take(rows, axis=0)[:, :2].astype(np.int64)
