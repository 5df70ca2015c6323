"""What every picture needs. Matplotlib is imported only when something is drawn."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastml._core.data.validation import Array
from fastml._core.runtime.extras import needs_extra

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure
    from matplotlib.gridspec import SubplotSpec

FONT_SIZES = (6, 10)  # the least and the most, in points
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}  # for users' text, in which $ and _ mean nothing


def pyplot() -> Any:
    with needs_extra("plot", "Drawing"):
        from matplotlib import pyplot
    return pyplot


def axes_or_current(ax: "Axes | None") -> "Axes":
    """A figure that has nothing on it yet also gets a layout that keeps long names on the page.

    That is the tight layout, since the constrained one would make a later `tight_layout` warn.
    """
    if ax is not None:
        return ax
    figure = pyplot().gcf()
    if not figure.axes and figure.get_layout_engine() is None:
        figure.set_layout_engine("tight")
    return figure.gca()


def room_for_panels(
    ax: "Axes | None", figure: "Figure | None", inches: tuple[float, float]
) -> "tuple[Figure, SubplotSpec]":
    """Where a picture of several axes goes: in the place of `ax` or of blank current axes, or on a whole figure."""
    if ax is not None and figure is not None:
        raise ValueError("Give ax or figure, not both.")
    canvas: Any = figure
    if ax is None and figure is None:
        canvas = pyplot().gcf() if pyplot().get_fignums() else None
        if canvas is None or (canvas.axes and (canvas.gca().has_data() or canvas.gca().texts)):
            canvas = pyplot().figure(figsize=inches)
        elif canvas.axes:
            ax = canvas.gca()
    if ax is None:
        room = canvas.add_gridspec()[0]
    else:
        canvas, (left, bottom, right, top) = ax.figure, ax.get_position().extents
        room = ax.get_subplotspec() or canvas.add_gridspec(left=left, bottom=bottom, right=right, top=top)[0]
        ax.remove()
    page, has_own_place = canvas.figure, ax is not None and ax.get_subplotspec() is None
    if not (has_own_place or page.get_constrained_layout() or (page.axes and page.get_layout_engine())):
        page.set_layout_engine("constrained")  # the only one that can space panels within a panel
    return canvas, room


def settle_layout(ax: "Axes") -> None:
    """Give the axes the size that they will be drawn at, for text to be fitted to."""
    page: Any = ax.figure.figure
    if (layout := page.get_layout_engine()) is not None:
        layout.execute(page)


def shortened(name: str, most: int) -> str:
    """Both ends are kept, since encoded columns share their beginnings."""
    return name if len(name) <= most else f"{name[: most // 2 - 1]}…{name[-(most // 2) :]}"


def axis_length(axis: "Axis") -> float:
    """The length of an axis on the page."""
    ax: Any = axis.axes
    return (ax.bbox.width if axis is ax.xaxis else ax.bbox.height) * 72 / ax.figure.dpi


def label_axis(
    axis: "Axis",
    places: Array,
    names: Sequence[Any],
    font_size: float | None = None,
    rotation: float | None = None,
) -> None:
    """Write names as literal text, as large as fits. If none fits and no size is given, write every k-th."""
    from matplotlib.font_manager import FontProperties

    low, high = axis.get_view_interval()
    gap = axis_length(axis) * (np.diff(places).min() / abs(high - low) if len(places) > 1 else 1)
    least, most = FONT_SIZES
    step = math.ceil(least / gap) if font_size is None else 1
    texts = [str(name) for name in names[::step]]
    # The largest size at which the names fit unturned. Only along the x axis does their length matter.
    longest = max([1, *map(len, texts)])
    unturned = gap * step / (0.65 * longest) if axis is axis.axes.xaxis else math.inf
    if font_size is None:
        font_size = max(least, min(most, gap / 1.2, unturned if unturned >= least else most))
    if rotation is None:
        rotation = 90 if FontProperties(size=font_size).get_size_in_points() > unturned else 0
    axis.set_ticks(places[::step], texts, fontsize=font_size, rotation=rotation, **LITERAL)
    axis.set_tick_params(length=0)
