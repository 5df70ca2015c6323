import math
from decimal import Decimal, localcontext
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse
from metric_samples import ALL, BOOLEAN, WEIGHTED, points_for
from numpy.testing import assert_allclose, assert_array_equal
from samples import column, sample
from scipy.spatial import distance as peer
from sklearn.metrics import pairwise as sk

from fastml import distance, threads
from fastml._kernels.distance.precomputed_tile import condensed_index
from fastml.distance import cdist, pdist, squareform
from fastml.hierarchy import linkage
from fastml.metrics import pairwise, silhouette_samples

SHIFT_FREE = [
    "chebyshev",
    "cityblock",
    "euclidean",
    "minkowski",
    "sqeuclidean",
    "seuclidean",
    "mahalanobis",
    "correlation",
]


@pytest.mark.parametrize("metric", ALL)
@pytest.mark.parametrize(("m", "n", "d"), [(1, 9, 3), (37, 70, 9), (200, 3, 5), (130, 600, 70)])
def test_every_metric_matches_scipy(metric, m, n, d, rng):
    A, B = points_for(metric, m, d, rng), points_for(metric, n, d, rng)
    assert_allclose(cdist(A, B, metric), peer.cdist(A, B, metric), rtol=1e-11, atol=1e-14)
    X = A if m > n else B
    assert_allclose(pdist(X, metric), peer.pdist(X, metric), rtol=1e-11, atol=1e-14)


@pytest.mark.parametrize("metric", WEIGHTED)
def test_weights_match_scipy(metric, rng):
    X, w = points_for(metric, 40, 11, rng), rng.random(11) * 3
    w[4] = 0
    expected = peer.pdist(X, metric, w=w)
    assert_allclose(pdist(X, metric, w=w), expected, rtol=1e-11, atol=1e-14)
    assert getattr(distance, metric)(X[0], X[1], w=w) == pdist(X, metric, w=w)[0]


@pytest.mark.parametrize("p", [0.01, 0.5, 1, 1.7, 2, 3, 40, np.inf])
def test_minkowski(p, rng):
    X, w = rng.normal(size=(50, 13)), rng.random(13)
    X[1, :5] = X[0, :5]
    rtol = 1e-14 / min(p, 0.5)
    assert_allclose(pdist(X, "minkowski", p=p), peer.pdist(X, "minkowski", p=p), rtol=rtol)
    assert_allclose(pdist(X, "minkowski", p=p, w=w), peer.pdist(X, "minkowski", p=p, w=w), rtol=rtol)


def test_given_variances_and_two_vector_functions(rng):
    X, V = rng.normal(size=(20, 4)), rng.random(4) + 0.1
    VI = np.linalg.inv(np.cov(rng.normal(size=(30, 4)).T))
    assert_allclose(pdist(X, "seuclidean", V=V), peer.pdist(X, "seuclidean", V=V), rtol=1e-13)
    assert_allclose(pdist(X, "mahalanobis", VI=VI), peer.pdist(X, "mahalanobis", VI=VI), rtol=1e-12)
    u, v = X[:2]
    assert distance.seuclidean(u, v, V) == pytest.approx(peer.seuclidean(u, v, V))
    assert distance.mahalanobis(u, v, VI) == pytest.approx(peer.mahalanobis(u, v, VI))
    for scale in (1e-200, 0, 1e200):
        assert distance.seuclidean(u * scale, v * scale, V) == pytest.approx(
            scale * peer.seuclidean(u, v, V), rel=1e-12, abs=0
        )
        assert distance.mahalanobis(u * scale, v * scale, VI) == pytest.approx(
            scale * peer.mahalanobis(u, v, VI), rel=1e-12, abs=0
        )
    with pytest.raises(ValueError, match="Negative"):
        distance.seuclidean([1, 1], [0, 0], [1, -9])
    with pytest.raises(ValueError, match="semidefinite"):
        distance.mahalanobis([1, -1], [0, 0], [[1, 2], [2, 1]])
    assert distance.cdist([[1, 2]], [[0, 0]], "mahalanobis", VI=np.ones((2, 2))) == pytest.approx(3)
    assert distance.correlation(u, v, centered=False) == pytest.approx(peer.cosine(u, v))
    assert distance.hamming(list("karolin"), list("kathrin")) == 3 / 7
    P, Q = rng.random((2, 5, 4))
    for axis in (0, 1):
        expected = peer.jensenshannon(P, Q, 2, axis=axis, keepdims=True)
        assert_allclose(distance.jensenshannon(P, Q, 2, axis=axis, keepdims=True), expected, strict=True)
    long = rng.normal(size=(2, 50_000))
    assert distance.euclidean(*long) == pytest.approx(peer.euclidean(*long), rel=1e-12)
    assert distance.canberra(*long) == pytest.approx(peer.canberra(*long), rel=1e-12)


