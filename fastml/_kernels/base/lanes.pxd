# Moving integers between the lanes of a vector.

from libc.stdint cimport int64_t

from fastml._kernels.base.simd cimport LANES, isplat, ivec, vec


cdef extern from "lanes.h" nogil:
    ivec lane_numbers()
    vec from_signed(ivec v)
    ivec permute(ivec v, ivec source)
    ivec exchange(ivec v, int d)  # lane i gets lane i ^ d
    ivec slide(ivec v, int d)  # lane i gets lane max(i - d, 0)
    void store_chosen(int64_t* p, unsigned chosen, ivec v)
    int count_lanes(unsigned chosen)


cdef inline ivec last_lane(ivec v) noexcept nogil:
    """In every lane."""
    return permute(v, isplat(LANES - 1))


cdef inline ivec running_sums(ivec v) noexcept nogil:
    """Lane i gets the sum of lanes 0 to i (Hillis and Steele, 1986, "Data parallel algorithms")."""
    cdef int d = 1
    while d < LANES:
        v = v + (slide(v, d) & ((isplat(d - 1) - lane_numbers()) >> 63))
        d *= 2
    return v
