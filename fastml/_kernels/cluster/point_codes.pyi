from typing import Any

from numpy.typing import NDArray

from fastml._kernels.arrays.rows import Rows

def short_code_bytes(d: int) -> int: ...

class PointCodes:
    def __init__(self, points: Rows, origin: NDArray[Any], radius: float, stored: bool) -> None: ...
