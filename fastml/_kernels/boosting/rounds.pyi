from typing import Any, final

from numpy.typing import NDArray

from fastml._kernels.boosting.table import BinnedTable
from fastml._kernels.loss.losses import Loss

@final
class Booster:
    def __init__(
        self,
        table: BinnedTable,
        loss: Loss,
        scores: NDArray[Any],
        targets: NDArray[Any],
        weights: NDArray[Any] | None,
        options: dict[str, Any],
        groups: NDArray[Any] | None,
    ) -> None: ...
    def evaluate(self) -> tuple[float, float]: ...
    def grow(self, seed: int, round_number: int) -> list[NDArray[Any]]: ...
