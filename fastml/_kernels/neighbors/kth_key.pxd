# The k-th least of a row's keys, for a search that needs no more than that. For a large k it is much cheaper than a
# heap: keys below a bound are gathered in no order, and now and then the bound drops to the k-th of them.

from libc.math cimport INFINITY, NAN, sqrt

from fastml._kernels.base.scalar cimport ceil_div, count_bits
from fastml._kernels.base.simd cimport (
    LANES,
    at_most,
    bits,
    lane_max,
    lane_min,
    less,
    load,
    splat,
    store,
    vec,
    vmax,
    vmin,
    vselect,
)

cdef enum:
    TRUSTED_PASSES = 4  # after so many interpolations, every other pass halves the range of the exponents


cdef struct KthKey:
    Py_ssize_t k
    double bound  # at least k keys so far are no greater, or it is infinity
    Py_ssize_t count
    double* keys  # those below the bound; there is room for `most_gathered`, the keys of one offer and a vector


cdef inline Py_ssize_t most_gathered(Py_ssize_t k) noexcept nogil:
    return k + k // 4


cdef inline double select_kth(double* keys, Py_ssize_t count, Py_ssize_t k) noexcept nogil:
    """Of finite keys, none negative. Each pass counts those up to a guess, and closes in to the nearest key."""
    cdef Py_ssize_t v, n_within, n_below = 0, n_up_to = count, n_passes = 0, n_vectors = ceil_div(count, LANES)
    cdef vec values, least = splat(INFINITY), greatest = splat(0)
    cdef double guess
    store(keys + count, splat(NAN))
    for v in range(n_vectors):
        least = vmin(load(keys + v * LANES), least)
        greatest = vmax(load(keys + v * LANES), greatest)
    cdef double low = lane_min(least), high = lane_max(greatest)
    while low < high and n_below + 1 < k < n_up_to:  # n_below keys are below `low`, and n_up_to are at most `high`
        n_passes += 1
        guess = low + (high - low) * ((k - n_below - 0.5) / (n_up_to - n_below))
        if n_passes > TRUSTED_PASSES and n_passes % 2:
            guess = sqrt(low) * sqrt(high)
        if not low <= guess < high:
            guess = low
        n_within = 0
        least = splat(high)
        greatest = splat(low)
        for v in range(n_vectors):
            values = load(keys + v * LANES)
            n_within += count_bits(bits(at_most(values, splat(guess))))
            greatest = vselect(at_most(values, splat(guess)), vmax(values, greatest), greatest)
            least = vselect(less(splat(guess), values), vmin(values, least), least)
        if n_within >= k:
            high = lane_max(greatest)
            n_up_to = n_within
        else:
            low = lane_min(least)
            n_below = n_within
    return high if k == n_up_to else low


cdef inline void gather(KthKey* kth, const double* keys, Py_ssize_t count) noexcept nogil:
    """Append the keys below the bound, without a branch. They may lie in the list itself, at its end or later."""
    cdef Py_ssize_t j, end = kth.count
    cdef double key, bound = kth.bound
    cdef double* gathered = kth.keys
    for j in range(count):
        key = keys[j]
        gathered[end] = key
        end += key < bound
    kth.count = end


cdef inline bint offer_to_kth(KthKey* kth, const double* keys, Py_ssize_t count) noexcept nogil:
    """Offer whole vectors of keys, and return whether the bound dropped. NaN is passed over."""
    cdef Py_ssize_t v, n_gathered
    for v in range(count // LANES):
        if bits(less(load(keys + v * LANES), splat(kth.bound))):
            gather(kth, keys + v * LANES, LANES)
    if kth.count < most_gathered(kth.k):
        return False
    kth.bound = select_kth(kth.keys, kth.count, kth.k)
    n_gathered = kth.count
    kth.count = 0
    gather(kth, kth.keys, n_gathered)
    return True


cdef inline double close_kth(KthKey* kth) noexcept nogil:
    return kth.bound if kth.count < kth.k else select_kth(kth.keys, kth.count, kth.k)
