from collections.abc import Callable
from typing import Any

import numpy as np

from bench.job import DATA, Array, Job, blobs, digits, use

MIN_SAMPLES = 10
MIN_CLUSTER_SIZE = 50


def share_clustered(labels: Any, X: Array) -> list[float]:
    """The peers agree on what is noise, but not on borders or numbering, and aoclda splits some clusters."""
    return [1, float(np.mean(np.asarray(labels) >= 0))]


def shares(labels: Any, X: Array) -> list[float]:
    """That, and the share in the largest cluster. The peers break ties in ways of their own."""
    return [*share_clustered(labels, X), np.bincount(np.asarray(labels) + 1)[1:].max(initial=0) / len(X)]


def by_aoclda(X: Array, eps: float) -> Array:
    algorithm = "kd_tree" if X.shape[1] < 8 else "brute"
    return use("aoclda.clustering.DBSCAN")(MIN_SAMPLES, algorithm=algorithm, eps=eps).fit(X).labels


def dbscan_job(name: str, goal: float, make: Callable[[], Array], eps: float, *peers: str, **options: Any) -> Job:
    def estimator(path: str, **more: Any) -> Callable[[Array], Array]:
        return lambda X: use(path)(eps, min_samples=MIN_SAMPLES, **options, **more).fit_predict(X)

    runs: dict[str, Callable[[Array], Array]] = {
        "fastml": estimator("fastml.cluster.DBSCAN"),
        "sklearn": estimator("sklearn.cluster.DBSCAN", n_jobs=-1),
        "dbscan": lambda X: use("dbscan.DBSCAN")(X, eps, MIN_SAMPLES)[0],
        "aoclda": lambda X: by_aoclda(X, eps),
    }
    chosen = {key: runs[key] for key in ("fastml", *peers)}
    return Job(f"DBSCAN, {name}", goal, lambda: (make(),), chosen, share_clustered, 0.001)


def hdbscan_job(name: str, goal: float, make: Callable[[], Array], *peers: str) -> Job:
    def estimator(path: str, min_samples: int = MIN_SAMPLES, **options: Any) -> Callable[[Array], Array]:
        return lambda X: use(path)(min_cluster_size=MIN_CLUSTER_SIZE, min_samples=min_samples, **options).fit_predict(X)

    runs = {
        "fastml": estimator("fastml.cluster.HDBSCAN"),
        "sklearn": estimator("sklearn.cluster.HDBSCAN", n_jobs=-1, copy=True),
        "hdbscan_rs": estimator("hdbscan_rs.HDBSCAN"),
        # Its min_samples leaves out the point itself.
        "hdbscan": estimator("hdbscan.HDBSCAN", MIN_SAMPLES - 1, core_dist_n_jobs=-1, approx_min_span_tree=False),
    }
    chosen = {key: runs[key] for key in ("fastml", *peers)}
    return Job(f"HDBSCAN, {name}", goal, lambda: (make(),), chosen, shares, 0.02)


def components(n: int) -> Array:
    """The first 50 principal components of the digits."""
    X = digits(n=n, dtype=np.float64)
    X -= X.mean(axis=0)
    return X @ np.linalg.eigh(X.T @ X)[1][:, :-51:-1]


def places() -> Array:
    table = use("pandas.read_csv")(DATA / "cities" / "world_cities.csv.gz", usecols=["latitude", "longitude"])
    return np.radians(table.to_numpy())


JOBS = [
    dbscan_job("blobs 1,000,000 x 2", 2, lambda: blobs(30, 0.3, 1_000_000, 2), 0.02, "dbscan", "aoclda"),
    dbscan_job("blobs 100,000 x 16", 8, lambda: blobs(30, 1, 100_000, 16), 3.5, "aoclda"),
    dbscan_job(
        "float32 blobs 50,000 x 128", 3, lambda: blobs(100, 1, 50_000, 128, 0, np.float32), 14, "aoclda", "sklearn"
    ),
    dbscan_job("69,472 places, haversine", 3, places, 20 / 6371, "sklearn", metric="haversine"),
    hdbscan_job("blobs 500,000 x 2", 3, lambda: blobs(30, 0.3, 500_000, 2), "hdbscan_rs"),
    hdbscan_job("blobs 50,000 x 16", 6, lambda: blobs(30, 1, 50_000, 16), "hdbscan_rs"),
    hdbscan_job("20,000 digits in 50 components", 10, lambda: components(20_000), "hdbscan_rs"),
    hdbscan_job("blobs 20,000 x 2", 3, lambda: blobs(30, 0.3, 20_000, 2), "hdbscan_rs", "hdbscan", "sklearn"),
]
