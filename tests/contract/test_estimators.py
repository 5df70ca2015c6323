"""What every estimator promises."""

import pickle
import pickletools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from samples import sample
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.gaussian_process.kernels import RBF
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from fastml import distance, threads
from fastml.cluster import DBSCAN, HDBSCAN, AgglomerativeClustering, KMeans, MiniBatchKMeans
from fastml.decomposition import PCA, TruncatedSVD
from fastml.ensemble import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from fastml.linear_model import (
    ElasticNet,
    ElasticNetCV,
    GradientDescentRegressor,
    Lasso,
    LassoCV,
    LinearRegression,
    LogisticRegression,
    LogisticRegressionCV,
    Ridge,
    RidgeCV,
)
from fastml.mixture import GaussianMixture
from fastml.neighbors import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors
from fastml.neural_network import MLPClassifier, MLPRegressor
from fastml.preprocessing import StandardScaler
from fastml.recommend import ExplicitALS, ImplicitALS, MostPopular
from fastml.svm import SVC, SVR, LinearSVC, LinearSVR
from fastml.tree import DecisionTreeClassifier, DecisionTreeRegressor

pytestmark = [pytest.mark.any_isa, pytest.mark.filterwarnings("ignore:Maximum iterations")]

LINEAR = [LinearRegression(), Ridge(), GradientDescentRegressor(), PCA(), StandardScaler()]
CHECKED_HERE = [
    KMeans(2, random_state=0),
    KMeans(2, refine=True, random_state=0),
    MiniBatchKMeans(2, random_state=0),
    AgglomerativeClustering(),
    DBSCAN(),
    HDBSCAN(),
    NearestNeighbors(),
    KNeighborsClassifier(),
    KNeighborsRegressor(),
    MLPClassifier(max_iter=100, tol=0.01, learning_rate_init=0.01, random_state=0),
    MLPRegressor(max_iter=100, tol=0.01, learning_rate_init=0.01, random_state=0),
    *LINEAR,
    DecisionTreeClassifier(),
    DecisionTreeRegressor(),
    RandomForestClassifier(5),
    RandomForestRegressor(5),
    ExtraTreesClassifier(5),
    ExtraTreesRegressor(5),
    HistGradientBoostingClassifier(max_iter=5, min_samples_leaf=1, learning_rate=0.3),
    HistGradientBoostingRegressor(max_iter=5, min_samples_leaf=1, learning_rate=0.3),
    SVC(),
    SVC(kernel="linear"),
    SVR(),
]
# The rest meet scikit-learn's checks in their own topics' tests.
ESTIMATORS = [*CHECKED_HERE, RidgeCV(), Lasso(), ElasticNet(), LassoCV(alphas=3), ElasticNetCV(alphas=3)]
ESTIMATORS += [LogisticRegression(), LogisticRegressionCV(Cs=2), LinearSVC(), LinearSVR()]
ESTIMATORS += [GaussianMixture(2, random_state=0), TruncatedSVD()]
PRECOMPUTED = [
    KNeighborsClassifier(metric="precomputed"),
    NearestNeighbors(metric="precomputed"),
    SVC(kernel="precomputed"),
]


def excused(estimator):
    counting_rows = (KMeans, MiniBatchKMeans, KNeighborsClassifier, KNeighborsRegressor, SVC, SVR)
    if not (isinstance(estimator, counting_rows) or getattr(estimator, "bootstrap", False)):
        return {}
    checks = (f"check_sample_weight_equivalence_on_{form}_data" for form in ("dense", "sparse"))
    return dict.fromkeys(checks, "a repeated row is drawn or counted more often than a heavy one")


@pytest.mark.filterwarnings("ignore::UserWarning")
@estimator_checks.parametrize_with_checks(CHECKED_HERE + PRECOMPUTED, expected_failed_checks=excused)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_feature_names(estimator):
    name = type(estimator).__name__
    estimator_checks.check_dataframe_column_names_consistency(name, estimator)
    if hasattr(estimator, "transform"):
        estimator_checks.check_transformer_get_feature_names_out_pandas(name, estimator)
        estimator_checks.check_set_output_transform_pandas(name, estimator)


def outcome(model, X):
    for method in ("predict", "kneighbors", "transform"):
        if hasattr(model, method):
            return getattr(model, method)(X)
    return model.labels_


@pytest.mark.parametrize(
    "estimator",
    [*ESTIMATORS, NearestNeighbors(metric=distance.canberra), NearestNeighbors(metric="mahalanobis")],
    ids=repr,
)
def test_a_pickle_is_plain_and_numbered(estimator):
    X, y = sample("blobs", 300, 2), np.arange(300) % 3
    model = clone(estimator).fit(X, y)
    stored = pickle.dumps(model)
    assert_array_equal(outcome(pickle.loads(stored), X), outcome(model, X))
    named = {text for _, text, _ in pickletools.genops(stored) if isinstance(text, str) and text.startswith("fastml")}
    assert named
    assert not any("._" in module for module in named)
    with pytest.raises(ValueError, match="format 99"):
        clone(estimator).__setstate__(model.__getstate__() | {"_format": 99})


