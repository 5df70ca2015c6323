"""What the boosting estimators share: the loop over rounds, and the sum of the trees."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._core.data.frames import column_names
from fastml._core.data.sparse import Matrix, as_any_matrix, lent
from fastml._core.data.validation import (
    Array,
    as_flag,
    as_integer,
    as_real,
    fitted_array,
    refuse_infinity,
    require_choice,
)
from fastml._core.estimator import (
    Classifier,
    Estimator,
    as_random_state,
    as_sample_weight,
)
from fastml._core.runtime.progress import progress
from fastml._core.runtime.threads import jobs
from fastml._core.storage import State
from fastml._core.trees.features import Categories, Encoded, apply_categories, count_categories, learn_categories
from fastml._core.trees.structure import Tree
from fastml._core.trees.walker import Walker, as_samples
from fastml.ensemble import _boosting_objectives as objectives
from fastml.ensemble._boosting_objectives import Objective
from fastml.ensemble._boosting_options import growth_of
from fastml.ensemble._boosting_rounds import Part, Rounds, hold_out, normalised
from fastml.ensemble._glossary import documented

_MANY_ROWS = 10_000  # above which early stopping is the default; a scorer sees about as many training rows
_CURVES = ("loss_curve_", "validation_loss_curve_", "train_score_", "validation_score_")


@documented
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
        """Fit the trees, one round after another.

        Parameters
        ----------
        {X}
        y : array-like of shape (n_samples,)
            Each sample's class or target.
        {sample_weight}
        X_val, y_val, sample_weight_val : array-like, default=None
            Samples for early stopping to watch, with their targets and weights. No rows of X are then held out.

        Returns
        -------
        {self}
        """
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
        if self.categories_ is not None:
            self._require_names(X)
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
