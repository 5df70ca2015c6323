import copy

import numpy as np
import pytest
from latency import assert_prompt_on_one_thread
from numpy.testing import assert_allclose, assert_array_equal
from samples import sample
from sklearn import neural_network as peer

from fastml import threads
from fastml.neural_network import MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore:.*Maximum iterations")

X = sample("normal", 431, 7)
SIGNAL = X[:, :3] + X[:, 3:6] * X[:, 6:]
TASKS = {
    "two classes": (MLPClassifier, {}, np.where(SIGNAL[:, 0] > 0.3, "yes", "no")),
    "three classes": (MLPClassifier, {}, SIGNAL.argmax(axis=1)),
    "labels": (MLPClassifier, {}, (SIGNAL > 0).astype(int)),
    "one output": (MLPRegressor, {}, SIGNAL[:, 0]),
    "outputs": (MLPRegressor, {}, SIGNAL),
    "counts": (MLPRegressor, {"loss": "poisson"}, abs(SIGNAL[:, 0]).round()),
}


def flat(model):
    return np.concatenate([part.ravel() for part in model.coefs_ + model.intercepts_])


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("activation", ["identity", "logistic", "tanh", "relu"])
@pytest.mark.parametrize("dropout", [0, 0.3])
def test_gradients_match_finite_differences(task, activation, dropout, rng):
    kind, options, y = TASKS[task]
    weights = rng.random(40) + 0.1
    options = options | {
        "solver": "sgd",
        "momentum": 0,
        "learning_rate_init": 1,
        "alpha": 0.5,
        "max_iter": 1,
        "warm_start": True,
    }
    start = kind(hidden_layer_sizes=(5, 19), activation=activation, dropout=dropout, random_state=0, **options)
    start.set_params(learning_rate_init=1e-3).fit(X[:40], y[:40]).set_params(learning_rate_init=1)

    def step_from(change):  # one full batch: the loss is that before the step, and the step is the gradient
        model = copy.deepcopy(start)
        for part, delta in zip(model.coefs_ + model.intercepts_, change, strict=True):
            part += delta
        return model.fit(X[:40], y[:40], sample_weight=weights)

    parts = start.coefs_ + start.intercepts_
    gradient = flat(start) - flat(step_from([0] * len(parts)))
    for _ in range(3):
        direction = [rng.normal(size=part.shape) for part in parts]
        ahead, behind = (step_from([h * d for d in direction]).loss_ for h in (1e-7, -1e-7))
        if task == "outputs":  # the reported loss is the mean over three outputs, and the step follows their sum
            penalty = 0.5 * sum((c * d).sum() for c, d in zip(start.coefs_, direction, strict=False)) / weights.sum()
            slope = 3 * ((ahead - behind) / 2e-7 - penalty) + penalty
        else:
            slope = (ahead - behind) / 2e-7
        assert gradient @ np.concatenate([d.ravel() for d in direction]) == pytest.approx(slope, rel=1e-5, abs=1e-7)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"hidden_layer_sizes": (), "batch_size": 7, "shuffle": False},
        {"hidden_layer_sizes": (70, 3), "activation": "tanh", "early_stopping": True, "n_iter_no_change": 2},
        {"solver": "sgd", "activation": "logistic", "learning_rate": "invscaling"},
        {"solver": "sgd", "nesterovs_momentum": False, "learning_rate": "adaptive", "tol": 0.1, "n_iter_no_change": 1},
    ],
)
def test_a_seeded_program_keeps_its_result(task, options, rng):
    kind, own, y = TASKS[task]
    weights = rng.random(len(X)) + 0.1
    ours, theirs = (
        model(max_iter=14, random_state=1, **own, **options).fit(X, y, sample_weight=weights)
        for model in (kind, getattr(peer, kind.__name__))
    )
    assert (ours.n_iter_, ours.t_, ours.out_activation_) == (theirs.n_iter_, theirs.t_, theirs.out_activation_)
    assert_allclose(ours.loss_curve_, theirs.loss_curve_, rtol=1e-9)
    assert_allclose(flat(ours), flat(theirs), atol=1e-9)
    if kind is MLPClassifier:
        assert_array_equal(ours.predict(X), theirs.predict(X))
        assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-9)
    else:
        assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-9)


def test_partial_fit_matches_scikit_learn():
    y = TASKS["three classes"][2]
    ours, theirs = (model(random_state=0) for model in (MLPClassifier, peer.MLPClassifier))
    for rows in (y == 0, slice(300), slice(100, None)):
        ours.partial_fit(X[rows], y[rows], classes=[0, 1, 2])
        theirs.partial_fit(X[rows], y[rows], classes=[0, 1, 2])
    assert_allclose(flat(ours), flat(theirs), atol=1e-10)
    with pytest.raises(ValueError, match=r"classes \[7\]"):
        ours.partial_fit(X[:1], [7])


