"""Least squares and ridge regression. The originals' `predict` is a matrix product, and stays."""

from typing import Any, ClassVar

import numpy as np

from fastml import linear_model
from fastml._core.data.sparse import is_sparse
from fastml.backend._adapter import OMIT, Adapter, State, Unsupported, one_of

CLASSES = {
    "sklearn.linear_model.LinearRegression": "fit",
    "sklearn.linear_model.Ridge": "fit",
    "sklearn.linear_model.RidgeCV": "fit",
}


class LinearRegression(Adapter):
    ours = linear_model.LinearRegression
    only: ClassVar = {"copy_X": bool, "tol": one_of(1e-6)}  # another tol is a request to cut the rank there
    fit_only = ("copy_X", "tol")
    takes_sparse = False
    takes_zero_weights = True

    def fit(self, model: Any, twin: Any, X: Any, y: Any, **arguments: Any) -> None:
        super().fit(model, twin, X, y, **arguments)
        if not model.positive:
            _require_real_directions(twin, model.tol)
        elif twin.rank_ is None or twin.rank_ < twin.n_features_in_:  # of several best fits, it may give another
            raise Unsupported("positive=True, with columns that may be dependent")

    def to_sklearn(self, twin: Any, model: Any) -> State:
        spectrum = {"rank_": OMIT} if model.positive else {"singular_": getattr(twin, "singular_", OMIT)}
        return super().to_sklearn(twin, model) | spectrum


def _require_real_directions(twin: Any, tol: float) -> None:
    """The original cuts singular values below `tol` of the greatest, which also drops rounding that a scaler hid.

    That is left as a column of almost no spread, or as columns that almost cancel. Other directions are real.
    """
    singular = twin.singular_
    if twin.rank_ and singular[twin.rank_ - 1] <= tol * singular[0]:
        if (evidence := twin._evidence_) is None:
            raise Unsupported("a direction of wide data that may be only rounding")
        lengths = np.linalg.norm(twin._root_, axis=0)
        varying = lengths > 0
        spread = lengths[varying].min() / np.sqrt(evidence["n"] * evidence["weight_unit"])  # a scaler's unit is 1
        scaled = np.linalg.svd(twin._root_[:, varying] / lengths[varying], compute_uv=False)
        if min(spread, scaled[-1] / scaled[0]) <= tol:
            raise Unsupported("a direction that may be only rounding")


class Ridge(Adapter):
    ours = linear_model.Ridge
    only: ClassVar = {"solver": one_of("auto", "cholesky", "svd")}
    fit_only = ("solver",)
    takes_sparse = False
    takes_zero_weights = True

    def check(self, model: Any, X: Any, y: Any) -> None:
        if model.positive and model.solver != "auto":
            raise Unsupported("positive=True with a solver that the original refuses")

    def to_sklearn(self, twin: Any, model: Any) -> State:
        automatic = "lbfgs" if model.positive else "cholesky"
        solver = automatic if model.solver == "auto" else model.solver
        return super().to_sklearn(twin, model) | {"n_iter_": None, "solver_": solver}


def _is_repeatable(cv: Any) -> bool:
    """Whether the original would get the same folds, if the fit had to go to it after all."""
    seed = getattr(cv, "random_state", 0) if getattr(cv, "shuffle", True) else 0
    return not hasattr(cv, "__next__") and isinstance(seed, int)


class RidgeCV(Adapter):
    ours = linear_model.RidgeCV
    only: ClassVar = {"cv": _is_repeatable}
    fit_only = ("cv", "scoring")

    def check(self, model: Any, X: Any, y: Any) -> None:
        if model.gcv_mode == "svd" and is_sparse(X):
            raise Unsupported("settings that the original warns about")
        if model.cv is not None and not np.ndim(model.alphas):
            raise Unsupported("folds for a single penalty")

    def to_sklearn(self, twin: Any, model: Any) -> State:
        """With folds, the original gives the very entry of `alphas`, which may be an integer."""
        state = super().to_sklearn(twin, model)
        if model.cv is not None:
            alphas = np.atleast_1d(model.alphas)
            state["alpha_"] = alphas[alphas == twin.alpha_][0]
        return state
