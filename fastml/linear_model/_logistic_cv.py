"""Logistic regression whose penalty is chosen by cross-validation."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np

from fastml._core.data.resolution import column_precisions
from fastml._core.data.sparse import lent
from fastml._core.data.validation import Array, as_flag, as_integer, as_vector
from fastml._core.estimator import as_sample_weight, public
from fastml._core.folds import Fold, make_folds
from fastml._core.linalg.samples import float_type
from fastml._core.linear_classifier import Labelled, linear_state
from fastml._core.runtime.limits import require_memory
from fastml._core.runtime.progress import progress
from fastml._core.runtime.threads import jobs
from fastml._kernels.base.pool import side_by_side
from fastml.linear_model._glossary import documented
from fastml.linear_model._logistic import UNFINISHED, LogisticModel, LogisticRegression
from fastml.linear_model._logistic_problem import Settings, pose, solve

_DEFAULT_COUNT = 10
_FIT_COST = 20  # nanoseconds for each value of X in a fit, roughly


class _Fit(NamedTuple):
    state: dict[str, Any]  # as `linear_state` gives it
    n_iter: int
    converged: bool


@public
@documented
class LogisticRegressionCV(LogisticModel):
    """`LogisticRegression` with the penalty that scores best on held-out rows.

    Each fold is fitted from the strongest penalty to the weakest, and the folds run side by side.

    Parameters
    ----------
    alphas : int or sequence of float, default=10
        The strengths of the penalty to try, or how many to space geometrically from 1e4 down to 1e-4.
    Cs : int or sequence of float, default=10
        Their inverses. Set either this or `alphas`.
    l1_ratios : sequence of float, default=None
        The shares of L1 to try with each strength. None is L2 alone.
    {fit_intercept.logistic}
    cv : int, splitter or iterable of (train, test), default=None
        The folds. A number gives so many stratified, unshuffled folds, and None gives five.
    {dual, penalty}
    scoring : str or callable, default=None
        What to maximise, which the `score` method also returns. None and "accuracy" are the share of right labels, and
        "neg_log_loss" is the mean log-likelihood. Other names are looked up in scikit-learn. A function takes ``(model,
        X, y)``.
    {solver.logistic, tol.logistic, max_iter.logistic, class_weight, n_jobs, verbose}
    refit : bool, default=True
        Whether to fit all the rows with the best penalty. If false, the folds' best models are averaged.
    {intercept_scaling, random_state.unused}
    use_legacy_attributes : bool, default=False
        Whether to lay the attributes out as scikit-learn did up to 1.9: `scores_` and `coefs_paths_` as dicts by class,
        with the axis of `l1_ratios` after that of the strengths, and `C_` and `l1_ratio_` as arrays.

    Attributes
    ----------
    {classes_, coef_.logistic, intercept_.logistic}
    alpha_, C_, l1_ratio_ : float
        The best penalty. Of several that tie, the first strength wins.
    alphas_, Cs_, l1_ratios_ : ndarray
        The values that were tried.
    scores_ : ndarray of shape (n_folds, n_l1_ratios, n_alphas)
        Each fit's score on its held-out rows.
    n_iter_ : ndarray of shape (n_folds, n_l1_ratios, n_alphas)
        Each fit's number of Newton steps.
    coefs_paths_ : ndarray of shape (n_folds, n_l1_ratios, n_alphas, len(coef_), n_features + fit_intercept)
        Each fit's coefficients, and then its intercept.
    {solver_, n_features_in_, feature_names_in_}

    Examples
    --------
    >>> import numpy as np
    >>> from fastml.linear_model import LogisticRegressionCV
    >>> random = np.random.default_rng(0)
    >>> X = random.normal(size=(300, 20))
    >>> y = X[:, 0] + random.logistic(size=300) > 0
    >>> LogisticRegressionCV(alphas=[1e4, 10, 0.01], scoring="neg_log_loss").fit(X, y).alpha_
    10.0
    """

    def __init__(
        self,
        *,
        alphas: Any = _DEFAULT_COUNT,
        Cs: Any = _DEFAULT_COUNT,
        l1_ratios: Any = None,
        fit_intercept: bool = True,
        cv: Any = None,
        dual: bool = False,
        penalty: str | None = "auto",
        scoring: Any = None,
        solver: str = "auto",
        tol: float = 1e-4,
        max_iter: int = 100,
        class_weight: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        refit: bool = True,
        intercept_scaling: float = 1.0,
        random_state: Any = None,
        use_legacy_attributes: bool = False,
    ) -> None:
        self.alphas = alphas
        self.Cs = Cs
        self.l1_ratios = l1_ratios
        self.fit_intercept = fit_intercept
        self.cv = cv
        self.dual = dual
        self.penalty = penalty
        self.scoring = scoring
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.class_weight = class_weight
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.refit = refit
        self.intercept_scaling = intercept_scaling
        self.random_state = random_state
        self.use_legacy_attributes = use_legacy_attributes

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **split_arguments: Any) -> Self:
        """Choose the penalty on the folds, and then fit with it.

        Parameters
        ----------
        {X.sparse, y.labels, sample_weight}
            The weights count in the scores too.
        **split_arguments
            Arguments for the splitter in `cv`, such as ``groups``.

        Returns
        -------
        {self}
        """
        alphas, Cs = self._strengths()
        ratios = [None] if self.l1_ratios is None else _as_grid(self.l1_ratios, "l1_ratios").tolist()
        grid = [[self._settings(alpha, ratio) for alpha in alphas.tolist()] for ratio in ratios]
        if self.penalty in ("l1", "l2"):
            grid = grid[:1]
        refit, legacy = as_flag(self.refit, "refit"), as_flag(self.use_legacy_attributes, "use_legacy_attributes")
        scorer = _scorer(self.scoring)
        given = Labelled.read(X, y, sample_weight)
        rows = given.present()
        self._require_classes(rows.classes)
        if split_arguments and not hasattr(self.cv, "split"):
            raise ValueError(f"{min(split_arguments)} is for a splitter, and cv is not one.")
        folds = make_folds(self.cv, X, y, stratified=True, **split_arguments)
        folds = _among_present(folds, given.weights)
        weighted, d, dtype = rows.weighted(self.class_weight), rows.X.shape[1], float_type(rows.X)
        with jobs(self.n_jobs):
            with progress(self.verbose, type(self).__name__):
                fits = _fit_folds(weighted, column_precisions(X, rows.X.dtype), folds, grid)
            if not all(fit.converged for fit in fits.flat):
                self._warn(UNFINISHED.format(self.max_iter), 2)
            scores = np.array([_score(own, rows, test, scorer) for own, (_, test) in zip(fits, folds, strict=True)])
            paths = _paths(fits)
            at_ratio, at_alpha = _best(scores.sum(axis=0, keepdims=True) if refit else scores)
            mean = paths[np.arange(len(folds)), at_ratio, at_alpha].mean(axis=0)
            if refit:
                best = grid[at_ratio[0]][at_alpha[0]]
                state = self._fit_rows(X, weighted, best, (mean[:, :-1], mean[:, -1]), None)
            else:
                state = linear_state(mean[:, :-1], mean[:, -1], None, dtype)
        l1_ratios = np.array([line[0].l1_ratio for line in grid])
        chosen = {"alpha_": float(alphas[at_alpha].mean()), "C_": float(Cs[at_alpha].mean())}
        state |= chosen | {"classes_": rows.classes, "solver_": self.solver, "alphas_": alphas, "Cs_": Cs}
        state |= {
            "l1_ratio_": float(l1_ratios[at_ratio].mean()),
            "l1_ratios_": l1_ratios,
            "scores_": scores,
            "coefs_paths_": paths[..., : d + bool(self.fit_intercept)].astype(dtype),
            "n_iter_": np.array([fit.n_iter for fit in fits.flat], np.int32).reshape(fits.shape),
        }
        if not refit:  # the mean is of what was given
            state |= {"C_": _inverse(state["alpha_"])} if _is_default(self.Cs) else {"alpha_": _inverse(state["C_"])}
        return self._commit(X, d, **(state | _legacy_layout(state, self.l1_ratios is not None) if legacy else state))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The model's `scoring` on these rows.

        Parameters
        ----------
        {X.sparse, y.labels, sample_weight}

        Returns
        -------
        score : float
        """
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        return float(_scorer(self.scoring)(self, X, y, **weights))

    def _strengths(self) -> tuple[Array, Array]:
        """The alphas and the Cs."""
        if not (_is_default(self.alphas) or _is_default(self.Cs)):
            raise ValueError("Set alphas or Cs, which are 1 / alphas, but not both.")
        name, given = ("alphas", self.alphas) if _is_default(self.Cs) else ("Cs", self.Cs)
        if isinstance(given, Integral):
            Cs = np.logspace(-4, 4, as_integer(given, name, 1))
            return 1 / Cs, Cs
        values = np.array(given, np.float64)
        inverses = _inverse(values)
        alphas, Cs = (values, inverses) if name == "alphas" else (inverses, values)
        if not (np.isfinite(alphas) & (values >= 0)).all():
            raise ValueError(f"{name} must be positive, though alpha may be 0 and C infinite; got {given!r}.")
        return _as_grid(alphas, name), Cs


