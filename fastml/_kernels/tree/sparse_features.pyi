from typing import Any, final

from numpy.typing import NDArray

from fastml._kernels.tree.feature_matrix import FeatureMatrix

@final
class SparseFeatures(FeatureMatrix):
    def __init__(
        self, data: NDArray[Any], indices: NDArray[Any], indptr: NDArray[Any], d: int, ranked: bool
    ) -> None: ...
