# One random cut on a feature (Geurts, Ernst and Wehenkel, 2006, "Extremely randomized trees"). Its threshold is uniform
# between the least and greatest values in the node, and the missing values take a random side. Categories are cut
# likewise, once each has been given a random value.

from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint32_t, uint64_t

from fastml._kernels.base.random cimport random_at
from fastml._kernels.base.simd cimport (
    LANES, at_most, bits, equal, ilane, iload, iselect, isplat, istore, ivec, lane_max, lane_min, less, load, mask,
    splat, store, vec, vmax, vmin,
)
from fastml._kernels.base.lanes cimport last_lane, running_sums
from fastml._kernels.tree.criterion cimport NodeStats
from fastml._kernels.tree.cuts cimport Cuts, count_vectors, try_cuts
from fastml._kernels.tree.feature_matrix cimport Column, FeatureMatrix
from fastml._kernels.tree.sort cimport Entry, item_of, make_entry
from fastml._kernels.tree.split cimport Splitter


cdef enum:  # as keys
    LEFT = 1
    RIGHT = 2

cdef struct RandomCut:
    Py_ssize_t count  # of the splitter's values; the node's other rows hold 0
    bint varies, has_missing, missing_left
    double threshold  # infinite if only the missing values differ


cdef inline double fraction(uint64_t random_bits) noexcept nogil:
    return <int64_t>(random_bits >> 11) * 2.0 ** -53


cdef inline RandomCut draw_cut(Splitter* splitter, FeatureMatrix X, Py_ssize_t feature) noexcept nogil:
    """Read the feature into the splitter's values, and draw its cut, which is the same each time."""
    cdef const NodeStats* node = &splitter.node.stats
    cdef double* values = splitter.values
    cdef uint64_t draw = random_at(random_at(splitter.node.seed, feature), 0)
    cdef Py_ssize_t i, v, count = X.read_values(&splitter.node.rows, feature, values, splitter.column.entries)
    if splitter.rules.categorical[feature]:
        for i in range(count):
            if values[i] == values[i]:
                values[i] = fraction(random_at(draw, <uint64_t>values[i]))
    store(values + count, splat(0 if count < node.n_rows else values[0]))

    cdef vec lows = splat(INFINITY), highs = splat(-INFINITY), x
    cdef mask present = equal(lows, lows)
    for v in range(count_vectors(count + 1)):
        x = load(values + v * LANES)
        lows, highs = vmin(x, lows), vmax(x, highs)
        present = present & equal(x, x)
    cdef double low = lane_min(lows), high = lane_max(highs), share = fraction(draw)
    cdef RandomCut cut = RandomCut(count, low < high, bits(present) != (1 << LANES) - 1, draw & 1, 0)
    cut.threshold = low * (1 - share) + high * share
    if not low <= cut.threshold < high:
        cut.threshold = low
    if low == high and cut.has_missing:
        cut.varies = True
        cut.missing_left = False
        cut.threshold = INFINITY
    return cut


cdef inline bint goes_right(const RandomCut* cut, double value) noexcept nogil:
    return value > cut.threshold if cut.missing_left else not value <= cut.threshold


cdef inline void label_sides(Splitter* splitter, RandomCut cut) noexcept nogil:
    """Make the splitter's column that of a feature with two values, LEFT and RIGHT."""
    cdef Entry* entries = splitter.column.entries
    cdef const double* values = splitter.values
    cdef bint complete = cut.count == splitter.node.rows.count
    cdef Py_ssize_t i
    for i in range(cut.count):
        entries[i] = make_entry(LEFT + goes_right(&cut, values[i]), i if complete else item_of(entries[i]))
    splitter.column = Column(entries, cut.count, LEFT + goes_right(&cut, 0), LEFT, RIGHT)


cdef inline void try_complete_cut(Splitter* splitter, double threshold) noexcept nogil:
    """What `label_sides` and a search would do, given one slot, no count of rows, and a value for every row."""
    cdef const NodeStats* node = &splitter.node.stats
    cdef Cuts cuts = Cuts(splitter.table, LANES, 1, NULL, LEFT, 0)
    cdef ivec zero = isplat(0), weight = zero, amount = zero
    cdef mask left
    cdef Py_ssize_t v
    store(splitter.values + node.n_rows, splat(INFINITY))
    for v in range(count_vectors(node.n_rows)):
        left = at_most(load(splitter.values + v * LANES), splat(threshold))
        weight = weight + iselect(left, iload(node.terms + v * LANES), zero)
        amount = amount + iselect(left, iload(node.terms + node.stride + v * LANES), zero)
    istore(cuts.sums, last_lane(running_sums(weight)))
    istore(cuts.sums + LANES, last_lane(running_sums(amount)))
    try_cuts(splitter, &cuts)
