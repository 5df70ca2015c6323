import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from fastml import threads
from fastml.distance import cdist
from fastml.recommend import ExplicitALS, ImplicitALS, MostPopular

MODELS = [ImplicitALS(9, regularization=1, alpha=2, random_state=0), ExplicitALS(9, regularization=2, random_state=0)]


def ratings(n_users=90, n_items=700, density=0.08):
    rng = np.random.default_rng(0)
    taste = (rng.normal(size=(n_users, 2)) @ rng.normal(size=(2, n_items)) + 3).round().clip(1, 5)
    return sp.csr_array(taste * (rng.random(taste.shape) < density))


def scores(model):
    products = model.user_factors_.astype(float) @ model.item_factors_.T
    if isinstance(model, ImplicitALS):
        return products
    return model.mean_ + model.user_biases_[:, None] + model.item_biases_ + model._unit * products


def test_implicit_factors_solve_their_normal_equations():
    R = ratings().toarray() * np.where(np.arange(700) % 9, 1, -1)
    model = ImplicitALS(20, regularization=0.5, alpha=3, max_iter=150, random_state=0).fit(sp.csr_array(R))
    confidence, users, items = np.where(R != 0, 3 * abs(R), 1), model.user_factors_, model.item_factors_

    def exact(others, c, liked):
        return np.linalg.solve(others.T * c @ others + 0.5 * np.eye(20), others.T @ (c * liked))

    for i in (0, 5, 333):
        assert_allclose(items[i], exact(users, confidence[:, i], R[:, i] > 0), atol=2e-3)
    assert_allclose(model.fold_in(R[4].nonzero()[0], R[4][R[4] != 0]), exact(items, confidence[4], R[4] > 0), atol=1e-4)


def test_explicit_factors_are_a_stationary_point():
    R = ratings().toarray()
    model = ExplicitALS(5, regularization=2, bias_regularization=3, max_iter=400, random_state=0).fit(sp.csr_array(R))
    errors = (R - scores(model)) * (R != 0) / model._unit
    assert_allclose(errors @ model.item_factors_, 2 * model.user_factors_, atol=5e-3)
    assert_allclose(errors.T @ model.user_factors_, 2 * model.item_factors_, atol=5e-3)
    assert_allclose(errors.sum(axis=1), 3 * model.user_biases_ / model._unit, atol=5e-3)
    assert_allclose(errors.sum(axis=0), 3 * model.item_biases_ / model._unit, atol=5e-3)
    folded = model.recommend_new(R[4].nonzero()[0], R[4][R[4] != 0], 5)
    assert_array_equal(folded.items, model.recommend(4, 5).items)
    assert_allclose(folded.scores, model.recommend(4, 5).scores, atol=5e-3)


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_recommendations_are_the_best_unseen(model):
    R = ratings()
    model = pickle.loads(pickle.dumps(clone(model).fit(R)))
    allow, exclude = np.arange(0, 700, 3), {0, 6, 7}
    for options, open_items in (
        ({}, np.arange(700)),
        ({"allow": allow, "exclude": exclude}, np.setdiff1d(allow, list(exclude))),
    ):
        table = np.where((R.toarray() == 0) & np.isin(np.arange(700), open_items), scores(model), -np.inf)
        found = model.recommend(range(90), 30, **options)
        assert_allclose(found.scores, -np.sort(-table)[:, :30], atol=1e-5)
        assert_allclose(np.take_along_axis(table, np.array(found.items), axis=1), found.scores, atol=1e-5)
        assert_array_equal(model.recommend(17, 30, **options), (found.items[17], found.scores[17]))
    near = model.similar_items(3, 4)
    cosines = 1 - cdist(model.item_factors_[[3]], model.item_factors_, "cosine")[0]
    assert_array_equal(near.items, np.argsort(-cosines)[1:5])
    assert_allclose(near.scores, cosines[near.items])


