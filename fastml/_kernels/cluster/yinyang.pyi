from typing import Any, final

from numpy.typing import NDArray

from fastml._kernels.cluster.assignment import Assignment
from fastml._kernels.distance.tile import PointTile

def short_code_bytes(d: int) -> int: ...

@final
class Yinyang(Assignment):
    def __init__(
        self,
        tile: PointTile,
        members: NDArray[Any],
        group_size: int,
        bounds_below: float,
        ball: tuple[NDArray[Any], float] | None = None,
        stores_codes: bool = False,
    ) -> None: ...
