"""The square and the condensed form of a distance matrix."""

from __future__ import annotations

import math
import warnings

import numpy as np
from numpy.typing import ArrayLike

from fastml._core.data.validation import Array, as_array, require_choice
from fastml._core.geometry.matrices import allocate, flaw_in_square, points_in_condensed
from fastml._kernels.arrays.squareform import Square
from fastml.distance._glossary import documented


def squareform(X: ArrayLike, force: str = "no", checks: bool = True) -> Array:
    """Turn a condensed vector of distances into a square matrix, or the reverse, keeping the type.

    Parameters
    ----------
    X : array-like of shape (n * (n - 1) / 2,) or (n, n)
        The distances among n points. Of a matrix, the upper triangle is kept.
    force : {"no", "tomatrix", "tovector"}, default="no"
        The last two refuse an X that would go the other way.
    checks : bool, default=True
        Whether a matrix must be symmetric with a zero diagonal, up to rounding.

    Returns
    -------
    Y : ndarray of shape (n, n) or (n * (n - 1) / 2,)

    Examples
    --------
    >>> from fastml.distance import squareform
    >>> squareform([1, 5, 4]).tolist()
    [[0, 1, 5], [1, 0, 4], [5, 4, 0]]
    """
    require_choice(force.lower() if isinstance(force, str) else force, "force", ("no", "tomatrix", "tovector"))
    array = as_array(X, "X")
    if array.ndim not in {"no": (1, 2), "tomatrix": (1,), "tovector": (2,)}[force.lower()]:
        raise ValueError(
            f"X must be a condensed vector or a square matrix, to suit force={force!r}; got shape {array.shape}."
        )
    if array.ndim == 1:
        n = points_in_condensed(len(array), "X")
        matrix = allocate((n, n), array.dtype)
        Square(matrix, n).expand(array)
        return matrix
    n = len(array)
    if (checks or array.shape != (n, n)) and (flaw := flaw_in_square(array, "X")):
        raise ValueError(flaw)
    condensed = np.empty(n * (n - 1) // 2, array.dtype)
    Square(array, n).condense(condensed)
    return condensed


def _verdict(flaw: str | None, throw: bool, warning: bool) -> bool:
    if flaw and throw:
        raise ValueError(flaw)
    if flaw and warning:
        warnings.warn(flaw, stacklevel=3)
    return flaw is None


@documented
def is_valid_dm(D: ArrayLike, tol: float = 0.0, throw: bool = False, name: str = "D", warning: bool = False) -> bool:
    """Whether a matrix is square and symmetric, with a zero diagonal.

    Parameters
    ----------
    D : array-like
        The matrix to check.
    tol : float, default=0.0
        How far an entry may be from its mirror image, or a diagonal one from 0.
    {throw}
    name : str, default="D"
        What the message calls the matrix.
    {warning}

    Returns
    -------
    valid : bool

    Examples
    --------
    >>> from fastml.distance import is_valid_dm
    >>> is_valid_dm([[0, 1], [1, 0]]), is_valid_dm([[0, 1], [2, 0]])
    (True, False)
    """
    matrix = as_array(D, name)
    return _verdict(flaw_in_square(matrix.astype(np.float64) if tol else matrix, name, tol), throw, warning)


@documented
def is_valid_y(y: ArrayLike, warning: bool = False, throw: bool = False, name: str | None = None) -> bool:
    """Whether `y` is a vector of n (n - 1) / 2 entries for some n.

    Parameters
    ----------
    y : array-like
        The vector to check.
    {warning, throw}
    name : str, default=None
        What the message calls the vector.

    Returns
    -------
    valid : bool

    Examples
    --------
    >>> from fastml.distance import is_valid_y
    >>> is_valid_y([1, 5, 4]), is_valid_y([1, 5])
    (True, False)
    """
    shape = np.shape(y)
    valid = len(shape) == 1 and math.isqrt(1 + 8 * shape[0]) ** 2 == 1 + 8 * shape[0]
    flaw = f"The condensed distances {name or 'y'} must be a vector of n (n - 1) / 2 entries; got shape {shape}."
    return _verdict(None if valid else flaw, throw, warning)


def num_obs_dm(d: ArrayLike) -> int:
    """The number of points behind a square distance matrix.

    Parameters
    ----------
    d : array-like of shape (n, n)
        The distances.

    Returns
    -------
    n : int

    Examples
    --------
    >>> from fastml.distance import num_obs_dm
    >>> num_obs_dm([[0, 1], [1, 0]])
    2
    """
    is_valid_dm(d, tol=math.inf, throw=True, name="d")
    return np.shape(d)[0]


def num_obs_y(Y: ArrayLike) -> int:
    """The number of points behind a condensed distance vector.

    Parameters
    ----------
    Y : array-like of shape (n * (n - 1) / 2,)
        The distances.

    Returns
    -------
    n : int

    Examples
    --------
    >>> from fastml.distance import num_obs_y
    >>> num_obs_y([1, 5, 12, 4, 11, 7])
    4
    """
    is_valid_y(Y, throw=True, name="Y")
    if not np.size(Y):
        raise ValueError("The number of points cannot be told from an empty Y.")
    return points_in_condensed(np.size(Y), "Y")
