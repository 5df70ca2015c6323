"""The boosting estimators: against scikit-learn, on the inputs that it gets wrong, and option by option."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn.ensemble
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss, roc_auc_score

from fastml.ensemble import HistGradientBoostingClassifier as Classifier
from fastml.ensemble import HistGradientBoostingRegressor as Regressor

LOSSES = [{"loss": name} for name in ("squared_error", "absolute_error", "poisson", "gamma")]
LOSSES += [{"loss": "quantile", "quantile": 0.8}]


@pytest.fixture(scope="module")
def table():
    """X, with under 255 values in a column, gaps in two, and codes in the fifth; and a positive y."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2400, 6)).round(1)
    X[:, 4] = rng.integers(20, size=len(X))
    y = np.exp((X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + X[:, 3] + X[:, 4] % 3 + 0.3 * rng.normal(size=len(X))) / 3)
    X[:, [2, 4]] = np.where(rng.random((len(X), 2)) < 0.1, np.nan, X[:, [2, 4]])
    return X, y


def both(kind, **options):
    peer = getattr(sklearn.ensemble, kind.__name__)
    return kind(max_iter=6, max_leaf_nodes=12, **options), peer(max_iter=6, max_leaf_nodes=12, **options)


@pytest.mark.parametrize(
    "options",
    [
        *LOSSES,
        {"l2_regularization": 30.0, "learning_rate": 0.7},
        {"max_depth": 2, "min_samples_leaf": 150},
        {"monotonic_cst": [1, 0, -1, 1, 0, 0]},
        {"interaction_cst": [[0, 1], [1, 2]]},
        {"interaction_cst": "pairwise"},
        {"interaction_cst": "no_interactions"},
    ],
    ids=str,
)
@pytest.mark.parametrize("weighted", [False, True])
def test_regression_equals_scikit_learns(options, weighted, table, rng):
    X, y = table
    weights = rng.uniform(0.5, 2, len(y)) if weighted else None
    held_out = {"X_val": X[2000:], "y_val": y[2000:]}
    ours, theirs = (
        model.fit(X[:2000], y[:2000], weights if weights is None else weights[:2000], **held_out)
        for model in both(Regressor, early_stopping=True, **options)
    )
    assert_allclose(list(ours.staged_predict(X)), list(theirs.staged_predict(X)), rtol=1e-6)
    assert_allclose(ours.train_score_, theirs.train_score_, rtol=1e-6)
    assert_allclose(ours.validation_score_, theirs.validation_score_, rtol=1e-6)


@pytest.mark.parametrize("cuts", [[1.5], [1, 1.5, 2]])
@pytest.mark.parametrize("options", [{}, {"class_weight": "balanced"}, {"categorical_features": [4]}], ids=str)
def test_classification_equals_scikit_learns(cuts, options, table):
    X, y = table[0], np.array(list("abcd"))[np.digitize(table[1], cuts)]
    ours, theirs = (model.fit(X[:2000], y[:2000]) for model in both(Classifier, **options))
    # The cuts on either side of a bin that is empty in a node tie, and a new row can fall between them.
    tied = np.abs(ours.predict_proba(X) - theirs.predict_proba(X)).max(axis=1) > 1e-6
    assert not tied[:2000].any()
    assert tied.sum() <= 1
    X = X[~tied]
    assert_array_equal(ours.predict(X), theirs.predict(X))
    assert_array_equal(list(ours.staged_predict(X)), list(theirs.staged_predict(X)))
    for method in ("predict_proba", "decision_function"):
        assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-6)
        assert_array_equal(list(getattr(ours, f"staged_{method}")(X))[-1], getattr(ours, method)(X))


def test_continuous_features_get_scikit_learns_bins(rng):
    X = rng.normal(size=(1501, 3))
    ours, theirs = (model.fit(X[:1001], X[:1001].prod(axis=1)) for model in both(Regressor))
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-6)