@pytest.mark.parametrize("model", [*MODELS, MostPopular()], ids=repr)
def test_no_padding(model):
    model = clone(model).fit(sp.csr_array([[1, 2, 3, 0, 1, 2], [1, 1, 1, 1, 1, 1], [0, 0, 0, 2, 0, 0]]))
    assert model.recommend(0, 6).items.tolist() == [3]
    assert [len(items) for items in model.recommend([0, 1, 2], 6).items] == [1, 0, 5]
    assert model.recommend(0, allow=[]).items.size == 0
    assert isinstance(model, MostPopular) or len(model.similar_items(0, 99).items) == 5


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_every_form_of_input_on_any_threads(model):
    R = ratings(300, 200, 0.3).tocoo()
    with threads(1):
        expected = clone(model).fit(R)
    users, items = np.array([f"user {i:03}" for i in R.row]), R.col.astype(int) * 10**12 - 5
    columns = {"who": users, "what": items, "stars": R.data}
    for given in (
        (users, items, R.data),
        (users.tolist(), items.tolist(), R.data.tolist()),
        (pd.DataFrame(columns),),
        (pl.DataFrame(columns),),
    ):
        with threads(3):
            fitted = clone(model).fit(*given)
        assert_array_equal(fitted.user_factors_, expected.user_factors_)
        assert_array_equal(fitted.recommend("user 007").items, expected.recommend(7).items * 10**12 - 5)
    assert b"fastml.recommend._" not in pickle.dumps(fitted)
    for call, cause in (
        (lambda: fitted.recommend(["user 001", "nobody"]), "Unknown user 'nobody'. Pass unknown='popular'"),
        (lambda: fitted.similar_items(4), "Unknown item 4"),
        (lambda: fitted.recommend_new([4], [1]), "Unknown item 4. Pass unknown='ignore'"),
        (lambda: fitted.recommend(7), "ids are like 'user 000'"),
    ):
        with pytest.raises(ValueError, match=cause):
            call()
    with pytest.raises(TypeError, match="dense array could mean either"):
        clone(model).fit(np.ones((5, 3)))


def test_repeated_clicks_add_up_and_zeros_are_absent():
    repeated = ImplicitALS(2, random_state=0).fit([0, 0, 1, 1, 0], ["a", "b", "b", "a", "a"], [1, 1, 1, 0, 2])
    assert_array_equal(
        repeated.user_factors_, ImplicitALS(2, random_state=0).fit(sp.csr_array([[3, 1], [0, 1]])).user_factors_
    )
    assert repeated.recommend(1).items.tolist() == ["a"]


def test_predictions():
    R = ratings().tocoo()
    model = ExplicitALS(4, random_state=0).fit(R)
    assert_allclose(model.predict(R.row, R.col), scores(model)[R.row, R.col].clip(1, 5), atol=1e-6)
    assert model.predict(-1, 5) == model.mean_ + model.item_biases_[5]
    assert_array_equal(model.predict([3, 1000], 9999), [model.mean_ + model.user_biases_[3], model.mean_])
    plain, moved = (ExplicitALS(4, random_state=0).fit(R.row, R.col, values) for values in (R.data, R.data * 20 + 1e9))
    assert_allclose((moved.predict(R.row, R.col) - 1e9) / 20, plain.predict(R.row, R.col), atol=1e-3)


