"""A fitted tree as arrays. Nothing here depends on how it was grown, so any kind of tree is stored and walked so."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np

from fastml._core.data.validation import Array
from fastml._core.docstrings import documented
from fastml._core.storage import State, stamped, upgraded
from fastml._core.trees.compact import compacted, expanded
from fastml._core.trees.walker import Walker
from fastml._kernels.tree.walk import DAMAGED, NODE, StoredTree

LEAF, UNDEFINED = -1, -2

_FIELDS = {
    "children_left": "left",
    "children_right": "right",
    "feature": "feature",
    "threshold": "threshold",
    "missing_go_to_left": "missing_left",
}
_OPTIONAL = ("threshold_remainder", "category_start", "category_codes")
_DERIVED = ("_stored", "_walker")


class _Field:
    """A field of `nodes`, as a view. Assigning to it copies the values in."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.field = _FIELDS[name]

    def __get__(self, tree: Tree, owner: type | None = None) -> Array:
        return self if tree is None else tree.nodes[self.field]

    def __set__(self, tree: Tree, values: Any) -> None:
        field, values = tree.nodes[self.field], np.asarray(values)
        if values.shape != field.shape or values.dtype.kind not in ("biuf" if field.dtype.kind == "f" else "biu"):
            raise ValueError(DAMAGED)
        if not np.can_cast(values.dtype, field.dtype) and (values.astype(field.dtype) != values).any():
            raise ValueError(DAMAGED)
        field[:] = values


class _Zeros:
    """An array that most trees do without. It is made, of zeros, when it is first read."""

    def __init__(self, length: Callable[[int], int], dtype: type) -> None:
        self.length = length  # from the number of nodes
        self.dtype = dtype

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, tree: Tree, owner: type | None = None) -> Array:
        if tree is None:
            return self
        zeros: Array = np.zeros(self.length(tree.node_count), self.dtype)
        setattr(tree, self.name, zeros)
        return zeros


