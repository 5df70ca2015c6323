"""The share of the variance that each principal component explains."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fastml._core.drawing import axes_or_current
from fastml.plot._style import documented

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@documented
def explained_variance(model: Any, *, ax: Axes | None = None) -> Axes:
    """Draw a fitted PCA's percentage of variance for each component as bars, and its running total as a line.

    Parameters
    ----------
    model : object
        A fitted `PCA` or `TruncatedSVD`, or anything else with `explained_variance_ratio_`.
    {ax}

    Returns
    -------
    {ax.drawn}

    Examples
    --------
    >>> from fastml import decomposition, plot
    >>> ax = plot.explained_variance(decomposition.PCA().fit([[2, 0], [-2, 0], [0, 1], [0, -1]]))
    >>> [round(float(bar.get_height())) for bar in ax.patches]
    [80, 20]
    """
    if not hasattr(model, "explained_variance_ratio_"):
        raise ValueError("model must be fitted and have `explained_variance_ratio_`, as a PCA does.")
    percent, ax = 100 * np.asarray(model.explained_variance_ratio_), axes_or_current(ax)
    numbers, few = np.arange(1, len(percent) + 1), len(percent) <= 60
    ax.bar(numbers, percent, width=0.8 if few else 1, label="each")
    ax.plot(numbers, percent.cumsum(), marker="." if few else "", color="C3", label="running total")
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.set(xlabel="component", ylabel="variance explained (%)", xlim=(0.4, len(percent) + 0.6), ylim=(0, 103))
    ax.legend(loc="center right")
    return ax
