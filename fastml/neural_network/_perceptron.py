"""Training a multilayer perceptron, epoch after epoch."""

import math
import warnings
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np

from fastml._core.data.padding import padded_zeros
from fastml._core.data.sparse import Csr, Matrix
from fastml._core.data.sparse_columns import narrowed
from fastml._core.data.validation import Array, as_integer, as_real, require_choice
from fastml._core.estimator import ConvergenceWarning, Estimator, as_random_state
from fastml._core.geometry.metric import EUCLIDEAN
from fastml._core.runtime.limits import require_memory
from fastml._core.runtime.progress import progress
from fastml._kernels.arrays.extent import extent
from fastml._kernels.mlp.network import Activation, predict
from fastml._kernels.mlp.shuffling import shuffle
from fastml._kernels.mlp.training import NetworkTraining
from fastml.neural_network._history import EpochHistory
from fastml.neural_network._holdout import split
from fastml.neural_network._layers import draw, layer_widths, pack, unpack

_GREATEST_IN_FLOAT32 = 1e8  # Adam squares a gradient that is itself of the order of the data's square
_DIVERGED = 1e6  # times the greater of the first batch's loss and that of a network that knows nothing
_LEAST_ADAPTIVE_RATE = 1e-6  # scikit-learn's; at this rate a stall ends the training


@dataclass
class TrainingSet:
    X: Matrix
    targets: Array  # float64, a column to an output; for a softmax, one column of class numbers
    weights: Array | None
    n_outputs: int
    output: str  # its activation


