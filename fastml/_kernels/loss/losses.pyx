"""The value, gradient and curvature of each loss, for a run of rows. A row takes one lane, whatever its neighbours.

Nothing overflows unless the answer does, and the tails keep their relative accuracy down to the least normal number.
Weights are left to the caller. A new loss is one `Formula` and one row in `loss_named`.
"""

import numpy as np

from libc.math cimport M_LN2, M_LOG2E

from fastml._kernels.base.simd cimport (
    LANES,
    as_doubles,
    as_integers,
    equal,
    lane,
    less,
    load,
    mask,
    mul_add,
    splat,
    store,
    vabs,
    vec,
    vmax,
    vmin,
    vselect,
)
from fastml._kernels.base.vmath cimport vexp, vlog2, vround


cdef struct LossTerms:
    vec value, gradient, curvature


cdef struct Constants:  # for the losses that have them
    double epsilon  # the error that costs nothing
    double width  # of the parabola that rounds a corner; positive
    double quantile


ctypedef LossTerms (*Formula)(vec score, vec target, Constants constants) noexcept nogil


def loss_named(str name, double epsilon=0, double width=1, double quantile=0.5):
    cdef Constants constants = Constants(epsilon=epsilon, width=width, quantile=quantile)
    if name == "half_squared_error":
        return pointwise(half_squared_error, constants)
    if name == "logistic":
        return pointwise(logistic, constants)
    if name == "poisson":
        return pointwise(poisson, constants)
    if name == "gamma":
        return pointwise(gamma, constants)
    if name == "absolute_error":
        return pointwise(absolute_error, constants)
    if name == "pinball":
        return pointwise(pinball, constants)
    if name == "squared_hinge":
        return pointwise(squared_hinge, constants)
    if name == "squared_epsilon_insensitive":
        return pointwise(squared_epsilon_insensitive, constants)
    if name == "huber_hinge":
        return pointwise(huber_hinge, constants)
    if name == "huber_epsilon_insensitive":
        return pointwise(huber_epsilon_insensitive, constants)
    if name == "softmax":
        return SoftmaxLoss()
    raise ValueError(f"There is no loss named {name!r}.")


cdef LossTerms half_squared_error(vec score, vec target, Constants constants) noexcept nogil:
    cdef vec residual = score - target
    return LossTerms(value=0.5 * residual * residual, gradient=residual, curvature=splat(1))


cdef LossTerms logistic(vec score, vec target, Constants constants) noexcept nogil:
    """log(1 + e^z) - y z for y in [0, 1], written in terms of the less likely class, whose odds are at most 1."""
    cdef mask negative = less(score, splat(0))
    cdef vec odds = accurate_exp(-vabs(score))
    cdef vec likely = splat(1) / (1.0 + odds)
    cdef vec unlikely = odds * likely
    cdef vec unlikely_target = vselect(negative, target, 1.0 - target)
    return LossTerms(
        value=unlikely_target * vabs(score) + vlog1p(odds),
        gradient=vselect(negative, unlikely - unlikely_target, unlikely_target - unlikely),
        curvature=likely * unlikely,
    )


cdef LossTerms poisson(vec score, vec target, Constants constants) noexcept nogil:
    """Half the deviance of a count y >= 0 from the mean e^z: y (e^t - 1 - t), where t = z - log y."""
    cdef vec mean = accurate_exp(score)
    cdef vec t = vmin(splat(2000), score - vlog2(target) * M_LN2)  # past the cap, the mean alone is infinite
    return LossTerms(
        value=vselect(less(vabs(t), splat(0.25)), target * exp_remainder(t), mean - target - target * t),
        gradient=mean - target,
        curvature=mean,
    )


cdef LossTerms gamma(vec score, vec target, Constants constants) noexcept nogil:
    """Half the deviance of an amount y > 0 from the mean e^z: e^t - 1 - t, where t = log y - z."""
    cdef vec t = vlog2(target) * M_LN2 - score
    cdef vec ratio = accurate_exp(t)
    return LossTerms(
        value=vselect(less(vabs(t), splat(0.25)), exp_remainder(t), ratio - 1.0 - t),
        gradient=1.0 - ratio,
        curvature=ratio,
    )


cdef LossTerms absolute_error(vec score, vec target, Constants constants) noexcept nogil:
    """|z - y|. It has no curvature; the 1 in its place makes a Newton step a least-squares fit to the gradients."""
    cdef vec slope = vselect(less(target, score), splat(1), splat(-1))
    return LossTerms(value=vabs(score - target), gradient=slope, curvature=splat(1))


