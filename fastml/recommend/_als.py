"""Fitting factors to clicks or to ratings."""

from __future__ import annotations

import math
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._core.data.padding import padded_zeros
from fastml._core.data.resolution import SINGLE
from fastml._core.data.sparse import Csr, is_sparse
from fastml._core.data.validation import Array, as_integer, as_real, fitted_array, require_choice
from fastml._core.estimator import as_random_state, public, r2_score
from fastml._core.geometry.search import Search, without_own
from fastml._core.linalg.spectrum import spectrum_of
from fastml._core.runtime.limits import require_memory
from fastml._core.runtime.progress import progress
from fastml._core.storage import State, Upgrades
from fastml._kernels.recommend.als import AlsSolver
from fastml._kernels.recommend.factors import factor_gram, rotate
from fastml.recommend._glossary import documented
from fastml.recommend._held_out import RankingScores
from fastml.recommend._interactions import (
    CompressedRows,
    Interactions,
    added_up,
    as_rows,
    is_one,
    is_pairs,
    rows_of,
    split_pairs,
)
from fastml.recommend._model import ClickRecommender, Recommendations, Recommender, as_recommendations

_TOLERANCE = 1e-3  # of a row's loss in each round; the next round goes on from there


def _as_penalty(regularization: Any) -> float:
    if not 0 < (penalty := as_real(regularization, "regularization")) < 1e30:
        raise ValueError(f"regularization must be positive; got {regularization}.")
    return penalty


@documented
class Als(Recommender):
    user_factors_: Array
    item_factors_: Array
    n_factors: int
    max_iter: int
    random_state: Any

    def _start(self, data: Interactions, extra: int) -> tuple[Array, Array]:
        """Small random factors for the users and the items, padded, with `extra` columns of zeros after them."""
        k, random = as_integer(self.n_factors, "n_factors", 1), as_random_state(self.random_state)
        as_integer(self.max_iter, "max_iter", 1)
        if not len(data.values):
            raise ValueError("There is nothing to learn from: every value is zero.")
        sizes = len(data.user_ids), len(data.item_ids)
        require_memory(12 * (k + 16) * sum(sizes) + 300 * k * k, "The factors", "Use fewer factors.")
        users, items = (padded_zeros((n, k + extra), np.float32) for n in sizes)
        generator = np.random.default_rng(random.randint(2**31))
        items[:, :k] = (generator.random((sizes[1], k), np.float32) - 0.5) * (1 / math.sqrt(k))
        return users, items

    def _keep_factors(
        self, data: Interactions, seen: CompressedRows, users: Array, items: Array, **fitted: Any
    ) -> Self:
        if not (np.isfinite(users).all() and np.isfinite(items).all()):
            raise ValueError("The factors overflowed. Scale the values down, as with numpy.log1p.")
        users, items = (np.ascontiguousarray(side[:, : self.n_factors]) for side in (users, items))
        return self._keep(data, seen, user_factors_=users, item_factors_=items, **fitted)

    def _checked(self, name: str, ids: Array) -> Array:
        """A fitted matrix, which a user may have replaced."""
        n_factors = fitted_array(self.item_factors_, "item_factors_", -1, -1, dtype=None).shape[1]
        return fitted_array(getattr(self, name), name, len(ids), n_factors, dtype=None)

    def fold_in(self, items: ArrayLike, values: ArrayLike | None = None, *, unknown: str = "error") -> Array:
        """The factors of a new user with a given history. The model does not change.

        Parameters
        ----------
        {items.history, values.history, unknown.history}

        Returns
        -------
        ndarray of shape (n_factors,)
            The row that the user would have in `user_factors_`, with the items' factors held as they are.
        """
        return self._fold_in(self._history(items, values, unknown))[0][0, : self.item_factors_.shape[1]]

    def similar_items(self, items: Any, n: int = 10) -> Recommendations:
        """The other items whose factors have the greatest cosine with an item's, for one item or each of a list.

        Parameters
        ----------
        items : id or array-like of ids
            Items that `fit` saw.
        {n}

        Returns
        -------
        Recommendations
            The `items`, with the cosines as `scores`: two arrays for one item, and two lists of arrays for several.
        """
        self._require_fitted()
        places, factors = self._items.require(items), self._checked("item_factors_", self.item_ids_)
        if not len(places):
            return Recommendations([], [])
        k = min(as_integer(n, "n", 1), len(factors) - 1)
        search = Search(factors, "cosine", {}, "item_factors_")
        distances, found = without_own(*search.nearest(factors[places], k + 1), places)
        return as_recommendations(self.item_ids_, found, 1 - distances, is_one(items))


