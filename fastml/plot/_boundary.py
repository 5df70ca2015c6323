"""The regions into which a classifier divides the plane of two features."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from fastml._core.data.frames import column_names, has
from fastml._core.data.names import names_of_features
from fastml._core.data.targets import as_labels
from fastml._core.data.validation import Array, as_integer, as_matrix, require_finite
from fastml._core.drawing import LITERAL, axes_or_current
from fastml.plot._style import MOST_IN_LEGEND, documented, legend_beside, name_axes, palette

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_POINTS = 5000
_MARKERS = "os^Dv"


@documented
def decision_boundary(
    classifier: Any,
    X: Any,
    y: Any = None,
    *,
    feature_names: Any = None,
    title: str | None = None,
    resolution: int = 400,
    ax: Axes | None = None,
) -> Axes:
    """Shade the plane by the class that is predicted there, outline the regions, and draw the samples on top.

    Parameters
    ----------
    classifier : object
        Anything fitted on two features that has `predict`, such as a pipeline.
    X : array-like of shape (n_samples, 2)
        The samples, which set the extent. Of more than 5,000, a random 5,000 are drawn.
    y : array-like of shape (n_samples,), default=None
        Their true classes, which colour them. Without these the samples are grey.
    {feature_names}
    title : str, default=None
        A title, drawn as literal text.
    resolution : int, default=400
        The number of predictions along each side.
    {ax}

    Returns
    -------
    {ax.drawn}

    Examples
    --------
    >>> from fastml import plot, svm
    >>> X, y = [[0, 0], [1, 1], [0, 1], [1, 0]], ["same", "same", "other", "other"]
    >>> ax = plot.decision_boundary(svm.SVC().fit(X, y), X, y, resolution=50)
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['other', 'same']
    """
    if not hasattr(classifier, "predict"):
        raise TypeError(f"classifier must have a `predict` method; got {type(classifier).__name__}.")
    points = as_matrix(X, "X").astype(np.float64, copy=False)
    require_finite(points, "X")
    if points.shape[1] != 2:
        raise ValueError(f"X must have 2 features to be drawn; got {points.shape[1]}. Fit on two, or on a projection.")
    labels = None if y is None else _one_column(as_labels(y, len(points), "y"), "y")
    names = names_of_features(2, feature_names, X, classifier)
    across, up = (_ticks(column, as_integer(resolution, "resolution", 2)) for column in points.T)
    asked = map(_at_categories, (across, up), getattr(classifier, "categories_", None) or (None, None))
    predicted = _predict(classifier, np.stack(np.meshgrid(*asked), axis=-1).reshape(-1, 2), X)
    found, regions = np.unique(predicted, return_inverse=True)
    if found.dtype.kind == "f" and (found != found.round()).any():
        raise ValueError("classifier predicts continuous values, not classes. Is it a regressor?")
    known = [getattr(classifier, "classes_", []), found, [] if labels is None else np.unique(labels)]
    classes = list(dict.fromkeys(label for some in known for label in np.asarray(some).tolist()))
    regions = np.array([classes.index(label) for label in found.tolist()])[regions].reshape(len(up), len(across))

    ax = axes_or_current(ax)
    colors = palette(len(classes))[:, :3]
    _shade(ax, across, up, regions, colors)
    _scatter(ax, points, labels, classes, colors)
    ax.set(xlim=(across[0], across[-1]), ylim=(up[0], up[-1]))
    name_axes(ax, *names)
    ax.locator_params(axis="x", nbins=6)  # more would run together beside a legend
    if title is not None:
        ax.set_title(str(title), **LITERAL)
    return ax


def _one_column(labels: Array, name: str) -> Array:
    if labels.size != len(labels):
        raise ValueError(f"{name} must have one class for each sample; got shape {labels.shape}.")
    return labels.reshape(-1)


def _ticks(values: Array, count: int) -> Array:
    low, high = values.min(), values.max()
    margin = 0.05 * ((high - low) or abs(low) or 1)
    return np.linspace(low - margin, high + margin, count)


def _at_categories(ticks: Array, categories: Array | None) -> Array:
    """Each tick's nearest category, if a tree takes the feature as categories: it knows no value between them."""
    if categories is None:
        return ticks
    known = categories.astype(np.float64)
    return known[np.searchsorted((known[1:] + known[:-1]) / 2, ticks)]


def _predict(classifier: Any, grid: Any, X: Any) -> Array:
    """The predictions on a grid, which is passed as the kind of frame that X is."""
    if has(X, "iloc"):
        grid = type(X)(grid, columns=X.columns)
    elif has(X, "schema") and (names := column_names(X)):
        build = type(X).from_pydict if has(X, "from_pydict") else type(X)  # PyArrow, or Polars
        grid = build(dict(zip(names, grid.T, strict=True)))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X (does not have valid|has) feature names")
        return _one_column(np.asarray(classifier.predict(grid)), "The prediction")


def _shade(ax: Axes, across: Array, up: Array, regions: Array, colors: Array) -> None:
    half_x, half_y = (across[1] - across[0]) / 2, (up[1] - up[0]) / 2
    extent = (across[0] - half_x, across[-1] + half_x, up[0] - half_y, up[-1] + half_y)
    ax.imshow((0.75 + 0.25 * colors)[regions], origin="lower", extent=extent, aspect="auto", interpolation="nearest")
    # An outline for each class, as contours of the class numbers would draw false ones between those far apart.
    present = np.unique(regions)
    for region in present[1:]:
        ax.contour(across, up, regions == region, [0.5], colors="0.3", linewidths=0.7)


def _scatter(ax: Axes, points: Array, labels: Array | None, classes: list[Any], colors: Array) -> None:
    from matplotlib.lines import Line2D

    shown = np.random.default_rng(0).choice(len(points), min(len(points), _MOST_POINTS), replace=False)
    area = np.clip(8000 / len(shown), 5, 28)
    style: dict[str, Any] = {"s": area, "edgecolors": "white", "linewidths": 0.3 if area > 10 else 0}
    markers = [_MARKERS[number % len(_MARKERS)] for number in range(len(classes))]
    if labels is None:
        ax.scatter(points[shown, 0], points[shown, 1], color="0.35", zorder=3, **style)
    else:
        numbers = np.array([classes.index(label) for label in labels[shown].tolist()])
        for number in np.unique(numbers):
            own = points[shown[numbers == number]]
            ax.scatter(own[:, 0], own[:, 1], color=colors[number], marker=markers[number], zorder=3, **style)
    if len(classes) <= MOST_IN_LEGEND:
        keys = [Line2D([], [], color=c, marker=m, linestyle="") for c, m in zip(colors, markers, strict=True)]
        legend_beside(ax, keys, classes)
