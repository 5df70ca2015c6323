from typing import Any

from numpy.typing import NDArray

from fastml._kernels.distance.quantised_tile import QuantisedTile
from fastml._kernels.distance.tile import Tile
from fastml._kernels.neighbors.search import NeighborSearch

class BruteForceSearch(NeighborSearch):
    def __init__(self, tile: Tile, prefilter: QuantisedTile | None = None, keep_packed: bool = False) -> None: ...
    def use_cells(self, starts: NDArray[Any], gaps: NDArray[Any]) -> None: ...
    @property
    def prefilter(self) -> QuantisedTile | None: ...
    @property
    def cost(self) -> float: ...
