"""TableEncoder's rare categories, sparse output, ordinals, vectors and records."""

import datetime
import pickle
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import OneHotEncoder

from fastml.preprocessing import StandardScaler, TableEncoder, _encoder, gower_distances

pytestmark = pytest.mark.any_isa

FRAMES = [dict, pd.DataFrame, pl.DataFrame, pa.table]
SIZES = ["S", "M", "L", "XL"]


@pytest.mark.parametrize("drop", [False, True])
@pytest.mark.parametrize("most", [None, 1, 2, 5, 8, 10])
@pytest.mark.parametrize("least", [None, 1, 4, 0.1, 100])
def test_rare_categories_are_pooled_as_scikit_learn_pools_them(most, least, drop, rng):
    values = rng.permutation(list("abcdefghi")).repeat(range(1, 10))[:, None]
    new = np.vstack([values, [["z"]]])
    ours = TableEncoder(max_categories=most, min_frequency=least, drop_first=drop).fit(values)
    peer = OneHotEncoder(max_categories=most, min_frequency=least, handle_unknown="infrequent_if_exist").fit(values)
    assert_array_equal(ours.transform(new), peer.transform(new).toarray()[:, int(drop) :])


def test_pooling_ignores_the_order_of_rows_and_keeps_gaps_apart(rng):
    for _ in range(3):
        encoder = TableEncoder(max_categories=3).fit({"x": rng.permutation(np.array([*"abccd", None]))})
        assert encoder.get_feature_names_out().tolist() == ["x=a", "x=c", "x is infrequent", "x is missing"]
        assert encoder.categories_ == {"x": ["a", "c"]}
    assert_array_equal(encoder.transform({"x": ["a", "c", "new", None]}), np.eye(4))
    assert TableEncoder(max_categories=2).fit({"x": list("abb")}).categories_ == {"x": ["a", "b"]}
    assert TableEncoder(min_frequency=0.07).fit({"x": ["a"] * 7 + ["b"] * 93}).categories_ == {"x": ["a", "b"]}


