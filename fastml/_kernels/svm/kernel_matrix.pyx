"""The kernel matrix as the solver sees it: small squares of it, and its product with a few changed multipliers.

Each entry of the gradient takes its terms in the order of the changes, and a cached value is the very one that
the tile gives. So the result depends on neither the cache nor the threads.

Columns stay packed from one task to the next, so this file fills the tile's blocks itself and does not walk it.
"""

from libc.string cimport memset

from fastml._kernels.arrays.sparse_rows cimport RowEntries, SparseRows, entries_of
from fastml._kernels.base.narrow cimport STRIPE
from fastml._kernels.base.pool cimport Job, Task
from fastml._kernels.base.reductions cimport dot
from fastml._kernels.base.scalar cimport ceil_div, round_up
from fastml._kernels.base.simd cimport LANES, load, mul_add, splat, store, vec
from fastml._kernels.distance.tile cimport PointTile, Tile, Workspace
from fastml._kernels.svm.kernel_function cimport KernelFunction, KernelKind, as_kernel_function, evaluate
from fastml._kernels.svm.row_cache cimport RowCache, admit_row, allocate_cache, empty_cache, find_row, mark_used

cdef enum:
    SUBMATRIX_ROWS = 4 * STRIPE  # the rows of a submatrix that one task fills
    LINEAR_COLUMNS = 2048  # the entries of a linear kernel's gradient that one task updates
    STREAMS = 8  # rows read side by side, which hides the wait for memory
    # Writing a row to memory can cost as much as computing it. So a row that is both cheap and long must be asked
    # for several times before it is cached.
    SHORT_ROW = 2048
    REQUESTS_FOR_CHEAP_ROW = 3


cdef double COSTLY_ENTRY = 2  # nanoseconds, above which it pays to cache a row at once, and to pick entries from it


cdef class KernelMatrix(Job):
    """The interface that the solver uses. Points are rows of the tile, and the columns are a list of them."""

    cdef int set_columns(self, const Py_ssize_t* points, Py_ssize_t count) except -1 nogil:
        """The list must stay as it is until the next call."""
        return 0

    cdef int fill_submatrix(
        self, const Py_ssize_t* members, Py_ssize_t count, double* out, Py_ssize_t pitch
    ) except -1 nogil:
        """out (count, count) = the kernel among the listed columns. Its rows are `pitch` apart, and padded."""
        return 0

    cdef int update_gradient(self, const MultiplierChange* changes, Py_ssize_t count, double* gradient) except -1 nogil:
        """gradient[j] -= the sum of amount K(point, column j). The rest of the last vector is spoilt."""
        return 0


cdef KernelMatrix new_kernel_matrix(
    Tile tile, parameters, Py_ssize_t most_columns, Py_ssize_t most_members, double cache_bytes
):
    if parameters["kind"] != KernelKind.LINEAR:
        return CachedKernelMatrix(tile, parameters, most_columns, most_members, cache_bytes)
    if isinstance(tile.X, SparseRows):
        return SparseLinearKernelMatrix(tile, parameters, most_columns, most_members)
    return LinearKernelMatrix(tile, parameters, most_columns, most_members)


cdef class TiledKernelMatrix(KernelMatrix):
    """Takes its submatrices from the tile."""

    cdef Tile tile
    cdef KernelFunction function
    cdef const Py_ssize_t* columns
    cdef Py_ssize_t n_columns
    cdef Workspace** submatrix_workspaces  # by worker
    # The arguments of `fill_submatrix`, for its tasks.
    cdef const Py_ssize_t* members
    cdef Py_ssize_t* member_points
    cdef Py_ssize_t n_members, pitch
    cdef double* submatrix

    def __init__(self, Tile tile not None, parameters, Py_ssize_t most_columns, Py_ssize_t most_members):
        self.tile = tile
        self.function = as_kernel_function(parameters)
        self.plan((tile.cost + 0.5) * most_columns * most_members / 4)
        self.submatrix_workspaces = tile.open(self, STRIPE, most_members, STRIPE)
        self.member_points = self.new_indices(most_members)

    cdef int set_columns(self, const Py_ssize_t* points, Py_ssize_t count) except -1 nogil:
        self.columns = points
        self.n_columns = count
        return 0

    cdef const double* cached_row(self, Py_ssize_t column) noexcept nogil:
        return NULL

    cdef int fill_submatrix(
        self, const Py_ssize_t* members, Py_ssize_t count, double* out, Py_ssize_t pitch
    ) except -1 nogil:
        cdef Py_ssize_t i
        self.members = members
        self.n_members = count
        self.submatrix = out
        self.pitch = pitch
        for i in range(count):
            self.member_points[i] = self.columns[members[i]]
        for i in range(self.n_threads):
            self.submatrix_workspaces[i].columns.count = 0  # a worker packs the members when it first needs them
        return self.run(<Task>TiledKernelMatrix.fill_rows, ceil_div(count, SUBMATRIX_ROWS))

    cdef void fill_rows(self, Py_ssize_t part, int worker) noexcept nogil:
        """Pick costly entries from cached rows, and compute the other rows."""
        cdef Workspace* workspace = self.submatrix_workspaces[worker]
        cdef Py_ssize_t i, j, count, n = self.n_members, n_missing = 0, first = 0
        cdef Py_ssize_t missing_points[SUBMATRIX_ROWS]
        cdef double* missing_rows[SUBMATRIX_ROWS]
        cdef const double* cached
        cdef double* out
        for i in range(part * SUBMATRIX_ROWS, min((part + 1) * SUBMATRIX_ROWS, n)):
            cached = self.cached_row(self.members[i])
            out = self.submatrix + i * self.pitch
            if cached and self.tile.cost > COSTLY_ENTRY:
                for j in range(n):
                    out[j] = cached[self.members[j]]
            else:
                missing_points[n_missing] = self.member_points[i]
                missing_rows[n_missing] = out
                n_missing += 1
        if n_missing and not workspace.columns.count:
            self.tile.take_columns(workspace, self.member_points, 0, n)
        while first < n_missing:
            if first % (8 * STRIPE) == 0 and self.cancelled(worker):
                return
            count = min(STRIPE, n_missing - first)
            self.tile.take_rows(workspace, missing_points, first, count)
            self.tile.fill(workspace, 0, count)
            for i in range(count):
                evaluate(self.function, workspace.block + i * workspace.stride, n, missing_rows[first + i])
            first += count


