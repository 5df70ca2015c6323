from typing import Any

from numpy.typing import NDArray

from fastml._kernels.tree.bootstrap import Bootstrap

class NumpyBootstrap(Bootstrap):
    def __init__(self, n: int, n_draws: int, weights: NDArray[Any] | None) -> None: ...
