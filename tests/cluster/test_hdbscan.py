import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from metric_samples import ALL, points_for
from numpy.testing import assert_allclose, assert_array_equal
from samples import KINDS, column, sample
from scipy import sparse
from scipy.cluster.hierarchy import cophenet, linkage
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import squareform
from sklearn import cluster as peer

from fastml import threads
from fastml._core.geometry import plans
from fastml._core.geometry.index import finder_among
from fastml._core.geometry.metric import SQUARED_EUCLIDEAN
from fastml._kernels.neighbors.pair_rule import OtherGroups
from fastml.cluster import HDBSCAN, _reachability, dbscan
from fastml.distance import cdist
from fastml.neighbors import radius_neighbors_graph


def reachabilities(D, min_samples, alpha=1):
    D = D * (1 - np.eye(len(D)))
    cores = np.sort(D)[:, min_samples - 1]
    return squareform(np.maximum(np.maximum.outer(cores, cores), D / alpha), checks=False)


def assert_exact_hierarchy(model, D, rtol=0):
    """Every two points merge at the height that brute force gives."""
    expected = linkage(reachabilities(D, model.min_samples or model.min_cluster_size, model.alpha), "single")
    assert_allclose(cophenet(model._linkage), cophenet(expected), rtol=rtol)


def in_order(labels):
    """Numbered by their first rows."""
    numbers = {}
    return np.array([label if label < 0 else numbers.setdefault(label, len(numbers)) for label in labels])


def by_definition(heights, members, birth, least_size):
    """The most stable clusters among some points, and their stability, by removing all the longest edges at once."""
    stability, rest = 0, members
    while True:
        among = heights[np.ix_(rest, rest)]
        parts = connected_components(among < among.max() * (1 - 1e-12))[1]
        large = [rest[parts == part] for part in np.flatnonzero(np.bincount(parts) >= least_size)]
        staying = len(large[0]) if len(large) == 1 else 0
        stability += (len(rest) - staying) * (1 / among.max() - birth)
        if not staying:
            break
        rest = large[0]
    below = [by_definition(heights, part, 1 / among.max(), least_size) for part in large]
    total = sum(found[1] for found in below)
    if birth and stability >= total * (1 - 1e-12):
        return [members], stability
    return [cluster for found in below for cluster in found[0]], total


@pytest.fixture(params=["tree", "tile", "cells", "prefilter", "prefilter and cells"])
def plan(request, monkeypatch):
    monkeypatch.setattr(_reachability, "wants_tree", lambda *_: request.param == "tree")
    monkeypatch.setattr(plans, "CELLS_LEAST_POINTS", 1 if "cells" in request.param else np.inf)
    monkeypatch.setattr(plans, "prefilter_pays_for_search", lambda *_: "prefilter" in request.param)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("d", "metric", "min_samples"),
    [(2, "euclidean", 10), (3, "cityblock", 45), (17, "euclidean", 5), (4, "euclidean", 15)],
)
def test_every_plan_equals_brute_force(plan, kind, d, metric, min_samples):
    X = sample(kind, 500, d)
    assert_exact_hierarchy(HDBSCAN(min_samples=min_samples, metric=metric).fit(X), cdist(X, X, metric))


@pytest.mark.parametrize(("n", "min_samples"), [(2, 1), (2, 2), (3, 2), (7, 7), (33, 1), (40, 40), (130, 2)])
def test_few_points(plan, n, min_samples):
    X = sample("normal", n, 2)
    assert_exact_hierarchy(HDBSCAN(min_samples=min_samples).fit(X), cdist(X, X))


@pytest.mark.parametrize("d", [2, 40])
def test_lists_too_long_to_hold_at_once(d):
    X = sample("blobs", 1500, d)
    assert_exact_hierarchy(HDBSCAN(min_samples=1450).fit(X), cdist(X, X))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("k", [1, 2, 17, 100, 399, 400])
