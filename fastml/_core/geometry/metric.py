"""The metrics by name: how each prepares a row, and what the tile then sums.

A new metric is a line in `_METRICS`, a function in `fastml.distance` and a row in docs/distances.md. If it can be
undefined, it also has a line in `_UNDEFINED_ON`, and if it divides by a sum that could overflow, one in `_RATIOS`.
For a new kind of sum, see `_kernels/distance/metric_kernel.pyx`.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, cast

import numpy as np

from fastml._core.data.scaling import difference
from fastml._core.data.sparse import Csr, Matrix
from fastml._core.data.validation import (
    Array,
    as_real,
    as_weights,
    first_place,
    refuse_not_finite,
    require_finite,
)
from fastml._core.geometry.covariance import centre_samples, precision_root, rough_middle
from fastml._kernels.arrays.bit_packing import packed_rows
from fastml._kernels.arrays.rows import Form, Rows
from fastml._kernels.arrays.sparse_rows import SparseRows
from fastml._kernels.distance.metric_kernel import Finish, Formula, Step
from fastml._kernels.distance.pairwise import Layout, store_distances
from fastml._kernels.distance.tile import PointTile

Prepare = Callable[[Array, str], Array]

INNER_PRODUCT = "inner_product"  # not a distance, and so only for searches
_RATIOS = ("braycurtis", "canberra", "correlation")
_GREATEST_SUMMED = 1e300  # beyond it, the sums in a ratio could overflow though the ratio does not


@dataclass(frozen=True, slots=True)
class Metric:
    """A metric with its arguments bound."""

    name: str
    formula: Formula
    form: Form = Form.PLAIN
    root_weights: Array | None = None
    columns: Array | None = None  # those with a nonzero weight, if not all
    prepare: Prepare | None = None  # makes a transformed copy

    def rows(self, X: Matrix, name: str) -> Rows:
        """The matrix as the tile reads it."""
        if isinstance(X, Csr):
            return SparseRows(X.data, X.indices, X.indptr, X.shape[1], self.form)
        if self.columns is not None:
            X = X.take(self.columns, axis=1)
        if not X.shape[1] and self.form != Form.PLAIN:  # with no features, a row has no direction
            X = np.zeros((len(X), 1))
        rows = Rows(X if self.prepare is None else self.prepare(X, name), self.form, self.root_weights)
        return rows if rows.greatest <= _GREATEST_SUMMED else self._in_range(rows, name)

    def _in_range(self, rows: Rows, name: str) -> Rows:
        """Refuse huge finite values, if the metric is a ratio of sums."""
        metric = self.name.removesuffix(" or 0")
        if metric in _RATIOS:
            sizes = np.abs(rows.array, dtype=np.float64)
            huge = (sizes > _GREATEST_SUMMED) & (sizes < math.inf)
            if huge.any():
                raise ValueError(f"{metric} takes values up to 1e300, and {name} has more at {first_place(huge)}.")
        return rows

    def finite_rows(self, X: Matrix, name: str) -> Rows:
        """`rows` of a matrix that must be finite. If it is read as it is, the scan for its range shows that."""
        if isinstance(X, Csr):
            return self.rows(X, name)
        if self.prepare is not None or self.columns is not None:
            require_finite(X, name)
            return self.rows(X, name)
        rows = Rows(X, self.form, self.root_weights)
        if rows.greatest <= _GREATEST_SUMMED:
            return rows
        if not rows.greatest < math.inf:
            refuse_not_finite(X, name)
        return self._in_range(rows, name)

    def rankable_rows(self, X: Matrix, name: str, others: Matrix | None = None) -> Rows:
        """Finite rows, for work that compares their distances to each other or to `others`: none is undefined."""
        rows = self.finite_rows(X, name)
        if self.name in _SHARES_OF_WEIGHT and self.columns is not None and not len(self.columns):
            raise ValueError(f"The {self.name} distance is undefined when every weight in w is 0.")
        if self.name == "mahalanobis" and not rows.greatest < math.inf:
            row = np.isfinite(rows.array).all(axis=1).argmin()
            raise ValueError(f"The mahalanobis distance overflows for row {row} of {name}.")
        if self.name in _UNDEFINED_ON:
            cause, find = _UNDEFINED_ON[self.name]
            bad = find(self._weighted_part(X))
            if cause is _TWO_ZEROS and bad.any():  # a row of zeros is harmless until it meets another
                if others is None:
                    bad[bad.argmax()] = False
                else:
                    bad &= find(self._weighted_part(others)).any()
            if bad.any():
                raise ValueError(f"The {self.name} distance is undefined for row {bad.argmax()} of {name}: {cause}.")
        return rows

    def _weighted_part(self, X: Any) -> Any:
        return X if self.columns is None else X[:, self.columns]


def _zero(X: Matrix) -> Array:
    return np.diff(X.indptr) == 0 if isinstance(X, Csr) else ~np.any(X, axis=1)


_SHARES_OF_WEIGHT = ("hamming", "rogerstanimoto", "russellrao")
_TWO_ZEROS = "it is all zeros, and so is another point"
# name: (the cause, which rows have it)
_UNDEFINED_ON: dict[str, tuple[str, Callable[[Array], Array]]] = {
    "cosine": ("it is all zeros", _zero),
    "correlation": ("it is constant", lambda X: (X[:, :1] == X).all(axis=1)),
    "jensenshannon": ("it is all zeros or has a negative value", lambda X: _zero(X) | (X < 0).any(axis=1)),
    **dict.fromkeys(("braycurtis", "dice", "sokalsneath"), (_TWO_ZEROS, _zero)),
}


@dataclass(slots=True)
class _Request:
    """What every builder of a metric is given."""

    name: str
    samples: tuple[Array, ...]  # the points that defaults are estimated from
    weights: Array | None  # all positive
    columns: Array | None

    @property
    def total(self) -> float:
        """The number, or total weight, of the features."""
        if self.weights is not None:
            return float(self.weights.sum())
        return self.samples[0].shape[1] if self.columns is None else len(self.columns)

    def metric(self, step: Step, finish: Finish = Finish.SAME, **details: Any) -> Metric:
        formula = Formula(step, finish, weights=self.weights, total=self.total, **details)
        return Metric(self.name, formula, columns=self.columns)


def _minkowski(request: _Request, p: Any = 2) -> Metric:
    if not as_real(p, "p") > 0:
        raise ValueError(f"p must be greater than 0; got {p}.")
    if p == 1:
        return request.metric(Step.ABSOLUTE)
    if p == math.inf:
        return request.metric(Step.LARGEST)
    scales = None if request.weights is None else request.weights ** (1 / p)
    if p == 2:
        return request.metric(Step.SQUARE, Finish.ROOT, scales=scales)
    return request.metric(Step.POWER, scales=scales, p=p)


def _angle(request: _Request, form: Form, undefined: float = math.nan) -> Metric:
    # 1 - cos is half the squared distance between the unit vectors, which does not cancel at small angles.
    roots = None if request.weights is None else np.sqrt(request.weights)
    formula = Formula(Step.SQUARE, Finish.HALF, undefined=undefined)
    prepare = _without_shift if form == Form.CENTRED_UNIT else None
    return Metric(request.name, formula, form, roots, request.columns, prepare)


def _correlation(request: _Request, centered: bool = True) -> Metric:
    return _angle(request, Form.CENTRED_UNIT if centered else Form.UNIT)


def _without_shift(X: Array, name: str) -> Array:
    """64-bit integers less each row's first, taken before they are rounded."""
    return difference(X, X[:, :1]) if X.dtype.kind != "f" and X.itemsize == 8 else X


