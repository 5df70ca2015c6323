"""The PCA estimator."""

from __future__ import annotations

import math
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from fastml._core.data.scaling import difference
from fastml._core.data.sparse import Matrix, as_any_matrix
from fastml._core.data.validation import Array, as_flag, as_integer, as_matrix, fitted_array, require_choice
from fastml._core.estimator import Transformer, public
from fastml._core.linalg.samples import Samples, affine, float_type
from fastml._core.runtime.limits import require_memory
from fastml._core.runtime.progress import progress
from fastml.decomposition._axes import principal_axes, shares_of, signed
from fastml.decomposition._glossary import documented

_SOLVERS = ("auto", "full", "covariance_eigh", "arpack", "randomized")


@public
@documented
class PCA(Transformer):
    """Principal component analysis: the orthogonal axes along which dense or sparse data varies most.

    The features are centred but not scaled, so standardise a table of mixed units first.

    Parameters
    ----------
    n_components : int or float, default=None
        How many axes to keep; or a share between 0 and 1, for the fewest that explain more of the variance than that;
        or None, for all. "mle" raises an error.
    copy : bool, default=True
        It changes nothing, as X is never modified.
    whiten : bool, default=False
        Whether `transform` scales each component to variance 1. One with no variance becomes 0.
    svd_solver : {"auto", "full", "covariance_eigh", "arpack", "randomized"}, default="auto"
        Only a hint. The method is picked from the data.
    {tol}
    iterated_power : int or "auto", default="auto"
        It changes nothing, like `tol`.
    {n_oversamples, power_iteration_normalizer, random_state, verbose}

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The axes, as unit vectors, from the greatest variance down. Each is signed so that its largest entry is
        positive.
    explained_variance_ : ndarray of shape (n_components,)
        The variance along each axis, with n_samples - 1 as its divisor.
    {explained_variance_ratio_, singular_values_}
    mean_ : ndarray of shape (n_features,)
        The mean of each feature.
    noise_variance_ : float
        The mean variance along the axes that were not kept.
    n_components_ : int
        The number of axes kept.
    n_samples_ : int
        The number of samples seen in `fit`.
    {n_features_in_, feature_names_in_}

    Examples
    --------
    >>> from fastml.decomposition import PCA
    >>> model = PCA(1).fit([[0, 0], [3, 4], [6, 8]])
    >>> model.components_.round(6).tolist(), model.explained_variance_.round(6).tolist()
    ([[0.6, 0.8]], [25.0])
    >>> model.transform([[9, 12]]).round(6).tolist()
    [[10.0]]
    """

    components_: Array
    mean_: Array
    explained_variance_: Array
    explained_variance_ratio_: Array
    singular_values_: Array
    noise_variance_: float
    n_components_: int
    n_samples_: int
    _rounding_ = 1e-15  # the share of the greatest singular value that counts as 0, unless `fit` has found the zeros
    _dropped_: Array | None = None  # the part of a mean of long integers that `mean_` cannot hold

    def __init__(
        self,
        n_components: float | None = None,
        *,
        copy: bool = True,
        whiten: bool = False,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.copy = copy
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.tol = tol
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.verbose = verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.sparse = True
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the axes of X.

        Parameters
        ----------
        {X.sparse, y.ignored}

        Returns
        -------
        {self}
        """
        return self._fit(X, as_any_matrix(X, "X"))

    def fit_transform(self, X: Any, y: Any = None) -> Array:  # type: ignore[override]
        """Fit, and transform the same samples.

        Parameters
        ----------
        {X.sparse, y.ignored}

        Returns
        -------
        X_new : ndarray of shape (n_samples, n_components)
        """
        points = as_any_matrix(X, "X")
        return self._fit(X, points)._project(points)

    def _fit(self, X: Any, points: Matrix) -> Self:
        require_choice(self.svd_solver, "svd_solver", _SOLVERS)
        as_flag(self.whiten, "whiten")
        n, d = points.shape
        dtype = float_type(points)
        if n < 2:
            raise ValueError("PCA needs at least 2 samples to measure a variance; X has 1 sample.")
        most = min(n, d)
        known = self._known_count(most)
        size = 8.0 * d * (6 + (known or 0))
        require_memory(size, f"The means and axes of {d:,} features", "Drop empty columns, or lower n_components.")

        def count(shares: Array) -> int:
            return min(int((shares.cumsum() <= self.n_components).sum()) + 1, most) if known is None else known

        with progress(self.verbose, "PCA"):
            samples = Samples.about_integers(points, np.empty((n, 0)), None)
            mean, axes, squares, rest, unit = principal_axes(samples, known, count)
        dropped = None
        if samples.base is not None:
            mean, offset = samples.base + mean, mean
            dropped = offset - (mean - samples.base)
        k = len(axes)
        with np.errstate(over="ignore"):
            return self._commit(
                X,
                d,
                components_=signed(axes).astype(dtype, order="C"),
                mean_=mean.astype(dtype),
                explained_variance_=(squares / (n - 1) * unit * unit).astype(dtype),
                explained_variance_ratio_=shares_of(squares, squares.sum() + rest).astype(dtype),
                singular_values_=(np.sqrt(squares) * unit).astype(dtype),
                noise_variance_=dtype(rest / (n - 1) / (most - k) * unit * unit if k < most else 0),
                n_components_=k,
                n_samples_=n,
                _rounding_=0.0,
                _dropped_=dropped,
            )

    def _known_count(self, most: int) -> int | None:
        """The number of axes to keep, or None if it depends on their variances."""
        wanted: Any = self.n_components
        if wanted is None:
            return most
        if isinstance(wanted, Integral):
            if (count := as_integer(wanted, "n_components", 0)) > most:
                raise ValueError(f"n_components={count} must be between 0 and min(n_samples, n_features)={most}.")
            return count
        if not isinstance(wanted, Real) or not 0 < float(wanted) < 1:
            raise ValueError(f"n_components must be None, a whole number or a share between 0 and 1; got {wanted!r}.")
        return None

    def _frame(self) -> tuple[Array, Array, Array]:
        """The mean, the axes, and the length that one unit of each component stands for."""
        self._require_fitted()
        axes = fitted_array(self.components_, "components_", -1, self.n_features_in_)
        lengths = np.ones(len(axes))
        if self.whiten:
            lengths = fitted_array(self.singular_values_, "singular_values_", len(axes)) / math.sqrt(
                self.n_samples_ - 1
            )
            lengths[lengths <= self._rounding_ * lengths.max(initial=0)] = 0
        return fitted_array(self.mean_, "mean_", self.n_features_in_), axes, lengths

    def _near_mean(self, points: Matrix, mean: Array) -> tuple[Matrix, Array]:
        """The points and the mean, both shifted if float64 would round them."""
        if self._dropped_ is None or not isinstance(points, np.ndarray):
            return points, mean
        return difference(points, mean), fitted_array(self._dropped_, "_dropped_", len(mean))

    def _project(self, points: Matrix) -> Array:
        mean, axes, lengths = self._frame()
        points, mean = self._near_mean(points, mean)
        matrix = axes.T / np.where(lengths > 0, lengths, np.inf) if self.whiten else axes.T
        dtype = float_type(points) if np.asarray(self.components_).dtype == "f" else np.float64
        return affine(points, mean, matrix, np.zeros(len(axes)), dtype, dtype is np.float32)

    def transform(self, X: Any) -> Array:
        """Each row's coordinates along the axes.

        Parameters
        ----------
        {X.sparse}

        Returns
        -------
        X_new : ndarray of shape (n_samples, n_components)
        """
        return self._project(self._like_fitted(X, sparse=True))

    def inverse_transform(self, X: Any) -> Array:
        """The points that have these coordinates.

        Parameters
        ----------
        {X.coordinates}

        Returns
        -------
        X_original : ndarray of shape (n_samples, n_features)
        """
        mean, axes, lengths = self._frame()
        scores = as_matrix(X, "X", allow_empty=not len(axes))
        if scores.shape[1] != len(axes):
            raise ValueError(f"X has {scores.shape[1]} columns, but there are {len(axes)} components.")
        dtype = float_type(scores) if np.asarray(self.components_).dtype == "f" else np.float64
        if not len(axes):
            return np.full((len(scores), len(mean)), mean, dtype)
        return affine(scores, np.zeros(len(axes)), axes * lengths[:, None], mean, dtype, dtype is np.float32)

    def _model(self) -> tuple[Array, Array, float]:
        """Probabilistic PCA (Tipping and Bishop, 1999): the axes, their variances, and that of any other direction."""
        axes = self._frame()[1]
        variances = fitted_array(self.explained_variance_, "explained_variance_", len(axes))
        return axes, np.maximum(variances, self.noise_variance_), float(self.noise_variance_)

    def _invertible_model(self) -> tuple[Array, Array, float]:
        axes, variances, noise = self._model()
        if not variances.all() or (not noise and len(axes) < axes.shape[1]):
            raise ValueError("The covariance is singular, as the data fills fewer dimensions. Lower n_components.")
        return axes, variances, noise or float(variances[0])  # which then has no direction to apply to

    def get_covariance(self) -> Array:
        """The covariance of the model: the kept axes, with `noise_variance_` in every other direction.

        Returns
        -------
        covariance : ndarray of shape (n_features, n_features)
        """
        axes, variances, noise = self._model()
        return ((axes.T * (variances - noise)) @ axes + noise * np.eye(axes.shape[1])).astype(self.components_.dtype)

    def get_precision(self) -> Array:
        """The inverse of `get_covariance`. If that is singular, it raises a ValueError.

        Returns
        -------
        precision : ndarray of shape (n_features, n_features)
        """
        axes, variances, noise = self._invertible_model()
        precision = (axes.T * (1 / variances - 1 / noise)) @ axes + np.eye(axes.shape[1]) / noise
        return precision.astype(self.components_.dtype)

    def score_samples(self, X: Any) -> Array:
        """Each row's log density under the normal distribution with `mean_` and `get_covariance`.

        Parameters
        ----------
        {X}

        Returns
        -------
        log_densities : ndarray of shape (n_samples,)
        """
        points, mean = self._near_mean(self._like_fitted(X), self._frame()[0])
        axes, variances, noise = self._invertible_model()
        k, d = axes.shape
        scores = affine(points, mean, axes.T, np.zeros(k), np.float64)
        rest = np.asarray(points) - mean - scores @ axes
        distances = np.einsum("ij,ij->i", scores, scores / variances) + np.einsum("ij,ij->i", rest, rest) / noise
        return -0.5 * (distances + np.log(variances).sum() + (d - k) * math.log(noise) + d * math.log(2 * math.pi))

    def score(self, X: Any, y: Any = None) -> float:
        """The mean of `score_samples`.

        Parameters
        ----------
        {X, y.ignored}

        Returns
        -------
        score : float
        """
        return float(self.score_samples(X).mean())

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the columns of `transform`.

        Parameters
        ----------
        {input_features}

        Returns
        -------
        names : ndarray of str
        """
        self._require_fitted()
        return self._numbered_names(len(self.components_), input_features)
