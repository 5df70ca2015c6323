"""Gradient boosting on histograms. scikit-learn's models put their categorical features first."""

import copy
from typing import Any, ClassVar

import numpy as np
from sklearn._loss.link import IdentityLink, LogLink
from sklearn._loss.loss import HalfBinomialLoss, HalfMultinomialLoss
from sklearn.ensemble._hist_gradient_boosting.binning import _BinMapper
from sklearn.metrics import check_scoring
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import LabelEncoder
from sklearn.utils.multiclass import check_classification_targets

from fastml import ensemble
from fastml._core.data.frames import column_names
from fastml._core.data.targets import is_missing
from fastml._core.data.validation import Array
from fastml._core.estimator import as_random_state
from fastml._core.trees.features import Categories, count_categories
from fastml.backend._adapter import OMIT, Adapter, State, Unsupported, fitted_attributes, one_of
from fastml.backend._sklearn_boosters import own_trees, peer_predictors

CLASSES = {
    "sklearn.ensemble.HistGradientBoostingRegressor": "fit predict",
    "sklearn.ensemble.HistGradientBoostingClassifier": "fit predict predict_proba decision_function",
}

_MANY_ROWS = 10_000  # above which the original stops early by default
_OURS_ALONE = ("trees_", "baseline_", "categories_", "feature_importances_", "loss_curve_", "validation_loss_curve_")
_ENCODING = ("is_categorical_", "_is_categorical_remapped", "_preprocessor")


def _is_name(value: Any) -> bool:
    return isinstance(value, str)


def _column_order(is_categorical: Array | None, d: int) -> Array:
    """The column of X that is each of the original's features."""
    return np.arange(d) if is_categorical is None else np.argsort(~is_categorical, kind="stable")


def _categories_of(model: Any) -> Categories | None:
    if model.is_categorical_ is None:
        return None
    categories: Categories = [None] * len(model.is_categorical_)
    listed = model._preprocessor.named_transformers_["encoder"].categories_
    for column, names in zip(np.flatnonzero(model.is_categorical_), listed, strict=True):
        known = [name for name in names.tolist() if not (isinstance(name, float) and is_missing(name))]
        if any(map(is_missing, known)) or names.dtype.kind in "mM":
            raise Unsupported("categories that are times, or that fastml would take for missing")
        categories[column] = np.fromiter(known, object, len(known))
    return categories


def _encoder_for(twin: Any, model: Any) -> Any:
    """A copy of the model that has learnt the twin's categories, from a table in which each of them appears."""
    encoder = copy.copy(model)
    encoder.categorical_features = twin.is_categorical_
    categories = twin.categories_ or [None] * twin.n_features_in_
    n = max(count_categories(categories, len(categories)).max(), 1)
    if n > model.max_bins:
        raise Unsupported("a feature has more categories than max_bins")
    lists = [[0.0] if names is None else names.tolist() or [np.nan] for names in categories]
    columns = [[names[i % len(names)] for i in range(n)] for names in lists]
    table: Any = np.array(columns, object if any(_is_name(names[0]) for names in lists) else np.float64).T
    if twin.categories_ is not None and hasattr(twin, "feature_names_in_"):
        from pandas import DataFrame

        table = DataFrame(dict(zip(twin.feature_names_in_, columns, strict=True)))
    encoder._preprocess_X(table, reset=True)
    return encoder


def _take_categories(twin: Any, categories: Categories) -> None:
    """The twin was fitted on the codes of these categories, and may not have seen them all."""
    seen = [np.zeros(0, np.intp) if codes is None else codes.astype(np.intp) for codes in twin.categories_]
    firsts, all_seen = np.cumsum([0, *map(len, seen)]), np.concatenate(seen)
    for tree in twin.trees_:
        columns = tree.feature.repeat(np.diff(tree.category_start))
        tree.category_codes = all_seen[firsts[columns] + tree.category_codes]
    twin.categories_ = categories


def _bin_mapper(twin: Any, model: Any, order: Array) -> Any:
    counts = count_categories(twin.categories_, len(order))
    edges = np.split(twin._edges, np.flatnonzero(np.isinf(twin._edges)) + 1)
    known = [np.arange(float(counts[column])) if counts[column] >= 0 else None for column in order]
    mapper = _BinMapper(n_bins=model.max_bins + 1, is_categorical=counts[order] >= 0, known_categories=known)
    mapper.is_categorical_ = mapper.is_categorical.astype(np.uint8)
    mapper.missing_values_bin_idx_ = model.max_bins
    mapper.bin_thresholds_ = [
        edges[column][:-1] if codes is None else codes for column, codes in zip(order, known, strict=True)
    ]
    sizes = [len(edges[column]) if counts[column] < 0 else counts[column] for column in order]
    mapper.n_bins_non_missing_ = np.array(sizes, np.uint32)
    return mapper


