"""Standardisation of each feature to mean 0 and variance 1."""

from __future__ import annotations

from typing import Any, ClassVar, NamedTuple, NoReturn, Self

import numpy as np

from fastml._core.data.resolution import column_precisions, is_constant, measured_from, origin_of, rounding_band
from fastml._core.data.scaling import SAFE, units_of
from fastml._core.data.sparse import Matrix, is_sparse
from fastml._core.data.validation import Array, as_flag, as_matrix, fitted_array, refuse_not_finite
from fastml._core.docstrings import documented
from fastml._core.estimator import Transformer, as_sample_weight, public
from fastml._core.linalg.samples import FEW_ROWS, float_type, rough_mean
from fastml._core.storage import State, Upgrades
from fastml._kernels.linalg.moments import moments
from fastml._kernels.linalg.standardise import standardise
from fastml.preprocessing._sparse_scaling import read_sparse, scaled, sparse_moments


class ColumnMoments(NamedTuple):
    """Each column's total weight, mean and standard deviation, leaving out NaN."""

    weight: Array
    mean: Array
    deviation: Array

    def merge(self, other: ColumnMoments) -> ColumnMoments:
        """Those of both sets of rows together, with no square that could overflow.

        See Chan, Golub and LeVeque (1983), "Algorithms for computing the sample variance: analysis and
        recommendations".
        """
        weight = self.weight + other.weight
        with np.errstate(all="ignore"):
            own, share = self.weight / weight, other.weight / weight
            gap = other.mean - self.mean
            within = np.hypot(np.sqrt(own) * self.deviation, np.sqrt(share) * other.deviation)
            both = weight, self.mean + share * gap, np.hypot(within, np.sqrt(own * share) * gap)
        return ColumnMoments(*np.where(self.weight == 0, other, np.where(other.weight == 0, self, both)))


def _refuse_infinity(X: Array) -> NoReturn:
    refuse_not_finite(np.where(np.isnan(X), 0, X), "X")


def _standardise(X: Array, mean: Array, scale: Array, inverse: bool) -> Array:
    result, infinite = standardise(X, mean, scale, inverse)
    if infinite:
        _refuse_infinity(X)
    return result


