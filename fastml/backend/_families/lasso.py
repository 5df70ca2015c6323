"""The lasso and the elastic net. The originals' `predict` is a matrix product, and stays."""

import inspect
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import sklearn

from fastml import linear_model
from fastml._core.estimator import as_random_state
from fastml.backend._adapter import Adapter, Unsupported
from fastml.backend._functions import Function, stand_in
from fastml.backend._guards import is_set, require_plain, require_same_precision

CLASSES = {
    "sklearn.linear_model.Lasso": "fit",
    "sklearn.linear_model.ElasticNet": "fit",
    "sklearn.linear_model.LassoCV": "fit",
    "sklearn.linear_model.ElasticNetCV": "fit",
}
FUNCTIONS = {"sklearn.linear_model": "enet_path"}

_SEED_LIMIT = 2**31 - 1


def _draw_seeds(random_state: Any, n_solves: int) -> None:
    """The original draws a seed for each solve, even if it takes the features in turn."""
    if random_state is None or isinstance(random_state, np.random.RandomState):
        as_random_state(random_state).randint(0, _SEED_LIMIT, n_solves)


def _is_hint(precompute: Any) -> bool:
    """The original checks a Gram matrix that it is given, and may warn about it."""
    return isinstance(precompute, (bool, str))


def call(original: Function, /, X: Any, y: Any, **options: Any) -> tuple[Any, ...]:
    """`lasso_path` calls `enet_path` too. So do the original estimators, with data that they have prepared."""
    require_plain(X, y)
    require_same_precision(X)
    given = {name: value for name, value in options.items() if is_set(value)}
    if not given.get("check_input", True) or given.get("verbose") or not _is_hint(given.get("precompute", True)):
        raise Unsupported("check_input=False, verbose or a Gram matrix")
    n_alphas = inspect.signature(original).parameters.get("n_alphas")
    deprecates = n_alphas is None or not is_set(n_alphas.default)
    if deprecates and ("n_alphas" in given or given.get("alphas", 1) is None):
        raise Unsupported("settings that the original warns about")
    path = stand_in(linear_model.enet_path, original, (X, y), given)
    _draw_seeds(given.get("random_state"), len(path[0]))
    return path


class ElasticNet(Adapter):
    ours: Any = linear_model.ElasticNet
    only: ClassVar = {
        "precompute": _is_hint,
        "alpha": lambda alpha: alpha != 0,
    }  # the original warns about an alpha of 0
    fit_only = ("precompute", "alpha")
    takes_zero_weights = True

    def fit(self, model: Any, twin: Any, X: Any, y: Any, **arguments: Any) -> None:
        super().fit(model, twin, X, y, **arguments)
        _draw_seeds(model.random_state, np.size(twin.dual_gap_))


class Lasso(ElasticNet):
    ours = linear_model.Lasso


class ElasticNetCV(Adapter):
    ours: Any = linear_model.ElasticNetCV
    only: ClassVar = {  # an iterator could not be given to the original after a failed attempt
        "precompute": _is_hint,
        "alphas": lambda alphas: not isinstance(alphas, Iterator) and np.all(alphas),
        "cv": lambda cv: not isinstance(cv, Iterator),
    }
    fit_only = tuple(only)
    takes_zero_weights = True

    def check(self, model: Any, X: Any, y: Any) -> None:
        if sklearn.get_config()["enable_metadata_routing"]:
            raise Unsupported("metadata routing")

    def fit(self, model: Any, twin: Any, X: Any, y: Any, **arguments: Any) -> None:
        super().fit(model, twin, X, y, **arguments)
        _draw_seeds(model.random_state, twin.mse_path_.size + 1)


class LassoCV(ElasticNetCV):
    ours = linear_model.LassoCV
