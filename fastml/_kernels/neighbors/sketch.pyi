from typing import Any

from numpy.typing import NDArray

from fastml._kernels.distance.tile import PointTile

def sketch(tile: PointTile, scale: float, offsets: NDArray[Any]) -> NDArray[Any]: ...