def _is_default(strengths: Any) -> bool:
    return isinstance(strengths, Integral) and int(strengths) == _DEFAULT_COUNT


def _inverse(values: Any) -> Any:
    with np.errstate(divide="ignore"):
        return np.divide(1.0, values)


def _as_grid(values: Any, name: str) -> Array:
    if not len(grid := as_vector(values, name)):
        raise ValueError(f"{name} must hold at least one value.")
    return grid.astype(np.float64)


def _among_present(folds: list[Fold], weights: Array | None) -> list[Fold]:
    """The folds, numbered among the rows whose weight is not 0."""
    if weights is None or weights.all():
        return folds
    numbers = (weights > 0).cumsum() - 1
    folds = [(numbers[train[weights[train] > 0]], numbers[test[weights[test] > 0]]) for train, test in folds]
    if not all(len(train) and len(test) for train, test in folds):
        raise ValueError("cv gave a fold whose training or test rows all have weight 0.")
    return folds


def _fit_folds(rows: Labelled, precision: float | Array, folds: list[Fold], grid: list[list[Settings]]) -> Array:
    """A `_Fit` for each fold, ratio and strength. A fold gives the other rows weight 0, so X is not copied."""
    (n, d), fits = rows.X.shape, np.empty((len(folds), len(grid), len(grid[0])), object)
    n_scores = len(rows.classes) if len(rows.classes) > 2 else 1
    require_memory(24.0 * fits.size * n_scores * d, f"The coefficients of {fits.size:,} fits", "Try fewer penalties.")
    strongest_first = np.argsort([-settings.alpha for settings in grid[0]], kind="stable")

    def fit_path(task: tuple[int, ...]) -> None:
        fold, line = task
        weights = np.bincount(folds[fold][0], minlength=n) * (1.0 if rows.weights is None else rows.weights)
        if not weights.any():
            raise ValueError("cv gave a fold whose training rows all have weight 0.")
        problem, theta = pose(rows._replace(weights=weights), grid[line][strongest_first[0]], precision), None
        for j in strongest_first:
            found = solve(problem, grid[line][j], theta)
            theta = found.theta
            state = linear_state(*problem.coefficients(theta), problem.base, np.float64)
            fits[fold, line, j] = _Fit(state, found.n_iter, found.converged)

    n_values = rows.X.size if isinstance(rows.X, np.ndarray) else len(rows.X.data)
    side_by_side(fit_path, np.ndindex(fits.shape[:2]), _FIT_COST * n_values * fits.size)
    return fits


