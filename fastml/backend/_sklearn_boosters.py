"""Boosted trees to and from scikit-learn's predictors. `order` is the column of X that is each of their features."""

from typing import Any

import numpy as np
from sklearn.ensemble._hist_gradient_boosting.common import PREDICTOR_RECORD_DTYPE
from sklearn.ensemble._hist_gradient_boosting.predictor import TreePredictor

from fastml._core.data.validation import Array
from fastml._core.trees.structure import LEAF, UNDEFINED, Tree
from fastml._kernels.tree.walk import NODE
from fastml.backend._dispatch import Unsupported
from fastml.ensemble._boosting_trees import Flat, separated

_SET_BITS = 256  # in a set of categories


def _joined(arrays: list[Array], dtype: np.dtype[Any]) -> Array:
    """NumPy's `concatenate` compares the fields of every record type, which takes far longer."""
    return np.frombuffer(b"".join([array.tobytes() for array in arrays]), dtype)


def _levels(left: Array, right: Array, roots: Array) -> list[Array]:
    """The nodes at each depth, given each one's children by their places among all."""
    levels = [roots]
    while len(splits := levels[-1][left[levels[-1]] >= 0]):
        if len(levels) > len(left):
            raise Unsupported("a tree is damaged")
        levels.append(np.concatenate([left[splits], right[splits]]))
    return levels


def _children(nodes: Array, is_split: Array, sizes: Array) -> tuple[Array, Array, list[Array]]:
    """Each node's children by their places among the nodes of all trees, or -1; and the nodes at each depth."""
    roots = sizes.cumsum() - sizes
    left, right = (np.where(is_split, nodes[side] + roots.repeat(sizes), LEAF) for side in ("left", "right"))
    if max(left.max(), right.max()) >= len(nodes):
        raise Unsupported("a tree is damaged")
    return left, right, _levels(left, right, roots)


def peer_predictors(trees: list[Tree], width: int, order: Array, mapper: Any, learning_rate: float) -> list[list[Any]]:
    """By round, and then by class."""
    if any("threshold_remainder" in vars(tree) and tree.threshold_remainder.any() for tree in trees):
        raise Unsupported("it parts integers that scikit-learn would round to one float")
    nodes, sizes = _joined([tree.nodes for tree in trees], NODE), np.array([tree.node_count for tree in trees])
    is_split = nodes["left"] != LEAF
    left, right, levels = _children(nodes, is_split, sizes)
    records = np.zeros(len(nodes), PREDICTOR_RECORD_DTYPE)
    for depth, level in enumerate(levels):
        records["depth"][level] = depth
    records["is_leaf"] = ~is_split
    records["count"] = counts = np.concatenate([tree.n_node_samples for tree in trees])
    records["value"] = np.concatenate([tree.value[:, 0, 0] for tree in trees]) / np.where(is_split, learning_rate, 1)
    below = counts * np.concatenate([tree.impurity for tree in trees])
    records["gain"] = np.where(is_split, below - below[left] - below[right], -1)
    records["missing_go_to_left"] = nodes["missing_left"]
    records["left"], records["right"] = np.maximum(nodes["left"], 0), np.maximum(nodes["right"], 0)
    records["feature_idx"] = features = np.where(is_split, order.argsort()[np.maximum(nodes["feature"], 0)], 0)
    records["is_categorical"] = by_category = np.isnan(nodes["threshold"])
    is_numeric = is_split & ~by_category
    records["num_threshold"] = np.where(is_numeric, nodes["threshold"], 0)
    for feature in np.unique(features[is_numeric]):
        chosen = is_numeric & (features == feature)
        records["bin_threshold"][chosen] = mapper.bin_thresholds_[feature].searchsorted(nodes["threshold"][chosen])

    predictors = []
    no_sets = np.zeros((0, _SET_BITS // 32), np.uint32)
    for tree, start, end in zip(trees, sizes.cumsum() - sizes, sizes.cumsum(), strict=True):
        own, sets = records[start:end], no_sets
        if "category_codes" in vars(tree) and len(splits := np.flatnonzero(by_category[start:end])):
            own["bitset_idx"][splits] = np.arange(len(splits))
            sets = _left_sets(tree, splits, mapper.n_bins_non_missing_[features[start:end][splits]])
        predictors.append(TreePredictor(own, sets, sets))
    return [predictors[first : first + width] for first in range(0, len(predictors), width)]


def _left_sets(tree: Tree, splits: Array, n_categories: Array) -> Array:
    """The categories that go left at each of these splits, as bits."""
    listed = np.zeros((len(splits), _SET_BITS), bool)
    listed[np.arange(len(splits)).repeat(np.diff(tree.category_start)[splits]), tree.category_codes] = True
    goes_left = (listed != tree.missing_go_to_left[splits, None]) & (np.arange(_SET_BITS) < n_categories[:, None])
    return np.packbits(goes_left, axis=1, bitorder="little").view(np.uint32)


def own_trees(stages: list[list[Any]], order: Array, n_categories: Array) -> tuple[list[Tree], Array]:
    """The trees, round after round, and the sum of each column's gains."""
    predictors = [predictor for stage in stages for predictor in stage]
    records = _joined([predictor.nodes for predictor in predictors], PREDICTOR_RECORD_DTYPE)
    sizes = np.array([len(predictor.nodes) for predictor in predictors])
    is_split = records["is_leaf"] == 0
    if not 0 <= records["feature_idx"].min() <= records["feature_idx"].max() < len(order):
        raise Unsupported("a tree is damaged")
    by_category = is_split & (records["is_categorical"] != 0)
    nodes = np.zeros(len(records), NODE)
    for side in ("left", "right"):
        nodes[side] = np.where(is_split, records[side].astype(np.intp), LEAF)
    nodes["feature"] = np.where(is_split, order[records["feature_idx"]], UNDEFINED)
    nodes["threshold"] = np.where(by_category, np.nan, np.where(is_split, records["num_threshold"], UNDEFINED))
    nodes["missing_left"] = records["missing_go_to_left"]

    left, right, levels = _children(nodes, is_split, sizes)
    below = np.where(is_split, records["gain"], 0)
    gains = np.bincount(nodes["feature"][is_split], below[is_split], len(order))
    for level in reversed(levels):
        splits = level[is_split[level]]
        below[splits] += below[left[splits]] + below[right[splits]]

    lists = None
    if by_category.any():
        n_sets = np.array([len(predictor.raw_left_cat_bitsets) for predictor in predictors])
        sets = np.concatenate([predictor.raw_left_cat_bitsets for predictor in predictors])
        sets = sets[((n_sets.cumsum() - n_sets).repeat(sizes) + records["bitset_idx"])[by_category]]
        goes_left = np.unpackbits(sets.view(np.uint8), axis=1, bitorder="little")
        is_known = np.arange(_SET_BITS) < n_categories[nodes["feature"][by_category], None]
        listed = (goes_left != nodes["missing_left"][by_category, None]) & is_known
        lengths = np.zeros(len(nodes) + 1, np.intp)
        lengths[1:][by_category] = listed.sum(axis=1)
        lists = lengths.cumsum(), np.ascontiguousarray(listed.nonzero()[1])
    flat = Flat(sizes, nodes, records["value"], records["count"], records["depth"], below, None, lists)
    return separated(flat, len(order)), gains
