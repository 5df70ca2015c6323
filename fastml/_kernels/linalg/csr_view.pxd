# A Csr with float64 values as the kernels read it, and its chunks of rows.

from libc.stdint cimport int32_t, int64_t


cdef enum:
    CHUNK_NANOSECONDS = 50_000


cdef struct CsrView:
    const double* data  # (n_stored,)
    const int32_t* indices  # (n_stored,), rising within each row
    const int64_t* indptr  # (n + 1,)
    Py_ssize_t n, d, n_stored


cdef inline CsrView view_of(X) except *:
    """It is valid for as long as X lives."""
    cdef const double[::1] data = X.data
    cdef const int32_t[::1] indices = X.indices
    cdef const int64_t[::1] indptr = X.indptr
    cdef CsrView view = CsrView(NULL, NULL, &indptr[0], X.shape[0], X.shape[1], data.shape[0])
    if view.n_stored:
        view.data = &data[0]
        view.indices = &indices[0]
    return view


cdef inline Py_ssize_t count_chunks(CsrView X, double nanoseconds) noexcept nogil:
    """For a pass over the rows that takes so long. It ignores the threads."""
    return min(X.n, 1 + <Py_ssize_t>(nanoseconds / <double>CHUNK_NANOSECONDS))


cdef inline Py_ssize_t first_row(CsrView X, Py_ssize_t chunk, Py_ssize_t n_chunks) noexcept nogil:
    """Where a chunk starts, if each has an equal share of the rows and entries together."""
    cdef double before = <double>chunk / n_chunks * (X.n + X.n_stored)
    cdef Py_ssize_t low = 0, high = X.n, middle
    while low < high:
        middle = (low + high) // 2
        if middle + X.indptr[middle] < before:
            low = middle + 1
        else:
            high = middle
    return low
