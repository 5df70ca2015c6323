from typing import Any

from numpy.typing import NDArray

class Bootstrap:
    def __init__(self, n: int, n_draws: int, weights: NDArray[Any] | None) -> None: ...
    def counts(self, seed: int) -> NDArray[Any]: ...
