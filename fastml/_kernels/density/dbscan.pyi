from typing import Any

from numpy.typing import NDArray

from fastml._kernels.neighbors.near_pairs import NearPairs

def dbscan_labels(
    pairs: NearPairs, weights: NDArray[Any] | None, least_weight: float
) -> tuple[NDArray[Any], NDArray[Any]]: ...
