"""Measures of a tree: cophenetic distances, inconsistency, and maxima over subtrees."""

from __future__ import annotations

import math
from typing import Any, overload

import numpy as np

from fastml._core.data.validation import Array, as_integer, as_vector
from fastml._core.runtime.limits import require_memory
from fastml._kernels.arrays.extent import extent
from fastml._kernels.hierarchy.dendrogram import Dendrogram
from fastml._kernels.hierarchy.dendrogram_tables import cophenetic, inconsistency
from fastml._kernels.linalg.thin import dot
from fastml.hierarchy._checks import as_inconsistency, as_tree
from fastml.hierarchy._glossary import documented

_BLOCK = 1 << 15


@overload
def cophenet(Z: Any, Y: None = None) -> Array: ...
@overload
def cophenet(Z: Any, Y: Any) -> tuple[float, Array]: ...
@documented
def cophenet(Z: Any, Y: Any = None) -> Array | tuple[float, Array]:
    """The height at which a tree joins each pair of observations, and how well those heights match their distances.

    Parameters
    ----------
    {Z}
    Y : array-like of shape (n * (n - 1) / 2,), default=None
        The observations' condensed distances.

    Returns
    -------
    c : float
        The correlation of the heights with `Y`, or NaN if either is constant. It is returned only if `Y` is given.
    heights : ndarray of shape (n * (n - 1) / 2,)
        The cophenetic distances, condensed.

    Examples
    --------
    >>> from fastml.hierarchy import cophenet, linkage
    >>> Y = [1, 5, 4]
    >>> c, heights = cophenet(linkage(Y), Y)
    >>> round(float(c), 2), heights.tolist()
    (0.97, [1.0, 4.0, 4.0])
    """
    tree = as_tree(Z)
    n_pairs = tree.n * (tree.n - 1) // 2
    require_memory(8 * n_pairs, f"The cophenetic distances of {tree.n:,} observations", "Use the tree of a sample.")
    if Y is None:
        return cophenetic(tree)
    Y = as_vector(Y, "Y", n_pairs)
    _require_finite_heights(tree, "A cophenetic correlation")
    distances = cophenetic(tree)
    return _correlation(distances, Y), distances


def _correlation(x: Array, y: Array) -> float:
    """Pearson's r. Each block is centred in cache, and the spread between the blocks is added at the end."""
    x_unit, y_unit = _unit(x), _unit(y)
    blocks = []
    for start in range(0, len(x), _BLOCK):
        a, a_mean = _centred(x, start, x_unit)
        b, b_mean = _centred(y, start, y_unit)
        blocks.append((len(a), a_mean, b_mean, dot(a, a), dot(a, b), dot(b, b)))
    counts, x_means, y_means, xx, xy, yy = np.array(blocks).T
    dx = x_means - dot(counts, x_means) / len(x)
    dy = y_means - dot(counts, y_means) / len(x)
    spread = math.sqrt((xx + counts * dx * dx).sum() * (yy + counts * dy * dy).sum())
    if not spread:
        return np.float64(math.nan)
    correlation = (xy + counts * dx * dy).sum() / spread
    return np.float64(min(1, max(-1, correlation)))


def _unit(values: Array) -> float:
    """A power of two that brings the values to where their products cannot overflow."""
    exponent = math.frexp(extent(values)[1])[1] if values.dtype.kind == "f" else 0
    return math.ldexp(1, min(-exponent, 1000))


def _centred(values: Array, start: int, unit: float) -> tuple[Array, float]:
    block = np.multiply(values[start : start + _BLOCK], unit, dtype=np.float64)
    block -= float(values[0]) * unit  # constant values become exactly zero
    mean = block.sum() / len(block)
    block -= mean
    return block, mean


def _require_finite_heights(tree: Dendrogram, what: str) -> None:
    if not extent(tree.matrix)[1] < math.inf:
        raise ValueError(f"{what} needs finite heights; Z has infinity at row {tree.matrix[:, 2].argmax()}.")


def inconsistency_of(tree: Dendrogram, depth: Any, name: str) -> Array:
    _require_finite_heights(tree, "The inconsistency")
    if isinstance(depth, float) and depth.is_integer():
        depth = int(depth)
    return inconsistency(tree, min(as_integer(depth, name, 0), tree.n))


@documented
def inconsistent(Z: Any, d: int = 2) -> Array:
    """How the height of each merge compares with those just under it.

    Parameters
    ----------
    {Z}
    d : int, default=2
        How many levels of merges to compare, counting the merge itself.

    Returns
    -------
    R : ndarray of shape (n - 1, 4)
        For each merge: the mean of those heights, their sample standard deviation, their number, and the inconsistency
        coefficient. That is ``(height - mean) / deviation``, or 0 where the deviation is 0.

    Examples
    --------
    >>> from fastml.hierarchy import inconsistent, linkage
    >>> inconsistent(linkage([[0], [1], [5]])).round(2).tolist()
    [[1.0, 0.0, 1.0, 0.0], [2.5, 2.12, 2.0, 0.71]]
    """
    return inconsistency_of(as_tree(Z), d, "d")


@documented
def maxdists(Z: Any) -> Array:
    """For each merge, the greatest height at or under it. That is its own, unless the heights dip.

    Parameters
    ----------
    {Z}

    Returns
    -------
    heights : ndarray of shape (n - 1,)

    Examples
    --------
    >>> from fastml.hierarchy import linkage, maxdists
    >>> Z = linkage([[0, 0], [10, 0], [5, 9]], "centroid")
    >>> Z[:, 2].round(2).tolist(), maxdists(Z).round(2).tolist()
    ([10.0, 9.0], [10.0, 10.0])
    """
    tree = as_tree(Z)
    return tree.peaks(tree.matrix[:, 2])


@documented
def maxRstat(Z: Any, R: Any, i: int) -> Array:
    """For each merge, the greatest entry at or under it in one column of the inconsistency matrix.

    Parameters
    ----------
    {Z, R}
    i : int
        The column of `R`, from 0 to 3.

    Returns
    -------
    maxima : ndarray of shape (n - 1,)

    Examples
    --------
    >>> from fastml.hierarchy import inconsistent, linkage, maxRstat
    >>> Z = linkage([[0], [1], [5], [12]])
    >>> maxRstat(Z, inconsistent(Z), 0).tolist()
    [1.0, 2.5, 5.5]
    """
    if as_integer(i, "i", 0) > 3:
        raise ValueError(f"i must be a column of R, from 0 to 3; got {i}.")
    tree = as_tree(Z)
    return tree.peaks(as_inconsistency(R, tree=tree)[:, i])


@documented
def maxinconsts(Z: Any, R: Any) -> Array:
    """For each merge, the greatest inconsistency coefficient at or under it.

    Parameters
    ----------
    {Z, R}

    Returns
    -------
    maxima : ndarray of shape (n - 1,)

    Examples
    --------
    >>> from fastml.hierarchy import inconsistent, linkage, maxinconsts
    >>> Z = linkage([[0], [1], [5], [12]])
    >>> maxinconsts(Z, inconsistent(Z)).round(2).tolist()
    [0.0, 0.71, 0.71]
    """
    return maxRstat(Z, R, 3)
