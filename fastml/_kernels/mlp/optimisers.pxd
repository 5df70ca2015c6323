# The rules that turn a batch's gradient into a change of the weights. The compiler vectorises these loops.

from libc.math cimport sqrt, sqrtf

from fastml._kernels.base.dtypes cimport Real


cdef struct Optimiser:
    bint adam  # or else SGD with momentum
    double rate  # for Adam, with the bias corrections folded in
    double first_decay  # Adam's beta_1, or the momentum
    double second_decay  # Adam's beta_2
    double epsilon
    bint nesterov
    double inverse_batch_weight


cdef inline Real flushed(Real value) noexcept nogil:
    """What decays without end would turn subnormal, which some CPUs take a hundred times longer over."""
    cdef Real tiny = 1e-30 if Real is float else 1e-290
    return 0 if -tiny < value < tiny else value


cdef inline Real square_root(Real value) noexcept nogil:
    """A conditional expression would widen a float, and the loops below would not be vectorised."""
    if Real is float:
        return sqrtf(value)
    else:
        return sqrt(value)


cdef inline void adam_step(
    Optimiser rule, Real alpha, Real* weights, const Real* sums, Real* first, Real* second, Py_ssize_t n
) noexcept nogil:
    """Kingma and Ba, 2015, "Adam: A Method for Stochastic Optimization".

    `sums` is the gradient summed over the batch, and `alpha` the L2 penalty. `first` and `second` are the moments.
    """
    cdef Real rate = rule.rate, epsilon = rule.epsilon, scale = rule.inverse_batch_weight
    cdef Real beta_1 = rule.first_decay, complement_1 = 1 - rule.first_decay
    cdef Real beta_2 = rule.second_decay, complement_2 = 1 - rule.second_decay
    cdef Real gradient, m, v
    cdef Py_ssize_t j
    for j in range(n):
        gradient = (sums[j] + alpha * weights[j]) * scale
        m = flushed(beta_1 * first[j] + complement_1 * gradient)
        v = flushed(beta_2 * second[j] + complement_2 * gradient * gradient)
        first[j] = m
        second[j] = v
        weights[j] = flushed(weights[j] - rate * m / (square_root(v) + epsilon))


cdef inline void momentum_step(
    Optimiser rule, Real alpha, Real* weights, const Real* sums, Real* velocities, Py_ssize_t n
) noexcept nogil:
    """The weights move by the new velocity or, in Nesterov's form, by the one that would follow it."""
    cdef Real rate = rule.rate, momentum = rule.first_decay, scale = rule.inverse_batch_weight
    cdef Real gradient, velocity
    cdef Py_ssize_t j
    for j in range(n):
        gradient = (sums[j] + alpha * weights[j]) * scale
        velocity = flushed(momentum * velocities[j] - rate * gradient)
        velocities[j] = velocity
        weights[j] = flushed(weights[j] + (momentum * velocity - rate * gradient if rule.nesterov else velocity))


cdef inline void take_step(
    Optimiser rule, Real alpha, Real* weights, const Real* sums, Real* first, Real* second, Py_ssize_t n
) noexcept nogil:
    if rule.adam:
        adam_step(rule, alpha, weights, sums, first, second, n)
    else:
        momentum_step(rule, alpha, weights, sums, first, n)
