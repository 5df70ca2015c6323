"""scikit-learn's logistic regressions. Only `fit` is taken, as their predictions are matrix products.

Which spellings of the parameters are refused or deprecated, and which attributes a fit leaves, changes with each
release. So the original rehearses the fit on two rows: it raises and warns as it would, and shows the attributes.
"""

import functools
import warnings
from typing import Any, ClassVar

import numpy as np
import sklearn

from fastml import linear_model
from fastml._core.estimator import ConvergenceWarning, as_random_state
from fastml.backend._adapter import Adapter, State, Unsupported
from fastml.backend._guards import UNSET, is_set, require_short_indices, rewound_on_failure

CLASSES = {"sklearn.linear_model.LogisticRegression": "fit", "sklearn.linear_model.LogisticRegressionCV": "fit"}

_SEEDED = ("liblinear", "sag", "saga")  # solvers that draw one number for each fit
_BRIEF = {"class_weight": None, "random_state": 0, "tol": 1e6, "max_iter": 100}  # so that a rehearsal stops at once


class LogisticRegression(Adapter):
    ours: Any = linear_model.LogisticRegression
    only: ClassVar = {
        "max_iter": lambda max_iter: max_iter >= 100,  # a low one is a request for the solver's own unfinished answer
        "cv": lambda cv: not hasattr(cv, "__next__"),  # the original could not read such folds after a failed attempt
    }
    fit_only = ("alpha", "penalty", "max_iter", "cv", "scoring", "use_legacy_attributes")
    takes_zero_weights = True
    resumes = True

    def peer_parameters(self, twin: Any) -> dict[str, Any]:
        given = super().peer_parameters(twin)
        if getattr(twin, "alpha", 1) != 1 and "alpha" not in self.defaults:
            given["C"] = 1 / twin.alpha if twin.alpha else np.inf
        if "penalty" not in self.defaults and twin.penalty is None:
            given = {name: value for name, value in given.items() if name != "C"} | {"alpha": 0}
        if "penalty" not in self.defaults and twin.penalty in ("l1", "l2"):
            ratio = float(twin.penalty == "l1")
            given |= {"l1_ratio": ratio} if "l1_ratio" in self.defaults else {"l1_ratios": (ratio,)}
        ratios = given.get("l1_ratio", given.get("l1_ratios", 0))
        if "solver" not in given and (np.any(ratios) or given.get("penalty") in ("l1", "elasticnet")):
            given["solver"] = "saga"  # the original's default has no L1 penalty
        return given

    def check(self, model: Any, X: Any, y: Any) -> None:
        if model.solver in (*_SEEDED, "newton-cd"):
            require_short_indices(X)

    def fit(self, model: Any, twin: Any, X: Any, y: Any, **arguments: Any) -> None:
        twin._warn = _refuse_unfinished
        with rewound_on_failure(getattr(getattr(model, "cv", None), "random_state", 0)):
            super().fit(model, twin, X, y, **arguments)
            if not np.all(arguments.get("sample_weight", 1)) and len(np.unique(y)) > len(twin.classes_):
                raise Unsupported("a class whose samples all have weight 0")
            if len(twin.classes_) > max(10, len(y) / 2):
                raise Unsupported("so many classes that y may be a regression's")
            twin._wide = twin.n_features_in_ > len(y)
            for warning in self._rehearse(twin, model)[1]:
                self.call(warnings.warn, warning.message)
        _draw(model, twin)

    def to_sklearn(self, twin: Any, model: Any) -> State:
        return _state(self._rehearse(twin, model)[0], twin)

    def from_sklearn(self, model: Any, twin: Any) -> State:
        if getattr(model, "multi_class", "deprecated") != "deprecated" or (
            model.solver == "liblinear" and len(getattr(model, "classes_", ())) > 2
        ):
            raise Unsupported("a model that may be one against the rest")
        return super().from_sklearn(model, twin)

    def _rehearse(self, twin: Any, model: Any) -> tuple[Any, list[Any]]:
        """A model like this one that the original has fitted, and the warnings that it gave."""
        options: dict[str, Any] = {name: getattr(model, name) for name in self.defaults} | _BRIEF
        if "cv" in options:
            options |= {"cv": ((range(2), range(2)),), "n_jobs": None}
            options["Cs" if is_set(options.get("Cs", UNSET[0])) else "alphas"] = 1
            if is_set(model.scoring):
                options["scoring"] = "accuracy"
            if np.ndim(options["l1_ratios"]):
                options["l1_ratios"] = tuple(map(float, options["l1_ratios"]))
        wide = model.solver == "auto" and getattr(twin, "_wide", False)  # which changes the solver that it names
        return _fit_two_rows(self.peer, twin.coef_.dtype, 3 if wide else 1, **options)


