"""Building the tree."""

from __future__ import annotations

from typing import Any

from numpy.typing import ArrayLike

from fastml._core.data.validation import Array, as_matrix, require_choice, require_finite
from fastml._core.geometry.linkage_methods import METHODS, ON_SQUARES
from fastml._core.runtime.progress import progress
from fastml.hierarchy._cut import fcluster
from fastml.hierarchy._engines import build_tree
from fastml.hierarchy._glossary import documented
from fastml.hierarchy._input import Points, condensed_form, read
from fastml.hierarchy._ordering import order_leaves, require_room_to_order


def _is_euclidean(points: Points, arguments: dict[str, Any]) -> bool:
    return (
        points.metric.name in ("euclidean", "minkowski") and arguments.get("p", 2) == 2 and arguments.get("w") is None
    )


@documented
def linkage(
    y: ArrayLike,
    method: str = "single",
    metric: Any = None,
    optimal_ordering: bool = False,
    *,
    verbose: bool = False,
    **kwargs: Any,
) -> Array:
    """Build a tree by merging the two nearest clusters until one is left.

    Parameters
    ----------
    {y}
    method : str, default="single"
        The distance between two clusters. Each but the last has a function of its own name.

        - "single", "complete" and "average": the least, greatest and mean distance between their members.
        - "weighted": the mean of the distances from a cluster's two parts.
        - "ward", "centroid" and "median": measures between their centres, which need Euclidean distances.
        - "median_pairwise": the median distance between their members.
    {metric}
    optimal_ordering : bool, default=False
        Whether to order the leaves as `optimal_leaf_ordering` does.
    {verbose}
    **kwargs
        The metric's own arguments.

    Returns
    -------
    {Z.result}

    Examples
    --------
    >>> from fastml.hierarchy import linkage
    >>> linkage([[0], [1], [5], [12]], "average")
    array([[ 0. ,  1. ,  1. ,  2. ],
           [ 2. ,  4. ,  4.5,  3. ],
           [ 3. ,  5. , 10. ,  4. ]])
    """
    if type(method) is not str or method not in METHODS:
        require_choice(method, "method", METHODS)
    source = read(y, metric, kwargs)
    if (
        (metric or kwargs)
        and METHODS[method] in ON_SQUARES
        and isinstance(source, Points)
        and not _is_euclidean(source, kwargs)
    ):
        raise ValueError(f"Method {method!r} requires the plain Euclidean metric; got {metric!r}.")
    if optimal_ordering:
        require_room_to_order(source.n)
    if verbose:
        with progress(verbose, f"{method} linkage"):
            Z = build_tree(source, METHODS[method])
    else:
        Z = build_tree(source, METHODS[method])
    return order_leaves(Z, condensed_form(source)) if optimal_ordering else Z


@documented
def single(y: ArrayLike, metric: Any = None) -> Array:
    """`linkage` by the nearest pair of members.

    Parameters
    ----------
    {y, metric}

    Returns
    -------
    {Z.result}

    Examples
    --------
    >>> from fastml.hierarchy import single
    >>> single([[0], [1], [5], [12]])[:, 2].tolist()
    [1.0, 4.0, 7.0]
    """
    return linkage(y, "single", metric)


@documented
def complete(y: ArrayLike, metric: Any = None) -> Array:
    """`linkage` by the farthest pair of members.

    Parameters
    ----------
    {y, metric}

    Returns
    -------
    {Z.result}

    Examples
    --------
    >>> from fastml.hierarchy import complete
    >>> complete([[0], [1], [5], [12]])[:, 2].tolist()
    [1.0, 5.0, 12.0]
    """
    return linkage(y, "complete", metric)


@documented
def average(y: ArrayLike, metric: Any = None) -> Array:
    """`linkage` by the mean distance between members (UPGMA).

    Parameters
    ----------
    {y, metric}

    Returns
    -------
    {Z.result}

    Examples
    --------
    >>> from fastml.hierarchy import average
    >>> average([[0], [1], [5], [12]])[:, 2].round(2).tolist()
    [1.0, 4.5, 10.0]
    """
    return linkage(y, "average", metric)


@documented
def weighted(y: ArrayLike, metric: Any = None) -> Array:
    """`linkage` by the mean of the distances from the two parts of a cluster (WPGMA).

    Parameters
    ----------
    {y, metric}

    Returns
    -------
    {Z.result}

    Examples
    --------
    >>> from fastml.hierarchy import weighted
    >>> weighted([[0], [1], [5], [12]])[:, 2].tolist()
    [1.0, 4.5, 9.25]
    """
    return linkage(y, "weighted", metric)


@documented
def ward(y: ArrayLike, metric: Any = None) -> Array:
    """`linkage` by the rise in the sum of squares within clusters.

    Parameters
    ----------
    {y, metric.euclidean}

    Returns
    -------
    {Z.result}

    Examples
    --------
    >>> from fastml.hierarchy import ward
    >>> ward([[0], [1], [5], [12]])[:, 2].round(2).tolist()
    [1.0, 5.2, 12.25]
    """
    return linkage(y, "ward", metric)


@documented
def centroid(y: ArrayLike, metric: Any = None) -> Array:
    """`linkage` by the distance between means (UPGMC).

    Parameters
    ----------
    {y, metric.euclidean}

    Returns
    -------
    {Z.result}

    Examples
    --------
    >>> from fastml.hierarchy import centroid
    >>> centroid([[0], [1], [5], [12]])[:, 2].round(2).tolist()
    [1.0, 4.5, 10.0]
    """
    return linkage(y, "centroid", metric)


@documented
def median(y: ArrayLike, metric: Any = None) -> Array:
    """`linkage` by the distance between centres, where a union's centre is midway between its parts' (WPGMC).

    Parameters
    ----------
    {y, metric.euclidean}

    Returns
    -------
    {Z.result}

    Examples
    --------
    >>> from fastml.hierarchy import median
    >>> median([[0], [1], [5], [12]])[:, 2].round(2).tolist()
    [1.0, 4.5, 9.25]
    """
    return linkage(y, "median", metric)


@documented
def fclusterdata(
    X: ArrayLike,
    t: float,
    criterion: str = "inconsistent",
    metric: Any = None,
    depth: int = 2,
    method: str = "single",
    R: Any = None,
) -> Array:
    """Cluster observations in one step: `linkage`, and then `fcluster`.

    Parameters
    ----------
    X : array-like of shape (n, n_features)
        The observations, one in each row.
    {t}
    criterion : {"inconsistent", "distance", "maxclust"}, default="inconsistent"
        Where to cut the tree, as in `fcluster`.
    {metric, depth}
    method : str, default="single"
        The distance between two clusters, as in `linkage`.
    {R}, default=None

    Returns
    -------
    {labels}

    Examples
    --------
    >>> from fastml.hierarchy import fclusterdata
    >>> fclusterdata([[0], [1], [5], [12]], 2, "distance").tolist()
    [1, 1, 2, 3]
    """
    require_finite(points := as_matrix(X, "X"), "X")
    return fcluster(linkage(points, method, metric), t, criterion, depth, R)
