from typing import Any

from numpy.typing import NDArray

from fastml._kernels.linalg.row_stream import RowStream

_Array = NDArray[Any]

LEAST_SKIPPING_COLUMNS: int

class GramMatrix(RowStream): ...

def gram(X: _Array, Y: _Array, origin: _Array, weights: _Array | None, float32: bool, whole: bool = True) -> _Array: ...
