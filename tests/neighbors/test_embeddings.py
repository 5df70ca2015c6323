import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from metric_samples import ALL, points_for
from numpy.testing import assert_allclose, assert_array_equal
from samples import KINDS, sample

from fastml import threads
from fastml._core.geometry import index
from fastml._kernels.arrays.extent import extent
from fastml._kernels.arrays.rows import Rows
from fastml._kernels.distance.metric_kernel import Formula, Step
from fastml._kernels.distance.pairwise import paired_distances
from fastml._kernels.distance.tile import PointTile
from fastml.cluster import DBSCAN
from fastml.distance import cdist
from fastml.hierarchy import linkage
from fastml.manifold import TSNE
from fastml.metrics import pairwise_distances, pairwise_distances_argmin
from fastml.metrics.pairwise import linear_kernel
from fastml.neighbors import KDTree, KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors


def by_product(points, k=5):
    return NearestNeighbors(n_neighbors=k, metric="inner_product").fit(points)


def greatest_products(queries, points, k):
    D = -linear_kernel(queries.astype(float), points.astype(float))
    indices = D.argsort(axis=1, kind="stable")[:, :k]
    return np.take_along_axis(D, indices, axis=1), indices


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("plan", [[], ["prefilter"], ["product filter"], ["prefilter", "product filter"]])
@pytest.mark.parametrize(("d", "k"), [(3, 1), (45, 6), (70, 40)])
def test_every_plan_finds_the_greatest_products(kind, plan, d, k, monkeypatch):
    monkeypatch.setattr(index, "plan_search", lambda *_: plan)
    points, queries = sample(kind, 700, d), sample(kind, 70, d, 1)
    points[4] = queries[2] = 0
    assert_array_equal(by_product(points, k).kneighbors(queries), greatest_products(queries, points, k))


def test_sketches_serve_products(monkeypatch, rng):
    monkeypatch.setattr(index, "plan_search", lambda *_: ["sketch", "prefilter"])
    points = rng.normal(size=(2000, 9)) @ rng.normal(size=(9, 280))
    model = by_product(points)
    assert index.strategy_of(model._search._finder(points[:60], 5, "X")) == "sketch"
    assert_array_equal(model.kneighbors(points[:60]), greatest_products(points[:60], points, 5))


@pytest.mark.parametrize(("dtype", "scale"), [("f2", 1), ("f4", 1), ("i1", 1), ("f8", 1e-120), ("f8", 1e120)])
def test_the_chosen_plan_finds_the_greatest_products(dtype, scale, rng):
    points, queries = ((20 * rng.normal(size=(n, 64))).astype(dtype) for n in (5000, 200))
    points = points * scale
    expected = greatest_products(queries, points, 5)
    for count in (1, 3):
        with threads(count):
            assert_array_equal(by_product(points).kneighbors(queries), expected)
    assert_allclose(expected[0], np.sort(-(queries.astype(float) @ points.T.astype(float)))[:, :5], rtol=1e-12)


def test_products_by_radius_without_self_and_of_sparse_rows(rng):
    points = rng.integers(-3, 4, (400, 40)) * (rng.random((400, 40)) < 0.3)
    products = points @ points.T
    for fitted in (points, scipy.sparse.csr_array(points)):
        model = pickle.loads(pickle.dumps(by_product(fitted, 3)))
        for queries in (points, scipy.sparse.csr_array(points)):
            assert_array_equal(model.kneighbors(queries), greatest_products(points, points, 3))
            found = model.radius_neighbors(queries, -15, return_distance=False)
            assert [list(row) for row in found] == [list(np.flatnonzero(row >= 15)) for row in products]
        others = np.where(np.eye(400, dtype=bool), np.inf, -products)
        assert_array_equal(model.kneighbors()[1], others.argsort(axis=1, kind="stable")[:, :3])
    assert_array_equal(KDTree(points, metric="ip").query(points)[1][:, 0], products.argmax(axis=1))
    assert_array_equal(pairwise_distances_argmin(points, points, metric="dot"), products.argmax(axis=1))
    labels = KNeighborsClassifier(1, metric="inner_product").fit(points, np.arange(400) % 7).predict(points)
    assert_array_equal(labels, products.argmax(axis=1) % 7)


