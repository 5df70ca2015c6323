# The formulas are at the top of criterion.pyx.

from libc.stdint cimport int32_t, int64_t, uint32_t

from fastml._kernels.base.arena cimport Arena


cpdef enum Impurity:
    SQUARED_ERROR
    GINI
    ENTROPY
    POISSON
    ABSOLUTE_ERROR

# An impurity, and the data that it is taken over.
cdef struct Criterion:
    Impurity impurity
    Py_ssize_t n_outputs
    Py_ssize_t n_classes  # the most in any output; 0 in regression
    const int32_t* classes  # (n, n_outputs); null in regression
    const double* targets  # (n, n_outputs); null in classification
    const double* weights  # (n,); or null for ones
    bint counts_rows  # whether there is a plane for that

# One node's sums, in units that make each a whole number below 2^51. A plane is one kind of sum. Plane 0 is the
# weight, and plane 1 + k is slot k, which is a class or an output. If rows are counted, that is the last plane.
cdef struct NodeStats:
    Criterion criterion
    Py_ssize_t n_rows, n_slots, n_planes
    bint by_class  # a row adds its weight to its class's plane, or else an amount to each output's
    int64_t* terms  # (1 + n_outputs, stride), by item: the weight, and then each output's plane or amount
    Py_ssize_t stride
    int64_t* ends  # (n_planes, 2): zero, and the total
    double weight, lightest  # W, and the least of a row
    double* totals  # T, by slot
    double* scales  # by slot
    double* origins  # by output: a target is origin + unit * amount / weight
    double unit
    bint has_zero  # among the targets
    double* means  # by slot: of the shares, or of the targets in units
    double weight_scale  # from the caller's units to these
    double gain_unit  # from these units to the caller's
    int32_t* plane_of_class  # (n_outputs, n_classes); 0 between uses
    int32_t* class_of_slot


cdef int init_node_stats(NodeStats* node, Arena arena, Criterion criterion, Py_ssize_t most_rows) except -1
cdef bint sum_node(NodeStats* node, const uint32_t* rows, Py_ssize_t n_rows) noexcept nogil
cdef double greatest_gain(const NodeStats* node) noexcept nogil


cdef inline Py_ssize_t most_planes(const Criterion* criterion) noexcept nogil:
    return 2 + criterion.n_outputs * max(criterion.n_classes, 1)


cdef inline bint is_divergence(Impurity impurity) noexcept nogil:
    return impurity == Impurity.ENTROPY or impurity == Impurity.POISSON
