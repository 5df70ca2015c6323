import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import KINDS, column, sample
from sklearn import neighbors as peer
from test_distance import ALL, points_for

from fastml import threads
from fastml._core.index import encode
from fastml._core.metric import bind
from fastml._kernels.blocksearch import BlockSearch
from fastml._kernels.codes import Codes, CodeTile
from fastml._kernels.kdtree import Tree
from fastml._kernels.tile import PointTile
from fastml._kernels.treesearch import TreeSearch
from fastml.distance import cdist
from fastml.metrics import pairwise_distances
from fastml.neighbors import (
    KDTree,
    KNeighborsClassifier,
    KNeighborsRegressor,
    NearestNeighbors,
    kneighbors_graph,
    radius_neighbors_graph,
)


def brute(D, k):
    indices = D.argsort(axis=1, kind="stable")[:, :k]
    return np.take_along_axis(D, indices, axis=1), indices


def every_path(metric, arguments, queries, points):
    bound = bind(metric, arguments, points)
    X, Y = bound.rows(queries, "X"), bound.rows(points, "Y")
    tile = PointTile(bound.formula, X, Y)
    yield BlockSearch(tile)
    yield TreeSearch(tile, Tree(Y))
    if tile.geometric:
        codes = encode(Y, tile.squared)
        yield BlockSearch(tile, CodeTile(bound.formula, Codes(X, codes.grid, tile.squared), codes))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("metric", "arguments"),
    [
        ("euclidean", {}),
        ("cityblock", {}),
        ("chebyshev", {}),
        ("minkowski", {"p": 0.7}),
        ("cosine", {}),
        ("holmes", {"w": 1}),
    ],
)
@pytest.mark.parametrize(("m", "n", "d", "k"), [(90, 2500, 2, 5), (3, 9000, 5, 1), (50, 1111, 35, 40)])
def test_every_path_is_brute_force(kind, metric, arguments, m, n, d, k):
    points = sample(kind, n, d)
    queries = np.vstack([sample(kind, m, d, 1), points[:5]])
    if metric == "cosine":
        points, queries = points + 1e-3, queries + 1e-3
    if "w" in arguments:
        arguments = {"w": np.arange(1.0, d + 1)}
    D = cdist(queries, points, metric, **arguments)
    distances, indices = brute(D, k)
    for finder in every_path(metric, arguments, queries, points):
        found = finder.nearest(k)
        assert_array_equal(found[1], indices)
        assert_array_equal(found[0], distances)
    radii = distances[:, -1].copy()
    for finder in every_path(metric, arguments, queries, points):
        near, which, starts = finder.in_reach(radii, False)
        assert_array_equal((np.arange(len(D)).repeat(np.diff(starts)), which), (radii[:, None] >= D).nonzero())
        assert_array_equal(near, D[radii[:, None] >= D])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("n", "d", "dtype"), [(30_000, 3, "f8"), (6000, 9, "f8"), (5000, 130, "f4")])
def test_the_chosen_path_is_brute_force(kind, n, d, dtype):
    points, queries = sample(kind, n, d).astype(dtype), sample(kind, 250, d, 1).astype(dtype)
    queries[0] *= 50
    model = NearestNeighbors(n_neighbors=7).fit(points)
    expected = brute(cdist(queries, points), 7)
    for count in (1, 2, 5):
        with threads(count):
            assert_array_equal(model.kneighbors(queries), expected)
            assert_array_equal(model.kneighbors(queries[9:10])[1], expected[1][9:10])


def test_many_queries_are_answered_in_their_own_order():
    points, queries = sample("normal", 30_000, 2), sample("normal", 25_000, 2, 1)
    ours, theirs = NearestNeighbors().fit(points), peer.NearestNeighbors().fit(points)
    assert_array_equal(ours.kneighbors(queries)[1], theirs.kneighbors(queries)[1])
    assert_array_equal(ours.kneighbors()[1], theirs.kneighbors()[1])


@pytest.mark.parametrize("metric", [*ALL, "discrete", "holmes", "haversine"])
def test_every_metric(metric, rng):
    X = rng.uniform(-1.5, 1.5, (900, 2)) if metric == "haversine" else points_for(metric, 900, 4, rng)
    found = NearestNeighbors(n_neighbors=4, metric=metric).fit(X).kneighbors(X[:200])
    estimated = metric in ("seuclidean", "mahalanobis")  # from X once, as the model does, and not from it twice
    assert_array_equal(found, brute(pairwise_distances(X, None if estimated else X[:], metric)[:200], 4))


