"""Exact decision trees, with the names and signatures of `sklearn.tree`."""

from fastml._core.trees.structure import Tree
from fastml.tree._estimators import DecisionTreeClassifier, DecisionTreeRegressor, PruningPath
from fastml.tree._text import export_text

__all__ = ["DecisionTreeClassifier", "DecisionTreeRegressor", "PruningPath", "Tree", "export_text"]