def _boolean(request: _Request, step: Step) -> Metric:
    weights = request.weights

    def pack(X: Array, name: str) -> Array:
        present = X if X.dtype == bool else X != 0
        if weights is None:
            words = packed_rows(present)
        else:  # summed in order, as the tile sums, so that a row has nothing that it lacks itself
            words = np.column_stack([present, np.cumsum(present * weights, axis=1)[:, -1]])
        if X.dtype.kind == "f":
            words[np.isnan(X).any(axis=1), -1] = np.nan
        return words

    total = request.total if weights is None else float(np.cumsum(weights)[-1])
    return Metric(request.name, Formula(step, weights=weights, total=total), columns=request.columns, prepare=pack)


def _seuclidean(request: _Request, V: Any = None) -> Metric:
    d = request.samples[0].shape[1]
    spreads = centre_samples(request.samples, request.name).spreads if V is None else np.sqrt(as_weights(V, "V", d))
    if np.count_nonzero(spreads) < len(spreads):
        raise ValueError(f"seuclidean divides by each feature's variance, and V is 0 at {first_place(spreads == 0)}.")
    with np.errstate(over="ignore"):  # the tile turns to the scales when the weights are out of range
        formula = Formula(Step.SQUARE, Finish.ROOT, weights=spreads**-2.0, scales=1 / spreads)
    return Metric(request.name, formula)


def _mahalanobis(request: _Request, VI: Any = None, V: Any = None) -> Metric:
    """Euclidean distance after multiplying by a root of VI, the inverse of the covariance V."""
    reference = request.samples[-1]
    axes = Rows(np.ascontiguousarray(precision_root(request.samples, VI, V)))
    middle = rough_middle(reference)  # taken off first, so that a shift of the data costs no accuracy

    def whiten(X: Array, name: str) -> Array:
        whitened = np.empty(X.shape)
        store_distances(PointTile(PRODUCT, Rows(difference(X, middle)), axes), whitened, Layout.MATRIX)
        return whitened

    return Metric(request.name, EUCLIDEAN.formula, prepare=whiten)


