"""The exact 0/1 knapsack: expand the core until no state can beat the incumbent.

Each time the work has doubled, a review tries to close the gap sooner. It rounds weights by their common divisor, pairs
states with items beyond the core, and bounds the number of items, after Martello, Pisinger and Toth (1999), "Dynamic
programming and strong bounds for the 0-1 knapsack problem". It then solves for the items that this bound doubts most.
"""

cimport cython
cimport numpy as cnp
from cpython.pyport cimport PY_SSIZE_T_MAX
from libc.math cimport fabs, floor
from libc.stdint cimport int64_t, uint64_t

from fastml._kernels.base.pool cimport now
from fastml._kernels.base.random cimport random_below
from fastml._kernels.knapsack.core cimport (
    INSIDE, OUTSIDE, REACHED, CoreSide, KnapsackCore, ValueAndWeight, gcd, relative_rounding
)
from fastml._kernels.knapsack.frontier cimport SavedTrace
from fastml._kernels.knapsack.relaxation cimport (
    DantzigGap, ItemRun, KnapsackItem, LagrangianBound, cardinality_bounds, gather_doubtful, int128, is_free,
    reduced_cost,
)
from fastml._kernels.knapsack.state_merge cimport StateList

cnp.import_array()

cdef enum:  # work is counted in states merged
    STEP_WORK = 64  # the fixed cost of a step
    WORK_PER_PROBE = 128  # the search's work that earns one random probe
    PROBES_BETWEEN_POLLS = 4096  # for Ctrl-C and the deadline
    MOST_FLIPS = 3  # in a probe
    FIRST_DOUBTFUL = 32  # items

# A review reads every item, which an easy problem never repays. So the first waits for this much work, or for this
# many states.
cdef enum:
    FIRST_REVIEW_WORK = 2048
    FIRST_REVIEW_WORK_PER_ITEM = 4
    FIRST_REVIEW_STATES = 64
    FIRST_REVIEW_ITEMS_PER_STATE = 8


