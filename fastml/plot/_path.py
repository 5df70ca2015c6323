"""How a linear model's coefficients and its cross-validated score change with the penalty."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastml._core.data.names import names_of_features
from fastml._core.data.validation import Array, as_matrix, as_vector
from fastml._core.drawing import axes_or_current
from fastml.plot._style import documented, legend_beside, name_axes, palette

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NAMED = 10


class _Search(NamedTuple):
    """A cross-validated choice of penalty, with one curve for each `l1_ratio`."""

    penalty_name: str
    score_name: str
    penalties: Array  # (n_curves, n_penalties), or one row for all
    scores: Array  # (n_curves, n_penalties, n_folds)
    l1_ratios: Any
    chosen: Any


@documented
def regularization_path(path: Any, *, feature_names: Any = None, ax: Axes | None = None) -> Axes:
    """Draw coefficients, or a cross-validated score, against the penalty on a log axis.

    Parameters
    ----------
    path : tuple or fitted model
        What `lasso_path` or `enet_path` returns, or any `(alphas, coefs)` with a row of `coefs` for each feature.
        The ten features whose coefficients grow largest are coloured and named, and the others are grey.

        Or a fitted `LassoCV`, `ElasticNetCV`, `LogisticRegressionCV` or `RidgeCV(store_cv_results=True)`. Its mean
        score over the folds is drawn in a band of one standard error, and a dashed line marks the chosen penalty.
    feature_names : sequence of str, default=None
        A name for each row of `coefs`, such as a data frame's `columns`. By default, "feature_0" and so on.
    {ax}

    Returns
    -------
    {ax.drawn}

    Examples
    --------
    >>> from fastml.plot import regularization_path
    >>> alphas, coefs = [1, 0.1, 0.01], [[0, 1.6, 1.9], [0, 0, -0.4]]
    >>> ax = regularization_path((alphas, coefs), feature_names=["age", "dose"])
    >>> ax.get_xscale()
    'log'
    """
    if isinstance(path, tuple | list) and len(path) >= 2:
        return _draw_coefficients(path[0], path[1], feature_names, ax)
    if feature_names is not None:
        raise ValueError("feature_names goes with a path of coefficients. A model's picture shows only its scores.")
    return _draw_search(_search_of(path), ax)


def _draw_coefficients(alphas: Any, coefs: Any, feature_names: Any, ax: Axes | None) -> Axes:
    if np.ndim(coefs) == 3:
        raise ValueError("The path has several targets. Draw one at a time, as in (alphas, coefs[0]).")
    coefs = as_matrix(coefs, "coefs").astype(float)
    alphas = as_vector(alphas, "alphas", np.size(alphas)).astype(float)
    if len(alphas) != coefs.shape[1]:
        raise ValueError(f"coefs must have a column for each of the {len(alphas)} alphas; its shape is {coefs.shape}.")
    if not (np.isfinite(coefs).all() and np.isfinite(alphas).all() and alphas.min() >= 0):
        raise ValueError("The path's alphas and coefs must be finite, and no alpha may be negative.")
    names = names_of_features(len(coefs), feature_names)

    order = alphas.argsort()
    alphas, coefs = alphas[order], coefs[:, order]
    sizes = np.abs(coefs).max(axis=1)
    ranked = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    named, others = ranked[:_MOST_NAMED], ranked[_MOST_NAMED:]
    named = named[np.argsort(-coefs[named, 0], kind="stable")]  # the legend runs in the order of the lines' left ends

    ax = axes_or_current(ax)
    _scale_penalties(ax, alphas)
    ax.axhline(0, color="black", linewidth=0.6)
    marker = "." if len(alphas) <= 20 else ""
    colours = palette(len(named), greys=False)
    lines = [ax.plot(alphas, coefs[j], color=tuple(colours[i]), marker=marker)[0] for i, j in enumerate(named)]
    labels = [names[j] for j in named]
    if len(others):  # as one line, broken by NaN, which stays quick for thousands
        broken = np.column_stack([coefs[others], np.full(len(others), np.nan)])
        x = np.tile(np.append(alphas, np.nan), len(others))
        lines += ax.plot(x, broken.ravel(), color="0.75", linewidth=0.6, marker=marker, markersize=2, zorder=1)
        labels.append(f"{len(others):,} more")
    if lines:
        legend_beside(ax, lines, labels)
    ax.set(xlabel="alpha", ylabel="coefficient")
    return ax


def _scale_penalties(ax: Axes, penalties: Array) -> None:
    """A log axis, with a linear stretch at its left end if a penalty is 0."""
    if penalties.min() > 0:
        ax.set_xscale("log")
    else:
        least = min(penalties[penalties > 0], default=1)
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(least)), linscale=0.5)
    ax.update_datalim([(penalties.min(), 0), (penalties.max(), 0)], updatey=False)
    ax.autoscale(axis="x")


def _search_of(model: Any) -> _Search:
    if hasattr(model, "mse_path_"):
        ratios, alphas = np.ravel(getattr(model, "l1_ratio", 1)), np.atleast_2d(model.alphas_)
        errors = np.reshape(model.mse_path_, (len(ratios), alphas.shape[1], -1))
        return _Search("alpha", "mean squared error", alphas, errors, ratios, model.alpha_)
    if hasattr(model, "Cs_"):
        return _logistic_search(model)
    if hasattr(model, "alpha_") and hasattr(model, "store_cv_results"):
        if not hasattr(model, "cv_results_") or model.scoring is not None:
            raise ValueError("A RidgeCV keeps its errors only with store_cv_results=True, cv=None and scoring=None.")
        alphas = np.reshape(model.alphas, (1, -1))
        errors = model.cv_results_.reshape(len(model.cv_results_), -1, alphas.size).mean(axis=1)  # over the targets
        return _Search("alpha", "mean squared error", alphas, errors.T[None], [0], model.alpha_)
    raise ValueError(
        "path must be what lasso_path or enet_path returns, "
        "or a fitted LassoCV, ElasticNetCV, RidgeCV or LogisticRegressionCV."
    )


def _logistic_search(model: Any) -> _Search:
    if isinstance(model.scores_, dict):  # for each class, (n_folds, n_Cs) or (n_folds, n_Cs, n_ratios)
        scores = np.atleast_3d(np.mean(list(model.scores_.values()), axis=0)).transpose(2, 1, 0)
    else:  # (n_folds, n_ratios, n_Cs)
        scores = model.scores_.transpose(1, 2, 0)
    name = model.scoring if isinstance(model.scoring, str) and model.scoring != "warn" else "score"
    return _Search("C", name, np.atleast_2d(model.Cs_), scores, model.l1_ratios_, model.C_)


def _draw_search(search: _Search, ax: Axes | None) -> Axes:
    ax = axes_or_current(ax)
    n_curves, n_penalties, n_folds = search.scores.shape
    grids = np.broadcast_to(search.penalties, (n_curves, n_penalties)).astype(float)
    _scale_penalties(ax, grids)
    for curve, (penalties, scores) in enumerate(zip(grids, search.scores, strict=True)):
        order = penalties.argsort()
        x, mean = penalties[order], scores[order].mean(axis=1)
        label = f"l1_ratio = {search.l1_ratios[curve]:g}" if n_curves > 1 else f"mean of {n_folds:,} folds"
        (line,) = ax.plot(x, mean, marker="." if n_penalties <= 20 else "", label=label)
        if n_folds > 1:
            error = scores[order].std(axis=1, ddof=1) / np.sqrt(n_folds)
            label = "one standard error" if n_curves == 1 else ""
            ax.fill_between(x, mean - error, mean + error, color=line.get_color(), alpha=0.15, lw=0, label=label)
    for chosen in np.unique(search.chosen):
        label = f"chosen {search.penalty_name} = {chosen:.3g}"
        ax.axvline(chosen, color="black", linestyle="--", linewidth=1, label=label)
    name_axes(ax, search.penalty_name, search.score_name)
    if n_curves > 1:
        legend_beside(ax, *ax.get_legend_handles_labels())
    else:
        ax.legend(framealpha=1)
    return ax
