"""Accelerating a scikit-learn class without replacing it.

The *model* is scikit-learn's object, and its *twin* is ours. An adapter is a pair of conversions between their fitted
states, which serve every use:

    fit                    twin.fit, then `to_sklearn`; the model is whole, and pickles and works without fastml
    predict and the like   `from_sklearn`, then the twin's method; so it does not matter who fitted the model, or where
    backend.to_sklearn, backend.from_sklearn

To add a family, add one file to `_families/`:

    from fastml import ensemble
    from fastml.backend._adapter import OMIT, Adapter, Unsupported

    CLASSES = {"sklearn.ensemble.RandomForestRegressor": "fit predict apply"}  # the methods to patch

    class RandomForestRegressor(Adapter):  # named as the peer's class is
        ours = ensemble.RandomForestRegressor
        only: ClassVar = {"criterion": one_of("squared_error")}
        note = "a seeded forest is another draw from the same distribution"

        def to_sklearn(self, twin, model):
            return super().to_sklearn(twin, model) | {"estimators_": ..., "trees_": OMIT}

        def from_sklearn(self, model, twin):
            return super().from_sklearn(model, twin) | {"trees_": ..., "estimators_": OMIT}

`CLASSES` must be a plain literal, as it is read from the text. The peer is patched when the program imports it, and
the file is imported at the first call, so it may import anything. To accelerate functions, write
`FUNCTIONS = {"sklearn.cluster": "dbscan k_means"}` and `def call(original, *args, **kwargs)`; `_functions.py` has the
usual body.

Every attribute and method of `Adapter` above `call` is there to be overridden. Any of them can refuse by raising
`Unsupported(reason)`, and the original then runs, with the model and the random numbers as they were. A `ValueError` or
`TypeError` from one of fastml's own `raise` statements is a refusal too. Any other error that the original does not
share is a fault, which gives a `BackendWarning` and fails the tests. Inside an adapter, the peers are unpatched.

The family's tests in scikit-learn, and those expected to fail, go in one file in `tests/peers/families/`.
"""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any, ClassVar

import numpy as np
from scipy.sparse import csr_array, csr_matrix
from sklearn import get_config
from sklearn.utils.validation import validate_data

from fastml._core.data.frames import is_frame
from fastml._core.data.sparse import is_sparse
from fastml._core.runtime.threads import jobs
from fastml._kernels.base.pool import thread_count
from fastml.backend import _twins
from fastml.backend._callers import caller_in
from fastml.backend._dispatch import Unsupported
from fastml.backend._guards import (
    is_set,
    require_default_sklearn,
    require_plain,
    require_same_precision,
    rewound_on_failure,
)
from fastml.backend._ledger import NOTE, ledger

__all__ = ["OMIT", "Adapter", "State", "Unsupported", "fitted_attributes", "one_of"]

State = dict[str, Any]

OMIT: Any = object()  # in a state, leaves the attribute out


def one_of(*values: Any) -> Callable[[Any], bool]:
    return lambda value: any(_is_same(value, other) for other in values)


def fitted_attributes(estimator: Any) -> State:
    """The public ones."""
    return {name: value for name, value in vars(estimator).items() if name.endswith("_") and not name.startswith("_")}


