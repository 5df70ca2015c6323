"""Gradient boosting with 31 leaves, 255 bins and a learning rate of 0.1, on every row."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from bench import tables
from bench.job import Array, Job, Split, digits_split, normal, table_split, use

Predict = Callable[[Array], Array]  # targets, or the probabilities of classes


def n_classes(y: Array) -> int:
    return 0 if y.dtype.kind == "f" else int(y.max()) + 1


def by_estimator(library: str, X: Array, y: Array, rounds: int, categories: list[int]) -> Predict:
    kind = use(f"{library}.ensemble.HistGradientBoosting{'Classifier' if n_classes(y) else 'Regressor'}")
    model = kind(max_iter=rounds, early_stopping=False, categorical_features=categories or None, random_state=0)
    model.fit(X, y)
    return model.predict_proba if n_classes(y) else model.predict


def by_lightgbm(library: str, X: Array, y: Array, rounds: int, categories: list[int]) -> Predict:
    options: dict[str, Any] = {
        "objective": {0: "regression", 2: "binary"}.get(n_classes(y), "multiclass"),
        "verbose": -1,
    }
    if n_classes(y) > 2:
        options["num_class"] = n_classes(y)
    rows = use("lightgbm.Dataset")(X, y, categorical_feature=categories or "auto")
    return use("lightgbm.train")(options, rows, rounds).predict


def by_xgboost(library: str, X: Array, y: Array, rounds: int, categories: list[int]) -> Predict:
    """hessboost takes the same calls. Neither limits a leaf's rows, except by their weight in a regression."""
    options = {"tree_method": "hist", "grow_policy": "lossguide", "max_depth": 0, "max_leaves": 31, "max_bin": 255}
    options |= {"eta": 0.1, "objective": "binary:logistic"}
    if not n_classes(y):
        options |= {"objective": "reg:squarederror", "min_child_weight": 20, "lambda": 0}
    elif n_classes(y) > 2:
        options |= {"objective": "multi:softprob", "num_class": n_classes(y)}
    model = use(f"{library}.train")(options, use(f"{library}.DMatrix")(X, label=y), rounds)
    return model.inplace_predict if library == "xgboost" else model.predict


FITS = {
    "fastml": by_estimator,
    "lightgbm": by_lightgbm,
    "sklearn": by_estimator,
    "xgboost": by_xgboost,
    "hessboost": by_xgboost,
}


def loss(predicted: Array, truth: Array) -> float:
    """The mean squared error, or the log loss."""
    if not n_classes(truth):
        return float(np.mean((predicted - truth) ** 2))
    chances = np.column_stack([1 - predicted, predicted]) if predicted.ndim == 1 else predicted
    return float(-np.log(chances[np.arange(len(truth)), truth]).mean())


def fit_job(
    name: str,
    goal: float,
    inputs: Callable[[], Split],
    rounds: int = 100,
    categories: Any = (),
    tolerance: float = 0.03,
) -> Job:
    def run(library: str, X: Array, y: Array, queries: Array, truth: Array) -> Array:
        return FITS[library](library, X, y, rounds, list(categories))(queries)

    def answer(predicted: Array, *split: Array) -> float:
        """The held-out loss, capped at fastml's. A peer then differs only by being better."""
        return min(loss(predicted, split[-1]), loss(run("fastml", *split), split[-1]))

    libraries = [library for library, fit in FITS.items() if not categories or fit is not by_xgboost]
    return Job(
        f"boosting, {name}", goal, inputs, {library: partial(run, library) for library in libraries}, answer, tolerance
    )


@cache
def fitted(library: str) -> Predict:
    """Fitted during the warm-up."""
    return FITS[library](library, *table_split(60_000, 20)[:2], 100, [])


def share_of_second(predicted: Array, X: Array) -> float:
    return float(np.mean(predicted.reshape(len(X), -1)[:, -1] > 0.5))


def predict_job(name: str, n: int) -> Job:
    runs = {library: lambda X, library=library: fitted(library)(X) for library in ("fastml", "lightgbm", "sklearn")}
    return Job(f"boosting, predicting {name}", 3, lambda: (normal(n, 20, 2),), runs, share_of_second, 0.02)


JOBS = [
    # How soon the trees come upon x0 x1 is luck. The rows drawn for the bins move the first loss from 0.195 to 0.218,
    # in fastml and scikit-learn alike, and max_bins from 248 to 255 moves the second from 0.18 to 0.25.
    fit_job("table 1,200,000 x 20", 2, lambda: table_split(1_200_000, 20), tolerance=0.07),
    fit_job("regression, table 24,000 x 20", 2.5, lambda: table_split(24_000, 20, False), tolerance=0.3),
    fit_job("flights", 2, tables.flights),
    fit_job("letter, 50 rounds", 1.5, tables.letter, 50),
    fit_job("12,000 digits, 10 rounds", 2, lambda: digits_split(10_000, 2000), 10),
    fit_job("adult, with categories", 2, tables.adult, 100, tables.ADULT_CATEGORIES),
    predict_job("one row", 1),
    predict_job("1,000,000 rows", 1_000_000),
]
