"""HDBSCAN's clusters, from the single linkage of the mutual reachabilities.

See Campello, Moulavi, Zimek and Sander (2015), "Hierarchical density estimates for data clustering, visualization, and
outlier detection". The density is 1 / height. As it rises, all the merges of one height are undone together, as their
Algorithm 2 has it, and a cluster falls into parts. Parts that are too small leave it. If two or more are large enough,
they are its children. So the result does not depend on the order in which equal merges are listed.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport uint8_t

from fastml._kernels.base.arena cimport Arena
from fastml._kernels.hierarchy.merging cimport LinkageRow

cdef enum:
    NOISE = -1
    ROOT = 0

# Heights that differ by less than this share are equal. A height has the rounding of its points' coordinates, which in
# a table of decimals may be a million times its size: 122.23 - 122.22 and 122.24 - 122.23 differ in the 12th digit.
cdef double ROUNDING = 1e-9
cdef double IN_CLUSTER = -1  # as an exit


cdef struct Cluster:  # its parent comes before it
    Py_ssize_t parent
    Py_ssize_t size
    double height  # at which it parts from its siblings
    double last_density  # at which it splits or vanishes
    double stability  # the sum over its points of the density at which they leave it, less that of its birth


cdef struct Fate:  # of a point, or of all the points under a merge
    Py_ssize_t cluster  # the last that holds them
    double exit  # the density at which they leave it, or IN_CLUSTER


cdef inline double density_at(double height) noexcept nogil:
    return 1 / height if height > 0 else INFINITY


cdef void number_by_first_point(Py_ssize_t[::1] labels, Py_ssize_t* numbers, Py_ssize_t n_labels) noexcept nogil:
    cdef Py_ssize_t i, count = 0
    for i in range(n_labels):
        numbers[i] = NOISE
    for i in range(labels.shape[0]):
        if labels[i] != NOISE:
            if numbers[labels[i]] == NOISE:
                numbers[labels[i]] = count
                count += 1
            labels[i] = numbers[labels[i]]


@cython.final
cdef class CondensedTree(Arena):
    """`Z` is a linkage matrix in order of height, and `min_cluster_size` is at least 2."""

    cdef Py_ssize_t n, least_size, n_clusters
    cdef const LinkageRow* merges
    cdef double* levels  # [merge]: the first of the heights that equal its own
    cdef uint8_t* large_parts  # [merge]: how many it falls into, counted up to 2
    cdef Fate* fates  # [point, or n + merge]
    cdef Cluster* clusters

    def __init__(self, const double[:, ::1] Z not None, Py_ssize_t min_cluster_size):
        self.keep_alive(Z)
        self.n = Z.shape[0] + 1
        self.least_size = min_cluster_size
        self.merges = <const LinkageRow*>&Z[0, 0]
        self.levels = self.new_doubles(self.n - 1)
        self.large_parts = self.new_bytes(self.n - 1)
        self.fates = <Fate*>self.allocate(2 * self.n - 1, sizeof(Fate))
        self.clusters = <Cluster*>self.allocate(2 * self.n // min_cluster_size + 1, sizeof(Cluster))
        with nogil:
            self.count_parts()
            self.descend()

    cdef inline Py_ssize_t size_of(self, Py_ssize_t node) noexcept nogil:
        return 1 if node < self.n else <Py_ssize_t>self.merges[node - self.n].size

    cdef inline bint is_undone_with(self, Py_ssize_t node, Py_ssize_t merge) noexcept nogil:
        return node >= self.n and self.levels[node - self.n] == self.levels[merge]

    cdef inline int large_parts_of(self, Py_ssize_t node, Py_ssize_t parent) noexcept nogil:
        if self.is_undone_with(node, parent):
            return self.large_parts[node - self.n]
        return self.size_of(node) >= self.least_size

    cdef void count_parts(self) noexcept nogil:
        cdef Py_ssize_t i
        cdef double level = self.merges[0].height
        cdef int count
        for i in range(self.n - 1):
            if self.merges[i].height > level * (1 + ROUNDING):
                level = self.merges[i].height
            self.levels[i] = level
            count = 0
            if self.merges[i].size >= self.least_size:
                count += self.large_parts_of(<Py_ssize_t>self.merges[i].left, i)
                count += self.large_parts_of(<Py_ssize_t>self.merges[i].right, i)
            self.large_parts[i] = min(count, 2)

    cdef void descend(self) noexcept nogil:
        cdef Py_ssize_t i, left, right
        self.clusters[ROOT] = Cluster(ROOT, self.n, INFINITY, 0, 0)
        self.n_clusters = 1
        self.fates[2 * self.n - 2] = Fate(ROOT, IN_CLUSTER)
        for i in reversed(range(self.n - 1)):
            left = <Py_ssize_t>self.merges[i].left
            right = <Py_ssize_t>self.merges[i].right
            if self.fates[self.n + i].exit == IN_CLUSTER:
                self.follow(left, i)
                self.follow(right, i)
            else:
                self.fates[left] = self.fates[right] = self.fates[self.n + i]

    cdef inline void follow(self, Py_ssize_t node, Py_ssize_t merge) noexcept nogil:
        """Undo a merge within a cluster, for one of its two nodes."""
        cdef Py_ssize_t number = self.fates[self.n + merge].cluster, size = self.size_of(node)
        cdef Cluster* cluster = self.clusters + number
        cdef double density = density_at(self.levels[merge])
        self.fates[node] = Fate(number, IN_CLUSTER)
        if size < self.least_size:
            self.fates[node].exit = density
        elif self.is_undone_with(node, merge):
            self.large_parts[node - self.n] = self.large_parts[merge]
            return
        elif self.large_parts[merge] == 1:
            return
        else:
            self.fates[node].cluster = self.n_clusters
            self.clusters[self.n_clusters] = Cluster(number, size, self.levels[merge], 0, 0)
            self.n_clusters += 1
        cluster.stability += size * (density - density_at(cluster.height))
        cluster.last_density = density

    cdef int choose_by_mass(self, uint8_t* chosen, bint allow_root, Py_ssize_t max_size) except -1:
        """Mark each cluster that is at least as stable as the best choice among its descendants."""
        cdef double* below = <double*>self.allocate_zeros(self.n_clusters, sizeof(double))
        cdef Cluster* cluster
        cdef Py_ssize_t c
        for c in reversed(range(self.n_clusters)):
            cluster = self.clusters + c
            chosen[c] = cluster.stability >= below[c] * (1 - ROUNDING) and cluster.size <= max_size
            below[cluster.parent] += cluster.stability if chosen[c] else below[c]
        chosen[ROOT] &= allow_root
        return 0

    cdef void choose_leaves(self, uint8_t* chosen) noexcept nogil:
        cdef Py_ssize_t c
        for c in range(self.n_clusters):
            chosen[c] = True
            chosen[self.clusters[c].parent] = False

    cdef void undo_low_splits(self, uint8_t* chosen, bint allow_root, double epsilon) noexcept nogil:
        """A cluster that is born below the height `epsilon` hands its mark to its parent.

        See Malzer and Baum (2020), "A hybrid approach to hierarchical density-based cluster selection".
        """
        cdef Py_ssize_t c, parent
        for c in reversed(range(1, self.n_clusters)):
            parent = self.clusters[c].parent
            if chosen[c] and self.clusters[c].height < epsilon and (parent != ROOT or allow_root):
                chosen[parent] = True

    def select(self, bint leaves, bint allow_root, Py_ssize_t max_size, double epsilon):
        """Each point's label and the strength of its membership. Of nested clusters that are marked, the outer wins."""
        cdef uint8_t* chosen = self.new_bytes(self.n_clusters)
        cdef Py_ssize_t* owners = self.new_indices(self.n_clusters)
        cdef Py_ssize_t c, point, owner
        cdef double exit, last_density
        if leaves:
            self.choose_leaves(chosen)
        else:
            self.choose_by_mass(chosen, allow_root, max_size)
        self.undo_low_splits(chosen, allow_root, epsilon)
        owners[ROOT] = ROOT if chosen[ROOT] else NOISE
        for c in range(1, self.n_clusters):
            owner = owners[self.clusters[c].parent]
            owners[c] = c if owner == NOISE and chosen[c] else owner
        # The root holds every point, so it keeps only those that stay until epsilon, or else until its end.
        # Those that leave at a density of 0 were never joined to it.
        cdef double root_density = 1 / epsilon if epsilon else self.clusters[ROOT].last_density
        label_array = np.full(self.n, NOISE, np.intp)
        strength_array = np.zeros(self.n)
        cdef Py_ssize_t[::1] labels = label_array
        cdef double[::1] strengths = strength_array
        with nogil:
            for point in range(self.n):
                owner = owners[self.fates[point].cluster]
                exit = self.fates[point].exit
                if owner != NOISE and (owner != ROOT or (exit >= root_density and exit > 0)):
                    last_density = self.clusters[owner].last_density
                    labels[point] = owner
                    strengths[point] = 1 if exit >= last_density else exit / last_density
            number_by_first_point(labels, owners, self.n_clusters)
        return label_array, strength_array


def labels_at_cut(const double[:, ::1] Z not None, double distance, Py_ssize_t min_cluster_size):
    """The clusters that the merges below a distance make. The points of those that are too small are noise."""
    cdef Py_ssize_t i, node, side, n = Z.shape[0] + 1
    cdef Arena arena = Arena()
    cdef Py_ssize_t* numbers = arena.new_indices(2 * n - 1)
    children = np.asarray(Z[:, :2])
    if not ((children >= 0) & (children < np.arange(n, 2 * n - 1)[:, None])).all():
        raise ValueError("The hierarchy is damaged: a merge names a cluster that is not yet formed.")
    tops_array = np.arange(2 * n - 1, dtype=np.intp)
    cdef Py_ssize_t[::1] tops = tops_array  # [node]: the highest node that it merges into
    with nogil:
        for i in reversed(range(n - 1)):
            if Z[i, 2] < distance:
                for side in range(2):
                    tops[<Py_ssize_t>Z[i, side]] = tops[n + i]
        for i in range(n):
            node = tops[i]
            if (1 if node < n else Z[node - n, 3]) < min_cluster_size:
                tops[i] = NOISE
        number_by_first_point(tops[:n], numbers, 2 * n - 1)
    return tops_array[:n].copy()
