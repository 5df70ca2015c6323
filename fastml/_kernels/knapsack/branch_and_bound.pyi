from collections.abc import Callable
from typing import Any, final

from numpy.typing import NDArray

from fastml._kernels.knapsack.simplex import LinearRelaxation

@final
class BranchAndBound(LinearRelaxation):
    def search(
        self,
        parts: NDArray[Any],
        target: float,
        judge: Callable[[NDArray[Any]], int],
        seconds: float,
        memory_limit: float,
    ) -> float: ...
