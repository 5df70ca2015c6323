"""Trees and forests. They grow on X rounded to float32, as scikit-learn's do, and predict from its own arrays."""

import copy
import inspect
import math
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
import sklearn.tree
from sklearn.ensemble import _forest
from sklearn.utils import check_array
from sklearn.utils.multiclass import check_classification_targets

from fastml import ensemble, tree
from fastml._core.data.sparse import is_sparse
from fastml._core.estimator import as_random_state
from fastml._core.trees.growth import TreeGrowth, TreeTrainingSet
from fastml._core.trees.walker import Walker, as_samples
from fastml._kernels.arrays.extent import extent
from fastml._kernels.tree.numpy_bootstrap import NumpyBootstrap
from fastml.backend._adapter import OMIT, Adapter, State, Unsupported, fitted_attributes, one_of
from fastml.backend._sklearn_trees import HAS_CATEGORIES, InPlace, own_tree, peer_tree, require_float32_splits

CLASSES = {
    "sklearn.tree.DecisionTreeClassifier": "fit predict predict_proba apply",
    "sklearn.tree.DecisionTreeRegressor": "fit predict apply",
    "sklearn.ensemble.RandomForestClassifier": "fit predict_proba apply",
    "sklearn.ensemble.RandomForestRegressor": "fit predict apply",
    "sklearn.ensemble.ExtraTreesClassifier": "fit predict_proba apply",
    "sklearn.ensemble.ExtraTreesRegressor": "fit predict apply",
}

_PEER_TREES = (
    sklearn.tree.DecisionTreeClassifier,
    sklearn.tree.DecisionTreeRegressor,
    sklearn.tree.ExtraTreeClassifier,
    sklearn.tree.ExtraTreeRegressor,
)
_CATEGORY_STATE = ("is_categorical_", "_categorical_encoder", "_preprocessor", "_categorical_counts")
_NUMERIC: State = {"categories_": OMIT} | dict.fromkeys(_CATEGORY_STATE, None if HAS_CATEGORIES else OMIT)
_NO_SEED = "its rows are not known"  # from a number, the original would take the wrong rows as out of the bag
_DRAWS_BY_WEIGHT = "sample_weight" in inspect.signature(_forest._generate_sample_indices).parameters


