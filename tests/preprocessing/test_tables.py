import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import ColumnTransformer
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastml.preprocessing import TableEncoder, gower_distances

DAYS = [datetime.date(2020, 1, day) for day in (1, 2, 5)]
TABLE = {
    "age": [20, None, 40, 60],
    "smoker": ["yes", "no", "No ", "YES"],
    "owner": [True, False, None, False],
    "region": ["south", "north", None, " south"],
    "joined": [*DAYS, DAYS[0]],
}
NAMES = [
    "age",
    "age is missing",
    "smoker",
    "owner",
    "owner is missing",
    "region=north",
    "region=south",
    "region is missing",
    "joined",
]
MINMAX = [
    [0, 0, 1, 1, 0, 0, 1, 0, 0],
    [0.5, 1, 0, 0, 0, 1, 0, 0, 0.25],
    [0.5, 0, 0, 1 / 3, 1, 0, 0, 1, 1],
    [1, 0, 1, 0, 0, 0, 1, 0, 0],
]
FORMS = {
    "dict": lambda table: table,
    "dict of series": lambda table: {name: pd.Series(values) for name, values in table.items()},
    "pandas": pd.DataFrame,
    "nullable": lambda table: pd.DataFrame(table).convert_dtypes(),
    "arrow": lambda table: pd.DataFrame(table).astype({"region": "category", "joined": "datetime64[s]"}),
    "zoned": lambda table: pd.DataFrame(table).assign(
        joined=lambda t: pd.to_datetime(t.joined, utc=True).dt.tz_convert("+05:00")
    ),
    "text dates": lambda table: table | {"joined": [day.isoformat() for day in table["joined"]]},
    "pyarrow": pa.table,
    "pyarrow categories": lambda table: pa.table(table | {"region": pa.array(table["region"]).dictionary_encode()}),
    "pandas on pyarrow": lambda table: pa.table(table).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "polars categories": lambda table: pl.DataFrame(table).cast({"region": pl.Categorical, "joined": pl.Datetime}),
}


@pytest.mark.parametrize("fitted", FORMS)
@pytest.mark.parametrize("given", FORMS)
def test_every_form_of_a_table(fitted, given):
    encoder = pickle.loads(pickle.dumps(TableEncoder("minmax").fit(FORMS[fitted](TABLE))))
    assert encoder.get_feature_names_out().tolist() == NAMES
    assert_allclose(encoder.transform(FORMS[given](dict(reversed(TABLE.items())) | {"extra": [1] * 4})), MINMAX)


def test_real_columns_match_scikit_learn(data):
    table = pd.read_csv(data("regression/insurance.csv"))
    steps = [
        (name, OneHotEncoder(drop="first") if name in ("sex", "smoker", "region") else StandardScaler(), [name])
        for name in table
    ]
    assert_allclose(
        TableEncoder(drop_first=True).fit_transform(table), ColumnTransformer(steps).fit_transform(table), atol=1e-12
    )


def test_types_weights_and_the_unseen():
    table = {"postcode": [10001, 2139, 10001], "id": ["a", [], "c"], "size": ["1", "2.5", "4"], "flat": [7.1] * 3}
    encoder = TableEncoder(
        None, types={"postcode": "category", "id": "drop", "size": "number"}, weights={"postcode": 3}
    )
    assert_array_equal(encoder.fit_transform(table), [[0, 3, 1, 7.1], [3, 0, 2.5, 7.1], [0, 3, 4, 7.1]])
    new = pd.DataFrame({"postcode": [2139, 99999, np.nan], "size": [np.nan, 1, 2], "flat": 0})
    assert_allclose(encoder.transform(new), [[3, 0, 2.5, 0], [0, 0, 1, 0], [0, 0, 2, 0]])
    assert encoder.set_output(transform="pandas").transform(new).columns.tolist() == [
        "postcode=2139",
        "postcode=10001",
        "size",
        "flat",
    ]


