"""The exact minimum of a penalised quadratic over the coordinates that are not zero.

While no sign changes, the L1 term is linear, and the minimum is one Newton step away. The step is cut short where a
coordinate reaches zero (Osborne, Presnell and Turlach, 2000, "A new approach to variable selection in least squares
problems"). The Cholesky factor is updated as coordinates come and go, so along a path each costs O(count^2).
"""

import numpy as np

from libc.math cimport INFINITY, NAN, copysign, fabs, isnan, sqrt
from libc.stdint cimport uint8_t
from libc.string cimport memcpy, memmove

from fastml._kernels.base.pool cimport Job
from fastml._kernels.linear.quadratic cimport Quadratic
from fastml._kernels.linear.runs cimport add_column, column_dot
from fastml._kernels.linear.updated_factor cimport Triangle, append_column, delete_column, solve_lower, solve_upper

cdef Py_ssize_t FIRST_ROOM = 40
cdef double CANCELLED_PIVOT = 1e-7  # of the diagonal entry: a smaller pivot has too few digits left, and is measured
cdef double SAFE_RESOLUTION = 1e-12  # a factor with no smaller pivots is accurate
cdef double COARSENING = 1e4
cdef double RISE = 1e-6  # of the objective: a smaller one may be rounding
cdef double TIE = 1e-9  # of the sum of its terms' sizes: a smaller change in the L1 term is rounding
cdef double SLOPE_ROUNDING = 1e-14  # of the length of a column times that of the fit's terms