class HistGradientBoostingRegressor(Adapter):
    ours: Any = ensemble.HistGradientBoostingRegressor
    # The original goes on from its own bins, and its tol is in the units of y.
    only: ClassVar = {"loss": _is_name, "warm_start": one_of(False), "tol": one_of(0)}
    fit_only = (*only, "scoring")
    takes_sparse = False
    note = "a value that many rows share takes one bin, and max_features draws other features"

    def prepare(self, model: Any, X: Any) -> Any:
        """The original rounds large integers to floats."""
        return X.astype(np.float64) if type(X) is np.ndarray and X.dtype in (np.int64, np.uint64) else X

    def check(self, model: Any, X: Any, y: Any) -> None:
        if np.shape(y)[1:] == (1,):
            raise Unsupported("a column of targets, which the original warns about")

    def fit(self, model: Any, twin: Any, X: Any, y: Any, **arguments: Any) -> None:
        """The original's code finds the categories, and chooses the rows to hold out."""
        if "sample_weight_val" in arguments and "X_val" not in arguments:
            raise Unsupported("sample_weight_val without X_val, which the original ignores")
        encoder = copy.copy(model)
        try:
            numbers = encoder._preprocess_X(X, reset=True)[0]
            if "X_val" in arguments:
                arguments["X_val"] = encoder._preprocess_X(arguments["X_val"], reset=False)
        except (TypeError, ValueError) as error:
            raise Unsupported("input that the original refuses") from error
        categories = _categories_of(encoder)
        if categories is not None:
            places = _column_order(encoder.is_categorical_, len(categories)).argsort()
            numbers = numbers[:, places]
            arguments |= {name: arguments[name][:, places] for name in arguments.keys() & {"X_val"}}
        if isinstance(model.monotonic_cst, dict):
            names = list(getattr(encoder, "feature_names_in_", []))
            if not names or not model.monotonic_cst.keys() <= set(names):
                raise Unsupported("monotonic_cst names unknown features")
            twin.monotonic_cst = [model.monotonic_cst.get(name, 0) for name in names]
        random = as_random_state(model.random_state)
        seed, feature_seed = (random.randint(2**32 - 1, dtype=np.uint64) for _ in range(2))
        twin.set_params(categorical_features=encoder.is_categorical_, random_state=int(seed))
        if isinstance(model.early_stopping, str):
            if "X_val" in arguments and len(numbers) <= _MANY_ROWS:
                raise Unsupported("X_val with early_stopping='auto', which releases read differently")
            twin.early_stopping = len(numbers) > _MANY_ROWS
        is_weighted = "sample_weight" in arguments
        is_validated = model.validation_fraction is not None or "X_val" in arguments
        if twin.early_stopping and is_validated and not arguments.keys() & {"X_val", "y_val"}:
            numbers, y, arguments = self.split(model, twin, numbers, y, arguments.get("sample_weight"), int(seed))
        self.call(twin.fit, numbers, y, **arguments)
        if categories is not None:
            _take_categories(twin, categories)
        twin._peer_state = {name: getattr(encoder, name) for name in _ENCODING} | {
            "_random_seed": seed,
            "_feature_subsample_rng": np.random.default_rng(feature_seed),
            "_use_validation_data": is_validated,
            "_fitted_with_sw": True if is_weighted else OMIT,
        }

    def split(self, model: Any, twin: Any, X: Array, y: Any, weights: Any, seed: int) -> tuple[Array, Array, State]:
        """The rows to train on, and the arguments of `fit` that go with them."""
        y = np.asarray(y)
        if y.shape != (len(X),) or (weights is not None and np.shape(weights) != y.shape):
            raise Unsupported("targets or weights that are not one for each row")
        strata, weights = self.strata(model, twin, y, weights)
        try:
            rows = train_test_split(
                np.arange(len(X)), test_size=model.validation_fraction, stratify=strata, random_state=seed
            )
        except ValueError as error:
            raise Unsupported("rows that the original cannot divide") from error
        training, held_out = map(np.sort, rows)
        arguments = {"X_val": X[held_out], "y_val": y[held_out]}
        if weights is not None:
            weights = np.asarray(weights)
            arguments |= {"sample_weight": weights[training], "sample_weight_val": weights[held_out]}
        return X[training], y[training], arguments

    def strata(self, model: Any, twin: Any, y: Array, weights: Any) -> tuple[Array | None, Any]:
        """What the rows are divided in proportion to, and their final weights."""
        return None, weights

    def to_sklearn(self, twin: Any, model: Any) -> State:
        order = _column_order(twin.is_categorical_, twin.n_features_in_)
        mapper = _bin_mapper(twin, model, order)
        if (state := vars(twin).pop("_peer_state", None)) is None:
            encoder = _encoder_for(twin, model)
            state = {name: getattr(encoder, name) for name in _ENCODING} | {
                "_random_seed": twin._seed,
                "_feature_subsample_rng": np.random.default_rng(twin._seed),
                "_use_validation_data": len(twin.validation_score_) > 0,
            }
        shaped = copy.copy(model)
        shaped.n_trees_per_iteration_ = twin.n_trees_per_iteration_
        shaped.classes_ = getattr(twin, "classes_", None)
        has_scorer = twin.do_early_stopping_ and model.scoring != "loss"
        return (
            super().to_sklearn(twin, model)
            | dict.fromkeys((*_OURS_ALONE, "n_iter_"), OMIT)
            | state
            | {
                "_n_features": twin.n_features_in_,
                "_loss": shaped._get_loss(sample_weight=None),
                "_baseline_prediction": twin.baseline_[None].copy(),
                "_bin_mapper": mapper,
                "_predictors": peer_predictors(twin.trees_, len(twin.baseline_), order, mapper, model.learning_rate),
                "_scorer": check_scoring(model, model.scoring) if has_scorer else None,
            }
        )

    def from_sklearn(self, model: Any, twin: Any) -> State:
        if hasattr(model, "_in_fit") or not getattr(model, "_predictors", None):
            raise Unsupported("a model whose fit has not ended")
        categories = _categories_of(model)
        order = _column_order(model.is_categorical_, model._n_features)
        trees, gains = own_trees(model._predictors, order, count_categories(categories, len(order)))
        edges = [np.append(model._bin_mapper.bin_thresholds_[feature], np.inf) for feature in order.argsort()]
        return (
            super().from_sklearn(model, twin)
            | self.link_of(model)
            | {
                "trees_": trees,
                "baseline_": model._baseline_prediction.ravel().astype(np.float64),
                "categories_": categories,
                "n_iter_": len(model._predictors),
                "feature_importances_": gains / (gains.sum() or 1),
                "loss_curve_": np.zeros(0),
                "validation_loss_curve_": np.zeros(0),
                "_gains": gains,
                "_edges": np.concatenate(edges),
                "_seed": int(model._random_seed),
            }
        )

    def link_of(self, model: Any) -> State:
        """The twin's state that turns scores into predictions."""
        if type(model._loss.link) not in (IdentityLink, LogLink):
            raise Unsupported(f"the loss {type(model._loss).__name__}")
        return {"_log_link": type(model._loss.link) is LogLink}

    def sources(self, model: Any) -> list[Any] | None:
        if hasattr(model, "_in_fit") or not hasattr(model, "_predictors"):
            return None
        predictors = [predictor for stage in model._predictors for predictor in stage]
        nodes = b"".join([p.nodes.tobytes() + p.raw_left_cat_bitsets.tobytes() for p in predictors])
        held = model._baseline_prediction, model._loss, model._preprocessor
        return [fitted_attributes(model), np.frombuffer(nodes, np.uint8), *held]

    def run(self, method: str, original: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        model, X = (*args, kwargs.get("X"), None)[:2]
        if method != "fit" and getattr(model, "_preprocessor", None) is not None:
            names = list(getattr(model, "feature_names_in_", []))
            if names != (column_names(X) or []):
                raise Unsupported("other columns than in fit, which the original picks from by name")
        return super().run(method, original, args, kwargs)


class HistGradientBoostingClassifier(HistGradientBoostingRegressor):
    ours = ensemble.HistGradientBoostingClassifier
    only: ClassVar = {
        "loss": _is_name,
        "warm_start": one_of(False),
        "class_weight": lambda weights: not isinstance(weights, dict) or all(weights.values()),
    }
    fit_only = (*only, "scoring")

    def check(self, model: Any, X: Any, y: Any) -> None:
        super().check(model, X, y)
        check_classification_targets(y)

    def strata(self, model: Any, twin: Any, y: Array, weights: Any) -> tuple[Array | None, Any]:
        """The original weighs the classes before it divides the rows."""
        codes, weights, _ = twin._targets(y, len(y), None if weights is None else np.asarray(weights, np.float64))
        twin.class_weight = None
        return codes, weights

    def to_sklearn(self, twin: Any, model: Any) -> State:
        if len(twin.classes_) < 2 or (len(twin.classes_) > 2 and model.monotonic_cst is not None):
            raise Unsupported("one class, or constraints on more than two")
        encoder = LabelEncoder()
        encoder.classes_ = twin.classes_
        return super().to_sklearn(twin, model) | {"_label_encoder": encoder}

    def link_of(self, model: Any) -> State:
        if type(model._loss) not in (HalfBinomialLoss, HalfMultinomialLoss) or len(model.classes_) < 2:
            raise Unsupported("one class, or a loss of the user's")
        return {}
