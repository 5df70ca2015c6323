"""Models stored by a release load, whole, in every later one.

A file in stored/ is never rewritten. Running this module adds one for any estimator that lacks it in today's format.
"""

import io
import pickle
import warnings
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from fastml import (
    cluster,
    decomposition,
    ensemble,
    linear_model,
    manifold,
    mixture,
    neighbors,
    neural_network,
    preprocessing,
    recommend,
    svm,
    tree,
)
from fastml._core import storage
from fastml._core.estimator import Estimator
from fastml._core.storage import FORMAT

STORED = Path(__file__).parents[1] / "stored"
X = np.sin(np.arange(24.0) ** 2).reshape(12, 2)
Y = np.arange(12) % 3

MODELS = [
    cluster.KMeans(3),
    cluster.MiniBatchKMeans(3),
    cluster.AgglomerativeClustering(3),
    cluster.DBSCAN(min_samples=2),
    cluster.HDBSCAN(2),
    decomposition.PCA(1),
    decomposition.TruncatedSVD(1),
    ensemble.ExtraTreesClassifier(2),
    ensemble.ExtraTreesRegressor(2),
    ensemble.HistGradientBoostingClassifier(max_iter=2, min_samples_leaf=2),
    ensemble.HistGradientBoostingRegressor(max_iter=2, min_samples_leaf=2),
    ensemble.RandomForestClassifier(2),
    ensemble.RandomForestRegressor(2),
    linear_model.LinearRegression(),
    linear_model.Ridge(),
    linear_model.GradientDescentRegressor(),
    linear_model.RidgeCV(),
    linear_model.Lasso(0.01),
    linear_model.ElasticNet(0.01),
    linear_model.LassoCV(alphas=3, cv=2),
    linear_model.ElasticNetCV(alphas=3, cv=2),
    linear_model.LogisticRegression(),
    linear_model.LogisticRegressionCV(Cs=2, cv=2),
    manifold.TSNE(perplexity=3),
    mixture.GaussianMixture(2),
    neighbors.NearestNeighbors(),
    neighbors.KNeighborsClassifier(),
    neighbors.KNeighborsRegressor(),
    neighbors.KDTree(X),
    neural_network.MLPClassifier((3,), max_iter=3),
    neural_network.MLPRegressor(hidden_layer_sizes=(3,), max_iter=3),
    preprocessing.StandardScaler(),
    preprocessing.TableEncoder(),
    recommend.ExplicitALS(2),
    recommend.ImplicitALS(2),
    recommend.MostPopular(),
    svm.LinearSVC(),
    svm.LinearSVR(),
    svm.SVC(),
    svm.SVR(),
    tree.DecisionTreeClassifier(),
    tree.DecisionTreeRegressor(),
]


def answer(model):
    if hasattr(model, "recommend"):
        return model.recommend(0).scores
    for name in ("decision_function", "predict_proba", "transform", "predict", "kneighbors", "query"):
        if hasattr(model, name):
            return np.array(getattr(model, name)(X + 0.01))
    return next(getattr(model, name) for name in ("embedding_", "linkage_matrix_", "labels_") if hasattr(model, name))


def path_of(model):
    return STORED / f"{type(model).__name__}-{FORMAT}.pickle"


def test_every_estimator_is_stored():
    assert [path_of(model).name for model in MODELS if not path_of(model).exists()] == []


@pytest.mark.parametrize("path", sorted(STORED.glob("*.pickle")), ids=lambda path: path.stem)
def test_a_stored_model_gives_its_answers(path):
    model, expected = pickle.loads(path.read_bytes())
    assert_allclose(answer(model), expected, rtol=1e-6, atol=1e-6)


class Base(Estimator):
    _upgrades: ClassVar = {1: lambda state: state | {"steps": ["base 1"]}}


class Renamed(Base):
    _upgrades: ClassVar = {
        1: lambda state: state | {"steps": [*state["steps"], "own 1"]},
        2: lambda state: {name.replace("centers", "centres"): value for name, value in state.items()},
    }


