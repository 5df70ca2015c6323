"""The baseline that a recommender has to beat."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._core.data.sparse import Csr
from fastml._core.data.validation import Array
from fastml._core.estimator import public
from fastml.recommend._glossary import documented
from fastml.recommend._model import ClickRecommender


@public
@documented
class MostPopular(ClickRecommender):
    """Recommend to everyone the items that the most users have, apart from those that they have seen.

    It takes the same input as `ImplicitALS` and is judged in the same way, so it shows how much that model gains by
    knowing each user's taste.

    Attributes
    ----------
    {user_ids_, item_ids_, popularity_, n_features_in_}

    Examples
    --------
    >>> from fastml.recommend import MostPopular
    >>> model = MostPopular().fit(["ann", "bo", "bo", "cy"], ["tea", "tea", "jam", "rye"])
    >>> model.recommend("cy").items.tolist()
    ['tea', 'jam']
    """

    def __init__(self) -> None:
        pass

    def fit(self, X: Any, items: ArrayLike | None = None, values: ArrayLike | None = None) -> Self:
        """Count each item's users.

        Parameters
        ----------
        {X.interactions, items.column, values.column}
            Values for the same user and item add up, and the user counts if the sum is positive.

        Returns
        -------
        {self}
        """
        data = self._read(X, items, values)
        seen, _ = data.by_user_and_item(np.ones(len(data.values), np.float32))
        return self._keep(data, seen, popularity_=data.popularity())

    def _user_vectors(self, users: Array) -> tuple[Array, Array]:
        return np.ones((len(users), 1)), np.zeros(len(users))

    def _item_vectors(self) -> Array:
        return self._common_scores()[:, None]

    def _fold_in(self, histories: Csr) -> tuple[Array, Array]:
        return self._user_vectors(np.arange(len(histories)))
