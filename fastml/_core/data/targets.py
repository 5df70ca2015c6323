"""What is to be predicted or compared: numbers, or labels of any sortable kind."""

from typing import Any

import numpy as np

from fastml._core.data.frames import is_missing as is_missing
from fastml._core.data.validation import Array, as_array, exact_array, first_place, require_finite


def _require_shape(y: Array, n: int | None, name: str) -> None:
    if y.ndim not in (1, 2) or not y.size:
        raise ValueError(f"{name} must be a vector, or a matrix with a column for each output; got shape {y.shape}.")
    if n not in (None, len(y)):
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: {n} in X and {len(y)} in {name}."
        )


def _require_given(y: Any) -> None:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")


def as_targets(y: Any, n: int | None) -> Array:
    """Finite numbers, one row to a sample."""
    _require_given(y)
    targets = as_array(y, "y")
    _require_shape(targets, n, "y")
    require_finite(targets, "y")
    return targets


def as_labels(y: Any, n: int | None, name: str) -> Array:
    """Labels with none missing, one row to a sample."""
    _require_given(y)
    labels = exact_array(y, name)
    _require_shape(labels, n, name)
    if labels.dtype.kind in "US" and isinstance(y, (list, tuple)):  # NumPy would turn 1 and NaN into text
        _require_present(np.array(y, dtype=object), name)
    if labels.dtype.kind == "O":
        _require_present(labels, name)
        if not isinstance(labels.flat[0], (str, bytes)):
            labels = exact_array(labels.tolist(), name)
    if _has_floats(labels):
        require_finite(as_array(labels, name), name)
    return labels


def _has_floats(labels: Array) -> bool:
    if labels.dtype.kind != "O" or isinstance(labels.flat[0], (str, bytes)):
        return labels.dtype.kind in "fc"
    return any(isinstance(label, (float, np.floating)) for label in labels.flat)


def _require_present(objects: Array, name: str) -> None:
    kinds = set(map(type, objects.flat))
    if all(issubclass(kind, str) for kind in kinds):
        return
    missing = np.fromiter(map(is_missing, objects.flat), bool).reshape(objects.shape)
    if missing.any():
        raise ValueError(f"{name} has a missing label at {first_place(missing)}.")
    if any(issubclass(kind, str) for kind in kinds):
        raise TypeError(f"{name} mixes text with other labels, so they cannot be sorted.")


def as_classes(y: Any, n: int) -> Array:
    """`as_labels` for a classifier, which must not be given a regression's targets."""
    labels = as_labels(y, n, "y")
    if _has_floats(labels) and (fractional := (numbers := as_array(labels, "y")) != numbers.round()).any():
        raise ValueError(
            f"Unknown label type: continuous. y holds {labels[fractional][0]} at {first_place(fractional)}; "
            "a classifier needs discrete classes. Did you mean a regressor?"
        )
    return labels


def encode_labels(labels: Array) -> tuple[Array, Array]:
    """The distinct labels of a vector, sorted, and each one's position among them."""
    if labels.dtype.kind in "iu" and labels.min() >= 0 and labels.max() < 4 * len(labels):  # counting beats sorting
        present = np.bincount(labels.astype(np.intp, copy=False)) > 0
        return present.nonzero()[0].astype(labels.dtype), (np.cumsum(present) - 1).take(labels)
    return np.unique(labels, return_inverse=True)
