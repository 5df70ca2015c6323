"""Where the points of a t-SNE map start."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastml._core.data.sparse import Csr, Matrix
from fastml._core.data.validation import Array, as_matrix, require_choice, require_finite
from fastml.decomposition import PCA

_SPREAD = 1e-4  # the standard deviation of the first coordinate
_FLAT = 1e-6  # a principal component with less than this share of the first one's spread may be only rounding
_JITTER = 1e-2  # the share that such a component gets instead


def starting_map(init: Any, points: Matrix, n_components: int, random: np.random.RandomState) -> Array:
    shape = (len(points), n_components)
    if isinstance(init, str):
        require_choice(init, "init", ("pca", "random"))
        unit_map = _principal_map(points, n_components) if init == "pca" else random.standard_normal(shape)
        return _SPREAD * unit_map
    start = as_matrix(init, "init")
    require_finite(start, "init")
    if start.shape != shape:
        raise ValueError(f"init must have a row for each sample and n_components columns, {shape}; got {start.shape}.")
    return start


def _principal_map(points: Matrix, n_components: int) -> Array:
    """The principal components, in units of the first one's standard deviation (Kobak and Berens, 2019)."""
    if points.dtype == np.float32:  # the descent magnifies any rounding, so the same values must give the same start
        points = replace(points, data=points.data.astype(float)) if isinstance(points, Csr) else points.astype(float)
    count = min(n_components, *points.shape)
    scores = np.zeros((len(points), n_components))
    scores[:, :count] = PCA(count).fit_transform(points)
    if (scores == scores[0]).all():
        return np.zeros_like(scores)
    scores /= np.abs(scores).max()  # so that squares stay in range
    scores -= scores.mean(axis=0)
    scores /= scores[:, 0].std()
    flat = scores.std(axis=0) < _FLAT  # no force would ever move the points apart along such an axis
    scores[:, flat] = _JITTER * np.random.default_rng(0).standard_normal((len(scores), flat.sum()))
    return scores
