from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

class Cgls:
    @property
    def n_steps(self) -> int: ...
    def __init__(self, Z: Any, alpha: float, involved: _Array, null: _Array) -> None: ...
    def descend(
        self, y: _Array, coef: _Array, scaling: _Array, flat: _Array, most_steps: int, accuracy: float = 0
    ) -> bool: ...
