import itertools
import tracemalloc

import numpy as np
import pytest
from metric_samples import ALL, points_for
from numpy.testing import assert_allclose, assert_array_equal
from samples import KINDS, SIX_CITIES_MILES, column, sample
from scipy.cluster import hierarchy as peer
from scipy.sparse.csgraph import connected_components
from sklearn import cluster as sk
from sklearn.metrics import adjusted_rand_score

from fastml import hierarchy, threads
from fastml._kernels.hierarchy.merging import Method, traits_of
from fastml.cluster import AgglomerativeClustering
from fastml.distance import pdist, squareform
from fastml.hierarchy import _engines, _plan, fcluster, linkage
from fastml.hierarchy._input import read
from fastml.neighbors import radius_neighbors_graph

METHODS = ["single", "complete", "average", "weighted", "ward", "centroid", "median"]


@pytest.fixture(params=["by size", "large engines"])
def engines(request, monkeypatch):
    if request.param == "large engines":
        monkeypatch.setattr(_plan, "most_for_matrix", lambda *_: 20)
        monkeypatch.setattr(_plan, "MOST_POINTS", 20)


@pytest.mark.parametrize(
    ("method", "from_points", "from_distances"),
    [
        ("single", "spanning_tree", "spanning_tree"),
        *((method, "knn", "knn") for method in ("complete", "average", "weighted")),
        *((method, "centroids", "matrix") for method in ("ward", "centroid", "median")),
    ],
)
def test_every_plan_gives_the_same_tree(method, from_points, from_distances, monkeypatch):
    by_size = [_plan.choose_engine(Method[method.upper()], n, 3, False) for n in (64, 65, 10**5)]
    assert by_size == ["small", "matrix", from_points]
    assert _plan.choose_engine(Method[method.upper()], 10**5, None, False) == from_distances
    X = sample("blobs", 60, 3)
    for y, large in ((X, from_points), (pdist(X), from_distances)):
        for engine in ("small", "matrix", large):
            monkeypatch.setattr(_engines, "choose_engine", lambda *_, engine=engine: engine)
            assert_same_tree(linkage(y, method), peer.linkage(X, method))


@pytest.mark.parametrize("stores", [False, True])
@pytest.mark.parametrize("method", ["complete", "average", "weighted"])
def test_storing_the_distances_gives_the_same_tree(method, stores, monkeypatch):
    monkeypatch.setattr(_engines, "choose_engine", lambda *_: "knn")
    monkeypatch.setattr(_engines, "stores_distances", lambda *_: stores)
    X = sample("blobs", 1500, 3)
    assert_same_tree(linkage(X, method), peer.linkage(X, method))


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("method", ["complete", "average", "weighted"])
def test_growing_gaps_leave_a_small_matrix(method, shuffled, monkeypatch, rng):
    X = np.cumsum(1.002 ** np.arange(2000))[:, None] * np.ones(2)
    X = rng.permutation(X) if shuffled else X
    sizes, measure = [], _engines.cluster_distances
    monkeypatch.setattr(_engines, "cluster_distances", lambda left: sizes.append(left.n_alive) or measure(left))
    assert_same_tree(linkage(X, method), peer.linkage(X, method))
    assert sizes[0] < len(X) / 4


@pytest.mark.parametrize(("kind", "d"), [("normal", 2), ("bytes", 3), ("blobs", 24)])
def test_a_spanning_tree_of_several_chunks(kind, d):
    X = sample(kind, 17_000, d)
    Z = linkage(X, "single")
    assert peer.is_valid_linkage(Z)
    with threads(3):
        assert_array_equal(linkage(X, "single"), Z)
    for height in np.quantile(Z[:, 2], [0.1, 0.6, 0.9]) * (1 + 1e-9):
        n_parts = connected_components(radius_neighbors_graph(X, height), directed=False)[0]
        assert n_parts == 1 + (Z[:, 2] > height).sum()


def test_one_mass_of_copies_among_distinct_points_is_set_aside(rng):
    X = rng.normal(size=(1000, 3))
    X[:50] = 0
    assert _engines.without_copies(read(X, None, {})).source.n == 951
    assert_allclose(linkage(X, "ward")[:, 2], peer.linkage(X, "ward")[:, 2])


def test_an_unknown_method_has_no_traits():
    with pytest.raises(ValueError, match="no linkage method 7"):
        traits_of(7)


@pytest.mark.parametrize("method", ["complete", "average", "weighted"])
def test_longer_lists_give_the_same_tree(method, monkeypatch):
    X = sample("normal", 4000, 12)
    expected, lengths = linkage(X, method), []

    class Watched(_engines.KnnLinkage):
        def relist(self, near, nearest):
            lengths.append(near.shape[1])
            super().relist(near, nearest)

    monkeypatch.setattr(_engines, "KnnLinkage", Watched)
    monkeypatch.setattr(_plan, "_LARGE_MATRIX", 0)
    assert_same_tree(linkage(X, method), expected)
    assert lengths


