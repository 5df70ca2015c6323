"""Support vector machines. scikit-learn's predict from a sum over their support vectors."""

import copy
from typing import Any, ClassVar

import numpy as np

from fastml import svm
from fastml._core.data.sparse import is_sparse
from fastml._core.data.validation import Array
from fastml._core.estimator import as_random_state
from fastml.backend._adapter import OMIT, Adapter, State, Unsupported, fitted_attributes, one_of
from fastml.svm._kernel import _KINDS
from fastml.svm._sparse import every_entry

CLASSES = {"sklearn.svm.SVC": "fit predict decision_function", "sklearn.svm.SVR": "fit predict"}

_FAITHFUL = 0.02  # the share of a margin, or of the predictions' spread, by which the original's values may differ


def _none_zero(class_weight: Any) -> bool:
    return not isinstance(class_weight, dict) or all(class_weight.values())


class SVR(Adapter):
    ours: Any = svm.SVR
    only: ClassVar = {"max_iter": one_of(-1), "probability": one_of("deprecated"), "class_weight": _none_zero}
    fit_only = tuple(only)

    def fit(self, model: Any, twin: Any, X: Any, y: Any, **arguments: Any) -> None:
        super().fit(model, twin, X, y, **arguments)
        as_random_state(model.random_state, briefly=True).randint(2**31 - 1)  # as the original does, for later draws

    def to_sklearn(self, twin: Any, model: Any) -> State:
        """A twin that was solved for its weights predicts from them. On huge features the original's sum cancels."""
        if twin._function["unit"] != 1:
            raise Unsupported("values too large or small to square")
        if twin._callable is not None:
            raise Unsupported("with a function as its kernel, the original needs all the training rows")
        if is_sparse(twin.support_vectors_) and not len(twin.support_):
            raise Unsupported("a sparse model with no support vectors")
        state = _state(twin, twin.dual_coef_, twin.n_support_)
        if twin._weights is not None and not _predicts_alike(model, twin, state):
            if model.kernel != "linear":
                raise Unsupported("features so large that the original could not predict from this fit")
            state = _weights_as_vectors(twin)
        return super().to_sklearn(twin, model) | state

    def from_sklearn(self, model: Any, twin: Any) -> State:
        """The original predicts from its private coefficients, and from the kernel that its parameters name."""
        classifies = hasattr(model, "classes_")
        sign = -1 if classifies and len(model.classes_) == 2 else 1
        if model.kernel not in _KINDS or (classifies and len(model._n_support) != len(model.classes_)):
            raise Unsupported("an unknown kernel, or a class of weight 0")
        if model.n_support_.sum() != len(model.support_):
            raise Unsupported("counts of support vectors that do not add up")
        function = {"kind": _KINDS[model.kernel], "gamma": float(model._gamma), "unit": 1.0}
        state = super().from_sklearn(model, twin) | {
            "dual_coef_": sign * model._dual_coef_,
            "intercept_": sign * model._intercept_,
            "n_support_": model.n_support_,
            "_function": function | {"coef0": float(model.coef0), "degree": int(model.degree)},
            "_callable": None,
            "_weights": None,
            "_single": False,
        }
        if model.kernel == "linear":
            unedited = copy.copy(model)
            unedited.dual_coef_ = state["dual_coef_"]
            state["_weights"] = unedited.coef_.copy()
        return state

    def sources(self, model: Any) -> list[Any]:
        return [fitted_attributes(model), model._dual_coef_, model._intercept_, model._n_support, model._gamma]

    def answer(self, method: str, model: Any, twin: Any, X: Any, **arguments: Any) -> Any:
        if is_sparse(X) and not model._sparse:
            raise Unsupported("sparse input to a model of dense data, which the original refuses")
        return super().answer(method, model, twin, X, **arguments)


class SVC(SVR):
    ours = svm.SVC


def _state(twin: Any, dual_coef: Any, n_support: Array) -> dict[str, Any]:
    classifies = hasattr(twin, "classes_")
    sign = -1 if classifies and len(twin.classes_) == 2 else 1
    return {
        "intercept_": twin.intercept_.copy(),
        "dual_coef_": dual_coef.copy() if sign < 0 else dual_coef,
        "n_support_": OMIT,  # a property there
        "_n_support": n_support if classifies else n_support.repeat(2),
        "_dual_coef_": -dual_coef if sign < 0 else dual_coef,
        "_intercept_": sign * twin.intercept_,
        "_num_iter": np.atleast_1d(twin.n_iter_),
        "_gamma": twin._function["gamma"],
        "_sparse": is_sparse(twin.support_vectors_),
        "_effective_probability": False,
        "_probA": np.empty(0),
        "_probB": np.empty(0),
    }


def _predicts_alike(model: Any, twin: Any, state: dict[str, Any]) -> bool:
    if not len(twin.support_):
        return True
    few = twin.support_vectors_[:: len(twin.support_) // 16 + 1]
    ours, theirs = copy.copy(twin), copy.copy(model)
    vars(theirs).update(vars(twin) | state)
    for machine in (ours, theirs):
        vars(machine).pop("feature_names_in_", None)
        machine.decision_function_shape = "ovo"
    if hasattr(twin, "classes_"):
        return bool(np.abs(ours.decision_function(few) - theirs.decision_function(few)).max() <= _FAITHFUL)
    predicted = ours.predict(few)
    return bool(np.abs(predicted - theirs.predict(few)).max() <= max(_FAITHFUL * predicted.std(), model.tol))


def _weights_as_vectors(twin: Any) -> dict[str, Any]:
    """The same linear machines, each with its weight vector as its one support vector.

    The vector of the classes i < j is listed among class i's, where its coefficient stands in row j - 1.
    """
    classifies = hasattr(twin, "classes_")
    n_classes = len(twin.classes_) if classifies else 2
    first, second = np.triu_indices(n_classes, 1)
    dual_coef = np.zeros((n_classes - 1, len(first)))
    dual_coef[second - 1, np.arange(len(first))] = 1
    n_support = np.bincount(first, minlength=n_classes if classifies else 1).astype(np.int32)
    vectors = {"support_vectors_": twin.coef_.copy(), "support_": np.full(len(first), -1, np.int32)}
    return _state(twin, every_entry(dual_coef) if is_sparse(twin.coef_) else dual_coef, n_support) | vectors
