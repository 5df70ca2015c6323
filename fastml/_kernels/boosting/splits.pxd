# The best split of a histogram. Everything here is in the units of the fixed-point sums.
#
# A node with sums G and H takes the Newton step v = -G / (H + l2), and its score is -G v, twice the fall in the loss.
# A split gains its children's scores less its own (Chen and Guestrin, 2016, "XGBoost: A Scalable Tree Boosting
# System"). Of equal splits, that on the lowest column wins.

from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset

from fastml._kernels.base.pairs cimport firsts, seconds
from fastml._kernels.base.scalar cimport count_bits, inlined
from fastml._kernels.base.simd cimport (
    LANES,
    as_doubles,
    as_integers,
    at_most,
    bits,
    iless,
    iload,
    isplat,
    ivec,
    lane,
    less,
    load,
    mask,
    mul_add,
    shift_right,
    splat,
    store,
    vabs,
    vec,
    vmax,
    vmin,
    vselect,
)
from fastml._kernels.base.vmath cimport small_to_double
from fastml._kernels.boosting.histogram cimport Sums, plus
from fastml._kernels.boosting.table cimport BIN_SET_BYTES, MISSING_BIN, MOST_BINS, QUAD, BinnedTable, Feature


cdef enum:
    NO_FEATURE = -1
    LEAST_SUPPORT = 10  # a category with less curvature than so many of the node's rows is not ranked

cdef struct SplitRules:
    int count_bits
    int64_t least_count  # in a child
    double least_curvature  # likewise; positive
    double l2
    double smoothing  # added to each category's curvature, to rank it
    double dispersion  # the score that noise alone gives to one free value
    bint has_slopes

cdef struct Parent:  # the node to be split
    Sums total
    double lower, upper  # bounds on its children's steps
    const uint8_t* allowed  # by column, or null for all

cdef struct Split:
    double score  # the children's together
    Sums left
    int feature, column
    int bin  # the last that goes left, in a numeric feature
    bint missing_left
    uint8_t left_bins[BIN_SET_BYTES]  # as bits, in a categorical feature


cdef inline int64_t count_of(Sums sums, const SplitRules* rules) noexcept nogil:
    return sums.rest & ((<uint64_t>1 << rules.count_bits) - 1)


cdef inline double curvature_of(Sums sums, const SplitRules* rules) noexcept nogil:
    return <int64_t>(sums.rest >> rules.count_bits)


cdef inline bint beats(double score, int feature, int column, const Split* best) noexcept nogil:
    if score != best.score:
        return score > best.score
    return column < best.column or (column == best.column and feature < best.feature)


cdef inline vec split_scores(
    ivec gradient, ivec rest, const Parent* parent, const SplitRules* rules, bint has_slopes, vec slopes
) noexcept nogil:
    """The scores of splits with these sums on the left, or minus infinity for those that are not allowed."""
    cdef vec bias = splat(1.5 * 2.0 ** 52)
    cdef vec left_gradient = as_doubles(gradient + as_integers(bias)) - bias
    cdef vec right_gradient = <double>parent.total.gradient - left_gradient
    cdef vec left = small_to_double(shift_right(rest, rules.count_bits))
    cdef vec right = curvature_of(parent.total, rules) - left
    cdef ivec count = rest & isplat((<int64_t>1 << rules.count_bits) - 1)
    cdef mask allowed = (
        iless(isplat(rules.least_count - 1), count)
        & iless(count, isplat(count_of(parent.total, rules) - rules.least_count + 1))
        & at_most(splat(rules.least_curvature), vmin(left, right))
    )
    cdef vec score, left_step, right_step
    left = left + rules.l2
    right = right + rules.l2
    if has_slopes:
        left_step = vmax(splat(parent.lower), vmin(splat(parent.upper), -left_gradient / left))
        right_step = vmax(splat(parent.lower), vmin(splat(parent.upper), -right_gradient / right))
        allowed = allowed & at_most(slopes * left_step, slopes * right_step)
        score = -mul_add(left_gradient, left_step, right_gradient * right_step)
    else:
        score = mul_add(left_gradient * left_gradient, right, right_gradient * right_gradient * left) / (left * right)
    return vselect(allowed, score, splat(-INFINITY))