def _solve_rows(
    starts: Array, columns: Array, values: Array, others: Array, diagonal: Array, frozen: int = -1
) -> Array:
    """The factors of compressed rows, given their columns', solved to the end. Ratings have a `frozen` factor of 1."""
    n, k = others.shape
    padded, own = padded_zeros((n + 1, k), np.float32), padded_zeros((len(starts) - 1, k), np.float32)
    padded[:n, :k], width = others, padded.shape[1]
    if frozen >= 0:
        own[:, frozen] = 1
    solver = AlsSolver(starts, columns.astype(np.int32), values.astype(np.float32), frozen < 0, width)
    solver.solve(own, padded, np.resize(diagonal, width).astype(np.float32), np.zeros(width, np.float32), 0, frozen)
    return own[:, :k]


def _with_popularity(state: State) -> State:
    """Format 3 did not tell a dislike from a like among the seen items, so here both count."""
    if "item_ids_" not in state:
        return state
    counts = np.bincount(state["_seen_items"], minlength=len(state["item_ids_"]))
    return {"popularity_": counts / len(state["user_ids_"]), "regularization_": state["regularization"]} | state


@public
@documented
class ImplicitALS(ClickRecommender, Als):
    """Recommendations from clicks, plays or purchases, by the factors of Hu, Koren and Volinsky (2008).

    A user's score for an item is the dot product of their factors. It is fitted to be 1 for each item that the user
    has a value for, with a confidence of `alpha` times the value, and 0 for every other item, with a confidence of 1.
    A negative value is a dislike: the score is fitted to be 0, with that confidence.

    Parameters
    ----------
    n_factors : int, default=64
        The number of factors for each user and item.
    regularization : float or "auto", default="auto"
        The penalty on the squares of the factors. "auto" grows with the data: it is the typical confidence (the
        geometric mean), times the square root of the mean number of interactions of a user or of an item, whichever
        is greater, times 0.9.
    alpha : float, default=1.0
        The confidence of a value of 1.
    {max_iter, random_state, verbose}

    Attributes
    ----------
    {user_ids_, item_ids_, user_factors_, item_factors_, popularity_}
    regularization_ : float
        The penalty that was used.
    {n_features_in_}

    Examples
    --------
    >>> from fastml.recommend import ImplicitALS
    >>> users = ["ann", "ann", "bo", "bo", "bo", "cy", "di"]
    >>> items = ["tea", "jam", "tea", "jam", "rye", "ale", "ale"]
    >>> model = ImplicitALS(2, random_state=0).fit(users, items)
    >>> model.recommend("ann", 1).items.tolist()
    ['rye']
    >>> model.evaluate(["ann"], ["rye"], k=2).precision
    0.5
    """

    _upgrades: ClassVar[Upgrades] = {3: _with_popularity}
    regularization: float | str
    regularization_: float
    alpha: float
    _alpha: float
    _diagonal: Array

    def __init__(
        self,
        n_factors: int = 64,
        *,
        regularization: float | str = "auto",
        alpha: float = 1.0,
        max_iter: int = 15,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self._keep_parameters(locals())

    def fit(self, X: Any, items: ArrayLike | None = None, values: ArrayLike | None = None) -> Self:
        """Fit the factors to the interactions.

        Parameters
        ----------
        {X.interactions, items.column, values.column}
            Values are 1 by default, and those for the same user and item add up.

        Returns
        -------
        {self}
        """
        if not 0 < as_real(self.alpha, "alpha") < math.inf:
            raise ValueError(f"alpha must be positive; got {self.alpha}.")
        if isinstance(self.regularization, str):
            require_choice(self.regularization, "regularization", ("auto",))
        data = self._read(X, items, values)
        user_factors, item_factors = self._start(data, 0)
        width, k = user_factors.shape[1], self.n_factors
        entries = data.by_user_and_item(_confidences(data.values, self.alpha))
        penalty = _as_penalty(_auto_penalty(*entries) if self.regularization == "auto" else self.regularization)
        by_user, by_item = (AlsSolver(*side, True, width) for side in entries)

        def align(fixed: Array, moving: Array) -> tuple[Array, Array]:
            """Turn both sides, which changes no score, until the Gram matrix of `fixed` is diagonal."""
            gram, basis = factor_gram(fixed)[:k, :k], np.eye(width, dtype=np.float32)
            spectrum = np.zeros(width, np.float32)
            if np.isfinite(gram).all():
                values, vectors = spectrum_of(gram)
                spectrum[:k], basis[:k, :k] = values.clip(0), vectors.T
                rotate(fixed, basis)
                rotate(moving, basis)
            least = SINGLE * spectrum[0]  # smaller eigenvalues are rounding, which must not be divided by
            return np.maximum(spectrum + np.float32(penalty), least), spectrum / np.float32(len(fixed))

        with progress(self.verbose, "ALS", nested=False) as report:
            for done in range(self.max_iter):
                by_user.solve(user_factors, item_factors, *align(item_factors, user_factors), _TOLERANCE)
                by_item.solve(item_factors, user_factors, *align(user_factors, item_factors), _TOLERANCE)
                report(done + 1, self.max_iter)
        fitted = {"_diagonal": align(item_factors, user_factors)[0], "_alpha": self.alpha, "regularization_": penalty}
        user_factors = _without_faded(user_factors, item_factors)
        return self._keep_factors(data, entries[0], user_factors, item_factors, popularity_=data.popularity(), **fitted)

    def _user_vectors(self, users: Array) -> tuple[Array, Array]:
        return self._checked("user_factors_", self.user_ids_)[users], np.zeros(len(users))

    def _item_vectors(self) -> Array:
        return self._checked("item_factors_", self.item_ids_)

    def _fold_in(self, histories: Csr) -> tuple[Array, Array]:
        entries = added_up(rows_of(histories.indptr), histories.indices, histories.data, histories.shape[1])
        rows = as_rows(*entries, histories.shape)
        items, columns = np.unique(rows.indices, return_inverse=True)
        confidences, factors = _confidences(rows.data, self._alpha), self._item_vectors()
        users = _solve_rows(rows.indptr, columns, confidences, factors[items], self._diagonal)
        return _without_faded(users, factors), np.zeros(len(rows))


def _without_faded(users: Array, items: Array) -> Array:
    """Zero, in place, each user whose every score is lost in rounding beside the 1 that is fitted.

    The penalty fades a user who shares no item with the others, and what is left would rank the items by chance.
    """
    longest = float(np.einsum("ij,ij->i", items, items).max())
    users[np.einsum("ij,ij->i", users, users, dtype=float) < (SINGLE**2 / longest if longest else math.inf)] = 0
    return users


def _auto_penalty(by_user: CompressedRows, by_item: CompressedRows) -> float:
    """A little under the root mean square of the matrix's singular values, were every confidence the typical one.

    The penalty takes its own size off each singular value (Mazumder, Hastie and Tibshirani, 2010). So this one
    removes the weak directions, but never the strongest, however small the matrix. Empty rows do not count.
    """
    if not len(confidences := np.abs(by_user.values[by_user.values != 0])):
        return 1.0
    shorter_side = min(np.count_nonzero(np.diff(side.starts)) for side in (by_user, by_item))
    return 0.9 * math.exp(np.log(confidences).mean(dtype=np.float64)) * math.sqrt(len(confidences) / shorter_side)


def _confidences(values: Array, alpha: float) -> Array:
    scaled = values * np.float64(alpha)
    if np.abs(scaled).max(initial=0) > 1e15:
        raise ValueError("alpha x value must be at most 1e15. Scale the values down, as with numpy.log1p.")
    return scaled.astype(np.float32)


@public
@documented
class ExplicitALS(Als):
    """Recommendations and predictions from ratings, by factors with biases.

    A rating is the mean, plus the user's and the item's biases, plus the dot product of their factors. The penalties
    apply to ratings in units of their standard deviation, so they suit any scale.

    Parameters
    ----------
    n_factors : int, default=30
        The number of factors for each user and item.
    regularization : float, default=12.0
        The penalty on the squares of the factors.
    bias_regularization : float, default=4.0
        The penalty on the squares of the biases.
    {max_iter, random_state, verbose}

    Attributes
    ----------
    {user_ids_, item_ids_, user_factors_, item_factors_}
        Their product with a user's factors is in units of the ratings' standard deviation.
    mean_ : float
        The mean rating.
    user_biases_ : ndarray of shape (n_users,)
        How far above the mean each user rates.
    item_biases_ : ndarray of shape (n_items,)
        How far above the mean each item is rated.
    {n_features_in_}

    Examples
    --------
    >>> from fastml.recommend import ExplicitALS
    >>> users, items = ["ann", "ann", "bo", "bo", "cy"], ["tea", "jam", "tea", "rye", "jam"]
    >>> model = ExplicitALS(2, random_state=0).fit(users, items, [5, 3, 4, 1, 2])
    >>> round(model.predict("cy", "tea"), 1)
    3.3
    >>> model.recommend("cy").items.tolist()
    ['tea', 'rye']
    """

    regularization: float
    bias_regularization: float
    mean_: float
    user_biases_: Array
    item_biases_: Array
    _unit: float
    _range: tuple[float, float]
    _diagonal: Array

    def __init__(
        self,
        n_factors: int = 30,
        *,
        regularization: float = 12.0,
        bias_regularization: float = 4.0,
        max_iter: int = 15,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self._keep_parameters(locals())

    def fit(self, X: Any, items: ArrayLike | None = None, values: ArrayLike | None = None) -> Self:
        """Fit the biases and the factors to the ratings.

        Parameters
        ----------
        {X.interactions, items.column, values.column}
            In a matrix, 0 means no rating. In columns it is a rating, and a second rating of an item counts as well.

        Returns
        -------
        {self}
        """
        data = self._read(X, items, values)
        _require_ratings(data)
        user_factors, item_factors = self._start(data, 2)
        # A user is (factors, bias, 1) and an item (factors, 1, bias), so their product has both biases in it.
        width, k = user_factors.shape[1], self.n_factors
        user_factors[:, k + 1] = item_factors[:, k] = 1
        diagonal = np.full(width, _as_penalty(self.regularization), np.float32)
        diagonal[k:] = min(as_real(self.bias_regularization, "bias_regularization", 0), 1e30)  # within float32
        ratings = data.values.astype(np.float64)
        low, high = float(ratings.min()), float(ratings.max())
        shares = (ratings - low) / (high - low or 1)
        mean, unit = low + float(shares.mean()) * (high - low), float(shares.std()) * (high - low) or 1.0
        entries = data.by_user_and_item(((ratings - mean) / unit).astype(np.float32))
        by_user, by_item = (AlsSolver(*side, False, width) for side in entries)
        with progress(self.verbose, "ALS", nested=False) as report:
            for done in range(self.max_iter):
                by_user.solve(user_factors, item_factors, diagonal, _mean_squares(item_factors), _TOLERANCE, k + 1)
                by_item.solve(item_factors, user_factors, diagonal, _mean_squares(user_factors), _TOLERANCE, k)
                report(done + 1, self.max_iter)
        biases = {
            "user_biases_": user_factors[:, k] * np.float64(unit),
            "item_biases_": item_factors[:, k + 1] * np.float64(unit),
        }
        scale = {"mean_": mean, "_unit": unit, "_range": (low, high)}
        return self._keep_factors(data, entries[0], user_factors, item_factors, _diagonal=diagonal, **scale, **biases)

    def predict(self, users: Any, items: Any = None) -> Any:
        """The ratings of pairs, within the range seen in `fit`. An unseen user or item has no bias and no factors.

        Parameters
        ----------
        users : id, array-like of ids, or data frame
            One user, or each pair's user, or a frame whose two columns are the users and the items.
        items : id or array-like of ids, default=None
            One item, or each pair's item.

        Returns
        -------
        float or ndarray of shape (n_pairs,)
            A number for one user and one item, and otherwise an array.
        """
        self._require_fitted()
        if items is None:
            if not is_pairs(users):
                raise TypeError("predict needs users and items, apart or as the two columns of a frame.")
            self._require_same_columns(users)
            users, items = split_pairs(users)
        rows, columns = self._users.find(users), self._items.find(items)
        if len(rows) != len(columns) and not (is_one(users) or is_one(items)):
            raise ValueError(f"users and items must have one length; got {len(rows)} and {len(columns)}.")
        ratings = self._ratings(*np.broadcast_arrays(rows, columns))
        return float(ratings[0]) if is_one(users) and is_one(items) else ratings

    def score(self, X: Any, items: ArrayLike | None = None, values: ArrayLike | None = None) -> float:
        """R² of the predictions for held-out ratings, which is what `GridSearchCV` and `cross_val_score` compare.

        Parameters
        ----------
        {X.interactions}
            A matrix must have the fitted shape, and share no entry with the fitted matrix. To cross-validate, give
            columns, since scikit-learn splits a matrix by whole users.
        {items.column, values.column}

        Returns
        -------
        float
            1 for perfect predictions, and 0 for those that are as good as the held-out ratings' mean.
        """
        data, users, places = self._held_out(X, items, values)
        _require_ratings(data)
        if is_sparse(X) and self._repeats_the_fit(data):
            raise ValueError(
                "X shares entries with the fitted matrix, so it does not hold these users' held-out ratings. Give "
                "the ratings as columns of ids."
            )
        return r2_score(data.values[:, None], self._ratings(users[data.users], places[data.items])[:, None], None)

    def _ratings(self, rows: Array, columns: Array) -> Array:
        """Of users and items by place, or -1 for those unknown."""
        ratings = (
            self.mean_
            + np.where(rows < 0, 0, self._biases("user")[rows])
            + np.where(columns < 0, 0, self._biases("item")[columns])
        )
        known = ((rows >= 0) & (columns >= 0)).nonzero()[0]
        for part in np.array_split(known, len(known) // 8192 + 1):
            products = np.einsum(
                "ij,ij->i", self.user_factors_[rows[part]], self.item_factors_[columns[part]], dtype=float
            )
            ratings[part] += self._unit * products
        return ratings.clip(*self._range)

    def _biases(self, side: str) -> Array:
        """The users' or the items', which may have been replaced."""
        return fitted_array(getattr(self, f"{side}_biases_"), f"{side}_biases_", len(getattr(self, f"{side}_ids_")))

    def _user_vectors(self, users: Array) -> tuple[Array, Array]:
        factors = self._checked("user_factors_", self.user_ids_)[users]
        return np.column_stack([factors, np.ones(len(users), np.float32)]), self._biases("user")[users] / self._unit

    def _item_vectors(self) -> Array:
        biases = self._common_scores().astype(np.float32)
        return np.column_stack([self._checked("item_factors_", self.item_ids_), biases])

    def _common_scores(self) -> Array:
        return self._biases("item") / self._unit

    def _scores(self, products: Array) -> Array:
        return self.mean_ + self._unit * products

    def _default_values(self, count: int) -> Array:
        if count:
            raise ValueError("ExplicitALS needs the new user's ratings as `values`.")
        return np.empty(0)

    def _judge(self, data: Interactions, users: Array, items: Array, k: int, unknown: str) -> RankingScores:
        if unknown == "fold_in":
            _require_ratings(data)
        return super()._judge(data, users, items, k, unknown)

    def _fold_in(self, histories: Csr) -> tuple[Array, Array]:
        k = self.item_factors_.shape[1]
        items, columns = np.unique(histories.indices, return_inverse=True)
        others = np.insert(self._item_vectors()[items], k, 1, axis=1)
        ratings = (histories.data - np.float64(self.mean_)) / self._unit
        own = _solve_rows(histories.indptr, columns, ratings, others, self._diagonal, k + 1)
        return np.delete(own, k, axis=1), own[:, k].astype(np.float64)


def _require_ratings(data: Interactions) -> None:
    if not data.has_values:
        raise ValueError("ExplicitALS needs the ratings: give (users, items, values). For clicks, use ImplicitALS.")
    if not len(data.values):
        raise ValueError("There are no ratings: every value of the matrix is zero.")


def _mean_squares(factors: Array) -> Array:
    """Of each column, from a sample: they only guide the steps."""
    return np.square(factors[:: len(factors) // 1000 + 1]).mean(axis=0)
