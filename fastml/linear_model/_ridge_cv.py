"""Ridge regression with its penalty chosen by cross-validation."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from fastml._core.data.sparse import Csr, Matrix, as_any_matrix, lent
from fastml._core.data.targets import as_targets
from fastml._core.data.validation import Array, as_array, as_flag, require_choice, require_finite
from fastml._core.estimator import Regressor, as_sample_weight, public
from fastml._core.folds import Fold, make_folds
from fastml._core.linalg.samples import Samples, float_type
from fastml._core.linalg.scatter import measure_regression
from fastml._core.runtime.progress import progress
from fastml.linear_model._base import LinearModel, read_samples
from fastml.linear_model._direct import solve_tall
from fastml.linear_model._glossary import documented
from fastml.linear_model._leave_one_out import Errors, leave_one_out
from fastml.linear_model._plan import LeastSquaresPlan, plan_least_squares
from fastml.linear_model._regression import Ridge, in_user_units, model_state

Scorer = Callable[..., float]


@public
@documented
class RidgeCV(LinearModel):
    """`Ridge`, with the one of `alphas` that best predicts rows that it was not fitted to.

    Parameters
    ----------
    alphas : array-like of shape (n_alphas,), default=(0.1, 1.0, 10.0)
        The penalties to try. They must be positive, but with `cv` they may be 0. Of equally good ones, the first wins.
    {fit_intercept}
    scoring : str or callable, default=None
        What to maximise: the name of a scikit-learn scorer, or a function of ``(model, X, y)``. None is minus the mean
        squared error when single rows are left out, and R² with `cv`.
    cv : int, splitter or iterable of (train, test), default=None
        The folds, or their number. None leaves out each row in turn, exactly, for the cost of a few fits.
    gcv_mode : {"auto", "svd", "eigen"}, default=None
        Only a hint. The method is picked from the data.
    store_cv_results : bool, default=False
        Whether to keep `cv_results_`. It needs ``cv=None``.
    alpha_per_target : bool, default=False
        Whether each column of y has its own penalty. It needs ``cv=None``.
    {verbose}

    Attributes
    ----------
    alpha_, best_score_ : float or ndarray of shape (n_targets,)
        The chosen penalty and its score, or with `alpha_per_target` one of each for every target.
    {coef_, intercept_}
    cv_results_ : ndarray of shape (n_samples, n_alphas) or (n_samples, n_targets, n_alphas)
        With `store_cv_results`, each row's squared error when it is left out, times its weight. With `scoring` too, it
        is the row's prediction instead.
    {n_features_in_, feature_names_in_}

    Examples
    --------
    >>> from fastml.linear_model import RidgeCV
    >>> RidgeCV(alphas=[0.1, 1, 10]).fit([[0], [1], [2], [3], [4]], [0, 2, 1, 4, 3]).alpha_
    1.0
    """

    alpha_: Any
    best_score_: Any
    cv_results_: Array

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        scoring: str | Scorer | None = None,
        cv: Any = None,
        gcv_mode: str | None = None,
        store_cv_results: bool = False,
        alpha_per_target: bool = False,
        verbose: bool = False,
    ) -> None:
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.scoring = scoring
        self.cv = cv
        self.gcv_mode = gcv_mode
        self.store_cv_results = store_cv_results
        self.alpha_per_target = alpha_per_target
        self.verbose = verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Choose the penalty, and then fit all the rows with it.

        Parameters
        ----------
        {X.sparse, y.targets, sample_weight}

        Returns
        -------
        {self}
        """
        alphas, scorer = self._checked_alphas(), _as_scorer(self.scoring)
        if self.gcv_mode is not None:
            require_choice(self.gcv_mode, "gcv_mode", ("auto", "svd", "eigen"))
        for name in ("store_cv_results", "alpha_per_target"):
            if as_flag(getattr(self, name), name) and self.cv is not None:
                raise ValueError(f"cv!=None and {name}=True are incompatible: it needs each row left out in turn.")
        points = as_any_matrix(X, "X")
        n, d = points.shape
        data = _Data(X, points, as_targets(y, n), as_sample_weight(sample_weight, n), self.fit_intercept)
        samples = data.samples()
        stored, refit = {}, None
        with progress(self.verbose, type(self).__name__, nested=False) as report:
            if self.cv is None:
                errors = self._errors(samples, alphas, scorer)
                scores, results = self._scores(errors, data, samples, alphas, scorer)
                refit = errors.refit
                stored = {} if results is None else {"cv_results_": results}
            else:
                scores = _by_folds(data, make_folds(self.cv, X, y), alphas, scorer, report)
        best = np.where(np.isnan(scores), -np.inf, scores).argmax(axis=-1)
        alpha = alphas[best] if best.size > 1 else alphas[best].item()
        best_score = np.take_along_axis(scores, best[..., None], axis=-1)[..., 0][()]
        ridge = Ridge(alpha, fit_intercept=self.fit_intercept)
        state = ridge._state(samples, float_type(points), data.y.ndim == 1, refit=refit)
        del state["n_iter_"], state["solver_"]
        return self._commit(X, d, **state, **stored, alpha_=alpha, best_score_=best_score)

    def _checked_alphas(self) -> Array:
        alphas = np.atleast_1d(as_array(self.alphas, "alphas")).astype(np.float64)
        if alphas.ndim != 1 or not alphas.size:
            raise ValueError(f"alphas must be a number or a vector of at least one; got shape {alphas.shape}.")
        allowed = np.isfinite(alphas) & (alphas > 0 if self.cv is None else alphas >= 0)
        if not allowed.all():
            bound, bad = ">" if self.cv is None else ">=", allowed.argmin()
            raise ValueError(f"alphas[{bad}] == {alphas[bad]}, must be {bound} 0.0 and finite.")
        return alphas

    def _errors(self, samples: Samples, alphas: Array, scorer: Scorer | None) -> Errors:
        """Of each row when it is left out, for the distinct penalties in rising order."""
        if samples.X.shape[0] < 2:
            raise ValueError("Leaving out a row needs at least 2 of positive weight, but X has 1 sample.")
        return leave_one_out(samples, np.unique(alphas), self.store_cv_results or scorer is not None)

    def _scores(
        self, errors: Errors, data: _Data, samples: Samples, alphas: Array, scorer: Scorer | None
    ) -> tuple[Array, Array | None]:
        """Each penalty's score, in a row for each target if they choose apart; and `cv_results_` if it is wanted."""
        n, d = samples.X.shape
        places = np.unique(alphas, return_inverse=True)[1]
        units = errors.samples.units[d:, None]
        apart = self.alpha_per_target and data.y.ndim == 2
        present = np.ones(len(data.y), bool) if data.weights is None else data.weights / samples.weight_unit > 0
        if scorer is None:
            scores = -errors.squares[:, places] * units * units * (samples.weight_unit / n)
            scores = scores if apart else scores.mean(axis=0)
            if not self.store_cv_results:
                return scores, None
        assert errors.each is not None
        results = np.zeros((len(data.y), len(units), len(alphas)))
        if scorer is None:
            results[present] = np.square(errors.each[:, :, places] * units) * samples.weight_unit
        else:
            roots = samples.weigh(np.ones((n, 1)))[:, :, None]
            truth = data.y[present]
            predicted = truth.reshape(n, -1, 1) - errors.each[:, :, places] * units / roots
            scores = _score_predictions(scorer, truth, predicted, data.weighing(present), apart)
            if not self.store_cv_results:
                return scores, None
            results[present] = predicted
            if not present.all():  # leaving out such a row changes nothing
                for k, model in enumerate(data.models(samples, alphas)):
                    results[~present, :, k] = model.predict(data.points[~present]).reshape(-1, len(units))
        return scores, results.reshape(*data.y.shape, -1).astype(float_type(data.points), copy=False)


