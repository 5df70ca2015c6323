"""The classifier and the regressor: what their targets are, and what their outputs mean."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._core.data.class_weight import class_weights
from fastml._core.data.sparse import as_any_matrix
from fastml._core.data.targets import as_classes, as_labels, as_targets, encode_labels
from fastml._core.data.validation import Array, first_place, require_choice
from fastml._core.estimator import Classifier, Regressor, as_sample_weight, flat_if_column, public, r2_score
from fastml.neural_network._glossary import documented
from fastml.neural_network._perceptron import MultilayerPerceptron, TrainingSet


@public
@documented
class MLPClassifier(Classifier, MultilayerPerceptron):
    """A fully connected network that is trained on the log loss.

    Standardise the features first. Float32 input trains in float32.

    Parameters
    ----------
    {hidden_layer_sizes, activation, solver, alpha, batch_size, learning_rate, learning_rate_init, power_t, max_iter}
    {shuffle, random_state, tol, verbose, warm_start, momentum, nesterovs_momentum, early_stopping}
    {validation_fraction, beta_1, beta_2, epsilon, n_iter_no_change, max_fun, dropout, class_weight}

    Attributes
    ----------
    {classes_, coefs_, intercepts_, n_layers_, n_outputs_, out_activation_, n_iter_, t_, loss_curve_, loss_}
    {best_loss_, validation_scores_, best_validation_score_, n_features_in_, feature_names_in_}

    Examples
    --------
    >>> import numpy as np
    >>> from fastml.neural_network import MLPClassifier
    >>> X = np.random.default_rng(0).normal(size=(400, 2))
    >>> y = np.where(X[:, 0] * X[:, 1] > 0, "same", "opposite")
    >>> model = MLPClassifier((16,), learning_rate_init=0.05, tol=0.01, random_state=0).fit(X, y)
    >>> model.predict([[1, 1], [1, -1]]).tolist()
    ['same', 'opposite']
    """

    classes_: Array
    class_weight: Any

    def __init__(
        self,
        hidden_layer_sizes: Any = (100,),
        activation: str = "relu",
        *,
        solver: str = "adam",
        alpha: float = 0.0001,
        batch_size: int | str = "auto",
        learning_rate: str = "constant",
        learning_rate_init: float = 0.001,
        power_t: float = 0.5,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: Any = None,
        tol: float = 1e-4,
        verbose: bool = False,
        warm_start: bool = False,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        n_iter_no_change: int = 10,
        max_fun: int = 15000,
        dropout: float = 0.0,
        class_weight: Any = None,
    ) -> None:
        self._keep_parameters(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train until progress stalls, or for `max_iter` epochs.

        Parameters
        ----------
        {X.sparse, y.classes, sample_weight}

        Returns
        -------
        {self}
        """
        return self._learn(
            X, y, sample_weight, None, resume=self.warm_start and self.__sklearn_is_fitted__(), once=False
        )

    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, classes: ArrayLike | None = None
    ) -> Self:
        """Train for one epoch on these samples.

        Parameters
        ----------
        {X.sparse, y.classes, sample_weight}
        classes : array-like of shape (n_classes,), default=None
            All the classes that will come. The first call needs it.

        Returns
        -------
        {self}
        """
        resume = self.__sklearn_is_fitted__()
        if classes is None and not resume:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        if self.class_weight == "balanced":
            raise ValueError("class_weight='balanced' needs all the data; give partial_fit a dict of weights.")
        listed = None if classes is None else encode_labels(as_labels(classes, None, "classes").ravel())[0]
        return self._learn(X, y, sample_weight, listed, resume=resume, once=True)

    def _learn(self, X: Any, y: Any, sample_weight: Any, classes: Array | None, resume: bool, once: bool) -> Self:
        points = self._like_fitted(X, sparse=True) if resume else as_any_matrix(X, "X")
        labels = flat_if_column(as_classes(y, len(points)))
        weights = as_sample_weight(sample_weight, len(points))
        if resume:
            if classes is not None and not np.array_equal(classes, self.classes_):
                raise ValueError(f"`classes={classes}` is not the same as on the last call, {self.classes_}.")
            classes = self.classes_
        if labels.ndim == 2:
            if not np.isin(labels, (0, 1)).all() or self.class_weight is not None:
                raise ValueError(
                    "A matrix y must hold only 0 and 1, a column for each label, and takes no class_weight."
                )
            data = TrainingSet(points, labels.astype(np.float64, order="C"), weights, labels.shape[1], "logistic")
            return self._train(X, data, resume=resume, once=once, classes_=np.arange(labels.shape[1]))
        present = np.ones(len(labels), bool) if weights is None else weights > 0
        found, places = encode_labels(labels[present])
        classes = found if classes is None else classes
        # Python compares integers of any two types exactly, which NumPy's search does not.
        positions = {label: position for position, label in enumerate(classes.tolist())}
        if unknown := set(found.tolist()) - positions.keys():
            raise ValueError(f"y has the classes {sorted(unknown)}, which are not among {classes.tolist()}.")
        if len(classes) < 2:
            raise ValueError("A classifier needs at least 2 classes; y has 1 class.")
        codes = np.zeros(len(labels), np.intp)
        codes[present] = np.array([positions[label] for label in found.tolist()])[places]
        if self.class_weight is not None:
            by_class = class_weights(self.class_weight, classes, codes, weights)[codes]
            weights = as_sample_weight(by_class if weights is None else by_class * weights, len(codes))
        n_outputs, output = (1, "logistic") if len(classes) == 2 else (len(classes), "softmax")
        data = TrainingSet(points, codes.astype(np.float64)[:, None], weights, n_outputs, output)
        return self._train(X, data, resume=resume, once=once, classes_=classes)

    def _validation_score(self, outputs: Array, targets: Array, weights: Array | None) -> float:
        guesses = outputs.argmax(axis=1)[:, None] if outputs.shape != targets.shape else outputs > 0.5
        return float(np.average((guesses == targets).all(axis=1), weights=weights))

    def predict(self, X: ArrayLike) -> Array:
        """The likeliest class of each row; for several labels, 1 where each is likelier than not.

        Parameters
        ----------
        {X.sparse}

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_labels)
        """
        outputs = self._outputs(X)
        if self.out_activation_ == "softmax":
            return self.classes_[outputs.argmax(axis=1)]
        likely = (outputs > 0.5).astype(np.intp)
        return self.classes_[likely[:, 0]] if outputs.shape[1] == 1 else likely

    def predict_proba(self, X: ArrayLike) -> Array:
        """Each class's probability, in the order of `classes_`.

        Parameters
        ----------
        {X.sparse}

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
        """
        outputs = self._outputs(X)
        return np.hstack([1 - outputs, outputs]) if outputs.shape[1] == 1 else outputs

    def predict_log_proba(self, X: ArrayLike) -> Array:
        """The log of `predict_proba`.

        Parameters
        ----------
        {X.sparse}

        Returns
        -------
        log_probabilities : ndarray of shape (n_samples, n_classes)
        """
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))