def test_our_own_metrics(rng):
    assert_array_equal(pdist([[1, 2], [1, 2], [1, 3]], "discrete"), [0, 1, 1])
    assert distance.holmes([1, 2], [3, 5], w=[2, 10]) == 98
    places = np.column_stack([rng.uniform(-np.pi / 2, np.pi / 2, 200), rng.uniform(-np.pi, np.pi, 200)])
    assert_allclose(cdist(places, places, "haversine"), sk.haversine_distances(places), rtol=1e-12)
    assert distance.haversine([0, 0], [0, np.pi]) == np.pi
    with pytest.raises(ValueError, match=r"42.36 at row 0, column 0.*radians"):
        pdist([[42.36, -71.06], [40.71, -74.01]], "haversine")


def test_function_and_out(rng):
    X, out = rng.normal(size=(6, 3)), np.empty((6, 6))
    assert cdist(X, X, lambda u, v, k: k * abs(u - v).sum(), k=2, out=out) is out
    assert_allclose(out, 2 * squareform(pdist(X, "cityblock")))
    assert_array_equal(pdist([["a"], ["bb"]], lambda u, v: len(v[0]) - len(u[0])), [1])
    assert_array_equal(pdist(X, peer.cityblock), pdist(X, "cityblock"))
    square = rng.normal(size=(300, 300))
    expected = cdist(square, square)
    assert_array_equal(cdist(square, square, out=square), expected)
    with pytest.raises(ValueError, match="out must be"):
        cdist(X, X, out=np.empty((6, 6), np.float32))


@pytest.mark.parametrize("metric", [m for m in ALL if m not in ("mahalanobis", "seuclidean")])
def test_a_distance_ignores_its_batch_and_the_threads(metric, rng):
    X = points_for(metric, 700, 110, rng)
    whole = cdist(X, X, metric)
    with threads(1):
        assert_array_equal(cdist(X, X.copy(), metric), whole)
    assert_array_equal(cdist(X[333:334], X, metric), whole[333:334])
    assert_array_equal(cdist(X, X[5:8], metric), whole[:, 5:8])
    assert_array_equal(pdist(X, metric), whole[np.triu_indices(700, 1)])


@pytest.mark.parametrize("metric", [*ALL, "discrete", "holmes"])
@pytest.mark.parametrize(
    ("dtype", "odd"), [("f4", 1e-12), ("f4", 1e-40), ("f4", 1e25), ("f4", np.nan), ("f8", 1e-200), ("f8", 1e200)]
)
def test_an_odd_value_changes_no_other_rows_bits(metric, dtype, odd, rng):
    X, w = points_for(metric, 120, 300, rng).astype(dtype), rng.random(300)
    with_odd = np.vstack([X, X[:1]])
    with_odd[-1, 0] = odd
    given = {"seuclidean": {"V": w}, "mahalanobis": {"VI": np.diag(w)}}.get(metric, {})
    for arguments in (given, {"w": w}) if metric in WEIGHTED else (given,):
        expected = pairwise.pairwise_distances(X, X.copy(), metric, **arguments)
        found = pairwise.pairwise_distances(with_odd, X, metric, ensure_all_finite=False, **arguments)
        assert_array_equal(found[:-1], expected)


@pytest.mark.parametrize("name", ["euclidean_distances", "manhattan_distances", "linear_kernel"])
def test_float32_rows_of_every_size(name, rng):
    function = getattr(pairwise, name)
    sizes = 10.0 ** rng.integers(-18 if name == "linear_kernel" else -36, 18 if name == "linear_kernel" else 36, 90)
    X = (rng.random((90, 300)) * sizes[:, None]).astype(np.float32)
    whole = function(X)
    assert_allclose(whole, function(X.astype(float)), rtol=2e-6)
    for i, j in rng.integers(90, size=(200, 2)):
        assert function(X[[i]], X[[j]]) == whole[i, j]


