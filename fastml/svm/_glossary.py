"""The docstring entries that the support vector machines share."""

from fastml._core import docstrings

documented = docstrings.documented.extended("""
X.kernel : array-like or sparse matrix of shape (n_samples, n_features)
    The samples. With ``kernel="precomputed"``, it is the dense matrix of their kernel values, with a column for
    each training sample.
sample_weight : array-like of shape (n_samples,), default=None
    A factor on each sample's `C`. No weight may be negative, and a sample of weight 0 is as if absent.
C : float, default=1.0
    The weight of the training errors against the penalty on the model. Smaller values give a smoother model.
kernel : {"rbf", "linear", "poly", "sigmoid", "precomputed"} or callable, default="rbf"
    The first four are ``exp(-gamma * |x - y|**2)``, ``x @ y``, ``(gamma * x @ y + coef0)**degree`` and ``tanh(gamma
    * x @ y + coef0)``. A function takes two matrices of samples, and returns their kernel matrix.
degree : int, default=3
    The power of the "poly" kernel.
gamma : {"scale", "auto"} or float, default="scale"
    The factor in those formulas. "scale" is ``1 / (n_features * X.var())``, and "auto" is ``1 / n_features``.
coef0 : float, default=0.0
    The constant of the "poly" and "sigmoid" kernels.
shrinking : bool, default=True
    Whether to set settled samples aside until the final check. It affects the speed, not the optimum.
tol : float, default=1e-3
    The largest violation of the conditions for an optimum that is accepted.
cache_size : float, default=200
    The megabytes of kernel values to keep. The result does not depend on it.
max_iter : int, default=-1
    The most steps for one machine, or -1 to let it finish. A fit that stops short warns. A limit also turns off
    Newton's method, which is what makes the linear and polynomial kernels quick on unscaled features.
random_state : object, default=None
    It changes nothing, as every fit gives the same result.
support_ : ndarray of shape (n_vectors,)
    The rows of X that are support vectors.
support_vectors_ : ndarray or sparse matrix of shape (n_vectors, n_features)
    Those rows. It is sparse if X was, as are `dual_coef_` and `coef_`, and empty for a precomputed kernel.
fit_status_ : int
    1 if `max_iter` cut the fit short, and otherwise 0.
shape_fit_ : tuple of int
    The shape of X in `fit`.
dual : "auto" or bool, default="auto"
    Only a hint. Any value goes with any loss, and gives the same result.
tol.linear : float, default=1e-4
    The objective ends within about ``tol ** 2`` of its minimum, relatively, or ``tol / 100`` if the loss is not
    squared.
fit_intercept : bool, default=True
    Whether to fit an intercept.
intercept_scaling : float, default=1.0
    The penalty counts ``intercept_ / intercept_scaling`` as one more coefficient, so a large value frees the
    intercept.
max_iter.linear : int, default=1000
    The most Newton steps, or rounds of coordinate descent, for one machine. A fit that stops short warns.
""")