@pytest.mark.parametrize("estimator", [each for each in ESTIMATORS if not isinstance(each, HDBSCAN)], ids=repr)
def test_a_failed_fit_changes_nothing(estimator):
    X, y = sample("blobs", 50, 2), np.arange(50) % 3
    model = clone(estimator).fit(pd.DataFrame(X, columns=["a", "b"]), y)
    before = pickle.dumps(model)
    X[31, 1] = np.inf
    with pytest.raises(ValueError, match="infinity at row 31, column 1"):
        model.fit(X, y)
    if not isinstance(model, (AgglomerativeClustering, DBSCAN)):
        with pytest.raises(ValueError, match="infinity at row 31, column 1"):
            outcome(model, X)
    X[31, 1] = 0
    assert pickle.dumps(model) == before
    assert not hasattr(model.fit(X, y), "feature_names_in_")


@pytest.mark.parametrize("estimator", LINEAR, ids=repr)
@pytest.mark.parametrize(("n", "d", "dtype"), [(20_000, 7, "d"), (3000, 70, "f"), (3000, 3, "i2")])
def test_threads_and_batches_change_no_bit(estimator, n, d, dtype, rng):
    X = rng.normal(0, 100, (n, d)).astype(dtype)
    y, results = X.sum(axis=1), []
    for count in (1, 2, 70):
        with threads(count):
            model = clone(estimator).fit(X, y)
            results.append(outcome(model, X))
    assert_array_equal(results[0], results[1])
    assert_array_equal(results[0], results[2])
    assert_array_equal(outcome(model, X[13:14]), results[0][13:14])


@pytest.mark.parametrize("estimator", [model for model in ESTIMATORS if hasattr(model, "verbose")], ids=repr)
def test_progress_bars(estimator, capsys):
    X = sample("blobs", 50, 2)
    outcome(clone(estimator).set_params(verbose=True).fit(X, np.arange(50) % 3), X)
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize("estimator", [model for model in ESTIMATORS if is_classifier(model)], ids=repr)
def test_a_masked_label_is_refused(estimator):
    X, y = sample("blobs", 50, 2), np.arange(50) % 3
    model = clone(estimator).fit(X, y)
    for call in (model.fit, model.score):
        with pytest.raises(ValueError, match="masked value at position 2"):
            call(X, np.ma.masked_equal(y, 2))


def test_pipelines_and_parameters():
    X = sample("blobs", 200, 3)
    pipeline = make_pipeline(KMeans(12, random_state=0), KNeighborsClassifier())
    search = GridSearchCV(pipeline, {"kneighborsclassifier__n_neighbors": [1, 120]}, cv=3).fit(X, X[:, 0] > 0)
    assert search.best_params_ == {"kneighborsclassifier__n_neighbors": 1}
    assert repr(KMeans(3, tol=0)) == "KMeans(n_clusters=3, tol=0)"
    with pytest.raises(ValueError, match="Invalid parameter 'k'"):
        KMeans().set_params(k=3)
    with pytest.raises(NotFittedError):
        KMeans().predict(X)


def test_a_search_reaches_the_parameters_of_a_kernel_object():
    X = sample("normal", 90, 2)
    model = SVC(kernel=RBF(2.0))
    assert model.get_params()["kernel__length_scale"] == 2
    assert repr(model) == "SVC(kernel=RBF(length_scale=2))"
    search = GridSearchCV(model, {"kernel__length_scale": [1e-3, 1.0]}, cv=2).fit(X, X[:, 0] > 0)
    assert search.best_estimator_.kernel.length_scale == 1
    assert model.kernel.length_scale == 2
    assert SVC().set_params(kernel__length_scale=3, kernel=RBF()).kernel.length_scale == 3
    for name in ("C__size", "kernel__size", "size__C"):
        with pytest.raises(ValueError, match="Invalid parameter"):
            model.set_params(tol=1, **{name: 1})
    assert model.tol != 1


@pytest.mark.parametrize("model", [ImplicitALS(2), ExplicitALS(2), MostPopular()], ids=repr)
def test_a_recommender_clones_pickles_and_needs_a_fit(model):
    with pytest.raises(NotFittedError):
        model.recommend(0)
    fitted = clone(model).fit(np.arange(60) % 7, np.arange(60) % 23, 1 + np.arange(60) % 5)
    assert clone(fitted).get_params() == model.get_params()
    assert_array_equal(pickle.loads(pickle.dumps(fitted)).recommend(0), fitted.recommend(0))