def test_a_huge_integer_changes_no_other_rows_bits(rng):
    X = rng.integers(10**12, size=(50, 9))
    for metric in ("euclidean", "sqeuclidean", "cityblock", "minkowski"):
        assert_array_equal(cdist(np.vstack([X, X[:1] + 2**60]), X, metric)[:-1], cdist(X, X, metric))


def test_rounding_is_not_scaled_up_into_a_feature(rng):
    t = rng.normal(size=(200, 2))
    for metric, cause in (("seuclidean", "V is 0 at position 2"), ("mahalanobis", "singular")):
        with pytest.raises(ValueError, match=cause):
            pdist(np.column_stack([t, np.resize([0.3, 0.1 + 0.2], 200)]), metric)
        steps = np.arange(200) % 3
        assert_allclose(pdist(np.column_stack([t, 1.7e9 + steps]), metric), pdist(np.column_stack([t, steps]), metric))
    with pytest.raises(ValueError, match="singular"):
        pdist(np.column_stack([t, t[:, 0] + 273.15]).astype(np.float32), "mahalanobis")


def test_subtracting_comes_before_squaring():
    X = 1.7e9 + column(0, 3, 10, 11)
    assert_array_equal(cdist(X, X)[0], [0, 3, 10, 11])
    assert_array_equal(pairwise.euclidean_distances(X)[0], [0, 3, 10, 11])
    point = [[100.1, 200.7, 300.3]]
    for metric in ("euclidean", "cosine", "correlation"):
        assert cdist(point, point, metric) == pairwise.pairwise_distances(point, np.array(point), metric) == 0
    assert distance.cosine([1, 0], [1, 1e-10]) == pytest.approx(5e-21, rel=1e-12, abs=0)


@pytest.mark.parametrize("metric", SHIFT_FREE)
def test_shifts_change_nothing(metric, rng):
    X = rng.integers(1000, size=(30, 5))
    arguments = {"p": 1.7} if metric == "minkowski" else {}
    for shifted in (X + 1e12, X + 2**60, X.astype(np.uint64) + 2**63):
        assert_allclose(pdist(shifted, metric, **arguments), pdist(X, metric, **arguments), rtol=1e-11)


def test_signed_against_unsigned_integers():
    X = np.array([[2**62], [2**62 - 1]])
    assert_array_equal(cdist(X.astype(np.uint64), X), [[0, 1], [1, 0]])


@pytest.mark.parametrize("scale", [1e-200, 1e-9, 1e9, 1e200])
@pytest.mark.parametrize(
    ("metric", "power"),
    [
        ("euclidean", 1),
        ("minkowski", 1),
        *((m, 0) for m in ("cosine", "correlation", "seuclidean", "mahalanobis", "jensenshannon", "canberra")),
    ],
)
def test_scales_carry_through(metric, power, scale, rng):
    X, arguments = rng.random((20, 4)), {"p": 3} if metric == "minkowski" else {}
    assert_allclose(pdist(X * scale, metric, **arguments), pdist(X, metric, **arguments) * scale**power, rtol=1e-11)


def test_no_early_overflow_or_underflow(rng):
    assert distance.minkowski([0, 0], [3000, 4000], 100) == pytest.approx(4000.0000000000127, rel=3e-16)
    for unit in (1e200, 1e-200):
        assert distance.euclidean([0, 0], [3 * unit, 4 * unit]) == pytest.approx(5 * unit, rel=3e-16, abs=0)
        assert distance.euclidean([0, 0], [3 * unit, 2 * unit], [1, 4]) == pytest.approx(5 * unit, rel=3e-16, abs=0)
    for unit in (1e30, 1e-30):
        assert_allclose(
            pairwise.pairwise_distances(np.float32([[0, 0], [3 * unit, 4 * unit]]))[0, 1], 5 * unit, rtol=2e-7
        )
    X = rng.normal(size=(9, 7))
    assert_array_equal(cdist(np.vstack([X, X * 1e300]), X)[:9], cdist(X, X))


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "g", ">f8", ">i4"])
def test_integers_do_not_wrap(dtype):
    X = np.array([[10, 120], [13, 116]]).astype(dtype)
    expected = [0, 0, 0] if dtype == "?" else [5, 7, 4]
    assert [pdist(X, metric)[0] for metric in ("euclidean", "cityblock", "chebyshev")] == expected
    assert [
        f(*np.uint8([[10, 200], [13, 196]])) for f in (distance.euclidean, distance.cityblock, distance.chebyshev)
    ] == [5, 7, 4]


