"""scikit-learn's DBSCAN and HDBSCAN under the backend."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import sample
from scipy import sparse
from sklearn import cluster
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score, pairwise_distances
from sklearn.neighbors import radius_neighbors_graph

import fastml.cluster
from fastml import backend

# scikit-learn 1.7 warns of the order in which its own DBSCAN leaves a graph.
pytestmark = [pytest.mark.any_isa, pytest.mark.filterwarnings("ignore:Precomputed sparse input was not sorted")]

X = sample("blobs", 300, 2)
GRAPH = radius_neighbors_graph(X, 30, mode="distance")
FORMS = {
    "array": (X, "euclidean"),
    "float32": (X.astype(np.float32), "manhattan"),
    "frame": (pd.DataFrame(X, columns=["a", "b"]), "chebyshev"),
    "sparse": (sparse.csr_matrix(X), "euclidean"),
    "distances": (pairwise_distances(X), "precomputed"),
    "graph": (GRAPH, "precomputed"),
}


def accelerated(model, data, **arguments):
    backend.report(reset=True)
    with backend.enabled():
        fitted = clone(model).fit(data, **arguments)
    assert f"{type(model).__name__}.fit" in backend.report()
    assert "original" not in backend.report()
    return pickle.loads(pickle.dumps(fitted))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("eps", [0.8, 1e-6])
def test_dbscan_has_the_originals_state(form, eps):
    data, metric = FORMS[form]
    model, weights = cluster.DBSCAN(eps, metric=metric), 1 + np.arange(300) % 2
    found, expected = accelerated(model, data, sample_weight=weights), model.fit(data, sample_weight=weights)
    assert vars(found).keys() == vars(expected).keys()
    assert_array_equal(found.labels_, expected.labels_)
    assert_array_equal(found.core_sample_indices_, expected.core_sample_indices_)
    assert type(found.components_) is type(expected.components_)
    assert found.components_.dtype == expected.components_.dtype
    assert not (found.components_ != expected.components_).sum()


def test_the_function_is_served():
    backend.report(reset=True)
    with backend.enabled():
        labels = cluster.dbscan(X, 0.8)[1]
    assert "DBSCAN.fit" in backend.report()
    assert_array_equal(labels, cluster.dbscan(X, 0.8)[1])


@pytest.mark.parametrize("form", ["array", "frame", "sparse", "distances"])
def test_hdbscan_finds_the_originals_clusters_where_no_edges_tie(form):
    data, metric = FORMS[form]
    model = cluster.HDBSCAN(8, 1, metric=metric, copy=True)
    found, expected = accelerated(model, data), model.fit(data)
    assert adjusted_rand_score(found.labels_, expected.labels_) == 1
    assert_allclose(found.probabilities_, expected.probabilities_)
    assert adjusted_rand_score(found.dbscan_clustering(0.5), expected.dbscan_clustering(0.5)) == 1


@pytest.mark.parametrize(
    ("options", "data"),
    [({"alpha": 2.0}, X), ({"metric": "precomputed"}, GRAPH)],
    ids=["alpha", "graph"],
)
def test_what_the_original_reads_in_its_own_way_is_left_to_it(options, data):
    model = cluster.HDBSCAN(8, 1, copy=True, **options)
    backend.report(reset=True)
    with backend.enabled():
        labels = clone(model).fit_predict(data)
    assert re.search(r"HDBSCAN.fit +original", backend.report())
    assert_array_equal(labels, model.fit_predict(data))


@pytest.mark.parametrize("data", [X, np.insert(X, [5, 90], [[np.nan, 0], [1, np.inf]], axis=0)], ids=["finite", "not"])
def test_a_hierarchy_crosses_both_ways(data):
    ours, theirs = fastml.cluster.HDBSCAN().fit(data), cluster.HDBSCAN(copy=True).fit(data)
    for model, converted in [(ours, backend.to_sklearn(ours)), (theirs, backend.from_sklearn(theirs))]:
        assert_array_equal(converted.labels_, model.labels_)
        assert adjusted_rand_score(converted.dbscan_clustering(0.7), model.dbscan_clustering(0.7)) == 1
