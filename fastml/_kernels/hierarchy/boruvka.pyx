"""Single linkage is the minimum spanning tree, found here on any NeighborSearch.

In each round of Borůvka (1926), "O jistém problému minimálním", components join along their shortest outgoing edges.
Each point lists its few nearest outside its component, and the list serves for many rounds: its first entry that is
still outside is the point's shortest edge. Once a list is exhausted, its last distance is a lower bound on that edge.
The point is searched again only if that bound could beat its component's best edge.

Components are numbered in the order of their first points, and belong to the chunk that holds that point. A chunk does
in parallel whatever touches only its own components, which in a tree's order is nearly all, and leaves the rest to a
serial pass. Chunks have a fixed size, so the thread count changes nothing.
"""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdint cimport uint8_t
from libc.string cimport memmove

from fastml._kernels.base.pool cimport Job, Task
from fastml._kernels.base.scalar cimport ceil_div, prefetch
from fastml._kernels.base.union_find cimport find_root
from fastml._kernels.neighbors.kdtree_all_pairs cimport LISTED, MOST_LISTED
from fastml._kernels.neighbors.pair_rule cimport OtherGroups, transform_one
from fastml._kernels.neighbors.search cimport NeighborSearch

cnp.import_array()

cdef enum:
    CHUNK = 8192  # points
    NO_POINT = -1
    LOOKAHEAD = 16  # points between asking for a list and reading it
    SAMPLE_CHUNK = 1024
    UNCERTAIN_ONE_IN = 4  # with fewer uncertain components than this share, a round goes ahead without searching
    # Points are searched in ever denser samples: every 4096th, every 256th, every 16th, and the rest.
    FIRST_STRIDE = 4096
    STRIDE_RATIO = 16


cdef enum Join:  # what a component's best edge does in a round
    NO_JOIN
    WITHIN_CHUNK  # it has joined two trees of the chunk's components
    ACROSS_CHUNKS  # it may join two trees, in the serial pass


cdef struct Component:
    double best_length  # of its shortest known edge
    Py_ssize_t best_point  # that edge's near end, or NO_POINT
    double lower_bound  # on the edges that are not known: the least among its points with exhausted lists
    Py_ssize_t size


cdef inline Component without_edge(double lower_bound, Py_ssize_t size) noexcept nogil:
    return Component(best_length=INFINITY, best_point=NO_POINT, lower_bound=lower_bound, size=size)


cdef inline bint is_uncertain(const Component* component) noexcept nogil:
    """Whether it may have a shorter edge than its best."""
    return component.lower_bound < component.best_length


cdef inline bint improve(Component* component, Py_ssize_t point, double length, bint has_target) noexcept nogil:
    """Tell a component of a point's edge, or else of its bound. Return whether that was news."""
    if not has_target:
        if length < component.lower_bound:
            component.lower_bound = length
            return True
    elif length < component.best_length or component.best_point == NO_POINT:
        component.best_length = length
        component.best_point = point
        return True
    return False