def _paths(fits: Array) -> Array:
    tables = np.array([np.column_stack([fit.state["coef_"], fit.state["intercept_"]]) for fit in fits.flat])
    return tables.reshape(fits.shape + tables.shape[1:])


def _score(fits: Array, rows: Labelled, test: Array, scorer: Callable[..., float]) -> Array:
    """The scores of one fold's fits on its test rows."""
    X = rows.X[test]
    X = X if scorer in _OWN_SCORERS.values() else lent(X)
    y = rows.classes.take(rows.codes[test])
    weights = {} if rows.weights is None else {"sample_weight": rows.weights[test]}
    scores = []
    for fit in fits.flat:
        model = LogisticRegression()._commit(None, rows.X.shape[1], classes_=rows.classes, **fit.state)
        scores.append(scorer(model, X, y, **weights))
    return np.array(scores, np.float64).reshape(fits.shape)


def _best(scores: Array) -> tuple[Array, ...]:
    """The ratio and the strength of the highest score in each table. The first strength wins a tie."""
    if np.isnan(scores).all(axis=(1, 2)).any():
        raise ValueError("Every penalty scores NaN, so none can be chosen. A test fold may lack a class.")
    flat = np.nanargmax(scores.transpose(0, 2, 1).reshape(len(scores), -1), axis=1)
    return np.divmod(flat, scores.shape[1])[::-1]


def _mean_log_likelihood(model: LogisticModel, X: Any, y: Any, sample_weight: Any = None) -> float:
    logs, labels = model.predict_log_proba(X), np.asarray(y).reshape(-1)
    codes = model.classes_.searchsorted(labels).clip(max=len(model.classes_) - 1)
    if len(labels) != len(logs) or (model.classes_[codes] != labels).any():
        raise ValueError("y must hold one of the model's classes for each row of X.")
    own = logs[np.arange(len(logs)), codes].astype(np.float64)
    return float(np.average(own, weights=as_sample_weight(sample_weight, len(own))))


_OWN_SCORERS: dict[str | None, Callable[..., float]] = {
    None: LogisticModel.score,
    "accuracy": LogisticModel.score,
    "neg_log_loss": _mean_log_likelihood,
}


def _scorer(scoring: Any) -> Callable[..., float]:
    if callable(scoring):
        return scoring
    if scoring is not None and not isinstance(scoring, str):
        raise TypeError(f"scoring must be None, a name or a function of (model, X, y); got {scoring!r}.")
    if scoring in _OWN_SCORERS:
        return _OWN_SCORERS[scoring]
    from sklearn.metrics import get_scorer

    return get_scorer(scoring)


def _legacy_layout(state: dict[str, Any], has_ratios: bool) -> dict[str, Any]:
    """The attributes that scikit-learn once held for each class."""
    classes = state["classes_"] if len(state["classes_"]) > 2 else state["classes_"][1:]
    scores, paths, n_iter = (
        state[name].swapaxes(1, 2) if has_ratios else state[name][:, 0]
        for name in ("scores_", "coefs_paths_", "n_iter_")
    )
    return {
        "scores_": {label: scores.copy() for label in classes},
        "coefs_paths_": {label: paths[..., row, :].copy() for row, label in enumerate(classes)},
        "n_iter_": n_iter[None],
        "alpha_": np.full(len(classes), state["alpha_"]),
        "C_": np.full(len(classes), state["C_"]),
        "l1_ratio_": np.full(len(classes), state["l1_ratio_"] if has_ratios else None),
        "l1_ratios_": state["l1_ratios_"] if has_ratios else np.array([None]),
    }
