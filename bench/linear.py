from collections.abc import Callable
from typing import Any

import numpy as np

from bench.job import Array, Job, blobs, digits, normal, spaced, table, uniform, use

LIKE_SKLEARN = ("fastml", "sklearn", "sklearnex")


def word_counts(n: int, d: int, words: int) -> tuple[Any, Array]:
    """Rows of `words` draws from Zipf's law, and a noisy linear target."""
    columns = (d ** np.random.default_rng(0).random(n * words)).astype(np.int32) - 1
    rows = np.arange(n, dtype=np.int32).repeat(words)
    X = use("scipy.sparse.csr_array")((np.ones(n * words), (rows, columns)), shape=(n, d))
    return X, X @ normal(d, 1)[:, 0] + normal(n, 1, 1)[:, 0]


def scattered(n: int, d: int, density: float) -> tuple[Any, Array]:
    """Uniform values in random places, and a noisy linear target."""
    X = use("scipy.sparse.csr_array")(uniform(n, d) * (uniform(n, d, 1) < density))
    return X, X @ normal(d, 1)[:, 0] + normal(n, 1, 1)[:, 0]


def many_targets(n: int, d: int, count: int) -> tuple[Array, Array]:
    X = normal(n, d)
    return X, X @ normal(d, count, 1) + normal(n, count, 2)


def least_squares_by_aoclda(X: Array, y: Array) -> Array:
    model = use("aoclda.linear_model.linmod")("mse", intercept=True, solver="cholesky")
    model.fit(X, y)
    return model.coef[:-1]


def pca_by_aoclda(X: Array, k: int) -> Array:
    model = use("aoclda.factorization.PCA")(n_components=k)
    model.fit(X)
    return model.transform(X)


def regression_job(
    name: str, goal: float, make: Callable[[], tuple[Any, Array]], model: str, dense: bool = True
) -> Job:
    def estimator(library: str) -> Callable[..., Array]:
        return lambda X, y: use(f"{library}.linear_model.{model}")().fit(X, y).coef_

    runs = {library: estimator(library) for library in LIKE_SKLEARN[: 2 + dense]}
    if model == "LinearRegression":
        runs["aoclda"] = least_squares_by_aoclda
    # On sparse input, scikit-learn stops iterating long before the coefficients settle.
    return Job(f"{model}, {name}", goal, make, runs, spaced, 1e-4 if dense else 0.05)


def ridge_cv_job(n: int, d: int, goal: float) -> Job:
    def estimator(library: str) -> Callable[..., Array]:
        def run(X: Array, y: Array) -> Array:
            model = use(f"{library}.linear_model.RidgeCV")(np.logspace(-3, 3, 13)).fit(X, y)
            return np.append(model.coef_, model.best_score_)

        return run

    runs = {library: estimator(library) for library in LIKE_SKLEARN[:2]}
    return Job(f"RidgeCV, table {n:,} x {d:,}, 13 penalties", goal, lambda: table(n, d), runs, spaced)


def nonnegative_job(n: int, d: int, goal: float) -> Job:
    def estimator(library: str) -> Callable[..., Array]:
        def run(X: Array, y: Array) -> Array:  # wide data has many best fits, which all predict alike
            model = use(f"{library}.linear_model.LinearRegression")(positive=True).fit(X, y)
            return model.predict(X) if d > n else model.coef_

        return run

    runs = {library: estimator(library) for library in LIKE_SKLEARN[:2]}
    return Job(f"LinearRegression, positive, table {n:,} x {d:,}", goal, lambda: table(n, d), runs, spaced)


def pca_job(name: str, k: int, goal: float, make: Callable[[], Any], dense: bool = True) -> Job:
    def estimator(library: str) -> Callable[..., Array]:
        return lambda X: use(f"{library}.decomposition.PCA")(k).fit_transform(X)

    runs = {library: estimator(library) for library in LIKE_SKLEARN[: 2 + dense]}
    if dense:
        runs["aoclda"] = lambda X: pca_by_aoclda(X, k)
    return Job(f"PCA, {name} to {k}", goal, lambda: (make(),), runs, lambda scores, X: abs(spaced(scores)), 5e-3)


def scaler_job(n: int, d: int, goal: float) -> Job:
    def estimator(library: str) -> Callable[..., Array]:
        return lambda X: use(f"{library}.preprocessing.StandardScaler")().fit_transform(X)

    runs = {library: estimator(library) for library in LIKE_SKLEARN[:2]}
    return Job(f"StandardScaler, {n:,} x {d}", goal, lambda: (normal(n, d),), runs, spaced)


JOBS = [
    regression_job("table 1,000,000 x 20", 2, lambda: table(1_000_000, 20), "LinearRegression"),
    regression_job("table 100,000 x 300", 1.2, lambda: table(100_000, 300), "LinearRegression"),
    regression_job("150 x 4", 1, lambda: table(150, 4), "LinearRegression"),
    regression_job("float32 table 300,000 x 60", 1, lambda: table(300_000, 60, np.float32), "Ridge"),
    regression_job("sparse 50,000 x 20,000", 1, lambda: word_counts(50_000, 20_000, 50), "Ridge", False),
    regression_job("sparse 5,000 x 900", 1.5, lambda: scattered(5_000, 900, 0.01), "Ridge", False),
    regression_job("20,000 x 100, 500 targets", 1.5, lambda: many_targets(20_000, 100, 500), "Ridge"),
    ridge_cv_job(200_000, 100, 3),
    ridge_cv_job(1_000, 10_000, 1),
    ridge_cv_job(200, 2_000, 1),
    nonnegative_job(100_000, 100, 2),
    nonnegative_job(200, 2_000, 2),
    pca_job("blobs 1,000,000 x 20", 5, 3, lambda: blobs(10, 1, 1_000_000, 20)),
    pca_job("digits", 50, 1.3, digits),
    pca_job("150 x 4", 2, 1, lambda: blobs(3, 1, 150, 4)),
    pca_job("sparse 50,000 x 20,000", 20, 1, lambda: word_counts(50_000, 20_000, 50)[0], False),
    scaler_job(1_000_000, 20, 2),
    scaler_job(150, 4, 1),
]
