"""The thread pool, and the base class of the kernels that use it.

The caller is worker 0. It opens a round, takes chunks from the same atomic counters as the helpers, closes the
round and waits for those still inside. A helper that wakes late finds the round closed and delays nobody.
Helpers spin briefly between rounds, so a loop of short rounds pays under a microsecond for each, and then sleep
on a lock. Sleepers are woken as a tree, each waking a few more, so the caller's cost does not grow with their number.

Jobs nest. A job started from a task of `run_jobs` runs on that task's thread, stops when the outer job does, and
counts toward its progress. Only such tasks touch Python.
"""

from contextvars import ContextVar, copy_context

cimport cython
from cpython.contextvars cimport get_value
from cpython.exc cimport PyErr_CheckSignals
from cpython.pycapsule cimport PyCapsule_GetPointer
from cpython.pythread cimport (
    WAIT_LOCK,
    PyThread_acquire_lock,
    PyThread_allocate_lock,
    PyThread_release_lock,
    PyThread_start_new_thread,
    PyThread_type_lock,
)
from libc.math cimport sqrt
from libc.stdint cimport int64_t
from libc.string cimport memset

from fastml._kernels.base.arena cimport Arena
from fastml._kernels.base.scalar cimport CACHE_LINE, ceil_div

cdef extern from "system.h" nogil:
    void spin_pause()
    void yield_core()
    void nap()

cdef extern from "Python.h" nogil:
    """
    #if PY_VERSION_HEX < 0x030D0000
    #define PyTime_PerfCounterRaw(result) (*(result) = _PyTime_GetPerfCounter())
    #endif
    """
    void PyTime_PerfCounterRaw(int64_t* result)

cdef enum:
    MOST_THREADS = 1024
    FAN_OUT = 4  # the sleepers that one worker wakes
    STEPS_PER_TASK = 1024  # the progress that one task of `run_jobs` is worth

cdef enum StopCause:
    RAISED = 1
    OUT_OF_MEMORY
    OUTER_STOPPED


cdef double SPIN_SECONDS = 200e-6
cdef double CALLER_SPIN_SECONDS = 0.02  # after which a nap of 0.2 ms adds little to the wait
cdef double POLL_SECONDS = 0.04
cdef double hand_off = 20e3  # nanoseconds; less work than this does not repay another thread
cdef double CROWDING = 0.1  # of a hand-off: what each thread costs the others, in traffic on the shared counters

MAX_THREADS = MOST_THREADS
thread_limit = ContextVar("thread_limit")
progress_reporter = ContextVar("progress_reporter")


cdef struct Helper:
    PyThread_type_lock alarm
    int64_t asleep
    int64_t next_chunk  # of this worker's share, which ends at `end`
    int64_t end
    char padding[2 * CACHE_LINE - 32]

cdef struct Pool:
    int64_t round  # odd while open. Helpers spin on it, so it keeps apart from the counters that they write.
    Task task
    void* job
    int n_workers
    int n_helpers
    int default_threads
    char padding[2 * CACHE_LINE]
    int64_t owned  # a job holds the pool; any other job meanwhile runs on its own thread
    int64_t inside
    int64_t open_shares  # those with a chunk that nobody has taken
    char more_padding[2 * CACHE_LINE]
    Helper helpers[MOST_THREADS]

ctypedef void (*Scheduler)(Job job, Task task, Py_ssize_t n_chunks, int n_workers) noexcept nogil

cdef struct Nest:  # the task of `run_jobs` that a thread is in
    void* job
    int worker
    bint shares_pool  # this job or one around it has several threads, so an inner job gets no more
    int64_t steps  # of STEPS_PER_TASK, those already counted
    Nest* outer

cdef extern from * nogil:
    """static __thread void *current_nest;"""
    void* current_nest

cdef extern from *:
    """Py_EXPORTED_SYMBOL int fastml_thread_pool = 1;  /* by which threadpoolctl knows this library */"""

cdef Pool pool
pool.default_threads = 1
cdef object limit_variable = thread_limit
cdef Scheduler scheduler = share


