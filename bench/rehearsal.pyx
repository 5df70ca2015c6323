# cython: language_level=3, cdivision=True
"""A stand-in for the pool that plays each round on one thread, and keeps the clocks of many imagined workers.

Each chunk goes to the worker that would be free first, by the pool's own rule, and is timed in processor time. So the
kernels plan for that many workers, and pay for each one's workspace. The pool's own costs are the constants below.
"""

from cpython.pycapsule cimport PyCapsule_New
from posix.time cimport CLOCK_THREAD_CPUTIME_ID, clock_gettime, timespec

ctypedef void (*Task)(void* job, Py_ssize_t chunk, int worker) noexcept nogil

cdef enum:
    MOST_WORKERS = 1024
    MOST_TASKS = 512
    FAN_OUT = 4

cdef double SPIN = 200e-6  # a helper that is idle for longer sleeps
cdef double WAKE = 25e-6  # from the alarm to a sleeper's first chunk
cdef double RING = 3e-6  # what an alarm costs the worker that rings it
cdef double LINE = 60e-9  # a cache line's move between cores. Each worker costs a round two of them.

cdef struct Tally:  # of the rounds of one task
    Task task
    Py_ssize_t rounds, chunks
    double serial  # the time on one thread before them
    double work, span

cdef struct Worker:
    double clock
    Py_ssize_t next_chunk, end

cdef Worker workers[MOST_WORKERS]
cdef Tally tallies[MOST_TASKS]
cdef Py_ssize_t n_tallies
cdef list names
cdef double simulated, last_reading, reading_cost


cdef double lap() noexcept nogil:
    """The processor time since the last lap, less that of reading the clock."""
    global last_reading
    cdef timespec reading
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &reading)
    cdef double previous = last_reading
    last_reading = reading.tv_sec + 1e-9 * reading.tv_nsec
    return max(0.0, last_reading - previous - reading_cost)


cdef Tally* tally_of(void* job, Task task) noexcept nogil:
    global n_tallies
    cdef Py_ssize_t i
    for i in range(n_tallies):
        if tallies[i].task == task:
            return tallies + i
    with gil:
        names.append(type(<object>job).__name__)
    tallies[n_tallies] = Tally(task, 0, 0, 0, 0, 0)
    n_tallies += 1
    return tallies + n_tallies - 1


cdef void open_round(Py_ssize_t n_chunks, int n_workers) noexcept nogil:
    """Set each worker's share, and its clock to when it would join."""
    cdef int w, parent
    cdef double opened = simulated + LINE * n_workers
    cdef bint asleep
    for w in range(n_workers):
        asleep = w and workers[w].clock + SPIN < opened
        workers[w] = Worker(opened, w * n_chunks // n_workers, (w + 1) * n_chunks // n_workers)
        if asleep:
            parent = (w - 1) // FAN_OUT
            workers[parent].clock += RING
            workers[w].clock = workers[parent].clock + WAKE


cdef void play_round(void* job, Task task, Py_ssize_t n_chunks, int n_workers) noexcept nogil:
    global simulated
    cdef double seconds = lap(), end = 0
    cdef Tally* tally = tally_of(job, task)
    cdef Py_ssize_t _
    cdef int w, free, owner
    tally.serial += seconds
    simulated += seconds
    open_round(n_chunks, n_workers)
    for _ in range(n_chunks):
        free = 0
        for w in range(1, n_workers):
            if workers[w].clock < workers[free].clock:
                free = w
        owner = free
        while workers[owner].next_chunk == workers[owner].end:
            owner = (owner + 1) % n_workers
        task(job, workers[owner].next_chunk, free)
        seconds = lap()
        workers[owner].next_chunk += 1
        workers[free].clock += seconds
        tally.work += seconds
        end = max(end, workers[free].clock)
    end += LINE * n_workers
    tally.rounds += 1
    tally.chunks += n_chunks
    tally.span += end - simulated
    simulated = end


def start():
    """Set the clocks to zero, and return the scheduler for the pool."""
    global simulated, n_tallies, names, reading_cost
    simulated = n_tallies = reading_cost = 0
    names = []
    for w in range(MOST_WORKERS):
        workers[w].clock = -1
    reading_cost = sorted([lap() for _ in range(101)])[50]
    lap()
    return PyCapsule_New(<void*>play_round, b"scheduler", NULL)


def stop():
    """The simulated seconds, and for each task its job's name, rounds, chunks, serial time before, work and span."""
    cdef Tally tally
    cdef double seconds = simulated + lap()
    rows = []
    for i, name in enumerate(names):
        tally = tallies[i]
        rows.append((name, tally.rounds, tally.chunks, tally.serial, tally.work, tally.span))
    return seconds, rows
