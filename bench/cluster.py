from collections.abc import Callable
from typing import Any

import numpy as np

from bench.job import Array, Job, blobs, digits, normal, spaced, uniform, use

ROUNDS = 20


def inertia(centres: Array, X: Array, *rest: Any) -> float:
    """On a sample, by NumPy, so that every library is judged alike."""
    points, places = X[:: len(X) // 20_000 + 1].astype(float), np.asarray(centres, float)
    return float((((places**2).sum(axis=1) - 2 * points @ places.T).min(axis=1) + (points**2).sum(axis=1)).mean())


def by_aoclda(X: Array, k: int, n_init: int = 1, **options: Any) -> Array:
    model = use("aoclda.clustering.kmeans")(k, n_init=n_init, **options)
    model.fit(X)
    return model.cluster_centres


def by_faiss(X: Array, start: Array) -> Array:
    model = use("faiss.Kmeans")(
        X.shape[1], len(start), niter=ROUNDS, max_points_per_centroid=len(X), min_points_per_centroid=1
    )
    model.train(X, init_centroids=start)
    return model.centroids


def by_superkmeans(X: Array, start: Array) -> Array:
    """It draws its own starting rows."""
    options = {"iters": ROUNDS, "sampling_fraction": 1.0, "early_termination": False, "hierarchical": False}
    return use("superkmeans.SuperKMeans")(len(start), X.shape[1], max_points_per_cluster=len(X), **options).train(X)


def rounds_job(name: str, k: int, goal: float, make: Callable[[], Array], single: bool = False) -> Job:
    def inputs() -> tuple[Array, Array]:
        X = make()
        return X, X[np.random.default_rng(0).choice(len(X), k, replace=False)]

    def estimator(library: str, **options: Any) -> Callable[..., Array]:
        path = f"{library}.cluster.KMeans"
        return lambda X, start: (
            use(path)(k, init=start, n_init=1, max_iter=ROUNDS, tol=0, **options).fit(X).cluster_centers_
        )

    runs = {library: estimator(library) for library in ("fastml", "sklearn", "sklearnex")}
    runs["aoclda"] = lambda X, start: by_aoclda(X, k, C=start, max_iter=ROUNDS, tol=0.0)
    runs["aoclda:elkan"] = lambda X, start: by_aoclda(X, k, C=start, max_iter=ROUNDS, tol=0.0, algorithm="elkan")
    if single:
        runs |= {"faiss": by_faiss, "superkmeans": by_superkmeans}
    return Job(f"k-means, {ROUNDS} rounds, {name}, k={k}", goal, inputs, runs, inertia, 0.02 if single else 1e-3)


def defaults_job(name: str, k: int, goal: float, make: Callable[[], Array], n_init: int = 1) -> Job:
    def estimator(library: str) -> Callable[..., Array]:
        return lambda X: use(f"{library}.cluster.KMeans")(k, n_init=n_init, random_state=0).fit(X).cluster_centers_

    runs = {library: estimator(library) for library in ("fastml", "sklearn", "sklearnex")}
    runs["aoclda"] = lambda X: by_aoclda(X, k, n_init, seed=0)
    how = "defaults" if n_init == 1 else f"{n_init} starts"
    return Job(f"k-means, {how}, {name}, k={k}", goal, lambda: (make(),), runs, inertia, 0.05)


JOBS = [
    rounds_job("blobs 1,000,000 x 2", 100, 3.5, lambda: blobs(100, 0.3, 1_000_000, 2)),
    rounds_job("blobs 200,000 x 32", 64, 3, lambda: blobs(100, 2, 200_000, 32)),
    rounds_job("float32 blobs 200,000 x 128", 1000, 3, lambda: blobs(300, 3, 200_000, 128, 0, np.float32), True),
    rounds_job("digits", 10, 3, digits, True),
    rounds_job("digits", 256, 5, digits, True),
    rounds_job("uniform 200,000 x 16", 50, 1, lambda: uniform(200_000, 16)),
    rounds_job("float32 uniform 100,000 x 100", 100, 1.5, lambda: uniform(100_000, 100).astype(np.float32), True),
    rounds_job("150 x 4", 3, 1, lambda: blobs(3, 1, 150, 4)),
    defaults_job("digits", 64, 6, digits),
    defaults_job("blobs 20,000 x 16", 20, 3, lambda: blobs(30, 2, 20_000, 16), n_init=16),
    defaults_job("150 x 4", 3, 1, lambda: blobs(3, 0.3, 150, 4)),
    Job(
        "silhouette, 20,000 x 16",
        12,
        lambda: (normal(20_000, 16), np.arange(20_000) % 30),
        {
            "fastml": lambda X, labels: use("fastml.metrics.silhouette_samples")(X, labels),
            "sklearn": lambda X, labels: use("sklearn.metrics.silhouette_samples")(X, labels),
        },
        spaced,
    ),
]
