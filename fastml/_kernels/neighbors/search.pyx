"""What the searches by brute force and by k-d tree share: the questions that can be put to them."""

import numpy as np

cimport numpy as cnp
from libc.stdlib cimport free
from libc.string cimport memcpy

from fastml._kernels.base.pool cimport Job, Task
from fastml._kernels.base.scalar cimport ceil_div
from fastml._kernels.neighbors.pair_rule cimport PairRule, WithinRadii, ceiling_of
from fastml._kernels.neighbors.top_k cimport OUT_OF_MEMORY, Nearest, begin, close, nearer

cnp.import_array()

cdef enum:
    CHUNK = 16  # rows
    MOVES_BETWEEN_CHECKS = 1 << 16  # for Ctrl-C, while sorting

cdef PairRule EVERY_PAIR = PairRule()


cdef class NeighborSearch(Job):
    """Finds the columns of a tile nearest to each of its rows, exactly, with ties to the lowest index.

    Python asks one question: `nearest`, `within` or `count_within`. A kernel calls `prepare` once, and then `search` as
    often as it likes. A subclass supplies `allocate_workers` and `search_rows`, and the two updates if it keeps
    anything derived from the tags or the points.
    """

    def nearest(self, Py_ssize_t k, PairRule rule=None):
        """Each row's k nearest columns, as (distances, indices)."""
        cdef Py_ssize_t n = self.tile.n_rows
        cdef cnp.ndarray distances = np.empty((n, k))
        cdef cnp.ndarray indices = np.empty((n, k), np.intp)
        self.prepare(k, EVERY_PAIR if rule is None else rule)
        self.track(n)
        with nogil:
            self.search(NULL, n, <double*>cnp.PyArray_DATA(distances), <Py_ssize_t*>cnp.PyArray_DATA(indices))
        return distances, indices

    def count_within(self, radii):
        """How many columns are within each row's radius."""
        cdef Py_ssize_t row, n = self.tile.n_rows
        cdef cnp.ndarray counts = np.empty(n, np.intp)
        cdef Py_ssize_t* count_of = <Py_ssize_t*>cnp.PyArray_DATA(counts)
        cdef RadiusMatches matches = RadiusMatches(n)
        find_matches(self, radii, matches, counting=True)
        for row in range(n):
            count_of[row] = matches.lists[row].count
        return counts

    def within(self, radii, bint by_distance):
        """The columns within each row's radius, as (distances, indices, where each row starts).

        They are in order of index, or `by_distance` and then index.
        """
        cdef RadiusMatches matches = RadiusMatches(self.tile.n_rows)
        try:
            find_matches(self, radii, matches, counting=False)
            return matches.collect(by_distance)
        finally:
            matches.free_lists()

    cdef int prepare(self, Py_ssize_t k, PairRule rule) except -1:
        """Make ready for searches for the k nearest under a rule."""
        self.k = k
        self.rule = rule
        self.allocate_workers()
        self.update_tags()
        return 0

    cdef int search(
        self, const Py_ssize_t* rows, Py_ssize_t n_rows, double* distances, Py_ssize_t* indices
    ) except -1 nogil:
        """Write the k nearest of each listed row, in order, to that row of the two (tile.n_rows, k) arrays."""
        self.rows = rows
        self.n_rows = n_rows
        self.distances = distances
        self.indices = indices
        return self.search_rows() if n_rows else 0

    cdef int search_singletons(self, double* distances, Py_ssize_t* indices) except -1:
        """`search` for every row, while each is a group of its own and has no ceiling. Ties fall in any fixed order."""
        with nogil:
            self.search(NULL, self.tile.n_rows, distances, indices)
        return 0

    cdef void update_tags(self) noexcept nogil:
        """Follow a change to any of the rule's groups and weights."""

    cdef void update_point(self, Py_ssize_t column) noexcept nogil:
        """Follow a change to one point's coordinates and tags."""

    cdef int allocate_workers(self) except -1:
        """Choose the number of threads, and give each its memory."""
        raise NotImplementedError

    cdef int search_rows(self) except -1 nogil:
        """Answer the search in hand, offering each row its columns between `open_row` and `close_row`."""
        with gil:
            raise NotImplementedError

    cdef void open_row(self, Py_ssize_t row, Nearest* best) noexcept nogil:
        cdef Py_ssize_t k = self.k, place = (row - self.first_row) * k
        cdef double radius = ceiling_of(self.rule, row)
        if k:
            begin(best, self.distances + place, self.indices + place, k, radius, self.tile.finish)
        else:
            begin(best, NULL, NULL, 0, radius, self.tile.finish)
            best.counting = self.counting

    cdef void close_row(self, Py_ssize_t row, Nearest* best) noexcept nogil:
        if self.k:
            close(best)
        else:
            if best.count == OUT_OF_MEMORY:
                self.out_of_memory()
            self.matches[row] = best[0]


