"""Half the mean squared error, in the coordinates that gradient descent moves in."""

import numpy as np

from fastml._core.data.validation import Array
from fastml._core.linalg.factor import factorise
from fastml._core.linalg.samples import Samples, affine
from fastml._core.linalg.scatter import Scatter, Targets, measure_regression, row_products
from fastml._core.runtime.limits import require_memory
from fastml._kernels.linalg.thin import dot
from fastml.linear_model._direct import solve_wide


class Cost:
    """The cost of parameters θ is |table [θ, -1]|² / 2. The columns are ones (for an intercept), X and y.

    The cost is quadratic, so a square root of the columns' mean products stands in for all the rows: a step on
    the full batch then takes a time that does not depend on their number.
    """

    def __init__(self, samples: Samples, scale: bool) -> None:
        assert isinstance(samples.X, np.ndarray)
        n, d = samples.X.shape
        if n > d:
            scatter, target = measure_regression(samples)
            samples = scatter.samples
            mean = np.append(scatter.mean, target.mean)
            root = _square_root(scatter, target)
        else:
            samples = samples.in_safe_units()
            root, mean = samples.deviations(np.column_stack([np.asarray(samples.X), samples.Y]))
            root[:, :d] *= samples.resolve(mean[:d], np.einsum("ij,ij->j", root, root)[:d])[0]
        if not scale and (samples.units[:d] != 1).any():
            raise ValueError("X is too large or too small to square. Set scale=True.")
        root = root / np.sqrt(samples.total)
        spread = np.sqrt(np.einsum("ij,ij->j", root, root))
        self.samples = samples
        self.constant = np.flatnonzero(spread[:d] == 0)
        self.origin = mean if scale else np.zeros(d + 1)
        self.scales = np.where(spread > 0, spread, 1) if scale else np.ones(d + 1)
        table = np.zeros((len(root) + 1, d + 2))
        table[0, 0] = 1
        table[0, 1:] = (mean - self.origin) / self.scales
        table[1:, 1:] = root / self.scales
        first = 0 if samples.centred else 1  # with no intercept, there is no column of ones and no row of means
        self.table = np.ascontiguousarray(table[first:, first:])
        self.curvature = float(np.linalg.eigvalsh(row_products(self.table[:, :-1]))[-1])
        lengths = np.linalg.norm(self.table, axis=0)
        self.target_unit = spread[-1] / self.scales[-1] or lengths[-1]
        self.gradient_units = lengths[:-1] * self.target_unit

    def is_near_least(self, cost: float, share: float) -> bool:
        """Whether no parameters would explain more than this further share of the variance of y."""
        n, d = self.samples.X.shape
        slack = share * self.target_unit**2
        if 2 * cost <= slack:
            return True
        if n > d:
            return bool(2 * cost <= slack + self.table[-1, -1] ** 2)
        fit = solve_wide(self.samples, 0.0)
        predicted = affine(self.samples.X, np.zeros(d), fit.coef, fit.intercept, np.float64)
        errors = self.samples.weigh(predicted - self.samples.Y) / self.scales[-1]
        return bool(2 * cost <= slack + dot(errors, errors) / self.samples.total)

    def rows(self) -> Array:
        """Every sample in the table's columns, times the root of its weight over the mean weight."""
        X, Y, weights, centred = self.samples[:4]
        n, size = len(Y), self.table.shape[1]
        require_memory(8.0 * n * size, "A scaled copy of X for mini-batches", "Use batch_size=None.")
        rows = np.ones((n, size))
        np.subtract(np.asarray(X), self.origin[:-1], out=rows[:, int(centred) : -1])
        rows[:, -1] = Y[:, 0] - self.origin[-1]
        rows[:, int(centred) :] /= self.scales
        if centred:  # a constant column keeps its mean, which the table's first row holds, and loses its rounding
            rows[:, 1 + self.constant] = self.table[0, 1 + self.constant]
        if weights is not None:
            rows *= np.sqrt(weights / weights.mean())[:, None]
        return rows

    def in_user_units(self, path: Array, losses: Array) -> tuple[Array, Array, Array]:
        """The coefficients, intercepts and costs along a path of parameters."""
        units, centred, y_scale = self.samples.units, self.samples.centred, self.scales[-1]
        coefs = path[:, int(centred) :] * (y_scale / self.scales[:-1])
        intercepts = self.origin[-1] + centred * y_scale * path[:, 0] - coefs @ self.origin[:-1]
        with np.errstate(over="ignore"):
            return coefs * (units[-1] / units[:-1]), intercepts * units[-1], losses * (y_scale * units[-1]) ** 2


def _square_root(scatter: Scatter, target: Targets) -> Array:
    """A root of the scatter of [X, y]. Its last row holds only what no fit can explain."""
    factor = factorise(scatter)
    projected = factor.half.T @ target.cross
    root = np.zeros((len(projected) + 1, len(factor.half) + 1))
    root[:-1] = np.hstack([factor.root, projected])
    root[-1, -1] = np.sqrt(max(target.squares[0] - dot(projected, projected), 0))
    return root
