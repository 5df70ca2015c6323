from collections.abc import Sequence
from typing import Any

import numpy as np

FEATURE: np.dtype[Any]
QUAD_SIZE: int
BIN_LIMIT: int

class BinnedTable:
    n_rows: int
    n_training: int
    n_columns: int
    def __init__(self, layout: Any, sources: Sequence[tuple[Any, Any]]) -> None: ...
