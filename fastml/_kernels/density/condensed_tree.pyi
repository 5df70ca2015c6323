from typing import Any, final

from numpy.typing import NDArray

@final
class CondensedTree:
    def __init__(self, Z: NDArray[Any], min_cluster_size: int) -> None: ...
    def select(
        self, leaves: bool, allow_root: bool, max_size: int, epsilon: float
    ) -> tuple[NDArray[Any], NDArray[Any]]: ...

def labels_at_cut(Z: NDArray[Any], distance: float, min_cluster_size: int) -> NDArray[Any]: ...
