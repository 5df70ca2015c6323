from typing import Any

from numpy.random import RandomState
from numpy.typing import NDArray

def shuffle(order: NDArray[Any], random: RandomState) -> None: ...
