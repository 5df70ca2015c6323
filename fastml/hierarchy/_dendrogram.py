"""Laying out a dendrogram: which nodes are shown, where, in what colour and under what name."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastml._core.data.validation import Array, as_real, require_choice
from fastml._kernels.hierarchy.dendrogram import Dendrogram
from fastml.hierarchy._checks import as_tree
from fastml.hierarchy._cut import children_of
from fastml.hierarchy._drawing import DendrogramLayout, draw
from fastml.hierarchy._ordering import flipped

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DEFAULT_PALETTE = tuple(f"C{number}" for number in range(1, 10))
_palette = list(_DEFAULT_PALETTE)


def set_link_color_palette(palette: Sequence[str] | None) -> None:
    """Set the matplotlib colours that `dendrogram` gives the clusters in turn.

    Parameters
    ----------
    palette : list of str or None
        The colours, which are used again from the start if there are more clusters. None restores the default.

    Examples
    --------
    >>> from fastml.hierarchy import dendrogram, linkage, set_link_color_palette
    >>> set_link_color_palette(["teal", "plum"])
    >>> dendrogram(linkage([[0], [1], [10], [12]]), no_plot=True)["color_list"]
    ['teal', 'plum', 'C0']
    >>> set_link_color_palette(None)
    """
    if palette is None:
        palette = _DEFAULT_PALETTE
    if not isinstance(palette, (list, tuple)) or not all(isinstance(color, str) for color in palette):
        raise TypeError(f"palette must be a list or tuple of colour strings; got {palette!r:.80}.")
    if not palette:
        raise ValueError("palette must hold at least one colour.")
    _palette[:] = palette


def dendrogram(
    Z: Any,
    p: int = 30,
    truncate_mode: str | None = None,
    color_threshold: float | str | None = None,
    get_leaves: bool = True,
    orientation: str = "top",
    labels: Any = None,
    count_sort: bool | str = False,
    distance_sort: bool | str = False,
    show_leaf_counts: bool = True,
    no_plot: bool = False,
    no_labels: bool = False,
    leaf_font_size: float | None = None,
    leaf_rotation: float | None = None,
    leaf_label_func: Callable[[int], Any] | None = None,
    show_contracted: bool = False,
    link_color_func: Callable[[int], str] | None = None,
    ax: Axes | None = None,
    above_threshold_color: str = "C0",
) -> dict[str, Any]:
    """Draw the tree `Z` with matplotlib, and return its layout.

    With more leaves than the axes can show apart, only the highest links are drawn, and each subtree under
    them is a wedge over its leaves. The returned layout is complete all the same.

    Parameters
    ----------
    Z : array-like of shape (n - 1, 4)
        A linkage matrix, as `linkage` returns.
    p : int, default=30
        How much `truncate_mode` shows. 0 shows everything.
    truncate_mode : {"lastp", "level"}, default=None
        "lastp" shows the last `p` clusters as leaves, and "level" the links at most `p` levels below the root. None
        shows everything.
    color_threshold : float, default=None
        Each subtree that is wholly below this height takes the next colour of `set_link_color_palette`. By default it
        is 0.7 of the greatest height.
    get_leaves : bool, default=True
        If false, the result's "leaves" is None.
    orientation : {"top", "bottom", "left", "right"}, default="top"
        Where the root is.
    labels : sequence of length n, default=None
        The observations' names, drawn as literal text. By default they are numbered from 0.
    count_sort, distance_sort : bool or {"ascending", "descending"}, default=False
        Put each node's children in order of their size, or of their height. True means "ascending". If both are
        given, `count_sort` applies.
    show_leaf_counts : bool, default=True
        Whether a leaf that stands for a whole cluster is named by its size.
    no_plot : bool, default=False
        If true, only return the layout. That needs no matplotlib.
    no_labels : bool, default=False
        If true, draw no names.
    leaf_font_size, leaf_rotation : float, default=None
        The names' size in points, and their angle in degrees. By default both are chosen to fit, and names that would
        still overlap are left out.
    leaf_label_func : callable, default=None
        Gives the name of any leaf from its node number.
    show_contracted : bool, default=False
        Whether to mark the heights of the merges hidden in each leaf that stands for a cluster.
    link_color_func : callable, default=None
        Gives the colour of a link from its node number, instead of `color_threshold`.
    ax : matplotlib Axes, default=None
        Where to draw. By default, the current axes.
    above_threshold_color : str, default="C0"
        The colour of the links above `color_threshold`.

    Returns
    -------
    dict of lists
        For each link: "icoord" and "dcoord", the positions and heights of its four corners, and "color_list". For each
        leaf, from left to right: "leaves" (node numbers), "ivl" (names) and "leaves_color_list".

    Examples
    --------
    >>> from fastml.hierarchy import dendrogram, linkage
    >>> dendrogram(linkage([[0], [10], [1], [12]]), labels=["a", "b", "c", "d"])["ivl"]
    ['a', 'c', 'b', 'd']
    """
    require_choice(orientation, "orientation", ("top", "bottom", "left", "right"))
    tree = _sorted(as_tree(Z), count_sort, distance_sort)
    tips, links = tree.outline(_opened(tree, truncate_mode, p))
    children = children_of(tree, links)
    heights = np.zeros(2 * tree.n - 1)  # the tips stay at 0
    heights[tree.n + links] = tree.matrix[links, 2]
    corners = children.repeat(2, axis=1)
    icoord = tree.places(tips, links)[corners]
    dcoord = heights[corners]
    dcoord[:, 1] = dcoord[:, 2] = heights[tree.n + links]

    if link_color_func is None:
        colors = _cluster_colors(tree, links, children, color_threshold, above_threshold_color)
    else:
        colors = _chosen_colors(link_color_func, tree.n + links)
    parents = np.zeros(2 * tree.n - 1, np.int64)
    parents[children] = np.arange(len(links))[:, None]
    names = _names(tree, tips, labels, show_leaf_counts, leaf_label_func)

    if not no_plot:
        draw(
            DendrogramLayout(tree, tips, links, icoord, dcoord, colors, names),
            ax,
            orientation,
            no_labels=no_labels,
            show_counts=show_leaf_counts,
            show_contracted=show_contracted,
            font_size=leaf_font_size,
            rotation=leaf_rotation,
        )
    return {
        "icoord": icoord.tolist(),
        "dcoord": dcoord.tolist(),
        "ivl": names,
        "leaves": tips.tolist() if get_leaves else None,
        "color_list": colors,
        "leaves_color_list": [colors[link] for link in parents[tips].tolist()] if colors else [None],
    }


def _sorted(tree: Dendrogram, count_sort: Any, distance_sort: Any) -> Dendrogram:
    for name, value in (("count_sort", count_sort), ("distance_sort", distance_sort)):
        if value not in (False, None, True, "ascending", "descending"):
            raise ValueError(f"{name} must be False, True, 'ascending' or 'descending'; got {value!r}.")
    if not (direction := count_sort or distance_sort):
        return tree
    children = tree.matrix[:, :2].astype(np.int64).ravel()
    keys = tree.sizes(children) if count_sort else np.append(np.zeros(tree.n), tree.matrix[:, 2])[children]
    left, right = keys[::2], keys[1::2]
    return Dendrogram(flipped(tree.matrix, left <= right if direction == "descending" else left > right))


def _opened(tree: Dendrogram, mode: str | None, p: Any) -> Array:
    """Which rows are shown as links."""
    if mode is not None:
        require_choice(mode, "truncate_mode", ("lastp", "level", "mtica", "none"))
    everything = np.ones(tree.n - 1, bool)
    if mode is None or mode == "none":
        return everything
    p = as_real(p, "p", 0 if mode == "lastp" else -np.inf)
    if p < 1:
        return everything
    if mode == "lastp":
        return np.arange(tree.n, 1, -1) <= p  # the number of clusters before each merge
    return tree.depths() <= p


def _cluster_colors(tree: Dendrogram, links: Array, children: Array, threshold: Any, above: str) -> list[str]:
    peaks = tree.peaks(tree.matrix[:, 2])
    if threshold is None or (isinstance(threshold, str) and threshold == "default"):
        threshold = 0.7 * peaks[-1]
    below = peaks[links] < as_real(threshold, "color_threshold")
    # In post-order, a cluster's links are a run that ends with its top.
    inside = np.zeros(2 * tree.n - 1, bool)
    inside[children[below]] = True
    tops = below & ~inside[tree.n + links]
    choices = [*_palette, above]
    clusters = tops.cumsum() - tops  # for each link, the clusters that end before it
    numbers = np.where(below, clusters % (len(choices) - 1), -1)
    return [choices[number] for number in numbers.tolist()]


def _chosen_colors(choose: Callable[[int], str], nodes: Array) -> list[str]:
    colors = []
    for node in nodes.tolist():
        if not isinstance(color := choose(node), str):
            raise TypeError(f"link_color_func must return a colour string; got {color!r} for node {node}.")
        colors.append(color)
    return colors


def _names(tree: Dendrogram, tips: Array, labels: Any, counts: bool, name: Callable[[int], Any] | None) -> list[Any]:
    n = tree.n
    if labels is not None:
        if not hasattr(labels, "__len__"):
            raise TypeError(f"labels must be a sequence; got {labels!r:.80}.")
        if len(labels) != n:
            raise ValueError(f"labels must name each of the {n} observations of Z; got {len(labels)} labels.")
    if name is not None:
        return list(map(name, tips.tolist()))
    if hasattr(labels, "iloc"):  # by position, whatever the index
        labels = list(labels)
    return [
        (str(tip) if labels is None else labels[tip]) if tip < n else f"({size})" if counts else ""
        for tip, size in zip(tips.tolist(), tree.sizes(tips).tolist(), strict=True)
    ]
