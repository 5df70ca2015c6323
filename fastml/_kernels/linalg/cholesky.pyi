from typing import Any

from numpy.typing import NDArray

class Cholesky: ...

def cholesky(matrix: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]] | None: ...
