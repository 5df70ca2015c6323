"""Mixtures, the truncated SVD and linkage along a graph, through the backend."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import column, sample
from scipy import sparse
from sklearn.base import clone
from sklearn.cluster import AgglomerativeClustering
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.image import grid_to_graph
from sklearn.mixture import BayesianGaussianMixture, GaussianMixture

from fastml import backend, decomposition, mixture

pytestmark = [pytest.mark.any_isa, pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")]

X = sample("blobs", 150, 6)


def accelerated(model, data=X):
    """A fitted copy, if fastml fitted it and left nothing of itself in it."""
    backend.report(reset=True)
    with backend.enabled():
        fitted = clone(model).fit(data)
    rows = [line for line in backend.report().splitlines() if f"{type(model).__name__}.fit " in line]
    assert [row.split()[-1] for row in rows] == ["fastml"]
    stored = pickle.dumps(fitted)
    assert b"fastml" not in stored
    return pickle.loads(stored)


def assert_same_state(fitted, plain):
    assert vars(fitted).keys() == vars(plain).keys()
    for name in vars(plain):
        if name.endswith("_"):
            assert_allclose(getattr(fitted, name), getattr(plain, name), rtol=1e-7, atol=1e-9, err_msg=name)


@pytest.mark.parametrize("shape", ["full", "tied", "diag", "spherical"])
def test_a_mixture_is_the_originals_and_goes_on(shape):
    model = GaussianMixture(3, covariance_type=shape, init_params="random", max_iter=3, tol=0, random_state=0)
    model.set_params(warm_start=True)
    fitted, plain = accelerated(model), clone(model).fit(X)
    assert_same_state(fitted, plain)
    expected = plain.fit_predict(X), plain.predict_proba(X), plain.bic(X), plain.sample(5)[0]
    with backend.enabled():
        found = fitted.fit_predict(X), fitted.predict_proba(X), fitted.bic(X), fitted.sample(5)[0]
    assert "original" not in backend.report()
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, atol=1e-8)


@pytest.mark.parametrize(
    "model",
    [
        GaussianMixture(3, covariance_type="tied", init_params="k-means++", random_state=0),
        BayesianGaussianMixture(n_components=2, init_params="random", max_iter=3, random_state=0),
    ],
    ids=["tied", "Bayesian"],
)
def test_what_is_left_to_the_original(model):
    with backend.enabled():
        fitted = clone(model).fit(X)
    assert_allclose(fitted.means_, clone(model).fit(X).means_)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("algorithm", ["randomized", "arpack"])
def test_the_svd_is_converged_and_draws_as_the_original(form, algorithm):
    wide = form(sample("normal", 60, 90))
    assert_same_state(
        accelerated(TruncatedSVD(4, algorithm=algorithm), wide), TruncatedSVD(4, algorithm="arpack").fit(wide)
    )
    streams = np.random.RandomState(0), np.random.RandomState(0)
    TruncatedSVD(4, algorithm=algorithm, random_state=streams[0]).fit(wide)
    with backend.enabled():
        TruncatedSVD(4, algorithm=algorithm, random_state=streams[1]).fit(wide)
    assert streams[0].rand() == streams[1].rand()


def test_conversions():
    for ours, method in ((mixture.GaussianMixture(2), "predict_proba"), (decomposition.TruncatedSVD(), "transform")):
        expected = getattr(ours.fit(X), method)(X)
        theirs = backend.to_sklearn(ours)
        assert_allclose(getattr(theirs, method)(X), expected, atol=1e-9)
        assert_array_equal(getattr(backend.from_sklearn(theirs), method)(X), expected)


@pytest.mark.parametrize("method", ["ward", "complete", "average"])
@pytest.mark.parametrize("n_clusters", [4, 120])
def test_linkage_along_a_grid(method, n_clusters):
    model = AgglomerativeClustering(
        n_clusters, connectivity=grid_to_graph(10, 15), linkage=method, compute_distances=True
    )
    assert_same_state(accelerated(model), clone(model).fit(X))


def test_a_threshold_among_dipping_heights_cuts_as_the_original():
    model, series = AgglomerativeClustering(None, connectivity=np.eye(3, k=1), distance_threshold=9), column(0, 10, -1)
    assert_same_state(accelerated(model, series), clone(model).fit(series))
