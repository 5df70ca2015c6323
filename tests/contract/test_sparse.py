"""Sparse input gives what the same matrix gives dense."""

import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from entry_points import ENTRIES
from numpy.testing import assert_allclose, assert_array_equal

from fastml import threads
from fastml.cluster import AgglomerativeClustering, KMeans, MiniBatchKMeans, choose_k
from fastml.distance import cdist
from fastml.metrics import pairwise, pairwise_distances, silhouette_samples
from fastml.neighbors import KNeighborsClassifier, NearestNeighbors

METRICS = ["euclidean", "cityblock", "cosine"]


def words(n, d=400, length=25, seed=0, real=False):
    """Counts of words with Zipf's frequencies."""
    rng = np.random.default_rng(seed)
    drawn = (d ** rng.random(n * length)).astype(int) - 1
    values = rng.normal(size=n * length) if real else np.ones(n * length, int)
    return sp.csr_array((values, (np.arange(n).repeat(length), drawn)), shape=(n, d))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("m", "n"), [(1, 300), (20, 7), (1200, 150)])
def test_distances(metric, m, n):
    X, Y = words(m, real=True), sp.vstack([words(n, seed=1, real=True), words(1, real=True), words(1) * 0])
    expected = pairwise_distances(X.toarray(), Y.toarray(), metric)
    found = pairwise_distances(X, Y, metric)
    assert_allclose(found, expected, rtol=1e-12)
    assert_array_equal(pairwise_distances(X[[m - 1]], Y, metric), found[-1:])
    assert_allclose(pairwise_distances(X.toarray(), Y, metric), expected, rtol=1e-12)
    assert_allclose(pairwise_distances(X, Y.toarray(), metric), expected, rtol=1e-12)
    assert_allclose(pairwise_distances(X, metric=metric), pairwise_distances(X.toarray(), metric=metric), rtol=1e-12)


def test_other_pairwise_functions():
    X, Y = words(50), words(50, seed=1)
    for function in (pairwise.cosine_similarity, pairwise.rbf_kernel, pairwise.paired_distances):
        assert_allclose(function(X, Y), function(X.toarray(), Y.toarray()), atol=1e-14)
    assert pairwise_distances(X.astype(np.float32)).dtype == np.float32


def test_no_cancellation_overflow_or_underflow():
    X = sp.csr_array([[1.7e9, 0, 0], [1.7e9 + 3, 0, 4], [1.7e9, 1e-3, 0]])
    assert_array_equal(pairwise_distances(X)[0], [0, 5, 1e-3])
    assert_array_equal(pairwise_distances(X, metric="l1")[0], [0, 7, 1e-3])
    for unit in (1e200, 1e-200):
        assert pairwise_distances(sp.csr_array([[3 * unit, 0], [0, 4 * unit]]))[0, 1] == pytest.approx(5 * unit, abs=0)


@pytest.mark.parametrize("form", [sp.csc_matrix, sp.coo_array, sp.lil_matrix, sp.csr_matrix])
def test_any_format_with_duplicates_and_stored_zeros(form):
    untidy = sp.csr_matrix(([2.0, 0, 1, 1, 0], [2, 0, 1, 1, 2], [0, 4, 5]), shape=(2, 3))
    X = form(untidy)
    before = pickle.dumps(X)
    assert pairwise_distances(X)[0, 1] == 8**0.5
    assert pairwise_distances(X, metric="cosine")[0, 1] == 1
    assert pickle.dumps(X) == before


@pytest.mark.parametrize("metric", METRICS)
def test_neighbours_and_silhouette(metric):
    X, queries, y = words(2500, real=metric == "cosine"), words(90, seed=1), np.arange(2500) % 4
    ours, expected = (KNeighborsClassifier(metric=metric).fit(points, y) for points in (X, X.toarray()))
    for model in (pickle.loads(pickle.dumps(ours)), expected):
        for asked in (queries, queries.toarray()):
            assert_array_equal(model.kneighbors(asked)[1], expected.kneighbors(queries.toarray())[1])
    assert b"fastml._" not in pickle.dumps(ours)
    assert_allclose(
        silhouette_samples(X, y, metric=metric), silhouette_samples(X.toarray(), y, metric=metric), atol=1e-13
    )


