"""Every job, by topic."""

from importlib import import_module

from bench.job import Job

_NAMES = (
    "distance",
    "neighbors",
    "hierarchy",
    "cluster",
    "density",
    "manifold",
    "mixture",
    "knapsack",
    "text",
    "linear",
    "logistic",
    "sparse_logistic",
    "lasso",
    "linear_svm",
    "tree",
    "forest",
    "boosting",
    "svm",
    "learning",
)

TOPICS: dict[str, list[Job]] = {name: import_module(f"bench.{name}").JOBS for name in _NAMES}
JOBS = {job.name: job for jobs in TOPICS.values() for job in jobs}
