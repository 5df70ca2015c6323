"""A tree's rules in words."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from fastml._core.data.names import as_names, names_of_features
from fastml._core.data.validation import as_integer
from fastml._core.trees.structure import LEAF
from fastml.tree._estimators import DecisionTree, DecisionTreeClassifier


class Wording:
    """The names in a fitted tree, which is checked to be sound."""

    def __init__(self, model: Any, feature_names: Any, class_names: Any) -> None:
        if not isinstance(model, DecisionTree):
            raise TypeError(
                f"decision_tree must be a tree from fastml.tree; got {type(model).__name__}. For a forest, pass one of "
                "its `estimators_`, and for a pipeline its last step."
            )
        model._require_fitted()
        self.tree = model.tree_
        self.categories = model.categories_
        self.parents = self.tree.parents()
        self.depths = self.tree.compute_node_depths() - 1
        self.features = names_of_features(model.n_features_in_, feature_names, model=model)
        self.classes: list[list[str]] = []  # by output
        if isinstance(model, DecisionTreeClassifier):
            outputs = model.classes_ if model.n_outputs_ > 1 else [model.classes_]
            if class_names is not None and len(outputs) > 1:
                raise ValueError("class_names is not supported for several outputs.")
            self.classes = [
                as_names(labels if class_names is None else class_names, "class_names", len(labels))
                for labels in outputs
            ]

    def tests(self, node: int, number: Callable[[float], str], most_listed: int | None = None) -> tuple[str, str]:
        """What holds of the rows that go left, and of those that go right."""
        tree = self.tree
        name, threshold = self.features[tree.feature[node]], tree.threshold[node]
        if threshold == math.inf:
            return f"{name} is not missing", f"{name} is missing"
        if not math.isnan(threshold):
            return f"{name} <= {number(threshold)}", f"{name} >  {number(threshold)}"
        codes = tree.category_codes[tree.category_start[node] : tree.category_start[node + 1]]
        known = self.categories[tree.feature[node]] if self.categories else None
        names = [str(value) for value in (codes if known is None else known[codes])[:most_listed]]
        listed = ", ".join(names) + (f" and {len(codes) - len(names)} more" if len(names) < len(codes) else "")
        inside, outside = f"{name} in {{{listed}}}", f"{name} not in {{{listed}}}"
        return (outside, inside) if tree.missing_go_to_left[node] else (inside, outside)

    def verdict(self, node: int) -> str:
        """The class that a node predicts, for each output."""
        return ", ".join(
            names[best] for names, best in zip(self.classes, self.tree.value[node].argmax(axis=1), strict=True)
        )


def export_text(
    decision_tree: DecisionTree,
    *,
    feature_names: Any = None,
    class_names: Any = None,
    max_depth: int | None = 10,
    spacing: int = 3,
    decimals: int = 2,
    show_weights: bool = False,
) -> str:
    """The rules of a fitted tree as an indented outline, in scikit-learn's format.

    Parameters
    ----------
    decision_tree : DecisionTreeClassifier or DecisionTreeRegressor
        A fitted tree.
    feature_names : list of str, default=None
        A name for each feature. By default they are the names of the columns seen in `fit`, or else "feature_0",
        "feature_1" and so on.
    class_names : list of str, default=None
        A name for each of the tree's `classes_`, in that order.
    max_depth : int or None, default=10
        Branches below this depth are summarised in one line. None shows all.
    spacing : int, default=3
        The indent of each level.
    decimals : int, default=2
        The number of digits after the point.
    show_weights : bool, default=False
        Whether a classifier's leaves also give the weight of each class.

    Returns
    -------
    str
        The outline, with a line for each test and each leaf.

    Examples
    --------
    >>> from fastml.tree import DecisionTreeClassifier, export_text
    >>> tree = DecisionTreeClassifier().fit([[2], [4], [20], [30]], ["coat", "coat", "shirt", "shirt"])
    >>> print(export_text(tree, feature_names=["degrees"]), end="")
    |--- degrees <= 12.00
    |   |--- class: coat
    |--- degrees >  12.00
    |   |--- class: shirt
    """
    words = Wording(decision_tree, feature_names, class_names)
    tree = words.tree
    deepest = math.inf if max_depth is None else as_integer(max_depth, "max_depth", 0)
    spacing = as_integer(spacing, "spacing", 1)
    number = f"{{:.{as_integer(decimals, 'decimals', 0)}f}}".format

    def leaf(node: int) -> str:
        if not words.classes:
            return f"value: [{', '.join(map(number, tree.value[node].flat))}]"
        weights = ", ".join(map(number, tree.value[node].ravel() * tree.weighted_n_node_samples[node]))
        predicted = f"class: {words.verdict(node)}"
        return f"weights: [{weights}] {predicted}" if show_weights else predicted

    heights = [1] * tree.node_count
    for child, parent in reversed(list(enumerate(words.parents.tolist()))):
        if parent >= 0:
            heights[parent] = max(heights[parent], heights[child] + 1)
    lines = []
    pending: list[tuple[int, int | str]] = [(0, 0)]  # a depth, and a node or a finished line
    while pending:
        depth, item = pending.pop()
        if not isinstance(item, str):
            if tree.children_left[item] == LEAF:
                item = leaf(item)
            elif depth > deepest:
                item = f"truncated branch of depth {heights[item]}"
            else:
                left, right = words.tests(item, number)
                pending += [
                    (depth + 1, tree.children_right[item]),
                    (depth, right),
                    (depth + 1, tree.children_left[item]),
                ]
                item = left
        lines.append(f"{('|' + ' ' * spacing) * depth}|{'-' * spacing} {item}\n")
    return "".join(lines)
