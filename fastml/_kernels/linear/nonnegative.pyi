from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

class NonnegativeSearch: ...

def nonnegative_fit(products: _Array, cross: _Array, lengths: _Array, flat: float) -> _Array: ...
