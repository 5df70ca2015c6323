from typing import Any

from numpy.typing import NDArray

def spread_labels(
    starts: NDArray[Any], neighbours: NDArray[Any], is_near: NDArray[Any], is_core: NDArray[Any]
) -> NDArray[Any]: ...
def kruskal(n: int, edges: NDArray[Any], order: NDArray[Any], unreachable: float) -> NDArray[Any]: ...