def test_ties_go_to_the_lowest_index():
    X = column(*[1] * 40, *[-1] * 40)
    for algorithm in ("auto", "brute", "kd_tree", "ball_tree"):
        assert NearestNeighbors(n_neighbors=3, algorithm=algorithm).fit(X).kneighbors([[0]])[1].tolist() == [[0, 1, 2]]
    assert KDTree(X.repeat(5000, axis=0)).query([[0], [-1]], 3)[1].tolist() == [[0, 1, 2], [200_000, 200_001, 200_002]]
    assert KNeighborsClassifier(2).fit([[1], [-1]], ["b", "a"]).predict([[0]]) == ["a"]


@pytest.mark.parametrize(
    "X",
    [
        1.7e9 + column(0, 3, 10, 11, 9),
        2**60 + column(0, 3, 10, 11, 9),
        1e200 * column(0, 3, 10, 11, 9),
        1e-200 * column(0, 3, 10, 11, 9),
    ],
)
def test_shifts_and_scales(X):
    padded = np.vstack([X[:4], X[:1].repeat(500, axis=0)])
    for points in (X[:4], padded):
        assert NearestNeighbors(n_neighbors=2).fit(points).kneighbors(X[4:])[1].tolist() == [[2, 3]]


def test_a_point_is_not_its_own_neighbour():
    model = NearestNeighbors(n_neighbors=2, radius=0.5).fit(column(0, 0, 0, 0, 5))
    assert model.kneighbors()[1].tolist() == [[1, 2], [0, 2], [0, 1], [0, 1], [0, 1]]
    assert [row.tolist() for row in model.radius_neighbors()[1]] == [[1, 2, 3], [0, 2, 3], [0, 1, 3], [0, 1, 2], []]


def test_graphs_and_radii_match_scikit_learn(rng):
    X = rng.normal(size=(600, 3))
    for mode in ("connectivity", "distance"):
        for own in (False, True, "auto"):
            options = {"mode": mode, "include_self": own}
            assert_allclose(
                kneighbors_graph(X, 4, **options).toarray(), peer.kneighbors_graph(X, 4, **options).toarray()
            )
            assert_allclose(
                radius_neighbors_graph(X, 0.7, **options).toarray(),
                peer.radius_neighbors_graph(X, 0.7, **options).toarray(),
            )
    ours, theirs = (
        tree(X).query_radius(X[:50], 1.2, return_distance=True, sort_results=True) for tree in (KDTree, peer.KDTree)
    )
    for mine, other in zip(ours, theirs, strict=True):
        assert_allclose(np.concatenate(mine), np.concatenate(other))
    restored = pickle.loads(pickle.dumps(KDTree(X, metric="manhattan")))
    assert_array_equal(
        restored.query_radius(X, 1, count_only=True),
        peer.KDTree(X, metric="manhattan").query_radius(X, 1, count_only=True),
    )


@pytest.mark.parametrize("weights", ["uniform", "distance", lambda d: np.exp(-d)])
@pytest.mark.parametrize("outputs", [(), (3,)])
def test_predictions_match_scikit_learn(weights, outputs, rng):
    X, y = rng.normal(size=(300, 4)), rng.integers(4, size=(300, *outputs))
    queries, names = np.vstack([rng.normal(size=(50, 4)), X[:3]]), np.array(["ant", "bee", "cat", "dog"])[y]
    ours, theirs = (model(weights=weights).fit(X, names) for model in (KNeighborsClassifier, peer.KNeighborsClassifier))
    assert_array_equal(ours.predict(queries), theirs.predict(queries))
    assert_array_equal(ours.predict(None), theirs.predict(None))
    assert_allclose(ours.predict_proba(queries), theirs.predict_proba(queries))
    ours, theirs = (model(weights=weights).fit(X, y) for model in (KNeighborsRegressor, peer.KNeighborsRegressor))
    assert_allclose(ours.predict(queries), theirs.predict(queries), atol=1e-14)
    assert ours.score(queries, y[:53]) == pytest.approx(theirs.score(queries, y[:53]))