cdef class ActiveSet(Job):
    """R is upper triangular, and R'R = H + diag(l2) on the members, of which there can be up to `limit`."""

    def __init__(self, Quadratic quadratic not None, Py_ssize_t limit):
        self.quadratic = quadratic
        self.limit = min(limit, quadratic.size)
        self.members = self.new_indices(self.limit + 1)
        self.is_member = <uint8_t*>self.allocate_zeros(quadratic.size, 1)
        self.R = np.empty((FIRST_ROOM, FIRST_ROOM))
        self.resolution = quadratic.resolution
        self.saved = self.new_doubles(quadratic.size)
        self.direction = self.new_doubles(self.limit + 1)
        self.pull = self.new_doubles(self.limit + 1)
        self.point = self.new_doubles(self.limit + 1)
        self.signs = self.new_doubles(self.limit + 1)

    cdef void forget(self) noexcept nogil:
        """Empty the factor, as a change in l2 requires."""
        while self.count:
            self.remove(self.count - 1)

    cdef double cost(self, const Py_ssize_t* index, Py_ssize_t count) noexcept nogil:
        """The multiply-adds to bring the listed coordinates that are not zero into the factor."""
        cdef Py_ssize_t i, n_active = 0, n_new = 0
        for i in range(count):
            if self.quadratic.w[index[i]]:
                n_active += 1
                n_new += not self.is_member[index[i]]
        if n_active > self.limit:
            return INFINITY
        cdef double typical = n_active - n_new / 2.0
        return n_new * typical * (self.quadratic.slope_cost + typical / 2)

    cdef double minimise(self, const Py_ssize_t* index, Py_ssize_t count) except? -1 nogil:
        """Move to the minimum, and return the objective's fall. The list holds every coordinate that is not zero.

        Many tiny pivots can spoil the factor. If the objective rises, go back, and take more columns for dependent.
        """
        cdef Py_ssize_t i
        cdef double gain, before
        while self.resolution < SAFE_RESOLUTION:
            for i in range(count):
                self.saved[index[i]] = self.quadratic.w[index[i]]
            before = self.objective(index, count)
            gain = self.attempt(index, count)
            if self.objective(index, count) <= before + RISE * fabs(before):
                return gain
            for i in range(count):
                self.quadratic.move(index[i], self.saved[index[i]])
            self.quadratic.refresh()
            self.forget()
            self.resolution *= COARSENING
        return self.attempt(index, count)

    cdef double objective(self, const Py_ssize_t* index, Py_ssize_t count) noexcept nogil:
        """The quadratic plus the penalties of the listed coordinates."""
        cdef Py_ssize_t i
        cdef double size, total = self.quadratic.value()
        for i in range(count):
            size = fabs(self.quadratic.w[index[i]])
            total += size * (self.l1[index[i]] + self.l2[index[i]] * size / 2)
        return total

    cdef double attempt(self, const Py_ssize_t* index, Py_ssize_t count) except? -1 nogil:
        cdef Py_ssize_t i
        cdef double gain = 0
        self.remove_zeros()
        for i in range(count):
            while self.quadratic.w[index[i]] and not self.is_member[index[i]]:
                gain += self.admit(index[i])
                self.check()
        return gain + self.descend()

    cdef double admit(self, Py_ssize_t j) except? -1 nogil:
        """Add j to the factor; or, if its column depends on the members', zero it or one of them. Returns the fall."""
        cdef Py_ssize_t count = self.count
        cdef double gain, diagonal = self.quadratic.diagonal[j]
        self.members[count] = j
        self.quadratic.products(j, self.members, count, self.pull)
        solve_lower(self.factor(), self.pull)
        cdef double pivot = diagonal + self.l2[j] - column_dot(self.pull, self.pull, count)
        if pivot < CANCELLED_PIVOT * diagonal:
            memcpy(self.direction, self.pull, count * sizeof(double))
            solve_upper(self.factor(), self.direction)
            self.direction[count] = -1
            pivot = self.measure_pivot()
            if pivot:
                self.refine()
                pivot = self.measure_pivot()
            if not pivot:
                self.met_dependence = True
            gain = self.slide(pivot)
            if not isnan(gain):
                return gain
        self.append(pivot)
        return 0

    cdef double measure_pivot(self) noexcept nogil:
        """The curvature along `direction`, which trades the newcomer for the members that best stand in for it.

        It is 0 if the quadratic cannot resolve it.
        """
        cdef Py_ssize_t i
        cdef const double* v = self.direction
        cdef double size = 0, pivot = self.quadratic.curvature(self.members, v, self.count + 1)
        for i in range(self.count + 1):
            pivot += self.l2[self.members[i]] * v[i] * v[i]
            size += self.quadratic.diagonal[self.members[i]] * v[i] * v[i]
        return pivot if pivot > self.resolution * size else 0

    cdef void refine(self) noexcept nogil:
        """Project the members out of the newcomer a second time, which mends `direction` and its column of R.

        See Bjorck, 1987, "Stability analysis of the method of seminormal equations for linear least squares problems".
        """
        cdef Py_ssize_t i
        cdef double* error = self.point
        self.quadratic.times(self.members, self.direction, self.count + 1, error)
        if isnan(error[0]):
            return
        for i in range(self.count):
            error[i] += self.l2[self.members[i]] * self.direction[i]
        solve_lower(self.factor(), error)
        add_column(-1, error, self.pull, self.count)
        solve_upper(self.factor(), error)
        add_column(-1, error, self.direction, self.count)

    cdef double slide(self, double curvature) noexcept nogil:
        """Follow the objective down along `direction` until a coordinate is zero, and return the fall.

        With curvature, the lowest point may have no zero: then stay, and return NaN. With none, if the line is level
        or nothing reaches zero that way, the newcomer is the one to shrink.
        """
        cdef const double* w = self.quadratic.w
        cdef const double* v = self.direction
        cdef Py_ssize_t i, j, first
        cdef double root, rate = 0, l1_size = 0, v_size = 0, w_size = 0
        for i in range(self.count + 1):
            j = self.members[i]
            root = sqrt(self.quadratic.diagonal[j])
            rate += (self.quadratic.slope(j) - self.l2[j] * w[j] - copysign(self.l1[j], w[j])) * v[i]
            l1_size += self.l1[j] * fabs(v[i])
            v_size += root * fabs(v[i])
            w_size += root * fabs(w[j])
        if fabs(rate) <= TIE * l1_size + SLOPE_ROUNDING * v_size * w_size:
            rate = 0
        cdef double way = copysign(1, rate)
        if not rate or not l1_size or self.first_to_vanish(way) < 0:
            if curvature:
                return NAN
            way = copysign(1, w[self.members[self.count]])
        first = self.first_to_vanish(way)
        if first < 0:  # the direction is not finite
            self.quadratic.move(self.members[self.count], 0)
            return 0
        cdef double length = fabs(w[self.members[first]] / v[first])
        cdef double remaining = fabs(rate) - curvature * length  # the rate of fall on arrival
        cdef double kink = INFINITY if self.positive else 2 * self.l1[self.members[first]] * fabs(v[first])
        if curvature and not 0 < remaining <= kink:
            return NAN
        for i in range(self.count + 1):
            j = self.members[i]
            self.quadratic.move(j, 0 if i == first else w[j] + way * length * v[i])
            if self.positive and w[j] < 0:  # by rounding
                self.quadratic.move(j, 0)
        self.remove_zeros()
        return length * (way * rate - curvature * length / 2)

    cdef Py_ssize_t first_to_vanish(self, double way) noexcept nogil:
        """The place of the member, or the newcomer, that first reaches zero along way x `direction`; or -1."""
        cdef Py_ssize_t i, first = -1
        cdef double w, least = INFINITY
        for i in range(self.count + 1):
            w = self.quadratic.w[self.members[i]]
            if way * self.direction[i] * copysign(1, w) < 0 and fabs(w / self.direction[i]) < least:
                least = fabs(w / self.direction[i])
                first = i
        return first

    cdef double descend(self) except -1 nogil:
        """Newton steps on the members, until one is taken whole. `pull` is minus the gradient at `point`."""
        cdef Py_ssize_t i, j, first, flips_left = self.count
        cdef double length, decrement, gain = 0
        cdef double* step = self.direction
        for i in range(self.count):
            j = self.members[i]
            self.point[i] = self.quadratic.w[j]
            self.signs[i] = copysign(1, self.point[i])
            self.pull[i] = self.quadratic.slope(j) - self.l2[j] * self.point[i] - self.l1[j] * self.signs[i]
        while self.count:
            self.check()
            memcpy(step, self.pull, self.count * sizeof(double))
            solve_lower(self.factor(), step)
            decrement = column_dot(step, step, self.count)
            solve_upper(self.factor(), step)
            length = 1
            first = -1
            for i in range(self.count):
                if self.signs[i] * (self.point[i] + length * step[i]) < 0:
                    if self.positive or self.l1[self.members[i]]:
                        length = fabs(self.point[i] / step[i])
                        first = i
            gain += decrement * length * (1 - length / 2)
            for i in range(self.count):
                self.point[i] += length * step[i]
                self.pull[i] *= 1 - length
                if self.signs[i] * self.point[i] < 0 and (self.positive or self.l1[self.members[i]]):  # by rounding
                    self.point[i] = 0
            if first < 0:
                break
            j = self.members[first]
            self.point[first] = 0
            if (
                length and flips_left and not self.positive
                and (1 - length) * decrement > 2 * self.l1[j] * fabs(step[first])
            ):  # the objective still falls on the other side of zero
                self.pull[first] += 2 * self.l1[j] * self.signs[first]
                self.signs[first] = -self.signs[first]
                flips_left -= 1
                continue
            self.quadratic.move(j, 0)
            self.remove(first)
            for i in range(first, self.count):
                self.point[i] = self.point[i + 1]
                self.signs[i] = self.signs[i + 1]
                self.pull[i] = self.pull[i + 1]
        for i in range(self.count):
            self.quadratic.move(self.members[i], self.point[i])
        return gain

    cdef int append(self, double pivot) except -1 nogil:
        """Take in members[count], whose column of R is `pull` above the root of the pivot."""
        cdef Py_ssize_t room, count = self.count
        if count == self.R.shape[0]:
            with gil:
                room = min(2 * count, self.limit) | 8  # not a power of two, which would crowd the cache's sets
                larger = np.empty((room, room))
                larger[:count, :count] = self.R
                self.R = larger
        append_column(self.factor(), self.pull, pivot)
        self.is_member[self.members[count]] = True
        self.count += 1
        return 0

    cdef void remove(self, Py_ssize_t place) noexcept nogil:
        delete_column(self.factor(), place)
        self.is_member[self.members[place]] = False
        self.count -= 1
        memmove(self.members + place, self.members + place + 1, (self.count - place) * sizeof(Py_ssize_t))

    cdef void remove_zeros(self) noexcept nogil:
        cdef Py_ssize_t place
        for place in range(self.count - 1, -1, -1):
            if not self.quadratic.w[self.members[place]]:
                self.remove(place)

    cdef Triangle factor(self) noexcept nogil:
        return Triangle(&self.R[0, 0], self.R.shape[1], self.count)
