"""The GaussianMixture estimator."""

from __future__ import annotations

import math
import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._core.data.resolution import is_constant, precision_of
from fastml._core.data.validation import (
    Array,
    as_array,
    as_flag,
    as_integer,
    as_matrix,
    as_real,
    first_place,
    fitted_array,
    require_choice,
    require_finite,
)
from fastml._core.docstrings import documented
from fastml._core.estimator import ConvergenceWarning, Estimator, as_random_state, public
from fastml._core.linalg.samples import float_type
from fastml._core.runtime.limits import require_memory, require_time
from fastml._core.runtime.progress import progress
from fastml._kernels.arrays.extent import extent
from fastml._kernels.mixture.em_pass import are_upper, predict
from fastml.mixture._components import (
    SHAPES,
    WITH_MATRICES,
    Mixture,
    are_symmetric,
    count_parameters,
    covariance_roots,
    covariance_shape,
    factors_of_precisions,
)
from fastml.mixture._em import STARTS, Problem, Run

REG_COVAR = 1e-6
_GREATEST = 1e140  # beyond it, a sum of squares could overflow
_PARAMETERS = ("weights_", "means_", "precisions_cholesky_", "covariances_")


@public
@documented
class GaussianMixture(Estimator):
    """A weighted sum of normal distributions, fitted by expectation-maximisation.

    Parameters
    ----------
    n_components : int, default=1
        The number of distributions.
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
        "full" gives each a matrix, "tied" gives all the same matrix, "diag" gives each a variance for each feature, and
        "spherical" gives each one variance.
    tol : float, default=1e-3
        A start ends when a round changes the mean log likelihood by less than this.
    reg_covar : float, default=1e-6
        A variance, in the squared units of X, that is added to each feature's in each component.
    max_iter : int, default=100
        The most rounds in a start. If the best start runs out of them, there is a warning.
    n_init : int, default=1
        The number of starts, of which the likeliest is kept.
    init_params : {"kmeans", "k-means++", "random_from_data", "random"}, default="kmeans"
        How to start: from the clusters of k-means, from well-spread rows, from random rows, or from random shares of
        each row in each component.
    weights_init, means_init, precisions_init : array-like, default=None
        Each replaces its part of the start. They have the shapes of the attributes.
    {random_state}
        It serves `sample` too.
    warm_start : bool, default=False
        Whether `fit` goes on from the fitted parameters, if there are any.
    {verbose}
    verbose_interval : int, default=10
        It changes nothing.

    Attributes
    ----------
    weights_ : ndarray of shape (n_components,)
        Each component's share of the samples.
    means_ : ndarray of shape (n_components, n_features)
        Each component's mean.
    covariances_ : ndarray
        For k components of d features, its shape is (k, d, d) if "full", (d, d) if "tied", (k, d) if "diag" and (k,) if
        "spherical".
    precisions_ : ndarray
        Their inverses, in the same shape.
    precisions_cholesky_ : ndarray
        The upper triangular U for which ``U @ U.T`` is each precision, in the same shape.
    converged_ : bool
        Whether the best start met `tol`.
    n_iter_ : int
        Its number of rounds.
    lower_bounds_ : list of float
        The mean log likelihood with which each of those rounds began.
    lower_bound_ : float
        The last of those.
    {n_features_in_, feature_names_in_}

    Examples
    --------
    >>> from fastml.mixture import GaussianMixture
    >>> X = [[0.0], [1.0], [2.0], [10.0], [12.0]]
    >>> model = GaussianMixture(2, means_init=[[0], [10]], random_state=0).fit(X)
    >>> model.means_.round(2).tolist(), model.weights_.round(2).tolist()
    ([[1.0], [11.0]], [0.6, 0.4])
    >>> model.predict([[3.0], [9.0]]).tolist()
    [0, 1]
    """

    weights_: Array
    means_: Array
    covariances_: Array
    precisions_: Array
    precisions_cholesky_: Array
    converged_: bool
    n_iter_: int
    lower_bound_: float
    lower_bounds_: list[float]
    _unrounded_: dict[str, Array] | None = None  # the parameters in float64, if the attributes are float32

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float = 1e-3,
        reg_covar: float = REG_COVAR,
        max_iter: int = 100,
        n_init: int = 1,
        init_params: str = "kmeans",
        weights_init: ArrayLike | None = None,
        means_init: ArrayLike | None = None,
        precisions_init: ArrayLike | None = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
    ) -> None:
        self._keep_parameters(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "density_estimator"
        return tags

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Estimate the parameters. A clean array or memory map is not copied.

        Parameters
        ----------
        {X, y.ignored}

        Returns
        -------
        {self}
        """
        return self._fit(X, as_matrix(X, "X"))

    def fit_predict(self, X: ArrayLike, y: Any = None) -> Array:
        """Fit, and return each row's likeliest component.

        Parameters
        ----------
        {X, y.ignored}

        Returns
        -------
        labels : ndarray of shape (n_samples,)
        """
        points = as_matrix(X, "X")
        return self._fit(X, points)._expect(points)[1]

    def _fit(self, X: Any, points: Array) -> Self:
        problem = self._problem(points)
        best = self._best_run(problem)
        if best.lower_bounds and not best.converged:
            message = "Best performing initialization did not converge. Raise max_iter or tol, or try other starts."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        _warn_of_hidden_features(problem)
        mixture = best.mixture
        precisions = mixture.precisions()
        covariances = mixture.covariances
        if covariances is None:  # the precisions were given, and there was no round
            covariances = np.linalg.inv(precisions) if mixture.shape in WITH_MATRICES else 1 / precisions
        unrounded = dict(zip(_PARAMETERS, (mixture.weights, mixture.means, mixture.factors, covariances), strict=True))
        dtype = float_type(points)
        with np.errstate(over="ignore"):
            return self._commit(
                X,
                points.shape[1],
                **{name: values.astype(dtype) for name, values in unrounded.items()},
                precisions_=precisions.astype(dtype, copy=False),
                converged_=best.converged,
                n_iter_=len(best.lower_bounds),
                lower_bound_=best.lower_bound,
                lower_bounds_=best.lower_bounds,
                _unrounded_=unrounded if dtype is np.float32 else None,
            )

    def _problem(self, points: Array) -> Problem:
        require_choice(self.covariance_type, "covariance_type", SHAPES)
        require_choice(self.init_params, "init_params", STARTS)
        k = as_integer(self.n_components, "n_components", 1)
        if (reg_covar := as_real(self.reg_covar, "reg_covar", 0)) == math.inf:
            raise ValueError("reg_covar must be finite.")
        n, d = points.shape
        if points.dtype.kind == "f" and not extent(points)[1] < _GREATEST:
            require_finite(points, "X")
            place = first_place(np.abs(points) >= _GREATEST)
            raise ValueError(f"X has a value at {place} whose square is too large for a covariance. Rescale X.")
        if n < max(k, 2):
            raise ValueError(f"A mixture needs n_samples >= 2 and >= n_components={k}; got n_samples = {n}.")
        size = max(k * d, math.prod(covariance_shape(self.covariance_type, k, d)))
        what, instead = f"{k:,} components of {d:,} features", "Use fewer of either, or covariance_type='diag'."
        require_memory(64.0 * size, what, instead)
        require_time(0.05 * n * size, f"One round with {what}", instead)
        return Problem(points, k, self.covariance_type, reg_covar)

    def _best_run(self, problem: Problem) -> Run:
        tol = as_real(self.tol, "tol", 0)
        max_iter = as_integer(self.max_iter, "max_iter", 0)
        n_init = as_integer(self.n_init, "n_init", 1)
        random = as_random_state(self.random_state)
        given = self._given_start(problem)
        with progress(self.verbose, "Gaussian mixture", nested=False) as report:
            if as_flag(self.warm_start, "warm_start") and "lower_bound_" in vars(self):
                resumed = self._to_resume(problem)
                return problem.run(resumed, self.lower_bound_, max_iter, tol, lambda done: report(done, max_iter))

            def from_start(number: int) -> Run:
                start = problem.start(self.init_params, random, *given)
                before, total = number * max_iter, n_init * max_iter
                return problem.run(start, -math.inf, max_iter, tol, lambda done: report(before + done, total))

            best = from_start(0)
            for run in map(from_start, range(1, n_init)):
                if run.beats(best) or not max_iter:
                    best = run
            return best

    def _given_start(self, problem: Problem) -> tuple[Array | None, Array | None, Array | None]:
        """The weights, means and factors that the user gave."""
        shape, k, d = problem.shape, problem.k, problem.X.shape[1]
        weights = _given(self.weights_init, "weights_init", (k,))
        if weights is not None and (weights.min() < 0 or abs(weights.sum() - 1) > 1e-6):
            raise ValueError(f"weights_init must lie in [0, 1] and sum to 1; got {weights}.")
        factors = None
        if (precisions := _given(self.precisions_init, "precisions_init", covariance_shape(shape, k, d))) is not None:
            factors = factors_of_precisions(shape, precisions)
            if factors is None or (shape in WITH_MATRICES and not are_symmetric(precisions)):
                raise ValueError("precisions_init must be positive, or symmetric and positive definite if matrices.")
        return weights, _given(self.means_init, "means_init", (k, d)), factors

    def _to_resume(self, problem: Problem) -> Mixture:
        fitted, wanted = np.shape(self.means_), (problem.k, problem.X.shape[1])
        if fitted != wanted:
            raise ValueError(f"warm_start needs the last fit's (n_components, n_features), {fitted}; got {wanted}.")
        return self._mixture()

    def __sklearn_is_fitted__(self) -> bool:
        return "means_" in vars(self)  # a mixture can also be made by setting its attributes

    def _parameter(self, name: str, *shape: int) -> Array:
        """A fitted attribute in float64, with the digits that float32 dropped unless the user has changed it."""
        values = fitted_array(getattr(self, name), name, *shape, dtype=None)
        if self._unrounded_ is not None:
            with np.errstate(over="ignore"):
                if np.array_equal(self._unrounded_[name].astype(np.float32), values):
                    return self._unrounded_[name]
        return values.astype(np.float64, copy=False)

    def _means(self) -> Array:
        self._require_fitted()
        require_choice(self.covariance_type, "covariance_type", SHAPES)
        return as_matrix(self._parameter("means_", -1, -1), "means_")

    def _mixture(self) -> Mixture:
        means = self._means()
        shape, (k, d) = self.covariance_type, means.shape
        factors: Any = self._parameter("precisions_cholesky_", *covariance_shape(shape, k, d))
        if shape in WITH_MATRICES and not are_upper(factors.reshape(-1, d, d)):  # some other root, set by the user
            factors = factors_of_precisions(shape, factors @ factors.swapaxes(-1, -2))
            if factors is None:
                raise ValueError("precisions_cholesky_ is singular.")
        return Mixture(shape, self._parameter("weights_", k), means, factors)

    def _points(self, X: Any) -> Array:
        if "n_features_in_" in vars(self):
            return self._like_fitted(X)
        d = self._means().shape[1]
        return fitted_array(as_matrix(X, "X"), "X", -1, d, dtype=None)

    def _expect(self, points: Array, with_responsibilities: bool = False) -> tuple[Array, Array, Array]:
        """The log densities, the labels and, if wanted, the responsibilities."""
        components = self._mixture().components()
        if with_responsibilities:
            n, k = len(points), len(components.means)
            require_memory(8 * n * k, f"The shares of {n:,} rows in {k:,} components", "Pass fewer rows at a time.")
        found = predict(points, components, with_responsibilities)
        if not extent(found[0])[1] < math.inf:
            require_finite(points, "X")
            row = np.isfinite(found[0]).argmin()
            raise ValueError(f"Row {row} of X has no density: it is too far out, or a fitted parameter is not valid.")
        return found

    def _result_type(self, points: Array) -> type:
        return float_type(points) if np.asarray(self.means_).dtype == np.float32 else np.float64

    def predict(self, X: ArrayLike) -> Array:
        """Each row's likeliest component; the lowest of equals.

        Parameters
        ----------
        {X}

        Returns
        -------
        labels : ndarray of shape (n_samples,)
        """
        return self._expect(self._points(X))[1]

    def predict_proba(self, X: ArrayLike) -> Array:
        """The probability that each row came from each component.

        Parameters
        ----------
        {X}

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_components)
        """
        points = self._points(X)
        return self._expect(points, True)[2].astype(self._result_type(points), copy=False)

    def score_samples(self, X: ArrayLike) -> Array:
        """The log of the mixture's density at each row.

        Parameters
        ----------
        {X}

        Returns
        -------
        log_densities : ndarray of shape (n_samples,)
        """
        points = self._points(X)
        return self._expect(points)[0].astype(self._result_type(points), copy=False)

    def score(self, X: ArrayLike, y: Any = None) -> float:
        """The mean of `score_samples`.

        Parameters
        ----------
        {X, y.ignored}

        Returns
        -------
        score : float
        """
        return float(self._expect(self._points(X))[0].mean())

    def _n_parameters(self) -> int:
        return count_parameters(self.covariance_type, *self._means().shape)

    def bic(self, X: ArrayLike) -> float:
        """The Bayesian information criterion, p ln n - 2 ln L, for p free parameters. Lower is better.

        Parameters
        ----------
        {X}

        Returns
        -------
        bic : float
        """
        log_densities = self._expect(self._points(X))[0]
        return self._n_parameters() * math.log(len(log_densities)) - 2 * float(log_densities.sum())

    def aic(self, X: ArrayLike) -> float:
        """Akaike's information criterion, 2 p - 2 ln L, for p free parameters. Lower is better.

        Parameters
        ----------
        {X}

        Returns
        -------
        aic : float
        """
        return 2 * self._n_parameters() - 2 * float(self._expect(self._points(X))[0].sum())

    def sample(self, n_samples: int = 1) -> tuple[Array, Array]:
        """Draw rows from the mixture.

        Parameters
        ----------
        n_samples : int, default=1
            How many to draw.

        Returns
        -------
        X : ndarray of shape (n_samples, n_features)
            The rows, in the order of their components.
        labels : ndarray of shape (n_samples,)
            Each one's component.
        """
        means = self._means()
        shape, (k, d) = self.covariance_type, means.shape
        n = as_integer(n_samples, "n_samples", 1)
        require_memory(24.0 * n * d, f"{n:,} rows of {d:,} features", "Draw fewer at a time.")
        covariances = self._parameter("covariances_", *covariance_shape(shape, k, d))
        random = as_random_state(self.random_state)
        counts = random.multinomial(n, self._parameter("weights_", k))
        rows = random.standard_normal((n, d))
        roots = covariance_roots(covariances) if shape in WITH_MATRICES else np.sqrt(covariances)
        for c, part in enumerate(np.split(rows, counts.cumsum()[:-1])):
            if shape in WITH_MATRICES:
                part[:] = part @ roots[c if shape == "full" else 0]
            else:
                part *= roots[c]
            part += means[c]
        return rows, np.arange(k).repeat(counts)


def _given(values: Any, name: str, shape: tuple[int, ...]) -> Array | None:
    if values is None:
        return None
    array = as_array(values, name)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}; got {array.shape}.")
    require_finite(array, name)
    return array.astype(np.float64, copy=False)


def _warn_of_hidden_features(problem: Problem) -> None:
    """For `_fit` to call. A `reg_covar` above the default is a blur that the user chose."""
    if not 0 < problem.reg_covar <= REG_COVAR:
        return
    whole = problem.whole
    variances = np.maximum(whole.variances[0], 0)
    hidden = variances < 10 * problem.reg_covar
    if hidden.any():
        hidden &= ~is_constant(np.sqrt(variances), (whole.origins + whole.offsets)[0], precision_of(problem.X.dtype))
    if hidden.any():
        column = hidden.argmax()
        message = (
            f"reg_covar={problem.reg_covar:g} hides any groups in column {column} of X, whose whole variance is only "
            f"{variances[column]:.2g}. Standardise X, or lower reg_covar."
        )
        warnings.warn(message, UserWarning, stacklevel=4)
