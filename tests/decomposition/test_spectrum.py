"""The small symmetric eigenproblem, against LAPACK."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastml._core.linalg.spectrum import spectrum_of


def symmetric(kind, n, rng):
    A, steps = rng.normal(size=(n, n)), np.arange(n)
    grades, turn = 10.0 ** np.linspace(0, -100, n), np.linalg.qr(A)[0]
    return {
        "indefinite": A + A.T,
        "zero": 0 * A,
        "diagonal": np.diag(A[0]),
        "ones": np.ones((n, n)),
        "falling": A @ A.T * grades * grades[:, None],
        "rising": (A @ A.T * grades * grades[:, None])[::-1, ::-1],
        "repeated": turn * (steps % 3) @ turn.T,
        "wilkinson": np.diag(np.abs(steps - n // 2)) + np.eye(n, k=1) + np.eye(n, k=-1),
        "hollow": np.eye(n, k=1) + np.eye(n, k=-1),
    }[kind]


@pytest.mark.parametrize(
    "kind", ["indefinite", "zero", "diagonal", "ones", "falling", "rising", "repeated", "wilkinson", "hollow"]
)
@pytest.mark.parametrize(("n", "scale"), [(1, 1), (2, 1e200), (3, 1), (21, 1e-200), (64, 1), (131, 1), (401, 1)])
def test_the_eigenpairs(kind, n, scale, rng):
    matrix = symmetric(kind, n, rng)
    values, vectors = spectrum_of(np.tril(matrix) * scale)
    expected = np.linalg.eigvalsh(matrix)[::-1]
    allowed = 1e-13 * np.abs(expected).max()
    assert_allclose(values / scale, expected, atol=allowed, rtol=0)
    assert_allclose(vectors @ vectors.T, np.eye(n), atol=1e-13)
    assert_allclose(vectors @ matrix, values[:, None] / scale * vectors, atol=allowed, rtol=0)
