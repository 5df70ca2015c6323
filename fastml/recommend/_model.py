"""What can be asked of any fitted recommender."""

from __future__ import annotations

import warnings
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._core.data.frames import is_frame
from fastml._core.data.sparse import Csr, checked, is_sparse
from fastml._core.data.validation import Array, as_integer, as_vector, fitted_array, require_choice
from fastml._core.estimator import Estimator, public, require_same_names
from fastml._core.geometry.metric import EUCLIDEAN, PRODUCT
from fastml._core.runtime.limits import require_memory
from fastml._core.runtime.progress import progress
from fastml._kernels.distance.tile import PointTile
from fastml._kernels.neighbors.brute_force import BruteForceSearch
from fastml._kernels.neighbors.pair_rule import BarredPairs
from fastml.recommend._glossary import documented
from fastml.recommend._held_out import RankingScores, half_of_each, ranking_scores
from fastml.recommend._interactions import (
    CompressedRows,
    Directory,
    Interactions,
    as_rows,
    id_names,
    is_one,
    pair_keys,
    read,
    rows_of,
)


@public
class Recommendations(NamedTuple):
    """Items, best first, and their scores. For a batch, each field is a list with an array for each member.

    Attributes
    ----------
    items : ndarray or list of ndarray
        The items' ids.
    scores : ndarray or list of ndarray
        Their scores, falling.

    Examples
    --------
    >>> from fastml.recommend import MostPopular
    >>> items, scores = MostPopular().fit(["ann", "bo"], ["tea", "jam"]).recommend("ann")
    >>> items.tolist(), scores.tolist()
    (['jam'], [0.5])
    """

    items: Any
    scores: Any


def as_recommendations(ids: Array, places: Array, scores: Array, one: bool) -> Recommendations:
    """A place beyond the ids ends its row."""
    counts = (places < len(ids)).sum(axis=1)
    items, values = list(ids[places.clip(max=len(ids) - 1)]), list(scores)
    for row in (counts < places.shape[1]).nonzero()[0]:
        items[row], values[row] = items[row][: counts[row]], values[row][: counts[row]]
    return Recommendations(items[0], values[0]) if one else Recommendations(items, values)


def _greatest_products(users: Array, items: Array, k: int, starts: Array, barred: Array) -> tuple[Array, Array]:
    """Each user's k greatest dot products with the items that are not barred to them, and those items' places."""
    rows, columns = EUCLIDEAN.finite_rows(-users, "user_factors_"), EUCLIDEAN.finite_rows(items, "item_factors_")
    keys, places = BruteForceSearch(PointTile(PRODUCT, rows, columns, True)).nearest(k, BarredPairs(starts, barred))
    return -keys, places


