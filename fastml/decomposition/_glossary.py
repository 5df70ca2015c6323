"""The docstring entries that `PCA` and `TruncatedSVD` share."""

from fastml._core import docstrings

documented = docstrings.documented.extended("""
tol : float, default=0.0
    It changes nothing, as the result is never approximated.
n_oversamples : int, default=10
    It changes nothing, like `tol`.
power_iteration_normalizer : str, default="auto"
    It changes nothing, like `tol`.
random_state : object, default=None
    It changes nothing, as every fit gives the same result.
X.coordinates : array-like of shape (n_samples, n_components)
    Coordinates along the components, as `transform` returns them.
singular_values_ : ndarray of shape (n_components,)
    The singular value of each component, from the greatest down.
explained_variance_ratio_ : ndarray of shape (n_components,)
    Each of those as a share of the features' total variance.
""")
