"""A map through the backend is fastml's, in a whole scikit-learn model."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from samples import sample
from sklearn.manifold import TSNE

from fastml import backend, manifold
from fastml.backend._versions import release
from fastml.distance import cdist

pytestmark = pytest.mark.any_isa

X = sample("blobs", 20, 5)
SHORT = {"perplexity": 3, "max_iter": 250, "min_grad_norm": 1e9}


@pytest.mark.parametrize(
    ("points", "options"),
    [
        (X, {}),
        (X, {"init": "random", "n_components": 3, "method": "exact"}),
        (X, {"init": X[:, :2], "metric": "cosine"}),
        (sample("normal", 20, 600), {}),
        (scipy.sparse.csr_array(X), {} if release("sklearn") >= (1, 8) else {"init": "random"}),
        (cdist(X, X), {"metric": "precomputed", "init": "random"}),
    ],
)
def test_the_state_and_the_later_draws_are_the_originals(points, options):
    plain = TSNE(random_state=np.random.RandomState(0), **SHORT, **options).fit(points)
    model = TSNE(random_state=np.random.RandomState(0), **SHORT, **options)
    backend.report(reset=True)
    with backend.enabled():
        mapped = model.fit_transform(points)
    assert "TSNE.fit_transform " in backend.report()
    assert_array_equal(mapped, manifold.TSNE(random_state=0, **SHORT, **options).fit_transform(points))
    assert mapped.dtype == plain.embedding_.dtype
    assert vars(model).keys() == vars(plain).keys()
    assert model.random_state.random() == plain.random_state.random()
    assert b"fastml" not in pickle.dumps(model)


def test_frames_and_conversions():
    frame = pd.DataFrame(X, index=np.arange(20) + 7).add_prefix("x")
    with backend.enabled():
        model = TSNE(**SHORT).set_output(transform="pandas")
        mapped = model.fit_transform(frame)
        assert isinstance(TSNE(**SHORT).fit(frame).embedding_, np.ndarray)
    assert (list(mapped.columns), list(mapped.index)) == (["tsne0", "tsne1"], list(frame.index))
    assert_array_equal(backend.to_sklearn(backend.from_sklearn(model)).embedding_, mapped)


def test_the_rest_goes_to_the_original():
    with backend.enabled():
        assert TSNE(4, method="exact", **SHORT).fit_transform(X).shape == (20, 4)
        with pytest.raises(ValueError, match="n_components=2 must be between"):
            TSNE(**SHORT).fit(X[:, :1])