def _on_sphere(X: Array, name: str) -> Array:
    """Places as unit vectors, whose chord gives their angle."""
    if X.shape[1] != 2:
        raise ValueError(f"haversine takes 2 columns, latitude and longitude; {name} has {X.shape[1]}.")
    X = X.astype(np.float64, copy=False)
    outside = np.abs(X) > np.array([np.pi / 2, 2 * np.pi]) * (1 + 1e-6)
    if outside.any():
        raise ValueError(
            f"haversine takes (latitude, longitude) in radians, but {name} holds {X[outside][0]:g} at "
            f"{first_place(outside)}. If these are degrees, use numpy.radians({name})."
        )
    latitude, longitude = X.T
    ring = np.cos(latitude)
    return np.column_stack([ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)])


def _jensenshannon(request: _Request, base: Any = None) -> Metric:
    if base is not None and not as_real(base, "base") > 1:
        raise ValueError(f"base must be greater than 1; got {base}.")
    total = 1.0 if base is None else math.log(base)
    return Metric(request.name, Formula(Step.JENSEN_SHANNON, Finish.ROOT, total=total), Form.SHARES)


# name: (the arguments that it takes, how it is built)
_METRICS: dict[str, tuple[tuple[str, ...], Callable[..., Metric]]] = {
    "braycurtis": (("w",), lambda request: request.metric(Step.BRAY_CURTIS)),
    "canberra": (("w",), lambda request: request.metric(Step.CANBERRA)),
    "chebyshev": (("w",), lambda request: _minkowski(request, math.inf)),
    "cityblock": (("w",), lambda request: _minkowski(request, 1)),
    "correlation": (("w", "centered"), _correlation),
    "cosine": (("w",), lambda request: _angle(request, Form.UNIT)),
    "dice": (("w",), lambda request: _boolean(request, Step.DICE)),
    "discrete": ((), lambda request: request.metric(Step.ANY_UNEQUAL)),
    "euclidean": (("w",), _minkowski),
    "hamming": (("w",), lambda request: request.metric(Step.UNEQUAL)),
    "haversine": ((), lambda request: Metric("haversine", Formula(Step.SQUARE, Finish.ARC), prepare=_on_sphere)),
    "holmes": (("w",), lambda request: request.metric(Step.SQUARE)),
    "jaccard": (("w",), lambda request: _boolean(request, Step.JACCARD)),
    "jensenshannon": (("base",), _jensenshannon),
    "mahalanobis": (("VI", "V"), _mahalanobis),
    "minkowski": (("p", "w"), _minkowski),
    "rogerstanimoto": (("w",), lambda request: _boolean(request, Step.ROGERS_TANIMOTO)),
    "russellrao": (("w",), lambda request: _boolean(request, Step.RUSSELL_RAO)),
    "seuclidean": (("V",), _seuclidean),
    "sokalsneath": (("w",), lambda request: _boolean(request, Step.SOKAL_SNEATH)),
    "sqeuclidean": (("w",), lambda request: request.metric(Step.SQUARE)),
    "yule": (("w",), lambda request: _boolean(request, Step.YULE)),
}
NAMES = tuple(_METRICS)

_ALIASES = {
    alias: name
    for name, aliases in {
        "chebyshev": "chebychev cheby cheb ch infinity",
        "cityblock": "manhattan l1 cblock cb c",
        "correlation": "co",
        "cosine": "cos",
        "euclidean": "l2 euclid eu e",
        "hamming": "matching hamm ha h",
        INNER_PRODUCT: "ip dot",
        "jaccard": "jacc ja j",
        "jensenshannon": "js",
        "mahalanobis": "mahal mah",
        "minkowski": "pnorm mi m p",
        "seuclidean": "se s",
        "sqeuclidean": "sqeuclid sqe",
    }.items()
    for alias in aliases.split()
}


def canonical_name(metric: Any) -> str:
    """The metric's name in the table."""
    if not isinstance(metric, str):
        raise TypeError(f"metric must be a name or a function; got {metric!r}.")
    name = _ALIASES.get(metric.lower(), metric.lower())
    if name not in _METRICS and name != INNER_PRODUCT:
        raise ValueError(
            f"Unknown metric {metric!r}. The metrics are {', '.join(NAMES)}, and for neighbours {INNER_PRODUCT}."
        )
    return name


def is_inner_product(metric: Any) -> bool:
    return isinstance(metric, str) and _ALIASES.get(metric.lower(), metric.lower()) == INNER_PRODUCT


