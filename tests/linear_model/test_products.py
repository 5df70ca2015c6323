"""The streamed products, at sizes on both sides of the edges of vectors, panels and blocks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastml import threads
from fastml._core.linalg.samples import Samples
from fastml._core.linalg.scatter import measure_scatter, row_products
from fastml._kernels.linalg.cholesky import cholesky
from fastml._kernels.linalg.gram import gram
from fastml._kernels.linalg.moments import moments
from fastml._kernels.linalg.projection import project


@pytest.mark.parametrize("d", [1, 3, 7, 8, 9, 15, 16, 23, 24, 25, 47, 48, 49, 257])
@pytest.mark.parametrize(("dtype", "float32"), [("d", False), ("f", False), ("f", True), ("i2", False)])
@pytest.mark.parametrize("n", [1, 9, 401])
def test_small_whole_numbers_are_multiplied_exactly(n, d, dtype, float32, rng):
    X = rng.integers(-9, 9, (n, d)).astype(dtype)
    Y = rng.integers(-9, 9, (n, 0 if float32 else 2)).astype(float)
    origin = rng.integers(-3, 3, d + Y.shape[1]).astype(float)
    Z = np.column_stack([np.hstack([X, Y]) - origin, np.ones(n)])
    centred = Z[:, :d]
    weights = rng.integers(1, 4, n) ** 2.0  # whose roots are exact

    with threads(3):
        assert_array_equal(gram(X, Y, origin, None, float32), Z.T @ Z)
        if not float32:
            assert_array_equal(gram(X, Y, origin, weights, False), Z.T * weights @ Z)
        expected = np.full(d, weights.sum()), weights @ centred, weights @ centred**2, np.abs(centred).max(axis=0)
        assert_array_equal(moments(X, origin[:d], weights), expected)
        for k in (1, 2, 9, 17, 25, 49):
            matrix = rng.integers(-9, 9, (d, k)).astype(float)
            out = np.empty((n, k), "f" if float32 else "d")
            assert project(X, origin[:d], matrix, matrix[0], out, float32)
            assert_array_equal(out, centred @ matrix + matrix[0])


@pytest.mark.parametrize(("d", "count"), [(1, 40), (23, 1), (24, 24), (49, 100), (200, 33)])
def test_leaving_out_the_products_of_the_targets(d, count, rng):
    X, Y = rng.integers(-9, 9, (700, d)).astype(float), rng.integers(-9, 9, (count, 700)).astype(float).T
    origin, weights = rng.integers(-3, 3, d + count).astype(float), rng.integers(1, 4, 700) ** 2.0
    Z = np.column_stack([np.hstack([X, Y]) - origin, np.ones(700)])
    whole = Z.T * weights @ Z
    with threads(3):
        assert_array_equal(gram(X, Y, origin, weights, False, False), [*whole[:d], whole.diagonal(), whole[-1]])
    assert_array_equal(row_products(Y.T), Y.T @ Y)


@pytest.mark.parametrize(("n", "d", "dtype"), [(3001, 130, "d"), (1500, 530, "f"), (100, 300, "d")])
def test_threads_that_share_the_packed_rows_change_no_bit(n, d, dtype, rng):
    X = rng.normal(size=(n, d)).astype(dtype)
    arguments = X, np.empty((n, 0)), np.zeros(d), rng.random(n), dtype == "f"
    with threads(1):
        alone = gram(*arguments)
    for count in (2, 3, 7, 16):
        with threads(count):
            assert_array_equal(gram(*arguments), alone)


@pytest.mark.parametrize("float32", [False, True])
def test_zeros_are_skipped_exactly(float32, rng):
    X = (rng.integers(-9, 9, (700, 203)) * (rng.random((700, 203)) < np.linspace(0, 0.3, 203))).astype("f")
    Z = np.column_stack([X, np.ones(700)])
    with threads(3):
        assert_array_equal(gram(X, np.empty((700, 0)), np.zeros(203), None, float32), Z.T @ Z)
    X[5, 0] = np.nan
    assert np.isnan(gram(X, np.empty((700, 0)), np.zeros(203), None, float32)[0, 0])


def test_zeros_of_no_weight_do_not_hold_the_origin_far_from_the_data(rng):
    X, weights = 1e6 + rng.normal(size=(300, 130)), np.ones(300)
    X[::2], weights[::2] = 0, 1e-30
    assert_allclose(measure_scatter(Samples.of(X, None, weights)).matrix, 149 * np.cov(X[1::2].T), atol=1e-7)


@pytest.mark.parametrize("d", [0, 1, 5, 6, 7, 12, 23, 24, 25, 49, 220, 431])
def test_cholesky(d, rng):
    X = rng.normal(size=(2 * d, d)) * 10.0 ** rng.integers(-9, 9, d)
    matrix = X.T @ X
    lengths = np.sqrt(matrix.diagonal())
    with threads(1):
        root, inverse = cholesky(matrix)
    assert_allclose(root / lengths, np.linalg.cholesky(matrix).T / lengths, atol=1e-13)
    assert_allclose(root @ inverse, np.eye(d), atol=1e-13)
    assert not np.tril([root, inverse], -1).any()
    with threads(3):
        assert_array_equal(cholesky(np.asfortranarray(matrix)), (root, inverse))
    if d:
        matrix[-1, -1] *= 0.01 if d > 1 else 0
        assert cholesky(matrix) is None
