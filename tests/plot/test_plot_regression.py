"""The pictures of regressions and principal components."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from fastml import plot
from fastml.decomposition import PCA
from fastml.ensemble import HistGradientBoostingRegressor
from fastml.linear_model import GradientDescentRegressor, LinearRegression


@pytest.fixture
def ax():
    return Figure().add_subplot()


@pytest.mark.parametrize(("names", "label"), [(["size"], "size"), (["a", "b"], "prediction")])
def test_the_fit_and_its_residuals(names, label, rng):
    X, y = pd.DataFrame(rng.normal(size=(30, len(names))), columns=names), rng.normal(size=30)
    model = LinearRegression().fit(X, y)
    above, below = plot.regression_fit(model, X, y, figure=Figure())
    assert below.get_xlabel() == label
    assert_allclose(np.sort(above.lines[0].get_ydata()), np.sort(model.predict(X)))
    assert_allclose(np.sort(below.collections[0].get_offsets()[:, 1]), np.sort(y - model.predict(X)))


def test_a_contour_has_the_cost_that_it_names(ax, rng):
    x, y = rng.normal(2, size=(2, 40))
    model = GradientDescentRegressor(scale=False).fit(x[:, None], y)
    plot.cost_contours(model, x[:, None], y, ax=ax)
    contours = ax.collections[0]
    intercept, slope = contours.get_paths()[6].vertices[0]
    assert_allclose(np.mean((intercept + slope * x - y) ** 2) / 2, contours.levels[6], rtol=1e-3)
    assert_allclose(ax.lines[0].get_xydata(), np.column_stack([model.intercept_path_, model.coef_path_]))


def test_the_loss_curve(ax):
    model = GradientDescentRegressor(0.1).fit([[0], [1], [2]], [1, 3, 5.01])
    assert_allclose(plot.loss_curve(model, ax=ax).lines[0].get_ydata(), model.loss_curve_)
    assert ax.get_yscale() == "log"
    with pytest.raises(ValueError, match="loss_curve_"):
        plot.loss_curve(LinearRegression())


@pytest.mark.parametrize("holds_out", [False, True])
def test_the_curves_of_boosting(holds_out, ax, rng):
    X = rng.normal(size=(200, 2))
    model = HistGradientBoostingRegressor(max_iter=5, early_stopping=holds_out).fit(X, X[:, 0])
    lines = plot.loss_curve(model, ax=ax).lines
    assert [line.get_label() for line in lines] == ["training", "validation"][: 1 + holds_out]
    for line, curve in zip(lines, (model.loss_curve_, model.validation_loss_curve_), strict=False):
        assert_allclose(line.get_xydata(), np.column_stack([np.arange(6), curve]))


def test_explained_variance(ax):
    plot.explained_variance(PCA().fit([[2, 0], [-2, 0], [0, 1], [0, -1]]), ax=ax)
    assert_allclose([bar.get_height() for bar in ax.patches], [80, 20])
    assert_allclose(ax.lines[0].get_ydata(), [80, 100])
