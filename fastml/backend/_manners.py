"""Giving warnings and sparse matrices in the form that the original does."""

import inspect
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

from fastml._core.data.sparse import is_sparse

Caller = Callable[[Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]


def _call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return function(*args, **kwargs)


def caller_in(original: Callable[..., Any]) -> Caller:
    """A function that calls another from the original's module, so that filters on that module see its warnings."""
    inner = inspect.unwrap(original)
    code = _call.__code__.replace(co_filename=inner.__code__.co_filename, co_firstlineno=inner.__code__.co_firstlineno)
    return FunctionType(code, inner.__globals__)


def with_sparse_interface(value: Any) -> Any:
    """A CSR result as a matrix or an array, as scikit-learn's `sparse_interface` says. Anything else is unchanged."""
    if not is_sparse(value) or value.format != "csr":
        return value
    from scipy.sparse import csr_array, csr_matrix

    kind = csr_array if sys.modules["sklearn"].get_config().get("sparse_interface") == "sparray" else csr_matrix
    return value if isinstance(value, kind) else kind(value)
