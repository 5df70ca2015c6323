import multiprocessing
import os
import pickle
import threading
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from latency import assert_prompt
from metric_samples import ALL, points_for
from numpy.testing import assert_allclose, assert_array_equal
from samples import KINDS, column, sample
from scipy.spatial.distance import braycurtis
from sklearn import metrics as peer_metrics
from sklearn import neighbors as peer

from fastml import threads
from fastml._core.geometry import index, search
from fastml._core.geometry.metric import bind
from fastml._core.geometry.tiles import encode
from fastml._core.runtime import limits
from fastml._kernels.distance.quantised_tile import QuantisedRows, QuantisedTile
from fastml._kernels.distance.tile import PointTile
from fastml._kernels.neighbors.brute_force import BruteForceSearch
from fastml._kernels.neighbors.filters import CodeFilter, ProductFilter
from fastml._kernels.neighbors.kdtree import KdTree
from fastml._kernels.neighbors.kdtree_query import KdTreeSearch
from fastml.distance import cdist
from fastml.metrics import pairwise_distances, pairwise_distances_argmin_min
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


def peak_memory(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def every_path(metric, arguments, queries, points):
    bound = bind(metric, arguments, points)
    X, Y = bound.rows(queries, "X"), bound.rows(points, "Y")
    tile = PointTile(bound.formula, X, Y)
    yield BruteForceSearch(tile)
    yield KdTreeSearch(tile, KdTree(Y))
    if tile.geometric:
        codes = encode(Y, tile.squared)
        quantised = QuantisedTile(bound.formula, QuantisedRows(X, codes.grid, tile.squared), codes)
        yield BruteForceSearch(tile, [CodeFilter(quantised)])
        if tile.squared:
            yield BruteForceSearch(tile, [ProductFilter(X, Y)])
            yield BruteForceSearch(tile, [CodeFilter(quantised), ProductFilter(X, Y)])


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
        near, which, starts = finder.within(radii, False)
        assert_array_equal((np.arange(len(D)).repeat(np.diff(starts)), which), (radii[:, None] >= D).nonzero())
        assert_array_equal(near, D[radii[:, None] >= D])
    for finder in every_path(metric, arguments, queries, points):
        assert_array_equal(finder.count_within(radii), (radii[:, None] >= D).sum(axis=1))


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
    if metric == "braycurtis":  # the two libraries' formulas agree only without negative values
        X = np.abs(X)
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


def test_long_runs_leave_out_each_point_itself(rng):
    X = rng.normal(size=(900, 2))
    radii = np.where(np.arange(900) % 5, 1.5, 0)
    expected = np.where(cdist(X, X) <= radii[:, None], cdist(X, X), 0)
    graph = NearestNeighbors().fit(X).radius_neighbors_graph(None, radii, "distance", sort_results=True)
    assert graph.nnz == np.count_nonzero(expected) > 200_000
    assert_array_equal(graph.toarray(), expected)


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
        (lambda: NearestNeighbors(metric="hamming", metric_params={"w": [0]}).fit([[0], [1]]), "every weight"),
        (lambda: KDTree([[0], [1]], metric="russellrao", w=[0]), "every weight"),
        (lambda: KDTree([[0], [1]], metric="rogerstanimoto", w=[0]), "every weight"),
        (lambda: KDTree([[0.0], [1e300]], metric="mahalanobis", VI=[[1e100]]), "overflows for row 0"),
        (lambda: KDTree([[0] * 2, [1e300] * 2], metric="braycurtis", w=[1e99] * 2).query([[1, 1]], 2), "Row 0.*NaN"),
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
def test_memory_beyond_the_data(n, d, dtype, metric, tmp_path):
    X = sample("bytes" if dtype == "u1" else "normal", n, d).astype(dtype)
    np.save(tmp_path / "X.npy", X)
    for points, copied in ((np.load(tmp_path / "X.npy", "r"), 0), (X, X.nbytes)):
        with threads(2):
            peak = peak_memory(lambda: NearestNeighbors(metric=metric).fit(points).kneighbors(X[:1000]))  # noqa: B023
        assert peak - copied < 1.5 * X.nbytes + 32 * n


@pytest.mark.parametrize(("kind", "d"), [("normal", 3), ("normal", 64), ("bytes", 64)])
@pytest.mark.parametrize("asked_before", [False, True])
def test_overwriting_the_points_changes_no_answer(kind, d, asked_before):
    X, queries = sample(kind, 5000, d), sample(kind, 300, d, 1)
    expected, lent = brute(cdist(queries, X), 5), X.view()
    lent.flags.writeable = False
    model, tree = NearestNeighbors().fit(X), KDTree(lent)
    if asked_before:
        model.kneighbors(queries)
        tree.query(queries, 5)
    X[:] = sample(kind, 5000, d, 2)
    for found in (model.kneighbors(queries), pickle.loads(pickle.dumps(model)).kneighbors(queries)):
        assert_array_equal(found, expected)
    assert_array_equal(tree.query(queries, 5), expected)
    with pytest.raises(ValueError, match="read-only"):
        tree.data[0] = 0


def test_a_rewritten_file_gives_wholly_the_new_answer(rng, tmp_path):
    old, new = rng.normal(size=(2, 5000, 64))
    writable = np.lib.format.open_memmap(tmp_path / "points.npy", "w+", old.dtype, old.shape)
    writable[:] = old
    model = NearestNeighbors().fit(np.load(tmp_path / "points.npy", "r"))
    model.kneighbors(old[:300])
    writable[:] = new
    assert_array_equal(model.kneighbors(old[:300]), NearestNeighbors().fit(new).kneighbors(old[:300]))


def test_edits_after_fit_do_no_harm(rng):
    X, w = rng.random((50, 4)), np.arange(1.0, 5)
    sparse = scipy.sparse.csr_array(X)
    models = NearestNeighbors().fit(sparse), NearestNeighbors(metric_params={"w": w}).fit(X)
    graphs = [model.kneighbors_graph(mode="distance").toarray() for model in models]
    sparse.indices[:], sparse.indptr[:], sparse.data[:], w[:] = 10**9, -5, np.nan, np.nan
    for model, graph in zip(models, graphs, strict=True):
        model.n_samples_fit_, model.n_features_in_ = 2, 3
        for edited in (model, pickle.loads(pickle.dumps(model))):
            assert_array_equal(edited.kneighbors_graph(mode="distance").toarray(), graph)
            with pytest.raises(ValueError, match="4 columns"):
                edited.kneighbors(X[:, :3])
    D = cdist(X, X)
    model = NearestNeighbors(metric="precomputed").fit(D)
    D[7] = np.nan
    with pytest.raises(ValueError, match=r"NaN.*row 7"):
        model.kneighbors_graph()


def test_a_stored_model_with_undefined_distances_loads():
    model = NearestNeighbors(n_neighbors=1, metric="hamming", metric_params={"w": [1]}).fit([[0], [1]])
    model.effective_metric_params_["w"] = [0]
    loaded = pickle.loads(pickle.dumps(model))
    with pytest.raises(ValueError, match="every weight"):
        loaded.kneighbors_graph()


def own_neighbours():
    X = sample("normal", 500, 2)
    return NearestNeighbors(n_neighbors=1).fit(X).kneighbors(X)[1].ravel()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_while_another_thread_builds_an_index(monkeypatch):
    building, forked, parent = threading.Event(), threading.Event(), os.getpid()

    def held_tree(points):
        if os.getpid() == parent:
            building.set()
            forked.wait()
        return KdTree(points)

    monkeypatch.setattr(index, "KdTree", held_tree)
    builder = threading.Thread(target=own_neighbours)
    builder.start()
    try:
        assert building.wait(60)
        with multiprocessing.get_context("fork").Pool(1) as child:
            assert_array_equal(child.apply_async(own_neighbours).get(60), np.arange(500))
    finally:
        forked.set()
        builder.join()


def test_bray_curtis_is_the_callers(rng):
    X, queries = rng.normal(size=(2, 200, 6))
    X[0] = queries[0] = 0
    theirs = peer.NearestNeighbors(n_neighbors=1, metric="braycurtis").fit(X).kneighbors(queries)
    assert_allclose(NearestNeighbors(n_neighbors=1, metric="braycurtis").fit(X).kneighbors(queries), theirs)
    assert_allclose(KDTree(X, metric="braycurtis").query(queries), theirs)
    assert_allclose(
        pairwise_distances_argmin_min(queries, X, metric="braycurtis"),
        peer_metrics.pairwise_distances_argmin_min(queries, X, metric="braycurtis"),
    )
    assert_array_equal(
        KDTree(X[2:], metric=braycurtis).query(queries, 2), brute(cdist(queries, X[2:], "braycurtis"), 2)
    )


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_votes_among_many_classes(weights, rng):
    X, y = rng.integers(30, size=(3000, 2)), rng.integers(40, size=3000)
    model = KNeighborsClassifier(8, weights=weights).fit(X, y)
    assert_array_equal(model.predict(X + 0.3), model.predict_proba(X + 0.3).argmax(axis=1))
    points = np.arange(50_000)[:, None]
    model = KNeighborsClassifier(3, weights=weights).fit(points, points.ravel())
    assert_array_equal(model.predict(points[1:-1]), points[1:-1, 0] - (weights == "uniform"))
    assert peak_memory(lambda: model.predict(points[:1000])) < 2e6


@pytest.mark.parametrize(
    ("n_queries", "n_points", "radius"), [(1000, 200_000, 1), (10, 2_000_000, 1), (200_000, 200_000, 1e-4)]
)
def test_too_many_matches_are_refused_before_they_are_kept(n_queries, n_points, radius, monkeypatch, rng):
    for module in (limits, search):
        monkeypatch.setattr(module, "memory_size", lambda: 1e8)
    model, queries = NearestNeighbors().fit(rng.random((n_points, 1))), rng.random((n_queries, 1))
    with pytest.raises(limits.TooLargeError, match=r"neighbours in this radius would need [\d.]+ GB"):
        model.radius_neighbors(queries, radius)
    assert len(model.radius_neighbors(queries, 1e-6)[1]) == n_queries


def test_counts_keep_no_matches():
    tree = KDTree(np.zeros((10_000, 1)))
    assert_array_equal(tree.query_radius(np.zeros((500, 1)), 1, count_only=True), 10_000)
    assert peak_memory(lambda: tree.query_radius(np.zeros((500, 1)), 1, count_only=True)) < 1e6


@pytest.mark.any_isa
def test_a_sorted_radius_search_keeps_looking_for_ctrl_c(rng):
    model, found = NearestNeighbors().fit(rng.random((3_000_000, 1))), []
    with threads(1):
        assert_prompt(lambda: found.append(model.radius_neighbors([[0.5]], 1, sort_results=True)), seconds=np.inf)
    distances = found[0][0][0]
    assert len(distances) == 3_000_000
    assert (np.diff(distances) >= 0).all()


def test_mnist_accuracy(data):
    mnist = np.load(data("mnist/mnist.npz"))
    X, y, queries, truth = (mnist[name] for name in ("X_train", "y_train", "X_test", "y_test"))
    assert KNeighborsClassifier(1).fit(X, y).score(queries, truth) == 0.9691
    assert KNeighborsClassifier(3).fit(X, y).score(queries, truth) == 0.9705
