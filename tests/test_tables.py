import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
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
