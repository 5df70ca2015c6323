"""Linkage in which only clusters that an edge joins can merge, in memory that follows the edges.

A graph is an (m, 2) int64 array of distinct pairs of different points. Each function returns the merges in the order
made, as rows of two points and a height, for `linkage_matrix`.
"""

import numpy as np

from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memmove, memset

from fastml._kernels.base.heap cimport HeapOrder, sift_down
from fastml._kernels.base.pool cimport Job
from fastml._kernels.base.scalar cimport highest_bit
from fastml._kernels.base.union_find cimport find_root, make_singletons

cdef enum:
    NONE = -1
    WORK_BETWEEN_CHECKS = 20_000  # numbers read, between looks for Ctrl-C


cdef class GraphJob(Job):
    cdef Py_ssize_t n, m, n_merges, work
    cdef const int64_t[:, ::1] pairs
    cdef double[:, ::1] merges

    cdef object open(self, Py_ssize_t n, pairs):
        if pairs.shape[1] != 2 or (len(pairs) and not 0 <= pairs.min() <= pairs.max() < n):
            raise ValueError("The edges do not suit the points.")
        self.n, self.m = n, len(pairs)
        self.pairs = pairs
        self.merges = merges = np.empty((n - 1, 3))
        self.track(n - 1)
        return merges

    cdef int spend(self, Py_ssize_t work) except -1 nogil:
        self.work += work
        if self.work > WORK_BETWEEN_CHECKS:
            self.work = 0
            self.check()
        return 0

    cdef void record(self, Py_ssize_t a, Py_ssize_t b, double height) noexcept nogil:
        self.merges[self.n_merges, 0] = a
        self.merges[self.n_merges, 1] = b
        self.merges[self.n_merges, 2] = height
        self.n_merges += 1
        self.advance(1)


def spanning_forest(Py_ssize_t n, pairs):
    """Kruskal's algorithm, with the edges in the order given, so that a merge's height is its edge's number.

    Also returns the lowest point of each point's connected component.
    """
    cdef GraphJob job = GraphJob()
    merges = job.open(n, pairs)
    lowest = np.empty(n, np.intp)
    cdef Py_ssize_t[::1] view = lowest
    cdef Py_ssize_t* parents = &view[0]
    cdef Py_ssize_t e, a, b
    with nogil:
        make_singletons(parents, n)
        for e in range(job.m):
            job.spend(1)
            a = find_root(parents, job.pairs[e, 0])
            b = find_root(parents, job.pairs[e, 1])
            if a != b:
                parents[max(a, b)] = min(a, b)
                job.record(a, b, e)
        for a in range(n):
            parents[a] = parents[parents[a]]
    return merges[:job.n_merges], lowest


cdef struct Edge:  # between two clusters, each named by one of its points
    Py_ssize_t ends[2]  # the first is NONE once the edge is gone
    Py_ssize_t following[2]  # in each end's list of half edges, where half 2 e + side is that side of edge e
    Py_ssize_t chained  # the next edge in its bucket of the hash table
    double length


cdef struct Cluster:
    Py_ssize_t size
    Py_ssize_t first_half, n_halves  # its list, in which edges that are gone may linger


