"""The assignment step of k-means, measuring only what the triangle inequality leaves open.

See Ding, Zhao, Shen, Musuvathi and Mytkowicz (2015), "Yinyang k-means: a drop-in replacement of the classic k-means
with consistent speedup". With one group it is Hamerly (2010), "Making k-means even faster".

A round takes each chunk of points through these steps, and gives the labels of a full scan.

    update_bounds    widens the bounds by the centres' drift                       bounds.pxd
    global_filter    drops the points that keep their labels                       bounds.pxd
    group_filter     drops whole groups of centres for a point                     bounds.pxd
    sketch_filter    drops more of them, by sketches on principal axes              point_sketches.pyx
    scan_group       bounds the two nearest of a group, by codes or by the tile    short_scan.pxd
    resolve_doubts   compares exact keys for the points whose bounds still overlap
"""

cimport cython
from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

from fastml._kernels.arrays.rows cimport Form
from fastml._kernels.base.counting_sort cimport claim_place, open_buckets
from fastml._kernels.base.floats cimport FLOAT_LANES
from fastml._kernels.base.narrow cimport store_floats
from fastml._kernels.base.pool cimport Task, atomic_add, atomic_get
from fastml._kernels.base.scalar cimport ceil_div, lowest_bit
from fastml._kernels.base.simd cimport LANES, lane, splat, vec, vmin, vsqrt
from fastml._kernels.cluster.argmin cimport ARGMIN_VECTORS, least_keys
from fastml._kernels.cluster.assignment cimport Assignment, borrow_centres, take_centres
from fastml._kernels.cluster.bounds cimport (
    FILTER_PADDING,
    MOST_BATCH,
    CentreBounds,
    TwoNearest,
    add_drift,
    as_upper_bound,
    clear_drift,
    find_group_drift,
    global_filter,
    group_filter,
    lower_bounds,
    reset_bounds,
    update_bounds,
)
from fastml._kernels.cluster.point_codes cimport CodeBuffers, PointCodes
from fastml._kernels.cluster.point_sketches cimport SKETCH_FEATURES, PointSketches
from fastml._kernels.cluster.short_codes cimport ShortCode
from fastml._kernels.cluster.short_scan cimport (
    HEIGHT,
    CodedCentres,
    allocate_centres,
    codes_within,
    find_worst_residual,
    set_centre,
    two_nearest_codes,
)
from fastml._kernels.cluster.sums cimport NO_CLUSTER, Move
from fastml._kernels.distance.tile cimport PointTile, Selection, Walk, Workspace, begin_walk, next_block

cdef enum:
    PAIR_COST = 8  # of measuring a listed pair, in what codes save on one key
    MOST_PAIRS = 1024  # measured at once
    SLOW_SCAN_NANOSECONDS = 50_000  # after a longer scan, look for Ctrl-C


cdef enum Scan:  # what becomes of the nearest centre that a scan of one group finds
    FIRST  # it is the label so far
    FURTHER  # it is the label if its upper bound is the least so far
    SETTLING  # it is the label if its exact key is the least so far


cdef struct YinyangChunk:  # one worker's state. Unless a size is given, an array has room for a chunk of rows.
    int worker
    Py_ssize_t top, count  # the rows in hand
    int32_t* old_labels  # by offset in the chunk
    float* label_low  # by offset: a lower bound on the distance to the label so far
    double* label_key  # by offset: its exact key, while doubts are resolved
    float* least_lower  # by offset, for the global filter
    Py_ssize_t* active  # the rows that passed the global filter
    Py_ssize_t n_active
    Py_ssize_t* doubtful  # those that pass it again after the scans
    Py_ssize_t* passed  # the rows that are to meet one group
    int32_t* own_groups  # for each active row, the group of its old label
    int64_t* own_starts  # (n_groups + 2,): where each group's own rows start in `passed`

    bint by_codes  # or else the tile scans this chunk
    CodeBuffers code_buffers, sketch_buffers
    Py_ssize_t* pair_rows  # (MOST_PAIRS,), as are the next two
    Py_ssize_t* pair_centres
    double* pair_keys
    Py_ssize_t n_pairs
    Py_ssize_t n_keys, n_measured  # in this chunk: pairs of codes, and listed pairs


