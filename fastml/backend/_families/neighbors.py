"""Nearest neighbours. A model's tree is built only if something asks for it."""

from typing import Any, ClassVar

import numpy as np
import sklearn.neighbors

from fastml import neighbors
from fastml._core.data.sparse import Csr, as_any_matrix, is_sparse, lent
from fastml._core.data.validation import as_array
from fastml._core.linalg.samples import float_type
from fastml.backend._adapter import Adapter, State, Unsupported, fitted_attributes

CLASSES = {
    "sklearn.neighbors.NearestNeighbors": "fit kneighbors radius_neighbors",
    "sklearn.neighbors.KNeighborsClassifier": "fit kneighbors predict predict_proba",
    "sklearn.neighbors.KNeighborsRegressor": "fit kneighbors",
    "sklearn.neighbors.LocalOutlierFactor": "kneighbors",
    "sklearn.neighbors.KNeighborsTransformer": "kneighbors",
    "sklearn.neighbors.RadiusNeighborsClassifier": "radius_neighbors",
    "sklearn.neighbors.RadiusNeighborsRegressor": "radius_neighbors",
    "sklearn.neighbors.RadiusNeighborsTransformer": "radius_neighbors",
}


class DeferredTree:
    """Stands for scikit-learn's tree until that is searched, pickled or copied. A pickle holds the tree itself."""

    def __init__(self, kind: type, model: Any) -> None:
        self._kind = kind
        self._arguments = model._fit_X, model.leaf_size, model.effective_metric_
        self._options = dict(model.effective_metric_params_)
        self._tree = None

    def _built(self) -> Any:
        if self._tree is None:
            self._tree = self._kind(*self._arguments, **self._options)
        return self._tree

    def __getattr__(self, name: str) -> Any:
        return getattr(self._built(), name)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._built().__reduce_ex__(protocol)


def _is_searched(metric: Any) -> bool:
    return isinstance(metric, str) and metric not in ("precomputed", "seuclidean", "mahalanobis")


class NearestNeighbors(Adapter):
    ours: Any = neighbors.NearestNeighbors
    only: ClassVar = {"metric": _is_searched}

    def prepare(self, model: Any, X: Any) -> Any:
        if is_sparse(X) and model.algorithm not in ("auto", "brute"):
            raise Unsupported("sparse input")
        return super().prepare(model, X)

    def to_sklearn(self, twin: Any, model: Any) -> State:
        """What the original `fit` would set. By brute force it costs little, and a few rows show its choice of tree."""
        if getattr(twin, "_sample_weight", None) is not None:
            raise Unsupported("scikit-learn's neighbours have no sample weights")
        points = lent(twin._points) if isinstance(twin._points, Csr) else twin._points
        parameters = {name: getattr(model, name) for name in self.defaults if name != "weights"}
        whole = sklearn.neighbors.NearestNeighbors(**parameters | {"algorithm": "brute"}).fit(points)
        state = {name: value for name, value in vars(whole).items() if name.startswith("_") or name.endswith("_")}
        if model.metric != "precomputed":
            few = whole._fit_X[: 2 * (model.n_neighbors or 0) + 2]  # with fewer rows than this it never builds one
            choice = sklearn.neighbors.NearestNeighbors(**parameters).fit(few)
            if choice._tree is not None:
                state |= {"_fit_method": choice._fit_method, "_tree": DeferredTree(type(choice._tree), whole)}
        return super().to_sklearn(twin, model) | state

    def from_sklearn(self, model: Any, twin: Any) -> State:
        if not _is_searched(model.effective_metric_) or not hasattr(model, "n_features_in_"):
            raise Unsupported("a model that was fitted with another metric, or to a tree")
        points = as_any_matrix(model._fit_X, "X")
        return super().from_sklearn(model, twin) | {"_points": points, "_kept": None, "_built": None}

    def sources(self, model: Any) -> list[Any]:
        """A tree cannot be edited, and to compare its points would cost more than a search."""
        return [fitted_attributes(model), model._fit_X if model._tree is None else model._tree]

    def answer(self, method: str, model: Any, twin: Any, X: Any, **arguments: Any) -> Any:
        if arguments.get("sort_results") and not arguments.get("return_distance", True):
            raise Unsupported("sort_results without distances")
        return super().answer(method, model, twin, X, **arguments)


class KNeighborsClassifier(NearestNeighbors):
    ours = neighbors.KNeighborsClassifier

    def to_sklearn(self, twin: Any, model: Any) -> State:
        return super().to_sklearn(twin, model) | {"_y": twin._y.T if twin.outputs_2d_ else twin._y[0]}

    def from_sklearn(self, model: Any, twin: Any) -> State:
        codes = model._y.reshape(len(model._y), -1).T
        return super().from_sklearn(model, twin) | {"_y": codes, "_sample_weight": None}

    def sources(self, model: Any) -> list[Any]:
        return [*super().sources(model), str(model._y.ctypes.data)]  # the twin's labels are a view of these


class KNeighborsRegressor(NearestNeighbors):
    ours = neighbors.KNeighborsRegressor

    def to_sklearn(self, twin: Any, model: Any) -> State:
        return super().to_sklearn(twin, model) | {"_y": twin._y}

    def from_sklearn(self, model: Any, twin: Any) -> State:
        targets = as_array(model._y, "y")
        return super().from_sklearn(model, twin) | {
            "_y": np.asarray(targets, float_type(targets)),
            "_sample_weight": None,
        }


class _Searcher(NearestNeighbors):
    """A class whose time goes into its searches. Only those are taken, and it does the rest itself."""

    hints = ("contamination", "novelty", "mode", "weights", "outlier_label")


LocalOutlierFactor = KNeighborsTransformer = _Searcher
RadiusNeighborsClassifier = RadiusNeighborsRegressor = RadiusNeighborsTransformer = _Searcher
