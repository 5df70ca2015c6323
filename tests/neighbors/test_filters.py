import numpy as np
import pytest
from numpy.testing import assert_array_equal
from samples import KINDS, sample

from fastml import threads
from fastml._core.geometry import index, prefilter
from fastml._core.geometry.index import Index, finder_among, strategy_of
from fastml._core.geometry.metric import bind
from fastml._core.geometry.sketch import find_axes
from fastml._core.geometry.tiles import encode
from fastml._kernels.arrays.rows import Rows
from fastml._kernels.distance.pairwise import Layout, store_distances
from fastml._kernels.distance.short_tile import ShortTile
from fastml._kernels.neighbors.pair_rule import OtherGroups, WardRule
from fastml.distance import cdist
from fastml.metrics import pairwise_distances

EVERY_FILTER = ["sketch", "prefilter", "product filter"]


def finder(points, queries, k, metric="euclidean"):
    bound = bind(metric, {}, points, zero_rows=True)
    return Index(bound.formula, bound.rows(points, "X")).finder(bound.rows(queries, "X"), k)


def assert_nearest(search, D, k):
    indices = D.argsort(axis=1, kind="stable")[:, :k]
    assert_array_equal(search.nearest(k), (np.take_along_axis(D, indices, axis=1), indices))


def near_a_surface(n, d, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, 12)) @ np.random.default_rng(99).normal(size=(12, d)) + 0.3 * rng.normal(size=(n, d))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("d", "dtype"), [(1, "f8"), (7, "f4"), (64, "f8"), (401, "f4"), (9001, "f8")])
def test_sixteen_bit_keys_are_close_lower_bounds(kind, d, dtype):
    Y = sample(kind, 40, d).astype(dtype)
    X = np.vstack([sample(kind, 11, d, 1).astype(dtype), Y[:2]])
    keys = np.empty((len(X), len(Y)))
    store_distances(ShortTile(Rows(X), Rows(Y)), keys, Layout.MATRIX)
    D = cdist(X, Y, "sqeuclidean")
    assert (keys <= D).all()
    assert (D - keys)[np.isfinite(keys)].max(initial=0) <= 2e-4 * np.sqrt(d) * D.max()


@pytest.mark.parametrize("scale", [1e-60, 1e-18, 1, 1e17, 1e60])
def test_the_product_filter_takes_rows_of_any_size(scale, monkeypatch):
    monkeypatch.setattr(index, "plan_search", lambda *_: ["product filter"])
    points, queries = sample("heavy", 500, 33) * scale, sample("heavy", 40, 33, 1) * scale
    points[3] = queries[5] = 1e30
    points[9] = queries[6] = 0
    for metric in ("euclidean", "cosine"):
        assert_nearest(finder(points, queries, 4, metric), pairwise_distances(queries, points, metric), 4)


def test_rounding_that_all_goes_one_way_loses_no_neighbour(monkeypatch, rng):
    monkeypatch.setattr(index, "plan_search", lambda *_: ["product filter"])
    points = rng.choice([-1.0, 1.0], (600, 1)) * (1 + 1e-5 * rng.random((600, 250)))
    points[::40] = 0  # the central point
    assert_nearest(finder(points, points[:50], 3), cdist(points[:50], points), 3)


@pytest.mark.parametrize(
    ("kind", "n", "strategy", "n_abandoned"),
    [("heavy", 1500, "product filter", 0), ("heavy", 5000, "prefilter", 1), ("blobs", 5000, "prefilter", None)],
)
def test_heavy_tails_go_to_the_product_filter(kind, n, strategy, n_abandoned):
    points, queries = sample(kind, n, 100).astype("f4"), sample(kind, 200, 100, 1).astype("f4")
    for count in (1, 3):
        with threads(count):
            search = finder(points, queries, 5)
            assert_nearest(search, cdist(queries, points), 5)
        assert strategy_of(search) == strategy
        assert n_abandoned in (None, search.n_abandoned)


@pytest.mark.parametrize("kind", ["floats", "bytes", "outliers", "duplicates", "rank one"])
@pytest.mark.parametrize(("d", "k"), [(259, 1), (520, 6)])
def test_sketches_lose_no_neighbour(kind, d, k, monkeypatch):
    monkeypatch.setattr(index, "plan_search", lambda *_: EVERY_FILTER)
    points, queries = near_a_surface(3000, d), near_a_surface(70, d, 1)
    if kind == "bytes":
        points, queries = ((10 * X + 128).clip(0, 255).astype(np.uint8) for X in (points, queries))
    elif kind == "outliers":
        queries[::3] *= 5
    elif kind == "duplicates":
        points = points[np.arange(3000) % 50]
    elif kind == "rank one":
        points = points[:, :1] * np.ones(d)
    D = cdist(queries, points)
    search = finder(points, queries, k)
    assert strategy_of(search) == "sketch"
    assert_nearest(search, D, k)
    assert kind not in ("floats", "bytes") or search.n_abandoned < 2
    radii = np.sort(D)[:, 10].copy()
    assert_array_equal(finder(points, queries, 1).count_within(radii), (radii[:, None] >= D).sum(axis=1))


@pytest.mark.parametrize("n", [500, 513, 2048, 6100])
@pytest.mark.parametrize("n_queries", [2, 60])
def test_a_sketch_meets_every_column_once(n, n_queries, monkeypatch):
    monkeypatch.setattr(index, "plan_search", lambda *_: EVERY_FILTER)
    points = near_a_surface(n, 256)
    points = points[points[:, 0].argsort()]
    queries = points[:n_queries]
    with threads(3):
        assert_nearest(finder(points, queries, 3), cdist(queries, points), 3)
        assert_array_equal(finder(points, queries, 1).count_within(np.full(n_queries, np.inf)), n)


def test_a_sketch_stretches_no_length_by_more_than_its_gain():
    codes = encode(Rows(near_a_surface(400, 300)), True)
    axes = find_axes(codes, 64)
    whole, sketches = codes.array[:, :300], axes.sketches(codes).array[:, :64]
    lengths, shortened = axes.gain * cdist(whole, whole), cdist(sketches, sketches)
    assert (shortened <= lengths + 8).all()
    assert shortened.mean() > 0.9 * lengths.mean()


@pytest.mark.parametrize("points", [sample("normal", 3000, 300), np.zeros((3000, 300))])
def test_data_with_no_main_axes_are_not_sketched(points):
    assert find_axes(encode(Rows(points), True), 64) is None


def test_sketches_are_planned_for_long_searches_of_wide_rows():
    assert prefilter.sketch_pays(60_000, 784, 5, 10_000)
    assert not prefilter.sketch_pays(60_000, 784, 5, 100)
    assert not prefilter.sketch_pays(600_000, 100, 5, 10_000)


@pytest.mark.parametrize("first", range(3))
@pytest.mark.parametrize("rule", [OtherGroups, WardRule])
def test_every_filter_serves_the_rules_of_linkage(first, rule, monkeypatch):
    monkeypatch.setattr(index, "plan_among", lambda *_: EVERY_FILTER[first:])
    points = near_a_surface(900, 260)
    search = finder_among(bind("sqeuclidean", {}).formula, Rows(points), False)[0]
    assert strategy_of(search) == EVERY_FILTER[first]
    D = cdist(points, points, "sqeuclidean")
    np.fill_diagonal(D, np.inf)
    assert_array_equal(search.nearest(3, rule(900))[0], np.sort(D)[:, :3])