def replay(Z, condensed, method, rtol=1e-9):
    """Check that each merge was of a nearest pair, at its distance, by the textbook updates."""
    points = squareform(condensed)
    squared = method in ("ward", "centroid", "median")
    D, n = points**2 if squared else points.copy(), len(points)
    np.fill_diagonal(D, np.inf)
    slots, members, sizes = list(range(n)), [[i] for i in range(n)], np.ones(n)
    for left, right, height, size in Z:
        a, b = slots[int(left)], slots[int(right)]
        gap, na, nb = D[a, b], sizes[a], sizes[b]
        assert left < right
        assert size == na + nb
        assert gap <= D.min() + rtol * abs(gap)
        assert (height**2 if squared else height) == pytest.approx(gap, rel=rtol, abs=0)
        gone = np.isinf(D[a]) | np.isinf(D[b])
        x, y = np.where(gone, 0, D[a]), np.where(gone, 0, D[b])
        members[a] += members[b]
        match method:
            case "single":
                union = np.minimum(x, y)
            case "complete":
                union = np.maximum(x, y)
            case "average":
                union = (na * x + nb * y) / (na + nb)
            case "weighted":
                union = (x + y) / 2
            case "ward":
                union = ((na + sizes) * x + (nb + sizes) * y - sizes * gap) / (na + nb + sizes)
            case "centroid":
                union = (na * x + nb * y) / (na + nb) - na * nb * gap / (na + nb) ** 2
            case "median":
                union = (x + y) / 2 - gap / 4
            case _:
                union = [0 if gone[c] else np.median(points[np.ix_(members[a], members[c])]) for c in range(n)]
        D[a] = D[:, a] = np.where(gone, np.inf, union)
        D[b] = D[:, b] = np.inf
        sizes[a] += nb
        slots.append(a)


def assert_same_tree(ours, theirs, rtol=1e-10):
    assert_array_equal(ours[:, [0, 1, 3]], theirs[:, [0, 1, 3]])
    assert_allclose(ours[:, 2], theirs[:, 2], rtol=rtol)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("kind", "n", "d"),
    [
        ("normal", 2, 1),
        ("normal", 50, 4),
        ("normal", 1500, 2),
        ("heavy", 900, 3),
        ("blobs", 1200, 16),
        ("normal", 1300, 150),
        ("scales", 700, 20),
    ],
)
def test_tie_free_data_gives_scipys_tree(method, kind, n, d, engines):
    X = sample(kind, n, d)
    condensed = pdist(X)
    expected, kept = peer.linkage(condensed, method), condensed.copy()
    assert_same_tree(linkage(X, method), expected)
    assert_same_tree(linkage(condensed, method), expected)
    assert_same_tree(linkage(squareform(condensed), method, "precomputed"), expected)
    assert_array_equal(condensed, kept)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("kind", ["duplicates", "grid", "bytes", "equal", "lattice"])
@pytest.mark.parametrize("d", [2, 20])
@pytest.mark.parametrize("keep_copies", [False, True])
def test_tied_data_merges_legally(method, kind, d, keep_copies, engines, monkeypatch):
    if keep_copies:
        monkeypatch.setattr(_engines, "without_copies", lambda source: None)
    if kind in KINDS:
        X = sample(kind, 200, d)
    else:
        X = np.ones((200, d)) if kind == "equal" else np.arange(200.0)[:, None].repeat(d, axis=1)
    condensed = pdist(X)
    replay(linkage(X, method), condensed, method)
    replay(linkage(condensed, method), condensed, method)
    for n in (37, 64):
        replay(linkage(X[:n], method, "euclidean"), pdist(X[:n]), method)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("d", [2, 20])
def test_copies_count_as_in_scipy(method, d, engines, rng):
    X = sample("blobs", 300, d)[np.append(rng.integers(300, size=700), rng.integers(3, size=500))]
    X = rng.permutation(X)
    condensed = pdist(X)
    expected = peer.cophenet(peer.linkage(condensed, method))
    for y, metric in ((X, None), (condensed, None), (squareform(condensed), "precomputed")):
        Z = linkage(y, method, metric)
        assert peer.is_valid_linkage(Z)
        assert_allclose(peer.cophenet(Z), expected, rtol=1e-9, atol=1e-7)


@pytest.mark.parametrize("method", METHODS)
def test_masses_of_copies_need_no_search(method, rng):
    codes = rng.integers(5, size=200_000)
    Z = linkage(sample("normal", 5, 30)[codes].astype(np.float32), method)
    assert np.count_nonzero(Z[:, 2]) == 4
    assert adjusted_rand_score(fcluster(Z, 0, "distance"), codes) == 1