@cython.final
cdef class CoreSolver(KnapsackCore):
    cdef Py_ssize_t work_limit  # only in the solver of the doubtful items; else 0
    cdef double relative_gap  # the search may stop this share of the incumbent's value short of the bound,
    cdef int64_t tolerance  # or this many units
    cdef int64_t break_value
    cdef uint64_t random_state
    cdef KnapsackItem* open_flips  # see `list_open_flips`; null until the first review
    cdef KnapsackItem* free_items  # see `list_free`; likewise
    cdef LagrangianBound bounds[2]  # the last cardinality bounds, counted from the break packing
    cdef DantzigGap bounded_gap  # which said what was free then
    cdef Py_ssize_t n_bounded  # how many items were
    cdef Py_ssize_t n_doubtful  # how many to solve for next

    cdef int solve(self, values, weights, int64_t capacity, double seconds, double memory_limit) except -1:
        """Leave the best packing found in `packed`."""
        if not self.work_limit:
            self.track(len(values))
        self.start_at_break(values, weights, capacity, seconds, memory_limit)
        self.break_value = self.total_value - self.outside.remaining
        self.n_bounded = 2 * self.n_items  # so that the first review takes a bound
        self.n_doubtful = FIRST_DOUBTFUL
        with nogil:
            self.search()
            self.pack_incumbent()
        return 0

    cdef int search(self) except -1 nogil:
        """Flip on alternate sides, with a review each time the work has doubled."""
        cdef Py_ssize_t work = 0
        cdef Py_ssize_t review_work = FIRST_REVIEW_WORK + FIRST_REVIEW_WORK_PER_ITEM * self.n_items
        cdef Py_ssize_t review_states = FIRST_REVIEW_STATES + self.n_items // FIRST_REVIEW_ITEMS_PER_STATE
        cdef CoreSide* side = &self.inside
        cdef CoreSide* other = &self.outside
        self.reach_next(side)
        self.reach_next(other)
        while not self.is_solved() and not self.must_stop():
            if other.copies.size:
                side, other = other, side
            elif not side.copies.size:
                break
            self.flip_next(side)
            work += self.states.size + STEP_WORK
            if (work >= review_work or self.states.size >= review_states) and not self.gave_up:
                review_work = 2 * work + self.n_items
                review_states = PY_SSIZE_T_MAX
                self.review(work)
                if self.allowance():
                    self.tighten_bound(self.bound_of_states())
            self.gave_up |= 0 < self.work_limit < work or self.upper_bound - self.incumbent <= self.allowance()
        return 0

    cdef int64_t allowance(self) noexcept nogil:
        """How far below the bound the incumbent may stay."""
        cdef double share = self.relative_gap * (1 - relative_rounding())
        return max(self.tolerance, <int64_t>(share * (self.break_value + self.incumbent)))

    cdef int review(self, Py_ssize_t work) except -1 nogil:
        """Spend about as much work again on closing the gap between the incumbent and the upper bound."""
        if self.open_flips == NULL:
            with gil:
                self.open_flips = <KnapsackItem*>self.allocate(self.n_items, sizeof(KnapsackItem))
                self.free_items = <KnapsackItem*>self.allocate(self.n_items, sizeof(KnapsackItem))
                self.incumbent_flips = self.new_indices(self.n_items)
        cdef ItemRun flips = self.list_open_flips()
        self.round_excess(flips)
        self.pair_with_states(flips, work // WORK_PER_PROBE)
        if not self.is_solved():
            self.bound_by_cardinality()
        cdef bint count_binds = self.bounds[0].count_price != 0
        if count_binds and not self.is_solved() and not self.work_limit and not self.must_stop():
            with gil:
                self.solve_doubtful(work)
        return 0

    # Using the flips that are still open

    cdef ItemRun list_open_flips(self) noexcept nogil:
        """The items that are neither reached nor fixed, with the sign of their side on their value and weight."""
        cdef DantzigGap gap = self.gap()
        cdef Py_ssize_t i, size = 0
        cdef KnapsackItem* item
        cdef int sign
        for i in range(self.n_items):
            item = self.items + i
            sign = INSIDE if i < self.n_inside else OUTSIDE
            self.open_flips[size] = KnapsackItem(sign * item.value, sign * item.weight, 0, item.index)
            size += (item.key != <double>REACHED) & is_free(item, gap)
        return ItemRun(self.open_flips, size)

    cdef void round_excess(self, ItemRun flips) noexcept nogil:
        """If all open weights share a divisor, round each state's excess up to a multiple of it.

        Flips change the excess by such multiples, so the same ones fit. Of states that then weigh alike, the last is
        worth most.
        """
        cdef int64_t divisor = 0, excess
        cdef Py_ssize_t i, size = 0
        cdef StateList states = self.states
        for i in range(flips.size):
            divisor = gcd(max(flips.items[i].weight, -flips.items[i].weight), divisor)
            if divisor == 1:
                return
        if not divisor or self.capacity >> 62:  # rounding up could overflow
            return
        for i in range(states.size):
            excess = states.excess[i] - states.excess[i] % divisor  # rounded towards 0
            if excess < states.excess[i]:
                excess += divisor
            if size and states.excess[size - 1] == excess:
                size -= 1
            states.excess[size] = excess
            states.value[size] = states.value[i]
            states.trace[size] = states.trace[i]
            size += 1
        self.states.size = size

    cdef void try_flips(self, ItemRun flips, const Py_ssize_t* picks, int n_picks) noexcept nogil:
        cdef int128 value = 0, weight = 0
        cdef int i
        for i in range(n_picks):
            value += flips.items[picks[i]].value
            weight += flips.items[picks[i]].weight
        if -self.capacity <= weight <= self.capacity and self.probe(<int64_t>value, <int64_t>weight):
            self.n_incumbent_flips = n_picks
            for i in range(n_picks):
                self.incumbent_flips[i] = flips.items[picks[i]].index

    cdef int pair_with_states(self, ItemRun flips, Py_ssize_t n_random) except -1 nogil:
        """Look for a better packing: a state and one open flip, then a state and two or three at random.

        Each probe meets every state, so a perfect fit turns up long before the core would grow to hold one.
        """
        cdef Py_ssize_t picks[MOST_FLIPS]
        cdef Py_ssize_t i, k
        cdef Py_ssize_t n_triples = min(flips.size, 1 << 16) ** 3 // 8  # roughly, and without overflow
        for i in range(flips.size + min(n_random, n_triples)):
            if self.is_solved() or ((i + 1) % PROBES_BETWEEN_POLLS == 0 and self.must_stop()):
                break
            if i < flips.size:
                picks[0] = i
                self.try_flips(flips, picks, 1)
                continue
            for k in range(MOST_FLIPS):
                picks[k] = random_below(&self.random_state, flips.size)
            if picks[0] != picks[1] and picks[0] != picks[2] and picks[1] != picks[2]:
                self.try_flips(flips, picks, 2 + i % 2)
        return 0

    # Using the bound on the number of items

    cdef ItemRun list_free(self, DantzigGap gap, ValueAndWeight* inside) noexcept nogil:
        """Copy the items that this gap leaves free, reached or not. `inside` gets the totals of those before the break.

        They make a smaller problem, whose capacity is slack + inside.weight.
        """
        cdef Py_ssize_t i, size = 0
        cdef int64_t free
        inside[0] = ValueAndWeight(0, 0)
        for i in range(self.n_items):
            self.free_items[size] = self.items[i]
            free = is_free(self.items + i, gap)
            size += free
            if i < self.n_inside:
                inside.value += free * self.items[i].value
                inside.weight += free * self.items[i].weight
        return ItemRun(self.free_items, size)

    cdef void tighten_bound(self, int128 bound) noexcept nogil:
        """Use a bound on the packings that beat the incumbent."""
        self.upper_bound = <int64_t>max(<int128>self.incumbent, min(<int128>self.upper_bound, bound))

    cdef int bound_by_cardinality(self) except -1 nogil:
        """Take the cardinality bounds of the free items, if those are a quarter fewer than last time."""
        cdef ValueAndWeight inside
        cdef ItemRun free = self.list_free(self.gap(), &inside)
        if 0 < 4 * free.size <= 3 * self.n_bounded:
            self.n_bounded = free.size
            self.bounded_gap = self.gap()
            cardinality_bounds(self, free, self.slack + inside.weight, inside.value + self.incumbent, self.bounds)
            self.bounds[0].whole -= inside.value
            self.bounds[1].whole -= inside.value
            self.tighten_bound(self.bounds[0].whole)
        return 0

    cdef int solve_doubtful(self, Py_ssize_t work_limit) except -1:
        """Solve for the items of which the higher cardinality bound is least sure, taking its word for the others.

        Where the count binds, these are not the items near the break. This proves as well as finds, since a better
        packing is one of three kinds, and is worth at most:

            the inner problem's bound    if it agrees on all the other items;
            bounds[0] - least_loss       if it does not, as it then loses the reduced cost of one of them;
            bounds[1]                    if bounds[0] does not cover its number of items.
        """
        cdef LagrangianBound bound = self.bounds[0]
        cdef ValueAndWeight inside
        cdef ItemRun free = self.list_free(self.bounded_gap, &inside)
        cdef cnp.npy_intp i, n = self.n_doubtful
        if 2 * n > free.size:
            return 0
        cdef double least_loss = min(gather_doubtful(free, bound, n), 2.0 ** 62) * (1 - relative_rounding())
        least_loss -= self.step.margin + relative_rounding() * fabs(bound.count_price)

        cdef cnp.ndarray values = cnp.PyArray_EMPTY(1, &n, cnp.NPY_INT64, 0)
        cdef cnp.ndarray weights = cnp.PyArray_EMPTY(1, &n, cnp.NPY_INT64, 0)
        cdef int128 room = self.slack + inside.weight, total_weight = 0
        cdef int64_t value = -inside.value, heaviest = 0
        for i in range(n):
            (<int64_t*>cnp.PyArray_DATA(values))[i] = free.items[i].value
            (<int64_t*>cnp.PyArray_DATA(weights))[i] = free.items[i].weight
            total_weight += free.items[i].weight
            heaviest = max(heaviest, free.items[i].weight)
        for i in range(n, free.size):
            if reduced_cost(free.items + i, bound) > 0:
                value += free.items[i].value
                room -= free.items[i].weight
        if least_loss <= 0 or not heaviest <= room < total_weight:  # nothing to prove, or no problem that a core takes
            self.n_doubtful *= 2
            return 0

        cdef CoreSolver inner = CoreSolver.__new__(CoreSolver)
        cdef bint packed
        inner.work_limit = work_limit
        inner.solve(values, weights, <int64_t>room, self.deadline - now(), self.memory_limit / 2)
        for i in range(n):
            value += inner.packed[i] * free.items[i].value
        if value > self.incumbent:
            self.set_incumbent(value, SavedTrace(0, 0))
            for i in range(free.size):
                packed = inner.packed[i] if i < n else reduced_cost(free.items + i, bound) > 0
                if packed != self.packed[free.items[i].index]:
                    self.incumbent_flips[self.n_incumbent_flips] = free.items[i].index
                    self.n_incumbent_flips += 1
        cdef int128 if_agreeing = value + inner.unproved_value()
        cdef int128 if_differing = bound.whole + <int64_t>floor(bound.rest - least_loss)
        self.tighten_bound(max(if_agreeing, if_differing, self.bounds[1].whole))
        if not inner.gave_up:
            self.n_doubtful += n // 2
        return 0


def expanding_core(
    values, weights, int64_t capacity, double seconds, double memory_limit, double relative_gap, int64_t tolerance
):
    """The indices of the best packing found, and how much more value is possible.

    Unless a limit was reached, that is at most `tolerance`, or `relative_gap` times the packing's value.
    """
    cdef CoreSolver job = CoreSolver.__new__(CoreSolver)
    job.relative_gap = relative_gap
    job.tolerance = tolerance
    job.solve(values, weights, capacity, seconds, memory_limit)
    return job.packed_indices(), job.unproved_value()
