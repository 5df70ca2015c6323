import itertools

import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from sklearn.datasets import load_iris

from fastml.ensemble import RandomForestClassifier
from fastml.plot._tree import plot_tree
from fastml.tree import DecisionTreeClassifier, DecisionTreeRegressor, export_text

IRIS = load_iris(return_X_y=True)


@pytest.fixture
def ax():
    pyplot.close("all")
    yield FigureCanvasAgg(Figure((9, 6))).figure.add_subplot()
    pyplot.close("all")


@pytest.mark.parametrize("own_figure", [False, True])
@pytest.mark.parametrize("kind", [DecisionTreeClassifier, DecisionTreeRegressor])
def test_boxes_fit_without_overlap_and_children_hang_in_order(kind, own_figure, ax):
    model = kind(random_state=0).fit(*IRIS)
    boxes = plot_tree(model, ax=None if own_figure else ax, filled=True)
    figure, tree = boxes[0].figure, model.tree_
    figure.canvas.draw()
    frames = [box.get_bbox_patch().get_window_extent() for box in boxes]
    assert len(frames) == tree.node_count
    assert not any(a.overlaps(b) for a, b in itertools.combinations(frames, 2))
    assert all(figure.bbox.contains(*corner) for frame in frames for corner in frame.corners())
    for node in (tree.children_left >= 0).nonzero()[0]:
        left, right = frames[tree.children_left[node]], frames[tree.children_right[node]]
        assert left.x1 < right.x0
        assert max(left.y1, right.y1) < frames[node].y0


def test_names_stay_literal(ax):
    X = pd.DataFrame({r"$\bad{$": ["$a^$", "b", "b"]})
    model = DecisionTreeClassifier(categorical_features="from_dtype").fit(X, ["$_$", "no", "no"])
    boxes = plot_tree(model, ax=ax)
    ax.figure.canvas.draw()  # as mathematics, these would not parse
    assert boxes[0].get_text().splitlines()[0].replace(" not", "") == r"$\bad{$ in {$a^$}"
    assert any("class = $_$" in box.get_text() for box in boxes)


def test_options(ax):
    model = DecisionTreeClassifier().fit([[1e-9], [2e-9], [8e-9], [9e-9]], [0, 0, 0, 1])
    boxes = plot_tree(model, ax=ax, max_depth=0, class_names=["a", "b"], proportion=True, node_ids=True, label="none")
    assert [box.get_text() for box in boxes] == [
        "#0\nfeature_0 <= 8.5e-09\n0.375\n100.0%\n[0.75, 0.25]\na",
        "(...)",
        "(...)",
    ]
    assert len(plot_tree(DecisionTreeClassifier().fit([[0]], [0]), ax=ax, filled=True)) == 1


def test_what_cannot_be_drawn_is_refused(ax, rng):
    model = DecisionTreeRegressor().fit(rng.random((2000, 1)), rng.random(2000))
    with pytest.raises(ValueError, match="3,999 boxes"):
        plot_tree(model, ax=ax)
    with pytest.raises(ValueError, match="feature_names must contain 1"):
        plot_tree(model, ax=ax, feature_names=["a", "b"])
    with pytest.raises(ValueError, match="not fitted"):
        plot_tree(DecisionTreeRegressor(), ax=ax)


def test_a_forests_tree_has_the_forests_names(ax):
    X = pd.DataFrame({"colour": ["red", "blue"] * 20})
    member = RandomForestClassifier(2, random_state=0).fit(X, ["stop", "go"] * 20).estimators_[1]
    texts = [box.get_text() for box in plot_tree(member, ax=ax)]
    assert texts[0].startswith(("colour in {", "colour not in {"))
    assert sorted(text.splitlines()[-1] for text in texts[1:]) == ["class = go", "class = stop"]
    assert "class: stop" in export_text(member)


def test_long_tests_wrap_and_huge_errors_are_short(ax):
    X = pd.DataFrame({"job": [f"a rather long job {number}" for number in range(6)]})
    model = DecisionTreeRegressor(categorical_features="from_dtype").fit(X, [0, 0, 0, 2e6, 2e6, 2e6])
    lines = plot_tree(model, ax=ax)[0].get_text().splitlines()
    assert max(map(len, lines)) <= 36
    assert " ".join(lines).count("a rather long job") == 3
    assert "squared_error = 1.000e+12" in lines
