"""Choosing between fastml and the original for a call."""

import opcode
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from fastml.backend._callers import call_as_the_program
from fastml.backend._crew import crew
from fastml.backend._ledger import FASTML, FAULT, REFUSED, Stopwatch, first_sentence
from fastml.backend._patches import patches


class Unsupported(Exception):
    """A call that fastml leaves to the original. The message is the reason."""


class BackendWarning(RuntimeWarning):
    """The backend met a fault in fastml, or a release of a peer that it is not tested with."""

    __module__ = "fastml.backend"


class _Thread(threading.local):
    inside = False  # an attempt by fastml, whose own calls of the peers go to the originals
    falling_back = False


_thread = _Thread()


@contextmanager
def originals(wanted: bool = True) -> Iterator[None]:
    """Send this thread's calls to the originals or, inside an attempt that runs the user's code, to fastml again."""
    before, _thread.inside = _thread.inside, wanted
    try:
        yield
    finally:
        _thread.inside = before


def is_counted() -> bool:
    """Whether this thread is in a patched call, whose row in the ledger has its time."""
    return _thread.inside or _thread.falling_back


def is_refusal(error: Exception) -> bool:
    """Whether the error is deliberate: `Unsupported`, a warning made an error, or a check's own `raise` statement."""
    if isinstance(error, (Unsupported, Warning, MemoryError)):
        return True
    place: Any = error.__traceback__
    while place.tb_next:
        place = place.tb_next
    library = place.tb_frame.f_globals.get("__name__", "").partition(".")[0]
    if not isinstance(error, (ValueError, TypeError)) or library not in ("fastml", "sklearn"):
        return False
    return place.tb_frame.f_code.co_code[place.tb_lasti] == opcode.opmap["RAISE_VARARGS"]


def _origin(error: Exception) -> str:
    """The last line of fastml that the error passed through."""
    places = [f"{frame.f_globals.get('__name__')}:{line}" for frame, line in traceback.walk_tb(error.__traceback__)]
    return [place for place in places if place.startswith("fastml")][-1]


def dispatch(name: str, fast: Callable[..., Any], original: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """`fast` if it takes the call, and else the original. An error is a fault if `fast` alone has it, by accident."""
    if _thread.inside or not patches.active:
        return original(*args, **kwargs)
    with Stopwatch(name, FASTML) as watch:
        try:
            return _attempt(fast, args, kwargs)
        except Exception as error:
            watch.place, watch.reason = REFUSED, first_sentence(error)
            fault = None if is_refusal(error) else f"{type(error).__name__} in {_origin(error)}: {watch.reason}"
        before, _thread.falling_back = _thread.falling_back, True
        try:
            result = call_as_the_program(original, args, kwargs)
        finally:
            _thread.falling_back = before
        if fault:
            watch.place, watch.reason = FAULT, fault
            message = f"{name} failed in fastml, so the original ran instead. This is a bug in fastml. {fault}"
            warnings.warn(message, BackendWarning, stacklevel=3)
        return result


def _attempt(fast: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """A worker has its share of the cores, and a call leaves one for each other thread that is in a call."""
    crew.busy_threads.add(threading.get_ident())
    try:
        with originals():
            if not crew.ancestors and len(crew.busy_threads) == 1:
                return fast(*args, **kwargs)
            from fastml._core.runtime.threads import threads
            from fastml._kernels.base.pool import thread_count

            with threads(min(thread_count(), crew.free_cores())):
                return fast(*args, **kwargs)
    finally:
        crew.busy_threads.discard(threading.get_ident())
