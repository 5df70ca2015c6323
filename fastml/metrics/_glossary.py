"""The docstring entries that the pairwise functions share."""

from fastml._core import docstrings

documented = docstrings.documented.extended("""
X : array-like or sparse matrix of shape (n_samples_X, n_features)
    The first points, one in each row.
Y : array-like or sparse matrix of shape (n_samples_Y, n_features), default=None
    The second points. None is X itself.
Y.required : array-like or sparse matrix of shape (n_samples_Y, n_features)
    The second points.
Y.paired : array-like or sparse matrix of shape (n_samples_X, n_features)
    A partner for each of them.
metric : str or callable, default="euclidean"
    The name of a metric in `fastml.distance`, or a function of two rows. Sparse input takes only the unweighted
    "euclidean", "sqeuclidean", "cityblock" and "cosine".
axis : {0, 1}, default=1
    With 0, the roles are swapped: each row of Y gets its nearest row of X.
metric_kwargs : dict, default=None
    The metric's own arguments.
dense_output : bool, default=True
    The result is always dense. If both inputs are sparse, False raises an error.
gamma : float, default=None
    How fast the kernel falls with distance. None is ``1 / n_features``.
distances : ndarray of shape (n_samples_X, n_samples_Y)
    It is float32 if both inputs are, and otherwise float64.
kernel : ndarray of shape (n_samples_X, n_samples_Y)
    It is float32 if both inputs are, and otherwise float64.
distances.paired : ndarray of shape (n_samples_X,)
    The distance within each pair.
argmin : ndarray of shape (n_samples_X,)
    The position of each row's nearest. A tie goes to the lowest.
""")
