"""A risk plus a quadratic penalty, over the coefficients that are free to move."""

from typing import NamedTuple

import numpy as np

from fastml._core.data.validation import Array
from fastml._core.optimise.risk import Risk
from fastml._kernels.linalg.thin import dot


class Penalty(NamedTuple):
    """Half of `l2` times the squared coefficients, plus half of `intercept` times the squared intercepts."""

    l2: float
    intercept: float = 0.0


class Objective:
    """`free` marks the rows of theta that may move. Without an intercept, its row is not free and the origin is 0."""

    def __init__(self, risk: Risk, penalty: Penalty, free: Array) -> None:
        self.risk, self.penalty, self.free = risk, penalty, free
        self._zero = np.append(-risk.origin, 1)  # the row of Z for x = 0, whose score is the intercept
        self._fixed = (~free).nonzero()[0]

    def intercepts(self, theta: Array) -> Array:
        return np.einsum("i,ij->j", self._zero, theta)

    def evaluate(self, theta: Array) -> tuple[float, Array]:
        value, gradient = self.risk.evaluate(theta)
        pull = self._penalty_times(theta)
        if self.penalty.l2:
            value += self.penalty.l2 * dot(theta[:-1], theta[:-1]) / 2
        if self.penalty.intercept:
            value += self.penalty.intercept * float(np.square(self.intercepts(theta)).sum()) / 2
        return value, self.feasible(np.add(gradient, pull, out=gradient))

    def hessian_times(self, vector: Array, float32: bool = False) -> Array:
        product = self.risk.hessian_times(vector, float32)
        product += self._penalty_times(vector)
        return self.feasible(product)

    def feasible(self, direction: Array) -> Array:
        """In place, the part that moves only free rows. Adding one vector to all of a softmax's scores does nothing."""
        direction[self._fixed] = 0
        if (k := direction.shape[1]) > 1:
            direction -= np.einsum("ij->i", direction)[:, None] / k
        return direction

    def penalty_block(self) -> Array:
        """The penalty's Hessian for one score."""
        block = self.penalty.intercept * np.outer(self._zero, self._zero)
        features = np.arange(len(block) - 1)
        block[features, features] += self.penalty.l2
        return block

    def penalty_diagonals(self) -> tuple[Array, Array]:
        """That block's last row and diagonal."""
        diagonal = self.penalty.intercept * self._zero**2
        diagonal[:-1] += self.penalty.l2
        return self.penalty.intercept * self._zero, diagonal

    def _penalty_times(self, vector: Array) -> Array:
        product = self.penalty.l2 * vector
        product[-1] = 0
        if self.penalty.intercept:
            product += np.outer(self._zero, self.penalty.intercept * self.intercepts(vector))
        return product
