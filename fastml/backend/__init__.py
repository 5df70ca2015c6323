"""Speed up an unchanged SciPy or scikit-learn program. Any call that fastml does not take goes to the original."""

from collections.abc import Iterator
from contextlib import contextmanager

from fastml.backend._convert import from_sklearn, to_sklearn
from fastml.backend._crew import crew
from fastml.backend._dispatch import BackendWarning
from fastml.backend._imports import watcher
from fastml.backend._install import install
from fastml.backend._ledger import ledger
from fastml.backend._patches import patches
from fastml.backend._report import table
from fastml.backend._uncovered import time_uncovered

__all__ = ["BackendWarning", "disable", "enable", "enabled", "from_sklearn", "is_enabled", "report", "to_sklearn"]


def enable(*, profile: bool = False) -> None:
    """Put fastml behind the names that it implements, in the modules imported so far and in those imported later.

    Functions and classes are changed in place, so it does not matter when they were imported. Worker processes
    that start afterwards have the backend on too. With `profile`, the report also times the scikit-learn estimators
    that fastml does not cover.
    """
    if not patches.active:
        patches.active = True
        install()
    if profile and not patches.profiling:
        patches.profiling = True
        time_uncovered()


def disable() -> None:
    """Put the originals back. Models fitted meanwhile go on working."""
    watcher.stop()
    patches.undo()


def is_enabled() -> bool:
    """Whether the backend is on."""
    return patches.active


@contextmanager
def enabled(*, profile: bool = False) -> Iterator[None]:
    """Turn the backend on inside a `with` block, and leave it as it was found."""
    was_on = is_enabled()
    enable(profile=profile)
    try:
        yield
    finally:
        if not was_on:
            disable()


def report(*, reset: bool = False) -> str:
    """A table of the calls and seconds so far, workers included: in fastml, and in the originals and why."""
    return table(ledger.read(crew.folder, reset))
