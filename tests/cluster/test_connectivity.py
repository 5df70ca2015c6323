"""AgglomerativeClustering along a graph, against a plain replay of its merges and against scikit-learn."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import column, sample
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.feature_extraction.image import grid_to_graph
from sklearn.metrics import adjusted_rand_score

from fastml._core.runtime import limits
from fastml.cluster import AgglomerativeClustering
from fastml.hierarchy import linkage
from fastml.neighbors import kneighbors_graph

pytestmark = [pytest.mark.any_isa, pytest.mark.filterwarnings("ignore:.he number of connected components")]
each_method = pytest.mark.parametrize("method", ["ward", "complete", "average", "single"])


def fit(X, graph, method="ward", n_clusters=2, kind=AgglomerativeClustering, **options):
    return kind(n_clusters, connectivity=graph, linkage=method, compute_distances=True, **options).fit(X)


def replay(X, graph, method, Z):
    """Check that each merge is along a shortest edge, so that ties cannot fail it."""
    X, n = X - X[0], len(X)
    lengths = np.full((2 * n, 2 * n), np.nan)
    lengths[:n, :n] = np.where((graph | graph.T) & ~np.eye(n, dtype=bool), cdist(X, X), np.nan)
    members = [[i] for i in range(n)]
    for new, (left, right, height, _) in enumerate(Z, n):
        parts = [int(left), int(right)]
        assert_allclose([lengths[tuple(parts)], np.nanmin(lengths)], height, rtol=1e-10, atol=1e-13)
        members.append(members[parts[0]] + members[parts[1]])
        a, b = lengths[parts]
        row = np.fmin(a, b) if method == "single" else np.fmax(a, b)
        for other in np.flatnonzero(row >= 0):
            if method == "ward":
                gap = np.linalg.norm(X[members[new]].mean(axis=0) - X[members[other]].mean(axis=0))
                row[other] = gap * np.sqrt(2 / (1 / len(members[new]) + 1 / len(members[other])))
            elif method == "average" and a[other] + b[other] >= 0:
                row[other] = np.average([a[other], b[other]], weights=[len(members[part]) for part in parts])
        lengths[new] = lengths[:, new] = row
        lengths[parts] = lengths[:, parts] = np.nan


@each_method
@pytest.mark.parametrize("kind", ["normal", "heavy", "duplicates", "grid", "shifted"])
@pytest.mark.parametrize("density", [0, 0.03, 0.4])
def test_every_merge_is_along_a_shortest_edge(method, kind, density, rng):
    X = sample(kind, 45, 3)
    graph = rng.random((45, 45)) < density
    graph[np.arange(1, 45), rng.integers(np.arange(1, 45))] = True  # a random tree
    replay(X, graph, method, fit(X, graph, method).linkage_matrix_)


@each_method
def test_a_complete_graph_is_no_constraint(method):
    X = sample("blobs", 60, 4)
    assert_allclose(fit(X, np.ones((60, 60)), method).linkage_matrix_, linkage(X, method))


@each_method
@pytest.mark.parametrize("graph", ["grid", "neighbours", "pieces", "none"])
@pytest.mark.parametrize("full", ["auto", False])
def test_it_is_scikit_learns(method, graph, full):
    X = sample("blobs" if graph == "pieces" else "normal", 20 if graph == "none" else 192, 3)
    edges = {
        "grid": grid_to_graph(12, 16),
        "neighbours": lambda X: kneighbors_graph(X, 6),
        "pieces": kneighbors_graph(X, 2),
        "none": sparse.lil_array((20, 20)),
    }[graph]
    ours, theirs = (
        fit(X, edges, method, 7, kind, compute_full_tree=full)
        for kind in (AgglomerativeClustering, cluster.AgglomerativeClustering)
    )
    count = len(theirs.children_)
    assert ours.n_connected_components_ == theirs.n_connected_components_
    assert_allclose(ours.distances_[:count], theirs.distances_)
    assert_array_equal(ours.children_[:count], np.sort(theirs.children_))
    assert adjusted_rand_score(ours.labels_, theirs.labels_) == 1
    if method != "single":
        assert_array_equal(ours.labels_, theirs.labels_)


def test_ward_breaks_an_images_ties_as_scikit_learn_does():
    pixels = column(*[0, 0, 0, 64] * 16).astype(np.uint8)
    ours, theirs = (
        fit(pixels, grid_to_graph(8, 8), kind=kind)
        for kind in (AgglomerativeClustering, cluster.AgglomerativeClustering)
    )
    assert_array_equal(ours.children_[:50], theirs.children_[:50])


@pytest.mark.parametrize("method", ["complete", "average", "single"])
@pytest.mark.parametrize("name", ["cosine", "cityblock", "seuclidean", "canberra"])
def test_a_name_a_function_and_a_matrix_agree(method, name):
    X = sample("blobs", 50, 3)
    graph = kneighbors_graph(X, 2)
    arguments = {"V": X.var(axis=0, ddof=1)} if name == "seuclidean" else {}

    def function(u, v):
        return cdist([u], [v], name, **arguments)[0, 0]

    expected = fit(cdist(X, X, name, **arguments), graph, method, metric="precomputed")
    assert expected.n_connected_components_ > 1
    for metric in (name, function):
        assert_allclose(fit(X, graph, method, metric=metric).linkage_matrix_, expected.linkage_matrix_, atol=1e-14)


@each_method
def test_scales_and_long_integers(method):
    X, graph = np.round(sample("normal", 64, 2) * 1e4), grid_to_graph(8, 8)
    expected = fit(X, graph, method).distances_
    for scale in (1e-200, 1e200):
        assert_allclose(fit(X * scale, graph, method).distances_ / scale, expected)
    assert_allclose(fit(X.astype(np.int64) + 2**60, graph, method).distances_, expected)


def test_equal_edges_merge_in_the_order_of_their_points():
    model = fit(np.arange(300)[:, None], np.eye(300, k=1), "single")
    assert_array_equal(model.children_[1:, 0], np.arange(2, 300))


def test_only_nonzero_entries_are_edges():
    X = column(0, 5, 1)
    stored = sparse.csr_array(([1, -1, 0, 2, 7], ([0, 1, 0, 2, 2], [1, 0, 2, 1, 2])))
    for graph in (stored, stored.toarray(), stored.toarray().tolist()):
        assert_array_equal(fit(X, graph, "single").distances_, [4, 5])
    assert stored.nnz == 5


def test_a_threshold_stops_at_the_first_merge_that_reaches_it():
    """Along this path Ward's second merge is lower than its first."""
    model = fit(column(0, 10, -1), np.eye(3, k=1), n_clusters=None, distance_threshold=9)
    assert model.distances_[0] > 9 > model.distances_[1]
    assert model.n_clusters_ == 3


