from typing import Any, final

from numpy.typing import NDArray

from fastml._kernels.tree.bootstrap import Bootstrap
from fastml._kernels.tree.criterion import Impurity
from fastml._kernels.tree.feature_matrix import FeatureMatrix

@final
class TreeBuilder:
    def __init__(
        self,
        X: FeatureMatrix,
        y: NDArray[Any],
        weights: NDArray[Any] | None,
        bootstrap: Bootstrap | None,
        *,
        balance: bool,
        impurity: Impurity,
        n_classes: int,
        random: bool,
        categorical: NDArray[Any],
        most_categories: int,
        monotonic: NDArray[Any] | None,
        max_depth: int,
        min_samples_split: int,
        min_samples_leaf: int,
        min_weight_fraction: float,
        max_features: int,
        max_leaves: int,
        min_decrease: float,
    ) -> None: ...
    @property
    def total_weight(self) -> float: ...
    def build(self, seed: int, ccp_alpha: float) -> tuple[tuple[Any, ...], tuple[NDArray[Any], NDArray[Any]], int]: ...
    def weakest_links(self) -> tuple[NDArray[Any], NDArray[Any]]: ...
