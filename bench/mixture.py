import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from bench.job import Array, Job, blobs, normal, spaced, use, words


def mixture_job(shape: str, d: int, k: int, goal: float, start: str) -> Job:
    def by(library: str) -> Callable[[Array], float]:
        def run(X: Array) -> float:
            model = use(f"{library}.mixture.GaussianMixture")(
                k, covariance_type=shape, init_params=start, max_iter=20, tol=0, random_state=0
            )
            with warnings.catch_warnings(action="ignore"):  # that 20 rounds have not converged
                return model.fit(X).lower_bound_

        return run

    name = f"Gaussian mixture, 20 rounds from {start}, 200,000 x {d}, {k} {shape}"
    runs = {library: by(library) for library in ("fastml", "sklearn")}
    return Job(name, goal, lambda: (blobs(k, 1, 200_000, d),), runs, lambda bound, X: np.array([bound]), 1e-6)


SVD_RUNS: dict[str, Callable[[Any], Array]] = {
    "fastml": lambda X: use("fastml.decomposition.TruncatedSVD")(50).fit(X).singular_values_,
    "scipy:propack": lambda X: use("scipy.sparse.linalg.svds")(X, 50, solver="propack", rng=0)[1],
    "sklearn:arpack": lambda X: (
        use("sklearn.decomposition.TruncatedSVD")(50, algorithm="arpack").fit(X).singular_values_
    ),
}


def image() -> tuple[Array, Any]:
    """The pixels of 160 x 160 noisy waves in three colours, and their grid."""
    across, down = np.indices((160, 160)).reshape(2, -1, 1)
    pixels = np.sin(across / [9, 17, 31]) * np.cos(down / [23, 11, 37]) + 0.1 * normal(160 * 160, 3)
    return pixels, use("sklearn.feature_extraction.image.grid_to_graph")(160, 160)


def neighbours() -> tuple[Array, Any]:
    X = normal(5000, 8)
    return X, use("sklearn.neighbors.kneighbors_graph")(X, 10)


def graph_job(method: str, name: str, make: Callable[[], tuple[Array, Any]]) -> Job:
    def by(library: str) -> Callable[[Array, Any], Array]:
        def run(X: Array, graph: Any) -> Array:
            kind = use(f"{library}.cluster.AgglomerativeClustering")
            return kind(20, connectivity=graph, linkage=method, compute_distances=True).fit(X).distances_

        return run

    return Job(f"linkage {method}, along {name}", 3, make, {name: by(name) for name in ("fastml", "sklearn")}, spaced)


GRAPHS = {"an image of 160 x 160": image, "10 neighbours of 5,000 x 8": neighbours}

JOBS = [
    *(mixture_job("full", 16, 20, 25, start) for start in ("kmeans", "random_from_data")),
    *(mixture_job("diag", 32, 64, 12, start) for start in ("kmeans", "random_from_data")),
    Job(
        "TruncatedSVD, words 100,000 x 50,000 to 50",
        4,
        lambda: words(100_000, 50_000)[:1],
        SVD_RUNS,
        lambda singular, X: np.sort(singular),
    ),
    *(graph_job(method, *graph) for graph in GRAPHS.items() for method in ("ward", "complete", "average", "single")),
]
