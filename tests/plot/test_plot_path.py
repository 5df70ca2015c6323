"""The picture of a regularisation path."""

import io

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model

import fastml.linear_model
from fastml.plot import regularization_path

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")  # scikit-learn's, about its coming defaults


@pytest.fixture
def ax():
    return Figure(layout="constrained").add_subplot()


@pytest.fixture
def table(rng):
    X = rng.normal(size=(60, 4))
    return X, X @ [3, -2, 1, 0] + rng.normal(size=60)


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_each_named_line_is_that_features_path(ax, table):
    alphas, coefs, _ = path = linear_model.lasso_path(*table)
    regularization_path(path, feature_names=list("abcd"), ax=ax)
    assert ax.get_xscale() == "log"
    assert legend_of(ax) == list("acdb")
    for name, handle in zip(legend_of(ax), ax.get_legend().legend_handles, strict=True):
        (line,) = (line for line in ax.lines if line.get_color() == handle.get_color())
        assert_array_equal(line.get_xydata()[::-1].T, [alphas, coefs["abcd".index(name)]])


def test_many_features_leave_a_short_legend(ax):
    coefs = np.outer(np.arange(2001), [0, 1, 2])
    regularization_path(([1, 0.1, 0.01], coefs), ax=ax)
    assert legend_of(ax) == [*(f"feature_{j}" for j in range(2000, 1990, -1)), "1,990 more"]
    assert np.isfinite(ax.lines[-1].get_ydata()).sum() == 3 * 1990


def test_names_are_literal_text(ax):
    names = ["_hidden", r"$\nonsense$", 7, "a" * 100 + "_end"]
    regularization_path(([1, 0.1], [[0, 4], [0, 3], [0, 2], [0, 1]]), feature_names=names, ax=ax)
    ax.figure.savefig(io.BytesIO())
    assert legend_of(ax) == ["_hidden", r"$\nonsense$", "7", "a" * 14 + "…" + "a" * 11 + "_end"]


def test_a_penalty_of_zero_is_in_view(ax):
    regularization_path(([1, 0.01, 0], [[0, 0, 0]]), ax=ax)
    low, high = ax.get_xlim()
    assert -0.01 < low < 0
    assert 1 < high < 10


@pytest.mark.parametrize("l1_ratio", [0.5, [0.2, 0.9]])
@pytest.mark.parametrize("alphas", [7, [0.1, 1, 0.01]])
def test_the_least_error_drawn_is_at_the_chosen_penalty(ax, table, l1_ratio, alphas):
    model = linear_model.ElasticNetCV(l1_ratio=l1_ratio, alphas=alphas).fit(*table)
    *curves, chosen = regularization_path(model, ax=ax).lines
    points = np.vstack([curve.get_xydata() for curve in curves])
    assert len(curves) == np.size(l1_ratio)
    assert_allclose(points[points[:, 1].argmin()], [model.alpha_, model.mse_path_.mean(axis=-1).min()])
    assert chosen.get_xdata()[0] == model.alpha_


def test_the_band_is_one_standard_error(ax, table):
    model = linear_model.LassoCV(cv=4).fit(*table)
    (band,) = regularization_path(model, ax=ax).collections
    tops = model.mse_path_.mean(axis=1) + model.mse_path_.std(axis=1, ddof=1) / 2
    assert_allclose(band.get_paths()[0].vertices[:, 1].max(), tops.max())


@pytest.mark.parametrize("n_targets", [1, 2])
def test_leave_one_out_errors(ax, table, n_targets):
    X, y = table
    y = y if n_targets == 1 else np.c_[y, -2 * y]
    model = linear_model.RidgeCV([10, 0.1, 1], store_cv_results=True).fit(X, y)
    x, errors = regularization_path(model, ax=ax).lines[0].get_data()
    assert_allclose([x[errors.argmin()], errors.min()], [model.alpha_, -model.best_score_])


@pytest.mark.parametrize("legacy", [True, False])
@pytest.mark.parametrize("l1_ratios", [(0,), (0.1, 0.9)])
def test_a_classifiers_scores(ax, table, legacy, l1_ratios):
    X, y = table
    options = {"solver": "saga", "tol": 0.01, "scoring": "neg_log_loss", "use_legacy_attributes": legacy}
    model = linear_model.LogisticRegressionCV(Cs=[0.01, 0.1, 1], l1_ratios=l1_ratios, cv=4, **options)
    *curves, chosen = regularization_path(model.fit(X, np.digitize(y, [-2, 2])), ax=ax).lines
    best = max(curves, key=lambda curve: curve.get_ydata().max())
    assert (len(curves), ax.get_xlabel(), ax.get_ylabel()) == (len(l1_ratios), "C", "neg_log_loss")
    assert best.get_xdata()[best.get_ydata().argmax()] == chosen.get_xdata()[0] == np.ravel(model.C_)[0]


@pytest.mark.parametrize(
    ("path", "names", "message"),
    [
        (linear_model.LassoCV(), None, "or a fitted LassoCV"),
        (linear_model.RidgeCV().fit([[0], [1], [3]], [0, 1, 2]), None, "store_cv_results=True"),
        (linear_model.LassoCV(), ["a"], "feature_names goes with"),
        (([1, 2], np.ones((2, 3, 2))), None, "several targets"),
        (([1, 2], np.ones((2, 3))), None, "a column for each of the 2 alphas"),
        (([1, -2], np.ones((3, 2))), None, "negative"),
        (([1, 2], np.ones((3, 2))), ["a"], "must contain 3 elements"),
    ],
)
def test_bad_input_is_named(ax, path, names, message):
    with pytest.raises(ValueError, match=message):
        regularization_path(path, feature_names=names, ax=ax)


@pytest.mark.parametrize("name", ["LassoCV", "ElasticNetCV", "RidgeCV", "LogisticRegressionCV"])
def test_our_own_models(ax, table, name):
    X, y = table
    model = getattr(fastml.linear_model, name)(**{"store_cv_results": True} if name == "RidgeCV" else {})
    classifies = name.startswith("Logistic")
    curve, chosen = regularization_path(model.fit(X, y > 0 if classifies else y), ax=ax).lines
    x, scores = curve.get_data()
    assert x[scores.argmax() if classifies else scores.argmin()] == chosen.get_xdata()[0]
