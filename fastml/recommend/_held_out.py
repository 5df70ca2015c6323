"""Judging ranked lists by the interactions that were held out of the fit."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastml._core.data.validation import Array
from fastml._core.estimator import public


@public
class RankingScores(NamedTuple):
    """How well a model's first k recommendations find the held-out items. Each score is a mean over the users.

    Attributes
    ----------
    precision : float
        The number of hits, divided by k. A hit is a recommended item that is among the user's held-out items.
    recall : float
        The number of hits, divided by the number of the user's held-out items.
    ndcg : float
        Normalised discounted cumulative gain. A hit at rank r, counted from 1, gains 1 / log2(r + 1), and the sum is
        divided by that of a perfect list.
    n_users : int
        The number of users who were judged.

    Examples
    --------
    >>> from fastml.recommend import MostPopular
    >>> model = MostPopular().fit(["ann", "bo", "cy", "cy"], ["tea", "tea", "jam", "rye"])
    >>> model.evaluate(["ann"], ["jam"], k=2)
    RankingScores(precision=0.5, recall=1.0, ndcg=1.0, n_users=1)
    """

    precision: float
    recall: float
    ndcg: float
    n_users: int


def ranking_scores(hits: Array, n_wanted: Array, k: int) -> RankingScores:
    """From whether each user's item at each rank is a hit (Järvelin and Kekäläinen, 2002). Lists may end before k."""
    n_ideal = n_wanted.clip(max=min(k, n_wanted.max()))
    discounts = 1 / np.log2(2 + np.arange(max(hits.shape[1], n_ideal.max())))
    gains, n_hits = (hits * discounts[: hits.shape[1]]).sum(axis=1), hits.sum(axis=1)
    ndcg = gains / discounts.cumsum()[n_ideal - 1]
    return RankingScores(float(n_hits.mean() / k), float((n_hits / n_wanted).mean()), float(ndcg.mean()), len(hits))


def half_of_each(users: Array, items: Array) -> Array:
    """Flags on a random half of each user's entries, rounded down. The draw is fixed, and ignores their order."""
    order = np.lexsort((items, users))
    order = order[np.lexsort((np.random.default_rng(0).random(len(order)), users[order]))]
    ranks = np.arange(len(order)) - users[order].searchsorted(users[order])
    flags = np.empty(len(order), bool)
    flags[order] = ranks % 2 == 1
    return flags
