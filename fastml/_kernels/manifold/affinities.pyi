from typing import Any

from numpy.typing import NDArray

def conditional_probabilities(distances: NDArray[Any], perplexity: float) -> NDArray[Any]: ...

class Affinities:
    def __init__(self, nearest: NDArray[Any], probabilities: NDArray[Any]) -> None: ...
