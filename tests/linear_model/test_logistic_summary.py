"""A logistic regression with no penalty: standard errors, dependent columns and separable classes."""

import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastml._core.estimator import ConvergenceWarning
from fastml.linear_model import LogisticRegression

pytestmark = pytest.mark.filterwarnings("error")


def stored(X, sparse):
    return pytest.importorskip("scipy.sparse").csr_array(X) if sparse else X


def fit(X, y, weights=None, **options):
    return LogisticRegression(alpha=0, **options).fit(X, y, weights)


@pytest.fixture
def table(rng):
    X = rng.normal(size=(400, 3))
    return X, X @ [1, -0.5, 0] + rng.logistic(size=400) > 0.3


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("k", [2, 3])
def test_contingency_table_has_exact_values(k, sparse):
    """A log odds ratio's variance is the sum of the reciprocals of its counts."""
    counts = np.array([[30.0, 12, 5], [9, 21, 14]])[:, :k]
    X, y = stored(np.repeat([[0.0], [1]], k, axis=0), sparse), np.tile(list("abc")[:k], 2)
    model = pickle.loads(pickle.dumps(fit(X, y, counts.ravel())))
    for c in range(1, k):
        summary, cells = model.summary("abc"[c]), counts[:, [0, c]]
        odds = np.log(cells[:, 1] / cells[:, 0])
        coef, errors = np.array([odds[0], odds[1] - odds[0]]), np.sqrt([(1 / cells[0]).sum(), (1 / cells).sum()])
        assert_allclose(summary.coef, coef, rtol=1e-5)
        assert_allclose(summary.standard_errors, errors, rtol=1e-5)
        assert_allclose(summary.p_values, [1 - math.erf(abs(z) / 2**0.5) for z in coef / errors], rtol=1e-3)
    likelihood = (counts * np.log(counts / counts.sum(axis=1, keepdims=True))).sum()
    null = counts.sum(axis=0) @ np.log(counts.sum(axis=0) / counts.sum())
    assert_allclose([summary.log_likelihood, summary.pseudo_r_squared], [likelihood, 1 - likelihood / null])
    assert (summary.names, summary.separation, summary.n_samples) == (["intercept", "feature_0"], None, counts.sum())
    assert "against 'a'" in repr(summary)


@pytest.mark.parametrize("fit_intercept", [False, True])
def test_errors_invert_the_information(table, fit_intercept):
    X, y = table[0] + 3, table[1]
    model = fit(X, y, fit_intercept=fit_intercept)
    Z = np.column_stack([np.ones(len(X)), X]) if fit_intercept else X
    information = (Z.T * model.predict_proba(X).prod(axis=1)) @ Z
    assert_allclose(model.summary().standard_errors, np.linalg.inv(information).diagonal() ** 0.5)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("units", [[1e9, 1, 1e-9], [1e200, 1, 1e-200]])
def test_z_ignores_units(table, units, sparse):
    X, y = table
    assert_allclose(fit(stored(X * units, sparse), y).summary().z_values, fit(X, y).summary().z_values, atol=1e-4)


@pytest.mark.parametrize("weight", [1e-300, 4, 1e300])
def test_weights_scale_the_information(table, weight):
    X, y = table
    weights, plain = np.full(len(y), weight), fit(X, y).summary()
    summary = fit(X, y, weights).summary()
    assert_allclose(summary.standard_errors, plain.standard_errors / weight**0.5, rtol=1e-5)
    assert_allclose(summary.log_likelihood, plain.log_likelihood * weight)
    assert_allclose(
        LogisticRegression(alpha=weight).fit(X, y, weights).coef_, LogisticRegression().fit(X, y).coef_, 1e-4
    )


def test_errors_of_nearly_equal_timestamps(table):
    X, y = table
    start = 1.6e9 + 1e8 * X[:, 1]
    summary = fit(np.column_stack([start, start + X[:, 0]]), y).summary()
    assert_allclose(summary.z_values[2], fit(X[:, :2], y).summary().z_values[1], rtol=1e-4)


@pytest.mark.parametrize("sparse", [False, True])
def test_dependent_columns_get_the_shortest_coefficients(table, rng, sparse):
    X, y = table
    hot = np.eye(3)[rng.integers(3, size=len(X))]
    wide = np.column_stack([X, 2 * X[:, 0], np.full(len(X), 0.1), hot])
    model, plain = fit(stored(wide, sparse), y), fit(np.column_stack([X, hot[:, 1:]]), y)
    (a, b, c, *levels), errors = plain.coef_[0], model.summary().standard_errors
    levels = np.array([0, *levels])
    assert_allclose(model.coef_[0], [a / 5, b, c, 2 * a / 5, 0, *(levels - levels.mean())], atol=1e-5)
    assert_allclose(model.intercept_, plain.intercept_ + levels.mean(), atol=1e-5)
    assert_allclose(errors[2:4], plain.summary().standard_errors[2:4], rtol=1e-5)
    assert np.isnan(np.delete(errors, [2, 3])).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_shares_of_a_total_are_dependent(table, dtype):
    X, y = table
    shares = np.exp(X).astype(dtype)
    shares /= shares.sum(axis=1, keepdims=True)
    model = fit(np.column_stack([shares, shares.sum(axis=1)]), y)
    assert model.coef_[0, 3] == 0
    assert abs(model.coef_.sum()) < 1e-4


def test_only_constant_columns(table):
    y = table[1]
    model = fit(np.ones((len(y), 2)), y)
    assert_allclose(model.predict_proba([[1, 1]])[0, 1], y.mean())
    assert_allclose(model.summary().standard_errors, [(len(y) * y.var()) ** -0.5, np.nan, np.nan])


@pytest.mark.parametrize("shape", [(100, 2), (10, 30)])
@pytest.mark.parametrize("k", [2, 3])
def test_complete_separation(rng, shape, k):
    X = rng.normal(size=shape)
    y = (X @ rng.normal(size=(shape[1], k))).argmax(axis=1)
    with pytest.warns(ConvergenceWarning, match="are completely separable"):
        model = fit(X, y)
    assert model.score(X, y) == 1
    assert model.summary().separation == "complete"
    assert np.isnan(model.summary().standard_errors).all()


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize("n", [200, 50_000])
def test_a_rare_category_separates_only_if_it_lacks_a_class(rng, n, k, sparse):
    X, y = np.column_stack([rng.normal(size=n), np.arange(n) < k]), np.arange(n) % k
    assert fit(stored(X, sparse), y).summary().separation is None
    y[0] = 1
    with pytest.warns(ConvergenceWarning, match="quasi-completely"):
        summary = fit(stored(X, sparse), y).summary()
    assert "no finite estimate" in repr(summary)
    assert_allclose(summary.standard_errors[1], fit(X[k:, :1], y[k:]).summary().standard_errors[1], rtol=0.01)


def test_summary_is_refused_where_it_would_mislead(table):
    with pytest.raises(ValueError, match="no penalty"):
        fit(*table).set_params(alpha=1).fit(*table).summary()
    with pytest.raises(ValueError, match="False is the reference"):
        fit(*table).summary(False)
