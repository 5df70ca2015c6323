"""Criteria: what a split gains, which is the fall in impurity times the node's weight.

Let the node have weight W and totals T_k, of each class's weight or of each output's weighted targets. Let a split
send weight w and sums S_k to the left, so that the excess there is e_k = S_k W - T_k w. Then

    sum_k scale_k e_k^2 / (w (W - w))

is the gain in squared error or Gini impurity for scale_k = 1 / W. For scale_k = 1 / (W mean_k) it is Pearson's
chi-squared, which bounds the gain in entropy or Poisson deviance from above, so few splits need logarithms. `cuts.pxd`
evaluates these. The absolute error does not follow from sums, and has a search of its own in `medians`.

Each node rounds its terms to whole numbers that total about 2^50. Sums are then exact in any order, and features
that part the rows alike tie exactly.
"""

from libc.math cimport INFINITY, M_LN2
from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint32_t, uint64_t

from fastml._kernels.base.arena cimport Arena
from fastml._kernels.base.reductions cimport sum_of
from fastml._kernels.base.scalar cimport WIDEST_VECTOR
from fastml._kernels.tree.gather cimport gather
from fastml._kernels.tree.sort cimport DoubleBits

cdef enum:
    ORIGIN_STEPS = 1024  # to a unit. So coarse an origin leaves whole targets exact.
    MOST_FOR_GREATEST_GAIN = 8  # rows; in a larger node, a feature seldom orders them so well


cdef int init_node_stats(NodeStats* node, Arena arena, Criterion criterion, Py_ssize_t most_rows) except -1:
    cdef Py_ssize_t n_planes = most_planes(&criterion)
    node.criterion = criterion
    node.stride = most_rows + WIDEST_VECTOR // sizeof(int64_t)
    node.terms = arena.new_int64s((1 + criterion.n_outputs) * node.stride)
    node.ends = <int64_t*>arena.allocate_zeros(2 * n_planes, sizeof(int64_t))
    node.totals = arena.new_doubles(n_planes)
    node.scales = arena.new_doubles(n_planes)
    node.means = arena.new_doubles(n_planes)
    node.origins = <double*>arena.allocate_zeros(criterion.n_outputs, sizeof(double))
    node.unit = 1
    node.class_of_slot = arena.new_int32s(n_planes)
    node.plane_of_class = <int32_t*>arena.allocate_zeros(n_planes, sizeof(int32_t))
    return 0


cdef inline int64_t nearest_whole(double x) noexcept nogil:
    """For |x| <= 2^51. Between 2^52 and 2^53 the doubles are the whole numbers, so the addition rounds."""
    cdef DoubleBits bits
    bits.real = x + 1.5 * 2.0 ** 52
    return <int64_t>(bits.word - 0x4338000000000000ULL)


cdef inline double power_of_two_above(double x) noexcept nogil:
    """At least 2^-960, so that 2^50 over it does not overflow."""
    cdef DoubleBits bits
    bits.real = max(x, 2.0 ** -961)
    bits.word = (bits.word | ((<uint64_t>1 << 52) - 1)) + 1
    return bits.real


cdef bint sum_node(NodeStats* node, const uint32_t* rows, Py_ssize_t n_rows) noexcept nogil:
    """Write the terms of these rows, and their totals. False if the node is pure."""
    cdef const Criterion* criterion = &node.criterion
    cdef Py_ssize_t k
    node.n_rows = n_rows
    if criterion.classes and is_one_class(criterion, rows, n_rows):
        return False
    sum_weights(node, rows)
    if criterion.targets:
        if not sum_targets(node, rows):
            return False
    elif criterion.n_outputs == 1 and criterion.n_classes == 2:
        sum_two_classes(node, rows)
    else:
        sum_classes(node, rows)
    node.n_planes = 1 + node.n_slots + criterion.counts_rows
    node.ends[2 * (1 + node.n_slots) + 1] = n_rows
    for k in range(node.n_slots):
        node.totals[k] = node.ends[2 * (1 + k) + 1]
        node.scales[k] = 1 / node.weight
        if is_divergence(criterion.impurity):
            node.means[k] = node.totals[k] / node.weight + (node.origins[k] / node.unit if criterion.targets else 0)
            node.scales[k] = node.scales[k] / node.means[k] if node.means[k] > 0 else 0
    if criterion.classes and not node.by_class:  # the other class has the opposite excess, so the two scales add
        node.scales[0] += 1 / (node.weight - node.totals[0] if criterion.impurity == Impurity.ENTROPY else node.weight)
    if criterion.impurity == Impurity.ENTROPY:
        node.gain_unit /= M_LN2
    return True


cdef double greatest_gain(const NodeStats* node) noexcept nogil:
    """That of a feature which orders the rows by their targets, if it is quickly found; or else infinity."""
    cdef const int64_t* weights = node.terms
    cdef const int64_t* amounts = node.terms + node.stride
    cdef double targets[MOST_FOR_GREATEST_GAIN]
    cdef double greatest = 0, excess
    cdef int64_t weight, amount
    cdef Py_ssize_t i, j
    if node.n_slots > 1:
        return INFINITY
    if node.criterion.impurity == Impurity.GINI:
        return node.scales[0] * node.totals[0] * (node.weight - node.totals[0])
    if node.criterion.impurity != Impurity.SQUARED_ERROR or node.n_rows > MOST_FOR_GREATEST_GAIN:
        return INFINITY
    for i in range(node.n_rows):
        targets[i] = <double>amounts[i] / weights[i]
    for i in range(node.n_rows):
        weight = amount = 0
        for j in range(node.n_rows):
            weight += weights[j] * (targets[j] <= targets[i])
            amount += amounts[j] * (targets[j] <= targets[i])
        excess = amount * node.weight - weight * node.totals[0]
        greatest = max(greatest, node.scales[0] * excess * excess / (weight * max(node.weight - weight, 1.0)))
    return greatest


