"""Every job, by topic."""

from importlib import import_module

from bench.job import Job

# topic: the family that the manual counts it in
FAMILIES = {
    "distance": "distances",
    "neighbors": "neighbours",
    "hierarchy": "linkage",
    "cluster": "k-means, silhouette",
    "density": "DBSCAN, HDBSCAN",
    "manifold": "t-SNE",
    "mixture": "mixtures, SVD, constrained linkage",
    "knapsack": "knapsacks, subsets",
    "text": "sparse distances and clustering",
    "linear": "least squares, PCA, scaling",
    "logistic": "logistic regression",
    "sparse_logistic": "logistic regression",
    "lasso": "lasso",
    "linear_svm": "linear SVMs",
    "tree": "trees",
    "forest": "forests",
    "boosting": "boosting",
    "svm": "kernel SVMs",
    "learning": "networks, recommenders",
}

TOPICS: dict[str, list[Job]] = {name: import_module(f"bench.{name}").JOBS for name in FAMILIES}
JOBS = {job.name: job for jobs in TOPICS.values() for job in jobs}
