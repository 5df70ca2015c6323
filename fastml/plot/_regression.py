"""Pictures of a regression: its fit, its residuals and its descent."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fastml._core.data.names import names_of_features
from fastml._core.data.validation import Array, as_matrix, as_vector
from fastml._core.drawing import axes_or_current, room_for_panels
from fastml._core.linalg.samples import Samples
from fastml._core.linalg.scatter import measure_scatter
from fastml.plot._style import documented, name_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_POINTS = 20_000


def _fitted(model: Any, name: str) -> Array:
    if not hasattr(model, name):
        raise ValueError(f"model must be fitted and have `{name}`, as a GradientDescentRegressor does.")
    return np.asarray(getattr(model, name))


@documented
def regression_fit(
    model: Any, X: Any, y: Any, *, ax: Axes | None = None, figure: Figure | None = None
) -> tuple[Axes, Axes]:
    """Draw the samples and a fitted model, above its residuals.

    With one feature, the model's predictions are a curve along it. With more, y is drawn against the predictions.

    Parameters
    ----------
    model : object
        Anything fitted that has `predict`, such as a pipeline.
    {X}
        Beyond 20,000, a random 20,000 are drawn.
    {y.target, ax.panels, figure}

    Returns
    -------
    above, below : matplotlib Axes
        The axes of the fit, and those of the residuals.

    Examples
    --------
    >>> from fastml import linear_model, plot
    >>> X, y = [[0], [1], [2], [3]], [1, 3, 4, 7]
    >>> above, below = plot.regression_fit(linear_model.LinearRegression().fit(X, y), X, y)
    >>> below.get_xlabel(), below.get_ylabel()
    ('feature_0', 'residual')
    """
    predicted = np.asarray(model.predict(X))
    truth = as_vector(y, "y", len(predicted))
    predicted = as_vector(predicted.squeeze(axis=1) if predicted.shape[1:] == (1,) else predicted, "The prediction")
    if np.shape(X)[1:] == (1,):
        x, x_name = as_matrix(X, "X")[:, 0], names_of_features(1, X=X, model=model)[0]
    else:
        x, x_name = predicted, "prediction"
    shown = np.random.default_rng(0).permutation(len(x))[:_MOST_POINTS]
    shown = shown[np.argsort(x[shown])]
    x, truth, predicted = x[shown], truth[shown].astype(float), predicted[shown]

    canvas, room = room_for_panels(ax, figure, (6.4, 6))
    panels: Any = room.subgridspec(2, 1, height_ratios=[2, 1]).subplots(sharex=True)
    above, below = panels
    dots = {"s": 14 if len(x) < 1000 else 5, "alpha": 0.8 if len(x) < 1000 else 0.3, "linewidths": 0}
    above.scatter(x, truth, label="samples", **dots)
    above.plot(x, predicted, color="C3", label="model")
    name_axes(above, "", str(getattr(y, "name", None) or "y"))
    above.legend(loc="upper left" if predicted[0] <= predicted[-1] else "upper right", markerscale=2)
    below.scatter(x, truth - predicted, **dots)
    below.axhline(0, color="C3")
    name_axes(below, x_name, "residual")
    canvas.sca(above)
    return above, below


@documented
def loss_curve(model: Any, *, ax: Axes | None = None) -> Axes:
    """Draw a model's `loss_curve_` against the epoch or round, on a log scale if it falls a hundredfold.

    If boosting held rows out, their `validation_loss_curve_` is drawn too.

    Parameters
    ----------
    model : object
        A fitted `GradientDescentRegressor`, neural network or boosted model.
    {ax}

    Returns
    -------
    {ax.drawn}

    Examples
    --------
    >>> from fastml import linear_model, plot
    >>> model = linear_model.GradientDescentRegressor().fit([[0, 1], [1, 0], [2, 2], [3, 5]], [1, 3, 4, 7])
    >>> plot.loss_curve(model).get_xlabel()
    'epoch'
    """
    losses, ax = _fitted(model, "loss_curve_"), axes_or_current(ax)
    is_boosted = hasattr(model, "validation_loss_curve_")
    first = 0 if is_boosted or hasattr(model, "coef_path_") else 1  # these also record where they began
    last, marker = first + len(losses), "." if len(losses) <= 60 else ""
    ax.plot(np.arange(first, last), losses, marker=marker, label="training")
    if is_boosted and len(held_out := model.validation_loss_curve_):
        ax.plot(np.arange(last - len(held_out), last), held_out, marker=marker, label="validation")
        ax.legend(loc="upper right")
    ax.locator_params(axis="x", integer=True)
    scale = "log" if 0 < 100 * losses.min() < losses.max() else "linear"
    ax.set(xlabel="round" if is_boosted else "epoch", ylabel="loss", yscale=scale)
    return ax


@documented
def cost_contours(
    model: Any, X: Any, y: Any, *, feature: int = 0, sample_weight: Any = None, ax: Axes | None = None
) -> Axes:
    """Draw the path of a fitted GradientDescentRegressor over contours of its cost on X and y.

    The plane is that of the intercept and one feature's coefficient. Any others are held at their fitted values.

    Parameters
    ----------
    model : GradientDescentRegressor
        The fitted model.
    {X, y.target}
    feature : int, default=0
        The number of the column whose coefficient is drawn, from 0.
    {sample_weight, ax}

    Returns
    -------
    {ax.drawn}

    Examples
    --------
    >>> from fastml import linear_model, plot
    >>> X, y = [[0], [1], [2], [3]], [1, 3, 4, 7]
    >>> plot.cost_contours(linear_model.GradientDescentRegressor().fit(X, y), X, y).get_ylabel()
    'coefficient of feature_0'
    """
    coefs, intercepts = _fitted(model, "coef_path_"), _fitted(model, "intercept_path_")
    if feature not in range(coefs.shape[1]):
        raise ValueError(f"feature must be a column number below {coefs.shape[1]}; got {feature!r}.")
    from fastml._core.estimator import as_sample_weight  # here, since it loads scikit-learn

    predicted, slopes = model.predict(X), coefs[:, feature]
    errors = as_vector(y, "y", len(predicted)) - predicted
    column = np.ascontiguousarray(as_matrix(X, "X")[:, [feature]])
    scatter = measure_scatter(Samples.of(column, errors, as_sample_weight(sample_weight, len(errors))))
    units = scatter.samples.units
    (x_mean, error_mean), covariance = scatter.mean * units, scatter.matrix / scatter.samples.total
    (xx, xe), (_, ee) = covariance * units * units[:, None]

    # Frame the path, as far beyond its end as before it, and wide enough to show a contour closing.
    reach = np.sqrt(max(2 * (model.loss_curve_.max() - model.loss_curve_.min()), 0)) or 1
    moves = np.linspace(-1.25, 1.25, 201)
    across = moves * max(np.ptp(intercepts), reach)
    up = moves[:, None] * max(np.ptp(slopes), reach / (np.hypot(np.sqrt(xx), x_mean) or 1))
    cost = (ee - 2 * up * xe + up**2 * xx + (error_mean - across - up * x_mean) ** 2) / 2

    ax = axes_or_current(ax)
    levels = cost.min() + np.ptp(cost) * np.linspace(0.03, 1, 14) ** 2.5
    contours = ax.contour(intercepts[-1] + across, slopes[-1] + up[:, 0], cost, levels, linewidths=0.9)
    ax.figure.colorbar(contours, ax=ax, label="cost", format="%.3g").lines[0].set_linewidth(4)
    ax.plot(intercepts, slopes, ".-", color="C3", markersize=4, linewidth=1, label="descent")
    ax.plot(intercepts[0], slopes[0], "o", color="C3", markerfacecolor="white", label="start")
    ax.plot(intercepts[-1], slopes[-1], "*", color="black", markersize=10, label="end")
    name_axes(ax, "intercept", f"coefficient of {names_of_features(coefs.shape[1], X=X, model=model)[feature]}")
    ax.locator_params(axis="x", nbins=5)
    ax.legend(loc="upper right")
    return ax
