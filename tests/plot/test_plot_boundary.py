"""The decision-boundary plot."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline

from fastml.plot import decision_boundary
from fastml.svm import SVC, SVR
from fastml.tree import DecisionTreeClassifier


@pytest.mark.parametrize("shift", [0, 1e9])
def test_each_sample_lies_on_its_own_colour(rng, shift):
    y = np.arange(90) % 3
    X = shift + np.array([[0, 0], [10, 0], [0, 30]])[y] + rng.random((90, 2))
    ax = decision_boundary(SVC(kernel="linear").fit(X, y), X, y, resolution=100, ax=Figure().subplots())
    left, right, bottom, top = ax.images[0].get_extent()
    for some in ax.collections[-3:]:
        columns, rows = ((np.asarray(some.get_offsets()) - (left, bottom)) / (right - left, top - bottom) * 100).T
        under = ax.images[0].get_array()[rows.astype(int), columns.astype(int)]
        assert_allclose(under, np.tile(0.75 + 0.25 * some.get_facecolor()[0, :3], (30, 1)))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_text_stays_literal_and_frames_stay_frames(rng, frame):
    names, classes = [r"$\bad$", "$5 to $6"], [r"$\worse$", "_hidden"]
    X, y = frame({name: rng.random(20) for name in names}), classes * 10
    model = make_pipeline(make_column_transformer(("passthrough", names)), SVC()).fit(X, y)
    ax = decision_boundary(model, X, y, title=r"$\worst$", resolution=20, ax=Figure().subplots())
    ax.figure.savefig(io.BytesIO())
    assert [ax.get_xlabel(), ax.get_ylabel()] == names
    assert [text.get_text() for text in ax.get_legend().get_texts()] == classes


def test_one_region_a_constant_feature_and_no_labels():
    class Constant:
        def predict(self, X):
            return np.zeros(len(X), int)

    ax = decision_boundary(Constant(), [[1, 0], [2, 0]], resolution=5, ax=Figure().subplots())
    assert ax.get_ylim() == (-0.05, 0.05)
    assert len(ax.collections) == 1


def test_bad_input(rng):
    X, y = rng.random((20, 2)), np.arange(20) % 2
    model = SVC().fit(X, y)
    with pytest.raises(ValueError, match="2 features"):
        decision_boundary(model, rng.random((20, 3)))
    with pytest.raises(ValueError, match="inconsistent"):
        decision_boundary(model, X, y[1:])
    with pytest.raises(ValueError, match="regressor"):
        decision_boundary(SVR().fit(X, y), X, resolution=5)
    with pytest.raises(TypeError, match="predict"):
        decision_boundary(X, X)


def test_a_categorical_feature_is_painted_by_its_nearest_category():
    points = np.column_stack([np.arange(40) % 4, np.arange(40)])
    model = DecisionTreeClassifier(categorical_features=[0]).fit(points, points[:, 0] % 2)
    row = decision_boundary(model, points, ax=Figure().subplots()).images[0].get_array()[0]
    assert np.count_nonzero(np.diff(row, axis=0).any(axis=1)) == 3
