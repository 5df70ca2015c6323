# The vectors of float32 in floats.h. As with those of simd.pxd, arithmetic operators work lane by lane.

from libc.stdint cimport int32_t


cdef extern from "floats.h" nogil:
    enum: FLOAT_LANES
    ctypedef float fvec

    fvec fsplat(float x)
    fvec fiota()
    fvec fload(const float* p)
    void fstore(float* p, fvec v)
    unsigned fless_bits(fvec a, fvec b)
    fvec fselect_less(fvec a, fvec b, fvec yes, fvec no)
    fvec fvmin(fvec a, fvec b)
    fvec fvmax(fvec a, fvec b)
    fvec rough_inverse(fvec v)
    fvec rough_inverse_root(fvec v)
    float flane_sum(fvec v)
    void gather_pairs(const float* table, int stride, const int32_t* index, fvec* x, fvec* y)
