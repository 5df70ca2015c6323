"""Data as users hold it gives what a clean array gives."""

import sys
from datetime import date, datetime, time, timedelta
from fractions import Fraction
from importlib import import_module

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from entry_points import ENTRIES, TABLE
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from scipy import sparse

from fastml._core.data.validation import as_matrix, require_finite
from fastml.cluster import KMeans
from fastml.distance import pdist
from fastml.ensemble import HistGradientBoostingClassifier
from fastml.linear_model import LinearRegression
from fastml.metrics import silhouette_score
from fastml.mixture import GaussianMixture
from fastml.neighbors import KNeighborsClassifier
from fastml.neural_network import MLPClassifier
from fastml.preprocessing import StandardScaler, TableEncoder
from fastml.svm import SVC
from fastml.tree import DecisionTreeClassifier, export_text

pytestmark = pytest.mark.any_isa

FRAMES = [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch]
IDS = [7, 2**63 + 11, 2**63 + 12]
POINTS = np.repeat([[0.0], [1], [2]], 4, axis=0)
LABELS = {
    "list": IDS,
    "tuple": tuple(IDS),
    "objects": np.array(IDS, object),
    "scalars": [np.int64(7), np.uint64(IDS[1]), np.uint64(IDS[2])],
    "both signs": [-7, *IDS[1:]],
    "past 64 bits": [7, 2**70, 2**70 + 1],
    "beside a float": [7.0, 2**60, 2**60 + 1],
    "pandas": pd.Series(IDS, dtype=object),
    "polars": pl.Series(IDS, dtype=pl.UInt64),
    "polars, 128 bits": pl.Series([-7, *IDS[1:]], dtype=pl.Int128),
    "arrow": pa.array(IDS, pa.uint64()),
}