def reset(int default_threads):
    """Start with no helpers: at import, and in a forked child, which inherits none."""
    global current_nest
    current_nest = NULL
    memset(&pool, 0, sizeof(pool))
    pool.default_threads = default_threads


def default_count():
    """The number of threads where no `thread_limit` is set."""
    return pool.default_threads


def set_default_count(int default_threads):
    pool.default_threads = default_threads


def set_hand_off(double nanoseconds):
    """Change the work that repays a thread, and return what it was. With it a test can spread the smallest job."""
    global hand_off
    previous, hand_off = hand_off, nanoseconds
    return previous


def set_scheduler(capsule):
    """Give each round to the `Scheduler` in a capsule, or with None to the pool. Benchmarks simulate more cores so."""
    global scheduler
    scheduler = share if capsule is None else <Scheduler>PyCapsule_GetPointer(capsule, b"scheduler")


def shared_rounds():
    """How many times the pool has been given work."""
    return atomic_get(&pool.round) // 2


cpdef int thread_count() except -1:
    """The number of threads that a kernel called here may use."""
    if current_nest and (<Nest*>current_nest).shares_pool:
        return 1
    return get_value(limit_variable, pool.default_threads)


cdef double now() noexcept nogil:
    """In seconds. Before Python 3.13, the monotonic clock on Windows moves only every 16 ms."""
    cdef int64_t nanoseconds = 0
    PyTime_PerfCounterRaw(&nanoseconds)
    return nanoseconds * 1e-9


cdef void take_chunks(Job job, int worker) noexcept nogil:
    """A worker's own share first, so that round after round it finds the same data in its cache; then the others'."""
    cdef Py_ssize_t chunk
    cdef Helper* owner
    cdef int turn
    for turn in range(pool.n_workers):
        owner = &pool.helpers[(worker + turn) % pool.n_workers]
        while atomic_get(&owner.next_chunk) < owner.end and not job.cancelled(worker):
            chunk = atomic_add(&owner.next_chunk, 1)
            if chunk == owner.end - 1:
                atomic_add(&pool.open_shares, -1)
            if chunk < owner.end:
                pool.task(job, chunk, worker)
        if not atomic_get(&pool.open_shares):
            return


cdef void wake_children(int worker) noexcept nogil:
    cdef int child
    for child in range(FAN_OUT * worker + 1, min(FAN_OUT * (worker + 1) + 1, pool.n_workers)):
        if atomic_get(&pool.helpers[child].asleep) and atomic_swap(&pool.helpers[child].asleep, 0):
            PyThread_release_lock(pool.helpers[child].alarm)


cdef void await_round(Helper* helper, int64_t seen, double spin_until) noexcept nogil:
    cdef int spins = 0
    while atomic_get(&pool.round) == seen:
        spins += 1
        if spins % 64:
            spin_pause()
        elif now() < spin_until:
            yield_core()
        else:
            # Whoever clears `asleep` decides: if the caller did, it also rings the alarm.
            atomic_set(&helper.asleep, 1)
            if atomic_get(&pool.round) == seen or not atomic_swap(&helper.asleep, 0):
                PyThread_acquire_lock(helper.alarm, WAIT_LOCK)


cdef void serve(void* number) noexcept nogil:
    cdef int worker = <int><size_t>number
    cdef int64_t seen = 0
    cdef double spin_until = now() + SPIN_SECONDS
    while True:
        await_round(&pool.helpers[worker], seen, spin_until)
        seen = atomic_get(&pool.round)
        if seen % 2:
            atomic_add(&pool.inside, 1)
            if atomic_get(&pool.round) == seen and worker < pool.n_workers:
                wake_children(worker)
                take_chunks(<Job>pool.job, worker)
                spin_until = now() + SPIN_SECONDS
            atomic_add(&pool.inside, -1)


cdef void start_helpers(int n_helpers) noexcept with gil:
    """If the system has no more threads to give, the others do the work."""
    cdef Helper* helper
    while pool.n_helpers < n_helpers:
        helper = &pool.helpers[pool.n_helpers + 1]
        if helper.alarm == NULL:
            helper.alarm = PyThread_allocate_lock()
            if helper.alarm == NULL:
                return
            PyThread_acquire_lock(helper.alarm, WAIT_LOCK)
        if <size_t>PyThread_start_new_thread(serve, <void*><size_t>(pool.n_helpers + 1)) == <size_t>-1:
            return
        pool.n_helpers += 1


