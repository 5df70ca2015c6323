import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse
from sklearn import svm as peer
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastml
from fastml import backend
from fastml.svm import LinearSVC, LinearSVR, _margin_solvers
from fastml.svm._margin import MarginProblem

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

LOSSES = ["squared_hinge", "hinge", "squared_epsilon_insensitive", "epsilon_insensitive"]
every_loss = pytest.mark.parametrize("loss", LOSSES)


def machine(loss, library=fastml.svm, **options):
    if "hinge" in loss:
        return library.LinearSVC(loss=loss, **options)
    return library.LinearSVR(loss=loss, **{"epsilon": 0.1} | options)


def targets_for(loss, signal):
    return np.where(signal > np.median(signal), 1.0, -1.0) if "hinge" in loss else signal


def sample(loss, rng, n=200, d=5):
    X = rng.normal(size=(n, d))
    return X, targets_for(loss, X[:, 0] - X[:, 1] + rng.normal(size=n) + 1)


def excesses(model, X, y):
    """How far each row is beyond what is free, and the way that its score should move."""
    scores = X.astype(np.longdouble) @ model.coef_.ravel() + model.intercept_
    if "hinge" in model.loss:
        return 1 - y * scores, y
    return np.abs(y - scores) - model.epsilon, np.sign(y - scores)


def objective(model, X, y, weights=1):
    losses = np.maximum(excesses(model, X, y)[0], 0) ** (2 if "squared" in model.loss else 1)
    penalty = np.square(model.coef_).sum() + np.square(model.intercept_ / model.intercept_scaling).sum()
    return float(penalty / 2 + model.C * (weights * losses).sum())


def assert_optimal(model, X, y, weights=1):
    """Some subgradient is nil, in coordinates where the columns are orthonormal, so that no scale can hide a slope."""
    Z = np.c_[X, np.full(len(X), model.intercept_scaling * model.fit_intercept)].astype(float)
    w = np.append(model.coef_, model.intercept_ / model.intercept_scaling)
    Q = np.linalg.qr(np.vstack([Z, np.eye(len(w))]))[0]
    rows, pull = Q[: len(X)], Q[len(X) :].T @ w
    excess, side = (part.astype(float) for part in excesses(model, X, y))
    costs = model.C * weights * side
    if "squared" in model.loss:
        multipliers = 2 * costs * np.maximum(excess, 0)
        assert np.linalg.norm(pull - multipliers @ rows) <= 1e-3 * np.linalg.norm(multipliers)
        return
    corner = np.abs(excess) <= 2e-3 * y.std()
    multipliers = costs * (excess > 0) * ~corner
    left = pull - multipliers @ rows
    if corner.any():
        lower = -1 if getattr(model, "epsilon", 1) == 0 else 0
        left = optimize.lsq_linear((rows[corner] * costs[corner, None]).T, left, (lower, 1), "bvls").fun
    assert np.linalg.norm(left) <= 1e-3 * np.linalg.norm(costs)


@pytest.fixture(params=["coordinates", "support", "newton"])
def method(request, monkeypatch):
    monkeypatch.setattr(_margin_solvers, "_affordable_passes", lambda problem: 1e5 * (request.param == "coordinates"))
    if request.param == "newton":
        monkeypatch.setattr(_margin_solvers, "by_support", lambda *given: None)


@every_loss
@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize("options", [{}, {"C": 0.05, "intercept_scaling": 3}, {"C": 3, "fit_intercept": False}])
@pytest.mark.parametrize("shape", [(120, 5), (30, 60)])
def test_each_method_matches_a_finished_peer(loss, form, options, shape, method, rng):
    X, y = sample(loss, rng, *shape)
    X[rng.random(shape) < 0.3] = 0
    X[3] = 0
    weights = rng.uniform(0.2, 2, len(X))
    ours = machine(loss, **options).fit(form(X), y, weights)
    theirs = machine(loss, peer, tol=1e-9, max_iter=10**6, random_state=0, dual=True, **options).fit(X, y, weights)
    assert objective(ours, X, y, weights) == pytest.approx(objective(theirs, X, y, weights), rel=2e-6)
    assert_allclose(ours.coef_, theirs.coef_, atol=2e-3)
    assert np.shape(ours.intercept_) == np.shape(theirs.intercept_)
    assert_optimal(ours, X, y, weights)


@every_loss
def test_the_check_of_optimality_can_fail(loss, rng):
    X, y = sample(loss, rng)
    model = machine(loss).fit(X, y)
    model.coef_ *= 1.05
    with pytest.raises(AssertionError):
        assert_optimal(model, X, y)


