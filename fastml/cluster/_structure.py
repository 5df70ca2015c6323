"""Whether k-means finds more in the data than it would in one shapeless cloud.

The test is that of the gap statistic (Tibshirani, Walther and Hastie, 2001) and of SigClust (Liu et al., 2008): the
data's inertia is compared with that of simulated clouds. The first draws them uniform, which hides skewed or
overlapping clusters, and the second draws them normal, beside which a uniform box looks clustered. Here they have
the data's covariance, and along each axis lie between those two shapes, as the data's kurtosis does.
"""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from fastml._core.data.sparse import Csr, Matrix, dense
from fastml._core.data.validation import Array
from fastml.cluster._kmeans import KMeans
from fastml.decomposition import PCA

_LEAST_ROWS = 1000  # of the sample that is tested
_ROWS_PER_CLUSTER = 30
_MOST_FEATURES = 50
_N_CLOUDS = 10
_MARGIN = 3.0  # standard deviations. By Student's t, a cloud beats the others by this much less than once in 100.
_FLAT = 1e-7  # a direction with less than this share of the greatest spread is taken to have none
_NEARLY_NORMAL = 2.99  # a kurtosis


def shows_structure(points: Matrix, labels: Array, ks: Iterable[int], by_direction: bool) -> bool:
    """Whether any of `ks`, which are tried in order, leaves clearly less inertia in the points than in the clouds.

    The sample has a row of each of the `labels`, so that it cannot miss a rare cluster.
    """
    counts = list(ks)
    random = np.random.default_rng(0)
    size = max(_LEAST_ROWS, _ROWS_PER_CLUSTER * max(counts))
    chosen = np.union1d(random.permutation(len(points))[:size], np.unique(labels, return_index=True)[1])
    sample = _coordinates(points[chosen], by_direction)
    n_distinct = len(np.unique(sample, axis=0))
    if n_distinct <= max(counts):  # some k leaves no inertia at all
        return n_distinct > 1
    clouds = _clouds_like(sample, random)
    for k in counts:
        own, *others = (_log_inertia(rows, k) for rows in (sample, *clouds))
        if np.mean(others) - own > _MARGIN * np.std(others, ddof=1) * math.sqrt(1 + 1 / _N_CLOUDS):
            return True
    return False


def _coordinates(points: Matrix, by_direction: bool) -> Array:
    """The points as k-means sees them: centred, in few dense columns that all vary, and at most 1 in size."""
    if by_direction:
        points = _unit_rows(points)
    if isinstance(points, Csr):  # the components would be as wide as the matrix, though a sample uses few columns
        used, columns = np.unique(points.indices, return_inverse=True)
        points = replace(points, indices=columns.astype(np.int32), shape=(len(points), len(used)))
    if points.shape[1] > (most := min(_MOST_FEATURES, len(points) - 1)):
        points = np.asarray(PCA(most).fit_transform(points))
    rows = dense(points).astype(np.float64)
    rows -= rows[0]
    rows = rows[:, rows.any(axis=0)] / (np.abs(rows).max() or 1)
    return rows - rows.mean(axis=0)


def _unit_rows(points: Matrix) -> Matrix:
    if isinstance(points, Csr):
        rows = np.arange(len(points)).repeat(np.diff(points.indptr))
        lengths = np.zeros(len(points))
        np.hypot.at(lengths, rows, points.data)
        return replace(points, data=points.data / lengths[rows])
    lengths = np.hypot.reduce(points, axis=1, dtype=np.float64, initial=0, keepdims=True)
    return points / np.where(lengths > 0, lengths, 1)


def _whitened(rows: Array) -> Array:
    """The uncorrelated columns of length 1 that are nearest to those of the centred rows."""
    left, spreads, right = np.linalg.svd(rows, full_matrices=False)
    kept = spreads > _FLAT * spreads[0]
    return left[:, kept] @ right[kept]


def _clouds_like(sample: Array, random: np.random.Generator) -> list[Array]:
    white = _whitened(sample / np.abs(sample).max(axis=0))
    mixing = white.T @ sample
    kurtosis = len(white) * (white**4).sum(axis=0) / (white**2).sum(axis=0) ** 2
    shape = 3 / (3 - kurtosis.clip(1.8, _NEARLY_NORMAL)) - 1.5  # Beta(a, a) has a kurtosis of 3 - 6 / (2 a + 3)
    draws = (random.beta(shape, shape, sample.shape) for _ in range(_N_CLOUDS))
    return [_whitened((draw - draw.mean(axis=0)) / draw.std(axis=0)) @ mixing for draw in draws]


def _log_inertia(rows: Array, k: int) -> float:
    inertia = KMeans(k, refine=True, random_state=0).fit(rows).inertia_
    return math.log(inertia) if inertia else -math.inf
