"""Every method of least squares finds the same fit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from fastml import threads
from fastml.linear_model import LinearRegression, Ridge, RidgeCV, _regression
from fastml.linear_model._plan import LeastSquaresPlan, plan_least_squares


@pytest.mark.parametrize(
    ("n", "d", "is_sparse", "expected"),
    [
        (50, 50, False, "PRIMAL"),
        (49, 50, False, "DUAL"),
        (9000, 1001, False, "PRIMAL"),
        (9000, 1000, True, "PRIMAL"),
        (999, 1000, True, "DUAL"),
        (9000, 1001, True, "CONJUGATE_GRADIENTS"),
        (10, 1001, True, "CONJUGATE_GRADIENTS"),
    ],
)
def test_the_choice(n, d, is_sparse, expected):
    assert plan_least_squares(n, d, is_sparse) is LeastSquaresPlan[expected]


@pytest.mark.parametrize("plan", LeastSquaresPlan)
@pytest.mark.parametrize("shape", [(60, 12), (12, 30)])
@pytest.mark.parametrize("alpha", [0, 0.5])
def test_each_plan_finds_the_shortest_best_fit(plan, shape, alpha, monkeypatch, rng):
    n, d = shape
    X = rng.normal(2, size=shape) * (rng.random(shape) < 0.6)
    y = rng.normal(size=n)
    design = np.vstack([X - X.mean(axis=0), np.sqrt(alpha) * np.eye(d)])
    expected = np.linalg.lstsq(design, np.append(y - y.mean(), np.zeros(d)), rcond=1e-10)[0]

    monkeypatch.setattr(_regression, "plan_least_squares", lambda *_: plan)
    model = Ridge(alpha, tol=1e-9).fit(sparse.csr_array(X), y)
    assert (model.solver_ == "sparse_cg") == (plan is LeastSquaresPlan.CONJUGATE_GRADIENTS)
    assert_allclose(model.coef_, expected, atol=1e-9)
    assert model.intercept_ == pytest.approx(y.mean() - X.mean(axis=0) @ expected, abs=1e-9)


def scattered(rng, n, d):
    """Sparse but for a column far from zero and a constant one, with a second target that is all noise."""
    X = rng.random((n, d)) * (rng.random((n, d)) < 0.01)
    X[:, 0], X[:, 1] = 1e4 + rng.normal(size=n), 3
    return X, np.column_stack([X @ rng.normal(size=d), np.zeros(n)]) + rng.normal(size=(n, 2))


@pytest.mark.parametrize("shape", [(1500, 500), (400, 700)])
@pytest.mark.parametrize("alpha", [1, 1e12])
@pytest.mark.parametrize("dtype", ["d", "f"])
def test_a_sparse_ridge_that_is_iterated_instead_is_still_the_optimum(shape, alpha, dtype, rng):
    (X, Y), weights = scattered(rng, *shape), rng.integers(3, size=shape[0])
    X = X.astype(dtype)
    with threads(1):
        model = Ridge(alpha, tol=0.1, max_iter=1).fit(sparse.csr_array(X), Y, weights)
    exact = Ridge(alpha).fit(X, Y, weights)
    assert (model.solver_, exact.solver_) == ("sparse_cg", "cholesky")
    for found, expected in zip(model.coef_, exact.coef_, strict=True):
        assert_allclose(found, expected, atol=1e-7 * np.abs(expected).max(), rtol=1e-6)
    assert_allclose(model.predict(X), exact.predict(X), atol=1e-6 if dtype == "d" else 1e-2)
    with threads(3):
        assert_array_equal(Ridge(alpha).fit(sparse.csr_array(X), Y, weights).coef_, model.coef_)


@pytest.mark.parametrize("alpha", [1e-5, 1e-12])
def test_a_sparse_ridge_that_iterating_cannot_prove_is_factorised(alpha, rng):
    X, Y = scattered(rng, 1500, 500)
    X[:, 250:] = X[:, :250] * (1 + 10.0 ** rng.uniform(-5, -1, 250) * rng.normal(size=(1500, 250)))
    X = X[:, np.r_[2:250, 252:500]]
    model = Ridge(alpha).fit(sparse.csr_array(X), Y)
    assert model.solver_ == "cholesky"
    assert_allclose(model.predict(X), Ridge(alpha).fit(X, Y).predict(X), atol=1e-6)


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize("scale", [1, 1e-120])
def test_a_wide_search_for_the_penalty_fits_as_ridge_does_without_it(centred, scale, monkeypatch, rng):
    X, Y, weights = rng.normal(3, size=(40, 90)) * scale, rng.normal(size=(40, 2)), 5 * rng.random(40)
    expected = Ridge(20 * scale**2, fit_intercept=centred).fit(X, Y, weights)
    monkeypatch.delattr(_regression, "solve_wide")
    model = RidgeCV([20 * scale**2], fit_intercept=centred).fit(X, Y, weights)
    assert_allclose(model.coef_ * scale, expected.coef_ * scale, atol=1e-12)
    assert_allclose(model.intercept_, expected.intercept_, atol=1e-11)


@pytest.mark.parametrize("shift", [0, 3])
def test_working_sets_find_the_positive_columns_of_wide_data_in_one_fit(shift, monkeypatch, rng):
    X, y = rng.normal(shift, size=(60, 700)), rng.normal(size=60)
    fits, solve = [], _regression.solve_tall
    monkeypatch.setattr(_regression, "solve_tall", lambda *arguments: fits.append(1) or solve(*arguments))
    model = LinearRegression(positive=True, fit_intercept=False).fit(X, y)
    assert len(fits) == 1
    assert model.coef_.min() == 0
    assert (X.T @ (y - model.predict(X))).max() < 1e-11


def test_a_perfect_float32_fit_ends_the_search_for_positive_columns(monkeypatch, rng):
    X, y = rng.standard_t(2, (36, 700)).astype(np.float32), rng.normal(size=36)
    fits, solve = [], _regression.solve_tall
    monkeypatch.setattr(_regression, "solve_tall", lambda *arguments: fits.append(1) or solve(*arguments))
    assert_allclose(LinearRegression(positive=True).fit(X, y).predict(X), y, atol=1e-3)
    assert len(fits) <= 3


@pytest.mark.parametrize("options", [{"positive": True}, {"solver": "sparse_cg"}])
def test_every_plans_intercept_makes_up_for_float32_coefficients(options, monkeypatch, rng):
    X = (rng.normal(size=(2000, 30)) + 1e4 * (-1) ** np.arange(30)).astype(np.float32)
    y = X.sum(axis=1, dtype=float) / 3
    if "solver" in options:
        monkeypatch.setattr(_regression, "plan_least_squares", lambda *_: LeastSquaresPlan.CONJUGATE_GRADIENTS)
    model = Ridge(1.0, **options).fit(sparse.csr_array(X), y)
    assert abs(np.mean(X.astype(float) @ model.coef_ + model.intercept_ - y)) < 2e-6


def ridge_by_svd(X, y, alpha):
    U, singular, Vt = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    return Vt.T @ (singular / (singular**2 + alpha) * (U.T @ (y - y.mean())))


@pytest.mark.parametrize(("n", "density"), [(9, 0.3), (300, 0.03)])
@pytest.mark.parametrize("alpha", [1e-7, 1e-3, 10])
def test_a_wide_sparse_ridge_in_mixed_units_stays_in_the_span_of_its_rows(n, density, alpha, rng):
    X = sparse.random_array((n, 1200), density=density, rng=rng) @ sparse.diags_array(10 ** rng.uniform(0, 4, 1200))
    y = rng.normal(size=n)
    expected = ridge_by_svd(X.toarray(), y, alpha)
    assert_allclose(Ridge(alpha).fit(X, y).coef_, expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("alpha", [1e-6, 1e-3])
def test_a_small_penalty_still_shares_out_the_slopes_of_sparse_one_hot_columns(alpha, rng):
    codes = (300 ** rng.random((1500, 4))).astype(int)
    X = sparse.hstack([sparse.eye_array(300, format="csr")[column] for column in codes.T]).tocsr()
    y = rng.normal(size=1500)
    expected = ridge_by_svd(X.toarray(), y, alpha)
    assert_allclose(Ridge(alpha).fit(X, y).coef_, expected, atol=1e-5 * np.abs(expected).max())