cdef struct PendingRows:  # multiples of rows that wait to be added to the gradient
    Py_ssize_t count
    const double* rows[STREAMS]
    double factors[STREAMS]


cdef inline void add_pending(PendingRows* pending, Py_ssize_t width, double* total) noexcept nogil:
    """Add them in their order."""
    cdef Py_ssize_t r, v, count = pending.count
    cdef vec running
    if not count:
        return
    for v in range(ceil_div(width, LANES)):
        running = load(total + v * LANES)
        for r in range(STREAMS):  # a fixed bound lets the compiler unroll this
            if r < count:
                running = mul_add(splat(pending.factors[r]), load(pending.rows[r] + v * LANES), running)
        store(total + v * LANES, running)
    pending.count = 0


cdef class CachedKernelMatrix(TiledKernelMatrix):
    """Updates the gradient from kernel rows, which it caches in up to `cache_bytes`. A task has a run of columns."""

    cdef RowCache cache
    cdef Workspace** run_workspaces  # by run of columns, which stays packed there
    cdef bint packed
    # The arguments of `update_gradient`, for its tasks.
    cdef const MultiplierChange* changes
    cdef Py_ssize_t n_changes, n_missing
    cdef double** cache_rows  # by change: where its row is or is to be kept, or NULL
    cdef Py_ssize_t* missing_points  # those whose rows must be computed, in the order of the changes
    cdef double* gradient

    def __init__(
        self, Tile tile not None, parameters, Py_ssize_t most_columns, Py_ssize_t most_members, double cache_bytes
    ):
        TiledKernelMatrix.__init__(self, tile, parameters, most_columns, most_members)
        cdef Job one_worker = Job()  # so that `open` gives one workspace
        cdef Py_ssize_t run, n_runs = ceil_div(most_columns, tile.width)
        self.keep_alive(one_worker)
        self.run_workspaces = <Workspace**>self.allocate(n_runs, sizeof(Workspace*))
        for run in range(n_runs):
            self.run_workspaces[run] = tile.open(one_worker, STRIPE, min(tile.width, most_columns), STRIPE)[0]
        cdef double all_rows = <double>most_columns * round_up(most_columns, LANES)
        allocate_cache(&self.cache, self, most_columns, <Py_ssize_t>min(cache_bytes / sizeof(double), all_rows))
        cdef bint cheap_and_long = tile.cost <= COSTLY_ENTRY and most_columns > SHORT_ROW
        self.cache.requests_to_admit = REQUESTS_FOR_CHEAP_ROW if cheap_and_long else 1
        self.cache_rows = <double**>self.allocate(most_columns, sizeof(double*))
        self.missing_points = self.new_indices(most_columns)

    cdef int set_columns(self, const Py_ssize_t* points, Py_ssize_t count) except -1 nogil:
        empty_cache(&self.cache, count, round_up(count, LANES))
        self.packed = False
        return TiledKernelMatrix.set_columns(self, points, count)

    cdef const double* cached_row(self, Py_ssize_t column) noexcept nogil:
        return find_row(&self.cache, column)

    cdef int update_gradient(self, const MultiplierChange* changes, Py_ssize_t count, double* gradient) except -1 nogil:
        cdef Py_ssize_t c
        self.changes = changes
        self.n_changes = count
        self.gradient = gradient
        self.n_missing = 0
        self.cache.round += 1
        for c in range(count):  # first, so that no new row evicts one that is about to be read
            mark_used(&self.cache, changes[c].column)
        for c in range(count):
            self.cache_rows[c] = find_row(&self.cache, changes[c].column)
            if not self.cache_rows[c]:
                self.cache_rows[c] = admit_row(&self.cache, changes[c].column)
                self.missing_points[self.n_missing] = changes[c].point
                self.n_missing += 1
        self.run(<Task>CachedKernelMatrix.update_run, ceil_div(self.n_columns, self.tile.width))
        self.packed = True
        return 0

    cdef void update_run(self, Py_ssize_t run, int worker) noexcept nogil:
        """Go through the changes in order. The missing rows among them are computed a stripe at a time."""
        cdef Workspace* workspace = self.run_workspaces[run]
        cdef Py_ssize_t c, count, n_computed = 0, left = run * self.tile.width
        cdef Py_ssize_t width = min(self.tile.width, self.n_columns - left)
        cdef double* gradient = self.gradient + left
        cdef double* keys
        cdef double* row
        cdef PendingRows pending
        pending.count = 0
        if not self.packed:
            self.tile.take_columns(workspace, self.columns, left, width)
        for c in range(self.n_changes):
            if c % 512 == 511 and self.cancelled(worker):
                return
            if n_computed < self.n_missing and self.missing_points[n_computed] == self.changes[c].point:
                if n_computed % STRIPE == 0:
                    add_pending(&pending, width, gradient)  # some lie in the block, which is about to be overwritten
                    count = min(STRIPE, self.n_missing - n_computed)
                    self.tile.take_rows(workspace, self.missing_points, n_computed, count)
                    self.tile.fill(workspace, 0, count)
                keys = workspace.block + (n_computed % STRIPE) * workspace.stride
                row = self.cache_rows[c] + left if self.cache_rows[c] else keys
                evaluate(self.function, keys, width, row)
                n_computed += 1
            else:
                row = self.cache_rows[c] + left
            pending.rows[pending.count] = row
            pending.factors[pending.count] = -self.changes[c].amount
            pending.count += 1
            if pending.count == STREAMS:
                add_pending(&pending, width, gradient)
        add_pending(&pending, width, gradient)