cdef void await_helpers(Job job) noexcept nogil:
    """Spin while the last chunks are likely to end soon. A chunk that is a whole fit must not keep this core busy."""
    cdef int spins = 0
    cdef double spin_until = 0
    while atomic_get(&pool.inside):
        spins = (spins + 1) % 64
        if spins:
            spin_pause()
            continue
        job.cancelled(0)
        spin_until = spin_until or now() + CALLER_SPIN_SECONDS
        if now() < spin_until:
            yield_core()
        else:
            nap()


cdef void share(Job job, Task task, Py_ssize_t n_chunks, int n_workers) noexcept nogil:
    cdef int worker
    if pool.n_helpers < n_workers - 1:
        start_helpers(n_workers - 1)
    pool.task = task
    pool.job = <void*>job
    pool.n_workers = n_workers
    pool.open_shares = n_workers
    for worker in range(n_workers):
        pool.helpers[worker].next_chunk = worker * n_chunks // n_workers
        pool.helpers[worker].end = (worker + 1) * n_chunks // n_workers
    atomic_add(&pool.round, 1)
    wake_children(0)
    take_chunks(job, 0)
    atomic_add(&pool.round, 1)
    await_helpers(job)


cdef void stop_with(Job job, error) noexcept:
    """Of several errors, the first is kept."""
    with cython.critical_section(job):  # without the GIL, two workers could get here at once
        if not atomic_get(&job.stopped):
            job.error = error
            atomic_set(&job.stopped, RAISED)


cdef void poll(Job job) noexcept nogil:
    """Every so often, run Python's signal handlers and move the progress bar."""
    cdef double time = now()
    if time < job.next_poll:
        return
    if job.next_poll:  # the first call only starts the clock, so a short job never takes the GIL
        with gil:
            try:
                PyErr_CheckSignals()
                if job.reporter is not None:
                    job.reporter(atomic_get(&job.done), job.total)
            except BaseException as error:
                stop_with(job, error)
    job.next_poll = time + POLL_SECONDS


cdef void count_steps(Nest* nest, int64_t steps) noexcept nogil:
    """Raise the task's progress to `steps`. A task may run several jobs, and its progress never falls."""
    if steps > nest.steps:
        (<Job>nest.job).advance(steps - nest.steps)
        nest.steps = steps


cdef bint consult_outer_jobs(Job job, Nest* nest) noexcept nogil:
    """Pass the job's progress outward, and return whether any job around it has stopped."""
    if nest.job != <void*>job and job.total:
        count_steps(nest, <int64_t>(STEPS_PER_TASK * min(<double>atomic_get(&job.done) / job.total, 1.0)))
    if nest.outer:
        if consult_outer_jobs(<Job>nest.job, nest.outer):
            return True
    elif nest.worker == 0:
        poll(<Job>nest.job)
    return atomic_get(&(<Job>nest.job).stopped)


cdef void run_outer_task(Job job, Py_ssize_t chunk, int worker) noexcept with gil:
    """The GIL is taken only to give a helper a thread state, in which the task's exception can travel."""
    global current_nest
    cdef Nest nest = Nest(<void*>job, worker, job.n_threads > 1, 0, <Nest*>current_nest)
    if nest.outer and nest.outer.shares_pool:
        nest.shares_pool = True
    current_nest = &nest
    try:
        with nogil:
            job.outer_task(job, chunk, worker)
        count_steps(&nest, STEPS_PER_TASK)
    except BaseException as error:
        stop_with(job, error)
    current_nest = nest.outer


class Cancelled(BaseException):
    """Unwinds an inner job when the job around it has stopped. It never reaches the caller."""