@pytest.mark.parametrize(("method", "star"), [("ward", False), ("complete", True), ("average", True), ("single", True)])
def test_memory_follows_the_edges(method, star):
    n = 40_000
    others = np.zeros(n - 1, int) if star else np.arange(n - 1)
    graph = sparse.coo_array((np.ones(n - 1), (np.arange(1, n), others)), (n, n))
    X = sample("normal", n, 1)
    tracemalloc.start()
    model = fit(X, graph, method)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400 * n
    if star:
        assert_allclose(model.distances_, np.sort(np.abs(X[1:, 0] - X[0])))


def test_pieces_get_a_warning_or_a_refusal(monkeypatch):
    with pytest.warns(UserWarning, match="connectivity matrix is 3 > 1") as caught:
        fit(column(0, 1, 5), np.eye(3))
    assert caught[0].filename == __file__
    monkeypatch.setattr(limits, "memory_size", lambda: 1e9)
    with pytest.raises(limits.TooLargeError, match="30,000 connected components"):
        fit(sample("normal", 30_000, 1), sparse.eye_array(30_000))


@pytest.mark.parametrize(
    ("graph", "options", "cause"),
    [
        (np.ones((3, 4)), {}, r"connectivity must have shape \(3, 3\)"),
        (np.full((3, 3), np.nan), {}, "connectivity contains NaN"),
        (sparse.csr_array(np.full((3, 3), np.inf)), {}, "connectivity contains infinity"),
        (np.ones((3, 3)), {"method": "centroid"}, "With a connectivity, linkage must be one of"),
        (np.ones((3, 3)), {"metric": "cosine"}, "ward needs points and the Euclidean"),
        (np.ones((3, 3)), {"metric": "precomputed", "method": "single"}, "must be square"),
        (np.ones((3, 3)), {"metric": lambda u, v: np.nan, "method": "average"}, "from the metric contains NaN"),
    ],
)
def test_bad_input(graph, options, cause):
    with pytest.raises(ValueError, match=cause):
        fit(column(1, 2, 4), graph, **options)