@public
@documented
class MLPRegressor(Regressor, MultilayerPerceptron):
    """A fully connected network that predicts one or several numbers.

    Standardise the features first, and the targets too if they are large. Float32 input trains in float32.

    Parameters
    ----------
    loss : {"squared_error", "poisson"}, default="squared_error"
        What training lowers. "poisson" is for counts: it needs targets of 0 or more, and predicts a positive mean.
    {hidden_layer_sizes, activation, solver, alpha, batch_size, learning_rate, learning_rate_init, power_t, max_iter}
    {shuffle, random_state, tol, verbose, warm_start, momentum, nesterovs_momentum, early_stopping}
    {validation_fraction, beta_1, beta_2, epsilon, n_iter_no_change, max_fun, dropout}

    Attributes
    ----------
    {coefs_, intercepts_, n_layers_, n_outputs_, out_activation_, n_iter_, t_, loss_curve_, loss_, best_loss_}
    {validation_scores_, best_validation_score_, n_features_in_, feature_names_in_}

    Examples
    --------
    >>> import numpy as np
    >>> from fastml.neural_network import MLPRegressor
    >>> X = np.linspace(-3, 3, 400)[:, None]
    >>> model = MLPRegressor(hidden_layer_sizes=(16,), learning_rate_init=0.02, random_state=0).fit(X, abs(X[:, 0]))
    >>> model.predict([[-2], [1]]).round().tolist()
    [2.0, 1.0]
    """

    loss: str

    def __init__(
        self,
        loss: str = "squared_error",
        hidden_layer_sizes: Any = (100,),
        activation: str = "relu",
        *,
        solver: str = "adam",
        alpha: float = 0.0001,
        batch_size: int | str = "auto",
        learning_rate: str = "constant",
        learning_rate_init: float = 0.001,
        power_t: float = 0.5,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: Any = None,
        tol: float = 1e-4,
        verbose: bool = False,
        warm_start: bool = False,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        n_iter_no_change: int = 10,
        max_fun: int = 15000,
        dropout: float = 0.0,
    ) -> None:
        self._keep_parameters(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train until progress stalls, or for `max_iter` epochs.

        Parameters
        ----------
        {X.sparse, y.targets, sample_weight}

        Returns
        -------
        {self}
        """
        return self._learn(X, y, sample_weight, resume=self.warm_start and self.__sklearn_is_fitted__(), once=False)

    def partial_fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train for one epoch on these rows.

        Parameters
        ----------
        {X.sparse, y.targets, sample_weight}

        Returns
        -------
        {self}
        """
        return self._learn(X, y, sample_weight, resume=self.__sklearn_is_fitted__(), once=True)

    def _learn(self, X: Any, y: Any, sample_weight: Any, resume: bool, once: bool) -> Self:
        require_choice(self.loss, "loss", ("squared_error", "poisson"))
        points = self._like_fitted(X, sparse=True) if resume else as_any_matrix(X, "X")
        targets = as_targets(y, len(points)).astype(np.float64, copy=False).reshape(len(points), -1)
        if self.loss == "poisson" and (targets < 0).any():
            raise ValueError(f"loss='poisson' needs counts, but y is negative at {first_place(targets < 0)}.")
        weights = as_sample_weight(sample_weight, len(points))
        output = "exp" if self.loss == "poisson" else "identity"
        data = TrainingSet(points, targets, weights, targets.shape[1], output)
        return self._train(X, data, resume=resume, once=once)

    def _validation_score(self, outputs: Array, targets: Array, weights: Array | None) -> float:
        return r2_score(targets, outputs, weights)

    def predict(self, X: ArrayLike) -> Array:
        """The outputs for each row: a vector if there is one output.

        Parameters
        ----------
        {X.sparse}

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_targets)
        """
        outputs = self._outputs(X)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs
