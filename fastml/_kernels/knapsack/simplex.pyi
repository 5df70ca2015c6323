from typing import Any

from numpy.typing import NDArray

class LinearRelaxation:
    def __init__(
        self,
        table: NDArray[Any],
        starts: NDArray[Any],
        capacities: NDArray[Any],
        spans: NDArray[Any],
        lots: NDArray[Any],
    ) -> None: ...
    def relax(self) -> tuple[float, list[float], NDArray[Any], list[tuple[int, int, float]]]: ...