class TestWhereThePeerIsWrong:
    @pytest.mark.parametrize("options", LOSSES, ids=str)
    @pytest.mark.parametrize("scale", [1e-4, 1e9, 2.0**-600, 2.0**600])
    def test_the_units_of_y(self, options, scale, table):
        X, y = table
        options = options | {"max_iter": 14, "max_leaf_nodes": 6, "early_stopping": True, "random_state": 0}
        plain, scaled = (Regressor(categorical_features=[4], **options).fit(X, y * s) for s in (1, scale))
        assert scaled.n_iter_ == plain.n_iter_ == 14
        assert_allclose(scaled.predict(X) / scale, plain.predict(X), rtol=1e-5)
        assert_allclose(scaled.feature_importances_, plain.feature_importances_, atol=1e-5)

    @pytest.mark.parametrize("scale", [1e-6, 1e-300, 1e300])
    def test_the_units_of_the_weights(self, scale, table, rng):
        X, y = table[0], table[1] > 1.5
        model = Classifier(max_iter=5, categorical_features=[4])
        assert_array_equal(model.fit(X, y, np.full(len(y), scale)).predict_proba(X), model.fit(X, y).predict_proba(X))
        weights = rng.uniform(0.1, 1, len(y))
        expected = model.fit(X, y, weights).predict_proba(X)
        assert_allclose(model.fit(X, y, weights * scale).predict_proba(X), expected, atol=1e-6)

    @pytest.mark.parametrize("options", [{}, {"early_stopping": True, "class_weight": "balanced"}])
    def test_a_row_of_weight_0_is_absent(self, options, table, rng):
        X, y = table[0] + [1, 1, 0, 0, 0, 0] * rng.normal(size=table[0].shape), np.digitize(table[1], [1, 2])
        kept = rng.random(len(y)) < 0.5
        X[~kept, 4] += 5
        y[~kept] += 1
        options = options | {"max_iter": 5, "random_state": 0, "categorical_features": [4]}
        weighted, dropped = Classifier(**options).fit(X, y, kept * 1.0), Classifier(**options).fit(X[kept], y[kept])
        assert_array_equal(weighted.predict_proba(X), dropped.predict_proba(X))

    def test_rare_classes_do_not_overshoot(self, rng):
        X = rng.normal(size=(5040, 5))
        y = np.concatenate([np.zeros(5000, int), 1 + np.arange(40) % 5])
        model = Classifier(max_iter=40).fit(X, y)
        assert model.loss_curve_[1:].max() < model.loss_curve_[0] < 0.06
        assert_allclose(model.loss_curve_[-1], log_loss(y, model.predict_proba(X)), rtol=1e-6)

    def test_a_rare_large_count_does_not_overshoot(self, rng):
        X, y = rng.normal(size=(20_000, 2)), np.zeros(20_000)
        y[X[:, 0].argsort()[:30]] = 1000
        losses = Regressor("poisson", max_iter=10, early_stopping=False).fit(X, y).loss_curve_
        assert (np.diff(losses) < 0).all()

    def test_amounts_among_zeros(self):
        amounts = np.concatenate([np.arange(1.0, 301), np.zeros(100_000)])[:, None]
        model = Classifier(max_iter=20, early_stopping=False).fit(amounts, amounts[:, 0] > 150)
        assert np.count_nonzero(model.predict(amounts) != (amounts[:, 0] > 150)) <= 1

    def test_a_column_of_gaps_and_a_class_of_one_row(self, rng):
        X = np.column_stack([np.full(12_000, np.nan), rng.normal(size=12_000)])
        y = np.where(X[:, 1] > 0, "1", "2")
        y[0] = "3"
        model = Classifier(max_iter=5, class_weight={"1": 1, "2": 2, "3": 1}).fit(X, y)
        assert model.do_early_stopping_
        assert model.classes_.tolist() == ["1", "2", "3"]
        assert model.score(X, y) > 0.99
        assert model.feature_importances_.tolist() == [0, 1]

    @pytest.mark.parametrize("form", [np.column_stack, lambda columns: pd.DataFrame({"t": columns[0], "x": 0.5})])
    def test_nanosecond_times(self, form, rng):
        steps, y = rng.integers(400, size=1000), rng.normal(size=1000)
        models = []
        for origin in (0, 1_700_000_000_000_000_000):
            X = form([origin + steps, np.ones(1000, int)])
            models.append(Regressor(max_iter=3).fit(X[:900], y[:900], X_val=X[900:], y_val=y[900:]))
            errors = (models[-1].predict(X) - y) ** 2 / 2
            assert_allclose(models[-1].validation_loss_curve_[-1], errors[900:].mean())
        assert_array_equal(models[0].loss_curve_, models[1].loss_curve_)

    @pytest.mark.parametrize("options", LOSSES, ids=str)
    def test_every_loss_keeps_to_monotonic_constraints(self, options, table):
        X, y = table
        model = Regressor(max_iter=10, monotonic_cst=[1, 0, 0, -1, 0, 0], **options).fit(X, y)
        for column, slope in ((0, 1), (3, -1)):
            grid = X[:100].repeat(30, axis=0)
            grid[:, column] = np.tile(np.linspace(-3, 3, 30), 100)
            assert (slope * np.diff(model.predict(grid).reshape(100, 30)) >= 0).all()


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_text_is_categorical_and_numbers_are_not(library):
    columns = {"text": [None, "a", "b"] * 30, "number": [None, 1.5, 2.5] * 30}
    forms = {"pandas": lambda columns: pd.DataFrame(columns, dtype=object), "polars": pl.DataFrame, "pyarrow": pa.table}
    frame, y = forms[library](columns), [0, 1, 2] * 30
    model = Classifier(max_iter=2).fit(frame, y)
    assert model.is_categorical_.tolist() == [True, False]
    assert model.predict(frame).tolist() == y


