"""The best threshold on one feature, for a criterion of sums, without sorting.

The entries are summed into buckets by the leading bits of their ranks, and the cuts between buckets are tried. A
bucket's sums also bound the gain of every cut inside it, and only the few that might beat the best so far are searched
in the same way (as in Alsabti, Ranka and Singh, 1998, "CLOUDS"). With few ranks, each has a bucket to itself. With few
entries, comparing every pair is quicker still.
"""

from libc.stdint cimport int64_t, uint8_t, uint32_t
from libc.string cimport memset

from fastml._kernels.base.lanes cimport running_sums, last_lane
from fastml._kernels.base.scalar cimport highest_bit, lowest_bit
from fastml._kernels.base.simd cimport (
    LANES, at_most, bits, iless, iload, iselect, isplat, istore, ivec, mask, mul_add, splat, vabs, vec, vmax, vmin
)
from fastml._kernels.tree.criterion cimport NodeStats, is_divergence
from fastml._kernels.tree.cuts cimport (
    Cuts, count_vectors, excess, least_weight, leaves_enough_rows, load_sums, slot_divergence, try_cuts
)
from fastml._kernels.tree.feature_matrix cimport MISSING, NO_RANK, Column
from fastml._kernels.tree.histogram cimport Histogram, bucket_of, fill_histogram
from fastml._kernels.tree.sort cimport Entry, key_of, make_entry
from fastml._kernels.tree.split cimport MISSING_FIRST, Splitter, interrupted, wanted_gain

cdef enum:
    FEWEST_BUCKETS = 16
    MOST_BUCKETS = 1024
    MOST_SUMS = 1 << 15  # in a histogram of many planes
    MOST_LEVELS = 11  # of searches within searches: each resolves at least 3 of a rank's 31 bits
    ENTRIES_PER_BUCKET = 3  # at least, on average, if a bucket has several ranks
    RANKS_PER_ENTRY = 2  # at most, if each rank has its own
    MOST_FOR_PAIRS = 7 * LANES  # entries, with up to three planes

# The entries whose keys lie in [least, greatest]. By plane, ends[plane * stride] is the sum over the rows to their
# left, and the number after it takes in their own as well.
cdef struct Run:
    Entry* entries
    Py_ssize_t count
    uint32_t least, greatest
    bint holds_usual  # whether rows of the column's usual rank, which have no entries, are among them
    const int64_t* ends
    Py_ssize_t stride


