"""Gradient boosting under the backend, and its models in both libraries."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn._loss import HalfTweedieLoss
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier as Classifier
from sklearn.ensemble import HistGradientBoostingRegressor as Regressor
from sklearn.inspection import partial_dependence

import fastml.ensemble
from fastml import backend

pytestmark = pytest.mark.any_isa

_rng = np.random.default_rng(0)
NUMBERS = _rng.normal(size=(1200, 4)).round(1)
NUMBERS[:, 2] = _rng.integers(3, 12, 1200)
TARGET = np.exp((NUMBERS[:, 0] * NUMBERS[:, 1] + NUMBERS[:, 2] % 3 + NUMBERS[:, 3] + 0.3 * _rng.normal(size=1200)) / 3)
NUMBERS[::9, 1] = NUMBERS[::11, 2] = np.nan
NUMBERS[5, 2] = 1  # a category of one row, which may be held out
FRAME = pd.DataFrame(NUMBERS, columns=list("abcd"))
FRAME["c"] = FRAME["c"].map("shop {:.0f}".format, na_action="ignore").astype("category")
SMALL = {"max_iter": 5, "max_leaf_nodes": 8}
STOPPING = SMALL | {"early_stopping": True, "validation_fraction": 0.5}

CASES = {
    "squared": (Regressor(**SMALL), NUMBERS, TARGET),
    "gamma": (Regressor(loss="gamma", random_state=0, **STOPPING), NUMBERS, TARGET),
    "codes": (Regressor(categorical_features=[2], random_state=0, **STOPPING), NUMBERS, TARGET),
    "named slopes": (Regressor(monotonic_cst={"d": 1}, **SMALL), FRAME, TARGET),
    "two classes": (Classifier(scoring="accuracy", random_state=1, **STOPPING), FRAME, TARGET > 1.4),
    "three classes": (
        Classifier(class_weight="balanced", random_state=2, **STOPPING),
        NUMBERS,
        np.digitize(TARGET, [1, 2]),
    ),
}
each_case = pytest.mark.parametrize(("model", "X", "y"), CASES.values(), ids=CASES)


@pytest.fixture(autouse=True)
def fresh_report():
    backend.report(reset=True)


def answers(model, X):
    """On rows with a category that is new."""
    X = X.copy()
    if isinstance(X, np.ndarray):
        X[::7, 2] = 99
    else:
        X["c"] = X["c"].cat.rename_categories({"shop 4": "new"})
    return model.predict_proba(X) if hasattr(model, "predict_proba") else model.predict(X)


@each_case
def test_a_fit_leaves_the_model_that_scikit_learn_would(model, X, y):
    expected = clone(model).fit(X, y)
    with backend.enabled():
        fitted = clone(model).fit(X, y)
        assert_allclose(answers(fitted, X), answers(expected, X), rtol=1e-6)
    assert "original:" not in backend.report()
    stored = pickle.dumps(fitted)
    assert b"fastml" not in stored
    loaded = pickle.loads(stored)
    assert vars(loaded).keys() == vars(expected).keys() - {"_raw_predict"}  # its scorers leave that behind
    assert_allclose(answers(loaded, X), answers(expected, X), rtol=1e-6)
    assert_allclose(loaded.validation_score_, expected.validation_score_, rtol=1e-6)
    for name in ("count", "depth", "feature_idx", "bin_threshold", "value"):
        assert_allclose(*(m._predictors[-1][0].nodes[name][1:] for m in (loaded, expected)), rtol=1e-5)
    curves = [partial_dependence(m, X, [3], grid_resolution=5)["average"] for m in (loaded, expected)]
    assert_allclose(*curves, atol=1e-6)
    if model.scoring == "loss":
        longer = [m.set_params(warm_start=True, max_iter=7).fit(X, y) for m in (loaded, expected)]
        assert_allclose(*(answers(m, X) for m in longer), rtol=1e-5)


@each_case
def test_a_model_of_scikit_learns_own_predicts_in_fastml(model, X, y):
    model = clone(model).fit(X, y)
    expected, labels = answers(model, X), model.predict(X)
    with backend.enabled():
        assert_allclose(answers(model, X), expected, rtol=1e-13)
        assert_allclose(model.predict(X), labels, rtol=1e-13)
    assert "predict" in backend.report()
    assert "original:" not in backend.report()


@each_case
def test_conversions(model, X, y):
    theirs = clone(model).fit(X, y)
    converted = backend.from_sklearn(theirs)
    assert_allclose(answers(pickle.loads(pickle.dumps(converted)), X), answers(theirs, X), rtol=1e-13)
    assert_allclose(answers(backend.to_sklearn(converted), X), answers(theirs, X), rtol=1e-13)
    assert converted.set_params(warm_start=True, max_iter=6).fit(X, y).n_iter_ == 6
    ours = getattr(fastml.ensemble, type(model).__name__)(**model.get_params()).fit(X, y)
    assert_allclose(answers(backend.to_sklearn(ours), X), answers(ours, X), rtol=1e-13)


def test_predictions_follow_edits_and_a_loss_of_the_users():
    model = Regressor(loss=HalfTweedieLoss(power=1.5), **SMALL).fit(NUMBERS, TARGET)
    for edit in (lambda: None, model._predictors.pop, lambda: model._predictors[0][0].nodes["value"].fill(1)):
        edit()
        expected = model.predict(NUMBERS)
        with backend.enabled():
            assert_allclose(model.predict(NUMBERS), expected, rtol=1e-13)
    assert "original:" not in backend.report()


def test_what_goes_to_the_original():
    model = Regressor(**SMALL).fit(FRAME, TARGET)
    infinite = np.where(NUMBERS > 2, np.inf, NUMBERS)
    expected = model.predict(FRAME), Regressor(**SMALL).fit(infinite, TARGET).predict(infinite)
    with backend.enabled():
        assert_array_equal(model.predict(FRAME[list("dcba")]), expected[0])
        assert_array_equal(Regressor(**SMALL).fit(infinite, TARGET).predict(infinite), expected[1])
    assert backend.report().count("original:") == 3


def test_too_many_categories_to_convert():
    model = fastml.ensemble.HistGradientBoostingRegressor(categorical_features=[0], **SMALL)
    with pytest.raises(ValueError, match="more categories than max_bins"):
        backend.to_sklearn(model.fit(np.arange(1200)[:, None] % 300, TARGET))


def test_stray_held_out_weights_are_ignored_as_the_original_does():
    expected = Regressor(**SMALL).fit(NUMBERS, TARGET).predict(NUMBERS)
    with backend.enabled():
        model = Regressor(**SMALL).fit(NUMBERS, TARGET, sample_weight_val=np.ones(5))
    assert_array_equal(model.predict(NUMBERS), expected)
    assert "sample_weight_val without X_val" in backend.report()
