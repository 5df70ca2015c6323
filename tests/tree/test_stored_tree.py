"""A pickled tree is small, and comes back bit for bit."""

import pickle

import numpy as np
import pytest
from sklearn import tree as peer

from fastml import tree as ours

pytestmark = pytest.mark.any_isa


def bits(tree):
    arrays = {name: np.asarray(item) for name, item in tree.to_arrays().items()}
    return {name: (array.dtype, array.shape, array.tobytes()) for name, array in arrays.items()}


@pytest.mark.parametrize("min_samples_leaf", [1, 5])
@pytest.mark.parametrize("whole_weights", [True, False])
@pytest.mark.parametrize("n_classes", [0, 2, 26])
def test_at_most_half_of_the_peers_size(rng, n_classes, whole_weights, min_samples_leaf):
    X = rng.normal(size=(12_000, 2))
    y = X[:, 0] + rng.normal(size=12_000)
    y = y.argsort().argsort() * n_classes // 12_000 if n_classes else y
    weights = rng.poisson(1, 12_000) * (1 if whole_weights else rng.random(12_000))
    name = "DecisionTreeClassifier" if n_classes else "DecisionTreeRegressor"
    tree, theirs = (
        getattr(library, name)(min_samples_leaf=min_samples_leaf, random_state=0).fit(X, y, weights).tree_
        for library in (ours, peer)
    )
    stored = pickle.dumps(tree)
    assert len(stored) / tree.node_count <= 0.5 * len(pickle.dumps(theirs)) / theirs.node_count
    assert bits(pickle.loads(stored)) == bits(tree)


@pytest.mark.parametrize("seed", range(20))
def test_an_edited_tree_comes_back_whole(seed):
    rng = np.random.default_rng(seed)
    X = np.c_[np.arange(60) % 7, 2**62 + rng.integers(1000, size=60)]
    tree = ours.DecisionTreeClassifier(categorical_features=[0]).fit(X, rng.integers(3, size=(60, 2))).tree_
    tree.threshold_remainder[0] = 0.5
    for array in tree.to_arrays().values():
        if np.ndim(array) and rng.random() < 0.4:
            odd = [-0.0, np.nan, -np.inf, 1e-320, 0.1, 2.0**32, -3] if array.dtype.kind == "f" else [-3, -1, 2**16, 256]
            array.flat[rng.integers(array.size)] = rng.choice(odd).astype(array.dtype)
    loaded = pickle.loads(pickle.dumps(tree))
    assert bits(loaded) == bits(tree)
    assert all(array.flags.writeable for array in loaded.to_arrays().values() if np.ndim(array))


def test_a_tree_stored_as_whole_arrays_loads(rng):
    """Formats 1 and 2 hold every array in full, with indices of 64 bits."""
    X = rng.normal(size=(50, 2))
    tree, loaded = ours.DecisionTreeRegressor().fit(X, X[:, 0]).tree_, ours.Tree.__new__(ours.Tree)
    whole = {name: getattr(tree, name).astype(np.int64) for name in ("children_left", "children_right", "feature")}
    loaded.__setstate__(tree.to_arrays() | whole)
    assert bits(loaded) == bits(tree)
    with pytest.raises(ValueError, match="Upgrade fastml"):
        loaded.__setstate__(tree.__getstate__() | {"_format": 1000})
