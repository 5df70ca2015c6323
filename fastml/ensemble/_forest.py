"""Forests: many exact trees on one ranked table, averaged."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterable, Iterator
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._core.data.validation import Array, as_flag, as_integer, as_real
from fastml._core.estimator import as_random_state, r2_score
from fastml._core.runtime.limits import require_memory, require_time
from fastml._core.runtime.progress import progress
from fastml._core.runtime.threads import jobs
from fastml._core.trees.features import Encoded
from fastml._core.trees.growth import TreeGrowth, TreeTrainingSet, scaled_weights
from fastml._core.trees.model import ClassificationTrees, RegressionTrees, TreeModel, importances, weigh_classes
from fastml._core.trees.structure import Tree
from fastml._core.trees.walker import Walkable, Walker, as_samples
from fastml._kernels.tree.bootstrap import Bootstrap
from fastml.ensemble._glossary import documented
from fastml.tree import DecisionTreeClassifier, DecisionTreeRegressor

Scorer = Callable[[Array, Array], float]
Sampling = tuple[int, int | None, Array | None]  # the rows, how many are drawn or None for each once, and their weights

_TREE_PARAMETERS = (
    *("criterion", "max_depth", "min_samples_split", "min_samples_leaf", "min_weight_fraction_leaf", "max_features"),
    *("max_leaf_nodes", "min_impurity_decrease", "ccp_alpha", "monotonic_cst", "categorical_features"),
)
_FEW_DRAWS = 10
_NANOSECONDS_PER_DRAW = 3
_LEAST_TREE_BYTES = 2000


def _sampler(sampling: Sampling) -> Bootstrap | None:
    n, n_draws, weights = sampling
    return None if n_draws is None else Bootstrap(n, n_draws, scaled_weights(weights)[0])


def _sampling_of(tree: Any) -> Sampling:
    if "_sampling" not in vars(tree):
        raise ValueError("The rows that a tree drew are not known if it was converted, or added to estimators_.")
    return tree._sampling


def _draws(trees: list[Any]) -> Iterator[Array]:
    """How many times each tree drew each row. The trees of one `fit` share a sampler."""
    sampling, sampler = None, None
    for tree in trees:
        if _sampling_of(tree) is not sampling:
            sampling, sampler = tree._sampling, _sampler(tree._sampling)
        yield np.ones(tree._sampling[0]) if sampler is None else sampler.counts(tree.random_state)


@documented
class Forest(TreeModel):
    _derived = ("_walker",)
    _splitter: ClassVar[str] = "best"
    _tree_class: ClassVar[type]
    estimator_: Any
    estimators_: list[Any]
    oob_score_: float
    _walker: Walker

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Grow the trees.

        Parameters
        ----------
        {X, y.any, sample_weight}

        Returns
        -------
        {self}
        """
        n_trees = as_integer(self.n_estimators, "n_estimators", 1)
        require_memory(n_trees * _LEAST_TREE_BYTES, f"n_estimators={n_trees:,}", "Use fewer.")
        with jobs(self.n_jobs):
            data, fitted = self._training_set(X, y, sample_weight)
            rules = self._rules(data, self._splitter)
            sampling = self._sampling(data)
            trees = self._kept_trees(X, data, fitted, n_trees)
            seeds = as_random_state(self.random_state, briefly=True).randint(2**31 - 1, size=n_trees)[len(trees) :]
            with progress(self.verbose, "Growing the forest"):
                growth = TreeGrowth(data, rules, _sampler(sampling), self._balances_each_sample())
                grown = growth.grow(seeds.tolist())
            d = data.X.shape[1]
            shared = vars(self._template()._commit(X, d, **fitted, max_features_=rules.max_features))
            for seed, own in zip(seeds.tolist(), grown, strict=True):
                trees.append(object.__new__(self._tree_class))
                vars(trees[-1]).update(shared, **own, random_state=seed, _sampling=sampling)
            walker = Walker(tree.tree_ for tree in trees)
            fitted |= {"estimator_": self._template(), "estimators_": trees, "_walker": walker}
            if self.oob_score:
                if any(_sampling_of(tree)[0] != len(data.y) for tree in trees):
                    raise ValueError("oob_score with warm_start needs the same rows in every fit.")
                stored = [tree.tree_ for tree in trees]
                fitted |= self._out_of_bag(X, data, zip(stored, _draws(trees), strict=True), trees[0])
        return self._commit(X, d, **fitted)

    def _template(self) -> Any:
        return self._tree_class(splitter=self._splitter, **{name: getattr(self, name) for name in _TREE_PARAMETERS})

    def _balances_each_sample(self) -> bool:
        return False

    def _sampling(self, data: TreeTrainingSet) -> Sampling:
        n = len(data.y)
        if not callable(self.oob_score):
            as_flag(self.oob_score, "oob_score")
        if not as_flag(self.bootstrap, "bootstrap"):
            if self.max_samples is not None or self.oob_score:
                raise ValueError(f"{'oob_score' if self.oob_score else 'max_samples'} needs bootstrap=True.")
            return n, None, None
        if self.max_samples is None:
            n_draws = data.n_present
        elif isinstance(self.max_samples, Integral):
            n_draws = as_integer(self.max_samples, "max_samples", 1)
        else:
            n_draws = self._share_of_weight(data)
        require_time(_NANOSECONDS_PER_DRAW * n_draws * self.n_estimators, "Drawing the rows", "Lower max_samples.")
        return n, n_draws, None if data.weights is None else data.weights.copy()

    def _share_of_weight(self, data: TreeTrainingSet) -> int:
        if not 0 < (share := as_real(self.max_samples, "max_samples")) < math.inf:
            raise ValueError(f"max_samples must be None, a count or a positive fraction; got {self.max_samples!r}.")
        with np.errstate(over="ignore"):
            total = len(data.y) if data.weights is None else float(data.weights.sum())
        n_draws = max(int(min(share * total, 1e30)), 1)
        if n_draws < _FEW_DRAWS:
            message = f"max_samples={share} of a total weight of {total:g} draws only {n_draws} rows. Give it a count."
            warnings.warn(message, stacklevel=4)
        return n_draws

    def _kept_trees(self, X: Any, data: TreeTrainingSet, fitted: dict[str, Any], n_trees: int) -> list[Any]:
        """Under `warm_start`, the trees so far, which must read and predict the same things as new ones."""
        if not (as_flag(self.warm_start, "warm_start") and self.__sklearn_is_fitted__()):
            return []
        self._matrix(X)  # checks the features' number and names
        for name, found in fitted.items():
            if not _same(getattr(self, name), found):
                raise ValueError(f"warm_start cannot add trees, because these data would change {name}.")
        if n_trees < len(self):
            raise ValueError(f"n_estimators={n_trees} must be at least the {len(self)} trees that warm_start keeps.")
        if n_trees == len(self):
            warnings.warn("Warm-start fitting without increasing n_estimators does not fit new trees.", stacklevel=3)
        return list(self.estimators_)

    def _out_of_bag(
        self, X: Any, data: TreeTrainingSet, trees: Iterable[tuple[Walkable, Array]], classes: Any
    ) -> dict[str, Any]:
        """Each row's average over the trees that did not draw it, and the score of those that have one and weight.

        Each tree comes with how often it drew each row. `classes` is a fitted model that knows the labels.
        """
        samples = as_samples(Encoded(data.X, X) if isinstance(data.X, np.ndarray) else data.X)
        n, shape = len(data.y), (data.y.shape[1], max(data.n_classes, default=1))
        sums, n_votes = np.zeros((n, math.prod(shape))), np.zeros(n, np.intp)
        for tree, counts in trees:
            left_out = counts == 0
            Walker([tree]).add_values(samples, sums, rows=np.flatnonzero(left_out))
            n_votes += left_out
        if not n_votes.all():
            message = f"Some inputs do not have OOB scores: every tree drew {n - np.count_nonzero(n_votes):,} rows, "
            warnings.warn(message + "which are left out of the score. Use more trees.", stacklevel=3)
        with np.errstate(invalid="ignore"):
            values = (sums / n_votes[:, None]).reshape(n, *shape)
        scored = n_votes > 0 if data.weights is None else (n_votes > 0) & (data.weights > 0)
        score = self._score_out_of_bag(data.y[scored], values[scored], classes) if scored.any() else math.nan
        return {"oob_score_": score} | self._out_of_bag_attribute(values)

    def _score_out_of_bag(self, y: Array, values: Array, classes: Any) -> float:
        raise NotImplementedError

    def _out_of_bag_attribute(self, values: Array) -> dict[str, Array]:
        raise NotImplementedError

    def _restore(self) -> None:
        self._walker = Walker(self._trees())

    def _trees(self) -> list[Tree]:
        return [tree.tree_ for tree in self.estimators_]

    def _current_walker(self) -> Walker:
        """Users may drop trees from `estimators_`, add others, or replace a tree's arrays."""
        trees = self._trees()
        if not trees:
            raise ValueError("estimators_ is empty, so there is nothing to predict with.")
        return self._walker if self._walker.serves(trees) else Walker(trees)

    def _values(self, X: Any) -> Array:
        samples = as_samples(self._matrix(X))
        walker = self._current_walker()
        shape = self.estimators_[0].tree_.value.shape[1:]
        with jobs(self.n_jobs):
            sums = walker.add_values(samples, np.zeros((samples.n, math.prod(shape))))
        sums /= len(self.estimators_)
        return sums.reshape(samples.n, *shape)

    def apply(self, X: ArrayLike) -> Array:
        """The number of the leaf that each sample reaches in each tree.

        Parameters
        ----------
        {X}

        Returns
        -------
        leaves : ndarray of shape (n_samples, n_estimators)
        """
        matrix = self._matrix(X)
        with jobs(self.n_jobs):
            return self._current_walker().apply(matrix)

    def decision_path(self, X: ArrayLike) -> tuple[Any, Array]:
        """The nodes that each sample passes through, in all the trees.

        Parameters
        ----------
        {X}

        Returns
        -------
        indicator : sparse matrix of shape (n_samples, n_nodes)
            A SciPy CSR matrix, with 1 at those nodes.
        n_nodes_ptr : ndarray of shape (n_estimators + 1,)
            The column at which each tree's nodes begin, and then the number of columns.
        """
        from scipy.sparse import hstack

        samples = as_samples(self._matrix(X))
        with jobs(self.n_jobs):
            paths = [tree.decision_path(samples) for tree in self._trees()]
        return hstack(paths).tocsr(), np.cumsum([0, *(path.shape[1] for path in paths)])

    @property
    def feature_importances_(self) -> Array:
        """Each feature's share of the fall in impurity, averaged over the trees."""
        self._require_fitted()
        return importances([tree._gains for tree in self.estimators_], self.n_features_in_)

    @property
    def estimators_samples_(self) -> list[Array]:
        """The rows that each tree drew, in rising order and with their repeats. They are drawn again at each use."""
        self._require_fitted()
        return [np.arange(len(counts)).repeat(counts.astype(np.intp)) for counts in _draws(self.estimators_)]

    def __len__(self) -> int:
        self._require_fitted()
        return len(self.estimators_)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: Any) -> Any:
        self._require_fitted()
        return self.estimators_[index]

    def __iter__(self) -> Iterator[Any]:
        self._require_fitted()
        return iter(self.estimators_)