@documented
class Tree:
    """A fitted tree, as arrays by node under scikit-learn's names. The root is node 0, and the rest follow depth first.

    Every array can be edited, and the next prediction follows the edit.

    Attributes
    ----------
    children_left, children_right : ndarray of shape (node_count,)
        Each node's children, or -1 for a leaf.
    feature : ndarray of shape (node_count,)
        The feature that it splits on, or -2 for a leaf.
    threshold : ndarray of shape (node_count,)
        A row goes left if its value is at most this. It is -2 for a leaf, and NaN for a categorical split.
    missing_go_to_left : ndarray of shape (node_count,)
        Whether a missing value goes left.
    nodes : structured ndarray of shape (node_count,)
        The records of which those five arrays are views.
    value : ndarray of shape (node_count, n_outputs, max_n_classes)
        Each class's share of the node's weight, or the node's prediction.
    impurity, n_node_samples, weighted_n_node_samples : ndarray of shape (node_count,)
        The impurity, number and total weight of the training rows that reached it.
    threshold_remainder : ndarray of shape (node_count,)
        Between 64-bit integers, the exact threshold is ``threshold + threshold_remainder``.
    category_start, category_codes : ndarray
        At a categorical split, the categories numbered ``category_codes[category_start[node] : category_start[node +
        1]]`` go the opposite way to missing values, and all others go with them.
    n_features, max_depth : int
        The number of columns in X, and the most splits between the root and a leaf.
    n_classes : ndarray of shape (n_outputs,)
        The number of classes in each output; 1 in regression.

    Examples
    --------
    >>> from fastml.tree import DecisionTreeRegressor
    >>> tree = DecisionTreeRegressor(max_depth=1).fit([[0], [1], [5], [6]], [1, 2, 7, 9]).tree_
    >>> tree.children_left.tolist(), tree.threshold.tolist(), tree.value.ravel().tolist()
    ([1, -1, -1], [3.0, -2.0, -2.0], [4.75, 1.5, 8.0])
    """

    n_features: int
    n_classes: Array
    max_depth: int
    nodes: Array
    value: Array
    impurity: Array
    n_node_samples: Array
    weighted_n_node_samples: Array
    children_left = _Field()
    children_right = _Field()
    feature = _Field()
    threshold = _Field()
    missing_go_to_left = _Field()
    threshold_remainder: Any = _Zeros(lambda n_nodes: n_nodes, np.float64)
    category_start: Any = _Zeros(lambda n_nodes: n_nodes + 1, np.intp)
    category_codes: Any = _Zeros(lambda n_nodes: 0, np.intp)

    def __init__(
        self,
        n_features: int,
        n_classes: Array,
        max_depth: int,
        nodes: Array,
        value: Array,
        impurity: Array,
        n_node_samples: Array,
        weighted_n_node_samples: Array,
        threshold_remainder: Array | None = None,
        category_start: Array | None = None,
        category_codes: Array | None = None,
    ) -> None:
        vars(self).update(
            n_features=n_features,
            n_classes=n_classes,
            max_depth=max_depth,
            nodes=nodes,
            value=value,
            impurity=impurity,
            n_node_samples=n_node_samples,
            weighted_n_node_samples=weighted_n_node_samples,
        )
        if threshold_remainder is not None:
            self.threshold_remainder = threshold_remainder
        if category_start is not None:
            self.category_start = category_start
        if category_codes is not None:
            self.category_codes = category_codes

    @classmethod
    def from_arrays(cls, **arrays: Any) -> Self:
        """Make a tree from its arrays.

        Parameters
        ----------
        **arrays
            The attributes by name, as `to_arrays` returns them, without `nodes`.

        Returns
        -------
        tree : Tree
        """
        fields = {name: arrays.pop(name) for name in _FIELDS}
        tree = cls(nodes=np.zeros(len(fields["children_left"]), NODE), **arrays)
        for name, values in fields.items():
            setattr(tree, name, values)
        return tree

    def to_arrays(self) -> dict[str, Any]:
        """The arguments of `from_arrays` that give this tree. They are not copies.

        Returns
        -------
        arrays : dict
        """
        held = {name: array for name, array in vars(self).items() if name not in ("nodes", *_DERIVED)}
        return held | {name: getattr(self, name) for name in _FIELDS}

    def __getstate__(self) -> State:
        return stamped(compacted(self.to_arrays()))

    def __setstate__(self, state: State) -> None:
        arrays = expanded(upgraded(Tree, state)) if "_format" in state else state  # formats 1 and 2 hold them whole
        vars(self).update(vars(self.from_arrays(**arrays)))

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        for derived in _DERIVED:
            vars(self).pop(derived, None)

    @cached_property
    def _stored(self) -> StoredTree:
        """The arrays as the walker reads them, until one is replaced."""
        return StoredTree(self.n_features, self.n_outputs, self.nodes, self.value, *map(vars(self).get, _OPTIONAL))

    @cached_property
    def _walker(self) -> Walker:
        return Walker([self])

    @property
    def node_count(self) -> int:
        """The number of splits and leaves."""
        return len(self.nodes)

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
        """The leaf that each row reaches. Categories must be given by their numbers.

        Parameters
        ----------
        {X.sparse}

        Returns
        -------
        leaves : ndarray of shape (n_samples,)
        """
        return self._walker.apply(X)[:, 0]

    def parents(self) -> Array:
        """Each node's parent, or -1. It raises if the arrays do not form a tree.

        Returns
        -------
        parents : ndarray of shape (node_count,)
        """
        Walker([self])  # checks types and lengths
        splits = np.flatnonzero(self.children_left != LEAF)
        children = np.stack([self.children_left[splits], self.children_right[splits]])
        features = self.feature[splits]
        children_follow = (splits < children) & (children < self.node_count)
        features_exist = (features >= 0) & (features < self.n_features)
        if not (children_follow & features_exist).all():
            raise ValueError(DAMAGED)
        by_category = splits[np.isnan(self.threshold[splits])]
        if by_category.size and (np.diff(self.category_start)[by_category] <= 0).any():
            raise ValueError(DAMAGED)
        parents = np.full(self.node_count, -1)
        parents[children] = splits
        if np.count_nonzero(parents >= 0) != children.size:
            raise ValueError(DAMAGED)
        return parents

    def compute_node_depths(self) -> Array:
        """Each node's depth, the root's being 1.

        Returns
        -------
        depths : ndarray of shape (node_count,)
        """
        above = self.parents()
        depths = np.ones(self.node_count, np.int64)
        while (climbing := np.flatnonzero(above >= 0)).size:  # each round doubles the stride
            depths[climbing] += depths[above[climbing]]
            above[climbing] = above[above[climbing]]
        return depths

    def decision_path(self, X: Any) -> Any:
        """A SciPy CSR matrix of rows by nodes, with 1 at the nodes that each row passes through.

        Parameters
        ----------
        {X.sparse}

        Returns
        -------
        indicator : sparse matrix of shape (n_samples, node_count)
        """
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