@pytest.mark.parametrize("solver", ["adam", "sgd"])
def test_a_warm_start_keeps_the_optimiser(solver):
    options = {"solver": solver, "shuffle": False, "random_state": 0}
    twice = MLPRegressor(max_iter=3, warm_start=True, **options).fit(X, SIGNAL).fit(X, SIGNAL)
    assert_array_equal(flat(twice), flat(MLPRegressor(max_iter=6, **options).fit(X, SIGNAL)))
    assert len(twice.loss_curve_) == 6


@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_float32_threads_and_batches(activation):
    wide, y = sample("normal", 900, 130), np.arange(900) % 5
    options = {
        "hidden_layer_sizes": (50, 33),
        "activation": activation,
        "max_iter": 2,
        "dropout": 0.1,
        "random_state": 0,
    }
    with threads(1):
        alone = MLPClassifier(**options).fit(wide.astype(np.float32), y)
    with threads(3):
        shared = MLPClassifier(**options).fit(wide.astype(np.float32), y)
    assert_array_equal(flat(alone), flat(shared))
    assert flat(alone).dtype == alone.predict_proba(wide.astype(np.float32)).dtype == np.float32
    assert_allclose(alone.loss_curve_, MLPClassifier(**options).fit(wide, y).loss_curve_, rtol=1e-4)
    assert_array_equal(alone.predict_proba(wide[77:78]), alone.predict_proba(wide)[77:78])


def test_weights(rng):
    y, weights = TASKS["three classes"][2], rng.integers(3, size=len(X))
    fit = lambda *data, **options: flat(MLPClassifier(max_iter=3, random_state=0, **options).fit(*data))  # noqa: E731
    assert_array_equal(fit(X, y, weights), fit(X[weights > 0], y[weights > 0], weights[weights > 0]))
    assert_array_equal(fit(X, y, class_weight={1: 4}), fit(X, y, np.where(y == 1, 4, 1)))


def test_dropout_holds_back_memorising():
    noise = np.random.default_rng(5).integers(2, size=100)
    plain, dropped = (
        MLPClassifier(dropout=share, learning_rate_init=0.01, random_state=0).fit(X[:100], noise) for share in (0, 0.8)
    )
    assert plain.score(X[:100], noise) == 1 > dropped.score(X[:100], noise)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_divergence_raises_and_changes_nothing(dtype):
    model = MLPRegressor(solver="sgd", max_iter=2, warm_start=True, random_state=0).fit(X.astype(dtype), SIGNAL)
    before = flat(model)
    with pytest.raises(ValueError, match=r"diverged.*learning_rate_init"):
        model.fit(X.astype(dtype) * 1000, SIGNAL)
    assert_array_equal(flat(model), before)


def test_refusals():
    with pytest.raises(ValueError, match="solver must be"):
        MLPRegressor(solver="lbfgs").fit(X, SIGNAL)
    model = MLPRegressor(max_iter=1).fit(X, SIGNAL)
    model.coefs_[0] = model.coefs_[0][:3]
    with pytest.raises(ValueError, match="do not fit"):
        model.predict(X)


@pytest.mark.any_isa
def test_mnist(data):
    mnist = np.load(data("mnist/mnist.npz"))
    model = MLPClassifier(max_iter=20, random_state=0).fit(mnist["X_train"] / np.float32(255), mnist["y_train"])
    assert model.score(mnist["X_test"] / np.float32(255), mnist["y_test"]) >= 0.975


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-9), (np.float32, 1e-4)])
def test_a_long_batch_is_summed_whole(dtype, tolerance):
    points = sample("normal", 2500, 30).astype(dtype)
    options = {"hidden_layer_sizes": (27,), "solver": "sgd", "batch_size": 2200, "max_iter": 3, "random_state": 0}
    options["learning_rate_init"] = 0.1
    ours, theirs = (kind(**options).fit(points, points[:, :2]) for kind in (MLPRegressor, peer.MLPRegressor))
    assert_allclose(flat(ours), flat(theirs), atol=tolerance)


def test_ctrl_c_is_heard_in_one_huge_batch(rng):
    points = rng.normal(size=(150_000, 23)).astype(np.float32)
    model = MLPRegressor(hidden_layer_sizes=(400,), batch_size=len(points), max_iter=10**6, n_iter_no_change=10**6)
    assert_prompt_on_one_thread(lambda: model.fit(points, points[:, 0]), seconds=1.5)