def test_integers_are_not_rounded_to_floats():
    X = column(0, 2**53, 2**53 + 1, -(2**63), 2**63 - 1)
    for metric in ("hamming", "discrete", "euclidean", "cityblock", "chebyshev"):
        assert squareform(pdist(X, metric))[1, 2] == 1
    assert pdist(X[3:], "cityblock") == 2.0**64


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cityblock"])
@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float32])
@pytest.mark.parametrize("d", [16, 67])
def test_eight_bit_data_gives_the_float_result(metric, dtype, d):
    A, B = sample("bytes", 150, d).astype(dtype), sample("bytes", 333, d, 1).astype(dtype)
    A[0], B[0] = 0, 255
    assert_array_equal(cdist(A, B, metric), peer.cdist(A.astype(float), B.astype(float), metric))
    A = A.astype(float)
    A[77, 3] = 1e-20
    A[78] = A[77].round()
    assert pdist(A, metric).min() > 0


def test_undefined_is_nan():
    assert math.isnan(distance.correlation([0.1] * 3, [0.7] * 3))
    assert math.isnan(distance.cosine([0, 0], [1, 2]))
    for metric in set(ALL) - {"hamming", "mahalanobis", "seuclidean"}:
        assert np.isnan(pdist([[np.nan, 1, 5], [2, 9, 1]], metric)).all(), metric
    assert distance.minkowski([np.inf, 0], [0, 0], 3) == distance.euclidean([np.inf, 0], [0, 0]) == np.inf


def test_counts_in_a_boolean_metric():
    assert distance.dice([3, 0, 1], [2, 0, 0]) == 1 / 3
    for metric in BOOLEAN:
        assert pdist([[3, 0, 1, 0], [2, 7, 0, 0]], metric) == peer.pdist(np.bool_([[1, 0, 1, 0], [1, 1, 0, 0]]), metric)


def test_jensenshannon_of_near_equals_is_accurate():
    p, q = [0.25, 0.75], [0.25 + 2**-30, 0.75 - 2**-30]
    with localcontext(prec=60):
        terms = (x * (2 * x / (x + y)).ln() for x, y in zip(map(Decimal, p + q), map(Decimal, q + p), strict=True))
        assert distance.jensenshannon(p, q) == pytest.approx(float((sum(terms) / 2).sqrt()), rel=1e-14, abs=0)


def test_long_float32_sums_stay_accurate():
    X = np.zeros((2, 1_000_000), np.float32)
    X[1] = 0.1
    exact = float(Fraction(float(X[1, 0])) * 1_000_000)
    assert pairwise.manhattan_distances(X)[0, 1] == pytest.approx(exact, rel=3e-6)


