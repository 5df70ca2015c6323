"""LinearRegression, Ridge and the summary."""

import pickle
import tracemalloc
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn import linear_model as peer
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from fastml.linear_model import GradientDescentRegressor, LinearRegression, Ridge, _direct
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


@pytest.mark.parametrize("scale", [3e3, 1e4, 1e5])
@pytest.mark.parametrize("repeated", [False, True])
def test_an_ill_conditioned_wide_ridge_is_refined_to_the_exact_fit(scale, repeated, monkeypatch, rng):
    X, y = rng.normal(size=(8, 18)), rng.normal(size=8)
    X = scale * X[np.arange(8) % 4] if repeated else X * np.append(3 * scale, np.ones(17))
    monkeypatch.delattr(_direct, "_wide_by_svd")
    expected = exact_fit(X, y, 1)[1:] * X.std(axis=0)
    assert_allclose(Ridge().fit(X, y).coef_ * X.std(axis=0), expected, atol=1e-9 * abs(expected).max())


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
    [(Ridge(-1), "alpha"), (Ridge([1, 2]), "alpha"), (Ridge(solver="x"), "solver")],
)
def test_bad_parameters(model, said):
    with pytest.raises(ValueError, match=said):
        model.fit([[0], [1]], [0, 1])


def total_of_shares(n, dtype, rng):
    shares = rng.random((5, n)).astype(dtype)
    return sum(shares / shares.sum(axis=0))


def sparse_columns(n, d, rng):
    return sparse.random_array((n, d), density=0.01, rng=rng).toarray()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("model", [LinearRegression(), Ridge(1e-20)], ids=repr)
@pytest.mark.parametrize(
    ("n", "d", "container"),
    [(60, 2, np.asarray), (60, 2, sparse.csr_array), (20, 30, np.asarray), (2500, 1010, sparse.csr_array)],
)
def test_a_total_of_shares_is_no_feature(n, d, model, dtype, container, rng):
    X = (sparse_columns(n, d, rng) if d > 1000 else rng.normal(size=(n, d))).astype(dtype)
    X[0], y = X[1], rng.normal(size=n)  # only the total tells these two rows apart
    total = total_of_shares(n, dtype, rng)
    total[:2] = 1, np.nextafter(dtype(1), 0)
    expected = model.fit(container(X), y).coef_
    assert_allclose(model.fit(container(np.column_stack([X, total])), y).coef_, [*expected, 0], atol=1e-5)
    assert model.coef_[-1] == 0


@pytest.mark.parametrize("model", [LinearRegression(), Ridge(1e-12)], ids=repr)
@pytest.mark.parametrize(("spread", "shift"), [(10, 273.15), (1, 273.15), (1, 1e4)])
@pytest.mark.parametrize(("d", "container"), [(2, np.asarray), (2, sparse.csr_array), (1010, sparse.csr_array)])
def test_a_shifted_float32_copy_shares_the_slope(d, spread, shift, model, container, rng):
    others = sparse_columns(2500, d, rng) if d > 1000 else rng.normal(size=(2500, d)) * [1, 1e-9]
    t = np.float32(15 + spread * rng.normal(size=2500))
    X, y = np.column_stack([t, others]).astype(np.float32), 3 * t + rng.normal(size=2500)
    slope, *rest = model.fit(container(X), y).coef_
    model.fit(container(np.column_stack([t + np.float32(shift), X])), y)
    assert_allclose(model.coef_[:2], slope / 2, rtol=1e-3)
    assert_allclose(model.coef_[2:] * others.std(axis=0), rest * others.std(axis=0), atol=1e-3)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_float32_columns_of_a_mixed_frame_keep_their_rounding(frame, rng):
    t = np.float32(15 + rng.normal(size=200))
    X = frame({"celsius": t, "kelvin": t + np.float32(273.15), "other": rng.normal(size=200)})
    assert_allclose(LinearRegression().fit(X, 3 * t + rng.normal(size=200)).coef_, [1.5, 1.5, 0], atol=0.2)


@pytest.mark.parametrize("shift", [0, 1e4])
def test_wide_float32_data_keeps_its_rank(shift, rng):
    X, y = rng.normal(size=(30, 4)) @ rng.normal(size=(4, 500)) + shift, rng.normal(size=30)
    model = LinearRegression().fit(X.astype(np.float32), y)
    assert model.rank_ == 4
    assert_allclose(model.coef_, LinearRegression().fit(X, y).coef_, atol=1e-6)


@containers
@pytest.mark.parametrize(("n", "copies"), [(40, 2), (12, 6)])
def test_rounded_dependences_in_unlike_units_give_the_shortest_fit(n, copies, container, rng):
    base, units = rng.normal(size=(n, 3)), np.array([1e6, 1, 1e-6])
    X = np.hstack([(base + 300 * copy) * units for copy in range(copies)]).astype(np.float32)
    y = base.sum(axis=1) + 0.1 * rng.normal(size=n)
    expected = np.tile(LinearRegression().fit(base, y).coef_ / units / copies, copies)
    assert_allclose(LinearRegression().fit(container(X), y).coef_, expected, rtol=1e-3)


