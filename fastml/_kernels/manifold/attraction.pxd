# What a point's neighbours do to it. A table of places has 2 floats for each point, or 4 in three dimensions.

from libc.math cimport M_LN2
from libc.stdint cimport int32_t

from fastml._kernels.base.floats cimport FLOAT_LANES, flane_sum, fload, fsplat, fstore, fvec, gather_pairs
from fastml._kernels.base.narrow cimport load_floats
from fastml._kernels.base.scalar cimport CACHE_LINE, inlined, prefetch
from fastml._kernels.base.simd cimport LANES, lane_sum, splat, vec
from fastml._kernels.base.vmath cimport vlog2
from fastml._kernels.manifold.affinities cimport RUN, Row, Run
from fastml._kernels.manifold.student cimport student

cdef enum:
    BYTES_AHEAD = 4096  # the rows are read one after another, and are too many for the cache


cdef inline int place_stride(int d) noexcept nogil:
    return 2 * (d - 1)


cdef inline inlined gaps_to(
    int d, const float* places, Py_ssize_t point, const int32_t* neighbours, fvec* gap
) noexcept nogil:
    cdef fvec unused
    cdef int k
    gather_pairs(places, place_stride(d), neighbours, &gap[0], &gap[1])
    if d == 3:
        gather_pairs(places + 2, place_stride(d), neighbours, &gap[2], &unused)
    for k in range(d):
        gap[k] = fsplat(places[point * place_stride(d) + k]) - gap[k]


cdef inline inlined attract(int d, const float* places, Py_ssize_t point, Row row, float* out) noexcept nogil:
    """The sum of weight x u (y_i - y_j)."""
    cdef fvec gap[3]
    cdef fvec force[3]
    cdef fvec u, w
    cdef const Run* run
    cdef Py_ssize_t r
    cdef int k, v
    for k in range(d):
        force[k] = fsplat(0)
    for r in range(row.n_runs):
        run = row.runs + r
        prefetch(<const char*>run + BYTES_AHEAD)
        prefetch(<const char*>run + BYTES_AHEAD + CACHE_LINE)
        for v in range(RUN // FLOAT_LANES):
            gaps_to(d, places, point, run.neighbours + v * FLOAT_LANES, gap)
            student(d, gap, &u, &w)
            u = u * fload(run.weights + v * FLOAT_LANES)
            for k in range(d):
                force[k] = force[k] + u * gap[k]
    for k in range(d):
        out[k] = flane_sum(force[k])


cdef inline double surprise(int d, const float* places, Py_ssize_t point, Row row) noexcept nogil:
    """The sum of weight x log(weight / w). `vlog2` is finite at 0."""
    cdef fvec gap[3]
    cdef fvec u, w
    cdef float similarities[RUN]
    cdef vec weight, total = splat(0)
    cdef Py_ssize_t r
    cdef int v
    for r in range(row.n_runs):
        for v in range(RUN // FLOAT_LANES):
            gaps_to(d, places, point, row.runs[r].neighbours + v * FLOAT_LANES, gap)
            student(d, gap, &u, &w)
            fstore(similarities + v * FLOAT_LANES, w)
        for v in range(RUN // LANES):
            weight = load_floats(row.runs[r].weights + v * LANES)
            total = total + weight * vlog2(weight / load_floats(similarities + v * LANES))
    return M_LN2 * lane_sum(total)
