import tracemalloc

import numpy as np
import pandas as pd
import pytest
from metric_samples import ALL, points_for
from numpy.testing import assert_array_equal
from samples import KINDS, column, sample
from scipy import sparse
from sklearn import cluster as peer

from fastml import threads
from fastml._core.geometry import cells, plans
from fastml._core.geometry.metric import bind
from fastml._kernels.distance.tile import PointTile
from fastml.cluster import DBSCAN, _dbscan, dbscan
from fastml.distance import cdist
from fastml.neighbors import kneighbors_graph, radius_neighbors_graph


def assert_like_the_peer(model, D, weights=None):
    """Against the classical search on the whole matrix."""
    expected = peer.DBSCAN(model.eps, min_samples=model.min_samples, metric="precomputed").fit(D, sample_weight=weights)
    assert_array_equal(model.core_sample_indices_, expected.core_sample_indices_)
    assert_array_equal(model.labels_, expected.labels_)


def radius_for(D, k, share=0.5):
    """One of the distances, so that a pair lies exactly on it, at which this share of the points have k neighbours."""
    return max(np.quantile(np.partition(D, k - 1)[:, k - 1], share, method="lower"), 1e-9)


@pytest.fixture(params=["tree", "tile", "cells", "prefilter", "prefilter and cells"])
def plan(request, monkeypatch):
    monkeypatch.setattr(_dbscan, "wants_tree", lambda *_: request.param == "tree")
    monkeypatch.setattr(plans, "CELLS_LEAST_POINTS", 1 if "cells" in request.param else np.inf)
    monkeypatch.setattr(plans, "prefilter_pays_for_search", lambda *_: "prefilter" in request.param)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("d", "metric"), [(2, "euclidean"), (3, "cityblock"), (17, "euclidean")])
def test_every_plan_equals_brute_force(plan, kind, d, metric):
    X = sample(kind, 700, d)
    D = cdist(X, X, metric)
    for min_samples, share in [(5, 0.4), (45, 0.8)]:
        assert_like_the_peer(
            DBSCAN(radius_for(D, min_samples, share), min_samples=min_samples, metric=metric).fit(X), D
        )


@pytest.mark.parametrize("n", [1, 2, 31, 32, 33, 257])
@pytest.mark.parametrize(("eps", "min_samples"), [(0.3, 1), (0.3, 3), (1e-9, 2), (100, 5), (1e300, 1000)])
def test_small_and_extreme(plan, n, eps, min_samples):
    X = sample("normal", n, 2).astype(np.float32)
    assert_like_the_peer(DBSCAN(eps, min_samples=min_samples).fit(X), cdist(X, X))


@pytest.mark.parametrize("metric", [name for name in ALL if name not in ("russellrao", "braycurtis")])
@pytest.mark.parametrize("d", [3, 12])
def test_every_metric(metric, d, rng):
    X = points_for(metric, 300, d, rng)
    arguments = {"minkowski": {"p": 3}, "seuclidean": {"V": np.arange(1, d + 1)}, "mahalanobis": {"VI": np.eye(d)}}
    D = cdist(X, X, metric, **arguments.get(metric, {}))
    model = DBSCAN(radius_for(D, 4), min_samples=4, metric=metric, metric_params=arguments.get(metric))
    assert_like_the_peer(model.fit(X), D)


def test_a_point_is_its_own_neighbour_under_any_metric():
    X = [[0, 0], [1, 0], [1, 0.01]]
    assert_array_equal(dbscan(X, 0.1, min_samples=1, metric="cosine")[1], [0, 1, 1])


@pytest.mark.parametrize("lowest", [1, -2])
def test_weights(plan, lowest, rng):
    X = sample("blobs", 600, 2)
    weights = rng.integers(lowest, 6, 600) + 0.5
    assert_like_the_peer(DBSCAN(0.5, min_samples=12).fit(X, sample_weight=weights), cdist(X, X), weights)


def forms(X):
    """The same points as each kind of input, with its metric."""
    yield X, "euclidean"
    yield sparse.csr_array(X), "euclidean"
    yield cdist(X, X), "precomputed"
    yield radius_neighbors_graph(X, 2.0, mode="distance"), "precomputed"
    yield radius_neighbors_graph(X, 2.0, mode="distance", include_self=True).tocoo(), "precomputed"
    yield X, lambda a, b: np.hypot(*(a - b))


def test_every_form_of_input_gives_the_same(rng):
    X = sample("blobs", 100, 2)[rng.integers(100, size=130)]  # a graph holds copies as stored zeros
    weights = rng.integers(3, size=130)
    kept = weights > 0
    for data, metric in forms(X):
        assert_like_the_peer(DBSCAN(0.9, metric=metric).fit(data), cdist(X, X))
        cores, labels = dbscan(data, 0.9, metric=metric, sample_weight=weights)
        expected = peer.dbscan(X[kept], 0.9, sample_weight=weights[kept])
        assert_array_equal(labels[kept], expected[1])
        assert_array_equal(cores, np.flatnonzero(kept)[expected[0]])


