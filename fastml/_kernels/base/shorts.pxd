# The primitives of shorts.h.

from fastml._kernels.base.simd cimport vec


cdef extern from "shorts.h" nogil:
    void store_shorts(void* p, vec v)
    vec short_dot(vec x, vec y, vec total)
