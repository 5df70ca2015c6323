from typing import Any

from numpy.typing import NDArray

from fastml._kernels.arrays.rows import Rows

def z_order(points: Rows, lows: NDArray[Any], highs: NDArray[Any]) -> NDArray[Any]: ...
