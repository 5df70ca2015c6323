from typing import Any

from numpy.typing import NDArray

class SymmetricQr: ...

def eigenpairs(matrix: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]: ...