AWKWARD = ["times", "two times", "one day", "integers", "float32", "scales", "shares", "repeated", "one-hot and rare"]


def awkward_columns(kind, useful, rng):
    n = len(useful)
    times = 1.6e9 + rng.uniform(0, 3e8, n)
    return {
        "times": lambda: np.c_[useful, times],
        "two times": lambda: np.c_[times, times + 10 * useful],
        "one day": lambda: np.c_[useful, 1.6e9 + rng.uniform(0, 86400, n)],
        "integers": lambda: np.c_[1000 * useful, 1e9 * times].astype(np.int64),
        "shares": lambda: np.c_[useful, 1e4 * rng.dirichlet(np.ones(3), n)],
        "repeated": lambda: np.c_[useful, useful, np.full(n, 1e6), np.zeros(n)],
        "one-hot and rare": lambda: np.c_[useful, np.eye(4)[rng.integers(4, size=n)], 1e3 * (np.arange(n) < 2)],
        "scales": lambda: np.c_[useful, rng.normal(size=(n, 4))] * [1e6, 1e-9, 1e9, 1, 1e3],
        "float32": lambda: np.c_[useful, times].astype(np.float32),
    }[kind]()


@every_loss
@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize("kind", AWKWARD)
def test_the_optimum_on_any_scale(loss, form, kind, rng):
    useful = rng.normal(size=600)
    X, y = awkward_columns(kind, useful, rng), targets_for(loss, useful + 0.3 * rng.normal(size=600))
    model = machine(loss).fit(form(X), y)
    assert_optimal(model, X, y)
    assert model.score(X, y) > 0.85


@every_loss
@pytest.mark.parametrize("name", ["spambase.npz", "adult_train.csv.gz", "flights.csv.gz"])
def test_real_tables_without_scaling(loss, name, data):
    path = data(f"classification/{name}")
    if name.endswith("npz"):
        X, labels = (np.load(path)[key] for key in "Xy")
    else:
        frame = pd.read_csv(path, nrows=3000).dropna().drop(columns="tailnum", errors="ignore")
        X, labels = pd.get_dummies(frame.iloc[:, :-1]).to_numpy(float), frame.iloc[:, -1].to_numpy()
    y = np.where(labels > 15 if "flights" in name else labels == labels[0], 1.0, -1.0)
    assert_optimal(machine(loss).fit(X, y), X, y)


@pytest.mark.parametrize("loss", LOSSES[:2])
@pytest.mark.parametrize("scale", [1e2, 1e4, 1e6])
def test_a_hard_margin(loss, scale, rng):
    """The few rows on the margin have a huge curvature, behind which Newton's decrement is small everywhere."""
    X = rng.normal(size=(80, 6))
    y = np.sign(X[:, 0] + X[:, 1])
    X[:, 0] += 0.2 * y
    # The widest margin, as a least distance problem (Lawson and Hanson, 1974, "Solving Least Squares Problems").
    system, last = np.vstack([X.T * y, np.ones(80)]), np.eye(7)[6]
    residual = system @ optimize.nnls(system, last)[0] - last
    model = machine(loss, C=100, fit_intercept=False).fit(X * scale, y)
    assert_allclose(model.coef_[0] * scale, -residual[:6] / residual[6], atol=2e-3)


def test_a_small_decrement_is_not_taken_on_trust():
    """After one step, the first row is just inside its margin, and is about to leave it."""
    problem = MarginProblem(np.array([[1e8], [-1.0]]), np.array([1.0, -1.0]), None, 1.0, 0.0, True, True)
    solution = _margin_solvers.by_newton(problem, 1e-8, 100)
    assert solution.converged
    assert_allclose(solution.coefficients, [2 / 3])


def assert_sparse_optimum(model, X, y):
    """A coefficient's slope is 1 in size if it is in use, and at most 1 if not."""
    Z = np.c_[X, np.full(len(X), model.intercept_scaling * model.fit_intercept)]
    w = np.append(model.coef_, model.intercept_ / model.intercept_scaling)
    multipliers = 2 * model.C * y * np.maximum(excesses(model, X, y)[0], 0).astype(float)
    slopes = multipliers @ Z
    errors = np.where(w == 0, np.abs(slopes) - 1, np.abs(slopes - np.sign(w)))
    assert (errors <= 1e-4 * np.linalg.norm(multipliers) * np.linalg.norm(Z, axis=0)).all()


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize("options", [{"C": 0.02}, {"C": 0.3, "intercept_scaling": 3}, {"fit_intercept": False}])
@pytest.mark.parametrize("shape", [(200, 10), (40, 100)])
def test_l1_matches_a_finished_peer(form, options, shape, rng):
    X, y = sample("hinge", rng, *shape)
    ours = LinearSVC("l1", **options).fit(form(X), y)
    theirs = peer.LinearSVC("l1", tol=1e-9, max_iter=10**5, random_state=0, **options).fit(X, y)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-3)
    assert_array_equal(ours.coef_ == 0, np.abs(theirs.coef_) < 1e-12)
    assert_sparse_optimum(ours, X, y)


