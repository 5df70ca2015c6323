from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t, uint32_t

from fastml._kernels.base.arena cimport Arena


cdef enum:
    MOST_BINS = 256
    BIN_SET_BYTES = 32  # a bit for each
    MISSING_BIN = 0  # in every feature; the values' bins follow it
    QUAD = 4  # features whose histograms are interleaved, so that each of their bins is one cache line

cdef struct Feature:
    int64_t first  # where its column's thresholds start, or its column's `places` if it is categorical
    int32_t column  # in X; -1 in a gap that completes a quad
    int32_t n_bins  # with the missing one
    int32_t band  # of a sparse feature
    uint8_t usual_bin  # that of the rows for which a sparse feature has no entry
    uint8_t is_categorical
    uint8_t is_divided  # it is one of several that share a column's categories
    uint8_t has_missing  # among the training rows
    int8_t slope  # 1 if the model must rise with it, and -1 if it must fall


cdef class BinnedTable(Arena):
    cdef readonly Py_ssize_t n_rows, n_training  # the rows held out come last
    cdef readonly Py_ssize_t n_columns  # of X
    cdef Feature* features  # (n_quads * QUAD,), the dense ones first
    cdef Py_ssize_t n_dense, n_dense_quads, n_quads
    cdef const Py_ssize_t* quad_starts  # (n_quads + 1,), in a histogram's entries
    cdef uint8_t* by_feature  # (n_dense, n_rows), for partitions
    cdef uint8_t* by_row  # (n_training, n_dense), for histograms
    cdef Py_ssize_t n_bands  # runs of sparse quads
    cdef const Py_ssize_t* band_starts  # (n_bands + 1,), in quads
    cdef int64_t* entry_starts  # (n_bands, n_rows), and the end
    cdef uint32_t* entries  # each a place in a histogram
    cdef double updates_per_row  # of a histogram, on average


cdef inline Py_ssize_t first_entry(BinnedTable table, Py_ssize_t feature) noexcept nogil:
    """The place of a feature's first bin in a histogram. Each further bin is QUAD places on."""
    return table.quad_starts[feature // QUAD] + feature % QUAD
