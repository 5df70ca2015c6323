"""Dask's estimators take what their single-machine twins take, and mean the same by it."""

import inspect
import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import sample

from fastml import cluster, decomposition, distributed, linear_model, neighbors
from fastml._kernels.base import pool
from fastml.preprocessing import TableEncoder

pytestmark = pytest.mark.any_isa

TWINS = [
    cluster.KMeans,
    decomposition.PCA,
    linear_model.LinearRegression,
    linear_model.LogisticRegression,
    neighbors.KNeighborsClassifier,
    neighbors.NearestNeighbors,
]
X = sample("normal", 300, 4)
Y = np.arange(300) % 3
WEIGHTS = np.where(np.arange(300) < 100, 0, np.arange(300) % 4)  # a whole block has none
GRID = np.array([[i, j] for i in range(3) for j in range(3)]).repeat(30, axis=0) * 30 + sample("normal", 270, 2)


@pytest.fixture(autouse=True)
def _on_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def lazy(array):
    return da.from_array(array, chunks=(100, -1)[: array.ndim])


@pytest.mark.parametrize("twin", TWINS)
def test_the_same_parameters(twin):
    ours, theirs = getattr(distributed, twin.__name__), twin().get_params()
    assert {name for name, value in theirs.items() if ours().get_params()[name] != value} <= {"init"}
    ours(**theirs).fit(lazy(GRID), Y[:270])
    for name in (
        "fit",
        "fit_predict",
        "fit_transform",
        "predict",
        "score",
        "kneighbors",
        "radius_neighbors",
        "summary",
    ):
        if hasattr(twin, name):
            first, second = (list(inspect.signature(getattr(kind, name)).parameters) for kind in (ours, twin))
            assert first == second


@pytest.mark.parametrize("kind", [distributed.KMeans, cluster.KMeans, cluster.MiniBatchKMeans])
def test_weights_by_position(kind):
    model = kind(3, init=X[-3:], random_state=0)
    expected, unweighted = model.fit(X, sample_weight=WEIGHTS).transform(X), model.fit(X).transform(X)
    assert not np.allclose(expected, unweighted)
    assert_array_equal(model.fit_predict(X, None, WEIGHTS), expected.argmin(axis=1))
    assert_allclose(model.fit_transform(X, None, WEIGHTS), expected)


def test_the_best_start_is_kept():
    starts = iter([GRID[:9], GRID[::30], GRID[:9]])

    def init(points, k, random_state):
        assert (points.shape, k) == (GRID.shape, 9)
        return next(starts)

    best = distributed.KMeans(9, init=init, n_init=3, max_iter=3).fit(lazy(GRID))
    assert best.inertia_ == pytest.approx(cluster.KMeans(9, init=GRID[::30]).fit(GRID).inertia_)
    assert next(starts, None) is None


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_refining_mends_a_poor_start(metric):
    points = np.column_stack([GRID, np.full(270, 100)])
    poor, mended = (
        distributed.KMeans(9, init=points[:9], metric=metric, refine=refine, random_state=0).fit(lazy(points))
        for refine in (False, True)
    )
    best = cluster.KMeans(9, init=points[::30], metric=metric).fit(points).inertia_
    assert poor.inertia_ > 2 * best
    assert mended.inertia_ == pytest.approx(best)


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("tol", [0, 0.01])
def test_spherical_k_means(weights, tol):
    points = X * 10.0 ** (100 * Y[:, None] - 100)
    ours = distributed.KMeans(4, init=X[-4:], metric="cosine", tol=tol).fit(lazy(points), None, weights)
    single = cluster.KMeans(4, init=X[-4:], metric="cosine", tol=tol).fit(points, None, weights)
    assert_allclose(ours.cluster_centers_, single.cluster_centers_, atol=1e-12)
    assert_array_equal(ours.labels_, single.labels_)
    assert ours.n_iter_ == single.n_iter_
    assert ours.inertia_ == pytest.approx(single.inertia_)
    assert ours.score(lazy(points)) == pytest.approx(single.score(points))
    assert_allclose(pickle.loads(pickle.dumps(ours)).transform(lazy(points)), single.transform(points), atol=1e-12)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (distributed.KMeans(n_init=0), "n_init"),
        (distributed.KMeans(algorithm="quick"), "algorithm"),
        (distributed.KMeans(metric="cityblock"), "metric"),
        (distributed.KMeans(metric="cosine"), "row 5 .* all zeros.* from row 100"),
        (distributed.NearestNeighbors(algorithm="quick"), "algorithm"),
        (distributed.NearestNeighbors(metric="precomputed"), "use fastml.neighbors"),
        (distributed.NearestNeighbors(n_jobs=0), "n_jobs"),
    ],
)
def test_bad_parameters(model, cause):
    with pytest.raises(ValueError, match=cause):
        model.fit(lazy(X * (np.arange(300) != 105)[:, None]))


