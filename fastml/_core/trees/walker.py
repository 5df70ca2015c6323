"""Predicting from one stored tree or many, on any input."""

from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np

from fastml._core.data.sparse import Csr, as_any_matrix
from fastml._core.data.validation import Array
from fastml._core.trees.features import Encoded, readable
from fastml._core.trees.integers import large_integers
from fastml._kernels.tree.walk import DAMAGED, Samples, StoredForest, StoredTree, add_values, find_leaves


class Walkable(Protocol):
    @property
    def _stored(self) -> StoredTree: ...


def as_samples(X: Any) -> Samples:
    """X, dense or sparse, checked for walking. Categories must be given by their numbers, or as `Encoded`."""
    if type(X) is Samples:
        return X
    matrix = as_any_matrix(X.matrix if type(X) is Encoded else X, "X")
    if isinstance(matrix, Csr):
        return Samples(matrix.data, matrix.shape, None, matrix.indices, matrix.indptr)
    matrix = readable(matrix)
    lost = None
    if pairs := large_integers(X, matrix):
        lost = np.zeros(matrix.shape)
        for feature, values in pairs.items():
            lost[:, feature] = values.imag
    return Samples(matrix, matrix.shape, lost)


class Walker:
    """Sends rows down these trees. It reads their arrays in place, so it sees every edit to an array's contents.

    X is anything that `as_samples` takes, or its result, which saves checking the same matrix again.
    """

    def __init__(self, trees: Iterable[Walkable]) -> None:
        self._trees = [tree._stored for tree in trees]
        self._forest = StoredForest(self._trees)

    def serves(self, trees: Iterable[Walkable]) -> bool:
        """Whether these are the same trees, with the same arrays."""
        return [tree._stored for tree in trees] == self._trees

    def apply(self, X: Any) -> Array:
        """The leaf that each row reaches in each tree."""
        return find_leaves(self._forest, as_samples(X))

    def add_values(self, X: Any, out: Array, *, in_turn: bool = False, rows: Array | None = None) -> Array:
        """Add each leaf's values, by output and class, to its row of `out`, tree after tree, and return `out`.

        With `in_turn`, trees have one value each, and tree t adds it to column `t % out.shape[1]`. Given `rows`, which
        must rise, only those rows of X are walked, and only those of `out` change.
        """
        samples = as_samples(X)
        if self._forest.width != (1 if in_turn else out.shape[1]):
            raise ValueError(DAMAGED)
        if rows is not None:
            rows = np.ascontiguousarray(rows, np.intp)
            if len(rows) and (rows[0] < 0 or rows[-1] >= samples.n or (rows[1:] <= rows[:-1]).any()):
                raise ValueError("rows must be rising positions in X.")
        add_values(self._forest, samples, out, rows)
        return out
