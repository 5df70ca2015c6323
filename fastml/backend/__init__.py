"""Speed up an unchanged SciPy or scikit-learn program. Any call that fastml does not take goes to the original."""

from __future__ import annotations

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
    """Put fastml behind the SciPy and scikit-learn names that it implements.

    Functions and classes are changed in place, so it does not matter when they were imported. Worker processes that
    start afterwards have the backend on too.

    Parameters
    ----------
    profile : bool, default=False
        Whether the `report` should also time the scikit-learn estimators that fastml does not cover.

    Examples
    --------
    >>> from scipy.spatial.distance import pdist
    >>> from fastml import backend
    >>> backend.enable()
    >>> pdist([[0, 0], [3, 4]])
    array([5.])
    >>> backend.disable()
    """
    if not patches.active:
        patches.active = True
        install()
    if profile and not patches.profiling:
        patches.profiling = True
        time_uncovered()


def disable() -> None:
    """Put the originals back. Models fitted meanwhile go on working.

    Examples
    --------
    >>> from fastml import backend
    >>> backend.enable()
    >>> backend.disable()
    >>> backend.is_enabled()
    False
    """
    watcher.stop()
    patches.undo()


def is_enabled() -> bool:
    """Whether the backend is on.

    Returns
    -------
    on : bool

    Examples
    --------
    >>> from fastml import backend
    >>> with backend.enabled():
    ...     backend.is_enabled()
    True
    """
    return patches.active


@contextmanager
def enabled(*, profile: bool = False) -> Iterator[None]:
    """Turn the backend on inside a `with` block, and leave it as it was found.

    Parameters
    ----------
    profile : bool, default=False
        Whether the `report` should also time the scikit-learn estimators that fastml does not cover.

    Returns
    -------
    context manager

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> from fastml import backend
    >>> with backend.enabled():
    ...     model = Ridge().fit([[-1], [0], [1]], [2, 5, 8])
    >>> model.coef_.round(6).tolist()
    [2.0]
    """
    was_on = is_enabled()
    enable(profile=profile)
    try:
        yield
    finally:
        if not was_on:
            disable()


def report(*, reset: bool = False) -> str:
    """Say which calls fastml has taken so far, and which went to the originals and why. Workers are included.

    Parameters
    ----------
    reset : bool, default=False
        Whether to start counting afresh afterwards.

    Returns
    -------
    table : str
        The calls and seconds for each name.

    Examples
    --------
    >>> from sklearn.cluster import KMeans
    >>> from fastml import backend
    >>> with backend.enabled():
    ...     model = KMeans(2).fit([[0], [1], [8], [9]])
    >>> "KMeans.fit" in backend.report(reset=True)
    True
    """
    return table(ledger.read(crew.folder, reset))
