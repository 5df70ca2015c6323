from collections.abc import Iterable
from typing import Any, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

from fastml._kernels.base.arena import Arena

_Array: TypeAlias = NDArray[Any]

NODE: np.dtype[np.void]
DAMAGED: str

@final
class NodeLayout:
    def __init__(
        self, dtype: np.dtype[np.void], left: str, right: str, feature: str, threshold: str, missing_left: str
    ) -> None: ...

@final
class StoredTree:
    def __init__(
        self,
        n_features: int,
        n_outputs: int,
        nodes: _Array,
        value: _Array,
        remainder: _Array | None = None,
        code_start: _Array | None = None,
        codes: _Array | None = None,
        layout: NodeLayout | None = None,
    ) -> None: ...

@final
class StoredForest(Arena):
    n_trees: int
    n_features: int
    width: int
    def __init__(self, trees: Iterable[StoredTree]) -> None: ...

@final
class Samples:
    n: int
    d: int
    def __init__(
        self,
        values: _Array,
        shape: tuple[int, ...],
        lost: _Array | None = None,
        indices: _Array | None = None,
        indptr: _Array | None = None,
    ) -> None: ...

def find_leaves(forest: StoredForest, X: Samples) -> _Array: ...
def add_values(forest: StoredForest, X: Samples, sums: _Array, rows: _Array | None = None) -> None: ...
