from typing import Any, final

from numpy.typing import NDArray

from fastml._kernels.cluster.assignment import Assignment
from fastml._kernels.cluster.point_codes import PointCodes
from fastml._kernels.cluster.point_sketches import PointSketches
from fastml._kernels.distance.tile import PointTile

@final
class Yinyang(Assignment):
    def __init__(
        self,
        tile: PointTile,
        members: NDArray[Any],
        group_size: int,
        bounds_below: float,
        codes: PointCodes | None = None,
        sketches: PointSketches | None = None,
    ) -> None: ...