@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
@pytest.mark.parametrize(
    "model",
    [
        DecisionTreeClassifier(),
        KNeighborsClassifier(1),
        SVC(C=100),
        MLPClassifier(30, learning_rate_init=0.1, random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_large_labels_stay_apart(model, labels):
    X = np.eye(3)
    expected = [int(label) for label in labels]
    assert model.fit(X, labels).predict(X).tolist() == expected
    assert model.score(X, labels) == 1
    assert model.score(X[[0, 2, 1]], labels) == 1 / 3


def test_large_labels_of_clusters():
    assert silhouette_score(POINTS, [label for label in IDS for _ in range(4)]) == 1


def test_large_labels_are_still_checked():
    for labels, cause in (
        ([0.5, *IDS[1:]], "continuous"),
        ([np.inf, *IDS[1:]], "inf"),
        ([np.nan, *IDS[1:]], "missing"),
    ):
        with pytest.raises(ValueError, match=cause):
            DecisionTreeClassifier().fit(np.eye(3), labels)
    with pytest.raises(ValueError, match="missing label at position 1"):
        DecisionTreeClassifier().fit(np.eye(3), pa.chunked_array([pa.array(["a", None, "b"]).dictionary_encode()]))


@pytest.mark.parametrize(
    "form", [*FRAMES, lambda columns: list(zip(*(c.tolist() for c in columns.values()), strict=True))]
)
def test_signed_beside_unsigned_columns(form):
    table = form({"count": np.array([1, 1, 1]), "id": np.array(IDS, np.uint64)})
    assert DecisionTreeClassifier().fit(table, [0, 1, 2]).predict(table).tolist() == [0, 1, 2]
    assert DecisionTreeClassifier().fit(np.eye(3), table).predict(np.eye(3))[:, 1].tolist() == IDS


@pytest.mark.parametrize("fitted_on", FRAMES)
@pytest.mark.parametrize("form", FRAMES)
def test_swapped_columns_are_refused(fitted_on, form, rng):
    a, b, y = rng.normal(size=20), rng.integers(3, size=20), rng.integers(2, size=20)
    for model in (LinearRegression(), KNeighborsClassifier(), DecisionTreeClassifier(categorical_features=["b"])):
        model.fit(fitted_on({"a": a, "b": b}), y)
        assert model.feature_names_in_.tolist() == ["a", "b"]
        assert_array_equal(model.predict(form({"a": a, "b": b})), model.predict(np.c_[a, b]))
        with pytest.raises(ValueError, match="same order"):
            model.predict(form({"b": b, "a": a}))


@pytest.mark.parametrize("form", FRAMES[1:])
def test_text_columns_of_any_frame_are_categories(form):
    table = form({"sky": ["sun", "fog", None, "sun"], "wind": [1, 1, 1, 1]})
    model = DecisionTreeClassifier(categorical_features="from_dtype").fit(table, [0, 1, 2, 0])
    assert model.categories_[0].tolist() == ["fog", "sun"]
    assert model.predict(table).tolist() == [0, 1, 2, 0]


@pytest.mark.parametrize(
    "name", ["nnz", "tocsr", "columns", "column_names", "iloc", "get_columns", "to_pylist", "collect", "name", "type"]
)
def test_a_name_in_the_data_is_not_an_attribute(name, rng):
    X, y = rng.normal(size=(6, 2)), np.arange(6) % 2
    frame = pd.DataFrame(X, columns=[name, "other"])
    labels = pd.Series(y, index=[name, *"abcde"])
    assert_array_equal(pdist(frame), pdist(X))
    assert_allclose(TableEncoder().fit_transform(frame), StandardScaler().fit_transform(X))
    for model in (LinearRegression(), KNeighborsClassifier(3), DecisionTreeClassifier(categorical_features=[1])):
        expected = model.fit(X, y).predict(X)
        assert_array_equal(model.fit(frame, labels).predict(frame), expected)
        assert model.feature_names_in_.tolist() == [name, "other"]


def as_rows(columns):
    return list(zip(*(np.asarray(column).tolist() for column in columns.values()), strict=True))


@pytest.mark.parametrize("categorical", [None, [0]])
@pytest.mark.parametrize("form", [*FRAMES, as_rows, lambda columns: np.array(as_rows(columns), object)])
@pytest.mark.parametrize("first", [np.int64(17 * 10**17), np.int64(-(2**63)), np.uint64(2**64 - 5000)])
def test_a_tree_parts_large_integers_beside_floats(first, form, categorical, rng):
    def table(steps, origin):
        return form({"x": steps % 3 / 2, "id": steps.astype(origin.dtype) + origin})

    steps, y, weights = rng.integers(5000, size=300), rng.integers(3, size=300), rng.integers(3, size=300)
    steps[:4], y[:4], weights[:4] = range(4), [0, 0, 1, 1], 1
    far, near = (
        DecisionTreeClassifier(categorical_features=categorical, random_state=0).fit(table(steps, origin), y, weights)
        for origin in (first, np.int64(0))
    )
    assert far.predict(table(np.arange(4), first)).tolist() == [0, 0, 1, 1]
    assert_array_equal(far.apply(table(np.arange(5000), first)), near.apply(table(np.arange(5000), np.int64(0))))
    for node in np.flatnonzero(far.tree_.feature == 1):
        exact = Fraction(far.tree_.threshold[node]) + Fraction(far.tree_.threshold_remainder[node])
        assert exact - int(first) == near.tree_.threshold[node]


@pytest.mark.parametrize("form", [lambda columns: pd.DataFrame(columns, dtype="Int64"), pl.DataFrame, pa.table])
def test_a_tree_parts_large_integers_beside_gaps(form):
    ids = [7, 2**62 + 1, 2**62 + 2, None]
    table = form({"id": ids})
    model = DecisionTreeClassifier().fit(table, range(4))
    assert model.predict(table).tolist() == [0, 1, 2, 3]
    assert model.predict(np.array(ids[:3])[:, None]).tolist() == [0, 1, 2]


VECTORS = np.arange(24.0).reshape(8, 3) ** 2 % 7
VECTOR_COLUMNS = {
    "pandas arrays": lambda V: pd.Series(list(V), index=range(len(V), 0, -1)),
    "pandas on arrow": lambda V: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(list(V)))),
    "polars array": pl.Series,
    "polars list": lambda V: pl.Series(V).arr.to_list(),
    "arrow list": lambda V: pa.array(list(V)),
    "arrow fixed": lambda V: pa.chunked_array([pa.FixedSizeListArray.from_arrays(pa.array(V.ravel()), 3)]),
}


def frame_of(**columns):
    first = next(iter(columns.values()))
    return {"pandas": pd.DataFrame, "polars": pl.DataFrame, "pyarrow": pa.table}[
        type(first).__module__.partition(".")[0]
    ](columns)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int8])
