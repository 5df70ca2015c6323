cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t

from fastml._kernels.base.narrow cimport load_int32s
from fastml._kernels.base.pool cimport Job
from fastml._kernels.base.scalar cimport lowest_bit
from fastml._kernels.base.simd cimport LANES, bits, equal, lane, vec
from fastml._kernels.cluster.sums cimport Move
from fastml._kernels.distance.tile cimport PointTile, Selection, Workspace


cdef struct SharedCentres:  # a tile whose rows, the centres, are taken once a round for all the workers
    void* tile
    Workspace* source  # holds the centres
    Workspace** workspaces  # by worker
    Py_ssize_t width  # points to a block


cdef struct LabelPairs:  # one worker's list of a chunk's rows and their centres
    Py_ssize_t* rows
    Py_ssize_t* centres


cdef class Assignment(Job):
    cdef PointTile tile  # squared distances; its rows are the centres, and its columns the points
    cdef Py_ssize_t n, k, d
    cdef Py_ssize_t chunk_rows, n_chunks
    cdef Py_ssize_t block_centres  # the most centres in one block of keys
    cdef SharedCentres exact
    cdef Workspace** pair_workspaces  # by worker, for `tile.pairs`
    cdef LabelPairs* label_pairs  # by worker

    cdef readonly cnp.ndarray labels
    cdef int32_t* label  # (n,): the data of `labels`, which are NO_CLUSTER before the first round
    cdef int64_t up_to_date  # neither a centre nor a label has changed since the last round
    cdef Py_ssize_t* n_moves  # (n_chunks,): how many rows changed cluster in the last round
    cdef Move* moves  # the output of the round in hand, or null
    cdef double* squares  # the output of `measure`, while it runs

    cdef SharedCentres share_centres(self, PointTile tile) except *
    cdef Py_ssize_t assign(self, Move* moves) except -1 nogil
    cdef int label_chunks(self) except -1 nogil
    cdef Py_ssize_t count_moves(self) noexcept nogil
    cdef void scan_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil
    cdef void scan_chunk_fused(self, Py_ssize_t chunk, int worker) noexcept nogil
    cdef void measure_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil
    cdef double move_centre(self, Py_ssize_t cluster, const double* place) noexcept nogil
    cdef void relabel(self, Py_ssize_t row, Py_ssize_t cluster) noexcept nogil
    cdef int measure(self, double* squares) except -1 nogil


cdef inline void take_centres(const SharedCentres* shared, const Py_ssize_t* order, Py_ssize_t k) noexcept nogil:
    (<PointTile>shared.tile).take_rows(shared.source, order, 0, k)


cdef inline Workspace* borrow_centres(
    const SharedCentres* shared, int worker, Py_ssize_t start, Py_ssize_t count
) noexcept nogil:
    """The worker's workspace, as if it had taken that run of the centres. Against sparse points, take them all."""
    cdef Workspace* workspace = shared.workspaces[worker]
    workspace.rows = Selection(shared.source.rows.index, start, count)
    workspace.row_words = shared.source.row_words + start
    workspace.row_buffer = shared.source.row_buffer
    return workspace


cdef inline Py_ssize_t store_labels(
    Assignment job, Py_ssize_t top, Py_ssize_t row, Py_ssize_t end, vec nearest, Py_ssize_t n_moves
) noexcept nogil:
    """Label a vector of rows from `row`, short of `end`, in the chunk from `top`. Return its new count of moves."""
    cdef unsigned changed = ~bits(equal(nearest, load_int32s(job.label + row)))
    cdef int j
    changed &= (1 << min(<Py_ssize_t>LANES, end - row)) - 1
    while changed:
        j = lowest_bit(changed)
        changed &= changed - 1
        if job.moves:
            job.moves[top + n_moves] = Move(row + j - top, job.label[row + j])
        job.label[row + j] = <int32_t>lane(nearest, j)
        n_moves += 1
    return n_moves
