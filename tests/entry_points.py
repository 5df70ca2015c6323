"""Every public entry point that takes a matrix of samples, as a function from the matrix to numbers."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastml import (
    cluster,
    decomposition,
    distance,
    hierarchy,
    linear_model,
    metrics,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from fastml.metrics import pairwise


class Entry(NamedTuple):
    call: Callable
    degree: int | None = None  # scaling the points by a scales the result by a ** degree
    shifts: bool = False  # whether shifting the points leaves the result as it is
    takes: tuple[str, ...] = ()  # the kinds of bad data that have a meaning here


MISSING = ("NaN", "None", "pandas NA", "polars null")
ANY_FLOAT = (*MISSING, "infinity", "empty")  # as in SciPy, they carry through
TABLE = (*MISSING, "masked", "text", "dates")


def labels(X):
    return np.arange(len(X) if not hasattr(X, "nnz") else X.shape[0]) % 3


def targets(X):
    return np.sin(np.arange(len(labels(X))))


def fitted(kind, method, y=labels, **options):
    def call(X):
        found = getattr(kind(**options).fit(X, y(X)), method)
        return found(X) if callable(found) else found

    return call


def between(function):
    return lambda X: function(X, X)


def judged(function):
    return lambda X: function(X, labels(X))


def heights(method):
    return Entry(lambda X: getattr(hierarchy, method)(X, "euclidean")[:, 2], 1, True)


SEEDED = {"n_clusters": 3, "random_state": 0}
SHALLOW = {"max_depth": 3, "random_state": 0}
NETWORK = {"hidden_layer_sizes": (4,), "max_iter": 2, "random_state": 0}

ENTRIES = {
    "cdist": Entry(between(distance.cdist), 1, True, ANY_FLOAT),
    "pdist": Entry(lambda X: distance.pdist(X, "cosine"), 0, False, ANY_FLOAT),
    "pairwise_distances": Entry(lambda X: metrics.pairwise_distances(X, metric="chebyshev"), 1, True),
    "pairwise_distances_chunked": Entry(lambda X: next(metrics.pairwise_distances_chunked(X)), 1, True),
    "pairwise_distances_argmin": Entry(between(metrics.pairwise_distances_argmin), 0, True),
    "pairwise_distances_argmin_min": Entry(between(metrics.pairwise_distances_argmin_min), 0, True),
    "euclidean_distances": Entry(pairwise.euclidean_distances, 1, True),
    "manhattan_distances": Entry(pairwise.manhattan_distances, 1, True),
    "cosine_distances": Entry(pairwise.cosine_distances, 0),
    "cosine_similarity": Entry(pairwise.cosine_similarity, 0),
    "linear_kernel": Entry(pairwise.linear_kernel, 2),
    "rbf_kernel": Entry(pairwise.rbf_kernel, None, True),
    "laplacian_kernel": Entry(pairwise.laplacian_kernel, None, True),
    **{
        name: Entry(between(getattr(pairwise, name)), 1, True) for name in pairwise.__all__ if name.startswith("paired")
    },
    "gower_distances": Entry(preprocessing.gower_distances, 0, True, TABLE),
    "silhouette_samples": Entry(judged(metrics.silhouette_samples), 0, True),
    "silhouette_score": Entry(judged(metrics.silhouette_score), 0, True),
    "calinski_harabasz_score": Entry(judged(metrics.calinski_harabasz_score), 0, True),
    "davies_bouldin_score": Entry(judged(metrics.davies_bouldin_score), 0, True),
    "cluster_variance": Entry(lambda X: metrics.cluster_variance(X, labels(X)).within, 2, True),
    "NearestNeighbors": Entry(lambda X: neighbors.NearestNeighbors().fit(X).kneighbors(X)[0], 1, True),
    "KDTree": Entry(lambda X: neighbors.KDTree(X).query(X, 3)[0], 1, True),
    "kneighbors_graph": Entry(lambda X: neighbors.kneighbors_graph(X, 3, mode="distance").data, 1, True),
    "radius_neighbors_graph": Entry(lambda X: neighbors.radius_neighbors_graph(X, 20).indices, None, True),
    "KNeighborsClassifier": Entry(fitted(neighbors.KNeighborsClassifier, "predict_proba"), 0, True),
    "KNeighborsRegressor": Entry(fitted(neighbors.KNeighborsRegressor, "predict", targets), 0, True),
    **{name: heights(name) for name in ("single", "complete", "average", "weighted", "ward", "centroid", "median")},
    "linkage": Entry(lambda X: hierarchy.linkage(X, "median_pairwise", "euclidean", True)[:, 2], 1, True),
    "fclusterdata": Entry(lambda X: hierarchy.fclusterdata(X, 3, "maxclust", method="ward"), 0, True),
    "AgglomerativeClustering": Entry(fitted(cluster.AgglomerativeClustering, "labels_"), 0, True),
    "KMeans": Entry(fitted(cluster.KMeans, "transform", **SEEDED), 1, True),
    "MiniBatchKMeans": Entry(fitted(cluster.MiniBatchKMeans, "transform", max_iter=3, **SEEDED), 1, True),
    "kmeans_plusplus": Entry(lambda X: cluster.kmeans_plusplus(X, **SEEDED)[1], 0, True),
    "choose_k": Entry(lambda X: cluster.choose_k(X, [2, 3], random_state=0).silhouette, 0, True),
    "StandardScaler": Entry(fitted(preprocessing.StandardScaler, "transform"), 0, True, MISSING),
    "TableEncoder": Entry(fitted(preprocessing.TableEncoder, "transform"), 0, True, TABLE),
    "PCA": Entry(fitted(decomposition.PCA, "transform", n_components=2), 1, True),
    "LinearRegression": Entry(fitted(linear_model.LinearRegression, "predict", targets), 0, True),
    "Ridge": Entry(fitted(linear_model.Ridge, "predict", targets), None, True),
    "GradientDescentRegressor": Entry(fitted(linear_model.GradientDescentRegressor, "predict", targets), 0, True),
    "DecisionTreeClassifier": Entry(fitted(tree.DecisionTreeClassifier, "apply", **SHALLOW), 0, True, MISSING),
    "DecisionTreeRegressor": Entry(fitted(tree.DecisionTreeRegressor, "predict", targets, **SHALLOW), 0, True, MISSING),
    "SVC": Entry(fitted(svm.SVC, "decision_function", tol=1e-8), 0, True),
    "SVR": Entry(fitted(svm.SVR, "predict", targets, tol=1e-8), 0, True),
    "MLPClassifier": Entry(fitted(neural_network.MLPClassifier, "predict_proba", **NETWORK)),
    "MLPRegressor": Entry(fitted(neural_network.MLPRegressor, "predict", targets, **NETWORK)),
}

# The rest take vectors, trees, ratings or items, or are results. Their topics' tests give them bad input.
OTHER_INPUT = {
    *set(distance.__all__) - {"cdist", "pdist"},
    *set(hierarchy.__all__) - ENTRIES.keys(),
    *("haversine_distances", "pairwise", "KChoice", "ClusterVariance", "Summary", "PruningPath", "Tree", "export_text"),
}
TOPICS = [cluster, decomposition, distance, hierarchy, linear_model, metrics, neighbors, neural_network, pairwise]
TOPICS += [preprocessing, svm, tree]
