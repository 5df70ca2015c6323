"""What every estimator shares. Where scikit-learn is installed, its base classes add tags and interoperability."""

from __future__ import annotations

import inspect
import threading
import warnings
from numbers import Integral
from typing import Any, ClassVar, Literal, Self, TypeVar, overload

import numpy as np

from fastml._core.data.frames import column_names
from fastml._core.data.sparse import Matrix, as_any_matrix
from fastml._core.data.targets import as_targets
from fastml._core.data.validation import Array, as_matrix, as_weights, exact_array, require_finite
from fastml._core.docstrings import documented
from fastml._core.storage import Upgrades, stamped, upgraded

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, ClusterMixin, RegressorMixin, TransformerMixin
    from sklearn.exceptions import ConvergenceWarning, DataConversionWarning, NotFittedError
except ModuleNotFoundError:
    BaseEstimator, ClassifierMixin, ClusterMixin, RegressorMixin, TransformerMixin = (
        type(name, (), {}) for name in ("Base", "Classifies", "Clusters", "Regresses", "Transforms")
    )
    ConvergenceWarning = type("ConvergenceWarning", (UserWarning,), {"__module__": __name__})
    DataConversionWarning = type("DataConversionWarning", (UserWarning,), {"__module__": __name__})
    NotFittedError = type("NotFittedError", (ValueError, AttributeError), {"__module__": __name__})

__all__ = [
    "Classifier",
    "Clusterer",
    "ConvergenceWarning",
    "DataConversionWarning",
    "Estimator",
    "NotFittedError",
    "Regressor",
    "Transformer",
    "as_random_state",
    "as_sample_weight",
    "explained_share",
    "flat_if_column",
    "one_output",
    "public",
    "r2_score",
    "require_same_names",
]

T = TypeVar("T")


class _Spare(threading.local):
    def __init__(self) -> None:
        self.random = np.random.RandomState(0)


_spare = _Spare()


def public(thing: T) -> T:
    """Name the topic as the home of a class defined in one of its private modules, so that pickles do."""
    thing.__module__ = thing.__module__.partition("._")[0]
    return thing


def _column_names(X: Any) -> Array | None:
    names = column_names(X)
    if names is not None and all(isinstance(name, str) for name in names):
        return np.array(names, dtype=object)
    return None


def _has_parameters(value: Any) -> bool:
    return hasattr(value, "get_params") and not isinstance(value, type)


