"""The order in which clusters merge, whatever the distance between them. Subclasses supply that distance.

A linkage is reducible if d(A + B, C) >= min(d(A, C), d(B, C)) whenever A and B are each other's nearest. Such a
pair can then merge at any time without changing the tree, and an old nearest distance stays a lower bound.
Reducible linkages take either of the first two algorithms below, and the others the third.

- Rounds of reciprocal nearest neighbours: Sumengen and others (2021), "Scaling hierarchical agglomerative
  clustering to billion-sized datasets".
- The nearest-neighbour chain: Murtagh (1983), "A survey of recent advances in hierarchical clustering algorithms".
- The generic algorithm: Müllner (2011), "Modern hierarchical, agglomerative clustering algorithms".

Each cluster lies in a slot, with a list of its k nearest. A merge does not visit the lists that it outdates: an
entry is current only if both of its clusters were formed before the list was made.
"""

cimport numpy as cnp
from libc.math cimport INFINITY
from libc.string cimport memcpy

from fastml._kernels.base.arena cimport Arena
from fastml._kernels.base.heap cimport LEAST_ON_TOP, pop_top, sift_down
from fastml._kernels.base.pool cimport Job

cnp.import_array()

cdef enum:
    CHAIN_SEARCHES = 3  # the most that the chain spends on a merge, on average
    DEFAULT_ALLOWANCE = 6  # more than the chain's, as a round's searches run side by side
    SLOTS_PER_SEARCH = 64  # a round's passes over so many slots are charged as one search
    SCARCE = 50  # a round with less than one merge to so many clusters is the last of `merge_proved`
    FEW_TO_COMPACT = 32  # clusters too few to repay a compaction
    FEW_TO_CHECK = 256  # slots whose search is too short to be worth a look for Ctrl-C


cpdef MethodTraits traits_of(Method method) except *:
    if method == Method.SINGLE:
        return MethodTraits(rule=TAKE_LESSER, reducible=True, squared=False, sized=False)
    if method == Method.COMPLETE:
        return MethodTraits(rule=TAKE_GREATER, reducible=True, squared=False, sized=False)
    if method == Method.AVERAGE:
        return MethodTraits(rule=TAKE_MEAN, reducible=True, squared=False, sized=True)
    if method == Method.WEIGHTED:
        return MethodTraits(rule=TAKE_MEAN, reducible=True, squared=False, sized=False)
    if method == Method.WARD:
        return MethodTraits(rule=WARDS_FORMULA, reducible=True, squared=True, sized=True)
    if method == Method.CENTROID:
        return MethodTraits(rule=TAKE_MEAN, reducible=False, squared=True, sized=True)
    if method == Method.MEDIAN:
        return MethodTraits(rule=TAKE_MEAN, reducible=False, squared=True, sized=False)
    raise ValueError(f"There is no linkage method {<int>method}.")


cdef int raise_not_finite() except -1 nogil:
    raise ValueError("The distances between clusters are not all finite.")


