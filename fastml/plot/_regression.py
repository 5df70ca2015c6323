"""Pictures of a regression: its fit, its residuals and its descent."""

from typing import TYPE_CHECKING, Any

import numpy as np

from fastml._core.data.frames import column_names
from fastml._core.data.validation import Array, as_matrix, as_vector
from fastml._core.drawing import pyplot
from fastml._core.linalg.samples import Samples
from fastml._core.linalg.scatter import measure_scatter
from fastml.plot._axes import axes_or_new

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_POINTS = 20_000


def _literal(name: Any) -> str:
    return str(name).replace("$", r"\$")


def _fitted(model: Any, name: str) -> Array:
    if not hasattr(model, name):
        raise ValueError(f"model must be fitted and have `{name}`, as a GradientDescentRegressor does.")
    return np.asarray(getattr(model, name))


def regression_fit(model: Any, X: Any, y: Any, *, figure: "Figure | None" = None) -> "tuple[Axes, Axes]":
    """Draw the samples and a fitted model, above its residuals. Returns the two axes.

    With one feature, the model's predictions are a curve along it. With more, y is drawn against the predictions.
    Beyond 20,000 samples, a random 20,000 are drawn. `figure` is an empty figure, by default a new one from pyplot.
    """
    predicted = np.asarray(model.predict(X))
    truth = as_vector(y, "y", len(predicted))
    predicted = as_vector(predicted.squeeze(axis=1) if predicted.shape[1:] == (1,) else predicted, "The prediction")
    if np.shape(X)[1:] == (1,):
        x, x_name = as_matrix(X, "X")[:, 0], (column_names(X) or ["x"])[0]
    else:
        x, x_name = predicted, "prediction"
    shown = np.random.default_rng(0).permutation(len(x))[:_MOST_POINTS]
    shown = shown[np.argsort(x[shown])]
    x, truth, predicted = x[shown], truth[shown].astype(float), predicted[shown]

    canvas = pyplot().figure(figsize=(6.4, 6), layout="constrained") if figure is None else figure
    above, below = canvas.subplots(2, 1, sharex=True, height_ratios=[2, 1])
    dots = {"s": 14 if len(x) < 1000 else 5, "alpha": 0.8 if len(x) < 1000 else 0.3, "linewidths": 0}
    above.scatter(x, truth, label="samples", **dots)
    above.plot(x, predicted, color="C3", label="model")
    above.set_ylabel(_literal(getattr(y, "name", None) or "y"))
    above.legend(loc="upper left" if predicted[0] <= predicted[-1] else "upper right")
    below.scatter(x, truth - predicted, **dots)
    below.axhline(0, color="C3")
    below.set(xlabel=_literal(x_name), ylabel="residual")
    return above, below


def loss_curve(model: Any, *, ax: "Axes | None" = None) -> "Axes":
    """Draw a model's `loss_curve_` against the epoch or round, on a log scale if it falls a hundredfold.

    If boosting held rows out, their `validation_loss_curve_` is drawn too.
    """
    losses, ax = _fitted(model, "loss_curve_"), axes_or_new(ax)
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


def cost_contours(
    model: Any, X: Any, y: Any, *, feature: int = 0, sample_weight: Any = None, ax: "Axes | None" = None
) -> "Axes":
    """Draw the path of a fitted GradientDescentRegressor over contours of its cost on X and y.

    The plane is that of the intercept and one feature's coefficient. Any others are held at their fitted values.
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

    ax = axes_or_new(ax)
    levels = cost.min() + np.ptp(cost) * np.linspace(0.03, 1, 14) ** 2.5
    contours = ax.contour(intercepts[-1] + across, slopes[-1] + up[:, 0], cost, levels, linewidths=0.9)
    ax.figure.colorbar(contours, ax=ax, label="cost", format="%.3g")
    ax.plot(intercepts, slopes, ".-", color="C3", markersize=4, linewidth=1, label="descent")
    ax.plot(intercepts[0], slopes[0], "o", color="C3", markerfacecolor="white", label="start")
    ax.plot(intercepts[-1], slopes[-1], "*", color="black", markersize=10, label="end")
    name = model.feature_names_in_[feature] if hasattr(model, "feature_names_in_") else f"x{feature}"
    ax.set(xlabel="intercept", ylabel=f"coefficient of {_literal(name)}")
    ax.locator_params(axis="x", nbins=5)
    ax.legend(loc="upper right")
    return ax
