"""Calling one of our functions in place of a peer's that has the same parameters."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from fastml.backend._callers import Caller, caller_in
from fastml.backend._dispatch import Unsupported
from fastml.backend._guards import require_default_sklearn, require_plain, rewound_on_failure

Function = Callable[..., Any]


@functools.lru_cache(maxsize=256)
def _describe(function: Function) -> tuple[inspect.Signature, Caller]:
    return inspect.signature(function), caller_in(function)


def named_arguments(original: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments of a call by name. Functions and other libraries' arrays are refused."""
    parameters = _describe(original)[0].parameters.values()
    positional = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    if len(args) > len(positional) or "verbose" in kwargs:
        raise Unsupported("arguments that the original lacks")
    given = dict(zip(positional, args, strict=False)) | kwargs
    require_plain(*given.values())
    return given


def stand_in(ours: Function, original: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`ours(*args, **kwargs)`, with its warnings from the original's module."""
    signature, caller = _describe(original)
    try:
        signature.bind(*args, **kwargs)
        _describe(ours)[0].bind(*args, **kwargs)
    except TypeError as error:
        raise Unsupported(error) from None
    if original.__module__.startswith("sklearn"):
        require_default_sklearn()
    with rewound_on_failure(kwargs.get("random_state") if "random_state" in signature.parameters else 0):
        return caller(ours, args, kwargs)