@pytest.mark.parametrize("method", ["single", "complete", "average"])
@pytest.mark.parametrize("dtype", ["f", "d"])
def test_a_zero_distance_need_not_mean_a_copy(method, dtype, rng):
    condensed = pdist(rng.permutation(column(0, 1, 3, 7, 15).repeat(14, axis=0))).astype(dtype)
    for place in rng.choice(len(condensed), 40):
        changed = condensed.copy()
        changed[place] += 0.5
        replay(linkage(changed, method), changed.astype(float), method)
    negative = np.where(condensed == 3, -3, condensed)
    assert linkage(negative, method)[0, 2] == -3


def test_equal_rows_need_not_be_at_distance_zero(rng):
    X = rng.integers(2, size=(100, 3)).astype(bool)
    replay(linkage(X, "average", "russellrao"), pdist(X, "russellrao"), "average")


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("d", [1, 6])
def test_chains(method, d, engines):
    X = np.cumsum(1.01 ** np.arange(1500))[:, None] * np.ones(d)
    assert_same_tree(linkage(X, method), peer.linkage(X, method))


@pytest.mark.parametrize("kind", KINDS)
def test_median_pairwise(kind):
    X = sample(kind, 70, 3)
    Z = linkage(X, "median_pairwise")
    replay(Z, pdist(X), "median_pairwise")
    assert_array_equal(linkage(pdist(X), "median_pairwise"), Z)


@pytest.mark.parametrize("method", [*METHODS, "median_pairwise"])
@pytest.mark.parametrize(("kind", "d"), [("grid", 3), ("grid", 12), ("blobs", 100)])
def test_threads_change_nothing(method, kind, d, engines):
    X = sample(kind, 700 if method == "median_pairwise" else 2500, d)
    with threads(1):
        expected = linkage(X, method)
    with threads(5):
        assert_array_equal(linkage(X, method), expected)


@pytest.mark.parametrize("method", METHODS)
def test_shifts_and_scales(method, engines):
    X = (sample("normal", 200, 3) * 2**20).round()
    Z = linkage(X, method)
    for shifted in (X + 1e15, X.astype(np.int64) - 2**60):
        assert_same_tree(linkage(shifted, method), Z)
    for scale in (1e-200, 1e-9, 1e200):
        assert_same_tree(linkage(X * scale, method), Z * [1, 1, scale, 1])
        assert_same_tree(linkage(pdist(X) * scale, method), Z * [1, 1, scale, 1])


@pytest.mark.parametrize("metric", [*ALL, "discrete", "holmes", "haversine"])
def test_every_metric(metric, rng, engines):
    X = rng.uniform(-1.5, 1.5, (140, 2)) if metric == "haversine" else points_for(metric, 140, 3, rng)
    for method in ("single", "complete", "average"):
        replay(linkage(X, method, metric), pdist(X, metric), method)


def test_arguments_functions_and_shorthands(rng, engines):
    X = rng.normal(size=(40, 3))
    assert_same_tree(linkage(X, "average", "minkowski", p=3), peer.linkage(pdist(X, "minkowski", p=3), "average"))
    assert_same_tree(linkage(X, "complete", lambda u, v: abs(u - v).max()), peer.linkage(X, "complete", "chebyshev"))
    assert_same_tree(linkage(-pdist(X), "average"), peer.linkage(-pdist(X), "average"))
    single = pdist(X).astype(np.float32)
    assert_same_tree(linkage(single, "ward"), peer.linkage(single.astype(float), "ward"))
    for method in METHODS:
        assert_same_tree(getattr(hierarchy, method)(X), getattr(peer, method)(X))
    assert_array_equal(
        hierarchy.fclusterdata(X, 4, "maxclust", method="ward"), peer.fclusterdata(X, 4, "maxclust", method="ward")
    )


def test_six_cities():
    expected = {
        "single": [206, 802, 808, 996, 1235],
        "complete": [206, 808, 963, 1307, 3095],
        "average": [206, 808, 882.5, 1271, 2299],
    }
    for method, heights in expected.items():
        Z = linkage(SIX_CITIES_MILES, method, "precomputed")
        assert_allclose(Z[:, 2], heights)
        boston, _, _, denver, san_francisco, _ = fcluster(Z, 2, "maxclust")
        assert denver == (boston if method == "single" else san_francisco)
        assert boston != san_francisco


