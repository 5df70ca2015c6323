"""What the backend leaves alone even though fastml would give an answer."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from fastml._core.data.frames import has
from fastml._core.data.sparse import is_sparse
from fastml.backend._dispatch import Unsupported

UNSET = ("deprecated", "warn")  # the defaults of scikit-learn's parameters that are changing

# SciPy and scikit-learn each read these in a way of their own, or not at all.
_OWN_METRICS = ("discrete", "holmes", "haversine", "infinity", "p", "l1", "l2", "manhattan")
_BOOLEAN_METRICS = ("dice", "jaccard", "rogerstanimoto", "russellrao", "sokalsneath", "yule")


def is_set(value: Any) -> bool:
    return not (isinstance(value, str) and value in UNSET)


def require_plain(*values: Any) -> None:
    """Refuse functions, which a failed attempt would call twice, and arrays of other libraries."""
    for value in values:
        if callable(value):
            raise Unsupported("a function as an argument")
        foreign = any(has(value, name) for name in ("__array_namespace__", "__dlpack__", "__dask_graph__"))
        if isinstance(value, np.matrix) or (foreign and not isinstance(value, (np.ndarray, np.generic))):
            raise Unsupported(f"input of type {type(value).__name__}")
        if isinstance(value, np.ndarray) and value.dtype.char in "gO":
            raise Unsupported(f"input of type {value.dtype}")


def require_same_precision(*values: Any) -> None:
    """scikit-learn keeps float32 only in a native array or pandas' plain columns, and widens what fastml would not."""
    for X in values:
        if is_sparse(X) or isinstance(X, (str, dict)) or not hasattr(X, "__len__"):
            continue
        held = X.dtypes if has(X, "iloc") and X.ndim == 2 else [getattr(X, "dtype", None)]
        if not all(dtype == np.dtype(np.float32) for dtype in held) and _is_narrow(np.asarray(X[:1]).dtype, held):
            raise Unsupported("floats that the original widens")


def _is_narrow(first_row: np.dtype[Any], held: Any) -> bool:
    return (first_row.kind == "f" and first_row.itemsize < 8) or "Float32" in map(str, held)


@contextmanager
def rewound_on_failure(random_state: Any) -> Iterator[None]:
    """A failed attempt must leave the original the same numbers to draw."""
    random = np.random.mtrand._rand if random_state is None else random_state
    if isinstance(random, np.random.Generator):
        raise Unsupported("a Generator as random_state")
    state = random.get_state() if isinstance(random, np.random.RandomState) else None
    try:
        yield
    except Exception:
        if state is not None:
            random.set_state(state)
        raise


def require_short_indices(X: Any) -> None:
    """Some of the originals, such as liblinear, refuse any others."""
    if is_sparse(X) and any(getattr(X, name, np.intc(0)).dtype == np.int64 for name in ("indices", "row")):
        raise Unsupported("64-bit sparse indices")


def require_scipy_metric(metric: Any) -> None:
    if metric in _OWN_METRICS:
        raise Unsupported(f"metric={metric!r}")


def require_default_sklearn() -> None:
    if sys.modules["sklearn"].get_config()["array_api_dispatch"]:
        raise Unsupported("array_api_dispatch is on")


def require_shared_meaning(given: dict[str, Any]) -> None:
    """Refuse the arguments to scikit-learn's functions that it checks, warns about or reads in its own way."""
    if any(value is not None for name, value in given.items() if "norm" in name) or not given.get("dense_output", True):
        raise Unsupported("precomputed norms or sparse output")
    metric = given.get("metric")
    sparse = any(map(is_sparse, given.values())) and metric in ("minkowski", "sqeuclidean")
    converted = metric in _BOOLEAN_METRICS and not all(np.asarray(given[k]).dtype == bool for k in "XY" if k in given)
    if sparse or converted or (metric in ("seuclidean", "mahalanobis") and given.get("Y") is not None):
        raise Unsupported(f"metric={metric!r} on this input")