def test_a_tree_finds_the_kth_key_alone(kind, k):
    X = sample(kind, 400, 2)
    X = X**9 if kind == "heavy" else X  # keys of every exponent
    search, rows, _ = finder_among(SQUARED_EUCLIDEAN.formula, SQUARED_EUCLIDEAN.rows(X, "X"), by_tree=True)
    D = cdist(rows.array, rows.array, "sqeuclidean") + np.diag(np.full(400, np.inf))
    assert_array_equal(search.kth_keys(k, OtherGroups(400)), np.sort(D)[:, k - 1])


@pytest.mark.parametrize("metric", [name for name in ALL if name != "braycurtis"])
def test_every_metric(metric, rng):
    X = points_for(metric, 200, 8, rng)
    arguments = {"minkowski": {"p": 3}, "seuclidean": {"V": np.arange(1, 9)}, "mahalanobis": {"VI": np.eye(8)}}
    model = HDBSCAN(metric=metric, metric_params=arguments.get(metric)).fit(X)
    assert_exact_hierarchy(model, cdist(X, X, metric, **arguments.get(metric, {})), 1e-13)


@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "cosine", "haversine"])
@pytest.mark.parametrize("alpha", [0.6, 1.5, 30])
def test_alpha(metric, alpha, rng):
    X = rng.uniform(-1.5, 1.5, (150, 2))
    assert_exact_hierarchy(HDBSCAN(metric=metric, alpha=alpha).fit(X), cdist(X, X, metric), 1e-10)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("least_size", "min_samples"), [(2, 2), (5, 5), (12, 3)])
def test_the_clusters_are_those_of_the_definition(seed, least_size, min_samples):
    X = sample("blobs", 120, 2, seed)
    X = np.unique(X.round(), axis=0) / 10 if seed % 2 else X  # most edges tie, some only but for rounding
    heights = squareform(cophenet(linkage(reachabilities(cdist(X, X), min_samples), "single")))
    expected = np.full(len(X), -1)
    for label, members in enumerate(by_definition(heights, np.arange(len(X)), 0, least_size)[0]):
        expected[members] = label
    assert_array_equal(HDBSCAN(least_size, min_samples).fit_predict(X), in_order(expected))


@pytest.mark.parametrize("kind", ["blobs", "normal", "heavy"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cluster_selection_method": "leaf"},
        {"max_cluster_size": 25},
        {"allow_single_cluster": True},
    ],
)
def test_without_ties_the_peer_agrees(kind, options):
    X = sample(kind, 300, 2)
    options = {"min_cluster_size": 8, "min_samples": 1, "store_centers": "both", "copy": True} | options
    model, expected = HDBSCAN(**options).fit(X), peer.HDBSCAN(**options).fit(X)
    assert_array_equal(model.labels_, in_order(expected.labels_))
    assert_allclose(model.probabilities_, expected.probabilities_)
    theirs = pd.unique(expected.labels_[expected.labels_ >= 0])
    assert_allclose(model.centroids_, expected.centroids_[theirs])
    assert_array_equal(model.medoids_, expected.medoids_[theirs])
    assert_array_equal(model.dbscan_clustering(0.4, 3), in_order(expected.dbscan_clustering(0.4, 3)))


@pytest.mark.parametrize("method", ["eom", "leaf"])
@pytest.mark.parametrize(
    ("epsilon", "single", "expected"),
    [
        (4, False, [0, 0, 1, 1, 2, 2, 3, 3, -1]),
        (5, False, [0, 0, 0, 0, 1, 1, 2, 2, -1]),
        (9, False, [0, 0, 0, 0, 1, 1, 1, 1, -1]),
        (90, False, [0, 0, 0, 0, 1, 1, 1, 1, -1]),
        (90, True, [0, 0, 0, 0, 0, 0, 0, 0, -1]),
        (900, True, [0, 0, 0, 0, 0, 0, 0, 0, 0]),
    ],
)
def test_clusters_that_part_below_epsilon_stay_together(method, epsilon, single, expected):
    X = column(0, 1, 5, 6, 50, 51, 59, 60, 500)  # the pairs part at 4, 8 and 44
    model = HDBSCAN(2, 1, epsilon, cluster_selection_method=method, allow_single_cluster=single)
    assert_array_equal(model.fit_predict(X), expected)