class Estimator(BaseEstimator):  # type: ignore[misc]
    """Parameters are the arguments of `__init__`, kept as given. Fitted state is set in one step, by `_commit`."""

    _derived: ClassVar[tuple[str, ...]] = ()  # fitted state that is not stored, but rebuilt by `_restore`
    _upgrades: ClassVar[Upgrades] = {}  # from the states of earlier releases
    n_features_in_: int
    feature_names_in_: Array

    def _keep_parameters(self, arguments: dict[str, Any]) -> None:
        """For a long `__init__` to call with its `locals()`."""
        for name, value in arguments.items():
            if name not in ("self", "__class__"):
                setattr(self, name, value)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters by name.

        Parameters
        ----------
        deep : bool, default=True
            Whether to add the parameters of any parameter that has its own, such as a kernel object, under names like
            ``kernel__length_scale``.

        Returns
        -------
        params : dict
        """
        params = {name: getattr(self, name) for name in sorted(inspect.signature(type(self)).parameters)}
        for name, value in list(params.items()) if deep else ():
            if _has_parameters(value):
                params |= {f"{name}__{inner}": setting for inner, setting in value.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Change parameters. They take effect at the next `fit`.

        Parameters
        ----------
        **params
            The new values, by the names that `get_params` gives.

        Returns
        -------
        self : object
            This estimator.
        """
        own = self.get_params(deep=False)
        nested: dict[str, dict[str, Any]] = {}
        for name in sorted(params.keys() - own.keys()):
            outer, _, inner = name.partition("__")
            if outer not in own or not _has_parameters(params.get(outer, own[outer])):
                raise ValueError(
                    f"Invalid parameter {name!r} for {type(self).__name__}; it has {', '.join(own) or 'none'}."
                )
            nested.setdefault(outer, {})[inner] = params[name]
        for outer, settings in nested.items():
            params.get(outer, own[outer]).set_params(**settings)
        for name in params.keys() & own.keys():
            setattr(self, name, params[name])
        return self

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        defaults = inspect.signature(type(self)).parameters
        changed = {name: repr(value) for name, value in self.get_params(deep=False).items()}
        listed = ", ".join(f"{name}={text}" for name, text in changed.items() if text != repr(defaults[name].default))
        return f"{type(self).__name__}({listed})"

    def __getstate__(self) -> dict[str, Any]:
        return stamped({name: value for name, value in vars(self).items() if name not in self._derived})

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = vars(self) | upgraded(type(self), state)
        if self.__sklearn_is_fitted__():
            self._restore()

    def __sklearn_is_fitted__(self) -> bool:
        return "n_features_in_" in vars(self)

    def _restore(self) -> None:
        pass

    def _commit(self, X: Any, n_features: int, **fitted: Any) -> Self:
        """Replace the fitted state, given the input as the user passed it."""
        state = {name: value for name, value in vars(self).items() if not name.endswith("_")}
        if (names := _column_names(X)) is not None:
            state["feature_names_in_"] = names
        self.__dict__ = state | fitted | {"n_features_in_": n_features}
        return self

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call `fit` first.")

    def _require_names(self, X: Any) -> None:
        """Require a fit, and that any names of the columns of X are those seen in it."""
        self._require_fitted()
        if "feature_names_in_" in vars(self) and (names := _column_names(X)) is not None:
            require_same_names(list(self.feature_names_in_), list(names))

    @overload
    def _like_fitted(self, X: Any) -> Array: ...
    @overload
    def _like_fitted(self, X: Any, *, sparse: Literal[True], half: bool = False) -> Matrix: ...
    def _like_fitted(self, X: Any, *, sparse: bool = False, half: bool = False) -> Matrix:
        """X as a matrix with the features seen in `fit`."""
        self._require_names(X)
        array = as_any_matrix(X, "X", half=half) if sparse else as_matrix(X, "X")
        if array.shape[1] != self.n_features_in_:
            if isinstance(array, np.ndarray):
                require_finite(array, "X")  # scikit-learn's callers expect this complaint first
            raise ValueError(
                f"X has {array.shape[1]} features, but {type(self).__name__} is expecting {self.n_features_in_} "
                "features as input."
            )
        return array


def require_same_names(fitted: list[str], given: list[str]) -> None:
    if fitted == given:
        return
    message = "The feature names should match those that were passed during fit.\n"
    for heading, names in (
        ("unseen at fit time", set(given) - set(fitted)),
        ("seen at fit time, yet now missing", set(fitted) - set(given)),
    ):
        if names:
            message += f"Feature names {heading}:\n" + "".join(f"- {name}\n" for name in sorted(names)[:5])
    if set(fitted) == set(given):
        message += "Feature names must be in the same order as they were in fit.\n"
    raise ValueError(message)


@documented
class Clusterer(ClusterMixin, Estimator):  # type: ignore[misc]
    labels_: Array

    def fit_predict(self, X: Any, y: Any = None, **arguments: Any) -> Array:
        """Fit, and return each sample's cluster.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples, in any form that `fit` takes.
        {y.ignored}
        **arguments
            Passed to `fit`.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
        """
        return self.fit(X, y, **arguments).labels_


class Transformer(TransformerMixin, Estimator):  # type: ignore[misc]
    def fit_transform(self, X: Any, y: Any = None, **arguments: Any) -> Array:
        """Fit, and transform the same samples.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples, in any form that `fit` takes.
        y : array-like, default=None
            Passed to `fit`.
        **arguments
            Passed to `fit`.

        Returns
        -------
        X_new : ndarray of shape (n_samples, n_features_out)
        """
        return self.fit(X, y, **arguments).transform(X)

    def _numbered_names(self, count: int, input_features: Any) -> Array:
        """Names for outputs that each draw on all the inputs."""
        if input_features is not None:
            if "feature_names_in_" in vars(self) and list(input_features) != list(self.feature_names_in_):
                raise ValueError("input_features is not equal to feature_names_in_.")
            if len(input_features) != self.n_features_in_:
                raise ValueError(
                    f"input_features should have length equal to number of features ({self.n_features_in_})."
                )
        return np.array([f"{type(self).__name__.lower()}{i}" for i in range(count)], dtype=object)