@pytest.mark.parametrize("sort_results", [False, True])
@pytest.mark.parametrize(
    ("options", "radius"), [({"radius": 0}, None), ({"p": 1}, np.arange(300) % 3), ({"metric": "inner_product"}, -4)]
)
def test_neighbours_within_a_radius(options, radius, sort_results):
    points = X.round()  # so that there are duplicates and ties
    ours = distributed.NearestNeighbors(**options).fit(da.from_array(points, chunks=((1, 0, 199, 100), 4)))
    single = neighbors.NearestNeighbors(**options).fit(points)
    for queries, asked in ((None, None), (points[::-1], points[::-1]), (points[::-1], lazy(points[::-1]))):
        found = dask.compute(*ours.radius_neighbors(asked, radius, sort_results=sort_results))
        expected = single.radius_neighbors(queries, radius, sort_results=sort_results)
        assert [list(map(list, part)) for part in found] == [list(map(list, part)) for part in expected]
    assert ours.radius_neighbors(points[:1], 1, return_distance=False).shape == (1,)
    with pytest.raises(ValueError, match="radius"):
        ours.radius_neighbors(points, [1, 2])


@pytest.mark.parametrize(("n_jobs", "expected"), [(None, 1), (3, 3)])
def test_n_jobs_is_the_threads_of_a_task(n_jobs, expected):
    counts = set()

    def metric(a, b):
        counts.add(pool.thread_limit.get())
        return 1.0

    model = distributed.NearestNeighbors(metric=metric, n_jobs=n_jobs).fit(lazy(X))
    model.kneighbors(X[:1])
    model.radius_neighbors(X[:1])
    assert counts == {expected}
    for kind in (distributed.LinearRegression, distributed.LogisticRegression):
        with pytest.raises(ValueError, match="n_jobs"):
            kind(n_jobs=0).fit(lazy(X), Y)


@pytest.mark.parametrize("verbose", [False, True])
def test_a_search_shows_its_progress(verbose, capsys):
    model = distributed.KNeighborsClassifier(verbose=verbose).fit(lazy(X), Y)
    for search in (model.kneighbors, model.predict, model.predict_proba, lambda X: model.score(lazy(X), Y)):
        search(X)
        assert ("neighbours: 100%" in capsys.readouterr().err) == verbose


@pytest.mark.parametrize("votes", ["uniform", "distance"])
def test_weighted_neighbours(votes):
    y = np.where(WEIGHTS, Y, 9)
    ours = distributed.KNeighborsClassifier(weights=votes).fit(lazy(X), y, lazy(WEIGHTS))
    single = neighbors.KNeighborsClassifier(weights=votes).fit(X, y, WEIGHTS)
    assert_array_equal(ours.classes_, single.classes_)
    assert_allclose(pickle.loads(pickle.dumps(ours)).predict_proba(X + 0.1), single.predict_proba(X + 0.1))
    assert_array_equal(ours.predict(X + 0.1), single.predict(X + 0.1))
    assert_array_equal(dask.compute(*ours.kneighbors()), single.kneighbors())
    with pytest.raises(ValueError, match="n_samples_fit = 150"):
        ours.kneighbors(X, 151)


@pytest.mark.parametrize(
    "model", [distributed.KMeans(2, n_init=1), distributed.NearestNeighbors(), distributed.KNeighborsClassifier()]
)
def test_format_3_gains_the_parameters(model):
    new = {"n_init", "copy_x", "refine", "algorithm", "radius", "leaf_size", "n_jobs", "_weights", "_n_present"}
    new |= {"metric", "_metric"} if hasattr(model, "init") else {"verbose"}
    state = {name: value for name, value in model.fit(lazy(X), Y).__getstate__().items() if name not in new}
    loaded = type(model).__new__(type(model))
    loaded.__setstate__(state | {"_format": 3})
    assert loaded.get_params() == model.get_params()
    method = "predict" if hasattr(model, "predict") else "kneighbors"
    assert_array_equal(getattr(loaded, method)(X), getattr(model, method)(X))


def test_a_dask_frame_with_text_gets_a_remedy_that_works():
    table = pd.DataFrame({"x": X[:, 0], "smoker": np.where(Y, "yes", "no"), "city": np.array(list("abc"))[Y]})
    frame, encoder = dd.from_pandas(table, npartitions=3), TableEncoder().fit(table[:20])
    with pytest.raises(ValueError, match=r"Column 'smoker' of X .*TableEncoder.*map_partitions"):
        distributed.PCA().fit(frame)
    with pytest.raises(TypeError, match=r"X\.compute\(\), or use fastml\.distributed"):
        decomposition.PCA().fit(frame)
    encoded = frame.map_partitions(encoder.transform, meta=encoder.transform(frame.head()))
    assert_allclose(distributed.PCA().fit(encoded).mean_, encoder.transform(table).mean(axis=0))


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_neighbours_by_inner_product(dtype):
    points = X.astype(dtype)
    ours, single = (home.NearestNeighbors(metric="inner_product") for home in (distributed, neighbors))
    assert_array_equal(ours.fit(lazy(points)).kneighbors(points[:9]), single.fit(points).kneighbors(points[:9]))
    with pytest.raises(ValueError, match="distance"):
        distributed.KNeighborsClassifier(weights="distance", metric="inner_product").fit(lazy(points), Y)
