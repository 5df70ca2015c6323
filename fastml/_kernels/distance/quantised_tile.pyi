from fastml._kernels.arrays.rows import Rows
from fastml._kernels.distance.metric_kernel import Formula
from fastml._kernels.distance.tile import PointTile

LEVELS_PER_WORD: int

class Grid:
    whole: bool
    usable: bool
    def __init__(self, source: Rows) -> None: ...

class QuantisedRows(Rows):
    grid: Grid
    source: Rows
    squared: bool
    exact: bool
    def __init__(self, source: Rows, grid: Grid, squared: bool) -> None: ...

class QuantisedTile(PointTile):
    def __init__(self, formula: Formula, X: QuantisedRows, Y: QuantisedRows) -> None: ...
