"""A diagram of a decision tree."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np

from fastml._core.data.validation import Array, as_integer, as_real, require_choice
from fastml._core.drawing import LITERAL, axes_or_current, pyplot, settle_layout
from fastml.plot._style import documented, palette

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.text import Annotation

    from fastml._core.trees.structure import Tree
    from fastml.tree._text import Wording

_MOST_BOXES = 1100
_MOST_CATEGORIES, _VALUES_PER_LINE, _LINE_WIDTH = 4, 5, 36
_FONT_SIZE, _PADDING, _GAP = 10, 0.4, (1.6, 3.0)  # the last two in font sizes
_MOST_INCHES, _MARGINS = 40, 0.3


@documented
def plot_tree(
    decision_tree: Any,
    *,
    max_depth: int | None = None,
    feature_names: Any = None,
    class_names: Any = None,
    label: str = "all",
    filled: bool = False,
    impurity: bool = True,
    node_ids: bool = False,
    proportion: bool = False,
    rounded: bool = False,
    precision: int = 3,
    ax: Axes | None = None,
    fontsize: float | None = None,
) -> list[Annotation]:
    """Draw a fitted tree from `fastml.tree`. Rows that pass a test go left.

    Parameters
    ----------
    decision_tree : DecisionTreeClassifier or DecisionTreeRegressor
        The fitted tree, which may be one of a forest's `estimators_`.
    max_depth : int, default=None
        Deeper branches are drawn as "(...)". More than 1,100 boxes are refused.
    {feature_names}
    class_names : sequence of str, default=None
        Names in the order of `classes_`, drawn as literal text. By default, the classes themselves.
    label : {"all", "root", "none"}, default="all"
        The boxes in which the quantities are named.
    filled : bool, default=False
        Whether to colour a box by its class, the stronger the purer, or in regression by its value.
    impurity : bool, default=True
        Whether to show each node's impurity.
    node_ids : bool, default=False
        Whether to show each node's number.
    proportion : bool, default=False
        Whether to give shares instead of counts.
    rounded : bool, default=False
        Whether to round the boxes' corners.
    precision : int, default=3
        The digits after the point, or the significant digits of numbers below 1.
    {ax}
        They are cleared first. If no figure is open, a new one is sized to fit the tree.
    fontsize : float, default=None
        The size of the text in points. By default it is sized to fit the axes.

    Returns
    -------
    list of matplotlib Annotation
        The boxes, depth first.

    Examples
    --------
    >>> from fastml import plot, tree
    >>> model = tree.DecisionTreeClassifier().fit([[1], [2], [8], [9]], ["low", "low", "high", "high"])
    >>> boxes = plot.plot_tree(model, feature_names=["tide"], filled=True)
    >>> boxes[0].get_text().splitlines()[0]
    'tide <= 5'
    """
    from fastml.tree._text import Wording  # here, since it loads scikit-learn

    if feature_names is None:
        feature_names = getattr(decision_tree, "feature_names_in_", None)
    words = Wording(decision_tree, feature_names, None if class_names is True else class_names)
    require_choice(label, "label", ("all", "root", "none"))
    precision = as_integer(precision, "precision", 0)
    deepest = words.depths.max() if max_depth is None else as_integer(max_depth, "max_depth", 0)
    size = _FONT_SIZE if fontsize is None else as_real(fontsize, "fontsize", 1)
    nodes, children = _visible(words.tree, deepest)
    if len(nodes) > _MOST_BOXES:
        raise ValueError(f"The diagram would have {len(nodes):,} boxes. Set max_depth, or use fastml.tree.export_text.")
    depths = words.depths[nodes]
    criterion = decision_tree.criterion if impurity else None
    own_figure = ax is None and not pyplot().get_fignums()
    ax = axes_or_current(ax)
    ax.clear()
    ax.set_axis_off()

    boxes = []
    for node, depth, colour in zip(nodes, depths, _colours(words, nodes, depths <= deepest), strict=True):
        named = label == "all" or (label == "root" and node == 0)
        hidden = depth > deepest
        text = "(...)" if hidden else _caption(words, node, named, criterion, node_ids, proportion, precision)
        frame = {
            "boxstyle": f"{'round' if rounded else 'square'},pad={_PADDING}",
            "facecolor": colour if filled and not hidden else "white",
            "edgecolor": "0.35",
            "linewidth": 0.7,
        }
        boxes.append(_write(ax, text, (0.5, 0.5), size, bbox=frame))

    inches = np.array([box.get_window_extent().size for box in boxes]) / ax.figure.dpi
    places, extent = _arrange(inches + np.array(_GAP) * size / 72, depths, children)
    if own_figure:
        pyplot().gcf().set_size_inches(extent * min(1, _MOST_INCHES / extent.max()) + _MARGINS)
    settle_layout(ax)
    if fontsize is None:
        size *= min(1.4, *(np.array(ax.get_window_extent().size) / ax.figure.dpi / extent))
    for box, place in zip(boxes, places, strict=True):
        box.xy = box.xyann = tuple(place)
        box.set_fontsize(max(size, 1))
    _connect(ax, places, children, size)
    return boxes


def _write(ax: Axes, text: str, place: Any, size: float, **style: Any) -> Annotation:
    style |= {"ha": "center", "va": "center", "color": "black", "in_layout": False}
    return ax.annotate(text, place, xycoords="axes fraction", fontsize=size, **LITERAL, **style)


def _visible(tree: Tree, deepest: int) -> tuple[list[int], list[list[int]]]:
    """The nodes to draw, depth first, and the positions of each one's children among them."""
    nodes: list[int] = []
    children: list[list[int]] = []
    pending = [(0, 0, -1)]
    while pending:
        node, depth, parent = pending.pop()
        if parent >= 0:
            children[parent].append(len(nodes))
        if tree.children_left[node] >= 0 and depth <= deepest:
            pending += [(side[node], depth + 1, len(nodes)) for side in (tree.children_right, tree.children_left)]
        nodes.append(node)
        children.append([])
    return nodes, children