@cython.final
cdef class Boruvka(Job):
    """The tile of `search` has the same points for its rows and its columns. A `rule` may raise the keys."""

    cdef NeighborSearch search
    cdef OtherGroups rule  # a point's group is its component, numbered from 0
    cdef Py_ssize_t n, n_chunks, n_components, n_edges
    cdef double* edges  # (n - 1, 3)

    # By point.
    cdef const double[:, ::1] known_keys
    cdef const Py_ssize_t[:, ::1] known_points
    cdef double* distances  # (n, LISTED)
    cdef Py_ssize_t* neighbours  # (n, LISTED)
    cdef Py_ssize_t* targets  # the far end of its shortest outgoing edge, or NO_POINT if its list is exhausted
    cdef double* lengths  # no outgoing edge is shorter; with a target, this is the length of its edge

    # Lists of points. Each chunk writes its own from the chunk's start, and has a count.
    cdef Py_ssize_t* active  # those that have a target
    cdef Py_ssize_t* n_active
    cdef Py_ssize_t* stale  # those that may need searching; `search_chosen` then closes the gaps between the chunks
    cdef Py_ssize_t* n_stale
    cdef Py_ssize_t* foreign  # those with news for a component of an earlier chunk
    cdef Py_ssize_t* n_foreign
    cdef Py_ssize_t* sample  # the stale points of one search, in one run
    cdef Py_ssize_t n_sampled

    # By chunk.
    cdef Py_ssize_t* first_components  # (n_chunks + 1,)
    cdef Py_ssize_t* edge_places  # how many edges it adds in this round, and then where the first goes

    # By component.
    cdef Component* components
    cdef uint8_t* chosen  # whether it is searched in this round
    cdef uint8_t* joins
    cdef Py_ssize_t* parents  # the union-find of this round's joins
    cdef Py_ssize_t* new_numbers  # after them

    def __init__(self, NeighborSearch search not None, OtherGroups rule=None):
        cdef Py_ssize_t n = search.tile.n_rows
        self.search = search
        self.rule = OtherGroups(n) if rule is None else rule
        self.n = self.n_components = n
        self.n_chunks = ceil_div(n, CHUNK)
        self.plan(n * 10.0)
        self.reserve_block(n * ((2 * LISTED + 8) * sizeof(double) + sizeof(Component) + 2))
        self.distances = self.new_doubles(n * LISTED)
        self.neighbours = self.new_indices(n * LISTED)
        self.targets = self.new_indices(n)
        self.lengths = self.new_doubles(n)
        self.active = self.new_indices(n)
        self.n_active = self.new_indices(self.n_chunks)
        self.stale = self.new_indices(n)
        self.n_stale = self.new_indices(self.n_chunks)
        self.foreign = self.new_indices(n)
        self.n_foreign = self.new_indices(self.n_chunks)
        self.sample = self.new_indices(n)
        self.first_components = self.new_indices(self.n_chunks + 1)
        self.first_components[self.n_chunks] = n
        self.edge_places = self.new_indices(self.n_chunks)
        self.components = <Component*>self.allocate(n, sizeof(Component))
        self.chosen = self.new_bytes(n)
        self.joins = self.new_bytes(n)
        self.parents = self.new_indices(n)
        self.new_numbers = self.new_indices(n)

    def spanning_tree(self, keys=None, points=None):
        """The edges, as rows of (point, point, length).

        If each point's nearest others are known, as `keys` before the rule and `points`, they spare the first search.
        The tile must then leave its keys unfinished.
        """
        cdef cnp.ndarray edges = np.empty((self.n - 1, 3))
        self.edges = <double*>cnp.PyArray_DATA(edges)
        self.search.prepare(LISTED, self.rule)
        self.track(self.n - 1)
        if keys is None:
            self.search.search_singletons(self.distances, self.neighbours)
        else:
            self.known_keys, self.known_points = keys, points
            with nogil:
                self.run(<Task>Boruvka.list_known, self.n_chunks)
        with nogil:
            self.run(<Task>Boruvka.make_components, self.n_chunks)
            while self.n_components > 1:
                self.find_best_edges()
                if self.choose_components():
                    self.search_chosen()
                self.add_edges()
                self.contract()
                self.run(<Task>Boruvka.renumber_points, self.n_chunks)
                self.check()
        return edges

    cdef inline Py_ssize_t component_of(self, Py_ssize_t point) noexcept nogil:
        return <Py_ssize_t>self.rule.groups[point]

    cdef void list_known(self, Py_ssize_t chunk, int worker) noexcept nogil:
        """List the known edges that no unknown one can beat. An unknown key is at least the last known one."""
        cdef Py_ssize_t point, j, place, other, count, k = min(self.known_keys.shape[1], <Py_ssize_t>MOST_LISTED)
        cdef double keys[MOST_LISTED]
        cdef Py_ssize_t others[MOST_LISTED]
        cdef double key, bound
        for point in range(chunk * CHUNK, min((chunk + 1) * CHUNK, self.n)):
            bound = transform_one(self.rule.kind, self.rule, self.known_keys[point, k - 1], point, point)
            count = 0
            for j in range(k):
                other = others[count] = self.known_points[point, j]
                if other >= self.n:  # the list has run out
                    break
                key = keys[count] = transform_one(self.rule.kind, self.rule, self.known_keys[point, j], point, other)
                count += key <= bound  # a branch would be mispredicted
            for j in range(1, count):  # an insertion sort, of keys that are mostly equal
                place = j
                while place and keys[place] < keys[place - 1]:
                    keys[place], keys[place - 1] = keys[place - 1], keys[place]
                    others[place], others[place - 1] = others[place - 1], others[place]
                    place -= 1
            for j in range(LISTED):
                self.distances[point * LISTED + j] = keys[j] if j < count else bound
                self.neighbours[point * LISTED + j] = others[j] if j < count else self.n

    cdef void make_components(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef Py_ssize_t point, start = chunk * CHUNK, end = min(start + CHUNK, self.n)
        for point in range(start, end):
            self.targets[point] = point  # inside its component, so the first round will replace it
            self.active[point] = point
            self.components[point] = without_edge(INFINITY, 1)
        self.n_active[chunk] = end - start
        self.first_components[chunk] = start

    cdef inline void find_target(self, Py_ssize_t point) noexcept nogil:
        """Take the first entry of a point's list that is outside its component."""
        cdef const double* groups = self.rule.groups
        cdef Py_ssize_t j, other, end = (point + 1) * LISTED
        for j in range(point * LISTED, end):
            other = self.neighbours[j]
            if other < self.n and groups[other] != groups[point]:
                self.targets[point] = other
                self.lengths[point] = self.distances[j]
                return
        self.targets[point] = NO_POINT
        self.lengths[point] = self.distances[end - 1]

    cdef inline void tell_component(self, Py_ssize_t point) noexcept nogil:
        improve(&self.components[self.component_of(point)], point, self.lengths[point], self.targets[point] != NO_POINT)

    cdef inline void offer_edge(self, Py_ssize_t point) noexcept nogil:
        """Tell a point's component of its edge or its bound. A point with an edge is listed as active."""
        cdef Py_ssize_t chunk = point // CHUNK
        self.tell_component(point)
        if self.targets[point] != NO_POINT:
            self.active[chunk * CHUNK + self.n_active[chunk]] = point
            self.n_active[chunk] += 1

    cdef void survey_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil:
        """Renew the active points' targets and offer them. The list is rewritten without those that are exhausted."""
        cdef const double* groups = self.rule.groups
        cdef Py_ssize_t* active = self.active + chunk * CHUNK
        cdef Py_ssize_t j, point, c, count = self.n_active[chunk], n_active = 0, n_foreign = 0, latest = NO_POINT
        cdef Component told = without_edge(INFINITY, 0)  # what the `latest` foreign component will have heard
        cdef bint has_target
        for j in range(count):
            if j + LOOKAHEAD < count:
                prefetch(self.neighbours + active[j + LOOKAHEAD] * LISTED)
                prefetch(self.distances + active[j + LOOKAHEAD] * LISTED)
            point = active[j]
            if groups[self.targets[point]] == groups[point]:
                self.find_target(point)
            has_target = self.targets[point] != NO_POINT
            active[n_active] = point
            n_active += has_target
            c = self.component_of(point)
            if c >= self.first_components[chunk]:
                self.tell_component(point)
                continue
            if c != latest:
                latest, told = c, without_edge(INFINITY, 0)
            self.foreign[chunk * CHUNK + n_foreign] = point
            n_foreign += improve(&told, point, self.lengths[point], has_target)
        self.n_active[chunk] = n_active
        self.n_foreign[chunk] = n_foreign

    cdef int find_best_edges(self) except -1 nogil:
        cdef Py_ssize_t chunk, j
        self.run(<Task>Boruvka.survey_chunk, self.n_chunks)
        for chunk in range(self.n_chunks):
            for j in range(chunk * CHUNK, chunk * CHUNK + self.n_foreign[chunk]):
                self.tell_component(self.foreign[j])
        return 0

    cdef bint choose_components(self) noexcept nogil:
        """Return whether this round needs a search, and if so, choose the components.

        They are the uncertain ones of up to twice the mean size, other than the largest. The larger ones will be joined
        by these in any case.

        Every round adds an edge. Without a search, most components are certain. With one, at least half are within
        twice the mean size, so some component besides the largest is certain already or is chosen and made so.
        """
        cdef Py_ssize_t c, largest = 0, n_uncertain = 0
        cdef double small = 2.0 * self.n / self.n_components
        cdef Component* component
        for c in range(self.n_components):
            n_uncertain += is_uncertain(&self.components[c])
            if self.components[c].size > self.components[largest].size:
                largest = c
        if UNCERTAIN_ONE_IN * n_uncertain < self.n_components:
            return False
        for c in range(self.n_components):
            component = &self.components[c]
            self.chosen[c] = component.size <= small and c != largest and is_uncertain(component)
            if self.chosen[c]:  # true once `search_chosen` has offered again every point with a lesser bound
                component.lower_bound = component.best_length
        return True

    cdef void list_stale(self, Py_ssize_t chunk, int worker) noexcept nogil:
        """In the chosen components, the points with exhausted lists that could beat the best edge."""
        cdef Py_ssize_t point, c, count = 0
        for point in range(chunk * CHUNK, min((chunk + 1) * CHUNK, self.n)):
            c = self.component_of(point)
            if self.chosen[c] and self.lengths[point] < self.components[c].best_length:
                if self.targets[point] == NO_POINT:
                    self.stale[chunk * CHUNK + count] = point
                    count += 1
        self.n_stale[chunk] = count

    cdef int search_chosen(self) except -1 nogil:
        """Make the chosen components certain. Each sample shortens their best edges, and so the next one's search."""
        cdef Py_ssize_t chunk, n_stale = 0, stride = FIRST_STRIDE
        self.run(<Task>Boruvka.list_stale, self.n_chunks)
        for chunk in range(self.n_chunks):  # into one run
            memmove(self.stale + n_stale, self.stale + chunk * CHUNK, self.n_stale[chunk] * sizeof(Py_ssize_t))
            n_stale += self.n_stale[chunk]
        self.search.update_tags()
        while stride:
            self.search_sample(n_stale, stride)
            stride //= STRIDE_RATIO
        return 0

    cdef int search_sample(self, Py_ssize_t n_stale, Py_ssize_t stride) except -1 nogil:
        """List afresh every stride-th stale point, looking no farther than its component's best edge."""
        cdef Py_ssize_t j, point, count = 0
        cdef double ceiling
        for j in range(ceil_div(n_stale, stride)):
            if stride != FIRST_STRIDE and j % STRIDE_RATIO == 0:  # it was in an earlier sample
                continue
            point = self.stale[j * stride]
            ceiling = self.components[self.component_of(point)].best_length
            if self.lengths[point] < ceiling:
                self.rule.ceilings[point] = ceiling
                self.sample[count] = point
                count += 1
            else:
                self.offer_edge(point)
        self.search.search(self.sample, count, self.distances, self.neighbours)
        self.n_sampled = count
        self.run(<Task>Boruvka.target_sample, ceil_div(count, SAMPLE_CHUNK))
        for j in range(count):
            self.offer_edge(self.sample[j])
        return 0

    cdef void target_sample(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(chunk * SAMPLE_CHUNK, min((chunk + 1) * SAMPLE_CHUNK, self.n_sampled)):
            self.find_target(self.sample[j])

    cdef inline Py_ssize_t far_end(self, Py_ssize_t c) noexcept nogil:
        """The component to which this one's best edge leads."""
        return self.component_of(self.targets[self.components[c].best_point])

    cdef inline bint unite(self, Py_ssize_t c, Py_ssize_t other) noexcept nogil:
        """Join the trees of two components, unless they are one already."""
        cdef Py_ssize_t own_root = find_root(self.parents, c), other_root = find_root(self.parents, other)
        self.parents[max(own_root, other_root)] = min(own_root, other_root)
        return own_root != other_root

    cdef inline void write_edge(self, Py_ssize_t place, Py_ssize_t c) noexcept nogil:
        cdef double* edge = self.edges + 3 * place
        edge[0] = self.components[c].best_point
        edge[1] = self.targets[self.components[c].best_point]
        edge[2] = self.components[c].best_length

    cdef void join_within(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef Py_ssize_t c, other, count = 0
        cdef Py_ssize_t first = self.first_components[chunk], end = self.first_components[chunk + 1]
        for c in range(first, end):
            self.parents[c] = c
        for c in range(first, end):
            self.joins[c] = NO_JOIN
            if self.components[c].best_point == NO_POINT or is_uncertain(&self.components[c]):
                continue
            other = self.far_end(c)
            if not first <= other < end:
                self.joins[c] = ACROSS_CHUNKS
            elif self.unite(c, other):
                self.joins[c] = WITHIN_CHUNK
                count += 1
        self.edge_places[chunk] = count

    cdef void write_edges(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef Py_ssize_t c, place = self.edge_places[chunk]
        for c in range(self.first_components[chunk], self.first_components[chunk + 1]):
            if self.joins[c] == WITHIN_CHUNK:
                self.write_edge(place, c)
                place += 1

    cdef int add_edges(self) except -1 nogil:
        """Add each certain component's best edge. With ties these can form cycles, which the union-find cuts."""
        cdef Py_ssize_t chunk, c, count
        self.run(<Task>Boruvka.join_within, self.n_chunks)
        for chunk in range(self.n_chunks):
            count = self.edge_places[chunk]
            self.edge_places[chunk] = self.n_edges
            self.n_edges += count
        self.run(<Task>Boruvka.write_edges, self.n_chunks)
        for c in range(self.n_components):
            if self.joins[c] == ACROSS_CHUNKS and self.unite(c, self.far_end(c)):
                self.write_edge(self.n_edges, c)
                self.n_edges += 1
        return 0

    cdef int contract(self) except -1 nogil:
        """Make one component of each tree in `parents`, in place. A parent's number is below its children's."""
        cdef Py_ssize_t chunk, c, first, count = 0
        cdef Component part
        cdef Component* whole
        for chunk in range(self.n_chunks):
            first, self.first_components[chunk] = self.first_components[chunk], count
            for c in range(first, self.first_components[chunk + 1]):
                part = self.components[c]
                if self.parents[c] == c:
                    self.new_numbers[c] = count
                    self.components[count] = without_edge(part.lower_bound, part.size)
                    count += 1
                else:
                    self.new_numbers[c] = self.new_numbers[self.parents[c]]
                    whole = &self.components[self.new_numbers[c]]
                    whole.size += part.size
                    whole.lower_bound = min(whole.lower_bound, part.lower_bound)
        self.first_components[self.n_chunks] = count
        if count == self.n_components:
            with gil:
                raise ValueError("The distances between clusters are not all finite.")
        self.advance(self.n_components - count)
        self.n_components = count
        return 0

    cdef void renumber_points(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef double* groups = self.rule.groups
        cdef Py_ssize_t point
        for point in range(chunk * CHUNK, min((chunk + 1) * CHUNK, self.n)):
            groups[point] = self.new_numbers[<Py_ssize_t>groups[point]]
