"""The public calls that the sweep times, each written once for fastml and for the peers."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bench.job import Array, use
from bench.sweep_peers import Find

Cost = Callable[[int, int], float]


class Case(NamedTuple):
    name: str
    run: Callable[[Find, Any, Array], Any]  # from (find, X, y)
    cost: Cost  # the peer's nanoseconds on n x d, roughly
    prepare: Callable[[Any], Any] = lambda X: X  # not timed
    power: float = 1  # of n, in fastml's time at most


def distances(metric: str, effort: float = 0.5, prepare: Any = lambda X: X, **options: Any) -> list[Case]:
    return [
        Case(
            f"cdist {metric}",
            lambda f, X, y: f("distance.cdist")(X, X[:1000], metric, **options),
            lambda n, d: n * min(n, 1000) * (5 + d * effort),
            prepare,
            2,
        ),
        Case(
            f"pdist {metric}",
            lambda f, X, y: f("distance.pdist")(X, metric, **options),
            lambda n, d: n * n * (5 + d * effort) / 2,
            prepare,
            2,
        ),
    ]


def two_vectors(name: str, prepare: Any = lambda X: X, *options: Any) -> Case:
    return Case(
        f"two vectors, {name}",
        lambda f, X, y: f(f"distance.{name}")(*X, *options),
        lambda n, d: 30 * n * d,
        lambda X: (np.ravel(prepare(X)), np.ravel(prepare(X))[::-1].copy()),
    )


def pairwise(name: str, *options: Any) -> Case:
    return Case(
        " ".join((name, *options)),
        lambda f, X, y: f(f"metrics.pairwise.{name}")(X, X[:3000], *options),
        lambda n, d: n * min(n, 3000) * (8 + d / 8),
        power=2,
    )


def linked(method: str) -> Case:
    return Case(
        f"linkage {method}", lambda f, X, y: f("hierarchy.linkage")(X, method, "euclidean"), all_pairs(10, 4), power=2
    )


def of_tree(name: str, cost: Cost, *arguments: Any, power: float = 1, **options: Any) -> Case:
    return Case(
        name,
        lambda f, Z, y: f(f"hierarchy.{name}")(Z, *arguments, **options),
        lambda n, d: cost(n, d) + n * n * d / 100 * (d > 3),
        lambda X: use("fastml.hierarchy.ward")(X),
        power,
    )


def scored(name: str, cost: Cost, power: float = 1) -> Case:
    return Case(name, lambda f, X, y: f(f"metrics.{name}")(X, np.arange(len(y)) % 4), cost, power=power)


def estimator(
    path: str, cost: Cost, method: str = "predict", classes: bool = False, power: float = 1, **options: Any
) -> Case:
    def run(find: Find, X: Any, y: Array) -> Any:
        model = find(path)(**options).fit(X, np.arange(len(y)) % 2 + (y > np.median(y)) if classes else y)
        return getattr(model, method)(X[:5000]) if method else model

    return Case(" ".join((path.partition(".")[2], *map(str, options.values()))), run, cost, power=power)


def all_pairs(each: float, features_a_nanosecond: float) -> Cost:
    return lambda n, d: n * n * (each + d / features_a_nanosecond)


def search(n: int, d: int) -> float:
    return n * (500 + min(n, 5000) * (1 + d / 25) * (0.02 if d < 4 else 1))


def sorting(n: int, d: int) -> float:
    return 20 * n * d * math.log2(n) ** 1.7


def products(n: int, d: int) -> float:
    return n * d * (8 + min(n, d) / 10)


def products_of_clicks(n: int, d: int) -> float:
    return 10_000 * (n + d) + 100 * n * d


def within_radius(find: Find, X: Any, y: Array) -> Any:
    radius = 0.1 * float(np.linalg.norm(np.std(np.asarray(X[:100]), axis=0)))
    return find("neighbors.NearestNeighbors")(radius=radius).fit(X).radius_neighbors(X[:100])


def in_chunks(find: Find, X: Any, y: Array) -> Any:
    return list(find("metrics.pairwise_distances_chunked")(X, X[:3000], reduce_func=lambda D, top: D.max(axis=1)))


def flat_clusters(X: Any) -> tuple[Array, Array]:
    Z = use("fastml.hierarchy.ward")(X)
    return Z, use("fastml.hierarchy.fcluster")(Z, 5, "maxclust")


def places(X: Any) -> Array:
    return np.sin(np.asarray(X)[:, [0, -1]])


def mostly_zeros(X: Any) -> Any:
    return use("scipy.sparse.csr_array")(np.where(np.asarray(X) >= np.quantile(X, 0.95, axis=0), X, 0))


def sparse(case: Case) -> Case:
    return case._replace(name=f"{case.name}, sparse", prepare=mostly_zeros)


def above_median(X: Any) -> Array:
    return np.asarray(X) > np.median(X, axis=0)


def condensed(X: Any) -> Array:
    return use("fastml.distance.pdist")(X)


def clicks(X: Any) -> Any:
    return use("scipy.sparse.csr_matrix")(np.asarray(X) >= np.quantile(X, 0.9), dtype=np.float32)


def items(X: Any) -> tuple[Array, Array, Array]:
    """Values, up to two rows of weights, and capacities that about half fit."""
    numbers = 1 + (np.abs(np.asarray(X, float)) * 300).astype(int) % 1000
    weights = numbers.T[:2]
    return numbers[::-1, -1], weights, weights.sum(axis=1) // 2


def with_categories(X: Any) -> Any:
    """Every other column becomes up to twelve words."""
    frame = use("pandas.DataFrame")(X).add_prefix("x")
    words = np.array([f"kind {number}" for number in range(12)])
    return frame.assign(**{name: words[(frame[name] * 10).astype(int) % 12] for name in frame.columns[::2]})


REAL = ("euclidean", "sqeuclidean", "seuclidean", "cityblock", "cosine", "correlation", "chebyshev", "hamming")
BOOLEAN = ("jaccard", "dice", "yule", "rogerstanimoto", "russellrao", "sokalsneath")

CASES = [
    *(case for metric in (*REAL, "canberra", "braycurtis") for case in distances(metric)),
    *(case for metric in BOOLEAN for case in distances(metric, 0.5, above_median)),
    *distances("minkowski", 20, p=3),
    *distances("jensenshannon", 20, abs),
    *distances("mahalanobis", 100, lambda X: np.asarray(X)[:, : 1 + len(X) // 50]),  # few enough for a covariance
    *(two_vectors(name) for name in (*REAL, "canberra", "braycurtis") if name != "seuclidean"),
    *(two_vectors(name, above_median) for name in BOOLEAN),
    two_vectors("minkowski", np.asarray, 3),
    two_vectors("jensenshannon", abs),
    Case("squareform", lambda f, D, y: f("distance.squareform")(D), all_pairs(8, 20), condensed, 2),
    Case(
        "is_valid_dm",
        lambda f, D, y: f("distance.is_valid_dm")(D),
        all_pairs(8, 20),
        lambda X: use("fastml.distance.cdist")(X, X),
        2,
    ),
    *(pairwise("pairwise_distances", metric) for metric in ("euclidean", "cosine", "manhattan")),
    *(sparse(pairwise("pairwise_distances", metric)) for metric in ("euclidean", "cosine", "manhattan")),
    pairwise("haversine_distances")._replace(prepare=places, cost=lambda n, d: n * min(n, 3000) * 50),
    Case("pairwise_distances_chunked", in_chunks, pairwise("").cost, power=2),
    *map(pairwise, ("cosine_similarity", "linear_kernel", "rbf_kernel", "laplacian_kernel")),
    Case("paired_distances", lambda f, X, y: f("metrics.pairwise.paired_distances")(X[1:], X[:-1]), products),
    Case("argmin", lambda f, X, y: f("metrics.pairwise_distances_argmin")(X, X[:20]), lambda n, d: n * (100 + 3 * d)),
    *map(linked, ("single", "complete", "average", "weighted", "ward", "centroid", "median")),
    Case("linkage, condensed", lambda f, D, y: f("hierarchy.average")(D), all_pairs(15, 20), condensed, 2),
    of_tree("fcluster", lambda n, d: 3000 * n, 5, "maxclust"),
    of_tree("inconsistent", lambda n, d: 3000 * n),
    of_tree("leaves_list", lambda n, d: 3000 * n),
    of_tree("is_valid_linkage", lambda n, d: 3000 * n),
    of_tree("is_monotonic", lambda n, d: 3000 * n),
    of_tree("maxdists", lambda n, d: 3000 * n),
    Case("leaders", lambda f, cut, y: f("hierarchy.leaders")(*cut), all_pairs(0.1, 100), flat_clusters),
    Case(
        "fclusterdata", lambda f, X, y: f("hierarchy.fclusterdata")(X, 1, metric="euclidean"), all_pairs(10, 4), power=2
    ),
    of_tree("to_tree", lambda n, d: 20_000 * n),
    of_tree("dendrogram", lambda n, d: 300 * n * n, no_plot=True),
    of_tree("cophenet", all_pairs(5, 1000), power=2),
    of_tree("cut_tree", lambda n, d: 300 * n * n, 3),
    Case(
        "linkage, optimal ordering",
        lambda f, X, y: f("hierarchy.linkage")(X, "ward", "euclidean", True),
        lambda n, d: n * n * (n + d),
        power=3,
    ),
    scored("silhouette_score", all_pairs(5, 40), 2),
    scored("calinski_harabasz_score", lambda n, d: n * (100 + 10 * d)),
    scored("davies_bouldin_score", lambda n, d: n * (100 + 10 * d)),
    estimator("neighbors.NearestNeighbors", search, "kneighbors", power=2),
    estimator("neighbors.NearestNeighbors", lambda n, d: 20 * search(n, d), "kneighbors", power=2, metric="cosine"),
    Case("radius_neighbors", within_radius, lambda n, d: n * (2000 + 100 * d)),
    Case("kneighbors_graph", lambda f, X, y: f("neighbors.kneighbors_graph")(X, 5), all_pairs(1, 25), power=2),
    Case("KDTree", lambda f, X, y: f("neighbors.KDTree")(X).query(X[:300], 3), lambda n, d: 400 * n * d, power=2),
    estimator("neighbors.KNeighborsClassifier", search, classes=True, power=2),
    estimator("neighbors.KNeighborsRegressor", search, power=2, weights="distance"),
    estimator("cluster.AgglomerativeClustering", all_pairs(10, 4), "", power=2),
    estimator("cluster.DBSCAN", all_pairs(2, 20), "", power=2),
    estimator("cluster.HDBSCAN", all_pairs(5, 2), "", power=2),
    Case("dbscan", lambda f, X, y: f("cluster.dbscan")(X), all_pairs(2, 20), power=2),
    estimator("cluster.KMeans", lambda n, d: n * (600 + 40 * d), n_clusters=8, max_iter=30, random_state=0),
    estimator("cluster.MiniBatchKMeans", lambda n, d: n * (600 + 40 * d), n_clusters=8, random_state=0),
    Case(
        "kmeans_plusplus",
        lambda f, X, y: f("cluster.kmeans_plusplus")(X, 8, random_state=0),
        lambda n, d: n * (300 + 20 * d),
    ),
    estimator("linear_model.LinearRegression", lambda n, d: 4 * products(n, d)),
    estimator("linear_model.Ridge", products),
    sparse(estimator("linear_model.Ridge", products)),
    estimator("linear_model.RidgeCV", lambda n, d: 8 * products(n, d)),
    estimator("linear_model.Lasso", lambda n, d: 20 * n * d, alpha=0.01),
    estimator("linear_model.LinearRegression", lambda n, d: 20 * products(n, d), positive=True),
    estimator("linear_model.ElasticNet", lambda n, d: 20 * n * d, alpha=0.01),
    estimator("linear_model.LassoCV", lambda n, d: 20 * products(n, d) + 1e5 * d),
    estimator("linear_model.LogisticRegression", lambda n, d: n * (3000 + 50 * d), classes=True),
    sparse(estimator("linear_model.LogisticRegression", lambda n, d: n * (3000 + 10 * d), classes=True)),
    estimator("svm.LinearSVC", lambda n, d: n * (1000 + 200 * d), classes=True),
    estimator("svm.LinearSVR", lambda n, d: n * (10_000 + 1000 * d)),
    sparse(estimator("cluster.KMeans", lambda n, d: n * (600 + 40 * d), n_clusters=8, max_iter=30, random_state=0)),
    sparse(estimator("neighbors.KNeighborsClassifier", lambda n, d: 10 * search(n, max(d, 4)), classes=True, power=2)),
    estimator("decomposition.PCA", products, "transform", n_components=1),
    estimator("decomposition.PCA", lambda n, d: 8 * products(n, d), "transform"),
    estimator("manifold.TSNE", lambda n, d: 5e6 * n + search(n, d), "", power=2, perplexity=5, init="random"),
    estimator("decomposition.TruncatedSVD", products, "transform", n_components=1),
    estimator("mixture.GaussianMixture", lambda n, d: 40 * products(n, d), n_components=2, max_iter=5, random_state=0),
    estimator("preprocessing.StandardScaler", lambda n, d: 15 * n * d, "transform"),
    estimator("tree.DecisionTreeClassifier", sorting, classes=True),
    estimator("tree.DecisionTreeRegressor", sorting),
    *(
        estimator(f"ensemble.{name}", lambda n, d: 5 * sorting(n, d), classes="Class" in name, n_estimators=10)
        for name in ("RandomForestClassifier", "RandomForestRegressor", "ExtraTreesClassifier", "ExtraTreesRegressor")
    ),
    estimator("ensemble.HistGradientBoostingClassifier", sorting, classes=True, max_iter=10),
    estimator("ensemble.HistGradientBoostingRegressor", sorting, max_iter=10),
    estimator("svm.SVC", all_pairs(50, 1), classes=True, power=2),
    estimator("svm.SVR", all_pairs(50, 1), power=2),
    *(
        estimator(path, lambda n, d: n * (8000 + 100 * d), classes="Class" in path, max_iter=3, random_state=0)
        for path in ("neural_network.MLPClassifier", "neural_network.MLPRegressor")
    ),
    estimator("linear_model.LogisticRegressionCV", lambda n, d: 30 * n * (3000 + 50 * d) + 1e5 * d, classes=True),
    Case(
        "ImplicitALS",
        lambda f, X, y: f("recommend.ImplicitALS")(16, regularization=0.01, max_iter=5).fit(X),
        products_of_clicks,
        clicks,
    ),
    Case("knapsack", lambda f, problem, y: f("knapsack.solve")(*problem), lambda n, d: 1e6 * n, items),
    estimator("preprocessing.TableEncoder", lambda n, d: d * (5e5 + 300 * n), "transform")._replace(
        prepare=with_categories
    ),
]
