from typing import Any, final

from numpy.typing import NDArray

from fastml._kernels.tree.feature_matrix import FeatureMatrix

@final
class DenseFeatures(FeatureMatrix):
    def __init__(self, X: NDArray[Any], categorical: NDArray[Any], ranked: bool) -> None: ...
