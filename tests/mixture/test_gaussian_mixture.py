"""Gaussian mixtures against textbook rounds, scikit-learn, and inputs on which that fails."""

import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import sample
from scipy import sparse, special, stats
from sklearn import mixture
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils import estimator_checks

import fastml
from fastml._core.runtime import limits
from fastml._kernels.base import pool
from fastml.mixture import GaussianMixture

SHAPES = ["full", "tied", "diag", "spherical"]
STARTS = ["kmeans", "k-means++", "random", "random_from_data"]
FITTED = ["weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_", "lower_bound_", "n_iter_"]

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
each_shape = pytest.mark.parametrize("shape", SHAPES)


def overlapping(n, d, k=3, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(k, size=n)
    return rng.normal(size=(n, d)) * (1 + labels[:, None] / k) + 4 / np.sqrt(d) * rng.normal(size=(k, d))[labels]


def matrices(model):
    """Each component's whole covariance."""
    (k, d), values = model.means_.shape, model.covariances_
    if model.covariance_type in ("full", "tied"):
        return np.broadcast_to(values, (k, d, d))
    return values.reshape(k, -1, 1) * np.eye(d)


def joint_logs(model, X):
    normals = map(stats.multivariate_normal, model.means_, matrices(model))
    return np.column_stack([normal.logpdf(X) for normal in normals]) + np.log(model.weights_)


@each_shape
@pytest.mark.parametrize(("n", "d"), [(33, 1), (129, 2), (300, 7), (257, 16), (200, 27), (400, 43)])
def test_a_round_is_the_textbooks(shape, n, d):
    X = overlapping(n, d)
    model = GaussianMixture(3, covariance_type=shape, max_iter=0, reg_covar=0.5, warm_start=True, random_state=0).fit(X)
    logs = joint_logs(model, X)
    shares = special.softmax(logs, axis=1)
    assert_allclose(model.score_samples(X), special.logsumexp(logs, axis=1), rtol=1e-12)
    assert_allclose(model.predict_proba(X), shares, rtol=1e-10)
    assert_array_equal(model.predict(X), logs.argmax(axis=1))

    model.set_params(max_iter=1).fit(X)
    weights = shares.mean(axis=0)
    spreads = np.array([np.atleast_2d(np.cov(X.T, aweights=share, ddof=0)) + 0.5 * np.eye(d) for share in shares.T])
    variances = spreads.diagonal(axis1=1, axis2=2)
    pooled = np.tensordot(weights, spreads, 1)
    expected = {"full": spreads, "tied": pooled, "diag": variances, "spherical": variances.mean(axis=1)}[shape]
    assert_allclose(model.weights_, weights, rtol=1e-12)
    assert_allclose(model.means_, shares.T @ X / shares.sum(axis=0)[:, None], atol=1e-12)
    assert_allclose(model.covariances_, expected, atol=1e-12)
    assert model.lower_bound_ == pytest.approx(special.logsumexp(logs, axis=1).mean(), rel=1e-13)


def assert_same_fit(ours, theirs):
    for name in FITTED:
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-7, atol=1e-9, err_msg=name)
    assert ours.converged_ == theirs.converged_


@pytest.mark.parametrize(
    ("shape", "start"),
    [(shape, start) for shape, start in product(SHAPES, STARTS) if shape != "tied" or start in STARTS[::2]],
)
def test_a_seeded_fit_is_scikit_learns(shape, start):
    X = overlapping(400, 5)
    streams = np.random.RandomState(3), np.random.RandomState(3)
    ours, theirs = (
        kind(5, covariance_type=shape, init_params=start, n_init=2, random_state=stream)
        for kind, stream in zip((GaussianMixture, mixture.GaussianMixture), streams, strict=True)
    )
    assert_array_equal(ours.fit_predict(X), theirs.fit_predict(X))
    assert_same_fit(ours, theirs)
    assert_allclose(ours.lower_bounds_[1:], theirs.lower_bounds_[1:])
    for method in ("bic", "aic", "score", "predict_proba"):
        assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-290, err_msg=method)
    for drawn, expected in zip(ours.sample(50), theirs.sample(50), strict=True):
        assert_allclose(drawn, expected, atol=1e-7)
    assert streams[0].rand() == streams[1].rand()


@pytest.mark.parametrize("start", ["k-means++", "random_from_data"])
def test_a_tied_start_from_rows_ignores_the_origin(start):
    """scikit-learn starts from the second moments about 0, and stops at once with every mean in the middle."""
    X = np.random.default_rng(0).normal(size=(200, 2)) + np.repeat([[100, 100], [110, 100]], 100, axis=0)
    model = GaussianMixture(2, covariance_type="tied", init_params=start, n_init=3, random_state=0).fit(X)
    assert_allclose(np.sort(model.means_[:, 0]), [100, 110], atol=0.3)


