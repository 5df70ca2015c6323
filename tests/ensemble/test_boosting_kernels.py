"""The bins, and the trees grown on them, against brute force."""

import itertools
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import fastml
from fastml._kernels.base import pool
from fastml._kernels.boosting.cuts import cut_columns
from fastml._kernels.boosting.grower import quantile
from fastml.ensemble import HistGradientBoostingClassifier as Classifier
from fastml.ensemble import HistGradientBoostingRegressor as Regressor


def thresholds_of(values, max_bins=255, weights=None):
    order = np.argsort(values)
    weights = None if weights is None else weights[order].astype(float)
    return cut_columns(values[order].astype(float), weights, np.array([0, len(values)]), np.zeros(1), max_bins)[0][:-1]


def mixed_table(n, d, rng):
    """Columns of many values, of few, with gaps, and mostly of zeros."""
    X = rng.normal(size=(n, d))
    X[:, 1::4] = rng.integers(-3, 4, X[:, 1::4].shape)
    X[:, 2::4][rng.random(X[:, 2::4].shape) < 0.2] = np.nan
    X[:, 3::4] *= rng.random(X[:, 3::4].shape) < 0.08
    filled = np.nan_to_num(X, nan=1.5)
    return X, np.sin(filled) @ (rng.normal(size=d) * (1 + 4 * (np.arange(d) % 4 == 3))) + 0.3 * rng.normal(size=n)


