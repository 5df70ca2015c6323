"""Ctrl-C is answered within 0.2 s. The delay is counted in the caller's CPU time, which no other load can lengthen."""

import contextlib
import signal
import time

import numpy as np
import pytest
from entry_points import ENTRIES
from latency import PROMISED, assert_prompt
from numpy.testing import assert_array_equal
from samples import sample

import fastml
from fastml import knapsack
from fastml._core.runtime import limits
from fastml.cluster import DBSCAN, HDBSCAN, KMeans
from fastml.distance import cdist, pdist
from fastml.hierarchy import linkage
from fastml.linear_model import GradientDescentRegressor
from fastml.metrics import silhouette_score
from fastml.neighbors import NearestNeighbors
from fastml.neural_network import MLPRegressor
from fastml.recommend import ImplicitALS
from fastml.svm import SVC
from fastml.tree import DecisionTreeClassifier, DecisionTreeRegressor

pytestmark = [
    pytest.mark.any_isa,
    pytest.mark.filterwarnings("ignore::fastml._core.estimator.ConvergenceWarning"),
]


@pytest.fixture(scope="module")
def X():
    return sample("normal", 100_000, 40)


def test_a_deaf_loop_is_caught():
    with pytest.raises(AssertionError):
        assert_prompt(lambda: deafly(1.1 * PROMISED))


def deafly(seconds):
    previous = signal.signal(signal.SIGALRM, signal.SIG_IGN)
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass
    signal.signal(signal.SIGALRM, previous)


@pytest.mark.parametrize("name", ENTRIES)
def test_every_entry_point_listens(name, X, monkeypatch):
    """On ever more rows, until it runs long or would need much memory."""
    monkeypatch.setattr(limits, "memory_size", lambda: 3e8)
    with fastml.threads(1), contextlib.suppress(limits.TooLargeError):
        for n in (3000, 20_000, 100_000):
            if assert_prompt(lambda n=n: ENTRIES[name].call(X[:n])):
                break


def counting(X, modulus):
    return np.arange(len(X)) % modulus


LONG_CALLS = {
    "cdist": lambda X: cdist(X[:5000], X[:8000], "minkowski", p=1.5),
    "neighbours": lambda X: NearestNeighbors().fit(X).kneighbors(X),
    "sorted radius": lambda X: NearestNeighbors(radius=99).fit(X[:, :2]).radius_neighbors(X[:150, :2], None, 1, True),
    "single": lambda X: linkage(X),
    "centroid": lambda X: linkage(X, "centroid"),
    "median_pairwise": lambda X: linkage(X[:6000], "median_pairwise"),
    "condensed ward": lambda X: linkage(pdist(X[:10_000, :2]), "ward"),
    "DBSCAN": lambda X: DBSCAN(5).fit(X),
    "DBSCAN by tree": lambda X: DBSCAN(2, min_samples=90_000).fit(X[:, :4]),
    "HDBSCAN": lambda X: HDBSCAN().fit(X),
    "HDBSCAN by tree": lambda X: HDBSCAN(3000).fit(X[:, :4]),
    "k-means": lambda X: KMeans(3000).fit(X),
    "network": lambda X: MLPRegressor(tol=0).fit(X, X[:, 0]),
    "one batch": lambda X: MLPRegressor(hidden_layer_sizes=(500, 500), batch_size=40_000).fit(X, X[:, 0]),
    "ALS": lambda X: ImplicitALS(max_iter=1000).fit(*abs(X[:, :2].T * 1000).astype(int)),
    "gradient descent": lambda X: GradientDescentRegressor(max_iter=10**6, tol=0, batch_size=8).fit(X, X[:, 0] ** 2),
    "tree": lambda X: DecisionTreeRegressor().fit(np.arange(len(X))[:, None], counting(X, 2)),
    "many classes": lambda X: DecisionTreeClassifier(criterion="entropy").fit(X[:30_000], counting(X[:30_000], 1000)),
    "SVC": lambda X: SVC().fit(X, counting(X, 2)),
    "knapsack": lambda X: knapsack.solve(abs(X[:40, 0]), abs(X[:40, 1]), 15, method="brute_force"),
    "silhouette": lambda X: silhouette_score(X, counting(X, 2)),
}


@pytest.mark.parametrize("name", LONG_CALLS)
@pytest.mark.parametrize("count", [1, 2])
def test_ctrl_c_stops_a_long_call(name, count, X):
    with fastml.threads(count):
        assert assert_prompt(lambda: LONG_CALLS[name](X))
    assert_array_equal(cdist(X[:900], X[:900]).diagonal(), 0)  # the pool still works