@each_shape
@pytest.mark.parametrize("parts", [["weights"], ["means"], ["precisions"], ["weights", "means", "precisions"]])
def test_given_parts_of_a_start(shape, parts):
    X = overlapping(200, 4)
    other = GaussianMixture(3, covariance_type=shape, random_state=9).fit(overlapping(100, 4, seed=1))
    options = {f"{part}_init": getattr(other, f"{part}_") for part in parts}
    options |= {"covariance_type": shape, "random_state": 0, "max_iter": 3}
    assert_same_fit(GaussianMixture(3, **options).fit(X), mixture.GaussianMixture(3, **options).fit(X))
    if "precisions" in parts:
        assert_allclose(GaussianMixture(3, **options | {"max_iter": 0}).fit(X).covariances_, other.covariances_)


@each_shape
def test_warm_starts_add_up(shape):
    X = overlapping(200, 3)
    options = {"covariance_type": shape, "random_state": 0, "tol": 0}
    whole = GaussianMixture(3, max_iter=6, **options).fit(X)
    parts = GaussianMixture(3, max_iter=2, warm_start=True, **options).fit(X).fit(X).fit(X)
    assert_array_equal(parts.covariances_, whole.covariances_)
    assert parts.lower_bounds_ == whole.lower_bounds_[4:]
    assert (np.diff(whole.lower_bounds_) > 0).all()
    with pytest.raises(ValueError, match="warm_start needs"):
        parts.fit(X[:, :2])


@each_shape
@pytest.mark.parametrize("start", ["kmeans", "k-means++"])
def test_groups_far_apart_keep_their_variances(shape, start):
    X = np.array([-1, 1] * 10 + [1.7e9 - 1, 1.7e9 + 1] * 10)[:, None]
    model = GaussianMixture(2, covariance_type=shape, init_params=start, random_state=0).fit(X)
    assert_allclose(model.covariances_.ravel(), 1 + 1e-6, rtol=1e-12)
    assert_allclose(np.sort(model.means_.ravel()), [0, 1.7e9], atol=1e-12)
    assert_allclose(model.score_samples(X), np.log(0.5) + stats.norm(0, np.sqrt(1 + 1e-6)).logpdf(1), rtol=1e-12)


@each_shape
def test_a_mean_that_leaps_loses_no_digits(shape):
    X = overlapping(100, 2)
    model = GaussianMixture(covariance_type=shape, means_init=[[1e9, -1e9]], max_iter=1, reg_covar=0).fit(X)
    assert_allclose(model.covariances_, GaussianMixture(covariance_type=shape, reg_covar=0).fit(X).covariances_, 1e-12)


@each_shape
@pytest.mark.parametrize("start", STARTS)
def test_a_shift_or_scale_carries_through(shape, start):
    X = np.round(overlapping(200, 3) * 2**16) / 2**16

    def fit(X, scale=1.0):
        options = {"covariance_type": shape, "init_params": start, "random_state": 0, "max_iter": 5, "tol": 0}
        return GaussianMixture(3, reg_covar=1e-4 * scale**2, **options).fit(X * scale)

    expected = fit(X).covariances_
    assert_allclose(fit(X + 1e9).covariances_, expected, atol=1e-5)
    for scale in (1e-100, 1e-9, 1e100):
        assert_allclose(fit(X, scale).covariances_ / scale**2, expected, atol=1e-9)


def test_small_units_get_a_warning_and_constant_columns_do_not(recwarn):
    X = sample("blobs", 200, 2)
    with pytest.warns(UserWarning, match="reg_covar=1e-06 hides any groups in column 0") as caught:
        GaussianMixture(2).fit(X * 1e-5)
    assert caught[0].filename == __file__
    GaussianMixture(2, random_state=0).fit(np.column_stack([X, np.full(200, 0.1), np.zeros(200)]))
    assert not recwarn


