"""Pictures of a clustering, and of the choice of k."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from fastml._core.data.frames import column_names
from fastml._core.data.targets import as_labels, encode_labels
from fastml._core.data.validation import Array, as_matrix, require_choice, require_finite
from fastml.plot._axes import axes_or_new

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from fastml.cluster import KChoice

_MOST_POINTS = 50_000
_MOST_IN_LEGEND = 20
_NOISE_COLOUR = "0.62"


def clusters(
    X: ArrayLike,
    labels: ArrayLike,
    centers: ArrayLike | None = None,
    *,
    projection: str = "pca",
    noise: Any = -1,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the points coloured by label, with crosses at the `centers`, and return the axes.

    Beyond 50,000 points, a random sample is drawn. A frame's column names label the axes.

    Parameters
    ----------
    projection
        With "pca", points of more than two features are placed by their first two principal components. With "tsne",
        any points are placed by `manifold.TSNE`, and each centre is drawn on its nearest point.
    noise
        The label, or a list of labels, of the points in no cluster. They are drawn small and grey, beneath the rest.
        None means that every label is a cluster.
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
    titles = [str(name) for name in column_names(X) or ("feature 1", "feature 2")]
    if projection == "tsne":
        points, places, titles = _by_tsne(points, places)
    elif points.shape[1] > 2:
        points, places, titles = _by_pca(points, places)
    elif points.shape[1] == 1:
        points, places = np.column_stack([points, codes]), np.column_stack([places, np.arange(len(places))])
        titles = [titles[0], "cluster"]

    ax = axes_or_new(ax)
    colours = _palette(len(names), greys=codes.min() >= 0)
    size = float(np.clip(20_000 / len(points), 1, 30))
    style: dict[str, Any] = {"linewidths": 0, "rasterized": len(points) > 5000}
    members, strays = points[codes >= 0], points[codes < 0]
    if len(strays):
        ax.scatter(strays[:, 0], strays[:, -1], s=max(size / 2, 1), color=_NOISE_COLOUR, **style)
    ax.scatter(members[:, 0], members[:, -1], s=size, c=colours[codes[codes >= 0]], **style)
    if len(places):
        ax.scatter(places[:, 0], places[:, -1], s=60, marker="X", color="black", edgecolors="white", linewidths=0.8)
    ax.set_xlabel(titles[0], parse_math=False, usetex=False)
    ax.set_ylabel(titles[-1], parse_math=False, usetex=False)
    if len(names) <= _MOST_IN_LEGEND:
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
    titles = [f"component {i} ({share:.0%} of variance)" for i, share in enumerate(pca.explained_variance_ratio_, 1)]
    return points, places, titles


def _by_tsne(points: Array, places: Array) -> tuple[Array, Array, list[str]]:
    from fastml.manifold import TSNE
    from fastml.metrics import pairwise_distances_argmin

    mapped = TSNE(perplexity=min(30, len(points) / 3), random_state=0).fit(points).embedding_
    places = mapped[pairwise_distances_argmin(places, points)] if len(places) else places
    return mapped, places, ["t-SNE 1", "t-SNE 2"]


def _add_legend(ax: "Axes", keys: list[tuple[str, Any, str]]) -> None:
    """Each key is a name, a colour and a marker."""
    from matplotlib.lines import Line2D

    legend = ax.legend(
        [Line2D([], [], linestyle="", marker=marker, color=colour) for _, colour, marker in keys],
        ["?"] * len(keys),
        loc="center left",
        bbox_to_anchor=(1, 0.5),
        frameon=False,
        fontsize="small",
        labelspacing=0.25,
    )
    for text, (name, _, _) in zip(legend.get_texts(), keys, strict=True):
        text.set(text=name, parse_math=False, usetex=False)


def _palette(count: int, greys: bool) -> Array:
    from matplotlib import colormaps

    listed = colormaps["tab20"](np.r_[0:20:2, 1:20:2])  # the ten strong colours, then their pale partners
    if not greys:
        listed = listed[np.ptp(listed[:, :3], axis=1) > 0]
    if count <= len(listed):
        return listed[:count]
    return colormaps["turbo"](np.arange(count) * 0.618034 % 1)


def _by_k(choice: "KChoice", scores: Array, name: str, ax: Any) -> "Axes":
    from matplotlib.ticker import MaxNLocator

    ax = axes_or_new(ax)
    ax.plot(choice.ks, scores, marker="o", markersize=4)
    ax.axvline(choice.k, color="0.5", linestyle="--", linewidth=1, label=f"best silhouette: k = {choice.k}")
    ax.set(xlabel="clusters, k", ylabel=name)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(frameon=False)
    return ax


def elbow(choice: "KChoice", *, ax: "Axes | None" = None) -> "Axes":
    """Draw inertia against k from the result of `choose_k`, and return the axes."""
    ax = _by_k(choice, choice.inertia, "inertia", ax)
    ax.set_ylim(bottom=0)
    return ax


def silhouette_curve(choice: "KChoice", *, ax: "Axes | None" = None) -> "Axes":
    """Draw the mean silhouette against k from the result of `choose_k`, and return the axes."""
    return _by_k(choice, choice.silhouette, "mean silhouette", ax)
