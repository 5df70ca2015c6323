cimport numpy as cnp
from libc.stdint cimport int64_t, uint8_t

from fastml._kernels.base.arena cimport Arena
from fastml._kernels.base.pool cimport Job
from fastml._kernels.knapsack.relaxation cimport ItemRun, KnapsackItem
from fastml._kernels.knapsack.state_merge cimport FlipStep, StateList


cdef enum:
    EPOCH = 32  # steps
    POLL_MASK = 0xFFFFF  # a plain pass looks for Ctrl-C when these bits of its index are all set

# A state's trace, and the number of steps logged when it was read: enough to recover its items at any later time.
cdef struct SavedTrace:
    int64_t trace
    Py_ssize_t n_steps

# A share of one merge, which takes the states in a range of weights.
cdef struct MergeSlice:
    StateList kept, flipped, out
    int64_t to_beat
    Py_ssize_t offset  # where its output is written next
    bint made_new_state


cdef class Frontier(Job):
    cdef KnapsackItem* items
    cdef Py_ssize_t n_items
    cdef uint8_t* packed  # by an item's index
    cdef int64_t total_value
    cdef double deadline, memory_limit
    cdef bint gave_up

    cdef StateList states
    cdef StateList merged  # where a merge writes
    cdef Py_ssize_t room  # in each of the two
    cdef MergeSlice* slices
    cdef Arena states_memory  # replaced when they grow
    cdef FlipStep step

    cdef ItemRun* logged  # by step: the items that it flips
    cdef Py_ssize_t n_steps
    cdef int64_t* history
    cdef Py_ssize_t history_size, history_room
    cdef Py_ssize_t* epoch_starts  # in the history
    cdef Arena history_memory  # replaced when it grows

    cdef int load(self, cnp.ndarray values, cnp.ndarray weights) except -1
    cdef int start(self, int64_t excess, double seconds, double memory_limit) except -1
    cdef bint must_stop(self) except -1 nogil
    cdef int reserve(self, Py_ssize_t size) except -1
    cdef bint extend(self, int64_t least_value, int64_t most_excess) except -1 nogil
    cdef bint extend_from(self, const StateList* source, int64_t least_value, int64_t most_excess) except -1 nogil
    cdef Py_ssize_t cut_slices(self, StateList kept, StateList flipped) noexcept nogil
    cdef bint merge_slices(self, Py_ssize_t n_slices) except -1 nogil
    cdef void merge_slice(self, Py_ssize_t number, int worker) noexcept nogil
    cdef void gather_slice(self, Py_ssize_t number, int worker) noexcept nogil
    cdef int64_t next_bit(self) noexcept nogil
    cdef int log_step(self, ItemRun run) except -1 nogil
    cdef int end_epoch(self) except -1 nogil
    cdef int grow_history(self, Py_ssize_t room) except -1
    cdef void backtrack(self, SavedTrace saved) noexcept nogil
    cdef cnp.ndarray packed_indices(self)


cdef void copy_states(StateList source, StateList target, Py_ssize_t offset) noexcept nogil


cdef inline Py_ssize_t count_up_to(const int64_t* ascending, Py_ssize_t size, int64_t most) noexcept nogil:
    """How many entries are at most `most`, by a binary search that has no unpredictable branch."""
    cdef Py_ssize_t half, start = 0
    while size > 1:
        half = size >> 1
        start += half if ascending[start + half - 1] <= most else 0
        size -= half
    return start + (size > 0 and ascending[start] <= most)