@pytest.mark.parametrize("kind", AWKWARD)
def test_l1_on_any_scale(kind, rng):
    useful = rng.normal(size=600)
    X, y = awkward_columns(kind, useful, rng), targets_for("hinge", useful + 0.3 * rng.normal(size=600))
    model = LinearSVC("l1").fit(X, y)
    assert_sparse_optimum(model, X, y)
    assert model.score(X, y) > 0.85


def test_a_wild_target_does_not_loosen_the_fit(method, rng):
    X, y = sample("epsilon_insensitive", rng)
    fits = [LinearSVR().fit(X, np.append(wild, y[1:])).coef_ for wild in (100, 1e12)]
    assert_allclose(*fits, atol=1e-3)


@pytest.mark.parametrize("loss", LOSSES[2:])
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_the_units_of_y(loss, unit, method, rng):
    X, y = sample(loss, rng)
    scaled = machine(loss, epsilon=0.1 * unit, C=1 if "squared" in loss else unit).fit(X, y * unit)
    assert_allclose(scaled.coef_ / unit, machine(loss).fit(X, y).coef_, atol=1e-3)


@pytest.mark.parametrize("loss", LOSSES[2:])
@pytest.mark.parametrize("level", [0, 3])
def test_constant_targets(loss, level, method, rng):
    X = rng.normal(size=(50, 3))
    assert_allclose(machine(loss, epsilon=0, C=100).fit(X, np.full(50, level)).predict(X), level, atol=1e-2)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("class_weight", [None, "balanced", {"a": 3, "b": 0.5}])
def test_classes_and_their_weights(n_classes, class_weight, rng):
    codes = rng.integers(n_classes + 1, size=300) % n_classes
    X, y = rng.normal(size=(300, 4)) + np.eye(4)[codes], np.array(list("abcd"))[codes]
    ours = LinearSVC(class_weight=class_weight).fit(X, y)
    theirs = peer.LinearSVC(class_weight=class_weight, tol=1e-10).fit(X, y)
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-4)
    assert_array_equal(ours.predict(X), theirs.predict(X))


@every_loss
def test_weights_are_repeats(loss, method, rng):
    X, y = sample(loss, rng)
    counts = rng.integers(3, size=len(X))
    X[counts == 0] = 1e200
    weighted = machine(loss, tol=1e-8).fit(X, y, counts)
    assert_allclose(weighted.coef_, machine(loss, tol=1e-8).fit(X.repeat(counts, 0), y.repeat(counts)).coef_, atol=1e-5)


@every_loss
@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_float32_is_read_exactly(loss, form, method, rng):
    X, y = sample(loss, rng)
    X = X.astype(np.float32)
    assert_allclose(machine(loss).fit(form(X), y).coef_, machine(loss).fit(form(X.astype(float)), y).coef_, atol=1e-6)


@pytest.mark.parametrize("loss", LOSSES[:2])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_threads_change_no_bit(loss, n_classes, rng):
    X = rng.normal(size=(20_000, 8))
    y = (X[:, :n_classes] + rng.normal(size=(20_000, n_classes))).argmax(axis=1)
    fits = []
    for count in (1, 3):
        with fastml.threads(count):
            fits.append(machine(loss).fit(X, y).coef_)
    assert_array_equal(*fits)


@every_loss
def test_memory_and_pickle(loss, rng):
    X, y = sample(loss, rng, 50_000, 20)
    tracemalloc.start()
    model = machine(loss).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes
    stored = pickle.dumps(model)
    assert len(stored) < 2000
    assert_array_equal(pickle.loads(stored).predict(X[:50]), model.predict(X[:50]))


@every_loss
@pytest.mark.parametrize("max_iter", [0, 1])
def test_stopping_short_warns(loss, max_iter, method, rng):
    X, y = sample(loss, rng)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert machine(loss, max_iter=max_iter).fit(X, y).n_iter_ == max_iter


@every_loss
@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN.*row 7, column 2"), (np.inf, "inf"), (1e300, "large")])
def test_bad_values_leave_the_model_as_it_was(loss, value, message, method, rng):
    X, y = sample(loss, rng)
    model = machine(loss).fit(X, y)
    coef = model.coef_
    X[7, 2] = value
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)
    assert model.coef_ is coef


