from typing import Any

from numpy.typing import NDArray

class PairRule: ...

class WithinRadii(PairRule):
    def __init__(self, radii: NDArray[Any]) -> None: ...

class BarredPairs(PairRule):
    def __init__(self, starts: NDArray[Any], columns: NDArray[Any]) -> None: ...

class OtherGroups(PairRule):
    def __init__(self, n: int) -> None: ...

class MutualReachability(OtherGroups):
    def __init__(self, weights: NDArray[Any]) -> None: ...

class WardRule(PairRule):
    def __init__(self, n: int) -> None: ...