@pytest.mark.parametrize(
    "model",
    [
        KMeans(5),
        KMeans(70, max_iter=5),
        KMeans(6, metric="cosine"),
        KMeans(4, refine=True),
        MiniBatchKMeans(5, max_iter=3),
    ],
    ids=repr,
)
def test_k_means(model):
    X = words(2000, real=True)
    model.set_params(random_state=0)
    centres, labels, inertia = model.fit(X.toarray()).cluster_centers_, model.labels_, model.inertia_
    assert_array_equal(model.fit(X).labels_, labels)
    assert_array_equal(model.predict(X), labels)
    assert_allclose(model.cluster_centers_, centres, atol=1e-12)
    assert_allclose(model.transform(X), model.transform(X.toarray()), atol=1e-12)
    assert model.inertia_ == pytest.approx(inertia)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("m", [3, 1500])
def test_empty_columns_change_no_bit(metric, m):
    X, Y = words(m, 5000, real=True), words(200, 5000, seed=1, real=True)
    for d in (300_000, 2**31 - 1):
        A, B = (sp.csr_array((M.data, M.indices * (d // 5000), M.indptr), (M.shape[0], d)) for M in (X, Y))
        assert_array_equal(pairwise_distances(A, B, metric), pairwise_distances(X, Y, metric))
        assert_array_equal(*(NearestNeighbors(metric=metric).fit(P).kneighbors(Q) for P, Q in ((B, A), (Y, X))))


@pytest.mark.parametrize("odd", [1e-200, 1e200])
def test_an_odd_value_changes_no_other_rows_bits(odd):
    X = sp.vstack([words(100, real=True), words(100, real=True) * 1.01])
    with_odd = sp.vstack([X, words(1) * odd])
    assert_array_equal(pairwise_distances(with_odd)[:-1, :-1], pairwise_distances(X))
    others = with_odd[np.roll(np.arange(201), 100)]
    assert_array_equal(pairwise.paired_distances(with_odd, others), pairwise_distances(with_odd, others).diagonal())


def test_a_threads_memory_does_not_follow_the_columns():
    X = words(1500, 4_000_000)
    tracemalloc.start()
    with threads(64):
        NearestNeighbors().fit(X).kneighbors(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 64 * 6e6


def test_choose_k():
    X = sp.block_diag([words(100, 30, seed=seed) for seed in range(3)])
    assert choose_k(X, [2, 3, 4], metric="cosine", random_state=0).k == 3


@pytest.mark.parametrize("d", [200_000, 2**30, 2**31 - 1])
def test_nothing_is_made_dense(d):
    X = words(2000, d)
    tracemalloc.start()
    with threads(2):
        found = NearestNeighbors(n_neighbors=1).fit(X).kneighbors(X)[1]
        if d < 10**6:
            KMeans(2, max_iter=2).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(found.ravel(), np.arange(2000))
    assert peak < 100e6


@pytest.mark.parametrize(
    "call",
    [
        lambda X: cdist(X, X),
        lambda X: AgglomerativeClustering().fit(X),
        lambda X: pairwise_distances(X, metric="chebyshev"),
        lambda X: pairwise_distances(X, metric="euclidean", w=np.ones(400)),
        lambda X: pairwise_distances(X, metric=lambda u, v: 0),
        lambda X: NearestNeighbors(p=3).fit(X),
        lambda X: NearestNeighbors(metric="correlation").fit(X.toarray()).kneighbors(X),
        lambda X: NearestNeighbors(metric="precomputed").fit(X[:, :10]),
    ],
)
def test_elsewhere_it_is_refused(call):
    with pytest.raises(TypeError, match="sparse"):
        call(words(10))


def test_a_damaged_matrix_is_refused():
    X = words(10)
    X.indices[3] = 10**6
    with pytest.raises(ValueError, match="damaged"):
        pairwise_distances(X)


@pytest.mark.parametrize(("metric", "huge"), [("sqeuclidean", 7e153), ("cityblock", 6e307)])
def test_norms_may_overflow_where_distances_do_not(metric, huge):
    X = sp.csr_array([[huge, huge, 0], [huge, huge, 1]])
    assert_array_equal(pairwise_distances(X, X.copy(), metric), [[0, 1], [1, 0]])


@pytest.mark.parametrize("name", ["NearestNeighbors", "pairwise_distances", "DBSCAN", "TSNE"])
def test_a_metric_for_dense_rows_names_the_remedy(name):
    X, subject = sp.eye(40, format="csr"), ENTRIES[name].subject
    with pytest.raises(TypeError, match=r"got 'chebyshev'\. Choose one of those, or pass X\.toarray\(\)"):
        subject(metric="chebyshev").fit(X) if hasattr(subject, "fit") else subject(X, metric="chebyshev")