@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (1e9, 1), (2**60, 1), (0, 1e-200), (0, 1e200)])
def test_shifts_and_scales(shift, scale):
    table = {"x": np.array([1, 1, 3, 3]) * scale + shift, "constant": [0.1] * 4, "nothing": [None] * 4}
    assert_allclose(TableEncoder().fit_transform(table), [[-1, 0, 0, 1]] * 2 + [[1, 0, 0, 1]] * 2)
    assert_allclose(gower_distances(table)[0], [0, 0, 0.5, 0.5])


@pytest.mark.parametrize(
    ("fitted", "given", "cause"),
    [
        ({"a": [1], "b": [2]}, {"a": [1]}, "lacks the column 'b'"),
        ({"name": [f"person {i}" for i in range(30)]}, None, "'name' is text with nearly all distinct"),
        ({"kg": [*(f"{i}.5" for i in range(30)), "?"] * 9}, None, r"'kg' is text such as '\?'"),
        ({"day": ["01/02/2024", "03/04/2024"]}, None, "'day' holds dates"),
        ({"a": [1, "two"]}, None, "'a' mixes int and str"),
        ({"a": [1, 2], "b": [1]}, None, "differ in length"),
        ({"a": np.array([1, np.inf])}, None, "'a' holds inf in row 1"),
        ({"ok": ["yes", "no"]}, {"ok": ["no", "maybe"]}, "'ok' holds 'maybe' in row 1"),
        ({"a": [1, 2]}, {"a": ["x"]}, "'a' holds 'x' in row 0"),
        ({"zip": ["02139", "10001"]}, {"zip": [10001]}, "'zip' held values like '02139'"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), None, "more than one column named 'a'"),
    ],
)
def test_doubt_is_an_error_that_names_the_column(fitted, given, cause):
    with pytest.raises(ValueError, match=cause):
        TableEncoder().fit(fitted).transform(given)