@documented
class Recommender(Estimator):
    """A user's score for an item is the dot product of their vectors, plus a constant for the user.

    A vector of zeros says that nothing is known of the user's taste. Such a user gets the scores common to all.
    """

    _derived: ClassVar[tuple[str, ...]] = ("_users", "_items")
    user_ids_: Array
    item_ids_: Array
    _seen_starts: Array
    _seen_items: Array
    _id_names: list[str] | None = None
    verbose: bool = False

    def _keep(self, data: Interactions, seen: CompressedRows, **fitted: Any) -> Self:
        ids = {"user_ids_": data.user_ids, "item_ids_": data.item_ids, "_id_names": data.id_names}
        self._commit(None, len(data.item_ids), _seen_starts=seen.starts, _seen_items=seen.columns, **ids, **fitted)
        self._restore()
        return self

    def _restore(self) -> None:
        self._users, self._items = Directory(self.user_ids_, "user"), Directory(self.item_ids_, "item")
        seen = checked(Csr(np.ones(len(self._seen_items), np.float32), self._seen_items, *self._layout()), "seen")
        self._seen_starts, self._seen_items = seen.indptr, seen.indices

    def _layout(self) -> tuple[Array, tuple[int, int]]:
        return self._seen_starts, (len(self.user_ids_), len(self.item_ids_))

    def _read(self, X: Any, items: Any, values: Any) -> Interactions:
        return read(X, items, values)

    def _user_vectors(self, users: Array) -> tuple[Array, Array]:
        """Their vectors and constants."""
        raise NotImplementedError

    def _item_vectors(self) -> Array:
        raise NotImplementedError

    def _common_scores(self) -> Array:
        """Each item's product with a user whose taste is unknown."""
        raise NotImplementedError

    def _fold_in(self, histories: Csr) -> tuple[Array, Array]:
        """The vectors and constants of new users. A row may repeat an item, or hold a zero."""
        raise NotImplementedError

    def _default_values(self, count: int) -> Array:
        return np.ones(count)

    def _scores(self, products: Array) -> Array:
        return products

    def recommend(
        self,
        users: Any,
        n: int = 10,
        *,
        allow: ArrayLike | None = None,
        exclude: ArrayLike | None = None,
        unknown: str = "error",
    ) -> Recommendations:
        """The best items that a user has not seen, for one user or for each of a list.

        A user of whose taste nothing is known gets the popular items: those that the most users have, or from
        `ExplicitALS` the best rated.

        Parameters
        ----------
        users : id or array-like of ids
            Whom to recommend to.
        {n, allow, exclude}
        unknown : {"error", "popular"}, default="error"
            Whether a user whom `fit` never saw is an error, or gets the popular items.

        Returns
        -------
        Recommendations
            The `items` and their `scores`: two arrays for one user, and two lists of arrays for several.
        """
        self._require_fitted()
        require_choice(unknown, "unknown", ("error", "popular"))
        remedy = "Pass unknown='popular' to give such users the popular items, or use recommend_new."
        places = self._users.require(users, remedy) if unknown == "error" else self._users.find(users)
        if not len(places):
            return Recommendations([], [])
        return as_recommendations(*self._rank(*self._look_up(places), n, allow, exclude), is_one(users))

    def recommend_new(
        self,
        items: ArrayLike,
        values: ArrayLike | None = None,
        n: int = 10,
        *,
        allow: ArrayLike | None = None,
        exclude: ArrayLike | None = None,
        unknown: str = "error",
    ) -> Recommendations:
        """The best items for a new user with a given history, without fitting again.

        An empty history gets the popular items, as in `recommend`.

        Parameters
        ----------
        {items.history, values.history, n, allow, exclude, unknown.history}

        Returns
        -------
        Recommendations
            The `items` and their `scores`, as two arrays. No item in the history is among them.
        """
        history = self._history(items, values, unknown)
        return as_recommendations(*self._rank(*self._fold_in(history), history, n, allow, exclude), True)

    def evaluate(
        self,
        X: Any,
        items: ArrayLike | None = None,
        values: ArrayLike | None = None,
        *,
        k: int = 10,
        unknown: str = "ignore",
    ) -> RankingScores:
        """Precision, recall and NDCG of each user's first k recommendations, on interactions held out of the fit.

        A held-out item is one to find if its value is positive and the user had not seen it in `fit`. An item that
        `fit` never saw counts as missed. Users with nothing to find are left out.

        Parameters
        ----------
        {X.interactions}
            A matrix must have a row for each of `user_ids_` and a column for each of `item_ids_`.
        {items.column, values.column}
        k : int, default=10
            The length of each user's list.
        unknown : {"ignore", "popular", "fold_in"}, default="ignore"
            What to do about users whom `fit` never saw: leave them out; give them the popular items; or take a
            random half of each one's interactions as a history, as `recommend_new` would, and look for the other half.

        Returns
        -------
        RankingScores
            The mean `precision`, `recall` and `ndcg`, and the number of users judged, `n_users`.
        """
        require_choice(unknown, "unknown", ("ignore", "popular", "fold_in"))
        return self._judge(*self._held_out(X, items, values), as_integer(k, "k", 1), unknown)

    def _look_up(self, users: Array) -> tuple[Array, Array, Csr]:
        """The vectors, constants and seen items of users by place. Those at -1 have zeros, and have seen nothing."""
        known = users >= 0
        vectors, constants = self._user_vectors(users)
        vectors[~known] = constants[~known] = 0
        seen = Csr(self._seen_items, self._seen_items, *self._layout())[users[known]]
        starts = seen.indptr[np.concatenate([[0], known.cumsum()])]
        return vectors, constants, Csr(seen.data, seen.indices, starts, (len(users), seen.shape[1]))

    def _history(self, items: Any, values: Any, unknown: str) -> Csr:
        self._require_fitted()
        require_choice(unknown, "unknown", ("error", "ignore"))
        remedy = "Pass unknown='ignore' to leave such items out of the history."
        places = self._items.require(items, remedy) if unknown == "error" else self._items.find(items)
        amounts = (
            self._default_values(len(places))
            if values is None
            else as_vector(np.atleast_1d(values), "values", len(places))
        )
        known = places >= 0
        return as_rows(np.zeros(known.sum(), np.intp), places[known], amounts[known], (1, len(self.item_ids_)))

    def _rank(
        self, vectors: Array, constants: Array, seen: Csr, n: int, allow: Any = None, exclude: Any = None
    ) -> tuple[Array, Array, Array]:
        """The ids on offer, and each user's best places among them and their scores."""
        offered: slice | Array = slice(None)
        ids = self.item_ids_
        if allow is not None or exclude is not None:
            wanted = np.full(len(ids) + 1, allow is None)  # unknown ids, at -1, fall on the spare
            wanted[self._items.find(() if allow is None else allow)] = True
            wanted[self._items.find(() if exclude is None else exclude)] = False
            offered = wanted[:-1]
            kept = wanted[seen.indices]
            barred = (wanted.cumsum(dtype=np.int32) - 1)[seen.indices[kept]]
            ids = ids[offered]
            seen = Csr(barred, barred, np.concatenate([[0], kept.cumsum()])[seen.indptr], (len(seen), len(ids)))
        if not (k := min(as_integer(n, "n", 1), len(ids))):
            return ids, np.empty((len(vectors), 0), np.intp), np.empty((len(vectors), 0))
        require_memory(40 * k * len(vectors), "The recommendations", "Ask for fewer users at a time.")
        with progress(self.verbose and len(vectors) > 1, "recommending"):
            products, places = _greatest_products(vectors, self._item_vectors()[offered], k, seen.indptr, seen.indices)
        if len(cold := np.flatnonzero(~vectors.any(axis=1))):
            common, seen = self._common_scores()[offered, None], seen[cold]
            products[cold], places[cold] = _greatest_products(
                np.ones((len(cold), 1)), common, k, seen.indptr, seen.indices
            )
        return ids, places, self._scores(constants[:, None] + products)

    def _require_same_columns(self, X: Any) -> None:
        if self._id_names and is_frame(X) and (names := id_names(X)):
            require_same_names(self._id_names, names)

    def _held_out(self, X: Any, items: Any, values: Any) -> tuple[Interactions, Array, Array]:
        """The interactions, and the place in the model of each of their users and of their items, or else -1."""
        self._require_fitted()
        data, shape = self._read(X, items, values), self._layout()[1]
        if not is_sparse(X):
            self._require_same_columns(X)
            return data, self._users.find(data.user_ids), self._items.find(data.item_ids)
        if X.shape != shape:
            raise ValueError(
                f"X has shape {X.shape}, but the model has {shape[0]:,} users and {shape[1]:,} items. Hold out entries "
                "of the matrix and keep its shape, or give the interactions as columns of ids."
            )
        return data, data.user_ids, data.item_ids

    def _repeats_the_fit(self, data: Interactions) -> bool:
        """Whether a matrix of the fitted shape has an entry where the fitted one had."""
        n_items = len(self.item_ids_)
        seen = pair_keys(rows_of(self._seen_starts), self._seen_items, n_items)
        return bool(np.isin(pair_keys(data.users, data.items, n_items), seen).any())

    def _judge(self, data: Interactions, users: Array, items: Array, k: int, unknown: str) -> RankingScores:
        n_items, is_new = len(self.item_ids_), items < 0
        width = n_items + 1 + is_new.sum()  # after the model's items come the end of a list, and the new items
        rows, columns = data.users, np.where(is_new, n_items + is_new.cumsum(), items)[data.items]
        vectors, constants, seen = self._look_up(users)
        is_stranger, wanted = users[rows] < 0, data.values > 0
        if unknown == "ignore":
            wanted &= ~is_stranger
        elif unknown == "fold_in" and is_stranger.any():
            shown = is_stranger & half_of_each(rows, data.items)
            wanted &= ~shown
            shown &= columns < n_items
            histories = as_rows(rows[shown], columns[shown], data.values[shown], seen.shape)
            vectors[users < 0], constants[users < 0] = self._fold_in(histories[users < 0])
            barred = np.concatenate([seen.indices, columns[shown]])
            seen = as_rows(np.concatenate([rows_of(seen.indptr), rows[shown]]), barred, barred, seen.shape)
        keys = np.setdiff1d(
            pair_keys(rows[wanted], columns[wanted], width), pair_keys(rows_of(seen.indptr), seen.indices, width)
        )
        if not len(keys):
            raise ValueError(
                "There is nothing to find: each of these interactions was seen in `fit`, has no positive value, or is "
                "an unknown user's. Give interactions that were held out of the fit."
            )
        judged, n_wanted = np.unique(keys // width, return_counts=True)
        _, places, _ = self._rank(vectors[judged], constants[judged], seen[judged], k)
        return ranking_scores(np.isin(pair_keys(judged[:, None], places.clip(max=n_items), width), keys), n_wanted, k)


@documented
class ClickRecommender(Recommender):
    """For values that count clicks, plays or purchases, and so add up."""

    popularity_: Array

    def _read(self, X: Any, items: Any, values: Any) -> Interactions:
        data = read(X, items, values)
        return data if is_sparse(X) else data.summed()

    def _common_scores(self) -> Array:
        return fitted_array(self.popularity_, "popularity_", len(self.item_ids_))

    def score(self, X: Any, items: ArrayLike | None = None, values: ArrayLike | None = None) -> float:
        """NDCG at 10 on held-out interactions, which is what `GridSearchCV` and `cross_val_score` compare.

        It is ``evaluate(X, unknown="fold_in").ndcg``, so any way of splitting the interactions gives a score.

        Parameters
        ----------
        {X.interactions}
            A matrix holds more interactions of the fitted users if it has the fitted shape and shares no entry with
            the fitted matrix. Otherwise its rows are new users, as they are when scikit-learn splits a matrix.
        {items.column, values.column}

        Returns
        -------
        float
            From 0 to 1, and the greater the better.
        """
        self._require_fitted()
        if not is_sparse(X) or X.shape[1:] != (len(self.item_ids_),):
            return self.evaluate(X, items, values, unknown="fold_in").ndcg
        data = self._read(X, items, values)
        users = np.full(len(data.user_ids), -1)
        if len(users) == len(self.user_ids_):
            if self._repeats_the_fit(data):
                warnings.warn(
                    "X has the fitted shape, but shares entries with the fitted matrix, so its rows are scored as new "
                    "users. If they are the fitted users, call evaluate(X).",
                    stacklevel=2,
                )
            else:
                users = data.user_ids
        return self._judge(data, users, data.item_ids, 10, "fold_in").ndcg
