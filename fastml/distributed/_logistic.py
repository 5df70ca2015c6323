"""Logistic regression over blocks, by the single-machine solver: each sum over the rows is a pass of Dask tasks."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Self

import dask
import numpy as np

from fastml import linear_model
from fastml._core.data.class_weight import class_weights
from fastml._core.data.resolution import column_precisions, is_constant
from fastml._core.data.scaling import difference, integer_origin
from fastml._core.data.targets import as_classes, encode_labels
from fastml._core.data.validation import Array, require_finite
from fastml._core.estimator import as_sample_weight, one_output, public
from fastml._core.linalg.factor import factorise
from fastml._core.linalg.samples import affine, float_type
from fastml._core.linalg.scatter import measure_scatter
from fastml._core.linear_classifier import Labelled
from fastml._core.optimise.risk import Costs, EmpiricalRisk, choose_origin, dense_gram_cost, total
from fastml._core.runtime.progress import progress
from fastml._kernels.loss.losses import loss_named
from fastml.distributed._blocks import Blocks, blocks_like_fitted, by_blocks, is_lazy, merged, shared, task
from fastml.distributed._glossary import documented, with_sections_of
from fastml.distributed._linear import _NO_WEIGHT, _block_weights, _stand_in, _weights_alongside
from fastml.distributed._neighbors import _score
from fastml.linear_model._logistic_problem import LogisticProblem, Settings
from fastml.linear_model._logistic_span import SpanProblem
from fastml.preprocessing._scaler import ColumnMoments, measure_columns

_TASK = 2e6  # nanoseconds that Dask spends on a block in one pass
_READ = 1.0  # nanoseconds to fetch or make a byte of a block
_MOST_EAGER_UNKNOWNS = 300  # up to which a Hessian may be sent back with each gradient
_MOST_SPANNED_COLUMNS = 1000


class Survey(NamedTuple):
    """Of the rows of a block that have any weight."""

    classes: Array
    totals: Array  # the weight of each class
    least: Array  # the least weight in each class
    base: Array | None  # a point among integers that float64 would round
    origin: Array
    columns: ColumnMoments


def _survey(block: Array, y: Any, weights: Any) -> Survey | None:
    require_finite(block, "X")
    labels, weights = one_output(as_classes(y, len(block))), _block_weights(weights, len(block))
    if weights is not None and not weights.any():
        return None
    present = slice(None) if weights is None else weights > 0
    classes, codes = encode_labels(labels[present])
    own = np.ones(len(codes)) if weights is None else weights[present]
    least = np.full(len(classes), np.inf)
    np.minimum.at(least, codes, own)
    base, origin = integer_origin(block, weights), choose_origin(block, weights)
    return Survey(classes, np.bincount(codes, own), least, base, origin, measure_columns(block, weights))


class Reading(NamedTuple):
    """How a block becomes a risk. Its columns are (X - base - shift) basis."""

    classes: Array
    by_class: Array | None  # a factor for the weights
    origin: Array
    base: Array | None
    shift: Array | None = None
    basis: Array | None = None

    @property
    def k(self) -> int:
        return len(self.classes) if len(self.classes) > 2 else 1

    def codes(self, y: Any) -> Array:
        """A label that only rows of weight 0 have gets the code of another."""
        return self.classes.searchsorted(np.ravel(y)).clip(max=len(self.classes) - 1)

    def weights(self, codes: Array, weights: Any) -> Array | None:
        weights = _block_weights(weights, len(codes))
        if self.by_class is None:
            return weights
        return self.by_class[codes] * (1 if weights is None else weights)

    def risk(self, X: Array, y: Any, weights: Any) -> EmpiricalRisk:
        codes = self.codes(y)
        if self.base is not None:
            X = difference(X, self.base)
        if self.shift is not None and self.basis is not None:
            X = affine(X, self.shift, self.basis, self.origin, np.float64)
        loss = loss_named("logistic" if self.k == 1 else "softmax")
        return EmpiricalRisk(X, codes.astype(np.float64), self.weights(codes, weights), loss, self.k, self.origin)


def _answers(block: Array, y: Any, weights: Any, reading: Reading, theta: Array, question: Any) -> tuple[Any, ...]:
    """The block's value and gradient at theta, and then the arrays that answer the question, if there is one."""
    with np.errstate(all="ignore"):
        risk = reading.risk(block, y, weights)
        found = risk.evaluate(theta)
        answer = question(risk) if question else ()
    return *found, *(answer if isinstance(answer, tuple) else [answer])


def _add(*parts: tuple[Any, ...]) -> Any:
    with np.errstate(all="ignore"):
        return total(parts)


