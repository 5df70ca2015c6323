"""A fitted tree as arrays. Nothing here depends on how it was grown, so any kind of tree is stored and walked so."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastml._core.data.validation import Array, as_matrix
from fastml._core.trees.features import readable
from fastml._core.trees.integers import large_integers, ranked, ranked_thresholds
from fastml._kernels.tree.walk import find_leaves

LEAF, UNDEFINED = -1, -2

_DAMAGED = (
    "tree_ is damaged: its arrays must keep their types and lengths, a split must name a feature, and a node must "
    "have one parent, which comes before it."
)


@dataclass(eq=False, repr=False)
class Tree:
    """Arrays by node, under scikit-learn's names. The root is node 0, and the rest follow depth first.

    A leaf has -1 for its children and -2 for its feature and threshold. A row goes left if its value is at most
    `threshold`; a missing value does if `missing_go_to_left`. Between 64-bit integers, the exact threshold is
    `threshold + threshold_remainder`.

    A categorical split has NaN for its threshold. The categories numbered
    `category_codes[category_start[node] : category_start[node + 1]]` go the opposite way to missing values, and
    all others go with them.

    `value` has shape (nodes, outputs, classes) and holds each class's share of the weight, or the mean target.
    """

    n_features: int
    n_classes: Array
    max_depth: int
    children_left: Array
    children_right: Array
    feature: Array
    threshold: Array
    threshold_remainder: Array
    missing_go_to_left: Array
    category_start: Array
    category_codes: Array
    n_node_samples: Array
    weighted_n_node_samples: Array
    value: Array
    impurity: Array

    @property
    def node_count(self) -> int:
        """The number of splits and leaves."""
        return len(self.children_left)

    capacity = node_count

    @property
    def n_leaves(self) -> int:
        """The number of leaves."""
        return int(np.count_nonzero(self.children_left == LEAF))

    @property
    def n_outputs(self) -> int:
        """The number of columns in y."""
        return len(self.n_classes)

    @property
    def max_n_classes(self) -> int:
        """The most classes in any output; 1 in regression."""
        return int(self.n_classes.max())

    def apply(self, X: Any) -> Array:
        """The leaf that each row reaches. Categories must be given by their numbers."""
        matrix = readable(as_matrix(X, "X"))
        if matrix.shape[1] != self.n_features:
            raise ValueError(f"X has {matrix.shape[1]} features, but the tree has {self.n_features}.")
        leaves = np.empty(len(matrix), np.intp)
        pairs = large_integers(X, matrix)
        threshold = self.threshold
        try:
            if pairs:
                threshold = ranked_thresholds(pairs, self.feature, threshold, self.threshold_remainder)
            sound = self.value.shape[:-1] == (self.node_count, self.n_outputs) and find_leaves(
                ranked(matrix, pairs),
                leaves,
                self.children_left,
                self.children_right,
                self.feature,
                threshold,
                self.threshold_remainder,
                self.missing_go_to_left,
                self.category_start,
                self.category_codes,
            )
        except (AttributeError, IndexError, TypeError, ValueError) as error:
            raise ValueError(_DAMAGED) from error
        if not sound:
            raise ValueError(_DAMAGED)
        return leaves

    def parents(self) -> Array:
        """Each node's parent, or -1. It raises if the arrays do not form a tree."""
        self.apply(np.zeros((1, self.n_features)))  # checks types and lengths
        splits = np.flatnonzero(self.children_left != LEAF)
        children = np.stack([self.children_left[splits], self.children_right[splits]])
        features = self.feature[splits]
        children_follow = (splits < children) & (children < self.node_count)
        features_exist = (features >= 0) & (features < self.n_features)
        if not (children_follow & features_exist).all():
            raise ValueError(_DAMAGED)
        parents = np.full(self.node_count, -1)
        parents[children] = splits
        if np.count_nonzero(parents >= 0) != children.size:
            raise ValueError(_DAMAGED)
        return parents

    def compute_node_depths(self) -> Array:
        """Each node's depth, the root's being 1."""
        above = self.parents()
        depths = np.ones(self.node_count, np.int64)
        while (climbing := np.flatnonzero(above >= 0)).size:  # each round doubles the stride
            depths[climbing] += depths[above[climbing]]
            above[climbing] = above[above[climbing]]
        return depths

    def decision_path(self, X: Any) -> Any:
        """A SciPy CSR matrix of rows by nodes, with 1 at the nodes that each row passes through."""
        from scipy.sparse import csr_matrix

        nodes = self.apply(X)
        parents = self.parents()
        starts = np.concatenate([[0], self.compute_node_depths()[nodes].cumsum()])
        passed = np.empty(starts[-1], np.intp)
        places = starts[1:] - 1  # each row's path is written from its leaf backwards
        while nodes.size:
            passed[places] = nodes
            below_root = nodes > 0
            nodes = parents[nodes[below_root]]
            places = places[below_root] - 1
        return csr_matrix((np.ones(len(passed), np.intp), passed, starts), shape=(len(starts) - 1, self.node_count))


Tree.__module__ = "fastml.tree"  # its public home, which pickles name
