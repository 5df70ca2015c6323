from typing import Any, final

from numpy.typing import NDArray

from fastml._kernels.cluster.assignment import Assignment
from fastml._kernels.distance.tile import PointTile

MOST_FEATURES: int

@final
class BoxFilter(Assignment):
    def __init__(self, tile: PointTile, order: NDArray[Any]) -> None: ...