@pytest.mark.parametrize("form", VECTOR_COLUMNS.values(), ids=VECTOR_COLUMNS)
def test_a_column_of_vectors_is_a_matrix_of_their_type(form, dtype):
    column = form(VECTORS.astype(dtype))
    for given in (column, frame_of(emb=column)):
        assert_array_equal(as_matrix(given, "X", half=True), VECTORS.astype(dtype), strict=True)
        assert as_matrix(given, "X").dtype == (np.float32 if dtype is np.float16 else dtype)
        assert_allclose(pdist(given), pdist(VECTORS), rtol=1e-6)


@pytest.mark.parametrize("form", VECTOR_COLUMNS.values(), ids=VECTOR_COLUMNS)
def test_vectors_beside_other_columns_are_named_features(form):
    size, y = np.arange(8) + 17 * 10**17, np.arange(8) % 2
    frame, plain = frame_of(emb=form(np.float32(VECTORS)), size=size), np.c_[VECTORS, np.arange(8)]
    assert_allclose(StandardScaler().fit_transform(frame), StandardScaler().fit_transform(plain))
    for model in (LinearRegression(), KNeighborsClassifier(1), DecisionTreeClassifier(categorical_features=["size"])):
        assert model.fit(frame, y).feature_names_in_.tolist() == ["emb[0]", "emb[1]", "emb[2]", "size"]
        assert model.predict(frame).shape == (8,)
    with pytest.raises(ValueError, match=r"Column 'title' of X holds .*TableEncoder"):
        KNeighborsClassifier().fit(frame_of(emb=form(VECTORS), title=list("abcdefgh")), y)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("call", [name for name, entry in ENTRIES.items() if entry.takes != TABLE])
def test_every_entry_point_takes_a_frame_of_vectors(call, rng):
    X = rng.random((40, 3))
    assert_equal(ENTRIES[call].call(pd.DataFrame({"emb": list(X[:, :2]), "x": X[:, 2]})), ENTRIES[call].call(X))


@pytest.mark.parametrize("kind", [DecisionTreeClassifier, HistGradientBoostingClassifier])
def test_names_are_checked_before_categories(kind):
    table = pd.DataFrame({"sky": ["sun", "fog"] * 20, "wind": range(40)})
    model = kind(categorical_features=["sky"]).fit(table, [0, 1] * 20)
    with pytest.raises(ValueError, match="same order"):
        model.predict(table[["wind", "sky"]])
    with pytest.raises(ValueError, match="now missing:\n- wind"):
        model.predict(table[["sky"]])


def test_vectors_as_lists_and_tuples():
    for cells in (VECTORS.tolist(), list(map(tuple, VECTORS))):
        assert_array_equal(as_matrix(pd.Series(cells), "X"), VECTORS)
        assert_array_equal(as_matrix(pd.Series(cells).to_numpy(), "X"), VECTORS)


