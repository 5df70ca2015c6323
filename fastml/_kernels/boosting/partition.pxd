# Dividing a node's rows between its children. The rows keep their order, so memory is read forwards.

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from fastml._kernels.base.words cimport bytes_within, deal_words, pick_bits
from fastml._kernels.boosting.histogram cimport RowList
from fastml._kernels.boosting.table cimport QUAD, BinnedTable, first_entry


cdef enum:
    DEALT = 16  # rows at a time
    WIDEST_MEAN_GAP = 20  # between a node's rows, for it to pay to compare every bin among them

cdef struct Rule:
    const uint8_t* bins  # by row; 63 more may be read
    const uint8_t* goes_left  # by bin
    int least, last  # the bins that go left, if they are a run; or else `last` is negative


cdef inline Py_ssize_t partition(RowList node, Rule rule, uint32_t* spare, uint64_t* flags) noexcept nogil:
    """Put the left child's rows first, and count them. `flags` has a bit for each row they span, and 64 bytes more."""
    cdef uint32_t* rows = node.rows
    cdef const uint8_t* bins = rule.bins
    cdef const uint8_t* goes_left = rule.goes_left
    cdef Py_ssize_t i = 0, j, n_left = 0
    cdef unsigned to_left
    cdef uint32_t row, first
    if rule.last >= 0 and node.count >= DEALT and rows[node.count - 1] - rows[0] < WIDEST_MEAN_GAP * node.count:
        first = rows[0]
        for j in range((rows[node.count - 1] - first) // 64 + 1):
            flags[j] = bytes_within(bins + first + 64 * j, rule.least, rule.last - rule.least)
        while i + DEALT <= node.count:
            to_left = pick_bits(<const uint32_t*>flags, rows + i, first)
            n_left += deal_words(rows + i, to_left, rows + n_left, spare + i - n_left)
            i += DEALT
    while i + DEALT <= node.count:
        to_left = 0
        for j in range(DEALT):
            to_left = 2 * to_left + goes_left[bins[rows[i + DEALT - 1 - j]]]
        n_left += deal_words(rows + i, to_left, rows + n_left, spare + i - n_left)
        i += DEALT
    for j in range(i, node.count):
        row = rows[j]
        rows[n_left] = spare[j - n_left] = row
        n_left += goes_left[bins[row]]
    memcpy(rows + n_left, spare, (node.count - n_left) * sizeof(uint32_t))
    return n_left


cdef inline void read_sparse_bins(BinnedTable table, Py_ssize_t feature, RowList node, uint8_t* bins) noexcept nogil:
    """Write a sparse feature's bin for each of these rows, at the row's number."""
    cdef const int64_t* starts = table.entry_starts + table.features[feature].band * table.n_rows
    cdef const uint32_t* entries = table.entries
    cdef uint32_t first = first_entry(table, feature), span = table.features[feature].n_bins * QUAD, offset, found
    cdef uint8_t usual_bin = table.features[feature].usual_bin
    cdef Py_ssize_t i, row, entry
    for i in range(node.count):
        row = node.rows[i]
        found = 0
        for entry in range(starts[row], starts[row + 1]):
            offset = entries[entry] - first
            found |= (offset + QUAD) & -<uint32_t>((offset < span) & (offset % QUAD == 0))
        bins[row] = found // QUAD - 1 if found else usual_bin
