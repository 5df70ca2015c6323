"""Timing the scikit-learn estimators that fastml does not cover."""

import inspect
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

from fastml.backend._dispatch import is_counted
from fastml.backend._imports import watcher
from fastml.backend._ledger import UNCOVERED, Stopwatch
from fastml.backend._patches import patches

_METHODS = (
    "fit", "partial_fit", "fit_transform", "fit_predict", "transform", "predict", "predict_proba", "decision_function",
    "score_samples",
)  # fmt: skip
_CONDUCTORS = ("compose", "model_selection", "multiclass", "multioutput", "pipeline")  # which mostly wait for others


def time_uncovered() -> None:
    watcher.after_import("sklearn", _watch_packages)


def _watch_packages(sklearn: ModuleType) -> None:
    for name in {*sklearn.__all__, "feature_extraction.text"} - set(_CONDUCTORS):
        watcher.after_import(f"sklearn.{name}", _time_package)


def _time_package(package: ModuleType) -> None:
    """Each method is wrapped in the class that defines it, so the classes' order of inheritance stands."""
    public = [value for name, value in vars(package).items() if isinstance(value, type) and not name.startswith("_")]
    for owner in {base for kind in public if hasattr(kind, "get_params") for base in inspect.getmro(kind)}:
        if owner.__module__.startswith(package.__name__):
            for name in vars(owner).keys() & _METHODS:
                function = getattr(vars(owner)[name], "fn", vars(owner)[name])
                if isinstance(function, FunctionType) and not patches.made(function):
                    patches.wrap_method(owner, name, _timed)


def _timed(original: Callable[..., Any]) -> Callable[..., Any]:
    def method(model: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_counted():
            return original(model, *args, **kwargs)
        with Stopwatch(f"{type(model).__name__}.{original.__name__}", UNCOVERED):
            return original(model, *args, **kwargs)

    return method
