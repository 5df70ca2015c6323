"""`choose_k` warns of data that has no clusters, and of no other. An unexpected warning fails a test."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from sklearn.exceptions import ConvergenceWarning

from fastml._core.data.sparse import as_csr
from fastml.cluster import choose_k
from fastml.cluster._structure import shows_structure

pytestmark = pytest.mark.any_isa

SIPU = ["a1", "a2", "a3", "aggregation", "birch1", "birch2", "d31", "s1", "s2", "s3", "s4", "spiral", "unbalance"]
UCI = ["ecoli", "statlog", "wdbc", "wine", "yeast"]
CLOUDS = {
    "normal": lambda rng, n, d: rng.normal(size=(n, d)),
    "correlated": lambda rng, n, d: rng.normal(size=(n, d)) @ rng.normal(size=(d, d)),
    "box": lambda rng, n, d: rng.random((n, d)) * np.arange(1, d + 1),
}


def warns():
    return pytest.warns(ConvergenceWarning, match="No count in ks shows real structure")


@pytest.mark.parametrize("name", [*(f"sipu_{name}" for name in [*SIPU, "worms_2"]), *(f"uci_{name}" for name in UCI)])
def test_no_false_alarm_on_the_benchmarks(name, data):
    benchmark = np.load(data(f"clustering/{name}.npz"))
    X, y = benchmark["X"], benchmark["labels"]
    varying = X[:, X.std(axis=0) > 0]
    for points in (X, varying / varying.std(axis=0)):
        assert shows_structure(points, y, [len(np.unique(y)), *range(2, 11)], by_direction=False)


@pytest.mark.parametrize("kind", CLOUDS)
def test_a_cloud_seldom_passes(kind, rng):
    shapes = [(100, 1), (100, 2), (400, 2), (200, 5), (30, 60)] * 4
    passes = [shows_structure(CLOUDS[kind](rng, n, d), np.zeros(n), range(2, 6), False) for n, d in shapes]
    assert np.mean(passes) <= 0.1


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("shape", [(300, 4), (40, 80)])
@pytest.mark.parametrize("hold", [np.asarray, np.float32, scipy.sparse.csr_array, lambda X: X * 1e-150])
def test_choose_k_warns_of_one_cloud_and_not_of_two(hold, shape, metric, rng):
    X = rng.normal(size=shape) + 10
    with warns():
        assert choose_k(hold(X), range(1, 4), metric=metric, random_state=0).k in (2, 3)
    X[::2, ::2] += 6
    assert choose_k(hold(X), range(1, 4), metric=metric, random_state=0).k == 2


def test_a_shift_and_idle_columns_change_nothing(rng):
    X = rng.normal(size=(300, 2))
    X = np.column_stack([X, X[:, 0], np.ones(300)]) + 1.7e9
    with warns():
        choose_k(X, [2, 3], random_state=0)
    X[::2, 1] += 6
    assert choose_k(X, [2, 3], random_state=0).k == 2


def test_a_rare_cluster_is_structure(rng):
    X = rng.normal(size=(30_000, 2))
    X[:3] += 1000
    assert shows_structure(X, np.arange(30_000) < 3, [2], by_direction=False)


def test_repeated_rows_are_structure():
    assert choose_k(np.eye(3).repeat(20, axis=0), [2, 3], random_state=0).k == 3


def test_empty_columns_take_no_memory(rng):
    labels = np.arange(200) % 2
    narrow = scipy.sparse.csr_array(rng.normal(size=(200, 80)) + 3 * labels[:, None])
    hashed = as_csr(scipy.sparse.csr_array((narrow.data, narrow.indices * 3000, narrow.indptr), (200, 2**18)), "X")
    tracemalloc.start()
    try:
        assert shows_structure(hashed, labels, [2], by_direction=False)
        assert tracemalloc.get_traced_memory()[1] < 20e6  # 50 components of every column take 105 MB
    finally:
        tracemalloc.stop()
