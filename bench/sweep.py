"""Look for slow corners: time each public call beside the SciPy or scikit-learn call that it replaces, on drawn inputs.

Threads and instruction set are those of the environment. The worst ratios are listed last.
"""

import argparse
import re
import time
import tracemalloc
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from bench.job import Array, use
from bench.sweep_cases import CASES, Case

PEERS = {"distance": "scipy.spatial.distance", "hierarchy": "scipy.cluster.hierarchy"}
BUDGET = 3e8  # nanoseconds of the peer's time
LARGE = 0.02  # seconds of the peer's time, from which an input counts as large


def sample(case: Case, n: int, d: int, shape: str, form: str, rng: np.random.Generator) -> tuple[Any, Array]:
    X = rng.standard_t(2, (n, d)) if shape == "heavy-tailed" else rng.random((n, d))
    if shape == "clustered":
        X += 2 * rng.normal(size=(10, d))[rng.integers(10, size=n)]
    elif shape == "duplicated":
        X = X[rng.integers(min(n, 10 + n // 20), size=n)]
    y = np.sin(X[:, 0]) + 0.1 * rng.normal(size=n)
    if form == "frame":
        return case.prepare(use("pandas.DataFrame")(X)), y
    return case.prepare((X * 100).astype(int) if form == "integers" else X.astype(form)), y


def draw(case: Case, rng: np.random.Generator) -> tuple[str, Any, Array]:
    while True:
        n, d = int(10 ** rng.uniform(1, 6)), int(2000 ** rng.random())
        if case.cost(n, d) < BUDGET and n * d < 3e7:
            break
    shape = rng.choice(["clustered", "uniform", "heavy-tailed", "duplicated"])
    form = rng.choice(["float64", "float32", "integers", "frame"])
    return f"{n:,} x {d} {shape} {form}", *sample(case, n, d, shape, form, rng)


def ours(path: str) -> Any:
    return use(f"fastml.{path}")


def theirs(path: str) -> Any:
    module, _, name = path.partition(".")
    return use(f"{PEERS.get(module, f'sklearn.{module}')}.{name}")


def seconds(case: Case, find: Any, X: Any, y: Array) -> float:
    times: list[float] = []
    while len(times) < 2 or (len(times) < 20 and sum(times[1:]) < 0.02):
        start = time.perf_counter()
        case.run(find, X, y)
        times.append(time.perf_counter() - start)
    return min(times)


def await_idle_threads() -> None:
    """BLAS and OpenMP workers spin for a while after a call."""
    used = -1.0
    while time.process_time() - used > 0.003:
        used = time.process_time()
        time.sleep(0.01)


def ratios(cases: list[tuple[int, Case]], draws: int, seed: int) -> Iterator[str]:
    rows = []
    for number, case in cases:
        for turn in range(draws):
            label, X, y = draw(case, np.random.default_rng([seed, number, turn]))
            fast = seconds(case, ours, X, y)
            try:
                slow = seconds(case, theirs, X, y)
            except (AttributeError, RecursionError, ValueError) as error:
                yield f"{case.name}, {label}: the peer fails with {type(error).__name__}"
                continue
            rows.append((slow / fast, slow, f"{case.name}, {label}: {fast * 1e3:.3g} ms against {slow * 1e3:.3g}"))
            await_idle_threads()
    found = np.array([ratio for ratio, _, _ in rows])
    large = np.array([slow >= LARGE for _, slow, _ in rows])
    yield f"{len(found)} inputs: median {np.median(found):.1f}x, {sum(found < 1)} below 1x"
    yield f"{sum(large)} large inputs: {sum(found[large] < 2)} below 2x"
    for ratio, slow, line in sorted(rows, reverse=True):
        if ratio < (2 if slow >= LARGE else 1.2):
            yield f"{ratio:6.2f}x  {line}"


def growth(cases: list[tuple[int, Case]]) -> Iterator[str]:
    """fastml alone, on as many rows as the sweep allows and on ten times as many."""
    for _, case in cases:
        n, measured = int(max(n for n in np.geomspace(10, 2e5, 50) if case.cost(n, 10) < BUDGET / 3)), []
        for rows in (n, 10 * n):
            X, y = sample(case, rows, 10, "clustered", "float64", np.random.default_rng(0))
            took = seconds(case, ours, X, y)
            tracemalloc.start()
            case.run(ours, X, y)
            measured.append((took, tracemalloc.get_traced_memory()[1]))
            tracemalloc.stop()
        slower, larger = np.divide(*measured[::-1])
        verdict = "  TOO STEEP" if max(slower, larger) > 2.5 * 10**case.power else ""
        yield f"{case.name}, {n:,} rows to {10 * n:,}: time {slower:.1f}x, memory {larger:.1f}x{verdict}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench.sweep", description=__doc__)
    parser.add_argument("--draws", type=int, default=5, help="inputs for each call")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--growth", action="store_true", help="show how time and memory grow with ten times the rows")
    parser.add_argument("-k", dest="pattern", default="", help="only the calls whose names match this pattern")
    chosen = parser.parse_args()
    warnings.simplefilter("ignore")
    cases = [(number, case) for number, case in enumerate(CASES) if re.search(chosen.pattern, case.name)]
    for line in growth(cases) if chosen.growth else ratios(cases, chosen.draws, chosen.seed):
        print(line, flush=True)


if __name__ == "__main__":
    main()