@pytest.mark.parametrize("metric", ["euclidean", "seuclidean"])
def test_rows_of_weight_0_are_labelled_as_borders(plan, metric, rng):
    X, kept = sample("blobs", 900, 2), rng.random(900) < 0.6
    X[~kept] *= 1.2
    D = cdist(X, X[kept], metric, **({"V": X[kept].var(axis=0, ddof=1)} if metric == "seuclidean" else {}))
    eps = radius_for(D[kept], 5, 0.7) * (1 + 1e-9)
    cores, labels = peer.dbscan(D[kept], eps, metric="precomputed")
    lowest = np.where(D[:, cores] <= eps, labels[cores], 900).min(axis=1)
    assert_array_equal(dbscan(X, eps, metric=metric, sample_weight=kept)[1], np.where(lowest < 900, lowest, -1))


def test_a_row_of_weight_0_bridges_nothing():
    labels = DBSCAN(1, min_samples=2).fit_predict(column(0, 1, 2, 3, 4), sample_weight=[1, 1, 0, 1, 1])
    assert_array_equal(labels, [0, 0, 0, 1, 1])


def test_weights_that_fall_short_by_rounding_are_enough():
    assert not DBSCAN(min_samples=1).fit_predict(np.zeros((10, 1)), sample_weight=0.1).any()


def test_a_graph_that_is_not_symmetric():
    graph = kneighbors_graph(sample("heavy", 400, 2), 5, mode="distance")
    assert_like_the_peer(DBSCAN(0.8, metric="precomputed").fit(graph), graph)


def test_sparse_rows(rng):
    X = sparse.random_array((900, 40), density=0.1, rng=rng, format="csr")
    for metric in ["euclidean", "cityblock"]:
        D = cdist(X.toarray(), X.toarray(), metric)
        model = DBSCAN(radius_for(D, 5) * (1 + 1e-9), metric=metric).fit(X)
        assert_like_the_peer(model, D)
        assert (model.components_ != X[model.core_sample_indices_]).nnz == 0


@pytest.mark.parametrize(("shift", "scale"), [(1.7e9, 1), (0, 2.0**-600), (0, 2.0**600)])
def test_a_shift_or_a_scale_changes_nothing(plan, shift, scale):
    X = np.round(sample("blobs", 500, 2) * 64) / 64
    assert_array_equal(dbscan(X * scale + shift, 0.5 * scale)[1], peer.dbscan(X, 0.5)[1])


@pytest.mark.parametrize("d", [2, 24])
def test_threads_join_the_same_clusters(d):
    X = sample("blobs", 6000, d)
    eps = 0.15 if d == 2 else 4.6
    expected = peer.dbscan(X, eps)[1]
    assert expected.max() > 10
    for count in [1, 5]:
        with threads(count):
            assert_array_equal(dbscan(X, eps)[1], expected)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("metric", ["sqeuclidean", "cityblock"])
def test_the_gaps_between_cells_are_lower_bounds(kind, metric):
    X = sample(kind, 500, 6)
    bound = bind(metric, {}, X)
    order, starts, gaps = cells.make_cells(PointTile(bound.formula, *[bound.rows(X, "X")] * 2))
    D = cdist(X[order], X[order], metric)
    least = np.minimum.reduceat(np.minimum.reduceat(D, starts[:-1], axis=0), starts[:-1], axis=1)
    assert (gaps <= least).all()
    assert np.median(gaps) > 0.05 * np.median(least)


@pytest.mark.parametrize("d", [2, 40])
def test_memory_is_linear_whatever_eps_is(d):
    X = sample("normal", 8000, d)
    tracemalloc.start()
    with threads(2):
        labels = dbscan(X, 100.0)[1]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert not labels.any()
    assert peak < 3 * X.nbytes + 4e6


def test_the_places_by_haversine(data):
    places = pd.read_csv(data("cities/world_cities.csv.gz"), usecols=["latitude", "longitude"])
    X, eps = np.radians(places), 20 / 6371
    model = DBSCAN(eps, min_samples=10, metric="haversine").fit(X)
    latitude, longitude = X.to_numpy().T
    unit = np.column_stack(
        [np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)]
    )
    assert_array_equal(model.labels_, peer.dbscan(unit, 2 * np.sin(eps / 2), min_samples=10)[1])
    assert_array_equal(model.components_, X.iloc[model.core_sample_indices_])


@pytest.mark.any_isa
@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (np.eye(3), {"eps": 0}, "eps must be greater than 0"),
        (np.eye(3), {"eps": np.nan}, "eps"),
        (np.eye(3), {"min_samples": 0}, "min_samples"),
        (np.eye(3), {"algorithm": "grid"}, "algorithm"),
        (np.eye(3), {"metric": "precomputed"}, "zero diagonal"),
        (np.eye(3) - 1, {"metric": "precomputed"}, "Negative"),
        (np.eye(3), {"metric": lambda a, b: np.nan}, "NaN for rows 0 and 0"),
        (sparse.csr_array(np.ones((2, 3))), {"metric": "precomputed"}, "square"),
        (sparse.csr_array([[0, np.nan], [1, 0]]), {"metric": "precomputed"}, "NaN.*row 0, column 1"),
        (sparse.csr_array([[0, 1], [-1, 0]]), {"metric": "precomputed"}, "Negative.*row 1, column 0"),
        ([[48.9, 2.4]], {"metric": "haversine"}, "radians"),
    ],
)
def test_bad_input(X, options, message):
    with pytest.raises(ValueError, match=message):
        DBSCAN(**options).fit(X)