cdef int find_matches(NeighborSearch search, radii, RadiusMatches matches, bint counting) except -1:
    """Keep, or only count, the columns within each row's radius."""
    search.matches = matches.lists
    search.counting = counting
    search.prepare(0, WithinRadii(radii))
    search.track(matches.n_rows)
    with nogil:
        search.search(NULL, matches.n_rows, NULL, NULL)
    return 0


cdef struct MatchArrays:
    double* distances
    Py_ssize_t* indices


cdef inline bint precedes(MatchArrays matches, Py_ssize_t i, Py_ssize_t j, bint by_distance) noexcept nogil:
    if by_distance:
        return nearer(matches.distances[i], matches.indices[i], matches.distances[j], matches.indices[j])
    return matches.indices[i] < matches.indices[j]


cdef inline bint is_sorted(MatchArrays matches, Py_ssize_t n, bint by_distance) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(1, n):
        if not precedes(matches, i - 1, i, by_distance):
            return False
    return True


cdef inline void free_list(Nearest* matches) noexcept nogil:
    free(matches.distances)
    free(matches.indices)
    matches.distances, matches.indices = NULL, NULL


cdef class RadiusMatches(Job):
    """What a search by radius has found: a list for each row, in the order of discovery."""

    cdef Nearest* lists  # (n_rows,)
    cdef Py_ssize_t n_rows
    cdef MatchArrays result
    cdef Py_ssize_t* starts  # (n_rows + 1,): each row's place in the result
    cdef bint by_distance

    def __init__(self, Py_ssize_t n_rows):
        self.n_rows = n_rows
        self.lists = <Nearest*>self.allocate_zeros(n_rows, sizeof(Nearest))

    cdef tuple collect(self, bint by_distance):
        """Sort the lists into one (distances, indices, starts). Each is freed as soon as it has been moved."""
        cdef Py_ssize_t row, n = self.n_rows
        cdef cnp.ndarray starts = np.zeros(n + 1, np.intp)
        self.starts = <Py_ssize_t*>cnp.PyArray_DATA(starts)
        for row in range(n):
            self.starts[row + 1] = self.starts[row] + self.lists[row].count
        cdef cnp.ndarray distances = np.empty(self.starts[n])
        cdef cnp.ndarray indices = np.empty(self.starts[n], np.intp)
        self.result = MatchArrays(<double*>cnp.PyArray_DATA(distances), <Py_ssize_t*>cnp.PyArray_DATA(indices))
        self.by_distance = by_distance
        self.plan(20.0 * self.starts[n])
        with nogil:
            self.run(<Task>RadiusMatches.collect_chunk, ceil_div(n, CHUNK))
        return distances, indices, starts

    cdef void free_lists(self) noexcept:
        cdef Py_ssize_t row
        for row in range(self.n_rows):
            free_list(&self.lists[row])

    cdef void collect_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef Py_ssize_t row, count
        for row in range(chunk * CHUNK, min((chunk + 1) * CHUNK, self.n_rows)):
            count = self.lists[row].count
            if count > MOVES_BETWEEN_CHECKS // CHUNK and self.cancelled(worker):
                return
            if count:
                self.sort_row(row, worker)
            free_list(&self.lists[row])

    cdef void sort_row(self, Py_ssize_t row, int worker) noexcept nogil:
        """A bottom-up merge sort, back and forth between the row's own list and its place in the result."""
        cdef Py_ssize_t n = self.lists[row].count, first = self.starts[row]
        cdef MatchArrays place = MatchArrays(self.result.distances + first, self.result.indices + first)
        cdef MatchArrays source = MatchArrays(self.lists[row].distances, self.lists[row].indices)
        cdef MatchArrays target = place
        cdef bint by_distance = self.by_distance
        cdef Py_ssize_t start, middle, end, i, j, out, taken
        cdef Py_ssize_t run = n if is_sorted(source, n, by_distance) else 1
        while run < n:  # each aligned run of `source` is in order
            start = 0
            while start < n:
                middle = min(start + run, n)
                end = min(start + 2 * run, n)
                i, j = start, middle
                for out in range(start, end):
                    if j == end:
                        taken = i
                    elif i == middle:
                        taken = j
                    else:  # by arithmetic, as a branch would be mispredicted half the time
                        taken = i + (j - i) * precedes(source, j, i, by_distance)
                    target.distances[out], target.indices[out] = source.distances[taken], source.indices[taken]
                    i += taken < middle
                    j += taken >= middle
                    if (out + 1) % MOVES_BETWEEN_CHECKS == 0 and self.cancelled(worker):
                        return
                start = end
            source, target = target, source
            run *= 2
        if source.distances != place.distances:
            memcpy(place.distances, source.distances, n * sizeof(double))
            memcpy(place.indices, source.indices, n * sizeof(Py_ssize_t))