def test_large_sparse_float32_shares_give_the_dense_fit(rng):
    X = (sparse_columns(3000, 1010, rng) + np.eye(1010)[np.arange(3000) % 1010]).astype(np.float32)
    X, y = X / X.sum(axis=1, keepdims=True), rng.normal(size=3000)
    assert_allclose(LinearRegression().fit(sparse.csr_array(X), y).coef_, LinearRegression().fit(X, y).coef_, atol=1e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_huge_weight_pins_the_fit_to_its_row(dtype, rng):
    X, y = rng.normal(5, size=(30, 2)).astype(dtype), rng.normal(size=30)
    through = np.linalg.lstsq(X - X[0].astype(float), y - y[0])[0]
    assert_allclose(LinearRegression().fit(X, y, [1e30] + [1] * 29).coef_, through, rtol=1e-6)


@containers
@pytest.mark.parametrize("start", [1.7e9, 1.7e15])
def test_small_steps_far_from_zero_are_a_feature(start, container):
    assert_allclose(LinearRegression().fit(container(start + np.arange(3.0)[:, None]), [1, 3, 5]).coef_, 2)


@pytest.mark.parametrize("model", [LinearRegression(), Ridge(1e-12)], ids=repr)
@pytest.mark.parametrize("start", [np.int64(17 * 10**17), np.int64(-(2**63)), np.uint64(2**64 - 100)])
@pytest.mark.parametrize("d", [2, 50])
def test_long_integers_lose_no_digits(d, start, model, rng):
    steps = rng.integers(100, size=(40, d))
    X, y = start + steps.astype(start.dtype), steps @ rng.normal(size=d)
    expected = model.fit(steps, y).coef_
    assert_allclose(pickle.loads(pickle.dumps(model.fit(X, y))).predict(X), y, atol=1e-8)
    assert_allclose(model.coef_, expected, atol=1e-10)
    assert model.intercept_ == pytest.approx(-float(start) * expected.sum())
    model.intercept_ = 0
    assert_allclose(model.predict(X), X @ model.coef_)
    assert_allclose(model.fit(steps, X[:, 0]).coef_, model.fit(steps, steps[:, 0]).coef_, atol=1e-10)


def test_an_iterated_fit_on_unlike_scales_is_the_shortest(rng):
    others = sparse.random_array((600, 100), density=0.1, rng=rng).toarray() * np.logspace(0, 9, 100)
    X = np.column_stack([np.eye(6)[rng.geometric(0.5, 600).clip(max=6) - 1], others, np.zeros((600, 900))])
    y = rng.normal(size=600)
    model = LinearRegression().fit(sparse.csr_array(X), y)
    assert_allclose(model.coef_[:106], LinearRegression().fit(X[:, :106], y).coef_, rtol=1e-5)
    with pytest.warns(ConvergenceWarning, match="not the one with the shortest"):
        LinearRegression().fit(sparse.csr_array(np.column_stack([X, 2 * others])), y)


@containers
@pytest.mark.parametrize("levels", [1, 3])
def test_columns_that_amount_to_an_intercept_give_its_r_squared(levels, container, rng):
    X = np.column_stack([np.eye(levels)[np.arange(90) % levels], rng.normal(size=90)])
    y, weights = 100 + rng.normal(size=90), rng.random(90)
    ours, plain = (
        LinearRegression(fit_intercept=flag).fit(container(X), y, weights).summary() for flag in (False, True)
    )
    assert_allclose([ours.r_squared, ours.adjusted_r_squared], [plain.r_squared, plain.adjusted_r_squared], atol=1e-9)


@containers
@pytest.mark.parametrize("kind", [LinearRegression, Ridge, GradientDescentRegressor])
def test_setting_the_coefficients_makes_a_model(kind, container):
    model = kind()
    model.coef_, model.intercept_ = [2, 3], 1
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(container(np.eye(2))), [3, 4])
    with pytest.raises(ValueError, match="coef_ has shape"):
        model.predict(np.eye(3))


@containers
@pytest.mark.parametrize("model", [LinearRegression(), Ridge(), Ridge(fit_intercept=False)], ids=repr)
@pytest.mark.parametrize("weighted", [False, True])
def test_many_targets_take_memory_in_proportion(model, weighted, container, rng):
    X, Y = container(1e3 + rng.normal(size=(150, 3))), 1e3 + rng.normal(size=(150, 2000))
    weights = rng.random(150) if weighted else None
    tracemalloc.start()
    model.fit(X, Y, weights)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * Y.nbytes
    few = clone(model).fit(X, Y[:, -2:], weights)
    assert_allclose(model.coef_[-2:], few.coef_, rtol=1e-8)
    assert_allclose(model.predict(X)[:, -2:], few.predict(X))
    if hasattr(model, "summary"):
        assert_allclose(model.summary(1999).standard_errors, few.summary(1).standard_errors)


@pytest.mark.parametrize("rank", [3, 20])
def test_a_stored_wide_model_holds_no_rows(rank, rng):
    X = rng.normal(size=(20, rank)) @ rng.normal(size=(rank, 2000))
    model, Z = LinearRegression().fit(X, X[:, 0]), X - X.mean(axis=0)
    earlier = LinearRegression()
    earlier.__setstate__(model.__getstate__() | {"_root_": Z, "_format": 1})  # as 0.1.0 stored it
    for kept in (model, earlier):
        assert max(np.size(value) for value in vars(kept).values()) == 2000
        stored = pickle.dumps(kept)
        assert len(stored) < model.coef_.nbytes + 1000
        assert_allclose(pickle.loads(stored).singular_, np.linalg.svd(Z, compute_uv=False), atol=1e-10)


def test_more_coefficients_than_memory_holds_are_refused():
    X = sparse.csr_array(([1.0, 1.0], [0, 5], [0, 1, 2]), shape=(2, 2**31 - 1))
    with pytest.raises(ValueError, match="2,147,483,647 features"):
        Ridge().fit(X, np.ones((2, 1000)))
