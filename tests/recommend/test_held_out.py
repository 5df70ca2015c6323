"""Judging recommenders on held-out interactions."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import ndcg_score, r2_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score

from fastml import threads
from fastml.recommend import ExplicitALS, ImplicitALS, MostPopular
from fastml.recommend._held_out import half_of_each

MODELS = [ImplicitALS(6, random_state=0), ExplicitALS(6, random_state=0), MostPopular()]


@pytest.fixture
def table(rng):
    """Six groups of users, who mostly pick their own group's items. It is sorted by user, as logs often are."""
    taste = np.arange(120)[:, None] % 6 == np.arange(90) % 6
    users, items = (rng.random(taste.shape) < np.where(taste, 0.6, 0.03)).nonzero()
    return pd.DataFrame({"user": users, "item": items, "stars": rng.integers(1, 3, len(users)) + items % 4})


def matrix(table):
    return sp.csr_array((table.stars, (table.user, table.item)), shape=(120, 90))


def by_definition(lists, wanted, k):
    rows = []
    for found, sought in zip(lists, wanted, strict=True):
        if sought:
            ranks = [rank for rank, item in enumerate(found.tolist()[:k], 1) if item in sought]
            ideal = sum(1 / np.log2(rank + 1) for rank in range(1, min(k, len(sought)) + 1))
            rows.append([len(ranks) / k, len(ranks) / len(sought), sum(1 / np.log2(r + 1) for r in ranks) / ideal])
    return *np.mean(rows, axis=0), len(rows)


@pytest.mark.parametrize("k", [1, 10, 200])
def test_scores_are_those_of_a_full_sort(table, k):
    train = table.sample(frac=0.7, random_state=0)
    seen, held = matrix(train).toarray() > 0, matrix(table.drop(train.index))
    model = ImplicitALS(6, random_state=0).fit(matrix(train))
    scores = np.where(seen, -9, model.user_factors_.astype(float) @ model.item_factors_.T)
    lists = [order[~barred[order]] for order, barred in zip(np.argsort(-scores), seen, strict=True)]
    found, liked = model.evaluate(held, k=k), held.toarray() > 0
    assert_allclose(found, by_definition(lists, [set(row.nonzero()[0]) for row in liked], k))
    assert_allclose(found.ndcg, ndcg_score(liked[liked.any(axis=1)], scores[liked.any(axis=1)], k=k))
    with threads(3):
        assert model.evaluate(table.drop(train.index), k=k) == found
    assert model.score(held) == model.evaluate(held).ndcg


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize("unknown", ["ignore", "popular", "fold_in"])
@pytest.mark.parametrize("k", [5, 100])
def test_new_users_new_items_repeats_and_dislikes(model, unknown, k, table, rng):
    table["item"] = table.item.map("item {:02}".format)
    train = table[(table.user % 5 > 0) & (table.item > "item 05")].sample(frac=0.6, random_state=0)
    held = table.sample(frac=0.5, random_state=1).assign(stars=lambda t: t.stars * rng.choice([1, 1, -1], len(t)))
    model, lists, wanted = clone(model).fit(train), [], []
    held["shown"] = half_of_each(held.user.to_numpy(), held.item.to_numpy()) & (unknown == "fold_in")
    for user, own in held.groupby("user"):
        if user in model.user_ids_:
            lists.append(model.recommend(user, k).items)
            wanted.append(set(own.item[own.stars > 0]) - set(train.item[train.user == user]))
        elif unknown != "ignore":
            lists.append(model.recommend_new(own.item[own.shown], own.stars[own.shown], k, unknown="ignore").items)
            wanted.append(set(own.item[(own.stars > 0) & ~own.shown]))
    for form in (pd.DataFrame, pl.from_pandas):
        found = model.evaluate(form(held.drop(columns="shown")), k=k, unknown=unknown)
        assert_allclose(found, by_definition(lists, wanted, k))


def test_half_of_each_users_entries_in_any_order(table, rng):
    users, items, order = table.user.to_numpy(), table.item.to_numpy(), rng.permutation(len(table))
    flags = half_of_each(users, items)
    assert_array_equal(np.bincount(users, flags), np.bincount(users) // 2)
    assert_array_equal(half_of_each(users[order], items[order]), flags[order])


@pytest.mark.parametrize("cv", [3, KFold(3, shuffle=True, random_state=0)], ids=["in order", "shuffled"])
@pytest.mark.parametrize("form", ["clicks", "three columns", "X and y", "polars", "csr", "coo"])
def test_a_grid_search_finds_the_tastes(table, form, cv):
    pairs = table[["user", "item"]]
    given = {
        "clicks": (pairs,),
        "three columns": (table,),
        "X and y": (pairs, table.stars),
        "polars": (pl.from_pandas(pairs),),
        "csr": (matrix(table),),
        "coo": (sp.coo_matrix(matrix(table)),),
    }[form]
    search = GridSearchCV(ImplicitALS(random_state=0), {"n_factors": [1, 6]}, cv=cv, error_score="raise").fit(*given)
    assert search.best_params_ == {"n_factors": 6}
    assert search.best_score_ > 3 * cross_val_score(MostPopular(), *given, cv=cv).mean()


def test_other_users_rows_are_not_taken_for_the_fitted_users(table):
    R = matrix(table)
    model = ImplicitALS(6, random_state=0).fit(R[:60])
    others = table[table.user >= 60]
    with pytest.warns(UserWarning, match="scored as new users"):
        assert model.score(R[60:]) == model.score(others) > 0.5
    assert model.score(R[61:]) == model.score(others[others.user > 60])


def test_ratings_are_scored_by_their_predictions(table):
    train = table.sample(frac=0.7, random_state=0)
    held, model = table.drop(train.index), ExplicitALS(2, random_state=0).fit(matrix(train))
    expected = r2_score(held.stars, model.predict(held.user, held.item))
    for given in ((held,), (held[["user", "item"]], held.stars), (matrix(held),)):
        assert model.score(*given) == pytest.approx(expected)
    search = GridSearchCV(model, {"bias_regularization": [1e6, 1]}, cv=3).fit(table)
    assert search.best_params_ == {"bias_regularization": 1}
    with pytest.raises(ValueError, match="shares entries"):
        model.score(matrix(table))
    for call in (model.score, lambda pairs: model.evaluate(pairs, unknown="fold_in")):
        with pytest.raises(ValueError, match="needs the ratings"):
            call(held[["user", "item"]])


def test_bad_input(table):
    model = MostPopular().fit(table)
    for call, cause in (
        (lambda: model.evaluate(table), "nothing to find"),
        (lambda: model.evaluate([500], [1]), "nothing to find"),
        (lambda: model.score(sp.csr_array((5, 90))), "nothing to find"),
        (lambda: model.evaluate(table[["item", "user"]]), "same order"),
        (lambda: model.evaluate(matrix(table)[:9]), "120 users and 90 items"),
        (lambda: model.score(matrix(table)[:, :9]), "120 users and 90 items"),
        (lambda: model.evaluate(["ann"], [1]), "ids are like 0"),
        (lambda: model.evaluate(table, k=0), "k must be at least 1"),
        (lambda: model.evaluate(table, unknown="skip"), "unknown must be one of"),
        (lambda: ImplicitALS().score(table), "not fitted"),
    ):
        with pytest.raises(ValueError, match=cause):
            call()
