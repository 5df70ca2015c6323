"""The choices under the distances: every layout, word and step gives the same answer, and unknown ones are refused."""

import math

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import distance as peer

from fastml._core.geometry import matrices
from fastml._core.geometry.metric import EUCLIDEAN, SQUARED_EUCLIDEAN
from fastml._kernels.arrays.rows import Form, Rows
from fastml._kernels.distance.metric_kernel import Finish, Formula, Step
from fastml._kernels.distance.pairwise import Layout, store_distances
from fastml._kernels.distance.tile import PointTile
from fastml._kernels.distance.two_vectors import vector_distance
from fastml.metrics import pairwise

KERNELS_OWN = {"SCALED_SQUARE", "PRESENT", "FINITE_LARGEST", "SHARED_BITS", "SQUARE8", "ABSOLUTE8"}
KERNELS_OWN |= {"SQUARE32", "ABSOLUTE32", "PRODUCT32"}


def matrix_of(tile):
    out = np.empty((tile.n_rows, tile.n_columns))
    store_distances(tile, out, Layout.MATRIX)
    return out


@pytest.mark.parametrize("layout", [Layout.MATRIX, Layout.TRANSPOSED, Layout.MIRRORED])
@pytest.mark.parametrize("function", [pairwise.euclidean_distances, pairwise.rbf_kernel, pairwise.manhattan_distances])
@pytest.mark.parametrize("hold", [np.asarray, np.float32, scipy.sparse.csr_array])
def test_every_layout_gives_the_same_bits(layout, function, hold, rng, monkeypatch):
    X = hold(rng.normal(size=(601, 9)) * (rng.random((601, 9)) < 0.6))
    expected = function(X)
    monkeypatch.setattr(matrices, "choose_layout", lambda *_: layout)
    assert_array_equal(function(X), expected)


def test_the_layout_follows_the_shape():
    long, short, few = (Rows(np.zeros(shape)) for shape in ((50, 200), (50, 3), (2, 3)))
    assert matrices.choose_layout(long, long, 8) == Layout.MIRRORED
    assert matrices.choose_layout(short, short, 8) == Layout.MATRIX
    assert matrices.choose_layout(short, few, 8) == Layout.TRANSPOSED


@pytest.mark.parametrize("step", [step for step in Step if step.name not in KERNELS_OWN])
def test_every_step_has_its_case(step):
    """A missing case gives NaN. The last column is the count that a boolean step reads."""
    X = np.array([[1.0, 0, 1, 0, 2], [1, 1, 0, 0, 2]])
    formula = Formula(step, weights=None if step == Step.PRODUCT else np.ones(5), total=4.0)
    assert matrix_of(PointTile(formula, Rows(X[:1]), Rows(X[1:])))[0, 0] > 0


@pytest.mark.parametrize("step", [*(Step[name] for name in sorted(KERNELS_OWN)), len(Step)])
def test_a_step_that_is_no_metric_is_refused(step):
    with pytest.raises(ValueError, match="not a metric"):
        Formula(step)


def test_an_unknown_finish_or_layout_is_refused():
    with pytest.raises(ValueError, match="not a metric"):
        Formula(Step.SQUARE, len(Finish))
    rows = Rows(np.zeros((2, 2)))
    with pytest.raises(ValueError, match="no layout"):
        store_distances(PointTile(EUCLIDEAN.formula, rows, rows), np.empty((2, 2)), len(Layout))


def test_two_vectors_leave_other_steps_to_the_tile():
    u, v = np.array([1.0, 2, 3]), np.array([3.0, 1, 2])
    for step in (Step.BRAY_CURTIS_OF_SIZES, Step.GOWER, Step.LARGEST, Step.PRODUCT):
        assert math.isnan(vector_distance(Formula(step), Form.PLAIN, u, v))


@pytest.mark.parametrize("d", [1, 7, 8, 21, 200])
def test_doubles_read_as_floats_are_rounded_once(d, rng):
    X, Y = rng.normal(size=(7, d)), rng.normal(size=(70, d))
    found, expected = (
        matrix_of(PointTile(SQUARED_EUCLIDEAN.formula, Rows(X.astype(dtype)), Rows(Y.astype(dtype)), True))
        for dtype in (np.float64, np.float32)
    )
    assert_array_equal(found, expected)
    assert_allclose(found, peer.cdist(X, Y, "sqeuclidean"), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("n", [7, 61, 600])
def test_every_layout_stores_the_same_bits(dtype, n, rng):
    points = Rows(rng.normal(size=(n, 9)).astype(dtype))
    found = []
    for layout in (Layout.MATRIX, Layout.TRANSPOSED, Layout.MIRRORED):
        found.append(np.full((n, n), np.nan, dtype))
        store_distances(PointTile(EUCLIDEAN.formula, points, points, dtype == "f4"), found[-1], layout)
        assert_array_equal(found[-1], found[0])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_products_with_few_rows_are_checked_by_their_result(dtype, rng):
    X = rng.normal(size=(300, 40)).astype(dtype)
    X[0] = 0
    X[1] *= 1e-25
    assert_array_equal(pairwise.linear_kernel(X[:2], X), pairwise.linear_kernel(X)[:2])
    for bad, word in ((np.inf, "infinity"), (np.nan, "NaN")):
        X[200, 3] = bad
        with pytest.raises(ValueError, match=f"Y contains {word}.*row 200, column 3"):
            pairwise.linear_kernel(X[:1], X)