def test_many_codes_stay_small():
    table = {"region": [f"r{i % 3000}" for i in range(9000)]}
    assert TableEncoder().fit_transform(table).shape == (9000, 100)
    whole = TableEncoder(max_categories=None, sparse_output=True).fit_transform(table)
    assert (whole.shape, whole.nnz) == ((9000, 3000), 9000)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"max_categories": 0}, "max_categories"),
        ({"max_categories": 2.5}, "max_categories"),
        ({"min_frequency": 0}, "min_frequency"),
        ({"min_frequency": 1.5}, "min_frequency"),
        ({"min_frequency": "1%"}, "min_frequency"),
        ({"sparse_output": "yes"}, "sparse_output"),
        ({"types": {"x": ["S", "S"]}}, "each value once"),
        ({"types": {"x": []}}, "each value once"),
        ({"types": {"x": ["S", "L"]}}, "'x' holds 'M' in row 1, which is not in its order"),
        ({"types": {"x": "vector"}}, "'x' must hold a list or an array"),
    ],
)
def test_bad_parameters(options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        TableEncoder(**options).fit({"x": ["S", "M"]})


@pytest.mark.parametrize(
    ("column", "kind"),
    [
        (["XL", "S", "M", None], SIZES),
        (pd.Series(pd.Categorical(["XL", "S", "M", None], SIZES, ordered=True)), "ordinal"),
        (pl.Series(["XL", "S", "M", None], dtype=pl.Enum(SIZES)), "ordinal"),
        (pa.chunked_array([pa.DictionaryArray.from_arrays([3, 0, 1, None], SIZES, ordered=True)]), "ordinal"),
    ],
)
def test_an_ordinal_follows_its_order(column, kind):
    encoder = TableEncoder(None, types={"size": kind})
    assert_allclose(encoder.fit_transform({"size": column}), [[3, 0], [0, 0], [1, 0], [4 / 3, 1]])
    assert_allclose(encoder.transform({"size": ["L", "XXL"]}), [[2, 0], [4 / 3, 0]])
    assert (encoder.types_, encoder.categories_) == ({"size": "ordinal"}, {"size": SIZES})
    assert_allclose(gower_distances({"size": column}, types={"size": kind})[0], [0, 1, 2 / 3, np.nan])


def test_an_ordinal_with_no_order_is_sorted_and_scaled():
    encoder = TableEncoder("minmax", types={"a": "ordinal", "b": "ordinal"}, max_categories=2)
    assert_allclose(encoder.fit_transform({"a": list("cab"), "b": np.array([9, 100, 10])}), [[1, 0], [0, 1], [0.5] * 2])


@pytest.mark.parametrize("form", FRAMES)
def test_vectors_are_kept_as_they_are(form):
    table = form({"emb": [[1, 2], None, [3, 6]], "tags": [["a"], [], ["a", "b"]]})
    encoder = TableEncoder(types={"tags": "drop"}, weights={"emb": 2})
    assert_array_equal(encoder.fit_transform(table), [[2, 4, 0], [4, 8, 2], [6, 12, 0]])
    assert encoder.feature_names_in_.tolist() == ["emb", "tags"]
    assert encoder.get_feature_names_out().tolist() == ["emb[0]", "emb[1]", "emb is missing"]
    assert_array_equal(encoder.transform({"emb": [5, 7]}), [[10, 14, 0]])
    assert_array_equal(encoder.transform({"emb": np.array([[5, 7]] * 2)}), [[10, 14, 0]] * 2)
    assert_array_equal(encoder.transform({"emb": None}), [[4, 8, 2]])
    for bad, cause in (([[1, 2, 3]], "vector of 2 numbers"), ([[1, np.inf]], "infinity in row 0")):
        with pytest.raises(ValueError, match=cause):
            encoder.transform({"emb": bad})
    with pytest.raises(ValueError, match="no rule for the vectors in 'emb'"):
        gower_distances(table, types={"tags": "drop"})


def people(rng, n):
    def pick(*values):
        return values[rng.integers(len(values))]

    return [
        {
            "age": pick(None, 2050, 0.1, 37, np.int8(4), np.float32(0.3), Decimal("2.7"), float("nan")),
            "rooms": pick(1, 2, 3),
            "smoker": pick("yes", "No", " ", None),
            "city": pick("Oslo", " Oslo", "Oslo", "Lima", "Lima", "Pune", "Kyiv", None),
            "size": pick(*SIZES),
            "zip": pick(10001, 10001.0, 2139),
            "joined": pick(datetime.date(2020, 1, 5), datetime.date(2021, 3, 1)),
        }
        for _ in range(n)
    ]


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("options", [{}, {"scale": None, "drop_first": True}, {"scale": "minmax", "max_categories": 3}])
def test_a_record_gets_the_same_bits_alone_as_in_a_table(options, sparse, rng, monkeypatch):
    records = people(rng, 60)
    options = options | {"types": {"size": SIZES, "zip": "category"}, "weights": {"city": 0.3, "age": 3}}
    columns = {name: [record[name] for record in records] for name in records[0]}
    plain = TableEncoder(**options).fit(columns)
    encoder = pickle.loads(pickle.dumps(TableEncoder(**options, sparse_output=sparse).fit(records)))
    records += [records[0] | {"city": "Rome", "size": "XXL", "zip": 7, "joined": "2022-02-02", "rooms": None}]
    expected = plain.transform({name: [record[name] for record in records] for name in columns})

    def encoded(X):
        out = encoder.transform(X)
        assert not sparse or (out.has_canonical_format and out.data.all())
        return out.toarray() if sparse else out

    assert encoder.feature_names_in_.tolist() == list(columns)
    assert_array_equal(encoded(records), expected)
    assert_array_equal(np.vstack([encoded({k: [v] for k, v in one.items()}) for one in records]), expected)
    monkeypatch.setattr(_encoder, "read_table", None)  # a few records need no NumPy call for each column
    assert_array_equal(np.vstack([encoded(record) for record in records]), expected)
    assert_array_equal(encoded(records[:5]), expected[:5])


def test_a_record_keeps_large_ids_and_constants_exact():
    encoder = TableEncoder("minmax").fit({"id": [2**62, 2**62 + 2], "flat": [0.3, 0.1 + 0.2]})
    assert_array_equal(encoder.transform({"id": 2**62 + 1, "flat": 0.1 + 0.2}), [[0.5, 0]])


@pytest.mark.parametrize("copies", [1, 50])
def test_records_may_leave_out_only_what_was_missing_in_fit(copies):
    encoder = TableEncoder(None).fit([{"age": 20}, {"age": 40, "pet": "cat"}])
    assert_array_equal(encoder.transform([{"age": 5, "note": [1]}] * copies), [[5, 0, 1]] * copies)
    for bad, cause in (
        ({"Age": 5}, f"Record {copies} lacks the column 'age'. It has 'Age'"),
        ({"age": "old"}, f"'age' holds 'old' in row {copies}"),
        ({"age": float("inf")}, f"'age' holds inf in row {copies}"),
        ({"age": [1, 2]}, "'age'"),
        ({"age": 5, "pet": 7}, "'pet' held values like 'cat'"),
        ([5, "cat"], f"row {copies} is .* not a dict"),
    ):
        with pytest.raises((TypeError, ValueError), match=cause):
            encoder.transform([{"age": 5}] * copies + [bad])


def test_one_record_and_none():
    table = pd.DataFrame({"age": [20, 40], "pet": ["cat", "dog"], "rooms": [1, 2]})
    encoder = TableEncoder().fit(table)
    assert_array_equal(encoder.transform(table.iloc[1]), encoder.transform(table)[1:])
    with pytest.raises(ValueError, match="'age' holds vectors, where a number is expected"):
        encoder.transform({"age": [1, 2], "pet": "cat", "rooms": 1})
    with pytest.raises(ValueError, match="X is empty"):
        encoder.transform([])


def test_gower_takes_records():
    assert_array_equal(gower_distances([{"a": 1, "b": "x"}, {"a": 3}], [{"a": 2, "b": "y"}]), [[0.75], [0.5]])


def test_format_3_keeps_every_category():
    table = {"code": [f"c{i % 150}" for i in range(600)], "x": range(600)}
    fitted, loaded = TableEncoder(max_categories=None, drop_first=True).fit(table), TableEncoder.__new__(TableEncoder)
    new = ("max_categories", "min_frequency", "sparse_output", "reference", "pooled")
    state = {name: value for name, value in fitted.__getstate__().items() if name not in new}
    recipes = {name: {k: v for k, v in recipe.items() if k not in new} for name, recipe in state["_recipes"].items()}
    loaded.__setstate__(state | {"_recipes": recipes, "_format": 3})
    assert loaded.get_params() == fitted.get_params()
    assert_array_equal(loaded.transform(table), fitted.transform(table))
    assert_array_equal(loaded.transform({"code": "c0", "x": 0}), fitted.transform(table)[:1])


@pytest.mark.parametrize("read", [pd.read_csv, pl.read_csv])
def test_real_records(read, data):
    table = read(data("classification/adult_test.csv.gz"))[:2000]
    records = table.to_dicts() if read is pl.read_csv else table.to_dict("records")
    encoder = TableEncoder(min_frequency=20)
    expected = encoder.fit_transform(table)
    assert_array_equal(np.vstack([encoder.transform(record) for record in records[:200]]), expected[:200])
    assert_array_equal(encoder.set_params(sparse_output=True).fit_transform(records).toarray(), expected)


@pytest.mark.parametrize("key", [1, "feature_1", "x1"])
def test_a_matrixs_columns_go_by_position(key):
    X = np.array([[1, 5], [3, 7]])
    encoder = TableEncoder(None, types={key: "category"}, weights={key: 2}).fit(X)
    assert encoder.categories_ == {"feature_1": [5, 7]}
    assert encoder.get_feature_names_out().tolist() == ["x0", "x1=5", "x1=7"]
    for new in (X, pd.DataFrame(X), pd.Series(list(X)), pl.Series(X), {"feature_1": X[:, 1], "feature_0": X[:, 0]}):
        assert_array_equal(encoder.transform(new), [[1, 2, 0], [3, 0, 2]])
    assert_array_equal(gower_distances(X, types={key: "drop"}), gower_distances(X[:, :1]))
    with pytest.raises(ValueError, match=r"lacks the column 'feature_0'\. It has 'a', 'b'"):
        encoder.transform(pd.DataFrame(X, columns=["a", "b"]))


@pytest.mark.parametrize("output", ["default", "pandas", "polars"])
def test_a_row_of_a_frame_is_one_record_in_any_output(output):
    table = pd.DataFrame({"age": [1, 3], "town": ["Ely", "Rye"]})
    encoder = TableEncoder().set_output(transform=output).fit(table)
    assert_array_equal(encoder.transform(table.iloc[1]), [[1, 0, 1]])


@pytest.mark.parametrize("form", [tuple, np.array, pd.Index, pd.Series, pd.array, pl.Series, pa.array])
def test_an_order_is_any_sequence(form):
    assert TableEncoder(types={"size": form(SIZES)}).fit({"size": ["L", "S"]}).categories_ == {"size": SIZES}


@pytest.mark.parametrize("form", FRAMES)
def test_a_float32_category_is_found_as_it_is_written(form):
    doses = form({"dose": np.float32([0.1, 0.2])})
    encoder = TableEncoder(types={"dose": "category"}).fit(doses)
    for new in (doses, {"dose": [0.1, 0.2]}, [{"dose": 0.1}, {"dose": 0.2}]):
        assert_array_equal(encoder.transform(new), np.eye(2))


def test_a_records_vector_may_be_a_tuple_or_have_gaps():
    encoder = TableEncoder(None).fit({"emb": [[0, 2], [2, 4]], "age": [1, 3]})
    for vector, expected in (((5, 6), [5, 6]), ([None, 6], [1, 6]), (None, [1, 3]), (np.full(2, np.nan), [1, 3])):
        assert_array_equal(encoder.transform({"emb": vector, "age": 7}), [[*expected, 7]])
    assert_array_equal(encoder.transform({"emb": [None, (5, 6)], "age": [7, 8]}), [[1, 3, 7], [5, 6, 8]])
    with pytest.raises(ValueError, match="'emb' must hold a vector of 2 numbers"):
        encoder.transform({"emb": [1, 2, 3], "age": 7})


@pytest.mark.parametrize("form", FRAMES)
def test_nested_columns_are_refused_by_name(form):
    with pytest.raises(ValueError, match=r"'tags' holds lists like \['a'\].*types=\{'tags': 'drop'\}"):
        TableEncoder().fit(form({"tags": [["a"], ["b"]]}))
    with pytest.raises(TypeError, match="In column 'address'"):
        TableEncoder().fit(form({"address": [{"number": 1}, {"number": 2}]}))


@pytest.mark.parametrize("form", [pd.Series, pl.Series, pa.array])
def test_one_column_is_not_a_table(form):
    with pytest.raises(ValueError, match="Select a list of columns"):
        TableEncoder().fit(form(SIZES))


@pytest.mark.parametrize("text", ['{"size": "S"}', b'{"size": "S"}', Path("sizes.csv")])
def test_text_that_is_not_yet_read(text):
    encoder = TableEncoder().fit({"size": SIZES})
    for call in (encoder.transform, TableEncoder().fit):
        with pytest.raises(TypeError, match="Read the file or parse the JSON"):
            call(text)


def test_records_given_to_another_estimator_point_here():
    with pytest.raises(TypeError, match=r"\.\.\.\} at position 0.*TableEncoder"):
        StandardScaler().fit([dict.fromkeys("abcdefghij", 1)])
