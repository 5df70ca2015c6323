"""A worker's scan of one block of keys, for a search by brute force.

True keys are offered to their rows. A filter's keys only put columns on the rows' shortlists, which are measured
exactly when they fill up and when the filter is done.
"""

from libc.math cimport INFINITY, NAN
from libc.stdint cimport uint64_t

from fastml._kernels.base.scalar cimport CACHE_LINE, ceil_div, count_bits, highest_bit, inlined, lowest_bit, prefetch
from fastml._kernels.base.simd cimport (
    LANES,
    at_most,
    bits,
    equal,
    lane_min,
    load,
    mask,
    mul_add,
    splat,
    store,
    vec,
    vmin,
    vselect,
)
from fastml._kernels.distance.metric_kernel cimport Finish, distance_of, widest_key
from fastml._kernels.distance.tile cimport PointTile, Walk, Workspace
from fastml._kernels.neighbors.filters cimport Bounds, Filter
from fastml._kernels.neighbors.pair_rule cimport (
    Cutoff,
    PairRule,
    RuleKind,
    cutoff_for,
    has_floors,
    has_groups,
    has_slope,
    has_weights,
    in_group,
    mask_barred,
    specialise,
    transform_one,
)
from fastml._kernels.neighbors.search cimport NeighborSearch
from fastml._kernels.neighbors.shortlist cimport Shortlist, add_candidate, prune_shortlist, shortlist_limit
from fastml._kernels.neighbors.top_k cimport offer

cdef enum:
    BATCH = 4 * LANES  # keys tested at once, a bit for each
    MOST_BATCH = 32


cdef void take_pairs(Scanner* scanner, ScanQuery* query, double limit) noexcept nogil:
    """Move from a row's shortlist to the pairs that are to be measured those whose upper bounds are within a limit."""
    cdef Shortlist* shortlist = &query.shortlist
    cdef Py_ssize_t j, n_left = 0, n_pairs = scanner.n_pairs
    cdef bint taken
    for j in range(shortlist.count):
        taken = not shortlist.bounds[j].upper > limit
        scanner.pair_queries[n_pairs] = query
        scanner.pair_rows[n_pairs] = query.row
        scanner.pair_columns[n_pairs] = shortlist.columns[n_left] = shortlist.columns[j]
        shortlist.bounds[n_left] = shortlist.bounds[j]
        n_pairs += taken
        n_left += not taken
    if (<Filter>scanner.filter).checker is None:
        query.n_survivors += shortlist.count - n_left
    scanner.n_pairs = n_pairs
    shortlist.count = n_left


cdef void measure_pairs(NeighborSearch search, Scanner* scanner) noexcept nogil:
    """Offer each of the pairs, at its true key, to its row."""
    cdef Py_ssize_t j, column
    cdef double key
    (<PointTile>search.tile).pairs(
        scanner.workspace, scanner.pair_rows, scanner.pair_columns, scanner.n_pairs, scanner.pair_keys
    )
    for j in range(scanner.n_pairs):
        column = scanner.pair_columns[j]
        key = transform_one(search.rule.kind, search.rule, scanner.pair_keys[j], scanner.pair_rows[j], column)
        offer(&scanner.pair_queries[j].best, key, column)
    scanner.n_pairs = 0


cdef void measure_shortlists(
    NeighborSearch search, Scanner* scanner, ScanQuery* queries, Py_ssize_t n_rows, Py_ssize_t may_stay
) noexcept nogil:
    """Prune shortlists. Where more than `may_stay` columns remain, measure the likeliest, and if need be the rest."""
    cdef Py_ssize_t i
    cdef int stage
    for stage in range(2):
        for i in range(n_rows):
            prune_shortlist(&queries[i].shortlist, &queries[i].best)
            if queries[i].shortlist.count > may_stay:
                take_pairs(scanner, &queries[i], INFINITY if stage else queries[i].shortlist.least_uppers.limit)
            if scanner.n_pairs >= SPARE_PAIRS:
                measure_pairs(search, scanner)
        measure_pairs(search, scanner)


