"""The best choice of one option from each group under one limit.

Start from the keys of the continuous optimum. Group after group, let every state stay or make one of the group's moves,
and drop the states that are dominated or cannot reach the target at the rates of the groups still to come. See Pisinger
(1995), "A minimal algorithm for the multiple-choice knapsack problem".
"""

cimport cython
from libc.stdint cimport INT64_MAX, int64_t
from libc.string cimport memset

from fastml._kernels.base.arena cimport Arena
from fastml._kernels.base.scalar cimport WIDEST_VECTOR
from fastml._kernels.knapsack.frontier cimport EPOCH, Frontier, SavedTrace, copy_states, count_up_to
from fastml._kernels.knapsack.relaxation cimport ItemRun, KnapsackItem
from fastml._kernels.knapsack.state_merge cimport StateList


@cython.final
cdef class GroupSolver(Frontier):
    """Its items are the moves."""

    cdef StateList before  # the states as they were before the current group
    cdef Py_ssize_t before_room
    cdef Arena before_memory  # replaced when it grows
    cdef double price, first_bound
    cdef int64_t highest_offered
    cdef object judge

    cdef bint is_open(self, Py_ssize_t move) noexcept nogil:
        """Whether the move changes anything, and the bound can afford its reduced cost."""
        cdef KnapsackItem* item = self.items + move
        cdef double loss = self.price * item.weight - item.value
        return (item.weight < 0 or item.value > 0) and loss <= self.first_bound - self.step.target

    cdef int remember_states(self) except -1:
        cdef Py_ssize_t room = self.room + WIDEST_VECTOR // sizeof(int64_t)
        cdef Arena memory
        if room > self.before_room:
            memory = Arena()
            self.before = StateList(memory.new_int64s(room), memory.new_int64s(room), memory.new_int64s(room), 0)
            self.before_memory = memory
            self.before_room = room
        with nogil:
            copy_states(self.states, self.before, 0)
        self.before.size = self.states.size
        return 0

    cdef int add_group(self, Py_ssize_t start, Py_ssize_t stop) except -1:
        cdef Py_ssize_t move, n_open = 0
        for move in range(start, stop):
            n_open += self.is_open(move)
        if not n_open:
            return 0
        # The end of an epoch does not reach the traces in `before`, so then they must hold none of its steps.
        if self.n_steps % EPOCH and self.n_steps % EPOCH + n_open > EPOCH:
            self.n_steps += EPOCH - self.n_steps % EPOCH
            self.end_epoch()
        self.remember_states()
        with nogil:
            for move in range(start, stop):
                if self.is_open(move) and not self.must_stop():
                    self.step.value = self.items[move].value
                    self.step.weight = self.items[move].weight
                    if self.extend_from(&self.before, 0, INT64_MAX):
                        self.log_step(ItemRun(self.items + move, 1))
        return 0

    cdef int offer_best(self, Py_ssize_t start, Py_ssize_t stop) except -1:
        """Show the judge the best state that fits, alone or with one of these moves, if it is worth the target."""
        cdef Py_ssize_t move, n_fitting, best_move = -1
        cdef Py_ssize_t best_state = count_up_to(self.states.excess, self.states.size, 0) - 1
        cdef int64_t value = self.states.value[best_state] if best_state >= 0 else -1
        with nogil:
            for move in range(start, stop):
                if self.is_open(move):
                    n_fitting = count_up_to(self.states.excess, self.states.size, -self.items[move].weight)
                    if n_fitting and self.states.value[n_fitting - 1] + self.items[move].value > value:
                        best_state = n_fitting - 1
                        best_move = move
                        value = self.states.value[best_state] + self.items[move].value
        if value >= self.step.target:
            memset(self.packed, 0, self.n_items)
            self.backtrack(SavedTrace(self.states.trace[best_state], self.n_steps))
            if best_move >= 0:
                self.packed[best_move] = True
            self.highest_offered = value
            self.step.target = max(value + 1, self.judge(self.packed_indices()))
        return 0

    cdef double bound_of(self, StateList states) noexcept:
        cdef double bound = -1
        cdef Py_ssize_t i
        for i in range(states.size):
            bound = max(bound, states.value[i] - states.excess[i] * self.price + self.step.margin)
        return bound


def multiple_choice(
    gains,
    weights,
    const Py_ssize_t[::1] starts,
    const double[:, ::1] rates,
    int64_t value,
    int64_t excess,
    double price,
    double margin,
    int64_t target,
    judge,
    double seconds,
    double memory_limit,
):
    """Look for packings that are worth `target`. Return a bound on all that are, and whether a limit was reached.

    The keys have this `value` and `excess` of weight. `gains` and `weights` are what each move adds to those, and the
    moves of group g are starts[g] to starts[g + 1]. The groups after it can fill room at rates[g, 0] at best, and shed
    weight at rates[g, 1]. `price` lies between those. `judge` is called with the moves of each packing found, and
    returns the next target.
    """
    cdef GroupSolver job = GroupSolver.__new__(GroupSolver)
    cdef Py_ssize_t group, n_groups = len(starts) - 1, work = 0, pairing_work = 0
    job.load(gains, weights)
    job.logged = <ItemRun*>job.allocate(2 * job.n_items, sizeof(ItemRun))  # with the steps that are skipped
    job.epoch_starts = job.new_indices(2 * job.n_items // EPOCH)
    job.start(excess, seconds, memory_limit * 2 / 3)  # the rest is for `before`
    job.track(n_groups)
    job.states.value[0] = value
    job.step.target = target
    job.step.margin = margin
    job.price = price
    job.first_bound = job.bound_of(job.states)
    job.highest_offered = -1
    job.judge = judge
    job.offer_best(0, job.n_items)
    for group in range(n_groups):
        job.step.fill_rate = rates[group, 0]
        job.step.shed_rate = rates[group, 1]
        job.add_group(starts[group], starts[group + 1])
        if job.gave_up or not job.states.size:
            break
        job.advance(1)
        work += job.states.size
        if work > pairing_work + job.n_items:  # a perfect fit turns up long before the states hold one
            pairing_work = 2 * work
            job.offer_best(starts[group + 1], job.n_items)
        else:
            job.offer_best(0, 0)
    if job.gave_up:
        return max(job.highest_offered, job.bound_of(job.before), job.bound_of(job.states)), True
    return job.highest_offered, False
