"""The two boosting estimators: their parameters, the loop over rounds, and predictions."""

import copy
from collections.abc import Callable, Iterator, Mapping
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._core.data.class_weight import class_weights
from fastml._core.data.frames import column_names
from fastml._core.data.sparse import Matrix, as_any_matrix, lent
from fastml._core.data.targets import as_classes, as_targets, encode_labels
from fastml._core.data.validation import (
    Array,
    as_flag,
    as_integer,
    as_real,
    first_place,
    fitted_array,
    refuse_infinity,
    require_choice,
    require_finite,
)
from fastml._core.estimator import (
    Classifier,
    Estimator,
    Regressor,
    as_random_state,
    as_sample_weight,
    one_output,
    public,
)
from fastml._core.runtime.progress import progress
from fastml._core.runtime.threads import jobs
from fastml._core.storage import State
from fastml._core.trees.features import Categories, Encoded, apply_categories, count_categories, learn_categories
from fastml._core.trees.structure import Tree
from fastml._core.trees.walker import Walker, as_samples
from fastml.ensemble import _boosting_objectives as objectives
from fastml.ensemble._boosting_objectives import LOG_LINKED, Objective
from fastml.ensemble._boosting_options import growth_of
from fastml.ensemble._boosting_rounds import Part, Rounds, hold_out, normalised

_MANY_ROWS = 10_000  # above which early stopping is the default; a scorer sees about as many training rows
_CURVES = ("loss_curve_", "validation_loss_curve_", "train_score_", "validation_score_")
_SIGNS = np.array([1.0, -1.0])
# NumPy would convert plain numbers to arrays in each call.
_GREATEST_EXPONENT = np.array(709.0)
_ONE = np.array(1.0)


