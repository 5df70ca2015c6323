"""scikit-learn's classes and functions whose time goes into a search or a kernel matrix that fastml serves."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import impute, neighbors
from sklearn.inspection import permutation_importance
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.svm import SVR

from fastml import backend

pytestmark = pytest.mark.any_isa

X = np.random.default_rng(0).normal(size=(200, 4))
y = (X[:, 0] > 0).astype(int)


def twice(program, name):
    """The results of the originals and of fastml, which has run every call of `name`."""
    expected = program()
    backend.report(reset=True)
    with backend.enabled():
        found = program()
    assert name in backend.report()
    assert "original" not in backend.report()
    return found, expected


@pytest.mark.parametrize(
    ("program", "name"),
    [
        (lambda: neighbors.LocalOutlierFactor().fit(X).negative_outlier_factor_, "LocalOutlierFactor"),
        (lambda: neighbors.LocalOutlierFactor(novelty=True, p=1).fit(X).score_samples(X + 1), "LocalOutlierFactor"),
        (lambda: neighbors.KNeighborsTransformer().fit_transform(X).toarray(), "KNeighborsTransformer"),
        (lambda: neighbors.RadiusNeighborsTransformer().fit_transform(X).toarray(), "RadiusNeighborsTransformer"),
        (lambda: neighbors.RadiusNeighborsClassifier(2).fit(X, y).predict_proba(X), "RadiusNeighborsClassifier"),
        (lambda: neighbors.RadiusNeighborsRegressor(2).fit(X, 1.0 * y).predict(X), "RadiusNeighborsRegressor"),
        (lambda: pairwise_kernels(X, metric="rbf", gamma=0.3), "rbf_kernel"),
        (lambda: pairwise_kernels(X, X[:9], metric="laplacian"), "laplacian_kernel"),
        (lambda: permutation_importance(SVR(tol=1e-9).fit(X, y), X, y, random_state=0).importances, "SVR.predict"),
    ],
)
def test_the_same_results(program, name):
    assert_allclose(*twice(program, name), atol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "options",
    [{}, {"weights": "distance", "add_indicator": True}, {"missing_values": -9}],
    ids=str,
)
def test_an_imputed_frame(rng, dtype, options):
    frame = pd.DataFrame(X, -np.arange(200), list("abcd")).mask(rng.random(X.shape) < 0.1).assign(empty=np.nan)
    frame = frame.fillna(options.get("missing_values", np.nan)).astype(dtype)
    before = frame.copy()
    imputer = impute.KNNImputer(**options).set_output(transform="pandas")
    found, expected = twice(lambda: imputer.fit(frame[:150]).transform(frame[150:]), "KNNImputer.transform")
    precise = imputer.fit(frame[:150].astype(float)).transform(frame[150:].astype(float))  # its float32 cancels
    pd.testing.assert_frame_equal(found, precise.astype(expected.dtypes), atol=1e-6)
    pd.testing.assert_frame_equal(frame, before)


def test_an_empty_column_is_kept_on_request():
    table = np.column_stack([np.where(X > 1, np.nan, X), np.full(200, np.nan)])
    imputer = impute.KNNImputer(keep_empty_features=True)
    assert_allclose(*twice(lambda: imputer.fit_transform(table), "KNNImputer.transform"))


def test_a_class_that_fastml_lacks_is_not_converted():
    with pytest.raises(TypeError, match="both libraries have"):
        backend.from_sklearn(neighbors.LocalOutlierFactor().fit(X))
