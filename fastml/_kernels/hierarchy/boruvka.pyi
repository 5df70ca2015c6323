from typing import Any, final

from numpy.typing import NDArray

from fastml._kernels.neighbors.pair_rule import OtherGroups
from fastml._kernels.neighbors.search import NeighborSearch

@final
class Boruvka:
    def __init__(self, search: NeighborSearch, rule: OtherGroups | None = None) -> None: ...
    def spanning_tree(self, keys: NDArray[Any] | None = None, points: NDArray[Any] | None = None) -> NDArray[Any]: ...
