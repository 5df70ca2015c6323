"""Following the program into the processes that it starts through `multiprocessing`, as joblib and Dask do.

A forked worker inherits the patches. Any other is sent a ticket with its start-up data, and unpickling the ticket turns
the backend on. The environment turns nothing on, so a Python that is started in another way is untouched.
"""

import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

from fastml.backend._crew import crew
from fastml.backend._imports import watcher
from fastml.backend._patches import copy_function, patches

_SPAWNERS = ("multiprocessing.spawn", "joblib.externals.loky.backend.spawn", "loky.backend.spawn")

# This runs before the worker has its parent's `sys.path`, which in any case need not lead to fastml.
_JOIN = """
import sys
sys.path.insert(0, root)
import fastml
sys.path.remove(root)
from fastml.backend import _crew, enable
_crew.crew.join(folder, ancestors)
enable(profile=profile)
"""


class _Ticket:
    def __reduce__(self) -> tuple[Any, ...]:
        root = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
        names = {"root": root, "folder": crew.folder, "ancestors": crew.lineage(), "profile": patches.profiling}
        return exec, (_JOIN, names)


def follow_into_workers() -> None:
    watcher.after_import("multiprocessing.process", _count_starts)
    watcher.after_import("joblib._parallel_backends", _keep_pools_apart)
    for name in _SPAWNERS:
        watcher.after_import(name, _send_tickets)


def _count_starts(module: ModuleType) -> None:
    def wrap(original: Callable[..., None]) -> Callable[..., None]:
        def start(process: Any) -> None:
            crew.open()
            crew.count_workers(len(module.active_children()) + 1)
            original(process)

        return start

    patches.wrap_method(module.BaseProcess, "start", wrap)


def _send_tickets(module: ModuleType) -> None:
    original = copy_function(module.get_preparation_data)

    def with_ticket(*args: Any, **kwargs: Any) -> dict[str, Any]:
        return original(*args, **kwargs) | {"fastml": _Ticket()}

    patches.redirect(module.get_preparation_data, with_ticket)


def _keep_pools_apart(module: ModuleType) -> None:
    """joblib reuses its workers unless their environment differs, so a mark there keeps ours from the others."""

    def wrap(original: Callable[..., dict[str, str]]) -> Callable[..., dict[str, str]]:
        def marked(*args: Any, **kwargs: Any) -> dict[str, str]:
            return original(*args, **kwargs) | {"_FASTML_POOL": "profiled" if patches.profiling else "accelerated"}

        return marked

    patches.wrap_method(module.LokyBackend, "_prepare_worker_env", wrap)
