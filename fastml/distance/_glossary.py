"""The docstring entries that the distances share."""

from fastml._core import docstrings

documented = docstrings.documented.extended("""
u : array-like of shape (n_features,)
    One vector.
v : array-like of shape (n_features,)
    The other.
w : array-like of shape (n_features,), default=None
    A weight of 0 or more on each feature's term. A feature of weight 0 is as if absent.
distance : float
    The same as `cdist` gives, up to rounding.
metric : str or callable, default="euclidean"
    The name of any of this module's functions of two vectors, such as "cityblock" or "cosine", or a function of two
    rows.
out : ndarray, default=None
    Where to put the result. It must be writable, C-ordered float64 of the right shape.
throw : bool, default=False
    Whether to raise what is wrong as a ValueError.
warning : bool, default=False
    Whether to say what is wrong in a warning.
""")
