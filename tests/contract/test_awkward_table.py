"""Every entry point on an awkward but ordinary table, through every path that it has."""

import math
import pickle
import pkgutil
import statistics
from fractions import Fraction

import dask.array
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from entry_points import ENTRIES, Fitted, labels, targets
from numpy.testing import assert_allclose

from fastml import backend, distributed
from fastml._core.estimator import Classifier
from fastml.backend import _catalogue

pytestmark = pytest.mark.filterwarnings(
    "ignore:Maximum iterations",
    "ignore:No count in ks shows real structure",
    "ignore:The (default value|fitted attributes):FutureWarning",
)

N = 150
EPOCH = 1_600_000_000


def columns(dtype=np.float64):
    """The measurements are exact in float32. What is derived from them is rounded in `dtype`."""
    rng = np.random.default_rng(0)
    celsius, amount = (rng.normal(size=(2, N)) * [[8], [1]]).astype(np.float32).astype(dtype)
    amount[11] = 500  # an outlier
    parts = rng.uniform(size=(5, N)).astype(dtype)
    table = {
        "celsius": celsius,
        "kelvin": celsius + dtype(273.15),  # a shifted copy
        "amount": amount,
        "total": sum(parts / parts.sum(axis=0)),  # 1, give or take the last bit
        "constant": np.full(N, 0.1, dtype),
        "rare": (np.arange(N) == 17).astype(dtype),
        "time": EPOCH + 128 * rng.integers(2_000_000, size=N).astype(dtype),  # eight years, in seconds
        "id": rng.integers(2**23, size=N) << 40,  # a 64-bit hash
    }
    duplicated = np.where(np.arange(N) % 25 == 24, 3, np.arange(N))
    return {name: values[duplicated] for name, values in table.items()}


# The largest column hides the others from a distance, so they are also tried without it.
VIEWS = {"whole": (), "no id": ("id",), "no id or time": ("id", "time")}


@pytest.fixture(params=VIEWS)
def table(request):
    return {name: values for name, values in columns().items() if name not in VIEWS[request.param]}


def matrix(table, dtype=np.float64):
    return np.column_stack(list(table.values())).astype(dtype)


def assert_same(found, expected, tolerance=1e-7, message=""):
    """Relative to the result's size, and never finer than its rounding would be if it were near 1."""
    found, expected = np.asarray(found, float), np.asarray(expected, float)
    assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max() + 1e-14, err_msg=message)


def those(condition):
    return pytest.mark.parametrize("name", [name for name, entry in ENTRIES.items() if condition(name, entry)])


# They can part any two distinct values.
BY_ORDER = [name for name in ENTRIES if name.startswith(("DecisionTree", "ExtraTrees", "RandomForest", "Hist"))]

each = pytest.mark.parametrize("name", ENTRIES)
estimators = those(lambda name, entry: isinstance(entry.use, Fitted))


def test_the_table_is_awkward():
    for dtype in (np.float32, np.float64):
        table = columns(dtype)
        assert 0 < np.ptp(table["total"]) < 4 * np.finfo(dtype).eps
        assert len(np.unique(matrix(table), axis=0)) < N
    assert np.ptp(columns(np.float32)["kelvin"].astype(float) - table["celsius"]) > 0


@those(lambda name, entry: name not in BY_ORDER)
def test_the_last_bit_of_a_total_is_no_feature(name, table):
    exact = ENTRIES[name].call(matrix(table | {"total": np.ones(N)}))
    assert_same(ENTRIES[name].call(matrix(table)), exact)


@those(lambda name, entry: entry.shifts)
def test_the_epoch_of_a_time_does_not_matter(name):
    entry, table = ENTRIES[name], {key: values for key, values in columns().items() if key != "id"}
    if name in ("SVC", "SVR"):  # the default gamma is defined by the variance of all the entries together
        entry = entry._replace(use=Fitted(entry.use.method, entry.use.y, **entry.use.options, gamma=1e-15))
    assert_same(entry.call(matrix(table)), entry.call(matrix(table | {"time": table["time"] - EPOCH})))


FRAMES = {
    "pandas": pd.DataFrame,
    "Polars": pl.DataFrame,
    "Arrow": pa.table,
    "lists": lambda table: [list(row) for row in zip(*(values.tolist() for values in table.values()), strict=True)],
}


@each
def test_frames_and_lists(name, table):
    expected = ENTRIES[name].call(matrix(table))
    for kind, hold in FRAMES.items():
        assert_same(ENTRIES[name].call(hold(table)), expected, 1e-9, kind)


@each
def test_float32(name, table):
    narrow = {key: values for key, values in columns(np.float32).items() if key in table}
    table = narrow if name in BY_ORDER else table
    assert_same(ENTRIES[name].call(matrix(narrow, np.float32)), ENTRIES[name].call(matrix(table)), 2e-4)