@parametrize_with_checks([TableEncoder()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("form", FORMS)
def test_gower(form):
    table = FORMS[form](TABLE)
    distances = gower_distances(table, weights={"age": 2})
    assert_allclose(distances[0], [0, (1 + 1 + 1 + 0.25) / 4, (2 * 0.5 + 1 + 1) / 4, (2 * 1 + 1) / 6])
    assert_array_equal(distances, distances.T)
    assert_array_equal(
        gower_distances({name: values[2:] for name, values in TABLE.items()}, table, weights={"age": 2}), distances[2:]
    )
    assert np.isnan(gower_distances({"a": [1, None], "b": [None, "x"]})[0, 1])


def test_dates_with_times():
    encoded = TableEncoder("minmax").fit_transform({"sold": ["20141013T000000", "20141014T120000", "20141016T000000"]})
    assert_allclose(encoded.ravel(), [0, 0.5, 1])
    with pytest.raises(ValueError, match="unclear order"):
        TableEncoder().fit({"sold": ["01/02/2024 10:00", "03/02/2024 9:30"] * 5})


def test_a_lazy_frame_gets_the_hint():
    with pytest.raises(TypeError, match="collect"):
        TableEncoder().fit(pl.LazyFrame({"x": [1]}))


@pytest.mark.parametrize(
    "form",
    [
        *("%b %d, %Y", "%d %B %Y", "%d-%b-%y", "%d%b%Y", "%B %Y", "%b%Y", "%b-%y", "%Y-%b-%d", "%c"),
        *("%a, %d %b %Y %H:%M:%S GMT", "%d/%b/%Y:%H:%M:%S", "%d/%b/%Y:%H:%M:%S +0000", "%d%b%Y:%H:%M:%S"),
        *("%Y:%m:%d %H:%M:%S", "%Y/%m/%dT%H:%M", "%b %d, %Y - %H:%M"),
    ],
)
def test_dates_in_words_are_not_categories(form):
    days = [(datetime.datetime(2014, 5, 2) + datetime.timedelta(day)).strftime(form) for day in range(372)] * 3
    with pytest.raises(ValueError, match=r"'sold' holds dates like .* pandas\.to_datetime"):
        TableEncoder().fit({"sold": days})
    with pytest.raises(ValueError, match="such as 'unknown', but mostly dates"):
        gower_distances({"sold": [*days, "unknown"]})


def test_words_that_are_not_dates():
    for words in (["Jan", "Feb", "May"], ["April", "June", "Marcus"], ["mark 1", "mark 2"], ["decile 1", "decile 10"]):
        assert TableEncoder().fit({"x": words}).types_ == {"x": "category"}
    assert TableEncoder().fit({"gene": ["SEPT1", "MARCH1", "MARCH10", "DEC1"]}).types_ == {"gene": "category"}


@pytest.mark.parametrize(
    "form",
    [
        lambda answers: pd.DataFrame({"x": pd.Categorical(answers, ["no", "unsure", "yes"])}),
        lambda answers: pl.DataFrame({"x": answers}, {"x": pl.Enum(["no", "unsure", "yes"])}),
        lambda answers: pa.table({"x": pa.array(answers).dictionary_encode()}),
    ],
)
def test_a_declared_category_wins(form):
    encoder = TableEncoder().fit(form(["no", "yes"]))
    assert_array_equal(encoder.transform(form(["no", "unsure", "yes"])), [[1, 0], [0, 0], [0, 1]])
    assert_array_equal(gower_distances(form(["no", "yes"]), form(["unsure", "yes"])), [[1, 1], [1, 0]])


@pytest.mark.parametrize("scale", ["standard", "minmax"])
@pytest.mark.parametrize(
    "values",
    [[0.3, 0.1 + 0.2], [0.3, 0.1 + 0.2, None], np.array([0.3, np.nextafter(np.float32(0.3), 1)], np.float32)],
    ids=["float64", "gap", "float32"],
)
def test_rounding_is_not_a_feature(scale, values):
    assert_allclose(TableEncoder(scale).fit({"x": values}).transform({"x": [0.31]})[0, 0], 0.01, atol=1e-7)
    assert gower_distances({"x": values})[0, 1] == 0
    assert gower_distances({"x": values[:1]}, {"x": [0.3]}) == 0


@pytest.mark.parametrize("first", [1_700_000_000 * 10**9, 2**63 - 1, 2**63 + 11, -(2**63), 2**70])
@pytest.mark.parametrize("form", [list, lambda ids: pd.Series(ids, dtype=object), lambda ids: [*map(str, ids)]])
def test_neighbouring_ids_stay_apart(first, form):
    low, high = ({"id": form([first + i for i in steps])} for steps in ([0, 1], [2, 4]))
    encoder = TableEncoder("minmax", types={"id": "number"}).fit(low)
    assert_array_equal(encoder.transform(high), [[2], [4]])
    assert_array_equal(encoder.transform({"id": form([first])}), [[0]])
    assert_array_equal(gower_distances(low, high, types={"id": "number"}), [[0.5, 1], [0.25, 0.75]])


@pytest.mark.parametrize(
    "form",
    [
        lambda x: x,
        lambda x: pd.Series(x, dtype="UInt64"),
        lambda x: pl.Series(x, dtype=pl.UInt64),
        lambda x: pa.array(x, pa.uint64()),
    ],
)
def test_ids_stay_apart_beside_a_gap(form):
    table = {"id": form([2**63 + 11, 2**63 + 13, None])}
    assert_array_equal(TableEncoder().fit_transform(table), [[-1, 0], [1, 0], [0, 1]])
    assert_array_equal(TableEncoder(types={"id": "category"}).fit_transform(table), np.eye(3))
    assert_array_equal(gower_distances(table, {"id": [None, 2**63 + 12]})[:2, 1], [0.5, 0.5])


def test_small_steps_far_from_zero_are_data():
    for steps in (1.7e9 + np.arange(3), np.datetime64("2024-01-01", "us") + np.timedelta64(100, "us") * np.arange(3)):
        assert_allclose(TableEncoder("minmax").fit_transform({"t": steps}).ravel(), [0, 0.5, 1], atol=0.01)
        assert_allclose(gower_distances({"t": steps})[0], [0, 0.5, 1], atol=0.01)
