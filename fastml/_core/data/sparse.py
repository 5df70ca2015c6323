"""SciPy's sparse matrices, as plain arrays in one canonical form."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastml._core.data.frames import has
from fastml._core.data.validation import Array, as_array, as_matrix
from fastml._kernels.arrays.extent import extent


@dataclass(frozen=True, slots=True, eq=False)
class Csr:
    """Compressed sparse rows: finite, sorted within each row, with no duplicates and no stored zeros."""

    data: Array  # float32 or float64
    indices: Array  # int32
    indptr: Array  # int64
    shape: tuple[int, int]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.data.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> "Csr":
        """A copy of the rows in a list or a slice."""
        starts = self.indptr[:-1][rows]
        counts = self.indptr[1:][rows] - starts
        indptr = np.concatenate([[0], counts.cumsum()])
        entries = np.arange(indptr[-1]) + (starts - indptr[:-1]).repeat(counts)
        return Csr(self.data[entries], self.indices[entries], indptr, (len(starts), self.shape[1]))

    def __truediv__(self, unit: float) -> "Csr":
        return replace(self, data=self.data / unit)


def is_sparse(X: Any) -> bool:
    return has(X, "tocsr")


def as_csr(X: Any, name: str) -> Csr:
    """Any SciPy sparse matrix or array. It is left as it was, and a clean one's values are not copied."""
    if X.ndim != 2 or 0 in X.shape:
        as_matrix(np.empty([min(size, 1) for size in X.shape]), name)
    if X.shape[1] >= 2**31:
        raise ValueError(f"{name} has {X.shape[1]:,} columns, and sparse input can have up to 2**31 - 1.")
    matrix = X.tocsr()
    csr = checked(Csr(matrix.data, matrix.indices, matrix.indptr, matrix.shape), name)
    rising = np.ones(len(csr.data) + 1, bool)
    np.greater(csr.indices[1:], csr.indices[:-1], out=rising[1:-1])
    rising[csr.indptr] = True
    if not (rising.all() and csr.data.all()):
        matrix = type(matrix)((csr.data, csr.indices, csr.indptr), shape=csr.shape, copy=True)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        csr = checked(Csr(matrix.data, matrix.indices, matrix.indptr, csr.shape), name)
    if not extent(csr.data)[1] < math.inf:
        entry = np.isfinite(csr.data).argmin()
        what = "NaN (a missing value)" if np.isnan(csr.data[entry]) else "infinity"
        row = csr.indptr.searchsorted(entry, "right") - 1
        raise ValueError(
            f"Input {name} contains {what} at row {row}, column {csr.indices[entry]}. "
            "Every entry of a sparse matrix must be finite: drop such rows, or replace the entries in its `data`."
        )
    return csr


def checked(csr: Csr, name: str) -> Csr:
    """The arrays in the kernels' types, with every index in bounds."""
    (n, d), indptr = csr.shape, as_array(csr.indptr, name).astype(np.int64, copy=False)
    if indptr.shape != (n + 1,) or indptr[0] or (indptr[1:] < indptr[:-1]).any():
        raise ValueError(f"The sparse matrix {name} is damaged: its row pointers are out of order.")
    data, indices = as_array(csr.data[: indptr[-1]], name), as_array(csr.indices[: indptr[-1]], name)
    if not len(data) == len(indices) == indptr[-1] or (len(data) and not 0 <= indices.min() <= indices.max() < d):
        raise ValueError(f"The sparse matrix {name} is damaged: an index is out of range.")
    floats = data if data.dtype.kind == "f" else data.astype(np.float64)
    return Csr(floats, indices.astype(np.int32, copy=False), indptr, (int(n), int(d)))


Matrix = Array | Csr


def as_any_matrix(X: Any, name: str, *, half: bool = False) -> Matrix:
    """A dense or sparse matrix of samples by features."""
    if isinstance(X, Csr):
        return X
    return as_csr(X, name) if is_sparse(X) else as_matrix(X, name, half=half)


def dense(X: Matrix) -> Array:
    if not isinstance(X, Csr):
        return X
    array = np.zeros(X.shape, X.dtype)
    array[np.arange(len(X)).repeat(np.diff(X.indptr)), X.indices] = X.data
    return array


def lent(X: Matrix) -> Any:
    """The matrix in a form that a user's function knows, and cannot change ours through."""
    if isinstance(X, Csr):
        from scipy.sparse import csr_matrix

        return csr_matrix((X.data, X.indices, X.indptr), shape=X.shape, copy=True)
    view = X.view()
    view.flags.writeable = False
    return view
