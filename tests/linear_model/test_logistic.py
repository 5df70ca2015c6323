"""LogisticRegression reaches the optimum, by conditions that are checked here without the solver's help."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastml
from fastml._core.estimator import ConvergenceWarning
from fastml._core.optimise import newton
from fastml.linear_model import LogisticRegression, LogisticRegressionCV

pytestmark = pytest.mark.filterwarnings("error")


def sample(rng, n=300, d=4, k=2):
    X = rng.normal(size=(n, d))
    return X, (X @ rng.normal(size=(d, k)) + rng.gumbel(size=(n, k))).argmax(axis=1)


def stored(X, sparse):
    return pytest.importorskip("scipy.sparse").csr_array(X) if sparse else X


def worst_violation(model, X, y, l2, l1=0.0, weights=None, scaling=None):
    """The largest entry of the least subgradient, in standard deviations of its own sum, which ignores units."""
    weights = np.ones(len(X)) if weights is None else weights
    centre = X.mean(axis=0) * (model.fit_intercept and scaling is None)
    Z, coef = X - centre, model.coef_.astype(float)
    scores = Z @ coef.T + (model.intercept_ + coef @ centre)
    if len(coef) == 1:
        scores = np.column_stack([0 * scores, scores])
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    errors = (odds / odds.sum(axis=1, keepdims=True) - (np.asarray(y)[:, None] == model.classes_))[:, -len(coef) :]
    penalised = np.ones(X.shape[1])
    if model.fit_intercept:
        Z = np.column_stack([Z, np.full(len(Z), scaling or 1)])
        coef = np.column_stack([coef, model.intercept_ / (scaling or 1)])
        penalised = np.append(penalised, scaling is not None)
    gradient = (errors.T * weights) @ Z + l2 * penalised * coef
    bound = l1 * penalised
    least = np.where(coef != 0, gradient + bound * np.sign(coef), np.maximum(np.abs(gradient) - bound, 0))
    return (np.abs(least) / np.sqrt(weights @ Z**2 + l2 + 1e-300)).max()


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize(("alpha", "l1_ratio"), [(0, 0), (3, 0), (8, 1), (8, 0.5)])
@pytest.mark.parametrize("k", [2, 4])
def test_optimum_with_weights_on_mixed_scales(rng, k, alpha, l1_ratio, fit_intercept, sparse):
    X, y = sample(rng, k=k)
    X, weights = X * [1e6, 1, 0.01, 30] + [0, 5, 0, 0], rng.integers(4, size=len(X)) / 2
    model = LogisticRegression(alpha=alpha, l1_ratio=l1_ratio, fit_intercept=fit_intercept)
    model.fit(stored(X, sparse), y, weights)
    assert worst_violation(model, X, y, alpha * (1 - l1_ratio), alpha * l1_ratio, weights) < 1e-3
    assert model.coef_.shape == (1 if k == 2 else k, 4)
    assert fit_intercept or not model.intercept_.any()
    assert l1_ratio == 0 or not model.coef_[:, 2].any()


@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("k", [2, 4])
@pytest.mark.parametrize("kind", ["plain", "repeated rows", "a constant", "a timestamp"])
def test_wide_data_leaves_one_step_after_its_row_space(rng, k, kind, fit_intercept, monkeypatch):
    X, y, weights = 30 * rng.normal(size=(40, 150)), np.arange(40) % k, rng.integers(4, size=40) / 2
    if kind == "repeated rows":
        X[25:] = X[:15]
    elif kind != "plain":
        X[:, 0] = 1.7e9 + 1e7 * rng.random(40) if kind == "a timestamp" else 7
    found, minimise = [], newton.minimise
    monkeypatch.setattr(newton, "minimise", lambda *a, **options: found.append(minimise(*a, **options)) or found[-1])
    model = LogisticRegression(fit_intercept=fit_intercept).fit(X, y, weights)
    assert worst_violation(model, X, y, 1, weights=weights) < 1e-5
    assert model.n_iter_ == sum(each.n_iter for each in found)
    assert len(found) == 1 if kind == "a timestamp" else found[1].n_iter == 1


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("scaling", [0.2, 1, 7])
def test_liblinear_penalises_the_intercept(rng, scaling, l1_ratio):
    X, y = sample(rng)
    model = LogisticRegression(C=0.2, l1_ratio=l1_ratio, solver="liblinear", intercept_scaling=scaling).fit(X + 2, y)
    assert worst_violation(model, X + 2, y, 5 * (1 - l1_ratio), 5 * l1_ratio, scaling=scaling) < 1e-3


def real_table(data, name):
    if name == "spambase":
        table = np.load(data("classification/spambase.npz"))
        return table["X"].astype(float), table["y"]
    pd = pytest.importorskip("pandas")
    if name == "adult":
        frame = pd.read_csv(data("classification/adult_train.csv.gz"), nrows=8000)
        y = frame.pop("income").to_numpy()
    else:
        frame = pd.read_csv(data("classification/flights.csv.gz"), nrows=20_000).dropna()
        y = frame.pop("arr_delay").to_numpy() > 15
        frame = frame.select_dtypes("number")
    return pd.get_dummies(frame).to_numpy(float), y


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("name", ["adult", "spambase", "flights"])
def test_optimum_on_unscaled_tables(data, name, l1_ratio):
    X, y = real_table(data, name)
    assert worst_violation(LogisticRegression(l1_ratio=l1_ratio).fit(X, y), X, y, 1 - l1_ratio, l1_ratio) < 1e-2


@pytest.mark.parametrize("sparse", [False, True])
def test_useful_feature_beside_unix_times(rng, sparse):
    useful, times = rng.normal(size=1000), 1.6e9 + rng.uniform(0, 3e8, 1000)
    X, y = np.column_stack([useful, times]), useful + 0.2 * rng.logistic(size=1000) > 0
    model = LogisticRegression().fit(stored(X, sparse), y)
    assert model.score(X, y) > 0.87
    assert worst_violation(model, X, y, 1) < 1e-3


@pytest.mark.parametrize("alpha", [0, 1e-9])
def test_difference_of_two_timestamps_is_found(rng, alpha):
    start, duration = 1.6e9 + rng.uniform(0, 3e8, 2000), rng.normal(size=2000)
    y = duration + rng.logistic(size=2000) > 0
    plain, raw = np.column_stack([start, duration]), np.column_stack([start, start + duration])
    expected = LogisticRegression(alpha=0).fit(plain, y).predict_proba(plain)
    assert_allclose(LogisticRegression(alpha=alpha).fit(raw, y).predict_proba(raw), expected, atol=1e-4)


@pytest.mark.parametrize("alpha", [0, 1])
def test_long_integers_keep_their_last_digits(rng, alpha):
    X = rng.integers(50, size=(200, 2))
    y = X[:, 0] + 10 * rng.logistic(size=200) > 25
    far = pickle.loads(pickle.dumps(LogisticRegression(alpha=alpha).fit(X + 2**62, y)))
    expected = LogisticRegression(alpha=alpha).fit(X, y).predict_proba(X)
    assert_allclose(far.predict_proba(X + 2**62), expected, atol=1e-6)


@pytest.mark.parametrize("sparse", [False, True])
def test_column_that_varies_only_by_rounding_gets_zero(rng, sparse):
    X, y = sample(rng)
    noisy = np.column_stack([X, 1e20 * (1 + 2.0**-52 * y)])
    model = LogisticRegression().fit(stored(noisy, sparse), y)
    assert model.coef_[0, -1] == 0
    assert_allclose(model.coef_[:, :-1], LogisticRegression().fit(X, y).coef_, atol=1e-5)


def test_spellings_of_the_penalty_agree(rng):
    X, y = sample(rng)
    for first, second in [
        ({"C": 0.25}, {"alpha": 4}),
        ({"penalty": None, "C": 3}, {"C": np.inf}),
        ({"penalty": "l2", "l1_ratio": 0.5}, {"l1_ratio": None}),
        ({"penalty": "l1"}, {"l1_ratio": 1}),
        ({"penalty": "elasticnet", "l1_ratio": 0.3}, {"l1_ratio": 0.3, "solver": "saga"}),
    ]:
        assert_array_equal(LogisticRegression(**first).fit(X, y).coef_, LogisticRegression(**second).fit(X, y).coef_)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"C": 0}, "C must be positive"),
        ({"alpha": np.inf}, "must be finite"),
        ({"alpha": 2, "C": 2}, "not both"),
        ({"l1_ratio": 1.5}, "between 0 and 1"),
        ({"penalty": "l3"}, "penalty must be one of"),
        ({"solver": "liblinear"}, "multiclass"),
        ({"class_weight": {0: 0, 1: 0, 2: 0}}, "weight of 0"),
    ],
)
def test_bad_options_leave_the_model_as_it_was(rng, options, message):
    X, y = sample(rng, k=3)
    model = LogisticRegression().fit(X, y)
    before = model.predict_proba(X)
    with pytest.raises(ValueError, match=message):
        model.set_params(**options).fit(X, y)
    assert_array_equal(model.predict_proba(X), before)


@pytest.mark.parametrize("options", [{}, {"alpha": 0}, {"l1_ratio": 1}])
def test_bad_data_is_named(rng, options):
    X, y = sample(rng)
    with pytest.raises(ValueError, match="only one class: 1"):
        LogisticRegression(**options).fit(X, y, y)
    with pytest.raises(ValueError, match="continuous"):
        LogisticRegression(**options).fit(X, y + 0.5)
    X[17, 2] = np.nan
    with pytest.raises(ValueError, match=r"NaN .* row 17, column 2"):
        LogisticRegression(**options).fit(X, y, np.arange(len(y)) != 3)


def test_weights_are_counts_and_a_class_of_weight_zero_is_absent(rng):
    X, y = sample(rng, k=4)
    counts = rng.integers(3, size=len(y)) * (y != 1)
    model = LogisticRegression(class_weight="balanced", tol=1e-7)
    weighted = model.fit(X, y, counts).predict_proba(X)
    assert model.classes_.tolist() == [0, 2, 3]
    assert_allclose(weighted, model.fit(X.repeat(counts, axis=0), y.repeat(counts)).predict_proba(X), atol=1e-7)


def test_class_weights_multiply_sample_weights(rng):
    X, y = sample(rng, k=3)
    weights = rng.random(len(y))
    model = LogisticRegression(class_weight={0: 5, 2: 0.5}).fit(X, y, weights)
    assert worst_violation(model, X, y, 1, weights=weights * np.array([5, 1, 0.5])[y]) < 1e-3


@pytest.mark.parametrize(
    "labels", [["b", "a"], [True, False], [7.0, -2.0], np.array(["y", "x"], object), [2**63 - 1, 0]]
)
def test_two_labels_of_any_kind_are_sorted(rng, labels):
    X, y = sample(rng)
    for codes in (y, 1 - y):
        model = LogisticRegression().fit(X, np.asarray(labels)[codes])
        assert model.classes_.tolist() == sorted(labels)
        assert_array_equal(model.predict(X), np.asarray(labels)[LogisticRegression().fit(X, codes).predict(X)])


def test_probabilities_keep_their_tails():
    model = LogisticRegression()
    model.classes_, model.coef_, model.intercept_ = np.arange(2), np.ones((1, 1)), np.zeros(1)
    assert_allclose(model.predict_proba([[50], [-2000]]), [[np.exp(-50), 1], [1, 0]], rtol=1e-14)
    assert_allclose(model.predict_log_proba([[50], [-2000]]), [[-50, -np.exp(-50)], [0, -2000]], rtol=1e-14)
    assert model.predict([[0]]) == 0
    model.classes_, model.coef_, model.intercept_ = np.arange(3), np.array([[1.0], [1], [0]]), np.log([1, 3, 1])
    assert_allclose(model.predict_proba([[2000]]), [[0.25, 0.75, 0]])
    assert_allclose(model.predict_log_proba([[2000]]), [np.log([0.25, 0.75, 0.25]) - [0, 0, 2000]])


def test_sparsify_keeps_the_predictions(rng):
    sparse = pytest.importorskip("scipy.sparse")
    X, y = sample(rng, k=3)
    model = LogisticRegression().fit(X, y)
    coef, scores = model.coef_, model.decision_function(X)
    assert sparse.issparse(model.sparsify().coef_)
    assert_array_equal(model.decision_function(X), scores)
    assert_array_equal(model.densify().coef_, coef)


@pytest.mark.parametrize("alpha", [0, 1])
def test_warm_start_resumes_and_survives_other_data(rng, alpha):
    X, y = sample(rng, k=3)
    X = np.column_stack([X + 100, X[:, 0]])
    model = LogisticRegression(alpha=alpha, warm_start=True).fit(X, y)
    assert model.n_iter_[0] > 3
    assert model.fit(X, y).n_iter_[0] == 1
    assert worst_violation(model.fit(X * 1e6, y), X * 1e6, y, alpha) < 1e-3


@pytest.mark.parametrize("model", [LogisticRegression, LogisticRegressionCV])
def test_verbose_shows_a_bar(rng, capsys, model):
    pytest.importorskip("tqdm")
    model(verbose=1).fit(*sample(rng))
    assert f"{model.__name__}: 100%" in capsys.readouterr().err


def test_a_fit_that_stops_short_warns(rng):
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        LogisticRegression(max_iter=1).fit(*sample(rng))


@pytest.mark.parametrize("sparse", [False, True])
def test_float32_gives_float32(rng, sparse):
    X, y = sample(rng, k=3)
    narrow = stored(X.astype(np.float32), sparse)
    model = LogisticRegression().fit(narrow, y)
    assert model.coef_.dtype == model.intercept_.dtype == model.predict_proba(narrow).dtype == np.float32
    assert_allclose(model.coef_, LogisticRegression().fit(X, y).coef_, atol=1e-5)


@pytest.mark.parametrize("model", [LogisticRegression(), LogisticRegression(alpha=0), LogisticRegressionCV(Cs=2)])
def test_memory_and_threads(rng, model):
    X, y = sample(rng, 20_000, 50)
    with fastml.threads(1):
        alone = model.fit(X, y).coef_
    tracemalloc.start()
    with fastml.threads(3):
        model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes
    assert_array_equal(model.coef_, alone)
    assert len(pickle.dumps(model)) < 10_000


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(tol=1e-8),
        LogisticRegression(tol=1e-8, l1_ratio=0.5),
        LogisticRegressionCV(Cs=2, cv=2, tol=1e-8),
    ],
)
def test_estimator_checks(model):
    pytest.importorskip("sklearn.utils.estimator_checks").check_estimator(model, on_skip=None)