class MultilayerPerceptron(Estimator):
    """What the classifier and the regressor share: everything but the targets."""

    coefs_: list[Array]
    intercepts_: list[Array]
    out_activation_: str
    _widths: list[int]
    _activation: str
    _optimiser: dict[str, Any]

    hidden_layer_sizes: Any
    activation: str
    solver: str
    alpha: float
    batch_size: int | str
    learning_rate: str
    learning_rate_init: float
    power_t: float
    max_iter: int
    shuffle: bool
    random_state: Any
    tol: float
    verbose: bool
    warm_start: bool
    momentum: float
    nesterovs_momentum: bool
    early_stopping: bool
    validation_fraction: float
    beta_1: float
    beta_2: float
    epsilon: float
    n_iter_no_change: int
    dropout: float

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _validation_score(self, outputs: Array, targets: Array, weights: Array | None) -> float:
        raise NotImplementedError

    def _outputs(self, X: Any) -> Array:
        points = self._like_fitted(X, sparse=True)
        dtype = np.float32 if points.dtype == np.asarray(self.coefs_[0]).dtype == np.float32 else np.float64
        coefs = list(self.coefs_)
        if isinstance(points, Csr) and len(coefs[0]) == points.shape[1] > len(points.data):
            points, columns = narrowed(points)  # a few rows need few of the weights
            coefs[0] = np.take(coefs[0], columns, axis=0)
        widths = [points.shape[1], *self._widths[1:]]
        layers = pack(coefs, self.intercepts_, widths, dtype)
        hidden, output = Activation[self._activation.upper()], Activation[self.out_activation_.upper()]
        return predict(EUCLIDEAN.finite_rows(points, "X"), layers, widths, hidden, output)

    def _check_parameters(self) -> None:
        require_choice(self.activation, "activation", ("identity", "logistic", "tanh", "relu"))
        require_choice(self.solver, "solver", ("adam", "sgd"))
        require_choice(self.learning_rate, "learning_rate", ("constant", "invscaling", "adaptive"))
        as_integer(self.max_iter, "max_iter", 1)
        for name in ("alpha", "power_t", "tol", "n_iter_no_change"):
            as_real(getattr(self, name), name, 0)
        for name in ("learning_rate_init", "epsilon"):
            if not 0 < as_real(getattr(self, name), name) < math.inf:
                raise ValueError(f"{name} must be positive and finite; got {getattr(self, name)}.")
        for name in ("beta_1", "beta_2", "dropout", "validation_fraction", "momentum"):
            value = as_real(getattr(self, name), name, 0)
            if value > 1 or (value == 1 and name != "momentum"):
                raise ValueError(f"{name} must be below 1; got {value}.")

    def _resumed_optimiser(self, widths: list[int], dtype: Any, resume: bool) -> dict[str, Any]:
        """A copy of the optimiser's state to go on from, or a fresh one."""
        moments = [padded_zeros((2, n_in + 1, n_out), dtype) for n_in, n_out in pairwise(widths)]
        if resume and self._optimiser["solver"] == self.solver:
            for fresh, stored in zip(moments, self._optimiser["moments"], strict=True):
                fresh[...] = stored
            return self._optimiser | {"moments": moments}
        return {"solver": self.solver, "moments": moments, "steps": 0, "slowing": 1.0}

    def _starting_layers(
        self, data: TrainingSet, greatest: float, widths: list[int], random: np.random.RandomState, resume: bool
    ) -> tuple[list[Array], type]:
        """The packed weights in the type to train in, and the type in which users get them."""
        if resume:
            coefs, intercepts = self.coefs_, self.intercepts_
            given = np.asarray(coefs[0]).dtype
        else:
            coefs, intercepts = draw(widths, self.activation, random)
            given = data.X.dtype
        dtype = np.float32 if given == np.float32 else np.float64
        widened = resume and self._optimiser["moments"][0].dtype == np.float64
        too_large = max(greatest, extent(data.targets)[1]) > _GREATEST_IN_FLOAT32
        return pack(coefs, intercepts, widths, np.float64 if widened or too_large else dtype), dtype

    def _split(self, data: TrainingSet, present: Array, random: np.random.RandomState) -> tuple[Array, Array]:
        """The `present` rows, as those to train on and those to validate on."""
        two_classes = data.output == "logistic" and data.n_outputs == 1
        strata = data.targets[present, 0] if two_classes else None
        kept, held = split(len(present), self.validation_fraction, strata, random)
        return present[kept], present[held]

    def _rate(self, slowing: float, n_seen: int) -> float:
        rate = self.learning_rate_init * slowing
        if self.solver == "sgd" and self.learning_rate == "invscaling":
            rate /= (n_seen + 1) ** self.power_t
        return rate

    def _train(self, X: Any, data: TrainingSet, *, resume: bool, once: bool, **fitted: Any) -> Self:
        """Train from new weights or `resume`; to the end, or for one epoch."""
        self._check_parameters()
        if once and self.early_stopping:
            raise ValueError("partial_fit does not support early_stopping=True.")
        rows = EUCLIDEAN.finite_rows(data.X, "X")
        random = as_random_state(self.random_state)
        widths = layer_widths(rows.d, self.hidden_layer_sizes, data.n_outputs)
        weights = np.ones(rows.n) if data.weights is None else data.weights
        order = weights.nonzero()[0]
        size = min(len(order), 200 if self.batch_size == "auto" else as_integer(self.batch_size, "batch_size", 1))
        n_weights = sum(n_in * n_out for n_in, n_out in pairwise(widths))
        n_units = sum(widths[1:] if isinstance(data.X, Csr) else widths)
        require_memory(48 * n_weights + 16 * size * n_units, "This network", "Use smaller layers or batches.")
        layers, dtype = self._starting_layers(data, rows.greatest, widths, random, resume)
        optimiser = self._resumed_optimiser(widths, layers[0].dtype, resume)
        activations = Activation[self.activation.upper()], Activation[data.output.upper()]

        if self.early_stopping:
            order, held = self._split(data, order, random)
            held_rows = EUCLIDEAN.rows(data.X[held], "X")
        training = NetworkTraining(rows, layers, widths, *activations)
        seed = int(random.randint(2**31)) if self.dropout else 0
        training.prepare(data.targets, weights, size, optimiser["moments"], self.alpha, self.dropout, seed)
        training.n_steps = optimiser["steps"]
        history = EpochHistory(bool(self.early_stopping), self.tol, layers, vars(self) if resume else {})

        adam = self.solver == "adam"
        decay = self.beta_1 if adam else self.momentum
        most_epochs = 1 if once else self.max_iter
        with progress(self.verbose and not once, "training", nested=False) as report:
            for epoch in range(1, most_epochs + 1):
                if self.shuffle:
                    shuffle(order, random)
                rate = self._rate(optimiser["slowing"], history.n_seen)
                loss = training.epoch(order, adam, rate, decay, self.beta_2, self.epsilon, self.nesterovs_momentum)
                _require_no_divergence(loss, training.first_loss, data, layers, epoch)
                score = None
                if self.early_stopping:
                    outputs = predict(held_rows, layers, widths, *activations)
                    score = self._validation_score(outputs, data.targets[held], weights[held])
                history.record(loss, score, len(order))
                if history.n_idle > self.n_iter_no_change:
                    if adam or self.learning_rate != "adaptive" or rate <= _LEAST_ADAPTIVE_RATE:
                        break
                    optimiser["slowing"] /= 5
                    history.n_idle = 0
                report(epoch, self.max_iter)
            else:
                if not once:
                    message = f"Maximum iterations ({self.max_iter}) reached and the optimization hasn't converged yet."
                    warnings.warn(message, ConvergenceWarning, stacklevel=4)
        coefs, intercepts = unpack([layer.astype(dtype, copy=False) for layer in history.best_layers], widths)
        return self._commit(
            X,
            rows.d,
            coefs_=coefs,
            intercepts_=intercepts,
            n_layers_=len(widths),
            n_outputs_=data.n_outputs,
            out_activation_=data.output,
            n_iter_=epoch,
            _widths=widths,
            _activation=self.activation,
            _optimiser=optimiser | {"steps": training.n_steps},
            **history.attributes(),
            **fitted,
        )


def _require_no_divergence(loss: float, first: float, data: TrainingSet, layers: list[Array], epoch: int) -> None:
    sound = math.isfinite(loss) and all(np.isfinite(layer).all() for layer in layers)
    if sound and not loss <= _DIVERGED * first:
        largest_target = max(1.0, float(np.abs(data.targets).max()))
        sound = loss <= _DIVERGED * largest_target**2
    if not sound:
        raise ValueError(
            f"Training diverged: the loss went from {first:.3g} to {loss:.3g} in epoch {epoch}. "
            "Scale the features and targets, or lower learning_rate_init."
        )
