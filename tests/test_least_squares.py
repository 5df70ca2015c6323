"""LinearRegression, Ridge and the summary."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn import linear_model as peer
from sklearn.exceptions import ConvergenceWarning

from fastml.linear_model import LinearRegression, Ridge
from fastml.linear_model._summary import two_sided_p

NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley", *(f"Wampler{i}" for i in range(1, 6))]
containers = pytest.mark.parametrize("container", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])


def exact_fit(X, y, alpha=0):
    """The intercept and coefficients, by elimination on fractions."""
    A = np.vectorize(Fraction, otypes=[object])(np.column_stack([np.ones(len(X)), X, y]))
    system = A[:, :-1].T @ A
    for i in range(1, len(system)):
        system[i, i] += Fraction(alpha)
    for i in range(len(system)):
        pivot = system[i] / system[i, i]
        system -= np.outer(system[:, i], pivot)
        system[i] = pivot
    return system[:, -1].astype(float)


def reference(X, y, alpha, weights):
    mean, y_mean = np.average(X, axis=0, weights=weights), np.average(y, axis=0, weights=weights)
    U, s, Vt = np.linalg.svd((X - mean) * np.sqrt(weights)[:, None], full_matrices=False)
    gains = np.divide(s, s * s + alpha, out=0 * s, where=s > 1e-11 * s[0])
    coef = (Vt.T * gains) @ (U.T * np.sqrt(weights) @ (y - y_mean))
    return coef.T, y_mean - mean @ coef


@containers
@pytest.mark.parametrize("name", NIST)
def test_nist(name, container, data):
    case = np.load(data(f"regression/nist/{name}.npz"))
    summary = LinearRegression(fit_intercept=bool(case["fit_intercept"])).fit(container(case["X"]), case["y"]).summary()
    coef, errors = case["certified_coef"], case["certified_sd"]
    assert_allclose(summary.coef, coef, rtol=1e-7 if name == "Filip" else 1e-11)
    assert (abs(summary.standard_errors - errors) <= np.where(errors, 1e-6 * errors, 1e-10 * abs(coef))).all()
    assert summary.r_squared == pytest.approx(case["r_squared"], rel=1e-8)


@containers
@pytest.mark.parametrize("degree", [3, 6, 9, 12])
@pytest.mark.parametrize("noise", [0, 1e3])
def test_polynomials_match_exact_arithmetic(degree, noise, container, rng):
    X = np.linspace(0, 3, 37)[:, None] ** np.arange(1, degree + 1)
    y = 1 + X.sum(axis=1) + noise * rng.normal(size=37)
    assert_allclose(LinearRegression().fit(container(X), y).summary().coef, exact_fit(X, y), rtol=1e-10)


@containers
@pytest.mark.parametrize("alpha", 10.0 ** np.arange(-9, 3))
def test_a_slight_penalty_on_dependent_columns_matches_exact_arithmetic(alpha, container, rng):
    X = (rng.integers(-9, 10, size=(200, 3)) @ rng.integers(1, 10, size=(3, 7))).astype(float)
    y = X[:, 0] + rng.normal(size=200)
    model, exact = Ridge(alpha).fit(container(X), y), exact_fit(X, y, alpha)
    assert_allclose([model.intercept_, *model.coef_], exact, rtol=1e-10)


@pytest.mark.parametrize("alpha", [0, 1e-9, 1e-6])
@pytest.mark.parametrize("shift", [1e7, 1e9])
def test_close_columns_far_from_zero_match_exact_arithmetic(alpha, shift, rng):
    X = rng.normal(size=(40, 3)) @ [[1, 1, 0], [0, 1e-6 if alpha else 1e-5, 0], [0, 0, 1]]
    X, y = X + shift, X @ [1, 2, 3] + rng.normal(size=40)
    assert_allclose(Ridge(alpha).fit(X, y).coef_, exact_fit(X, y, alpha)[1:], rtol=1e-10)


@containers
def test_a_small_column_is_not_dropped(container):
    X = np.array([[1e7, 2e7, 3e7, 4e7, 5e7], [0, 1, 1, 0, 1]]).T
    assert_allclose(LinearRegression().fit(container(X), [3, 9, 10, 6, 12]).coef_, [1e-7, 5], rtol=1e-13)


@containers
@pytest.mark.parametrize("alpha", [0, 3])
@pytest.mark.parametrize(
    ("n", "d"), [(300, 1), (999, 22), (400, 23), (700, 131), (600, 410), (20, 20), (15, 60), (40, 1100)]
)
@pytest.mark.parametrize("repeats", [False, True])
def test_against_the_svd(n, d, alpha, repeats, container, rng):
    X, y, weights = rng.normal(size=(n, d)) * (rng.random((n, d)) < 0.5), rng.normal(size=(n, 2)), rng.random(n)
    X[:, 0] += 5
    if repeats and d > 3:
        X[:, 1], X[:, 2], X[0] = 3 * X[:, 0], 0.1, X[1]
    model = (Ridge(alpha, tol=1e-8) if alpha else LinearRegression()).fit(container(X), y, weights)
    coef, intercept = reference(X, y, alpha, weights)
    assert_allclose(model.coef_, coef, atol=1e-8)
    assert_allclose(model.intercept_, intercept, atol=1e-7)
    assert_allclose(model.predict(container(X)), X @ coef.T + intercept, atol=1e-7)


@containers
@pytest.mark.parametrize(("shift", "scale"), [(1e9, 1), (0, 1e-9), (0, 1e200), (0, 1e-200), (0, [1e-150, 1, 1e150])])
def test_shifts_and_scales(shift, scale, container, rng):
    X, y = rng.integers(9, size=(300, 3)).astype(float), rng.normal(size=300)
    plain, moved = LinearRegression().fit(X, y), LinearRegression().fit(container(X * scale + shift), y)
    assert_allclose(moved.coef_ * scale, plain.coef_, rtol=1e-11)
    assert_allclose(moved.summary().t_values[1:], plain.summary().t_values[1:], rtol=1e-10)


@containers
def test_the_shortest_fit_whatever_the_units(container, rng):
    a, b, c = rng.normal(size=(3, 50))
    model = LinearRegression().fit(container(np.column_stack([a, a, 1e-9 * b, 2e-9 * b, 1e9 * c])), 2 * a + b + c)
    assert_allclose(model.coef_, [1, 1, 0.2e9, 0.4e9, 1e-9], rtol=1e-9)
    assert model.rank_ == 3
    assert_array_equal(np.isnan(model.summary().standard_errors[1:]), [True] * 4 + [False])


def test_wide_data_keeps_small_columns(rng):
    X, y = rng.normal(size=(6, 9)) * np.array([1e9, 1e9, *[1e-9] * 7]), rng.normal(size=6)
    assert_allclose(LinearRegression().fit(X, y).predict(X), y, atol=1e-9)


def test_a_dependence_rounded_to_float32_is_still_one(rng):
    X = rng.normal(size=(200, 3)).astype(np.float32)
    X[:, 2] = X[:, 0] + X[:, 1]
    model = LinearRegression().fit(X, rng.normal(size=200))
    assert (model.rank_, model.coef_.dtype, model.predict(X).dtype) == (2, np.float32, np.float32)


def test_a_large_sparse_matrix_with_a_timestamp(rng):
    X = sparse.random_array((4000, 1100), density=0.01, rng=rng)
    X = sparse.hstack([X, 1.7e9 + rng.integers(10**6, size=(4000, 1))]).tocsr()
    coef = np.append(rng.normal(size=1100), 1e-6)
    assert_allclose(LinearRegression().fit(X, X @ coef).coef_, coef, rtol=1e-6, atol=1e-7)
    with pytest.warns(ConvergenceWarning):
        Ridge(max_iter=2).fit(X, X @ coef)
    with pytest.raises(ValueError, match="summary needs"):
        LinearRegression().fit(X[:50], coef[:50]).summary()


@containers
def test_weight_zero_is_absence(container, rng):
    X, y, weights = rng.normal(size=(40, 3)), rng.normal(size=40), rng.random(40)
    X[:5], weights[:5] = 1e300, 0
    full, cut = (LinearRegression().fit(container(X[i:]), y[i:], weights[i:]).summary() for i in (0, 5))
    assert_array_equal(full.p_values, cut.p_values)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("shape", [(), (1,), (3,)])
@pytest.mark.parametrize("d", [4, 50])
def test_attributes_are_scikit_learns(shape, intercept, d, rng):
    X, y = rng.normal(size=(30, d)), rng.normal(size=(30, *shape))
    alpha = [1, 5, 1] if shape == (3,) else 2
    for ours, theirs in ((LinearRegression(), peer.LinearRegression()), (Ridge(alpha), peer.Ridge(np.array(alpha)))):
        for model in (ours, theirs.set_params(**{"alpha": 2} if alpha == 2 and hasattr(ours, "alpha") else {})):
            model.set_params(fit_intercept=intercept).fit(X, y)
        for name in {"coef_", "intercept_", "rank_", "singular_"} & vars(theirs).keys():
            assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-10, strict=name != "rank_")
        assert_allclose(ours.predict(X), theirs.predict(X), strict=True)


def test_the_summary_of_a_line(rng):
    x, y = rng.normal(size=(2, 25))
    summary, line = LinearRegression().fit(x[:, None], y).summary(), stats.linregress(x, y)
    assert_allclose(summary.standard_errors, [line.intercept_stderr, line.stderr])
    assert_allclose([summary.p_values[1], summary.r_squared], [line.pvalue, line.rvalue**2])
    assert "23 degrees of freedom" in str(summary)


@pytest.mark.parametrize("freedom", [1, 2, 7, 100, 10**6])
def test_p_values(freedom):
    t = np.array([0, 1e-8, 0.3, 1, 1.7, 1.8, 5, 30, np.inf])
    assert_allclose([two_sided_p(value, freedom) for value in t], 2 * stats.t.sf(t, freedom), rtol=1e-8)


@pytest.mark.parametrize(
    ("model", "said"),
    [(Ridge(-1), "alpha"), (Ridge([1, 2]), "alpha"), (Ridge(solver="x"), "solver"), (Ridge(positive=True), "positive")],
)
def test_bad_parameters(model, said):
    with pytest.raises(ValueError, match=said):
        model.fit([[0], [1]], [0, 1])
