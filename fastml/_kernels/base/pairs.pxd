# The primitives of pairs.h. Cython takes a pair for a number, so `+` adds both members.

from libc.stdint cimport int64_t, uint8_t, uint16_t

from fastml._kernels.base.simd cimport ivec, vec


cdef extern from "pairs.h" nogil:
    ctypedef long long ipair

    ipair make_pair(int64_t first, int64_t second)
    void add_pair(void* aligned, ipair term)
    void add_pair_at(int64_t* words, size_t index, ipair term)
    void place_bytes(uint16_t* out, const uint8_t* bytes, const uint16_t* starts)
    ipair round_pair(const float* p, double a, double b, int shift)
    void store_float_pairs(float* p, vec first, vec second)
    ivec firsts(ivec a, ivec b)
    ivec seconds(ivec a, ivec b)
