# A stored tree as a walk reads it, and the rule for which side of a split a value goes to.
#
# The arrays are those of `fastml.tree.Tree`, which says what they mean. Users can edit them, so nothing in them is
# trusted.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t

from fastml._kernels.tree.feature_types cimport FeatureValue


cdef extern from "math.h" nogil:
    bint isgreater(double a, double b)
    bint isgreaterequal(double a, double b)
    bint islessgreater(double a, double b)
    bint isunordered(double a, double b)

cdef extern from * nogil:
    bint expect "__builtin_expect"(bint condition, bint expected)

cdef enum:
    NOWHERE = -1  # in place of a side, in a damaged tree

cdef struct Layout:  # of a node's record, in bytes, so that scikit-learn's are read in place too
    Py_ssize_t size
    Py_ssize_t threshold, feature, missing_left
    Py_ssize_t children[2]

cdef struct TreeArrays:
    const char* nodes
    size_t n_nodes  # unsigned, so that one comparison also refuses a negative index
    const Layout* layout
    const double* value  # (n_nodes, width)
    const double* remainder  # NULL for zeros
    const Py_ssize_t* code_start  # (n_nodes + 1,), or NULL if no split is categorical
    const Py_ssize_t* codes
    size_t n_codes


cdef inline double threshold_of(const Layout* layout, const char* node) noexcept nogil:
    return (<const double*>(node + layout.threshold))[0]


cdef inline int32_t feature_of(const Layout* layout, const char* node) noexcept nogil:
    return (<const int32_t*>(node + layout.feature))[0]


cdef inline int32_t child_of(const Layout* layout, const char* node, Py_ssize_t side) noexcept nogil:
    """Side 0 is the left, and 1 is the right."""
    return (<const int32_t*>(node + layout.children[side]))[0]


cdef inline double rounding_error(FeatureValue value, const double* lost, size_t place) noexcept nogil:
    """What X[place] loses in becoming a double. Without its low 11 bits, a 64-bit integer is exactly one."""
    if FeatureValue is int64_t or FeatureValue is uint64_t:
        return (<double>(value - (value & 2047)) - <double>value) + <double>(value & 2047)
    else:
        return lost[place] if lost else 0


cdef inline int side_of(const TreeArrays* tree, size_t node, double value, double error) noexcept nogil:
    """The side that value + error goes to, or NOWHERE.

    The categories that a node lists, in rising order, go the opposite way to missing values.
    """
    cdef const char* record = tree.nodes + node * tree.layout.size
    cdef double threshold = threshold_of(tree.layout, record)
    cdef bint missing_left = (<const uint8_t*>record)[tree.layout.missing_left] != 0
    if not isunordered(value, threshold):
        if value == threshold:
            return error > (tree.remainder[node] if tree.remainder else 0)
        return value > threshold
    if value != value:
        return not missing_left
    if not tree.code_start:
        return NOWHERE
    cdef size_t place = tree.code_start[node], end = tree.code_start[node + 1], count = end - place
    if place >= end or end > tree.n_codes:
        return NOWHERE
    while count > 1:
        place += count // 2 * (tree.codes[place + count // 2] <= value)
        count -= count // 2
    return missing_left == (tree.codes[place] == value)
