from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from fastml._kernels.distance.tile import Tile
from fastml._kernels.neighbors.filters import Filter
from fastml._kernels.neighbors.search import NeighborSearch

class BruteForceSearch(NeighborSearch):
    def __init__(self, tile: Tile, filters: Sequence[Filter] = (), keep_packed: bool = False) -> None: ...
    def use_cells(self, starts: NDArray[Any], gaps: NDArray[Any]) -> None: ...
    @property
    def filters(self) -> tuple[Filter, ...]: ...
    @property
    def n_abandoned(self) -> int: ...
    @property
    def cost(self) -> float: ...
