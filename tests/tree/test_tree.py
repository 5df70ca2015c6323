"""The trees as users meet them."""

import pickle
import signal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from latency import assert_prompt_on_one_thread
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import tree as peer
from sklearn.datasets import load_iris
from sklearn.ensemble import AdaBoostClassifier, BaggingClassifier

from fastml.tree import DecisionTreeClassifier, DecisionTreeRegressor, export_text

ESTIMATORS = [DecisionTreeClassifier(), DecisionTreeRegressor()]
IRIS = load_iris(return_X_y=True)
PETS = {"kind": ["cat", "dog", "eel", "fox", None, "cat"], "age": [1, 1, 1, 1, 1, 1]}


@pytest.mark.parametrize("ensemble", [AdaBoostClassifier, BaggingClassifier])
def test_scikit_learns_ensembles(ensemble):
    assert ensemble(DecisionTreeClassifier(max_depth=2), random_state=0).fit(*IRIS).score(*IRIS) > 0.95


def held_out(name, data):
    if name == "adult":
        both = pd.concat([pd.read_csv(data(f"classification/adult_{part}.csv.gz")) for part in ("train", "test")])
        return pd.get_dummies(both.iloc[:, :-1]).to_numpy(float), both.iloc[:, -1].to_numpy(), 32_561
    if name == "mnist":
        stored = np.load(data("mnist/mnist.npz"))
        return stored["X_test"], stored["y_test"], 5000
    stored = np.load(data(f"classification/{name}.npz"))
    order = np.random.default_rng(0).permutation(len(stored["y"]))
    return stored["X"][order], stored["y"][order], len(order) * 2 // 3


@pytest.mark.parametrize("name", ["letter", "spambase", "adult", "mnist"])
def test_held_out_accuracy_is_scikit_learns(name, data):
    X, y, cut = held_out(name, data)
    ours, theirs = (
        kind(random_state=0).fit(X[:cut], y[:cut]).score(X[cut:], y[cut:])
        for kind in (DecisionTreeClassifier, peer.DecisionTreeClassifier)
    )
    assert ours == pytest.approx(theirs, abs=2 * np.sqrt(theirs * (1 - theirs) / (len(y) - cut)))


def test_native_categories_match_the_published_error_on_adult(data):
    train, test = (
        pd.read_csv(data(f"classification/adult_{part}.csv.gz"), na_values="?") for part in ("train", "test")
    )
    model = DecisionTreeClassifier(categorical_features="from_dtype", ccp_alpha=2e-4, random_state=0)
    assert model.fit(train.iloc[:, :-1], train.iloc[:, -1]).score(test.iloc[:, :-1], test.iloc[:, -1]) > 1 - 0.1554


@pytest.mark.parametrize(
    ("X", "choice"),
    [
        (pd.DataFrame(PETS), "from_dtype"),
        (pd.DataFrame(PETS).astype({"kind": "category", "age": "Int64"}), "from_dtype"),
        (pd.DataFrame(PETS).astype({"kind": "string"}), ["kind"]),
        (pl.DataFrame(PETS), [True, False]),
        (pl.DataFrame(PETS).cast({"kind": pl.Categorical}), "from_dtype"),
        (list(zip(*PETS.values(), strict=True)), [0]),
    ],
)
def test_categories_in_any_container(X, choice):
    y = [0, 1, 0, 1, 1, 0]
    model = pickle.loads(pickle.dumps(DecisionTreeClassifier(categorical_features=choice).fit(X, y)))
    assert_array_equal(model.predict(X), y)
    assert (model.categories_[0].tolist(), model.categories_[1]) == (["cat", "dog", "eel", "fox"], None)
    assert model.predict([["unseen", 1], ["eel", 1]]).tolist() == [1, 0]
    rules = export_text(model, feature_names=list(PETS))
    assert "|--- kind in {cat, eel}\n|   |--- class: 0\n" in rules
    assert "|--- kind not in {cat, eel}\n|   |--- class: 1\n" in rules