def measure_columns(X: Array, weights: Array | None) -> ColumnMoments:
    """One pass, unless the magnitudes are extreme or a few rows gave a poor guess at the mean."""
    if weights is not None and not weights.all():
        if np.isinf(X).any():
            _refuse_infinity(X)
        X, weights = X[weights > 0], weights[weights > 0]
    heaviest = 1.0 if weights is None else float(units_of(weights.max()))
    weights = None if weights is None else weights / heaviest
    with np.errstate(all="ignore"):
        mean = rough_mean(X, weights)
        if not np.isfinite(mean).all():
            unknown = ~np.isfinite(mean)
            few = np.fmax.reduce(X[:: len(X) // FEW_ROWS + 1, unknown])
            mean[unknown] = np.where(np.isfinite(few), few, 0)
        for _ in range(3):
            weight, sums, squares, greatest = moments(X, mean, weights)
            if ((greatest >= SAFE) | ((greatest > 0) & (greatest <= 1 / SAFE))).any():
                if np.isinf(X).any():
                    _refuse_infinity(X)
                if ((units := units_of(np.fmax.reduce(np.abs(X), initial=0))) != 1).any():
                    weight, mean, deviation = measure_columns(X / units, weights)
                    return ColumnMoments(weight * heaviest, mean * units, deviation * units)
            offset = sums / weight
            mean_square = squares / weight
            variance = mean_square - offset * offset
            mean = mean + offset
            if not (variance < 0.01 * mean_square).any():  # or it has cancelled, and is measured again
                break
        return ColumnMoments(weight * heaviest, mean, np.sqrt(np.maximum(variance, 0)))


def _count(points: Matrix, weights: Array | None) -> int:
    return len(points) if weights is None else int(np.count_nonzero(weights))


def _taken_as_exact(state: State) -> State:
    """Format 1 has neither the type nor the number of its rows, so those of later rows decide what is rounding."""
    if "_columns_" not in state:
        return state
    return state | {"_origin_": None, "_precision_": 0.0, "_count_": 0, "_band_": np.zeros(state["n_features_in_"])}


@public
@documented
class StandardScaler(Transformer):
    """Subtracts each feature's mean and divides by its standard deviation, or by 1 if only rounding varies it.

    Centring turns such a feature's rounding into exactly 0. NaN is left out of the fit and passes through `transform`.

    Parameters
    ----------
    copy : bool, default=True
        It changes nothing, as X is never modified.
    with_mean : bool, default=True
        Whether to subtract the mean. Sparse X needs False, and then gives a sparse result.
    with_std : bool, default=True
        Whether to divide by the standard deviation.

    Attributes
    ----------
    mean_ : ndarray of shape (n_features,) or None
        Each feature's mean; None if neither `with_mean` nor `with_std` is set.
    var_ : ndarray of shape (n_features,) or None
        Each feature's variance; None without `with_std`.
    scale_ : ndarray of shape (n_features,) or None
        What each feature is divided by; None without `with_std`.
    n_samples_seen_ : float or ndarray of shape (n_features,)
        The total weight of the rows so far. If NaN makes that differ between features, there is one for each.
    {n_features_in_, feature_names_in_}

    Examples
    --------
    >>> from fastml.preprocessing import StandardScaler
    >>> StandardScaler().fit_transform([[1, 100], [3, 500]]).tolist()
    [[-1.0, -1.0], [1.0, 1.0]]
    """

    mean_: Any
    var_: Any
    scale_: Any
    n_samples_seen_: Any
    _columns_: Array
    _origin_: Array | None  # what `_columns_` is measured from, for integers that float64 would round
    _precision_: Any  # of the coarsest rows so far
    _count_: int  # of the rows so far, whatever their weights
    _band_: Array  # how near its mean a value of a constant column is taken to equal it

    _upgrades: ClassVar[Upgrades] = {1: _taken_as_exact}

    def __init__(self, *, copy: bool = True, with_mean: bool = True, with_std: bool = True) -> None:
        self.copy = copy
        self.with_mean = with_mean
        self.with_std = with_std

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = not self.with_mean
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Measure the features of X.

        Parameters
        ----------
        {X.sparse, y.ignored, sample_weight}

        Returns
        -------
        {self}
        """
        if is_sparse(X):
            return self._commit(X, X.shape[-1], **self._sparse_state(X, sample_weight, resume=False))
        points = as_matrix(X, "X")
        weights = as_sample_weight(sample_weight, len(points))
        origin = origin_of(X, points, weights)
        columns = measure_columns(measured_from(origin, X, points), weights)
        state = self._state(columns, origin, column_precisions(X, points.dtype), _count(points, weights))
        return self._commit(X, points.shape[1], **state)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add rows to those already measured.

        Parameters
        ----------
        {X.sparse, y.ignored, sample_weight}

        Returns
        -------
        {self}
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, sample_weight)
        if is_sparse(X):
            self.__dict__ = vars(self) | self._sparse_state(X, sample_weight, resume=True)
            return self
        points = self._like_fitted(X)
        weights = as_sample_weight(sample_weight, len(points))
        added = measure_columns(measured_from(self._origin_, X, points), weights)
        columns = ColumnMoments(*self._columns_).merge(added)
        precision = np.maximum(self._precision_, column_precisions(X, points.dtype))
        count = self._count_ + _count(points, weights)
        self.__dict__ = vars(self) | self._state(columns, self._origin_, precision, count)
        return self

    def _sparse_state(self, X: Any, sample_weight: Any, resume: bool) -> State:
        points = read_sparse(X, self.with_mean)
        weights = as_sample_weight(sample_weight, len(points))
        added = ColumnMoments(*sparse_moments(points, weights))
        precision, count = column_precisions(X, X.dtype), _count(points, weights)
        if not resume:
            return self._state(added, None, precision, count)
        self._like_fitted(points, sparse=True)
        if self._origin_ is not None:
            added = added._replace(mean=added.mean - self._origin_)
        columns = ColumnMoments(*self._columns_).merge(added)
        return self._state(columns, self._origin_, np.maximum(self._precision_, precision), self._count_ + count)

    def _scale_sparse(self, X: Any, inverse: bool) -> Any:
        self._require_fitted()
        points = read_sparse(X, self.with_mean)
        self._like_fitted(points, sparse=True)
        return scaled(X, points, self._mean_and_scale()[1], inverse)

    def _state(self, columns: ColumnMoments, origin: Array | None, precision: Any, count: int) -> State:
        with_mean, with_std = as_flag(self.with_mean, "with_mean"), as_flag(self.with_std, "with_std")
        weight, mean, deviation = columns
        mean = mean if origin is None else origin + mean
        constant = is_constant(deviation, mean, precision, count)
        with np.errstate(over="ignore"):
            return {
                "mean_": mean if with_mean or with_std else None,
                "var_": deviation**2 if with_std else None,
                "scale_": np.where(constant, 1, deviation) if with_std else None,
                "n_samples_seen_": weight[0] if (weight == weight[0]).all() else weight,
                "_columns_": np.array(columns),
                "_origin_": origin,
                "_precision_": precision,
                "_count_": count,
                "_band_": rounding_band(deviation, mean, precision, count) if constant.any() else np.zeros(len(mean)),
            }

    def _mean_and_scale(self) -> tuple[Array, Array]:
        d = self.n_features_in_
        mean = fitted_array(self.mean_, "mean_", d) if self.with_mean else np.zeros(d)
        scale = fitted_array(self.scale_, "scale_", d) if self.with_std else np.ones(d)
        return mean, scale

    def transform(self, X: Any, copy: bool | None = None) -> Any:
        """Put X in standard units.

        Parameters
        ----------
        {X.sparse}
        copy : bool, default=None
            It changes nothing, as X is never modified.

        Returns
        -------
        ndarray or sparse matrix of shape (n_samples, n_features)
            The scaled samples. They are float32 if X is, and otherwise float64.
        """
        if is_sparse(X):
            return self._scale_sparse(X, False)
        points = self._like_fitted(X)
        mean, scale = self._mean_and_scale()
        if not self.with_mean:
            return _standardise(points, mean, scale, False)
        if (origin := self._origin_) is not None:
            # The measured mean has digits that `mean_` cannot hold. It stands for any entry that has not been edited.
            origin, measured = fitted_array(origin, "the origin", len(mean)), ColumnMoments(*self._columns_).mean
            mean = np.where(mean == origin + measured, measured, mean - origin)
        result = _standardise(measured_from(origin, X, points), mean, scale, False)
        for j in self._band_.nonzero()[0]:
            result[np.abs(result[:, j] * scale[j]) <= self._band_[j], j] = 0
        return result.astype(float_type(points), copy=False)

    def inverse_transform(self, X: Any, copy: bool | None = None) -> Any:
        """Go back from standard units to those of the features.

        Parameters
        ----------
        {X.sparse}
        copy : bool, default=None
            It changes nothing, as X is never modified.

        Returns
        -------
        ndarray or sparse matrix of shape (n_samples, n_features)
            The samples as they were. They are float32 if X is, and otherwise float64.
        """
        if is_sparse(X):
            return self._scale_sparse(X, True)
        return _standardise(self._like_fitted(X), *self._mean_and_scale(), True)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Name the columns of `transform`.

        Parameters
        ----------
        {input_features}

        Returns
        -------
        ndarray of str
            The names of the features.
        """
        self._require_fitted()
        numbered = [f"x{j}" for j in range(len(self._numbered_names(self.n_features_in_, input_features)))]
        names = vars(self).get("feature_names_in_", numbered) if input_features is None else input_features
        return np.array(names, dtype=object)
