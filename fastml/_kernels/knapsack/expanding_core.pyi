from typing import Any

from numpy.typing import NDArray

def expanding_core(
    values: NDArray[Any],
    weights: NDArray[Any],
    capacity: int,
    seconds: float,
    memory_limit: float,
    relative_gap: float,
    tolerance: int,
) -> tuple[NDArray[Any], int]: ...
