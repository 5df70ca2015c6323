"""The distance between two vectors, as `cdist` gives it up to rounding. `w` weights each feature."""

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
            return np.sqrt(square)
    return _between(name, x, y, None, **{argument: M})


def _as_numbers(u: ArrayLike, v: ArrayLike) -> tuple[ArrayLike, ArrayLike]:
    """Vectors of text as numbers that are equal in the same places."""
    x, y = np.asarray(u), np.asarray(v)
    if x.dtype.kind in "OSUT" and x.shape == y.shape and all(isinstance(item, (str, bytes)) for item in x.flat):
        return x != y, np.zeros(x.shape, bool)
    return u, v


def braycurtis(u: ArrayLike, v: ArrayLike, w: ArrayLike | None = None) -> float:
    """sum |u - v| / sum |u + v|."""
    return _between("braycurtis", u, v, w)


def canberra(u: ArrayLike, v: ArrayLike, w: ArrayLike | None = None) -> float:
    """sum |u - v| / (|u| + |v|), where 0 / 0 counts as 0."""
    return _between("canberra", u, v, w)


def chebyshev(u: ArrayLike, v: ArrayLike, w: ArrayLike | None = None) -> float:
    """max |u - v|, over the features whose weight is not 0."""
    return _between("chebyshev", u, v, w)


def cityblock(u: ArrayLike, v: ArrayLike, w: ArrayLike | None = None) -> float:
    """sum |u - v|."""
    return _between("cityblock", u, v, w)


def correlation(u: ArrayLike, v: ArrayLike, w: ArrayLike | None = None, centered: bool = True) -> float:
    """1 - Pearson's correlation; NaN if either vector is constant. Uncentred, it is the cosine distance."""
    return _between("correlation" if centered else "cosine", u, v, w)


def cosine(u: ArrayLike, v: ArrayLike, w: ArrayLike | None = None) -> float:
    """1 - the cosine of the angle between the vectors; NaN if either is zero."""
    return _between("cosine", u, v, w)


def dice(u: ArrayLike, v: ArrayLike, w: ArrayLike | None = None) -> float:
    """The Dice dissimilarity of two boolean vectors. Any nonzero value counts as true."""
    return _between("dice", u, v, w)


def discrete(u: ArrayLike, v: ArrayLike) -> float:
    """0 if the vectors are equal, and else 1."""
    return _between("discrete", *_as_numbers(u, v))


def euclidean(u: ArrayLike, v: ArrayLike, w: ArrayLike | None = None) -> float:
    """sqrt(sum (u - v)²)."""
    return _between("euclidean", u, v, w)


def hamming(u: ArrayLike, v: ArrayLike, w: ArrayLike | None = None) -> float:
    """The share of the features that differ. The vectors may hold text."""
    return _between("hamming", *_as_numbers(u, v), w)


def haversine(u: ArrayLike, v: ArrayLike) -> float:
    """The angle between two places on a sphere, each (latitude, longitude). All are in radians."""
    return _between("haversine", u, v)


def holmes(u: ArrayLike, v: ArrayLike, w: ArrayLike | None = None) -> float:
    """sum w (u - v)², with an importance weight for each feature. It is not a true metric."""
    return _between("holmes", u, v, w)


def jaccard(u: ArrayLike, v: ArrayLike, w: ArrayLike | None = None) -> float:
    """The share of the features true in either vector that are not true in both."""
    return _between("jaccard", u, v, w)


def jensenshannon(
    p: ArrayLike, q: ArrayLike, base: float | None = None, *, axis: int = 0, keepdims: bool = False
) -> Any:
    """The root of the Jensen-Shannon divergence between distributions along `axis`, each scaled to sum to 1."""
    P, Q = as_array(p, "p"), as_array(q, "q")
    arguments = {} if base is None else {"base": base}
    if P.ndim == 1 and P.shape == Q.shape and axis in (0, -1) and not keepdims:
        return _between("jensenshannon", P, Q, None, **arguments)
    P, Q = (np.moveaxis(array, axis, -1) for array in np.broadcast_arrays(P, Q))
    U, V = (np.array(array.reshape(-1, array.shape[-1]), order="C") for array in (P, Q))
    distances = _paired(bind("jensenshannon", arguments, U, V), U, V).reshape(P.shape[:-1])
    return np.expand_dims(distances, axis) if keepdims else distances[()]


def mahalanobis(u: ArrayLike, v: ArrayLike, VI: ArrayLike) -> float:
    """sqrt((u - v) VI (u - v)ᵀ), where `VI` is the inverse of a covariance matrix."""
    return _by_quadratic_form("mahalanobis", u, v, "VI", VI)


def minkowski(u: ArrayLike, v: ArrayLike, p: float = 2, w: ArrayLike | None = None) -> float:
    """(sum |u - v|^p)^(1 / p), for any p > 0 or infinity."""
    return _between("minkowski", u, v, w, p=p)


def rogerstanimoto(u: ArrayLike, v: ArrayLike, w: ArrayLike | None = None) -> float:
    """The Rogers-Tanimoto dissimilarity of two boolean vectors."""
    return _between("rogerstanimoto", u, v, w)


def russellrao(u: ArrayLike, v: ArrayLike, w: ArrayLike | None = None) -> float:
    """The share of the features that are not true in both vectors."""
    return _between("russellrao", u, v, w)


def seuclidean(u: ArrayLike, v: ArrayLike, V: ArrayLike) -> float:
    """sqrt(sum (u - v)² / V), where `V` holds each feature's variance."""
    return _by_quadratic_form("seuclidean", u, v, "V", V)


def sokalsneath(u: ArrayLike, v: ArrayLike, w: ArrayLike | None = None) -> float:
    """The Sokal-Sneath dissimilarity of two boolean vectors."""
    return _between("sokalsneath", u, v, w)


def sqeuclidean(u: ArrayLike, v: ArrayLike, w: ArrayLike | None = None) -> float:
    """sum (u - v)²."""
    return _between("sqeuclidean", u, v, w)


def yule(u: ArrayLike, v: ArrayLike, w: ArrayLike | None = None) -> float:
    """The Yule dissimilarity of two boolean vectors."""
    return _between("yule", u, v, w)
