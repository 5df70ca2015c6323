# Sums of a node's terms by bucket, where an entry's bucket is (key - least) >> shift.

from libc.stdint cimport int64_t, uint32_t
from libc.stdlib cimport llabs

from fastml._kernels.base.scalar cimport inlined
from fastml._kernels.tree.criterion cimport NodeStats
from fastml._kernels.tree.sort cimport Entry, item_of, make_entry


cdef struct Histogram:
    int64_t* sums  # (planes, stride), zeroed by the caller
    Py_ssize_t stride
    uint32_t least
    int shift
    int64_t* variations  # (outputs, stride), for the sums of the amounts' sizes; or null


cdef inline Py_ssize_t bucket_of(const Histogram* histogram, Entry entry) noexcept nogil:
    return (entry - make_entry(histogram.least, 0)) >> (32 + histogram.shift)


cdef inline inlined add_output(
    const NodeStats* node, Histogram histogram, const Entry* entries, Py_ssize_t count, Py_ssize_t output,
    bint with_weights,
) noexcept nogil:
    cdef const int64_t* weights = node.terms
    cdef const int64_t* terms = node.terms + (1 + output) * node.stride
    cdef int64_t* sums = histogram.sums
    cdef int64_t* amounts = sums + (1 + output) * histogram.stride
    cdef int64_t* variations = histogram.variations
    cdef Py_ssize_t i, bucket, item
    cdef int64_t term
    if node.by_class:
        for i in range(count):
            bucket, item = bucket_of(&histogram, entries[i]), item_of(entries[i])
            term = weights[item]
            sums[terms[item] * histogram.stride + bucket] += term
            if with_weights:
                sums[bucket] += term
        return
    for i in range(count):
        bucket, item = bucket_of(&histogram, entries[i]), item_of(entries[i])
        term = terms[item]
        if with_weights:
            sums[bucket] += weights[item]
        amounts[bucket] += term
        if variations:
            variations[output * histogram.stride + bucket] += llabs(term)


cdef inline void fill_histogram(
    const NodeStats* node, Histogram histogram, const Entry* entries, Py_ssize_t count
) noexcept nogil:
    cdef int64_t* counts = histogram.sums + (1 + node.n_slots) * histogram.stride
    cdef Py_ssize_t i, output
    add_output(node, histogram, entries, count, 0, True)
    for output in range(1, node.criterion.n_outputs):
        add_output(node, histogram, entries, count, output, False)
    if node.criterion.counts_rows:
        for i in range(count):
            counts[bucket_of(&histogram, entries[i])] += 1