cdef Py_ssize_t most_buckets(Py_ssize_t n_planes) noexcept:
    """Also the most entries that are compared in pairs."""
    return max(<Py_ssize_t>FEWEST_BUCKETS, min(<Py_ssize_t>MOST_BUCKETS, MOST_SUMS // n_planes // LANES * LANES))


cdef Py_ssize_t table_size(Py_ssize_t n_planes) noexcept:
    """A level needs two numbers for each plane and bucket: sums and variations, or sums and terms."""
    return MOST_LEVELS * 2 * (n_planes + 1) * (most_buckets(n_planes) + 2 * LANES)


cdef void search_thresholds(Splitter* splitter) noexcept nogil:
    """Try every cut of the column, with the missing values on the side that `splitter.order` says. It is used up."""
    cdef const NodeStats* node = &splitter.node.stats
    cdef const Column* column = &splitter.column
    cdef Run run = Run(
        column.entries, column.count, column.least, column.greatest, column.count < node.n_rows, node.ends, 2
    )
    if run.least == MISSING:
        set_missing_aside(splitter, &run)
    search(splitter, &run, splitter.table)


cdef void set_missing_aside(Splitter* splitter, Run* run) noexcept nogil:
    cdef const NodeStats* node = &splitter.node.stats
    cdef Py_ssize_t i, plane, n_missing = 0
    cdef Entry entry
    cdef uint32_t below_least = splitter.column.usual - 1 if run.holds_usual else NO_RANK
    for i in range(run.count):
        entry = run.entries[i]
        run.entries[i - n_missing] = splitter.scratch[n_missing] = entry
        n_missing += key_of(entry) == MISSING
        below_least = min(below_least, <uint32_t>(key_of(entry) - 1))  # MISSING wraps round
    run.count -= n_missing
    run.least = below_least + 1
    run.ends = splitter.ends
    memset(splitter.ends, 0, 2 * node.n_planes * sizeof(int64_t))
    fill_histogram(node, Histogram(splitter.ends, 2, MISSING, 0, NULL), splitter.scratch, n_missing)
    for plane in range(node.n_planes):
        splitter.ends[2 * plane + 1] = node.ends[2 * plane + 1]
        if splitter.order != MISSING_FIRST:
            splitter.ends[2 * plane + 1] -= splitter.ends[2 * plane]
            splitter.ends[2 * plane] = 0


cdef inline void search(Splitter* splitter, const Run* run, int64_t* table) noexcept nogil:
    """Try the cut after each of the run's keys. Memory from `table` on is free."""
    cdef Py_ssize_t n_planes = splitter.node.stats.n_planes, span = run.greatest - run.least + 1
    if run.count < FEWEST_BUCKETS or (span > run.count and run.count * max(n_planes, 3) < 3 * MOST_FOR_PAIRS):
        search_by_pairs(splitter, run, table)
    else:
        search_by_buckets(splitter, run, table)


cdef void search_by_pairs(Splitter* splitter, const Run* run, int64_t* table) noexcept nogil:
    """Each lane takes one entry's key as its cut, and sums the terms of all the entries that are not above it."""
    cdef const NodeStats* node = &splitter.node.stats
    cdef Py_ssize_t count = run.count + run.holds_usual, stride = count_vectors(count) * LANES
    cdef Py_ssize_t i, plane, v, n_planes = node.n_planes
    cdef Entry* entries = table  # (stride,)
    cdef int64_t* terms = entries + stride  # (planes, stride), with one more plane so that they can go in twos
    cdef Cuts cuts = Cuts(terms + (n_planes + 1) * stride, stride, count, entries, 0, 0)
    cdef ivec cut, first, second, zero = isplat(0)
    cdef mask goes_left
    list_terms(node, run, entries, terms, stride)
    if run.holds_usual:
        entries[run.count] = make_entry(splitter.column.usual, 0)
        for plane in range(n_planes):
            terms[plane * stride + run.count] = sum_of_rest(run, plane, terms + plane * stride, run.count)
    for v in range(count_vectors(count)):
        cut = iload(entries + v * LANES) | isplat(0xFFFFFFFFU)
        plane = 0
        while plane < n_planes:
            first = isplat(run.ends[plane * run.stride])
            second = isplat(run.ends[min(plane + 1, n_planes - 1) * run.stride])
            for i in range(count):
                goes_left = iless(isplat(entries[i]), cut)
                first = first + iselect(goes_left, isplat(terms[plane * stride + i]), zero)
                second = second + iselect(goes_left, isplat(terms[(plane + 1) * stride + i]), zero)
            istore(cuts.sums + plane * stride + v * LANES, first)
            istore(cuts.sums + (plane + 1) * stride + v * LANES, second)
            plane += 2
    try_cuts(splitter, &cuts)


cdef inline void list_terms(
    const NodeStats* node, const Run* run, Entry* entries, int64_t* terms, Py_ssize_t stride
) noexcept nogil:
    """Copy the run's entries, and write each one's term in every plane."""
    cdef Py_ssize_t i, output, count = run.count
    cdef const Entry* source = run.entries
    cdef const int64_t* weights = node.terms
    cdef const int64_t* own
    if node.by_class:
        memset(terms + stride, 0, node.n_slots * stride * sizeof(int64_t))
    for output in range(node.criterion.n_outputs):
        own = node.terms + (1 + output) * node.stride
        for i in range(count):
            entries[i] = source[i]
            terms[i] = weights[<uint32_t>source[i]]
            if node.by_class:
                terms[own[<uint32_t>source[i]] * stride + i] = terms[i]
            else:
                terms[(1 + output) * stride + i] = own[<uint32_t>source[i]]
    if node.criterion.counts_rows:
        for i in range(count):
            terms[(1 + node.n_slots) * stride + i] = 1


cdef inline int64_t sum_of_rest(const Run* run, Py_ssize_t plane, const int64_t* sums, Py_ssize_t count) noexcept nogil:
    """What the run holds in a plane beyond these sums, which is the sum over its rows of the usual rank."""
    cdef int64_t rest = run.ends[plane * run.stride + 1] - run.ends[plane * run.stride]
    cdef Py_ssize_t i
    for i in range(count):
        rest -= sums[i]
    return rest


cdef inline int choose_shift(const Splitter* splitter, const Run* run) noexcept nogil:
    """No shift if there are not many more ranks than entries, or else one that gives a bucket a few entries."""
    cdef Py_ssize_t gap = run.greatest - run.least
    if gap < min(splitter.most_buckets, max(<Py_ssize_t>FEWEST_BUCKETS, run.count * RANKS_PER_ENTRY)):
        return 0
    cdef Py_ssize_t n_buckets = max(<Py_ssize_t>FEWEST_BUCKETS, run.count // ENTRIES_PER_BUCKET)
    return highest_bit(gap) + 1 - highest_bit(min(n_buckets, splitter.most_buckets))


cdef void search_by_buckets(Splitter* splitter, const Run* run, int64_t* table) noexcept nogil:
    cdef const NodeStats* node = &splitter.node.stats
    cdef int shift = choose_shift(splitter, run)
    cdef Py_ssize_t plane, v, n_buckets = ((run.greatest - run.least) >> shift) + 1
    cdef Py_ssize_t n_vectors = count_vectors(n_buckets), stride = (1 + n_vectors) * LANES
    cdef Py_ssize_t n_sums = node.n_planes * stride
    cdef Histogram histogram = Histogram(table + LANES, stride, run.least, shift, NULL)
    cdef int64_t* sums
    cdef ivec running
    if shift and node.criterion.targets:
        histogram.variations = histogram.sums + n_sums
        n_sums += node.n_slots * stride
    if interrupted(splitter, run.count + n_sums):
        return
    memset(table, 0, n_sums * sizeof(int64_t))
    fill_histogram(node, histogram, run.entries, run.count)

    cdef Py_ssize_t usual_bucket = bucket_of(&histogram, make_entry(splitter.column.usual, 0))
    for plane in range(node.n_planes):  # to running sums, with the run's own start before them
        sums = histogram.sums + plane * stride
        if run.holds_usual:
            sums[usual_bucket] += sum_of_rest(run, plane, sums, n_vectors * LANES)
        running = isplat(run.ends[plane * run.stride])
        istore(sums - LANES, running)
        for v in range(n_vectors):
            running = running_sums(iload(sums + v * LANES)) + last_lane(running)
            istore(sums + v * LANES, running)
    cdef int64_t width = <int64_t>1 << shift
    cdef Cuts cuts = Cuts(histogram.sums, stride, n_buckets, NULL, run.least + width - 1, width)
    try_cuts(splitter, &cuts)
    if shift:
        search_within(splitter, run, &histogram, n_buckets, usual_bucket if run.holds_usual else -1, table + n_sums)


cdef inline unsigned may_hold_the_best(
    const Splitter* splitter, const Histogram* histogram, Py_ssize_t first
) noexcept nogil:
    """For a vector of buckets, a bit for each in which some cut could tie with the best.

    Within a bucket, a slot's excess goes from e0 to e1 in steps whose sizes sum to at most V, its variation. So it
    stays within V / 2 of (e0 + e1) / 2. The gain rises with the size of the excess, and falls as either side grows.
    """
    cdef const NodeStats* node = &splitter.node.stats
    cdef const int64_t* sums = histogram.sums + first
    cdef vec before = load_sums(sums - 1), after = load_sums(sums), lightest = splat(least_weight(splitter))
    cdef vec left = vmax(before + node.lightest, lightest), right = vmax(node.weight - after + node.lightest, lightest)
    cdef mask possible = at_most(left + right, splat(node.weight))
    cdef vec wanted = splat(wanted_gain(splitter)), bound = splat(0), middle, reach
    cdef Py_ssize_t slot
    if node.criterion.counts_rows:
        sums += (1 + node.n_slots) * histogram.stride
        possible = possible & leaves_enough_rows(splitter, load_sums(sums) - 1.0, load_sums(sums - 1) + 1.0)
    for slot in range(node.n_slots):
        excess_range(node, histogram, first, slot, &middle, &reach)
        reach = reach + vabs(middle)
        bound = mul_add(reach * node.scales[slot], reach, bound)
    possible = possible & at_most(wanted * vmin(left * (node.weight - left), right * (node.weight - right)), bound)
    if not (is_divergence(node.criterion.impurity) and bits(possible)):
        return bits(possible)
    bound = splat(0)
    for slot in range(node.n_slots):
        excess_range(node, histogram, first, slot, &middle, &reach)
        bound = bound + vmax(
            slot_divergence(node, slot, middle - reach, left, right),
            slot_divergence(node, slot, middle + reach, left, right),
        )
    return bits(possible & at_most(wanted, bound))


cdef inline void excess_range(
    const NodeStats* node, const Histogram* histogram, Py_ssize_t first, Py_ssize_t slot, vec* middle, vec* reach
) noexcept nogil:
    """(e0 + e1) / 2, and V / 2 with a margin for the rounding of an excess."""
    cdef const int64_t* weights = histogram.sums + first
    cdef const int64_t* sums = weights + (1 + slot) * histogram.stride
    cdef vec w0 = load_sums(weights - 1), w1 = load_sums(weights), s0 = load_sums(sums - 1), s1 = load_sums(sums)
    cdef double total = node.totals[slot]
    cdef vec variation
    if histogram.variations:
        variation = load_sums(histogram.variations + slot * histogram.stride + first) * node.weight
        variation = variation + (w1 - w0) * abs(total)
    else:  # rows of the slot's class step up, and the others down
        variation = (s1 - s0) * (node.weight - total) + ((w1 - w0) - (s1 - s0)) * total
    middle[0] = excess(node, slot, s0 + s1, w0 + w1) * 0.5
    reach[0] = variation * 0.5 + node.weight


cdef void search_within(
    Splitter* splitter, const Run* run, const Histogram* histogram, Py_ssize_t n_buckets, Py_ssize_t usual_bucket,
    int64_t* table,
) noexcept nogil:
    """Bring together the entries of each bucket that may hold the best cut, and search them."""
    cdef uint8_t is_open[MOST_BUCKETS]
    cdef uint32_t place[MOST_BUCKETS]  # by open bucket: its count, then where its next entry goes
    cdef uint32_t opened[MOST_BUCKETS]
    cdef Py_ssize_t i, v, bucket, n_open = 0, n_kept = 0, start = 0
    cdef Histogram buckets = histogram[0]
    cdef Entry* entries = run.entries
    cdef Entry* kept = splitter.scratch
    cdef Entry entry
    cdef unsigned chosen
    memset(is_open, 0, n_buckets)
    for v in range(count_vectors(n_buckets)):
        chosen = may_hold_the_best(splitter, histogram, v * LANES)
        if buckets.variations and 0 <= usual_bucket - v * LANES < LANES:  # the usual rows' variation is not known
            chosen |= 1 << (usual_bucket - v * LANES)
        while chosen:
            bucket = v * LANES + lowest_bit(chosen)
            chosen &= chosen - 1
            is_open[bucket] = True
            place[bucket] = 0
            opened[n_open] = bucket
            n_open += 1
    if n_open == 0:
        return
    for i in range(run.count):
        entry = entries[i]
        kept[n_kept] = entry
        n_kept += is_open[bucket_of(&buckets, entry)]
    for i in range(n_kept):
        place[bucket_of(&buckets, kept[i])] += 1
    for i in range(n_open):
        place[opened[i]], start = start, start + place[opened[i]]
    for i in range(n_kept):
        bucket = bucket_of(&buckets, kept[i])
        entries[place[bucket]] = kept[i]
        place[bucket] += 1

    cdef Run part
    start = 0
    for i in range(n_open):
        bucket = opened[i]
        part = Run(
            entries + start, place[bucket] - start, NO_RANK, 0, bucket == usual_bucket, buckets.sums + bucket - 1,
            buckets.stride,
        )
        start = place[bucket]
        find_extremes(&part, splitter.column.usual)
        if part.least < part.greatest and not interrupted(splitter, part.count * splitter.node.stats.n_planes):
            search(splitter, &part, table)


cdef inline void find_extremes(Run* run, uint32_t usual) noexcept nogil:
    cdef Py_ssize_t i
    cdef uint32_t least = usual if run.holds_usual else NO_RANK, greatest = usual if run.holds_usual else 0
    for i in range(run.count):
        least = min(least, key_of(run.entries[i]))
        greatest = max(greatest, key_of(run.entries[i]))
    run.least, run.greatest = least, greatest
