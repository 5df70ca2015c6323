from typing import Any

from numpy.typing import NDArray

from fastml._kernels.formula import Formula
from fastml._kernels.rows import Form

def summed(formula: Formula, form: Form, u: NDArray[Any], v: NDArray[Any]) -> float: ...
