# Histograms: the sums of the rows' gradients and curvatures, and their count, in each bin of each feature.
#
# The sums are integers, so they are exact. They do not depend on the order of the rows or on who added them, and a
# node's histogram is exactly its parent's less its sibling's. One vector addition enters a row in a bin.

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from fastml._kernels.base.pairs cimport add_pair, ipair, make_pair, round_pair
from fastml._kernels.base.scalar cimport inlined, prefetch
from fastml._kernels.base.simd cimport LANES, iload, istore
from fastml._kernels.boosting.table cimport QUAD, BinnedTable


cdef enum:
    SUM_BITS = 51  # so that a sum is exact as a double, and any instruction set converts it with one addition
    MOST_QUADS = 8  # in one pass over the rows
    AHEAD = 24  # rows that are fetched early; a list of rows is followed by as many spare places

cdef struct Sums:
    int64_t gradient
    uint64_t rest  # the curvature, above the count

cdef struct Gradients:  # those of one tree
    const float* pairs  # (n_training, 2): each row's gradient and curvature, times its weight
    double gradient_scale, curvature_scale  # the powers of two that bring them to fixed point
    int count_bits

cdef struct RowList:
    uint32_t* rows
    Py_ssize_t count


cdef inline Sums plus(Sums a, Sums b) noexcept nogil:
    return Sums(a.gradient + b.gradient, a.rest + b.rest)


cdef inline Sums minus(Sums a, Sums b) noexcept nogil:
    return Sums(a.gradient - b.gradient, a.rest - b.rest)


cdef inline ipair term_of(Gradients gradients, size_t row) noexcept nogil:
    return make_pair(0, 1) + round_pair(
        gradients.pairs + 2 * row, gradients.gradient_scale, gradients.curvature_scale, gradients.count_bits
    )


cdef inline Sums sum_rows(Gradients gradients, Py_ssize_t start, Py_ssize_t end) noexcept nogil:
    cdef ipair total = make_pair(0, 0)
    cdef Sums sums
    cdef Py_ssize_t row
    for row in range(start, end):
        total = total + term_of(gradients, row)
    memcpy(&sums, &total, sizeof(Sums))
    return sums


cdef inline inlined fill_quads(
    Sums** quads, int n_whole, int n_further, const uint8_t* bins, size_t stride, Gradients gradients, RowList node
) noexcept nogil:
    cdef Py_ssize_t i
    cdef size_t ahead, word
    cdef uint32_t four_bins
    cdef const uint8_t* row_bins
    cdef char* quad
    cdef ipair term
    cdef int q, j
    for i in range(node.count):
        ahead = node.rows[i + AHEAD]
        prefetch(bins + ahead * stride)
        prefetch(bins + ahead * stride + n_whole * QUAD + n_further - 1)
        prefetch(gradients.pairs + 2 * ahead)
        term = term_of(gradients, node.rows[i])
        row_bins = bins + node.rows[i] * stride
        for q in range(n_whole):
            quad = <char*>quads[q]
            memcpy(&four_bins, row_bins + q * QUAD, QUAD)
            word = <size_t>four_bins * QUAD * sizeof(Sums)
            for j in range(QUAD):
                add_pair(quad + (word >> 8 * j & 255 * QUAD * sizeof(Sums)) + j * sizeof(Sums), term)
        for j in range(QUAD - 1):
            if j < n_further:
                add_pair(quads[n_whole] + <size_t>row_bins[n_whole * QUAD + j] * QUAD + j, term)


cdef inline void fill_dense(
    BinnedTable table, Py_ssize_t first, Py_ssize_t end, Gradients gradients, RowList node, Sums* histogram
) noexcept nogil:
    """Enter the rows in at most MOST_QUADS quads."""
    cdef Sums* quads[MOST_QUADS]
    cdef Py_ssize_t q, n_features = min(end * QUAD, table.n_dense) - first * QUAD
    for q in range(first, end):
        quads[q - first] = histogram + table.quad_starts[q]
    fill_quads(
        quads, n_features // QUAD, n_features % QUAD, table.by_row + first * QUAD, table.n_dense, gradients, node
    )


cdef inline void fill_sparse(
    BinnedTable table, Py_ssize_t band, Gradients gradients, RowList node, Sums* histogram
) noexcept nogil:
    """Enter the rows in one band, leaving out the usual bins."""
    cdef const int64_t* starts = table.entry_starts + band * table.n_rows
    cdef const uint32_t* entries = table.entries
    cdef Py_ssize_t i, row, entry
    cdef ipair term
    for i in range(node.count):
        if i + AHEAD < node.count:
            prefetch(starts + node.rows[i + AHEAD])
            prefetch(entries + starts[node.rows[i + AHEAD // 2]])
        row = node.rows[i]
        term = term_of(gradients, row)
        for entry in range(starts[row], starts[row + 1]):
            add_pair(histogram + entries[entry], term)


cdef inline void fill_usual_bins(BinnedTable table, Py_ssize_t quad, Sums total, Sums* histogram) noexcept nogil:
    """Give each sparse feature's usual bin what its bins lack of the node's total."""
    cdef Sums entered[QUAD]
    cdef Sums* bins = histogram + table.quad_starts[quad]
    cdef Sums* usual
    cdef Py_ssize_t bin, j
    for j in range(QUAD):
        entered[j] = Sums(0, 0)
    for bin in range((table.quad_starts[quad + 1] - table.quad_starts[quad]) // QUAD):
        add_entries(entered, bins + bin * QUAD, QUAD)
    for j in range(QUAD):
        usual = bins + table.features[quad * QUAD + j].usual_bin * QUAD + j
        usual[0] = plus(usual[0], minus(total, entered[j]))


cdef inline void add_entries(Sums* sums, const Sums* terms, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t v
    for v in range(2 * count // LANES):
        istore(sums + v * (LANES // 2), iload(sums + v * (LANES // 2)) + iload(terms + v * (LANES // 2)))


cdef inline void subtract_entries(Sums* sums, const Sums* terms, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t v
    for v in range(2 * count // LANES):
        istore(sums + v * (LANES // 2), iload(sums + v * (LANES // 2)) - iload(terms + v * (LANES // 2)))