class HistGradientBoosting(Estimator):
    _derived: ClassVar = ("_walker",)
    _walker: Walker | None = None
    _seen: tuple[Any, Array] | None = None  # while a scorer runs: its X, and the scores of those rows
    _edges: Array  # the thresholds between each column's bins in turn; a column's last is infinite
    _gains: Array  # by column
    trees_: list[Tree]
    baseline_: Array
    categories_: Categories | None
    is_categorical_: Array | None
    feature_importances_: Array
    n_iter_: int
    n_trees_per_iteration_: int
    do_early_stopping_: bool
    train_score_: Array
    validation_score_: Array
    loss_curve_: Array
    validation_loss_curve_: Array

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _targets(self, y: Any, n: int, weights: Array | None) -> tuple[Array, Array | None, State]:
        """The kernels' targets, the final weights, and the fitted attributes that describe y."""
        raise NotImplementedError

    def _held_out_targets(self, y: Any, n: int, weights: Array | None) -> Array:
        """The kernels' targets for `y_val`."""
        raise NotImplementedError

    def _objective(self, training: Part) -> Objective:
        raise NotImplementedError

    def _as_given(self, targets: Array) -> Array:
        """The y that these targets stand for."""
        return targets

    def _tolerance(self, tol: float, first_score: float, score: float) -> float:
        """The least rise from `score` that counts as one."""
        return tol

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: ArrayLike | None = None,
        y_val: ArrayLike | None = None,
        sample_weight_val: ArrayLike | None = None,
    ) -> Self:
        """Fit the trees. NaN in X is a missing value. Early stopping watches `X_val` and `y_val` if they are given."""
        resumes = as_flag(self.warm_start, "warm_start") and self.__sklearn_is_fitted__()
        if (X_val is None) != (y_val is None):
            given, lacking = ("X_val", "y_val") if y_val is None else ("y_val", "X_val")
            raise ValueError(f"{given} is provided, but {lacking} was not provided.")
        if X_val is None and sample_weight_val is not None:
            raise ValueError("sample_weight_val is provided, but X_val and y_val were not provided.")
        model = copy.copy(self)  # the model so far, which replaces this one only when all is done
        with jobs(self.n_jobs):
            whole = model._start(X, y, sample_weight, resumes)
            held_out = None if X_val is None else model._held_out(X_val, y_val, sample_weight_val)
            parts, weight_units = zip(*map(normalised, model._divide(whole, held_out)), strict=True)
            objective = model._objective(parts[0])
            growth = growth_of(self, column_names(X), count_categories(model.categories_, model.n_features_in_))
            if len(objective.baseline) > 1 and growth.slopes.any():
                raise ValueError("monotonic constraints are not supported for multiclass classification.")
            rounds = Rounds(list(parts), objective, growth, weight_units[0])
            if resumes:
                rounds.resume(self._current_walker(), self.baseline_)
            else:
                model.baseline_ = objective.baseline
                model.n_trees_per_iteration_ = len(objective.baseline)
            model._edges = rounds.layout.thresholds
            model._boost(rounds)
        model._restore()
        self.__dict__ = model.__dict__
        return self

    def _start(self, X: Any, y: Any, sample_weight: Any, resumes: bool) -> Part:
        """Read the training data and, unless this is a warm start, become a model of no trees."""
        max_iter = as_integer(self.max_iter, "max_iter", 1)
        if resumes:
            if max_iter < self.n_iter_:
                raise ValueError(
                    f"max_iter={max_iter} must be larger than or equal to n_iter_={self.n_iter_} when warm_start==True"
                )
            encoded, categories = self._encoded(X), self.categories_
        else:
            encoded, categories = learn_categories(X, self.categorical_features)
        matrix: Any = as_any_matrix(encoded.matrix if type(encoded) is Encoded else encoded, "X")
        _require_no_infinity(matrix, "X")
        n, d = matrix.shape
        targets, weights, described = self._targets(y, n, as_sample_weight(sample_weight, n))
        if resumes:
            for name, value in described.items():
                if not np.array_equal(value, getattr(self, name)):
                    raise ValueError(f"A warm start must keep {name.strip('_')}: {getattr(self, name)}, not {value}.")
        else:
            self._commit(
                X,
                d,
                trees_=[],
                categories_=categories,
                is_categorical_=None if categories is None else count_categories(categories, d) >= 0,
                n_iter_=0,
                _gains=np.zeros(d),
                _seed=int(as_random_state(self.random_state, briefly=True).randint(2**32 - 1, dtype=np.uint64)),
                **dict.fromkeys(_CURVES, np.zeros(0)),
                **described,
            )
        return Part(Encoded(matrix, X), matrix, None, targets, weights).present()

    def _held_out(self, X: Any, y: Any, sample_weight: Any) -> Part:
        encoded = self._encoded(X)
        matrix = encoded.matrix
        _require_no_infinity(matrix, "X_val")
        weights = as_sample_weight(sample_weight, len(matrix))
        return Part(encoded, matrix, None, self._held_out_targets(y, len(matrix), weights), weights).present()

    def _divide(self, whole: Part, held_out: Part | None) -> tuple[Part, ...]:
        """Decide whether to stop early, and return the training rows and then any that are held out."""
        if isinstance(self.early_stopping, str):
            require_choice(self.early_stopping, "early_stopping", ("auto",))
            self.do_early_stopping_ = held_out is not None or len(whole) > _MANY_ROWS
        else:
            self.do_early_stopping_ = as_flag(self.early_stopping, "early_stopping")
        size = self.validation_fraction
        if isinstance(size, Integral):
            as_integer(size, "validation_fraction", 1)
        elif size is not None and not 0 < as_real(size, "validation_fraction") < 1:
            raise ValueError(f"validation_fraction must be a share in (0, 1), a count or None; got {size}.")
        if held_out is not None:
            if not self.do_early_stopping_:
                raise ValueError("X_val and y_val are passed to fit while at the same time early_stopping is False.")
            return whole, held_out
        if self.do_early_stopping_ and size is not None:
            return hold_out(whole, size, isinstance(self, Classifier), self._seed)
        return (whole,)

    def _boost(self, rounds: Rounds) -> None:
        """Add rounds until `max_iter`, or until the score of the last part stops rising."""
        patience = as_integer(self.n_iter_no_change, "n_iter_no_change", 1)
        tol = as_real(self.tol, "tol", 0)
        scorer = self._scorer()
        n_parts, unit = len(rounds.parts), rounds.objective.loss_unit
        losses, scores = [], []  # by round, and then by part
        grown: list[Array] = []
        first_round = self.n_iter_
        earlier = (self.validation_score_ if n_parts > 1 else self.train_score_)[:-1]
        constants = [objectives.omitted_constant(self.loss, part.targets, part.weights) for part in rounds.parts]
        watched = (earlier if scorer else (earlier + constants[-1]) / unit).tolist()
        with progress(self.verbose, "Boosting", nested=False) as report:
            for number in range(first_round, self.max_iter + 1):
                losses.append(rounds.evaluate())
                report(number, self.max_iter, f"loss {losses[-1][-1] * unit:.5g}" if self.verbose else "")
                if scorer:
                    self._add_trees(rounds, grown)
                    scores.append([self._scored(scorer, rounds, index) for index in range(n_parts)])
                watched.append(scores[-1][-1] if scorer else -losses[-1][-1])
                if number == self.max_iter:
                    break
                if self.do_early_stopping_ and number > first_round and len(watched) > patience:
                    before = watched[-patience - 1]
                    if not max(watched[-patience:]) > before + self._tolerance(tol, watched[0], before):
                        break
                grown += rounds.booster.grow(self._seed, number)
        self._add_trees(rounds, grown)

        with np.errstate(all="ignore"):  # the squares of huge targets may overflow
            curves = np.array(losses).T * unit
        recorded = dict(zip(_CURVES[:2], curves, strict=False))
        if self.do_early_stopping_:
            rated = np.array(scores).T if scorer else -(curves + np.array(constants)[:, None])
            recorded |= zip(_CURVES[2:], rated, strict=False)
        for name, curve in recorded.items():
            setattr(self, name, np.concatenate([getattr(self, name)[:-1], curve]))
        self.feature_importances_ = self._gains / (self._gains.sum() or 1)

    def _add_trees(self, rounds: Rounds, grown: list[Array]) -> None:
        """Move the newly grown trees into the model."""
        if grown:
            trees, gains = rounds.stored(grown)
            grown.clear()
            self.trees_ = self.trees_ + trees
            self._gains = self._gains + gains
            self.n_iter_ = len(self.trees_) // self.n_trees_per_iteration_

    def _current_walker(self) -> Walker:
        """It is made again if the trees have been replaced."""
        walker = self._walker
        if walker is None or not walker.serves(self.trees_):
            walker = self._walker = Walker(self.trees_)
        return walker

    def _restore(self) -> None:
        self._current_walker()

    def _scorer(self) -> Callable[..., float] | None:
        """What early stopping watches, if it is not the loss."""
        if not (self.scoring is None or isinstance(self.scoring, str) or callable(self.scoring)):
            raise TypeError(f"scoring must be 'loss', a scorer or its name, or None; got {self.scoring!r}.")
        if not self.do_early_stopping_ or self.scoring == "loss":
            return None
        if isinstance(self.scoring, str):
            from sklearn.metrics import get_scorer

            return get_scorer(self.scoring)
        return self.scoring or type(self).score

    def _scored(self, scorer: Callable[..., float], rounds: Rounds, index: int) -> float:
        """The scorer's verdict on a part. It gets the rows as numbers, and a model that already knows their scores."""
        part = rounds.parts[index]
        places = np.arange(0, len(part), 1 if index else -(-len(part) // _MANY_ROWS))
        X = lent(part.matrix[places if part.rows is None else part.rows[places]])
        model = object.__new__(type(self))
        model.__dict__ = {name: value for name, value in vars(self).items() if name != "feature_names_in_"}
        model.categories_ = None
        model._seen = X, rounds.scores_of(index)[places] * rounds.objective.unit
        weighted = {} if part.weights is None else {"sample_weight": part.weights[places]}
        return float(scorer(model, X, self._as_given(part.targets[places]), **weighted))

    def _encoded(self, X: Any) -> Encoded:
        self._require_fitted()
        numbers = X if self.categories_ is None else apply_categories(X, self.categories_)
        matrix: Any = self._like_fitted(numbers, sparse=True)
        return Encoded(matrix, X)

    def _scores(self, X: Any) -> Array:
        """The baseline plus the trees' values: (rows, n_trees_per_iteration_)."""
        if self._seen is not None and X is self._seen[0]:
            return self._seen[1].copy()
        with jobs(self.n_jobs):
            encoded = self._encoded(X)
            baseline = self._baseline()
            sums = np.empty((len(encoded.matrix), len(baseline)))
            sums[:] = baseline
            return self._current_walker().add_values(encoded, sums, in_turn=True) if self.trees_ else sums

    def _baseline(self) -> Array:
        return fitted_array(self.baseline_, "baseline_", self.n_trees_per_iteration_)

    def _staged_scores(self, X: Any) -> Iterator[Array]:
        samples = as_samples(self._encoded(X))
        sums = np.tile(self._baseline(), (samples.n, 1))
        trees, width = self.trees_, len(self.baseline_)
        for first in range(0, len(trees), width):
            with jobs(self.n_jobs):
                Walker(trees[first : first + width]).add_values(samples, sums, in_turn=True)
            yield sums.copy()


def _require_no_infinity(matrix: Matrix, name: str) -> None:
    if isinstance(matrix, np.ndarray):
        refuse_infinity(matrix, name)


@public
class HistGradientBoostingRegressor(Regressor, HistGradientBoosting):
    """A sum of small trees, each fitted to what the trees before it left unexplained.

    Parameters
    ----------
    loss : {"squared_error", "absolute_error", "quantile", "poisson", "gamma"}
        The first three predict the mean, the median and a quantile. The last two predict a positive mean, of counts
        and of amounts.
    quantile : float or None
        The level, from 0 to 1, of the quantile loss.
    learning_rate : float
        The share of each tree's full step that is taken.
    max_iter : int
        The most rounds. Each adds one tree, or one for each of more than two classes.
    max_leaf_nodes, max_depth : int or None
        Limits on a tree's size. The splits that gain most are made first.
    min_samples_leaf : int
        The fewest rows in a leaf, whatever they weigh.
    l2_regularization : float
        A penalty on the leaves' values, which is added to each leaf's curvature.
    max_features : float
        The share of the features that each split draws.
    max_bins : int
        The most bins, up to 255, for the values of a numeric feature. Missing values have one more.
    categorical_features : "from_dtype", None, or a list of positions, names or flags
        The columns to split by subsets of their values, of which they may have any number. `"from_dtype"` takes a
        frame's categorical and text columns.
    monotonic_cst : list or dict, optional
        By position or by name: 1 if the prediction must never fall as a feature rises, -1 if it must never rise, or 0.
    interaction_cst : "pairwise", "no_interactions", or a list of sets of positions, optional
        The features that may share a path from a tree's root. Those in no set form one more.
    warm_start : bool
        Whether `fit` adds rounds to those already fitted.
    early_stopping : "auto" or bool
        Whether to stop when the score stops rising. "auto" does above 10,000 rows, or if `fit` is given `X_val`.
    scoring : "loss", a scorer or its name in scikit-learn, or None
        The score that early stopping watches. None is the `score` method.
    validation_fraction : float, int or None
        The share or number of rows held out for early stopping. With None, the training rows are watched.
    n_iter_no_change, tol : int, float
        Fitting stops after so many rounds without a rise of `tol`. If the score has the units of y, `tol` is a share
        of the error that is left or of that already removed, whichever is less.
    verbose : bool
        Whether to show a progress bar, with the loss.
    random_state : int, NumPy generator or None
        Seeds the rows held out and the draws of features. Nothing else is random.
    n_jobs : int, optional
        The number of threads.

    Attributes
    ----------
    trees_ : list of fastml.tree.Tree
        Round after round. Their leaves' values already include the learning rate.
    baseline_ : array of shape (n_trees_per_iteration_,)
        The score before any tree.
    n_iter_, n_trees_per_iteration_ : int
        The number of rounds, and of trees in each.
    feature_importances_ : array of shape (n_features,)
        Each feature's share of the gains of all splits.
    loss_curve_, validation_loss_curve_ : arrays of shape (n_iter_ + 1,)
        The mean loss at the start and after each round. The second is empty if no rows were held out.
    do_early_stopping_ : bool
        Whether early stopping was on.
    train_score_, validation_score_ : arrays of shape (n_iter_ + 1,)
        The scores that early stopping saw, or empty without it. The loss is negated, so that higher is better.
    is_categorical_, categories_ : array, list
        For each feature, whether it is categorical, and its sorted values or None. Both are None if no feature is.

    Examples
    --------
    >>> import numpy as np
    >>> from fastml.ensemble import HistGradientBoostingRegressor
    >>> X = np.arange(200).reshape(-1, 1) % 10
    >>> model = HistGradientBoostingRegressor().fit(X, X[:, 0] ** 2)
    >>> model.predict([[3], [7]]).round(1)
    array([ 9., 49.])
    """

    def __init__(
        self,
        loss: str = "squared_error",
        *,
        quantile: float | None = None,
        learning_rate: float = 0.1,
        max_iter: int = 100,
        max_leaf_nodes: int | None = 31,
        max_depth: int | None = None,
        min_samples_leaf: int = 20,
        l2_regularization: float = 0.0,
        max_features: float = 1.0,
        max_bins: int = 255,
        categorical_features: Any = "from_dtype",
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        warm_start: bool = False,
        early_stopping: str | bool = "auto",
        scoring: Any = "loss",
        validation_fraction: float | None = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-7,
        verbose: int = 0,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep_parameters(locals())

    def _targets(self, y: Any, n: int, weights: Array | None) -> tuple[Array, Array | None, State]:
        require_choice(self.loss, "loss", objectives.REGRESSION_LOSSES)
        return self._checked(y, n, weights, "y"), weights, {"_log_link": self.loss in LOG_LINKED}

    def _held_out_targets(self, y: Any, n: int, weights: Array | None) -> Array:
        return self._checked(y, n, weights, "y_val")

    def _checked(self, y: Any, n: int, weights: Array | None, name: str) -> Array:
        targets = one_output(as_targets(y, n)).astype(np.float64, copy=False)
        objectives.require_domain(self.loss, targets if weights is None else np.where(weights > 0, targets, 1), name)
        return targets

    def _objective(self, training: Part) -> Objective:
        level = 0.5
        if self.loss == "quantile" and not 0 < (level := as_real(self.quantile, "quantile")) < 1:
            raise ValueError(f"quantile must lie between 0 and 1; got {level}.")
        return objectives.regression(self.loss, level, training.targets, training.weights)

    def _tolerance(self, tol: float, first_score: float, score: float) -> float:
        """An easy effect inflates the error that has been removed, and outliers inflate that which is left."""
        is_error = self.scoring == "loss" or (isinstance(self.scoring, str) and self.scoring.startswith("neg_"))
        return tol * min(abs(score - first_score), abs(score)) if is_error else tol

    def _predicted(self, scores: Array) -> Array:
        return np.exp(scores[:, 0]) if self._log_link else scores[:, 0]

    def predict(self, X: ArrayLike) -> Array:
        """The predicted target of each row."""
        return self._predicted(self._scores(X))

    def staged_predict(self, X: ArrayLike) -> Iterator[Array]:
        """`predict` after each round."""
        return map(self._predicted, self._staged_scores(X))


@public
class HistGradientBoostingClassifier(Classifier, HistGradientBoosting):
    """A sum of small trees that gives the log-odds of two classes, or one such sum for each of more.

    Parameters
    ----------
    loss : {"log_loss"}
        The logistic loss for two classes, and the softmax loss for more.
    class_weight : "balanced" or a dict from class to weight, optional
        Multiplies the sample weights. "balanced" is inverse to the number of rows in each class.
    learning_rate, max_iter, max_leaf_nodes, max_depth, min_samples_leaf, l2_regularization, max_features, max_bins
        As in `HistGradientBoostingRegressor`.
    categorical_features, monotonic_cst, interaction_cst, warm_start
        Likewise. A monotonic constraint is on the probability of the second of two classes.
    early_stopping, scoring, validation_fraction, n_iter_no_change, tol, verbose, random_state, n_jobs
        Likewise. Each class gives its share of the rows held out.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
        The sorted labels. The other attributes are those of `HistGradientBoostingRegressor`. With more than two
        classes, `trees_[t]` adds to the score of class `t % n_classes`.

    Examples
    --------
    >>> import numpy as np
    >>> from fastml.ensemble import HistGradientBoostingClassifier
    >>> X = np.random.default_rng(0).normal(size=(1000, 2))
    >>> y = np.where(X[:, 0] * X[:, 1] > 0, "same", "opposite")
    >>> HistGradientBoostingClassifier().fit(X, y).predict([[1, 1], [1, -1]]).tolist()
    ['same', 'opposite']
    """

    classes_: Array

    def __init__(
        self,
        loss: str = "log_loss",
        *,
        learning_rate: float = 0.1,
        max_iter: int = 100,
        max_leaf_nodes: int | None = 31,
        max_depth: int | None = None,
        min_samples_leaf: int = 20,
        l2_regularization: float = 0.0,
        max_features: float = 1.0,
        max_bins: int = 255,
        categorical_features: Any = "from_dtype",
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        warm_start: bool = False,
        early_stopping: str | bool = "auto",
        scoring: Any = "loss",
        validation_fraction: float | None = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-7,
        verbose: int = 0,
        random_state: Any = None,
        class_weight: Mapping[Any, float] | str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep_parameters(locals())

    def _targets(self, y: Any, n: int, weights: Array | None) -> tuple[Array, Array | None, State]:
        require_choice(self.loss, "loss", ("log_loss",))
        labels = one_output(as_classes(y, n))
        if weights is None:
            classes, codes = encode_labels(labels)
        else:
            codes = np.zeros(n, np.intp)
            classes, codes[weights > 0] = encode_labels(labels[weights > 0])
        codes = codes.astype(np.min_scalar_type(-len(classes)))
        if self.class_weight is not None:
            by_class = class_weights(self.class_weight, classes, codes, None if weights is None else weights > 0)
            weights = by_class[codes] * (1 if weights is None else weights)
            require_finite(weights, "sample_weight times class_weight")
            if not weights.any():
                raise ValueError("class_weight leaves every sample with a weight of zero.")
        return codes, weights, {"classes_": classes}

    def _held_out_targets(self, y: Any, n: int, weights: Array | None) -> Array:
        labels = one_output(as_classes(y, n))
        names, places = encode_labels(labels)
        known = {name: code for code, name in enumerate(self.classes_.tolist())}
        codes = np.array([known.get(name, -1) for name in names.tolist()])[places]
        if (unknown := (codes < 0) & (weights is None or weights > 0)).any():
            raise ValueError(f"y_val holds {labels[unknown][0]} at {first_place(unknown)}, which is not a class of y.")
        return codes

    def _objective(self, training: Part) -> Objective:
        return objectives.classification(training.targets, training.weights, len(self.classes_))

    def _as_given(self, targets: Array) -> Array:
        return self.classes_[targets]

    def _labels(self, scores: Array) -> Array:
        return self.classes_.take(scores[:, 0] > 0 if scores.shape[1] == 1 else scores.argmax(axis=1))

    def _probabilities(self, scores: Array) -> Array:
        """It overwrites the scores."""
        if len(self.classes_) == 1:
            return np.ones_like(scores)
        if len(self.classes_) == 2:
            odds_against = np.exp(np.minimum(scores * _SIGNS, _GREATEST_EXPONENT))
            return np.reciprocal(odds_against + _ONE)
        scores -= scores.max(axis=1, keepdims=True)
        np.exp(scores, out=scores)
        scores /= scores.sum(axis=1, keepdims=True)
        return scores

    def predict(self, X: ArrayLike) -> Array:
        """The likeliest class of each row; a tie goes to the smallest label."""
        return self._labels(self._scores(X))

    def predict_proba(self, X: ArrayLike) -> Array:
        """The probability of each class, for each row."""
        return self._probabilities(self._scores(X))

    def decision_function(self, X: ArrayLike) -> Array:
        """The log-odds of the second of two classes, or a column of scores for each of more."""
        return _flat_if_single(self._scores(X))

    def staged_predict(self, X: ArrayLike) -> Iterator[Array]:
        """`predict` after each round."""
        return map(self._labels, self._staged_scores(X))

    def staged_predict_proba(self, X: ArrayLike) -> Iterator[Array]:
        """`predict_proba` after each round."""
        return map(self._probabilities, self._staged_scores(X))

    def staged_decision_function(self, X: ArrayLike) -> Iterator[Array]:
        """`decision_function` after each round."""
        return map(_flat_if_single, self._staged_scores(X))


def _flat_if_single(scores: Array) -> Array:
    return scores[:, 0] if scores.shape[1] == 1 else scores