def _caption(
    words: Wording, node: int, named: bool, criterion: str | None, node_id: bool, proportion: bool, precision: int
) -> str:
    def number(value: float) -> str:
        if abs(value) < 1 or abs(value) >= 1e16:
            return f"{value:.{max(precision, 1)}g}"
        return np.format_float_positional(value, precision, trim="-")

    tree = words.tree
    samples, values = tree.n_node_samples[node], tree.value[node].ravel()
    if words.classes and not proportion:
        values = values * tree.weighted_n_node_samples[node]
    rows = [", ".join(map(number, values[i : i + _VALUES_PER_LINE])) for i in range(0, len(values), _VALUES_PER_LINE)]
    impurity = tree.impurity[node]  # a squared error can run to many digits, which tell nothing
    facts = {criterion: number(impurity) if impurity < 1e6 else f"{impurity:.{precision}e}"} if criterion else {}
    facts["samples"] = f"{samples / tree.n_node_samples[0]:.1%}" if proportion else str(samples)
    facts["value"] = rows[0] if len(values) == 1 else "[" + ",\n".join(rows) + "]"
    if words.classes:
        facts["class"] = words.verdict(node)
    lines = [f"node #{node}" if named else f"#{node}"] if node_id else []
    if tree.children_left[node] >= 0:
        test = words.tests(node, number, _MOST_CATEGORIES)[0]
        lines += textwrap.wrap(test, _LINE_WIDTH, break_long_words=False, break_on_hyphens=False)
    return "\n".join(lines + [f"{name} = {fact}" if named else fact for name, fact in facts.items()])


def _colours(words: Wording, nodes: list[int], shown: Array) -> Array:
    """Tints light enough for black text. Several outputs are coloured by the first."""
    values = words.tree.value[nodes, 0]
    if words.classes:
        ranked = np.sort(np.c_[np.zeros(len(nodes)), values], axis=1)
        hues, strength = (
            palette(values.shape[1])[values.argmax(axis=1), :3],
            (ranked[:, -1] - ranked[:, -2]) / (1 - ranked[:, -2]),
        )
    else:
        hues, strength = palette(2)[1:, :3], (values[:, 0] - values[shown].min()) / (np.ptp(values[shown]) or 1)
    return 1 - 0.65 * strength[:, None] * (1 - hues)


def _arrange(sizes: Array, depths: Array, children: list[list[int]]) -> tuple[Array, Array]:
    """Each box's centre as a fraction of the whole, and the size of the whole.

    Sibling subtrees are pushed together until their outlines touch, and the parent is centred above them
    (Reingold and Tilford, 1981). An outline is the left and right edge at each level, from the subtree's root.
    """
    x = np.zeros(len(sizes))
    outlines: dict[int, Array] = {}
    for box in reversed(range(len(sizes))):
        outline = np.array([[-0.5, 0.5]]) * sizes[box, 0]
        if children[box]:
            left, right = (outlines.pop(child) for child in children[box])
            common = min(len(left), len(right))
            half = (left[:common, 1] - right[:common, 0]).max() / 2
            x[children[box]] = -half, half
            left, right = left - half, right + half
            outline = np.vstack([outline, np.c_[left[:common, 0], right[:common, 1]], left[common:], right[common:]])
        outlines[box] = outline
    for box, below in enumerate(children):
        x[below] += x[box]
    heights = np.zeros(depths.max() + 1)
    np.maximum.at(heights, depths, sizes[:, 1])
    extent = np.array([np.ptp(outlines[0]), heights.sum()])
    return np.c_[x - outlines[0].min(), extent[1] - (heights.cumsum() - heights / 2)[depths]] / extent, extent


def _connect(ax: Axes, places: Array, children: list[list[int]], size: float) -> None:
    """Lines from each parent to its children, behind the boxes."""
    from matplotlib.collections import LineCollection

    edges = [places[[box, child]] for box, below in enumerate(children) for child in below]
    lines = LineCollection(edges, colors="0.35", linewidths=0.8, transform=ax.transAxes, zorder=1)
    ax.add_collection(lines, autolim=False)
    for child, answer in zip(children[0], ("True", "False"), strict=False):
        step = places[child] - places[0]
        between_levels = places[0] + step * (1 - places[0, 1]) / -step[1]
        _write(ax, answer, between_levels, max(size, 1), bbox={"color": "white", "pad": 1})
