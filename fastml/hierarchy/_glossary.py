"""The docstring entries that the functions on trees share."""

from fastml._core import docstrings

documented = docstrings.documented.extended("""
Z : array-like of shape (n - 1, 4)
    A tree of n observations, as `linkage` returns it.
Z.result : ndarray of shape (n - 1, 4)
    The linkage matrix. Row i holds the two clusters merged, their distance, and the size of their union, which
    becomes cluster n + i. Clusters below n are single observations.
y : array-like of shape (n, n_features), (n * (n - 1) / 2,) or (n, n)
    The observations, one in each row; or their condensed distances, as `fastml.distance.pdist` returns them; or,
    with ``metric="precomputed"``, their square matrix of distances.
metric : str or callable, default=None
    The name of a metric in `fastml.distance`, a function of two vectors, or "precomputed". None is Euclidean, but
    refuses observations that look like a square matrix of distances.
metric.euclidean : {"euclidean", "precomputed"}, default=None
    How to read a matrix y: as observations, or as Euclidean distances. None reads observations, but refuses those
    that look like distances.
R : array-like of shape (n - 1, 4)
    The tree's inconsistency matrix, as `inconsistent` returns it.
t : float
    The threshold of the `criterion`, or for "maxclust" the most clusters.
depth : int, default=2
    How many levels of merges the "inconsistent" criterion compares.
warning : bool, default=False
    Whether to say what is wrong in a `ClusterWarning`.
throw : bool, default=False
    Whether to raise it as an error instead.
name : str, default=None
    What that message calls the matrix.
labels : ndarray of shape (n,)
    Each observation's cluster, as int32 counted from 1.
""")
