"""Every split against brute force, and whole trees against scikit-learn's."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import xlogy
from sklearn import tree as peer

import fastml
from fastml.tree import DecisionTreeClassifier, DecisionTreeRegressor

REGRESSION = ["squared_error", "poisson", "absolute_error"]
CRITERIA = ["gini", "entropy", *REGRESSION]


def make(criterion, library=fastml.tree, **options):
    kind = library.DecisionTreeRegressor if criterion in REGRESSION else library.DecisionTreeClassifier
    return kind(criterion=criterion, **{"random_state": 0} | options)


def problem(criterion, n, d, seed=0, classes=3):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d)).astype(np.float32).astype(float)
    y = X[:, 0] * X[:, 1] + X[:, -1] + rng.normal(size=n)
    if criterion == "poisson":
        return X, np.log1p(np.exp(2 * y))
    return X, y if criterion in REGRESSION else np.digitize(y, np.linspace(-1, 1, classes + 1)[1:-1])


def cost(criterion, y, w):
    """Impurity times weight."""
    if criterion == "squared_error":
        return (w @ (y - w @ y / w.sum()) ** 2).mean()
    if criterion == "poisson":  # a side of zeros is not allowed
        return (w @ xlogy(y, y / (w @ y / w.sum()))).mean() if y.any(axis=0).all() else np.inf
    if criterion == "absolute_error":
        order = y.argsort(axis=0)
        middle = (w[order].cumsum(axis=0) < w.sum() / 2).sum(axis=0)
        return (w @ abs(y - np.take_along_axis(y, order, 0)[middle, range(y.shape[1])])).mean()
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
    y = rng.lognormal(size=(n, outputs)) if criterion in REGRESSION else rng.integers(2 + seed % 3, size=(n, outputs))
    categorical = None if criterion == "absolute_error" else [3]  # which orders categories by a heuristic
    w = rng.exponential(size=n) if weighted else np.ones(n)
    model = make(criterion, min_samples_leaf=least, categorical_features=categorical).fit(X, y, w if weighted else None)
    tree, reaches = model.tree_, model.decision_path(X).toarray().T.astype(bool)
    assert_array_equal(tree.n_node_samples, reaches.sum(axis=1))
    assert_allclose(tree.weighted_n_node_samples, reaches @ w)
    costs = np.array([cost(criterion, y[rows], w[rows]) for rows in reaches])
    assert_allclose(tree.impurity * tree.weighted_n_node_samples, costs, atol=1e-12)
    for node, rows in enumerate(reaches):
        options = [
            sum(cost(criterion, y[rows][side], w[rows][side]) for side in (left, ~left))
            for feature in range(4)
            for left in partitions(X[rows, feature], [feature] == categorical)
            if least <= left.sum() <= rows.sum() - least
        ]
        if tree.children_left[node] < 0:
            assert not options or (y[rows] == y[rows][0]).all()
        else:
            found = costs[tree.children_left[node]] + costs[tree.children_right[node]]
            assert found == pytest.approx(min(options), abs=1e-10)


def least_cost(criterion, column, y, w, least):
    """Of every threshold on a column, with the missing values on either side, from running sums."""
    terms = np.c_[w, w[:, None] * (y if criterion in REGRESSION else np.eye(y.max() + 1)[y[:, 0]])]
    costs = [np.inf]
    for missing in (-np.inf, np.inf):
        order = (values := np.where(np.isnan(column), missing, column)).argsort()
        cuts = np.flatnonzero(values[order][1:] != values[order][:-1])
        cuts = cuts[(cuts + 1 >= least) & (len(y) - cuts - 1 >= least)]
        sides = np.stack([terms[order].cumsum(axis=0)[cuts], terms[order][::-1].cumsum(axis=0)[::-1][cuts + 1]])
        weight, sums = sides[..., :1], sides[..., 1:]
        kept = (xlogy(sums, sums / weight) if criterion in ("entropy", "poisson") else sums**2 / weight).sum((0, 2))
        costs += {
            "gini": lambda kept=kept: [*w.sum() - kept],
            "entropy": lambda kept=kept: [*-kept / np.log(2)],
            "squared_error": lambda kept=kept: [*((w @ y**2).sum() - kept) / y.shape[1]],
            "poisson": lambda kept=kept, sums=sums: [*((w @ xlogy(y, y)).sum() - kept[sums.all((0, 2))]) / y.shape[1]],
        }[criterion]()
    return min(costs)


def awkward_columns(rng, n):
    """Continuous, few-valued, mostly zero, zero in the middle, and bunched."""
    X = rng.normal(size=(n, 6))
    X[:, 1] = (X[:, 1] * 20).round()
    X[:, 2] = X[:, 2].clip(0.5) - 0.5
    X[:, 3] *= rng.random(n) < 0.4
    X[:, 4] = X[:, 0] + X[:, 4] ** 9 / 1e3
    return X


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("criterion", CRITERIA[:-1])
def test_the_bounds_on_buckets_never_hide_the_best_split(criterion, seed):
    rng, n = np.random.default_rng(seed), 4000
    X = awkward_columns(rng, n)
    y = rng.normal(size=(n, 1 + (seed == 5))) + 0.15 * (seed % 3) * np.sin(3 * X[:, 2:3] + X[:, 3:4] + X[:, :1])
    if criterion == "poisson":
        y = rng.poisson(np.exp(y - 1)) + 1e3 * (seed == 7)
    elif criterion not in REGRESSION:
        y = np.digitize(y[:, :1], [1.5] if seed < 4 else [-1, 0, 2])
    w, least = rng.lognormal(size=n) if seed & 1 else np.ones(n), 1 + 6 * (seed % 4 == 3)
    X[rng.random(X.shape) < 0.03 * (seed & 2)] = np.nan
    model = make(criterion, min_samples_leaf=least, max_leaf_nodes=25).fit(X, y, w)
    tree, reaches = model.tree_, model.decision_path(X).toarray().T.astype(bool)
    costs = tree.impurity * tree.weighted_n_node_samples
    for node in np.flatnonzero(tree.feature >= 0):
        rows = reaches[node]
        best = min(least_cost(criterion, column, y[rows], w[rows], least) for column in X[rows].T)
        assert costs[tree.children_left[node]] + costs[tree.children_right[node]] == pytest.approx(best, abs=1e-6)


def assert_same_tree(ours, other):
    for name, array in ours.to_arrays().items():
        assert_array_equal(getattr(other, name), array, name)


@pytest.mark.parametrize("max_features", [None, 3])
@pytest.mark.parametrize("splitter", ["best", "random"])
@pytest.mark.parametrize("criterion", CRITERIA)
def test_sparse_x_grows_the_same_tree(criterion, splitter, max_features, rng):
    X = np.c_[awkward_columns(rng, 900), rng.normal(size=(900, 20)) * (rng.random((900, 20)) < 0.03), np.zeros(900)]
    y = problem(criterion, 900, 2)[1]
    dense, *others = (
        make(criterion, splitter=splitter, max_features=max_features).fit(form(X), y)
        for form in (np.asarray, sparse.csr_array, sparse.csc_matrix)
    )
    for other in others:
        assert_same_tree(dense.tree_, other.tree_)
        assert_array_equal(other.apply(sparse.coo_array(X)), dense.apply(X))


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int64, np.uint64, np.float32])
@pytest.mark.parametrize("n_values", [2, 256])
def test_every_type_of_x_grows_the_same_tree(dtype, n_values, rng):
    X, y = rng.integers(n_values, size=(1500, 5)) * (rng.random((1500, 5)) < 0.6), rng.integers(3, size=1500)
    assert_same_tree(make("gini").fit(X.astype(float), y).tree_, make("gini").fit(X.astype(dtype), y).tree_)


@pytest.mark.parametrize("n", [2000, 66_000])
def test_ranks_widen_when_only_later_rows_need_it(n):
    X = np.r_[np.zeros(520), np.arange(n)][:, None]
    model = DecisionTreeClassifier().fit(X, X[:, 0] > n - 10)
    assert model.tree_.threshold.tolist() == [n - 9.5, -2, -2]


@pytest.mark.parametrize("criterion", CRITERIA)
def test_a_random_split_fits_everything_and_stores_what_it_did(criterion, rng):
    X, y = problem(criterion, 400, 3)
    X[:, 1] = rng.integers(9, size=400)
    X[:, 1:][rng.random((400, 2)) < 0.2] = np.nan
    model = make(criterion, splitter="random", categorical_features=[1]).fit(X, y)
    assert_array_equal(model.predict(X), y)
    assert_array_equal(model.decision_path(X).sum(axis=0).A1, model.tree_.n_node_samples)
    assert np.isnan(model.tree_.threshold).any()


def test_a_random_threshold_is_uniform_between_the_extremes():
    X, y = np.array([[2.0], [2.1], [12]]), [0, 1, 2]
    drawn = [make("gini", splitter="random", random_state=seed).fit(X, y).tree_.threshold[0] for seed in range(600)]
    assert_allclose(np.quantile(drawn, [0, 0.25, 0.5, 0.75, 1]), [2, 4.5, 7, 9.5, 12], atol=0.6)


@pytest.mark.parametrize("splitter", ["best", "random"])
@pytest.mark.parametrize("criterion", CRITERIA)
def test_monotonic_constraints_hold_everywhere(criterion, splitter, rng):
    X, y = problem(criterion, 600, 3, classes=2)
    X[rng.random(X.shape) < 0.05] = np.nan
    model = make(criterion, splitter=splitter, monotonic_cst=[-1, 0, 1]).fit(X, y)
    predict = model.predict if criterion in REGRESSION else lambda X: model.predict_proba(X)[:, 1]
    for step in (0.05, 1):
        change = predict(X + np.array([-step, 0, step])) - predict(X)
        assert change.min() >= 0 < change.max()


@pytest.mark.parametrize("criterion", ["gini", "squared_error", "poisson"])
def test_monotonic_constraints_give_scikit_learns_tree(criterion, rng):
    (X, y), w = problem(criterion, 600, 3, classes=2), rng.uniform(0.5, 2, 600)
    ours, theirs = (
        make(criterion, library, monotonic_cst=[-1, 0, 1], min_samples_leaf=25, min_impurity_decrease=1e-9).fit(X, y, w)
        for library in (fastml.tree, peer)
    )
    assert_allclose(ours.tree_.value[ours.apply(X)], theirs.tree_.value[theirs.apply(X)], atol=1e-12)


def test_the_absolute_error_predicts_medians_and_splits_categories():
    X, y = [["a"], ["b"], ["c"]] * 4, [1, 50, 2, 1, 60, 2, 1, 70, 2, 900, 80, 2]
    model = DecisionTreeRegressor(criterion="absolute_error", categorical_features=[0]).fit(X, y)
    assert model.predict(X[:3]).tolist() == [1, 65, 2]


@pytest.mark.parametrize("criterion", CRITERIA[:-1])
def test_the_best_subset_of_many_categories(criterion, rng):
    X = rng.integers(12, size=(200, 1))
    y = rng.lognormal(size=(200, 1)) if criterion in REGRESSION else rng.integers(2, size=(200, 1))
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
    "options", [{}, {"max_features": 5}, {"splitter": "random"}, {"max_leaf_nodes": 200}, {"ccp_alpha": 2e-4}], ids=str
)
@pytest.mark.parametrize("criterion", CRITERIA)
def test_threads_change_no_bit(criterion, options, rng):
    (X, y), w = problem(criterion, 3000, 32), rng.exponential(size=3000)
    X[:, 2:4] = X[:, 2:4].round()
    X[rng.random(X.shape) < 0.05] = np.nan
    one, *others = (make(criterion, n_jobs=n, categorical_features=[2], **options).fit(X, y, w) for n in (1, 2, 7))
    for other in others:
        assert_same_tree(one.tree_, other.tree_)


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
def test_thresholds_keep_the_inputs_precision(values):
    X = values[:, None]
    for splitter in ("best", "random"):
        assert_array_equal(make("gini", splitter=splitter).fit(X, [0, 0, 1, 1]).predict(X), [0, 0, 1, 1])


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
def test_constant_features_change_nothing(criterion, categorical, rng):
    X, y = problem(criterion, 3000, 2)
    X = np.where(rng.random((3000, 1)) < 0.1, np.nan, (X[:, 1:] * 30).round())
    alone = make(criterion, categorical_features=categorical).fit(X, y)
    among_constants = make(criterion, categorical_features=categorical, max_features=1)
    among_constants.fit(np.c_[X, np.zeros((3000, 40))], y)
    for name in ("threshold", "value", "missing_go_to_left", "category_codes"):
        assert_array_equal(getattr(among_constants.tree_, name), getattr(alone.tree_, name))


@pytest.mark.parametrize("n_constants", [5, 50])
def test_max_features_draws_evenly_and_passes_over_constants(n_constants, rng):
    X = np.c_[rng.normal(size=(40, 3)), np.ones((40, n_constants))]
    models = [make("gini", max_features=1, random_state=seed).fit(X, X[:, 0] > 0) for seed in range(300)]
    assert_allclose(np.bincount([model.tree_.feature[0] for model in models]), [100] * 3, atol=30)
    assert all(model.score(X, X[:, 0] > 0) == 1 for model in models)


def test_many_threads_change_no_bit():
    X, y = problem("squared_error", 150_000, 2)
    one, many = (make("squared_error", max_depth=12, n_jobs=n).fit(X, y).tree_ for n in (1, 64))
    assert_array_equal(many.threshold, one.threshold)
    assert_array_equal(many.value, one.value)


@pytest.mark.parametrize("outlier", [1e9, 1e13])
def test_an_outlier_does_not_blur_the_absolute_error(outlier, rng):
    X = rng.random((2000, 5))
    y = np.r_[outlier, ((X[:, 3] > 0.5) + 0.1 * rng.normal(size=2000))[1:]]
    tree = make("absolute_error", max_depth=1, min_samples_leaf=5).fit(X, y).tree_
    assert (tree.feature[0], tree.threshold[0]) == (3, pytest.approx(0.5, abs=0.002))


def test_cuts_that_gain_nothing_keep_the_tree_shallow(rng):
    X, y = rng.random((3000, 5)), (rng.random(3000) < 0.1) * rng.exponential(size=3000)
    assert make("absolute_error").fit(X, y).get_depth() < 300


def test_more_classes_than_are_used_to_order_the_categories(rng):
    X = rng.integers(80, size=(2000, 1))
    assert DecisionTreeClassifier(categorical_features=[0]).fit(X, X[:, 0]).score(X, X[:, 0]) == 1


def test_sparse_integers_that_floats_would_merge_are_refused():
    with pytest.raises(ValueError, match="beyond 2"):
        DecisionTreeClassifier().fit(sparse.csr_array(2**60 + np.arange(4)[:, None]), [0, 1, 0, 1])


@pytest.mark.parametrize("splitter", ["best", "random"])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
def test_large_nodes_that_read_the_transposed_copy_split_as_sparse_ones_do(dtype, splitter, rng):
    X = (rng.integers(200 if dtype is np.uint8 else 900, size=(30_000, 40)) * (rng.random((30_000, 40)) < 0.3)).astype(
        dtype
    )
    y = X[:, 7] + rng.normal(0, 50, len(X)) > X[:, 38]
    model = make("gini", splitter=splitter, max_depth=4, max_features=20)
    assert_same_tree(model.fit(X, y).tree_, model.fit(sparse.csr_array(X), y).tree_)