cdef class LinearKernelMatrix(TiledKernelMatrix):
    """The changes add up to one weight vector, so no row is needed. The tile's points are float64."""

    cdef const double[:, ::1] X
    cdef double* weights  # (X.shape[1],): the sum of amount times point
    cdef double* gradient

    def __init__(self, PointTile tile not None, parameters, Py_ssize_t most_columns, Py_ssize_t most_members):
        TiledKernelMatrix.__init__(self, tile, parameters, most_columns, most_members)
        self.X = tile.X.array
        self.weights = self.new_doubles(tile.X.d)

    cdef int update_gradient(self, const MultiplierChange* changes, Py_ssize_t count, double* gradient) except -1 nogil:
        cdef Py_ssize_t c, k, d = self.X.shape[1]
        cdef const double* point
        cdef double amount
        memset(self.weights, 0, d * sizeof(double))
        for c in range(count):
            point = &self.X[changes[c].point, 0]
            amount = changes[c].amount
            for k in range(d):
                self.weights[k] += amount * point[k]
        self.gradient = gradient
        return self.run(<Task>LinearKernelMatrix.update_run, ceil_div(self.n_columns, LINEAR_COLUMNS))

    cdef void update_run(self, Py_ssize_t run, int worker) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(run * LINEAR_COLUMNS, min((run + 1) * LINEAR_COLUMNS, self.n_columns)):
            self.gradient[j] -= dot(&self.X[self.columns[j], 0], self.weights, self.X.shape[1])


cdef class SparseLinearKernelMatrix(TiledKernelMatrix):
    """The same for sparse points."""

    cdef SparseRows X
    cdef double* weights
    cdef double* gradient

    def __init__(self, PointTile tile not None, parameters, Py_ssize_t most_columns, Py_ssize_t most_members):
        TiledKernelMatrix.__init__(self, tile, parameters, most_columns, most_members)
        self.X = tile.X
        self.weights = self.new_doubles(tile.X.d)

    cdef int update_gradient(self, const MultiplierChange* changes, Py_ssize_t count, double* gradient) except -1 nogil:
        cdef Py_ssize_t c, e
        cdef RowEntries point
        memset(self.weights, 0, self.X.d * sizeof(double))
        for c in range(count):
            point = entries_of(self.X, changes[c].point)
            for e in range(point.count):
                self.weights[point.columns[e]] += changes[c].amount * point.values[e]
        self.gradient = gradient
        return self.run(<Task>SparseLinearKernelMatrix.update_run, ceil_div(self.n_columns, LINEAR_COLUMNS))

    cdef void update_run(self, Py_ssize_t run, int worker) noexcept nogil:
        cdef Py_ssize_t j, e
        cdef RowEntries point
        cdef double product
        for j in range(run * LINEAR_COLUMNS, min((run + 1) * LINEAR_COLUMNS, self.n_columns)):
            point = entries_of(self.X, self.columns[j])
            product = 0
            for e in range(point.count):
                product += point.values[e] * self.weights[point.columns[e]]
            self.gradient[j] -= product
