"""The docstring entries that the linear models share."""

from fastml._core import docstrings

documented = docstrings.documented.extended("""
fit_intercept : bool, default=True
    Whether to fit an intercept, which is not penalised. If false, the fit passes through the origin.
copy_X : bool, default=True
    It changes nothing, as X is never modified.
positive : bool, default=False
    Whether to allow no negative coefficient. The intercept stays free.
random_state.unused : object, default=None
    It changes nothing, as nothing is random.
feature_names : sequence of str, default=None
    A name for each feature, such as an encoder's ``get_feature_names_out()``. None gives those seen in `fit`, or
    else feature_0, feature_1 and so on.
coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
    The coefficients, in a row for each target if there are several.
intercept_ : float or ndarray of shape (n_targets,)
    The prediction at the origin.
coef_.one : ndarray of shape (n_features,)
    The coefficients.
intercept_.one : float
    The prediction at the origin.
alpha.lasso : float, default=1.0
    The strength of the penalty. It acts on the coefficients in the features' own units, so standardise the features
    if it should treat them alike.
l1_ratio : float, default=0.5
    The share of the penalty that is L1: 1 is the lasso, and 0 is ridge regression.
precompute : bool, "auto" or array-like
    Only a hint, and a matrix given here is not read. The features' products are computed from X where that pays.
max_iter.lasso : int, default=1000
    The most iterations for one alpha. Each solves for a promising subset of the features. A fit that stops short
    warns.
tol.lasso : float, default=1e-4
    The fit is normally exact. Where that would cost too much, it stops once the objective is proved to be within
    this share of its minimum.
warm_start : bool, default=False
    Whether `fit` starts from the coefficients of the last fit.
selection : {"cyclic", "random"}, default="cyclic"
    Only a hint. The optimum does not depend on it.
check_input : bool, default=True
    It changes nothing, as the input is always checked.
eps : float, default=1e-3
    Where alphas are chosen for you, the last one over the first, which is the least that makes every coefficient 0.
alphas : int or array-like, default=100
    The alphas to try, or how many to space geometrically.
cv : int, splitter or iterable of (train, test), default=None
    The folds. A number gives so many runs of consecutive rows, and None gives five.
sparse_coef_ : sparse matrix of shape (n_targets, n_features)
    `coef_` as a SciPy CSR matrix.
dual_gap_ : float or ndarray of shape (n_targets,)
    A bound on how far the objective is above its minimum.
n_iter_.lasso : int or list of int
    The number of iterations, for each target.
dual_gap_.one : float
    A bound on how far the objective is above its minimum.
n_iter_.one : int
    The number of iterations in the fit to all the rows.
alpha_ : float
    The alpha with the least mean error on the held-out rows. Of equal ones, it is the greatest.
y.path : array-like of shape (n_samples,) or (n_samples, n_targets)
    The targets. Several are fitted together, so that they use the same features: the L1 term is then the sum, over
    the features, of the length of each one's coefficients.
n_alphas : int, default=100
    The number of alphas, if `alphas` is None.
alphas.path : int or array-like, default=None
    The alphas, or how many to space geometrically.
Xy : array-like, default=None
    It changes nothing. If it is given, it must equal ``X.T @ y``.
coef_init : array-like of shape (n_features,) or (n_targets, n_features), default=None
    Coefficients to start from.
return_n_iter : bool, default=False
    Whether to return `n_iters` too.
positive.path : bool, default=False
    Whether to allow no negative coefficient. y must then be a vector.
alphas.result : ndarray of shape (n_alphas,)
    The alphas, in falling order.
coefs : ndarray of shape (n_features, n_alphas) or (n_targets, n_features, n_alphas)
    The coefficients at each.
dual_gaps : ndarray of shape (n_alphas,)
    At each, a bound on how far the objective is above its minimum.
n_iters : list of int
    The number of iterations at each. It is returned only if `return_n_iter` is true.
penalty : {"auto", "l2", "l1", "elasticnet", None}, default="auto"
    "l2" and "l1" fix the share of L1 at 0 and at 1, and None removes the penalty. The others leave it to the
    numbers.
dual : bool, default=False
    It changes nothing.
tol.logistic : float, default=1e-4
    A fit stops when the objective is within about ``tol ** 2`` of its minimum, relatively.
fit_intercept.logistic : bool, default=True
    Whether to fit an intercept. If false, the scores are 0 at the origin.
intercept_scaling : float, default=1
    With ``solver="liblinear"``, the intercept is penalised as the coefficient of a column that holds this value.
solver.logistic : str, default="auto"
    Any of scikit-learn's names, as a hint: the method is always Newton's. Only "liblinear" changes the result. It
    penalises the intercept too, and takes only two classes.
max_iter.logistic : int, default=100
    The most Newton steps in a fit. One that needs more warns.
coef_.logistic : ndarray of shape (1, n_features) or (n_classes, n_features)
    The coefficients of each class's score. Two classes have one row, for the log odds of the second.
intercept_.logistic : ndarray of shape (1,) or (n_classes,)
    The scores at the origin.
solver_ : str
    The `solver` that was asked for.
""")
