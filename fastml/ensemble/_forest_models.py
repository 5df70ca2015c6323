"""The four forests' signatures and descriptions."""

from __future__ import annotations

from typing import Any

from fastml._core.estimator import public
from fastml._core.trees.model import ClassWeight
from fastml.ensemble._forest import ForestClassifier, ForestRegressor, Scorer
from fastml.ensemble._glossary import documented


@public
@documented
class RandomForestRegressor(ForestRegressor):
    """The average of exact trees, each grown on a bootstrap sample (Breiman, 2001, "Random forests").

    Parameters
    ----------
    {n_estimators, criterion.regression, max_depth, min_samples_split, min_samples_leaf, min_weight_fraction_leaf}
    {max_features}, default=1.0
    {max_leaf_nodes}, default=None
    {min_impurity_decrease, bootstrap}, default=True
    {oob_score, n_jobs, random_state, verbose, warm_start.forest, ccp_alpha, max_samples, monotonic_cst}
    {categorical_features}, default="from_dtype"

    Attributes
    ----------
    {estimators_, estimator_, estimators_samples_, feature_importances_.forest, oob_score_, oob_prediction_}
    {categories_, n_outputs_, n_features_in_, feature_names_in_}

    Examples
    --------
    >>> from fastml.ensemble import RandomForestRegressor
    >>> X, y = [[x] for x in range(100)], [x // 50 for x in range(100)]
    >>> RandomForestRegressor(random_state=0).fit(X, y).predict([[10], [90]])
    array([0., 1.])
    """

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = 1.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: bool | Scorer = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: Any = None,
        categorical_features: Any = "from_dtype",
    ) -> None:
        self._keep_parameters(locals())


@public
@documented
class RandomForestClassifier(ForestClassifier):
    """A random forest: exact trees, each grown on a bootstrap sample, whose shares of the classes are averaged.

    Parameters
    ----------
    {n_estimators, criterion.classes, max_depth, min_samples_split, min_samples_leaf, min_weight_fraction_leaf}
    {max_features}, default="sqrt"
    {max_leaf_nodes}, default=None
    {min_impurity_decrease, bootstrap}, default=True
    {oob_score, n_jobs, random_state, verbose, warm_start.forest, class_weight.forest, ccp_alpha, max_samples}
    {monotonic_cst, categorical_features}, default="from_dtype"

    Attributes
    ----------
    {estimators_, estimator_, estimators_samples_, classes_.outputs, n_classes_, feature_importances_.forest}
    {oob_score_, oob_decision_function_, categories_, n_outputs_, n_features_in_, feature_names_in_}

    Examples
    --------
    >>> from fastml.ensemble import RandomForestClassifier
    >>> X, y = [[x] for x in range(100)], ["low"] * 50 + ["high"] * 50
    >>> forest = RandomForestClassifier(oob_score=True, random_state=0).fit(X, y)
    >>> forest.predict([[10], [90]]).tolist(), forest.oob_score_ > 0.95
    (['low', 'high'], True)
    """

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = "sqrt",
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: bool | Scorer = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        class_weight: ClassWeight = None,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: Any = None,
        categorical_features: Any = "from_dtype",
    ) -> None:
        self._keep_parameters(locals())


@public
@documented
class ExtraTreesRegressor(ForestRegressor):
    """A forest of extremely randomised trees: each split is the best of one random cut on each feature drawn.

    Parameters
    ----------
    {n_estimators, criterion.regression, max_depth, min_samples_split, min_samples_leaf, min_weight_fraction_leaf}
    {max_features}, default=1.0
    {max_leaf_nodes}, default=None
    {min_impurity_decrease, bootstrap}, default=False
    {oob_score, n_jobs, random_state, verbose, warm_start.forest, ccp_alpha, max_samples, monotonic_cst}
    {categorical_features}, default="from_dtype"

    Attributes
    ----------
    {estimators_, estimator_, estimators_samples_, feature_importances_.forest, oob_score_, oob_prediction_}
    {categories_, n_outputs_, n_features_in_, feature_names_in_}

    Examples
    --------
    >>> from fastml.ensemble import ExtraTreesRegressor
    >>> X, y = [[x] for x in range(100)], [x // 50 for x in range(100)]
    >>> ExtraTreesRegressor(random_state=0).fit(X, y).predict([[10], [90]])
    array([0., 1.])
    """

    _splitter = "random"

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = 1.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = False,
        oob_score: bool | Scorer = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: Any = None,
        categorical_features: Any = "from_dtype",
    ) -> None:
        self._keep_parameters(locals())


@public
@documented
class ExtraTreesClassifier(ForestClassifier):
    """A forest of extremely randomised trees, whose shares of the classes are averaged.

    Each split is the best of one random cut on each feature drawn.

    Parameters
    ----------
    {n_estimators, criterion.classes, max_depth, min_samples_split, min_samples_leaf, min_weight_fraction_leaf}
    {max_features}, default="sqrt"
    {max_leaf_nodes}, default=None
    {min_impurity_decrease, bootstrap}, default=False
    {oob_score, n_jobs, random_state, verbose, warm_start.forest, class_weight.forest, ccp_alpha, max_samples}
    {monotonic_cst, categorical_features}, default="from_dtype"

    Attributes
    ----------
    {estimators_, estimator_, estimators_samples_, classes_.outputs, n_classes_, feature_importances_.forest}
    {oob_score_, oob_decision_function_, categories_, n_outputs_, n_features_in_, feature_names_in_}

    Examples
    --------
    >>> from fastml.ensemble import ExtraTreesClassifier
    >>> X, y = [[x] for x in range(100)], ["low"] * 50 + ["high"] * 50
    >>> ExtraTreesClassifier(random_state=0).fit(X, y).predict_proba([[10]])
    array([[0., 1.]])
    """

    _splitter = "random"

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = "sqrt",
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = False,
        oob_score: bool | Scorer = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        class_weight: ClassWeight = None,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: Any = None,
        categorical_features: Any = "from_dtype",
    ) -> None:
        self._keep_parameters(locals())
