"""The distance between two vectors, as `cdist` gives it up to rounding. `w` weights each feature."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastml._core.data.scaling import difference
from fastml._core.data.validation import Array, as_array
from fastml._core.geometry.metric import Metric, bind
from fastml._kernels.distance.pairwise import paired_distances
from fastml._kernels.distance.tile import PointTile
from fastml._kernels.distance.two_vectors import vector_distance
from fastml.distance._glossary import documented


def _paired(metric: Metric, U: Array, V: Array) -> Array:
    return paired_distances(PointTile(metric.formula, metric.rows(U, "u"), metric.rows(V, "v")))


def _between(name: str, u: ArrayLike, v: ArrayLike, w: ArrayLike | None = None, **arguments: Any) -> float:
    x, y = as_array(u, "u"), as_array(v, "v")
    if x.ndim != 1 or x.shape != y.shape:
        raise ValueError(f"u and v must be 1-D vectors of one length; got shapes {x.shape} and {y.shape}.")
    if w is not None:
        arguments["w"] = w
    U, V = x[None], y[None]
    metric = bind(name, arguments, U, V)
    if w is None and (metric.prepare is None or name == "correlation"):  # which prepares only huge integers
        distance = vector_distance(metric.formula, metric.form, x, y)
        if not math.isnan(distance):
            return np.float64(distance)
    return _paired(metric, U, V)[0]


def _by_quadratic_form(name: str, u: ArrayLike, v: ArrayLike, argument: str, given: ArrayLike) -> float:
    """sqrt(g' M g) for g = u - v, where M is VI or else 1 / V. One pair does not repay a factor of M.

    Whatever is wrong, out of range or 0 goes the general way.
    """
    x, y, M = as_array(u, "u"), as_array(v, "v"), as_array(given, argument)
    if x.ndim == 1 and x.size and x.shape == y.shape and M.shape == x.shape * (2 if argument == "VI" else 1):
        with np.errstate(all="ignore"):
            gaps = difference(x, y)
            square = gaps @ (M @ gaps if M.ndim == 2 else gaps / M)
        positive = M if M.ndim == 1 else M.diagonal()
        if 1e-200 < square < 1e200 and 0 < positive.min() <= positive.max() < math.inf:
            return np.float64(math.sqrt(square))
    return _between(name, x, y, None, **{argument: M})


def _as_numbers(u: ArrayLike, v: ArrayLike) -> tuple[ArrayLike, ArrayLike]:
    """Vectors of text as numbers that are equal in the same places."""
    x, y = np.asarray(u), np.asarray(v)
    if x.dtype.kind in "OSUT" and x.shape == y.shape and all(isinstance(item, (str, bytes)) for item in x.flat):
        return x != y, np.zeros(x.shape, bool)
    return u, v


@documented
def braycurtis(u: ArrayLike, v: ArrayLike, w: ArrayLike | None = None) -> float:
    """The Bray-Curtis distance, ``sum(|u - v|) / sum(|u + v|)``.

    Parameters
    ----------
    {u, v, w}

    Returns
    -------
    {distance}

    Examples
    --------
    >>> from fastml.distance import braycurtis
    >>> print(round(braycurtis([1, 2], [4, 6]), 3))
    0.538
    """
    return _between("braycurtis", u, v, w)


@documented
def canberra(u: ArrayLike, v: ArrayLike, w: ArrayLike | None = None) -> float:
    """The Canberra distance, ``sum(|u - v| / (|u| + |v|))``, where 0 / 0 counts as 0.

    Parameters
    ----------
    {u, v, w}

    Returns
    -------
    {distance}

    Examples
    --------
    >>> from fastml.distance import canberra
    >>> print(round(canberra([1, 2], [4, 6]), 3))
    1.1
    """
    return _between("canberra", u, v, w)


@documented
def chebyshev(u: ArrayLike, v: ArrayLike, w: ArrayLike | None = None) -> float:
    """The largest difference, ``max(|u - v|)``, over the features whose weight is not 0.

    Parameters
    ----------
    {u, v, w}

    Returns
    -------
    {distance}

    Examples
    --------
    >>> from fastml.distance import chebyshev
    >>> print(round(chebyshev([1, 2], [4, 6]), 3))
    4.0
    """
    return _between("chebyshev", u, v, w)


@documented
def cityblock(u: ArrayLike, v: ArrayLike, w: ArrayLike | None = None) -> float:
    """The Manhattan distance, ``sum(|u - v|)``.

    Parameters
    ----------
    {u, v, w}

    Returns
    -------
    {distance}

    Examples
    --------
    >>> from fastml.distance import cityblock
    >>> print(round(cityblock([1, 2], [4, 6]), 3))
    7.0
    """
    return _between("cityblock", u, v, w)


@documented
def correlation(u: ArrayLike, v: ArrayLike, w: ArrayLike | None = None, centered: bool = True) -> float:
    """One minus Pearson's correlation. It is NaN if either vector is constant.

    Parameters
    ----------
    {u, v, w}
    centered : bool, default=True
        Whether to take each vector's mean from it first. If false, this is the cosine distance.

    Returns
    -------
    {distance}

    Examples
    --------
    >>> from fastml.distance import correlation
    >>> print(round(correlation([1, 2, 3], [1, 3, 2]), 3))
    0.5
    """
    return _between("correlation" if centered else "cosine", u, v, w)


@documented
def cosine(u: ArrayLike, v: ArrayLike, w: ArrayLike | None = None) -> float:
    """One minus the cosine of the angle between two vectors. It is NaN if either is zero.

    Parameters
    ----------
    {u, v, w}

    Returns
    -------
    {distance}

    Examples
    --------
    >>> from fastml.distance import cosine
    >>> print(round(cosine([1, 0], [3, 4]), 3))
    0.4
    """
    return _between("cosine", u, v, w)


@documented
def dice(u: ArrayLike, v: ArrayLike, w: ArrayLike | None = None) -> float:
    """The Dice dissimilarity of two boolean vectors, ``differ / (2 * both + differ)``.

    Any nonzero value is true. The formula counts the features that differ, and those that are true in both.

    Parameters
    ----------
    {u, v, w}

    Returns
    -------
    {distance}

    Examples
    --------
    >>> from fastml.distance import dice
    >>> print(round(dice([1, 1, 0, 0, 1], [1, 0, 1, 0, 1]), 3))
    0.333
    """
    return _between("dice", u, v, w)


@documented
def discrete(u: ArrayLike, v: ArrayLike) -> float:
    """0 if two vectors are equal, and otherwise 1. They may hold text.

    Parameters
    ----------
    {u, v}

    Returns
    -------
    {distance}

    Examples
    --------
    >>> from fastml.distance import discrete
    >>> print(round(discrete([1, 2], [4, 6]), 3))
    1.0
    """
    return _between("discrete", *_as_numbers(u, v))


@documented
def euclidean(u: ArrayLike, v: ArrayLike, w: ArrayLike | None = None) -> float:
    """The length of the straight line, ``sqrt(sum((u - v)**2))``.

    Parameters
    ----------
    {u, v, w}

    Returns
    -------
    {distance}

    Examples
    --------
    >>> from fastml.distance import euclidean
    >>> print(round(euclidean([1, 2], [4, 6]), 3))
    5.0
    """
    return _between("euclidean", u, v, w)


@documented
def hamming(u: ArrayLike, v: ArrayLike, w: ArrayLike | None = None) -> float:
    """The share of the features that differ. The vectors may hold text.

    Parameters
    ----------
    {u, v, w}

    Returns
    -------
    {distance}

    Examples
    --------
    >>> from fastml.distance import hamming
    >>> print(round(hamming(list("cart"), list("card")), 3))
    0.25
    """
    return _between("hamming", *_as_numbers(u, v), w)


@documented
def haversine(u: ArrayLike, v: ArrayLike) -> float:
    """The angle between two places on a sphere, in radians. Times the sphere's radius, it is their distance.

    Parameters
    ----------
    u, v : array-like of shape (2,)
        Each place's latitude and longitude, in radians.

    Returns
    -------
    {distance}

    Examples
    --------
    >>> from fastml.distance import haversine
    >>> print(round(haversine([0, 0], [0, 1.5]), 3))
    1.5
    """
    return _between("haversine", u, v)


@documented
def holmes(u: ArrayLike, v: ArrayLike, w: ArrayLike | None = None) -> float:
    """The sum of the squared differences, with an importance for each feature: ``sum(w * (u - v)**2)``.

    It breaks the triangle inequality.

    Parameters
    ----------
    {u, v, w}

    Returns
    -------
    {distance}

    Examples
    --------
    >>> from fastml.distance import holmes
    >>> print(round(holmes([1, 2], [4, 6], w=[2, 0.5]), 3))
    26.0
    """
    return _between("holmes", u, v, w)


@documented
def jaccard(u: ArrayLike, v: ArrayLike, w: ArrayLike | None = None) -> float:
    """Of the features that are true in either of two boolean vectors, the share that is not true in both.

    Any nonzero value is true. Two vectors with no true feature are at distance 0.

    Parameters
    ----------
    {u, v, w}

    Returns
    -------
    {distance}

    Examples
    --------
    >>> from fastml.distance import jaccard
    >>> print(round(jaccard([1, 1, 0, 0, 1], [1, 0, 1, 0, 1]), 3))
    0.5
    """
    return _between("jaccard", u, v, w)


def jensenshannon(
    p: ArrayLike, q: ArrayLike, base: float | None = None, *, axis: int = 0, keepdims: bool = False
) -> Any:
    """The square root of the Jensen-Shannon divergence between two distributions.

    Parameters
    ----------
    p, q : array-like
        The distributions, of values of 0 or more. Each is scaled to sum to 1.
    base : float, default=None
        The base of the logarithm. None is e; with 2, the distance is at most 1.
    axis : int, default=0
        The axis along which each distribution lies.
    keepdims : bool, default=False
        Whether the result keeps that axis, with length 1.

    Returns
    -------
    distance : float or ndarray

    Examples
    --------
    >>> from fastml.distance import jensenshannon
    >>> print(round(jensenshannon([1, 0], [1, 1], base=2), 3))
    0.558
    """
    P, Q = as_array(p, "p"), as_array(q, "q")
    arguments = {} if base is None else {"base": base}
    if P.ndim == 1 and P.shape == Q.shape and axis in (0, -1) and not keepdims:
        return _between("jensenshannon", P, Q, None, **arguments)
    P, Q = (np.moveaxis(array, axis, -1) for array in np.broadcast_arrays(P, Q))
    U, V = (np.array(array.reshape(-1, array.shape[-1]), order="C") for array in (P, Q))
    distances = _paired(bind("jensenshannon", arguments, U, V), U, V).reshape(P.shape[:-1])
    return np.expand_dims(distances, axis) if keepdims else distances[()]


@documented
def mahalanobis(u: ArrayLike, v: ArrayLike, VI: ArrayLike) -> float:
    """The Mahalanobis distance, ``sqrt((u - v) @ VI @ (u - v))``.

    Parameters
    ----------
    {u, v}
    VI : array-like of shape (n_features, n_features)
        The inverse of the features' covariance matrix.

    Returns
    -------
    {distance}

    Examples
    --------
    >>> from fastml.distance import mahalanobis
    >>> print(round(mahalanobis([1, 2], [4, 6], [[1, 0], [0, 0.25]]), 3))
    3.606
    """
    return _by_quadratic_form("mahalanobis", u, v, "VI", VI)


@documented
def minkowski(u: ArrayLike, v: ArrayLike, p: float = 2, w: ArrayLike | None = None) -> float:
    """The Minkowski distance, ``sum(|u - v|**p) ** (1 / p)``.

    Parameters
    ----------
    {u, v}
    p : float, default=2
        The power: any number above 0, or infinity. Below 1, the triangle inequality fails.
    {w}

    Returns
    -------
    {distance}

    Examples
    --------
    >>> from fastml.distance import minkowski
    >>> print(round(minkowski([1, 2], [4, 6], p=3), 3))
    4.498
    """
    return _between("minkowski", u, v, w, p=p)


@documented
def rogerstanimoto(u: ArrayLike, v: ArrayLike, w: ArrayLike | None = None) -> float:
    """The Rogers-Tanimoto dissimilarity of two boolean vectors, ``2 * differ / (n_features + differ)``.

    Any nonzero value is true. The formula counts the features that differ.

    Parameters
    ----------
    {u, v, w}

    Returns
    -------
    {distance}

    Examples
    --------
    >>> from fastml.distance import rogerstanimoto
    >>> print(round(rogerstanimoto([1, 1, 0, 0, 1], [1, 0, 1, 0, 1]), 3))
    0.571
    """
    return _between("rogerstanimoto", u, v, w)


@documented
def russellrao(u: ArrayLike, v: ArrayLike, w: ArrayLike | None = None) -> float:
    """The share of the features that are not true in both of two boolean vectors.

    Any nonzero value is true. It need not be 0 from a vector to itself.

    Parameters
    ----------
    {u, v, w}

    Returns
    -------
    {distance}

    Examples
    --------
    >>> from fastml.distance import russellrao
    >>> print(round(russellrao([1, 1, 0, 0, 1], [1, 0, 1, 0, 1]), 3))
    0.6
    """
    return _between("russellrao", u, v, w)


@documented
def seuclidean(u: ArrayLike, v: ArrayLike, V: ArrayLike) -> float:
    """The standardised Euclidean distance, ``sqrt(sum((u - v)**2 / V))``.

    Parameters
    ----------
    {u, v}
    V : array-like of shape (n_features,)
        Each feature's variance, which must be above 0.

    Returns
    -------
    {distance}

    Examples
    --------
    >>> from fastml.distance import seuclidean
    >>> print(round(seuclidean([1, 2], [4, 6], [1, 4]), 3))
    3.606
    """
    return _by_quadratic_form("seuclidean", u, v, "V", V)


@documented
def sokalsneath(u: ArrayLike, v: ArrayLike, w: ArrayLike | None = None) -> float:
    """The Sokal-Sneath dissimilarity of two boolean vectors, ``2 * differ / (both + 2 * differ)``.

    Any nonzero value is true. The formula counts the features that differ, and those that are true in both.

    Parameters
    ----------
    {u, v, w}

    Returns
    -------
    {distance}

    Examples
    --------
    >>> from fastml.distance import sokalsneath
    >>> print(round(sokalsneath([1, 1, 0, 0, 1], [1, 0, 1, 0, 1]), 3))
    0.667
    """
    return _between("sokalsneath", u, v, w)


@documented
def sqeuclidean(u: ArrayLike, v: ArrayLike, w: ArrayLike | None = None) -> float:
    """The squared Euclidean distance, ``sum((u - v)**2)``.

    Parameters
    ----------
    {u, v, w}

    Returns
    -------
    {distance}

    Examples
    --------
    >>> from fastml.distance import sqeuclidean
    >>> print(round(sqeuclidean([1, 2], [4, 6]), 3))
    25.0
    """
    return _between("sqeuclidean", u, v, w)


@documented
def yule(u: ArrayLike, v: ArrayLike, w: ArrayLike | None = None) -> float:
    """The Yule dissimilarity of two boolean vectors, ``2 * a * b / (both * neither + a * b)``.

    Any nonzero value is true. The formula counts the features that are true in u alone (a), in v alone (b), in both and
    in neither.

    Parameters
    ----------
    {u, v, w}

    Returns
    -------
    {distance}

    Examples
    --------
    >>> from fastml.distance import yule
    >>> print(round(yule([1, 1, 0, 0, 1], [1, 0, 1, 0, 1]), 3))
    0.667
    """
    return _between("yule", u, v, w)
