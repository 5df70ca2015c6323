from libc.stdint cimport int64_t, uint32_t, uint64_t

from fastml._kernels.base.pool cimport Job

# A key of under 31 bits above an item of 32, so that entries compare as their keys do.
ctypedef int64_t Entry

cdef union DoubleBits:
    double real
    uint64_t word


cdef void sort_entries(Job job, int worker, Entry* entries, Entry* scratch, Py_ssize_t n) noexcept nogil
cdef Py_ssize_t rank_values(
    Job job, int worker, const uint64_t* values, Entry* entries, Entry* scratch, Py_ssize_t n
) noexcept nogil


cdef inline Entry make_entry(uint32_t key, uint32_t item) noexcept nogil:
    return <Entry>(<uint64_t>key << 32 | item)


cdef inline uint32_t key_of(Entry entry) noexcept nogil:
    return <uint64_t>entry >> 32


cdef inline uint32_t item_of(Entry entry) noexcept nogil:
    return <uint32_t>entry


cdef inline uint64_t ordered_bits(double value) noexcept nogil:
    """An integer that rises with the value. NaN alone gives 0, and the two zeros are equal."""
    cdef DoubleBits bits
    bits.real = value + 0.0  # -0.0 becomes 0.0
    cdef uint64_t if_negative = <int64_t>bits.word >> 63
    return 0 if value != value else bits.word ^ (if_negative | <uint64_t>1 << 63)