def test_a_distance_matrix_is_not_read_as_points():
    D = squareform(pdist(column(0, 1, 5, 12)))
    assert_array_equal(linkage(D, metric="precomputed")[:, 2], [1, 4, 7])
    assert_array_equal(linkage(D + np.tril(D) * 1e-12, metric="precomputed")[:, 2], [1, 4, 7])
    assert_allclose(linkage(D, metric="euclidean"), peer.linkage(pdist(D)))
    for call in (linkage, hierarchy.ward, lambda y: hierarchy.fclusterdata(y, 1)):
        with pytest.raises(ValueError, match=r"metric='precomputed'.*metric='euclidean'"):
            call(D)
    with pytest.warns(hierarchy.ClusterWarning, match="precomputed"):
        AgglomerativeClustering().fit(D)


def test_optimal_ordering():
    X = np.array([[0, 7], [8, 1], [6, 3], [8, 9]])
    leaves = hierarchy.leaves_list(linkage(X, "complete", "cityblock", optimal_ordering=True))
    assert sum(abs(X[a] - X[b]).sum() for a, b in itertools.pairwise(leaves)) == 22


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: linkage([[1, 2]]), "at least 2"),
        (lambda: linkage([1, 2]), "reshape"),
        (lambda: linkage([1, np.nan, 2]), "NaN .* position 1"),
        (lambda: linkage([1, -1, 2], "ward"), "Negative .* position 1"),
        (lambda: linkage([[0], [1]], "mean"), "method must"),
        (lambda: linkage([[0], [1]], "ward", "cityblock"), "Euclidean"),
        (lambda: linkage([[0, 0], [1, 2], [3, 1]], "average", "cosine"), "row 0 of y"),
        (lambda: linkage([[0, 1], [2, 0]], metric="precomputed"), "symmetric"),
        (lambda: linkage(column(-1e308, 1e308)), "finite"),
        (lambda: linkage(1e200 * sample("normal", 900, 9), "average", "sqeuclidean"), "finite"),
        (lambda: linkage(1e200 * sample("normal", 900, 2), "single", "sqeuclidean"), "finite"),
        (lambda: linkage(np.arange(10.0**7)[:, None], "average"), "GB.*ward"),
        (lambda: linkage(np.zeros((10**6, 1)), "median_pairwise"), "GB"),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


@pytest.mark.parametrize("method", ["single", "ward", "centroid", "median"])
@pytest.mark.parametrize(("n", "d"), [(60_000, 2), (8000, 12)])
def test_memory_is_linear(method, n, d):
    X = sample("normal", n, d)
    tracemalloc.start()
    with threads(2):
        Z = linkage(X, method)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * X.nbytes + 400 * n + 2e6
    assert hierarchy.is_valid_linkage(Z)
    if method == "ward":  # the merges' costs add up to the total sum of squares
        assert (Z[:, 2] ** 2).sum() / 2 == pytest.approx(n * X.var(axis=0).sum())


@pytest.mark.parametrize("method", ["ward", "complete", "average", "single"])
def test_estimator_matches_scikit_learn(method):
    X = sample("blobs", 500, 4)
    for options in ({"n_clusters": 7}, {"n_clusters": None, "distance_threshold": 2.5}):
        ours, theirs = (
            model(linkage=method, **options).fit(X) for model in (AgglomerativeClustering, sk.AgglomerativeClustering)
        )
        assert ours.n_clusters_ == theirs.n_clusters_
        assert adjusted_rand_score(ours.labels_, theirs.labels_) == 1
        if method != "single":  # there scikit-learn numbers by the order of an edge's ends
            assert_array_equal(ours.labels_, theirs.labels_)
            assert_array_equal(ours.children_, theirs.children_)
    stored = AgglomerativeClustering(7, linkage=method, metric="precomputed").fit(squareform(pdist(X)))
    assert_same_tree(stored.linkage_matrix_, linkage(X, method))


@pytest.mark.parametrize("method", ["ward", "centroid"])
@pytest.mark.parametrize("n", [30, 450, 2000])
@pytest.mark.parametrize(("scale", "constant"), [(1e-200, 1), (1, 1e200)])
def test_a_constant_column_changes_nothing(method, n, scale, constant):
    X = sample("normal", n, 12)
    Z = linkage(np.column_stack([X * scale, np.full(n, constant)]), method)
    assert_same_tree(Z / [1, 1, scale, 1], linkage(X, method))


def test_wide_data_keeps_no_large_matrix(rng):
    X = rng.integers(256, size=(4500, 600), dtype=np.uint8)
    tracemalloc.start()
    linkage(X, "ward")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * len(X) ** 2


def test_subnormal_points():
    assert_allclose(linkage(column(0, 12, 1, 5) * 1e-310, "ward")[:, 2] / 1e-310, [1, 27**0.5, 150**0.5])


def test_the_estimators_function_takes_the_whole_matrix():
    X = sample("blobs", 60, 3)
    model = AgglomerativeClustering(3, linkage="average", metric=lambda X: squareform(pdist(X, "cityblock"))).fit(X)
    assert_same_tree(model.linkage_matrix_, linkage(X, "average", "cityblock"))
