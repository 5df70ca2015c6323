"""Reading linkage and inconsistency matrices, and the public tests of them."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from fastml._core.data.validation import Array, as_array, first_place
from fastml._kernels.hierarchy.dendrogram import Dendrogram, MalformedRow
from fastml.hierarchy._glossary import documented


class ClusterWarning(UserWarning):
    """The warning that a matrix is not a valid tree, or that observations look like a matrix of distances.

    Examples
    --------
    >>> import warnings
    >>> from fastml.hierarchy import ClusterWarning, is_valid_linkage
    >>> with warnings.catch_warnings(action="ignore", category=ClusterWarning):
    ...     is_valid_linkage([[0.0, 0.0, 1.0, 2.0]], warning=True)
    False
    """


def _four_columns(data: Any, name: str, what: str) -> Array:
    matrix = as_array(data, name)
    if matrix.ndim != 2 or matrix.shape[1] != 4 or not len(matrix):
        raise ValueError(
            f"{name} must be {what} matrix, of shape (n - 1, 4) for n >= 2 observations; got shape {matrix.shape}."
        )
    return matrix.astype(np.float64, copy=False)


def as_tree(Z: Any, name: str = "Z") -> Dendrogram:
    """The tree of a linkage matrix of any real type."""
    matrix = _four_columns(Z, name, "a linkage")
    try:
        return Dendrogram(matrix)
    except MalformedRow as fault:
        row, column = fault.args
    value, n = matrix[row, column], len(matrix) + 1
    if column == 3:
        rule = f"a count must be from 0 to the number of observations, {n}"
    elif column == 2:
        rule = "a height must be a non-negative number"
    elif value.is_integer() and 0 <= value < n + row:
        rule = "that cluster is merged more than once"
    else:
        rule = f"the clusters formed by then are the integers from 0 to {n + row - 1}"
    raise ValueError(f"The linkage matrix {name} holds {value} at row {row}, column {column}: {rule}.")


def as_inconsistency(R: Any, name: str = "R", tree: Dendrogram | None = None) -> Array:
    """An inconsistency matrix as float64, which must belong to `tree` if that is given."""
    matrix = _four_columns(R, name, "an inconsistency")
    if tree is not None and len(matrix) != tree.n - 1:
        raise ValueError(f"{name} must have as many rows as Z, {tree.n - 1}; got {len(matrix)}.")
    least = matrix.min()
    if not least >= 0 and (math.isnan(least) or min(matrix[:, column].min() for column in range(3)) < 0):
        bad = ~(matrix >= (0, 0, 0, -math.inf))
        raise ValueError(
            f"The inconsistency matrix {name} holds {matrix[bad][0]} at {first_place(bad)}: no entry may be "
            "NaN, and no mean, deviation or count negative."
        )
    return matrix


def _passes(read: Callable[[Any, str], object], data: Any, name: str, warning: bool, throw: bool) -> bool:
    try:
        array = as_array(data, name)
        if array.dtype != np.float64:
            raise TypeError(f"{name} must hold doubles (float64); got {array.dtype}.")
        read(array, name)
    except (TypeError, ValueError) as error:
        if throw:
            raise
        if warning:
            warnings.warn(str(error), ClusterWarning, stacklevel=3)
        return False
    return True


@documented
def is_valid_linkage(Z: Any, warning: bool = False, throw: bool = False, name: str | None = None) -> bool:
    """Whether an array is a linkage matrix: float64, of shape (n - 1, 4), and describing one binary tree.

    Row i must merge two clusters below n + i that no other row merges, at a height of 0 or more, and give a count from
    0 to n.

    Parameters
    ----------
    Z : array-like
        The array to check.
    {warning, throw, name}

    Returns
    -------
    valid : bool

    Examples
    --------
    >>> from fastml.hierarchy import is_valid_linkage
    >>> is_valid_linkage([[0, 1, 0.5, 2]]), is_valid_linkage([[0, 1, -0.5, 2]])
    (True, False)
    """
    return _passes(as_tree, Z, name or "Z", warning, throw)


@documented
def is_valid_im(R: Any, warning: bool = False, throw: bool = False, name: str | None = None) -> bool:
    """Whether an array is an inconsistency matrix: 4 columns of float64, no NaN, and the first three not negative.

    Parameters
    ----------
    R : array-like
        The array to check.
    {warning, throw, name}

    Returns
    -------
    valid : bool

    Examples
    --------
    >>> from fastml.hierarchy import inconsistent, is_valid_im, linkage
    >>> is_valid_im(inconsistent(linkage([[0], [1], [5]])))
    True
    """
    return _passes(as_inconsistency, R, name or "R", warning, throw)


@documented
def is_monotonic(Z: Any) -> bool:
    """Whether no merge of a tree is lower than the one before it. Centroid and median linkage can dip.

    Parameters
    ----------
    {Z}

    Returns
    -------
    monotonic : bool

    Examples
    --------
    >>> from fastml.hierarchy import is_monotonic, linkage
    >>> triangle = [[0, 0], [10, 0], [5, 9]]
    >>> is_monotonic(linkage(triangle, "ward")), is_monotonic(linkage(triangle, "centroid"))
    (True, False)
    """
    heights = as_tree(Z).matrix[:, 2]
    return bool((heights[1:] >= heights[:-1]).all())


@documented
def num_obs_linkage(Z: Any) -> int:
    """The number of observations that a tree clusters.

    Parameters
    ----------
    {Z}

    Returns
    -------
    n : int

    Examples
    --------
    >>> from fastml.hierarchy import linkage, num_obs_linkage
    >>> num_obs_linkage(linkage([[0], [1], [5]]))
    3
    """
    return as_tree(Z).n


@documented
def correspond(Z: Any, Y: Any) -> bool:
    """Whether a tree and a vector of condensed distances are of equally many observations.

    Parameters
    ----------
    {Z}
    Y : array-like of shape (m * (m - 1) / 2,)
        The condensed distances among m observations.

    Returns
    -------
    same : bool

    Examples
    --------
    >>> from fastml.hierarchy import correspond, linkage
    >>> correspond(linkage([[0], [1], [5]]), [1, 5, 4])
    True
    """
    n, shape = as_tree(Z).n, np.shape(Y)
    if len(shape) != 1 or not shape[0] or math.isqrt(8 * shape[0] + 1) ** 2 != 8 * shape[0] + 1:
        raise ValueError(f"Y must be a condensed vector of n (n - 1) / 2 distances; got shape {shape}.")
    return shape[0] == n * (n - 1) // 2


def is_isomorphic(T1: Any, T2: Any) -> bool:
    """Whether two vectors of labels make the same clusters, whatever they call them.

    Parameters
    ----------
    T1, T2 : array-like of shape (n,)
        Each observation's label in the two clusterings.

    Returns
    -------
    same : bool

    Examples
    --------
    >>> from fastml.hierarchy import is_isomorphic
    >>> is_isomorphic([1, 1, 2], ["b", "b", "a"]), is_isomorphic([1, 1, 2], [1, 2, 2])
    (True, False)
    """
    first, second = np.asarray(T1), np.asarray(T2)
    if first.ndim != 1 or first.shape != second.shape:
        raise ValueError(
            f"T1 and T2 must be 1-dimensional and equally long; got shapes {first.shape} and {second.shape}."
        )
    first, second = _codes(first), _codes(second)
    return _determines(first, second) and _determines(second, first)


def _codes(labels: Array) -> Array:
    """Labels as integers from 0 to their number."""
    if labels.dtype.kind in "iu" and labels.size and labels.min() >= 0 and labels.max() <= len(labels):
        return labels.astype(np.intp, copy=False)
    return np.unique(labels, return_inverse=True)[1]


def _determines(codes: Array, others: Array) -> bool:
    translation = np.empty(len(codes) + 1, np.intp)
    translation[codes] = others
    return bool((translation[codes] == others).all())
