from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from fastml._kernels.boosting.table import BinnedTable

RECORD: np.dtype[Any]

@final
class Grower:
    def __init__(
        self, table: BinnedTable, options: dict[str, Any], groups: NDArray[Any] | None, n_threads: int
    ) -> None: ...

def quantile(values: NDArray[Any], weights: NDArray[Any] | None, level: float) -> float: ...
