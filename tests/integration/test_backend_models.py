"""Models cross between the libraries in both directions, and the backend hides no fault."""

import pickle
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster.hierarchy import ClusterWarning, linkage
from sklearn import cluster, decomposition, linear_model, neighbors, neural_network, svm
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from test_backend import MODELS, X, answers, y

import fastml
from fastml import backend

pytestmark = [pytest.mark.any_isa, pytest.mark.filterwarnings("ignore:.*Maximum iterations", "ignore::FutureWarning")]

PREDICTORS = [
    cluster.KMeans(5, random_state=0),
    cluster.MiniBatchKMeans(5, random_state=0),
    neighbors.NearestNeighbors(p=3),
    neighbors.KNeighborsClassifier(weights="distance"),
    neighbors.KNeighborsRegressor(algorithm="brute"),
    decomposition.PCA(3, whiten=True, svd_solver="arpack"),
    *(svm.SVC(kernel=kernel, max_iter=10**6) for kernel in ("linear", "poly", "rbf", "sigmoid")),
    svm.SVR(kernel="linear"),
    svm.SVR(),
]


@pytest.fixture(autouse=True)
def fresh_report():
    backend.report(reset=True)


def name_of(model):
    return type(model).__name__


@pytest.mark.parametrize("model", PREDICTORS, ids=repr)
@pytest.mark.parametrize("labels", [y, y > 0], ids=["three", "two"])
def test_a_model_of_scikit_learns_own_predicts_in_fastml(model, labels):
    loaded = pickle.loads(pickle.dumps(clone(model).fit(X, labels)))
    expected = answers(loaded)
    with backend.enabled():
        assert_allclose(answers(loaded), expected, atol=1e-7)
    assert f"{name_of(model)}." in backend.report()
    assert "original" not in backend.report()


def test_a_sparse_machine_of_scikit_learns_own():
    sparse = scipy.sparse.csr_matrix(X * (X > 0))
    for model in (svm.SVC(), svm.SVC(kernel="linear"), svm.SVR()):
        expected = answers(model.fit(sparse, y), sparse)
        with backend.enabled():
            assert_allclose(answers(model, sparse), expected, atol=1e-7)
    assert "original" not in backend.report()


def scale_in_place(name):
    return lambda model: np.multiply(getattr(model, name), 0.5, out=getattr(model, name))


@pytest.mark.parametrize(
    ("model", "edit"),
    [
        (cluster.KMeans(3, random_state=0), scale_in_place("cluster_centers_")),
        (decomposition.PCA(2), scale_in_place("mean_")),
        (decomposition.PCA(2, whiten=True), scale_in_place("explained_variance_")),
        (decomposition.PCA(2), lambda model: model.set_params(whiten=True)),
        (svm.SVC(kernel="linear"), scale_in_place("support_vectors_")),
        (svm.SVC(kernel="linear"), scale_in_place("_dual_coef_")),
        (svm.SVR(), lambda model: model.set_params(kernel="sigmoid")),
        (neighbors.KNeighborsClassifier(algorithm="brute"), lambda model: setattr(model, "_fit_X", -model._fit_X)),
        (neighbors.KNeighborsClassifier(), lambda model: model._y.fill(0)),
        (neighbors.KNeighborsClassifier(), lambda model: setattr(model, "_y", model._y[::-1])),
        (neighbors.KNeighborsClassifier(), lambda model: setattr(model, "classes_", model.classes_ + 1)),
    ],
)
def test_an_edit_takes_effect(model, edit):
    with backend.enabled():
        before = answers(model.fit(X.copy(), y))
        edit(model)
        after = answers(model)
    assert "original" not in backend.report()
    assert not np.allclose(before, after)
    assert_allclose(after, answers(model), atol=1e-6)


@pytest.mark.parametrize("model", MODELS, ids=name_of)
def test_there_and_back(model):
    frame = pd.DataFrame(X, columns=list("abcde"))
    theirs = clone(model).fit(frame, y)
    expected, before = answers(theirs, frame[:40]), pickle.dumps(theirs)
    ours = backend.from_sklearn(theirs)
    assert type(ours).__module__.startswith("fastml.")
    assert_allclose(answers(pickle.loads(pickle.dumps(ours)), frame[:40]), expected, atol=1e-6)
    assert pickle.dumps(theirs) == before

    expected = answers(ours.fit(frame, y), frame[:40])
    converted = backend.to_sklearn(ours)
    assert type(converted) is type(model)
    assert b"fastml" not in pickle.dumps(converted)
    assert_allclose(answers(converted, frame[:40]), expected, atol=1e-6)
    assert converted.feature_names_in_.tolist() == list("abcde")


@pytest.mark.parametrize("model", [model for model in MODELS if hasattr(model, "partial_fit")], ids=name_of)
def test_a_converted_model_goes_on_learning(model):
    theirs = clone(model).fit(X, y)
    ours = backend.from_sklearn(theirs)
    assert_allclose(answers(ours.partial_fit(X, y)), answers(theirs.partial_fit(X, y)), atol=1e-7)


def test_parameters_that_only_fastml_has():
    strong = fastml.linear_model.LogisticRegression(alpha=4, tol=1e-8, solver="newton-cholesky").fit(X, y)
    assert_allclose(clone(backend.to_sklearn(strong)).fit(X, y).coef_, strong.coef_, atol=1e-5)
    sparse = fastml.linear_model.LogisticRegression(penalty="l1").fit(X, y)
    assert_allclose(backend.to_sklearn(sparse).predict_proba(X), sparse.predict_proba(X), atol=1e-12)
    with pytest.raises(ValueError, match="has no parameter metric"):
        backend.to_sklearn(fastml.cluster.KMeans(2, metric="cosine").fit(X))
    with pytest.raises(ValueError, match="no sample weights"):
        backend.to_sklearn(fastml.neighbors.KNeighborsClassifier().fit(X, y, 1 + y))


