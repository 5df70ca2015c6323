from typing import Any

from numpy.typing import NDArray

from fastml._kernels.distance.quantised_tile import QuantisedTile
from fastml._kernels.distance.tile import PointTile, Tile
from fastml._kernels.neighbors.kdtree import KdTree

class PairReader: ...

class NearPairs:
    @property
    def n(self) -> int: ...

class TreePairs(NearPairs):
    def __init__(self, tile: PointTile, tree: KdTree, radius: float) -> None: ...

class TilePairs(NearPairs):
    def __init__(
        self,
        tile: Tile,
        prefilter: QuantisedTile | None,
        radius: float,
        order: NDArray[Any],
        starts: NDArray[Any],
        gaps: NDArray[Any],
    ) -> None: ...