@pytest.mark.parametrize("dtype", [float, np.float32, np.int16, bool])
@pytest.mark.parametrize("n", [1, 2, 150])
def test_squareform(dtype, n, rng):
    condensed = (rng.random(n * (n - 1) // 2) * 3).astype(dtype)
    square = squareform(condensed)
    assert_array_equal(square, peer.squareform(condensed), strict=True)
    assert_array_equal(squareform(square), condensed, strict=True)
    assert distance.is_valid_dm(square)
    assert distance.num_obs_dm(square) == n


def test_squareform_checks():
    assert_array_equal(squareform([[0, 1], [1 + 1e-12, 0]]), [1])
    assert_array_equal(squareform([[5, 1], [2, 0]], checks=False), [1])
    assert not distance.is_valid_y([1, 2])
    assert distance.num_obs_y([1, 2, 3]) == 3
    for bad, cause in (
        ([[0, 1], [2, 0]], "symmetric"),
        ([[1, 1], [1, 0]], "diagonal"),
        ([1, 2], "condensed"),
        ([[0, 1]], "square"),
    ):
        with pytest.raises(ValueError, match=cause):
            squareform(bad)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
@pytest.mark.parametrize("n", [3, 400])
@pytest.mark.parametrize("no_route", [1e9, 1e18])
def test_a_large_entry_turns_no_check_off(dtype, n, no_route):
    travel = np.full((n, n), no_route, dtype)
    for i in range(n - 1):
        travel[i, i + 1] = travel[i + 1, i] = 5 + i % 9
    np.fill_diagonal(travel, 0)
    assert_array_equal(squareform(squareform(travel)), travel)
    lopsided, negative, solid = travel.copy(), travel.copy(), travel.copy()
    lopsided[1, 0], negative[0, 2], negative[2, 0], solid[2, 2] = 60, -500, -500, 1
    for call, cause in (
        (lambda: squareform(lopsided), "symmetric"),
        (lambda: linkage(lopsided, metric="precomputed"), "symmetric"),
        (lambda: squareform(solid), "diagonal"),
        (lambda: silhouette_samples(solid, np.arange(n) % 2, metric="precomputed"), "diagonal"),
        (lambda: pairwise.pairwise_distances(negative, metric="precomputed"), "Negative.*row 0, column 2"),
        (lambda: linkage(squareform(negative), "ward"), "Negative.*position 1"),
    ):
        with pytest.raises(ValueError, match=cause):
            call()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n", [12, 500])
def test_matrices_that_are_off_by_rounding_pass(dtype, n, rng):
    X = rng.normal(size=(n, 20))
    X[1], X[3] = X[0], X[2] + 1e-7
    tables = [X, X + 3, X * 1e-5, X * 1e9, X * rng.lognormal(size=(n, 1)), X * 10.0 ** np.arange(-10, 10)]
    matrices = [1 - np.corrcoef(X[:few], dtype=dtype) for few in (3, n)]
    for table in (table.astype(dtype) for table in tables):
        matrices += [sk.pairwise_distances(table, metric=metric) for metric in ("euclidean", "cosine")]
        matrices.append(sk.pairwise_distances(table, table.copy(), "cosine"))
    matrices.append(sk.pairwise_distances(X.astype(dtype), X.astype(dtype)))
    for D in matrices:
        assert_array_equal(squareform(D), D[np.triu_indices(len(D), 1)])
        assert pairwise.pairwise_distances(D, metric="precomputed") is D


def test_indices_are_64_bit():
    assert condensed_index(46_342, 46_340, 46_341) + 1 == 1_073_767_311
    assert condensed_index(65_537, 65_535, 65_536) + 1 == 2_147_516_416


def test_empty_input():
    assert cdist(np.empty((0, 3)), np.ones((4, 3))).shape == (0, 4)
    assert pdist([[1, 2]]).shape == (0,)
    assert_array_equal(pdist(np.empty((3, 0))), [0, 0, 0])
    assert_array_equal(pdist([[1], [2]], w=[0]), [0])


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda: cdist([[1, 2]], [[1]]), ValueError, "same number of columns"),
        (lambda: pdist([1, 2]), ValueError, "reshape"),
        (lambda: pdist([[1], [2]], "euclidian"), ValueError, "Unknown metric"),
        (lambda: pdist([[1], [2]], "euclidean", p=3), TypeError, "'p'"),
        (lambda: pdist([[1], [2]], "minkowski", p=0), ValueError, "p must"),
        (lambda: pdist([[1], [2]], w=[-1]), ValueError, "w has one"),
        (lambda: pdist([[1, 1], [2, 1]], "seuclidean"), ValueError, "V is 0 at position 1"),
        (lambda: pdist([[1, 2], [2, 4], [3, 6]], "mahalanobis"), ValueError, "singular"),
        (lambda: pdist(np.zeros((10**7, 1))), ValueError, "400,000.0 GB"),
    ],
)
def test_bad_input(call, error, cause):
    with pytest.raises(error, match=cause):
        call()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "name",
    [
        "euclidean_distances",
        "manhattan_distances",
        "cosine_distances",
        "cosine_similarity",
        "linear_kernel",
        "rbf_kernel",
        "laplacian_kernel",
    ],
)
def test_scikit_learn_names(name, dtype, rng):
    X, Y = rng.normal(size=(41, 300)).astype(dtype), rng.normal(size=(90, 300)).astype(dtype)
    X[3] = 0
    for pair in ((X,), (X, Y), (Y, X[:4])):
        ours, theirs = getattr(pairwise, name)(*pair), getattr(sk, name)(*(a.astype(float) for a in pair))
        assert ours.dtype == dtype
        assert_allclose(ours, theirs, atol=300 * np.finfo(dtype).eps * np.abs(theirs).max() / 10)


