"""The promises that hold for every entry point."""

import gc
import multiprocessing
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import psutil
import pytest
import scipy.sparse
from entry_points import ENTRIES, OTHER_INPUT, TABLE, TOPICS, TREE_READERS, VECTOR_METRICS
from numpy.testing import assert_allclose, assert_array_equal
from samples import sample

import fastml
from fastml import distance, hierarchy, knapsack, subsets
from fastml._core.data.validation import as_matrix
from fastml._core.runtime import limits
from fastml._kernels.arrays.extent import extent
from fastml._kernels.base import pool
from fastml.cluster import KMeans
from fastml.decomposition import PCA
from fastml.distance import cdist, pdist, squareform
from fastml.hierarchy import cophenet, cut_tree, linkage
from fastml.linear_model import LinearRegression
from fastml.metrics import pairwise_distances
from fastml.neighbors import NearestNeighbors
from fastml.neural_network import MLPRegressor
from fastml.recommend import ExplicitALS, ImplicitALS, MostPopular

pytestmark = pytest.mark.filterwarnings("ignore::fastml._core.estimator.ConvergenceWarning")

CLEAN = sample("bytes", 40, 3) // np.array([2.0, 2.0, 128.0])
POINTS = np.round(sample("blobs", 1100, 14) * 2**16) / 2**16  # which a shift by 1e9 leaves exact
RATINGS = np.arange(3000) % 211, np.arange(3000) ** 2 % 307, 1.0 + np.arange(3000) % 5

CALLS = {name: entry.call for name, entry in ENTRIES.items()}
ALL_CALLS = CALLS | {
    "ImplicitALS": lambda X: ImplicitALS(8, max_iter=2, random_state=0).fit(*ratings(X)).recommend(0).scores,
    "ExplicitALS": lambda X: ExplicitALS(8, max_iter=2, random_state=0).fit(*ratings(X)).recommend(0).scores,
    "MostPopular": lambda X: MostPopular().fit(*ratings(X)).evaluate(np.arange(211), np.arange(211)).ndcg,
    "solve": lambda X: knapsack.solve(abs(X[:, 0]) + 1, abs(X[:, 1]), len(X)).items,
    "subset_sums": lambda X: subsets.subset_sums(X[: int(np.log2(len(X))) + 8, 0]),
    "cophenet": lambda X: cophenet(linkage(X)),
}
IN_LARGE_CHUNKS = ("StandardScaler", "subset_sums")
SERIAL = ("TableEncoder", "solve")  # only hard knapsacks are shared among threads, as in their own tests
REASON = re.compile("sample|observations|number of points|labels|class|distinct|all alike")
each = pytest.mark.parametrize("call", CALLS)


def ratings(X):
    return (column[: 3 * len(X)] for column in RATINGS)


def test_every_entry_point_is_held_to_it():
    listed = [*ENTRIES, *VECTOR_METRICS, *TREE_READERS, *OTHER_INPUT]
    assert {name for topic in TOPICS for name in topic.__all__} == set(listed)
    assert len(listed) == len(set(listed))


def read_only(X):
    return np.frombuffer(X.tobytes()).reshape(X.shape)


def unaligned(X):
    return np.frombuffer(b"\0" + X.tobytes(), offset=1).reshape(X.shape)


CONTAINERS = {
    "list": lambda X: X.tolist(),
    "int8": lambda X: X.astype(np.int8),
    "big-endian": lambda X: X.astype(">f8"),
    "Fortran": np.asfortranarray,
    "strided": lambda X: X[::-1].repeat(2, axis=1)[::-1, ::2],
    "read-only": read_only,
    "unaligned": unaligned,
    "unmasked": np.ma.masked_invalid,
    "objects": lambda X: X.astype(int).astype(object),
    "decimals": lambda X: [[Decimal(value) for value in row] for row in X],
    "pandas": pd.DataFrame,
    "nullable": lambda X: pd.DataFrame(X).astype("Int64"),
    "mixed": lambda X: pd.DataFrame(X).astype({0: "Float64", 1: np.uint8, 2: bool}),
    "polars": lambda X: pl.DataFrame(X).cast({"column_1": pl.Int32, "column_2": pl.Boolean}),
}


