"""What all the pictures share: where they draw, and how they name features."""

import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.text import Text

from fastml import hierarchy, plot
from fastml.cluster import choose_k
from fastml.decomposition import PCA
from fastml.linear_model import GradientDescentRegressor, lasso_path
from fastml.tree import DecisionTreeClassifier

pytestmark = pytest.mark.any_isa

Y = np.arange(40) // 20
X = np.c_[30 * Y + np.cos(np.arange(40)), np.arange(40) % 2]


def tree(X):
    return DecisionTreeClassifier(random_state=0).fit(X, Y)


def descent(X):
    return GradientDescentRegressor().fit(X, Y)


def first(X):
    return X.iloc[:, :1] if hasattr(X, "iloc") else X[:, :1]


NAME_FEATURES = {
    "clusters": lambda X, **where: plot.clusters(X, Y, **where),
    "cost_contours": lambda X, **where: plot.cost_contours(descent(X), X, Y, **where),
    "decision_boundary": lambda X, **where: plot.decision_boundary(tree(X), X, Y, resolution=9, **where),
    "feature_importances": lambda X, **where: plot.feature_importances(tree(X), **where),
    "plot_tree": lambda X, **where: plot.plot_tree(tree(X), **where),
    "regression_fit": lambda X, **where: plot.regression_fit(descent(first(X)), first(X), Y, **where),
    "regularization_path": lambda X, **where: plot.regularization_path(
        lasso_path(X, Y), feature_names=getattr(X, "columns", None), **where
    ),
}
PICTURES = NAME_FEATURES | {
    "clustered_heatmap": lambda X, **where: plot.clustered_heatmap(X, **where),
    "dendrogram": lambda X, **where: hierarchy.dendrogram(hierarchy.linkage(X), **where),
    "elbow": lambda X, **where: plot.elbow(choose_k(X, [2, 3], random_state=0), **where),
    "explained_variance": lambda X, **where: plot.explained_variance(PCA().fit(X), **where),
    "loss_curve": lambda X, **where: plot.loss_curve(descent(X), **where),
    "silhouette_curve": lambda X, **where: plot.silhouette_curve(choose_k(X, [2, 3], random_state=0), **where),
}


@pytest.fixture(autouse=True)
def no_figures():
    matplotlib.use("Agg")
    pyplot.close("all")
    yield
    pyplot.close("all")


def is_drawn_on(ax):
    return bool(ax.has_data() or ax.texts)


def test_every_picture_is_listed():
    assert {name for name in plot.__all__ if name.islower()} == PICTURES.keys() - {"dendrogram"}


@pytest.mark.parametrize("name", PICTURES)
def test_it_fills_the_current_figure_and_keeps_its_size(name):
    figure = pyplot.figure(figsize=(7, 5))
    PICTURES[name](X)
    assert pyplot.get_fignums() == [figure.number]
    assert figure.get_size_inches().tolist() == [7, 5]
    assert is_drawn_on(pyplot.gca())


@pytest.mark.parametrize("name", PICTURES)
def test_it_keeps_to_the_current_subplot(name):
    figure, (left, right) = pyplot.subplots(1, 2, figsize=(10, 4))
    pyplot.sca(left)
    PICTURES[name](X)
    assert pyplot.get_fignums() == [figure.number]
    assert is_drawn_on(pyplot.gca())
    assert not is_drawn_on(right)
    figure.draw_without_rendering()
    assert max(ax.get_position().x1 for ax in figure.axes if ax is not right) < right.get_position().x0


@pytest.mark.parametrize("name", ["clustered_heatmap", "regression_fit"])
def test_panels_take_the_place_of_given_axes_but_never_of_a_picture(name):
    ax = Figure().add_axes((0.5, 0.5, 0.4, 0.4))
    figure = ax.figure
    PICTURES[name](X, ax=ax)
    assert not pyplot.get_fignums()
    assert min(panel.get_position().min.min() for panel in figure.axes) == pytest.approx(0.5)
    (line,) = pyplot.plot([1, 2])
    PICTURES[name](X)
    assert line.figure.axes == [line.axes]
    assert len(pyplot.get_fignums()) == 2


@pytest.mark.parametrize("name", NAME_FEATURES)
def test_features_are_numbered_from_0_or_named_as_literal_text(name):
    for data, expected in ((X, "feature_0"), (pd.DataFrame(X, columns=[r"_$\no_$", "b"]), r"_$\no_$")):
        NAME_FEATURES[name](data, ax=(figure := Figure()).subplots())
        figure.draw_without_rendering()
        texts = [text for text in figure.findobj(Text) if expected in text.get_text()]
        assert texts
        assert not any(text.get_parse_math() for text in texts)


@pytest.mark.parametrize("prepare", [lambda: None, pyplot.figure, pyplot.subplots])
def test_a_legend_stays_on_the_page(prepare):
    prepare()
    ax = plot.clusters(X, np.array(["a name of some length", "b"])[Y])
    for then in (lambda: None, pyplot.tight_layout):
        then()
        ax.figure.draw_without_rendering()
        assert ax.bbox.x1 < ax.get_legend().get_window_extent().x0 < ax.get_legend().get_window_extent().x1 < 640


@pytest.mark.parametrize("name", PICTURES)
def test_the_lack_of_matplotlib_names_the_extra(name, monkeypatch):
    for module in [module for module in sys.modules if module.partition(".")[0] == "matplotlib"]:
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match="`plot` extra"):
        PICTURES[name](X)
    monkeypatch.undo()
