"""Points as k-means works on them, and the steps that it takes on them."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from fastml._core.data.scaling import common_unit
from fastml._core.data.sparse import Csr, Matrix, dense, lent
from fastml._core.data.validation import Array, as_matrix, require_choice, require_finite
from fastml._core.geometry.metric import SQUARED_EUCLIDEAN, bind
from fastml._core.geometry.tiles import point_tile
from fastml._core.linalg.samples import float_type
from fastml._core.runtime.limits import require_memory, require_time
from fastml._kernels.arrays.rows import Rows
from fastml._kernels.base.pool import side_by_side, thread_count
from fastml._kernels.cluster.assignment import Assignment
from fastml._kernels.cluster.box_filter import BoxFilter
from fastml._kernels.cluster.kmeans_plusplus import choose_seeds
from fastml._kernels.cluster.lloyd import run_lloyd
from fastml._kernels.cluster.point_codes import PointCodes
from fastml._kernels.cluster.point_sketches import N_AXES, PointSketches
from fastml._kernels.cluster.sums import ClusterSums
from fastml._kernels.cluster.yinyang import Yinyang
from fastml._kernels.cluster.z_order import z_order
from fastml._kernels.distance.centre_tile import CentreTile
from fastml.cluster._plan import FULL_SCAN, Codes, choose_codes, plan_assignment, starts_side_by_side
from fastml.hierarchy import leaves_list, linkage

SQUARES = SQUARED_EUCLIDEAN.formula
_STARTS_PER_THREAD = 4  # whose solutions are held at once
_FARTHEST_GROUPED = 1e59  # a given start can lie farther out than linkage allows

# The ball within which points have 16-bit codes is drawn round a sample. A wide one loses precision, and a point
# outside a narrow one must be measured exactly.
_SAMPLE_SIZES = (32, 256)
_ROWS_PER_SAMPLED = 128
_BEYOND_FARTHEST = 1.3
_BEYOND_MEDIAN = 128
_AXES_SAMPLE = 512
_AXES_ROUNDS = 2
_LEAST_SHARE_ON_AXES = 0.5
_TRIMMED = 100  # the grid that orders the points leaves out one in so many of the sample, at each end of each feature


class Solution(NamedTuple):
    """In the coordinates of a Dataset."""

    centres: Array
    labels: Array
    inertia: float
    n_iter: int
    converged: bool

    def beats(self, other: "Solution") -> bool:
        """Whether its inertia is lower by more than rounding."""
        return self.inertia < other.inertia * (1 - 1e-12)


class Dataset:
    """Finite points divided by a `unit` that is safe to square, or for the cosine metric read as unit vectors."""

    def __init__(self, X: Matrix, weights: Array | None, metric: str, centres: Array | None = None) -> None:
        """Given fitted `centres`, the unit is theirs, so that a row's answer does not depend on its batch."""
        require_choice(metric, "metric", ("euclidean", "cosine"))
        self.spherical = metric == "cosine"
        self.weights = weights
        self._metric = bind(metric, {})
        self.dtype = np.dtype(float_type(X))
        self.X = X
        self.rows = self._metric.rankable_rows(X, "X")
        scale = self.rows if centres is None else Rows(centres)
        self.unit = 1.0 if self.spherical else common_unit(scale.array, scale.greatest, "X")
        if self.unit != 1:
            self.X = X / np.float64(self.unit)
            self.rows = self._metric.rows(self.X, "X")
        self.n, self.d = X.shape
        self._dense = not isinstance(X, Csr)

    def take(self, index: Array | slice, *, weighted: bool = True) -> "Dataset":
        """Some of the rows, in the same unit and without checking them again."""
        part = object.__new__(Dataset)
        for name in ("spherical", "dtype", "unit", "d", "_metric", "_dense"):
            setattr(part, name, getattr(self, name))
        part.X = self.X[index]
        part.rows = self._metric.rows(part.X, "X")
        part.n = len(part.X)
        part.weights = self.weights[index] if weighted and self.weights is not None else None
        return part

    def present(self) -> "Dataset":
        """Without the rows of weight 0."""
        return self if self.weights is None or self.weights.all() else self.take(self.weights.nonzero()[0])

    def require_room(self, k: int) -> None:
        """Refuse k centres that cannot fit, with their sums and working copies."""
        what = f"{k:,} centres of {self.d:,} features, which are dense,"
        require_memory(8 * (4 * k + 6) * self.d, what, "Use fewer clusters or features.")

    def points(self, index: Any) -> Array:
        """Some of the points, as float64 centres."""
        self.require_room(len(index))
        return self.as_centres(dense(self.X[index]))

    def as_centres(self, places: Array) -> Array:
        """A float64 copy, of length 1 for the cosine metric."""
        centres = np.array(places, np.float64, order="C")
        if self.spherical:
            sizes = np.abs(centres).max(axis=1, keepdims=True)  # divided out first, so that no square overflows
            if not sizes.all():
                raise ValueError("With metric='cosine', no centre can be all zeros.")
            centres /= sizes
            centres /= np.linalg.norm(centres, axis=1, keepdims=True)
        return centres

    def inward(self, centres: Array) -> Array:
        """Fitted centres in these coordinates."""
        return np.divide(centres, self.unit, dtype=np.float64, order="C")

    def outward(self, centres: Array) -> Array:
        """Centres in the user's coordinates and type."""
        return (centres * self.unit).astype(self.dtype, copy=False)

    def cost(self, inertia: float) -> float:
        """An inertia in the user's terms. 1 - cos is half the squared distance between unit vectors."""
        return inertia / 2 if self.spherical else inertia * self.unit * self.unit

    def total(self, values: Array) -> float:
        """The weighted sum of a value for each row. It overwrites the values."""
        if self.weights is not None:
            values *= self.weights
        return float(values.sum())

    def _sample(self, size: int | None = None) -> Array:
        size = size or min(max(self.n // _ROWS_PER_SAMPLED, _SAMPLE_SIZES[0]), _SAMPLE_SIZES[1])
        return self.as_centres(dense(self.X[np.arange(size) * self.n // size]))

    @cached_property
    def _z_order(self) -> Array:
        sample = np.sort(self._sample(), axis=0)
        n_trimmed = len(sample) // _TRIMMED
        return z_order(self.rows, sample[n_trimmed], sample[-1 - n_trimmed])

    @cached_property
    def _ball(self) -> tuple[Array, float] | None:
        """The origin and radius of a ball that holds all but a few outliers, unless the points seem to be one."""
        sample = self._sample()
        size = len(sample)
        with np.errstate(all="ignore"):  # rows that are predicted may have any size
            nearer_half = _lengths(sample - sample.mean(axis=0)).argsort()[: size // 2]
            origin = sample[nearer_half].mean(axis=0)
            lengths = np.sort(_lengths(sample - origin))
            radius = min(_BEYOND_FARTHEST * lengths[-1], _BEYOND_MEDIAN * lengths[size // 2] or math.inf)
        return (origin, radius) if 1e-100 < radius < 1e100 else None

    @cached_property
    def _stored_codes(self) -> PointCodes | None:
        return self._ball and PointCodes(self.rows, *self._ball, stored=True)

    def _codes(self, kind: Codes | None) -> PointCodes | None:
        if kind == "fresh":
            return self._ball and PointCodes(self.rows, *self._ball, stored=False)
        return self._stored_codes if kind else None

    @cached_property
    def _sketches(self) -> PointSketches | None:
        """On the principal axes of a sample, if those hold enough of the variance of the other points."""
        if self._stored_codes is None:
            return None
        sample = self._sample(_AXES_SAMPLE)
        sample -= sample.mean(axis=0)
        sample /= np.abs(sample).max() or 1
        held_out, sample = sample[::8], np.delete(sample, slice(None, None, 8), axis=0)
        basis = sample[:N_AXES].T
        for _ in range(_AXES_ROUNDS):  # subspace iteration
            basis = np.linalg.qr(sample.T @ (sample @ basis))[0]
        if ((held_out @ basis) ** 2).sum() < _LEAST_SHARE_ON_AXES * (held_out**2).sum():
            return None
        return PointSketches(self._stored_codes, basis.T)

    @cached_property
    def variance(self) -> float:
        """The mean over the features of their unweighted variance."""
        sums = ClusterSums(self.rows, 1, None)
        sums.fill(np.zeros(self.n, np.int32))
        return sums.mean_variance()

    @cached_property
    def _cumulative_shares(self) -> Array | None:
        return None if self.weights is None else self.weights.cumsum() / self.weights.sum()

    def draw(self, random: np.random.RandomState, count: int) -> Array:
        """Rows drawn by weight with replacement, as `random.choice` draws them given probabilities."""
        uniform = random.random_sample(count)
        if self._cumulative_shares is None:
            return (uniform * self.n).astype(np.intp)
        return self._cumulative_shares.searchsorted(uniform, "right").clip(max=self.n - 1)

    def plus_plus(self, k: int, random: np.random.RandomState, n_trials: int | None = None) -> Array:
        """The rows that greedy k-means++ picks."""
        return self._draw_plus_plus(k, random, n_trials)()

    def _draw_plus_plus(self, k: int, random: np.random.RandomState, n_trials: int | None) -> Callable[[], Array]:
        """`plus_plus` to be run later, with its random numbers drawn now."""
        first = int(self.draw(random, 1)[0])
        draws = random.random_sample((k - 1, n_trials or 2 + int(math.log(k))))
        tile = point_tile(SQUARES, self.rows, self.rows)
        codable = self._dense and tile.geometric  # long integers are subtracted before they are rounded, unlike codes
        codes = self._codes(choose_codes(self.n, self.d, k, self.rows.array.itemsize, True) if codable else None)
        return lambda: choose_seeds(tile, codes, self.weights, first, draws)

    def _draw_start(self, init: Any, k: int, random: np.random.RandomState) -> Callable[[], Array]:
        """`start` to be finished later, with its random numbers drawn now."""
        if isinstance(init, str) and init == "k-means++":
            seeds = self._draw_plus_plus(k, random, None)
            return lambda: self.points(seeds())
        centres = self.start(init, k, random)
        return lambda: centres

    def start(self, init: Any, k: int, random: np.random.RandomState) -> Array:
        """Starting centres from a name, a function or an array."""
        if isinstance(init, str):
            require_choice(init, "init", ("k-means++", "random"))
            if init == "k-means++":
                return self.points(self.plus_plus(k, random))
            weights = np.ones(self.n) if self.weights is None else self.weights
            return self.points(random.choice(self.n, k, replace=False, p=weights / weights.sum()))
        if callable(init):
            init = init(lent(self.X if self.unit == 1 else self.X / (1 / self.unit)), k, random_state=random)
        centres = as_matrix(init, "init")
        if centres.shape != (k, self.d):
            raise ValueError(f"init must have shape (n_clusters, n_features) = {(k, self.d)}; got {centres.shape}.")
        require_finite(centres, "init")
        greatest = Rows(centres).greatest
        if not self.spherical and greatest > float(np.finfo(self.dtype).max) * min(self.unit, 1):
            raise ValueError(f"init holds {greatest:.3g}, which is out of range for {self.dtype} centres of this X.")
        return self.as_centres(self.inward(centres))

    def _assignment(self, centres: Array, *, iterated: bool) -> Assignment:
        """The kernel that labels the points, as planned. It reads and moves `centres` in place."""
        k = len(centres)
        tile = point_tile(SQUARES, Rows(centres), self.rows)
        if not self._dense:
            tile = CentreTile(tile)
        require_time(tile.cost * self.n * k, "One round of k-means", "Use fewer clusters.")
        itemsize = self.rows.array.itemsize
        plan = plan_assignment(
            self.n, self.d, k, itemsize=itemsize, dense=self._dense, iterated=iterated, spherical=self.spherical
        )
        if plan == FULL_SCAN:
            return Assignment(tile, k)
        if plan.boxes:
            return BoxFilter(tile, self._z_order)
        members = _in_groups(centres, plan.group_size) if plan.group_size else np.arange(k)
        sketches = self._sketches if plan.sketches else None
        return Yinyang(tile, members, plan.group_size or k, plan.bounds_below, self._codes(plan.codes), sketches)

    def assign(self, centres: Array) -> Assignment:
        """Each row's nearest centre."""
        assignment = self._assignment(centres, iterated=False)
        assignment.update_labels()
        return assignment

    def lloyd(self, centres: Array, max_iter: int, tol: float) -> Solution:
        """Lloyd's iteration, which overwrites the centres. They end as the user's type can hold them."""
        assignment = self._assignment(centres, iterated=True)
        variance = self.variance if tol and self.weights is not None else None  # unweighted, it comes free
        n_iter, converged = run_lloyd(assignment, self.weights, max_iter, tol, variance)
        if self.dtype != np.float64:
            assignment.move_centres(self.inward(self.outward(centres)))
        labels = assignment.update_labels()
        return Solution(centres, labels, self.total(assignment.squared_distances()), n_iter, converged)

    def best_of(
        self, n_starts: int, init: Any, k: int, random: np.random.RandomState, max_iter: int, tol: float
    ) -> Solution:
        """The best solution from so many starts, and the first of equals."""
        if n_starts > 1 and starts_side_by_side(self.n, k, self.d, self.rows.array.size, n_starts, thread_count()):
            solutions = self._side_by_side(n_starts, init, k, random, max_iter, tol)
        else:
            solutions = (self.lloyd(self.start(init, k, random), max_iter, tol) for _ in range(n_starts))
        return reduce(lambda best, other: other if other.beats(best) else best, solutions)

    def _side_by_side(
        self, n_starts: int, init: Any, k: int, random: np.random.RandomState, max_iter: int, tol: float
    ) -> Iterator[Solution]:
        batch = _STARTS_PER_THREAD * thread_count()
        for done in range(0, n_starts, batch):
            starts = [self._draw_start(init, k, random) for _ in range(min(batch, n_starts - done))]
            yield from side_by_side(lambda start: self.lloyd(start(), max_iter, tol), starts, math.inf)


def _lengths(vectors: Array) -> Array:
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors))


def _in_groups(centres: Array, size: int) -> Array:
    """The centres' numbers. Each `size` of them are a run of leaves of Ward's tree, put in rising order."""
    squarable = centres.clip(-_FARTHEST_GROUPED, _FARTHEST_GROUPED)
    leaves = leaves_list(linkage(squarable, "ward")).astype(np.intp)
    return leaves[np.lexsort((leaves, np.arange(len(leaves)) // size))]
