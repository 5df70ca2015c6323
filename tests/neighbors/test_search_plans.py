import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import sample
from scipy.cluster import hierarchy as peer

from fastml import threads
from fastml._core.geometry import index
from fastml._core.geometry.index import Index, finder_among, strategy_of
from fastml._core.geometry.metric import bind
from fastml._core.geometry.plans import plan_tree
from fastml._kernels.arrays.rows import Rows
from fastml._kernels.distance.tile import PointTile
from fastml._kernels.neighbors.kdtree import KdTree
from fastml._kernels.neighbors.kdtree_query import KdTreeSearch
from fastml._kernels.neighbors.pair_rule import BarredPairs, OtherGroups, WardRule
from fastml.distance import cdist
from fastml.hierarchy import linkage

STRATEGIES = ["tree", "integer tile", "prefilter", "float tile"]


def rows_of(points, metric="euclidean"):
    bound = bind(metric, {}, points)
    return bound.formula, bound.rows(points, "X")


def assert_nearest(found, D):
    indices = D.argsort(axis=1, kind="stable")[:, : found[1].shape[1]]
    assert_array_equal(found[1], indices)
    assert_allclose(found[0], np.take_along_axis(D, indices, axis=1), rtol=1e-14)


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("metric", ["euclidean", "cityblock"])
@pytest.mark.parametrize("k", [1, 7, 40])
def test_every_forced_plan_gives_the_same_answer(strategy, metric, k, monkeypatch, rng):
    monkeypatch.setattr(index, "plan_search", lambda *_: [strategy])
    points = rng.integers(20, size=(700, 5))
    formula, rows = rows_of(points, metric)
    search = Index(formula, rows).finder(rows, k)
    assert strategy_of(search) == strategy
    assert_nearest(search.nearest(k), cdist(points, points, metric))


@pytest.mark.parametrize(
    ("kind", "n", "d", "n_queries", "strategy"),
    [
        ("normal", 5000, 3, 10, "float tile"),
        ("normal", 5000, 3, 300, "tree"),
        ("normal", 5000, 24, 300, "prefilter"),
        ("normal", 300, 24, 300, "float tile"),
        ("bytes", 5000, 64, 300, "integer tile"),
    ],
)
def test_the_strategy_suits_the_data(kind, n, d, n_queries, strategy):
    formula, rows = rows_of(sample(kind, n, d))
    assert strategy_of(Index(formula, rows).finder(rows.take(np.arange(n_queries)), 5)) == strategy


def test_a_trial_finds_the_low_dimension_among_many_features(rng):
    formula, rows = rows_of(rng.random((8000, 2)) @ rng.normal(size=(2, 24)))
    assert plan_tree(rows.n, rows.d) == ["tree on trial"]
    assert strategy_of(Index(formula, rows).finder(rows, 5)) == "tree"


def test_small_calls_add_up_to_a_tree():
    formula, rows = rows_of(sample("normal", 5000, 2))
    points, query = Index(formula, rows), rows.take(np.arange(1))
    assert [strategy_of(points.finder(query, 1)) for _ in range(8)] == ["float tile"] * 7 + ["tree"]


@pytest.mark.parametrize("strategy", ["prefilter", "float tile"])
@pytest.mark.parametrize("method", ["single", "ward", "centroid"])
def test_every_forced_plan_gives_the_same_linkage(strategy, method, monkeypatch):
    moves = []
    monkeypatch.setattr(index, "plan_tree", lambda *_: [])
    monkeypatch.setattr(index, "plan_among", lambda _, moving: moves.append(moving) or [strategy])
    X = sample("normal", 1500, 4)
    assert_allclose(linkage(X, method), peer.linkage(X, method))
    assert set(moves) == {method != "single"}


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("rule", [OtherGroups, WardRule])
def test_new_tags_leave_out_only_the_point_itself(strategy, rule, monkeypatch, rng):
    monkeypatch.setattr(index, "plan_among", lambda *_: [strategy])
    formula, rows = rows_of(rng.integers(200, size=(333, 3)), "sqeuclidean")
    search, rows, _ = finder_among(formula, rows, strategy == "tree")
    assert strategy_of(search) == strategy
    D = cdist(rows.array, rows.array, "sqeuclidean")
    np.fill_diagonal(D, np.inf)
    distances, indices = search.nearest(3, rule(rows.n))
    assert_array_equal(distances, np.sort(D)[:, :3])
    assert_array_equal(distances, np.take_along_axis(D, indices, axis=1))


@pytest.mark.parametrize("strategy", ["prefilter", "float tile"])
@pytest.mark.parametrize(("n_queries", "share"), [(2, 0.5), (100, 0.5), (100, 0)])
def test_barred_pairs_do_not_count(strategy, n_queries, share, monkeypatch, rng):
    monkeypatch.setattr(index, "plan_search", lambda *_: [strategy])
    points = sample("normal", 9000, 30)
    formula, rows = rows_of(points)
    barred = rng.random((n_queries, len(points))) < share
    rule = BarredPairs(np.append(0, barred.sum(axis=1).cumsum()), barred.nonzero()[1].astype(np.int32))
    with threads(3):
        found = Index(formula, rows).finder(rows.take(np.arange(n_queries)), 4).nearest(4, rule)
    assert_nearest(found, np.where(barred, np.inf, cdist(points[:n_queries], points)))


def test_a_tree_refuses_a_rule_that_it_cannot_apply():
    formula, rows = rows_of(sample("normal", 200, 2))
    for rule in (BarredPairs(np.zeros(201, np.int64), np.zeros(0, np.int32)), OtherGroups(200)):
        with pytest.raises(ValueError, match="does not suit this rule"):
            KdTreeSearch(PointTile(formula, rows, rows), KdTree(rows)).nearest(1, rule)


@pytest.mark.parametrize("kind", ["normal", "grid", "duplicates"])
@pytest.mark.parametrize("n", [16_385, 70_001, 131_073])
def test_threads_share_the_top_of_a_tree_without_changing_it(kind, n):
    points = sample(kind, n, 2) * [5, 1]
    orders = []
    for count in (1, 3):
        with threads(count):
            orders.append(KdTree(Rows(points)).order)
    assert_array_equal(*orders)
    assert_array_equal(np.sort(orders[0]), np.arange(n))
    first, second = np.split(points[orders[0], 0], [1 << (n - 1).bit_length() - 1])
    assert (first > second.min()).sum() <= 3 or (second < first.max()).sum() <= 3