class LogisticRegressionCV(LogisticRegression):
    ours = linear_model.LogisticRegressionCV

    def parameters(self, model: Any, fitting: bool) -> dict[str, Any]:
        return {"use_legacy_attributes": "alphas" not in self.defaults} | super().parameters(model, fitting)

    def peer_parameters(self, twin: Any) -> dict[str, Any]:
        legacy = {"use_legacy_attributes": isinstance(twin.scores_, dict)}
        return super().peer_parameters(twin) | (legacy if legacy.keys() <= self.defaults.keys() else {})

    def check(self, model: Any, X: Any, y: Any) -> None:
        super().check(model, X, y)
        if sklearn.get_config()["enable_metadata_routing"]:
            raise Unsupported("metadata routing")


def _refuse_unfinished(message: str, stacklevel: int) -> None:
    raise Unsupported("a fit that stops short of an optimum, so that its result depends on the solver")


@functools.lru_cache(maxsize=256, typed=True)
def _fit_two_rows(peer: Any, dtype: Any, d: int, **options: Any) -> tuple[Any, list[Any]]:
    if isinstance(options.get("l1_ratios"), tuple):  # which was so that it could be a key
        options["l1_ratios"] = np.array(options["l1_ratios"])
    with warnings.catch_warnings(record=True, action="always") as given:
        rehearsal = peer(**options).fit(np.eye(2, d, dtype=dtype), np.arange(2))
    about_the_rows = (RuntimeWarning, ConvergenceWarning)
    return rehearsal, [warning for warning in given if not issubclass(warning.category, about_the_rows)]


def _state(rehearsal: Any, twin: Any) -> dict[str, Any]:
    """The twin's value of each attribute that the rehearsal has, in the rehearsal's type."""
    state = {"feature_names_in_": twin.feature_names_in_} if hasattr(twin, "feature_names_in_") else {}
    for name, shown in vars(rehearsal).items():
        if name == "solver_" or (name == "intercept_" and np.isscalar(shown)):
            state[name] = shown
        elif name in ("l1_ratio_", "l1_ratios_") and twin.l1_ratios is None:  # None or 0, by release and options
            state[name] = np.resize(shown, np.shape(getattr(twin, name))) if np.ndim(shown) else shown
        elif name.endswith("_"):
            state[name] = getattr(twin, name) if name == "classes_" else _like(shown, getattr(twin, name.lstrip("_")))
    return state


def _like(shown: Any, value: Any) -> Any:
    if isinstance(shown, dict) and isinstance(value, dict):
        return {label: _like(next(iter(shown.values())), part) for label, part in value.items()}
    if isinstance(value, dict) or np.ndim(shown) != np.ndim(value):
        raise Unsupported("attributes that this release of scikit-learn lays out in another way")
    return value.astype(shown.dtype, copy=False) if isinstance(shown, np.ndarray) else value


def _draw(model: Any, twin: Any) -> None:
    """Draw what the original would, for later draws' sake."""
    if model.solver not in _SEEDED or not (model.random_state is None or hasattr(model.random_state, "randint")):
        return
    count = 1
    if hasattr(model, "cv"):  # folds that run in other processes draw there
        count = int(model.refit) + (twin.n_iter_.size if model.n_jobs in (None, 1) else 0)
    as_random_state(model.random_state).randint(2**31 - 1, size=count)