@pytest.mark.parametrize("form", FRAMES)
def test_bad_vectors(form):
    with pytest.raises(ValueError, match=r"'emb'.* equal length, but row 2 has 1 values"):
        pdist(form({"emb": [[1, 2], [3, 4], [5]]}))
    for gap, place in ((None, r"0 \('emb\[0\]'\)"), ([3, None], r"1 \('emb\[1\]'\)")):
        with pytest.raises(ValueError, match=f"missing value. at row 1, column {place}"):
            LinearRegression().fit(form({"emb": [[1, 2], gap, [5, 6]]}), [0, 1, 2])
    with pytest.raises(ValueError, match=r"shape \(2, 2\) in each row"):
        pdist(pd.DataFrame({"image": [np.eye(2), np.eye(2)]}))


@pytest.mark.parametrize("bad", [np.nan, -np.nan, np.inf, -np.inf])
def test_float16_is_checked_as_it_is(bad):
    X = np.float16([[65504, -65504], [0, -1]])
    assert as_matrix(X, "X", half=True) is X
    require_finite(X, "X")
    X[1, 0] = bad
    with pytest.raises(ValueError, match="row 1, column 0"):
        require_finite(X, "X")


@pytest.mark.parametrize("form", FRAMES)
def test_text_in_a_frame_names_the_column_and_the_remedy(form):
    table = form({"age": [39, 50], "workclass": ["State-gov", "Private"], "city": ["a", "b"]})
    for model in (LinearRegression(), SVC(), DecisionTreeClassifier()):
        with pytest.raises(
            ValueError, match=r"'State-gov' at row 0, column 1 \('workclass'\).*TableEncoder.*from_dtype"
        ):
            model.fit(table, [0, 1])
    with pytest.raises(ValueError, match=r"Column 'workclass' of X, which is not in .*List it in categorical_features"):
        DecisionTreeClassifier(categorical_features=["city"]).fit(table, [0, 1])


@pytest.mark.parametrize("form", [pd.DataFrame, pa.table])
@pytest.mark.parametrize("others", [{}, {"x": [1.0, 2.0]}])
def test_dates_in_a_frame_name_the_column_and_the_remedy(form, others):
    with pytest.raises((TypeError, ValueError), match=r"'sold'.*TableEncoder"):
        LinearRegression().fit(form(others | {"sold": np.array(["2020", "2021"], "datetime64[s]")}), [0, 1])


@pytest.mark.parametrize("call", [name for name, entry in ENTRIES.items() if "NaN" not in entry.takes])
def test_a_gap_in_a_frame_names_the_column(call, rng):
    frame = pd.DataFrame(rng.random((40, 3)), columns=["age", "income", "hours"])
    frame.iloc[7, 1] = np.nan
    with pytest.raises(ValueError, match=r"row 7, column 1 \('income'\).*TableEncoder"):
        ENTRIES[call].call(frame)


@pytest.mark.parametrize("form", [list, pd.Series, pl.Series])
def test_a_regressor_given_labels_points_to_classifiers(form):
    with pytest.raises(ValueError, match="use a classifier"):
        LinearRegression().fit([[0], [1]], form(["no", "yes"]))


def test_an_array_does_not_take_an_earlier_frames_names():
    frame = pd.DataFrame({"a": [1.0, 2], "b": [3.0, 5]})
    LinearRegression().fit(frame, [0, 1])
    with pytest.raises(ValueError, match=r"row 1, column 0; every value must be finite\.$"):
        LinearRegression().fit([[1, 3], [np.nan, 5]], [0, 1])
    with pytest.raises(ValueError, match=r"infinity at row 1, column 1 \('b'\)"):
        DecisionTreeClassifier(categorical_features=["a"]).fit(frame.assign(b=[1, np.inf]), [0, 1])


