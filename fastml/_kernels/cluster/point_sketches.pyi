from typing import Any

from numpy.typing import NDArray

from fastml._kernels.cluster.point_codes import PointCodes

N_AXES: int

class PointSketches(PointCodes):
    def __init__(self, codes: PointCodes, axes: NDArray[Any]) -> None: ...