cdef class Job(Arena):
    """A computation that can be spread over the pool, interrupted and watched."""

    def __cinit__(self):
        self.n_threads = 1

    cdef void plan(self, double nanoseconds) noexcept:
        """Choose `n_threads` from a rough estimate of the time on one core."""
        cdef double hand_offs = nanoseconds / hand_off
        self.n_threads = 1
        if hand_offs >= 2:  # work / n + CROWDING n is least at the square root
            self.n_threads = <int>min(<double>thread_count(), hand_offs, sqrt(hand_offs / CROWDING))

    cdef int run(self, Task task, Py_ssize_t n_chunks) except -1 nogil:
        """Call `task` once for each chunk, in any order and on any worker."""
        cdef Py_ssize_t chunk
        cdef int n_workers = <int>min(<Py_ssize_t>self.n_threads, n_chunks)
        if n_workers > 1 and not atomic_swap(&pool.owned, 1):
            scheduler(self, task, n_chunks, n_workers)
            atomic_set(&pool.owned, 0)
        else:
            for chunk in range(n_chunks):
                if chunk and self.cancelled(0):
                    break
                task(self, chunk, 0)
        return self.check() if self.stopped else 0

    cdef int run_jobs(self, OuterTask task, Py_ssize_t n_chunks) except -1:
        """`run` for tasks that run jobs of their own. With one thread here, those may use the pool themselves."""
        self.outer_task = task
        self.n_threads = <int>max(1, min(<Py_ssize_t>self.n_threads, n_chunks))
        self.track(n_chunks * STEPS_PER_TASK)
        with nogil:
            self.run(<Task>run_outer_task, n_chunks)
        return 0

    cdef bint cancelled(self, int worker) noexcept nogil:
        """Whether to give up. A task that can run for over 20 ms asks; worker 0 looks for Ctrl-C."""
        if worker == 0 and not atomic_get(&self.stopped):
            if current_nest == NULL:
                poll(self)
            elif consult_outer_jobs(self, <Nest*>current_nest) and not atomic_get(&self.stopped):
                atomic_set(&self.stopped, OUTER_STOPPED)
        return atomic_get(&self.stopped)

    cdef int check(self) except -1 nogil:
        """Raise what stopped the job, if anything. Long serial loops call this; its own tasks must use `cancelled`."""
        if self.cancelled(0):
            with gil:
                if self.stopped != RAISED:
                    self.error = MemoryError() if self.stopped == OUT_OF_MEMORY else Cancelled()
                try:
                    raise self.error
                finally:
                    self.error = None
                    self.stopped = 0
        return 0

    cdef void out_of_memory(self) noexcept nogil:
        """Stop the job from inside a task; `run` raises MemoryError."""
        if not atomic_get(&self.stopped):
            atomic_set(&self.stopped, OUT_OF_MEMORY)

    cdef int track(self, int64_t total) except -1 nogil:
        """Drive the progress bar, if one is shown: `advance` will count up to `total`."""
        self.done = 0
        if current_nest:
            self.total = total if (<Job>(<Nest*>current_nest).job).total else 0
        else:
            with gil:
                self.reporter = progress_reporter.get(None)
                self.total = 0 if self.reporter is None else total
        return 0

    cdef void advance(self, int64_t steps) noexcept nogil:
        if self.total:
            atomic_add(&self.done, steps)


cdef class Calls(Job):
    cdef object function, context
    cdef list items, results

    cdef int call(self, Py_ssize_t chunk, int worker) except -1 nogil:
        with gil:
            self.results[chunk] = self.context.copy().run(self.function, self.items[chunk])
        return 0


def side_by_side_pays(Py_ssize_t n_jobs, int n_threads, double serial_share):
    """Whether a thread for each job, with some idle at the end, beats all threads on each in turn (Amdahl's law)."""
    return ceil_div(n_jobs, n_threads) < n_jobs * (serial_share + (1 - serial_share) / n_threads)


def side_by_side(function, items, double nanoseconds):
    """[function(item) for item in items], on the pool, given roughly the time of them all on one core.

    It pays where the function spends its time in kernels, which release the GIL.
    """
    cdef Calls job = Calls()
    job.function = function
    job.context = copy_context()
    job.items = list(items)
    job.results = [None] * len(job.items)
    job.plan(nanoseconds)
    job.run_jobs(<OuterTask>Calls.call, len(job.items))
    return job.results
