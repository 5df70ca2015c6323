"""Putting the families behind their names. A family's code is imported at its first call."""

import functools
import warnings
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

from fastml.backend._catalogue import Target, adapter_of, targets
from fastml.backend._crew import crew
from fastml.backend._dispatch import BackendWarning, dispatch
from fastml.backend._imports import watcher
from fastml.backend._patches import copy_function, patches
from fastml.backend._versions import untested
from fastml.backend._workers import follow_into_workers


def install() -> None:
    for library in ("scipy", "sklearn"):
        watcher.after_import(library, _warn_if_untested)
    watcher.after_import("threadpoolctl", lambda _: watcher.after_import("numpy", _load_pool))
    follow_into_workers()
    for target in targets():
        watcher.after_import(
            target.module, functools.partial(_patch_class if target.methods else _patch_function, target)
        )


def _load_pool(numpy: ModuleType) -> None:
    """threadpoolctl limits only the libraries that are loaded, and a limit may come before fastml's first call."""
    import_module("fastml._core")


def _warn_if_untested(library: ModuleType) -> None:
    if (sentence := untested(library.__name__)) and not crew.ancestors:
        warnings.warn(f"{sentence} Its functions are accelerated, but no class is.", BackendWarning, stacklevel=1)


def _patch_function(target: Target, module: ModuleType) -> None:
    if (function := getattr(module, target.name, None)) is None:
        return
    original = copy_function(function)

    def fast(*args: Any, **kwargs: Any) -> Any:
        return target.code().call(original, *args, **kwargs)

    patches.redirect(function, lambda *args, **kwargs: dispatch(target.name, fast, original, args, kwargs))


def _patch_class(target: Target, module: ModuleType) -> None:
    if not untested("sklearn"):
        for name in target.methods:
            patches.wrap_method(getattr(module, target.name), name, functools.partial(_method, target, name))


def _method(target: Target, name: str, original: Callable[..., Any]) -> Callable[..., Any]:
    label = f"{target.name}.{name}"

    def fast(*args: Any, **kwargs: Any) -> Any:
        return adapter_of(target).run(name, original, args, kwargs)

    def method(*args: Any, **kwargs: Any) -> Any:
        return dispatch(label, fast, original, args, kwargs)

    return method