def test_missing_values():
    model = DecisionTreeClassifier().fit([[1], [2], [np.nan]], [0, 0, 1])
    assert model.predict([[1e300], [np.nan]]).tolist() == [0, 1]
    assert "feature_0 is missing\n|   |--- class: 1" in export_text(model)
    for y in ([0, 0, 1], [1, 0, 0]):  # with none in training, they follow the larger side
        assert DecisionTreeClassifier().fit([[1], [2], [3]], y).predict([[np.nan]]) == 0


@pytest.mark.parametrize("class_weight", ["balanced", [{"a": 3, "b": 1}, {"x": 1, "y": 0.5, "z": 2}]])
def test_several_outputs_with_class_weights(class_weight, rng):
    X = rng.normal(size=(300, 3)).astype(np.float32)
    y = np.c_[rng.choice(["a", "b"], 300, p=[0.2, 0.8]), rng.choice(["x", "y", "z"], 300)]
    ours, theirs = (
        kind(max_depth=2, class_weight=class_weight).fit(X, y)
        for kind in (DecisionTreeClassifier, peer.DecisionTreeClassifier)
    )
    assert_array_equal(ours.predict(X), theirs.predict(X))
    assert_allclose(np.exp(np.hstack(ours.predict_log_proba(X))), np.hstack(theirs.predict_proba(X)), atol=1e-12)


@pytest.mark.parametrize("options", [{}, {"max_depth": 1}, {"spacing": 1, "decimals": 4, "show_weights": True}])
@pytest.mark.parametrize("kind", [DecisionTreeClassifier, DecisionTreeRegressor])
def test_export_text_has_scikit_learns_format(kind, options, rng):
    X, y = rng.normal(size=(200, 1)).astype(np.float32), rng.integers(3, size=200)
    w = rng.uniform(1, 2, 200)
    ours, theirs = (make(max_depth=4).fit(X, y, w) for make in (kind, getattr(peer, kind.__name__)))
    assert export_text(ours, **options) == peer.export_text(theirs, **options)


def test_nothing_recurses_on_depth():
    X, y = np.arange(1500)[:, None], np.arange(1500) % 2
    model = pickle.loads(pickle.dumps(DecisionTreeClassifier(ccp_alpha=1e-9).fit(X, y)))
    assert (model.get_depth(), model.score(X, y)) == (1499, 1)
    assert export_text(model, max_depth=None).count("class") == 1500
    assert model.decision_path(X).sum(axis=1).max() == 1500


@pytest.mark.parametrize(
    "bad",
    [
        {"criterion": "poisson"},
        {"splitter": "worst"},
        {"monotonic_cst": [1, 0, 0, 0]},  # of three classes
        {"monotonic_cst": [2, 0, 0, 0]},
        {"monotonic_cst": [0]},
        {"max_depth": 0},
        {"max_depth": 2.5},
        {"min_samples_split": 1},
        {"min_samples_leaf": 1.5},
        {"min_weight_fraction_leaf": 0.6},
        {"max_features": "auto"},
        {"max_leaf_nodes": 1},
        {"min_impurity_decrease": np.nan},
        {"ccp_alpha": -1},
        {"random_state": -1},
        {"class_weight": {0: 0, 1: 0, 2: 0}},
        {"class_weight": [{}, {}]},
        {"categorical_features": [4]},
        {"categorical_features": ["petal"]},
        {"categorical_features": [True]},
        {"categorical_features": "all"},
    ],
    ids=str,
)
def test_a_bad_parameter_is_named_and_changes_nothing(bad):
    model = DecisionTreeClassifier().fit(*IRIS).set_params(**bad)
    before = pickle.dumps(model)
    with pytest.raises((ValueError, TypeError), match=next(iter(bad))):
        model.fit(*IRIS)
    assert pickle.dumps(model) == before