@pytest.mark.parametrize("kind", ["normal", "duplicates", "grid"])
@pytest.mark.parametrize("method", ["eom", "leaf"])
def test_the_order_of_the_rows_changes_nothing(kind, method, rng):
    X = sample(kind, 200, 3)
    model = HDBSCAN(cluster_selection_method=method).fit(X)
    assert model.labels_.max() > 0
    for _ in range(10):
        order = rng.permutation(200)
        shuffled = HDBSCAN(cluster_selection_method=method).fit(X[order])
        assert_array_equal(shuffled.labels_, in_order(model.labels_[order]))
        assert_array_equal(shuffled.probabilities_, model.probabilities_[order])


@pytest.mark.parametrize(("shift", "scale"), [(1.7e9, 1), (0, 1e-200), (0, 1e200), (0, 0.1)])
def test_a_shift_or_a_scale_changes_nothing(shift, scale):
    X = np.round(sample("blobs", 500, 2) * 8)
    assert_array_equal(HDBSCAN().fit_predict(X * scale + shift), HDBSCAN().fit_predict(X))


@pytest.mark.parametrize("method", ["eom", "leaf"])
@pytest.mark.parametrize("origin", [12_200, 990_000])
def test_decimals_cluster_as_whole_numbers_do(origin, method, rng):
    hundredths = origin + rng.integers(60, size=(1500, 2))
    expected = HDBSCAN(cluster_selection_method=method).fit(hundredths)
    model = HDBSCAN(cluster_selection_method=method).fit(hundredths / 100)
    assert expected.labels_.max() > 10
    assert_array_equal(model.labels_, expected.labels_)
    assert_allclose(model.probabilities_, expected.probabilities_)


def test_every_form_of_input_gives_the_same(rng):
    X = sample("blobs", 100, 2)[rng.integers(100, size=130)]
    expected = HDBSCAN(alpha=1.2, store_centers="both").fit(X)
    for data, metric in [
        (sparse.csr_array(X), "euclidean"),
        (X, lambda a, b: np.hypot(*(a - b))),
        (cdist(X, X), "precomputed"),
        (radius_neighbors_graph(X, 99, mode="distance"), "precomputed"),
        (radius_neighbors_graph(X, 99, mode="distance", include_self=True), "precomputed"),
    ]:
        model = HDBSCAN(alpha=1.2, metric=metric, store_centers=None if metric == "precomputed" else "both").fit(data)
        assert_array_equal(model.labels_, expected.labels_)
        assert_allclose(model.probabilities_, expected.probabilities_)
        if metric != "precomputed":
            assert_allclose(model.centroids_, expected.centroids_)
            assert_array_equal(model.medoids_, expected.medoids_)


def test_a_precomputed_matrix_is_left_as_it_was():
    X = sample("blobs", 100, 2)
    D = cdist(X, X)
    HDBSCAN(metric="precomputed", alpha=2.0, copy=False).fit(D)
    assert_array_equal(D, cdist(X, X))


@pytest.mark.parametrize("alpha", [0.5, 1, 2])
def test_missing_distances(alpha):
    X = column(0, 1, 2, 10, 11, 12, 50)
    D = cdist(X, X)
    for data in [np.where(D < 5, D, np.inf), radius_neighbors_graph(X, 5, mode="distance")]:
        model = HDBSCAN(3, metric="precomputed", alpha=alpha).fit(data)
        assert_array_equal(model.labels_, [0, 0, 0, 1, 1, 1, -1])
        assert_array_equal(model.dbscan_clustering(np.inf, 2), model.labels_)


@pytest.mark.parametrize("radius", [0.5, 1.5])
def test_pieces_that_are_too_small_do_not_make_a_single_cluster(radius):
    X = column(0, 1, 10, 11, 20, 21)
    D = cdist(X, X)
    for data in [np.where(radius > D, D, np.inf), radius_neighbors_graph(X, radius, mode="distance")]:
        model = HDBSCAN(3, 1, metric="precomputed", allow_single_cluster=True).fit(data)
        assert_array_equal(model.labels_, np.full(6, -1))
        assert not model.probabilities_.any()


