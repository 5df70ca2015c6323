"""SciPy's distances and hierarchies."""

from typing import Any

import fastml
from fastml.backend._functions import Function, named_arguments, stand_in
from fastml.backend._guards import require_scipy_metric

FUNCTIONS = {
    "scipy.spatial.distance": "cdist pdist squareform",
    "scipy.cluster.hierarchy": (
        "linkage fcluster fclusterdata cophenet inconsistent leaves_list cut_tree optimal_leaf_ordering"
    ),
}


def call(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    require_scipy_metric(named_arguments(original, args, kwargs).get("metric"))
    topic = fastml.distance if original.__module__.startswith("scipy.spatial") else fastml.hierarchy
    return stand_in(getattr(topic, original.__name__), original, args, kwargs)
