"""The affinities, the gradient and the descent, against their definitions in float64."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import sample
from scipy.optimize import brentq
from scipy.special import entr, softmax, xlogy

from fastml._kernels.manifold.affinities import Affinities, conditional_probabilities
from fastml._kernels.manifold.layout import Layout
from fastml.distance import cdist
from fastml.manifold import TSNE
from fastml.manifold._neighbours import nearest_others


def graph(X, perplexity=10):
    distances, indices = nearest_others(X, min(len(X) - 1, 3 * perplexity + 1), "euclidean", {})
    return indices, conditional_probabilities(distances, perplexity)


def joint(indices, probabilities):
    P = np.zeros((len(indices), len(indices)))
    np.put_along_axis(P, indices, probabilities, axis=1)
    return (P + P.T) / (2 * len(P))


def similarities(Y):
    """u and Q, with one degree of freedom fewer than the map has dimensions."""
    freedom = Y.shape[1] - 1
    u = 1 / (1 + cdist(Y, Y, "sqeuclidean") / freedom)
    np.fill_diagonal(u, 0)
    w = u ** ((freedom + 1) / 2)
    return u, w / w.sum()


def divergence(P, Y):
    return (xlogy(P, P) - xlogy(P, similarities(Y)[1])).sum()


def gradient(P, Y):
    u, Q = similarities(Y)
    springs = (P - Q) * u
    centred = Y - Y.mean(axis=0, dtype=float)
    return 2 * Y.shape[1] / (Y.shape[1] - 1) * (springs.sum(axis=1)[:, None] * centred - springs @ centred)


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def repulsion(Y, angle):
    nobody = Affinities(np.zeros((len(Y), 1), np.intp), np.zeros((len(Y), 1), np.float32))
    return Layout(nobody, Y, angle).gradient()


@pytest.mark.parametrize("kind", ["normal", "heavy", "scales"])
@pytest.mark.parametrize("perplexity", [1.5, 7, 30.5, 39.9])
def test_each_row_is_the_gaussian_of_that_perplexity(kind, perplexity):
    distances = nearest_others(sample(kind, 60, 3), 40, "euclidean", {})[0]
    for row, found in zip(distances, conditional_probabilities(distances, perplexity), strict=True):
        energies = row**2 - row[0] ** 2
        log_b = brentq(lambda t, e=energies: entr(softmax(-np.exp(t) * e)).sum() - np.log(perplexity), -90, 90)
        assert_allclose(found, softmax(-np.exp(log_b) * energies), rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_no_scale_changes_the_probabilities(scale):
    distances = nearest_others(sample("normal", 50, 3), 20, "euclidean", {})[0]
    assert_allclose(conditional_probabilities(distances * scale, 5), conditional_probabilities(distances, 5), 1e-6)


@pytest.mark.parametrize(
    ("distances", "perplexity", "expected"),
    [
        ([0, 0, 0, 0], 2, [1 / 4] * 4),
        ([3, 3, 3, 4], 2, [1 / 3, 1 / 3, 1 / 3, 0]),
        ([3, 3, 4, 5], 2, [1 / 2, 1 / 2, 0, 0]),
        ([1, 2, 3, 4], 4.5, [1 / 4] * 4),
        ([1, 2, 3, 4], 0.5, [1, 0, 0, 0]),
        ([1e-200, 1e-200, 1e-100, 1e200], 2, [1 / 2, 1 / 2, 0, 0]),
    ],
)
def test_a_perplexity_out_of_reach_gives_the_limit(distances, perplexity, expected):
    assert_allclose(conditional_probabilities(np.array([distances], float), perplexity)[0], expected, atol=1e-7)


@pytest.mark.parametrize("d", [2, 3])
def test_the_reference_gradient_is_the_slope_of_the_divergence(d):
    P, Y, direction = joint(*graph(sample("blobs", 40, 5))), sample("heavy", 40, d), sample("normal", 40, d)
    slope = (divergence(P, Y + 1e-6 * direction) - divergence(P, Y - 1e-6 * direction)) / 2e-6
    assert (gradient(P, Y) * direction).sum() == pytest.approx(slope, rel=1e-5)


@pytest.mark.parametrize("d", [2, 3])
@pytest.mark.parametrize("n", [3, 15, 16, 17, 256, 257, 700])
@pytest.mark.parametrize("spread", [1e-4, 3, 1000])
def test_an_angle_of_0_gives_the_exact_sum(n, d, spread, rng):
    parts = graph(sample("normal", n, 5), 1 if n == 3 else 4)
    Y = rng.normal(0, spread, (n, d)).astype(np.float32)
    layout = Layout(Affinities(*parts), Y, 0)
    assert_array_equal(layout.embedding(), Y)
    assert relative_error(layout.gradient(), gradient(joint(*parts), Y)) < 3e-4
    assert layout.divergence() == pytest.approx(divergence(joint(*parts), Y), abs=2e-4)


@pytest.mark.parametrize("d", [2, 3])
def test_the_stated_error_of_the_repulsion(d):
    """On a finished map, and on the same shrunk to the sizes that it has on the way."""
    finished = TSNE(d, max_iter=500).fit_transform(sample("blobs", 1500, 10))
    for Y in (finished, finished / 10, finished / 50, finished / 1e5):
        exact = gradient(0, Y)
        for angle, bound in ((0.2, 0.002), (0.5, 0.015), (0.8, 0.05)):
            assert relative_error(repulsion(Y, angle), exact) < bound
    assert relative_error(repulsion(finished, 0.8), gradient(0, finished)) > 3e-4  # cells did stand in for points


@pytest.mark.parametrize("d", [2, 3])
@pytest.mark.parametrize("kind", ["normal", "heavy", "bytes", "copies"])
def test_a_deep_tree_of_awkward_places(kind, d):
    Y = sample("normal", 9, d).repeat(500, axis=0) if kind == "copies" else sample(kind, 4500, d)
    Y = Y.astype(np.float32)
    assert relative_error(repulsion(Y, 0.5), repulsion(Y, 0)) < 0.015


@pytest.mark.parametrize("d", [2, 3])
def test_the_steps_are_those_of_the_paper(d, rng):
    """They pass a renewal of the order. Small ones keep rounding from growing."""
    parts = graph(sample("blobs", 300, 5))
    start = rng.normal(size=(300, d)).astype(np.float32)
    P, Y, velocity, gains = joint(*parts), start.astype(float), np.zeros((300, d)), np.ones((300, d))
    for _ in range(30):
        slopes = gradient(4 * P, Y)
        gains = np.where(slopes * velocity < 0, gains + 0.2, gains * 0.8).clip(min=0.01)
        velocity = 0.5 * velocity - 0.2 * gains * slopes
        Y += velocity
    layout = Layout(Affinities(*parts), start, 0)
    assert layout.descend(30, 4, 0.5, 0.2) == pytest.approx(np.linalg.norm(gains * slopes), rel=1e-3)
    assert relative_error(layout.embedding() - start, Y - start) < 1e-3


def test_similarities_are_not_taken_for_distances():
    places = np.arange(20.0)
    with pytest.raises(ValueError, match="similarities"):
        TSNE(metric="precomputed", init="random", perplexity=3).fit(np.exp(-abs(places - places[:, None])))
