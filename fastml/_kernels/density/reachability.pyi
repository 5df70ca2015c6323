from typing import Any

from numpy.typing import NDArray

from fastml._kernels.neighbors.search import NeighborSearch

def reachability_tree(search: NeighborSearch, min_samples: int, alpha: float) -> NDArray[Any]: ...