cdef class Clusters(Job):
    """A subclass calls `start`, and supplies `search`, `join` and `compact`."""

    cdef int start(self, Py_ssize_t n, Py_ssize_t k, Clusters earlier, const double[::1] sizes) except -1:
        """Begin with n points, in `sizes` copies if given, or with the n clusters that an `earlier` stage left.

        Reducible linkages must have a k of 1.
        """
        cdef Py_ssize_t slot
        cdef cnp.npy_intp[2] shape = [n - 1, 3]
        self.width = self.n_alive = n
        self.k = k
        self.allowance = DEFAULT_ALLOWANCE
        self.sparsest = 0.5
        self.clusters = <ClusterState*>self.allocate(n, sizeof(ClusterState))
        self.sizes = self.new_doubles(n)
        self.distances = self.new_doubles(n * k)
        self.neighbours = self.new_indices(n * k)
        self.stale = self.new_indices(n)
        self.batch = <Merge*>self.allocate(n // 2, sizeof(Merge))
        for slot in range(n):
            self.clusters[slot] = ClusterState(point=slot, n_members=1, formed_at=0, searched_at=-1, height=-INFINITY)
            self.sizes[slot] = 1 if sizes is None else sizes[slot]
        if earlier is None:
            self.n_points = n
            self.merges = cnp.PyArray_EMPTY(2, shape, cnp.NPY_FLOAT64, 0)
        else:
            self.n_points = earlier.n_points
            self.merges = earlier.merges
            self.n_merges = earlier.n_merges
            for slot in range(n):
                self.clusters[slot].point = earlier.clusters[slot].point
                self.clusters[slot].n_members = earlier.clusters[slot].n_members
                self.clusters[slot].height = earlier.clusters[slot].height
                self.sizes[slot] = earlier.sizes[slot]
        self.track(self.n_points - 1)
        self.advance(self.n_merges)
        return 0

    cdef int search(self, const Py_ssize_t* slots, Py_ssize_t count) except -1 nogil:
        """List each slot's k nearest. A neighbour of `width` or more means that there is none."""
        return 0

    cdef int join(self, const Merge* batch, Py_ssize_t count) except -1 nogil:
        """Make disjoint merges. `sizes` are still those from before."""
        return 0

    cdef int compact(self, Py_ssize_t* kept) except -1 nogil:
        """Move the `n_alive` slots listed to the front. They may be reordered, in `kept` too."""
        return 0

    cdef bint crowded(self) noexcept nogil:
        """Whether so many slots are dead that it pays to `renumber`."""
        return self.n_alive < self.sparsest * self.width and self.n_alive > FEW_TO_COMPACT

    cdef int renumber(self) except -1 nogil:
        """Move the live clusters to the first `n_alive` slots."""
        with gil:
            renumber_slots(self, Arena())
        return 0

    def merge_copies(self, const Py_ssize_t[:] originals):
        """Merge, at distance 0, the points that have the same original: two by two, so that no tree is deep."""
        cdef Py_ssize_t* unpaired = self.new_indices(self.width)  # [original]: a slot that waits for a partner
        cdef Py_ssize_t slot, original, count = 1
        while count:
            count = 0
            for original in range(self.width):
                unpaired[original] = GONE
            for slot in range(self.width):
                if not is_alive(self, slot):
                    continue
                original = originals[slot]
                if unpaired[original] == GONE:
                    unpaired[original] = slot
                else:
                    self.batch[count] = Merge(unpaired[original], slot, 0)
                    count += 1
                    unpaired[original] = GONE
                    self.neighbours[slot * self.k] = GONE  # it will never be searched, but its list is read
            commit(self, count, reducible=True)
            self.check()

    def merge_reciprocal(self):
        """Finish a reducible linkage, by rounds while they pay and otherwise by the chain. Returns `merges`.

        A round can search every cluster for a single merge. So each merge earns an `allowance` of searches, and
        when a round would cost more than has been earned, the chain takes over until it has been. That keeps the
        number of searches in proportion to n.
        """
        cdef Py_ssize_t* chain = self.new_indices(self.width)
        cdef double credit = CHAIN_SEARCHES * self.width, cost
        cdef Py_ssize_t n_stale, n_merged, n_wanted
        with nogil:
            while self.n_alive > 1:
                n_stale = list_stale(self)
                cost = n_stale + self.width / <double>SLOTS_PER_SEARCH
                if cost <= credit:
                    n_merged = reciprocal_round(self, n_stale)
                    if n_merged == 0:  # the nearest pair of all is reciprocal, if there is one
                        raise_not_finite()
                    credit += self.allowance * n_merged - cost
                else:
                    n_wanted = 1 + <Py_ssize_t>((cost - credit) / self.allowance)
                    credit += self.allowance * follow_chains(self, chain, n_wanted)
                if self.crowded():
                    self.renumber()
                self.check()
        return self.merges

    def merge_proved(self, Py_ssize_t most_members):
        """Begin a reducible linkage, with the merges that searches can prove. It leaves the slots renumbered.

        Here alone, a search that finds only a lower bound may list the cluster itself, at that distance. Rounds go on
        until one merges few clusters. Chains then make the merges that wait on one another, as along a line of
        growing gaps, among clusters of up to `most_members`.
        """
        cdef Py_ssize_t* chain = self.new_indices(self.width)
        cdef Py_ssize_t slot
        with nogil:
            while self.n_alive > 1:
                if reciprocal_round(self, list_stale(self)) * SCARCE < self.n_alive:
                    break
                self.check()
            if self.n_alive > 1:
                list_neighbours(self, self.stale, list_stale(self))
            for slot in range(self.width):
                while is_alive(self, slot) and follow_chain(self, chain, slot, most_members):
                    pass
            self.renumber()

    def merge_nearest_first(self):
        """Müllner's generic algorithm, which always merges the nearest pair of all. Returns `merges`.

        A pair belongs to whichever of its two clusters was searched later. The invariant is that a cluster's key
        in the heap is at most the distance of any pair that belongs to it. So if the key on top is the distance of
        a current entry, that pair is the nearest. Keys are raised only when they come to the top.
        """
        cdef double* keys = self.new_doubles(self.width)
        cdef Py_ssize_t* slots = self.new_indices(self.width)
        cdef Py_ssize_t size, slot, entry
        with nogil:
            list_neighbours(self, self.stale, list_stale(self))
            size = build_heap(self, keys, slots)
            while self.n_alive > 1:
                slot = slots[0]
                if not is_alive(self, slot):
                    pop_top(LEAST_ON_TOP, keys, slots, size)
                    size -= 1
                    continue
                entry = first_current(self, slot)
                if self.distances[entry] > keys[0]:
                    sift_down(LEAST_ON_TOP, keys, slots, size, 0, self.distances[entry], slot)
                    continue
                if is_current(self, slot, entry):
                    self.batch[0] = Merge(slot, self.neighbours[entry], self.distances[entry])
                    commit(self, 1, reducible=False)
                    if self.n_alive == 1:
                        break
                # The cluster on top is a new union or has used up its list, and must be searched.
                if self.crowded():
                    find_nearest(self, renumber_following(self, slot))
                    size = build_heap(self, keys, slots)
                else:
                    find_nearest(self, slot)
                    sift_down(LEAST_ON_TOP, keys, slots, size, 0, self.distances[slot * self.k], slot)
        return self.merges


# The lists of neighbours. An entry is a place in `distances` and `neighbours`: with a k of 1, it is the slot.

cdef inline bint is_current(Clusters self, Py_ssize_t slot, Py_ssize_t entry) noexcept nogil:
    """Whether neither the cluster nor this neighbour in its list has changed since the list was made."""
    cdef Py_ssize_t searched_at = self.clusters[slot].searched_at
    if self.clusters[slot].formed_at > searched_at:
        return False
    cdef Py_ssize_t neighbour = self.neighbours[entry]
    return neighbour < self.width and self.clusters[neighbour].formed_at <= searched_at


cdef inline Py_ssize_t first_current(Clusters self, Py_ssize_t slot) noexcept nogil:
    """The slot's first current entry, or else its last, whose distance is a lower bound on those not listed."""
    cdef Py_ssize_t entry = slot * self.k, last = entry + self.k - 1
    while entry < last and not is_current(self, slot, entry):
        entry += 1
    return entry


cdef Py_ssize_t list_stale(Clusters self) noexcept nogil:
    """Put in `stale` the live slots whose nearest is not current, and return how many."""
    cdef Py_ssize_t slot, count = 0
    for slot in range(self.width):
        if is_alive(self, slot) and not is_current(self, slot, slot * self.k):
            self.stale[count] = slot
            count += 1
    return count


cdef int list_neighbours(Clusters self, const Py_ssize_t* slots, Py_ssize_t count) except -1 nogil:
    cdef Py_ssize_t i
    self.search(slots, count)
    for i in range(count):
        self.clusters[slots[i]].searched_at = self.n_merges
    return 0


cdef int find_nearest(Clusters self, Py_ssize_t slot) except -1 nogil:
    """Search one cluster, which must have a neighbour."""
    list_neighbours(self, &slot, 1)
    if self.neighbours[slot * self.k] >= self.width:
        raise_not_finite()
    return self.check() if self.width > FEW_TO_CHECK else 0


# The steps of the three algorithms.

cdef Py_ssize_t reciprocal_round(Clusters self, Py_ssize_t n_stale) except -1 nogil:
    """Search the stale clusters, merge the reciprocal pairs, and return how many there were.

    If b is a's nearest and has none nearer than a, they are reciprocal, even where a tie made b list another.
    """
    cdef Py_ssize_t a, b, count = 0
    list_neighbours(self, self.stale, n_stale)
    for a in range(self.width):
        b = self.neighbours[a]
        if b < self.width and b != a and self.distances[b] >= self.distances[a] and is_current(self, a, a):
            self.batch[count] = Merge(min(a, b), max(a, b), self.distances[a])
            count += 1
            # No entry with either of them is then current, which keeps the pairs disjoint.
            self.clusters[a].formed_at = self.clusters[b].formed_at = self.n_merges + 1
    commit(self, count, reducible=True)
    return count


cdef Py_ssize_t follow_chains(Clusters self, Py_ssize_t* chain, Py_ssize_t n_wanted) except -1 nogil:
    """Follow chains until they have made `n_wanted` merges or the slots are crowded, and return how many they made."""
    cdef Py_ssize_t n_merged = 0, first_alive = 0
    while self.n_alive > 1 and n_merged < n_wanted and not (n_merged and self.crowded()):
        while not is_alive(self, first_alive):
            first_alive += 1
        n_merged += follow_chain(self, chain, first_alive, GONE)
    return n_merged


cdef Py_ssize_t follow_chain(
    Clusters self, Py_ssize_t* chain, Py_ssize_t start, Py_ssize_t most_members
) except -1 nogil:
    """Merge by the nearest-neighbour chain from one cluster until the chain is empty, and return how many it made.

    Each cluster in `chain` [width] was the nearest of the one before it. The distances fall strictly, so it ends
    in a reciprocal pair, and by reducibility the rest is still a chain when that pair has merged.

    A cluster is stuck if it lists itself or has over `most_members`. So is one that waits for a stuck cluster, and
    it then lists itself, so that no later chain goes the same way. A `most_members` of GONE says that none can be.
    """
    cdef Py_ssize_t length = 1, n_merged = 0, a, b
    chain[0] = start
    while length and self.n_alive > 1:
        if n_merged and most_members == GONE and self.crowded():
            break
        a = chain[length - 1]
        if not is_alive(self, a) or is_stuck(self, a, most_members):
            length -= 1
            continue
        if not is_current(self, a, a):
            find_nearest(self, a)
            continue
        b = self.neighbours[a]
        if self.clusters[b].n_members > most_members:
            self.neighbours[a] = a
            continue
        # An outdated distance is still a lower bound, and may show without a search that b has none nearer.
        if not is_current(self, b, b) and (self.clusters[b].searched_at < 0 or self.distances[b] < self.distances[a]):
            find_nearest(self, b)
        if self.distances[b] >= self.distances[a]:
            self.batch[0] = Merge(min(a, b), max(a, b), self.distances[a])
            commit(self, 1, reducible=True)
            n_merged += 1
            length -= 1
        elif is_stuck(self, b, most_members):
            self.neighbours[a] = a
        else:
            if length == self.width:  # only rounding could make it so long, and a chain may begin anywhere
                length = 0
            chain[length] = b
            length += 1
    return n_merged


cdef inline bint is_stuck(Clusters self, Py_ssize_t slot, Py_ssize_t most_members) noexcept nogil:
    if self.clusters[slot].n_members > most_members:
        return True
    return is_current(self, slot, slot) and self.neighbours[slot] == slot


cdef Py_ssize_t build_heap(Clusters self, double* keys, Py_ssize_t* slots) noexcept nogil:
    """A heap of all the slots, by the distance of their first current entries. Returns its size."""
    cdef Py_ssize_t slot
    for slot in range(self.width - 1, -1, -1):
        sift_down(LEAST_ON_TOP, keys, slots, self.width, slot, self.distances[first_current(self, slot)], slot)
    return self.width


cdef int commit(Clusters self, Py_ssize_t count, bint reducible) except -1 nogil:
    """Make and record the first `count` merges of the batch."""
    cdef MergeRow* rows = <MergeRow*>cnp.PyArray_DATA(self.merges) + self.n_merges
    cdef ClusterState* kept
    cdef ClusterState* absorbed
    cdef Merge merge
    cdef Py_ssize_t i
    self.n_alive -= count
    self.n_merges += count
    self.join(self.batch, count)
    for i in range(count):
        merge = self.batch[i]
        kept, absorbed = &self.clusters[merge.a], &self.clusters[merge.b]
        # Rounding must not put a merge below one of its parts, or sorting would swap them.
        kept.height = max(merge.distance, kept.height, absorbed.height) if reducible else merge.distance
        kept.n_members += absorbed.n_members
        kept.formed_at = self.n_merges
        absorbed.formed_at = GONE
        self.sizes[merge.a] += self.sizes[merge.b]
        self.distances[merge.a * self.k] = merge.distance  # if reducible, a lower bound for the union
        rows[i] = MergeRow(kept.point, absorbed.point, kept.height)
    self.advance(count)
    return 0


# Renumbering.

cdef int renumber_slots(Clusters self, Arena scratch) except -1:
    cdef Py_ssize_t slot, entry, neighbour, count = 0, k = self.k, width = self.width
    cdef Py_ssize_t* kept = scratch.new_indices(self.n_alive + 1)  # [new slot]: its old one
    for slot in range(width):
        kept[count] = slot
        count += is_alive(self, slot)
    with nogil:
        self.compact(kept)

    cdef Py_ssize_t* new_slots = scratch.new_indices(width)  # [old slot]
    for slot in range(width):
        new_slots[slot] = GONE
    for slot in range(count):
        new_slots[kept[slot]] = slot
    for slot in range(count):
        if self.clusters[kept[slot]].searched_at >= 0:
            for entry in range(kept[slot] * k, (kept[slot] + 1) * k):
                neighbour = self.neighbours[entry]
                self.neighbours[entry] = new_slots[neighbour] if neighbour < width else GONE

    cdef void* staging = scratch.allocate(count, max(sizeof(ClusterState), <size_t>k * sizeof(double)))
    gather(self.clusters, sizeof(ClusterState), kept, count, staging)
    gather(self.sizes, sizeof(double), kept, count, staging)
    gather(self.distances, k * sizeof(double), kept, count, staging)
    gather(self.neighbours, k * sizeof(Py_ssize_t), kept, count, staging)
    self.width = count
    return 0


cdef Py_ssize_t renumber_following(Clusters self, Py_ssize_t slot) except -1 nogil:
    """Renumber, and return the new slot of the cluster in this one."""
    cdef Py_ssize_t point = self.clusters[slot].point
    self.renumber()
    slot = 0
    while self.clusters[slot].point != point:
        slot += 1
    return slot


cdef void gather(void* items, size_t size, const Py_ssize_t* order, Py_ssize_t count, void* staging) noexcept nogil:
    """items[:count] = items[order], for items of `size` bytes."""
    cdef Py_ssize_t i
    for i in range(count):
        memcpy(<char*>staging + i * size, <char*>items + order[i] * size, size)
    memcpy(items, staging, count * size)
