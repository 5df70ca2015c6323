"""scikit-learn's trees and forests under the backend, and converted either way."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_matrix
from sklearn import ensemble, tree
from sklearn.base import clone, is_classifier

import fastml
from fastml import backend
from fastml._kernels.tree.numpy_bootstrap import NumpyBootstrap
from fastml.backend._families.trees import _DRAWS_BY_WEIGHT

pytestmark = pytest.mark.any_isa

RANDOM = np.random.default_rng(0)
X, QUERIES = RANDOM.normal(size=(2, 300, 4))
TARGETS = X[:, 0] * X[:, 1] + X[:, 2] + 0.1 * RANDOM.normal(size=300)
LABELS = np.array(["low", "middle", "high"])[np.digitize(TARGETS, [-0.5, 0.5])]

MODELS = [
    tree.DecisionTreeClassifier(random_state=0),
    tree.DecisionTreeRegressor(random_state=0),
    ensemble.RandomForestClassifier(5, random_state=0),
    ensemble.RandomForestRegressor(5, random_state=0),
    ensemble.ExtraTreesClassifier(5, random_state=0),
    ensemble.ExtraTreesRegressor(5, random_state=0),
]
each_model = pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)


@pytest.fixture(autouse=True)
def fresh_report():
    backend.report(reset=True)


def y_for(model, n_outputs=1):
    y, other = (LABELS, np.where(X[:, 3] > 0, "a", "b")) if is_classifier(model) else (TARGETS, X[:, 3])
    return y if n_outputs == 1 else np.c_[y, other]


def assert_same_answers(one, other):
    assert len(one) == len(other)
    for mine, theirs in zip(one, other, strict=True):
        assert_array_equal(mine, theirs, strict=True)


def answers(model, points=QUERIES):
    shares = model.predict_proba(points) if is_classifier(model) else []
    return [model.predict(points), model.apply(points), *(shares if isinstance(shares, list) else [shares])]


def assert_grown_on(member, leaves):
    """scikit-learn sends each row to the leaf that it was counted in."""
    counted = member.tree_.n_node_samples * (member.tree_.children_left == -1)
    assert_array_equal(np.bincount(leaves, minlength=len(counted)), counted)


def with_gaps(values):
    return np.where(np.sin(1e4 * values) > 0.9, np.nan, values)


FORMS = {
    "array": np.asarray,
    "gaps": with_gaps,
    "sparse": lambda values: csr_matrix(values * (abs(values) > 0.5)),
    "frame": lambda values: pd.DataFrame(values, columns=list("abcd")),
    "coarse in float32": lambda values: 1.7e9 + 300 * values,
}


@each_model
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("n_outputs", [1, 2])
def test_a_whole_model_is_left_which_predicts_the_same_without_fastml(model, form, n_outputs):
    y = y_for(model, n_outputs)
    plain = clone(model).fit(form(X), y)
    with backend.enabled():
        fitted = clone(model).fit(form(X), y)
        ours, of_plain = answers(fitted, form(QUERIES)), answers(plain, form(QUERIES))
    assert "original" not in backend.report().split("Note")[0]
    stored = pickle.dumps(fitted)
    assert b"fastml" not in stored
    assert_same_answers(ours, answers(pickle.loads(stored), form(QUERIES)))
    assert_same_answers(of_plain, answers(plain, form(QUERIES)))
    first, first_of_plain = (getattr(each, "estimators_", [each])[0] for each in (fitted, plain))
    assert (vars(fitted).keys(), vars(first).keys()) == (vars(plain).keys(), vars(first_of_plain).keys())
    assert first.get_params() == first_of_plain.get_params()
    assert_allclose(fitted.feature_importances_.sum(), 1)
    if not getattr(model, "bootstrap", False):
        assert_grown_on(first, fitted.apply(form(X)).reshape(300, -1)[:, 0])


def test_without_ties_the_forest_is_the_originals():
    model = ensemble.RandomForestRegressor(30, max_depth=2, min_samples_leaf=20, oob_score=True, max_samples=0.8)
    streams = np.random.RandomState(1), np.random.RandomState(1)
    plain = clone(model).set_params(random_state=streams[0]).fit(X, TARGETS)
    with backend.enabled():
        model.set_params(random_state=streams[1]).fit(X, TARGETS)
    assert "Note on RandomForestRegressor: a seeded forest is another draw" in backend.report()
    assert_allclose(model.predict(QUERIES), plain.predict(QUERIES))
    assert_allclose(model.oob_prediction_, plain.oob_prediction_)
    assert_allclose([model.oob_score_, *model.feature_importances_], [plain.oob_score_, *plain.feature_importances_])
    assert streams[0].rand() == streams[1].rand()


@pytest.mark.parametrize("n", [1, 2, 7, 1024, 1025])
def test_the_bootstrap_is_numpys(rng, n):
    shares = rng.random(n) ** 4 * (np.arange(n) % 3 < 2)
    shares /= shares.sum()
    for seed in (0, 5, 2**31 - 2):
        evenly = np.random.RandomState(seed).randint(0, n, 2000)
        by_weight = np.random.RandomState(seed).choice(n, 2000, p=shares)
        assert_array_equal(NumpyBootstrap(n, 2000, None).counts(seed), np.bincount(evenly, minlength=n))
        assert_array_equal(NumpyBootstrap(n, 2000, shares).counts(seed), np.bincount(by_weight, minlength=n))


@pytest.mark.parametrize("weighted", [False, True])
def test_the_listed_samples_are_those_grown_on_across_warm_starts(weighted):
    weights = 1 + np.arange(300) % 3 if weighted else None
    model = ensemble.RandomForestClassifier(3, warm_start=True, random_state=0).fit(X, LABELS, weights)
    first = model[0]
    with backend.enabled():
        model.set_params(n_estimators=40, oob_score=True).fit(X, LABELS, weights)
    assert ("original" not in backend.report()) == (_DRAWS_BY_WEIGHT or not weighted)
    assert (model[0], len(model)) == (first, 40)
    sums, n_votes = np.zeros((300, 3)), np.zeros((300, 1))
    for member, rows in zip(model, model.estimators_samples_, strict=True):
        assert_grown_on(member, member.apply(X[np.unique(rows)]))
        left_out = np.setdiff1d(np.arange(300), rows)
        sums[left_out] += member.predict_proba(X[left_out])
        n_votes[left_out] += 1
    assert_allclose(model.oob_decision_function_, sums / n_votes)


def test_rows_that_every_tree_drew_are_not_scored():
    with backend.enabled(), pytest.warns(UserWarning, match="do not have OOB scores"):
        model = ensemble.RandomForestRegressor(5, oob_score=True, random_state=0).fit(X, 100 + X[:, 0])
    assert model.oob_score_ > 0.9


def test_edits_to_the_originals_arrays_are_followed():
    model = ensemble.RandomForestRegressor(4, random_state=0).fit(X, TARGETS)
    with backend.enabled():
        before = model.predict(QUERIES)
        model[0].tree_.threshold[0] += 1
        model[1].tree_.children_left[1] = -1
        model[2].tree_.value[:] *= 2
        del model.estimators_[3]
        after = answers(model)
    assert_same_answers(after, answers(model))
    assert (after[0] != before).any()


@pytest.mark.parametrize(
    "model",
    [
        ensemble.GradientBoostingRegressor(n_estimators=5, random_state=0),
        ensemble.IsolationForest(n_estimators=5, random_state=0),
        ensemble.RandomForestRegressor(3, oob_score=lambda truth, predicted: 0.0, max_samples=20, random_state=0),
        ensemble.AdaBoostRegressor(tree.DecisionTreeRegressor(max_depth=1), n_estimators=5, random_state=0),
        ensemble.BaggingRegressor(tree.DecisionTreeRegressor(max_depth=2, min_samples_leaf=20), 5, random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_other_ensembles_keep_their_results(model):
    with backend.enabled():
        predicted = clone(model).fit(X, TARGETS).predict(QUERIES)
    assert_allclose(predicted, clone(model).fit(X, TARGETS).predict(QUERIES))


def test_a_class_of_no_weight_and_bad_input_go_to_the_original():
    with backend.enabled():
        assert len(tree.DecisionTreeClassifier().fit(X, LABELS, LABELS != "low").classes_) == 3
        model = ensemble.RandomForestRegressor(2).fit(X, TARGETS)
        with np.errstate(all="ignore"), pytest.raises(ValueError, match="too large for dtype"):
            model.predict(1e300 * X)
        with pytest.raises(ValueError, match="RandomForestRegressor is expecting 4 features"):
            model.predict(X[:, :3])
        with pytest.raises(ValueError, match="not fitted yet"):
            tree.DecisionTreeRegressor().predict(X)


@each_model
def test_conversions(model):
    points, queries = with_gaps(X.astype(np.float32)), with_gaps(QUERIES.astype(np.float32))
    theirs = clone(model).fit(points, y_for(model))
    twin = pickle.loads(pickle.dumps(backend.from_sklearn(theirs)))
    assert_same_answers(answers(twin, queries), answers(theirs, queries))
    assert_allclose(twin.feature_importances_, theirs.feature_importances_)
    assert "class: " in (text := fastml.tree.export_text(getattr(twin, "estimators_", [twin])[0])) or "value: " in text
    ours = twin.fit(points, y_for(model))
    converted = backend.to_sklearn(ours)
    assert b"fastml" not in pickle.dumps(converted)
    assert_same_answers(answers(converted, queries), answers(ours, queries))
    assert_allclose(converted.feature_importances_, ours.feature_importances_)
    assert not hasattr(converted, "estimators_samples_")


@pytest.mark.parametrize("kind", [fastml.tree.DecisionTreeRegressor, fastml.ensemble.RandomForestRegressor])
def test_what_scikit_learn_could_not_predict_with_is_not_converted(kind):
    with pytest.raises(ValueError, match="splits on categories"):
        backend.to_sklearn(kind(categorical_features=[0]).fit(X.round(), TARGETS))
    with pytest.raises(ValueError, match="rounds X to float32"):
        backend.to_sklearn(kind().fit(1.7e9 + X, TARGETS))


@pytest.mark.parametrize("origin", [1.7e9, 1_700_000_000 * 10**9])
def test_one_split_that_float32_would_move_is_not_converted(origin):
    model = fastml.tree.DecisionTreeClassifier().fit([[origin], [origin + 10]], [0, 1])
    with pytest.raises(ValueError, match="rounds X to float32"):
        backend.to_sklearn(model)


def test_a_converted_forest_refuses_what_needs_its_rows():
    peer = backend.to_sklearn(fastml.ensemble.RandomForestRegressor(20, random_state=0).fit(X, TARGETS))
    with pytest.raises(ValueError, match="rows are not known"):
        peer.set_params(warm_start=True, oob_score=True, n_estimators=21).fit(X, TARGETS)
    with pytest.raises(ValueError, match="not known"):
        list(backend.from_sklearn(ensemble.RandomForestRegressor(2).fit(X, TARGETS)).estimators_samples_)