cdef inline inlined scan_lanes(
    const Sums* bins, int n_bins, const Feature* features, int first, unsigned wanted, bint missing_left,
    Parent parent, SplitRules rules, bint has_slopes, Split* best,
) noexcept nogil:
    """Every threshold of LANES / 2 neighbours in a quad. Each has two lanes, which start from its two ends."""
    cdef Sums totals[QUAD]
    cdef double slopes[LANES]
    cdef int j, step
    for j in range(LANES // 2):
        totals[j] = parent.total
        slopes[2 * j] = slopes[2 * j + 1] = features[first + j].slope
    cdef ivec rising = iload(bins) if missing_left else isplat(0)
    cdef ivec falling = iload(totals) - iload(bins) + rising
    cdef vec scores, top = splat(-INFINITY), top_step = splat(0), this_step = splat(0)
    for step in range(n_bins // 2):
        rising = rising + iload(bins + (1 + step) * QUAD)
        scores = split_scores(
            firsts(rising, falling), seconds(rising, falling), &parent, &rules, has_slopes, load(slopes)
        )
        falling = falling - iload(bins + (n_bins - 1 - step) * QUAD)
        top_step = vselect(less(top, scores), this_step, top_step)
        top = vmax(scores, top)
        this_step = this_step + 1.0
    if missing_left:  # a split of the missing from the rest was also met with them on the right, and that one stands
        top = top - vabs(top) * 2.0 ** -48
    if not bits(at_most(splat(best.score), top)):
        return
    for j in range(LANES):
        if wanted >> j // 2 & 1 and beats(lane(top, j), first + j // 2, features[first + j // 2].column, best):
            step = <int>lane(top_step, j)
            best.score = lane(top, j)
            best.feature = first + j // 2
            best.column = features[best.feature].column
            best.bin = n_bins - 1 - step if j % 2 else 1 + step
            best.missing_left = missing_left


cdef inline void settle_threshold(const Sums* bins, Split* split) noexcept nogil:
    """Sum the left side of a numeric split. The empty bins at its threshold go with the missing values."""
    cdef int bin
    if split.missing_left:
        while not bins[(split.bin + 1) * QUAD].rest:
            split.bin += 1
    else:
        while not bins[split.bin * QUAD].rest:
            split.bin -= 1
    cdef Sums left = Sums(0, 0)
    for bin in range(not split.missing_left, split.bin + 1):
        left = plus(left, bins[bin * QUAD])
    split.left = left


cdef inline int rank_categories(
    const Sums* bins, int n_bins, const Parent* parent, const SplitRules* rules, uint8_t* order
) noexcept nogil:
    """List the categories with enough support by their smoothed mean gradient, and return how many there are."""
    cdef double keys[MOST_BINS + LANES]
    cdef uint8_t listed[MOST_BINS]
    cdef double least = LEAST_SUPPORT * curvature_of(parent.total, rules) / count_of(parent.total, rules), curvature
    cdef uint64_t word
    cdef int bin, i, v, rank, n = 0
    for bin in range(n_bins):
        curvature = curvature_of(bins[bin * QUAD], rules)
        keys[n] = (bins[bin * QUAD].gradient + 2.0 ** -60) / (curvature + rules.smoothing)
        memcpy(&word, &keys[n], sizeof(double))  # with the bin for its last byte, no key equals another
        word = word >> 8 << 8 | bin
        memcpy(&keys[n], &word, sizeof(double))
        listed[n] = bin
        n += curvature >= least
    store(keys + n, splat(1e300))
    for i in range(n):
        rank = 0
        for v in range((n + LANES - 1) // LANES):
            rank += count_bits(bits(less(load(keys + v * LANES), splat(keys[i]))))
        order[rank] = listed[i]
    return n


cdef inline void scan_categories(
    const Sums* bins, const Feature* features, int feature, const Parent* parent, const SplitRules* rules, Split* best
) noexcept nogil:
    """The best subset is a run from one end of the ranking (Fisher, 1958, "On Grouping for Maximum Homogeneity").

    The run goes left and is the shorter side, so the categories that are not ranked go with the longer. Among
    thousands of categories some subset always seems to gain, so a divided column pays for each one that it ranks.
    """
    cdef uint8_t order[MOST_BINS]
    cdef int n = rank_categories(bins, features[feature].n_bins, parent, rules, order)
    cdef int i, from_top, length, bin
    cdef double score, penalty = n * rules.dispersion if features[feature].is_divided else 0
    cdef Sums left
    if n < 2:
        return
    for from_top in range(2):
        left = Sums(0, 0)
        length = 0
        for i in range((n + 1) // 2 - from_top):
            left = plus(left, bins[order[n - 1 - i if from_top else i] * QUAD])
            score = -penalty + lane(
                split_scores(isplat(left.gradient), isplat(left.rest), parent, rules, rules.has_slopes, splat(0)), 0
            )
            if beats(score, feature, features[feature].column, best):
                best.score = score
                best.feature = feature
                best.column = features[feature].column
                best.left = left
                length = i + 1
        if length:
            memset(best.left_bins, 0, sizeof(best.left_bins))
            for i in range(length):
                bin = order[n - 1 - i if from_top else i]
                best.left_bins[bin // 8] |= 1 << bin % 8
            best.missing_left = best.left_bins[MISSING_BIN] & 1


cdef inline void scan_quad(
    BinnedTable table, int quad, const Sums* histogram, const Parent* parent, const SplitRules* rules, Split* best
) noexcept nogil:
    """Replace `best` with any better split on these features. A numeric one is still to be settled."""
    cdef const Sums* bins = histogram + table.quad_starts[quad]
    cdef const Feature* feature
    cdef unsigned wanted[2]  # the numeric features to scan, as bits: with the missing on the right, and on the left
    cdef unsigned these
    cdef int j, part, missing_left, n_bins = 0
    wanted[0] = wanted[1] = 0
    for j in range(QUAD):
        feature = &table.features[quad * QUAD + j]
        if feature.column < 0 or (parent.allowed and not parent.allowed[feature.column]):
            continue
        if feature.is_categorical:
            scan_categories(bins + j, table.features, quad * QUAD + j, parent, rules, best)
        else:
            wanted[0] |= 1 << j
            wanted[1] |= (bins[MISSING_BIN * QUAD + j].rest != 0) << j
            n_bins = max(n_bins, feature.n_bins)
    for missing_left in range(2):
        for part in range(2 * QUAD // LANES):
            j = part * (LANES // 2)
            these = wanted[missing_left] >> j & ((1 << LANES // 2) - 1)
            if these and rules.has_slopes:
                scan_lanes(
                    bins + j, n_bins, table.features, quad * QUAD + j, these, missing_left, parent[0], rules[0], True,
                    best,
                )
            elif these:
                scan_lanes(
                    bins + j, n_bins, table.features, quad * QUAD + j, these, missing_left, parent[0], rules[0], False,
                    best,
                )