@each
def test_any_container(call):
    expected = CALLS[call](CLEAN)
    for name, hold in CONTAINERS.items():
        held = hold(CLEAN.copy())
        if call != "TableEncoder" or name not in ("mixed", "polars"):  # it does not scale a yes/no column
            assert_allclose(CALLS[call](held), expected, rtol=1e-12, atol=1e-12, err_msg=name)
        assert_array_equal(as_matrix(held, "X"), CLEAN)


@pytest.mark.parametrize("name", VECTOR_METRICS)
def test_a_metric_of_two_vectors(name):
    def call(X):
        return getattr(distance, name)(X[0], X[1], *VECTOR_METRICS[name])

    points = np.array([[1.0, 0], [1, 3]])
    for kind in ("list", "int8", "big-endian", "Fortran", "strided", "read-only", "unaligned", "objects", "decimals"):
        assert call(CONTAINERS[kind](points)) == call(points), kind
    with pytest.raises(ValueError, match=r"shape|length"):
        call([points[0], [*points[1], 1, 1]])
    if name in ("discrete", "hamming"):  # they only compare
        assert call(points.astype(str)) == call(points)
    else:
        with pytest.raises(ValueError, match="text"):
            call(points.astype(str))


@pytest.mark.parametrize("name", TREE_READERS)
def test_a_reader_of_a_linkage_matrix(name):
    def call(Z):
        return TREE_READERS[name](getattr(hierarchy, name), Z)

    Z = np.array([[0, 1, 1, 2], [2, 3, 2, 2], [4, 5, 7, 4]], float)
    doubles = {"list", "Fortran", "strided", "read-only", "unaligned"}  # the check refuses other types, as SciPy's does
    for kind in doubles if name == "is_valid_linkage" else CONTAINERS.keys() - {"mixed", "polars"}:
        assert_array_equal(call(CONTAINERS[kind](Z)), call(Z), err_msg=kind)
    Z[2, 1] = 6
    with pytest.raises(ValueError, match=r"holds 6.0 at row 2, column 1"):
        call(Z)


@each
def test_float32_gives_the_same_to_its_precision(call):
    expected = CALLS[call](POINTS[:90])
    assert_allclose(CALLS[call](POINTS[:90].astype(np.float32)), expected, atol=2e-4 * np.abs(expected).max())


@pytest.mark.parametrize("dtype", ["f4", "i8"])
@pytest.mark.parametrize("shape", [(3, 2), (131, 19), (700, 64), (9, 1000)])
def test_column_major_order(dtype, shape):
    X = np.arange(np.prod(shape), dtype=dtype).reshape(shape)
    for held in (np.asfortranarray(X), pd.DataFrame(X), pd.DataFrame(X).convert_dtypes()):
        assert_array_equal(as_matrix(held, "X"), X)
        assert_array_equal(as_matrix(held[1:], "X"), X[1:])
    assert_array_equal(as_matrix(np.asfortranarray(X)[1:, ::-2], "X"), X[1:, ::-2])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("odd", [np.nan, -np.inf, -7, 0, 1e-40])
def test_the_range_scan_sees_every_place(dtype, odd):
    for n in (1, 3, 8, 17, 37):
        for place in range(n):
            values = np.full(n, 2, dtype)
            values[place] = odd
            sizes = np.abs(values)
            assert_array_equal(extent(values)[1], sizes.max())
            if not np.isnan(odd):
                assert extent(values)[0] == sizes[sizes > 0].min(initial=np.inf)


def test_nullable_frame():
    assert_array_equal(pdist(pd.DataFrame([[0, 0], [3, 4], [6, 8]], dtype="Int64")), [5, 10, 5])


