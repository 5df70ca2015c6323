"""Every public entry point that takes a matrix of samples, with a way to get numbers out of it.

One line in `LISTED` holds an entry point to every test of the contract, on every path that it has.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastml import (
    cluster,
    decomposition,
    distance,
    ensemble,
    hierarchy,
    linear_model,
    manifold,
    metrics,
    mixture,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from fastml._core.geometry.metric import NAMES as METRIC_NAMES
from fastml.metrics import pairwise


class Entry(NamedTuple):
    subject: Callable  # the public function or class
    use: Callable  # from the subject, or its twin in another library, and a matrix to numbers
    degree: int | None = None  # scaling the points by a scales the result by a ** degree
    shifts: bool = False  # whether shifting the points leaves the result as it is
    takes: tuple[str, ...] = ()  # the kinds of bad data that have a meaning here
    sparse: bool = False  # whether sparse input is taken, or refused

    def call(self, X):
        return self.use(self.subject, X)


MISSING = ("NaN", "None", "pandas NA", "polars null")
ANY_FLOAT = (*MISSING, "infinity", "empty")  # as in SciPy, they carry through
TABLE = (*MISSING, "masked", "text", "dates")
SET_ASIDE = (*MISSING, "infinity", "sparse NaN")  # such a row gets a label of its own


def labels(X):
    return np.arange(X.shape[0] if hasattr(X, "shape") else len(X)) % 3


def targets(X):
    return np.sin(np.arange(len(labels(X))))


def called(*arguments, then=np.asarray, **options):
    return lambda function, X: then(function(X, *arguments, **options))


def between(function, X):
    return function(X, X)


def judged(function, X):
    return function(X, labels(X))


class Fitted:
    """Fit a class, and read an attribute or call a method on the same rows."""

    def __init__(self, method, y=labels, **options):
        self.method, self.y, self.options = method, y, options

    def fit(self, kind, X, **overrides):
        return kind(**self.options | overrides).fit(X, self.y(X))

    def ask(self, model, X):
        found = getattr(model, self.method)
        found = found(X) if callable(found) else found
        return found[0] if isinstance(found, tuple) else found

    def __call__(self, kind, X):
        return self.ask(self.fit(kind, X), X)


def along_a_path(function, X):
    return function(X, targets(X), **SHORT_PATH)[1]


def heights(Z):
    return Z[:, 2]


SEEDED = {"n_clusters": 3, "random_state": 0}
SHALLOW = {"max_depth": 3, "random_state": 0}
FOREST = {"n_estimators": 3, **SHALLOW}
BOOSTED = {"max_iter": 2, "max_depth": 2, "min_samples_leaf": 2}
NETWORK = {"hidden_layer_sizes": (4,), "max_iter": 2, "random_state": 0}
SPARSE_FIT = {"alpha": 0.01, "tol": 1e-12}
SHORT_PATH = {"alphas": 4, "tol": 1e-12}
CALM = {"perplexity": 3, "max_iter": 250, "early_exaggeration": 1, "learning_rate": 1e-3}  # so rounding cannot grow
PAIRED = [name for name in pairwise.__all__ if name.startswith("paired")]
LINKAGES = ("single", "complete", "average", "weighted", "ward", "centroid", "median")

LISTED = [
    Entry(distance.cdist, between, 1, True, ANY_FLOAT),
    Entry(distance.pdist, called("cosine"), 0, False, ANY_FLOAT),
    Entry(metrics.pairwise_distances, called(metric="chebyshev"), 1, True),
    Entry(metrics.pairwise_distances_chunked, called(then=next), 1, True, sparse=True),
    Entry(metrics.pairwise_distances_argmin, between, 0, True, sparse=True),
    Entry(metrics.pairwise_distances_argmin_min, between, 0, True, sparse=True),
    Entry(pairwise.euclidean_distances, called(), 1, True, sparse=True),
    Entry(pairwise.manhattan_distances, called(), 1, True, sparse=True),
    Entry(pairwise.cosine_distances, called(), 0, sparse=True),
    Entry(pairwise.cosine_similarity, called(), 0, sparse=True),
    Entry(pairwise.linear_kernel, called(), 2, sparse=True),
    Entry(pairwise.rbf_kernel, called(), None, True, sparse=True),
    Entry(pairwise.laplacian_kernel, called(), None, True, sparse=True),
    *(Entry(getattr(pairwise, name), between, 1, True, sparse=True) for name in PAIRED),
    Entry(preprocessing.gower_distances, called(), 0, True, TABLE),
    Entry(metrics.silhouette_samples, judged, 0, True, sparse=True),
    Entry(metrics.silhouette_score, judged, 0, True, sparse=True),
    Entry(metrics.calinski_harabasz_score, judged, 0, True),
    Entry(metrics.davies_bouldin_score, judged, 0, True),
    Entry(metrics.cluster_variance, lambda function, X: judged(function, X).within, 2, True),
    Entry(neighbors.NearestNeighbors, Fitted("kneighbors"), 1, True, sparse=True),
    Entry(neighbors.KDTree, lambda kind, X: kind(X).query(X, 3)[0], 1, True),
    Entry(neighbors.kneighbors_graph, called(3, mode="distance", then=lambda graph: graph.data), 1, True, sparse=True),
    Entry(neighbors.radius_neighbors_graph, called(20, then=lambda graph: graph.indices), None, True, sparse=True),
    Entry(neighbors.KNeighborsClassifier, Fitted("predict_proba"), 0, True, sparse=True),
    Entry(neighbors.KNeighborsRegressor, Fitted("predict", targets), 0, True, sparse=True),
    *(Entry(getattr(hierarchy, name), called("euclidean", then=heights), 1, True) for name in LINKAGES),
    Entry(hierarchy.linkage, called("median_pairwise", "euclidean", True, then=heights), 1, True),
    Entry(hierarchy.fclusterdata, called(3, "maxclust", method="ward"), 0, True),
    Entry(cluster.AgglomerativeClustering, Fitted("labels_"), 0, True),
    Entry(cluster.DBSCAN, lambda kind, X: kind(3.0, min_samples=3).fit(X).labels_, None, True, sparse=True),
    Entry(cluster.dbscan, called(3.0, min_samples=3, then=lambda found: found[1]), None, True, sparse=True),
    Entry(cluster.HDBSCAN, Fitted("probabilities_", min_cluster_size=2), 0, True, SET_ASIDE, True),
    Entry(cluster.KMeans, Fitted("transform", **SEEDED), 1, True, sparse=True),
    Entry(cluster.MiniBatchKMeans, Fitted("transform", max_iter=3, **SEEDED), 1, True, sparse=True),
    Entry(cluster.kmeans_plusplus, called(then=lambda found: found[1], **SEEDED), 0, True, sparse=True),
    Entry(cluster.choose_k, called([2, 3], random_state=0, then=lambda found: found.silhouette), 0, True, sparse=True),
    Entry(preprocessing.StandardScaler, Fitted("transform"), 0, True, MISSING),
    Entry(preprocessing.TableEncoder, Fitted("transform"), 0, True, TABLE),
    Entry(decomposition.PCA, Fitted("transform", n_components=2), 1, True, sparse=True),
    Entry(manifold.TSNE, lambda kind, X: kind(**CALM).fit_transform(X), 0, True, sparse=True),
    Entry(decomposition.TruncatedSVD, Fitted("transform"), 1, sparse=True),
    Entry(mixture.GaussianMixture, Fitted("predict_proba", n_components=2, random_state=0), None, True),
    Entry(linear_model.LinearRegression, Fitted("predict", targets), 0, True, sparse=True),
    Entry(linear_model.Ridge, Fitted("predict", targets), None, True, sparse=True),
    Entry(linear_model.GradientDescentRegressor, Fitted("predict", targets), 0, True),
    Entry(linear_model.RidgeCV, Fitted("predict", targets), None, True, sparse=True),
    Entry(linear_model.Lasso, Fitted("predict", targets, **SPARSE_FIT), None, True, sparse=True),
    Entry(linear_model.ElasticNet, Fitted("predict", targets, **SPARSE_FIT), None, True, sparse=True),
    Entry(linear_model.LassoCV, Fitted("predict", targets, **SHORT_PATH, cv=2), 0, True, sparse=True),
    Entry(linear_model.ElasticNetCV, Fitted("predict", targets, **SHORT_PATH, cv=2), None, True, sparse=True),
    Entry(linear_model.lasso_path, along_a_path, -1, sparse=True),
    Entry(linear_model.enet_path, along_a_path, sparse=True),
    Entry(linear_model.LogisticRegression, Fitted("predict_proba", tol=1e-8), None, True, sparse=True),
    Entry(linear_model.LogisticRegressionCV, Fitted("predict_proba", Cs=2, cv=2, tol=1e-8), None, True, sparse=True),
    Entry(svm.LinearSVC, Fitted("decision_function", tol=1e-8), sparse=True),
    Entry(svm.LinearSVR, Fitted("predict", targets, tol=1e-8), sparse=True),
    Entry(tree.DecisionTreeClassifier, Fitted("apply", **SHALLOW), 0, True, MISSING, True),
    Entry(tree.DecisionTreeRegressor, Fitted("predict", targets, **SHALLOW), 0, True, MISSING, True),
    Entry(ensemble.RandomForestClassifier, Fitted("predict_proba", **FOREST), 0, True, MISSING, True),
    Entry(ensemble.RandomForestRegressor, Fitted("predict", targets, **FOREST), 0, True, MISSING, True),
    Entry(ensemble.ExtraTreesClassifier, Fitted("predict_proba", **FOREST), 0, True, MISSING, True),
    Entry(ensemble.ExtraTreesRegressor, Fitted("predict", targets, **FOREST), 0, True, MISSING, True),
    Entry(ensemble.HistGradientBoostingClassifier, Fitted("predict_proba", **BOOSTED), 0, True, MISSING, sparse=True),
    Entry(ensemble.HistGradientBoostingRegressor, Fitted("predict", targets, **BOOSTED), 0, True, MISSING, sparse=True),
    Entry(svm.SVC, Fitted("decision_function", tol=1e-8), 0, True, sparse=True),
    Entry(svm.SVR, Fitted("predict", targets, tol=1e-8), 0, True, sparse=True),
    Entry(neural_network.MLPClassifier, Fitted("predict_proba", **NETWORK), sparse=True),
    Entry(neural_network.MLPRegressor, Fitted("predict", targets, **NETWORK), sparse=True),
]
ENTRIES = {entry.subject.__name__: entry for entry in LISTED}

# The metrics of two vectors, with what each needs besides for vectors of length 2.
VECTOR_METRICS = dict.fromkeys(METRIC_NAMES, ()) | {"mahalanobis": (np.eye(2),), "seuclidean": ([1, 2],)}

# The functions of a linkage matrix, as they are used on one of four points.
TREE_READERS = {
    **dict.fromkeys(("cophenet", "cut_tree", "inconsistent", "is_monotonic", "leaves_list", "maxdists"), called()),
    "correspond": called(np.ones(6)),
    "dendrogram": called(no_plot=True, then=lambda drawing: drawing["dcoord"]),
    "fcluster": called(2, "maxclust"),
    "is_valid_linkage": called(throw=True),
    "leaders": called([1, 1, 2, 3]),
    "maxRstat": called(np.ones((3, 4)), 0),
    "maxinconsts": called(np.ones((3, 4))),
    "num_obs_linkage": called(),
    "optimal_leaf_ordering": called(np.arange(6.0)),
    "to_tree": called(then=lambda root: root.pre_order()),
}

# The rest are results, or take input of a kind of their own, which their topics' tests spoil.
OTHER_INPUT = [
    *("ClusterNode", "ClusterVariance", "ClusterWarning", "KChoice", "PruningPath", "Summary", "Tree", "pairwise"),
    "LogisticSummary",
    *("is_valid_dm", "is_valid_y", "num_obs_dm", "num_obs_y", "squareform"),  # distances
    *("export_text", "haversine_distances", "is_isomorphic", "is_valid_im", "set_link_color_palette"),
]
TOPICS = [cluster, decomposition, distance, hierarchy, linear_model, metrics, neighbors, neural_network, pairwise]
TOPICS += [ensemble, manifold, mixture, preprocessing, svm, tree]
