# The first layer's two products when X is sparse. Each stored entry adds a multiple of one row to another, and the
# biases are the weights of one more column, of ones.

from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from fastml._kernels.arrays.sparse_rows cimport RowEntries, SparseRows, entries_of
from fastml._kernels.base.arena cimport Arena
from fastml._kernels.base.counting_sort cimport claim_place, open_buckets
from fastml._kernels.base.dtypes cimport Real
from fastml._kernels.base.pool cimport Job
from fastml._kernels.base.scalar cimport ceil_div, round_up
from fastml._kernels.linalg.matmul cimport Strided
from fastml._kernels.mlp.network cimport BAND, ROW_PADDING, RUN, row_of


cdef struct BatchEntry:
    double value
    int32_t row  # within its run
    int32_t column  # within its band


cdef struct BatchEntries:  # a bucket for each run of RUN rows and band of BAND columns, in the order of the rows
    BatchEntry* entries
    int32_t* buckets  # by entry, before the sort
    int64_t* starts
    Py_ssize_t n_bands


cdef inline void add_multiple(Real* total, Real factor, const Real* row, Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(width):
        total[j] += factor * row[j]


cdef inline void add_row(char* total, double factor, Strided matrix, Py_ssize_t i, Py_ssize_t width) noexcept nogil:
    """total += factor x row i of the matrix, in the matrix's type and to the end of its padding."""
    cdef Py_ssize_t padded = round_up(width, ROW_PADDING)
    if matrix.across == sizeof(float):
        add_multiple[float](<float*>total, <float>factor, <const float*>row_of(matrix, i), padded)
    else:
        add_multiple[double](<double*>total, factor, <const double*>row_of(matrix, i), padded)


cdef inline void weigh_row(SparseRows X, Py_ssize_t i, Strided weights, Py_ssize_t width, char* out) noexcept nogil:
    """out = (row i of X, 1) x weights."""
    cdef RowEntries row = entries_of(X, i)
    cdef Py_ssize_t e
    memset(out, 0, round_up(width, ROW_PADDING) * weights.across)
    for e in range(row.count):
        add_row(out, row.values[e], weights, row.columns[e], width)
    add_row(out, 1, weights, X.d, width)


cdef inline int allocate_batch(BatchEntries* batch, Arena arena, SparseRows X, Py_ssize_t n_rows) except -1:
    cdef Py_ssize_t n_entries = min(n_rows * X.longest, <Py_ssize_t>X.starts[X.n]) + n_rows
    batch.n_bands = ceil_div(X.d + 1, BAND)
    cdef Py_ssize_t n_buckets = ceil_div(n_rows, RUN) * batch.n_bands
    if n_buckets >= 2**31:
        raise ValueError(f"A batch of {n_rows:,} rows of {X.d:,} features is too large. Lower batch_size.")
    batch.entries = <BatchEntry*>arena.allocate(n_entries, sizeof(BatchEntry))
    batch.buckets = arena.new_int32s(n_entries)
    batch.starts = arena.new_int64s(n_buckets + 2)
    return 0


cdef inline int sort_batch(
    BatchEntries* batch, Job job, SparseRows X, const Py_ssize_t* rows, Py_ssize_t n_rows
) except -1 nogil:
    cdef Py_ssize_t i, e, first_bucket, column, count = 0
    cdef RowEntries row
    for i in range(n_rows):
        row = entries_of(X, rows[i])
        first_bucket = i // RUN * batch.n_bands
        for e in range(row.count):
            batch.buckets[count + e] = first_bucket + row.columns[e] // BAND
        batch.buckets[count + row.count] = first_bucket + X.d // BAND
        count += row.count + 1
    open_buckets(batch.buckets, count, ceil_div(n_rows, RUN) * batch.n_bands, batch.starts)
    count = 0
    for i in range(n_rows):
        if i % RUN == RUN - 1:
            job.check()
        row = entries_of(X, rows[i])
        for e in range(row.count + 1):
            column = row.columns[e] if e < row.count else X.d
            batch.entries[claim_place(batch.starts, batch.buckets[count + e])] = BatchEntry(
                row.values[e] if e < row.count else 1, i % RUN, column % BAND
            )
        count += row.count + 1
    return 0


cdef inline void sum_band_gradient(
    const BatchEntries* batch, Py_ssize_t run, Py_ssize_t band, Strided errors, Py_ssize_t width, Strided sums
) noexcept nogil:
    """sums (BAND, width) = the band's columns' x errors, whose first row is the run's first."""
    cdef Py_ssize_t e, bucket = run * batch.n_bands + band
    cdef BatchEntry entry
    memset(row_of(sums, 0), 0, BAND * sums.down)
    for e in range(batch.starts[bucket], batch.starts[bucket + 1]):
        entry = batch.entries[e]
        add_row(row_of(sums, entry.column), entry.value, errors, entry.row, width)
