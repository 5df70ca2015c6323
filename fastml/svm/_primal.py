"""Linear support vector machines whose intercept is penalised like a coefficient."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._core.data.class_weight import class_weights
from fastml._core.data.sparse import Csr, Matrix, as_any_matrix
from fastml._core.data.targets import as_targets
from fastml._core.data.validation import Array, as_flag, as_integer, fitted_array, require_choice, require_finite
from fastml._core.estimator import ConvergenceWarning, Estimator, Regressor, as_sample_weight, one_output, public
from fastml._core.linalg.samples import affine
from fastml._core.linear_classifier import Labelled, LinearClassifier
from fastml._core.runtime.progress import progress
from fastml._kernels.base.pool import side_by_side
from fastml.svm._glossary import documented
from fastml.svm._kernel import as_finite
from fastml.svm._margin import MarginProblem, MarginSolution
from fastml.svm._margin_solvers import pass_cost, solve

_TYPICAL_PASSES = 30


def _as_positive(value: Any, name: str) -> float:
    if not (number := as_finite(value, name, 0)):
        raise ValueError(f"{name} must be greater than 0; got {value}.")
    return number


class _LinearMachine(Estimator):
    C: float
    dual: str | bool
    fit_intercept: bool
    intercept_scaling: float
    max_iter: int
    tol: float
    verbose: int

    def _train(
        self, X: Matrix, count: int, make: Callable[[int, float, float], MarginProblem]
    ) -> tuple[Array, Array | float, int]:
        """The coefficients, intercepts and greatest count of steps, for the problems `make(number, C, scaling)`."""
        C, tol = _as_positive(self.C, "C"), _as_positive(self.tol, "tol")
        max_iter = as_integer(self.max_iter, "max_iter", 0)
        has_intercept = as_flag(self.fit_intercept, "fit_intercept")
        scaling = _as_positive(self.intercept_scaling, "intercept_scaling") if has_intercept else 0.0
        if not isinstance(self.dual, (bool, np.bool_)):
            require_choice(self.dual, "dual", ["auto"])

        def solve_one(number: int) -> MarginSolution:
            with np.errstate(all="ignore"):
                return solve(make(number, C, scaling), tol, max_iter)

        try:
            with progress(self.verbose, type(self).__name__):
                solutions = side_by_side(solve_one, range(count), count * _TYPICAL_PASSES * pass_cost(X))
        except OverflowError:
            require_finite(X.data if isinstance(X, Csr) else X, "X")
            raise ValueError("The data or C is too large for its squares to be summed. Rescale it.") from None
        coefficients, intercepts, steps, converged = zip(*solutions, strict=True)
        if not all(converged):
            message = f"{type(self).__name__} failed to converge in {max(steps)} steps. Increase max_iter or tol."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return np.array(coefficients), np.array(intercepts) if has_intercept else 0.0, max(steps)


@public
@documented
class LinearSVC(LinearClassifier, _LinearMachine):
    """A linear support vector classifier, for dense or sparse data on any scale.

    It minimises the penalty plus `C` times the sum of the losses. With more than two classes, each is fitted against
    the rest.

    Parameters
    ----------
    penalty : {"l2", "l1"}, default="l2"
        Half the sum of the squared coefficients, or the sum of their sizes. "l1" needs the squared hinge.
    loss : {"squared_hinge", "hinge"}, default="squared_hinge"
        The hinge is how far a sample falls short of its margin.
    {dual, tol.linear, C}
    multi_class : {"ovr"}, default="ovr"
        One class against the rest is the only scheme; "crammer_singer" raises an error.
    {fit_intercept, intercept_scaling, class_weight}
        With more than two classes, a class's factor applies only in its own machine.
    {verbose, random_state, max_iter.linear}

    Attributes
    ----------
    {classes_}
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
        The coefficients of each class's score. Two classes have one row, whose score is positive for the second.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        The scores at the origin. Without `fit_intercept` it is the number 0.0.
    n_iter_ : int
        The most steps or rounds that a machine took.
    {n_features_in_, feature_names_in_}

    Examples
    --------
    >>> from fastml.svm import LinearSVC
    >>> model = LinearSVC().fit([[-2], [-1], [1], [2]], ["no", "no", "yes", "yes"])
    >>> model.coef_.round(3).tolist(), model.predict([[3]]).tolist()
    ([[0.8]], ['yes'])
    """

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: str | bool = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
    ) -> None:
        self._keep_parameters(locals())

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Find the coefficients.

        Parameters
        ----------
        {X.sparse, y.labels, sample_weight}

        Returns
        -------
        {self}
        """
        require_choice(self.penalty, "penalty", ["l2", "l1"])
        require_choice(self.loss, "loss", ["squared_hinge", "hinge"])
        require_choice(self.multi_class, "multi_class", ["ovr"])
        squared, l1 = self.loss == "squared_hinge", self.penalty == "l1"
        if l1 and not squared:
            raise ValueError("The combination of penalty='l1' and loss='hinge' is not supported. Use 'squared_hinge'.")
        rows = Labelled.read(X, y, sample_weight).present()
        by_class = class_weights(self.class_weight, rows.classes, rows.codes, rows.weights)
        if not by_class.any():
            raise ValueError("class_weight gives every class a weight of 0.")
        binary = len(rows.classes) == 2

        def one_against_the_rest(number: int, C: float, scaling: float) -> MarginProblem:
            code = 1 if binary else number
            members, weights = rows.codes == code, rows.weights
            if self.class_weight is not None:
                factors = np.where(members, by_class[code], by_class[0] if binary else 1.0)
                weights = factors if weights is None else factors * weights
            signs = np.subtract(members, 0.5)
            signs *= 2
            return MarginProblem(rows.X, signs, weights, C, scaling, squared, one_sided=True, l1=l1)

        coef, intercept, n_iter = self._train(rows.X, 1 if binary else len(rows.classes), one_against_the_rest)
        return self._commit(X, coef.shape[1], classes_=rows.classes, coef_=coef, intercept_=intercept, n_iter_=n_iter)


