from libc.stdint cimport int32_t

from fastml._kernels.base.arena cimport Arena

cdef enum:
    RUN = 16  # a row's entries come in runs of this many


cdef struct Run:  # a row's last is filled out with weights of 0
    int32_t neighbours[RUN]
    float weights[RUN]  # p(j | i) + p(i | j), so that all of them sum to 2 n

cdef struct Row:
    Run* runs
    Py_ssize_t n_runs


cdef class Affinities(Arena):
    cdef Py_ssize_t n
    cdef Row* rows
    cdef Run* runs  # the room that the rows lie in, with gaps
