from typing import Any

from numpy.typing import NDArray

from fastml._kernels.distance.tile import PointTile

def cell_margins(tile: PointTile, order: NDArray[Any], starts: NDArray[Any]) -> NDArray[Any]: ...