def test_any_number_of_categories(rng):
    codes, effects = rng.integers(1500, size=45_000), rng.normal(size=1500)
    frame = pd.DataFrame({"shop": [f"s{code}" for code in codes], "noise": rng.normal(size=len(codes))})
    model = Regressor(max_iter=30, learning_rate=0.3, random_state=0).fit(frame, effects[codes])
    assert model.is_categorical_.tolist() == [True, False]
    assert model.score(frame, effects[codes]) > 0.98
    by_noise = Regressor(max_iter=10, random_state=0).fit(frame, frame["noise"] / 4 + rng.normal(size=len(codes)))
    assert by_noise.feature_importances_[0] < 0.01
    unseen, missing = pickle.loads(pickle.dumps(model)).predict(pd.DataFrame({"shop": ["new", None], "noise": 0.0}))
    assert unseen == missing


@pytest.mark.parametrize("options", [{}, {"max_features": 0.5, "early_stopping": True}, {"loss": "absolute_error"}])
def test_a_warm_start_equals_one_fit(options, table):
    X, y = table
    whole = Regressor(max_iter=8, random_state=0, **options).fit(X, y)
    model = Regressor(max_iter=3, random_state=0, warm_start=True, **options).fit(X, y)
    model = pickle.loads(pickle.dumps(model)).set_params(max_iter=8).fit(X, y)
    assert_array_equal(model.predict(X), whole.predict(X))
    for name in ("loss_curve_", "validation_score_", "feature_importances_"):
        assert_allclose(getattr(model, name), getattr(whole, name), rtol=1e-12)
    with pytest.raises(ValueError, match="max_iter=5 must be larger"):
        model.set_params(max_iter=5).fit(X, y)
    assert model.n_iter_ == 8