class BlockRisk:
    """A `Risk` of Dask blocks. Nothing stays on the workers, so each pass works out the curvatures again.

    A pass costs mostly its reading. So where a Hessian costs less than that, it comes with every gradient.
    """

    def __init__(self, blocks: Blocks, labels: list[Any], weights: list[Any], reading: Reading) -> None:
        self.blocks, self.labels, self.weights, self.reading = blocks, labels, weights, reading
        self.origin = reading.origin
        d, k = len(self.origin), reading.k
        self.shape = (d + 1, k)
        row_bytes = blocks.d * blocks.array.dtype.itemsize
        one_pass = _TASK * len(blocks.parts) + blocks.n * (_READ * row_bytes + d * k * 0.1)
        n_grams, gram = max(1, k * (k - 1) // 2), dense_gram_cost(blocks.n, d)
        self._eager = n_grams * gram <= one_pass and (d + 1) * k <= _MOST_EAGER_UNKNOWNS
        self.costs = Costs(one_pass, 0 if self._eager else gram + one_pass / n_grams, max(blocks.sizes) * row_bytes)
        self._theta = np.zeros(self.shape)
        self._hessian: Array | None = None

    def evaluate(self, theta: Array) -> tuple[float, Array]:
        self._theta = theta.copy()
        value, gradient, *hessian = self._summed(operator.methodcaller("hessian") if self._eager else None)
        self._hessian = hessian[0] if hessian else None
        return float(value), gradient

    def hessian_times(self, vector: Array, float32: bool = False) -> Array:
        return self._ask("hessian_times", vector)[0]

    def reach(self, step: Array) -> float:
        parts = self._tasks(operator.methodcaller("reach", step))
        return float(max(dask.compute(*(part[2] for part in parts))))

    def hessian(self, nearly: bool = False) -> Array:
        return self._ask("hessian")[0] if self._hessian is None else self._hessian.copy()

    def mean_block(self, float32: bool = False) -> Array:
        return self._ask("mean_block")[0]

    def diagonals(self) -> tuple[Array, Array]:
        last, diagonal = self._ask("diagonals")
        return last, diagonal

    def _ask(self, method: str, *arguments: Array) -> list[Array]:
        return self._summed(operator.methodcaller(method, *arguments))[2:]

    def _summed(self, question: Callable[[EmpiricalRisk], Any] | None) -> list[Any]:
        return [np.array(part) for part in merged(self._tasks(question), _add).compute()]  # ours to overwrite

    def _tasks(self, question: Callable[[EmpiricalRisk], Any] | None) -> list[Any]:
        answer = shared(functools.partial(_answers, reading=self.reading, theta=self._theta, question=question))
        return self.blocks.map(_call, answer, self.labels, self.weights)


def _call(block: Array, function: Callable[..., Any], *arguments: Any) -> Any:
    return function(block, *arguments)


def _all_weights(reading: Reading, y: Any, weights: Any) -> Array | None:
    return reading.weights(reading.codes(y), weights)


def _over_span(problem: LogisticProblem, risk: BlockRisk, X: Any) -> LogisticProblem:
    """The same problem over orthonormal columns, which one more pass finds, as a fit with no penalty needs."""
    blocks, reading, centred = risk.blocks, risk.reading, bool(problem.free[-1])
    if blocks.d > min(blocks.n, _MOST_SPANNED_COLUMNS):
        return problem
    weights = None
    if reading.by_class is not None or risk.weights[0] is not None:
        weigh = functools.partial(_all_weights, reading)
        weights = blocks.stack([task(weigh, *pair) for pair in zip(risk.labels, risk.weights, strict=True)], np.float64)
    scatter = measure_scatter(samples := _stand_in(X, blocks, None, weights, centred))
    factor, units = factorise(scatter), scatter.samples.units
    if not (rank := len(factor.root)):
        return problem
    basis, shift = factor.half / units[:, None], scatter.origin * units
    reading = reading._replace(origin=np.zeros(rank), base=samples.base, shift=shift, basis=basis)
    risk = BlockRisk(blocks, risk.labels, risk.weights, reading)
    problem = replace(problem, risk=risk, free=np.append(np.ones(rank, bool), centred), base=samples.base)
    return SpanProblem(**vars(problem), basis=basis, shift=shift, scatter=scatter, factor=factor)


@public
@with_sections_of(linear_model.LogisticRegression, "Parameters", "Attributes")
@documented
class LogisticRegression(linear_model.LogisticRegression):
    """`fastml.linear_model.LogisticRegression` for a Dask array, with an L2 penalty or none.

    Each Newton step is about one pass over the blocks.

    Examples
    --------
    >>> import dask.array as da
    >>> from fastml.distributed import LogisticRegression
    >>> hours = da.arange(1.0, 7.0, chunks=2).reshape(6, 1)
    >>> model = LogisticRegression().fit(hours, [0, 0, 1, 0, 1, 1])
    >>> model.predict(hours).compute().tolist()
    [0, 0, 0, 1, 1, 1]
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the labels y. A row's weight counts as that many copies of it.

        Parameters
        ----------
        {X, y.labels, sample_weight}

        Returns
        -------
        {self}
        """
        settings = self._settings(self._alpha(), self.l1_ratio)
        if settings.alpha * settings.l1_ratio:
            raise ValueError(
                "An L1 penalty needs the data on one machine, as its solver reads a few columns many times. "
                "Use fastml.linear_model.LogisticRegression."
            )
        blocks = Blocks(X, n_jobs=self.n_jobs)
        with progress(self.verbose, type(self).__name__, nested=False) as report:
            problem, classes = self._pose(X, blocks, y, sample_weight, settings)
            previous = self._previous(len(classes), blocks.d)
            state = self._fit_problem(problem, settings, previous, float_type(blocks.array), report)
        return self._commit(X, blocks.d, classes_=classes, **state)

    def _pose(
        self, X: Any, blocks: Blocks, y: Any, sample_weight: Any, settings: Settings
    ) -> tuple[LogisticProblem, Array]:
        """The problem and its classes, from a pass that checks the data."""
        labels = blocks.alongside(y if is_lazy(y) else one_output(as_classes(y, blocks.n)), "y")
        weights = _weights_alongside(blocks, sample_weight)
        surveys = [survey for survey in dask.compute(*blocks.map(_survey, labels, weights)) if survey is not None]
        if not surveys:
            raise ValueError(_NO_WEIGHT)
        # Each class of each block stands for its rows.
        classes, codes = encode_labels(np.concatenate([survey.classes for survey in surveys]))
        totals = np.concatenate([survey.totals for survey in surveys])
        groups = Labelled(np.empty((len(codes), 0)), classes, codes, totals).present().weighted(self.class_weight)
        self._require_classes(classes)
        by_class = class_weights(self.class_weight, classes, codes, totals)
        least = np.concatenate([survey.least for survey in surveys]) * by_class[codes]

        heaviest = max(surveys, key=lambda survey: survey.totals.sum())
        base = heaviest.base if settings.centred else None
        origin = heaviest.origin - (0 if base is None else base) if settings.fit_intercept else np.zeros(blocks.d)
        free = np.append(np.ones(blocks.d, bool), settings.fit_intercept)
        if settings.centred:
            columns = functools.reduce(ColumnMoments.merge, (survey.columns for survey in surveys))
            constant = is_constant(columns.deviation, columns.mean, column_precisions(X, blocks.array.dtype))
            free[:-1] = ~(constant & (origin != 0))
        reading = Reading(classes, None if self.class_weight is None else by_class, origin, base)
        risk = BlockRisk(blocks, labels, weights, reading)
        problem = LogisticProblem(risk, groups.totals(), float(least[least > 0].min()), free, base)
        return problem if settings.alpha else _over_span(problem, risk, X), classes

    def decision_function(self, X: Any) -> Any:
        """Score the classes.

        Parameters
        ----------
        {X}

        Returns
        -------
        Dask array or ndarray
            Each row's score for each class, or for the second of two. It is lazy if X is.
        """
        return by_blocks(self, linear_model.LogisticRegression.decision_function, X)

    def predict(self, X: Any) -> Any:
        """Predict the classes.

        Parameters
        ----------
        {X}

        Returns
        -------
        Dask array or ndarray
            Each row's class with the highest score. It is lazy if X is.
        """
        return by_blocks(self, linear_model.LogisticRegression.predict, X)

    def predict_proba(self, X: Any) -> Any:
        """Estimate the probability of each class.

        Parameters
        ----------
        {X}

        Returns
        -------
        Dask array or ndarray
            A column for each class, in the order of `classes_`. It is lazy if X is.
        """
        return by_blocks(self, linear_model.LogisticRegression.predict_proba, X)

    def predict_log_proba(self, X: Any) -> Any:
        """Estimate the log probability of each class.

        Parameters
        ----------
        {X}

        Returns
        -------
        Dask array or ndarray
            The logarithms of `predict_proba`. They are lazy if X is.
        """
        return by_blocks(self, linear_model.LogisticRegression.predict_log_proba, X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Judge the predictions.

        Parameters
        ----------
        {X, y.labels, sample_weight}

        Returns
        -------
        float
            The weighted share of the samples whose label is predicted.
        """
        if not is_lazy(X):
            return super().score(X, y, sample_weight)
        blocks = blocks_like_fitted(self, X)
        predicted = blocks.alongside(self.predict(blocks.array), "The predictions")
        labels, weights = blocks.alongside(y, "y"), _weights_alongside(blocks, sample_weight)
        parts = zip(blocks.starts, predicted, labels, weights, strict=True)
        scores, totals = np.transpose(dask.compute(*(task(_score, *rest, first_row=start) for start, *rest in parts)))
        return float(np.average(scores, weights=as_sample_weight(totals, len(totals))))
