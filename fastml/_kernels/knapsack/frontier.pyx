"""The undominated packings of a growing set of items, which are called states.

One packing dominates another if it weighs no more and is worth no less. Whatever completes the second then completes
the first as well, so the second is dropped. See Nemhauser and Ullmann (1969), "Discrete dynamic programming and capital
allocation".

A state's trace says which steps it took. The low bits are one for each step of the current epoch. The bits above them
are a position in `history`, which holds the trace that it had at the end of an earlier epoch.
"""

cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy, memset

from fastml._kernels.base.arena cimport Arena
from fastml._kernels.base.pool cimport Job, Task, now
from fastml._kernels.base.scalar cimport WIDEST_VECTOR, ceil_div
from fastml._kernels.knapsack.relaxation cimport ItemRun, KnapsackItem, int128
from fastml._kernels.knapsack.state_merge cimport StateList, merge_states, sublist

cnp.import_array()

cdef enum:
    POSITION_BITS = 63 - EPOCH
    SLICE = 4096  # states
    FEWEST_SHARED_SLICES = 4  # below this, threads do not repay their hand-off and the copy that gathers their output
    SLICES_BETWEEN_POLLS = 64  # for Ctrl-C
    FIRST_ROOM = 512  # states
    GROWTH = 3  # of the lists, when they are full

cdef Py_ssize_t PADDING = WIDEST_VECTOR // sizeof(int64_t)  # states that a slice may write past its output
cdef double BYTES_PER_STATE = 2 * 3 * sizeof(int64_t)  # in two lists of three arrays
cdef int64_t EPOCH_BITS = (1LL << EPOCH) - 1
cdef int64_t NO_VALUE = -(1LL << 62)


cdef int new_state_lists(Arena arena, Py_ssize_t room, StateList* first, StateList* second) except -1:
    """Two empty lists. In blocks of their own, a hard problem would spend a tenth of its time on page faults."""
    arena.reserve_block(<Py_ssize_t>BYTES_PER_STATE * room)
    first[0] = StateList(arena.new_int64s(room), arena.new_int64s(room), arena.new_int64s(room), 0)
    second[0] = StateList(arena.new_int64s(room), arena.new_int64s(room), arena.new_int64s(room), 0)
    return 0


cdef void copy_states(StateList source, StateList target, Py_ssize_t offset) noexcept nogil:
    memcpy(target.excess + offset, source.excess, source.size * sizeof(int64_t))
    memcpy(target.value + offset, source.value, source.size * sizeof(int64_t))
    memcpy(target.trace + offset, source.trace, source.size * sizeof(int64_t))


cdef inline StateList within(StateList states, int64_t least_value, int128 most_excess) noexcept nogil:
    cdef Py_ssize_t start = 0, stop = states.size
    if stop and states.excess[stop - 1] > most_excess:
        stop = count_up_to(states.excess, stop, <int64_t>most_excess)
    if stop and states.value[0] < least_value:
        start = count_up_to(states.value, stop, least_value - 1)
    return sublist(states, start, stop)


cdef (Py_ssize_t, Py_ssize_t) count_lightest(StateList a, StateList b, int64_t shift, Py_ssize_t count) noexcept nogil:
    """How many of the `count` lightest are in `a`, and in `b` made heavier by `shift`. Equal weights are not parted."""
    cdef Py_ssize_t i, low = max(0, count - b.size), high = min(count, a.size)
    while low < high:
        i = (low + high) // 2
        if a.excess[i] <= b.excess[count - i - 1] + shift:
            low = i + 1
        else:
            high = i
    cdef Py_ssize_t j = count - low
    if low and j < b.size and a.excess[low - 1] == b.excess[j] + shift:
        j += 1
    return low, j