@pytest.mark.parametrize("scoring", ["loss", "roc_auc", None, lambda model, X, y: model.score(X + 0, y)])
def test_early_stopping(scoring, table, rng):
    X, y = table[0], table[1] * rng.lognormal(size=2400) > 1.5
    model = Classifier(scoring=scoring, n_iter_no_change=3, learning_rate=0.4)
    model.fit(X[:1500], y[:1500], X_val=X[1500:], y_val=y[1500:])
    scores = model.validation_score_
    assert len(scores) == len(model.train_score_) == model.n_iter_ + 1 < 50
    stalls = [max(scores[i + 1 : i + 4]) <= scores[i] + 1e-7 for i in range(len(scores) - 3)]
    assert stalls.index(True) == len(stalls) - 1
    p = model.predict_proba(X[1500:])[:, 1]
    expected = {"loss": -log_loss(y[1500:], p), "roc_auc": roc_auc_score(y[1500:], p)}
    assert_allclose(scores[-1], expected.get(scoring, model.score(X[1500:], y[1500:])))


@pytest.mark.parametrize("scoring", ["loss", "neg_mean_squared_error"])
def test_a_large_effect_does_not_stop_the_search_for_a_small_one(scoring, rng):
    X = np.column_stack([rng.integers(2, size=2000), rng.random(2000)])
    y = 1e4 * X[:, 0] + np.sin(6 * X[:, 1])
    model = Regressor(learning_rate=0.3, n_iter_no_change=3, max_iter=45, early_stopping=True, random_state=0)
    assert np.abs(model.set_params(scoring=scoring).fit(X, y).predict(X) - y).mean() < 0.03


def test_outliers_do_not_stop_the_absolute_loss(table):
    X, y = table[0], table[1].copy()
    y[::100] = 1e9
    model = Regressor("absolute_error", max_iter=30).fit(X[:2000], y[:2000], X_val=X[2000:], y_val=y[2000:])
    assert model.n_iter_ == 30


def test_a_larger_tol_stops_sooner_in_any_units(table):
    X, y = table
    model = Regressor(early_stopping=True, n_iter_no_change=3, max_leaf_nodes=8, random_state=0)
    rounds = [[model.set_params(tol=tol).fit(X, y * unit).n_iter_ for unit in (1e-6, 1, 1e6)] for tol in (0.2, 0.05)]
    assert min(rounds[0]) == max(rounds[0]) < min(rounds[1]) == max(rounds[1]) < 100


@pytest.mark.parametrize("categories", [None, [4]])
def test_one_huge_weight_leaves_the_other_rows_their_say(categories, table):
    X, y = table
    weights = np.r_[1e10, np.ones(len(y) - 1)]
    model = Regressor(max_iter=40, categorical_features=categories)
    assert model.fit(X, y, weights).score(X, y) > model.fit(X, y).score(X, y) - 0.05


@pytest.mark.any_isa
def test_held_out_weights_need_their_rows(table):
    with pytest.raises(ValueError, match="sample_weight_val is provided, but X_val"):
        Regressor().fit(*table, sample_weight_val=np.ones(5))


def test_the_rows_held_out(table):
    X, y = table[0], np.arange(2400) < 240
    model = Classifier(max_iter=1, early_stopping=True, validation_fraction=0.25).fit(X, y)
    assert model.trees_[0].n_node_samples[0] == 1800
    assert_allclose(model.baseline_, np.log(1 / 9))
    assert model.set_params(validation_fraction=100).fit(X, y).trees_[0].n_node_samples[0] == 2300
    assert model.set_params(validation_fraction=None).fit(X, y).validation_score_.size == 0


def test_each_split_draws_its_features(table):
    X, y = table
    roots = [tree.feature[0] for tree in Regressor(max_depth=1, max_features=0.1, random_state=0).fit(X, y).trees_]
    assert np.bincount(roots, minlength=6).min() >= 6


def test_importances_are_the_falls_in_the_loss(table):
    X, y = table
    model = Regressor(max_iter=1, learning_rate=1).fit(X, y)
    tree, falls = model.trees_[0], np.zeros(6)
    errors = [rows.sum() * y[rows].var() for rows in tree.decision_path(X).toarray().T > 0]
    for node in np.flatnonzero(tree.children_left > 0):
        falls[tree.feature[node]] += errors[node] - errors[tree.children_left[node]] - errors[tree.children_right[node]]
    assert_allclose(model.feature_importances_, falls / falls.sum(), atol=1e-6)
    assert_allclose(tree.impurity[0] * len(y), falls.sum(), rtol=1e-6)


