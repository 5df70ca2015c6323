# Histograms: the sums of the rows' gradients and curvatures, and their count, in each bin of each feature.
#
# The sums are integers, so they are exact. They do not depend on the order of the rows or on who added them, and a
# node's histogram is exactly its parent's less its sibling's. One vector addition enters a row in a bin.

from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from fastml._kernels.base.narrow cimport load_floats
from fastml._kernels.base.pairs cimport add_pair, add_pair_at, firsts, ipair, make_pair, place_bytes, round_pair
from fastml._kernels.base.scalar cimport inlined, prefetch
from fastml._kernels.base.simd cimport LANES, as_doubles, as_integers, ilane, iload, isplat, istore, ivec, splat, vec
from fastml._kernels.boosting.table cimport QUAD, BinnedTable, first_entry


cdef enum:
    SUM_BITS = 51  # so that a sum is exact as a double, and any instruction set converts it with one addition
    MOST_QUADS = 8  # in one pass over the rows
    BAND_WIDTH = 32  # their features
    PIECE = 16  # bins of a row that are read at once
    BATCH = 16  # rows
    AHEAD = 48  # rows that are fetched early; a list of rows is followed by as many spare places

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
    """The total of `term_of`, for a vector of rows at a time."""
    cdef ivec total = isplat(0)
    cdef vec bias = splat(1.5 * 2.0 ** 52)
    cdef vec scales = as_doubles(
        firsts(as_integers(splat(gradients.gradient_scale)), as_integers(splat(gradients.curvature_scale)))
    )
    cdef Py_ssize_t v, row, n_vectors = (end - start) // (LANES // 2)
    for v in range(n_vectors):
        total = total + as_integers(load_floats(gradients.pairs + 2 * start + v * LANES) * scales + bias)
        total = total - as_integers(bias)
    cdef Sums sums = Sums(0, n_vectors * (LANES // 2))
    for v in range(LANES // 2):
        sums = plus(sums, Sums(ilane(total, 2 * v), <uint64_t>ilane(total, 2 * v + 1) << gradients.count_bits))
    cdef ipair rest = make_pair(sums.gradient, sums.rest)
    for row in range(start + n_vectors * (LANES // 2), end):
        rest = rest + term_of(gradients, row)
    memcpy(&sums, &rest, sizeof(Sums))
    return sums


cdef inline inlined fill_features(
    int64_t* words, const uint16_t* starts, int n_whole, int n_further, const uint8_t* bins, size_t stride,
    Gradients gradients, RowList node,
) noexcept nogil:
    """Enter the rows in some whole quads, and further features. A row's bins become places a batch beforehand."""
    cdef uint16_t places[BATCH][BAND_WIDTH]
    cdef ipair terms[BATCH]
    cdef ipair term
    cdef Py_ssize_t i, count
    cdef size_t row
    cdef int q, j
    cdef size_t last_piece = n_whole * QUAD + n_further - PIECE if n_whole * QUAD >= PIECE else 0
    while node.count:
        count = min(node.count, <Py_ssize_t>BATCH)
        for i in range(count):
            row = node.rows[i]
            terms[i] = term_of(gradients, row)
            place_bytes(places[i], bins + row * stride, starts)
            if last_piece:
                place_bytes(places[i] + last_piece, bins + row * stride + last_piece, starts + last_piece)
        for i in range(count):
            row = node.rows[i + AHEAD]
            prefetch(bins + row * stride)
            prefetch(bins + row * stride + last_piece + PIECE - 1)
            prefetch(gradients.pairs + 2 * row)
            term = terms[i]
            for q in range(n_whole):
                for j in range(QUAD):
                    add_pair_at(words, places[i][q * QUAD + j], term)
            for j in range(QUAD - 1):
                if j < n_further:
                    add_pair_at(words, places[i][n_whole * QUAD + j], term)
        node = RowList(node.rows + count, node.count - count)


cdef inline void fill_dense(
    BinnedTable table, Py_ssize_t first, Py_ssize_t end, Gradients gradients, RowList node, Sums* histogram
) noexcept nogil:
    """Enter the rows in at most MOST_QUADS quads. The loop is compiled for each number of them."""
    cdef uint16_t starts[BAND_WIDTH]
    cdef int64_t* words = <int64_t*>(histogram + table.quad_starts[first])
    cdef const uint8_t* bins = table.by_row + first * QUAD
    cdef int j, width = min(end * QUAD, table.n_dense) - first * QUAD, n_whole = width // QUAD
    memset(starts, 0, sizeof(starts))
    for j in range(width):
        starts[j] = 2 * (first_entry(table, first * QUAD + j) - table.quad_starts[first])
    if n_whole == 0:
        fill_features(words, starts, 0, width % QUAD, bins, table.n_dense, gradients, node)
    elif n_whole == 1:
        fill_features(words, starts, 1, width % QUAD, bins, table.n_dense, gradients, node)
    elif n_whole == 2:
        fill_features(words, starts, 2, width % QUAD, bins, table.n_dense, gradients, node)
    elif n_whole == 3:
        fill_features(words, starts, 3, width % QUAD, bins, table.n_dense, gradients, node)
    elif n_whole == 4:
        fill_features(words, starts, 4, width % QUAD, bins, table.n_dense, gradients, node)
    elif n_whole == 5:
        fill_features(words, starts, 5, width % QUAD, bins, table.n_dense, gradients, node)
    elif n_whole == 6:
        fill_features(words, starts, 6, width % QUAD, bins, table.n_dense, gradients, node)
    elif n_whole == 7:
        fill_features(words, starts, 7, width % QUAD, bins, table.n_dense, gradients, node)
    else:
        fill_features(words, starts, MOST_QUADS, 0, bins, table.n_dense, gradients, node)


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
