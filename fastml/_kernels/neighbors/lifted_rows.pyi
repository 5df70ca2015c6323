from typing import Any

from numpy.typing import NDArray

from fastml._kernels.arrays.rows import Rows

class LiftedRows(Rows):
    def __init__(self, source: Rows, factors: NDArray[Any], shortfalls: NDArray[Any]) -> None: ...
