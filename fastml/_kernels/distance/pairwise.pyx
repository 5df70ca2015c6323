"""The tile's simplest consumers: store every distance, or the distance between each row and its partner."""

cimport numpy as cnp
from libc.math cimport M_LOG2E, NAN, isnan, sqrt, sqrtf
from libc.string cimport memcpy

from fastml._kernels.base.dtypes cimport Real
from fastml._kernels.base.narrow cimport STRIPE, store_floats, transpose
from fastml._kernels.base.pool cimport Job, Task
from fastml._kernels.base.scalar cimport ceil_div, round_up
from fastml._kernels.base.simd cimport LANES, load, splat, store, vec, vsqrt
from fastml._kernels.base.vmath cimport vexp2
from fastml._kernels.distance.metric_kernel cimport IN_FLOAT32, Finish, distances_of, has_trait
from fastml._kernels.distance.micro_tile cimport FLOAT_RUN
from fastml._kernels.distance.precomputed_tile cimport pair_index
from fastml._kernels.distance.tile cimport PointTile, Selection, Tile, Walk, Workspace, begin_walk, next_block

cnp.import_array()

cdef enum:
    TRANSPOSED_ROWS = 8 * STRIPE  # in a block that is written by columns, so that it fills whole cache lines
    CHUNKS_PER_THREAD = 8  # more even out the threads' loads, and fewer repay packing
    PAIRS_PER_CHUNK = 256
    MOST_LANES = 8


cdef double COSTLY = 2  # nanoseconds a pair, above which packing matters little and chunks can be smaller


cdef inline bint is_symmetric(Layout layout) noexcept nogil:
    """Whether only the upper triangle is computed."""
    return layout == CONDENSED or layout == MIRRORED


cdef inline bint writes_rows(Layout layout) noexcept nogil:
    return layout == MATRIX or layout == CONDENSED or layout == MIRRORED


cdef inline bint writes_columns(Layout layout) noexcept nogil:
    return layout == TRANSPOSED or layout == MIRRORED


cdef struct ChunkGrid:  # a chunk is one band of rows by one span of columns
    Py_ssize_t height, n_bands
    Py_ssize_t span, n_spans


cdef ChunkGrid plan_chunks(Tile tile, int n_threads) noexcept:
    """Tall chunks repay packing, and wide ones keep the threads on separate pages. Both yield to the need for many."""
    cdef ChunkGrid grid
    cdef Py_ssize_t n_wanted = 1 if n_threads == 1 else CHUNKS_PER_THREAD * n_threads
    cdef Py_ssize_t least_height = <Py_ssize_t>(200 * min(tile.cost, 2.5))  # long rows cost more to pack
    cdef Py_ssize_t height = max(ceil_div(tile.n_rows, n_wanted), least_height)
    grid.height = min(tile.n_rows, tile.height, round_up(height, STRIPE))
    grid.n_bands = ceil_div(tile.n_rows, grid.height)
    if tile.cost > COSTLY:
        n_wanted *= CHUNKS_PER_THREAD
    cdef Py_ssize_t span = ceil_div(tile.n_columns, ceil_div(n_wanted, grid.n_bands))
    grid.span = round_up(span, min(tile.width, 64))  # whole panels
    grid.n_spans = ceil_div(tile.n_columns, grid.span)
    return grid


cdef class DistanceWriter(Job):
    cdef Tile tile
    cdef Workspace** workspaces
    cdef ChunkGrid grid
    cdef Py_ssize_t block_rows
    cdef Layout layout
    cdef char* out
    cdef bint float32
    cdef Py_ssize_t stride  # from one row of a matrix to the next
    cdef double rate  # if not NaN, 2^(rate x distance) is stored
    # The square root is the slowest step at low dimension. Taken as a row is written, it overlaps the wait for memory.
    cdef bint late_root

    cdef void write_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef Workspace* workspace = self.workspaces[worker]
        cdef Py_ssize_t top = chunk // self.grid.n_spans * self.grid.height
        cdef Py_ssize_t left = chunk % self.grid.n_spans * self.grid.span
        cdef Py_ssize_t right = min(left + self.grid.span, self.tile.n_columns)
        cdef Selection columns
        cdef Walk walk
        if is_symmetric(self.layout):
            left = max(left, top)
        if left < right:
            if workspace.rows.start != top or not workspace.rows.count:  # or else the last chunk took these rows
                self.tile.take_rows(workspace, NULL, top, min(self.grid.height, self.tile.n_rows - top))
            columns = Selection(NULL, left, right - left)
            walk = begin_walk(self.tile, workspace, self, worker, columns, self.tile.width, self.block_rows)
            walk.upper = is_symmetric(self.layout)
            while next_block(&walk):
                if self.float32:
                    write_block(self, workspace, top + walk.first, walk.count, <float*>self.out)
                else:
                    write_block(self, workspace, top + walk.first, walk.count, <double*>self.out)
        self.advance(1)


