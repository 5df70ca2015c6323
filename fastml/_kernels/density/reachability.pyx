"""The minimum spanning tree under mutual reachability: max(core(a), core(b), distance(a, b) / alpha).

A point's core distance is that to its `min_samples`-th nearest, counting itself. The search that finds these also
gives Borůvka's method its first edges. All of it ranks keys, which tie exactly where a core distance is shared.
"""

import numpy as np

from libc.math cimport M_PI
from libc.string cimport memcpy

from fastml._kernels.base.arena cimport Arena
from fastml._kernels.distance.metric_kernel cimport Finish
from fastml._kernels.neighbors.kdtree_all_pairs cimport MOST_LISTED, listed_length
from fastml._kernels.neighbors.pair_rule cimport MutualReachability, OtherGroups
from fastml._kernels.neighbors.search cimport NeighborSearch

from fastml._kernels.hierarchy.boruvka import Boruvka
from fastml._kernels.neighbors.kdtree_query import KdTreeSearch

cdef enum:
    BATCH_ENTRIES = 1 << 21  # long lists are found for some rows at a time


def distances_of(Finish finish, keys):
    """The finish, carried on past the metric's greatest distance so that it can be undone."""
    if finish == Finish.ROOT:
        return np.sqrt(keys)
    if finish == Finish.ARC:
        return 2 * np.arcsin(np.sqrt(keys.clip(max=4)) / 2) + (keys - 4).clip(min=0)
    return keys / 2 if finish == Finish.HALF else keys


def keys_of(Finish finish, distances):
    if finish == Finish.ROOT:
        return distances**2
    if finish == Finish.ARC:
        return (2 * np.sin(distances.clip(max=M_PI) / 2)) ** 2 + (distances - M_PI).clip(min=0)
    return distances * 2 if finish == Finish.HALF else distances


cdef int search_in_batches(
    NeighborSearch search, double[:, ::1] keys, Py_ssize_t[:, ::1] points, double[::1] last_keys
) except -1:
    """Keep the beginning of each list, and its last key."""
    cdef Py_ssize_t n = keys.shape[0], kept = keys.shape[1], k = search.k
    cdef Py_ssize_t i, count, top = 0, height = min(n, 1 + BATCH_ENTRIES // k)
    cdef Arena arena = Arena()
    cdef Py_ssize_t* rows = arena.new_indices(height)
    cdef double* all_keys = arena.new_doubles(height * k)
    cdef Py_ssize_t* all_points = arena.new_indices(height * k)
    with nogil:
        while top < n:
            count = min(height, n - top)
            for i in range(count):
                rows[i] = top + i
            search.first_row = top
            search.search(rows, count, all_keys, all_points)
            for i in range(count):
                memcpy(&keys[top + i, 0], all_keys + i * k, kept * sizeof(double))
                memcpy(&points[top + i, 0], all_points + i * k, kept * sizeof(Py_ssize_t))
                last_keys[top + i] = all_keys[i * k + k - 1]
            top += count
        search.first_row = 0
    return 0


cdef tuple nearest_others(NeighborSearch search, Py_ssize_t k):
    """The keys and the numbers of each point's few nearest others, and the key of its k-th."""
    cdef Py_ssize_t n = search.tile.n_rows, length = min(listed_length(k), <Py_ssize_t>MOST_LISTED)
    keys = np.empty((n, length))
    points = np.empty(keys.shape, np.intp)
    last_keys = np.zeros(n)
    cdef double[:, ::1] key_view = keys
    cdef Py_ssize_t[:, ::1] point_view = points
    cdef OtherGroups rule = OtherGroups(n)
    search.track(2 * n)  # half of the progress bar
    if k > MOST_LISTED and not isinstance(search, KdTreeSearch):  # one pass over all pairs must serve for both
        search.prepare(k, rule)
        search_in_batches(search, key_view, point_view, last_keys)
    else:
        if k > MOST_LISTED:
            last_keys = search.kth_keys(k, rule)
        search.prepare(length, rule)
        search.search_singletons(&key_view[0, 0], &point_view[0, 0])
        if 0 < k <= MOST_LISTED:
            last_keys[:] = keys[:, k - 1]
    search.total = 0  # the tree drives it from here on
    search.reporter = None
    return keys, points, last_keys


def reachability_tree(NeighborSearch search not None, Py_ssize_t min_samples, double alpha):
    """The edges, as rows of (point, point, length). The search, of points among themselves, is used up."""
    cdef Finish finish = search.tile.finish
    search.tile.finish = Finish.SAME
    keys, points, cores = nearest_others(search, min_samples - 1)
    if alpha != 1:  # every reachability is multiplied by alpha until the end
        cores = keys_of(finish, alpha * distances_of(finish, cores))
    edges = Boruvka(search, MutualReachability(cores)).spanning_tree(keys, points)
    edges[:, 2] = distances_of(finish, edges[:, 2]) / alpha
    return edges
