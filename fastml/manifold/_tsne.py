"""t-distributed stochastic neighbour embedding."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from fastml._core.data.sparse import Csr, Matrix, as_any_matrix
from fastml._core.data.validation import Array, as_integer, as_real, require_choice
from fastml._core.docstrings import documented
from fastml._core.estimator import Transformer, as_random_state, public
from fastml._core.runtime.limits import require_memory
from fastml._core.runtime.progress import Report, progress
from fastml._core.runtime.threads import jobs
from fastml._kernels.manifold.affinities import Affinities, conditional_probabilities
from fastml._kernels.manifold.layout import Layout
from fastml.manifold._neighbours import nearest_in_graph, nearest_others
from fastml.manifold._start import starting_map

_EARLY_STEPS = 250
_STEPS_PER_CHECK = 50
_BYTES_PER_NEIGHBOUR = 36  # at the peak
_MOST_SAMPLES = 2**30  # so that a row of the affinities can be counted in 32 bits


class _Stage(NamedTuple):
    end: int  # the steps taken, in this stage and those before
    exaggeration: float
    momentum: float
    patience: int  # the steps allowed since the least divergence


def _as_positive(value: Any, name: str) -> float:
    if not 0 < (number := as_real(value, name)) < math.inf:
        raise ValueError(f"{name} must be positive and finite; got {value}.")
    return number


def _descend(layout: Layout, stages: list[_Stage], learning_rate: float, least_gradient: float, report: Report) -> int:
    """Run each stage until it ends or stalls, and return the steps taken."""
    step = 0
    for stage in stages:
        layout.come_to_rest()
        least = math.inf
        step_of_least = step
        can_stall = stage.end - step > stage.patience
        while step < stage.end:
            count = min(_STEPS_PER_CHECK, stage.end - step)
            gradient = layout.descend(count, stage.exaggeration, stage.momentum, learning_rate)
            step += count
            report(step, stages[-1].end)
            if gradient <= least_gradient:
                break
            if can_stall:
                if (divergence := layout.divergence()) < least:
                    least = divergence
                    step_of_least = step
                elif step - step_of_least > stage.patience:
                    break
    return step


@public
@documented
class TSNE(Transformer):
    """t-SNE: place samples on a map of up to three dimensions, so that near neighbours stay near.

    The neighbours are exact. The repulsion between distant points is approximated, typically within 1% at the default
    `angle`. There is no `transform` for new samples.

    Parameters
    ----------
    n_components : int, default=2
        The dimensions of the map: 1, 2 or 3.
    perplexity : float, default=30.0
        Roughly how many neighbours each sample keeps near. It must be less than the number of samples.
    early_exaggeration : float, default=12.0
        The factor on the attraction in the first 250 steps, during which clusters form.
    learning_rate : float or "auto", default="auto"
        The size of a step. "auto" is ``n_samples / early_exaggeration / 4``, and at least 50.
    max_iter : int, default=1000
        The most steps to take; at least 250. Reaching it gives no warning.
    n_iter_without_progress : int, default=300
        The descent stops after so many steps with no lower divergence. It is checked every 50 steps.
    min_grad_norm : float, default=1e-7
        It also stops at a gradient this short.
    {metric}, default="euclidean"
        With "precomputed", X is a square matrix of distances, or a sparse graph that stores at least ``3 * perplexity +
        1`` neighbours of each sample.
    {metric_params}
    init : {"pca", "random"} or array-like of shape (n_samples, n_components), default="pca"
        The map to start from. Precomputed distances cannot use "pca".
    {verbose, random_state}
    method : {"barnes_hut", "exact"}, default="barnes_hut"
        "exact" counts every pair, in time and memory that grow as the square of the samples.
    angle : float, default=0.5
        From 0 to 1. A group of points repels as one if its width is at most this share of its distance.
    {n_jobs}

    Attributes
    ----------
    embedding_ : ndarray of shape (n_samples, n_components)
        The map, as float32.
    kl_divergence_ : float
        The Kullback-Leibler divergence of the map's similarities from the data's.
    learning_rate_ : float
        The learning rate that was used.
    n_iter_ : int
        The number of the last step, counting from 0.
    {n_features_in_, feature_names_in_}

    Examples
    --------
    >>> import numpy as np
    >>> from fastml.manifold import TSNE
    >>> X = np.random.default_rng(0).normal(size=(300, 10)) + 8 * (np.arange(300) % 3)[:, None]
    >>> TSNE(random_state=0).fit_transform(X).shape
    (300, 2)
    """

    embedding_: Array
    kl_divergence_: float
    learning_rate_: float
    n_iter_: int

    def __init__(
        self,
        n_components: int = 2,
        *,
        perplexity: float = 30.0,
        early_exaggeration: float = 12.0,
        learning_rate: float | str = "auto",
        max_iter: int = 1000,
        n_iter_without_progress: int = 300,
        min_grad_norm: float = 1e-7,
        metric: Any = "euclidean",
        metric_params: Mapping[str, Any] | None = None,
        init: Any = "pca",
        verbose: int = 0,
        random_state: Any = None,
        method: str = "barnes_hut",
        angle: float = 0.5,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.perplexity = perplexity
        self.early_exaggeration = early_exaggeration
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.n_iter_without_progress = n_iter_without_progress
        self.min_grad_norm = min_grad_norm
        self.metric = metric
        self.metric_params = metric_params
        self.init = init
        self.verbose = verbose
        self.random_state = random_state
        self.method = method
        self.angle = angle
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Make the map of X.

        Parameters
        ----------
        {X.or_distances, y.ignored}

        Returns
        -------
        {self}
        """
        points = as_any_matrix(X, "X")
        self._check_shape(points)
        if (n_components := as_integer(self.n_components, "n_components", 1)) > 3:
            raise ValueError(f"n_components must be 1, 2 or 3; got {n_components}.")
        angle = self._angle()
        stages = self._stages()
        learning_rate = self._learning_rate(len(points))
        least_gradient = as_real(self.min_grad_norm, "min_grad_norm", 0)
        k = self._neighbour_count(len(points))
        with jobs(self.n_jobs):
            start = np.zeros((len(points), max(n_components, 2)))  # a line is a plane's first axis
            start[:, :n_components] = starting_map(self.init, points, n_components, as_random_state(self.random_state))
            layout = Layout(self._affinities(X, points, k), start, angle)
            with progress(self.verbose, "t-SNE", nested=False) as report:
                n_steps = _descend(layout, stages, learning_rate, least_gradient, report)
            return self._commit(
                X,
                points.shape[1],
                embedding_=np.ascontiguousarray(layout.embedding()[:, :n_components]),
                kl_divergence_=layout.divergence(),
                learning_rate_=learning_rate,
                n_iter_=n_steps - 1,
            )

    def fit_transform(self, X: Any, y: Any = None) -> Array:  # type: ignore[override]
        """Make the map of X, and return it.

        Parameters
        ----------
        {X.or_distances, y.ignored}

        Returns
        -------
        embedding : ndarray of shape (n_samples, n_components)
        """
        return self.fit(X, y).embedding_

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the map's columns.

        Parameters
        ----------
        {input_features}

        Returns
        -------
        names : ndarray of str
        """
        self._require_fitted()
        return self._numbered_names(self.embedding_.shape[1], input_features)

    def _check_shape(self, points: Matrix) -> None:
        if not 2 <= len(points) <= _MOST_SAMPLES:
            raise ValueError(f"t-SNE needs from 2 to {_MOST_SAMPLES:,} samples; X has {len(points)} sample(s).")
        if self.metric == "precomputed":
            if isinstance(self.init, str) and self.init == "pca":
                raise ValueError('init="pca" needs points, so it cannot go with metric="precomputed". Use "random".')
            if points.shape[1] != len(points):
                raise ValueError(f"Precomputed X must be a square distance matrix; got shape {points.shape}.")
            if isinstance(points, np.ndarray) and points[0, 0] > 0 and (points.diagonal() >= points.max(axis=1)).all():
                raise ValueError("Precomputed X is greatest on its diagonal, so it holds similarities. Give distances.")

    def _angle(self) -> float:
        require_choice(self.method, "method", ("barnes_hut", "exact"))
        if (angle := as_real(self.angle, "angle", 0)) > 1:
            raise ValueError(f"angle must be between 0 and 1; got {angle}.")
        return 0.0 if self.method == "exact" else angle

    def _stages(self) -> list[_Stage]:
        exaggeration = _as_positive(as_real(self.early_exaggeration, "early_exaggeration", 1), "early_exaggeration")
        max_iter = as_integer(self.max_iter, "max_iter", _EARLY_STEPS)
        patience = as_integer(self.n_iter_without_progress, "n_iter_without_progress", -1)
        return [_Stage(_EARLY_STEPS, exaggeration, 0.5, _EARLY_STEPS), _Stage(max_iter, 1.0, 0.8, patience)]

    def _learning_rate(self, n: int) -> float:
        if not isinstance(self.learning_rate, str):
            return _as_positive(self.learning_rate, "learning_rate")
        require_choice(self.learning_rate, "learning_rate", ("auto",))
        return max(n / float(self.early_exaggeration) / 4, 50.0)  # Belkina et al. (2019)

    def _neighbour_count(self, n: int) -> int:
        if (perplexity := _as_positive(self.perplexity, "perplexity")) >= n:
            raise ValueError(f"perplexity ({self.perplexity}) must be less than n_samples ({n}).")
        k = n - 1 if self.method == "exact" else min(n - 1, int(3 * perplexity + 1))
        instead = 'Use method="barnes_hut".' if self.method == "exact" else "Lower perplexity, or map a sample."
        require_memory(_BYTES_PER_NEIGHBOUR * n * k, f"{k:,} neighbours for each of {n:,} samples", instead)
        return k

    def _affinities(self, X: Any, points: Matrix, k: int) -> Affinities:
        if self.metric == "precomputed" and isinstance(points, Csr):
            distances, indices = nearest_in_graph(X, k)  # `points` has lost its stored zeros
        else:
            with progress(self.verbose, "neighbours"):
                distances, indices = nearest_others(points, k, self.metric, self.metric_params or {})
        probabilities = conditional_probabilities(distances, float(self.perplexity))
        del distances
        return Affinities(indices, probabilities)
