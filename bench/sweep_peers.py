"""The libraries in the sweep. Each finds its own version of a fastml name, or raises LookupError."""

from collections.abc import Callable
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from bench.boosting import FITS
from bench.job import Array, use
from bench.knapsack import by_highs

Find = Callable[[str], Any]

SCIPY = {"distance": "scipy.spatial.distance", "hierarchy": "scipy.cluster.hierarchy"}


def in_fastml(path: str) -> Any:
    return use(f"fastml.{path}")


def in_scipy(path: str) -> Any:
    module, _, name = path.partition(".")
    return knapsack_by_highs if path == "knapsack.solve" else use(f"{SCIPY[module]}.{name}")


def in_sklearn(path: str) -> Any:
    if path.partition(".")[0] in (*SCIPY, "knapsack", "recommend"):
        raise LookupError(path)
    return one_hot_and_scaled if path == "preprocessing.TableEncoder" else use(f"sklearn.{path}")


def patched_in(patcher: str, *packages: str) -> Find:
    """For a library that puts its own classes in scikit-learn's place."""
    patch = cache(lambda: use(patcher)())

    def find(path: str) -> Any:
        patch()
        found = in_sklearn(path)
        if not found.__module__.startswith(packages):
            raise LookupError(path)
        return found

    return find


def without_positive(find: Find) -> Find:
    """For aoclda, whose linear models accept `positive=True` and ignore it."""

    def make(path: str, *arguments: Any, **options: Any) -> Any:
        if options.get("positive"):
            raise LookupError("positive")
        return find(path)(*arguments, **options)

    return lambda path: partial(make, path)


def knapsack_by_highs(values: Array, weights: Array, capacity: Array) -> int:
    return by_highs(values, np.atleast_2d(weights), capacity, None)


def one_hot_and_scaled() -> Any:
    columns = use("sklearn.compose.make_column_selector")
    return use("sklearn.compose.make_column_transformer")(
        (use("sklearn.preprocessing.OneHotEncoder")(handle_unknown="ignore"), columns(dtype_exclude="number")),
        remainder=use("sklearn.preprocessing.StandardScaler")(),
    )


def fastcluster_linkage(X: Any, method: str, metric: str, optimal_ordering: bool = False) -> Array:
    if optimal_ordering:
        raise LookupError("optimal_ordering")
    from_points = method in ("single", "ward", "centroid", "median")
    return use(f"fastcluster.linkage{'_vector' * from_points}")(X, method, metric)


class FaissNeighbors:
    """faiss computes in float32 alone, so other input would be another job."""

    def __init__(self, **options: Any) -> None:
        if options:
            raise LookupError(options)

    def fit(self, X: Any, y: Array) -> "FaissNeighbors":
        if getattr(X, "dtype", None) != np.float32:
            raise LookupError("float64")
        self.X = X
        return self

    def kneighbors(self, queries: Array) -> Any:
        return use("faiss.knn")(queries, self.X, 5)


def rust_hdbscan() -> Any:
    return SimpleNamespace(fit=lambda X, y: use("hdbscan_rs.HDBSCAN")(min_cluster_size=5).fit(np.asarray(X, float)))


def booster(library: str, max_iter: int) -> Any:
    def fit(X: Any, y: Array) -> Any:
        return SimpleNamespace(predict=FITS[library](library, X, y, max_iter, []))

    return SimpleNamespace(fit=fit)


def boosters(library: str) -> Find:
    kinds = ("Classifier", "Regressor")
    return {f"ensemble.HistGradientBoosting{kind}": partial(booster, library) for kind in kinds}.__getitem__


def implicit_als(n_factors: int, regularization: float, max_iter: int) -> Any:
    def fit(matrix: Any) -> None:
        with use("threadpoolctl.threadpool_limits")(1, "blas"):
            model = use("implicit.cpu.als.AlternatingLeastSquares")(n_factors, regularization, iterations=max_iter)
            model.fit(matrix, show_progress=False)

    return SimpleNamespace(fit=fit)


LIBRARIES: dict[str, Find] = {
    "fastml": in_fastml,
    "scipy": in_scipy,
    "sklearn": in_sklearn,
    "sklearnex": patched_in("sklearnex.patch_sklearn", "sklearnex", "daal4py"),
    "aoclda": without_positive(patched_in("aoclda.sklearn.skpatch", "aoclda")),
    "faiss": {"neighbors.NearestNeighbors": FaissNeighbors}.__getitem__,
    "fastcluster": {"hierarchy.linkage": fastcluster_linkage}.__getitem__,
    "hdbscan_rs": {"cluster.HDBSCAN": rust_hdbscan}.__getitem__,
    "lightgbm": boosters("lightgbm"),
    "hessboost": boosters("hessboost"),
    "implicit": {"recommend.ImplicitALS": implicit_als}.__getitem__,
}
