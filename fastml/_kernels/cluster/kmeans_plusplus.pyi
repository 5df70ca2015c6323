from typing import Any

from numpy.typing import NDArray

from fastml._kernels.cluster.point_codes import PointCodes
from fastml._kernels.distance.tile import PointTile

def choose_seeds(
    tile: PointTile, codes: PointCodes | None, weights: NDArray[Any] | None, first: int, draws: NDArray[Any]
) -> NDArray[Any]: ...
