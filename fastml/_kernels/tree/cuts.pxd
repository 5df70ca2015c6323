# The gains of many cuts at once, from a table of the sums to their left. criterion.pyx has the formulas.

from libc.math cimport M_LN2
from libc.stdint cimport int64_t

from fastml._kernels.base.scalar cimport lowest_bit
from fastml._kernels.base.simd cimport (
    LANES, as_doubles, as_integers, at_most, bits, iload, iota, ivec, lane_max, less, mask, mul_add, splat, store,
    load, vabs, vec, vmax, vmin, vselect,
)
from fastml._kernels.base.vmath cimport vlog2
from fastml._kernels.tree.criterion cimport Impurity, NodeStats, is_divergence
from fastml._kernels.tree.sort cimport Entry, key_of
from fastml._kernels.tree.split cimport Splitter, direction, offer, wanted_gain


# sums[plane * stride + i] is what cut i sends left. Each plane has room up to a whole vector.
cdef struct Cuts:
    int64_t* sums
    Py_ssize_t stride, count
    const Entry* entries  # cut i is at the key of entry i; or, if this is null, at first + i * step
    int64_t first, step


cdef inline Py_ssize_t count_vectors(size_t n_lanes) noexcept nogil:
    return (n_lanes + LANES - 1) // <size_t>LANES


cdef inline vec load_sums(const int64_t* sums) noexcept nogil:
    """They are below 2^51 in size, so they can be placed in the mantissa of 1.5 * 2^52."""
    return as_doubles(iload(sums) + as_integers(splat(1.5 * 2.0 ** 52))) - 1.5 * 2.0 ** 52


cdef inline vec excess(const NodeStats* node, Py_ssize_t slot, vec sums, vec weight) noexcept nogil:
    return mul_add(sums, splat(node.weight), weight * -node.totals[slot])


cdef inline double least_weight(const Splitter* splitter) noexcept nogil:
    """Of either side of a cut."""
    return max(splitter.node.stats.lightest, splitter.rules.min_weight_leaf * splitter.node.stats.weight_scale)


cdef inline vec divergence(vec surplus, vec expected) noexcept nogil:
    """p ln(p / q) - p + q, where q is expected and p = q + surplus. It falls as q rises, and rises with |surplus|.

    That is q ((1 + x) ln(1 + x) - x) for x = surplus / q, and a series where this would cancel.
    """
    cdef vec q = vmax(vmax(expected, -surplus), splat(1e-100)), x = surplus / q
    cdef vec ratio = vmax(x + 1.0, splat(1e-100))
    cdef vec series = x * x * (0.5 - x * (1.0 / 6 - x * (1.0 / 12 - x * (1.0 / 20))))
    return q * vselect(less(vabs(x), splat(1e-3)), series, ratio * vlog2(ratio) * M_LN2 - x)


cdef inline vec slot_divergence(const NodeStats* node, Py_ssize_t slot, vec e, vec left, vec right) noexcept nogil:
    """What one slot adds to the gain, given its excess and the sides' weights."""
    cdef vec surplus = e * (1 / node.weight)
    cdef double mean = node.means[slot]
    cdef vec gain = divergence(surplus, left * mean) + divergence(-surplus, right * mean)
    if node.criterion.classes and not node.by_class:  # the class that has no slot
        gain = gain + divergence(-surplus, left * (1 - mean)) + divergence(surplus, right * (1 - mean))
    return gain


cdef inline vec most_rows(const NodeStats* node, vec weight) noexcept nogil:
    return vmin(weight * (1 / node.lightest), splat(node.n_rows))


cdef inline vec divergence_gains(const NodeStats* node, const int64_t* sums, Py_ssize_t stride) noexcept nogil:
    """Under the Poisson deviance, a side whose targets sum to no more than their rounding cannot be a leaf."""
    cdef vec left = load_sums(sums), right = node.weight - left, gain = splat(0), e, on_left, on_right
    cdef Py_ssize_t slot
    for slot in range(node.n_slots):
        e = excess(node, slot, load_sums(sums + (1 + slot) * stride), left)
        gain = gain + slot_divergence(node, slot, e, left, right)
        if node.criterion.impurity == Impurity.POISSON and node.has_zero:
            on_left = left * node.means[slot] + e * (1 / node.weight) - most_rows(node, left)
            on_right = right * node.means[slot] - e * (1 / node.weight) - most_rows(node, right)
            gain = vselect(less(vmin(on_left, on_right), splat(1)), splat(-1e300), gain)
    return gain


cdef inline mask leaves_enough_rows(const Splitter* splitter, vec most_left, vec least_left) noexcept nogil:
    cdef vec fewest = splat(splitter.rules.min_samples_leaf)
    return at_most(fewest, vmin(most_left, <double>splitter.node.stats.n_rows - least_left))


cdef inline void offer_cut(Splitter* splitter, const Cuts* cuts, Py_ssize_t i) noexcept nogil:
    cdef const NodeStats* node = &splitter.node.stats
    cdef double weight, total, left = 0, right = 0
    if direction(splitter):  # so there is one slot
        weight, total = cuts.sums[i], cuts.sums[cuts.stride + i]
        left = node.origins[0] + node.unit * (total / weight)
        right = node.origins[0] + node.unit * ((node.totals[0] - total) / (node.weight - weight))
    cdef int64_t cut = key_of(cuts.entries[i]) if cuts.entries else cuts.first + i * cuts.step
    offer(splitter, cut, splitter.gains[i], 0, left, right)


cdef inline void try_cuts(Splitter* splitter, const Cuts* cuts) noexcept nogil:
    """Offer those of the cuts that may be the best."""
    cdef const NodeStats* node = &splitter.node.stats
    cdef vec lightest = splat(least_weight(splitter)), wanted = splat(wanted_gain(splitter)), top = splat(-2)
    cdef vec left, right, e, gain, n_left
    cdef const int64_t* sums
    cdef Py_ssize_t v, slot, n_vectors = count_vectors(cuts.count)
    cdef mask allowed
    cdef unsigned chosen
    for v in range(n_vectors):
        sums = cuts.sums + v * LANES
        left = load_sums(sums)
        right = node.weight - left
        gain = splat(0)
        for slot in range(node.n_slots):
            e = excess(node, slot, load_sums(sums + (1 + slot) * cuts.stride), left)
            gain = mul_add(e * node.scales[slot], e, gain)
        allowed = at_most(lightest, vmin(left, right)) & less(iota(), splat(cuts.count - v * LANES))
        if node.criterion.counts_rows:
            n_left = load_sums(sums + (1 + node.n_slots) * cuts.stride)
            allowed = allowed & leaves_enough_rows(splitter, n_left, n_left)
        gain = vselect(allowed, gain / (left * right), splat(-2))
        if is_divergence(node.criterion.impurity) and bits(at_most(wanted, gain)):
            gain = vmin(divergence_gains(node, sums, cuts.stride), gain)
        store(splitter.gains + v * LANES, gain)
        top = vmax(gain, top)
    if not bits(at_most(wanted, top)):
        return
    if not direction(splitter):  # nothing can refuse the greatest
        wanted = splat(lane_max(top) * (1 - 1e-9))
    for v in range(n_vectors):
        chosen = bits(at_most(wanted, load(splitter.gains + v * LANES)))
        while chosen:
            offer_cut(splitter, cuts, v * LANES + lowest_bit(chosen))
            chosen &= chosen - 1
