"""One tree, always splitting the leaf that gains most.

The rows are cut into blocks, and each block is partitioned by itself. Rows that are held out have blocks of their own,
which follow the splits but enter no histogram. After a split the smaller child's histogram is filled, and the larger's
is what that leaves of the parent's. Threads share a large node by blocks, each with a partial histogram, and a small
one by bands of features. The sums are exact, so the choice cannot show.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, ceil, copysign, fabs, frexp, ldexp, log1p
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from fastml._kernels.base.heap cimport GREATEST_ON_TOP, outranks, pop_top
from fastml._kernels.base.pool cimport Job, Task
from fastml._kernels.base.random cimport random_at, random_below
from fastml._kernels.base.scalar cimport ceil_div, highest_bit, prefetch, round_up
from fastml._kernels.boosting.histogram cimport (
    AHEAD,
    MOST_QUADS,
    SUM_BITS,
    RowList,
    Sums,
    add_entries,
    fill_dense,
    fill_sparse,
    fill_usual_bins,
    minus,
    plus,
    subtract_entries,
    sum_rows,
)
from fastml._kernels.boosting.partition cimport Rule, partition, read_sparse_bins
from fastml._kernels.boosting.quantile cimport quantile_of
from fastml._kernels.boosting.splits cimport (
    NO_FEATURE,
    Parent,
    Split,
    beats,
    count_of,
    curvature_of,
    scan_quad,
    settle_threshold,
)
from fastml._kernels.boosting.table cimport (
    BIN_SET_BYTES,
    MISSING_BIN,
    MOST_BINS,
    QUAD,
    BinnedTable,
    Feature,
    first_entry,
)
from fastml._kernels.tree.node cimport LEAF

import numpy as np

cnp.import_array()

cdef enum:
    NO_NODE = -1
    SHORTEST_BLOCK = 4096
    CACHED_BLOCK = 1 << 16  # rows whose scores stay in the cache while every leaf adds to them
    BLOCKS_PER_THREAD = 8
    ROWS_BETWEEN_POLLS = 1 << 16  # for Ctrl-C
    UPDATES_PER_PARTIAL_ENTRY = 8  # that repay clearing and merging a partial histogram
    HISTOGRAM_BYTES = 1 << 27  # for those that wait for their node to be split
    FEWEST_HISTOGRAMS = 4

cdef double UPDATE_NANOSECONDS = 0.4  # to enter a row in one bin; to scan a bin or to move a row takes about as long
cdef double SHARED_NANOSECONDS = 1500  # the least work in a step that repays another thread, which is awake
cdef double ROUNDING = 1e-12  # a gain that is this share of the score is none
cdef double TRUSTED_STEP = 4

cdef struct Record:  # a node, for Python
    double value, gain, gain_below
    int64_t count
    int32_t left, right, depth, feature, bin
    uint8_t missing_left
    uint8_t left_bins[BIN_SET_BYTES]

RECORD = np.dtype(
    [("value", "f8"), ("gain", "f8"), ("gain_below", "f8"), ("count", "i8")]
    + [(name, "i4") for name in ("left", "right", "depth", "feature", "bin")]
    + [("missing_left", "u1"), ("left_bins", "u1", BIN_SET_BYTES)],
    align=True,
)


cdef inline double clip(double x, double lower, double upper) noexcept nogil:
    return max(lower, min(upper, x))


cdef double scale_to(double total, int n_bits, Py_ssize_t n_terms) noexcept nogil:
    """The greatest power of two that keeps a sum within so many bits, however its terms are rounded."""
    cdef int exponent = 0
    frexp((ldexp(1, n_bits) - n_terms) / max(total * (1 + 1e-6), 1e-40), &exponent)
    return ldexp(0.5, exponent)


cdef void bound_children(const GrowingNode* parent, GrowingNode* children, int slope) noexcept nogil:
    """Under a slope, all that is below one child stays on its side of the two children's mean step."""
    cdef double middle = (children[0].step + children[1].step) / 2
    cdef int side
    for side in range(2):
        children[side].lower = parent.lower
        children[side].upper = parent.upper
    if slope:
        children[slope < 0].upper = middle
        children[slope > 0].lower = middle