cdef inline bint is_one_class(const Criterion* criterion, const uint32_t* rows, Py_ssize_t n_rows) noexcept nogil:
    cdef Py_ssize_t i, k, m = criterion.n_outputs
    for k in range(m):
        for i in range(1, n_rows):
            if criterion.classes[rows[i] * m + k] != criterion.classes[rows[0] * m + k]:
                return False
    return True


cdef inline void sum_weights(NodeStats* node, const uint32_t* rows) noexcept nogil:
    """Every row keeps a weight of at least 1, so neither side of a split weighs nothing."""
    cdef const double* given = node.criterion.weights
    cdef int64_t* weights = node.terms
    cdef double* gathered = <double*>weights
    cdef Py_ssize_t i, n_rows = node.n_rows
    cdef int64_t weight, total = 0, lightest = INT64_MAX
    if given:
        gather(given, 1, rows, n_rows, gathered)
    cdef double scale = 2.0 ** 50 / power_of_two_above(sum_of(gathered, n_rows) if given else n_rows)
    for i in range(n_rows):
        weight = max(<int64_t>1, nearest_whole(gathered[i] * scale if given else scale))
        weights[i] = weight
        total += weight
        lightest = min(lightest, weight)
    node.ends[1] = total
    node.weight = total
    node.lightest = lightest
    node.weight_scale = scale
    node.gain_unit = 1 / (scale * node.criterion.n_outputs)  # the outputs' impurities are averaged


cdef inline void sum_two_classes(NodeStats* node, const uint32_t* rows) noexcept nogil:
    """One slot is enough: the second class's."""
    cdef const int64_t* weights = node.terms
    cdef int64_t* amounts = node.terms + node.stride
    cdef int64_t total = 0
    cdef Py_ssize_t i, n_rows = node.n_rows
    gather(node.criterion.classes, 1, rows, n_rows, amounts)
    for i in range(n_rows):
        amounts[i] = weights[i] & -amounts[i]
        total += amounts[i]
    node.by_class = False
    node.n_slots = 1
    node.ends[3] = total


cdef void sum_classes(NodeStats* node, const uint32_t* rows) noexcept nogil:
    """Only the classes present get slots, so a small node is quick however many classes there are."""
    cdef Py_ssize_t i, k, label, n_slots = 0, m = node.criterion.n_outputs, n_rows = node.n_rows
    cdef const int64_t* weights = node.terms
    cdef int32_t* plane_of_class = node.plane_of_class
    cdef int64_t* totals = node.ends + 1
    cdef int64_t* planes = NULL
    for k in range(m):
        planes = node.terms + (1 + k) * node.stride
        gather(node.criterion.classes + k, m, rows, n_rows, planes)
        for i in range(n_rows):
            label = k * node.criterion.n_classes + planes[i]
            if plane_of_class[label] == 0:
                node.class_of_slot[n_slots] = label
                n_slots += 1
                plane_of_class[label] = n_slots
                totals[2 * n_slots] = 0
            planes[i] = plane_of_class[label]
            totals[2 * planes[i]] += weights[i]
    for k in range(n_slots):
        plane_of_class[node.class_of_slot[k]] = 0
    node.by_class = m > 1 or n_slots > 2
    node.n_slots = n_slots
    if not node.by_class:  # as in `sum_two_classes`, with the slot for the class that came first
        node.n_slots = 1
        for i in range(n_rows):
            planes[i] = weights[i] * (planes[i] == 1)


cdef bint sum_targets(NodeStats* node, const uint32_t* rows) noexcept nogil:
    """Targets are measured from near their mean, in units of their spread, which undoes any shift or scale."""
    cdef Py_ssize_t i, k, m = node.criterion.n_outputs, n_rows = node.n_rows
    cdef const double* targets = node.criterion.targets
    cdef const int64_t* weights = node.terms
    cdef double spread = 0, first, offset, least, greatest, moment, scale, centre
    cdef double* offsets
    cdef int64_t* amounts
    cdef int64_t total
    node.has_zero = False
    for k in range(m):
        offsets = <double*>(node.terms + (1 + k) * node.stride)
        gather(targets + k, m, rows, n_rows, offsets)
        first = offsets[0]
        least, greatest, moment = INFINITY, -INFINITY, 0
        for i in range(n_rows):
            offset = offsets[i] - first
            offsets[i] = offset
            least = min(least, offset)
            greatest = max(greatest, offset)
            moment += offset * weights[i]
        spread = max(spread, greatest - least)
        node.has_zero |= first + least <= 0
        node.origins[k] = moment / node.weight
    if spread == 0:
        return False
    node.unit = power_of_two_above(spread)
    scale = 1 / node.unit
    for k in range(m):
        amounts = node.terms + (1 + k) * node.stride
        offsets = <double*>amounts
        centre = <double>nearest_whole(node.origins[k] * scale * ORIGIN_STEPS) / ORIGIN_STEPS
        node.origins[k] = targets[rows[0] * m + k] + centre * node.unit
        total = 0
        for i in range(n_rows):
            amounts[i] = nearest_whole((offsets[i] * scale - centre) * weights[i])
            total += amounts[i]
        node.ends[2 * (1 + k) + 1] = total
    node.by_class = False
    node.n_slots = m
    node.gain_unit *= node.unit
    if node.criterion.impurity == Impurity.SQUARED_ERROR:
        node.gain_unit *= node.unit
    return True
