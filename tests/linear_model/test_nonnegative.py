import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import nnls
from scipy.sparse import csr_array, random_array
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastml._kernels.linear.nonnegative import nonnegative_fit
from fastml.linear_model import LinearRegression, Ridge

FORMS = pytest.mark.parametrize("form", [np.asarray, csr_array])


def problem(n, d, seed=0):
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(n, d)) + rng.normal(size=(n, 1))) * (rng.random((n, d)) < 0.7)
    return X, X @ rng.normal(size=(d, 2)) + rng.normal(size=(n, 2)) - 3, rng.uniform(0.2, 5, n)


def positive(alpha, **options):
    return Ridge(alpha, positive=True, **options) if alpha else LinearRegression(positive=True, **options)


def stacked(X, y, weights, alpha, centred=True):
    """The same problem with no weights, intercept or penalty."""
    if centred:
        X, y = X - X[0], y - y[0]
        X, y = X - np.average(X, axis=0, weights=weights), y - np.average(y, weights=weights)
    roots, d = np.sqrt(weights), X.shape[1]
    return np.vstack([X * roots[:, None], np.sqrt(alpha) * np.eye(d)]), np.append(y * roots, np.zeros(d))


def assert_optimal(A, b, coef, tolerance=1e-10):
    slopes, flat = A.T @ (b - A @ coef), tolerance * np.linalg.norm(A, axis=0) * np.linalg.norm(b)
    assert (coef >= 0).all()
    assert (slopes <= flat).all()
    assert (np.abs(slopes) <= flat)[coef > 0].all()


@FORMS
@pytest.mark.parametrize("alpha", [0, 3.0])
@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize("shape", [(200, 30), (25, 25), (30, 50), (15, 120), (12, 320), (9, 1), (1, 4)])
def test_matches_scipy(form, alpha, centred, shape):
    for seed in range(4):
        X, Y, weights = problem(*shape, seed)
        model = positive(alpha, fit_intercept=centred).fit(form(X), Y, weights)
        for y, coef in zip(Y.T, model.coef_, strict=True):
            A, b = stacked(X, y, weights, alpha, centred)
            assert_optimal(A, b, coef)
            assert_allclose(A @ coef, A @ nnls(A, b, maxiter=10_000)[0], atol=1e-8)
        if centred:
            assert_allclose(weights @ (Y - model.predict(X)), 0, atol=1e-8)


@FORMS
@pytest.mark.parametrize("alpha", [0, 1e-3])
@pytest.mark.parametrize("shape", [(300, 14), (20, 30), (20, 310)])
@pytest.mark.parametrize("seed", range(6))
def test_an_unscaled_table(form, alpha, shape, seed):
    X, Y, weights = problem(*shape, seed)
    rng, n = np.random.default_rng(seed), len(X)
    wait = rng.integers(1000, size=n)
    X[:, 0] = 1.7e9 + rng.integers(10**7, size=n)
    X[:, 1] = X[:, 0] + wait
    X[:, 2] = rng.dirichlet(np.ones(7), n).sum(axis=1)
    X[:, 3] = np.arange(n) == 5
    X[:, 4:7] = np.eye(3)[np.arange(n) % 3]
    X[:, 7] = X[:, 8]
    X[:, 9] *= 1e-4
    y = Y[:, 0] + 1e-6 * X[:, 0] + 0.01 * wait
    coef = positive(alpha).fit(form(X), y, weights).coef_
    assert coef[2] == 0
    X[:, 2] = 1
    assert_optimal(*stacked(X, y, weights, alpha), coef, 1e-8)


@FORMS
@pytest.mark.parametrize("shape", [(100, 12), (40, 45)])
@pytest.mark.parametrize("span", [9, 140])
def test_units_change_nothing(form, shape, span):
    X, Y, weights = problem(*shape)
    units = np.logspace(-span, span, shape[1])
    expected = positive(0).fit(X, Y, weights).coef_
    assert_allclose(positive(0).fit(form(X * units), Y, weights).coef_ * units, expected, atol=1e-8)


def test_columns_that_nearly_cancel():
    rng = np.random.default_rng(0)
    start, wait = rng.integers(10**9, size=100), rng.integers(10, size=100)
    X = np.column_stack([start + wait, -start, rng.integers(9, size=100)]) + 2**60
    model = positive(0).fit(X, 2 * wait)
    assert_allclose(model.coef_, [2, 2, 0], atol=1e-9)


def test_overlapping_peaks():
    grid, centres = np.linspace(0, 1, 400)[:, None], np.linspace(0, 1, 80)
    X = np.exp(-(((grid - centres) / 0.08) ** 2))
    y = X[:, [20, 26, 60]] @ [1, 2, 3] + 1e-4 * np.random.default_rng(0).normal(size=400)
    coef = positive(0, fit_intercept=False).fit(X, y).coef_
    assert_optimal(X, y, coef, 1e-13)
    assert_allclose(coef, nnls(X, y, maxiter=10_000)[0], atol=1e-7)


@pytest.mark.parametrize("shape", [(200, 60), (40, 70)])
def test_the_kernel_alone_finds_the_positive_columns(shape):
    X, Y, _ = problem(*shape)
    found = nonnegative_fit(X.T @ X, X.T @ Y[:, 0], np.linalg.norm(X, axis=0), 1e-10)
    expected = nnls(X, Y[:, 0])[0]
    assert_array_equal(found > 0, expected > 0)
    assert_allclose(found, expected, atol=1e-8)


def test_a_large_sparse_matrix():
    rng = np.random.default_rng(0)
    X = random_array((1500, 2500), density=0.01, format="csr", rng=rng)
    y = X @ rng.normal(size=2500)
    assert_optimal(*stacked(X.toarray(), y, np.ones(1500), 1.0), positive(1.0).fit(X, y).coef_, 1e-7)


def test_float32_zero_weights_and_a_penalty_for_each_target():
    X, Y, weights = problem(60, 8)
    X = X.astype(np.float32)
    weights[:10] = 0
    coef = Ridge([1, 50], positive=True).fit(X, Y, weights).coef_
    assert coef.dtype == np.float32
    for j, alpha in enumerate([1, 50]):
        assert_allclose(coef[j], nnls(*stacked(X[10:].astype(float), Y[10:, j], weights[10:], alpha))[0], atol=1e-6)


def test_nothing_helps():
    x = np.arange(6.0)
    model = positive(0).fit(np.column_stack([x, x * x, 0 * x]), -x)
    assert_array_equal(model.coef_, 0)
    assert model.intercept_ == -2.5


def test_there_is_no_summary():
    with pytest.raises(ValueError, match="positive=True"):
        positive(0).fit(*problem(20, 3)).summary()


@parametrize_with_checks([Ridge(positive=True)])
def test_estimator_checks(estimator, check):
    check(estimator)