def test_what_cannot_be_converted():
    with pytest.raises(NotFittedError):
        backend.to_sklearn(fastml.svm.SVC())
    with pytest.raises(ValueError, match="not fitted"):
        backend.from_sklearn(svm.SVC())
    with pytest.raises(TypeError, match=r"must be a fastml estimator.*got sklearn"):
        backend.to_sklearn(svm.SVC().fit(X, y))
    with pytest.raises(TypeError, match="NuSVR"):
        backend.from_sklearn(svm.NuSVR().fit(X, y))


@pytest.mark.filterwarnings("ignore")
def test_shap_explains_a_converted_model():
    shap = pytest.importorskip("shap")
    model = fastml.linear_model.Ridge().fit(X, y)
    found = shap.Explainer(backend.to_sklearn(model), X[:50])(X[:9])
    assert_allclose(found.values, (X[:9] - X[:50].mean(axis=0)) * model.coef_)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name",
    [
        "linear_model.LogisticRegression",
        "svm.SVR",
        "cluster.KMeans",
        "decomposition.PCA",
        "neural_network.MLPClassifier",
    ],
)
def test_skl2onnx_exports_a_converted_model(name):
    skl2onnx = pytest.importorskip("skl2onnx", exc_type=ImportError)  # 1.20 does not load beside scikit-learn 1.10
    reference = pytest.importorskip("onnx.reference")
    topic, kind = name.split(".")
    model, points = getattr(getattr(fastml, topic), kind)().fit(X, y), X[:20].astype(np.float32)
    options = {"zipmap": False} if hasattr(model, "classes_") else None
    graph = skl2onnx.to_onnx(backend.to_sklearn(model), points, options=options)
    found = reference.ReferenceEvaluator(graph).run(None, {"X": points})[0]
    expected = model.predict(points) if hasattr(model, "predict") else model.transform(points)
    assert_allclose(found.reshape(expected.shape), expected, atol=1e-3)


@pytest.mark.parametrize("accident", [lambda: {}["key"], lambda: np.zeros(2) + np.zeros(3), lambda: len(1)])
def test_a_fault_is_reported_and_the_original_answers(monkeypatch, accident):
    monkeypatch.setattr(fastml.linear_model.Ridge, "fit", lambda *args: accident())
    with backend.enabled(), pytest.warns(backend.BackendWarning, match=r"Ridge\.fit failed in fastml"):
        model = linear_model.Ridge().fit(X, y)
    assert_array_equal(model.coef_, linear_model.Ridge().fit(X, y).coef_)
    assert "FAULT" in backend.report()


@pytest.mark.parametrize("version", ["1.5.2", "1.11.dev0", "2.0.0"])
def test_an_untested_release_keeps_its_classes(monkeypatch, version):
    model = svm.SVC().fit(X, y)
    monkeypatch.setattr(sklearn, "__version__", version)
    with pytest.warns(backend.BackendWarning, match=f"1.7 to 1.10, and this is {version}"), backend.enabled():  # noqa: PT031
        linear_model.Ridge().fit(X, y)
        sklearn.metrics.euclidean_distances(X)
    assert backend.report().startswith("fastml ran 1 of 1")
    assert "Ridge" not in backend.report()
    with pytest.raises(ValueError, match="none is converted"):
        backend.from_sklearn(model)


@pytest.mark.parametrize(
    ("model", "points"),
    [(neural_network.MLPClassifier(max_iter=2), X), (cluster.KMeans(3), np.zeros_like(X))],
    ids=["network", "k-means"],
)
def test_warnings_come_from_the_originals_module(model, points):
    with backend.enabled(), warnings.catch_warnings(action="ignore"):
        warnings.filterwarnings("error", category=ConvergenceWarning)
        warnings.filterwarnings("ignore", module="sklearn")
        model.fit(points, y)
        with pytest.warns(ConvergenceWarning) as given:
            model.fit(points, y)
    assert "original" not in backend.report()
    assert given[0].filename == sys.modules[type(model).__module__].__file__


def test_an_original_that_runs_instead_warns_and_raises_as_it_would():
    def program():
        with pytest.warns(ClusterWarning) as given:
            linkage(1 - np.eye(3))
        with pytest.raises(ValueError, match="Invalid method") as raised:
            linkage(X, "unknown")
        own_lines = [entry.lineno for entry in raised.traceback if str(entry.path) == __file__]
        return given[0].filename, given[0].lineno, own_lines

    expected = program()
    with backend.enabled():
        assert program() == expected
    assert backend.report().count("original:") == 2


@pytest.mark.parametrize("interface", ["spmatrix", "sparray"])
@pytest.mark.parametrize("hold", [scipy.sparse.csr_matrix, scipy.sparse.csr_array])
def test_sparse_attributes_are_of_the_originals_kind(interface, hold):
    def kinds():
        model = svm.SVC(kernel="linear").fit(hold(X), y)
        return type(model.support_vectors_), type(model.dual_coef_), type(model.coef_)

    if "sparse_interface" not in sklearn.get_config():
        pytest.skip("this release of scikit-learn has no such setting")
    with sklearn.config_context(sparse_interface=interface):
        expected = kinds()
        with backend.enabled():
            assert kinds() == expected
    assert "original" not in backend.report()
