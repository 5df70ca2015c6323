from collections.abc import Callable
from typing import Any

import numpy as np

from bench.job import DATA, Array, Job, blobs, digits_split, table, use, words


def adult() -> tuple[Array, Array]:
    """One-hot and standardised."""
    frame = use("pandas.read_csv")(DATA / "classification" / "adult_train.csv.gz")
    y = frame.pop("income").factorize()[0]
    X = np.ascontiguousarray(use("pandas.get_dummies")(frame).to_numpy(float))
    return (X - X.mean(axis=0)) / X.std(axis=0), y


def signs_of_table(n: int, d: int, dtype: Any = np.float64) -> tuple[Array, Array]:
    X, y = table(n, d, dtype)
    return X, (y > 0).astype(np.int32)


def three_classes(n: int, d: int) -> tuple[Array, Array]:
    X = blobs(3, 1, n, d)
    return X, X[:, 0].argsort().argsort() * 3 // n


def objective(model: Any, X: Any, y: Array, C: float) -> Array:
    coef = model.coef_.astype(np.float64)
    scores = X @ coef.T + model.intercept_
    if len(coef) == 1:
        scores = np.hstack([np.zeros_like(scores), scores])
    losses = np.logaddexp.reduce(scores, axis=1) - scores[np.arange(len(y)), y]
    return np.array([losses.sum() + np.square(coef).sum() / (2 * C)])


def l2_job(name: str, goal: float, make: Callable[[], tuple[Any, Array]], C: float, tols: dict[str, float]) -> Job:
    """`tols` has, for each of scikit-learn's solvers, a tolerance that just comes within 1e-6 of the optimum."""

    def estimator(library: str, **options: Any) -> Callable[..., Any]:
        return lambda X, y: use(f"{library}.linear_model.LogisticRegression")(C=C, **options).fit(X, y)

    runs = {"fastml": estimator("fastml")}
    for solver, tol in tols.items():
        runs[f"sklearn:{solver}"] = estimator("sklearn", solver=solver, tol=tol, max_iter=1000)
    return Job(f"LogisticRegression, {name}", goal, make, runs, lambda model, X, y: objective(model, X, y, C), 1e-6)


JOBS = [
    l2_job("table 1,000,000 x 20", 8, lambda: signs_of_table(1_000_000, 20), 1, {"lbfgs": 1e-4}),
    l2_job("float32 table 70,000 x 37", 2, lambda: signs_of_table(70_000, 37, np.float32), 1, {"lbfgs": 1e-4}),
    l2_job("adult", 4, adult, 1, {"newton-cholesky": 1e-4}),
    l2_job("20,000 digits", 3, lambda: digits_split(20_000)[:2], 0.1, {"newton-cg": 1e-5}),
    l2_job("words 100,000 x 50,000", 3, lambda: words(100_000, 50_000), 10, {"newton-cg": 1e-6}),
    l2_job("150 x 4", 1, lambda: three_classes(150, 4), 1, {"lbfgs": 1e-4, "newton-cholesky": 1e-4}),
]