@pytest.mark.parametrize(
    "options",
    [
        {"C": 0},
        {"C": np.inf},
        {"tol": 0},
        {"max_iter": -1},
        {"intercept_scaling": 0},
        {"dual": "yes"},
        {"loss": "log"},
        {"penalty": "l1", "loss": "hinge"},
        {"multi_class": "crammer_singer"},
    ],
    ids=str,
)
def test_bad_parameters(options, rng):
    with pytest.raises(ValueError, match=next(iter(options))):
        LinearSVC(**options).fit(*sample("hinge", rng))


@every_loss
def test_the_backend_leaves_a_whole_model_and_the_same_draws(loss, rng):
    X, y = sample(loss, rng)
    original = machine(loss, peer, random_state=np.random.RandomState(0), tol=1e-7, max_iter=10**6).fit(X, y)
    backend.report(reset=True)
    with backend.enabled():
        model = machine(loss, peer, random_state=np.random.RandomState(0)).fit(X, y)
    assert backend.report(reset=True).startswith("fastml ran 1 of 1")
    assert vars(model).keys() == vars(original).keys()
    assert model.random_state.rand() == original.random_state.rand()
    assert_array_equal(model.coef_, machine(loss).fit(X, y).coef_)
    assert_allclose(pickle.loads(pickle.dumps(model)).predict(X), original.predict(X), atol=5e-3)


def test_the_backend_leaves_the_rest_to_the_original(rng):
    X, y = sample("hinge", rng)
    joint = peer.LinearSVC(multi_class="crammer_singer", C=0.01, random_state=0)
    expected = joint.fit(X, y).coef_
    with backend.enabled():
        assert_array_equal(joint.fit(X, y).coef_, expected)
        labels = np.arange(len(X)) % 3
        assert len(peer.LinearSVC().fit(X, labels, sample_weight=labels).classes_) == 3
        with pytest.raises(ValueError, match="Unsupported set of arguments"):
            peer.LinearSVC(loss="hinge", dual=False).fit(X, y)


def hard_margin_optimum(X, y):
    """By SciPy's non-negative least squares, on the dual of the squared hinge with C = 1."""
    signed = np.c_[X, np.ones(len(X))] * y[:, None]
    root = np.linalg.qr(np.vstack([signed.T, np.sqrt(0.5) * np.eye(len(X))]), "r")
    return optimize.nnls(root, np.linalg.solve(root.T, np.ones(len(X))))[0] @ signed


@pytest.mark.parametrize("loss", LOSSES[:2])
@pytest.mark.parametrize("form", [np.array, np.float32, sparse.csr_array])
@pytest.mark.parametrize("shape", [(60, 1500), (250, 200), (700, 60)])
def test_separable_unscaled_data_takes_few_steps(loss, form, shape, rng):
    X = rng.integers(1000, size=shape) * rng.integers(1, 30, size=shape[1]) * 1.0
    y = targets_for(loss, X[:, 0])
    weights = np.arange(len(X)) % 9 > 0
    expected = hard_margin_optimum(X[weights], y[weights])  # the margin is so hard that both losses have it
    X[~weights] = 1e30
    model = machine(loss, max_iter=100).fit(form(X), y, weights)
    assert_allclose(model.coef_[0], expected[:-1], atol=1e-4 * np.abs(expected[:-1]).max())


@pytest.mark.parametrize("seed", range(16))
def test_rounding_does_not_hide_a_hard_margin(seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(1000, size=(620, 60)) * rng.integers(1, 30, size=60) * 1.0
    y = targets_for("hinge", X[:, 0])
    model = machine("hinge", max_iter=60).fit(X, y)
    assert (y * model.decision_function(X)).min() == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("loss", LOSSES[2:])
def test_wide_unscaled_targets_are_met_by_the_shortest_coefficients(loss, rng):
    X, y = np.exp(5 + rng.normal(size=(50, 900)) + rng.normal(size=900)), rng.normal(size=50)
    model = machine(loss, epsilon=0, max_iter=50).fit(X, y)
    expected = np.linalg.lstsq(np.c_[X, np.ones(50)], y)[0]
    assert_allclose(model.coef_, expected[:-1], atol=1e-6 * np.abs(expected).max())


def excused(estimator):
    reason = "It asks for seven digits of wide data's scores, and a duality gap in float64 can vouch for no more."
    forms = ("dense", "sparse") if isinstance(estimator, LinearSVC) else ()
    return {f"check_sample_weight_equivalence_on_{form}_data": reason for form in forms}


@parametrize_with_checks([LinearSVC(), LinearSVR(tol=1e-11)], expected_failed_checks=excused)
def test_scikit_learns_checks(estimator, check):
    check(estimator)