class Adapter:
    ours: Any  # the twin's class
    only: ClassVar[Mapping[str, Callable[[Any], Any]]] = {}  # by parameter, the values taken besides the default
    hints: tuple[str, ...] = ()  # the model's parameters that change no result, and that the twin is not given
    fit_only: tuple[str, ...] = ()  # parameters of either class that, whatever they are, do not bar a conversion
    takes_sparse = True
    takes_zero_weights = False  # to fastml such a row is absent, and to some originals it is not
    resumes = False  # whether a warm start is taken; the twin then has the state from `from_sklearn` before it fits
    note = ""  # for the report, once fastml has fitted such a model

    def parameters(self, model: Any, fitting: bool) -> dict[str, Any]:
        """The twin's. Refused are functions, `verbose`, what `only` rejects, and a set parameter that the twin lacks.

        `n_jobs` is not passed on, but caps the threads.
        """
        taken = {}
        for name, default in self.defaults.items():
            value = getattr(model, name)
            if name in self.hints or name == "n_jobs":
                continue
            if _is_same(value, default) or self._takes(name, value):
                taken[name] = value
            elif fitting or name not in (*self.fit_only, "verbose"):
                raise Unsupported(f"{name}={'a function' if callable(value) else value!r:.40}")
        return {name: value for name, value in taken.items() if name in self.own_defaults and is_set(value)}

    def peer_parameters(self, twin: Any) -> dict[str, Any]:
        """The model's, for `backend.to_sklearn`: those that the user has set."""
        changed = {
            name: value
            for name, value in twin.get_params(deep=False).items()
            if not _is_same(value, self.own_defaults[name])
        }
        if lacking := changed.keys() - self.defaults.keys() - {*self.fit_only, "verbose", "n_jobs"}:
            raise Unsupported(f"scikit-learn's class has no parameter {min(lacking)}")
        return {name: value for name, value in changed.items() if name in self.defaults}

    def check(self, model: Any, X: Any, y: Any) -> None:
        """Refuse a fit before it starts. The parameters are valid, and X is as the user gave it."""

    def prepare(self, model: Any, X: Any) -> Any:
        """X as the twin is to get it, in `fit` and in predictions. A frame's column names are seen to elsewhere."""
        require_same_precision(X)
        return X

    def fit(self, model: Any, twin: Any, X: Any, y: Any, **arguments: Any) -> None:
        """Fit the twin, and draw any other random numbers that the original would. The model must not change."""
        self.call(twin.fit, X, y, **arguments)

    def to_sklearn(self, twin: Any, model: Any) -> State:
        """The fitted attributes that the model needs, private ones too. It has its parameters; do not change it."""
        return fitted_attributes(twin)

    def from_sklearn(self, model: Any, twin: Any) -> State:
        """All the fitted attributes that the twin needs. It has its parameters. Arrays may be shared with the model."""
        return fitted_attributes(model)

    def sources(self, model: Any) -> Iterable[Any] | None:
        """None, to convert at every prediction. If that is costly, everything that `from_sklearn` reads.

        The twin, even the one from `fit`, is then kept until one of these or a parameter changes. Arrays are copied and
        compared by content, lists and dicts by their items, and other objects by identity.
        """
        return None

    def answer(self, method: str, model: Any, twin: Any, X: Any, **arguments: Any) -> Any:
        """The result of a patched method. For `fit_transform` and `fit_predict`, the fit is already done."""
        return self.call(getattr(twin, method.removeprefix("fit_")), X, **arguments)

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call a twin's method so that its warnings come from the original's module. Unknown arguments are refused."""
        if kwargs and (lacking := _lacking(getattr(function, "__func__", function), tuple(kwargs))):
            raise Unsupported(f"the argument {lacking}")
        return self._caller(function, args, kwargs)

    def __init__(self, peer: Any) -> None:
        self.peer = peer
        self.defaults = _defaults(peer)
        self.own_defaults = _defaults(self.ours)
        self._caller = caller_in(peer.fit)

    def twin_of(self, model: Any) -> Any:
        """A new twin of a fitted model."""
        if not fitted_attributes(model):
            raise Unsupported("the model is not fitted")
        twin = self.ours(**self.parameters(model, False))
        vars(twin).update(_present(self.from_sklearn(model, twin)))
        return twin

    def model_of(self, twin: Any) -> Any:
        """A new model of a fitted twin."""
        model = self.peer(**self.peer_parameters(twin))
        vars(model).update(_for_sklearn(self.to_sklearn(twin, model)))
        return model

    def run(self, method: str, original: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A call of a patched method."""
        model, X, arguments = _bind(original, args, kwargs)
        if type(model) is not self.peer:
            raise Unsupported(f"the subclass {type(model).__name__}")
        require_default_sklearn()
        if getattr(model, "_skl_callbacks", None):
            raise Unsupported("callbacks")
        require_plain(X)
        if is_sparse(X) and not self.takes_sparse:
            raise Unsupported("sparse input")
        with _threads_for(getattr(model, "n_jobs", None)):
            if method.startswith("fit"):
                return self._run_fit(method, model, X, arguments.pop("y", None), arguments)
            require_plain(*arguments.values())
            twin = self._current_twin(model)
            if X is None:
                return self._answer(method, model, twin, None, arguments)
            if method != "inverse_transform" and (is_frame(X) or hasattr(model, "feature_names_in_")):
                validate_data(model, X, reset=False, skip_check_array=True)
            return self._answer(method, model, twin, self.prepare(model, X), arguments)

    def _run_fit(self, method: str, model: Any, X: Any, y: Any, arguments: dict[str, Any]) -> Any:
        _twins.forget(model)
        twin = self.ours(**self.parameters(model, True))
        model._validate_params()
        self.check(model, X, y)
        weights = arguments.get("sample_weight")
        if weights is not None and not self.takes_zero_weights and not np.all(weights):
            raise Unsupported("samples of weight 0")
        if getattr(model, "warm_start", False) and fitted_attributes(model):
            if not self.resumes:
                raise Unsupported("a warm start")
            vars(twin).update(_present(self.from_sklearn(model, twin)))
        names = self._feature_names(X)
        points = self.prepare(model, X)
        with rewound_on_failure(getattr(model, "random_state", 0)):
            self.fit(model, twin, points, y, **arguments)
            vars(twin).update(names)
            state = _for_sklearn(self.to_sklearn(twin, model) | names)
            result = model if method == "fit" else self._answer(method, model, twin, points, {})
        for stale in fitted_attributes(model):
            delattr(model, stale)
        vars(model).update(state)
        if (sources := self._all_sources(model)) is not None:
            _twins.keep(model, twin, sources)
        if self.note:
            ledger.add(NOTE, self.peer.__name__, self.note)
        return result

    def _answer(self, method: str, model: Any, twin: Any, X: Any, arguments: dict[str, Any]) -> Any:
        twin._sklearn_output_config = getattr(model, "_sklearn_output_config", {})
        return with_sparse_interface(self.answer(method, model, twin, X, **arguments))

    def _feature_names(self, X: Any) -> State:
        if not is_frame(X):
            return {}
        blank = self.peer()
        validate_data(blank, X, skip_check_array=True)
        return {name: value for name, value in vars(blank).items() if name == "feature_names_in_"}

    def _all_sources(self, model: Any) -> list[Any] | None:
        sources = self.sources(model)
        return None if sources is None else [*sources, *(getattr(model, name) for name in self.defaults)]

    def _current_twin(self, model: Any) -> Any:
        sources = self._all_sources(model) if fitted_attributes(model) else None
        if sources is None:
            return self.twin_of(model)
        if (twin := _twins.recall(model, sources)) is None:
            twin = self.twin_of(model)
            _twins.keep(model, twin, sources)
        return twin

    def _takes(self, name: str, value: Any) -> bool:
        if name not in self.own_defaults or callable(value) or (name == "verbose" and value):
            return False
        return name not in self.only or bool(self.only[name](value))


