"""Replacing attributes so that it can be undone."""

import copy
import functools
import inspect
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

_ABSENT = object()

# A function's code can be exchanged only for code with as many free variables, so the last line names them.
_FORWARDING = """
def enclosing({free}):
    def accelerated(*args, _target, **kwargs):
        return _target(*args, **kwargs)
        [{free}]
    return accelerated
"""


@functools.cache
def _forwarding_code(free: tuple[str, ...]) -> CodeType:
    namespace: dict[str, Any] = {}
    exec(compile(_FORWARDING.format(free=", ".join(free)), "<fastml.backend>", "exec"), namespace)
    return namespace["enclosing"](*free).__code__


def copy_function(function: FunctionType) -> FunctionType:
    """A function that keeps doing what this one does today."""
    same = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, function.__closure__)
    same.__kwdefaults__ = function.__kwdefaults__
    same.__name__, same.__qualname__ = function.__name__, function.__qualname__
    same.__module__ = function.__module__
    vars(same).update(vars(function))
    return same


class Patches:
    def __init__(self) -> None:
        self.active = False
        self.profiling = False
        self._replaced: list[tuple[Any, str, Any]] = []
        self._originals: dict[Any, Any] = {}  # by the method that wraps each

    def replace(self, owner: Any, name: str, new: Any) -> None:
        old = vars(owner).get(name, _ABSENT) if isinstance(owner, type) else getattr(owner, name, _ABSENT)
        self._replaced.append((owner, name, old))
        setattr(owner, name, new)

    def redirect(self, function: Any, target: Callable[..., Any]) -> None:
        """Make `function` call `target`. It stays the same object, wherever it is imported, pickled or compared."""
        self.replace(function, "__signature__", inspect.signature(function))
        self.replace(function, "__kwdefaults__", (function.__kwdefaults__ or {}) | {"_target": target})
        self.replace(function, "__code__", _forwarding_code(function.__code__.co_freevars))

    def wrap_method(self, owner: type, name: str, wrap: Callable[[Any], Callable[..., Any]]) -> None:
        """Give `owner` the method `wrap(original)`. One that scikit-learn offers only on a condition stays so."""
        found = inspect.getattr_static(owner, name)
        conditional = not isinstance(found, FunctionType)
        original = found.fn if conditional else found
        original = self._originals.get(original, original)  # a base class may be patched too
        method = functools.wraps(original)(wrap(original))
        self._originals[method] = original
        if conditional:
            found = copy.copy(found)
            found.fn = method
        self.replace(owner, name, found if conditional else method)

    def made(self, method: Any) -> bool:
        return method in self._originals

    def undo(self) -> None:
        self.active = self.profiling = False
        self._originals.clear()
        while self._replaced:
            owner, name, old = self._replaced.pop()
            if old is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, old)


patches = Patches()