def test_bad_values_are_located():
    model = DecisionTreeRegressor().fit([[0, 1], [1, 0]], [0, 1])
    for call in (model.predict, lambda X: model.fit(X, [0, 1])):
        with pytest.raises(ValueError, match="infinity at row 1, column 0"):
            call([[np.nan, 1], [-np.inf, 0]])
    with pytest.raises(ValueError, match="Column 1 of X, which is not in categorical_features"):
        DecisionTreeRegressor(categorical_features=[0]).fit([["a", "b"]], [0])


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("children_left", lambda a: np.r_[0, a[1:]]),
        ("children_right", lambda a: np.r_[10**9, a[1:]]),
        ("children_right", lambda a: np.r_[-1, a[1:]]),
        ("feature", lambda a: a + 4),
        ("feature", lambda a: -a - 1),
        ("threshold", lambda a: a * np.nan),
        ("nodes", lambda a: a[:0]),
        ("nodes", lambda a: a["threshold"].copy()),
        ("threshold_remainder", lambda a: a[:1]),
        ("category_start", lambda a: a.astype(np.int8)),
        ("value", lambda a: a[:1]),
    ],
)
def test_a_damaged_tree_gives_an_error(name, edit):
    model = DecisionTreeClassifier().fit(*IRIS)
    setattr(model.tree_, name, edit(getattr(model.tree_, name)))
    for call in (model.predict, model.decision_path, lambda X: export_text(model)):
        with pytest.raises(ValueError, match="damaged"):
            call(IRIS[0])


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("children_left", lambda a: a[:0]),
        ("children_left", lambda a: a.astype(np.int64) + 2**32),
        ("feature", lambda a: a + 0.5),
        ("threshold", lambda a: None),
        ("missing_go_to_left", lambda a: a[:1]),
    ],
)
def test_an_array_that_does_not_fit_the_nodes_is_refused(name, edit):
    model = DecisionTreeClassifier().fit(*IRIS)
    with pytest.raises(ValueError, match="damaged"):
        setattr(model.tree_, name, edit(getattr(model.tree_, name)))
    assert model.score(*IRIS) == 1


def test_pruning_by_hand_takes_effect():
    model = DecisionTreeClassifier().fit(*IRIS)
    model.tree_.children_left[model.tree_.children_right[0]] = -1
    assert (len(set(model.apply(IRIS[0]))), export_text(model).count("class")) == (2, 2)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an interval timer")
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_ctrl_c(n_jobs):
    model = DecisionTreeClassifier(n_jobs=n_jobs)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.15)
        with pytest.raises(KeyboardInterrupt):
            model.fit(np.arange(400_000).reshape(-1, 2), np.arange(200_000) % 2)  # as deep as it is long
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert not hasattr(model, "tree_")


def test_text_is_not_taken_for_unseen_numeric_categories():
    model = DecisionTreeRegressor(categorical_features=[0]).fit([[1], [2], [3]], [1, 5, 9])
    with pytest.raises(TypeError, match="holds '1', but its categories were like 1"):
        model.predict([["1"], ["2"]])


@pytest.mark.parametrize("n_outputs", [1, 2])
def test_balanced_counts_the_rows_that_are_present(rng, n_outputs):
    X, y = rng.normal(size=(300, 3)).astype(np.float32), rng.choice(3, (300, n_outputs), p=[0.6, 0.3, 0.1])
    weights = rng.uniform(0.5, 2, 300) * (1 + y[:, 0]) * (rng.random(300) < 0.8)
    kept = weights > 0
    ours = DecisionTreeClassifier(max_depth=2, class_weight="balanced").fit(X, y, weights)
    theirs = peer.DecisionTreeClassifier(max_depth=2, class_weight="balanced").fit(X[kept], y[kept], weights[kept])
    assert_allclose(ours.tree_.weighted_n_node_samples, theirs.tree_.weighted_n_node_samples)
    assert_allclose(ours.tree_.value, theirs.tree_.value, atol=1e-12)


@pytest.mark.any_isa
@pytest.mark.parametrize("categorical", [None, [0]])
def test_ctrl_c_is_heard_among_many_classes(rng, categorical):
    X, y = rng.integers(0, 2000 if categorical else 10**9, (300_000, 1)), rng.integers(0, 3000, 300_000)
    model = DecisionTreeClassifier(criterion="entropy", categorical_features=categorical)
    assert_prompt_on_one_thread(lambda: model.fit(X, y))