def _is_same(value: Any, other: Any) -> bool:
    plain = (str, int, float, np.generic)
    return value is other or (isinstance(value, plain) and isinstance(other, plain) and bool(value == other))


def _present(state: State) -> State:
    return {name: value for name, value in state.items() if value is not OMIT}


def _for_sklearn(state: State) -> State:
    return {name: with_sparse_interface(value) for name, value in _present(state).items()}


def with_sparse_interface(value: Any) -> Any:
    """A CSR result as a matrix or an array, as scikit-learn's `sparse_interface` says. Anything else is unchanged."""
    if not is_sparse(value) or value.format != "csr":
        return value
    kind = csr_array if get_config().get("sparse_interface") == "sparray" else csr_matrix
    return value if isinstance(value, kind) else kind(value)


def _threads_for(n_jobs: Any) -> AbstractContextManager[None]:
    """`n_jobs` may lower the count, but not raise it: this process may be one worker of many."""
    if not isinstance(n_jobs, (int, np.integer)):
        return jobs(n_jobs)
    most = thread_count()
    return jobs(min(int(n_jobs), most) if n_jobs >= 0 else max(1, most + 1 + int(n_jobs)))


_signature = functools.lru_cache(maxsize=1024)(inspect.signature)


def _defaults(function: Any) -> dict[str, Any]:
    return {name: parameter.default for name, parameter in _signature(function).parameters.items()}


@functools.lru_cache(maxsize=1024)
def _lacking(function: Any, names: tuple[str, ...]) -> str:
    parameters = _signature(function).parameters
    if any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values()):
        return ""
    return ", ".join(name for name in names if name not in parameters)


def _bind(method: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
    """The model, X, and by name the other arguments that are not at their defaults."""
    signature = _signature(method)
    given = signature.bind(*args, **kwargs).arguments
    model, X = (given.pop(name, None) for name in list(signature.parameters)[:2])
    arguments: dict[str, Any] = {}
    for name, value in given.items():
        if signature.parameters[name].kind == inspect.Parameter.VAR_KEYWORD:
            arguments |= value
        elif not _is_same(value, signature.parameters[name].default):
            arguments[name] = value
    return model, X, arguments
