"""The classic machine-learning toolbox, vectorised, threaded and exact.

Each topic is a module, which loads when it is first used.

- With scikit-learn's names: `cluster`, `decomposition`, `ensemble`, `linear_model`, `manifold`, `metrics`, `mixture`,
  `neighbors`, `neural_network`, `preprocessing`, `svm` and `tree`.
- With SciPy's names: `distance` and `hierarchy`.
- With names of their own: `knapsack`, `subsets`, `recommend`, `plot`, and `distributed` for Dask arrays.
- `backend` speeds up a SciPy or scikit-learn program without changing it, as does ``python -m fastml script.py``.

`threads` sets the number of threads, and `show_config` says what is in use.

Examples
--------
>>> from fastml.neighbors import KNeighborsClassifier
>>> KNeighborsClassifier(1).fit([[0], [10]], ["low", "high"]).predict([[8]]).tolist()
['high']
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from fastml import _kernels as _kernels  # which says so at once if they are not built

if TYPE_CHECKING:
    from fastml._core.runtime.config import show_config
    from fastml._core.runtime.threads import threads

__version__ = "0.2.0"

_TOPICS = (
    "backend",
    "cluster",
    "decomposition",
    "distance",
    "distributed",
    "ensemble",
    "hierarchy",
    "knapsack",
    "linear_model",
    "manifold",
    "metrics",
    "mixture",
    "neighbors",
    "neural_network",
    "plot",
    "preprocessing",
    "recommend",
    "subsets",
    "svm",
    "tree",
)

_FUNCTIONS = {"show_config": "config", "threads": "threads"}  # and their modules in `_core.runtime`

__all__ = ["show_config", "threads"]


def __getattr__(name: str) -> Any:
    """Everything loads at its first use, so that a program can set its thread counts before NumPy reads them."""
    if name in _FUNCTIONS:
        return getattr(import_module(f"fastml._core.runtime.{_FUNCTIONS[name]}"), name)
    if name in _TOPICS:
        return import_module(f"fastml.{name}")
    raise AttributeError(f"module 'fastml' has no attribute {name!r}")


def __dir__() -> list[str]:
    """Without a topic that cannot be imported, since `help` imports all that are listed."""
    topics = [name for name in _TOPICS if name != "distributed" or find_spec("dask")]
    return sorted([*__all__, *topics, "__version__"])


def load_ipython_extension(ipython: Any) -> None:
    """`%load_ext fastml` turns the backend on."""
    import_module("fastml.backend").enable()


def unload_ipython_extension(ipython: Any) -> None:
    """`%unload_ext fastml` turns it off."""
    import_module("fastml.backend").disable()
