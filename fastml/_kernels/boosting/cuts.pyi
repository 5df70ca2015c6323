from typing import Any

from numpy.typing import NDArray

def cut_columns(
    values: NDArray[Any], weights: NDArray[Any] | None, starts: NDArray[Any], zeros: NDArray[Any], max_bins: int
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any], NDArray[Any]]: ...
