"""How many threads the kernels use."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from numbers import Integral

from fastml._core.runtime.limits import cpu_quota
from fastml._kernels.base import pool

_outside_limit: int | None = None  # from threadpoolctl


def core_count() -> int:
    """The cores that this process may run on, and has the quota for."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(cores, cpu_quota(), pool.MAX_THREADS))


def _default_count() -> int:
    if _outside_limit:
        return _outside_limit
    if chosen := os.environ.get("FASTML_NUM_THREADS"):
        if not chosen.strip().isdecimal() or int(chosen) < 1:
            raise ValueError(f"FASTML_NUM_THREADS must be a positive integer; got {chosen!r}.")
        return min(int(chosen), pool.MAX_THREADS)
    openmp = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(core_count(), int(openmp)) if openmp.isdecimal() and int(openmp) else core_count()


def set_default_count(n: int) -> None:
    """Change the default for every thread of this process, and for the children that it forks."""
    global _outside_limit
    count = max(1, min(n, pool.MAX_THREADS))
    _outside_limit = None
    if count != _default_count():
        _outside_limit = count
    pool.set_default_count(count)


@contextmanager
def threads(n: int) -> Iterator[None]:
    """Set the number of threads for the calls that this thread makes inside a ``with`` block.

    Results do not depend on the count. Outside any block, it is FASTML_NUM_THREADS if that is set, and otherwise the
    least of the cores that the process may use, its CPU quota, and OMP_NUM_THREADS.

    Parameters
    ----------
    n : int
        The number of threads. -1 is the default count, -2 one fewer, and so on. An explicit `n_jobs` overrules it.

    Returns
    -------
    context manager

    Examples
    --------
    >>> import fastml
    >>> with fastml.threads(1):
    ...     fastml.distance.pdist([[0, 0], [3, 4]])
    array([5.])
    """
    if not isinstance(n, Integral) or n == 0:
        raise ValueError(f"The number of threads (n_jobs) must be a nonzero integer; got {n!r}.")
    count = int(n) if n > 0 else max(1, pool.default_count() + 1 + int(n))
    token = pool.thread_limit.set(min(count, pool.MAX_THREADS))
    try:
        yield
    finally:
        pool.thread_limit.reset(token)


def jobs(n_jobs: int | None) -> AbstractContextManager[None]:
    """The context for an `n_jobs` argument, where None leaves the count as it is."""
    return nullcontext() if n_jobs is None else threads(n_jobs)


def _reset() -> None:
    pool.reset(_default_count())


_reset()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset)