def test_format_1_is_taken_through_every_later_step(monkeypatch):
    class Reader(pickle.Unpickler):
        def find_class(self, module, name):
            return Renamed if name == "KMeans" else super().find_class(module, name)

    stored = (STORED / "KMeans-1.pickle").read_bytes()
    centres = pickle.loads(stored)[0].cluster_centers_
    monkeypatch.setattr(storage, "FORMAT", 3)
    model = Reader(io.BytesIO(stored)).load()[0]
    assert model.steps == ["base 1", "own 1"]
    assert_allclose(model.cluster_centres_, centres, rtol=0)
    assert model.__getstate__()["_format"] == 3


def test_a_tree_of_format_1_parts_large_integers_as_it_did():
    table = pd.DataFrame({"time": 1_700_000_000_000_000_000 + 64 * np.arange(200), "x": 0.5})
    rounded = table.to_numpy(float)  # as that release read the table
    fitted, loaded = tree.DecisionTreeClassifier().fit(rounded, np.arange(200) // 3 % 2), tree.DecisionTreeClassifier()
    loaded.__setstate__(fitted.__getstate__() | {"_format": 1})
    assert (fitted.apply(table) != fitted.apply(rounded)).any()
    assert loaded.apply(table).tolist() == loaded.apply(rounded).tolist() == fitted.apply(rounded).tolist()


def slots(holder):
    """Each (dictionary or list, key) at which a model keeps an array or a number."""
    items = enumerate(holder) if isinstance(holder, list) else holder.items()
    for key, value in list(items):
        if isinstance(value, (np.ndarray, int)):
            yield holder, key
        elif isinstance(value, (dict, list)):
            yield from slots(value)
        elif type(value).__module__.startswith("fastml") and hasattr(value, "__dict__"):
            yield from slots(vars(value))


RESIZINGS = [lambda a: a[:0], lambda a: a[..., :-1], lambda a: a[..., None], lambda a: a.repeat(9, axis=-1)]
REWRITINGS = [
    lambda a: None,
    lambda a: a + np.int64(10**9),
    lambda a: np.int64(-2) - a,
    lambda a: a * np.nan,
    lambda a: a[:-1],
]
REWRITINGS += [lambda a: np.asarray(a).astype(np.int8), lambda a: a[::-1], lambda a: a * 0]

ONLY_FITTED = (
    cluster.AgglomerativeClustering,
    cluster.DBSCAN,
    cluster.HDBSCAN,
    manifold.TSNE,
)  # and then only read
REFUSALS = (TypeError, ValueError)  # of an edit to a public attribute
PRIVATE_REFUSALS = (*REFUSALS, AttributeError, LookupError, OverflowError)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("path", sorted(STORED.glob("*.pickle")), ids=lambda path: path.stem)
@pytest.mark.parametrize("reloaded", [False, True])
def test_damage_gives_an_error_and_never_a_stray_read(path, reloaded):
    """A resized array is refused unless it is unused. Of other damage, the sanitizers are the judge."""
    stored, unnoticed, n_refused = path.read_bytes(), set(), 0
    for number in range(len(list(slots(vars(pickle.loads(stored)[0]))))):
        for edit in RESIZINGS + REWRITINGS:
            model, expected = pickle.loads(stored)
            holder, key = list(slots(vars(model)))[number]
            numbers = np.asarray(holder[key])
            if numbers.dtype.kind not in "fiu" and edit in REWRITINGS:
                continue
            holder[key] = edit(np.atleast_1d(numbers))
            if not numbers.ndim and np.shape(holder[key]) == (1,):
                holder[key] = holder[key].item()
            public = str(key).endswith("_") and not str(key).startswith("_")
            refusals = REFUSALS if public else PRIVATE_REFUSALS
            try:
                found = answer(pickle.loads(pickle.dumps(model)) if reloaded else model)
            except refusals:
                n_refused += 1
                continue
            resized = edit in RESIZINGS and found.size == expected.size
            if resized and not np.allclose(found.ravel(), expected.ravel()):
                unnoticed.add(key)
    assert not unnoticed
    assert n_refused or isinstance(model, ONLY_FITTED)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for model in MODELS:
        if not path_of(model).exists():
            if hasattr(model, "recommend"):
                model.fit(Y, np.arange(12) % 7, 1 + abs(X[:, 0]))
            elif hasattr(model, "fit"):
                model.fit(X, Y)
            path_of(model).write_bytes(pickle.dumps((model, answer(model)), protocol=5))
