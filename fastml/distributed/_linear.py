"""Least squares and PCA over blocks.

Both depend on the rows only through their total weight, their mean and a root R of their scatter matrix R'R.
Roots merge by stacking and QR, which keeps the conditioning of the data and not its square. The rows of the last
root then stand in for the data in the single-machine estimator.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple, Self

import numpy as np

from fastml import decomposition, linear_model
from fastml._core.data.resolution import column_precisions
from fastml._core.data.targets import as_targets
from fastml._core.data.validation import Array, as_weights, require_finite
from fastml._core.estimator import as_sample_weight, explained_share, public
from fastml._core.linalg.factor import factorise
from fastml._core.linalg.samples import Samples, float_type
from fastml._core.linalg.scatter import measure_regression, measure_scatter
from fastml.distributed._blocks import Blocks, blocks_like_fitted, by_blocks, is_lazy, merged
from fastml.distributed._glossary import documented, with_sections_of
from fastml.linear_model._direct import HARMLESS
from fastml.preprocessing._scaler import ColumnMoments, measure_columns

_NO_WEIGHT = "Sample weights must contain at least one non-zero number."


class Digest(NamedTuple):
    """Of the rows of [X, Y]. The root leaves out the part of Y that X cannot explain, so it has at most d rows."""

    mass: float
    origin: Array  # the mean is origin + offset, kept apart so that far-off data loses no digits
    offset: Array
    root: Array


def _reduced(rows: Array, d: int) -> Array:
    """The rows turned so that X, their first d columns, is a triangle, less those in which X is then zero."""
    if rows.shape[1] <= 2 * d:
        return np.asarray(np.linalg.qr(rows, mode="r"))[:d]
    Q, R = np.linalg.qr(rows[:, :d])
    return np.hstack([R, Q.T @ rows[:, d:]])


def _block_weights(weights: Any, n: int) -> Array | None:
    return None if weights is None else as_weights(weights, "sample_weight", n)


def _digest(block: Array, y: Any, weights: Any) -> Digest | None:
    n, d = block.shape
    Y, weights = np.empty((n, 0)) if y is None else as_targets(y, n), _block_weights(weights, n)
    if weights is not None and not weights.any():
        require_finite(block, "X")
        return None
    # A block is taken as exact, since only all the rows can tell what is rounding.
    scatter, targets = measure_regression(Samples.about_integers(block, Y, weights)._replace(precision=0.0))
    samples, factor = scatter.samples, factorise(scatter)
    if factor.amplification < HARMLESS:
        root = np.hstack([factor.root, factor.half.T @ targets.cross])
    else:
        root = _reduced(samples.deviations(np.hstack([np.asarray(samples.X), samples.Y]))[0], d)
    units, weight = samples.units, samples.weight_unit
    origin = np.append(scatter.origin, targets.mean) * units
    offset = np.append(scatter.offset, 0 * targets.mean) * units
    if samples.base is not None:
        origin, offset = _rebased(samples.base, origin, offset)
    return Digest(samples.total * weight, origin, offset, root * units * weight**0.5)


def _rebased(origin: Array, step: Array, offset: Array | float) -> tuple[Array, Array]:
    """Move the origin by a step, and add to the offset what rounding the sum loses."""
    moved = origin + step
    return moved, (origin - moved) + step + offset


def _combine(d: int, *digests: Digest | None) -> Digest | None:
    if not (parts := [digest for digest in digests if digest is not None]):
        return None
    masses, origin = np.array([part.mass for part in parts]), parts[0].origin
    means = np.array([part.origin - origin + part.offset for part in parts])
    offset = means[0] + (masses / masses.sum()) @ (means - means[0])
    rows = np.vstack([*(part.root for part in parts), (means - offset) * np.sqrt(masses)[:, None]])
    return Digest(float(masses.sum()), *_rebased(origin, offset, 0.0), _reduced(rows, d))


def _weights_alongside(blocks: Blocks, sample_weight: Any) -> list[Any]:
    weights = sample_weight if is_lazy(sample_weight) else as_sample_weight(sample_weight, blocks.n)
    return blocks.alongside(weights, "sample_weight")


def _stand_in(X: Any, blocks: Blocks, y: Any = None, sample_weight: Any = None, centred: bool = True) -> Samples:
    """A few rows with the total weight, the means, the scatter and the precision of all."""
    parts = blocks.map(_digest, blocks.alongside(y, "y"), _weights_alongside(blocks, sample_weight))
    if (digest := merged(parts, functools.partial(_combine, blocks.d)).compute()) is None:
        raise ValueError(_NO_WEIGHT)
    d, root = blocks.d, np.zeros((blocks.d, len(digest.origin)))
    root[: len(digest.root)] = digest.root / digest.mass**0.5
    if centred:
        rows = digest.offset + np.vstack([root, -root]) * d**0.5
    else:
        rows = np.vstack([root, digest.origin + digest.offset]) * (d + 1) ** 0.5
    return Samples.of(np.ascontiguousarray(rows[:, :d]), np.ascontiguousarray(rows[:, d:]), None, centred)._replace(
        weight_unit=digest.mass / len(rows),
        precision=column_precisions(X, blocks.array.dtype),
        base=digest.origin if centred else None,
    )


def _errors(predicted: Array, y: Any, weights: Any) -> ColumnMoments | None:
    """The measures of y and, in further columns, of the errors in predicting it."""
    truth, weights = as_targets(y, len(predicted)).reshape(len(predicted), -1), _block_weights(weights, len(predicted))
    if truth.shape != predicted.shape:
        raise ValueError(f"y has {truth.shape[1]} columns, but the predictions have {predicted.shape[1]}.")
    if weights is not None and not weights.any():
        return None
    return measure_columns(np.hstack([truth, np.subtract(truth, predicted, dtype=np.float64)]), weights)


def _merge_errors(*parts: ColumnMoments | None) -> ColumnMoments | None:
    present = [part for part in parts if part is not None]
    return functools.reduce(ColumnMoments.merge, present) if present else None


@public
@with_sections_of(linear_model.LinearRegression, "Parameters", "Attributes")
@documented
class LinearRegression(linear_model.LinearRegression):
    """`fastml.linear_model.LinearRegression` for a Dask array, in one pass. It has no `summary`.

    Examples
    --------
    >>> import dask.array as da
    >>> from fastml.distributed import LinearRegression
    >>> X = da.arange(6.0, chunks=2).reshape(6, 1)
    >>> LinearRegression().fit(X, 3 * X[:, 0] + 1).coef_.round(6).tolist()
    [3.0]
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit a vector y, or each column of a matrix.

        Parameters
        ----------
        {X, y.targets, sample_weight}

        Returns
        -------
        {self}
        """
        centred, blocks = self._is_centred(), Blocks(X, n_jobs=self.n_jobs)
        if not is_lazy(y):
            y = as_targets(y, blocks.n)
        samples = _stand_in(X, blocks, y, sample_weight, centred)
        state = self._state(samples, float_type(blocks.array), y.ndim == 1)
        if state["_root_"] is not None:
            state["_root_"] = np.linalg.svd(state["_root_"], compute_uv=False)
        return self._commit(X, blocks.d, **state | {"_evidence_": None, "_n_singular_": min(blocks.n, blocks.d)})

    def predict(self, X: Any) -> Any:
        """Predict the targets.

        Parameters
        ----------
        {X}

        Returns
        -------
        Dask array or ndarray
            The fitted value of each row and target. It is lazy if X is.
        """
        return by_blocks(self, linear_model.LinearRegression.predict, X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Judge the predictions.

        Parameters
        ----------
        {X, y.targets, sample_weight}

        Returns
        -------
        float
            R², averaged over the targets.
        """
        if not is_lazy(X):
            return super().score(X, y, sample_weight)
        points = blocks_like_fitted(self, X)
        if points.n < 2:
            return super().score(points.array.compute(), y, sample_weight)
        blocks = Blocks(self.predict(points.array).reshape(points.n, -1))
        targets = blocks.alongside(y if is_lazy(y) else as_targets(y, blocks.n), "y")
        parts = blocks.map(_errors, targets, _weights_alongside(blocks, sample_weight))
        if (columns := merged(parts, _merge_errors).compute()) is None:
            raise ValueError(_NO_WEIGHT)
        spread, error = columns.deviation[: blocks.d], np.hypot(columns.mean, columns.deviation)[blocks.d :]
        unit = np.where(spread > 0, spread, 1)
        return explained_share((error / unit) ** 2, (spread / unit) ** 2)

    def summary(self, target: int = 0, *, feature_names: Any = None) -> Any:
        """Not available here, since the pass over the blocks keeps no residuals.

        Parameters
        ----------
        target : int, default=0
            Not used.
        feature_names : list of str, default=None
            Not used.

        Returns
        -------
        None
            It always raises a ValueError.
        """
        raise ValueError("summary() needs the data on one machine: use fastml.linear_model.LinearRegression.")