def test_argmin_paired_and_chunked(rng):
    X, Y = rng.normal(size=(400, 5)), rng.normal(size=(400, 5))
    for axis in (0, 1):
        assert_allclose(
            pairwise.pairwise_distances_argmin_min(X, Y, axis=axis), sk.pairwise_distances_argmin_min(X, Y, axis=axis)
        )
    for metric in ("euclidean", "manhattan", "cosine"):
        assert_allclose(pairwise.paired_distances(X, Y, metric=metric), sk.paired_distances(X, Y, metric=metric))
    blocks = list(pairwise.pairwise_distances_chunked(X, metric="seuclidean", working_memory=0.1))
    assert len(blocks) > 1
    assert_array_equal(np.vstack(blocks), pairwise.pairwise_distances(X, metric="seuclidean"))
    with pytest.raises(ValueError, match=r"Y contains NaN .* row 0, column 1"):
        pairwise.pairwise_distances([[1, 2]], [[1, np.nan]])


SUMMED = "euclidean sqeuclidean cityblock cosine correlation hamming canberra braycurtis minkowski jensenshannon"


@pytest.mark.parametrize("name", SUMMED.split())
@pytest.mark.parametrize("d", [1, 7, 1537, 100_003])
@pytest.mark.parametrize(
    ("shift", "scale", "dtype"), [(0, 1, "d"), (0, 9, "f"), (1e9, 1, "d"), (0, 1e-150, "d"), (0, 1e12, "i8")]
)
def test_long_vectors_agree_with_cdist(name, d, shift, scale, dtype, rng):
    u, far = (rng.normal(size=(2, d)) * scale + shift).astype(dtype)
    if name == "jensenshannon":
        u, far = np.abs([u, far])
    options = {"minkowski": {"p": 2.7}, "jensenshannon": {"base": 2}}.get(name, {})
    floor = 1e-15 if name == "jensenshannon" else 0  # from rounding the shares
    for v in (far, (u + (far - shift) / 1000).astype(dtype), u):
        with threads(1):
            alone = getattr(distance, name)(u, v, **options)
        assert_allclose(alone, distance.cdist([u], [v], name, **options)[0, 0], 1e-6 if shift else 1e-10, floor)
        assert_array_equal(getattr(distance, name)(u, v, **options), alone)


@pytest.mark.parametrize("name", SUMMED.split())
@pytest.mark.parametrize("odd", [np.nan, np.inf, -1, 0, 1e-320, 1e200])
@pytest.mark.parametrize("place", [0, 30])
def test_two_vectors_treat_odd_values_as_cdist_does(name, odd, place, rng):
    u, v = rng.random((2, 31))
    u[place], options = odd, {"p": 2.7} if name == "minkowski" else {}
    for v[place] in (0.5, 0, odd):
        expected = distance.cdist([u], [v], name, **options)[0, 0]
        assert_allclose(getattr(distance, name)(u, v, **options), expected, rtol=1e-12, atol=1e-300)


def test_the_edges_of_the_range():
    assert np.isnan([distance.cosine([], []), distance.correlation([1, 2], [2, 1], w=[0, 0])]).all()
    assert distance.canberra([1e300], [0.5e300]) == pytest.approx(1 / 3)
    for function in (distance.braycurtis, distance.canberra, distance.correlation):
        with pytest.raises(ValueError, match="up to 1e300"):
            function([1e308, 0], [1e308, 1e308])


def test_scikit_learns_lesser_options():
    assert_array_equal(pairwise.pairwise_distances(["a", "abc"], metric=lambda a, b: len(a + b)), [[2, 4], [4, 6]])
    assert np.isnan(next(pairwise.pairwise_distances_chunked([[0], [np.nan]], ensure_all_finite=False))[0, 1])
    with pytest.raises(ValueError, match="infinity at row 1"):
        pairwise.pairwise_distances([[np.nan], [np.inf]], ensure_all_finite="allow-nan")
    with pytest.raises(ValueError, match="dense_output=False"):
        pairwise.cosine_similarity(scipy.sparse.eye_array(3), dense_output=False)


def test_one_less_a_similarity_has_the_rounding_of_one(rng):
    points = rng.normal([3000, 0, 0, 0], size=(200, 4)).astype(np.float32)  # all within a small angle
    D = 1 - sk.cosine_similarity(points)
    assert D.min() < 0 < D.max() < 1e-4
    assert silhouette_samples(D, np.arange(200) % 2, metric="precomputed").shape == (200,)
    small = np.array([[0, 5, -3], [5, 0, 4], [-3, 4, 0]], np.float32) / 7e7
    with pytest.raises(ValueError, match="Negative"):  # in small units, the same size is no rounding
        silhouette_samples(small, [0, 0, 1], metric="precomputed")
