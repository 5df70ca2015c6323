"""The linear support vector machines that liblinear would fit."""

from typing import Any, ClassVar

import numpy as np

from fastml import svm
from fastml._core.data.targets import encode_labels
from fastml._core.estimator import as_random_state
from fastml.backend._adapter import Adapter, Unsupported, one_of
from fastml.backend._guards import require_short_indices

CLASSES = {"sklearn.svm.LinearSVC": "fit", "sklearn.svm.LinearSVR": "fit"}


class LinearSVR(Adapter):
    ours: Any = svm.LinearSVR
    only: ClassVar = {
        "max_iter": lambda max_iter: max_iter >= 1000,  # a low one is a request for liblinear's own unfinished answer
        "multi_class": one_of("ovr"),
    }
    fit_only = tuple(only)
    takes_zero_weights = True

    def check(self, model: Any, X: Any, y: Any) -> None:
        """liblinear solves a plain loss only in the dual, and the L1 penalty only in the primal."""
        plain, lasso = not model.loss.startswith("squared"), getattr(model, "penalty", "l2") == "l1"
        if model.dual != "auto" and (lasso if model.dual else plain):
            raise Unsupported(f"dual={model.dual} with this loss and penalty")
        require_short_indices(X)

    def fit(self, model: Any, twin: Any, X: Any, y: Any, **arguments: Any) -> None:
        """The original draws a seed for liblinear, which later draws from the same generator must follow."""
        super().fit(model, twin, X, y, **arguments)
        as_random_state(model.random_state, briefly=True).randint(np.iinfo("i").max)


class LinearSVC(LinearSVR):
    ours = svm.LinearSVC

    def fit(self, model: Any, twin: Any, X: Any, y: Any, **arguments: Any) -> None:
        """The original keeps a class whose samples all weigh 0."""
        super().fit(model, twin, X, y, **arguments)
        if len(twin.classes_) < len(encode_labels(np.ravel(y))[0]):
            raise Unsupported("a class of weight 0")
