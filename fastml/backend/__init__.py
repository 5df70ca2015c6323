"""Speed up an unchanged SciPy or scikit-learn program. Any call that fastml does not take goes to the original."""

from collections.abc import Iterator
from contextlib import contextmanager

from fastml.backend._convert import from_sklearn, to_sklearn
from fastml.backend._dispatch import BackendWarning
from fastml.backend._imports import watcher
from fastml.backend._install import install
from fastml.backend._ledger import ledger
from fastml.backend._patches import patches
from fastml.backend._report import table

__all__ = ["BackendWarning", "disable", "enable", "enabled", "from_sklearn", "is_enabled", "report", "to_sklearn"]


def enable() -> None:
    """Put fastml behind the names that it implements, in the modules imported so far and in those imported later.

    Functions and classes are changed in place, so it does not matter when they were imported.
    """
    if not patches.active:
        patches.active = True
        install()


def disable() -> None:
    """Put the originals back. Models fitted meanwhile go on working."""
    watcher.stop()
    patches.undo()


def is_enabled() -> bool:
    """Whether the backend is on."""
    return patches.active


@contextmanager
def enabled() -> Iterator[None]:
    """Turn the backend on inside a `with` block, and leave it as it was found."""
    was_on = is_enabled()
    enable()
    try:
        yield
    finally:
        if not was_on:
            disable()


def report(*, reset: bool = False) -> str:
    """A table of the calls so far: how many ran in fastml, and how many went to the original and why."""
    text = table(dict(ledger.rows))
    if reset:
        ledger.rows.clear()
    return text