def require_distance(metric: Any) -> None:
    if is_inner_product(metric):
        raise ValueError(
            f"metric={metric!r} is not a distance, so only fastml.neighbors takes it. For the products themselves use "
            "metrics.pairwise.linear_kernel, and for a distance between directions use metric='cosine'."
        )


def sparse_name(metric: Any, arguments: Mapping[str, Any]) -> str:
    """The metric's name without arguments, if it is one that sparse rows can be measured by."""
    name = "" if callable(metric) or metric == "precomputed" else canonical_name(metric)
    given = {key: value for key, value in arguments.items() if value is not None}
    if name == "minkowski":
        name = {1: "cityblock", 2: "euclidean"}.get(given.pop("p", 2), name)
    if given or name not in ("cityblock", "cosine", "euclidean", "sqeuclidean", INNER_PRODUCT):
        raise TypeError(
            f"sparse input needs the unweighted euclidean, cityblock or cosine metric; got {metric!r}. Choose one of "
            "those, or pass X.toarray()."
        )
    return name


def bind(
    metric: Any, arguments: Mapping[str, Any], X: Matrix | None = None, Y: Matrix | None = None, zero_rows: bool = False
) -> Metric:
    """The named metric for matrices like X and Y, which also give the defaults of V and VI.

    With `zero_rows`, the cosine distance to a zero row is 1, as in scikit-learn, and not undefined.
    """
    if type(X) is Csr or type(Y) is Csr:
        metric, arguments = sparse_name(metric, arguments), {}
    d = 1 if X is None else X.shape[1]
    if not arguments and isinstance(metric, str) and (plain := _without_arguments(metric, d, zero_rows)):
        return plain
    samples = (X,) if Y is None else (X, Y)
    return _build(canonical_name(metric), arguments, cast(tuple[Array, ...], samples), zero_rows)


@lru_cache(256)
def _without_arguments(metric: str, d: int, zero_rows: bool) -> Metric | None:
    """None for a metric that estimates its arguments from the data."""
    name = canonical_name(metric)
    return None if name in ("mahalanobis", "seuclidean") else _build(name, {}, (np.empty((0, d)),), zero_rows)


def _read(name: str, arguments: Mapping[str, Any], samples: tuple[Array, ...]) -> tuple[_Request, dict[str, Any]]:
    """The request, and the arguments besides the weights."""
    require_distance(name)
    given = {key: value for key, value in arguments.items() if value is not None}
    for key in given:
        if key not in _METRICS[name][0]:
            raise TypeError(f"The metric {name!r} does not take the argument {key!r}.")
    weights, columns = None, None
    if "w" in given:
        weights = as_weights(given.pop("w"), "w", samples[0].shape[1]).copy()
        if not weights.all():
            columns = weights.nonzero()[0]
            weights = weights[columns] if len(columns) else None
    return _Request(name, samples, weights, columns), given


def _build(name: str, arguments: Mapping[str, Any], samples: tuple[Array, ...], zero_rows: bool) -> Metric:
    request, given = _read(name, arguments, samples)
    if zero_rows and name == "cosine":
        return _angle(replace(request, name="cosine or 1"), Form.UNIT, undefined=2.0)  # a key, which is halved
    return _METRICS[name][1](request, **given)


def bind_search(metric: Any, arguments: Mapping[str, Any], points: Matrix) -> Metric:
    """The named metric as scikit-learn's searches mean it. Their Bray-Curtis divides by sum (|x| + |y|)."""
    if isinstance(points, np.ndarray) and canonical_name(metric) == "braycurtis":
        request = _read("braycurtis", arguments, (points,))[0]
        return replace(request, name="braycurtis or 0").metric(Step.BRAY_CURTIS_OF_SIZES)
    return bind(metric, arguments, points, zero_rows=True)


def bind_product(arguments: Mapping[str, Any]) -> Metric:
    """The inner product. A search finds the least keys, so for the greatest products the queries must be negated."""
    if given := [key for key, value in arguments.items() if value is not None]:
        raise TypeError(f"The metric {INNER_PRODUCT!r} does not take the argument {given[0]!r}.")
    return Metric(INNER_PRODUCT, PRODUCT)


def bind_pair(metric: Any, arguments: Mapping[str, Any], X: Matrix, Y: Matrix, *, zero_rows: bool = False) -> Metric:
    """The metric for these two matrices and no others, which may be one and the same."""
    if metric == "hamming" and not arguments and isinstance(X, np.ndarray) and X.dtype == Y.dtype == bool:
        return _boolean(_Request("hamming", (X,), None, None), Step.MATCHING)
    return bind(metric, arguments, X, None if Y is X else Y, zero_rows)


EUCLIDEAN = bind("euclidean", {})
SQUARED_EUCLIDEAN = bind("sqeuclidean", {})
PRODUCT = Formula(Step.PRODUCT)