class _Data:
    """The arguments of `fit`, checked."""

    def __init__(self, X: Any, points: Matrix, y: Array, weights: Array | None, fit_intercept: Any) -> None:
        self.X = X
        self.points = points
        self.y = y
        self.weights = weights
        self.centred = as_flag(fit_intercept, "fit_intercept")

    def samples(self, rows: Array | None = None) -> Samples:
        if rows is None:
            return read_samples(self.X, self.points, self.y, self.weights, self.centred)
        weights = None if self.weights is None else self.weights[rows]
        return read_samples(self.X, self.points[rows], self.y[rows], weights, self.centred)

    def weighing(self, rows: Array) -> dict[str, Array]:
        """A scorer's keyword arguments."""
        return {} if self.weights is None else {"sample_weight": self.weights[rows]}

    def has_weight(self, rows: Array) -> bool:
        return self.weights is None or bool(self.weights[rows].any())

    def models(self, samples: Samples, alphas: Array) -> Iterator[Ridge]:
        """A fit for each penalty. Tall data is read once for them all."""
        n, d = samples.X.shape
        tall = plan_least_squares(n, d, isinstance(samples.X, Csr)) is LeastSquaresPlan.PRIMAL
        measured = measure_regression(samples, math.sqrt(alphas.min() / samples.weight_unit)) if tall else None
        for alpha in alphas.tolist():
            model = Ridge(alpha, fit_intercept=self.centred)
            fit = (solve_tall(*measured, alpha / samples.weight_unit) if measured else model._solve(samples, alpha))[0]
            yield model._commit(None, d, **model_state(samples, *in_user_units(fit), np.float64, self.y.ndim == 1))


def _by_folds(
    data: _Data, folds: list[Fold], alphas: Array, scorer: Scorer | None, report: Callable[[int, int], None]
) -> Array:
    """Each penalty's mean score."""
    if not isinstance(data.points, Csr):
        require_finite(data.points, "X")  # here, so that the message names the row of X and not of a fold
    folds = [(train, test) for train, test in folds if data.has_weight(train) and data.has_weight(test)]
    if not folds:
        raise ValueError("No fold of cv has rows of positive weight both to train on and to test on.")
    score = scorer or Ridge.score
    scores = []
    for train, test in folds:
        X, y, weighing = data.points[test], data.y[test], data.weighing(test)
        X = lent(X) if scorer else X
        scores.append([score(model, X, y, **weighing) for model in data.models(data.samples(train), alphas)])
        report(len(scores), len(folds))
    return np.mean(scores, axis=0)


class _Echo(Regressor):
    """Predicts what it is given, since a scorer asks a model for the predictions."""

    def predict(self, X: Array) -> Array:
        return X


def _score_predictions(
    scorer: Scorer, truth: Array, predicted: Array, weighing: dict[str, Array], apart: bool
) -> Array:
    """The scores of `predicted`, rows x targets x penalties, with the targets together or apart."""
    if apart:
        columns = range(truth.shape[1])
        return np.array([_score_predictions(scorer, truth[:, j], predicted[:, [j]], weighing, False) for j in columns])
    each = np.moveaxis(predicted, 2, 0)
    return np.array([scorer(_Echo(), values.reshape(truth.shape), truth, **weighing) for values in each], np.float64)


def _as_scorer(scoring: Any) -> Scorer | None:
    if isinstance(scoring, str):
        from sklearn.metrics import get_scorer

        return get_scorer(scoring)
    if scoring is not None and not callable(scoring):
        raise ValueError(f"scoring must be None, the name of a scorer or a function; got {scoring!r}.")
    return scoring
