from collections.abc import Callable
from typing import Any

import numpy as np

from bench.job import Array, Job, digits, use


def components(n: int) -> Array:
    """The first 50 principal components of n digits."""
    pixels = digits(n=n, dtype=np.float64)
    pixels -= pixels.mean(axis=0)
    return (pixels @ np.linalg.eigh(pixels.T @ pixels)[1][:, :-51:-1]).astype(np.float32)


def neighbours_kept(embedding: Any, X: Array) -> float:
    """The share of each row's ten nearest neighbours that are among its ten nearest on the map."""
    search = use("sklearn.neighbors.NearestNeighbors")(n_neighbors=10)
    before, after = (search.fit(np.asarray(points)).kneighbors(return_distance=False) for points in (X, embedding))
    return float((before[:, :, None] == after[:, None, :]).any(axis=2).mean())


def tsne_job(n: int) -> Job:
    """Every library takes 1,000 steps on exact neighbours. tsne-h2pack has only the random start."""

    def mapped(path: str, **options: Any) -> Callable[[Array], Array]:
        return lambda X: use(path)(init="random", random_state=0, **options).fit_transform(X)

    runs: dict[str, Callable[..., Any]] = {
        "fastml": mapped("fastml.manifold.TSNE"),
        "tsne_h2pack": mapped("tsne_h2pack.TSNE", knn_method="exact", n_jobs=-1),
    }
    if n <= 5000:  # beyond that, these take over half a minute a run
        runs["sklearn"] = mapped("sklearn.manifold.TSNE", n_jobs=-1)
        runs["openTSNE"] = lambda X: use("openTSNE.TSNE")(
            n_iter=750, initialization="random", neighbors="exact", n_jobs=-1, random_state=0
        ).fit(X)
    return Job(f"t-SNE, {n:,} digits in 50 components", 2, lambda: (components(n),), runs, neighbours_kept, 0.02)


JOBS = [tsne_job(5000), tsne_job(30_000)]
