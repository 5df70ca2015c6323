"""The parameters of the metrics that divide by a spread: standardised Euclidean and Mahalanobis."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from fastml._core.data.resolution import is_constant, precision_of, rounding
from fastml._core.data.scaling import SAFE, difference
from fastml._core.data.validation import Array, as_matrix, require_finite
from fastml._kernels.arrays.extent import extent

_MIDDLE_SAMPLE = 64  # rows


class CentredSamples(NamedTuple):
    deviations: Array  # the samples less their mean, in units that are safe to square
    units: Array
    spreads: Array  # standard deviations: 0 for a feature that varies only by rounding
    roundings: Array  # how far storing may have moved each feature's values


def centre_samples(samples: tuple[Array, ...], metric: str) -> CentredSamples:
    """The rows of all the matrices, about their common mean."""
    X = np.concatenate(samples) if len(samples) > 1 else samples[0]
    if len(X) < 2:
        raise ValueError(f"{metric} needs at least 2 samples to estimate its parameter; got {len(X)} sample.")
    deviations = difference(X, X[:1])
    offset = np.einsum("ij->j", deviations) / len(X)
    deviations -= offset
    least, greatest = extent(deviations)
    units = np.ones(X.shape[1])
    if not (least > 1 / SAFE and greatest < SAFE):
        units = np.abs(deviations).max(axis=0)
        deviations /= np.where(units > 0, units, 1)
    spreads = units * np.sqrt(np.einsum("ij,ij->j", deviations, deviations) / (len(X) - 1))
    mean = X[0] + offset
    precision = precision_of(X.dtype)
    spreads[is_constant(spreads, mean, precision)] = 0
    return CentredSamples(deviations, units, spreads, rounding(np.hypot(mean, spreads), precision))


def precision_root(samples: tuple[Array, ...], VI: Any, V: Any) -> Array:
    """A d x d matrix R with R'R = VI, or else the inverse of V, or else that of the samples' covariance."""
    d = samples[-1].shape[1]
    if VI is not None:
        matrix = _as_square(VI, "VI", d)
        require_finite(matrix, "VI")
        with suppress(np.linalg.LinAlgError):  # ten times as fast, but only for a definite matrix
            return np.linalg.cholesky(matrix / 2 + matrix.T / 2).T
        values, vectors, sizes = _eigen_of_scaled(matrix, "VI")
        if values[0] < -1e-8 * values[-1]:
            raise ValueError("VI must be positive semidefinite.")
        return vectors.T * np.sqrt(values.clip(0))[:, None] * sizes
    if V is not None:
        return _inverse_root(_as_square(V, "V", d), "V", np.zeros(d))
    deviations, units, spreads, roundings = centre_samples(samples, "mahalanobis")
    if len(deviations) <= d:
        raise ValueError(f"mahalanobis needs VI, or more than {d} samples to estimate it; got {len(deviations)}.")
    covariance = deviations.T @ deviations / (len(deviations) - 1)
    noise_shares = np.divide(roundings, spreads, out=np.ones(d), where=spreads > 0) ** 2
    return _inverse_root(covariance, "The covariance of the samples", noise_shares) / units


def rough_middle(X: Array) -> Array:
    """A finite point amid the rows: the median of a few of them, feature by feature."""
    if not len(X):
        return np.zeros(X.shape[1])
    spaced = np.sort(X[:: len(X) // _MIDDLE_SAMPLE + 1], axis=0)
    return np.nan_to_num(spaced[len(spaced) // 2], posinf=0, neginf=0)


def _as_square(given: Any, name: str, d: int) -> Array:
    matrix = as_matrix(np.atleast_2d(given), name).astype(np.float64)
    if matrix.shape != (d, d):
        raise ValueError(f"{name} must have shape {(d, d)}; got {matrix.shape}.")
    return matrix


def _eigen_of_scaled(matrix: Array, name: str) -> tuple[Array, Array, Array]:
    """The rising eigenvalues and the eigenvectors of the matrix scaled to a unit diagonal, and the scales."""
    require_finite(matrix, name)
    diagonal = np.diag(matrix)
    sizes = np.where(diagonal == 0, 1, np.sqrt(np.abs(diagonal)))
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2 / sizes / sizes[:, None])
    return values, vectors, sizes


def _inverse_root(covariance: Array, name: str, noise_shares: Array) -> Array:
    """`noise_shares` is how much of each feature's variance could be the rounding of its values."""
    values, vectors, sizes = _eigen_of_scaled(covariance, name)
    # An eigenvalue counts only above the solver's error and the noise along its own vector.
    floors = len(values) * 1e-15 * values[-1] + noise_shares @ vectors**2 / 4
    if noise_shares.max() == 1 or (values <= floors).any():
        raise ValueError(f"{name} is singular. Drop the redundant features, or pass VI.")
    return vectors.T / np.sqrt(values)[:, None] / sizes
