from typing import Any

from numpy.typing import NDArray

from fastml._kernels.formula import Step
from fastml._kernels.rows import Form

def summed(step: Step, form: Form, u: NDArray[Any], v: NDArray[Any]) -> float: ...
