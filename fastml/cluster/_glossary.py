"""The docstring entries that the clusterers share."""

from fastml._core import docstrings

documented = docstrings.documented.extended("""
init : {"k-means++", "random"}, array-like or callable, default="k-means++"
    How to start: from well-spread rows, from random rows, from an array of shape (n_clusters, n_features), or from
    what a function of ``(X, n_clusters, random_state)`` returns.
n_clusters : int, default=8
    The number of centres.
cluster_centers_ : ndarray of shape (n_clusters, n_features)
    The centres. They are float32 if X was, and otherwise float64.
eps : float, default=0.5
    The greatest distance between neighbours.
min_samples : int, default=5
    The number, or total weight, of the neighbours that make a sample a core. It counts as its own neighbour.
algorithm : {"auto", "ball_tree", "kd_tree", "brute"}, default="auto"
    Only a hint. The search is exact, and its method is picked from the data.
leaf_size : int
    Only a hint, like `algorithm`.
sample_weight.signed : array-like of shape (n_samples,), default=None
    What each sample counts for, toward `min_samples`. One of weight 0 is never a core and changes no other's label.
    A negative weight counts against its neighbours.
""")
