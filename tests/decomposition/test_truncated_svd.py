"""TruncatedSVD against LAPACK's SVD, on every path."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import decomposition
from sklearn.utils import estimator_checks

import fastml
from fastml._core.data.sparse import as_csr
from fastml._kernels.base import pool
from fastml._kernels.linalg import csr_algebra, long_rows
from fastml.decomposition import TruncatedSVD, _axes
from fastml.decomposition._plan import PcaPlan

each_form = pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])


def random_sparse(rng, n, d, density):
    return rng.random((n, d)) * (rng.random((n, d)) < density)


def assert_is_svd(model, X, tolerance=1e-10):
    """By the defining equations, which hold however equal singular values share their vectors."""
    V, singular = model.components_.astype(float), model.singular_values_
    expected = np.linalg.svd(X, compute_uv=False)[: len(V)]
    assert_allclose(singular, expected, rtol=tolerance, atol=1e-14 * expected[0])
    assert_allclose(V @ V.T, np.eye(len(V)), atol=tolerance)
    assert_allclose(V @ X.T @ X, singular[:, None] ** 2 * V, atol=tolerance * expected[0] ** 2)
    variances = (X @ V.T).var(axis=0)
    assert_allclose(model.explained_variance_, variances, atol=tolerance * variances.max())
    assert_allclose(model.explained_variance_ratio_, variances / X.var(axis=0).sum(), atol=tolerance)


@each_form
@pytest.mark.parametrize(("n", "d", "k"), [(40, 7, 3), (40, 7, 7), (7, 40, 3), (7, 40, 7), (9, 9, 9), (30, 1, 1)])
def test_small_shapes(form, n, d, k, rng):
    X = random_sparse(rng, n, d, 0.6)
    assert_is_svd(TruncatedSVD(k).fit(form(X)), X)


@pytest.mark.parametrize(("n", "d", "density"), [(700, 520, 0.01), (520, 700, 0.01), (700, 520, 0.1), (520, 700, 0.1)])
def test_a_random_sparse_matrix_gets_its_svd(n, d, density, rng):
    """Its singular values are close, and scikit-learn's defaults find them a few percent low."""
    X = random_sparse(rng, n, d, density)
    assert_is_svd(TruncatedSVD(12).fit(sparse.csc_array(X)), X)


@each_form
@pytest.mark.parametrize("shape", [(220, 200), (200, 220)])
@pytest.mark.parametrize("kind", ["rank 2", "repeated", "far out", "scales"])
@pytest.mark.parametrize("iterate", [False, True])
def test_awkward_spectra(form, shape, kind, iterate, monkeypatch, rng):
    n, d = shape
    X = {
        "rank 2": lambda: rng.normal(size=(n, 2)) @ rng.normal(size=(2, d)),
        "repeated": lambda: np.eye(n, d) * np.where(np.arange(d) < 4, 3, rng.random(d)),
        "far out": lambda: rng.normal(size=shape) + 1e6,
        "scales": lambda: rng.normal(size=shape) * np.append([1e9, 1e5], np.ones(d - 2)),
    }[kind]()
    monkeypatch.setattr(_axes, "plan_pca", lambda *_: PcaPlan(iterate, n < d, False))
    if iterate:  # it must not fall back on a Gram matrix
        monkeypatch.setattr(_axes, "memory_size", lambda: 0)
    assert_is_svd(TruncatedSVD(5).fit(form(X)), X, 1e-7)


@each_form
def test_it_is_scikit_learns_arpack(form, rng):
    X = form(random_sparse(rng, 80, 30, 0.3))
    ours, theirs = TruncatedSVD(4), decomposition.TruncatedSVD(4, algorithm="arpack")
    scores = ours.fit_transform(X)
    assert_allclose(scores, theirs.fit_transform(X), atol=1e-10)
    assert_array_equal(scores, ours.transform(X))
    assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores), atol=1e-10)
    assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())


@each_form
@pytest.mark.parametrize("shape", [(60, 9), (9, 60)])
def test_types_and_scales(form, shape, rng):
    X = np.round(100 * random_sparse(rng, *shape, 0.5))
    single = TruncatedSVD(3).fit(form(X.astype(np.float32)))
    assert single.components_.dtype == single.transform(form(X.astype(np.float32))).dtype == np.float32
    assert_is_svd(single, X, 1e-5)
    model = TruncatedSVD(3).fit(form(X.astype(np.uint8)))
    assert_is_svd(model, X)
    for scale in (1e-200, 1e200):
        scaled = TruncatedSVD(3).fit(form(X * scale))
        assert_allclose(scaled.singular_values_ / scale, model.singular_values_)
        assert_allclose(scaled.explained_variance_ratio_, model.explained_variance_ratio_)


@each_form
@pytest.mark.parametrize("shape", [(1, 5), (3, 5), (8, 5), (600, 550)])
@pytest.mark.parametrize("value", [0.0, 2.0])
def test_constant_data(form, shape, value):
    model = TruncatedSVD(4).fit(form(np.full(shape, value)))
    k = min(4, shape[0])
    assert_allclose(model.singular_values_, value * np.sqrt(np.prod(shape)) * np.eye(k)[0], atol=1e-12)
    assert_allclose(model.components_ @ model.components_.T, np.eye(k), atol=1e-12)
    assert_array_equal(model.explained_variance_ratio_, 0)


@pytest.mark.any_isa
def test_bad_options():
    with pytest.raises(ValueError, match=r"n_components\(4\) must be <= n_features\(3\)"):
        TruncatedSVD(4).fit(np.eye(3))
    with pytest.raises(ValueError, match="algorithm"):
        TruncatedSVD(algorithm="qr").fit(np.eye(3))
    with pytest.raises(ValueError, match="3 columns, but there are 2 components"):
        TruncatedSVD().fit(np.eye(3)).inverse_transform(np.eye(3))


def test_threads_change_no_bit(rng):
    X = sparse.csr_array(random_sparse(rng, 1300, 1100, 0.05) / np.arange(1, 1101))
    usual, results = pool.set_hand_off(1e-3), []
    try:
        for count in (1, 3):
            with fastml.threads(count):
                results.append(TruncatedSVD(3).fit_transform(X))
    finally:
        pool.set_hand_off(usual)
    assert_array_equal(*results)


@pytest.mark.parametrize("k", [1, 2, 3, 8, 21])
@pytest.mark.parametrize("d", [40, 9000])
def test_sparse_products(k, d, rng):
    X = rng.normal(size=(50, d)) * (rng.random((50, d)) < np.linspace(0, 40 / d, 50)[:, None])
    for dense in (rng.normal(size=(d, k)), rng.normal(size=(k, d)).T):
        assert_allclose(csr_algebra.multiply(as_csr(sparse.csr_array(X), "X"), dense), X @ dense, atol=1e-13)


@pytest.mark.parametrize(("m", "b", "size"), [(1, 1, 1), (7, 2, 100), (21, 13, 1500), (3, 8, 40_000)])
def test_products_with_long_rows(m, b, size, rng):
    rows, others = long_rows.zero_rows(m, size), long_rows.zero_rows(b, size)
    rows[:, :size], others[:, :size] = rng.normal(size=(m, size)), rng.normal(size=(b, size))
    assert_allclose(long_rows.inner_products(others, rows), others @ rows.T, atol=1e-11)
    weights = rng.normal(size=(b, m))
    expected = others + weights @ rows
    long_rows.combine(weights, rows, others, True)
    assert_allclose(others, expected, atol=1e-13)


@pytest.mark.any_isa
@estimator_checks.parametrize_with_checks([TruncatedSVD(1)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)
