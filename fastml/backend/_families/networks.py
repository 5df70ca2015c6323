"""Multilayer perceptrons. The originals' `predict` is a few matrix products, and stays."""

from typing import Any, ClassVar

import numpy as np
from sklearn.neural_network._stochastic_optimizers import AdamOptimizer, SGDOptimizer
from sklearn.preprocessing import LabelBinarizer

from fastml import neural_network
from fastml.backend._adapter import Adapter, State, one_of
from fastml.neural_network._layers import pack, unpack

CLASSES = {"sklearn.neural_network.MLPClassifier": "fit", "sklearn.neural_network.MLPRegressor": "fit"}


class MLPRegressor(Adapter):
    ours: Any = neural_network.MLPRegressor
    only: ClassVar = {"warm_start": one_of(False)}
    fit_only = ("warm_start", "dropout", "class_weight")

    def to_sklearn(self, twin: Any, model: Any) -> State:
        return super().to_sklearn(twin, model) | {
            "_no_improvement_count": _idle_epochs(twin),
            "_best_coefs": twin.coefs_,
            "_best_intercepts": twin.intercepts_,
            "_optimizer": _their_optimiser(twin, model),
        }

    def from_sklearn(self, model: Any, twin: Any) -> State:
        widths = [len(model.coefs_[0]), *map(len, model.intercepts_)]
        return super().from_sklearn(model, twin) | {
            "_widths": widths,
            "_activation": model.activation,
            "_optimiser": _our_optimiser(model, widths),
        }


class MLPClassifier(MLPRegressor):
    ours = neural_network.MLPClassifier

    def to_sklearn(self, twin: Any, model: Any) -> State:
        several_labels = twin.out_activation_ == "logistic" and twin.n_outputs_ > 1
        labels = np.eye(twin.n_outputs_, dtype=int) if several_labels else twin.classes_
        return super().to_sklearn(twin, model) | {"_label_binarizer": LabelBinarizer().fit(labels)}


def _idle_epochs(twin: Any) -> int:
    """How many of the last epochs have failed to better the best before them by `tol`."""
    losses = -np.array(twin.validation_scores_) if twin.early_stopping else np.array(twin.loss_curve_)
    better = np.flatnonzero(losses[1:] <= np.minimum.accumulate(losses)[:-1] - twin.tol)
    return len(losses) - 1 - (int(better[-1]) + 1 if len(better) else 0)


def _their_optimiser(twin: Any, model: Any) -> Any:
    """scikit-learn's optimiser in the state that ours ended in, for `partial_fit` to go on from."""

    def moment(order: int) -> list[Any]:
        of_coefs, of_intercepts = unpack([pair[order] for pair in twin._optimiser["moments"]], twin._widths)
        return of_coefs + of_intercepts

    weights, rate = twin.coefs_ + twin.intercepts_, model.learning_rate_init
    if model.solver == "adam":
        adam = AdamOptimizer(weights, rate, model.beta_1, model.beta_2, model.epsilon)
        adam.t, adam.ms, adam.vs = twin._optimiser["steps"], moment(0), moment(1)
        return adam
    sgd = SGDOptimizer(weights, rate, model.learning_rate, model.momentum, model.nesterovs_momentum, model.power_t)
    sgd.velocities = moment(0)
    sgd.learning_rate *= twin._optimiser["slowing"]
    sgd.iteration_ends(twin.t_)
    return sgd


def _our_optimiser(model: Any, widths: list[int]) -> dict[str, Any]:
    """The reverse. L-BFGS leaves no optimiser, and its moments are taken as zero."""
    theirs, n = getattr(model, "_optimizer", None), len(model.coefs_)
    zeros = [np.zeros_like(weights) for weights in model.coefs_ + model.intercepts_]
    moments = getattr(theirs, "ms", getattr(theirs, "velocities", zeros)), getattr(theirs, "vs", zeros)
    first, second = (pack(moment[:n], moment[n:], widths, model.coefs_[0].dtype) for moment in moments)
    adaptive = isinstance(theirs, SGDOptimizer) and model.learning_rate == "adaptive"
    return {
        "solver": model.solver,
        "moments": [np.stack(pair) for pair in zip(first, second, strict=True)],
        "steps": getattr(theirs, "t", 0),
        "slowing": theirs.learning_rate / model.learning_rate_init if theirs and adaptive else 1.0,
    }
