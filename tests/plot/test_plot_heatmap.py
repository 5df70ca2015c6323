"""The clustered heat map."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy as scipy
from scipy.stats import zscore

from fastml.plot import clustered_heatmap

pytestmark = pytest.mark.any_isa


def tick_texts(axis):
    return [label.get_text() for label in axis.get_ticklabels()]


def test_cells_are_in_the_order_of_the_trees(rng):
    X = rng.normal(size=(12, 7))
    drawn = clustered_heatmap(X, method="complete", metric="cityblock", figure=Figure())
    assert_allclose(drawn.row_linkage, scipy.linkage(X, "complete", "cityblock"))
    assert_allclose(drawn.column_linkage, scipy.linkage(X.T, "complete", "cityblock"))
    assert_array_equal(drawn.row_order, scipy.leaves_list(drawn.row_linkage))
    assert_array_equal(drawn.ax.images[0].get_array(), X[np.ix_(drawn.row_order, drawn.column_order)])
    assert tick_texts(drawn.ax.yaxis) == list(map(str, drawn.row_order))


def test_leaves_line_up_with_their_cells(rng):
    drawn = clustered_heatmap(rng.normal(size=(9, 5)), figure=Figure())
    drawn.figure.draw_without_rendering()
    cells, (left, top) = drawn.ax.transData, drawn.figure.axes[-2:]
    for i in range(5):
        assert_allclose(left.transData.transform((0, 10 * i + 5))[1], cells.transform((0, i))[1])
        assert_allclose(top.transData.transform((10 * i + 5, 0))[0], cells.transform((i, 0))[0])


def test_a_frame_brings_its_names_as_literal_text():
    columns = {"$^$": [0, 9, 1], r"$\no$": [0.5, 8, 1]}
    drawn = clustered_heatmap(pd.DataFrame(columns, index=["a", "$_$", "c"]), figure=Figure())
    drawn.figure.savefig(io.BytesIO(), format="png")  # mathtext would fail to parse them
    assert tick_texts(drawn.ax.yaxis) == ["$_$", "a", "c"]
    drawn = clustered_heatmap(pl.DataFrame(columns, strict=False), row_labels="xyz", figure=Figure())
    assert tick_texts(drawn.ax.xaxis) == list(columns)
    assert tick_texts(drawn.ax.yaxis) == list("yxz")


def test_a_side_can_stay_unclustered():
    drawn = clustered_heatmap([[3, 0, 2]], cluster_columns=False, figure=Figure())
    drawn.figure.draw_without_rendering()
    assert drawn.row_linkage is drawn.column_linkage is None
    assert drawn.column_order.tolist() == [0, 1, 2]


def test_optimal_ordering_sorts_a_line(rng):
    values = rng.random(20)
    drawn = clustered_heatmap(values[:, None], optimal_ordering=True, figure=Figure())
    assert len(set(np.sign(np.diff(values[drawn.row_order])))) == 1


def test_many_rows_are_averaged_into_bands(rng):
    X = rng.integers(256, size=(3000, 2), dtype=np.uint8)
    drawn = clustered_heatmap(X, figure=Figure())
    expected = X[drawn.row_order].reshape(1000, 3, 2).mean(axis=1)
    assert_allclose(drawn.ax.images[0].get_array(), expected[:, drawn.column_order])
    assert len(drawn.ax.get_yticks()) < 100


def test_bad_input():
    with pytest.raises(ValueError, match=r"data contains NaN .* row 1, column 0"):
        clustered_heatmap([[1, 2], [np.nan, 3]])
    with pytest.raises(ValueError, match="column_labels must name each of the 2 columns"):
        clustered_heatmap([[1, 2], [4, 3]], column_labels=["a"])


@pytest.mark.parametrize(("z_score", "axis"), [("columns", 0), (1, 0), (True, 0), ("rows", 1), (0, 1)])
def test_z_scores_are_clustered_and_drawn_in_any_units(rng, z_score, axis):
    X = rng.normal(size=(9, 9))
    expected, units = zscore(X, axis, ddof=1), np.expand_dims(np.geomspace(1e-9, 1e9, 9), axis)
    drawn = clustered_heatmap((X + 100) * units, z_score=z_score, figure=Figure())
    assert_allclose(drawn.row_linkage, scipy.linkage(expected, "average"))
    assert_allclose(drawn.ax.images[0].get_array(), expected[np.ix_(drawn.row_order, drawn.column_order)])
    assert_allclose(drawn.ax.images[0].get_clim(), abs(expected).max() * np.array([-1, 1]))


def test_a_constant_column_is_white_and_an_outlier_sets_no_scale():
    X = np.c_[np.full(50, 0.1), np.arange(50) == 0]
    (image,) = clustered_heatmap(X, z_score="columns", cluster_columns=False, figure=Figure()).ax.images
    assert_allclose(image.get_array()[:, 0], 0, atol=1e-15)
    assert (image.get_clim(), image.colorbar.extend) == ((-3, 3), "max")
    assert min(image.to_rgba(0)) > 0.95


@pytest.mark.parametrize(
    ("options", "limits", "name"),
    [
        ({"z_score": False}, (0, 9), "viridis"),
        ({"center": 2}, (-5, 9), "RdBu_r"),
        ({"center": 2, "vmax": 3, "cmap": "PiYG"}, (1, 3), "PiYG"),
        ({"center": 2, "vmin": 1, "vmax": 8}, (1, 8), "RdBu_r"),
    ],
)
def test_the_centre_is_the_middle_of_the_map(options, limits, name):
    (image,) = clustered_heatmap([[0, 1], [4, 9]], **options, figure=Figure()).ax.images
    assert (image.get_clim(), image.get_cmap().name) == (limits, name)
    assert image.norm(options.get("center", 4.5)) == 0.5


def bars_of(drawn):
    return [ax for ax in drawn.figure.axes if ax.images and ax is not drawn.ax]


@pytest.mark.parametrize("table", [dict, pd.DataFrame, pl.DataFrame])
def test_bars_follow_their_rows_and_columns_and_match_their_keys(rng, table):
    kinds, sizes, groups = ["$_$", "_b", None, "_b", "$_$", "1"], [0.5, 9, 1, 1e6, 3, 2], [10, 2, 10]
    drawn = clustered_heatmap(
        rng.random((6, 3)), row_colors=table({"$^$": kinds, "size": sizes}), column_colors=groups, figure=Figure()
    )
    drawn.figure.savefig(io.BytesIO())
    (legend,) = (ax.get_legend() for ax in drawn.figure.axes if ax.get_legend())
    key = {t.get_text(): patch.get_facecolor() for t, patch in zip(legend.texts, legend.legend_handles, strict=True)}
    assert list(key) == ["$^$", "$_$", "1", "_b", "size", "1000000", "3", "0.5", "", "2", "10"]
    left, top = bars_of(drawn)
    by_row, by_column = left.images[0].get_array(), top.images[0].get_array()
    assert_allclose(by_row[:, 0], [key.get(kinds[row], (1, 1, 1, 1)) for row in drawn.row_order])
    assert_array_equal(np.argsort(-by_row[:, 1].sum(axis=1)), np.argsort(np.take(sizes, drawn.row_order)))
    assert_allclose(by_column[0], [key[str(groups[column])] for column in drawn.column_order])
    assert tick_texts(left.xaxis) == ["$^$", "size"]
    for bar, axis in ((left, 1), (top, 0)):
        assert_allclose(bar.transData.transform((2, 2))[axis], drawn.ax.transData.transform((2, 2))[axis])


@pytest.mark.parametrize("colors", [["red", "#00ff00", "C0"], np.eye(3), [(1, 0, 0), (0, 1, 0), (1, 0, 0)]])
def test_colours_are_taken_as_they_are(colors):
    drawn = clustered_heatmap([[0], [9], [1]], row_colors=colors, figure=Figure())
    assert_allclose(bars_of(drawn)[0].images[0].get_array()[:, 0], [to_rgba(colors[row]) for row in drawn.row_order])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"z_score": "both"}, "z_score must be"),
        ({"center": 5, "vmax": 4}, "between vmin and vmax"),
        ({"center": np.inf}, "center must be finite"),
        ({"row_colors": "red"}, "each of the 3 rows"),
        ({"column_colors": [1, 2, 3]}, "each of the 2 columns"),
        ({"row_colors": [[5, 6]] * 3}, "need a dict or frame"),
        ({"row_colors": [0.5, 1, np.inf]}, "contains infinity"),
        ({"row_colors": pd.Series([1, 2, 3], [2, 1, 0])}, "different indexes"),
        ({"column_colors": pd.Series([1, 2], ["b", "a"])}, "different indexes"),
        ({"ax": Figure().subplots()}, "not both"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        clustered_heatmap(pd.DataFrame({"a": [1, 2, 4], "b": [4, 3, 9]}), **options, figure=Figure())
