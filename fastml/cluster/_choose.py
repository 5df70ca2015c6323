"""How many clusters there are."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastml._core.data.sparse import as_any_matrix
from fastml._core.data.validation import Array, as_integer
from fastml._core.display import Table
from fastml._core.docstrings import documented
from fastml._core.estimator import ConvergenceWarning, as_random_state, public
from fastml._core.runtime.progress import progress
from fastml.cluster._kmeans import KMeans
from fastml.cluster._structure import shows_structure
from fastml.metrics import calinski_harabasz_score, davies_bouldin_score, silhouette_score


@public
class KChoice(NamedTuple):
    """The result of `choose_k`, which shows as a table in a terminal and in Jupyter.

    Attributes
    ----------
    k : int
        The count with the highest silhouette; the least of equals.
    model : KMeans
        The fit with that count.
    ks : ndarray of shape (n_counts,)
        The counts that were tried, in rising order.
    inertia, silhouette, calinski_harabasz, davies_bouldin : ndarray of shape (n_counts,)
        The scores of each count, which are NaN where they are undefined. For sparse X the last two are all NaN.

    Examples
    --------
    >>> import numpy as np
    >>> from fastml.cluster import choose_k
    >>> X = np.repeat([0, 50, 100], 20)[:, None] + np.tile([-1, 1], 30)[:, None]
    >>> choose_k(X, [2, 3], random_state=0).inertia.round().tolist()
    [25060.0, 60.0]
    """

    k: int
    model: KMeans
    ks: Array
    inertia: Array
    silhouette: Array
    calinski_harabasz: Array
    davies_bouldin: Array

    def __repr__(self) -> str:
        return _table(self).text()

    def _repr_html_(self) -> str:
        return _table(self).html()


def _table(choice: KChoice) -> Table:
    rows = [
        [f"{k}{' *' * (k == choice.k)}", f"{inertia:.6g}", f"{silhouette:.3f}", f"{ratio:.6g}", f"{overlap:.3f}"]
        for k, inertia, silhouette, ratio, overlap in zip(choice.ks.tolist(), *choice[3:], strict=True)
    ]
    notes = [f"* k = {choice.k} has the highest silhouette. Calinski-Harabasz is best high, and Davies-Bouldin low."]
    return Table(["k", "inertia", "silhouette", "Calinski-Harabasz", "Davies-Bouldin"], rows, notes=notes)


def _has_several(labels: Array) -> bool:
    return bool(labels.min() < labels.max())


@documented
def choose_k(
    X: ArrayLike,
    ks: Iterable[int] = range(2, 11),
    *,
    refine: bool = True,
    sample_size: int | None = 20_000,
    random_state: Any = None,
    verbose: bool = False,
    **options: Any,
) -> KChoice:
    """Fit `KMeans` with each count in `ks`, score each fit, and pick by silhouette.

    Some count always scores best, even on noise. So a `ConvergenceWarning` is given if none fits X clearly better
    than it fits one shapeless cloud with the same covariance.

    Parameters
    ----------
    {X.sparse}
    ks : iterable of int, default=range(2, 11)
        The numbers of clusters to try.
    refine : bool, default=True
        Whether to refine each fit, as `KMeans` does. A poor fit makes a good count look bad.
    sample_size : int or None, default=20000
        The silhouette takes time in proportion to the square of the rows. So beyond this many rows, it is found on
        one random sample that serves every count. None sets no limit.
    {random_state, verbose}
    **options : dict
        Further parameters of `KMeans`.

    Returns
    -------
    KChoice
        The best count, its model, and every count's scores.

    Examples
    --------
    >>> import numpy as np
    >>> from fastml.cluster import choose_k
    >>> X = np.random.default_rng(0).normal(size=(90, 2)) + np.repeat([[0, 0], [20, 0], [0, 20]], 30, axis=0)
    >>> choose_k(X, range(2, 6), random_state=0).k
    3
    """
    points = as_any_matrix(X, "X")
    random = as_random_state(random_state)
    if not isinstance(ks, Iterable):
        raise TypeError(f"ks must list the counts to try, as in range(2, 11); got {ks!r}.")
    counts = sorted({as_integer(k, "Each of ks", 1) for k in ks})
    if not counts or not 2 <= counts[-1] < len(points):
        raise ValueError(
            f"ks must include a count above 1, and all must be below the {len(points)} samples; got {counts}."
        )
    sample: slice | Array = slice(None)
    if sample_size is not None and as_integer(sample_size, "sample_size", counts[-1] + 1) < len(points):
        sample = random.permutation(len(points))[:sample_size]
    sampled: Any = points[sample]
    inertia, silhouette, calinski_harabasz, davies_bouldin = np.full((4, len(counts)), np.nan)
    best = None
    highest = -np.inf
    with progress(verbose, "choosing k", nested=False) as report:
        for i, k in enumerate(counts):
            model = KMeans(k, refine=refine, random_state=random, **options).fit(X)
            labels = model.labels_
            inertia[i] = model.inertia_
            if _has_several(labels[sample]):
                silhouette[i] = silhouette_score(sampled, labels[sample], metric=model.metric)
            if _has_several(labels) and isinstance(points, np.ndarray):
                calinski_harabasz[i] = calinski_harabasz_score(points, labels)
                davies_bouldin[i] = davies_bouldin_score(points, labels)
            if silhouette[i] > highest:
                best = model
                highest = silhouette[i]
            report(i + 1, len(counts))
    if best is None:
        raise ValueError("The points of X are all alike, so no count of clusters is better than another.")
    best_first = [counts[i] for i in np.argsort(-silhouette) if counts[i] > 1]
    if not shows_structure(points, best.labels_, best_first, by_direction=best.metric == "cosine"):
        message = (
            f"No count in ks shows real structure: k-means fits X no better than one shapeless cloud, so "
            f"k = {best.n_clusters} may mean nothing. Scale the features, try other counts, or try HDBSCAN."
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return KChoice(best.n_clusters, best, np.array(counts), inertia, silhouette, calinski_harabasz, davies_bouldin)