@public
@documented
class LinearSVR(Regressor, _LinearMachine):
    """Linear support vector regression, for dense or sparse data on any scale.

    It minimises half the sum of the squared coefficients plus `C` times the sum of the losses.

    Parameters
    ----------
    epsilon : float, default=0.0
        The error that costs nothing, in the units of y.
    {tol.linear, C}
    loss : {"epsilon_insensitive", "squared_epsilon_insensitive"}, default="epsilon_insensitive"
        The error beyond `epsilon`, or its square.
    {fit_intercept, intercept_scaling, dual, verbose, random_state, max_iter.linear}

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        The coefficients.
    intercept_ : ndarray of shape (1,)
        The prediction at the origin. Without `fit_intercept` it is the number 0.0.
    n_iter_ : int
        The number of steps or rounds.
    {n_features_in_, feature_names_in_}

    Examples
    --------
    >>> from fastml.svm import LinearSVR
    >>> model = LinearSVR(C=10).fit([[0], [1], [2], [3], [4]], [1, 3, 50, 7, 9])
    >>> model.predict([[5]]).round(3).tolist()
    [11.0]
    """

    coef_: Array
    intercept_: Any

    def __init__(
        self,
        *,
        epsilon: float = 0.0,
        tol: float = 1e-4,
        C: float = 1.0,
        loss: str = "epsilon_insensitive",
        fit_intercept: bool = True,
        intercept_scaling: float = 1.0,
        dual: str | bool = "auto",
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
    ) -> None:
        self._keep_parameters(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Find the coefficients.

        Parameters
        ----------
        {X.sparse, y.target, sample_weight}

        Returns
        -------
        {self}
        """
        require_choice(self.loss, "loss", ["epsilon_insensitive", "squared_epsilon_insensitive"])
        squared, epsilon = self.loss != "epsilon_insensitive", as_finite(self.epsilon, "epsilon", 0)
        points = as_any_matrix(X, "X")
        targets = one_output(as_targets(y, len(points))).astype(np.float64, copy=False)
        weights = as_sample_weight(sample_weight, len(points))
        if weights is not None and len(kept := weights.nonzero()[0]) < len(weights):
            require_finite(points.data if isinstance(points, Csr) else points, "X")
            points, targets, weights = points[kept], targets[kept], weights[kept]

        def problem(number: int, C: float, scaling: float) -> MarginProblem:
            return MarginProblem(points, targets, weights, C, scaling, squared, one_sided=False, epsilon=epsilon)

        coef, intercept, n_iter = self._train(points, 1, problem)
        return self._commit(X, points.shape[1], coef_=coef[0], intercept_=intercept, n_iter_=n_iter)

    def predict(self, X: Any) -> Array:
        """The estimate for each sample.

        Parameters
        ----------
        {X.sparse}

        Returns
        -------
        y : ndarray of shape (n_samples,)
        """
        points = self._like_fitted(X, sparse=True)
        d = points.shape[1]
        coef = fitted_array(self.coef_, "coef_", d)
        return affine(points, np.zeros(d), coef[:, None], np.full(1, self.intercept_, np.float64), np.float64)[:, 0]
