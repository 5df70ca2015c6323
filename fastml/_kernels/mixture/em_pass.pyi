from typing import Any

from numpy.typing import NDArray

def weighted_moments(
    X: NDArray[Any], source: Any, origins: NDArray[Any], matrices: bool
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any], float]: ...
def predict(
    X: NDArray[Any], components: Any, with_responsibilities: bool
) -> tuple[NDArray[Any], NDArray[Any], Any]: ...
def are_upper(matrices: NDArray[Any]) -> bool: ...
