"""The four forests' signatures and descriptions."""

from typing import Any

from fastml._core.estimator import public
from fastml._core.trees.model import ClassWeight
from fastml.ensemble._forest import ForestClassifier, ForestRegressor, Scorer


@public
class RandomForestRegressor(ForestRegressor):
    """The average of exact trees, each grown on a bootstrap sample (Breiman, 2001, "Random forests").

    Parameters
    ----------
    n_estimators : int
        The number of trees.
    criterion : {"squared_error", "absolute_error", "poisson"}
        The impurity that splits reduce.
    max_depth, max_leaf_nodes, min_samples_split, min_samples_leaf, min_weight_fraction_leaf
        Limits on each tree, as in `fastml.tree.DecisionTreeRegressor`. A row that is drawn twice counts as one row of
        weight 2.
    max_features : int, float, "sqrt", "log2" or None
        How many features each split draws: a count, a fraction, or None for all.
    min_impurity_decrease, ccp_alpha, monotonic_cst
        As in `fastml.tree.DecisionTreeRegressor`.
    bootstrap : bool
        Whether each tree draws its rows, with replacement and in proportion to their weights, or takes them all.
    max_samples : int, float or None
        How many rows a tree draws: a count, a multiple of their total weight, or None for as many as there are.
    oob_score : bool or callable
        Whether to score each row by the trees that did not draw it. A function of the true and the predicted y
        replaces R².
    warm_start : bool
        Whether `fit` keeps the trees that it has, and adds more up to `n_estimators`.
    categorical_features : "from_dtype", list or None
        The columns to split by subsets of their values: positions, names or flags; or by default a frame's categorical
        and text columns.
    random_state : int, generator or None
        Seeds the draws. The result does not depend on the number of threads.
    n_jobs, verbose
        The number of threads, by default all; and whether to show a progress bar.

    Attributes
    ----------
    estimators_ : list of DecisionTreeRegressor
        The trees, which `fastml.plot.plot_tree` can draw.
    estimators_samples_ : list of ndarray
        The rows that each tree drew.
    feature_importances_ : ndarray of shape (n_features,)
        Each feature's share of the fall in impurity, averaged over the trees.
    oob_score_, oob_prediction_
        Only with `oob_score`. A row that every tree drew has NaN for its prediction, and is not scored.
    categories_ : list or None
        Each column's categories, or None for a numeric one.

    Examples
    --------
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
class RandomForestClassifier(ForestClassifier):
    """A random forest that averages its trees' shares of the classes.

    Parameters
    ----------
    criterion : {"gini", "entropy", "log_loss"}
        The impurity that splits reduce. The last two are the same.
    class_weight : dict, list of dicts, "balanced", "balanced_subsample" or None
        Weights by class, which multiply the samples'. "balanced" gives every class the same total, and
        "balanced_subsample" does so within each tree's sample.
    n_estimators, max_features, bootstrap, oob_score and the rest
        As in `RandomForestRegressor`. The out-of-bag score is the accuracy.

    Attributes
    ----------
    classes_, n_classes_
        The sorted labels and their number; for several outputs, one entry for each.
    oob_decision_function_ : ndarray of shape (n_samples, n_classes) or (n_samples, n_classes, n_outputs)
        Only with `oob_score`: the shares from the trees that did not draw each row.
    estimators_, estimators_samples_, feature_importances_, oob_score_, categories_
        As in `RandomForestRegressor`.

    Examples
    --------
    >>> X, y = [[x] for x in range(100)], ["low"] * 50 + ["high"] * 50
    >>> RandomForestClassifier(random_state=0).fit(X, y).predict([[10], [90]]).tolist()
    ['low', 'high']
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
class ExtraTreesRegressor(ForestRegressor):
    """A forest of extremely randomised trees: each split is the best of one random cut on each feature drawn.

    Parameters
    ----------
    bootstrap : bool
        By default every tree takes all the rows.
    n_estimators, criterion, max_features and the rest
        As in `RandomForestRegressor`, which also lists the attributes.

    Examples
    --------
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
class ExtraTreesClassifier(ForestClassifier):
    """A forest of extremely randomised trees that averages their shares of the classes.

    Parameters
    ----------
    bootstrap : bool
        By default every tree takes all the rows.
    n_estimators, criterion, class_weight and the rest
        As in `RandomForestClassifier`, which also lists the attributes.

    Examples
    --------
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
