from libc.math cimport INFINITY
from libc.stdint cimport int32_t

from fastml._kernels.base.pool cimport Job
from fastml._kernels.base.scalar cimport lowest_bit
from fastml._kernels.base.simd cimport LANES, bits, equal, lane_min, load, splat, vec, vmin


cdef enum:  # in the basis, beside the numbers of columns
    DROPPED = -1  # a column that the node does not have, whose amount must come to 0
    FIRST_SLACK = -2  # the slack of row i is FIRST_SLACK - i

# A change of one group's key: the number of its option is XORed with `change`.
cdef struct Move:
    int32_t group, change

# A packing, which has one option of each group as its key, and the moves that are open from it. It is one block of
# memory. Each move is a column. The columns of a group lie side by side, and at most one of them may be taken.
cdef struct Node:
    Py_ssize_t n_rows, n_slots  # the limits; and as many, rounded up to whole vectors
    Py_ssize_t size, stride  # the columns, likewise
    Py_ssize_t n_bytes
    double value  # of the keys
    double* room  # that they leave in each row, which may be negative
    double* changes  # n_rows + 1 rows: what each column adds to each weight, and last to the value
    Move* moves

    Py_ssize_t* keys  # only at the root. Any other node lists the moves that lead to it from there.
    Move* taken
    Py_ssize_t n_taken, most_taken

    Py_ssize_t* basis  # what is in each slot
    double* inverse  # of the basis, a column at a time
    double* prices  # of the rows
    double* losses  # the reduced costs: a packing falls short of `bound` by those of all the columns that it takes
    double* nudges  # the least losses, far below rounding. They keep ties from stalling the pivots, and order them.
    double bound, margin  # the margin is the part of the bound that covers rounding

    double* amounts  # by slot: the basic solution
    double* by_slot  # work space
    double* direction  # by row: where the prices are heading
    double* trial_prices
    double* slopes  # by column: of the losses, in that direction
    double* ratios  # by column: how far the prices can go before its loss is 0
    double* least_ratios  # by block of columns

    # For the search
    double* waiting  # the losses of the columns that have not been branched on, and infinity for the others
    int32_t* kept  # the columns of a child
    bint branched
    Node* parent


cdef class LinearRelaxation(Job):
    cdef Node* root
    cdef object root_keys
    cdef double* spans  # for each row, and last for the value: the most by which two packings differ

    cdef bint solve(self, Node* node, double target, int worker) noexcept nogil
    cdef double price(self, Node* node, const double* prices) noexcept nogil
    cdef void enter(self, Node* node, Py_ssize_t slot, Py_ssize_t entering, double step) noexcept nogil


cdef Node* new_node(Py_ssize_t n_rows, Py_ssize_t size, Py_ssize_t n_taken) noexcept nogil
cdef Node* child_of(const Node* parent, Py_ssize_t size, Py_ssize_t column, bint with_basis) noexcept nogil


cdef inline double least_of(const double* numbers, Py_ssize_t count) noexcept nogil:
    """It reads whole vectors, so the last must be filled up with infinity."""
    cdef vec least = splat(INFINITY)
    cdef Py_ssize_t j = 0
    while j < count:
        least = vmin(least, load(numbers + j))
        j += LANES
    return lane_min(least)


cdef inline Py_ssize_t place_of(const double* numbers, double number) noexcept nogil:
    """The first place of a number that is known to be there."""
    cdef Py_ssize_t j = 0
    while not bits(equal(load(numbers + j), splat(number))):
        j += LANES
    return j + lowest_bit(bits(equal(load(numbers + j), splat(number))))
