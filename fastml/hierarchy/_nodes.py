"""A tree as linked objects."""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter
from typing import Any, Literal, overload

import numpy as np

from fastml.hierarchy._checks import as_tree
from fastml.hierarchy._glossary import documented


class ClusterNode:
    """A node of a cluster tree: an observation, or the merge of two nodes.

    Nodes compare by `dist`. A tree of any depth can be walked, copied and pickled. Each parameter is also an attribute.

    Parameters
    ----------
    id : int
        Its number: below n for an observation, and n + i for row i of the linkage matrix.
    left, right : ClusterNode, default=None
        Its children. A leaf has neither.
    dist : float, default=0.0
        The height at which the children merge.
    count : int, default=1
        The number of observations under it. If there are children, theirs are summed instead.

    Examples
    --------
    >>> from fastml.hierarchy import ClusterNode
    >>> ClusterNode(2, ClusterNode(0), ClusterNode(1), dist=0.5)
    ClusterNode(id=2, dist=0.5, count=2)
    """

    __module__ = "fastml.hierarchy"

    def __init__(
        self,
        id: int,
        left: ClusterNode | None = None,
        right: ClusterNode | None = None,
        dist: float = 0.0,
        count: int = 1,
    ) -> None:
        if id < 0 or dist < 0 or count < 1:
            raise ValueError(f"id and dist must be non-negative, and count positive; got {id=}, {dist=} and {count=}.")
        if left is not None and right is not None:
            count = left.count + right.count
        elif left is not right:
            raise ValueError("A node must have both a left and a right child, or neither.")
        self.id = id
        self.left = left
        self.right = right
        self.dist = dist
        self.count: int = count

    def get_id(self) -> int:
        """The node's number: below n for an observation, and n + i for row i of the linkage matrix.

        Returns
        -------
        id : int
        """
        return self.id

    def get_count(self) -> int:
        """The number of observations under the node.

        Returns
        -------
        count : int
        """
        return self.count

    def get_left(self) -> ClusterNode | None:
        """The left child, or None for a leaf.

        Returns
        -------
        left : ClusterNode or None
        """
        return self.left

    def get_right(self) -> ClusterNode | None:
        """The right child, or None for a leaf.

        Returns
        -------
        right : ClusterNode or None
        """
        return self.right

    def is_leaf(self) -> bool:
        """Whether the node is an observation.

        Returns
        -------
        is_leaf : bool
        """
        return self.left is None

    def pre_order(self, func: Callable[[ClusterNode], Any] = attrgetter("id")) -> list[Any]:
        """Visit the leaves under the node, from left to right.

        Parameters
        ----------
        func : callable, default=attrgetter("id")
            A function of a leaf.

        Returns
        -------
        results : list
            What it returns for each leaf; by default, their ids.
        """
        results = []
        waiting: list[Any] = [self]
        while waiting:
            node = waiting.pop()
            if node.left is None:
                results.append(func(node))
            else:
                waiting += node.right, node.left
        return results

    def __lt__(self, other: object) -> bool:
        return self.dist < other.dist if isinstance(other, ClusterNode) else NotImplemented

    def __gt__(self, other: object) -> bool:
        return self.dist > other.dist if isinstance(other, ClusterNode) else NotImplemented

    def __eq__(self, other: object) -> bool:
        return self.dist == other.dist if isinstance(other, ClusterNode) else NotImplemented

    def __repr__(self) -> str:
        return f"{type(self).__name__}(id={self.id}, dist={self.dist}, count={self.count})"

    def _larger_child(self) -> ClusterNode | None:
        if self.left is None or self.right is None:
            return None
        return self.left if self.left.count >= self.right.count else self.right

    def __getstate__(self) -> tuple[list[ClusterNode], dict[str, Any]]:
        """The attributes, after some descendants for pickle and deepcopy to do first, from the bottom up.

        Both recurse only into what they have not seen. As in a Fenwick tree, a node whose count differs from
        its larger child's at bit k lists the path of larger children down to the next difference at a higher
        bit. So the nesting is logarithmic in the count, and the lists add up to O(n log n).
        """
        path = []
        if (node := self._larger_child()) is not None:
            bit = (int(self.count) ^ int(node.count)).bit_length()
            floor = int(node.count) >> bit << bit
            while node is not None and node.count >= floor:
                path.append(node)
                node = node._larger_child()
        return path[::-1], vars(self)

    def __setstate__(self, state: tuple[list[ClusterNode], dict[str, Any]]) -> None:
        vars(self).update(state[1])


@overload
def to_tree(Z: Any, rd: Literal[False] = False) -> ClusterNode: ...
@overload
def to_tree(Z: Any, rd: Literal[True]) -> tuple[ClusterNode, list[ClusterNode]]: ...
@documented
def to_tree(Z: Any, rd: bool = False) -> ClusterNode | tuple[ClusterNode, list[ClusterNode]]:
    """Turn a linkage matrix into linked `ClusterNode` objects.

    Parameters
    ----------
    {Z}
    rd : bool, default=False
        Whether to return the list of all the nodes too.

    Returns
    -------
    root : ClusterNode
        The last merge.
    nodes : list of ClusterNode
        Every node, by its id. It is returned only if `rd` is true.

    Examples
    --------
    >>> from fastml.hierarchy import linkage, to_tree
    >>> root = to_tree(linkage([[0], [1], [5], [12]]))
    >>> root, root.right.pre_order()
    (ClusterNode(id=6, dist=7.0, count=4), [2, 0, 1])
    """
    tree = as_tree(Z)
    n, Z = tree.n, tree.matrix
    sizes = tree.sizes(np.arange(n, 2 * n - 1))
    if (wrong := sizes != Z[:, 3]).any():
        row = wrong.argmax()
        raise ValueError(
            f"The linkage matrix Z holds {Z[row, 3]} at row {row}, column 3, but that cluster has "
            f"{sizes[row]} observations."
        )
    nodes = list(map(ClusterNode, range(n)))
    lefts, rights = Z[:, :2].T.astype(np.int64).tolist()
    for name, left, right, height in zip(range(n, 2 * n - 1), lefts, rights, Z[:, 2].tolist(), strict=True):
        nodes.append(ClusterNode(name, nodes[left], nodes[right], height))
    return (nodes[-1], nodes) if rd else nodes[-1]
