"""Input that is largely copies, reduced to its distinct points. Copies tie, and ties slow every search."""

from typing import NamedTuple

import numpy as np

from fastml._core.data.scaling import SAFE
from fastml._core.data.validation import Array
from fastml._core.runtime.limits import memory_size
from fastml._kernels.distance.pairwise import paired_distances
from fastml._kernels.distance.tile import PointTile
from fastml._kernels.hierarchy.duplicates import distances_among, originals_in_distances, originals_of_rows
from fastml.hierarchy._input import GivenDistances, Points

_MOST_DISTINCT = 0.9  # the share of the points beyond which reducing them does not pay
_LARGE_MASS = 0.01  # unless this share of the points are copies of one, and the points are cheap to reduce
_SAMPLE = 8192  # rows that are looked at first
_LEAST_REPEATS = _SAMPLE // 100  # among those, for all the rows to be worth hashing


class Copies(NamedTuple):
    source: Points | GivenDistances  # the distinct points
    distinct: Array  # their numbers among all the points
    sizes: Array  # how many points each stands for
    originals: Array  # for each of all the points, the first of its copies


def without_copies(source: Points | GivenDistances) -> Copies | None:
    """The distinct points, if many points are at distance 0 from another and as far as it is from all the rest."""
    greatest = source.greatest if isinstance(source, GivenDistances) else source.rows.greatest
    if greatest >= SAFE:  # it may be refused, and the message must name the right row
        return None
    if isinstance(source, GivenDistances):
        originals = originals_in_distances(source.distances.ravel(), source.n)
    else:
        originals = originals_of_rows(source.rows) if _may_repeat(source) else None
    if originals is None:
        return None
    counts = np.bincount(originals)
    distinct = counts.nonzero()[0]
    has_mass = isinstance(source, Points) and counts.max() > 1 + _LARGE_MASS * source.n
    if (len(distinct) > _MOST_DISTINCT * source.n and not has_mass) or (reduced := _take(source, distinct)) is None:
        return None
    return Copies(reduced, distinct, counts[distinct].astype(np.float64), originals)


def _may_repeat(points: Points) -> bool:
    if points.n <= 2 * _SAMPLE:
        return True
    sample = points.rows.take(np.random.default_rng(0).choice(points.n, _SAMPLE, replace=False))
    return int(np.count_nonzero(originals_of_rows(sample) != np.arange(_SAMPLE))) > _LEAST_REPEATS


def _take(source: Points | GivenDistances, distinct: Array) -> Points | GivenDistances | None:
    """The distinct points alone. None if there is no room, or if the metric puts equal rows apart."""
    m = len(distinct)
    if isinstance(source, GivenDistances):
        if m > _SAMPLE and 16 * source.n**2 > memory_size():
            return None
        return GivenDistances(m, distances_among(source.distances.ravel(), source.n, distinct), source.greatest)
    rows = source.rows.take(distinct)
    to_themselves = paired_distances(PointTile(source.metric.formula, rows, rows), np.arange(m))
    return None if to_themselves.any() else Points(source.metric, rows)
