from typing import Any

from numpy.typing import NDArray

from fastml._kernels.arrays.rows import Rows
from fastml._kernels.distance.quantised_tile import QuantisedTile
from fastml._kernels.distance.tile import PointTile

class Filter:
    @property
    def tile(self) -> PointTile: ...

class CodeFilter(Filter):
    def __init__(self, tile: QuantisedTile) -> None: ...

class SketchFilter(Filter):
    def __init__(self, sketches: QuantisedTile, codes: CodeFilter, gain: float) -> None: ...

class ProductFilter(Filter):
    def __init__(self, X: Rows, Y: Rows) -> None: ...

class LiftedFilter(Filter):
    def __init__(self, inner: Filter, scales: NDArray[Any]) -> None: ...
    @property
    def inner(self) -> Filter: ...
