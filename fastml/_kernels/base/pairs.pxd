# The primitives of pairs.h. Cython takes a pair for a number, so `+` adds both members.

from libc.stdint cimport int64_t, uint32_t

from fastml._kernels.base.simd cimport ivec, vec


cdef extern from "pairs.h" nogil:
    ctypedef long long ipair

    ipair make_pair(int64_t first, int64_t second)
    void add_pair(void* aligned, ipair term)
    ipair round_pair(const float* p, double a, double b, int shift)
    void store_float_pairs(float* p, vec first, vec second)
    ivec firsts(ivec a, ivec b)
    ivec seconds(ivec a, ivec b)
    int deal_words(const uint32_t* words, unsigned to_first, uint32_t* first, uint32_t* second)