@cython.final
cdef class Yinyang(Assignment):
    """`tile` gives squared distances from float64 centres to points.

    `members` lists the centres, of which each `group_size` are a group, in rising order. Several groups need dense
    points and a size that 16 divides.

    Given the points' `codes`, scans take those, unless they come to leave too much in doubt. With
    several groups, `sketches` of the codes may spare some of those scans.

    Rounds are full scans until one moves a share of the points that is below `bounds_below`, which may be infinite.
    """

    cdef CentreBounds bounds
    cdef double bounds_below
    cdef bint keeps_bounds  # in the next round
    cdef bint has_bounds  # from the last round
    cdef Py_ssize_t* members  # (k,): the centre at each place
    cdef Py_ssize_t group_size
    cdef YinyangChunk** chunks  # by worker

    cdef PointCodes codes
    cdef PointSketches sketches
    cdef CodedCentres coded, sketched
    cdef int64_t savings  # by the codes so far, in keys; they are given up if it falls below 0

    def __init__(
        self,
        PointTile tile not None,
        const Py_ssize_t[::1] members,
        Py_ssize_t group_size,
        double bounds_below,
        PointCodes codes=None,
        PointSketches sketches=None,
    ):
        cdef int worker
        self.group_size = min(group_size, tile.n_rows)
        super().__init__(tile, self.group_size)
        self.allocate_bounds(members)
        self.bounds_below = bounds_below
        self.keeps_bounds = bounds_below == INFINITY
        self.codes = codes
        if codes is not None:
            self.bounds.per_unit = codes.grid.per_step
            allocate_centres(&self.coded, self, self.k, self.d, self.group_size)
            self.savings = self.chunk_rows * self.k // 2  # lest one odd chunk decide
        self.sketches = sketches
        if sketches is not None:
            allocate_centres(&self.sketched, self, self.k, SKETCH_FEATURES, self.group_size)
        self.chunks = <YinyangChunk**>self.allocate(self.n_threads, sizeof(YinyangChunk*))
        for worker in range(self.n_threads):
            self.chunks[worker] = self.new_chunk(worker)

    cdef int allocate_bounds(self, const Py_ssize_t[::1] members) except -1:
        cdef Py_ssize_t place, n_groups = ceil_div(self.k, self.group_size)
        cdef CentreBounds* bounds = &self.bounds
        cdef bint has_size = self.tile.Y.form == Form.PLAIN and self.tile.Y.greatest > 0
        bounds.n = self.n
        bounds.k = self.k
        bounds.n_groups = n_groups
        bounds.per_unit = 1 / self.tile.Y.greatest if has_size else 1
        bounds.upper = self.new_floats(self.n + FILTER_PADDING)
        bounds.lower = self.new_floats(n_groups * self.n + FILTER_PADDING)
        bounds.drift = self.new_floats(self.k)
        bounds.group_drift = self.new_floats(n_groups)
        clear_drift(bounds)
        bounds.group_of = self.new_int32s(self.k)
        self.members = self.new_indices(self.k)
        for place in range(self.k):
            self.members[place] = members[place]
            bounds.group_of[members[place]] = place // self.group_size
        return 0

    cdef YinyangChunk* new_chunk(self, int worker) except NULL:
        cdef YinyangChunk* chunk = <YinyangChunk*>self.allocate_zeros(1, sizeof(YinyangChunk))
        chunk.worker = worker
        chunk.old_labels = self.new_int32s(self.chunk_rows)
        chunk.label_low = self.new_floats(self.chunk_rows)
        chunk.label_key = self.new_doubles(self.chunk_rows)
        chunk.active = self.new_indices(self.chunk_rows)
        chunk.doubtful = self.new_indices(self.chunk_rows)
        chunk.passed = self.new_indices(self.chunk_rows)
        if self.bounds.n_groups > 1:
            chunk.least_lower = self.new_floats(self.chunk_rows)
            chunk.own_groups = self.new_int32s(self.chunk_rows)
            chunk.own_starts = self.new_int64s(self.bounds.n_groups + 2)
        if self.codes is not None:
            chunk.code_buffers = self.codes.new_buffers(self, self.chunk_rows)
            chunk.pair_rows = self.new_indices(MOST_PAIRS)
            chunk.pair_centres = self.new_indices(MOST_PAIRS)
            chunk.pair_keys = self.new_doubles(MOST_PAIRS)
        if self.sketches is not None:
            chunk.sketch_buffers = self.sketches.new_buffers(self, self.chunk_rows)
        return chunk

    cdef double move_centre(self, Py_ssize_t cluster, const double* place) noexcept nogil:
        cdef double squares = Assignment.move_centre(self, cluster, place)
        if squares:
            add_drift(&self.bounds, cluster, sqrt(squares))
        return squares

    cdef void relabel(self, Py_ssize_t row, Py_ssize_t cluster) noexcept nogil:
        Assignment.relabel(self, row, cluster)
        reset_bounds(&self.bounds, row, 1)

    cdef int label_chunks(self) except -1 nogil:
        if self.keeps_bounds:
            find_group_drift(&self.bounds)
            take_centres(&self.exact, self.members, self.k)
            if self.codes is not None:
                self.run(<Task>Yinyang.encode_centres, ceil_div(self.k, FLOAT_LANES))
                find_worst_residual(&self.coded, self.k)
            if self.sketches is not None:
                find_worst_residual(&self.sketched, self.k)
            self.run(<Task>Yinyang.filter_chunk, self.n_chunks)
            self.has_bounds = True
        else:
            Assignment.label_chunks(self)
            self.keeps_bounds = self.count_moves() < self.bounds_below * self.n
        clear_drift(&self.bounds)
        return 0

    cdef void encode_centres(self, Py_ssize_t vector, int worker) noexcept nogil:
        cdef ShortCode* code = self.chunks[worker].code_buffers.centre
        cdef Py_ssize_t place, centre
        cdef const double* centres = <const double*>self.tile.X.data
        for place in range(vector * FLOAT_LANES, min((vector + 1) * FLOAT_LANES, self.k)):
            centre = self.members[place]
            if self.bounds.drift[centre] or not self.has_bounds:
                set_centre(&self.coded, place, &self.codes.grid, centres + centre * self.d, code)
                if self.sketches is not None:
                    self.sketches.sketch_centre(&self.sketched, place, code, self.chunks[worker].sketch_buffers.centre)

    cdef void filter_chunk(self, Py_ssize_t number, int worker) noexcept nogil:
        """One round, for one chunk of rows."""
        cdef YinyangChunk* chunk = self.chunks[worker]
        cdef Py_ssize_t top = number * self.chunk_rows, count = min(self.chunk_rows, self.n - top)
        chunk.top = top
        chunk.count = count
        chunk.n_keys = chunk.n_measured = 0
        memcpy(chunk.old_labels, self.label + top, count * sizeof(int32_t))

        if self.has_bounds:
            update_bounds(&self.bounds, self.label, top, count)
        else:
            reset_bounds(&self.bounds, top, count)
        chunk.n_active = global_filter(&self.bounds, top, count, chunk.least_lower, chunk.active)
        chunk.by_codes = self.codes is not None and atomic_get(&self.savings) >= 0
        if chunk.by_codes:
            self.codes.take_run(&chunk.code_buffers, top, chunk.active, chunk.n_active)
        if self.bounds.n_groups == 1:
            self.scan_group(chunk, 0, chunk.active, chunk.n_active, Scan.FIRST)
        elif chunk.n_active:
            self.scan_groups(chunk)
        if chunk.n_active and not atomic_get(&self.stopped):
            self.resolve_doubts(chunk)
        self.n_moves[number] = self.list_moves(chunk)
        if chunk.by_codes:
            atomic_add(&self.savings, chunk.n_keys - PAIR_COST * chunk.n_measured)

    cdef void scan_groups(self, YinyangChunk* chunk) noexcept nogil:
        """Scan the group of each active row's old label, and then the groups that pass its group filter.

        A group's bound leaves out the old label, so no filter can vouch for that group. Its scan also tightens the
        upper bound.
        """
        cdef int64_t* starts = chunk.own_starts
        cdef Py_ssize_t j, group, count
        cdef int32_t label
        cdef bint sketching = chunk.by_codes and self.sketches is not None
        for j in range(chunk.n_active):
            label = chunk.old_labels[chunk.active[j] - chunk.top]
            chunk.own_groups[j] = self.bounds.group_of[0 if label == NO_CLUSTER else label]
        if sketching:
            self.sketches.take_run(&chunk.sketch_buffers, chunk.top, chunk.active, chunk.n_active)
            if not self.has_bounds:
                self.guess_groups(chunk)
        open_buckets(chunk.own_groups, chunk.n_active, self.bounds.n_groups, starts)
        for j in range(chunk.n_active):
            chunk.passed[claim_place(starts, chunk.own_groups[j])] = chunk.active[j]
        for group in range(self.bounds.n_groups):
            self.scan_group(chunk, group, chunk.passed + starts[group], starts[group + 1] - starts[group], Scan.FIRST)
        for group in range(self.bounds.n_groups):
            count = group_filter(&self.bounds, group, chunk.top, chunk.count, chunk.passed)
            if sketching and self.has_bounds:
                count = self.sketch_filter(chunk, group, chunk.passed, count, chunk.passed)
            self.scan_group(chunk, group, chunk.passed, count, Scan.FURTHER)

    cdef Py_ssize_t sketch_filter(
        self, YinyangChunk* chunk, Py_ssize_t group, const Py_ssize_t* rows, Py_ssize_t n_rows, Py_ssize_t* passed
    ) noexcept nogil:
        """Raise the rows' bounds for a group by their sketches. List those that still pass, and return how many."""
        cdef float* lower = lower_bounds(&self.bounds, group)
        cdef const float* upper = self.bounds.upper
        cdef Py_ssize_t j, row, done = 0, n_passed = 0
        cdef TwoNearest found
        if n_rows == 0:
            return 0
        cdef const ShortCode** sketches = self.sketches.list_codes(&chunk.sketch_buffers, rows, n_rows)
        while done < n_rows:
            two_nearest_codes(&self.sketched, group * self.group_size, self.end_of(group), sketches + done, &found)
            for j in range(min(<Py_ssize_t>FLOAT_LANES, n_rows - done)):
                row = passed[n_passed] = rows[done + j]
                lower[row] = max(lower[row], found.low[j])
                n_passed += lower[row] <= upper[row]
            done += FLOAT_LANES
        self.poll_after(chunk, n_rows)
        return n_passed

    cdef void guess_groups(self, YinyangChunk* chunk) noexcept nogil:
        """With no bounds yet, every row is active. Take them from the sketches, and the least as the own group's."""
        cdef Py_ssize_t j, group
        cdef const float* lower
        for group in range(self.bounds.n_groups):
            self.sketch_filter(chunk, group, chunk.active, chunk.count, chunk.passed)
            lower = lower_bounds(&self.bounds, group) + chunk.top
            for j in range(chunk.count):
                if group == 0 or lower[j] < chunk.least_lower[j]:
                    chunk.least_lower[j] = lower[j]
                    chunk.own_groups[j] = group

    cdef void scan_group(
        self, YinyangChunk* chunk, Py_ssize_t group, const Py_ssize_t* rows, Py_ssize_t n_rows, Scan scan
    ) noexcept nogil:
        if n_rows == 0 or atomic_get(&self.stopped):
            return
        if chunk.by_codes:
            self.scan_codes(chunk, group, rows, n_rows, scan)
        else:
            self.scan_tile(chunk, group, rows, n_rows, scan)
        self.poll_after(chunk, n_rows)

    cdef inline bint poll_after(self, YinyangChunk* chunk, Py_ssize_t n_rows) noexcept nogil:
        """Whether the job is cancelled, if a scan of so many rows was long enough to ask."""
        return n_rows * self.group_size * self.tile.cost > SLOW_SCAN_NANOSECONDS and self.cancelled(chunk.worker)

    cdef inline Py_ssize_t end_of(self, Py_ssize_t group) noexcept nogil:
        return min((group + 1) * self.group_size, self.k)

    cdef void scan_codes(
        self, YinyangChunk* chunk, Py_ssize_t group, const Py_ssize_t* rows, Py_ssize_t n_rows, Scan scan
    ) noexcept nogil:
        cdef const ShortCode** codes = self.codes.list_codes(&chunk.code_buffers, rows, n_rows)
        cdef Py_ssize_t count, done = 0, start = group * self.group_size, end = self.end_of(group)
        cdef TwoNearest found
        while done < n_rows and not self.poll_after(chunk, FLOAT_LANES):
            count = min(<Py_ssize_t>FLOAT_LANES, n_rows - done)
            two_nearest_codes(&self.coded, start, end, codes + done, &found)
            self.take_nearest(chunk, group, rows + done, count, &found, self.coded.excesses + start, scan)
            done += count
        chunk.n_keys += n_rows * (end - start)

    cdef void scan_tile(
        self, YinyangChunk* chunk, Py_ssize_t group, const Py_ssize_t* rows, Py_ssize_t n_rows, Scan scan
    ) noexcept nogil:
        cdef Py_ssize_t start = group * self.group_size, size = self.end_of(group) - start, v, i, j, column, count
        cdef Workspace* workspace = borrow_centres(&self.exact, chunk.worker, start, size)
        cdef Selection points = Selection(rows, 0, n_rows)
        cdef Walk walk = begin_walk(self.tile, workspace, self, chunk.worker, points, self.exact.width, size)
        cdef vec least[ARGMIN_VECTORS]
        cdef vec second[ARGMIN_VECTORS]
        cdef vec argmin[ARGMIN_VECTORS]
        cdef TwoNearest found
        while next_block(&walk):
            for v in range(ceil_div(walk.right - walk.left, LANES)):
                column = walk.left + v * LANES
                count = min(<Py_ssize_t>LANES, walk.right - column)
                i = v % ARGMIN_VECTORS
                if i == 0:
                    least_keys(workspace.block + v * LANES, workspace.stride, size, least, second, argmin)
                for j in range(LANES):
                    found.places[j] = <int32_t>lane(argmin[i], j)
                if scan == Scan.SETTLING:
                    for j in range(count):
                        self.settle(chunk, rows[column + j], self.members[start + found.places[j]], lane(least[i], j))
                else:
                    bound_keys(least[i], second[i], self.bounds.per_unit, &found)
                    self.take_nearest(chunk, group, rows + column, count, &found, NULL, scan)

    cdef inline void take_nearest(
        self,
        YinyangChunk* chunk,
        Py_ssize_t group,
        const Py_ssize_t* rows,
        Py_ssize_t count,
        const TwoNearest* found,
        const float* excesses,
        Scan scan,
    ) noexcept nogil:
        """Renew the rows' bounds for a group, and their labels so far. `excesses`, by place in it, add to `high`."""
        cdef const Py_ssize_t* members = self.members + group * self.group_size
        cdef float* lower = lower_bounds(&self.bounds, group)
        cdef float* upper = self.bounds.upper
        cdef float* label_low = chunk.label_low
        cdef int32_t* label = self.label
        cdef Py_ssize_t j, row, top = chunk.top
        cdef float high
        for j in range(count):
            row = rows[j]
            high = found.high[j] + excesses[found.places[j]] if excesses else found.high[j]
            if scan != Scan.FIRST:
                if not high < upper[row]:
                    lower[row] = found.low[j]
                    continue
                self.rule_out_label(chunk, row)
            label[row] = members[found.places[j]]
            upper[row] = high
            label_low[row - top] = found.low[j]
            lower[row] = found.second_low[j]

    cdef inline void rule_out_label(self, YinyangChunk* chunk, Py_ssize_t row) noexcept nogil:
        """Let the bound of its group cover the row's label so far, which is about to change."""
        cdef float* lower = lower_bounds(&self.bounds, self.bounds.group_of[self.label[row]])
        lower[row] = min(lower[row], chunk.label_low[row - chunk.top])

    cdef void resolve_doubts(self, YinyangChunk* chunk) noexcept nogil:
        """Give each row that still passes the global filter the centre of least exact key, and the lowest of equals."""
        cdef Py_ssize_t j, group
        cdef Py_ssize_t count = global_filter(&self.bounds, chunk.top, chunk.count, chunk.least_lower, chunk.doubtful)
        if count == 0:
            return
        for j in range(count):
            chunk.label_key[chunk.doubtful[j] - chunk.top] = INFINITY
        if chunk.by_codes:
            for j in range(count):
                self.add_pair(chunk, chunk.doubtful[j], self.label[chunk.doubtful[j]])
            self.measure_pairs(chunk)
        for group in range(self.bounds.n_groups):
            if chunk.by_codes:
                self.list_rivals(chunk, group, count)
            else:
                self.scan_group(chunk, group, chunk.doubtful, count, Scan.SETTLING)
        if chunk.by_codes:
            self.measure_pairs(chunk)

    cdef void list_rivals(self, YinyangChunk* chunk, Py_ssize_t group, Py_ssize_t n_doubtful) noexcept nogil:
        """Pair each doubtful row with the centres of a group that its codes leave as near as its label."""
        cdef const float* lower = lower_bounds(&self.bounds, group)
        cdef Py_ssize_t* rows = chunk.passed
        cdef Py_ssize_t j, r, row, place, rival, count, n_rows = 0, end = self.end_of(group)
        cdef float upper[MOST_BATCH]
        cdef unsigned lanes[MOST_BATCH]
        for j in range(n_doubtful):
            row = rows[n_rows] = chunk.doubtful[j]
            n_rows += lower[row] <= self.bounds.upper[row]
        if n_rows == 0:
            return
        cdef const ShortCode** codes = self.codes.list_codes(&chunk.code_buffers, rows, n_rows)
        for j in range(ceil_div(n_rows, HEIGHT)):
            count = min(<Py_ssize_t>HEIGHT, n_rows - j * HEIGHT)
            for r in range(HEIGHT):
                upper[r] = self.bounds.upper[rows[j * HEIGHT + min(r, count - 1)]]
            place = group * self.group_size
            while place < end and not atomic_get(&self.stopped):
                codes_within(&self.coded, place, codes + j * HEIGHT, upper, lanes)
                for r in range(count):
                    row = rows[j * HEIGHT + r]
                    while lanes[r]:
                        rival = place + lowest_bit(lanes[r])
                        lanes[r] &= lanes[r] - 1
                        if rival < end and self.members[rival] != self.label[row]:
                            self.add_pair(chunk, row, self.members[rival])
                place += FLOAT_LANES

    cdef inline void add_pair(self, YinyangChunk* chunk, Py_ssize_t row, Py_ssize_t centre) noexcept nogil:
        chunk.pair_rows[chunk.n_pairs] = row
        chunk.pair_centres[chunk.n_pairs] = centre
        chunk.n_pairs += 1
        if chunk.n_pairs == MOST_PAIRS:
            self.measure_pairs(chunk)
            self.cancelled(chunk.worker)

    cdef void measure_pairs(self, YinyangChunk* chunk) noexcept nogil:
        cdef Py_ssize_t j, count = chunk.n_pairs
        self.tile.pairs(self.pair_workspaces[chunk.worker], chunk.pair_centres, chunk.pair_rows, count, chunk.pair_keys)
        for j in range(count):
            self.settle(chunk, chunk.pair_rows[j], chunk.pair_centres[j], chunk.pair_keys[j])
        chunk.n_measured += count
        chunk.n_pairs = 0

    cdef inline void settle(self, YinyangChunk* chunk, Py_ssize_t row, Py_ssize_t centre, double key) noexcept nogil:
        """Offer a doubtful row a centre at an exact key. The bound of its group covers that centre already."""
        cdef Py_ssize_t offset = row - chunk.top
        if key < chunk.label_key[offset] or (key == chunk.label_key[offset] and centre < self.label[row]):
            if centre != self.label[row]:
                self.rule_out_label(chunk, row)
                chunk.label_low[offset] = lower_bounds(&self.bounds, self.bounds.group_of[centre])[row]
                self.label[row] = centre
            chunk.label_key[offset] = key
            self.bounds.upper[row] = as_upper_bound(&self.bounds, sqrt(key))

    cdef Py_ssize_t list_moves(self, YinyangChunk* chunk) noexcept nogil:
        """List the rows that changed cluster, and return how many."""
        cdef const int32_t* labels = self.label + chunk.top
        cdef const int32_t* old_labels = chunk.old_labels
        cdef const Py_ssize_t* active = chunk.active
        cdef Move* moves = self.moves
        cdef Py_ssize_t j, offset, top = chunk.top, n_moves = 0
        for j in range(chunk.n_active):  # without a branch to mispredict
            offset = active[j] - top
            if moves:
                moves[top + n_moves] = Move(offset, old_labels[offset])
            n_moves += labels[offset] != old_labels[offset]
        return n_moves


cdef inline void bound_keys(vec least, vec second, double per_unit, TwoNearest* found) noexcept nogil:
    """Turn exact keys into float32 bounds, rounded outward. A lower one is finite, so no drift makes it NaN."""
    cdef vec root = vsqrt(least) * per_unit, second_root = vsqrt(second) * per_unit
    store_floats(found.high, root * (1 + 2.0 ** -22) + 2.0 ** -126)
    store_floats(found.low, vmin(root * (1 - 2.0 ** -22) - 2.0 ** -126, splat(1e38)))
    store_floats(found.second_low, vmin(second_root * (1 - 2.0 ** -22) - 2.0 ** -126, splat(1e38)))
