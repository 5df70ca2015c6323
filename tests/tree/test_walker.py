"""The walker against a plain descent in Python."""

import contextlib
import signal

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csc_array, csr_array

import fastml
from fastml._core.trees.walker import Walker, as_samples
from fastml.tree import DecisionTreeClassifier, DecisionTreeRegressor, Tree

pytestmark = pytest.mark.any_isa


def leaf_of(tree, row):
    node = 0
    while tree.children_left[node] != -1:
        value, threshold = row[tree.feature[node]], tree.threshold[node]
        listed = tree.category_codes[tree.category_start[node] : tree.category_start[node + 1]]
        if np.isnan(value) or np.isnan(threshold):
            left = bool(tree.missing_go_to_left[node]) != (value in listed)
        else:
            left = value <= threshold
        node = tree.children_left[node] if left else tree.children_right[node]
    return node


def leaves_of(trees, X):
    return np.array([[leaf_of(tree, row) for tree in trees] for row in X])


def grow(X, y, count, kind=DecisionTreeRegressor, **options):
    return [kind(max_features=2, random_state=seed, **options).fit(X, y).tree_ for seed in range(count)]


def sums_of(trees, leaves):
    return sum(tree.value[column].reshape(len(leaves), -1) for tree, column in zip(trees, leaves.T, strict=True))


def chain(depth):
    """Split i sends a value up to i to a leaf on its left."""
    splits = 2 * np.arange(depth)
    left, right, ones = np.full(2 * depth + 1, -1), np.full(2 * depth + 1, -1), np.ones(2 * depth + 1, np.intp)
    left[splits], right[splits] = splits + 1, splits + 2
    return Tree.from_arrays(
        n_features=1,
        n_classes=np.ones(1, np.intp),
        max_depth=depth,
        children_left=left,
        children_right=right,
        feature=0 * ones,
        threshold=np.arange(2 * depth + 1) / 2,
        missing_go_to_left=ones,
        value=np.arange(2.0 * depth + 1).reshape(-1, 1, 1),
        impurity=0.0 * ones,
        n_node_samples=ones,
        weighted_n_node_samples=1.0 * ones,
    )


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8", "u8", "i4", "u1", "i2"])
def test_every_type_with_values_on_the_thresholds(rng, dtype):
    trees = grow(2 * rng.integers(9, size=(200, 4)), rng.normal(size=200), 5)
    X = rng.integers(18, size=(90, 4)).astype(dtype)
    expected = leaves_of(trees, X)
    assert_array_equal(Walker(trees).apply(X), expected)
    assert_array_equal(Walker(trees).apply(X[:2]), expected[:2])


def test_missing_values_and_categories(rng):
    X = np.c_[np.arange(300) % 40, rng.normal(size=(300, 3))]
    X[40:][rng.random((260, 4)) < 0.2] = np.nan
    trees = grow(X, rng.normal(size=(300, 2)), 6, categorical_features=[0])
    queries = np.c_[rng.integers(-2, 45, 80), rng.normal(size=(80, 3))]
    queries[rng.random((80, 4)) < 0.2] = np.nan
    expected = leaves_of(trees, queries)
    assert_array_equal(Walker(trees).apply(queries), expected)
    assert_array_equal(Walker(trees).add_values(queries[:3], np.zeros((3, 2))), sums_of(trees, expected[:3]))


@pytest.mark.parametrize("spacing", [1, 190, 10**5, 10**10])
def test_categories_near_together_or_far_apart(rng, spacing):
    X = np.c_[np.arange(200) % 40, rng.normal(size=200)]
    trees = grow(X, rng.normal(size=200), 3, categorical_features=[0])
    for tree in trees:
        tree.category_codes *= spacing
    odd = [np.nan, -0.0, -1, 0.5, 1 + 1e-15, -1e-300, 2.0**32, 2.0**52, -(2.0**53), 1e300]
    queries = np.c_[rng.choice(np.r_[odd, np.arange(42) * spacing], 300), rng.normal(size=300)]
    assert_array_equal(Walker(trees).apply(queries), leaves_of(trees, queries))
    trees[0].category_codes[:] = rng.permutation(trees[0].category_codes)  # out of order, they still mean one thing
    assert trees[0].apply(queries).tolist() == [trees[0].apply([row]).item() for row in queries]


def test_sums_have_the_same_bits_in_any_batch_and_on_any_threads(rng):
    X = rng.normal(size=(20_000, 5))
    trees = grow(X[:400], rng.integers(3, size=400), 70, DecisionTreeClassifier, min_samples_leaf=7)
    walker = Walker(trees)
    leaves = walker.apply(X)
    assert_array_equal(leaves[-10:], leaves_of(trees, X[-10:]))
    expected = sums_of(trees, leaves)
    for n_threads in (1, 2, 7):
        for n in (1, 30, 65, 300, 20_000):
            with fastml.threads(n_threads):
                assert_array_equal(walker.add_values(X[:n], np.zeros((n, 3))), expected[:n])


