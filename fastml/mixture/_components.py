"""A mixture's parameters in the four shapes of covariance, and in the one form that the kernel reads.

A factor U is upper triangular, or a diagonal, and U U' is the precision: the inverse of the covariance.
"""

import math
from typing import NamedTuple

import numpy as np

from fastml._core.data.validation import Array
from fastml._core.linalg.factor import by_cholesky
from fastml._kernels.linalg.cholesky import cholesky

SHAPES = ("full", "tied", "diag", "spherical")
WITH_MATRICES = ("full", "tied")

_MOST_WHITENED = 1e3  # standard deviations from a common centre, at which rounding about that centre starts to show


class Components(NamedTuple):
    """As `em_pass.predict` describes them."""

    constants: Array
    means: Array
    factors: Array
    centre: Array | None = None
    whitener: Array | None = None


class Mixture(NamedTuple):
    """In float64, and in the shapes of the fitted attributes."""

    shape: str
    weights: Array
    means: Array
    factors: Array
    covariances: Array | None = None  # a density does not need them

    def components(self) -> Components:
        k, d = self.means.shape
        if self.shape in WITH_MATRICES:
            factors = self.factors.reshape(-1, d, d)
            diagonals = factors.diagonal(axis1=1, axis2=2)
        else:
            diagonals = factors = self.factors if self.shape == "diag" else self.factors[:, None].repeat(d, axis=1)
        with np.errstate(divide="ignore"):  # a weight can be 0
            constants = np.log(self.weights) + np.log(diagonals).sum(axis=1) - d / 2 * math.log(2 * math.pi)
        if self.shape == "tied":  # whitening each row once leaves Euclidean distances
            centre = self.means[self.weights.argmax()]
            whitened = np.einsum("ci,ij->cj", self.means - centre, self.factors)
            if np.abs(whitened).max() < _MOST_WHITENED:
                return Components(constants, whitened, np.ones((k, d)), centre, self.factors)
        return Components(constants, self.means, factors)

    def precisions(self) -> Array:
        return self.factors @ self.factors.swapaxes(-1, -2) if self.shape in WITH_MATRICES else self.factors**2


def covariance_shape(shape: str, k: int, d: int) -> tuple[int, ...]:
    return {"full": (k, d, d), "tied": (d, d), "diag": (k, d), "spherical": (k,)}[shape]


def count_parameters(shape: str, k: int, d: int) -> int:
    """The free ones: the weights sum to 1, and a covariance is symmetric."""
    triangle = d * (d + 1) // 2
    return k - 1 + k * d + {"full": k * triangle, "tied": triangle, "diag": k * d, "spherical": k}[shape]


def factors_of_covariances(shape: str, covariances: Array) -> Array | None:
    """None unless all are positive definite."""
    if shape not in WITH_MATRICES:
        return 1 / np.sqrt(covariances) if (covariances > 0).all() else None
    factors = np.empty(covariances.shape)
    for index in np.ndindex(covariances.shape[:-2]):
        if (factor := by_cholesky(covariances[index], math.inf)) is None:
            return None
        factors[index] = factor.half
    return factors


def factors_of_precisions(shape: str, precisions: Array) -> Array | None:
    """None unless all are positive definite. U U' is Cholesky's factorisation with the features in reverse order."""
    if shape not in WITH_MATRICES:
        return np.sqrt(precisions) if (precisions > 0).all() else None
    factors = np.empty(precisions.shape)
    for index in np.ndindex(precisions.shape[:-2]):
        if (triangles := cholesky(precisions[index][::-1, ::-1])) is None:
            return None
        factors[index] = triangles[0].T[::-1, ::-1]
    return factors


def are_symmetric(matrices: Array) -> bool:
    """Within the rounding of an inverse, for matrices with positive diagonals."""
    roots = np.sqrt(matrices.diagonal(axis1=-2, axis2=-1))
    return bool((np.abs(matrices - matrices.swapaxes(-1, -2)) <= 1e-4 * roots[..., None] * roots[..., None, :]).all())


def covariance_roots(covariances: Array) -> list[Array]:
    """For each matrix C, an A with A'A = C.

    It is the one from the SVD, by which NumPy draws, unless the variances are too unlike for it to be accurate.
    """
    roots = []
    for matrix in covariances.reshape(-1, *covariances.shape[-2:]):
        _, variances, axes = np.linalg.svd(matrix)
        if variances[-1] > 1e-11 * variances[0]:
            roots.append(np.sqrt(variances)[:, None] * axes)
        else:
            scales = np.sqrt(matrix.diagonal())
            divisors = np.where(scales > 0, scales, 1)
            _, variances, axes = np.linalg.svd(matrix / divisors / divisors[:, None])
            roots.append(np.sqrt(variances)[:, None] * axes * scales)
    return roots
