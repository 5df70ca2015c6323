"""Fitted models from one library to the other."""

import copy
from collections.abc import Callable
from typing import Any

from fastml.backend._catalogue import adapter_of, targets
from fastml.backend._dispatch import Unsupported, originals
from fastml.backend._versions import untested


def to_sklearn(model: Any) -> Any:
    """A fitted fastml model as scikit-learn's class of the same name, for tools that accept no other.

    Parameters
    ----------
    model
        A fitted fastml estimator, of a class that both libraries have and the backend accelerates.

    Returns
    -------
    estimator
        An independent copy, which predicts alike and needs nothing of fastml once it is pickled.

    Examples
    --------
    >>> from fastml import backend, svm
    >>> model = backend.to_sklearn(svm.SVC().fit([[0], [1], [8], [9]], ["a", "a", "b", "b"]))
    >>> type(model).__module__, model.predict([[7]]).tolist()
    ('sklearn.svm._classes', ['b'])
    """
    adapter = _adapter_for(model, "fastml")
    model._require_fitted()
    return _converted(adapter.model_of, model)


def from_sklearn(model: Any) -> Any:
    """A fitted scikit-learn model as fastml's class of the same name.

    Parameters
    ----------
    model
        A fitted scikit-learn estimator, of a class that both libraries have and the backend accelerates.

    Returns
    -------
    estimator
        An independent copy, which predicts alike. It lacks what only fastml's `fit` records, such as a `summary`.

    Examples
    --------
    >>> from sklearn.svm import SVC
    >>> from fastml import backend
    >>> model = backend.from_sklearn(SVC().fit([[0], [1], [8], [9]], ["a", "a", "b", "b"]))
    >>> type(model).__module__, model.predict([[7]]).tolist()
    ('fastml.svm', ['b'])
    """
    twin = _converted(_adapter_for(model, "sklearn").twin_of, model)
    if hasattr(twin, "n_jobs") and hasattr(model, "n_jobs"):
        twin.n_jobs = model.n_jobs
    return twin


def _adapter_for(model: Any, library: str) -> Any:
    kind = type(model)
    if kind.__module__.partition(".")[0] == library:
        for target in targets():
            if target.methods and target.name == kind.__name__:
                adapter = adapter_of(target)
                if sentence := untested("sklearn"):
                    raise ValueError(f"{sentence} Its models' private state may differ, so none is converted.")
                if kind in (adapter.peer, adapter.ours) and adapter.ours.__name__ == target.name:
                    return adapter
    raise TypeError(
        f"model must be a {library} estimator that both libraries have; got {kind.__module__}.{kind.__name__}."
    )


def _converted(convert: Callable[[Any], Any], model: Any) -> Any:
    try:
        with originals():
            return convert(copy.deepcopy(model))
    except Unsupported as reason:
        raise ValueError(f"This {type(model).__name__} cannot be converted: {reason}.") from None
