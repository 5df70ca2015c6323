"""Calls that seem to come from elsewhere. A warning names the module and line of a caller, and filters go by them."""

import inspect
import sys
from collections.abc import Callable
from types import FrameType, FunctionType
from typing import Any

Caller = Callable[[Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]


def _call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return function(*args, **kwargs)


def _caller_at(file: str, line: int, names: dict[str, Any]) -> Caller:
    return FunctionType(_call.__code__.replace(co_filename=file, co_firstlineno=max(0, line - 1)), names)


def caller_in(original: Callable[..., Any]) -> Caller:
    """A function that calls another from the original's module."""
    inner = inspect.unwrap(original)
    return _caller_at(inner.__code__.co_filename, inner.__code__.co_firstlineno, inner.__globals__)


def _is_backend(frame: FrameType) -> bool:
    return frame.f_code.co_filename == "<fastml.backend>" or str(frame.f_globals.get("__name__")).startswith(
        "fastml.backend."
    )


def call_as_the_program(original: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call the original from the line that called the patched name."""
    frame = sys._getframe()
    while frame.f_back and _is_backend(frame):
        frame = frame.f_back
    caller = _caller_at(frame.f_code.co_filename, frame.f_lineno or 1, frame.f_globals)
    del frame
    try:
        return caller(original, args, kwargs)
    except Exception as error:
        trace: Any = error.__traceback__
        trace.tb_next = trace.tb_next and trace.tb_next.tb_next  # the program's line is in the traceback already
        raise