def _same(old: Any, new: Any) -> bool:
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(_same, old, new))
    return type(old) is type(new) and np.array_equal(old, new)


class ForestRegressor(RegressionTrees, Forest):
    _tree_class = DecisionTreeRegressor
    oob_prediction_: Array

    def _score_out_of_bag(self, y: Array, values: Array, classes: Any) -> float:
        if callable(self.oob_score):
            return self.oob_score(_squeezed(y), _squeezed(values[:, :, 0]))
        return r2_score(y, values[:, :, 0], None)

    def _out_of_bag_attribute(self, values: Array) -> dict[str, Array]:
        return {"oob_prediction_": _squeezed(values[:, :, 0])}


class ForestClassifier(ClassificationTrees, Forest):
    _tree_class = DecisionTreeClassifier
    oob_decision_function_: Array

    def _balances_each_sample(self) -> bool:
        return isinstance(self.class_weight, str) and self.class_weight == "balanced_subsample" and self.bootstrap

    def _with_class_weights(self, classes: list[Array], codes: Array, given: Array | None) -> Array | None:
        """In a forest, "balanced" equalises the classes' total weights."""
        if self._balances_each_sample():
            return given
        whole_sample = isinstance(self.class_weight, str) and self.class_weight == "balanced_subsample"
        return weigh_classes("balanced" if whole_sample else self.class_weight, classes, codes, given, given)

    def _score_out_of_bag(self, y: Array, values: Array, classes: Any) -> float:
        predicted = values.argmax(axis=2)
        if callable(self.oob_score):
            return self.oob_score(classes._labels(y), classes._labels(predicted))
        return float((predicted == y).all(axis=1).mean())

    def _out_of_bag_attribute(self, values: Array) -> dict[str, Array]:
        return {"oob_decision_function_": _squeezed(values.transpose(0, 2, 1))}


def _squeezed(array: Array) -> Array:
    """Without its last axis, of outputs, if there is only one."""
    return array[..., 0] if array.shape[-1] == 1 else array
