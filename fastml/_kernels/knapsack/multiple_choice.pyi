from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

def multiple_choice(
    gains: NDArray[Any],
    weights: NDArray[Any],
    starts: NDArray[Any],
    rates: NDArray[Any],
    value: int,
    excess: int,
    price: float,
    margin: float,
    target: int,
    judge: Callable[[NDArray[Any]], int],
    seconds: float,
    memory_limit: float,
) -> tuple[float, bool]: ...
