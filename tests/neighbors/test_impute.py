"""Gaps are filled as the plain definition says."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastml
from fastml.neighbors._impute import fill_gaps


def by_definition(X, table, k, weights):
    filled = X.copy()
    for i, j in np.argwhere(np.isnan(X)):
        squares = (table - X[i]) ** 2
        usable = ~np.isnan(table[:, j]) & ~np.isnan(squares).all(axis=1)
        distances = np.sqrt(np.nanmean(squares[usable], axis=1))
        nearest = distances.argsort(kind="stable")[:k]
        if not len(nearest):
            filled[i, j] = np.nanmean(table[:, j])
            continue
        near = distances[nearest]
        votes = None if weights == "uniform" else 1 / near if near.all() else near == 0
        filled[i, j] = np.average(table[usable, j][nearest], weights=votes)
    return filled


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize(
    ("n", "d", "k", "share"), [(1, 1, 1, 0.5), (9, 3, 20, 0.5), (333, 9, 5, 0.1), (70, 300, 3, 0.01)]
)
@pytest.mark.parametrize("tied", [False, True])
def test_against_the_definition(rng, weights, n, d, k, share, tied):
    whole = 1.6e9 + (rng.integers(3, size=(n + 40, d)) if tied else rng.normal(size=(n + 40, d)))
    whole[1:][rng.random((n + 39, d)) < share] = np.nan
    whole[-1] = np.nan
    table, X = whole[:n], whole[n // 2 :][-60:]
    results = [X.copy(), np.asfortranarray(X).copy("F")]
    for count, filled in zip((1, 3), results, strict=True):
        with fastml.threads(count):
            fill_gaps(filled, table, k, weights)
    assert_array_equal(*results)
    assert_allclose(results[0], by_definition(X, table, k, weights), rtol=0, atol=3e-6)
