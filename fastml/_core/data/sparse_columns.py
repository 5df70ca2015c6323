"""Leaving out a sparse matrix's empty columns, so that work on its columns follows the stored entries."""

import numpy as np

from fastml._core.data.sparse import Csr
from fastml._core.data.validation import Array


def narrowed(X: Csr) -> tuple[Csr, Array]:
    """X with no more columns than entries, and which columns those are. The ones left out are empty."""
    if X.shape[1] <= len(X.data):
        return X, np.arange(X.shape[1])
    used, places = np.unique(np.concatenate([X.indices, [0]]), return_inverse=True)  # column 0 stays, so one does
    return Csr(X.data, places[:-1].astype(np.int32), X.indptr, (len(X), len(used))), used