def test_nothing_to_learn():
    assert Regressor().fit([[1.0]], [3.5]).predict([[0]]) == 3.5
    assert Regressor().fit(np.ones((50, 2)), np.arange(50)).predict([[0, 5]]) == 24.5
    assert_array_equal(Regressor().fit(np.eye(50).cumsum(axis=0), np.full(50, 0.1)).predict(np.eye(50)), 0.1)
    model = Classifier().fit(np.eye(50), ["a"] * 50)
    assert (model.predict(np.eye(50)[:1]).tolist(), model.predict_proba(np.eye(50)[:1]).tolist()) == (["a"], [[1]])


def test_the_bar_shows_the_loss(table, capsys):
    model = Regressor(max_iter=2, verbose=True).fit(*table)
    assert f"loss {model.loss_curve_[-1]:.5g}" in capsys.readouterr().err


@pytest.mark.any_isa
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "huber"}, "loss must be one of"),
        ({"loss": "quantile"}, "quantile must be a real"),
        ({"loss": "quantile", "quantile": 1.0}, "between 0 and 1"),
        ({"loss": "poisson"}, "non-negative y.*position 0"),
        ({"loss": "gamma"}, "strictly positive y.*position 0"),
        ({"learning_rate": 0}, "learning_rate"),
        ({"learning_rate": 1e9, "min_samples_leaf": 1}, "diverged"),
        ({"max_bins": 256}, "max_bins"),
        ({"max_features": 1}, "max_features"),
        ({"max_leaf_nodes": 1}, "max_leaf_nodes"),
        ({"monotonic_cst": [1]}, "has shape"),
        ({"monotonic_cst": [2, 0]}, "-1, 0 or 1"),
        ({"monotonic_cst": {"a": 1}}, "no feature names"),
        ({"monotonic_cst": [1, 0], "categorical_features": [0]}, "Categorical features cannot"),
        ({"interaction_cst": [0, 1]}, "sequence of sets"),
        ({"interaction_cst": [[0, 2]]}, "positions from 0 to 1"),
        ({"early_stopping": True, "validation_fraction": 20}, "must leave some"),
        ({"validation_fraction": 1.5}, "validation_fraction"),
    ],
    ids=str,
)
def test_refusals(options, message):
    model = Regressor(**options)
    with pytest.raises((TypeError, ValueError), match=message):
        model.fit(np.arange(40).reshape(20, 2), np.arange(20) - 1)
    assert vars(model) == vars(Regressor(**options))


@pytest.mark.any_isa
def test_refusals_of_data():
    X, y = np.arange(60.0).reshape(30, 2), np.arange(30) % 3
    for arguments, message in [
        ({"X_val": X}, "y_val was not provided"),
        ({"X_val": X, "y_val": y + 1}, "y_val holds 3 at position 2"),
        ({"X_val": X[:, :1], "y_val": y}, "1 features"),
        ({"X_val": X + np.inf, "y_val": y}, "X_val contains infinity at row 0"),
    ]:
        with pytest.raises(ValueError, match=message):
            Classifier().fit(X, y, **arguments)
    with pytest.raises(ValueError, match="multiclass"):
        Classifier(monotonic_cst=[1, 0]).fit(X, y)
    with pytest.raises(ValueError, match="must keep classes"):
        Classifier(warm_start=True, max_iter=1).fit(X, y).fit(X, y + 1)


def test_the_census_table(data):
    train, test = (
        pd.read_csv(data(f"classification/adult_{part}.csv.gz"), na_values="?") for part in ("train", "test")
    )
    model = Classifier(random_state=0).fit(train.drop(columns="income"), train["income"])
    assert roc_auc_score(test["income"], model.predict_proba(test.drop(columns="income"))[:, 1]) > 0.926
