"""The docstring entries that the searches share."""

from fastml._core import docstrings

documented = docstrings.documented.extended("""
X.points : array-like or sparse matrix of shape (n_samples, n_features)
    The points to search among, or with ``metric="precomputed"`` the dense square matrix of their distances.
X.queries : array-like or sparse matrix of shape (n_queries, n_features), or None
    The queries, or with ``metric="precomputed"`` their distances to the fitted points. None stands for the fitted
    points, each of which is then left out of its own neighbours.
X.or_model : array-like or sparse matrix of shape (n_samples, n_features), or NearestNeighbors
    The points, or a model that is fitted to them, whose own metric is then used.
sample_weight : array-like of shape (n_samples,), default=None
    A factor on each point's vote. A point of weight 0 is never a neighbour.
n_neighbors : int, default=5
    The number of neighbours to find.
n_neighbors.query : int, default=None
    The number of neighbours to find. None is the estimator's own.
radius.query : float or array-like of shape (n_queries,), default=None
    The greatest distance to a neighbour, for all the queries or for each. None is the estimator's own.
weights : {"uniform", "distance"} or callable, default="uniform"
    What a neighbour's vote weighs: the same as any other's, one over its distance, or what a function makes of the
    array of distances. Under "distance", any neighbours at distance 0 have the only votes.
algorithm : {"auto", "ball_tree", "kd_tree", "brute"}, default="auto"
    Only a hint. The search is exact, and its method is picked from the data.
leaf_size : int, default=30
    Only a hint, like `algorithm`.
metric : str or callable, default="minkowski"
    The name of a metric in `fastml.distance`, a function of two rows, or "precomputed". With "inner_product", the
    nearest points are those with the greatest dot product, and a distance is minus that product.
p : float, default=2
    The power of the "minkowski" metric: 1 is Manhattan, and 2 is Euclidean.
return_distance : bool
    Whether to return the distances too.
sort_results : bool, default=False
    Whether each query's neighbours come nearest first, and not in the order of their indices.
mode : {"connectivity", "distance"}, default="connectivity"
    Whether the graph stores a 1 for each neighbour, or its distance.
include_self : bool or "auto", default=False
    Whether a point can be its own neighbour. "auto" is true for "connectivity" and false for "distance".
graph : sparse matrix of shape (n_queries, n_samples_fit)
    A SciPy CSR matrix, in which each query's row holds its neighbours.
graph.square : sparse matrix of shape (n_samples, n_samples)
    A SciPy CSR matrix, in which each point's row holds its neighbours.
effective_metric_ : str or callable
    The metric in use, such as "euclidean" for "minkowski" with ``p=2``.
effective_metric_params_ : dict
    Its arguments.
n_samples_fit_ : int
    The number of fitted points.
""")
