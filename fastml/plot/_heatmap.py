"""A heat map whose rows and columns are ordered by hierarchical clustering."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastml._core.data import frames
from fastml._core.data.validation import Array, as_matrix, as_real, require_finite
from fastml._core.drawing import label_axis, pyplot, room_for_panels, settle_layout, shortened
from fastml.hierarchy import dendrogram, leaves_list, linkage
from fastml.plot._strips import Strip, as_strips
from fastml.plot._style import documented, literal_legend

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_BANDS = 1000
_KEYS_PER_COLUMN = 16
_MOST_DEVIATIONS = 3  # a few outliers would otherwise leave every other z-score pale
_CELLS, _TREE, _STRIP, _NOTHING = 5, 1, 0.16, 0.001  # shares of the width or the height


class ClusteredHeatmap(NamedTuple):
    """What `clustered_heatmap` drew.

    Attributes
    ----------
    figure : matplotlib Figure
        The figure that holds the panels.
    ax : matplotlib Axes
        The axes of the cells.
    row_order, column_order : ndarray
        The data's rows from the top, and its columns from the left.
    row_linkage, column_linkage : ndarray or None
        The linkage matrix of each side, or None if it was not clustered.

    Examples
    --------
    >>> from fastml.plot import clustered_heatmap
    >>> drawn = clustered_heatmap([[0, 1], [9, 8], [1, 1]], cluster_columns=False)
    >>> drawn.row_order.tolist(), drawn.column_linkage
    ([1, 0, 2], None)
    """

    figure: Figure
    ax: Axes
    row_order: Array
    column_order: Array
    row_linkage: Array | None
    column_linkage: Array | None


@documented
def clustered_heatmap(
    data: Any,
    *,
    z_score: str | int | None = None,
    center: float | None = None,
    row_labels: Any = None,
    column_labels: Any = None,
    row_colors: Any = None,
    column_colors: Any = None,
    method: str = "average",
    metric: Any = "euclidean",
    cluster_rows: bool = True,
    cluster_columns: bool = True,
    optimal_ordering: bool = False,
    cmap: Any = None,
    vmin: float | None = None,
    vmax: float | None = None,
    ax: Axes | None = None,
    figure: Figure | None = None,
) -> ClusteredHeatmap:
    """Draw a matrix with similar rows together and similar columns together, beside their dendrograms.

    Parameters
    ----------
    data : array-like or data frame of shape (n_rows, n_columns)
        Finite numbers. Beyond 1,000 rows or columns, neighbours are averaged into bands for drawing.
    z_score : {"columns", "rows"}, default=None
        Give each column, or each row, a mean of 0 and a sample standard deviation of 1 before clustering and drawing.
        Use "columns" when they are in different units. As in seaborn, 1 means columns and 0 means rows.
    center : float, default=None
        The value at the middle of the colour map, which then reaches equally far each way. With `z_score` it is 0.
    row_labels, column_labels : sequence, default=None
        Names, drawn as literal text. By default they are a frame's own, or else positions.
    row_colors, column_colors : array-like, dict or data frame, default=None
        A label, number or colour for each row or column, drawn as a bar beside the cells with a key. A dict or a frame
        gives several bars. Fractions, or more than 20 different numbers, are shaded by rank. Missing values are white.
    method : str, default="average"
        The linkage method, as in `fastml.hierarchy.linkage`.
    {metric}, default="euclidean"
    cluster_rows, cluster_columns : bool, default=True
        If false, that side keeps its order and has no dendrogram.
    optimal_ordering : bool, default=False
        Whether to flip branches until neighbours are as alike as they can be. It is slow for thousands of rows.
    cmap : str or matplotlib Colormap, default=None
        By default "viridis", or with a `center` a diverging map from blue through white to red.
    vmin, vmax : float, default=None
        The values at the ends of the colour map. By default they cover the data, but only up to z-scores of 3.
    {ax.panels, figure}

    Returns
    -------
    ClusteredHeatmap
        The figure, the axes of the cells, and each side's order and linkage matrix.

    Examples
    --------
    >>> from fastml.plot import clustered_heatmap
    >>> houses = [[2, 210_000], [6, 220_000], [2, 230_000], [6, 240_000]]
    >>> kinds = ["flat", "villa", "flat", "villa"]
    >>> drawn = clustered_heatmap(houses, z_score="columns", column_labels=["rooms", "price"], row_colors=kinds)
    >>> [kinds[row] for row in drawn.row_order]
    ['flat', 'flat', 'villa', 'villa']
    """
    if ax is None and figure is None:
        pyplot()  # to say at once if matplotlib is missing
    values = as_matrix(data, "data")
    require_finite(values, "data")
    row_names = _names(row_labels, data.index if frames.has(data, "iloc") else None, len(values), "row")
    column_names = _names(column_labels, frames.column_names(data), values.shape[1], "column")
    if frames.has(data, "iloc"):
        frames.require_same_index(data=data, row_colors=row_colors)
        frames.require_same_index(**{"data.T": data[:0].T}, column_colors=column_colors)
    row_strips = as_strips(row_colors, len(values), "row", [])
    column_strips = as_strips(column_colors, values.shape[1], "column", row_strips)
    if scaled := _side_to_scale(z_score):
        values = _z_scores(values) if scaled == "columns" else _z_scores(values.T).T
        center = 0 if center is None else center
    least, most = float(values.min()), float(values.max())
    norm = _norm(least, most, center, vmin, vmax, _MOST_DEVIATIONS if scaled else math.inf)

    def cluster(points: Array, wanted: bool) -> tuple[Array | None, Array]:
        if not wanted or len(points) < 2:
            return None, np.arange(len(points), dtype=np.int32)
        Z = linkage(points, method, metric, optimal_ordering)
        return Z, leaves_list(Z)

    row_linkage, row_order = cluster(values, cluster_rows)
    column_linkage, column_order = cluster(values.T, cluster_columns)

    keyed = [strip for strip in row_strips + column_strips if strip.key]
    canvas, room = room_for_panels(ax, figure, (9.5 if keyed else 8.5, 8))
    widths = [*_shares(row_linkage, row_strips), _CELLS, _STRIP]
    heights = [*_shares(column_linkage, column_strips), _CELLS / 3, _CELLS * 2 / 3]  # the colour bar, then the keys
    grid = room.subgridspec(4, 4, width_ratios=widths, height_ratios=heights, wspace=0, hspace=0)
    ax = canvas.add_subplot(grid[2:, 2])
    image = ax.imshow(
        _bands(_bands(values, row_order).T, column_order).T,
        cmap=cmap if cmap is not None else "viridis" if center is None else "RdBu_r",
        norm=norm,
        aspect="auto",
        interpolation="nearest",
        extent=(-0.5, len(column_order) - 0.5, len(row_order) - 0.5, -0.5),
    )
    beyond = ("neither", "min", "max", "both")[(least < norm.vmin) + 2 * (most > norm.vmax)]
    canvas.colorbar(image, cax=canvas.add_subplot(grid[2, 3]), extend=beyond, label="z-score" if scaled else "")
    if keyed:
        _draw_keys(canvas.add_subplot(grid[3, 3]), keyed)
    if row_strips:
        _draw_strips(canvas.add_subplot(grid[2:, 1]), row_strips, row_order, upright=True)
    if column_strips:
        _draw_strips(canvas.add_subplot(grid[1, 2]), column_strips, column_order, upright=False)
    for Z, cell, orientation in ((row_linkage, grid[2:, 0], "left"), (column_linkage, grid[0, 2], "top")):
        if Z is not None:
            side = canvas.add_subplot(cell)
            dendrogram(
                Z, orientation=orientation, no_labels=True, color_threshold=0, above_threshold_color="0.25", ax=side
            )
            side.yaxis.set_inverted(orientation == "left")
            side.set_axis_off()
    ax.yaxis.tick_right()
    for axis, names, order in ((ax.xaxis, column_names, column_order), (ax.yaxis, row_names, row_order)):
        settle_layout(ax)  # the columns' names take height from the rows
        label_axis(axis, np.arange(len(order)), [shortened(str(names[i]), 30) for i in order.tolist()])
    canvas.sca(ax)
    return ClusteredHeatmap(canvas, ax, row_order, column_order, row_linkage, column_linkage)


def _names(given: Any, own: Any, count: int, side: str) -> list[Any]:
    names = list(given if given is not None else own if own is not None else range(count))
    if len(names) != count:
        raise ValueError(f"{side}_labels must name each of the {count} {side}s of data; got {len(names)} labels.")
    return names


def _side_to_scale(z_score: Any) -> str | None:
    if z_score is None or z_score is False:  # which equals 0
        return None
    if not np.isscalar(z_score) or z_score not in ("rows", "columns", 0, 1):
        raise ValueError(f"z_score must be 'columns', 'rows' or None; got {z_score!r}.")
    return "rows" if z_score in ("rows", 0) else "columns"


def _z_scores(values: Array) -> Array:
    """Of each column, by the deviation that divides by n - 1. A constant column becomes 0."""
    from fastml.preprocessing import StandardScaler  # here, since it loads scikit-learn

    return np.asarray(StandardScaler().fit_transform(values)) * math.sqrt(1 - 1 / len(values))


def _norm(least: float, most: float, center: Any, vmin: Any, vmax: Any, most_reach: float) -> Any:
    """The map from values to colours. About a centre, an end that is not given mirrors the other."""
    from matplotlib.colors import Normalize, TwoSlopeNorm

    if center is None:
        return Normalize(least if vmin is None else vmin, most if vmax is None else vmax)
    center = as_real(center, "center")
    given = [abs(end - center) for end in (vmin, vmax) if end is not None]
    reach = given[0] if given else min(max(most - center, center - least), most_reach) or abs(center) or 1
    low, high = center - reach if vmin is None else vmin, center + reach if vmax is None else vmax
    if not low < center < high:
        raise ValueError(f"center must be finite, and between vmin and vmax; got {center}.")
    return TwoSlopeNorm(center, low, high)


def _shares(Z: Array | None, strips: list[Strip]) -> list[float]:
    return [_NOTHING if Z is None else _TREE, _STRIP * len(strips) or _NOTHING]


def _bands(values: Array, order: Array) -> Array:
    """The rows in `order`, averaged in nearly equal runs if there are too many to see."""
    if len(order) <= _MOST_BANDS:
        return values[order]
    edges = np.arange(1, _MOST_BANDS) * len(order) // _MOST_BANDS
    return np.array([values[run].mean(axis=0, dtype=np.float64) for run in np.split(order, edges)])


def _draw_strips(ax: Axes, strips: list[Strip], order: Array, upright: bool) -> None:
    colors = np.stack([strip.colors[order] for strip in strips], axis=int(upright))
    ax.imshow(colors, aspect="auto", interpolation="nearest")  # a blend of two labels' colours could pass for a third
    ax.yaxis.tick_right()
    ax.set(xticks=[], yticks=[], frame_on=False)
    names = [shortened(strip.name, 30) for strip in strips]
    label_axis(ax.xaxis if upright else ax.yaxis, np.arange(len(strips)), names, rotation=90 if upright else 0)
    for edge in np.arange(len(strips) - 1) + 0.5:
        (ax.axvline if upright else ax.axhline)(edge, color="white", linewidth=1)


def _draw_keys(ax: Axes, strips: list[Strip]) -> None:
    """One legend, with each bar's name above its colours."""
    from matplotlib.patches import Patch

    entries = [entry for strip in strips for entry in ((strip.name, None), *strip.key.items())]
    keys = [Patch(visible=color is not None, facecolor=color, edgecolor="0.6", linewidth=0.4) for _, color in entries]
    style = {"loc": "upper left", "borderaxespad": 0, "borderpad": 0, "handlelength": 1, "handletextpad": 0.5}
    legend = literal_legend(
        ax, keys, [name for name, _ in entries], ncols=math.ceil(len(entries) / _KEYS_PER_COLUMN), **style
    )
    for text, (_, color) in zip(legend.get_texts(), entries, strict=True):
        text.set_fontweight("bold" if color is None else "normal")
    ax.set_axis_off()
