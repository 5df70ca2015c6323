from collections.abc import Callable
from typing import Any

import numpy as np

from bench.job import Array, Job, blobs, digits, normal, spaced, uniform, use

FROM_POINTS = ("single", "ward", "centroid", "median")


def by_dot_products(X: Array, method: str) -> Array:
    square = use("sklearn.metrics.pairwise_distances")(X)
    return use("fastcluster.linkage")(
        use("scipy.spatial.distance.squareform")(square, checks=False), method, preserve_input=False
    )


def heights(result: Array, *inputs: Any) -> Array:
    return spaced(np.sort(result[:, 2] if result.ndim == 2 else result)[::-1])


def linkage_job(method: str, name: str, goal: float, make: Callable[[], Array], *peers: str) -> Job:
    runs: dict[str, Callable[..., Any]] = {
        "fastml": lambda X: use("fastml.hierarchy.linkage")(X, method),
        "fastcluster": lambda X: use("fastcluster.linkage")(X, method),
        "fastcluster:vector": lambda X: use("fastcluster.linkage_vector")(X, method),
        "fastcluster:sklearn distances": lambda X: by_dot_products(X, method),
        "quitefastmst": lambda X: use("quitefastmst.mst_euclid")(X)[0],
        "scipy": lambda X: use("scipy.cluster.hierarchy.linkage")(X, method),
    }
    return Job(
        f"linkage {method}, {name}",
        goal,
        lambda: (make(),),
        {key: runs[key] for key in ("fastml", *peers)},
        heights,
        1e-6,
    )


def mid() -> Array:
    return blobs(30, 1, 20_000, 16)


def chain(n: int, growth: float) -> Array:
    """Each gap is longer than the last, so only one pair at a time are each other's nearest."""
    return np.cumsum(growth ** np.arange(n))[:, None] * np.ones(2)


def with_mass(n: int, d: int, share: float) -> Array:
    X = normal(n, d)
    X[np.random.default_rng(1).random(n) < share] = 0
    return X


AWKWARD: dict[str, Callable[[], Array]] = {
    "a chain of 3,000": lambda: chain(3000, 1.005),
    "3,000 copies of 20 points": lambda: normal(20, 5).repeat(150, axis=0),
    "uniform 3,000 x 10": lambda: uniform(3000, 10),
    "50 points": lambda: normal(50, 4),
}

JOBS = [
    linkage_job("single", "blobs 20,000 x 16", 4, mid, "quitefastmst", "fastcluster:vector"),
    linkage_job("single", "blobs 1,000,000 x 2", 3, lambda: blobs(30, 1, 1_000_000, 2), "quitefastmst"),
    linkage_job("complete", "blobs 20,000 x 16", 12, mid, "fastcluster"),
    linkage_job("average", "blobs 20,000 x 16", 12, mid, "fastcluster"),
    linkage_job("ward", "blobs 20,000 x 16", 15, mid, "fastcluster:vector"),
    linkage_job("ward", "blobs 100,000 x 2", 50, lambda: blobs(30, 1, 100_000, 2), "fastcluster:vector"),
    linkage_job("centroid", "blobs 20,000 x 16", 10, mid, "fastcluster:vector"),
    linkage_job(
        "average", "10,000 digits", 4, lambda: digits(n=10_000, dtype=np.float64), "fastcluster:sklearn distances"
    ),
    linkage_job(
        "ward", "10,000 digits", 4, lambda: digits(n=10_000, dtype=np.float64), "fastcluster:sklearn distances"
    ),
    linkage_job(
        "average",
        "condensed, 15,000 points",
        4,
        lambda: use("scipy.spatial.distance.pdist")(mid()[:15_000]),
        "fastcluster",
    ),
    linkage_job("average", "a chain of 12,000", 5, lambda: chain(12_000, 1.001), "fastcluster", "scipy"),
    linkage_job("average", "12,000 x 8, 8% of them zero", 5, lambda: with_mass(12_000, 8, 0.08), "fastcluster"),
    *(
        linkage_job(
            method, name, 1, make, "fastcluster", "scipy", *(["fastcluster:vector"] if method in FROM_POINTS else [])
        )
        for name, make in AWKWARD.items()
        for method in ("complete", "average", "weighted", *FROM_POINTS)
    ),
]