@cython.final
cdef class Grower(Job):
    """Grows tree after tree in the same memory. `groups` is None, or flags the columns of each that may interact."""

    def __init__(self, BinnedTable table not None, GrowthOptions options, cnp.ndarray groups, int n_threads):
        self.table = table
        self.options = options
        self.most_threads = n_threads
        if groups is not None:
            self.keep_alive(groups)
            self.groups = <const uint8_t*>cnp.PyArray_DATA(groups)
            self.n_groups = len(groups)
        self.most_nodes = 2 * options.max_leaves - 1
        self.nodes = <GrowingNode*>self.allocate(self.most_nodes, sizeof(GrowingNode))
        self.gains = self.new_doubles(options.max_leaves)
        self.waiting = self.new_indices(options.max_leaves)
        self.allowed = self.new_bytes(2 * table.n_columns)
        self.columns = self.new_int32s(table.n_columns)
        self.candidates = <Split*>self.allocate(2 * (table.n_dense_quads + table.n_bands), sizeof(Split))
        self.rules.count_bits = highest_bit(table.n_training) + 1
        self.rules.least_count = options.least_count
        for feature in range(table.n_quads * QUAD):
            self.rules.has_slopes |= table.features[feature].slope != 0
        if options.quantile == options.quantile:
            self.residuals = self.new_doubles(2 * table.n_training)
            self.residual_starts = self.new_indices(self.most_nodes)
        self.plan_blocks()
        self.plan_histograms()

    cdef int plan_blocks(self) except -1:
        cdef Py_ssize_t block, n = self.table.n_training, n_held = self.table.n_rows - n
        cdef Py_ssize_t count = max(BLOCKS_PER_THREAD * self.most_threads, n // max(CACHED_BLOCK, 4 * self.most_nodes))
        count = min(round_up(count, self.most_threads), ceil_div(n, SHORTEST_BLOCK))
        if count > self.most_threads:
            count -= count % self.most_threads
        self.n_training_blocks = count
        self.longest_block = ceil_div(n, count)
        self.n_blocks = count + ceil_div(n_held, self.longest_block)
        self.block_starts = self.new_indices(self.n_blocks + 1)
        for block in range(self.n_blocks + 1):
            if block <= count:
                self.block_starts[block] = n * block // count
            else:
                self.block_starts[block] = n + n_held * (block - count) // (self.n_blocks - count)
        self.rows = <uint32_t*>self.allocate(self.table.n_rows + AHEAD, sizeof(uint32_t))
        memset(self.rows + self.table.n_rows, 0, AHEAD * sizeof(uint32_t))
        self.spans = <Span*>self.allocate(self.n_blocks * self.most_nodes, sizeof(Span))
        self.block_totals = <Sums*>self.allocate(count, sizeof(Sums))
        self.spare_rows = <uint32_t*>self.allocate(self.most_threads * self.longest_block, sizeof(uint32_t))
        self.n_flags = self.longest_block // 64 + 16
        self.flags = <uint64_t*>self.allocate(self.most_threads * self.n_flags, sizeof(uint64_t))
        if self.table.n_bands:
            self.sparse_bins = self.new_bytes(self.most_threads * self.longest_block + 64)
        return 0

    cdef int plan_histograms(self) except -1:
        self.n_entries = max(self.table.quad_starts[self.table.n_quads], <Py_ssize_t>QUAD)
        cdef double repaid = self.table.n_training * self.table.updates_per_row / self.n_entries
        cdef Py_ssize_t i, count = HISTOGRAM_BYTES // (self.n_entries * sizeof(Sums))
        count = max(<Py_ssize_t>FEWEST_HISTOGRAMS, min(count, self.options.max_leaves, <Py_ssize_t>repaid + 2))
        cdef Sums* histograms = <Sums*>self.allocate(count * self.n_entries, sizeof(Sums))
        self.free_histograms = <Sums**>self.allocate(count, sizeof(Sums*))
        for i in range(count):
            self.release(histograms + (count - 1 - i) * self.n_entries)
        cdef Py_ssize_t n_bands = ceil_div(self.table.n_dense_quads, MOST_QUADS) + self.table.n_bands
        if self.most_threads > 1 and n_bands < BLOCKS_PER_THREAD * self.most_threads:
            self.n_partials = <int>min(<double>self.most_threads, repaid / UPDATES_PER_PARTIAL_ENTRY)
        self.partial_histograms = <Sums*>self.allocate(self.n_partials * self.n_entries, sizeof(Sums))
        self.is_started = self.new_bytes(self.n_partials)
        return 0

    cdef int grow(self, Lesson lesson) except -1 nogil:
        """Grow a tree, and add its leaves' values to the scores."""
        cdef Py_ssize_t block
        cdef Sums total = Sums(0, 0)
        self.lesson = lesson
        self.choose_units()
        self.spread(<Task>Grower.start_block, self.n_blocks, UPDATE_NANOSECONDS * self.table.n_rows)
        for block in range(self.n_training_blocks):
            total = plus(total, self.block_totals[block])
        self.n_nodes = self.n_waiting = self.n_searches = 0
        self.add_node(NO_NODE, total, -INFINITY, INFINITY)
        if self.can_split(0):
            self.divided = NO_NODE
            self.subtracts = False
            self.add_search(0, self.take_histogram())
            self.divide_and_search()
        while self.n_waiting:
            pop_top(GREATEST_ON_TOP, self.gains, self.waiting, self.n_waiting)
            self.n_waiting -= 1
            if self.n_nodes < self.most_nodes:
                self.split(self.waiting[self.n_waiting])
            else:
                self.release(self.nodes[self.waiting[self.n_waiting]].histogram)
        if self.residuals:
            self.take_quantiles()
        else:
            self.take_newton_steps()
        self.spread(<Task>Grower.update_scores, self.n_blocks, UPDATE_NANOSECONDS * self.table.n_rows)
        return self.check()

    cdef object records(self):
        """The last tree's nodes, depth first."""
        cdef cnp.ndarray result = np.zeros(self.n_nodes, RECORD)
        cdef double gain_unit = self.gradients.curvature_scale / self.gradients.gradient_scale ** 2
        cdef Py_ssize_t i
        cdef GrowingNode* node
        cdef Record* records = <Record*>cnp.PyArray_DATA(result)
        cdef Record* record
        for i in reversed(range(1, self.n_nodes)):
            self.nodes[self.nodes[i].parent].size += self.nodes[i].size
        for i in range(self.n_nodes):
            node = &self.nodes[i]
            record = &records[node.position]
            record.value = node.step
            record.count = count_of(node.total, &self.rules)
            record.depth = node.depth
            record.left = record.right = record.feature = LEAF
            if node.left != LEAF:
                record.left = self.nodes[node.left].position = node.position + 1
                record.right = self.nodes[node.left + 1].position = record.left + self.nodes[node.left].size
                record.gain = node.gain * gain_unit
                record.feature = node.split.feature
                record.missing_left = node.split.missing_left
                if self.table.features[record.feature].is_categorical:
                    memcpy(record.left_bins, node.split.left_bins, sizeof(record.left_bins))
                else:
                    record.bin = node.split.bin
        for i in reversed(range(self.n_nodes)):
            if records[i].left != LEAF:
                records[i].gain_below = (
                    records[i].gain + records[records[i].left].gain_below + records[records[i].right].gain_below
                )
        return result

    cdef int spread(self, Task task, Py_ssize_t n_chunks, double nanoseconds) except -1 nogil:
        self.n_threads = <int>clip(nanoseconds / SHARED_NANOSECONDS, 1, self.most_threads)
        return self.run(task, n_chunks)

    cdef RowList rows_of(self, Py_ssize_t node, Py_ssize_t block) noexcept nogil:
        cdef Span span = self.spans[block * self.most_nodes + node]
        return RowList(self.rows + span.start, span.count)

    cdef void choose_units(self) noexcept nogil:
        cdef int count_bits = self.rules.count_bits
        cdef Py_ssize_t n = self.table.n_training
        cdef double scale = scale_to(self.lesson.curvature_bound, min(<int>SUM_BITS, 64 - count_bits), n)
        self.gradients.pairs = self.lesson.pairs
        self.gradients.gradient_scale = scale_to(self.lesson.gradient_bound, SUM_BITS, n)
        self.gradients.curvature_scale = scale
        self.gradients.count_bits = count_bits
        self.rules.least_curvature = max(self.options.least_curvature * scale, 1.0)
        self.rules.l2 = min(self.options.l2 * scale, 1e100)
        self.rules.smoothing = self.options.smoothing * scale
        self.rules.dispersion = self.lesson.dispersion * self.gradients.gradient_scale ** 2 / scale

    cdef void start_block(self, Py_ssize_t block, int worker) noexcept nogil:
        cdef uint32_t* rows = self.rows
        cdef Py_ssize_t row, start = self.block_starts[block], end = self.block_starts[block + 1]
        for row in range(start, end):
            rows[row] = row
        self.spans[block * self.most_nodes] = Span(start, end - start)
        if block < self.n_training_blocks:
            self.block_totals[block] = sum_rows(self.gradients, start, end)

    cdef void add_node(self, Py_ssize_t parent, Sums total, double lower, double upper) noexcept nogil:
        cdef GrowingNode* node = &self.nodes[self.n_nodes]
        cdef double curvature = max(curvature_of(total, &self.rules), self.rules.least_curvature)
        self.n_nodes += 1
        node.total = total
        node.step = clip(-total.gradient / (curvature + self.rules.l2), lower, upper)
        node.lower = lower
        node.upper = upper
        node.histogram = NULL
        node.parent = parent
        node.left = LEAF
        node.depth = 0 if parent == NO_NODE else self.nodes[parent].depth + 1
        node.size = 1
        node.position = 0

    cdef bint can_split(self, Py_ssize_t node) noexcept nogil:
        return (
            self.n_nodes < self.most_nodes
            and self.nodes[node].depth < self.options.max_depth
            and count_of(self.nodes[node].total, &self.rules) >= 2 * self.rules.least_count
            and curvature_of(self.nodes[node].total, &self.rules) >= 2 * self.rules.least_curvature
        )

    cdef int split(self, Py_ssize_t index) except -1 nogil:
        cdef GrowingNode* node = &self.nodes[index]
        cdef Split* split = &node.split
        cdef const Feature* feature = &self.table.features[split.feature]
        cdef Sums right = minus(node.total, split.left)
        cdef bint left_is_larger = count_of(split.left, &self.rules) > count_of(right, &self.rules)
        cdef int bin
        node.left = self.n_nodes
        self.add_node(index, split.left, node.lower, node.upper)
        self.add_node(index, right, node.lower, node.upper)
        bound_children(node, self.nodes + node.left, feature.slope)

        if not feature.has_missing:
            split.missing_left = left_is_larger
        if feature.is_categorical:
            for bin in range(feature.n_bins):
                self.goes_left[bin] = split.left_bins[bin // 8] >> bin % 8 & 1
        else:
            memset(self.goes_left, 0, MOST_BINS)
            memset(self.goes_left, 1, split.bin + 1)
        self.goes_left[MISSING_BIN] = split.missing_left
        self.divided = index

        cdef Py_ssize_t smaller = node.left + left_is_larger, larger = node.left + (not left_is_larger)
        self.n_searches = 0
        self.subtracts = node.histogram != NULL and self.can_split(larger)
        if not self.subtracts:
            self.release(node.histogram)
        if self.subtracts or self.can_split(smaller):
            self.add_search(smaller, self.take_histogram())
        if self.can_split(larger):
            self.add_search(larger, node.histogram if self.subtracts else self.take_histogram())
        return self.divide_and_search()

    cdef void divide_block(self, Py_ssize_t block, int worker) noexcept nogil:
        cdef const GrowingNode* node = &self.nodes[self.divided]
        cdef RowList rows = self.rows_of(self.divided, block)
        cdef uint8_t* bins
        if node.split.feature < self.table.n_dense:
            bins = self.table.by_feature + node.split.feature * self.table.n_rows
        else:
            bins = self.sparse_bins + worker * self.longest_block - self.block_starts[block]
            read_sparse_bins(self.table, node.split.feature, rows, bins)
        cdef Rule rule = Rule(bins, &self.goes_left[0], least=not node.split.missing_left, last=node.split.bin)
        if self.table.features[node.split.feature].is_categorical:
            rule.last = -1
        cdef Py_ssize_t n_left = partition(
            rows, rule, self.spare_rows + worker * self.longest_block, self.flags + worker * self.n_flags
        )
        cdef Span* spans = self.spans + block * self.most_nodes
        spans[node.left] = Span(spans[self.divided].start, n_left)
        spans[node.left + 1] = Span(spans[self.divided].start + n_left, rows.count - n_left)

    cdef void add_search(self, Py_ssize_t index, Sums* histogram) noexcept nogil:
        cdef const GrowingNode* node = &self.nodes[index]
        cdef const uint8_t* allowed = self.choose_columns(index, self.allowed + self.n_searches * self.table.n_columns)
        self.searches[self.n_searches] = Search(
            index, Parent(node.total, node.lower, node.upper, allowed), histogram, self.can_split(index)
        )
        self.n_searches += 1

    cdef const uint8_t* choose_columns(self, Py_ssize_t node, uint8_t* allowed) noexcept nogil:
        """Flag the columns that a node may split on; or return null for all."""
        if self.options.feature_share == 1 and not self.n_groups and not self.options.most_interacting:
            return NULL
        self.allow_interactions(node, allowed)
        cdef Py_ssize_t column, drawn, count = 0
        cdef uint64_t state = random_at(self.lesson.seed, node)
        for column in range(self.table.n_columns):
            self.columns[count] = column
            count += allowed[column]
        cdef Py_ssize_t wanted = <Py_ssize_t>ceil(self.options.feature_share * count)
        while count > wanted:
            drawn = random_below(&state, count)
            allowed[self.columns[drawn]] = False
            count -= 1
            self.columns[drawn] = self.columns[count]
        return allowed

    cdef void allow_interactions(self, Py_ssize_t node, uint8_t* allowed) noexcept nogil:
        """Flag the columns that may join those on the path from the root."""
        cdef Py_ssize_t i, g, column, n_used = 0, n_columns = self.table.n_columns
        cdef const uint8_t* group
        cdef bint holds_path
        memset(allowed, False, n_columns)
        while node:
            node = self.nodes[node].parent
            column = self.nodes[node].split.column
            if not allowed[column]:
                allowed[column] = True
                self.columns[n_used] = column
                n_used += 1
        if not self.n_groups and not 0 < self.options.most_interacting <= n_used:
            memset(allowed, True, n_columns)
        for g in range(self.n_groups):
            group = self.groups + g * n_columns
            holds_path = True
            for i in range(n_used):
                holds_path &= group[self.columns[i]]
            if holds_path:
                for column in range(n_columns):
                    allowed[column] |= group[column]

    cdef int divide_and_search(self) except -1 nogil:
        """Divide the rows of the node just split, if there is one, and carry out the searches."""
        cdef Py_ssize_t n_quads = self.table.n_dense_quads
        cdef double updates = 0
        cdef int which
        for which in range(self.n_searches - self.subtracts):
            updates += count_of(self.searches[which].parent.total, &self.rules) * self.table.updates_per_row
        cdef int n_partials = <int>min(<double>self.n_partials, updates / UPDATES_PER_PARTIAL_ENTRY / self.n_entries)
        self.by_rows = (
            self.n_searches - self.subtracts == 1
            and n_partials >= max(2, min(<Py_ssize_t>self.most_threads, n_quads + self.table.n_bands))
        )
        self.n_dense_bands = ceil_div(n_quads, MOST_QUADS)
        if self.by_rows:
            memset(self.is_started, False, self.n_partials)
            self.n_threads = n_partials
            self.run(<Task>Grower.fill_block, self.n_blocks)
        elif self.divided != NO_NODE:
            self.spread(
                <Task>Grower.divide_block,
                self.n_blocks,
                UPDATE_NANOSECONDS * count_of(self.nodes[self.divided].total, &self.rules),
            )
        if not self.n_searches:
            return 0
        self.n_dense_bands = min(n_quads, round_up(self.n_dense_bands, self.most_threads))
        self.spread(
            <Task>Grower.search_band,
            self.n_dense_bands + self.table.n_bands,
            UPDATE_NANOSECONDS * (updates + self.n_searches * self.n_entries),
        )
        for which in reversed(range(self.n_searches)):
            self.conclude(which)
        return 0

    cdef void conclude(self, int which) noexcept nogil:
        """If a search found a split, let its node wait its turn; with its histogram, if that will save time."""
        cdef const Search* search = &self.searches[which]
        cdef GrowingNode* node = &self.nodes[search.node]
        cdef const Split* best = NULL
        cdef const Split* candidate
        cdef Py_ssize_t band, hole = self.n_waiting, above
        for band in range(self.n_dense_bands + self.table.n_bands):
            candidate = &self.candidates[2 * band + which]
            if candidate.feature != NO_FEATURE:
                if best == NULL or beats(candidate.score, candidate.feature, candidate.column, best):
                    best = candidate
        if best == NULL:
            self.release(search.histogram)
            return
        node.split = best[0]
        node.gain = best.score + node.total.gradient * node.step
        cdef double updates = count_of(node.total, &self.rules) * self.table.updates_per_row
        if updates > self.n_entries and self.n_free_histograms + which >= 2:
            node.histogram = search.histogram
        else:
            self.release(search.histogram)
        self.n_waiting += 1
        while hole:
            above = (hole - 1) // 2
            if not outranks(GREATEST_ON_TOP, node.gain, search.node, self.gains[above], self.waiting[above]):
                break
            self.gains[hole] = self.gains[above]
            self.waiting[hole] = self.waiting[above]
            hole = above
        self.gains[hole] = node.gain
        self.waiting[hole] = search.node

    cdef Sums* take_histogram(self) noexcept nogil:
        """Between splits, two are always free."""
        self.n_free_histograms -= 1
        return self.free_histograms[self.n_free_histograms]

    cdef void release(self, Sums* histogram) noexcept nogil:
        if histogram:
            self.free_histograms[self.n_free_histograms] = histogram
            self.n_free_histograms += 1

    cdef Py_ssize_t first_quad(self, Py_ssize_t band) noexcept nogil:
        """The dense quads are shared evenly among the first bands, and the table's sparse bands follow."""
        if band < self.n_dense_bands:
            return ceil_div(band * self.table.n_dense_quads, self.n_dense_bands)
        return self.table.band_starts[band - self.n_dense_bands]

    cdef void fill(self, Py_ssize_t band, RowList rows, Sums* histogram, int worker) noexcept nogil:
        cdef RowList run
        while rows.count:
            run = RowList(rows.rows, min(rows.count, <Py_ssize_t>ROWS_BETWEEN_POLLS))
            if run.count >= SHORTEST_BLOCK and self.cancelled(worker):
                return
            if band < self.n_dense_bands:
                fill_dense(self.table, self.first_quad(band), self.first_quad(band + 1), self.gradients, run, histogram)
            else:
                fill_sparse(self.table, band - self.n_dense_bands, self.gradients, run, histogram)
            rows = RowList(rows.rows + run.count, rows.count - run.count)

    cdef void fill_block(self, Py_ssize_t block, int worker) noexcept nogil:
        cdef Sums* partial = self.partial_histograms + worker * self.n_entries
        cdef Py_ssize_t band
        if self.divided != NO_NODE:
            self.divide_block(block, worker)
        if block >= self.n_training_blocks:
            return
        if not self.is_started[worker]:
            self.is_started[worker] = True
            memset(partial, 0, self.n_entries * sizeof(Sums))
        for band in range(self.n_dense_bands + self.table.n_bands):
            self.fill(band, self.rows_of(self.searches[0].node, block), partial, worker)

    cdef void gather_band(self, Py_ssize_t band, const Search* search, int worker) noexcept nogil:
        """Make a band of a node's histogram, from its rows or from the partial histograms."""
        cdef Py_ssize_t i, first = self.first_quad(band), end = self.first_quad(band + 1)
        cdef Py_ssize_t start = self.table.quad_starts[first], count = self.table.quad_starts[end] - start
        memset(search.histogram + start, 0, count * sizeof(Sums))
        if self.by_rows:
            for i in range(self.n_partials):
                if self.is_started[i]:
                    add_entries(search.histogram + start, self.partial_histograms + i * self.n_entries + start, count)
        else:
            for i in range(self.n_training_blocks):
                self.fill(band, self.rows_of(search.node, i), search.histogram, worker)
        if band >= self.n_dense_bands:
            for i in range(first, end):
                fill_usual_bins(self.table, i, search.parent.total, search.histogram)

    cdef void search_band(self, Py_ssize_t band, int worker) noexcept nogil:
        cdef Split best[2]
        cdef const Search* search
        cdef Py_ssize_t quad, start
        cdef double score
        cdef int which
        for which in range(self.n_searches):
            search = &self.searches[which]
            if not (which and self.subtracts):
                self.gather_band(band, search, worker)
            score = -search.parent.total.gradient * self.nodes[search.node].step
            best[which].score = score + ROUNDING * fabs(score)
            best[which].feature = best[which].column = NO_FEATURE
        if self.stopped:  # the histograms may be incomplete
            return
        for quad in range(self.first_quad(band), self.first_quad(band + 1)):
            if self.subtracts:
                start = self.table.quad_starts[quad]
                subtract_entries(
                    self.searches[1].histogram + start,
                    self.searches[0].histogram + start,
                    self.table.quad_starts[quad + 1] - start,
                )
            for which in range(self.n_searches):
                search = &self.searches[which]
                if search.is_wanted:
                    scan_quad(self.table, quad, search.histogram, &search.parent, &self.rules, &best[which])
        for which in range(self.n_searches):
            if best[which].feature != NO_FEATURE and not self.table.features[best[which].feature].is_categorical:
                start = first_entry(self.table, best[which].feature)
                settle_threshold(self.searches[which].histogram + start, &best[which])
            self.candidates[2 * band + which] = best[which]

    cdef void take_newton_steps(self) noexcept nogil:
        """Bring the steps to the scores' units, and shrink them.

        Where the curvature can grow exponentially, a step s raises the loss by at most G s + H (e^|s| - 1 - |s|).
        That is least at |s| = log(1 + |G| / H), and a long step goes no further.
        """
        cdef double newton, step, unit = self.gradients.curvature_scale / self.gradients.gradient_scale
        cdef Py_ssize_t i
        for i in range(self.n_nodes):
            newton = self.nodes[i].step * unit
            step = self.options.learning_rate * newton
            if self.options.is_exponential and fabs(step) > TRUSTED_STEP:
                step = copysign(clip(log1p(fabs(newton)), TRUSTED_STEP, fabs(step)), step)
            self.nodes[i].step = step

    cdef int take_quantiles(self) except -1 nogil:
        """Give each leaf a quantile of its residuals, and each split its children's mean, and keep to the slopes."""
        cdef Py_ssize_t i, side, start = 0
        cdef GrowingNode* node
        cdef GrowingNode* children
        for i in range(self.n_nodes):
            self.residual_starts[i] = start
            if self.nodes[i].left == LEAF:
                start += count_of(self.nodes[i].total, &self.rules)
        self.spread(<Task>Grower.take_quantile, self.n_nodes, 10.0 * start)
        for i in reversed(range(self.n_nodes)):
            node = &self.nodes[i]
            if node.left != LEAF:
                children = self.nodes + node.left
                node.step = (
                    children[0].step * count_of(children[0].total, &self.rules)
                    + children[1].step * count_of(children[1].total, &self.rules)
                ) / count_of(node.total, &self.rules)
        for i in range(self.n_nodes):
            node = &self.nodes[i]
            if node.left != LEAF:
                children = self.nodes + node.left
                for side in range(2):
                    children[side].step = clip(children[side].step, node.lower, node.upper)
                bound_children(node, children, self.table.features[node.split.feature].slope)
                for side in range(2):
                    children[side].step = clip(children[side].step, children[side].lower, children[side].upper)
        return 0

    cdef void take_quantile(self, Py_ssize_t node, int worker) noexcept nogil:
        if self.nodes[node].left != LEAF:
            return
        cdef double* residuals = self.residuals + self.residual_starts[node]
        cdef double* weights = residuals + self.table.n_training if self.lesson.weights else NULL
        cdef Py_ssize_t block, i, row, count = 0
        cdef RowList rows
        for block in range(self.n_training_blocks):
            rows = self.rows_of(node, block)
            for i in range(rows.count):
                row = rows.rows[i]
                residuals[count] = self.lesson.targets[row] - self.lesson.scores[row]
                if weights:
                    weights[count] = self.lesson.weights[row]
                count += 1
        cdef double step = quantile_of(residuals, weights, count, self.options.quantile)
        self.nodes[node].step = self.options.learning_rate * step

    cdef void update_scores(self, Py_ssize_t block, int worker) noexcept nogil:
        cdef double* scores = self.lesson.scores
        cdef double step
        cdef Py_ssize_t node, i
        cdef RowList rows
        for i in range(self.block_starts[block], self.block_starts[block + 1], 8):  # a line at a time, in order
            prefetch(scores + i)
        for node in range(self.n_nodes):
            if self.nodes[node].left == LEAF:
                step = self.nodes[node].step
                rows = self.rows_of(node, block)
                for i in range(rows.count):
                    scores[rows.rows[i]] += step


def quantile(values, weights, double level):
    """The quantile that a leaf would take of these values. `weights` may be None."""
    cdef cnp.ndarray copied = np.array([values] if weights is None else [values, weights], np.float64)
    cdef double* data = <double*>cnp.PyArray_DATA(copied)
    cdef Py_ssize_t count = len(values)
    return quantile_of(data, NULL if weights is None else data + count, count, level)
