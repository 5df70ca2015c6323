import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from fastml.ensemble import RandomForestRegressor
from fastml.plot import feature_importances
from fastml.tree import DecisionTreeRegressor

pytestmark = pytest.mark.any_isa


@pytest.fixture
def ax():
    return FigureCanvasAgg(Figure(layout="constrained")).figure.add_subplot()


def names_from_the_top(ax):
    ax.figure.canvas.draw()
    return [label.get_text() for label in sorted(ax.get_yticklabels(), key=lambda text: -text.get_window_extent().y0)]


def test_the_largest_come_first_with_literal_names_and_the_trees_spread(ax, rng):
    X = pd.DataFrame(rng.normal(size=(200, 4)), columns=["noise", r"$\bad{$", "a" * 99 + "z", "slight"])
    forest = RandomForestRegressor(9, max_features=2, random_state=0).fit(X, X @ [0, 3, 6, 1.5])
    assert feature_importances(forest, top=2, ax=ax) is ax
    assert names_from_the_top(ax) == ["a" * 19 + "…" + "a" * 19 + "z", r"$\bad{$"]
    assert_allclose([bar.get_width() for bar in ax.patches], forest.feature_importances_[[2, 1]])
    ordered = np.sort([tree.feature_importances_ for tree in forest.estimators_], axis=0)
    assert_allclose(np.array(ax.collections[0].get_segments())[:, :, 0], ordered[[2, 6]][:, [2, 1]].T)
    assert "top 2 of 4" in ax.get_xlabel()


def test_a_single_tree_has_no_spread(ax):
    feature_importances(DecisionTreeRegressor().fit([[0, 0], [0, 1]], [0, 1]), top=None, ax=ax)
    assert (names_from_the_top(ax), len(ax.collections)) == (["feature_1", "feature_0"], 0)


def test_bad_arguments(ax):
    model = DecisionTreeRegressor()
    with pytest.raises(ValueError, match="must be fitted"):
        feature_importances(model, ax=ax)
    model.fit([[0, 0], [0, 1]], [0, 1])
    with pytest.raises(TypeError, match="list of names"):
        feature_importances(model, feature_names="ab", ax=ax)
    with pytest.raises(ValueError, match="top must be at least 1"):
        feature_importances(model, top=0, ax=ax)
