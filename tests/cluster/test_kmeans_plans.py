"""Every plan for the assignment step gives the labels of a full scan."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import KINDS, sample
from scipy import sparse

from fastml import threads
from fastml.cluster import KMeans, _dataset, kmeans_plusplus
from fastml.cluster._plan import ALWAYS, BOXES, FULL_SCAN, AssignmentPlan, plan_assignment
from fastml.distance import cdist
from fastml.metrics import _clustering, silhouette_samples

pytestmark = pytest.mark.filterwarnings("ignore:Number of distinct")

PLANS = {
    "hamerly": AssignmentPlan(ALWAYS),
    "bounds from the second round": AssignmentPlan(2.0),
    "bounds once few move": AssignmentPlan(0.1),
    "stored codes": AssignmentPlan(ALWAYS, "stored"),
    "fresh codes": AssignmentPlan(ALWAYS, "fresh"),
    "groups": AssignmentPlan(ALWAYS, group_size=16),
    "groups of stored codes": AssignmentPlan(ALWAYS, "stored", 16),
    "larger groups of fresh codes": AssignmentPlan(ALWAYS, "fresh", 48),
}


def fit_by(plan, X, start, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_dataset, "plan_assignment", lambda *_, **__: plan)
        return KMeans(len(start), init=start, max_iter=10, tol=0, **options).fit(X)


def assert_same_fit(model, expected):
    assert_array_equal(model.labels_, expected.labels_)
    assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
    assert (model.inertia_, model.n_iter_) == (expected.inertia_, expected.n_iter_)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("d", "k", "dtype"), [(2, 9, "f8"), (13, 70, "f4"), (40, 17, "f8")])
def test_every_plan_gives_the_same_fit(kind, d, k, dtype):
    X = sample(kind, 2501, d).astype(dtype)
    start = X[:k].astype(float)
    start[1] = start[0]  # a tie for every point, and an empty cluster
    start[2] = 3.0 * np.abs(X).max()  # outside the codes' ball
    expected = fit_by(FULL_SCAN, X, start)
    assert_array_equal(expected.labels_, cdist(X, expected.cluster_centers_, "sqeuclidean").argmin(axis=1))
    for plan in PLANS.values():
        with threads(3):
            assert_same_fit(fit_by(plan, X, start), expected)


@pytest.mark.parametrize("name", PLANS)
def test_every_plan_takes_a_start_too_far_to_square(name):
    X = sample("blobs", 1500, 30)
    start = X[:50].copy()
    start[0] = 1e200
    assert_same_fit(fit_by(PLANS[name], X, start), fit_by(FULL_SCAN, X, start))


@pytest.mark.parametrize("X", [np.ones((9, 2), np.float32), np.full((9, 2), 1e-200)])
def test_a_start_that_would_become_infinite_is_refused(X):
    with pytest.raises(ValueError, match=r"init holds 1e\+200"):
        KMeans(2, init=[[0, 0], [1e200, 0]]).fit(X)


def test_a_metric_can_be_a_numpy_string():
    assert KMeans(2, metric=np.str_("cosine"), random_state=0).fit(np.eye(2)).inertia_ == 0


@pytest.mark.parametrize("name", PLANS)
def test_every_plan_on_the_sphere(name):
    X = sample("blobs", 1500, 30)
    assert_same_fit(fit_by(PLANS[name], X, X[:25], metric="cosine"), fit_by(FULL_SCAN, X, X[:25], metric="cosine"))


@pytest.mark.parametrize("name", ["hamerly", "bounds from the second round", "bounds once few move"])
def test_bounds_on_sparse_points(name, rng):
    X = sample("blobs", 1500, 30) * (rng.random((1500, 30)) < 0.4)
    assert_same_fit(fit_by(PLANS[name], sparse.csr_array(X), X[:25]), fit_by(FULL_SCAN, sparse.csr_array(X), X[:25]))


@pytest.mark.parametrize("radius", [1e-30, 0.5, 1, 1e3, 1e30])
def test_any_ball_gives_the_same_fit(radius, monkeypatch, rng):
    """Points on the ball's surface, opposite each other, have the greatest keys. A huge ball leaves all in doubt."""
    X = rng.normal(size=(1200, 9))
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    X[600:] = -X[:600]
    X[-1] = 1e50
    expected = fit_by(FULL_SCAN, X, X[:40])
    monkeypatch.setattr(_dataset.Dataset, "_ball", (np.zeros(9), radius))
    for name in ("stored codes", "groups of stored codes"):
        assert_same_fit(fit_by(PLANS[name], X, X[:40]), expected)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("rank", "metric"), [(3, "euclidean"), (3, "cosine"), (70, "euclidean")])
def test_sketches_give_the_same_fit(kind, rank, metric, monkeypatch):
    """At a low rank the bounds are as tight as their rounding allows."""
    X = (1.0 + sample(kind, 1300, rank)) @ sample("normal", rank, 81, seed=1)
    start = X[:50].copy()
    start[1] = start[0]
    start[2] = 3.0 * np.abs(X).max()
    monkeypatch.setattr(_dataset, "_LEAST_SHARE_ON_AXES", 0)
    plan = AssignmentPlan(ALWAYS, "stored", 16, sketches=True)
    with threads(3):
        assert_same_fit(fit_by(plan, X, start, metric=metric), fit_by(FULL_SCAN, X, start, metric=metric))


def test_sketches_are_made_only_if_few_axes_hold_the_variance():
    flat = sample("normal", 1000, 400)
    assert _dataset.Dataset(flat, None, "euclidean")._sketches is None
    assert _dataset.Dataset(flat * 0.97 ** np.arange(400), None, "euclidean")._sketches is not None


