"""Drawing a dendrogram. Matplotlib is imported only when something is drawn."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastml._core.data.validation import Array
from fastml._core.drawing import FONT_SIZES, axes_or_current, axis_length, label_axis
from fastml._kernels.hierarchy.dendrogram import Dendrogram

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Lengths on the page, in points.
_LEAST_LEAF_GAP = 0.5  # leaves closer than this are gathered into wedges
_LENGTH_PER_WEDGE = 5


class DendrogramLayout(NamedTuple):
    """A dendrogram's leaves (`tips`, nodes) and links (rows of the tree), with where and how to show them."""

    tree: Dendrogram
    tips: Array
    links: Array
    icoord: Array
    dcoord: Array
    colors: list[str]
    names: list[Any]


def draw(
    layout: DendrogramLayout,
    ax: "Axes | None",
    orientation: str,
    *,
    no_labels: bool,
    show_counts: bool,
    show_contracted: bool,
    font_size: float | None,
    rotation: float | None,
) -> None:
    n_tips = len(layout.tips)
    heights = layout.tree.matrix[:, 2]
    if (top := heights.max()) == math.inf:
        raise ValueError(f"Z has an infinite height at row {heights.argmax()}, which cannot be drawn.")
    ax = axes_or_current(ax)
    upright = orientation in ("top", "bottom")
    axis = ax.xaxis if upright else ax.yaxis
    length = axis_length(axis)
    if n_tips * _LEAST_LEAF_GAP <= length:
        _add_links(ax, layout, np.arange(n_tips - 1), upright, length / n_tips)
        places, names = 10.0 * np.arange(n_tips) + 5, layout.names
    else:
        places, names = _add_summary(ax, layout, upright, length, show_counts)
    if show_contracted:
        x, y = _points(*_hidden_merges(layout), upright).T
        ax.scatter(x, y, s=16, c="0.3", marker="+", linewidths=0.6)

    breadth = (0, 10 * n_tips)
    reach = (0, 1.05 * top) if top else (-0.05, 1)
    if orientation in ("bottom", "left"):
        reach = reach[::-1]
    ax.set(xlim=breadth if upright else reach, ylim=reach if upright else breadth)
    sides: dict[str, Any] = {"top": "bottom", "bottom": "top", "left": "right", "right": "left"}
    axis.set_ticks_position(sides[orientation])
    if no_labels:
        axis.set_ticks([])
    else:
        label_axis(axis, places, names, font_size, rotation)


def _points(places: Array, heights: Array, upright: bool) -> Array:
    return np.stack([places, heights] if upright else [heights, places], axis=-1)


def _add_links(ax: "Axes", layout: DendrogramLayout, chosen: Array, upright: bool, gap: float) -> None:
    from matplotlib import rcParams
    from matplotlib.collections import LineCollection

    lines = _points(layout.icoord[chosen], layout.dcoord[chosen], upright)
    colors = [layout.colors[link] for link in chosen]
    width = min(rcParams["lines.linewidth"], max(gap / 3, 0.6))
    ax.add_collection(LineCollection(list(lines), colors=colors, linewidths=width))


def _add_summary(
    ax: "Axes", layout: DendrogramLayout, upright: bool, length: float, show_counts: bool
) -> tuple[Array, list[Any]]:
    """Draw the highest links, and a wedge over each subtree under them. Returns where to put which names."""
    from matplotlib.collections import PolyCollection

    tree, links = layout.tree, layout.links
    # A parent's peak is no lower than its child's, and it comes later: the chosen links hang together.
    ranking = np.argsort(tree.peaks(tree.matrix[:, 2])[links], kind="stable")
    chosen = ranking[-math.ceil(length / _LENGTH_PER_WEDGE) :]
    _add_links(ax, layout, chosen, upright, _LENGTH_PER_WEDGE / 2)

    opened = np.zeros(tree.n - 1, bool)
    opened[links[chosen]] = True
    nodes = tree.outline(opened)[0]
    firsts = _tips_over(layout, nodes)
    lasts = np.append(firsts[1:], len(layout.tips)) - 1
    wide = lasts > firsts
    link_of_row = np.empty(tree.n - 1, np.int64)
    link_of_row[links] = np.arange(len(links))
    tops = link_of_row[nodes[wide] - tree.n]
    places = np.stack([10 * firsts[wide] + 5, layout.icoord[tops].mean(axis=1), 10 * lasts[wide] + 5], axis=1)
    wedges = _points(places, layout.dcoord[tops, 1, None] * (0, 1, 0), upright)
    colors = [layout.colors[link] for link in tops]
    ax.add_collection(PolyCollection(list(wedges), facecolors=colors, edgecolors=colors, linewidths=0.4))

    # Name the largest first, wherever there is still room.
    centres = 5.0 * (firsts + lasts + 1)
    sizes = tree.sizes(nodes)
    room = 1.2 * FONT_SIZES[0] * 10 * len(layout.tips) / length
    named: list[int] = []
    for i in np.argsort(-sizes, kind="stable"):
        if (show_counts or not wide[i]) and (abs(centres[named] - centres[i]) >= room).all():
            named.append(i)
    named.sort()
    return centres[named], [f"({sizes[i]})" if wide[i] else layout.names[firsts[i]] for i in named]


def _tips_over(layout: DendrogramLayout, nodes: Array) -> Array:
    """For each node, the position of the tip that holds its first leaf."""
    starts = layout.tree.starts()
    return np.searchsorted(starts[layout.tips], starts[nodes], side="right") - 1


def _hidden_merges(layout: DendrogramLayout) -> tuple[Array, Array]:
    """The places and heights of the merges inside the tips."""
    tree = layout.tree
    rows = np.delete(np.arange(tree.n - 1), layout.links)
    return 10.0 * _tips_over(layout, tree.n + rows) + 5, tree.matrix[rows, 2]