cdef class EdgeContraction(GraphJob):
    """Contracts the shortest edge, and makes one of any two edges that then have the same ends.

    Only the shorter of the two clusters' lists is read, so that all merges together read O(m log m) edges. An edge
    never shortens, so its key in the heap is a lower bound, and is raised when it reaches the top.
    """

    cdef Edge* edges
    cdef Cluster* clusters
    cdef Py_ssize_t* buckets
    cdef int hash_shift
    cdef bint average

    cdef Py_ssize_t* link_to(self, Py_ssize_t a, Py_ssize_t b) noexcept nogil:
        """The place in the hash table that holds the edge between two clusters, or NONE if they have none."""
        cdef uint64_t key = (<uint64_t>min(a, b) << 32) ^ <uint64_t>max(a, b)
        cdef Py_ssize_t* link = self.buckets + ((key * <uint64_t>0x9E3779B97F4A7C15) >> self.hash_shift)
        cdef Edge* edge
        while link[0] != NONE:
            edge = self.edges + link[0]
            if (edge.ends[0] == a and edge.ends[1] == b) or (edge.ends[0] == b and edge.ends[1] == a):
                break
            link = &edge.chained
        return link

    cdef void remove(self, Edge* edge) noexcept nogil:
        self.link_to(edge.ends[0], edge.ends[1])[0] = edge.chained

    cdef void attach(self, Py_ssize_t half, Py_ssize_t cluster) noexcept nogil:
        self.edges[half // 2].ends[half % 2] = cluster
        self.edges[half // 2].following[half % 2] = self.clusters[cluster].first_half
        self.clusters[cluster].first_half = half
        self.clusters[cluster].n_halves += 1

    cdef double joined(self, double shorter, double longer, double share_of_longer) noexcept nogil:
        return shorter + share_of_longer * (longer - shorter) if self.average else longer

    cdef int absorb(self, Py_ssize_t a, Py_ssize_t b) except -1 nogil:
        """Move the edges of b to a. Of two that meet, the shorter stays, as its key bounds their joint length."""
        cdef double total = self.clusters[a].size + self.clusters[b].size
        cdef Py_ssize_t half, following = self.clusters[b].first_half
        cdef Py_ssize_t* link
        cdef Edge* edge
        cdef Edge* twin
        while following != NONE:
            self.spend(10)
            half = following
            edge = self.edges + half // 2
            following = edge.following[half % 2]
            if edge.ends[0] == NONE:
                continue
            self.remove(edge)
            link = self.link_to(a, edge.ends[1 - half % 2])
            edge.chained = NONE
            if link[0] != NONE:
                twin = self.edges + link[0]
                if twin.length <= edge.length:
                    twin.length = self.joined(twin.length, edge.length, self.clusters[b].size / total)
                    edge.ends[0] = NONE
                    continue
                edge.length = self.joined(edge.length, twin.length, self.clusters[a].size / total)
                edge.chained = twin.chained
                twin.ends[0] = NONE
            link[0] = half // 2
            self.attach(half, a)
        self.clusters[a].size += self.clusters[b].size
        return 0


def contract_edges(Py_ssize_t n, pairs, const double[::1] lengths, bint average):
    """Complete or average linkage, from the edges' finite lengths.

    A union's edge to a cluster that both its parts touch has the greater of their lengths, or with `average` their
    mean by the parts' sizes. An edge that only one part has stays as it is.
    """
    cdef EdgeContraction job = EdgeContraction()
    merges = job.open(n, pairs)
    if lengths.shape[0] != job.m:
        raise ValueError("The shapes do not agree.")
    cdef Py_ssize_t e, a, b, size = job.m
    cdef int hash_bits = highest_bit(job.m | 1) + 1
    cdef double* keys = job.new_doubles(job.m)
    cdef Py_ssize_t* heap = job.new_indices(job.m)
    cdef Edge* edge
    job.average = average
    job.hash_shift = 64 - hash_bits
    job.buckets = job.new_indices(<Py_ssize_t>1 << hash_bits)
    job.edges = <Edge*>job.allocate(job.m, sizeof(Edge))
    job.clusters = <Cluster*>job.allocate(n, sizeof(Cluster))
    with nogil:
        memset(job.buckets, NONE, sizeof(Py_ssize_t) << hash_bits)
        for a in range(n):
            job.clusters[a] = Cluster(1, NONE, 0)
        for e in range(job.m - 1, -1, -1):
            job.spend(10)
            job.link_to(job.pairs[e, 0], job.pairs[e, 1])[0] = e
            job.edges[e].chained = NONE
            job.edges[e].length = lengths[e]
            job.attach(2 * e, job.pairs[e, 0])
            job.attach(2 * e + 1, job.pairs[e, 1])
            sift_down(HeapOrder.LEAST_ON_TOP, keys, heap, size, e, lengths[e], e)
        while size and job.n_merges < n - 1:
            job.spend(10)
            edge = job.edges + heap[0]
            a, b = edge.ends[0], edge.ends[1]
            if a != NONE and keys[0] < edge.length:
                sift_down(HeapOrder.LEAST_ON_TOP, keys, heap, size, 0, edge.length, heap[0])
                continue
            size -= 1
            sift_down(HeapOrder.LEAST_ON_TOP, keys, heap, size, 0, keys[size], heap[size])
            if a != NONE:
                job.record(a, b, edge.length)
                job.remove(edge)
                edge.ends[0] = NONE
                if job.clusters[a].n_halves < job.clusters[b].n_halves:
                    a, b = b, a
                job.absorb(a, b)
    return merges[:job.n_merges]


cdef struct Neighbour:
    Py_ssize_t node  # as it was when it was listed
    double cost  # of merging with it, if it is the earlier node


cdef struct Node:  # point i is node i, and merge i makes node n + i
    Py_ssize_t start, count  # its run of neighbours
    Py_ssize_t point  # one of its own, which names its rows of the sums and centres
    Py_ssize_t partner  # the cheapest of its earlier neighbours, when they were last read
    Py_ssize_t listed_by  # the last node to list it
    double size


cdef class ConstrainedWard(GraphJob):
    """Ward's method, in which a merge can bring a cluster nearer to its neighbours, so all of those are measured anew.

    A pair belongs to its later node, and its cost holds until either merges. A heap has each node's cheapest pair. Of
    equal pairs the one with the earliest nodes goes first, so a flat region grows evenly.
    """

    cdef Py_ssize_t d
    cdef double* sums  # (n, d)
    cdef double* centres  # (n, d)
    cdef Node* nodes
    cdef Py_ssize_t* parents  # of the nodes; a root is a cluster
    cdef Neighbour* neighbours  # the runs, in the order of their nodes
    cdef Py_ssize_t n_listed, room

    cdef double cost(self, Py_ssize_t a, Py_ssize_t b) noexcept nogil:
        """The rise in the sum of squares."""
        cdef const double* x = self.centres + self.nodes[a].point * self.d
        cdef const double* y = self.centres + self.nodes[b].point * self.d
        cdef double total = 0
        cdef Py_ssize_t j
        for j in range(self.d):
            total += (x[j] - y[j]) * (x[j] - y[j])
        return total * (self.nodes[a].size * self.nodes[b].size / (self.nodes[a].size + self.nodes[b].size))

    cdef int list_edges(self) except -1 nogil:
        cdef Py_ssize_t e, a, b
        cdef double cost
        cdef int side
        for a in range(self.n):
            self.nodes[a] = Node(0, 0, a, NONE, NONE, 1)
        for e in range(self.m):
            for side in range(2):
                self.nodes[self.pairs[e, side]].count += 1
        for a in range(self.n):
            self.nodes[a].start = self.n_listed
            self.n_listed += self.nodes[a].count
            self.nodes[a].count = 0
        for e in range(self.m):
            self.spend(10 + self.d)
            cost = self.cost(self.pairs[e, 0], self.pairs[e, 1])
            for side in range(2):
                a, b = self.pairs[e, side], self.pairs[e, 1 - side]
                self.neighbours[self.nodes[a].start + self.nodes[a].count] = Neighbour(b, cost)
                self.nodes[a].count += 1
        return 0

    cdef double choose_partner(self, Py_ssize_t a) noexcept nogil:
        """Returns the cost, which is infinite if the node has no pair left."""
        cdef Neighbour other, best = Neighbour(NONE, INFINITY)
        cdef Py_ssize_t place
        for place in range(self.nodes[a].start, self.nodes[a].start + self.nodes[a].count):
            other = self.neighbours[place]
            if other.cost < best.cost or (other.cost == best.cost and other.node < best.node):
                if other.node < a and self.parents[other.node] == other.node:
                    best = other
        self.nodes[a].partner = best.node
        return best.cost

    cdef void compact(self) noexcept nogil:
        """Close the gaps that merged nodes have left among the runs."""
        cdef Py_ssize_t a
        cdef Node* node
        self.n_listed = 0
        for a in range(self.n + self.n_merges):
            if self.parents[a] == a:
                node = self.nodes + a
                memmove(self.neighbours + self.n_listed, self.neighbours + node.start, node.count * sizeof(Neighbour))
                node.start = self.n_listed
                self.n_listed += node.count

    cdef int inherit(self, Py_ssize_t heir, Py_ssize_t part) except -1 nogil:
        """List the clusters that the part's neighbours are in."""
        cdef Py_ssize_t place, other
        for place in range(self.nodes[part].start, self.nodes[part].start + self.nodes[part].count):
            self.spend(10 + self.d)
            other = find_root(self.parents, self.neighbours[place].node)
            if self.nodes[other].listed_by != heir:
                self.nodes[other].listed_by = heir
                self.neighbours[self.n_listed] = Neighbour(other, self.cost(heir, other))
                self.n_listed += 1
        return 0

    cdef Py_ssize_t merge(self, Py_ssize_t a, Py_ssize_t b, double cost) except -1 nogil:
        """Returns the new node."""
        cdef Py_ssize_t j, heir = self.n + self.n_merges, point = self.nodes[a].point, d = self.d
        cdef double size = self.nodes[a].size + self.nodes[b].size
        if self.n_listed + self.n > self.room:
            self.compact()
        self.record(point, self.nodes[b].point, 2 * cost)
        for j in range(d):
            self.sums[point * d + j] += self.sums[self.nodes[b].point * d + j]
            self.centres[point * d + j] = self.sums[point * d + j] / size
        self.parents[a] = self.parents[b] = heir
        self.nodes[heir] = Node(self.n_listed, 0, point, NONE, heir, size)
        self.inherit(heir, a)
        self.inherit(heir, b)
        self.nodes[heir].count = self.n_listed - self.nodes[heir].start
        return heir


def constrained_ward(points, pairs):
    """Ward's linkage of points whose squares are safe to sum. The heights are squared."""
    cdef ConstrainedWard job = ConstrainedWard()
    cdef Py_ssize_t a, n = len(points), size = n
    merges = job.open(n, pairs)
    cdef double[:, ::1] sums = np.array(points, np.float64, order="C"), centres = sums.copy()
    # The heap holds the negated costs and nodes, so that its top is the cheapest, and of equals the earliest.
    cdef double* keys = job.new_doubles(n)
    cdef Py_ssize_t* heap = job.new_indices(n)
    job.d = sums.shape[1]
    job.sums = &sums[0, 0]
    job.centres = &centres[0, 0]
    job.nodes = <Node*>job.allocate(2 * n, sizeof(Node))
    job.parents = job.new_indices(2 * n)
    job.room = 3 * job.m + n  # the clusters' runs never pass 2 m, and a new one is under n
    job.neighbours = <Neighbour*>job.allocate(job.room, sizeof(Neighbour))
    with nogil:
        make_singletons(job.parents, 2 * n)
        job.list_edges()
        for a in range(n - 1, -1, -1):
            job.spend(10 + job.nodes[a].count)
            sift_down(HeapOrder.GREATEST_ON_TOP, keys, heap, size, a, -job.choose_partner(a), -a)
        while job.n_merges < n - 1 and size:
            a = -heap[0]
            job.spend(10 + job.nodes[a].count)
            if job.parents[a] != a or job.nodes[a].partner == NONE:
                size -= 1
                sift_down(HeapOrder.GREATEST_ON_TOP, keys, heap, size, 0, keys[size], heap[size])
                continue
            if job.parents[job.nodes[a].partner] == job.nodes[a].partner:
                a = job.merge(a, job.nodes[a].partner, -keys[0])
            sift_down(HeapOrder.GREATEST_ON_TOP, keys, heap, size, 0, -job.choose_partner(a), -a)
    return merges[:job.n_merges]
