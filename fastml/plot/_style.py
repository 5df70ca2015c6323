"""What makes the pictures alike: labels, colours and legends, and the text that their docstrings share."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastml._core import docstrings
from fastml._core.data.validation import Array
from fastml._core.drawing import LITERAL, shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.legend import Legend

MOST_IN_LEGEND = 20

documented = docstrings.documented.extended("""
ax : matplotlib Axes, default=None
    Where to draw. By default, the current axes.
ax.panels : matplotlib Axes, default=None
    Axes whose place the panels take. By default these are the current axes if they are blank, and otherwise the
    panels fill a new figure.
figure : matplotlib Figure, default=None
    An empty figure for the panels to fill, instead of `ax`.
ax.drawn : matplotlib Axes
    The axes drawn on.
feature_names : sequence of str, default=None
    The features' names, drawn as literal text. By default they are the columns' own names if those are known, and
    otherwise "feature_0", "feature_1" and so on.
choice : KChoice
    The result of `fastml.cluster.choose_k`.
""")


def name_axes(ax: "Axes", x: str, y: str) -> None:
    ax.set_xlabel(shortened(x, 60), **LITERAL)
    ax.set_ylabel(shortened(y, 50), **LITERAL)


def palette(count: int, greys: bool = True) -> Array:
    """An RGBA colour for each class, cluster or category."""
    from matplotlib import colormaps

    listed = colormaps["tab20"](np.r_[0:20:2, 1:20:2])  # the ten strong colours, then their pale partners
    if not greys:
        listed = listed[np.ptp(listed[:, :3], axis=1) > 0]
    if count <= len(listed):
        return listed[:count]
    return colormaps["turbo"](np.arange(count) * 0.618034 % 1)  # steps of the golden ratio keep neighbours apart


def literal_legend(ax: "Axes", keys: Sequence[Any], names: Sequence[Any], **style: Any) -> "Legend":
    # The names go in afterwards, as a legend drops those that start with an underscore.
    legend = ax.legend(keys, ["?"] * len(keys), frameon=False, fontsize="small", labelspacing=0.3, **style)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=shortened(str(name), 30), **LITERAL)
    return legend


def legend_beside(ax: "Axes", keys: Sequence[Any], names: Sequence[Any]) -> None:
    """To the right of the axes. A figure that does not lay itself out gets a margin wide enough for it."""
    legend = literal_legend(ax, keys, names, loc="upper left", bbox_to_anchor=(1, 1), handletextpad=0.4)
    page: Any = ax.figure.figure
    if page.get_layout_engine() is None and (excess := legend.get_window_extent().x1 / page.bbox.width - 0.99) > 0:
        margins = page.subplotpars
        page.subplots_adjust(right=max(margins.right - excess, (margins.left + margins.right) / 2))