@pytest.fixture(scope="module")
def movielens(data):
    table = pd.read_csv(data("ratings/ratings.csv.gz"))[["userId", "movieId", "rating"]].sample(frac=1, random_state=0)
    return table[len(table) // 5 :], table[: len(table) // 5]


def test_movielens_ratings(movielens):
    train, test = movielens

    def rmse(model):
        return np.sqrt(((model.fit(train).predict(test.userId, test.movieId) - test.rating) ** 2).mean())

    full = rmse(ExplicitALS(random_state=0))
    assert full <= 0.86
    assert full <= min(rmse(ExplicitALS(1, regularization=1e9, bias_regularization=b)) for b in (2, 4, 8)) - 0.01


def test_the_defaults_beat_popularity_and_a_slight_penalty_on_later_films(data):
    table = pd.read_csv(data("ratings/ratings.csv.gz"))
    is_late = table.groupby("userId").timestamp.rank(method="first", pct=True) > 0.8
    past, future = (table.loc[rows, ["userId", "movieId"]] for rows in (~is_late, is_late))
    models = ImplicitALS(random_state=0), ImplicitALS(regularization=0.01, random_state=0), MostPopular()
    default, slight, popular = (model.fit(past).evaluate(future).precision for model in models)
    assert default > 1.1 * max(slight, popular)


def test_pairs_work_in_searches_and_pipelines(rng):
    pairs = pd.DataFrame({"user": rng.integers(20, size=300), "item": rng.choice(list("abcdefgh"), 300)})
    stars = pairs.user % 5
    search = GridSearchCV(
        make_pipeline(ExplicitALS(2, random_state=0)),
        {"explicitals__bias_regularization": [1, 1000]},
        scoring="neg_mean_squared_error",
    ).fit(pairs, stars)
    alone = ExplicitALS(2, bias_regularization=1, random_state=0).fit(pairs.user, pairs.item, stars)
    assert_allclose(search.predict(pairs), alone.predict(pairs.user, pairs.item))


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize("ids", [[7, 2**63 + 11, 2**63 + 12], [-7, 2**63 + 11, 2**63 + 12]], ids=["unsigned", "signed"])
def test_large_ids_stay_apart(model, ids):
    users, items, stars = [0, 0, 1, 2, 2], [0, 1, 1, 2, 0], [5, 1, 2, 4, 3]
    expected = clone(model).fit(users, items, stars)
    users, items = [ids[i] for i in users], [ids[i] for i in items]
    pairs = list(zip(users, items, strict=True))
    for given in (
        (users, items, stars),
        (tuple(users), np.array(items, object), stars),
        (pairs, stars),
        (np.array(pairs, object), stars),
        (pd.DataFrame({"user": users, "item": items, "stars": stars}),),
    ):
        fitted = clone(model).fit(*given)
        assert fitted.user_ids_.tolist() == fitted.item_ids_.tolist() == ids
        assert_array_equal(fitted.user_factors_, expected.user_factors_)
        for found, places in zip(fitted.recommend(ids).items, expected.recommend([0, 1, 2]).items, strict=True):
            assert found.tolist() == [ids[place] for place in places]
        assert fitted.recommend(ids[1], exclude=ids[:2]).items.tolist() == ids[2:]


@pytest.mark.parametrize("form", [pd.DataFrame, pl.DataFrame, pa.table])
def test_swapped_columns_are_refused(form):
    R = ratings(30, 30, 0.3).tocoo()
    table, pairs = form({"user": R.row, "item": R.col, "stars": R.data}), form({"user": R.row, "item": R.col})
    expected = ExplicitALS(2, random_state=0).fit(R).predict(R.row, R.col)
    for given in ((table,), (pairs, R.data), (pd.Series(R.row, name="user"), pd.Series(R.col, name="item"), R.data)):
        model = pickle.loads(pickle.dumps(ExplicitALS(2, random_state=0).fit(*given)))
        assert_array_equal(model.predict(pairs), expected)
        with pytest.raises(ValueError, match="same order"):
            model.predict(form({"item": R.col, "user": R.row}))


def test_series_must_share_an_index():
    table = pd.DataFrame({"user": [1, 2, 3], "item": [4, 5, 6], "plays": [9, 8, 7]})
    with pytest.raises(ValueError, match="users and values have different indexes"):
        ImplicitALS(2).fit(table.user, table.item, table.plays.sort_values())


@pytest.mark.parametrize(("most", "alpha"), [(1e4, 1), (1e6, 1), (1e9, 1), (1e4, 1e-4), (1, 0.01)])
def test_counts_far_apart_fit_as_well_as_by_exact_solves(most, alpha):
    rng = np.random.default_rng(0)
    taste = np.arange(400)[:, None] % 8 == np.arange(240) % 8
    R = (rng.random(taste.shape) < np.where(taste, 0.4, 0.01)) * (most ** rng.random(taste.shape)).round()
    liked, confidence = R > 0, np.where(R > 0, alpha * R, 1)

    def exact(others, c, liked):
        grams = (c @ (others[:, :, None] * others[:, None]).reshape(len(others), -1)).reshape(-1, 16, 16)
        return np.linalg.solve(grams + 0.01 * np.eye(16), ((c * liked) @ others)[..., None])[..., 0]

    def quality(users, items):
        loss = (confidence * (liked - users @ items.T) ** 2).sum() + 0.01 * ((users**2).sum() + (items**2).sum())
        best = np.argsort(np.where(liked, np.inf, -users @ items.T))[:, :5]
        return loss, np.take_along_axis(taste, best, axis=1).mean()

    def fitted(rounds):
        return ImplicitALS(16, regularization=0.01, alpha=alpha, max_iter=rounds, random_state=0).fit(sp.csr_array(R))

    items = fitted(1).item_factors_.astype(float)
    for _ in range(14):
        users = exact(items, confidence, liked)
        items = exact(users, confidence.T, liked.T)
    model = fitted(15)
    least, precision = quality(users, items)
    loss, found = quality(model.user_factors_.astype(float), model.item_factors_)
    assert loss <= 1.03 * least
    assert found >= precision - 0.03
    new = exact(model.item_factors_.astype(float), confidence[:1], liked[:1])[0]
    assert_allclose(model.fold_in(liked[0].nonzero()[0], R[0, liked[0]]), new, atol=1e-3 * abs(new).max())


@pytest.mark.parametrize(("penalty", "bias_penalty"), [(12, 4), (0.01, 0)])
def test_each_round_of_ratings_ends_at_the_rows_optimum(penalty, bias_penalty):
    R = ratings(200, 100, 0.2).toarray()
    model = ExplicitALS(regularization=penalty, bias_regularization=bias_penalty, max_iter=2, random_state=0)
    model.fit(sp.csr_array(R))
    penalties = np.r_[[penalty] * 30, bias_penalty]
    for item, column in enumerate(R.T):
        rated = column > 0
        A = np.c_[model.user_factors_[rated], np.ones(rated.sum())]
        b = (column - model.mean_ - model.user_biases_)[rated] / model._unit
        x = np.r_[model.item_factors_[item], model.item_biases_[item] / model._unit]
        gram = A.T @ A + np.diag(penalties)
        error = x - np.linalg.solve(gram, A.T @ b)
        assert error @ gram @ error <= 2e-3 * (penalties @ x**2 + bias_penalty)


def test_more_factors_than_items_with_hardly_any_penalty():
    R = ratings(6, 8, 0.4)
    model = ImplicitALS(20, regularization=1e-12, random_state=0).fit(R)
    assert_allclose(scores(model), R.toarray() > 0, atol=0.01)


def test_an_infinite_penalty_leaves_no_biases():
    large, infinite = (ExplicitALS(3, bias_regularization=b, random_state=0).fit(ratings()) for b in (1e9, np.inf))
    assert_allclose(scores(infinite), scores(large), atol=1e-3)


@pytest.mark.parametrize("form", [pd.DataFrame, pl.DataFrame, pa.table, lambda t: list(zip(*t.values(), strict=True))])
def test_users_and_items_alone_are_clicks(form):
    clicks = {"user": [3, 3, 5, 5, 3, 8], "item": ["a", "b", "b", "c", "a", "c"]}
    expected = ImplicitALS(2, random_state=0).fit(*clicks.values(), np.ones(6))
    assert_array_equal(ImplicitALS(2, random_state=0).fit(form(clicks)).user_factors_, expected.user_factors_)
    with pytest.raises(ValueError, match="needs the ratings"):
        ExplicitALS().fit(form(clicks))


def test_columns_that_cannot_be_placed_are_refused():
    table = pd.DataFrame({"user": [1, 2], "item": [4, 5], "plays": [9, 8], "time": [0, 1]})
    for given, cause in (
        ((table,), r"columns \['user', 'item', 'plays', 'time'\]. Select"),
        ((table.iloc[:, :3], None, [1, 2]), "given twice"),
        ((sp.eye_array(2), [1, 2]), "give it alone"),
    ):
        with pytest.raises(TypeError, match=cause):
            ImplicitALS().fit(*given)
    with pytest.raises(ValueError, match="regularization must be one of 'auto'"):
        ImplicitALS(regularization="high").fit(table.user, table.item)


@pytest.mark.parametrize("model", [*MODELS, MostPopular()], ids=repr)
def test_items_never_seen_are_ignored(model):
    model = clone(model).fit(ratings())
    for name, known in (("allow", [3, 9, 699]), ("allow", []), ("exclude", model.recommend(4, 2).items.tolist())):
        for ids in ([-1, *known, 700], dict.fromkeys([*known, 10**30]).keys()):
            assert_array_equal(model.recommend(4, 700, **{name: ids}), model.recommend(4, 700, **{name: known}))
    assert_array_equal(
        model.recommend_new([5, 700, 2], [4, 1, 3], unknown="ignore"), model.recommend_new([5, 2], [4, 3])
    )
    with pytest.raises(ValueError, match="ids are like 0"):
        model.recommend(4, allow=["3"])


@pytest.mark.parametrize("model", [*MODELS, MostPopular()], ids=repr)
def test_users_of_unknown_taste_get_the_popular_items(model):
    R = ratings().toarray()
    R[7] = 0
    model = clone(model).fit(sp.csr_array(R))
    common = model.mean_ + model.item_biases_ if isinstance(model, ExplicitALS) else (R > 0).mean(axis=0)
    best = np.argsort(-common, kind="stable")
    batch = model.recommend([3, 1000, 7, 5], unknown="popular")
    for found in (model.recommend_new([]), model.recommend(7), model.recommend(-5, unknown="popular")):
        assert_array_equal(found.items, best[:10])
        assert_allclose(found.scores, common[best[:10]], rtol=1e-6)
    assert_array_equal(batch.items, [model.recommend(3).items, best[:10], best[:10], model.recommend(5).items])
    assert_array_equal(batch.scores[3], model.recommend(5).scores)
    narrowed = model.recommend(1000, allow=best[4:7], exclude=best[5], unknown="popular")
    assert_array_equal(narrowed.items, best[[4, 6]])


def test_dislikes_and_lone_clicks_say_nothing_of_taste():
    R = np.pad(ratings(60, 40, 0.3).toarray(), (0, 2))
    R[:55, 0] = -1
    favourite = (R > 0).sum(axis=0).argmax()
    R[60, favourite], R[61, 41] = -1, 1
    best = np.argsort(-(R > 0).sum(axis=0), kind="stable")
    model = ImplicitALS(8, random_state=0).fit(sp.csr_array(R))
    for found in (model.recommend(60), model.recommend_new([favourite], [-1])):
        assert_array_equal(found.items, best[1:11])
    for found in (model.recommend(61), model.recommend_new([41]), model.recommend_new([40, 40], [2, -2])):
        assert_array_equal(found.items, best[:10])


@pytest.mark.parametrize(("size", "unit", "rounds"), [(2, 1, 15), (3, 1e-3, 15), (40, 1, 300), (40, 1e3, 15)])
def test_the_default_penalty_suits_any_size_and_unit(size, unit, rounds):
    """Two groups, in which each user lacks one item of their own group's."""
    R = sp.csr_array(unit * np.kron(np.eye(2), 1 - np.eye(size + 1)))
    model = ImplicitALS(2 if size < 9 else 8, max_iter=rounds, random_state=0).fit(R)
    assert model.regularization_ == pytest.approx(0.9 * unit * size**0.5)
    assert_array_equal(np.ravel(model.recommend(model.user_ids_, 1).items), model.user_ids_)


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize("name", ["ImplicitALS", "ExplicitALS"])
def test_models_of_earlier_formats_do_all_that_new_ones_do(name, version):
    old = pickle.loads((Path(__file__).parents[1] / "stored" / f"{name}-{version}.pickle").read_bytes())[0]
    users, items = np.arange(12) % 3, np.arange(12) % 7
    new = clone(old).fit(users, items, np.ones(12))
    assert vars(new).keys() - vars(old).keys() <= {"_id_names"}
    if name == "ImplicitALS":
        assert old.regularization == old.regularization_ == 0.01
        assert_array_equal(old.popularity_, new.popularity_)
    old = pickle.loads(pickle.dumps(old))
    assert_array_equal(old.recommend(99, unknown="popular").items, old.recommend_new([]).items)
    assert old.evaluate(pd.DataFrame({"user": [0], "item": old.recommend(0, 1).items}), k=1) == (1, 1, 1, 1)
    assert np.isfinite(old.score([0, 1, 9, 9], [1, 2, 3, 4], [1, 2, 1, 2]))


def test_an_unfitted_model_of_format_3_keeps_its_penalty():
    model = ImplicitALS()
    model.__setstate__(ImplicitALS(regularization=0.01).get_params() | {"_format": 3})
    assert model.fit(ratings(9, 9, 0.5)).regularization_ == 0.01


@pytest.mark.parametrize("model", [*MODELS, MostPopular()], ids=repr)
@pytest.mark.parametrize("form", [iter, lambda ids: dict(enumerate(ids)).values(), pl.Series, np.array])
def test_ids_come_in_any_iterable(model, form):
    model = clone(model).fit(ratings())
    best = model.recommend(3, 4).items.tolist()
    assert model.recommend(np.array(3), 2, exclude=form(best[:2])).items.tolist() == best[2:]
    assert model.recommend(3, allow=form(best[2:])).items.tolist() == best[2:]
    assert model.recommend(form([5, 3]), 4, unknown="popular").items[1].tolist() == best
    assert_array_equal(model.recommend_new(form(best), [5] * 4), model.recommend_new(best, [5] * 4))
    with pytest.raises(ValueError, match="Unknown user -1"):
        model.recommend(form([3, -1]))
    with pytest.raises(TypeError, match="not a mask"):
        model.recommend(3, exclude=form([True, False] * 350))
    with pytest.raises(TypeError, match="not a dict"):
        model.recommend_new({1: 5})


@pytest.mark.parametrize("model", [*MODELS, MostPopular()], ids=repr)
def test_a_failed_fit_says_why_and_changes_nothing(model):
    table = pl.DataFrame({"user": [0, 0, 1], "item": [0, 1, 1], "stars": [5.0, 1, 3]})
    model = clone(model).fit(table)
    before = pickle.dumps(model)
    for call in (model.fit, model.evaluate, model.score):
        with pytest.raises(ValueError, match="There are no users"):
            call(table[:0])
        with pytest.raises(TypeError, match=r"X.collect\(\)"):
            call(table.lazy())
        with pytest.raises(ValueError, match="infinity at position 0"):
            call(table.with_columns(stars=np.inf))
    assert pickle.dumps(model) == before
