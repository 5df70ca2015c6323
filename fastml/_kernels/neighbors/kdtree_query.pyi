from typing import Any

from numpy.typing import NDArray

from fastml._kernels.distance.tile import PointTile
from fastml._kernels.neighbors.kdtree import KdTree
from fastml._kernels.neighbors.pair_rule import PairRule
from fastml._kernels.neighbors.search import NeighborSearch

class KdTreeSearch(NeighborSearch):
    def __init__(self, tile: PointTile, tree: KdTree) -> None: ...
    def kth_keys(self, k: int, rule: PairRule) -> NDArray[Any]: ...
    @property
    def leaves_read(self) -> int: ...
