"""The TruncatedSVD estimator."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from fastml._core.data.sparse import Csr, Matrix, as_any_matrix
from fastml._core.data.validation import Array, as_integer, as_matrix, fitted_array, require_choice
from fastml._core.estimator import Transformer, public
from fastml._core.linalg.samples import Samples, affine, float_type, rough_mean
from fastml._core.runtime.limits import require_memory
from fastml._core.runtime.progress import progress
from fastml._kernels.linalg.csr_columns import stored_sums
from fastml._kernels.linalg.moments import moments
from fastml.decomposition._axes import principal_axes, shares_of, signed
from fastml.decomposition._glossary import documented


@public
@documented
class TruncatedSVD(Transformer):
    """The greatest singular values of dense or sparse data, and their right singular vectors.

    Unlike `PCA`, it does not centre the data. On a matrix of word counts it is latent semantic analysis.

    Parameters
    ----------
    n_components : int, default=2
        How many to keep, up to the number of features. There are never more than samples.
    algorithm : {"randomized", "arpack"}, default="randomized"
        Only a hint. The method is picked from the data.
    n_iter : int, default=5
        It changes nothing, like `tol`.
    {n_oversamples, power_iteration_normalizer, random_state, tol, verbose}

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The right singular vectors. Each is signed so that its largest entry is positive.
    {singular_values_}
    explained_variance_ : ndarray of shape (n_components,)
        The variance of the training rows along each vector. These need not fall, as the first vector often points at
        the mean.
    {explained_variance_ratio_, n_features_in_, feature_names_in_}

    Examples
    --------
    >>> from fastml.decomposition import TruncatedSVD
    >>> model = TruncatedSVD(1).fit([[3, 4, 0], [6, 8, 0], [0, 0, 1]])
    >>> (model.singular_values_**2).round(6).tolist()
    [125.0]
    >>> model.transform([[3, 4, 7]]).round(6).tolist()
    [[5.0]]
    """

    components_: Array
    singular_values_: Array
    explained_variance_: Array
    explained_variance_ratio_: Array

    def __init__(
        self,
        n_components: int = 2,
        *,
        algorithm: str = "randomized",
        n_iter: int = 5,
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
        tol: float = 0.0,
        verbose: bool = False,
    ) -> None:
        self._keep_parameters(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.sparse = True
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the singular values and vectors of X.

        Parameters
        ----------
        {X.sparse, y.ignored}

        Returns
        -------
        {self}
        """
        self._fit(X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Array:  # type: ignore[override]
        """Fit, and transform the same samples.

        Parameters
        ----------
        {X.sparse, y.ignored}

        Returns
        -------
        X_new : ndarray of shape (n_samples, n_components)
        """
        return self._fit(X)

    def _fit(self, X: Any) -> Array:
        """Returns the transformed samples, which the variances need."""
        require_choice(self.algorithm, "algorithm", ("randomized", "arpack"))
        points = as_any_matrix(X, "X")
        n, d = points.shape
        if (wanted := as_integer(self.n_components, "n_components", 1)) > d:
            raise ValueError(f"n_components({wanted}) must be <= n_features({d}).")
        k = min(wanted, n)
        what = f"{k:,} components of {n:,} samples and {d:,} features"
        require_memory(8.0 * (d * (6 + k) + n * k), what, "Drop empty columns, or lower n_components.")
        with progress(self.verbose, "SVD"):
            found = principal_axes(Samples.of(points, centred=False), k, lambda shares: k)
        dtype, unit = float_type(points), found.unit
        components: Array = signed(found.axes).astype(dtype, order="C")
        scores = _product(points, components.T)
        variances = _variances(scores, unit)
        with np.errstate(over="ignore"):
            self._commit(
                X,
                d,
                components_=components,
                singular_values_=(np.sqrt(found.squares) * unit).astype(dtype),
                explained_variance_=(variances * unit * unit).astype(dtype),
                explained_variance_ratio_=shares_of(variances, _variances(points, unit).sum()).astype(dtype),
            )
        return scores

    def _axes(self) -> Array:
        self._require_fitted()
        return fitted_array(self.components_, "components_", -1, self.n_features_in_, dtype=None)

    def transform(self, X: Any) -> Array:
        """Each row's coordinates along the vectors.

        Parameters
        ----------
        {X.sparse}

        Returns
        -------
        X_new : ndarray of shape (n_samples, n_components)
        """
        return _product(self._like_fitted(X, sparse=True), self._axes().T)

    def inverse_transform(self, X: Any) -> Array:
        """The points that have these coordinates, as a dense matrix.

        Parameters
        ----------
        {X.coordinates}

        Returns
        -------
        X_original : ndarray of shape (n_samples, n_features)
        """
        axes = self._axes()
        scores = as_matrix(X, "X")
        if scores.shape[1] != len(axes):
            raise ValueError(f"X has {scores.shape[1]} columns, but there are {len(axes)} components.")
        return _product(scores, axes)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the columns of `transform`.

        Parameters
        ----------
        {input_features}

        Returns
        -------
        names : ndarray of str
        """
        return self._numbered_names(len(self._axes()), input_features)


def _product(X: Matrix, matrix: Array) -> Array:
    """X @ matrix, in float32 if both are."""
    dtype = float_type(X) if matrix.dtype == np.float32 else np.float64
    d, k = matrix.shape
    return affine(X, np.zeros(d), matrix.astype(np.float64, copy=False), np.zeros(k), dtype, dtype is np.float32)


def _variances(X: Matrix, unit: float) -> Array:
    """Each column's, in `unit` squared. The squares are taken about a typical value, so that they do not cancel."""
    n, d = X.shape
    X = X if unit == 1 else X / unit
    if not isinstance(X, Csr):
        _, sums, squares, _ = moments(X, rough_mean(X), None)
        return np.maximum(squares - sums * sums / n, 0) / n
    (origin, stored, _, sums, squares, _), _ = stored_sums(X.data, X.indices, X.indptr, np.ones(n), np.full(d, np.nan))
    offset = sums / np.maximum(stored, 1)
    mean = np.nan_to_num(origin) + offset  # of the stored entries, which the zeros then join
    return (np.maximum(squares - sums * offset, 0) + stored * (1 - stored / n) * mean * mean) / n
