"""The dual problems of one fit, one for each pair of classes. Each is a job of its own, inside one job for them all."""

import numpy as np

from libc.stdint cimport int64_t

from fastml._kernels.base.pool cimport Job, OuterTask
from fastml._kernels.distance.tile cimport Tile
from fastml._kernels.svm.solver cimport DecompositionSolver, DualResult

from fastml._kernels.base.pool import side_by_side_pays

cdef double SERIAL_SHARE = 0.1  # of one pair's time: its steps of SMO, and the choice of its working sets


cdef class PairTraining(Job):
    cdef tuple solver_arguments
    cdef list solvers  # by worker; each serves all of that worker's pairs, so its cache is paged in once
    cdef const Py_ssize_t[::1] order, edges
    cdef const Py_ssize_t[:, ::1] pairs
    cdef const double[::1] bounds, targets
    cdef bint regression
    cdef double[:, ::1] coefficients
    cdef double[::1] intercepts, violations
    cdef int64_t[::1] n_steps

    cdef int train_pair(self, Py_ssize_t pair, int worker) except -1 with gil:
        if self.solvers[worker] is None:  # made inside the task, so that it plans for the threads that are left to it
            self.solvers[worker] = DecompositionSolver(*self.solver_arguments)
        cdef DecompositionSolver solver = self.solvers[worker]
        cdef DualResult result
        with nogil:
            self.add_variables(solver, pair)
            solver.solve(&result)
        self.intercepts[pair] = result.intercept
        self.n_steps[pair] = result.n_steps
        self.violations[pair] = result.violation
        return 0

    cdef void add_variables(self, DecompositionSolver solver, Py_ssize_t pair) noexcept nogil:
        cdef Py_ssize_t i, first = self.pairs[pair, 0], second = self.pairs[pair, 1]
        if self.regression:
            for i in range(self.order.shape[0]):
                solver.add(self.order[i], self.targets[i], -self.bounds[i], self.bounds[i], &self.coefficients[0, i])
        else:
            for i in range(self.edges[first], self.edges[first + 1]):
                solver.add(self.order[i], 1, 0, self.bounds[i], &self.coefficients[second - 1, i])
            for i in range(self.edges[second], self.edges[second + 1]):
                solver.add(self.order[i], -1, -self.bounds[i], 0, &self.coefficients[first, i])


def train(Tile tile not None, function, problems, chosen, tolerance, most_steps, shrinking, double cache_bytes):
    """Solve the `chosen` pairs of a `fastml.svm._problems.DualProblems` from its coefficients, in place.

    Return their intercepts, their step counts, and by how much each may violate the conditions of optimality.
    """
    cdef PairTraining job = PairTraining()
    cdef Py_ssize_t n_pairs = len(chosen), n = problems.largest
    job.order = problems.order
    job.edges = problems.edges
    job.pairs = problems.pairs[chosen]
    job.bounds = problems.bounds
    job.targets = problems.targets
    job.regression = problems.targets is not None
    job.coefficients = problems.coefficients
    job.intercepts = intercepts = np.empty(n_pairs)
    job.n_steps = n_steps = np.empty(n_pairs, np.int64)
    job.violations = violations = np.empty(n_pairs)
    job.plan((tile.cost + 1) * n * n * n_pairs)
    job.n_threads = min(job.n_threads, n_pairs) if side_by_side_pays(n_pairs, job.n_threads, SERIAL_SHARE) else 1
    cache_bytes /= job.n_threads
    job.solver_arguments = (tile, function, n, problems.epsilon, tolerance, most_steps, shrinking, cache_bytes)
    job.solvers = [None] * job.n_threads
    job.run_jobs(<OuterTask>PairTraining.train_pair, n_pairs)
    return intercepts, n_steps, violations