def _columns_to_score(y: Array, predicted: Array) -> tuple[Array, Array]:
    if y.ndim == 0 or len(y) != len(predicted) or y.size != predicted.size:
        raise ValueError(f"y has shape {y.shape}, but the predictions have shape {predicted.shape}.")
    return y.reshape(len(y), -1), predicted.reshape(len(y), -1)


@documented
class Classifier(ClassifierMixin, Estimator):  # type: ignore[misc]
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy: the share of the samples whose every label is predicted.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples, in any form that `predict` takes.
        {y.multilabel, sample_weight}

        Returns
        -------
        score : float
        """
        truth, predicted = _columns_to_score(exact_array(y, "y"), self.predict(X))
        if {truth.dtype.kind in "US", predicted.dtype.kind in "US"} == {True, False} and object not in (
            truth.dtype,
            predicted.dtype,
        ):
            raise ValueError(f"y holds {truth.dtype} labels, but the classes are {predicted.dtype}.")
        return float(np.average((truth == predicted).all(axis=1), weights=as_sample_weight(sample_weight, len(truth))))


@documented
class Regressor(RegressorMixin, Estimator):  # type: ignore[misc]
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R²: the share of the variance of y that the predictions explain, averaged over the targets.

        A constant target scores 1 if it is predicted exactly, and otherwise 0.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples, in any form that `predict` takes.
        {y.targets, sample_weight}

        Returns
        -------
        score : float
            At most 1, and negative if the mean of y would predict better.
        """
        truth, predicted = _columns_to_score(as_targets(y, None), self.predict(X))
        weights = as_sample_weight(sample_weight, len(truth))
        if len(truth) < 2:
            warnings.warn("R^2 is undefined for fewer than two samples.", stacklevel=2)
            return float("nan")
        return r2_score(truth, predicted, weights)


def r2_score(truth: Array, predicted: Array, weights: Array | None) -> float:
    deviations = np.subtract(truth, truth[0], dtype=np.float64)
    deviations -= np.average(deviations, axis=0, weights=weights)
    unit = np.abs(deviations).max(axis=0)
    unit[unit == 0] = 1
    error = np.average((np.subtract(truth, predicted, dtype=np.float64) / unit) ** 2, axis=0, weights=weights)
    spread = np.average((deviations / unit) ** 2, axis=0, weights=weights)
    return explained_share(error, spread)


def explained_share(error: Array, spread: Array) -> float:
    """1 - error / spread, averaged over the outputs. One with no spread counts 1 if it has no error, and else 0."""
    return float(np.mean(1 - np.divide(error, spread, out=(error > 0).astype(float), where=spread > 0)))


def flat_if_column(y: Array) -> Array:
    """A single column as the vector that was probably meant."""
    if y.shape[1:] != (1,):
        return y
    message = "A column-vector y was passed when a 1d array was expected. Use y.ravel()."
    warnings.warn(message, DataConversionWarning, stacklevel=3)
    return y.ravel()


def one_output(y: Array) -> Array:
    if y.ndim > 1 and y.shape[1] != 1:
        raise ValueError(f"y should be a 1d array, got an array of shape {y.shape} instead.")
    return flat_if_column(y)


def as_sample_weight(sample_weight: Any, n: int) -> Array | None:
    """One non-negative float64 weight a sample, not all zero; or None for equal weights of 1."""
    if sample_weight is None:
        return None
    weights = as_weights(np.full(n, sample_weight) if np.isscalar(sample_weight) else sample_weight, "sample_weight", n)
    if not weights.any():
        raise ValueError("Sample weights must contain at least one non-zero number.")
    return weights


def as_random_state(seed: Any, *, briefly: bool = False) -> np.random.RandomState:
    """The generator that scikit-learn would draw from.

    Making one takes longer than a small fit. A caller that neither keeps it nor passes it on can ask `briefly`.
    """
    if seed is None:
        return np.random.mtrand._rand
    if isinstance(seed, np.random.RandomState):
        return seed
    if isinstance(seed, np.random.Generator):
        return np.random.RandomState(seed.bit_generator)
    if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**32:
        raise ValueError(f"random_state must be None, an integer in [0, 2**32) or a NumPy generator; got {seed!r}.")
    if not briefly:
        return np.random.RandomState(int(seed))
    _spare.random.seed(int(seed))
    return _spare.random