@pytest.mark.parametrize(
    ("X", "remedy"),
    [
        ([{"a": 1}, {"a": 2}], "Records.*TableEncoder"),
        ({"a": [1, 2]}, "dicts of columns.*TableEncoder"),
        (pl.LazyFrame({"a": [1, 2]}), r"X\.collect\(\)"),
        (pd.Series([1, 2]), r"X\.to_frame\(\)"),
        (pl.Series([1, 2]), r"X\.to_frame\(\)"),
        (sparse.csr_array((10**5, 10**5)), r"toarray\(\), which needs 80.0 GB, or .*TruncatedSVD"),
    ],
)
def test_other_containers_get_their_remedy(X, remedy):
    with pytest.raises((TypeError, ValueError), match=remedy):
        GaussianMixture().fit(X)


@pytest.mark.parametrize(
    ("hidden", "call", "extra"),
    [
        ("dask", lambda: import_module("fastml.distributed"), "dask"),
        ("tqdm", lambda: KMeans(1, verbose=True).fit([[0]]), "progress"),
    ],
)
def test_a_missing_extra_is_named(hidden, call, extra, monkeypatch):
    for module in [hidden, *sys.modules]:
        if module.partition(".")[0] == hidden:
            monkeypatch.setitem(sys.modules, module, None)
        elif module.startswith("fastml.distributed"):
            monkeypatch.delitem(sys.modules, module)
    with pytest.raises(ModuleNotFoundError, match=f"fastml's `{extra}` extra .*pip install \"{hidden}"):
        call()


@pytest.mark.parametrize("form", FRAMES)
def test_rules_use_the_fitted_names(form):
    tree = DecisionTreeClassifier().fit(form({"age": [1, 2], "flat": [0, 0]}), [0, 1])
    assert export_text(tree).startswith("|--- age <= 1.50")
    assert export_text(tree, feature_names=["years", "flat"]).startswith("|--- years")
    assert export_text(tree.fit([[1], [2]], [0, 1])).startswith("|--- feature_0")


@pytest.mark.parametrize("form", FRAMES)
@pytest.mark.parametrize("others", [[1.5, 2.5], [1, 2], [True, False]])
@pytest.mark.parametrize("when", [date(2020, 1, 2), datetime(2020, 1, 2, 3), timedelta(2), time(3), {"day": 2}])
def test_no_frame_passes_its_dates_off_as_numbers(form, others, when):
    X = form({"size": others, "when": [when] * 2})
    for call in (pdist, KMeans(1).fit, lambda X: DecisionTreeClassifier().fit(X, [0, 1])):
        with pytest.raises(TypeError, match=r"column 1 \('when'\).*TableEncoder"):
            call(X)
    fitted = KMeans(1).fit(form({"size": others, "when": [1, 2]}))
    with pytest.raises(TypeError, match=r"column 1 \('when'\)"):
        fitted.predict(X)


@pytest.mark.parametrize("kind", [np.datetime64, np.timedelta64])
@pytest.mark.parametrize("other", [1, 1.5])
def test_numpys_dates_among_objects_are_not_numbers(kind, other):
    with pytest.raises(TypeError, match="column 1: dates and times must be converted"):
        as_matrix(np.array([[other, kind(7, "ns")]], object), "X")


def test_a_tree_takes_dates_as_categories_on_request():
    X = pd.DataFrame({"when": [date(2020, 1, 2), date(2020, 1, 3)]})
    assert DecisionTreeClassifier(categorical_features=["when"]).fit(X, [0, 1]).predict(X).tolist() == [0, 1]


def test_reports_number_unnamed_columns_alike():
    X, y = np.arange(6.0)[:, None], [0, 0, 0, 1, 1, 1]
    assert LinearRegression().fit(X, y).summary().names == ["intercept", "feature_0"]
    assert "feature_0 <=" in export_text(DecisionTreeClassifier().fit(X, y))
    assert TableEncoder().fit(X).types_ == {"feature_0": "number"}
    for transformer in (TableEncoder(), StandardScaler()):
        assert transformer.fit(X).get_feature_names_out().tolist() == ["x0"]