def test_max_distance_stands_in_for_a_missing_core_distance():
    graph = radius_neighbors_graph(column(0, 1, 2, 3, 7), 4, mode="distance")
    model = HDBSCAN(3, metric="precomputed", metric_params={"max_distance": 9}).fit(graph)
    assert_array_equal(model._linkage[:, 2], [1, 2, 2, 9])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_rows_that_are_not_finite_are_set_aside(form):
    X = sample("blobs", 100, 2)
    expected = HDBSCAN(store_centers="both").fit(form(X))
    model = HDBSCAN(store_centers="both").fit(form(np.vstack([[[np.nan, 0], [np.inf, -np.inf]], X])))
    model = pickle.loads(pickle.dumps(model))
    assert_array_equal(model.labels_, [-3, -2, *expected.labels_])
    assert_array_equal(model.probabilities_, [np.nan, 0, *expected.probabilities_])
    assert_array_equal(model.medoids_, expected.medoids_)
    assert_array_equal(model.dbscan_clustering(1.0), [-3, -2, *expected.dbscan_clustering(1.0)])


def test_a_damaged_hierarchy_is_refused():
    model = HDBSCAN().fit(sample("blobs", 30, 2))
    model._linkage[3, 0] = 1e9
    with pytest.raises(ValueError, match="damaged"):
        model.dbscan_clustering(1.0)


def test_equal_rows():
    assert_array_equal(HDBSCAN().fit_predict(np.ones((20, 2))), np.full(20, -1))
    model = HDBSCAN(allow_single_cluster=True).fit(np.ones((20, 2)))
    assert not model.labels_.any()
    assert_array_equal(model.probabilities_, np.ones(20))
    assert HDBSCAN(store_centers="both").fit(np.ones((20, 2))).medoids_.shape == (0, 2)


@pytest.mark.parametrize("d", [2, 24])
def test_threads_and_memory(d):
    X = sample("blobs", 8500, d)
    tracemalloc.start()
    with threads(1):
        alone = HDBSCAN(20).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1500 * len(X)
    with threads(5):
        assert_array_equal(HDBSCAN(20).fit(X)._linkage, alone._linkage)


def test_the_places_by_haversine(data):
    places = pd.read_csv(data("cities/world_cities.csv.gz"), keep_default_na=False)
    X = np.radians(places[["latitude", "longitude"]])
    model = HDBSCAN(50, 10, metric="haversine").fit(X)
    cores, labels = dbscan(X, 30 / 6371, min_samples=10, metric="haversine")
    assert_array_equal(in_order(model.dbscan_clustering(30 / 6371, 1)[cores]), labels[cores])
    countries = places.groupby(model.labels_).countrycode.agg(set).drop(-1)
    assert len(countries) > 100
    assert {"NZ"} in list(countries)


@pytest.mark.any_isa
@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (np.eye(6), {"min_cluster_size": 1}, "min_cluster_size"),
        (np.eye(6), {"min_samples": 7}, r"min_samples \(7\) must be at most"),
        (np.eye(6), {"alpha": 0}, "alpha"),
        (np.eye(6), {"cluster_selection_method": "best"}, "cluster_selection_method"),
        (np.eye(6), {"store_centers": "mean"}, "store_centers"),
        (1 - np.eye(6), {"metric": "precomputed", "store_centers": "both"}, "precomputed"),
        (np.triu(1 - np.eye(6)), {"metric": "precomputed"}, "symmetric"),
        (np.full((6, 6), np.nan), {"metric": "precomputed"}, "NaN"),
        (np.full((6, 2), np.nan), {}, "Every row"),
        ([[1, 2]], {}, "n_samples=1"),
    ],
)
def test_bad_input(X, options, message):
    with pytest.raises(ValueError, match=message):
        HDBSCAN(**options).fit(X)
