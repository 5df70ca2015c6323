"""Eigenvectors, for a loop that runs kernels in between."""

import numpy as np

from fastml._core.data.validation import Array
from fastml._kernels.linalg.eigen import eigenpairs

_MOST_ROWS_ALONE = 400  # LAPACK's lead on a larger matrix is worth the cores on which its threads then spin


def spectrum_of(matrix: Array) -> tuple[Array, Array]:
    """The eigenvalues of a finite symmetric matrix, falling, and their vectors as rows. It reads the lower triangle."""
    if len(matrix) <= _MOST_ROWS_ALONE:
        return eigenpairs(matrix)
    values, vectors = np.linalg.eigh(matrix)
    return values[::-1], vectors.T[::-1]
