"""Forests: their sampling, their averages, and their likeness to scikit-learn's."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from latency import assert_prompt_on_one_thread
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import ensemble as peer
from sklearn.base import clone
from sklearn.metrics import f1_score, r2_score

from fastml.ensemble import ExtraTreesClassifier, ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor
from fastml.tree import DecisionTreeClassifier, export_text

pytestmark = pytest.mark.any_isa

KINDS = [RandomForestClassifier, RandomForestRegressor, ExtraTreesClassifier, ExtraTreesRegressor]


def table(kind, n=400, d=5, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    y = X[:, 0] * X[:, 1] + X[:, 2] + rng.normal(size=n) / 3
    return X, np.digitize(y, [-1, 1]) if "Classifier" in kind.__name__ else y


def answers(model, X):
    return model.predict_proba(X) if hasattr(model, "classes_") else model.predict(X)


@pytest.mark.parametrize("kind", KINDS)
def test_each_tree_is_the_tree_of_its_seed_and_sample_and_the_forest_is_their_mean(kind):
    X, y = table(kind)
    forest = kind(6, random_state=0, bootstrap=True, max_samples=0.7, min_weight_fraction_leaf=0.01).fit(X, y)
    for tree, rows in zip(forest, forest.estimators_samples_, strict=True):
        assert len(rows) == 280
        again = clone(tree).fit(X, y, np.bincount(rows, minlength=len(y)))
        assert_array_equal(again.tree_.nodes, tree.tree_.nodes)
    assert_allclose(answers(forest, X), np.mean([answers(tree, X) for tree in forest], axis=0), atol=1e-14)
    assert_array_equal(forest.apply(X).T, [tree.apply(X) for tree in forest])
    assert_allclose(forest.feature_importances_, np.mean([tree.feature_importances_ for tree in forest], axis=0))
    paths, starts = forest.decision_path(X)
    assert (paths[:, starts[2] : starts[3]] != forest[2].decision_path(X)).nnz == 0


@pytest.mark.parametrize("kind", KINDS)
def test_threads_sparsity_and_pickling_change_no_bit(kind):
    X, y = table(kind, 1500)
    X[X < 0.2] = 0
    expected = answers(kind(5, random_state=0, n_jobs=1).fit(X, y), X + 0.1)
    for n_jobs, form in [(2, np.asarray), (16, np.asfortranarray), (2, sparse.csr_array)]:
        forest = pickle.loads(pickle.dumps(kind(5, random_state=0, n_jobs=n_jobs).fit(form(X), y)))
        assert_array_equal(answers(forest, form(X + 0.1)), expected)


def test_rows_are_drawn_in_proportion_to_their_weights():
    weights = np.array([0, 5, 1e-9, 1, 0, 2, 0])
    forest = RandomForestRegressor(50, max_samples=800, random_state=0).fit(np.eye(7), np.arange(7), weights)
    assert_allclose(np.bincount(np.concatenate(forest.estimators_samples_), minlength=7) / 5000, weights, atol=0.1)


@pytest.mark.parametrize("kind", KINDS)
def test_whole_weights_are_repeated_rows(kind, rng):
    (X, y), w = table(kind, 200), rng.integers(4, size=200)
    options = {"n_estimators": 4, "random_state": 0, "max_samples": 1.0 if kind().bootstrap else None}
    weighted, repeated = kind(**options).fit(X, y, w), kind(**options).fit(X.repeat(w, axis=0), y.repeat(w))
    assert_allclose(answers(weighted, X + 0.1), answers(repeated, X + 0.1), atol=1e-12)


@pytest.mark.parametrize("class_weight", [None, "balanced", "balanced_subsample"])
@pytest.mark.parametrize("kind", [RandomForestClassifier, ExtraTreesClassifier])
def test_rows_of_weight_0_are_absent_even_if_they_are_a_whole_class(kind, class_weight, rng):
    X, y = table(kind)
    kept = (y > 0) & (rng.random(len(y)) < 0.8)
    forest = kind(30, class_weight=class_weight, bootstrap=True, oob_score=True, random_state=0)
    weighted, dropped = clone(forest).fit(X, y, kept), clone(forest).fit(X[kept], y[kept])
    assert_allclose(weighted.predict_proba(X), dropped.predict_proba(X), atol=1e-12)
    assert weighted.oob_score_ == dropped.oob_score_


@pytest.mark.parametrize(("class_weight", "slack"), [("balanced", 0.1), ("balanced_subsample", 1e-12)])
def test_balancing_gives_the_classes_equal_weight(class_weight, slack):
    X, y = table(RandomForestClassifier)
    for tree in RandomForestClassifier(3, class_weight=class_weight, random_state=0).fit(X, y):
        assert_allclose(tree.tree_.value[0, 0], 1 / 3, atol=slack)
        assert tree.tree_.weighted_n_node_samples[0] == pytest.approx(len(y))


def test_labels_of_digits_take_a_dict_of_weights():
    forest = ExtraTreesClassifier(2, class_weight={"1": 3, "2": 1}).fit([[0], [0]], ["1", "2"])
    assert_allclose(forest.predict_proba([[0]]), [[0.75, 0.25]])


def test_rows_that_are_never_out_of_bag_are_left_out_of_the_score():
    X = np.linspace(0, 1, 300)[:, None]
    y = 100 + X[:, 0]
    with pytest.warns(UserWarning, match="do not have OOB scores"):
        forest = RandomForestRegressor(5, oob_score=True, random_state=0).fit(X, y)
    left_out = np.array([~np.isin(np.arange(300), rows) for rows in forest.estimators_samples_])
    scored = left_out.any(axis=0)
    expected = (left_out * [tree.predict(X) for tree in forest]).sum(axis=0)[scored] / left_out.sum(axis=0)[scored]
    assert_allclose(forest.oob_prediction_[scored], expected)
    assert_array_equal(np.isnan(forest.oob_prediction_), ~scored)
    assert forest.oob_score_ == pytest.approx(r2_score(y[scored], expected))
    assert forest.oob_score_ > 0.99


def test_a_scoring_function_gets_the_labels():
    X, y = table(RandomForestClassifier)
    labels = np.array(["low", "middle", "top"])[y]
    forest = RandomForestClassifier(40, oob_score=lambda a, b: f1_score(a, b, labels=["top"], average="macro"))
    predicted = forest.fit(X, labels).oob_decision_function_.argmax(axis=1)
    assert forest.oob_score_ == f1_score(y == 2, predicted == 2)


@pytest.mark.parametrize("kind", [RandomForestClassifier, RandomForestRegressor])
def test_several_outputs_have_scikit_learns_shapes(kind):
    X, y = table(kind)
    y = (np.c_[y, y[::-1]] > 0).astype(int)
    ours, theirs = (make(40, oob_score=True, random_state=0).fit(X, y) for make in (kind, getattr(peer, kind.__name__)))
    name = "oob_decision_function_" if hasattr(ours, "classes_") else "oob_prediction_"
    assert getattr(ours, name).shape == getattr(theirs, name).shape
    assert np.shape(answers(ours, X)) == np.shape(answers(theirs, X))
    assert ours.score(X, y) == pytest.approx(theirs.score(X, y), abs=0.03)


@pytest.mark.parametrize("kind", KINDS)
def test_a_warm_start_ends_where_one_fit_does(kind):
    X, y = table(kind)
    options = {"random_state": 1, "bootstrap": True}
    warm = kind(20, warm_start=True, **options).fit(X, y)
    first = warm[0]
    warm.set_params(n_estimators=40, oob_score=True).fit(X, y)
    whole = kind(40, oob_score=True, **options).fit(X, y)
    assert (warm[0], warm.oob_score_) == (first, whole.oob_score_)
    assert_array_equal(answers(warm, X), answers(whole, X))
    with pytest.warns(UserWarning, match="does not fit new trees"):
        warm.fit(X, y)
    with pytest.raises(ValueError, match="n_estimators=3 must be at least"):
        warm.set_params(n_estimators=3).fit(X, y)
    with pytest.raises(ValueError, match="same rows"):
        warm.set_params(n_estimators=41).fit(X[1:], y[1:])
    assert len(warm) == 40


def test_a_warm_start_refuses_other_classes_and_categories():
    frame = pd.DataFrame({"kind": ["a", "b", "c", "a"]})
    forest = RandomForestClassifier(2, warm_start=True).fit(frame, [0, 1, 1, 0]).set_params(n_estimators=4)
    with pytest.raises(ValueError, match="classes_"):
        forest.fit(frame, [0, 2, 2, 0])
    with pytest.raises(ValueError, match="categories_"):
        forest.fit(frame.replace("a", "z"), [0, 1, 1, 0])


def test_predictions_follow_edits_to_the_list_of_trees():
    X, y = table(RandomForestRegressor)
    forest = RandomForestRegressor(5, random_state=0).fit(X, y)
    del forest.estimators_[1:]
    assert_array_equal(forest.predict(X), forest[0].predict(X))
    forest[0].tree_.children_left[0] = -1
    assert np.ptp(forest.predict(X)) == 0


@pytest.mark.parametrize("container", [pd.DataFrame, pa.table])
def test_categories_and_missing_values_straight_from_a_frame(container, rng):
    kind, size = rng.choice(list("abcdef"), 500), np.where(rng.random(500) < 0.3, np.nan, rng.normal(size=500))
    column = pd.Categorical(kind) if container is pd.DataFrame else pa.array(kind).dictionary_encode()
    X, y = container({"kind": column, "size": size}), np.isin(kind, ["b", "e"]) | np.isnan(size)
    forest = RandomForestClassifier(9, max_depth=2, max_features=None, random_state=0).fit(X, y)
    assert forest.score(X, y) == 1
    assert type(forest[0]) is DecisionTreeClassifier
    assert "{b, e}" in export_text(forest[0], feature_names=["kind", "size"])


@pytest.mark.parametrize("origin", [1.7e9, 1_700_000_000 * 10**9])
@pytest.mark.parametrize("kind", KINDS)
def test_timestamps_are_as_without_their_shift(kind, origin):
    t = np.arange(400)[:, None] if isinstance(origin, int) else np.arange(400)[:, None] / 4
    y = np.arange(400) // 25 % 2
    plain, shifted = (kind(5, random_state=0).fit(t[::2] + shift, y[::2]) for shift in (0, origin))
    assert_array_equal(answers(shifted, t + origin), answers(plain, t))
    assert shifted.score(t + origin, y) > 0.8


@pytest.mark.parametrize("kind", [RandomForestRegressor, ExtraTreesRegressor])
def test_a_monotonic_forest(kind):
    X, y = table(kind)
    forest = kind(10, monotonic_cst=[0, 0, 1, -1, 0], random_state=0).fit(X, y)
    assert (forest.predict(X + np.array([0, 0, 0.3, -0.3, 0])) >= forest.predict(X)).all()


@pytest.mark.parametrize(
    "bad",
    [
        {"n_estimators": 0},
        {"n_estimators": 10**12},
        {"max_samples": 0},
        {"max_samples": -0.5},
        {"max_samples": 1e25},
        {"max_samples": 5, "bootstrap": False},
        {"oob_score": True, "bootstrap": False},
        {"oob_score": "yes"},
        {"bootstrap": "no"},
        {"warm_start": "no"},
        {"class_weight": "even"},
        {"criterion": "poisson"},
        {"categorical_features": "all"},
    ],
    ids=str,
)
def test_a_bad_parameter_is_named_and_changes_nothing(bad):
    X, y = table(RandomForestClassifier)
    forest = RandomForestClassifier(2).fit(X, y).set_params(**bad)
    before = pickle.dumps(forest)
    with pytest.raises((ValueError, TypeError), match=next(iter(bad))):
        forest.fit(X, y)
    assert pickle.dumps(forest) == before


def test_poisson_refuses_negative_targets():
    with pytest.raises(ValueError, match="y is negative at position 1"):
        RandomForestRegressor(criterion="poisson").fit([[0], [1]], [1, -1])


@pytest.mark.parametrize("criterion", ["squared_error", "absolute_error"])
def test_ctrl_c_is_heard(criterion):
    X, y = table(RandomForestRegressor, 200_000, 10)
    assert_prompt_on_one_thread(lambda: RandomForestRegressor(criterion=criterion).fit(X, y))


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
@pytest.mark.parametrize("kind", KINDS)
def test_fitting_needs_the_datas_size_and_40_bytes_a_row_for_each_thread(kind, dtype):
    X, y = table(kind, 400_000, 8)
    X = (X * 20 + 128).clip(0, 255).astype(dtype)
    tracemalloc.start()
    kind(4, max_depth=2, n_jobs=2).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= X.nbytes + y.nbytes + len(X) * 2 * 40


@pytest.mark.parametrize("kind", [RandomForestClassifier, ExtraTreesRegressor])
def test_a_stored_forest_is_at_most_half_of_scikit_learns(kind):
    X, y = table(kind, 2000)
    ours, theirs = (len(pickle.dumps(make(5).fit(X, y))) for make in (kind, getattr(peer, kind.__name__)))
    assert ours <= theirs / 2


def real_table(name, data):
    if name == "letter":
        stored = np.load(data("classification/letter.npz"))
        return stored["X"], stored["y"]
    frame = pd.read_csv(data(name))
    if "adult" in name:
        return pd.get_dummies(frame.iloc[:, :-1]).to_numpy(np.float32), frame.iloc[:, -1].to_numpy()
    return frame.drop(columns="price").select_dtypes("number").to_numpy(np.float32), frame["price"].to_numpy()


@pytest.mark.parametrize("family", ["RandomForest", "ExtraTrees"])
@pytest.mark.parametrize("name", ["classification/adult_train.csv.gz", "letter", "regression/kc_house_data.csv.gz"])
def test_scores_and_leaves_are_scikit_learns_over_20_seeds(name, family, data):
    X, y = real_table(name, data)
    train, test = np.random.default_rng(0).permutation(len(y))[:6000].reshape(2, -1)
    kind = family + ("Regressor" if name.startswith("regression") else "Classifier")

    def measure(make, seed):
        forest = make(3, random_state=seed).fit(X[train], y[train])
        return forest.score(X[test], y[test]), np.mean([tree.get_n_leaves() for tree in forest])

    ours, theirs = (np.array([measure(make, s) for s in range(20)]) for make in (globals()[kind], getattr(peer, kind)))
    assert (abs(ours.mean(axis=0) - theirs.mean(axis=0)) <= 1.2 * theirs.std(axis=0) + [0, 0.5]).all()


def test_the_rules_of_a_whole_forest_point_to_its_trees():
    with pytest.raises(TypeError, match="one of its `estimators_`"):
        export_text(RandomForestClassifier(2).fit([[0], [1]], [0, 1]))
