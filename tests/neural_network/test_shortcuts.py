"""What speeds a network up changes none of its numbers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from fastml import threads
from fastml._kernels.mlp.shuffling import shuffle
from fastml.neural_network import MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore:Maximum iterations")


@pytest.mark.parametrize("n", [0, 1, 1001, 1002, 1025, 2048, 2049, 4097, 150_000])
@pytest.mark.parametrize("bits", [np.random.MT19937, np.random.PCG64])
def test_the_shuffle_is_numpys(n, bits):
    ours, theirs = np.random.RandomState(bits(n)), np.random.RandomState(bits(n))
    found, expected = np.arange(n), np.arange(n)
    for _ in range(2):
        shuffle(found, ours)
        theirs.shuffle(expected)
    assert_array_equal(found, expected)
    assert ours.randint(2**31) == theirs.randint(2**31)


@pytest.mark.parametrize("d", [55, 63, 64, 130])
@pytest.mark.parametrize("dtype", ["f", "d"])
@pytest.mark.parametrize(("batch_size", "n_targets"), [(47, 1), (1100, 3)])
def test_skipping_zeros(d, dtype, batch_size, n_targets, rng):
    X = (rng.normal(size=(1200, d)) * (rng.random((1200, d)) < 0.05)).astype(dtype)
    Y = rng.normal(size=(1200, n_targets)).squeeze()

    def fit(X, n_threads):
        with threads(n_threads):
            return MLPRegressor(hidden_layer_sizes=70, batch_size=batch_size, max_iter=2, random_state=0).fit(X, Y)

    model, shared, by_entries = fit(X, 1), fit(X, 5), fit(sparse.csr_array(X), 1)
    assert_array_equal(model.coefs_[0], shared.coefs_[0])
    assert model.loss_curve_ == shared.loss_curve_
    assert_allclose(model.coefs_[0], by_entries.coefs_[0], atol=1e-5 if dtype == "f" else 1e-12)
    among_full_rows = np.vstack([X, np.ones((2400, d), dtype)])  # where nothing is skipped
    assert_array_equal(model.predict(X), model.predict(among_full_rows)[:1200])


def test_bands_that_are_updated_together_keep_to_their_own_weights(rng):
    X, y = rng.normal(size=(2000, 10)), rng.normal(size=2000)
    model = MLPRegressor(hidden_layer_sizes=(60, 400), batch_size=50, max_iter=10, random_state=0)
    with threads(1):
        alone = model.fit(X, y).coefs_[0]
    for n_threads in (2, 3, 7) * 3:
        with threads(n_threads):
            assert_array_equal(model.fit(X, y).coefs_[0], alone)


def test_rows_of_no_weight_do_not_change_which_units_drop_out(rng):
    X, y = rng.normal(size=(40, 3)), rng.normal(size=40)
    model = MLPRegressor(hidden_layer_sizes=9, dropout=0.3, max_iter=3, random_state=0)
    without = model.fit(X[5:], y[5:]).coefs_[0]
    assert_array_equal(model.fit(X, y, sample_weight=np.arange(40) >= 5).coefs_[0], without)
