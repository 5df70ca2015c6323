"""Pictures of a clustering, and of the choice of k."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from fastml._core.data.names import names_of_features
from fastml._core.data.targets import as_labels, encode_labels
from fastml._core.data.validation import Array, as_matrix, require_choice, require_finite
from fastml._core.drawing import axes_or_current, label_axis, shortened
from fastml.plot._style import MOST_IN_LEGEND, documented, legend_beside, name_axes, palette

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from fastml.cluster import KChoice

_MOST_POINTS = 50_000
_NOISE_COLOUR = "0.62"


@documented
def clusters(
    X: ArrayLike,
    labels: ArrayLike,
    centers: ArrayLike | None = None,
    *,
    projection: str = "pca",
    noise: Any = -1,
    ax: Axes | None = None,
) -> Axes:
    """Draw the points coloured by label, with crosses at the `centers`.

    Parameters
    ----------
    {X}
        Beyond 50,000, a random 50,000 are drawn. A frame's column names label the axes.
    labels : array-like of shape (n_samples,)
        Each sample's cluster or class.
    centers : array-like of shape (n_clusters, n_features), default=None
        The clusters' centres.
    projection : {"pca", "tsne"}, default="pca"
        With "pca", points of more than two features are placed by their first two principal components. With "tsne",
        any points are placed by `manifold.TSNE`, and each centre is drawn on its nearest point.
    noise : object, default=-1
        The label, or a list of labels, of the points in no cluster. They are drawn small and grey, beneath the rest.
        None means that every label is a cluster.
    {ax}

    Returns
    -------
    {ax.drawn}

    Examples
    --------
    >>> from fastml import plot
    >>> ax = plot.clusters([[0, 0], [0, 1], [5, 5], [5, 6], [9, 0]], [0, 0, 1, 1, -1])
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['0', '1', 'noise']
    """
    require_choice(projection, "projection", ("pca", "tsne"))
    points = as_matrix(X, "X")
    require_finite(points, "X")
    names, codes = _without_noise(*encode_labels(as_labels(labels, len(points), "labels").reshape(len(points))), noise)
    places = np.empty((0, points.shape[1])) if centers is None else as_matrix(centers, "centers")
    require_finite(places, "centers")
    if places.shape[1] != points.shape[1]:
        raise ValueError(f"centers must have the {points.shape[1]} columns of X; got shape {places.shape}.")
    shown = np.random.default_rng(0).permutation(len(points))[:_MOST_POINTS]  # so that no cluster covers the rest
    points, codes = points[shown], codes[shown]
    titles = names_of_features(points.shape[1], X=X)
    in_rows = projection == "pca" and points.shape[1] == 1  # a row for each cluster
    if projection == "tsne":
        points, places, titles = _by_tsne(points, places)
    elif points.shape[1] > 2:
        points, places, titles = _by_pca(points, places)
    elif in_rows:
        rows = codes[_nearest(places, points)]
        points, places, titles = np.column_stack([points, codes]), np.column_stack([places, rows]), [*titles, "cluster"]

    ax = axes_or_current(ax)
    colours = palette(len(names), greys=codes.min() >= 0)
    size = float(np.clip(20_000 / len(points), 2, 30))
    style: dict[str, Any] = {"linewidths": 0, "rasterized": len(points) > 5000}
    members, strays = points[codes >= 0], points[codes < 0]
    if len(strays):
        ax.scatter(strays[:, 0], strays[:, -1], s=max(size / 2, 1), color=_NOISE_COLOUR, **style)
    ax.scatter(members[:, 0], members[:, -1], s=size, c=colours[codes[codes >= 0]], **style)
    if len(places):
        ax.scatter(places[:, 0], places[:, -1], s=60, marker="X", color="black", edgecolors="white", linewidths=0.8)
    name_axes(ax, titles[0], titles[-1])
    ax.locator_params(axis="x", nbins=6)  # more would run together beside a legend
    if in_rows:
        label_axis(ax.yaxis, np.unique(codes), [shortened(str([*names, "noise"][c]), 30) for c in np.unique(codes)])
    elif len(names) <= MOST_IN_LEGEND:
        keys = [(str(name), colour, "o") for name, colour in zip(names, colours, strict=True)]
        _add_legend(ax, [*keys, ("noise", _NOISE_COLOUR, ".")] if len(strays) else keys)
    return ax


def _without_noise(names: Array, codes: Array, noise: Any) -> tuple[Array, Array]:
    """The names of the clusters alone, and codes that are -1 for noise."""
    noise_names = np.array(noise, object).ravel().tolist()
    is_cluster = np.array([name not in noise_names for name in names.tolist()])
    return names[is_cluster], np.where(is_cluster, is_cluster.cumsum() - 1, -1)[codes]


def _by_pca(points: Array, places: Array) -> tuple[Array, Array, list[str]]:
    from fastml.decomposition import PCA

    pca = PCA(min(2, len(points))).fit(points)
    points = np.asarray(pca.transform(points))  # scikit-learn's configuration may ask for frames
    places = np.asarray(pca.transform(places)) if len(places) else places
    shares = enumerate(pca.explained_variance_ratio_, 1)
    titles = [f"component {i} ({share:.{0 if 0.01 < share < 0.99 else 2}%} of variance)" for i, share in shares]
    return points, places, titles


def _by_tsne(points: Array, places: Array) -> tuple[Array, Array, list[str]]:
    from fastml.manifold import TSNE

    mapped = TSNE(perplexity=min(30, len(points) / 3), random_state=0).fit(points).embedding_
    return mapped, mapped[_nearest(places, points)], ["t-SNE 1", "t-SNE 2"]


def _nearest(places: Array, points: Array) -> Array:
    from fastml.metrics import pairwise_distances_argmin

    return pairwise_distances_argmin(places, points) if len(places) else np.empty(0, np.intp)


def _add_legend(ax: Axes, keys: list[tuple[str, Any, str]]) -> None:
    """Each key is a name, a colour and a marker."""
    from matplotlib.lines import Line2D

    handles = [Line2D([], [], linestyle="", marker=marker, color=colour) for _, colour, marker in keys]
    legend_beside(ax, handles, [name for name, _, _ in keys])


def _by_k(choice: KChoice, scores: Array, name: str, ax: Any) -> Axes:
    ax = axes_or_current(ax)
    ax.plot(choice.ks, scores, marker="o", markersize=4)
    ax.axvline(choice.k, color="0.5", linestyle="--", linewidth=1, label=f"best silhouette: k = {choice.k}")
    ax.set(xlabel="clusters, k", ylabel=name)
    ax.locator_params(axis="x", integer=True)
    ax.legend(frameon=False)
    return ax


@documented
def elbow(choice: KChoice, *, ax: Axes | None = None) -> Axes:
    """Draw the inertia against the number of clusters. A good number is where the fall levels off.

    Parameters
    ----------
    {choice, ax}

    Returns
    -------
    {ax.drawn}

    Examples
    --------
    >>> from fastml import cluster, plot
    >>> X = [[x + i / 20, y] for x, y in [(0, 0), (9, 0), (0, 9)] for i in range(20)]
    >>> choice = cluster.choose_k(X, [2, 3, 4], random_state=0)
    >>> plot.elbow(choice).get_ylabel()
    'inertia'
    """
    ax = _by_k(choice, choice.inertia, "inertia", ax)
    ax.set_ylim(bottom=0)
    return ax


@documented
def silhouette_curve(choice: KChoice, *, ax: Axes | None = None) -> Axes:
    """Draw the mean silhouette against the number of clusters. The higher it is, the better they stand apart.

    Parameters
    ----------
    {choice, ax}

    Returns
    -------
    {ax.drawn}

    Examples
    --------
    >>> from fastml import cluster, plot
    >>> X = [[x + i / 20, y] for x, y in [(0, 0), (9, 0), (0, 9)] for i in range(20)]
    >>> choice = cluster.choose_k(X, [2, 3, 4], random_state=0)
    >>> plot.silhouette_curve(choice).get_legend().get_texts()[0].get_text()
    'best silhouette: k = 3'
    """
    return _by_k(choice, choice.silhouette, "mean silhouette", ax)
