"""The functions that are replaced, by name."""

import functools
import inspect
import pkgutil
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from fastml.backend._guards import (
    require_default_sklearn,
    require_plain,
    require_same_precision,
    require_scipy_metric,
    require_shared_meaning,
    rewound_on_failure,
)
from fastml.backend._ledger import Unsupported
from fastml.backend._patches import dispatch, patches

# A peer's module: (ours, the names).
TABLE = {
    "scipy.spatial.distance": ("fastml.distance", "cdist pdist squareform"),
    "scipy.cluster.hierarchy": (
        "fastml.hierarchy",
        "linkage fcluster fclusterdata cophenet inconsistent leaves_list cut_tree optimal_leaf_ordering",
    ),
    "sklearn.metrics": (
        "fastml.metrics",
        "pairwise_distances pairwise_distances_argmin pairwise_distances_argmin_min euclidean_distances "
        "silhouette_score silhouette_samples calinski_harabasz_score davies_bouldin_score",
    ),
    "sklearn.metrics.pairwise": (
        "fastml.metrics.pairwise",
        "pairwise_distances pairwise_distances_argmin pairwise_distances_argmin_min euclidean_distances "
        "manhattan_distances cosine_distances cosine_similarity haversine_distances rbf_kernel laplacian_kernel",
    ),
    "sklearn.cluster": ("fastml.cluster", "kmeans_plusplus"),
}

_SCIKIT_LEARNS_OWN_TYPES = ("euclidean", "l2", "cosine")  # the metrics for which it keeps float32


class Replacement:
    """Stands where the original stood. It compares equal to it, so tables keyed by the original still work."""

    __wrapped__: Callable[..., Any]

    def __init__(self, module: str, name: str, original: Callable[..., Any], fast: Callable[..., Any]) -> None:
        functools.update_wrapper(self, original)
        self._path, self._name, self._fast = f"{module}:{name}", name, fast
        self._sklearn = module.startswith("sklearn")
        parameters = inspect.signature(original).parameters.values()
        self._draws = any(p.name == "random_state" for p in parameters)
        self._positional = [p.name for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return dispatch(self._name, self._attempt, self.__wrapped__, args, kwargs)

    def _attempt(self, *args: Any, **kwargs: Any) -> Any:
        given = dict(zip(self._positional, args, strict=False)) | kwargs
        if len(args) > len(self._positional) or "verbose" in kwargs:
            raise Unsupported("arguments that the original lacks")
        require_plain(*given.values())
        if not self._sklearn:
            require_scipy_metric(given.get("metric"))
            return self._fast(*args, **kwargs)
        require_default_sklearn()
        require_shared_meaning(given)
        require_same_precision(given.get("X"), given.get("Y"))
        with rewound_on_failure(given.get("random_state") if self._draws else 0):
            result = self._fast(*args, **kwargs)
        widened = self._name in ("manhattan_distances", "haversine_distances", "laplacian_kernel") or (
            self._name == "pairwise_distances"
            and given.get("metric", "l2") not in (*_SCIKIT_LEARNS_OWN_TYPES, "precomputed")
        )
        return result.astype(np.float64, copy=False) if widened else result

    def __eq__(self, other: object) -> bool:
        return getattr(other, "__wrapped__", None) is self.__wrapped__ or other is self.__wrapped__

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (self._path,)

    def __repr__(self) -> str:
        return f"<function {self._name}, accelerated by fastml>"


def replace_functions() -> None:
    made: dict[int, Replacement] = {}
    for path, (ours, names) in TABLE.items():
        if find_spec(path.partition(".")[0]):
            module = import_module(path)
            for name in names.split():
                original = getattr(module, name)
                original = original.__wrapped__ if isinstance(original, Replacement) else original
                replacement = made.setdefault(
                    id(original), Replacement(path, name, original, getattr(import_module(ours), name))
                )
                patches.replace(module, name, replacement)
