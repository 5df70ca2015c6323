"""Every split against brute force, and whole trees against scikit-learn's."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import tree as peer

import fastml
from fastml._core.trees import growth
from fastml.tree import DecisionTreeClassifier, DecisionTreeRegressor

CRITERIA = ["gini", "entropy", "squared_error"]


def make(criterion, library=fastml.tree, **options):
    kind = library.DecisionTreeRegressor if criterion == "squared_error" else library.DecisionTreeClassifier
    return kind(criterion=criterion, **{"random_state": 0} | options)


def problem(criterion, n, d, seed=0, classes=3):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d)).astype(np.float32).astype(float)
    y = X[:, 0] * X[:, 1] + X[:, -1] + rng.normal(size=n)
    return X, y if criterion == "squared_error" else np.digitize(y, np.linspace(-1, 1, classes + 1)[1:-1])


def cost(criterion, y, w):
    """Impurity times weight."""
    if criterion == "squared_error":
        return (w @ (y - w @ y / w.sum()) ** 2).mean()
    shares = [p[p > 0] / w.sum() for p in (np.bincount(column, w) for column in y.T)]
    return w.sum() * np.mean([1 - p @ p if criterion == "gini" else -p @ np.log2(p) for p in shares])


def partitions(column, categorical):
    missing, values = np.isnan(column), np.unique(column[~np.isnan(column)])
    if categorical:
        sides = (np.isin(column, s) for k in range(len(values)) for s in itertools.combinations(values, k + 1))
    else:
        sides = (column <= value for value in values)
    for left in sides:
        yield from (left, left | missing) if missing.any() else (left,)


@pytest.mark.parametrize("seed", range(16))
@pytest.mark.parametrize("criterion", CRITERIA)
def test_every_split_is_as_good_as_brute_forces_best(criterion, seed):
    rng, n = np.random.default_rng(seed), 45
    weighted, has_missing, outputs, least = seed & 1, seed & 2, 1 + (seed >> 2 & 1), 1 + (seed >> 3) * 2
    X = np.c_[rng.normal(size=n), rng.integers(3, size=n), rng.normal(size=n).clip(0), rng.integers(5, size=n)]
    X[rng.random(X.shape) < 0.1 * has_missing] = np.nan
    y = rng.normal(size=(n, outputs)) if criterion == "squared_error" else rng.integers(2 + seed % 3, size=(n, outputs))
    w = rng.exponential(size=n) if weighted else np.ones(n)
    model = make(criterion, min_samples_leaf=least, categorical_features=[3]).fit(X, y, w if weighted else None)
    tree, reaches = model.tree_, model.decision_path(X).toarray().T.astype(bool)
    assert_array_equal(tree.n_node_samples, reaches.sum(axis=1))
    assert_allclose(tree.weighted_n_node_samples, reaches @ w)
    costs = np.array([cost(criterion, y[rows], w[rows]) for rows in reaches])
    assert_allclose(tree.impurity * tree.weighted_n_node_samples, costs, atol=1e-12)
    for node, rows in enumerate(reaches):
        options = [
            sum(cost(criterion, y[rows][side], w[rows][side]) for side in (left, ~left))
            for feature in range(4)
            for left in partitions(X[rows, feature], feature == 3)
            if least <= left.sum() <= rows.sum() - least
        ]
        if tree.children_left[node] < 0:
            assert not options or (y[rows] == y[rows][0]).all()
        else:
            found = costs[tree.children_left[node]] + costs[tree.children_right[node]]
            assert found == pytest.approx(min(options), abs=1e-10)


@pytest.mark.parametrize("criterion", CRITERIA)
def test_the_best_subset_of_many_categories(criterion, rng):
    X = rng.integers(12, size=(200, 1))
    y = rng.normal(size=(200, 1)) if criterion == "squared_error" else rng.integers(2, size=(200, 1))
    w = rng.exponential(size=200)
    tree = make(criterion, max_depth=1, categorical_features=[0]).fit(X, y, w).tree_
    sides = (left for left in partitions(X[:, 0], True) if left[0] and not left.all())
    best = min(cost(criterion, y[left], w[left]) + cost(criterion, y[~left], w[~left]) for left in sides)
    assert tree.impurity[1:] @ tree.weighted_n_node_samples[1:] == pytest.approx(best)


def test_many_categories_of_many_classes(rng):
    X = rng.integers(60, size=(2000, 1))
    model = DecisionTreeClassifier(categorical_features=[0]).fit(X, X[:, 0] % 4)
    assert (model.get_n_leaves(), model.score(X, X[:, 0] % 4)) == (4, 1)


@pytest.mark.parametrize(
    "limit",
    [
        {"max_depth": 3},
        {"min_samples_leaf": 0.04},
        {"min_samples_split": 150, "min_samples_leaf": 10},
        {"min_weight_fraction_leaf": 0.05},
        {"max_leaf_nodes": 13},
        {"min_impurity_decrease": 0.006, "min_samples_leaf": 8},
        {"ccp_alpha": 0.015},
    ],
    ids=str,
)
@pytest.mark.parametrize("criterion", CRITERIA)
def test_limits_give_scikit_learns_tree(criterion, limit, rng):
    (X, y), w = problem(criterion, 800, 4), rng.uniform(0.5, 2, 800)
    y = y / 2 if criterion == "squared_error" else y
    ours, theirs = (make(criterion, library, **limit).fit(X, y, w) for library in (fastml.tree, peer))
    assert (ours.get_n_leaves(), ours.get_depth()) == (theirs.get_n_leaves(), theirs.get_depth())
    assert_allclose(ours.tree_.value[ours.apply(X)], theirs.tree_.value[theirs.apply(X)], atol=1e-12)
    assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-9)
    if "max_leaf_nodes" not in limit:  # scikit-learn numbers those nodes in the order made
        for name in ("children_left", "children_right", "feature", "threshold", "impurity", "n_node_samples"):
            assert_allclose(getattr(ours.tree_, name), getattr(theirs.tree_, name), atol=1e-12)
        assert_array_equal(ours.decision_path(X).toarray(), theirs.decision_path(X).toarray())


@pytest.mark.parametrize("criterion", CRITERIA)
def test_the_pruning_path(criterion, rng):
    (X, y), w = problem(criterion, 400, 3), rng.uniform(0.5, 2, 400)
    ours, theirs = (
        make(criterion, library, min_samples_leaf=15).cost_complexity_pruning_path(X, y, w)
        for library in (fastml.tree, peer)
    )
    real = np.r_[True, theirs.ccp_alphas[1:] > 1e-14]  # rounding can make scikit-learn split a pure node
    assert_allclose(ours.ccp_alphas, theirs.ccp_alphas[real], atol=1e-10)
    assert_allclose(ours["impurities"], theirs.impurities[real], atol=1e-10)
    for alpha, impurity in zip(ours.ccp_alphas, ours.impurities, strict=True):
        tree = make(criterion, min_samples_leaf=15, ccp_alpha=alpha).fit(X, y, w).tree_
        assert (tree.impurity * tree.weighted_n_node_samples)[tree.feature < 0].sum() == pytest.approx(
            impurity * w.sum()
        )


@pytest.mark.parametrize(
    "options", [{}, {"max_features": 5}, {"max_features": 2}, {"max_leaf_nodes": 200}, {"ccp_alpha": 2e-4}], ids=str
)
@pytest.mark.parametrize("criterion", CRITERIA)
def test_threads_change_no_bit(criterion, options, rng):
    (X, y), w = problem(criterion, 3000, 32), rng.exponential(size=3000)
    X[:, 2:4] = X[:, 2:4].round()
    X[rng.random(X.shape) < 0.05] = np.nan
    one, *others = (make(criterion, n_jobs=n, categorical_features=[2], **options).fit(X, y, w) for n in (1, 2, 7))
    for other in others:
        for name, array in one.tree_.to_arrays().items():
            assert_array_equal(getattr(other.tree_, name), array)


@pytest.mark.parametrize(("shift", "scale"), [(1e9, 1), (0, 1e-9), (0, 1e9), (0, 1e200), (0, 1e-200), (-7, 0.1)])
def test_shifts_and_scales_change_nothing(shift, scale):
    X, y = ((values * 64).round() for values in problem("squared_error", 500, 4))
    plain = make("squared_error").fit(X, y)
    moved = make("squared_error").fit(X * scale + shift, y * scale + shift, np.full(500, scale))
    assert_array_equal(moved.tree_.feature, plain.tree_.feature)
    assert_array_equal(moved.predict(X * scale + shift), y * scale + shift)
    assert_allclose(moved.feature_importances_, plain.feature_importances_)


@pytest.mark.parametrize(
    "values",
    [
        1.7e9 + np.array([0, 10, 20, 30]),
        np.array([1, 2, 8, 9]) * 1e-9,
        1 + np.arange(4) * 2.0**-52,
        1 + np.arange(1, 5) * 2.0**-52,
        np.arange(4) * 5e-324,
        np.array([1.0, 1.5, 1.6, 1.7]) * 1e308,
        np.float32(1) + np.arange(4, dtype=np.float32) * np.float32(2.0**-23),
        *(np.arange(4) + base for base in (2**52, 2**53, 1_700_000_000 * 10**9 + 1, 2**63 - 4, -(2**63), -2)),
        np.arange(4, dtype=np.uint64) + np.uint64(2**64 - 4),
        *(np.array([np.iinfo(t).min, 0, np.iinfo(t).max - 1, np.iinfo(t).max], t) for t in "bBhHiI"),
        np.array([False, False, True, True]),
    ],
    ids=lambda values: f"{values.dtype} {values[-1]}",
)
@pytest.mark.parametrize("criterion", CRITERIA)
def test_thresholds_keep_the_inputs_precision(criterion, values):
    X = values[:, None]
    assert_array_equal(make(criterion).fit(X, [0, 0, 1, 1]).predict(X), [0, 0, 1, 1])


def test_sorting_parts_every_distinct_value(rng):
    close = 1 + rng.integers(3000, size=5000) * 2.0**-52
    X = np.r_[close, -close, rng.normal(size=5000) * 1e30, 0.0, -0.0][:, None]
    ranks = np.unique(X[:, 0], return_inverse=True)[1]
    model = DecisionTreeRegressor().fit(X, ranks)
    assert model.get_n_leaves() == ranks.max() + 1
    assert_array_equal(model.predict(X), ranks)


@pytest.mark.parametrize("criterion", CRITERIA)
def test_weights_are_repetitions(criterion, rng):
    (X, y), w = problem(criterion, 300, 4), rng.integers(4, size=300)
    weighted, repeated = make(criterion).fit(X, y, w), make(criterion).fit(X.repeat(w, axis=0), y.repeat(w))
    assert_array_equal(weighted.tree_.threshold, repeated.tree_.threshold)
    assert_allclose(weighted.tree_.value, repeated.tree_.value, atol=1e-12)


@pytest.mark.parametrize("criterion", CRITERIA)
def test_weights_and_targets_of_every_magnitude_are_fitted(criterion, rng):
    X, y = problem(criterion, 200, 3)
    y = y * 10.0 ** rng.integers(-30, 30, 200) if criterion == "squared_error" else y
    assert_array_equal(make(criterion).fit(X, y, 10.0 ** rng.integers(-100, 100, 200)).predict(X), y)


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("categorical", [None, [0]])
def test_sorting_at_each_node_grows_the_same_tree(criterion, categorical, rng):
    X, y = problem(criterion, 3000, 2)
    X = np.where(rng.random((3000, 1)) < 0.1, np.nan, (X[:, 1:] * 30).round())
    alone = make(criterion, categorical_features=categorical).fit(X, y)
    among_constants = make(criterion, categorical_features=categorical, max_features=1)
    among_constants.fit(np.c_[X, np.zeros((3000, 40))], y)
    for name in ("threshold", "value", "missing_go_to_left", "category_codes"):
        assert_array_equal(getattr(among_constants.tree_, name), getattr(alone.tree_, name))


@pytest.mark.parametrize("options", [{}, {"max_leaf_nodes": 40}, {"min_samples_leaf": 5}], ids=str)
@pytest.mark.parametrize("criterion", CRITERIA)
def test_presorting_or_not_changes_no_bit(criterion, options, rng, monkeypatch):
    (X, y), w = problem(criterion, 1000, 6), rng.exponential(size=1000)
    X[:, 2:4] = X[:, 2:4].round()
    X[rng.random(X.shape) < 0.05] = np.nan
    trees = []
    for presort in (True, False):
        monkeypatch.setattr(growth, "should_presort", lambda *_, presort=presort: presort)
        trees.append(make(criterion, categorical_features=[2], **options).fit(X, y, w).tree_)
    for name, array in trees[0].to_arrays().items():
        assert_array_equal(getattr(trees[1], name), array)


@pytest.mark.parametrize("n_constants", [5, 50])
def test_max_features_draws_evenly_and_passes_over_constants(n_constants, rng):
    X = np.c_[rng.normal(size=(40, 3)), np.ones((40, n_constants))]
    models = [make("gini", max_features=1, random_state=seed).fit(X, X[:, 0] > 0) for seed in range(300)]
    assert_allclose(np.bincount([model.tree_.feature[0] for model in models]), [100] * 3, atol=30)
    assert all(model.score(X, X[:, 0] > 0) == 1 for model in models)


def test_threads_that_share_working_memory_change_no_bit():
    X, y = problem("squared_error", 150_000, 2)
    one, many = (make("squared_error", max_depth=12, n_jobs=n).fit(X, y).tree_ for n in (1, 64))
    assert_array_equal(many.threshold, one.threshold)
    assert_array_equal(many.value, one.value)
