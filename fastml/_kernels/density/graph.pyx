"""The two methods on a graph that is given, where nothing need be searched for."""

import numpy as np

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint8_t

from fastml._kernels.base.heap cimport GREATEST_ON_TOP, sift_down
from fastml._kernels.base.pool cimport Job
from fastml._kernels.base.union_find cimport find_root, make_singletons

cdef enum:
    NOISE = -1
    STEPS_PER_CHECK = 4096  # for Ctrl-C


def spread_labels(
    const int64_t[::1] starts, const int32_t[::1] neighbours, const uint8_t[::1] is_near, const uint8_t[::1] is_core
):
    """DBSCAN's classical search: each core without a label starts a cluster, which spreads from cores to neighbours.

    Point i's are those of neighbours[starts[i] : starts[i + 1]] that are near. They need not have it as theirs.
    """
    cdef Py_ssize_t seed, point, entry, other, n_waiting, n = is_core.shape[0], n_clusters = 0
    cdef Job job = Job()
    cdef Py_ssize_t* waiting = job.new_indices(n)
    result = np.full(n, NOISE, np.intp)
    cdef Py_ssize_t[::1] labels = result
    with nogil:
        for seed in range(n):
            if labels[seed] != NOISE or not is_core[seed]:
                continue
            labels[seed] = n_clusters
            waiting[0] = seed
            n_waiting = 1
            while n_waiting:
                n_waiting -= 1
                point = waiting[n_waiting]
                for entry in range(starts[point], starts[point + 1]):
                    other = neighbours[entry]
                    if is_near[entry] and labels[other] == NOISE:
                        labels[other] = n_clusters
                        waiting[n_waiting] = other
                        n_waiting += is_core[other]
                if point % STEPS_PER_CHECK == 0:
                    job.check()
            n_clusters += 1
    return result


def kth_least(const int64_t[::1] starts, const double[::1] distances, Py_ssize_t k):
    """For k from 1, the k-th least of each run distances[starts[i] : starts[i + 1]]. Infinity if the run is shorter."""
    cdef Py_ssize_t i, entry, n = starts.shape[0] - 1
    cdef Job job = Job()
    cdef double* least = job.new_doubles(k)
    cdef Py_ssize_t* items = <Py_ssize_t*>job.allocate_zeros(k, sizeof(Py_ssize_t))
    result = np.empty(n)
    cdef double[::1] kth = result
    with nogil:
        for i in range(n):
            for entry in range(k):
                least[entry] = INFINITY
            for entry in range(starts[i], starts[i + 1]):
                if distances[entry] < least[0]:
                    sift_down(GREATEST_ON_TOP, least, items, k, 0, distances[entry], 0)
            kth[i] = least[0]
            if i % STEPS_PER_CHECK == 0:
                job.check()
    return result


def kruskal(Py_ssize_t n, const double[:, ::1] edges, const Py_ssize_t[::1] order, double unreachable):
    """A minimum spanning tree from rows of (point, point, length), which `order` lists from the shortest.

    Edges of the length `unreachable` join whatever is left apart.
    """
    cdef Py_ssize_t j, a, b, count = 0
    cdef Job job = Job()
    cdef Py_ssize_t* parents = job.new_indices(n)
    result = np.empty((n - 1, 3))
    cdef double[:, ::1] tree = result
    with nogil:
        make_singletons(parents, n)
        for j in range(order.shape[0]):
            a = find_root(parents, <Py_ssize_t>edges[order[j], 0])
            b = find_root(parents, <Py_ssize_t>edges[order[j], 1])
            if a != b:
                parents[max(a, b)] = min(a, b)
                tree[count, 0], tree[count, 1], tree[count, 2] = a, b, edges[order[j], 2]
                count += 1
            if j % STEPS_PER_CHECK == 0:
                job.check()
        for a in range(1, n):
            if parents[a] == a:
                tree[count, 0], tree[count, 1], tree[count, 2] = 0, a, unreachable
                count += 1
    return result