cdef void shortlist_column(
    NeighborSearch search, Scanner* scanner, ScanQuery* query, double key, Py_ssize_t column
) noexcept nogil:
    cdef Bounds bounds = (<Filter>scanner.filter).bounds(key, &query.filtered, column)
    add_candidate(&query.shortlist, &query.best, search.rule, bounds, query.row, column)
    if query.shortlist.count == scanner.capacity:
        measure_shortlists(search, scanner, query, 1, scanner.capacity * 3 // 4)


cdef inline void pass_through_queue(NeighborSearch search, Scanner* scanner, Hit hit) noexcept nogil:
    """Put a hit in the place of the oldest, and list that."""
    cdef Hit oldest = scanner.queue[scanner.n_queued % QUEUE]
    scanner.queue[scanner.n_queued % QUEUE] = hit
    scanner.n_queued += 1
    if oldest.query:
        shortlist_column(search, scanner, oldest.query, oldest.key, oldest.column)


cdef void empty_queue(NeighborSearch search, Scanner* scanner) noexcept nogil:
    cdef int _
    for _ in range(QUEUE):
        pass_through_queue(search, scanner, Hit(NULL, 0, 0))


cdef inline void take_hit(NeighborSearch search, Scanner* scanner, Hit hit) noexcept nogil:
    """Follow up a pair that has passed the filter's cutoff."""
    if (<Filter>scanner.filter).checker is None:
        shortlist_column(search, scanner, hit.query, hit.key, hit.column)
        return
    cdef Py_ssize_t line, stride = (<Filter>scanner.filter).checker.Y.stride
    cdef const char* words = (<Filter>scanner.filter).checker.Y.data + hit.column * stride
    for line in range(stride // CACHE_LINE + 1):
        prefetch(words + line * CACHE_LINE)
    hit.query.n_survivors += 1
    pass_through_queue(search, scanner, hit)


cdef inline Cutoff current_cutoff(
    RuleKind kind, void* filter, NeighborSearch search, const ScanQuery* query
) noexcept nogil:
    """What a key in the block must not exceed, if its column is to be of interest to the row."""
    cdef double weight = search.rule.weights[query.row] if has_weights(kind) else 0
    if not filter:
        return cutoff_for(kind, query.best.limit, weight)
    cdef Cutoff cutoff = cutoff_for(kind, shortlist_limit(&query.shortlist, &query.best), weight)
    return (<Filter>filter).cutoff(kind, cutoff, query.row)


cdef inline double widest_least_key(Finish finish, const double* keys, Py_ssize_t count) noexcept nogil:
    """The greatest key that gives the same distance as the least of these."""
    cdef vec least = splat(INFINITY)
    cdef Py_ssize_t v
    for v in range(ceil_div(count, LANES)):
        least = vmin(load(keys + v * LANES), least)
    return widest_key(finish, distance_of(finish, lane_min(least)))


cdef inline double about_kth_key(const double* keys, Py_ssize_t n_batches, Py_ssize_t k) noexcept nogil:
    """The k-th least of the minima at each place in a batch, or infinity. Few keys beyond the k least are below it."""
    cdef double minima[MOST_BATCH]
    cdef double kth = INFINITY
    cdef Py_ssize_t batch, place, v, n_within
    cdef vec least
    for v in range(BATCH // LANES):
        least = splat(INFINITY)
        for batch in range(n_batches):
            least = vmin(load(keys + batch * BATCH + v * LANES), least)
        store(minima + v * LANES, least)
    for place in range(BATCH):
        n_within = 0
        for v in range(BATCH // LANES):
            n_within += count_bits(bits(at_most(load(minima + v * LANES), splat(minima[place]))))
        kth = min(kth, minima[place] if n_within >= k else INFINITY)
    return kth


cdef inline void strike_out_masked(
    PairRule rule, Py_ssize_t row, double* keys, Py_ssize_t left, Py_ssize_t n_vectors
) noexcept nogil:
    """Set to NaN the keys of the columns that a rule's tags leave out."""
    cdef Py_ssize_t v, j
    cdef vec weights
    for v in range(n_vectors):
        j = v * LANES
        if has_groups(rule.kind):
            store(keys + j, vselect(in_group(rule.groups + left + j, rule.groups[row]), splat(NAN), load(keys + j)))
        if has_weights(rule.kind):
            weights = load(rule.weights + left + j)
            store(keys + j, vselect(equal(weights, weights), load(keys + j), splat(NAN)))
    if has_weights(rule.kind) and 0 <= row - left < n_vectors * LANES:
        keys[row - left] = NAN


cdef void take_least_first(NeighborSearch search, Scanner* scanner, ScanQuery* query, double* keys) noexcept nogil:
    """Give a row its first limit from the least keys of the block, and strike those out. Few others then pass."""
    cdef Py_ssize_t v, j, left = scanner.walk.left, n_batches = (scanner.walk.right - left) // BATCH
    strike_out_masked(search.rule, query.row, keys, left, n_batches * (BATCH // LANES))
    cdef vec limit = splat(about_kth_key(keys, n_batches, search.k))
    cdef unsigned hits
    for v in range(n_batches * (BATCH // LANES)):
        hits = bits(at_most(load(keys + v * LANES), limit))
        while hits:
            j = v * LANES + lowest_bit(hits)
            hits &= hits - 1
            if scanner.filter:
                take_hit(search, scanner, Hit(query, left + j, keys[j]))
            else:
                offer(&query.best, transform_one(search.rule.kind, search.rule, keys[j], query.row, left + j), left + j)
            keys[j] = NAN
    if scanner.filter and (<Filter>scanner.filter).checker is not None:
        empty_queue(search, scanner)


cdef inline inlined scan_row(
    RuleKind kind, NeighborSearch search, Scanner* scanner, ScanQuery* query, double* keys
) noexcept nogil:
    """Offer a row, or its shortlist, those of its keys in the block that pass the rule's mask and the cutoff.

    Few do, so a batch is tested with vectors, and the cutoff is tightened after each batch that had a hit.
    """
    cdef Py_ssize_t left = scanner.walk.left, count = scanner.walk.right - left, j, column
    cdef const double* groups = search.rule.groups
    cdef const double* weights = search.rule.weights
    cdef double own_group = groups[query.row] if has_groups(kind) else 0
    cdef void* filter = scanner.filter
    cdef Cutoff cutoff = current_cutoff(kind, filter, search, query)
    cdef unsigned hits
    cdef vec limits
    cdef mask near
    cdef int v, bit
    if cutoff.base == INFINITY:
        if search.k == 1 and not (filter or has_groups(kind) or has_weights(kind)):
            cutoff.base = widest_least_key(search.tile.finish, keys, count)  # only the least can win
        elif 0 < search.k <= BATCH and count >= 2 * BATCH:
            take_least_first(search, scanner, query, keys)
            cutoff = current_cutoff(kind, filter, search, query)
    # On sorted data every key would beat the last, unless they are read from the nearer end.
    cdef bint backward = (count > 32) & (keys[count - 1] < keys[0])
    cdef Py_ssize_t start = (count - 1) // BATCH * BATCH if backward else 0
    while 0 <= start < count:
        hits = 0
        for v in range(BATCH // LANES):
            j = start + v * LANES
            limits = splat(cutoff.base)
            if has_slope(kind):
                limits = mul_add(splat(cutoff.slope), load(weights + left + j), limits)
            near = at_most(load(keys + j), limits)
            if has_groups(kind):
                near = near & ~in_group(groups + left + j, own_group)
            if has_floors(kind):
                near = near & at_most(load(weights + left + j), splat(query.best.limit))
            hits |= bits(near) << (v * LANES)
        if hits:
            hits &= (<uint64_t>1 << min(count - start, <Py_ssize_t>BATCH)) - 1  # the rest was the block's padding
            while hits:
                bit = highest_bit(hits) if backward else lowest_bit(hits)
                hits ^= 1U << bit
                j = start + bit
                column = left + j
                if has_weights(kind) and column == query.row:
                    continue
                if filter:
                    take_hit(search, scanner, Hit(query, column, keys[j]))
                else:
                    offer(&query.best, transform_one(kind, search.rule, keys[j], query.row, column), column)
            cutoff = current_cutoff(kind, filter, search, query)
        start += -BATCH if backward else BATCH


cdef inline inlined scan_rows(RuleKind kind, void* state) noexcept nogil:
    cdef Scanner* scanner = <Scanner*>state
    cdef const Workspace* workspace = scanner.walk.workspace
    cdef ScanQuery* queries = scanner.queries + scanner.walk.first
    cdef Py_ssize_t r
    for r in range(scanner.walk.count):
        scan_row(kind, <NeighborSearch>scanner.search, scanner, &queries[r], workspace.block + r * workspace.stride)


cdef void scan_block(NeighborSearch search, Scanner* scanner) noexcept nogil:
    """Read the block that the scanner's walk has in hand."""
    cdef const Walk* walk = &scanner.walk
    cdef ScanQuery* query
    cdef double* keys
    cdef Py_ssize_t r
    if search.rule.barred_starts:
        for r in range(walk.count):
            query = &scanner.queries[walk.first + r]
            keys = walk.workspace.block + r * walk.workspace.stride
            mask_barred(search.rule, query.row, &query.next_barred, keys, walk.left, walk.right)
    specialise(scan_rows, search.rule.kind, scanner)