@pytest.mark.any_isa
class TestBins:
    def test_few_values_are_cut_midway(self):
        assert_array_equal(thresholds_of(np.array([4, 1, 1, np.nan, 2, -0.0, 0])), [0.5, 1.5, 3])
        assert_array_equal(thresholds_of(np.array([1, np.nextafter(1, 2)])), [1])
        assert_array_equal(thresholds_of(np.array([-1.7e308, 1.7e308])), [0])

    @pytest.mark.parametrize("n", [17, 1024, 1031])
    def test_many_are_cut_at_quantiles(self, n, rng):
        values = rng.normal(size=n)
        expected = np.quantile(values, np.arange(1, 16) / 16, method="averaged_inverted_cdf")
        assert_allclose(thresholds_of(values, 16), expected, rtol=1e-15)

    def test_a_weight_is_a_repeat(self, rng):
        values, weights = rng.normal(size=500), rng.integers(1, 5, 500)
        assert_array_equal(thresholds_of(values, 32, weights * 1e-7), thresholds_of(values.repeat(weights), 32))

    @pytest.mark.parametrize("common", [0, 150.5, 1000])
    def test_amounts_among_zeros_get_the_bins(self, common):
        values = np.concatenate([np.arange(1.0, 301), np.full(100_000, common)])
        bins = thresholds_of(values).searchsorted(values)
        assert len(np.unique(bins)) == 255
        assert np.bincount(bins[:300]).max() <= 3
        assert bins[-1] not in bins[:300]

    def test_a_quantile(self, rng):
        for n, level in itertools.product([1, 2, 3, 10, 501], [0.01, 0.5, 0.8]):
            values, weights = rng.integers(n // 2 + 1, size=n) * 0.37, rng.integers(1, 4, n)
            assert_allclose(quantile(values, None, level), np.quantile(values, level), rtol=1e-14)
            expected = np.quantile(values.repeat(weights), level, method="inverted_cdf")
            assert quantile(values, weights * 0.1, level) == expected


def best_gain(X, edges, gradients, curvatures, least, l2):
    """Of every threshold, with the missing values on either side."""
    best = 0
    total = gradients.sum() ** 2 / (curvatures.sum() + l2)
    for column, thresholds in zip(X.T, edges, strict=True):
        below = column <= thresholds[:, None]
        left = np.vstack([below, below | np.isnan(column)])
        left = left[(left.sum(axis=1) >= least) & ((~left).sum(axis=1) >= least)]
        scores = sum((side @ gradients) ** 2 / (side @ curvatures + l2) for side in (left, ~left))
        best = max(best, scores.max(initial=0) - total)
    return best


@pytest.mark.parametrize(("d", "max_bins"), [(1, 255), (3, 255), (6, 2), (13, 40), (19, 17), (70, 9)])
def test_each_split_is_the_best_and_the_best_are_made(d, max_bins, rng):
    X, y = mixed_table(500, d, rng)
    y, weights, l2 = y > np.median(y), rng.uniform(0.2, 3, 500), 0.7
    model = Classifier(max_iter=3, max_leaf_nodes=7, max_bins=max_bins, min_samples_leaf=9, l2_regularization=l2)
    model.fit(X, y, weights)
    edges = np.split(model._edges, np.flatnonzero(np.isinf(model._edges))[:-1] + 1)
    p = list(model.staged_predict_proba(X))[1][:, 1]
    gradients, curvatures = weights * (p - y), weights * p * (1 - p)
    tree = model.trees_[2]
    members = tree.decision_path(X).toarray().T > 0
    assert_array_equal(tree.n_node_samples, members.sum(axis=1))
    sums, leaves = (members @ gradients, members @ curvatures + l2), tree.children_left < 0
    assert_allclose(tree.value[:, 0, 0], -0.1 * sums[0] / sums[1], atol=1e-7)
    scores = sums[0] ** 2 / sums[1]
    made = scores[tree.children_left] + scores[tree.children_right] - scores
    best = np.array([best_gain(X[rows], edges, gradients[rows], curvatures[rows], 9, l2) for rows in members])
    assert_allclose(made[~leaves], best[~leaves], rtol=1e-5)
    # Replay the growth, best first.
    waiting, n_leaves = {0}, 1
    while n_leaves < 7 and best[node := max(waiting, key=best.__getitem__)] > 1e-9:
        assert not leaves[node]
        waiting ^= {node, tree.children_left[node], tree.children_right[node]}
        n_leaves += 1
    assert n_leaves == tree.n_leaves


def test_the_best_subset_of_categories(rng):
    codes = rng.integers(8, size=4000)
    y = rng.normal(size=8)[codes] + 0.1 * rng.normal(size=4000)
    model = Regressor(max_iter=1, max_leaf_nodes=2, learning_rate=1, categorical_features=[0]).fit(codes[:, None], y)
    subsets = (np.array(flags)[codes] for flags in itertools.product([False, True], repeat=8) if 0 < sum(flags) < 8)
    least = min(left.sum() * y[left].var() + (~left).sum() * y[~left].var() for left in subsets)
    assert_allclose(((model.predict(codes[:, None]) - y) ** 2).sum(), least)


@pytest.mark.parametrize(
    ("n", "d", "n_classes", "options"),
    [
        (40_000, 7, 2, {"early_stopping": True}),
        (20_000, 70, 3, {"max_features": 0.5}),
        (3000, 10, 8, {"early_stopping": True, "max_leaf_nodes": None}),
        (20_000, 6, 0, {"loss": "quantile", "quantile": 0.3, "categorical_features": [1]}),
    ],
)
def test_threads_change_no_bit(n, d, n_classes, options, rng):
    X, y = mixed_table(n, d, rng)
    if n_classes:
        y = np.digitize(y, np.quantile(y, np.arange(1, n_classes) / n_classes))
    model = (Classifier if n_classes else Regressor)(max_iter=2, random_state=0, **options)
    weights, results, before = rng.random(n), [], pool.shared_rounds()
    for count in (1, 2, 5):
        with fastml.threads(count):
            model.fit(X, y, weights)
        results.append(np.concatenate([model._scores(X).ravel(), model.loss_curve_, model.validation_loss_curve_]))
    assert pool.shared_rounds() > before
    assert_array_equal(results[1], results[0])
    assert_array_equal(results[2], results[0])


@pytest.mark.parametrize(
    "options", [{}, {"max_leaf_nodes": None, "min_samples_leaf": 2}, {"categorical_features": [1, 3]}]
)
def test_the_partition_agrees_with_the_walker(options, rng):
    """The losses come from the rows' bins, in training and held out alike; predictions come from X."""
    X, y = mixed_table(12_000, 70, rng)
    X[:, 3] = rng.integers(700, size=len(X)) * (rng.random(len(X)) < 0.9)
    y += 3 * np.sin(X[:, 3])
    model = Regressor(max_iter=3, **options).fit(X[:10_000], y[:10_000], X_val=X[10_000:], y_val=y[10_000:])
    errors = np.array([(predicted - y) ** 2 / 2 for predicted in model.staged_predict(X)])
    assert_allclose(model.loss_curve_[1:], errors[:, :10_000].mean(axis=1), rtol=1e-12)
    assert_allclose(model.validation_loss_curve_[1:], errors[:, 10_000:].mean(axis=1), rtol=1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("d", [5, 300])
def test_sparse_equals_dense(dtype, d, rng):
    X = (rng.normal(size=(2000, d)) * (rng.random((2000, d)) < np.geomspace(1, 0.002, d))).astype(dtype)
    y, weights = np.sign(X) @ rng.normal(size=d), rng.integers(3, size=2000) * 0.3
    for weighted in (None, weights):
        options = {"max_iter": 4, "max_bins": 50, "early_stopping": True, "random_state": 0}
        dense = Regressor(**options).fit(X, y, weighted)
        sparse = Regressor(**options).fit(scipy.sparse.csc_array(X), y, weighted)
        assert_array_equal(sparse.predict(scipy.sparse.csr_array(X)), dense.predict(X))
        assert_array_equal(sparse.validation_score_, dense.validation_score_)


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.any_isa
@pytest.mark.parametrize("n_classes", [1, 2, 5])
def test_memory_for_each_row(n_classes, rng):
    """Two bytes a value and 16 a row for each class, beside a target and each thread's list of rows."""
    X = rng.random((600_000, 10), np.float32)
    y = (X[:, 0] * n_classes).astype(np.int64) if n_classes > 1 else X[:, 0].astype(np.float64)
    model = (Classifier if n_classes > 1 else Regressor)(max_iter=1, early_stopping=False, n_jobs=1)
    small, large = (peak_bytes(lambda n=n: model.fit(X[:n], y[:n])) for n in (300_000, 600_000))
    assert (large - small) / 300_000 <= 2 * 10 + 16 * n_classes + {1: 5, 2: 0, 5: 14}[n_classes]


@pytest.mark.any_isa
def test_sparse_input_stays_sparse(rng):
    n, d = 20_000, 50_000
    columns = (d ** rng.random(10 * n)).astype(int) - 1
    X = scipy.sparse.csr_array((np.ones(10 * n), (np.arange(n).repeat(10), columns)), (n, d))
    y = X[:, [100]].toarray()[:, 0] > 0
    model = Classifier(max_iter=2, learning_rate=1, early_stopping=False, n_jobs=1)
    assert peak_bytes(lambda: model.fit(X, y)) < n * d / 40
    assert model.feature_importances_.argmax() == 100