def test_a_clean_array_is_not_copied():
    for X in (CLEAN, read_only(CLEAN), CLEAN.astype(np.uint8)):
        assert as_matrix(X, "X") is X


def spoiled(value):
    X = CLEAN.astype(object)
    X[7, 1] = value
    return X


BAD = {
    "NaN": (spoiled(np.nan).astype(float), "NaN .*row 7, column 1"),
    "infinity": (spoiled(-np.inf).astype(np.float32), "infinity at row 7, column 1"),
    "None": (spoiled(None).tolist(), "missing value. at row 7, column 1"),
    "pandas NA": (pd.DataFrame(spoiled(None)).astype("Int64"), "missing value. at row 7, column 1"),
    "polars null": (pl.DataFrame(spoiled(None).tolist(), orient="row"), "missing value. at row 7, column 1"),
    "masked": (np.ma.masked_invalid(spoiled(np.nan).astype(float)), "masked value at row 7, column 1"),
    "text": (pd.DataFrame(spoiled("12 kg")), "'12 kg' at row 7, column 1"),
    "dates": (pd.DataFrame({"day": pd.date_range("2020", periods=40), "x": 1.0}), "row 0, column 0"),
    "complex": (CLEAN + 1j, "Complex"),
    "ragged": ([[1, 2], [3]], "equal length"),
    "images": (np.zeros((40, 8, 8)), r"reshape\(len"),
    "empty": (np.zeros((0, 3)), "0 sample"),
    "sparse NaN": (scipy.sparse.csr_array(spoiled(np.nan).astype(float)), "is sparse|NaN .*row 7, column 1"),
}


@each
def test_bad_data(call):
    for name, (X, cause) in BAD.items():
        if name not in ENTRIES[call].takes:
            with pytest.raises((ValueError, TypeError), match=cause if ENTRIES[call].takes != TABLE else None):
                CALLS[call](X)


@pytest.mark.parametrize("call", [name for name, entry in ENTRIES.items() if entry.takes == TABLE])
def test_a_masked_value_is_missing_from_a_table(call):
    masked = np.ma.masked_equal(spoiled(999).astype(float), 999)
    assert_array_equal(CALLS[call](masked), CALLS[call](BAD["NaN"][0]))


@each
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "X", [CLEAN[:1] + 1, np.full((40, 3), 0.1), POINTS[:40, :1]], ids=["row", "constant", "column"]
)
def test_slight_data_gives_finite_numbers_or_a_reason(call, X):
    try:
        outcome = np.isfinite(CALLS[call](X)).all()
    except ValueError as error:
        outcome = (X.shape != (40, 1) and bool(REASON.search(str(error)))) or "n_components" in str(error)
    assert outcome


