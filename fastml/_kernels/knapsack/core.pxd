from libc.stdint cimport int64_t

from fastml._kernels.knapsack.frontier cimport Frontier, SavedTrace
from fastml._kernels.knapsack.relaxation cimport DantzigGap, ItemRun, RunStack


cdef enum:
    MOST_IDLE_FLIPS = 256  # remembered on a side; each can fix more items, but every item is compared with it
    REACHED = -1  # replaces the key of an item that has been flipped or fixed
    INSIDE = -1  # the break packing, where a flip removes an item
    OUTSIDE = 1

cdef struct ValueAndWeight:
    int64_t value, weight

# The items on one side of the break that are still to be flipped.
cdef struct CoreSide:
    int sign  # INSIDE or OUTSIDE
    RunStack unsorted
    ItemRun copies  # of the next item; flipped in bundles of 1, 2, 4, ..., which can make up any number
    Py_ssize_t bundle_size
    double next_density
    int64_t remaining  # the weight that can still be removed (inside), or the value that can still be added (outside)
    ValueAndWeight idle_flips[<Py_ssize_t>MOST_IDLE_FLIPS]  # those that made no new state
    Py_ssize_t n_idle_flips


cdef class KnapsackCore(Frontier):
    cdef CoreSide inside, outside
    cdef Py_ssize_t n_inside  # the items before the break item
    cdef int64_t capacity
    cdef int64_t slack  # the room that the break packing leaves
    cdef double break_density
    cdef int64_t value_divisor  # of every item
    cdef int64_t upper_bound

    # The best packing found: a state, and the indices of the items that are flipped on top of it.
    cdef int64_t incumbent
    cdef SavedTrace incumbent_state
    cdef Py_ssize_t* incumbent_flips
    cdef Py_ssize_t n_incumbent_flips

    cdef int start_at_break(self, values, weights, int64_t capacity, double seconds, double memory_limit) except -1
    cdef int pack_to_break(self) except -1 nogil
    cdef DantzigGap gap(self) noexcept nogil
    cdef bint is_solved(self) noexcept nogil
    cdef int reach_next(self, CoreSide* side) except -1 nogil
    cdef void retire(self, CoreSide* side, ItemRun run) noexcept nogil
    cdef void set_incumbent(self, int64_t value, SavedTrace state) noexcept nogil
    cdef bint probe(self, int64_t value, int64_t weight) noexcept nogil
    cdef int flip_next(self, CoreSide* side) except -1 nogil
    cdef void pack_incumbent(self) noexcept nogil
    cdef int64_t bound_of_states(self) noexcept nogil
    cdef int64_t unproved_value(self) noexcept nogil


cdef inline double relative_rounding() noexcept nogil:
    """Bounds are tested in doubles. Their rounding, and that of the order, is far below this share of all value."""
    return 2.0 ** -48


cdef inline int64_t gcd(int64_t a, int64_t b) noexcept nogil:
    while b:
        a, b = b, a % b
    return a