@pytest.mark.parametrize("shape", ["full", "tied"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_total_beside_its_large_parts(shape, dtype):
    parts = np.round(sample("blobs", 400, 2) * 1e5)
    X = np.column_stack([parts, parts.sum(axis=1)]).astype(dtype)
    model = GaussianMixture(3, covariance_type=shape, random_state=0, tol=0.01).fit(X)
    assert model.converged_
    assert model.means_.dtype == model.predict_proba(X).dtype == dtype
    assert pickle.loads(pickle.dumps(model)).score(X) == pytest.approx(model.lower_bound_, abs=0.05)
    drawn = model.sample(100)[0]
    assert np.abs(drawn @ [1, 1, -1]).max() < 10


def test_samples_have_the_covariance_in_any_units():
    scales = np.array([1e8, 1e-4, 1, 1e-2])
    model = GaussianMixture(reg_covar=0, random_state=0).fit(overlapping(500, 4) * scales)
    found = np.cov(model.sample(40_000)[0].T)
    assert_allclose(found / scales / scales[:, None], model.covariances_[0] / scales / scales[:, None], atol=0.15)


@each_shape
def test_an_empty_component_stays_where_it_was(shape):
    X = overlapping(50, 2) + 500
    model = GaussianMixture(2, covariance_type=shape, means_init=[[500, 500], [900, 900]], random_state=0).fit(X)
    assert_allclose(model.means_, [X.mean(axis=0), [900, 900]])
    assert 0 < model.weights_[1] < 1e-15


@pytest.mark.parametrize(("shape", "n", "d", "k"), [*product(SHAPES, [9000], [5], [4]), ("full", 9000, 110, 3)])
def test_threads_and_batches_change_no_bit(shape, n, d, k):
    """With 70 threads the large sums are shared by component, in two waves."""
    X, results = overlapping(n, d), []
    usual = pool.set_hand_off(1e-3)
    try:
        for count in (1, 2, 70):
            with fastml.threads(count):
                options = {"covariance_type": shape, "init_params": "random", "max_iter": 1, "random_state": 0}
                model = GaussianMixture(k, **options).fit(X)
                results.append((model.covariances_, model.lower_bound_, model.predict_proba(X[:300])))
    finally:
        pool.set_hand_off(usual)
    np.testing.assert_equal(results[1:], [results[0]] * 2)
    assert_array_equal(model.predict_proba(X[77:78]), results[0][2][77:78])


def test_a_model_made_by_hand():
    covariances = np.array([[[2, 1], [1, 3.0]], [[1, -0.5], [-0.5, 1]]])
    model = GaussianMixture(2)
    model.weights_, model.means_, model.covariances_ = np.array([0.3, 0.7]), np.array([[0, 0], [1, 2]]), covariances
    model.precisions_cholesky_ = np.linalg.cholesky(np.linalg.inv(covariances))  # lower triangular
    X = overlapping(20, 2)
    assert_allclose(model.score_samples(X), special.logsumexp(joint_logs(model, X), axis=1))


def test_an_edit_of_a_float32_model_counts():
    X = overlapping(50, 2).astype(np.float32)
    model = GaussianMixture().fit(X)
    expected = model.score(X)
    model.means_ += 8
    assert model.score(X + 8) == pytest.approx(expected, rel=1e-5)


def test_equal_components_go_to_the_first():
    start = {"weights_init": [0, 0.5, 0.5], "means_init": [[0]] * 3, "precisions_init": [1] * 3}
    model = GaussianMixture(3, covariance_type="spherical", max_iter=0, **start).fit([[0], [1], [2]])
    assert_array_equal(model.predict([[3]]), [1])
    assert_array_equal(model.predict_proba([[3]]), [[0, 0.5, 0.5]])


def test_the_census_table_unscaled(data):
    table = pd.read_csv(data("classification/adult_train.csv.gz"), nrows=3000).select_dtypes("number")
    ours, theirs = (kind(4, random_state=0).fit(table) for kind in (GaussianMixture, mixture.GaussianMixture))
    assert_array_equal(ours.predict(table), theirs.predict(table))
    assert ours.bic(table) == pytest.approx(theirs.bic(table.astype(float)))  # it truncates the scores of integers


@pytest.mark.any_isa
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"n_components": 51}, "n_components=51"),
        ({"n_components": 0}, "n_components"),
        ({"covariance_type": "round"}, "covariance_type"),
        ({"init_params": "best"}, "init_params"),
        ({"reg_covar": -1}, "reg_covar"),
        ({"reg_covar": np.inf}, "reg_covar"),
        ({"weights_init": [0.5, 0.6]}, "sum to 1"),
        ({"means_init": [[0, 0]]}, r"means_init must have shape \(2, 2\)"),
        ({"means_init": [[0, 0], [np.nan, 0]]}, "means_init contains NaN"),
        ({"means_init": [[1e200, 0], [1e200, 0]]}, "too many standard deviations"),
        ({"precisions_init": [[[1, 2], [2, 1]]] * 2}, "positive definite"),
        ({"precisions_init": [[[1, 0], [0.5, 1]]] * 2}, "symmetric"),
        ({"n_components": 50, "reg_covar": 0}, "Raise reg_covar"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(ValueError, match=cause):
        GaussianMixture(**{"n_components": 2} | options).fit(overlapping(50, 2))


@each_shape
def test_bad_data(shape, monkeypatch):
    X, model = overlapping(50, 2), GaussianMixture(2, covariance_type=shape)
    with pytest.raises(NotFittedError):
        model.sample()
    with pytest.raises(TypeError, match="sparse"):
        model.fit(sparse.csr_array(X))
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        model.set_params(max_iter=1).fit(X)
    X[7, 1] = 1e200
    with pytest.raises(ValueError, match="row 7, column 1"):
        model.fit(X)
    with pytest.raises(ValueError, match="Row 7 of X has no density"):
        model.predict(X)
    X[7, 1] = np.nan
    with pytest.raises(ValueError, match=r"NaN .* row 7, column 1"):
        model.predict(X)
    monkeypatch.setattr(limits, "memory_size", lambda: 1e8)
    with pytest.raises(limits.TooLargeError):
        model.set_params(n_components=2000).fit(np.zeros((2000, 2000), bool))


@pytest.mark.any_isa
@estimator_checks.parametrize_with_checks([GaussianMixture(2, random_state=0)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)
