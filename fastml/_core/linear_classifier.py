"""What the linear classifiers share: reading the labelled rows, and prediction from coefficients and intercepts."""

from __future__ import annotations

from typing import Any, NamedTuple, Self

import numpy as np

from fastml._core.data.class_weight import class_weights
from fastml._core.data.scaling import difference
from fastml._core.data.sparse import Csr, Matrix, as_any_matrix, is_sparse
from fastml._core.data.targets import as_classes, as_labels, encode_labels
from fastml._core.data.validation import Array, as_array, fitted_array, require_finite
from fastml._core.docstrings import documented
from fastml._core.estimator import Classifier, as_sample_weight, one_output
from fastml._core.linalg.samples import affine, float_type


class Labelled(NamedTuple):
    """Rows with their classes. Dense X has not been looked at: the first pass finds a value that is not finite."""

    X: Matrix
    classes: Array
    codes: Array  # each row's position among the classes, as integers of any width
    weights: Array | None

    @classmethod
    def read(cls, X: Any, y: Any, sample_weight: Any) -> Labelled:
        """Every row, and every class that y names."""
        points = as_any_matrix(X, "X")
        n = points.shape[0]
        labels = one_output(as_labels(y, n, "y"))
        classes, codes = _encode(labels)
        if labels.dtype.kind != "f" or (classes != classes.round()).any():  # whole floats need no second look
            as_classes(labels, n)
        return cls(points, classes, codes, as_sample_weight(sample_weight, n))

    def present(self) -> Labelled:
        """Without the rows of weight 0, and the classes that have no others. Two classes must be left."""
        rows = self
        if self.weights is not None and not self.weights.all():
            if not isinstance(self.X, Csr):
                require_finite(self.X, "X")
            kept = self.weights.nonzero()[0]
            found, codes = encode_labels(self.codes[kept])
            rows = Labelled(self.X[kept], self.classes[found], codes, self.weights[kept])
        if len(rows.classes) < 2:
            raise ValueError(
                "A classifier needs samples of at least 2 classes, but the data contains only one class: "
                f"{rows.classes.tolist()[0]!r}."
            )
        return rows

    def weighted(self, class_weight: Any) -> Labelled:
        """With each row's weight multiplied by its class's."""
        if class_weight is None:
            return self
        by_class = class_weights(class_weight, self.classes, self.codes, self.weights)
        if not by_class.any():
            raise ValueError("class_weight gives every class a weight of 0.")
        by_row = by_class.take(self.codes)
        return self._replace(weights=by_row if self.weights is None else by_row * self.weights)

    def totals(self) -> Array:
        """The weight of each class."""
        if self.weights is None and len(self.classes) == 2:
            second = np.count_nonzero(self.codes)
            return np.array([len(self.codes) - second, second], np.float64)
        return np.bincount(self.codes, self.weights, len(self.classes)).astype(np.float64)


def _encode(labels: Array) -> tuple[Array, Array]:
    """`encode_labels`, but two classes are told apart by two comparisons, which is far quicker than sorting."""
    like_first = labels == labels[:1]
    other = like_first.argmin()
    like_other = labels == labels[other : other + 1]
    if not other or not (like_first | like_other).all():
        return encode_labels(labels)
    if labels[0] < labels[other]:
        return labels[[0, other]], like_other.view(np.uint8)
    return labels[[other, 0]], like_first.view(np.uint8)


def linear_state(coef: Array, level: Array, base: Array | None, dtype: type) -> dict[str, Any]:
    """What `decision_function` reads, for the scores (x - base) coef' + level.

    A `base` lies among integers that float64 would round. It is kept as an anchor, with the model that it is of.
    """
    coef = coef.astype(dtype, order="C")
    if base is None:
        return {"coef_": coef, "intercept_": level.astype(dtype)}
    intercept = (level - coef @ base).astype(dtype)
    anchor = {"point": base, "value": level, "coef": coef.copy(), "intercept": intercept.copy()}
    return {"coef_": coef, "intercept_": intercept, "_anchor_": anchor}


@documented
class LinearClassifier(Classifier):
    """A model whose scores are X coef' + intercept. Setting those two and `classes_` is as good as fitting."""

    classes_: Array
    coef_: Any  # a row for each class, or one for two classes; a SciPy matrix after `sparsify`
    intercept_: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "coef_" in vars(self) and "intercept_" in vars(self)

    def decision_function(self, X: Any) -> Array:
        """Each row's score for each class. With two classes there is one score, which is positive for the second.

        Parameters
        ----------
        {X.sparse}

        Returns
        -------
        scores : ndarray of shape (n_samples,) or (n_samples, n_classes)
        """
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> Array:
        """The class with the highest score, and the first of those that tie.

        Parameters
        ----------
        {X.sparse}

        Returns
        -------
        y : ndarray of shape (n_samples,)
        """
        scores = self._scores(X)
        chosen = (scores[:, 0] > 0).view(np.uint8) if scores.shape[1] == 1 else scores.argmax(axis=1)
        return np.asarray(self.classes_).take(chosen)

    def densify(self) -> Self:
        """Hold `coef_` as a NumPy array, as it is after `fit`.

        Returns
        -------
        {self}
        """
        self._require_fitted()
        self.coef_ = self._dense_coef()
        return self

    def sparsify(self) -> Self:
        """Hold `coef_` as a SciPy sparse matrix, which makes a stored model smaller if most coefficients are 0.

        Returns
        -------
        {self}
        """
        from scipy.sparse import csr_matrix

        self._require_fitted()
        self.coef_ = csr_matrix(self.coef_)
        return self

    def _dense_coef(self) -> Array:
        return as_array(self.coef_.toarray() if is_sparse(self.coef_) else self.coef_, "coef_")

    def _scores(self, X: Any) -> Array:
        """A column for each row of `coef_`."""
        self._require_fitted()
        points = self._like_fitted(X, sparse=True) if "n_features_in_" in vars(self) else as_any_matrix(X, "X")
        coef, d = self._dense_coef(), points.shape[1]
        rows = fitted_array(np.atleast_2d(coef), "coef_", -1, d)
        intercept = np.full(len(rows), self.intercept_, np.float64)
        dtype = float_type(points) if coef.dtype == "f" else np.float64
        anchor = None if isinstance(points, Csr) else vars(self).get("_anchor_")
        if anchor and np.array_equal(anchor["coef"], rows) and np.array_equal(anchor["intercept"], intercept):
            points = difference(np.asarray(points), fitted_array(anchor["point"], "the anchor", d))
            intercept = anchor["value"]
        return affine(points, np.zeros(d), rows.T, intercept, dtype)