cdef class Frontier(Job):
    """Call `load` and `start`. Then, for each item, set `step`, `extend`, and `log_step` if a state took it."""

    cdef int load(self, cnp.ndarray values, cnp.ndarray weights) except -1:
        """Read the items from two contiguous int64 vectors."""
        cdef const int64_t* value = <const int64_t*>cnp.PyArray_DATA(values)
        cdef const int64_t* weight = <const int64_t*>cnp.PyArray_DATA(weights)
        cdef Py_ssize_t i, n = cnp.PyArray_SIZE(values)
        cdef int64_t total = 0
        cdef KnapsackItem* items = <KnapsackItem*>self.allocate(n, sizeof(KnapsackItem))
        self.items = items
        self.n_items = n
        self.logged = <ItemRun*>self.allocate(n, sizeof(ItemRun))
        self.epoch_starts = self.new_indices(n // EPOCH)
        self.packed = self.new_bytes(n)
        with nogil:
            memset(self.packed, 0, n * sizeof(uint8_t))
            for i in range(n):
                items[i] = KnapsackItem(value[i], weight[i], <double>value[i] / weight[i], i)
                total += value[i]
                if i & POLL_MASK == POLL_MASK:
                    self.check()
        self.total_value = total
        return 0

    cdef int start(self, int64_t excess, double seconds, double memory_limit) except -1:
        """Begin with one state, of value 0."""
        self.memory_limit = INFINITY  # the first room is granted under any limit
        self.reserve(FIRST_ROOM)
        self.memory_limit = memory_limit
        self.deadline = now() + seconds
        self.states.excess[0] = excess
        self.states.value[0] = 0
        self.states.trace[0] = 0
        self.states.size = 1
        self.history_size = 1  # position 0 stands for no earlier trace
        self.plan(INFINITY)
        return 0

    cdef bint must_stop(self) except -1 nogil:
        self.check()
        self.gave_up |= self.deadline < INFINITY and now() >= self.deadline
        return self.gave_up

    cdef int reserve(self, Py_ssize_t size) except -1:
        """Make room for `size` states in both lists, or give up."""
        cdef double most = (self.memory_limit - <double>self.history_room * sizeof(int64_t)) / BYTES_PER_STATE
        if size > most:
            self.gave_up = True
            return 0
        cdef Py_ssize_t room = <Py_ssize_t>min(<double>GROWTH * size, (size + most) / 2)  # leaves some for the history
        cdef Arena memory = Arena()
        cdef StateList old = self.states
        cdef Py_ssize_t i
        new_state_lists(memory, room, &self.states, &self.merged)
        self.states.size = old.size
        self.slices = <MergeSlice*>memory.allocate(room // SLICE + 1, sizeof(MergeSlice))
        with nogil:
            for i in range(ceil_div(old.size, SLICE)):
                copy_states(sublist(old, i * SLICE, min(old.size, (i + 1) * SLICE)), self.states, i * SLICE)
                self.check()
        self.states_memory = memory
        self.room = room
        return 0

    cdef bint extend(self, int64_t least_value, int64_t most_excess) except -1 nogil:
        """Let every state take `step` or not, within these limits. Return whether that made a new state, or give up."""
        return self.extend_from(&self.states, least_value, most_excess)

    cdef bint extend_from(self, const StateList* source, int64_t least_value, int64_t most_excess) except -1 nogil:
        """The same, where those that take the step are the states of `source`."""
        cdef Py_ssize_t longer = max(self.states.size, source.size)
        cdef Py_ssize_t size = self.states.size + source.size + PADDING * (longer // SLICE + 1)
        if size > self.room:
            with gil:
                self.reserve(size)
        if self.gave_up:
            return False
        self.step.bit = self.next_bit()
        cdef StateList kept = within(self.states, least_value, most_excess)
        cdef StateList flipped = within(
            source[0], least_value - self.step.value, <int128>most_excess - self.step.weight
        )
        return self.merge_slices(self.cut_slices(kept, flipped))

    cdef Py_ssize_t cut_slices(self, StateList kept, StateList flipped) noexcept nogil:
        """Part a merge by weight, and return the number of slices.

        Each slice is told the greatest value before it, so their results, end to end, are those of one long merge.
        """
        cdef Py_ssize_t n_slices = max(1, ceil_div(max(kept.size, flipped.size), SLICE))
        cdef Py_ssize_t per_slice = (kept.size + flipped.size) // n_slices
        cdef Py_ssize_t number, i = 0, j = 0, i_end, j_end
        cdef int64_t to_beat = NO_VALUE
        cdef MergeSlice* piece
        for number in range(n_slices):
            if number == n_slices - 1:
                i_end, j_end = kept.size, flipped.size
            else:
                i_end, j_end = count_lightest(kept, flipped, self.step.weight, per_slice * (number + 1))
            piece = self.slices + number
            piece.kept = sublist(kept, i, i_end)
            piece.flipped = sublist(flipped, j, j_end)
            piece.to_beat = to_beat
            piece.offset = i + j + number * PADDING  # past all that the slices before it can write
            i, j = i_end, j_end
            if i:
                to_beat = max(to_beat, kept.value[i - 1])
            if j:
                to_beat = max(to_beat, flipped.value[j - 1] + self.step.value)
        return n_slices

    cdef bint merge_slices(self, Py_ssize_t n_slices) except -1 nogil:
        """Threads write their slices apart and then gather them into `states`. One thread writes them end to end."""
        cdef bint shared = self.n_threads > 1 and n_slices >= FEWEST_SHARED_SLICES, made_new_state = False
        cdef Py_ssize_t number, size = 0
        cdef MergeSlice* piece
        if shared:
            self.run(<Task>Frontier.merge_slice, n_slices)
        for number in range(n_slices):
            piece = self.slices + number
            piece.offset = size
            if not shared:
                self.merge_slice(number, 0)
                if (number + 1) % SLICES_BETWEEN_POLLS == 0:
                    self.check()
            size += piece.out.size
            made_new_state |= piece.made_new_state
        if shared:
            self.run(<Task>Frontier.gather_slice, n_slices)
        else:
            self.states, self.merged = self.merged, self.states
        self.states.size = size
        return made_new_state

    cdef void merge_slice(self, Py_ssize_t number, int worker) noexcept nogil:
        cdef MergeSlice* piece = self.slices + number
        piece.out = sublist(self.merged, piece.offset, piece.offset)
        piece.made_new_state = merge_states(piece.kept, piece.flipped, &self.step, piece.to_beat, &piece.out)

    cdef void gather_slice(self, Py_ssize_t number, int worker) noexcept nogil:
        copy_states(self.slices[number].out, self.states, self.slices[number].offset)

    cdef int64_t next_bit(self) noexcept nogil:
        return 1LL << (self.n_steps % EPOCH)

    cdef int log_step(self, ItemRun run) except -1 nogil:
        """Record that the step just taken flips the items of `run`."""
        self.logged[self.n_steps] = run
        self.n_steps += 1
        if self.n_steps % EPOCH == 0:
            self.end_epoch()
        return 0

    cdef int end_epoch(self) except -1 nogil:
        """Move the traces that the epoch changed to the history, or give up."""
        cdef Py_ssize_t i, size = self.history_size, room = 2 * (size + self.states.size)
        cdef int64_t* traces = self.states.trace
        cdef double needed
        cdef bint changed
        self.epoch_starts[self.n_steps // EPOCH - 1] = size
        if size + self.states.size > self.history_room:
            needed = <double>room * sizeof(int64_t) + BYTES_PER_STATE * self.room
            if needed > self.memory_limit or room >> POSITION_BITS:
                self.gave_up = True
                return 0
            with gil:
                self.grow_history(room)
        cdef int64_t* history = self.history
        for i in range(self.states.size):
            history[size] = traces[i]
            changed = traces[i] & EPOCH_BITS != 0
            traces[i] = (<int64_t>size << EPOCH) if changed else traces[i]
            size += changed
        self.history_size = size
        return 0

    cdef int grow_history(self, Py_ssize_t room) except -1:
        cdef Arena memory = Arena()
        cdef int64_t* history = memory.new_int64s(room)
        cdef Py_ssize_t i
        with nogil:
            for i in range(1, self.history_size):
                history[i] = self.history[i]
                if i & POLL_MASK == POLL_MASK:
                    self.check()
        self.history_memory = memory
        self.history = history
        self.history_room = room
        return 0

    cdef void backtrack(self, SavedTrace saved) noexcept nogil:
        """Flip, in `packed`, the items that the saved state flipped."""
        cdef Py_ssize_t bit, i, position, epoch = saved.n_steps // EPOCH
        cdef int64_t trace = saved.trace
        cdef ItemRun run
        while True:
            for bit in range(EPOCH):
                if trace >> bit & 1:
                    run = self.logged[epoch * EPOCH + bit]
                    for i in range(run.size):
                        self.packed[run.items[i].index] ^= 1
            position = trace >> EPOCH
            if not position:
                return
            trace = self.history[position]
            epoch -= 1
            while self.epoch_starts[epoch] > position:  # skip the epochs in which the state took no step
                epoch -= 1

    cdef cnp.ndarray packed_indices(self):
        cdef cnp.npy_intp n = self.n_items
        return cnp.PyArray_Nonzero(cnp.PyArray_SimpleNewFromData(1, &n, cnp.NPY_BOOL, self.packed))[0]
