"""Support vector classification."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._core.data.class_weight import class_weights
from fastml._core.data.targets import as_classes, encode_labels
from fastml._core.data.validation import Array, as_flag, require_choice
from fastml._core.estimator import Classifier, as_sample_weight, one_output, public
from fastml._kernels.svm.decision import count_votes
from fastml.svm._glossary import documented
from fastml.svm._machine import SupportVectorMachine
from fastml.svm._problems import DualProblems


@public
@documented
class SVC(Classifier, SupportVectorMachine):
    """A support vector classifier, with one machine for each pair of classes.

    The kernels weigh the features by their units, so standardise a table of mixed units first.

    Parameters
    ----------
    {C, kernel, degree, gamma, coef0, shrinking}
    probability : bool, default=False
        True raises an error. For probabilities, use scikit-learn's ``CalibratedClassifierCV(SVC(), ensemble=False)``.
    {tol, cache_size, class_weight.by_rows, verbose, max_iter}
    decision_function_shape : {"ovr", "ovo"}, default="ovr"
        With more than two classes, whether `decision_function` has a column for each class or for each pair.
    break_ties : bool, default=False
        Whether a tied vote goes by the decision values, and not to the first class. It needs "ovr".
    {random_state}

    Attributes
    ----------
    {classes_}
    class_weight_ : ndarray of shape (n_classes,)
        Each class's factor on `C`.
    {support_}
        They come class by class.
    {support_vectors_}
    n_support_ : ndarray of shape (n_classes,)
        The number of support vectors in each class.
    dual_coef_ : ndarray or sparse matrix of shape (n_classes - 1, n_vectors)
        Each support vector's coefficients in the machines that set its class against each of the others.
    coef_ : ndarray or sparse matrix of shape (n_pairs, n_features)
        For the linear kernel only, each machine's weights. The pairs of classes go (0, 1), (0, 2), ..., (1, 2), ...
    intercept_ : ndarray of shape (n_pairs,)
        Each machine's constant.
    n_iter_ : ndarray of shape (n_pairs,)
        Each machine's number of steps, not counting those of Newton's method.
    {fit_status_, shape_fit_, n_features_in_, feature_names_in_}

    Examples
    --------
    >>> from fastml.svm import SVC
    >>> model = SVC(C=10).fit([[0, 0], [1, 1], [0, 1], [1, 0]], ["same", "same", "differ", "differ"])
    >>> model.predict([[0.9, 0.8], [0.1, 0.9]]).tolist()
    ['same', 'differ']
    """

    classes_: Array

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool | str = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: Any = None,
        verbose: bool = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
    ) -> None:
        self._keep_parameters(locals())

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train the machines. A class with no weight is left out.

        Parameters
        ----------
        {X.kernel, y.labels, sample_weight}

        Returns
        -------
        {self}
        """
        if self.probability and self.probability != "deprecated":
            raise ValueError(
                "probability=True is not supported. Use scikit-learn's CalibratedClassifierCV(SVC(), ensemble=False)."
            )
        self._check_output_options()
        points = self._as_points(X)
        labels = one_output(as_classes(y, len(points)))
        weights = as_sample_weight(sample_weight, len(points))
        classes, codes = encode_labels(labels)
        factors = class_weights(self.class_weight, classes, codes, None if weights is None else weights > 0)
        bounds = self._bounds(factors[codes] if weights is None else factors[codes] * weights)
        kept = bounds.nonzero()[0]
        sizes = np.bincount(codes[kept], minlength=len(classes))
        present = sizes.nonzero()[0]
        if len(present) < 2:
            raise ValueError(
                f"The number of classes has to be greater than one; got {len(present)} class with positive weight."
            )
        order = kept[codes[kept].argsort(kind="stable")]
        sign = -1 if len(present) == 2 else 1  # with two classes, scikit-learn makes positive values mean the second
        fitted = self._train(points, DualProblems(order, sizes[present], bounds[order]), sign)
        return self._commit(X, points.shape[1], classes_=classes[present], class_weight_=factors[present], **fitted)

    def decision_function(self, X: ArrayLike) -> Array:
        """How far each sample lies from the boundaries.

        Parameters
        ----------
        {X.kernel}

        Returns
        -------
        values : ndarray of shape (n_samples,), (n_samples, n_classes) or (n_samples, n_pairs)
            Two classes have one value, which is positive for the second. With more, "ovr" gives each class its votes
            plus a fraction that grows with its margins, and "ovo" gives each pair a value that is positive for its
            first class.
        """
        self._require_fitted()
        self._check_output_options()
        k = len(self.classes_)
        batches = self._decisions(X, k)
        if k == 2:
            return np.concatenate(list(batches))[:, 0]
        return np.concatenate([_scores(v, k) if self.decision_function_shape == "ovr" else v for v in batches])

    def predict(self, X: ArrayLike) -> Array:
        """The class that wins the most pairs.

        Parameters
        ----------
        {X.kernel}

        Returns
        -------
        y : ndarray of shape (n_samples,)
        """
        self._require_fitted()
        self._check_output_options()
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'.")
        winners = [self._winners(values) for values in self._decisions(X, len(self.classes_))]
        return np.take(self.classes_, np.concatenate(winners))

    def _winners(self, values: Array) -> Array:
        k = len(self.classes_)
        if k == 2:
            return (values[:, 0] >= 0).view(np.uint8)
        scores = _scores(values, k) if self.break_ties else count_votes(values, k)[0]
        return scores.argmax(axis=1)

    def _check_output_options(self) -> None:
        require_choice(self.decision_function_shape, "decision_function_shape", ("ovr", "ovo"))
        as_flag(self.break_ties, "break_ties")


def _scores(values: Array, k: int) -> Array:
    """Each class's wins, plus its summed decision values squeezed into (-1/3, 1/3), which only settles ties."""
    wins, margins = count_votes(values, k)
    return wins + margins / (3 * (np.abs(margins) + 1))
