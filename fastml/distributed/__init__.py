"""Estimators for Dask arrays, on Dask's local scheduler or on the cluster of the current `distributed.Client`.

Each block of rows runs the single-machine kernels and returns a small result. Results merge in the order of the
blocks, and the data is never gathered.
"""

from fastml._core.runtime.extras import needs_extra

with needs_extra("dask", "fastml.distributed"):
    from fastml.distributed._kmeans import KMeans
    from fastml.distributed._knapsack import solve_knapsack
    from fastml.distributed._linear import PCA, LinearRegression
    from fastml.distributed._logistic import LogisticRegression
    from fastml.distributed._neighbors import KNeighborsClassifier, NearestNeighbors

__all__ = [
    "PCA",
    "KMeans",
    "KNeighborsClassifier",
    "LinearRegression",
    "LogisticRegression",
    "NearestNeighbors",
    "solve_knapsack",
]
