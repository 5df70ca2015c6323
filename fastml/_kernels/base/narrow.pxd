from libc.stdint cimport int32_t, uint64_t

from fastml._kernels.base.scalar cimport inlined, lowest_bit
from fastml._kernels.base.simd cimport LANES, load, vec


cdef extern from "narrow.h" nogil:
    enum:
        STRIPE
        PANEL
        VNNI

    void interleave(vec* a, vec* b)
    void swap_blocks_2(vec* a, vec* b)
    void swap_blocks_4(vec* a, vec* b)
    void swap_blocks_8(vec* a, vec* b)
    vec splat32(int32_t x)
    vec add32(vec a, vec b)
    vec subtract32(vec a, vec b)
    vec float_add(vec a, vec b)
    vec float_subtract(vec a, vec b)
    vec float_abs(vec v)
    vec float_mul_add(vec a, vec b, vec c)
    unsigned float_less_bits(vec a, vec b)
    vec load_floats(const void* p)
    void store_floats(void* p, vec v)
    vec load_int32s(const void* p)
    vec code_dot(vec x, vec y, vec total)
    vec byte_gaps(vec x, vec y, vec total)


cdef inline vec load_either(bint floats, const void* row, Py_ssize_t k) noexcept nogil:
    return load_floats(<const float*>row + k) if floats else load(<const double*>row + k)


cdef inline double value_of(bint floats, const void* row, Py_ssize_t k) noexcept nogil:
    return (<const float*>row)[k] if floats else (<const double*>row)[k]


cdef inline inlined transpose_step(int word, int apart, vec* a) noexcept nogil:
    """Mix two rows of a square. All pairs at side / 2 apart, then at side / 4 and so on, make a transposition."""
    if word == 4 and apart <= 2:
        interleave(a, a + apart)
    elif apart * word == 8:
        swap_blocks_2(a, a + apart)
    elif apart * word == 16:
        swap_blocks_4(a, a + apart)
    else:
        swap_blocks_8(a, a + apart)


cdef inline inlined transpose_stage(vec* square, int word, int apart) noexcept nogil:
    cdef int i, side = LANES * 8 // word
    if apart < side:
        for i in range(side // 2):
            transpose_step(word, apart, square + i + (i & -apart))


cdef inline inlined transpose(vec* square, int word) noexcept nogil:
    """Transpose a square of 8- or 4-byte words. As a loop, the stages are too long for GCC to unroll."""
    transpose_stage(square, word, 8)
    transpose_stage(square, word, 4)
    transpose_stage(square, word, 2)
    transpose_stage(square, word, 1)


cdef inline Py_ssize_t list_at_most(
    const float* a, const float* b, Py_ssize_t count, Py_ssize_t first, Py_ssize_t* out
) noexcept nogil:
    """List `first` + i wherever a[i] <= b[i], and return how many. It reads up to a multiple of 64."""
    cdef Py_ssize_t start = 0, n_listed = 0
    cdef uint64_t hits
    cdef int v, shift
    while start < count:
        hits = 0
        for v in range(32 // LANES):
            shift = 2 * LANES * v
            hits |= <uint64_t>float_less_bits(load(b + start + shift), load(a + start + shift)) << shift
        hits = ~hits if count - start >= 64 else ~hits & ((<uint64_t>1 << (count - start)) - 1)
        while hits:
            out[n_listed], hits = first + start + lowest_bit(hits), hits & (hits - 1)
            n_listed += 1
        start += 64
    return n_listed