cdef LossTerms pinball(vec score, vec target, Constants constants) noexcept nogil:
    """q (y - z) below y, and (1 - q) (z - y) above it, which is least at the quantile q. Its curvature is 1 as well."""
    cdef vec slope = vselect(less(target, score), splat(1 - constants.quantile), splat(-constants.quantile))
    return LossTerms(value=slope * (score - target), gradient=slope, curvature=splat(1))


cdef LossTerms squared_hinge(vec score, vec target, Constants constants) noexcept nogil:
    """max(0, 1 - y z)^2 for y = -1 or 1."""
    return squared_excess(1.0 - target * score, -target)


cdef LossTerms squared_epsilon_insensitive(vec score, vec target, Constants constants) noexcept nogil:
    """max(0, |z - y| - epsilon)^2."""
    return squared_excess(vabs(score - target) - constants.epsilon, sign_of(score - target))


cdef LossTerms huber_hinge(vec score, vec target, Constants constants) noexcept nogil:
    """max(0, |y| - sign(y) z) with its corner rounded. The target's sign is the class, and its size the margin."""
    cdef vec side = sign_of(target)
    return huber_excess(side * (target - score), -side, constants.width)


cdef LossTerms huber_epsilon_insensitive(vec score, vec target, Constants constants) noexcept nogil:
    """max(0, |z - y| - epsilon) with its corners rounded."""
    return huber_excess(vabs(score - target) - constants.epsilon, sign_of(score - target), constants.width)


cdef inline LossTerms squared_excess(vec excess, vec slope) noexcept nogil:
    """max(0, excess)^2, where the excess has this slope, -1 or 1, in the score. NaN stays NaN."""
    cdef mask inside = less(excess, splat(0))
    cdef vec positive = vselect(inside, splat(0), excess)
    return LossTerms(
        value=positive * positive, gradient=2.0 * slope * positive, curvature=vselect(inside, splat(0), splat(2))
    )


cdef inline LossTerms huber_excess(vec excess, vec slope, double width) noexcept nogil:
    """The greatest u excess - width u^2 / 2 for u in [0, 1]: zero, then a parabola up to `width`, then a line."""
    cdef mask inside = less(excess, splat(0)), beyond = less(splat(width), excess)
    cdef vec u = vselect(inside, splat(0), vselect(beyond, splat(1), excess * (1 / width)))
    return LossTerms(
        value=u * (excess - 0.5 * width * u),
        gradient=slope * u,
        curvature=vselect(inside, splat(0), vselect(beyond, splat(0), splat(1 / width))),
    )


cdef inline vec exp_remainder(vec t) noexcept nogil:
    """e^t - 1 - t by its series, for |t| < 1/4, where the difference cancels."""
    cdef vec series = splat(1)
    cdef int k
    for k in range(13, 2, -1):
        series = mul_add(series, t * (1.0 / k), splat(1))
    return 0.5 * t * t * series


cdef inline vec sign_of(vec x) noexcept nogil:
    return vselect(less(x, splat(0)), splat(-1), splat(1))


cdef inline vec accurate_exp(vec x) noexcept nogil:
    """e^x = 2^n e^(x - n ln 2). `vexp` alone loses |x| units in the last place, as it rounds x / ln 2.

    Here ln 2 is split so that n times its first part is exact (Cody and Waite, 1980, "Software Manual for the
    Elementary Functions"). At n = -1023 the bits of the power are those of 0.
    """
    cdef vec n = vround(vmax(splat(-1023), vmin(splat(1023), x * M_LOG2E)))
    cdef vec remainder = (x - n * 0.6931471803691238) - n * 1.9082149292705877e-10
    return vexp(remainder) * as_doubles(as_integers(n + (2.0 ** 52 + 1023)) << 52)


cdef inline vec vlog1p(vec x) noexcept nogil:
    """log(1 + x) for x >= 0. The second term restores what was lost in rounding 1 + x."""
    cdef vec rounded = 1.0 + x
    return mul_add(vlog2(rounded), splat(M_LN2), (x - (rounded - 1.0)) / rounded)


cdef inline vec load_up_to(const double* source, Py_ssize_t count) noexcept nogil:
    """A vector of at most `count` numbers, and then zeros."""
    cdef double lanes[LANES]
    cdef int i
    if count >= LANES:
        return load(source)
    for i in range(LANES):
        lanes[i] = source[i] if i < count else 0
    return load(lanes)


cdef inline void store_up_to(double* out, Py_ssize_t count, vec values) noexcept nogil:
    cdef int i
    if count >= LANES:
        store(out, values)
    else:
        for i in range(LANES):
            if i < count:
                out[i] = lane(values, i)