@public
@with_sections_of(decomposition.PCA, "Parameters", "Attributes")
@documented
class PCA(decomposition.PCA):
    """`fastml.decomposition.PCA` for a Dask array with more rows than columns, in one pass.

    Examples
    --------
    >>> import dask.array as da
    >>> from fastml.distributed import PCA
    >>> X = da.from_array([[0.0, 0.0], [3.0, 4.0], [6.0, 8.0], [9.0, 12.0]], chunks=2)
    >>> PCA(1).fit(X).components_.round(6).tolist()
    [[0.6, 0.8]]
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the axes of X.

        Parameters
        ----------
        {X, y.ignored}

        Returns
        -------
        {self}
        """
        blocks = Blocks(X)
        n, d = blocks.n, blocks.d
        if n <= d:
            raise ValueError(
                f"With n_samples={n} and n_features={d}, X is smaller than its covariance. Use fastml.decomposition."
            )
        scatter = measure_scatter(samples := _stand_in(X, blocks))
        rows, units = np.asarray(samples.X), scatter.samples.units
        if len(root := factorise(scatter).root) < d:  # what is only rounding has no variance
            rows = np.vstack([root, -root, np.zeros((2 * (d - len(root)), d))]) * units / 2**0.5
        stretch = ((n - 1) / (2 * d - 1)) ** 0.5  # so that the 2 d rows have the covariance of X
        model = decomposition.PCA(**self.get_params()).fit(rows * (samples.weight_unit**0.5 / stretch))
        offset = scatter.mean * units
        model.mean_, model.n_samples_ = samples.base + offset, n
        if blocks.array.dtype.kind in "iu":
            model._dropped_ = offset - (model.mean_ - samples.base)
        model.singular_values_ = model.singular_values_ * stretch
        state = {name: value for name, value in vars(model).items() if name.endswith("_")}
        dtype = float_type(blocks.array)
        return self._commit(
            X, d, **{name: value.astype(dtype) if hasattr(value, "astype") else value for name, value in state.items()}
        )

    def fit_transform(self, X: Any, y: Any = None) -> Any:  # type: ignore[override]
        """Fit, and transform the same samples.

        Parameters
        ----------
        {X, y.ignored}

        Returns
        -------
        Dask array or ndarray
            Each row's coordinates along the axes. They are lazy if X is, unless `set_output` asks for a frame.
        """
        return self.fit(X).transform(X)

    def transform(self, X: Any) -> Any:
        """Project the samples on the axes.

        Parameters
        ----------
        {X}

        Returns
        -------
        Dask array or ndarray
            Each row's coordinates along the axes. They are lazy if X is, unless `set_output` asks for a frame.
        """
        return by_blocks(self, decomposition.PCA.transform, X)

    def inverse_transform(self, X: Any) -> Any:
        """Go back from the axes to the features.

        Parameters
        ----------
        X : Dask array or array-like of shape (n_samples, n_components)
            Coordinates along the axes.

        Returns
        -------
        Dask array or ndarray
            The points that have these coordinates. They are lazy if X is.
        """
        return by_blocks(self, decomposition.PCA.inverse_transform, X, features=False)
