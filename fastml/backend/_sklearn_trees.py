"""scikit-learn's stored tree: made from ours, turned into ours, or walked where it lies."""

from typing import Any

import numpy as np
from sklearn.tree._tree import NODE_DTYPE
from sklearn.tree._tree import Tree as PeerTree

from fastml._core.trees.structure import LEAF, Tree
from fastml._kernels.tree.walk import NodeLayout, StoredTree
from fastml.backend._dispatch import Unsupported

_FIELDS = {  # of their records, by the name of our array
    "children_left": "left_child",
    "children_right": "right_child",
    "feature": "feature",
    "threshold": "threshold",
    "missing_go_to_left": "missing_go_to_left",
    "impurity": "impurity",
    "n_node_samples": "n_node_samples",
    "weighted_n_node_samples": "weighted_n_node_samples",
}
_LAYOUT = NodeLayout(NODE_DTYPE, "left_child", "right_child", "feature", "threshold", "missing_go_to_left")
_MOST_MERGED = 0.01  # the share of thresholds that float32 may fail to tell apart; a few meet by chance

HAS_CATEGORIES = "split_kind" in NODE_DTYPE.names  # from scikit-learn 1.10


class InPlace:
    """Lets a `Walker` read a scikit-learn tree. It lasts for one call, since they move their arrays on resizing."""

    def __init__(self, tree: Any) -> None:
        state = tree.__getstate__()
        self._stored = StoredTree(tree.n_features, tree.n_outputs, state["nodes"], state["values"], layout=_LAYOUT)


def peer_tree(tree: Tree) -> Any:
    nodes = np.zeros(tree.node_count, NODE_DTYPE)
    for name, field in _FIELDS.items():
        nodes[field] = getattr(tree, name)
    shape = [tree.n_features, tree.n_classes.astype(np.intp), tree.n_outputs]
    if HAS_CATEGORIES:
        nodes["split_kind"][tree.children_left == LEAF] = -1
        shape.append(np.full(tree.n_features, -1, np.intp))
    peer = PeerTree(*shape)
    peer.__setstate__({"max_depth": tree.max_depth, "node_count": len(nodes), "nodes": nodes, "values": tree.value})
    return peer


def own_tree(peer: Any) -> Tree:
    state = peer.__getstate__()
    return Tree.from_arrays(
        n_features=peer.n_features,
        n_classes=peer.n_classes.copy(),
        max_depth=peer.max_depth,
        value=state["values"].copy(),
        **{name: state["nodes"][field].copy() for name, field in _FIELDS.items()},
    )


def require_float32_splits(models: list[Any]) -> None:
    """Refuse trees that rest on digits which scikit-learn, rounding X to float32, would not see."""
    n_distinct = n_rounded = n_splits = 0
    n_fine = sum(model._n_fine_splits for model in models)
    for tree in (model.tree_ for model in models):
        tree.parents()  # scikit-learn would walk a damaged one unchecked
        splits = (tree.children_left != LEAF) & np.isfinite(tree.threshold)
        features, thresholds = tree.feature[splits], tree.threshold[splits]
        with np.errstate(over="ignore"):
            n_rounded += len(np.unique(features + 1j * thresholds.astype(np.float32).clip(-3e38, 3e38)))
        n_splits += len(thresholds)
        n_distinct += len(np.unique(features + 1j * thresholds))
    if n_rounded < (1 - _MOST_MERGED) * n_distinct or n_fine > _MOST_MERGED * n_splits:
        raise Unsupported("scikit-learn rounds X to float32, which would move rows across many of its thresholds")