def test_codes_predict_rows_of_any_size():
    X = sample("blobs", 8000, 24)
    model = KMeans(30, random_state=0, max_iter=3).fit(X)
    X[::97] *= np.geomspace(1e-100, 1e100, len(X[::97]))[:, None]
    assert plan_assignment(8000, 24, 30, itemsize=8, dense=True, iterated=False).codes
    assert_array_equal(model.predict(X), cdist(X, model.cluster_centers_, "sqeuclidean").argmin(axis=1))


@pytest.mark.parametrize("weighted", [False, True])
def test_sums_in_segments_ignore_the_threads(weighted, rng):
    X, weights = sample("shifted", 20_001, 5), rng.random(20_001) if weighted else None
    fits = []
    for count in (1, 3, 7):
        with threads(count):
            fits.append(KMeans(4, init=X[:4], tol=0, max_iter=299).fit(X, sample_weight=weights))
        assert_same_fit(fits[-1], fits[0])
    for cluster, centre in enumerate(fits[0].cluster_centers_):
        members = fits[0].labels_ == cluster
        mean = np.average(X[members] - 1e9, axis=0, weights=weights[members] if weighted else None)
        assert_allclose(centre - 1e9, mean, atol=2e-7)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("d", "k", "dtype"), [(1, 5, "f8"), (2, 30, "f8"), (3, 70, "f4")])
def test_boxes_give_the_same_fit(kind, d, k, dtype):
    X = sample(kind, 9001, d).astype(dtype)
    start = X[:k].astype(float)
    start[1] = start[0]
    start[2] = 3.0 * np.abs(X).max()
    with threads(3):
        assert_same_fit(fit_by(BOXES, X, start), fit_by(FULL_SCAN, X, start))


@pytest.mark.parametrize("n", [3, 65, 3000])
@pytest.mark.parametrize("dtype", ["u1", "i8"])
def test_boxes_of_few_integers(n, dtype):
    X = sample("bytes", n, 3).astype(dtype)
    assert_same_fit(fit_by(BOXES, X, X[:20]), fit_by(FULL_SCAN, X, X[:20]))


def test_boxes_refuse_what_they_cannot_bound():
    X = sample("normal", 100, 4)
    with pytest.raises(ValueError, match="up to 3 features"):
        fit_by(BOXES, X, X[:3])


def seeds_by(codes, X, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_dataset, "choose_codes", lambda *sizes: codes)
        return kmeans_plusplus(X, 30, random_state=0, **options)[1]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n_local_trials", [None, 1, 35])
def test_seeds_are_the_same_with_and_without_codes(kind, n_local_trials, rng):
    X = sample(kind, 2501, 12)
    for weights in (None, rng.random(2501), np.geomspace(1e-80, 1e80, 2501)):
        options = {"sample_weight": weights, "n_local_trials": n_local_trials}
        expected = seeds_by(None, X, **options)
        for codes in ("stored", "fresh"):
            assert_array_equal(seeds_by(codes, X, **options), expected)


def test_seeds_of_long_integers_are_the_same_with_and_without_codes(rng):
    X = rng.integers(-2000, 2000, (2501, 12)) + 2**60
    assert_array_equal(seeds_by("stored", X), seeds_by(None, X))


@pytest.mark.parametrize("radius", [1e-30, 1e-9, 2, 1e4, 1e30])
def test_any_ball_gives_the_same_seeds(radius, monkeypatch):
    X = sample("normal", 1500, 9)
    X[7] = 1e25
    monkeypatch.setattr(_dataset.Dataset, "_ball", (np.zeros(9), radius))
    assert_array_equal(seeds_by("stored", X), seeds_by(None, X))


@pytest.mark.parametrize("init", ["k-means++", "random", lambda X, k, random_state: random_state.permutation(X)[:k]])
def test_starts_side_by_side_give_the_same_fit(init, monkeypatch):
    X, fits = sample("blobs", 3000, 20), []
    for apart in (False, True):
        monkeypatch.setattr(_dataset, "starts_side_by_side", lambda *_, apart=apart: apart)
        with threads(2):
            fits.append(KMeans(20, init=init, n_init=11, random_state=0).fit(X))
    assert_same_fit(*fits)


def test_silhouettes_are_the_same_stored_or_not(monkeypatch):
    X, labels = sample("blobs", 700, 5), np.arange(700) % 9
    monkeypatch.setattr(_clustering, "_storing_pays", lambda *_: False)
    expected = silhouette_samples(X, labels)
    monkeypatch.setattr(_clustering, "_storing_pays", lambda *_: True)
    assert_allclose(silhouette_samples(X, labels), expected, atol=1e-14)


def test_the_plans_for_typical_sizes():
    def plan(n, d, k, dense=True, iterated=True, itemsize=4):
        return plan_assignment(n, d, k, itemsize=itemsize, dense=dense, iterated=iterated)

    assert plan(150, 4, 3) == FULL_SCAN
    assert plan(10**6, 32, 10, iterated=False) == FULL_SCAN
    assert plan(10**6, 32, 100, iterated=False) == AssignmentPlan(ALWAYS, "fresh")
    assert plan(10**6, 2, 100) == BOXES
    assert 0 < plan(10**4, 2, 100).bounds_below < 1
    assert plan(200_000, 128, 1000) == AssignmentPlan(ALWAYS, "stored", 32)
    assert plan(60_000, 784, 256) == AssignmentPlan(ALWAYS, "stored", 16, sketches=True)
    assert plan(60_000, 784, 256, itemsize=1) == AssignmentPlan(ALWAYS, "fresh", 16)  # codes would outweigh the data
    assert plan(10**6, 4, 1000, itemsize=1) == AssignmentPlan(ALWAYS, group_size=336)  # no more groups fit in memory
    assert plan(200_000, 128, 1000, dense=False).group_size is None
