"""The coefficients of the lasso and the elastic net, as the penalty falls."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np

from fastml._core.data.sparse import as_any_matrix, is_sparse
from fastml._core.data.targets import as_targets
from fastml._core.data.validation import Array, as_array, require_finite
from fastml._core.estimator import public
from fastml._core.linalg.samples import float_type
from fastml._core.runtime.progress import progress
from fastml.linear_model._base import read_samples
from fastml.linear_model._glossary import documented
from fastml.linear_model._penalised import PenalisedProblem, read_l1_ratio, read_options, warn_unless

_DEFAULT_ALPHAS = 100
_XY_TOLERANCE = 1e-3  # of its largest entry; the caller may have summed it in float32


@public
@documented
def enet_path(
    X: Any,
    y: Any,
    *,
    l1_ratio: float = 0.5,
    eps: float = 1e-3,
    n_alphas: int = _DEFAULT_ALPHAS,
    alphas: Any = None,
    precompute: Any = "auto",
    Xy: Any = None,
    copy_X: bool = True,
    coef_init: Any = None,
    verbose: bool = False,
    return_n_iter: bool = False,
    positive: bool = False,
    check_input: bool = True,
    tol: float = 1e-4,
    max_iter: int = 1000,
    random_state: Any = None,
    selection: str = "cyclic",
) -> tuple[Any, ...]:
    """The coefficients of `ElasticNet` at each of several alphas. There is no intercept, so centre X and y first.

    Parameters
    ----------
    {X.sparse, y.path, l1_ratio, eps, n_alphas, alphas.path, precompute}, default="auto"
    {Xy, copy_X, coef_init, verbose, return_n_iter, positive.path, check_input, tol.lasso, max_iter.lasso}
    {random_state.unused, selection}

    Returns
    -------
    {alphas.result, coefs, dual_gaps, n_iters}

    Examples
    --------
    >>> from fastml.linear_model import enet_path
    >>> alphas, coefs, gaps = enet_path([[1, 0], [0, 1]], [4, 1], alphas=[1, 4])
    >>> alphas, coefs.round(3).tolist()
    (array([4., 1.]), [[0.0, 1.5], [0.0, 0.0]])
    """
    options = read_options(positive, tol, max_iter, selection, precompute)
    ratio = read_l1_ratio(l1_ratio)
    points = as_any_matrix(X, "X")
    n, d = points.shape
    targets = as_targets(y.toarray() if is_sparse(y) else y, n)
    if targets.ndim > 1 and options.positive:
        raise ValueError("positive=True is not allowed for multi-output (y.ndim != 1).")
    shape = (*targets.shape[1:], d)
    start = None if coef_init is None else _read_start(coef_init, shape)
    alphas = n_alphas if alphas is None else alphas
    count = int(alphas) if isinstance(alphas, Integral) else np.size(alphas)

    with progress(verbose, "enet_path", nested=False) as report:
        problem = PenalisedProblem(
            read_samples(X, points, targets, None, False), options, max(count, 1) * (targets.size // n)
        )
        if Xy is not None:
            _require_products(Xy, n * problem.correlations().T)
        grid = problem.alphas(alphas, eps, ratio)
        if targets.size == n:
            path = problem.path(grid, ratio, 0, None if start is None else start.ravel(), report)
        else:
            path = problem.joint_path(grid, ratio, start, report)
    warn_unless(path.converged, options)
    coefs: Array = np.moveaxis(path.coefs.reshape(len(grid), *shape), 0, -1).astype(float_type(points), copy=False)
    return (grid, coefs, path.gaps, path.n_iters) if return_n_iter else (grid, coefs, path.gaps)


@public
@documented
def lasso_path(
    X: Any,
    y: Any,
    *,
    eps: float = 1e-3,
    n_alphas: int = _DEFAULT_ALPHAS,
    alphas: Any = None,
    precompute: Any = "auto",
    Xy: Any = None,
    copy_X: bool = True,
    coef_init: Any = None,
    verbose: bool = False,
    return_n_iter: bool = False,
    positive: bool = False,
    **params: Any,
) -> tuple[Any, ...]:
    """The coefficients of `Lasso` at each of several alphas. There is no intercept, so centre X and y first.

    Parameters
    ----------
    {X.sparse, y.path, eps, n_alphas, alphas.path, precompute}, default="auto"
    {Xy, copy_X, coef_init, verbose, return_n_iter, positive.path}
    **params
        Further arguments of `enet_path`, such as `tol` and `max_iter`.

    Returns
    -------
    {alphas.result, coefs, dual_gaps, n_iters}

    Examples
    --------
    >>> from fastml.linear_model import lasso_path
    >>> alphas, coefs, gaps = lasso_path([[1, 0], [0, 1]], [4, 1], alphas=3, eps=0.01)
    >>> alphas.round(3).tolist(), coefs.round(3).tolist()
    ([2.0, 0.2, 0.02], [[0.0, 3.6, 3.96], [0.0, 0.6, 0.96]])
    """
    return enet_path(
        X,
        y,
        l1_ratio=1.0,
        eps=eps,
        n_alphas=n_alphas,
        alphas=alphas,
        precompute=precompute,
        Xy=Xy,
        copy_X=copy_X,
        coef_init=coef_init,
        verbose=verbose,
        return_n_iter=return_n_iter,
        positive=positive,
        **params,
    )


def _read_start(coef_init: Any, shape: tuple[int, ...]) -> Array:
    start = as_array(coef_init, "coef_init").astype(np.float64)
    if start.shape != shape:
        raise ValueError(f"coef_init must have shape {shape}; got shape {start.shape}.")
    require_finite(start, "coef_init")
    return start


def _require_products(Xy: Any, products: Array) -> None:
    given, expected = as_array(Xy, "Xy").ravel(), products.ravel()
    if given.shape != expected.shape or not np.abs(given - expected).max() <= _XY_TOLERANCE * np.abs(expected).max():
        raise ValueError("Xy must equal X.T @ y. It can be left out.")