cdef class Loss:
    """Made by `loss_named`. Kernels call `evaluate`, from any number of threads."""

    cdef void evaluate(self, LossRun run) noexcept nogil:
        pass

    def __call__(self, scores, targets):
        """(values, gradients, curvatures). The scores are (n_rows,), or (n_classes, n_rows) for a softmax."""
        scores = np.ascontiguousarray(scores, np.float64)
        targets = np.ascontiguousarray(targets, np.float64)
        n_axes = 2 if isinstance(self, SoftmaxLoss) else 1
        if scores.ndim != n_axes or scores.shape[n_axes - 1:] != targets.shape or not scores.size:
            raise ValueError(f"This loss cannot take scores of shape {scores.shape} and targets of {targets.shape}.")
        results = np.empty_like(targets), np.empty_like(scores), np.empty_like(scores)
        cdef const double[::1] flat_scores = scores.ravel(), flat_targets = targets
        cdef double[::1] values = results[0], gradients = results[1].ravel(), curvatures = results[2].ravel()
        cdef Py_ssize_t n_rows = len(targets)
        self.evaluate(
            LossRun(
                n_rows=n_rows, n_scores=scores.size // n_rows, stride=n_rows, scores=&flat_scores[0],
                targets=&flat_targets[0], values=&values[0], gradients=&gradients[0], curvatures=&curvatures[0],
            )
        )
        return results


cdef class PointwiseLoss(Loss):
    """A loss of one score and one target."""

    cdef Formula formula
    cdef Constants constants

    cdef void evaluate(self, LossRun run) noexcept nogil:
        cdef Py_ssize_t i = 0, left
        cdef LossTerms terms
        while i < run.n_rows:
            left = run.n_rows - i
            terms = self.formula(load_up_to(run.scores + i, left), load_up_to(run.targets + i, left), self.constants)
            store_up_to(run.gradients + i, left, terms.gradient)
            if run.values:
                store_up_to(run.values + i, left, terms.value)
            if run.curvatures:
                store_up_to(run.curvatures + i, left, terms.curvature)
            i += LANES


cdef Loss pointwise(Formula formula, Constants constants):
    cdef PointwiseLoss loss = PointwiseLoss()
    loss.formula = formula
    loss.constants = constants
    return loss


cdef class SoftmaxLoss(Loss):
    """Cross-entropy, log sum_k e^(z_k) - z_y. The curvatures are the Hessian's diagonal, p_k (1 - p_k)."""

    cdef void evaluate(self, LossRun run) noexcept nogil:
        cdef Py_ssize_t i = 0
        while i < run.n_rows:
            softmax_lanes(&run, i)
            i += LANES


cdef inline void softmax_lanes(const LossRun* run, Py_ssize_t first) noexcept nogil:
    """One vector of rows. Each class has odds of at most 1 against the likeliest one.

    The others' odds are summed without that 1, so that 1 - p and log p stay accurate as its probability p nears 1.
    """
    cdef Py_ssize_t k, at, left = run.n_rows - first
    cdef vec target = load_up_to(run.targets + first, left)
    cdef vec score, odds, probability, complement
    cdef vec top_score = load_up_to(run.scores + first, left), target_score = top_score, top_class = splat(0)
    for k in range(1, run.n_scores):
        score = load_up_to(run.scores + k * run.stride + first, left)
        target_score = vselect(equal(target, splat(k)), score, target_score)
        top_class = vselect(less(top_score, score), splat(k), top_class)
        top_score = vmax(top_score, score)

    cdef vec other_odds = splat(0)
    for k in range(run.n_scores):
        at = k * run.stride + first
        odds = accurate_exp(load_up_to(run.scores + at, left) - top_score)
        other_odds = other_odds + vselect(equal(top_class, splat(k)), splat(0), odds)
        store_up_to(run.gradients + at, left, odds)  # until the next pass turns them into gradients
    if run.values:
        store_up_to(run.values + first, left, (top_score - target_score) + vlog1p(other_odds))

    cdef vec top_probability = splat(1) / (1.0 + other_odds)
    for k in range(run.n_scores):
        at = k * run.stride + first
        probability = load_up_to(run.gradients + at, left) * top_probability
        complement = vselect(equal(top_class, splat(k)), other_odds * top_probability, 1.0 - probability)
        store_up_to(run.gradients + at, left, vselect(equal(target, splat(k)), -complement, probability))
        if run.curvatures:
            store_up_to(run.curvatures + at, left, probability * complement)
