from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from bench.job import Array, Job, Split, digits_split, normal, table_split, use
from bench.tables import flights
from bench.tree import score

CLASSIFIER, REGRESSOR, EXTRA = "RandomForestClassifier", "RandomForestRegressor", "ExtraTreesClassifier"
LIBRARIES = ("fastml", "sklearn", "sklearnex")  # sklearnex bins its features, and so does aoclda as it is set here


def forest(library: str, kind: str, n_trees: int) -> Any:
    if library == "aoclda":  # its depth is at most 29
        return use("aoclda.decision_forest.decision_forest")(n_trees=n_trees, seed=0, histogram=True)
    return use(f"{library}.ensemble.{kind}")(n_trees, random_state=0, n_jobs=-1)


def fit_and_predict(library: str, kind: str, n_trees: int, X: Array, y: Array, queries: Array, truth: Array) -> Array:
    model = forest(library, kind, n_trees)
    model.fit(X, y)
    return model.predict(queries)


def fit_job(
    name: str, kind: str, n_trees: int, goal: float, inputs: Callable[[], Split], tolerance: float = 0.01
) -> Job:
    libraries = (*LIBRARIES, "aoclda") if kind == CLASSIFIER else LIBRARIES
    runs: dict[str, Any] = {library: partial(fit_and_predict, library, kind, n_trees) for library in libraries}
    title = "extra trees" if kind == EXTRA else "random forest"
    return Job(f"{title}, {name}, {n_trees} trees", goal, inputs, runs, score, tolerance)


@cache
def fitted(library: str) -> Any:
    """Grown during the warm-up."""
    model = forest(library, CLASSIFIER, 100)
    model.fit(*table_split(120_000, 20)[:2])
    return model


def probabilities(library: str, X: Array) -> Array:
    return fitted(library).predict_proba(X)


def predict_job(name: str, n: int, goal: float, tolerance: float) -> Job:
    """The forests are different draws, so they agree on the mean probabilities only."""
    runs: dict[str, Any] = {library: partial(probabilities, library) for library in (*LIBRARIES, "aoclda")}
    title = f"random forest of 100 trees, probabilities of {name}"
    return Job(title, goal, lambda: (normal(n, 20, 2),), runs, lambda shares, X: np.mean(shares, axis=0), tolerance)


JOBS = [
    fit_job("table 120,000 x 20", CLASSIFIER, 50, 2, lambda: table_split(120_000, 20)),
    # Over seeds, the exact forests' R² is 0.814 to 0.824. Binning smooths the noise, and reaches 0.833.
    fit_job("regression 60,000 x 20", REGRESSOR, 30, 3, lambda: table_split(60_000, 20, False), 0.03),
    fit_job("flights", CLASSIFIER, 40, 2, flights, 0.02),
    fit_job("60,000 digits", CLASSIFIER, 40, 3, digits_split),
    fit_job("table 1,200 x 20", CLASSIFIER, 100, 3, lambda: table_split(1200, 20), 0.08),
    fit_job("table 120,000 x 20", EXTRA, 50, 3, lambda: table_split(120_000, 20), 0.02),
    predict_job("200,000 rows", 200_000, 3, 0.02),
    predict_job("one row", 1, 10, 0.25),
]
