"""Short stand-ins for wide rows of 8-bit codes: their coordinates along roughly the principal axes.

A projection shortens every distance, so a pair whose sketches are too far apart cannot be neighbours. If the axes hold
most of the variance, as with images, few other pairs are left. The axes decide only the speed: the bound on how much
they can stretch a length is computed from the very numbers that are used.
"""

from typing import NamedTuple

import numpy as np

from fastml._core.data.validation import Array
from fastml._core.geometry.metric import PRODUCT, SQUARED_EUCLIDEAN
from fastml._kernels.arrays.reorder import row_major
from fastml._kernels.arrays.rows import Rows
from fastml._kernels.distance.pairwise import Layout, store_distances
from fastml._kernels.distance.quantised_tile import Grid, QuantisedRows, QuantisedTile
from fastml._kernels.distance.tile import PointTile
from fastml._kernels.neighbors.sketch import sketch

_SAMPLE_PER_AXIS = 12  # rows
_LEAST_SHARE = 0.7  # of the variance: axes that hold less rule out too few pairs
_SPREADS = 4.5  # standard deviations from the middle of the 8-bit range to either end


class Axes(NamedTuple):
    pivots: QuantisedRows  # an origin, and then the tip of each axis
    scale: float  # with the offsets, from differences of squared distances to levels
    offsets: Array
    gain: float  # no length between codes is stretched by more

    def sketches(self, codes: QuantisedRows) -> QuantisedRows:
        tile = QuantisedTile(SQUARED_EUCLIDEAN.formula, codes, self.pivots)
        return _as_codes(sketch(tile, self.scale, self.offsets))


def _as_codes(levels: Array) -> QuantisedRows:
    """Unsigned bytes as codes, with no shift."""
    ends = np.repeat([[0.0], [255.0]], levels.shape[1], axis=1)
    return QuantisedRows(Rows(levels), Grid(Rows(ends)), True)


def _products(A: Array, B: Array) -> Array:
    """A B' on our own threads, as BLAS's would go on spinning beside the search."""
    out = np.empty((len(A), len(B)), A.dtype)
    store_distances(PointTile(PRODUCT, Rows(A), Rows(B), A.dtype == np.float32), out, Layout.MATRIX)
    return out


def _orthonormal(vectors: Array) -> Array:
    """The nearest orthonormal rows. Unlike the principal axes themselves, they share the variance about evenly."""
    values, turn = np.linalg.eigh(_products(vectors, vectors))
    shrunk = turn / np.sqrt(values.clip(1e-6 * values[-1]))
    return _products(_products(shrunk, turn), row_major(vectors.T))


def find_axes(codes: QuantisedRows, length: int) -> Axes | None:
    """Axes for sketches of this length, unless too little of the variance lies along so few."""
    random = np.random.default_rng(0)
    sample = codes.array[random.integers(codes.n, size=_SAMPLE_PER_AXIS * length), : codes.d].astype(np.float32)
    middle = sample.mean(axis=0).round()
    sample -= middle
    held_out, sample = sample[:length], sample[length:]
    if not sample[: length - 1].any():
        return None
    # One step of subspace iteration, from some of the rows (Halko, Martinsson and Tropp, 2011, "Finding structure with
    # randomness", 4.5).
    axes = _orthonormal(sample[: length - 1])
    axes = _orthonormal(_products(_products(axes, sample), row_major(sample.T)))
    if np.square(_products(held_out, axes)).sum() <= _LEAST_SHARE * np.square(held_out).sum():
        return None
    whole = np.zeros((length, codes.d))
    whole[1:] = np.round(axes * (127 / np.abs(axes).max()))
    # With the origin at 128, |x - tip|^2 - |x - origin|^2 = |axis|^2 - 2 (x - 128).axis
    spread = 2 * np.sqrt(np.square(_products(held_out.astype(np.float64), whole)).mean())
    scale = float(128 / (_SPREADS * spread))
    offsets = 128 - scale * (whole * (whole - 2 * (middle - 128))).sum(axis=1)
    gain = 2 * scale * np.sqrt(np.linalg.eigvalsh(_products(whole, whole))[-1])
    return Axes(_as_codes((whole + 128).astype(np.uint8)), scale, offsets, float(gain))