@each
def test_sparse(name, table):
    entry, X = ENTRIES[name], matrix(table)
    if entry.sparse:
        assert_same(entry.call(scipy.sparse.csr_array(X)), entry.call(X))
    elif name == "StandardScaler":  # which centres by default
        with pytest.raises(ValueError, match="with_mean=False"):
            entry.call(scipy.sparse.csr_array(X))
    else:
        with pytest.raises(TypeError, match="sparse"):
            entry.call(scipy.sparse.csr_array(X))


@estimators
def test_pickled(name, table):
    entry, X = ENTRIES[name], matrix(table)
    assert_same(entry.use.ask(pickle.loads(pickle.dumps(entry.use.fit(entry.subject, X))), X), entry.call(X), 0)


@pytest.mark.any_isa
@those(lambda name, entry: isinstance(entry.use, Fitted) and not entry.use.method.endswith("_"))
@pytest.mark.parametrize("kind", ["pandas", "Polars", "Arrow"])
def test_swapped_columns_are_refused_or_matched_by_name(name, kind):
    entry, table = ENTRIES[name], columns()
    model, swapped = entry.use.fit(entry.subject, FRAMES[kind](table)), FRAMES[kind](dict(reversed(table.items())))
    if name == "TableEncoder":
        assert_same(entry.use.ask(model, swapped), entry.call(matrix(table)))
    else:
        with pytest.raises(ValueError, match="same order"):
            entry.use.ask(model, swapped)


@pytest.mark.any_isa
@those(lambda name, entry: isinstance(entry.subject, type) and issubclass(entry.subject, Classifier))
def test_64_bit_labels_stay_apart(name):
    entry, X, ids = ENTRIES[name], matrix(columns())[:, :3], [7, 2**63 + 11, 2**63 + 12]
    model = entry.subject(**entry.use.options).fit(X, [ids[label] for label in labels(X)])
    assert model.classes_.tolist() == ids
    assert model.predict(X).tolist() == [ids[label] for label in entry.use.fit(entry.subject, X).predict(X)]


@pytest.mark.any_isa
@those(lambda name, entry: name in distributed.__all__)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rows", [7, 64])
def test_dask(name, table, dtype, rows):
    entry, X = ENTRIES[name], matrix(table)
    start = {"init": X[:3]} if name == "KMeans" else {}  # Dask's own start is another algorithm
    lazy = dask.array.from_array(matrix({key: columns(dtype)[key] for key in table}, dtype), (rows, 3))
    found = entry.use.ask(entry.use.fit(getattr(distributed, name), lazy, **start), lazy)
    assert_same(
        found, entry.use.ask(entry.use.fit(entry.subject, X, **start), X), 2e-4 if dtype is np.float32 else 1e-7
    )


PEERS = {target.name: f"{target.module}.{target.name}" for target in _catalogue.targets()}


@pytest.mark.any_isa
@pytest.mark.filterwarnings("ignore:'Cs' was deprecated")  # by scikit-learn 1.10
@those(lambda name, entry: name in PEERS)
def test_the_backend(name, table):
    entry, X = ENTRIES[name], matrix(table)
    if name.startswith(("ExtraTrees", "RandomForest")):  # the backend rounds X, and draws the original's rows
        entry = entry._replace(use=Fitted(entry.use.method, entry.use.y, **entry.use.options, bootstrap=False))
        X = X.astype(np.float32)
    with backend.enabled():
        assert_same(entry.use(pkgutil.resolve_name(PEERS[name]), X), entry.call(X))


def exact_fit(design, y):
    """The fitted values of least squares, by Gram-Schmidt in fractions."""
    basis = []
    for column in [*design, y]:
        rest = np.array([Fraction(value) for value in column.tolist()])
        for other in basis:
            rest = rest - other * (rest @ other / (other @ other))
        basis.append(rest)
    return y - rest.astype(float)


def test_the_plain_results_are_those_of_exact_arithmetic(table):
    X = matrix(table)
    free = [values for key, values in table.items() if key not in ("kelvin", "total", "constant")]
    fitted = exact_fit([np.ones(N), *free], targets(X))
    assert_same(ENTRIES["LinearRegression"].call(X), fitted, 1e-10)
    assert_same(ENTRIES["GradientDescentRegressor"].call(X), fitted, 1e-3)
    spreads = [1 if key in ("total", "constant") else statistics.pstdev(table[key].tolist()) for key in table]
    means = [statistics.mean(values.tolist()) for values in table.values()]
    assert_same(ENTRIES["StandardScaler"].call(X), (X - means) / spreads, 1e-12)
    assert_allclose(ENTRIES["cdist"].call(X), [[math.dist(a, b) for b in X] for a in X], rtol=1e-15)