def test_sample_weights_vote_and_zero_is_absent(rng):
    X, y = column(0, 1, 2), ["a", "a", "b"]
    assert_allclose(KNeighborsClassifier(3).fit(X, y, sample_weight=[1, 1, 6]).predict_proba([[0]]), [[0.25, 0.75]])
    assert KNeighborsRegressor(2).fit(X, [0, 10, 99], sample_weight=[1, 3, 1]).predict([[0]]) == 7.5
    X, y, w = rng.normal(size=(80, 2)), rng.integers(3, size=80), rng.integers(3, size=80)
    expected = KNeighborsClassifier().fit(X[w > 0], y[w > 0], sample_weight=w[w > 0]).predict_proba(X)
    assert_array_equal(KNeighborsClassifier().fit(X, y, sample_weight=w).predict_proba(X), expected)
    assert_array_equal(
        KNeighborsClassifier(metric="precomputed").fit(cdist(X, X), y, w).predict_proba(cdist(X, X)), expected
    )


def test_precomputed_and_function(rng):
    X, queries = rng.integers(5, size=(70, 3)), rng.integers(5, size=(9, 3))
    expected = NearestNeighbors(p=1, radius=3).fit(X)
    stored = NearestNeighbors(metric="precomputed", radius=3).fit(cdist(X, X, "cityblock").astype(np.float32))
    called = NearestNeighbors(metric=lambda u, v: abs(u - v).sum(), radius=3).fit(X)
    for model, asked in ((stored, cdist(queries, X, "cityblock")), (called, queries)):
        assert_array_equal(model.kneighbors(asked), expected.kneighbors(queries))
        assert_array_equal(model.kneighbors(), expected.kneighbors())
        assert_array_equal(
            model.radius_neighbors_graph(asked).toarray(), expected.radius_neighbors_graph(queries).toarray()
        )


def test_cosine_to_a_zero_row_is_one():
    X = np.vstack([[[0, 0]], sample("normal", 500, 2) + 9])
    for points, query in ((X, [[-1, -1]]), (X[1:], [[0, 0]])):
        assert_array_equal(
            NearestNeighbors(n_neighbors=1, metric="cosine").fit(points).kneighbors(query), ([[1]], [[0]])
        )


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: NearestNeighbors().fit([[0], [1]]).kneighbors([[0]]), "n_neighbors = 5, n_samples_fit = 2"),
        (lambda: NearestNeighbors(metric="correlation").fit([[1, 2], [3, 3]]), "row 1 of X: it is constant"),
        (lambda: NearestNeighbors(metric="dice").fit([[0, 0], [1, 0]]).kneighbors([[0, 0]], 1), "all zeros"),
        (lambda: NearestNeighbors(metric="precomputed").fit([[0, -1], [1, 0]]), "row 0, column 1"),
        (lambda: NearestNeighbors().fit([[0]]).radius_neighbors([[0]], -1), "radius"),
        (lambda: KNeighborsClassifier().fit([[0], [1]], ["a", None]), "missing label at position 1"),
        (lambda: KNeighborsClassifier().fit([[0], [1]], ["a", np.nan]), "missing label at position 1"),
        (lambda: KDTree(np.zeros((10**5, 1))).query_radius(np.zeros((10**7, 1)), 1), "GB"),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


@pytest.mark.parametrize(
    ("n", "d", "dtype", "metric"),
    [(300_000, 3, "f8", "l2"), (300_000, 6, "f4", "l2"), (60_000, 200, "f4", "cosine"), (60_000, 400, "u1", "l2")],
)
def test_memory_beyond_the_data(n, d, dtype, metric):
    X = sample("bytes" if dtype == "u1" else "normal", n, d).astype(dtype)
    tracemalloc.start()
    with threads(2):
        NearestNeighbors(metric=metric).fit(X).kneighbors(X[:1000])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * X.nbytes + 32 * n


def test_mnist_accuracy(data):
    mnist = np.load(data("mnist/mnist.npz"))
    X, y, queries, truth = (mnist[name] for name in ("X_train", "y_train", "X_test", "y_test"))
    assert KNeighborsClassifier(1).fit(X, y).score(queries, truth) == 0.9691
    assert KNeighborsClassifier(3).fit(X, y).score(queries, truth) == 0.9705
