from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from bench.job import Array, Job, blobs, digits, spaced, uniform, use


def by_faiss(X: Array, queries: Array, k: int, metric: str) -> Array:
    if metric == "manhattan":
        return use("faiss.knn")(queries, X, k, use("faiss.METRIC_L1"))[0]
    if metric == "inner_product":
        return -use("faiss.knn")(queries, X, k, use("faiss.METRIC_INNER_PRODUCT"))[0]
    return np.sqrt(use("faiss.knn")(queries, X, k)[0])


def by_aoclda(X: Array, queries: Array, k: int, metric: str) -> Array:
    low = X.shape[1] < 8
    name = "euclidean_gemm" if metric == "euclidean" and not low else metric
    model = use("aoclda.neighbors.nearest_neighbors")(k, algorithm="kd_tree" if low else "brute", metric=name)
    model.fit(X)
    return model.kneighbors(queries, k)[0]


def search_job(
    name: str,
    goal: float,
    make: Callable[[], tuple[Array, Array]],
    k: int,
    metric: str = "euclidean",
    low: bool = False,
) -> Job:
    def inputs() -> tuple[Any, ...]:
        given = make()
        return given, [a.astype(np.float32) if a.itemsize < 4 else a for a in given]  # for us, and for the peers

    def estimator(path: str, **options: Any) -> Callable[..., Array]:
        return lambda X, queries: use(path)(n_neighbors=k, metric=metric, **options).fit(X).kneighbors(queries)[0]

    peers: dict[str, Callable[..., Array]] = {
        "sklearn": estimator("sklearn.neighbors.NearestNeighbors", n_jobs=-1),
        "sklearnex": estimator("sklearnex.neighbors.NearestNeighbors"),
        "aoclda": lambda X, queries: by_aoclda(X, queries, k, metric),
    }
    if low:
        peers["pykdtree"] = lambda X, queries: use("pykdtree.kdtree.KDTree")(X).query(queries, k)[0]
        peers["scipy"] = lambda X, queries: use("scipy.spatial.KDTree")(X).query(queries, k, workers=-1)[0]
    else:
        peers["faiss"] = lambda X, queries: by_faiss(X, queries, k, metric)
    if metric == "manhattan":  # these take over half a minute a run
        del peers["sklearn"], peers["sklearnex"]
    if metric == "inner_product":  # which the others lack
        peers = {"faiss": peers["faiss"]}

    def on(which: int, run: Callable[..., Array]) -> Callable[..., Array]:
        return lambda *both: run(*both[which])

    runs = {"fastml": on(0, estimator("fastml.neighbors.NearestNeighbors"))} | {
        name: on(1, run) for name, run in peers.items()
    }
    return Job(f"{k} nearest, {name}", goal, inputs, runs, spaced, 1e-4)


def single_query_job(name: str, make: Callable[[], Array]) -> Job:
    @cache
    def fitted(library: str) -> Any:
        return use(f"{library}.neighbors.NearestNeighbors")().fit(make())

    runs: dict[str, Callable[..., Any]] = {
        "fastml": lambda query: fitted("fastml").kneighbors(query)[0],
        "sklearn": lambda query: fitted("sklearn").kneighbors(query)[0],
    }
    return Job(f"one query, {name}", 5, lambda: (make()[:2].mean(axis=0, keepdims=True),), runs, spaced, 1e-4)


def heavy_tailed(n: int, d: int, seed: int) -> Array:
    """Student's t with 2 degrees of freedom, whose outliers leave 8 bits too coarse."""
    return np.random.default_rng(seed).standard_t(2, (n, d)).astype(np.float32)


JOBS = [
    search_job("uint8 digits, 10,000 queries", 8, lambda: (digits(dtype=np.uint8), digits("test", dtype=np.uint8)), 5),
    search_job("float32 digits, 10,000 queries", 8, lambda: (digits(), digits("test")), 5),
    search_job(
        "uint8 digits, cityblock, 1,000 queries",
        4,
        lambda: (digits(dtype=np.uint8), digits("test", 1000, np.uint8)),
        5,
        "manhattan",
    ),
    search_job(
        "float32 blobs 200,000 x 128, 5,000 queries",
        4,
        lambda: (blobs(300, 3, 200_000, 128, 0, np.float32), blobs(300, 3, 5000, 128, 1, np.float32)),
        10,
    ),
    search_job(
        "uniform 1,000,000 x 3, 200,000 queries",
        4,
        lambda: (uniform(1_000_000, 3), uniform(200_000, 3, 1)),
        10,
        low=True,
    ),
    search_job(
        "float32 heavy tails 1,500 x 400, 1,500 queries",
        1.2,
        lambda: (heavy_tailed(1500, 400, 0), heavy_tailed(1500, 400, 1)),
        5,
    ),
    search_job(
        "float16 blobs 100,000 x 384, inner product, 2,000 queries",
        1.2,
        lambda: (blobs(300, 3, 100_000, 384, 0, np.float16), blobs(300, 3, 2000, 384, 1, np.float16)),
        10,
        "inner_product",
    ),
    single_query_job("float32 digits", digits),
    single_query_job("uniform 1,000,000 x 3", lambda: uniform(1_000_000, 3)),
]
