"""The features that a tree or an ensemble leans on most."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fastml._core.data.names import names_of_features
from fastml._core.data.validation import Array, as_integer
from fastml._core.drawing import axes_or_current, label_axis, shortened
from fastml.plot._style import documented

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LONGEST_NAME = 40  # characters


@documented
def feature_importances(model: Any, *, top: int | None = 20, feature_names: Any = None, ax: Axes | None = None) -> Axes:
    """Draw a fitted model's `feature_importances_` as bars, with the largest at the top.

    For a forest, a line through each bar covers the middle half of its trees' own importances.

    Parameters
    ----------
    model : object
        A fitted tree, forest or boosted model, from fastml or scikit-learn.
    top : int or None, default=20
        The most features to draw, or None for all.
    {feature_names, ax}

    Returns
    -------
    {ax.drawn}

    Examples
    --------
    >>> from fastml import plot, tree
    >>> model = tree.DecisionTreeRegressor().fit([[0, 2], [1, 2], [0, 4], [1, 4]], [0, 4, 8, 12])
    >>> ax = plot.feature_importances(model, feature_names=["garden", "rooms"])
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['rooms', 'garden']
    """
    if (importances := getattr(model, "feature_importances_", None)) is None:
        raise ValueError(
            "model must be fitted and have `feature_importances_`, as trees and forests do. For a pipeline, pass its "
            "last step, pipeline[-1]."
        )
    importances = np.asarray(importances, np.float64)
    d = len(importances)
    names = names_of_features(d, feature_names, model=model)
    shown = np.argsort(-importances, kind="stable")[: d if top is None else as_integer(top, "top", 1)]
    places, ax = np.arange(len(shown)), axes_or_current(ax)
    ax.barh(places, importances[shown])
    if len(by_tree := _by_tree(model, d)) > 1:
        low, high = np.percentile(by_tree[:, shown], [25, 75], axis=0)
        ax.hlines(places, low, high, color="black", linewidth=1.2, label=f"middle half of {len(by_tree):,} trees")
        ax.legend(loc="lower right", frameon=False)
    ax.set_ylim(len(shown) - 0.4, -0.6)
    ax.set_xlabel("importance" if len(shown) == d else f"importance (the top {len(shown):,} of {d:,} features)")
    label_axis(ax.yaxis, places, [shortened(names[feature], _LONGEST_NAME) for feature in shown])
    return ax


def _by_tree(model: Any, d: int) -> Array:
    """The importances of each of a forest's trees that has a split."""
    trees = model.estimators_ if hasattr(model, "bootstrap") else []
    importances = np.array([tree.feature_importances_ for tree in trees]).reshape(-1, d)
    return importances[importances.any(axis=1)]