cdef void write_block(
    DistanceWriter job, Workspace* workspace, Py_ssize_t top, Py_ssize_t count, Real* out
) noexcept nogil:
    """Finish and store a block of keys, whose `count` rows are the tile's from `top`."""
    if not job.late_root:
        job.tile.to_distances(workspace, count)
    if not isnan(job.rate):
        exponentiate(workspace, count, job.rate)
    if writes_rows(job.layout):
        write_rows(job, workspace, top, count, out)
    if writes_columns(job.layout):
        write_columns(job, workspace, top, count, out)


cdef void exponentiate(Workspace* workspace, Py_ssize_t count, double rate) noexcept nogil:
    cdef Py_ssize_t r, v
    cdef double* row
    for r in range(count):
        row = workspace.block + r * workspace.stride
        for v in range(workspace.unwanted // LANES, ceil_div(workspace.columns.count, LANES)):
            store(row + v * LANES, vexp2(load(row + v * LANES) * rate))


cdef inline void write_rows(
    DistanceWriter job, Workspace* workspace, Py_ssize_t top, Py_ssize_t count, Real* out
) noexcept nogil:
    cdef Py_ssize_t r, c, i, left = workspace.columns.start, width = workspace.columns.count
    cdef const double* row
    cdef Real* target
    for r in range(count):
        i = top + r
        row = workspace.block + r * workspace.stride
        if job.layout == CONDENSED:
            target = out + pair_index(job.stride, i, left)
            c = max(0, i + 1 - left)  # past the diagonal
        else:
            target = out + i * job.stride + left
            c = max(0, i - left) if job.layout == MIRRORED else 0
        if Real is double and job.late_root:
            while c + LANES <= width:
                store(target + c, vsqrt(load(row + c)))
                c += LANES
            for c in range(c, width):
                target[c] = <Real>sqrt(row[c])
        elif job.late_root:
            for c in range(c, width):
                target[c] = sqrtf(<float>row[c])
        else:
            for c in range(c, width):
                target[c] = <Real>row[c]


cdef inline void write_columns(
    DistanceWriter job, Workspace* workspace, Py_ssize_t top, Py_ssize_t count, Real* out
) noexcept nogil:
    """By squares that are transposed in registers, and at the edges one by one."""
    cdef Py_ssize_t band, r, c, j, first, n_wanted, n_squares, stride = workspace.stride, pitch = job.tile.n_rows
    cdef Py_ssize_t left = workspace.columns.start, width = workspace.columns.count
    cdef vec square[MOST_LANES]
    cdef bint mirrored = job.layout == MIRRORED  # only what is above the diagonal is wanted
    out += left * pitch + top
    for band in range(ceil_div(width, LANES)):
        first = band * LANES
        n_wanted = min(count, left + first - top) if mirrored else count
        n_squares = max(n_wanted, 0) // LANES if first + LANES <= width else 0
        for r in range(n_squares):
            for j in range(LANES):
                square[j] = load(workspace.block + (r * LANES + j) * stride + first)
            transpose(square, sizeof(double))
            for j in range(LANES):
                if Real is float:
                    store_floats(out + (first + j) * pitch + r * LANES, square[j])
                else:
                    store(out + (first + j) * pitch + r * LANES, square[j])
        for c in range(first, min(first + LANES, width)):
            for r in range(n_squares * LANES, min(count, left + c - top) if mirrored else count):
                out[c * pitch + r] = <Real>workspace.block[r * stride + c]


cdef bint keys_are_floats(Tile tile) noexcept:
    """If so, a root taken in float32 has the same bits as one taken in float64 and then rounded."""
    if not isinstance(tile, PointTile):
        return False
    spec = (<PointTile>tile).spec
    return has_trait(spec.step, IN_FLOAT32) and spec.depth <= FLOAT_RUN and not spec.guarded


def store_distances(Tile tile not None, cnp.ndarray out not None, Layout layout, double gamma=NAN):
    """Fill `out`, float32 or float64 of the right size, with the tile's distances, or with exp(-gamma x each)."""
    cdef bint float32 = cnp.PyArray_ITEMSIZE(out) == sizeof(float)
    store_into(tile, <char*>cnp.PyArray_DATA(out), float32, tile.n_columns, layout, gamma)


cdef int store_into(Tile tile, char* out, bint float32, Py_ssize_t stride, Layout layout, double gamma=NAN) except -1:
    if not writes_rows(layout) and not writes_columns(layout):
        raise ValueError(f"There is no layout {<int>layout}.")
    if not tile.n_rows or not tile.n_columns:
        return 0
    cdef bint decays = not isnan(gamma)
    cdef DistanceWriter job = DistanceWriter.__new__(DistanceWriter)
    job.tile = tile
    job.layout = layout
    job.out = out
    job.float32 = float32
    job.stride = stride
    job.rate = -gamma * M_LOG2E
    job.late_root = tile.finish == Finish.ROOT and not (decays or writes_columns(layout))
    job.late_root &= not float32 or keys_are_floats(tile)
    cdef double pair_cost = tile.cost + 1 if decays else tile.cost
    job.plan((tile.n_rows + 8.0) * tile.n_columns * pair_cost)  # packing costs as much as a few rows
    job.grid = plan_chunks(tile, job.n_threads)
    job.block_rows = min(tile.n_rows, TRANSPOSED_ROWS if writes_columns(layout) else STRIPE)
    job.workspaces = tile.open(job, job.grid.height, min(tile.width, tile.n_columns), job.block_rows)
    cdef Py_ssize_t n_chunks = job.grid.n_bands * job.grid.n_spans
    job.track(n_chunks)
    with nogil:
        job.run(<Task>DistanceWriter.write_chunk, n_chunks)
    return 0


cdef class PairedDistances(Job):
    cdef PointTile tile
    cdef Workspace** workspaces
    cdef const Py_ssize_t* partners  # or null, if each row's has its own number
    cdef double* out

    cdef void measure_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef Py_ssize_t rows[PAIRS_PER_CHUNK]
        cdef double keys[PAIRS_PER_CHUNK + MOST_LANES]
        cdef Py_ssize_t i, start = chunk * PAIRS_PER_CHUNK
        cdef Py_ssize_t count = min(<Py_ssize_t>PAIRS_PER_CHUNK, self.tile.n_rows - start)
        cdef const Py_ssize_t* columns = self.partners + start if self.partners else rows
        for i in range(count):
            rows[i] = start + i
        self.tile.pairs(self.workspaces[worker], rows, columns, count, keys)
        store(keys + count, splat(0))
        for i in range(ceil_div(count, LANES)):
            store(keys + i * LANES, distances_of(self.tile.finish, load(keys + i * LANES)))
        memcpy(self.out + start, keys, count * sizeof(double))


def paired_distances(PointTile tile not None, cnp.ndarray partners=None):
    """The distance from each row of X to the same row of Y, or to the one listed in `partners` (intp)."""
    cdef cnp.npy_intp n = tile.n_rows
    cdef cnp.ndarray out = cnp.PyArray_EMPTY(1, &n, cnp.NPY_FLOAT64, 0)
    cdef PairedDistances job = PairedDistances.__new__(PairedDistances)
    job.plan(n * tile.cost * 10)  # no row is read twice, so a pair costs more than in a block
    job.tile = tile
    job.out = <double*>cnp.PyArray_DATA(out)
    if partners is not None:
        job.partners = <const Py_ssize_t*>cnp.PyArray_DATA(partners)
    job.workspaces = tile.open(job, LANES, 1, 1)
    with nogil:
        job.run(<Task>PairedDistances.measure_chunk, ceil_div(n, PAIRS_PER_CHUNK))
    return out