class _Trees(Adapter):
    only: ClassVar = {
        "criterion": one_of("entropy", "log_loss", "absolute_error", "poisson"),
        "categorical_features": one_of(),
    }
    fit_only = (*only, "splitter", "oob_score")
    takes_zero_weights = True

    def trees_of(self, model: Any) -> list[Any]:
        """The peer's estimators that hold the trees."""
        raise NotImplementedError

    def prepare(self, model: Any, X: Any) -> Any:
        if type(X) is np.ndarray and X.dtype.kind in "biuf":
            with np.errstate(over="ignore"):
                X = X.astype(np.float32, copy=False)
        else:
            X = check_array(X, dtype=np.float32, accept_sparse=("csr", "csc"), ensure_all_finite=False)
        if is_sparse(X) and X.indices.dtype != np.int32:
            raise Unsupported("sparse input with 64-bit indices")
        return X

    def require_allowed_values(self, member: Any, X: Any) -> None:
        """Some releases refuse missing values under some options, in `fit` and in predictions."""
        has_gaps = not is_sparse(X) and not extent(X.ravel("K"))[1] < math.inf
        if has_gaps and not member._support_missing_values(X):
            raise Unsupported("missing values, with options under which the original takes none")

    def check(self, model: Any, X: Any, y: Any) -> None:
        if hasattr(model, "predict_proba"):
            check_classification_targets(y)

    def require_same_meaning(self, model: Any, y: Any, weights: Any) -> None:
        """To the original, rows of weight 0 still count as rows, and their classes as classes."""
        if weights is None or np.all(weights):
            return
        sizes = model.min_samples_leaf, model.min_samples_split
        counts_rows = isinstance(model.class_weight, str) or not all(isinstance(size, Integral) for size in sizes)
        labels: Any = np.reshape(y, (len(y), -1)).T if hasattr(model, "predict_proba") else []
        present = np.asarray(weights) > 0
        if counts_rows or any(len(np.unique(column[present])) < len(np.unique(column)) for column in labels):
            raise Unsupported("samples of weight 0")

    def require_numeric(self, twin: Any) -> None:
        if twin.categories_ is not None:
            raise Unsupported("it splits on categories, and scikit-learn's trees hold no such splits as ours")

    def checked_trees(self, model: Any) -> list[Any]:
        if not (members := self.trees_of(model)):
            raise Unsupported("the model is not fitted")
        if any(type(member) not in _PEER_TREES or "tree_" not in vars(member) for member in members):
            raise Unsupported("members that are not fitted trees")
        if HAS_CATEGORIES and any(vars(member).get("is_categorical_") is not None for member in members):
            raise Unsupported("categorical splits")
        return members

    def _current_twin(self, model: Any) -> Any:
        """Predictions need no copy of the trees, which an edit would leave stale."""
        if getattr(model, "verbose", False):
            raise Unsupported(f"verbose={model.verbose}")
        twin = self.ours.__new__(self.ours)
        vars(twin).update(fitted_attributes(model), _members=self.checked_trees(model))
        return twin

    def run(self, method: str, original: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not kwargs.get("check_input", True):
            raise Unsupported("check_input=False, as in scikit-learn's ensembles")
        return super().run(method, original, args, kwargs)

    def answer(self, method: str, model: Any, twin: Any, X: Any, **arguments: Any) -> Any:
        members = twin._members
        self.require_allowed_values(members[0], X)
        walker, samples = Walker(InPlace(member.tree_) for member in members), as_samples(X)
        if method == "apply":
            leaves = walker.apply(samples)
            return leaves if "estimators_" in vars(model) else leaves[:, 0]
        n_classes = np.atleast_1d(getattr(model, "n_classes_", 1))
        sums = walker.add_values(samples, np.zeros((samples.n, model.n_outputs_ * n_classes.max())))
        sums /= len(members)
        values = sums.reshape(samples.n, model.n_outputs_, -1)
        if method == "predict":
            return twin._predictions(values)
        shares = [values[:, output, :count] for output, count in enumerate(n_classes)]
        return shares[0] if len(shares) == 1 else shares


def _own_state(member: Any) -> State:
    """What a twin needs of one of scikit-learn's trees, apart from its classes."""
    shares = member.tree_.compute_feature_importances()
    gains = np.flatnonzero(shares), shares[shares != 0]
    return {"tree_": own_tree(member.tree_), "_gains": gains, "max_features_": member.max_features_}


def _present(state: State) -> State:
    return {name: value for name, value in state.items() if value is not OMIT}


class DecisionTreeRegressor(_Trees):
    ours: Any = tree.DecisionTreeRegressor
    note = "a seeded tree breaks ties, and draws features, in another way than the original"

    def trees_of(self, model: Any) -> list[Any]:
        return [model]

    def fit(self, model: Any, twin: Any, X: Any, y: Any, **arguments: Any) -> None:
        self.require_allowed_values(model, X)
        self.require_same_meaning(model, y, arguments.get("sample_weight"))
        super().fit(model, twin, X, y, **arguments)

    def model_of(self, twin: Any) -> Any:
        self.require_numeric(twin)
        require_float32_splits([twin])
        return super().model_of(twin)

    def to_sklearn(self, twin: Any, model: Any) -> State:
        return super().to_sklearn(twin, model) | _NUMERIC | {"tree_": peer_tree(twin.tree_)}

    def from_sklearn(self, model: Any, twin: Any) -> State:
        self.checked_trees(model)
        return super().from_sklearn(model, twin) | _own_state(model) | {"categories_": None, "is_categorical_": OMIT}


class DecisionTreeClassifier(DecisionTreeRegressor):
    ours = tree.DecisionTreeClassifier


class RandomForestRegressor(_Trees):
    """Each tree takes the rows that the original would draw from its seed, so `estimators_samples_` stays true."""

    ours: Any = ensemble.RandomForestRegressor
    resumes = True
    note = "a seeded forest is another draw from the same distribution"

    def trees_of(self, model: Any) -> list[Any]:
        return vars(model).get("estimators_", [])

    def check(self, model: Any, X: Any, y: Any) -> None:
        super().check(model, X, y)
        warned_of = np.shape(y)[1:] == (1,) or (model.warm_start and isinstance(model.class_weight, str))
        if warned_of or (not model.bootstrap and (model.oob_score or model.max_samples is not None)):
            raise Unsupported("settings that the original warns about or refuses")

    def fit(self, model: Any, twin: Any, X: Any, y: Any, **arguments: Any) -> None:
        self.require_allowed_values(_template(model), X)
        self.require_same_meaning(model, y, arguments.get("sample_weight"))
        data, fitted = twin._training_set(X, y, arguments.get("sample_weight"))
        if data.weights is not None and not _DRAWS_BY_WEIGHT and (model.bootstrap or model.class_weight):
            raise Unsupported("weights, which this release of scikit-learn applies in another way")
        if model.oob_score and len(data.n_classes) > 1 and max(data.n_classes) > 2:
            raise Unsupported("an out-of-bag score of several outputs with many classes, which the original refuses")
        rules = twin._rules(data, twin._splitter)
        vars(twin).pop("feature_names_in_", None)
        kept = self.call(twin._kept_trees, X, data, fitted, model.n_estimators)
        if model.oob_score and any(member.random_state == _NO_SEED for member in self.trees_of(model)[: len(kept)]):
            raise Unsupported("trees whose rows are not known")
        seeds = as_random_state(model.random_state, briefly=True).randint(2**31 - 1, size=model.n_estimators).tolist()
        n_draws, bootstrap = _sampling(model, data)
        grown = TreeGrowth(data, rules, bootstrap, twin._balances_each_sample()).grow(seeds[len(kept) :])
        twin._commit(X, data.X.shape[1], **fitted)
        template = _fitted_template(model, twin, rules.max_features)
        members = self.trees_of(model)[: len(kept)]
        members += [_member(template, seed, own["tree_"]) for seed, own in zip(seeds[len(kept) :], grown, strict=True)]
        twin._grown = {
            "estimators_": members,
            "_n_samples": len(data.y),
            "_n_samples_bootstrap": n_draws,
            "_sample_weight": data.weights if _DRAWS_BY_WEIGHT else OMIT,
        }
        if bootstrap is not None and model.oob_score:
            drawn = ((InPlace(member.tree_), bootstrap.counts(member.random_state)) for member in members)
            vars(twin).update(self.call(twin._out_of_bag, X, data, drawn, twin))

    def model_of(self, twin: Any) -> Any:
        self.require_numeric(twin)
        require_float32_splits(twin.estimators_)
        return super().model_of(twin)

    def to_sklearn(self, twin: Any, model: Any) -> State:
        """A forest that fastml's own `fit` grew drew other rows, so its model is left without `estimators_samples_`."""
        state = super().to_sklearn(twin, model) | _NUMERIC | {"estimator_": model.estimator}
        if "_grown" in vars(twin):
            return state | twin._grown
        template = _fitted_template(model, twin, twin.estimators_[0].max_features_)
        return state | {"estimators_": [_member(template, _NO_SEED, own.tree_) for own in twin.estimators_]}

    def from_sklearn(self, model: Any, twin: Any) -> State:
        state = super().from_sklearn(model, twin) | {"categories_": None, "is_categorical_": OMIT}
        shared = {name: value for name, value in _present(state).items() if not name.startswith(("estimator", "oob"))}
        trees = []
        for member in self.checked_trees(model):
            trees.append(twin._template())
            vars(trees[-1]).update(shared | _own_state(member), random_state=member.random_state)
        walker = Walker(own.tree_ for own in trees)
        return state | {"estimator_": twin._template(), "estimators_": trees, "_walker": walker}


class RandomForestClassifier(RandomForestRegressor):
    ours = ensemble.RandomForestClassifier


class ExtraTreesRegressor(RandomForestRegressor):
    ours = ensemble.ExtraTreesRegressor


class ExtraTreesClassifier(RandomForestRegressor):
    ours = ensemble.ExtraTreesClassifier


def _sampling(model: Any, data: TreeTrainingSet) -> tuple[int | None, NumpyBootstrap | None]:
    """How many rows each tree draws, and how."""
    if not model.bootstrap:
        return None, None
    n, weights = len(data.y), data.weights
    n_draws = _forest._get_n_samples_bootstrap(n, model.max_samples, *([weights] if _DRAWS_BY_WEIGHT else []))
    if n_draws >= 2**31 or (weights is not None and not np.isfinite(weights.sum())):
        raise Unsupported("a bootstrap too large to draw")
    return n_draws, NumpyBootstrap(n, n_draws, None if weights is None else weights / weights.sum())


def _template(model: Any) -> Any:
    """An unfitted tree with the forest's parameters."""
    template = copy.copy(model.estimator)
    vars(template).update({name: getattr(model, name) for name in model.estimator_params})
    return template


def _fitted_template(model: Any, twin: Any, max_features: int) -> Any:
    """With all that a forest's trees have in common. They know the classes by number."""
    template = _template(model)
    state = {"n_features_in_": twin.n_features_in_, "n_outputs_": twin.n_outputs_, "max_features_": max_features}
    if hasattr(twin, "classes_"):
        numbers = [np.arange(float(count)) for count in np.atleast_1d(twin.n_classes_)]
        state |= twin._class_attributes(numbers)
    vars(template).update(state | _present(_NUMERIC))
    return template


def _member(template: Any, seed: int | str, own: tree.Tree) -> Any:
    member = object.__new__(type(template))
    vars(member).update(vars(template), random_state=seed, tree_=peer_tree(own))
    return member
