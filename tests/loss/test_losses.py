from decimal import Decimal, localcontext

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastml._kernels.loss.losses import loss_named

EPS = np.finfo(float).eps
TINY = 4 * np.finfo(float).tiny
SIZES = [1e-300, 1e-17, 1e-8, 0.01, 0.3, 1, 2.5, 17.1, 36.9, 123.456, 700.3, 709.7, 800]
SCORES = np.array([0, *SIZES, *(-size for size in SIZES)])


def half_squared_error(z, y):
    return (z - y) ** 2 / 2, z - y, 1


def logistic(z, y):
    p = 1 / (1 + (-z).exp())
    return (1 + z.exp()).ln() - y * z, p - y, p * (1 - p)


def poisson(z, y):
    return z.exp() - y + (y * (y.ln() - z) if y else 0), z.exp() - y, z.exp()


def squared_hinge(z, y):
    excess = 1 - y * z
    return (excess**2, -2 * y * excess, 2) if excess >= 0 else (0, 0, 0)


def squared_epsilon_insensitive(z, y, epsilon=0):
    excess = abs(z - y) - epsilon
    return (excess**2, 2 * excess.copy_sign(z - y), 2) if excess >= 0 else (0, 0, 0)


def huber(excess, slope, width):
    if excess < 0:
        return 0, 0, 0
    if excess > width:
        return excess - width / 2, slope, 0
    return excess**2 / (2 * width), slope * excess / width, 1 / width


def huber_hinge(z, y, width=Decimal(1)):
    side = 1 if y > 0 else -1
    return huber(abs(y) - side * z, -side, width)


def huber_epsilon_insensitive(z, y, epsilon=0, width=Decimal(1)):
    return huber(abs(z - y) - epsilon, 1 if z > y else -1, width)


# A loss's definition, and targets to try it on.
POINTWISE = {
    "half_squared_error": (half_squared_error, [0, -3.7, 1e9]),
    "logistic": (logistic, [0, 1, 0.25]),
    "poisson": (poisson, [0, 0.2, 5, 1e9]),
    "squared_hinge": (squared_hinge, [-1, 1]),
    "squared_epsilon_insensitive": (squared_epsilon_insensitive, [0, -3.7, 1e9]),
    "huber_hinge": (huber_hinge, [-1.25, 2.75]),
    "huber_epsilon_insensitive": (huber_epsilon_insensitive, [0, -3.7, 1e9]),
}


@pytest.fixture(autouse=True)
def enough_digits_for_any_cancellation():
    with localcontext() as context:
        context.prec = 400
        yield


def random_run(name, n, rng):
    if name == "softmax":
        return 2 * rng.normal(size=(5, n)), rng.integers(5, size=n)
    return 2 * rng.normal(size=n), rng.choice(POINTWISE[name][1][:2], n)


@pytest.mark.parametrize("name", POINTWISE)
def test_against_400_digits(name):
    definition, targets = POINTWISE[name]
    for target in targets:
        expected = np.array([definition(Decimal(score), Decimal(target)) for score in SCORES], float).T
        assert_allclose(loss_named(name)(SCORES, np.full(len(SCORES), target)), expected, rtol=32 * EPS, atol=TINY)


@pytest.mark.parametrize(
    ("name", "constants"),
    [
        ("squared_epsilon_insensitive", {"epsilon": 0.75}),
        ("huber_hinge", {"width": 0.25}),
        ("huber_epsilon_insensitive", {"epsilon": 0.75, "width": 0.25}),
    ],
)
def test_constants_on_every_piece_and_corner(name, constants):
    scores = np.arange(-48, 49) / 16
    exact = {key: Decimal(value) for key, value in constants.items()}
    for target in (-1.5, 1.0):
        expected = np.array([POINTWISE[name][0](Decimal(z), Decimal(target), **exact) for z in scores], float).T
        assert_array_equal(loss_named(name, **constants)(scores, np.full(len(scores), target)), expected)


def test_gamma():
    scores = np.array([1e-12, -1e-7, 1e-3, 0.249, -0.249, 0.3, -17.1, 123.456])
    for target in (1, 0.37, 1e9):
        logs = [Decimal(target).ln() - Decimal(score) for score in scores]
        expected = np.array([(t.exp() - 1 - t, 1 - t.exp(), t.exp()) for t in logs], float).T
        found = loss_named("gamma")(scores, np.full(len(scores), target))
        assert_allclose(found[0], expected[0], rtol=256 * EPS)
        assert_allclose(found[1:], expected[1:], rtol=256 * EPS, atol=EPS)