@pytest.mark.parametrize("call", [name for name, entry in ENTRIES.items() if entry.shifts])
def test_a_shift_changes_nothing(call):
    expected = CALLS[call](POINTS[:90])
    assert_allclose(CALLS[call](POINTS[:90] + 1e9), expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("call", [name for name, entry in ENTRIES.items() if entry.degree is not None])
@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_a_scale_carries_through(call, scale):
    expected = CALLS[call](POINTS[:90])
    found = np.divide(CALLS[call](POINTS[:90] * scale), scale ** ENTRIES[call].degree)
    assert_allclose(found, expected, atol=1e-6 * np.abs(expected).max())


@pytest.mark.parametrize("n", [40, 100, 500])
@pytest.mark.parametrize("call", ["ward", "centroid", "median", "KMeans", "cluster_variance", "SVC"])
def test_one_huge_value_is_refused_where_it_would_erase_the_rest(call, n):
    X = POINTS[:n].copy()
    X[7, 1] = 1e200
    with pytest.raises(ValueError, match=r"1e.200 at row 7, column 1"):
        CALLS[call](X)


@pytest.fixture
def eager_threads():
    """Every job is spread over all its threads, however small."""
    usual = pool.set_hand_off(1e-3)
    yield
    pool.set_hand_off(usual)


@pytest.mark.parametrize("call", ALL_CALLS)
@pytest.mark.usefixtures("eager_threads")
def test_threads_and_concurrent_callers_change_no_bit(call):
    X = sample("blobs", 20_000, 14) if call in IN_LARGE_CHUNKS else POINTS

    def work(count):
        with fastml.threads(count):
            return ALL_CALLS[call](X)

    expected, rounds = work(1), pool.shared_rounds()
    assert_array_equal(work(3), expected)
    assert pool.shared_rounds() > rounds or call in SERIAL
    with ThreadPoolExecutor(3) as callers:
        for result in callers.map(work, [2, 64, 2]):
            assert_array_equal(result, expected)


def every_result():
    with fastml.threads(2):
        return [np.sum(call(POINTS[:500])) for call in ALL_CALLS.values()]


@pytest.mark.any_isa
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_gives_the_same():
    expected = every_result()
    with multiprocessing.get_context("fork").Pool(1) as child:
        assert child.apply_async(every_result).get(200) == expected


@pytest.fixture
def quick_collections():
    gc.freeze()
    yield
    gc.unfreeze()


# The interpreter's cache of types holds on to a few thousand names.
clear_caches = sys._clear_internal_caches if sys.version_info >= (3, 13) else sys._clear_type_cache


@pytest.mark.any_isa
@pytest.mark.parametrize("call", ALL_CALLS)
@pytest.mark.usefixtures("quick_collections")
def test_memory_does_not_grow(call):
    """Set FASTML_CALLS=10000 for a long run."""
    count, sizes = int(os.environ.get("FASTML_CALLS", 60)), []
    for _ in range(3):
        for _ in range(count // 2):
            ALL_CALLS[call](CLEAN[:12])
        gc.collect()
        clear_caches()
        sizes.append((sys.getallocatedblocks(), psutil.Process().memory_info().rss))
    blocks, resident = np.diff(sizes, axis=0).min(axis=0)
    assert blocks < count // 2
    assert resident < 1e6


LINE = np.arange(30_000.0)[:, None]
TOO_LARGE = {
    "cdist": lambda: cdist(LINE, LINE),
    "pdist": lambda: pdist(LINE),
    "squareform": lambda: squareform(np.zeros(12_000 * 11_999 // 2, bool)),
    "pairwise_distances": lambda: pairwise_distances(LINE),
    "kneighbors": lambda: NearestNeighbors(n_neighbors=1000).fit(LINE).kneighbors(),
    "radius_neighbors": lambda: NearestNeighbors(radius=2000).fit(LINE).radius_neighbors(),
    "average": lambda: linkage(LINE, "average"),
    "median_pairwise": lambda: linkage(LINE, "median_pairwise"),
    "optimal_ordering": lambda: linkage(LINE, optimal_ordering=True),
    "cophenet": lambda: cophenet(linkage(LINE)),
    "cut_tree": lambda: cut_tree(linkage(LINE)),
    "transform": lambda: KMeans(1000, init=LINE[:1000], max_iter=1).fit(LINE[:2000]).transform(LINE),
    "subset_sums": lambda: subsets.subset_sums(range(26)),
    "LinearRegression": lambda: LinearRegression().fit(np.zeros((2500, 2500), bool), LINE[:2500]),
    "PCA": lambda: PCA().fit(np.zeros((2500, 2500), bool)),
    "network": lambda: MLPRegressor(hidden_layer_sizes=(4000, 4000)).fit(LINE, LINE[:, 0]),
    "ALS": lambda: ImplicitALS(1000).fit(np.arange(30_000), np.arange(30_000)),
}


@pytest.mark.any_isa
@pytest.mark.parametrize("name", TOO_LARGE)
def test_work_beyond_a_memory_cap_is_refused(name, tmp_path, monkeypatch):
    (tmp_path / "memory.max").write_text("100000000\n")
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    with pytest.raises(limits.TooLargeError, match=r"GB of memory, and there are 0.1 GB. \w"):
        TOO_LARGE[name]()
