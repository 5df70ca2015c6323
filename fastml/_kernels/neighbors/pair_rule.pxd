# The parts of a PairRule that are compiled into the searches. Its docstring says how they fit together.

from libc.math cimport INFINITY, NAN
from libc.stdint cimport int32_t, int64_t

from fastml._kernels.base.arena cimport Arena
from fastml._kernels.base.scalar cimport inlined
from fastml._kernels.base.simd cimport equal, lane, load, mask, splat, vec, vmax


cdef enum RuleKind:
    PLAIN
    OTHER_GROUPS
    WARD
    REACHABILITY

cdef enum:
    TAG_PADDING = 32  # entries after the last group or weight, as a search reads so many at a time
    MIXED = -1  # the group of a tree's node that holds several


cdef class PairRule(Arena):
    cdef RuleKind kind
    cdef double* groups  # (n,), if `has_groups`: whole numbers from 0, as doubles to be compared beside the keys
    cdef double* weights  # (n,), if `has_weights`
    cdef double* ceilings  # (n_rows,) or null: distances, not keys; a farther column does not count
    cdef const int64_t* barred_starts  # (n_rows + 1,) or null: where each row's run of `barred` starts
    cdef const int32_t* barred  # columns that do not count, rising within each run

    cdef double* new_tags(self, Py_ssize_t n, double value) except NULL


cdef class WithinRadii(PairRule):
    pass


cdef class OtherGroups(PairRule):
    pass


cdef class MutualReachability(OtherGroups):
    pass


cdef class WardRule(PairRule):
    pass


# Traits.


cdef inline bint has_groups(RuleKind kind) noexcept nogil:
    """Whether columns of the row's own group do not count."""
    return kind in (OTHER_GROUPS, REACHABILITY)


cdef inline bint has_weights(RuleKind kind) noexcept nogil:
    """Whether keys are transformed. If so, a row is never its own neighbour."""
    return kind in (WARD, REACHABILITY)


cdef inline bint has_floors(RuleKind kind) noexcept nogil:
    """Whether a transformed key is never below the weight of either point."""
    return kind == REACHABILITY


cdef inline bint orders_ties(RuleKind kind) noexcept nogil:
    """Whether a search must go on looking for equally near columns of lower index."""
    return not has_weights(kind)


ctypedef void (*RuleLoop)(RuleKind kind, void* state) noexcept nogil


cdef inline inlined specialise(RuleLoop loop, RuleKind kind, void* state) noexcept nogil:
    """Call an `inlined` function with its kind as a constant, so that each rule gets a loop of its own."""
    if kind == PLAIN:
        loop(PLAIN, state)
    elif kind == OTHER_GROUPS:
        loop(OTHER_GROUPS, state)
    elif kind == WARD:
        loop(WARD, state)
    elif kind == REACHABILITY:
        loop(REACHABILITY, state)
    else:  # a kind without a line here is right, but tests its traits in the loop
        loop(kind, state)


# The mask.


cdef inline mask in_group(const double* groups, double group) noexcept nogil:
    return equal(load(groups), splat(group))


cdef inline double ceiling_of(PairRule rule, Py_ssize_t row) noexcept nogil:
    return rule.ceilings[row] if rule.ceilings else INFINITY


cdef inline void mask_barred(
    PairRule rule, Py_ssize_t row, Py_ssize_t* cursor, double* keys, Py_ssize_t left, Py_ssize_t right
) noexcept nogil:
    """Set to NaN the barred among a row's keys for columns [left, right). `cursor` starts at barred_starts[row]."""
    cdef Py_ssize_t place = cursor[0], end = rule.barred_starts[row + 1]
    while place < end and rule.barred[place] < right:
        if rule.barred[place] >= left:
            keys[rule.barred[place] - left] = NAN
        place += 1
    cursor[0] = place


# The transform.


cdef inline vec transform(RuleKind kind, vec keys, double row_weight, vec column_weights) noexcept nogil:
    """The keys by which pairs are ranked. They never fall as the tile's keys rise. NaN drops a pair."""
    if kind == WARD:
        return keys / (column_weights + row_weight)
    if kind == REACHABILITY:  # vmax keeps a NaN in its second argument
        return vmax(vmax(column_weights, splat(row_weight)), keys)
    return keys


cdef inline double transform_one(
    RuleKind kind, PairRule rule, double key, Py_ssize_t row, Py_ssize_t column
) noexcept nogil:
    if not has_weights(kind):
        return key
    return lane(transform(kind, splat(key), rule.weights[row], splat(rule.weights[column])), 0)


cdef struct Cutoff:  # on the tile's keys: base + slope x the column's weight
    double base
    double slope


cdef inline bint has_slope(RuleKind kind) noexcept nogil:
    return kind == WARD


cdef inline Cutoff cutoff_for(RuleKind kind, double limit, double row_weight) noexcept nogil:
    """The transform undone: no key above the cutoff is transformed to `limit` or less."""
    if kind == WARD:
        limit *= 1 + 1e-14  # for the rounding of the division
        return Cutoff(limit * row_weight, limit)
    return Cutoff(limit, 0)


# The bound on a node. A node has a group and a weight, as a point has, and the mask and the transform are applied to
# the key of its box. These make the result a lower bound for every point under it.


cdef inline double node_group(const double* groups, Py_ssize_t count) noexcept nogil:
    """The group that all of a node's children share, or MIXED."""
    cdef Py_ssize_t j
    cdef bint mixed = False
    for j in range(1, count):
        mixed |= groups[j] != groups[0]
    return MIXED if mixed else groups[0]


cdef inline double node_weight(RuleKind kind, const double* weights, Py_ssize_t count) noexcept nogil:
    """Of the weights of a node's children, the one under which a key is transformed to the least. NaN if all are."""
    cdef Py_ssize_t j
    cdef double greatest = 0, least = INFINITY
    if kind == WARD:
        for j in range(count):
            greatest = weights[j] if weights[j] > greatest else greatest
        return greatest if greatest > 0 else NAN
    if kind == REACHABILITY:
        for j in range(count):
            least = min(least, weights[j])
        return least
    return NAN