def test_what_the_inner_product_cannot_do_is_refused():
    X = sample("normal", 50, 3)
    for call in (
        lambda: cdist(X, X, "inner_product"),
        lambda: pairwise_distances(scipy.sparse.csr_array(X), metric="inner_product"),
        lambda: linkage(X, metric="inner_product"),
        lambda: DBSCAN(metric="inner_product").fit(X),
        lambda: TSNE(metric="inner_product", perplexity=5).fit(X),
    ):
        with pytest.raises(ValueError, match="not a distance"):
            call()
    with pytest.raises(ValueError, match="negated products"):
        KNeighborsRegressor(metric="inner_product", weights="distance").fit(X, X[:, 0])
    with pytest.raises(TypeError, match="argument 'w'"):
        NearestNeighbors(metric="inner_product", metric_params={"w": [1, 2, 3]}).fit(X)
    with pytest.raises(ValueError, match="could overflow"):
        by_product(X * 1e200).kneighbors(X * 1e200)
    with pytest.raises(ValueError, match=r"NaN.*row 0"):
        by_product(X).kneighbors([[np.nan, 0, 0]])


def test_every_float16_is_read_exactly():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)[:, None]
    read = paired_distances(PointTile(Formula(Step.PRODUCT), Rows(halves), Rows(np.ones((2**16, 1)))))
    with np.errstate(invalid="ignore"):
        assert_array_equal(read, halves[:, 0].astype(np.float32))
    assert extent(halves[np.isfinite(halves)]) == (2.0**-24, 65504)
    assert np.isnan(extent(halves)[1])


@pytest.mark.parametrize("metric", [*ALL, "inner_product", lambda u, v: abs(u - v).sum()])
def test_float16_gives_the_answers_of_its_values(metric, rng):
    points = points_for(metric if metric in ALL else "euclidean", 60, 9, rng).astype(np.float16)
    found, expected = (NearestNeighbors(metric=metric).fit(X).kneighbors(X) for X in (points, points.astype("f4")))
    assert_array_equal(found, expected)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
def test_float16_is_never_widened_whole(metric, rng):
    points = rng.normal(size=(40_000, 200)).astype(np.float16)
    with threads(1):
        tracemalloc.start()
        model = NearestNeighbors(metric=metric).fit(points)
        found = model.kneighbors(points[:150])
        NearestNeighbors(n_neighbors=1, metric=metric).fit(points[:9]).kneighbors(points[:20_000])
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 2.6 * points.nbytes  # the copy, the codes and the workspaces
    stored = pickle.dumps(model)
    assert len(stored) < 1.01 * points.nbytes
    assert pickle.loads(stored)._points.dtype == np.float16
    assert_array_equal(found, NearestNeighbors(metric=metric).fit(points.astype("f4")).kneighbors(points[:150]))


def test_float16_in_every_container(rng):
    points = rng.normal(size=(300, 3)).astype(np.float16)
    expected = KDTree(points.astype("f8")).query(points, 4)
    tree = pickle.loads(pickle.dumps(KDTree(points)))
    assert tree.data.dtype == np.float16
    assert_array_equal(tree.query(points, 4), expected)
    for given in (pd.Series(list(points)), pd.DataFrame(points), np.asfortranarray(points), points.astype(">f2")):
        model = KNeighborsRegressor(4).fit(given, points[:, 0])
        assert model._points.dtype == np.float16
        assert_array_equal(model.kneighbors(given), expected)
    assert_allclose(model.kneighbors(scipy.sparse.csr_array(points.astype("f4")))[0], expected[0], atol=1e-7)
    D = cdist(points, points).astype(np.float16)
    assert_array_equal(NearestNeighbors(metric="precomputed").fit(D).kneighbors(D)[0], np.sort(D)[:, :5])
    points[7, 1] = np.inf
    with pytest.raises(ValueError, match="infinity at row 7, column 1"):
        NearestNeighbors().fit(points)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int32])
def test_products_with_points_that_are_all_zero(dtype, rng):
    search = NearestNeighbors(n_neighbors=3, metric="inner_product").fit(np.zeros((5000, 70), dtype))
    distances, indices = search.kneighbors(rng.normal(size=(130, 70)))
    assert not distances.any()
    assert (indices == [0, 1, 2]).all()