@pytest.mark.parametrize("n", [1, 100])
def test_thousands_of_trees_take_turns(rng, n):
    X = rng.normal(size=(100, 3))
    trees = [*grow(X, rng.normal(size=100), 6, max_depth=3), chain(0)] * 600
    trees[-1].n_features = 3
    leaves = np.tile(leaves_of(trees[:7], X[:n]), 600)
    expected = np.hstack([sums_of(trees[k::3], leaves[:, k::3]) for k in range(3)])
    assert_array_equal(Walker(trees).add_values(X[:n], np.zeros((n, 3)), in_turn=True), expected)


@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_some_rows(rng, form):
    X = rng.normal(size=(500, 3))
    walker, samples = Walker(grow(X, rng.normal(size=500), 2)), as_samples(form(X))
    whole = walker.add_values(X, np.ones((500, 1)))
    for share in (0, 0.01, 0.4):
        chosen = rng.random((500, 1)) < share
        sums = walker.add_values(samples, np.ones((500, 1)), rows=np.flatnonzero(chosen))
        assert_array_equal(sums, np.where(chosen, whole, 1))
    for rows in ([-1], [500], [3, 3]):
        with pytest.raises(ValueError, match="rising positions"):
            walker.add_values(samples, whole, rows=rows)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("stride", [1, 2**25])
def test_sparse_rows_of_any_width(rng, dtype, stride):
    """With the long stride, all of a row's entries fall in one slot."""
    X = (rng.normal(size=(300, 60)) * (rng.random((300, 60)) < 0.1 * rng.random((300, 1)) ** 2)).astype(dtype)
    trees = grow(X, rng.normal(size=300), 4)
    expected = Walker(trees).apply(X)
    assert_array_equal(Walker(trees).apply(csc_array(X)), expected)
    for tree in trees:
        tree.n_features = 60 * stride
        tree.feature = tree.feature * stride
    narrow = csr_array(X)
    wide = csr_array((narrow.data, narrow.indices * stride, narrow.indptr), (300, 60 * stride))
    assert_array_equal(Walker(trees).apply(wide), expected)


def test_edits_show_at_once():
    trees, X = [chain(3), chain(3)], np.array([[1.5]])
    walker = Walker(trees)
    trees[0].threshold[2] = 2
    trees[1].value[5] = 100
    assert (walker.serves(trees), walker.add_values(X, np.zeros((1, 1))).item()) == (True, 103)
    trees[1].value = 2 * trees[1].value
    assert [walker.serves(other) for other in (trees, trees[:1], [trees[0], chain(3)])] == [False] * 3
    assert Walker(trees).add_values(X, np.zeros((1, 1))).item() == 203
    trees[0].threshold_remainder[0] = -1
    assert trees[0].apply([[0]]).tolist() == [3]


@pytest.mark.parametrize("seed", range(30))
def test_a_batch_fares_as_its_rows_do_in_an_edited_tree(seed):
    """A large batch checks the whole tree, and a single row only its own way down."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(100, 2))
    (tree,) = grow(X, rng.normal(size=100), 1, max_depth=4)
    for field in rng.choice(["left", "right", "feature", "threshold"], 2):
        wrong = [np.nan, np.inf, -np.inf] if field == "threshold" else [-2, -1, 0, 2, tree.node_count - 1, 2**31 - 1]
        tree.nodes[field][rng.integers(tree.node_count)] = rng.choice(wrong)
    alone = {}
    for i in range(100):
        with contextlib.suppress(ValueError):
            alone[i] = tree.apply(X[[i]]).item()
    assert list(alone.values()) == [leaf_of(tree, X[i]) for i in alone]
    if alone:
        assert_array_equal(tree.apply(X[list(alone) * 40]), list(alone.values()) * 40)
    if len(alone) < 100:
        with pytest.raises(ValueError, match="damaged"):
            tree.apply(X)


@pytest.mark.parametrize("repeats", [1, 50])
def test_integers_that_round_to_the_threshold(repeats):
    ids = 2**62 + np.array([-3, 0, 1, 7])
    for X in (ids.reshape(-1, 1), np.array([[int(value), 0.5] for value in ids], object)):
        tree = DecisionTreeRegressor().fit(X, [0, 1, 2, 3]).tree_
        assert tree.value[tree.apply(np.tile(X, (repeats, 1)))].ravel().tolist() == [0, 1, 2, 3] * repeats


def test_trees_that_do_not_belong_together_are_refused():
    wide, two_values = chain(1), chain(1)
    wide.n_features = 2
    two_values.value = np.zeros((3, 1, 2))
    for other in (wide, two_values):
        with pytest.raises(ValueError, match="Tree 1 has other features, outputs or classes"):
            Walker([chain(1), other])
    with pytest.raises(ValueError, match="no trees"):
        Walker([])
    with pytest.raises(ValueError, match="damaged"):
        Walker([two_values]).add_values([[0]], np.zeros((1, 1)))


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an interval timer")
@pytest.mark.parametrize("n_threads", [1, 2])
def test_ctrl_c(n_threads):
    walker, X = Walker([chain(100_000)] * 1000), np.full((10_000, 1), 1e9)  # 1e12 steps
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        with pytest.raises(KeyboardInterrupt), fastml.threads(n_threads):
            walker.add_values(X, np.zeros((10_000, 1)))
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