def test_losses_with_a_corner():
    scores, targets = [1, 3, 7], [3, 3, 3]
    assert_array_equal(loss_named("absolute_error")(scores, targets), [[2, 0, 4], [-1, -1, 1], [1, 1, 1]])
    expected = [[1.5, 0, 1], [-0.75, -0.75, 0.25], [1, 1, 1]]
    assert_array_equal(loss_named("pinball", quantile=0.75)(scores, targets), expected)


def test_poisson_keeps_its_digits_near_the_optimum():
    scores = np.array([1e-12, -1e-7, 1e-3, 0.249, -0.249])
    expected = [float(poisson(Decimal(score), Decimal(1))[0]) for score in scores]
    assert_allclose(loss_named("poisson")(scores, np.ones(5))[0], expected, rtol=4 * EPS)


@pytest.mark.parametrize("n_classes", [1, 2, 3, 11])
@pytest.mark.parametrize("spread", [0, 1, 30, 300])
def test_softmax_against_400_digits(n_classes, spread, rng):
    scores = np.round(64 * spread * rng.uniform(-1, 1, (n_classes, 11))) / 64 + 1e6  # their differences are exact
    targets = np.where(np.arange(11) % 2, scores.argmax(axis=0), rng.integers(n_classes, size=11))
    values, gradients, curvatures = loss_named("softmax")(scores, targets)
    for i, target in enumerate(targets):
        odds = np.array([Decimal(score - 1e6).exp() for score in scores[:, i]])
        p = odds / odds.sum()
        expected = [-p[target].ln(), *(p - np.eye(n_classes, dtype=object)[target]), *(p * (1 - p))]
        assert_allclose([values[i], *gradients[:, i], *curvatures[:, i]], np.array(expected, float), rtol=8 * EPS)


def test_the_largest_scores():
    scores = [1e308, 1e308, -1e308, -1e308]
    expected = [[1e308, 0, 0, 1e308], [1, 0, 0, -1], [0, 0, 0, 0]]
    assert_array_equal(loss_named("logistic")(scores, [0, 1, 0, 1]), expected)
    values, gradients, _ = loss_named("softmax")([[0, 0, 0, 0], scores], [0, 1, 0, 1])
    assert_array_equal([values, gradients[1]], expected[:2])
    assert_array_equal(loss_named("poisson")(scores, [0, 3, 0, 1])[0], [np.inf, np.inf, 0, 1e308])


@pytest.mark.parametrize("name", [*POINTWISE, "softmax"])
def test_derivatives_match_finite_differences(name, rng):
    loss = loss_named(name)
    scores, targets = random_run(name, 50, rng)
    _, gradients, curvatures = loss(scores, targets)
    for k in np.ndindex(scores.shape[:-1]):
        step = np.zeros_like(scores)
        step[k] = 1e-5
        ahead, behind = loss(scores + step, targets), loss(scores - step, targets)
        assert_allclose((ahead[0] - behind[0]) / 2e-5, gradients[k], rtol=1e-6, atol=1e-9)
        assert_allclose((ahead[1] - behind[1])[k] / 2e-5, curvatures[k], rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("name", [*POINTWISE, "softmax"])
def test_a_row_does_not_depend_on_its_run(name, rng):
    loss = loss_named(name)
    scores, targets = random_run(name, 20, rng)
    scores[..., 7] = np.nan
    whole = loss(scores, targets)
    assert_array_equal(np.isnan(whole[0]), np.arange(20) == 7)
    for start in range(1, 20):
        for part, expected in zip(loss(scores[..., start:], targets[start:]), whole, strict=True):
            assert_array_equal(part, expected[..., start:])


def test_refusals():
    with pytest.raises(ValueError, match="no loss named 'zero_one'"):
        loss_named("zero_one")
    for name, shape in [("logistic", (4,)), ("logistic", (2, 3)), ("softmax", (3,)), ("softmax", (0, 3))]:
        with pytest.raises(ValueError, match="shape"):
            loss_named(name)(np.zeros(shape), np.zeros(3))
