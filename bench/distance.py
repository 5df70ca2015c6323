from collections.abc import Callable
from typing import Any

import numpy as np

from bench.job import Array, Job, normal, spaced, use


def torch_cdist(A: Array, B: Array, p: float) -> Any:
    tensor = use("torch.from_numpy")
    return use("torch.cdist")(tensor(A), tensor(B), p).numpy()


def cdist_job(metric: str, n: int, d: int, goal: float, p: float = 2, dtype: Any = np.float64) -> Job:
    options = {"p": p} if metric == "minkowski" else {}
    aocl_name = {"euclidean": "euclidean_gemm", "cityblock": "manhattan"}.get(metric, metric)
    ours = "fastml.distance.cdist" if dtype == np.float64 else "fastml.metrics.pairwise_distances"
    runs: dict[str, Callable[..., Any]] = {
        "fastml": lambda A, B: use(ours)(A, B, metric, **options),
        "scipy": lambda A, B: use("scipy.spatial.distance.cdist")(A, B, metric, **options),
        "sklearn": lambda A, B: use("sklearn.metrics.pairwise_distances")(
            A, B, metric, n_jobs=None if p == 2 else -1, **options
        ),
        "aoclda": lambda A, B: use("aoclda.metrics.pairwise_distances")(A, B, aocl_name, p),
        "torch": lambda A, B: torch_cdist(A, B, p),
    }
    name = f"{ours.rpartition('.')[2]} {metric}{f' p={p}' if options else ''}, {np.dtype(dtype)} {n} x {n}, d={d}"
    return Job(
        name,
        goal,
        lambda: (normal(n, d, 0, dtype), normal(n, d, 1, dtype)),
        runs,
        spaced,
        1e-7 if dtype == np.float64 else 1e-5,
    )


def pairwise_job(function: str, shapes: str, make: Callable[[], tuple[Any, ...]]) -> Job:
    def through(library: str) -> Callable[..., Any]:
        return lambda *inputs: use(f"{library}.metrics.pairwise.{function}")(*inputs)

    return Job(
        f"{function}, {shapes}", 1.2, make, {name: through(name) for name in ("fastml", "sklearn")}, spaced, 1e-5
    )


def estimated_job(metric: str, n: int, d: int) -> Job:
    """A small call, in which estimating the metric's parameter is much of the work."""
    runs: dict[str, Callable[..., Any]] = {
        "fastml": lambda A, B: use("fastml.distance.cdist")(A, B, metric),
        "scipy": lambda A, B: use("scipy.spatial.distance.cdist")(A, B, metric),
    }
    return Job(f"cdist {metric}, {n} x {n}, d={d}", 1.2, lambda: (normal(n, d), normal(n, d, 1)), runs, spaced)


def frames(n: int, d: int) -> tuple[Any, ...]:
    return tuple(use("pandas.DataFrame")(normal(n, d, seed)) for seed in (0, 1))


JOBS = [
    cdist_job("euclidean", 4000, 3, 4),
    cdist_job("euclidean", 4000, 32, 4),
    cdist_job("euclidean", 3000, 784, 1.2),
    cdist_job("euclidean", 30, 4, 1),
    cdist_job("euclidean", 4000, 128, 2.5, dtype=np.float32),
    cdist_job("cityblock", 3000, 784, 3, p=1),
    cdist_job("minkowski", 2000, 32, 8, p=1.7),
    Job(
        "pdist cosine, 5000, d=256",
        3,
        lambda: (normal(5000, 256),),
        {
            "fastml": lambda X: use("fastml.distance.pdist")(X, "cosine"),
            "scipy": lambda X: use("scipy.spatial.distance.pdist")(X, "cosine"),
            "sklearn": lambda X: use("scipy.spatial.distance.squareform")(
                use("sklearn.metrics.pairwise.cosine_distances")(X), checks=False
            ),
        },
        spaced,
    ),
    pairwise_job(
        "cosine_similarity",
        "float32 100,000 x 3, d=4",
        lambda: (normal(100_000, 4, 0, np.float32), normal(3, 4, 1, np.float32)),
    ),
    pairwise_job("cosine_similarity", "1,000 x 1,000, d=50", lambda: (normal(1000, 50),)),
    pairwise_job("linear_kernel", "1 x 20,000, d=300", lambda: (normal(1, 300), normal(20_000, 300, 1))),
    pairwise_job("paired_distances", "frames of 20,000 x 10", lambda: frames(20_000, 10)),
    estimated_job("mahalanobis", 60, 8),
    estimated_job("seuclidean", 100, 10),
]
