"""Look for slow corners: time each public call beside the fastest peer that has it, on drawn inputs.

Each library has a process of its own. Threads and instruction set are those of the environment. The worst ratios are
listed last.
"""

import argparse
import json
import re
import subprocess
import sys
import time
import tracemalloc
import warnings
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

import numpy as np

from bench.job import Array, use
from bench.peers import environment
from bench.record import Row, record, rounded
from bench.sweep_cases import CASES, Case
from bench.sweep_peers import LIBRARIES, Find, in_fastml

BUDGET = 3e8  # nanoseconds of the peer's time
LARGE = 0.02  # seconds of the peer's time, from which an input counts as large
TRIVIAL = 50e-6  # and below which it does not count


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


def seconds(case: Case, find: Find, X: Any, y: Array) -> float:
    times: list[float] = []
    while len(times) < 2 or (len(times) < 20 and sum(times[1:]) < 0.02):
        start = time.perf_counter()
        case.run(find, X, y)
        times.append(time.perf_counter() - start)
    return min(times)


def offers(find: Find, case: Case) -> bool:
    """Whether the library has the call. Trying a tiny input saves drawing the large ones."""
    try:
        case.run(find, *sample(case, 60, 3, "uniform", "float32", np.random.default_rng(0)))
    except Exception as error:
        return not isinstance(error, LookupError)
    return True


def print_times(library: str, cases: list[tuple[int, Case]], draws: int, seed: int) -> None:
    """A line of JSON for each input that the library takes, so that a crash loses no earlier one."""
    find = LIBRARIES[library]
    for number, case in cases:
        for turn in range(draws if offers(find, case) else 0):
            label, X, y = draw(case, np.random.default_rng([seed, number, turn]))
            try:
                print(
                    "\n" + json.dumps({"job": f"{case.name}, {label}", "seconds": seconds(case, find, X, y)}),
                    flush=True,
                )
            except Exception:
                if library == "fastml":
                    raise


def times_of(library: str) -> dict[str, float]:
    command = [sys.executable, "-m", "bench.sweep", *sys.argv[1:], "--library", library]
    print(f"{library}: timing", file=sys.stderr)
    finished = subprocess.run(command, env=environment(library), capture_output=True, text=True)
    if finished.returncode and library == "fastml":
        sys.exit(finished.stderr)
    if finished.returncode:
        print(f"{library}: its process ended with status {finished.returncode}", file=sys.stderr)
    entries = map(json.loads, re.findall(r'^{"job".*', finished.stdout, re.MULTILINE))
    return {entry["job"]: entry["seconds"] for entry in entries}


def best_times(n_passes: int) -> dict[str, dict[str, float]]:
    """By library and job. The libraries take turns, so that a slow spell of the machine does not fall on one alone."""
    best: dict[str, dict[str, float]] = {library: {} for library in LIBRARIES if find_spec(library)}
    for _ in range(n_passes):
        for library, times in best.items():
            for job, taken in times_of(library).items():
                times[job] = min(taken, times.get(job, taken))
    return best


def compared(peers: dict[str, dict[str, float]]) -> list[Row]:
    rows = []
    for job, ours in peers.pop("fastml").items():
        theirs, peer = min(((times[job], peer) for peer, times in peers.items() if job in times), default=(0, ""))
        if theirs > TRIVIAL:
            times = {"fastml_ms": rounded(ours * 1e3), "peer": peer, "peer_ms": rounded(theirs * 1e3)}
            rows.append({"job": job, **times, "ratio": rounded(theirs / ours)})
    return rows


def summary(rows: list[Row]) -> Iterator[str]:
    ratios = np.array([row["ratio"] for row in rows])
    large = np.array([row["peer_ms"] >= 1e3 * LARGE for row in rows])
    yield f"{len(rows)} inputs: median {np.median(ratios):.1f}x, {sum(ratios < 1)} below 1x"
    yield f"{sum(large)} large inputs: {sum(ratios[large] < 2)} below 2x"
    for place in np.argsort(-ratios):
        if ratios[place] < (2 if large[place] else 1.2):
            yield "{ratio:6.2f}x  {job}: {fastml_ms:g} ms against {peer}'s {peer_ms:g}".format(**rows[place])


def growth(cases: list[tuple[int, Case]]) -> Iterator[str]:
    """fastml alone, on as many rows as the sweep allows and on ten times as many."""
    for _, case in cases:
        n, measured = int(max(n for n in np.geomspace(10, 2e5, 50) if case.cost(n, 10) < BUDGET / 3)), []
        for rows in (n, 10 * n):
            X, y = sample(case, rows, 10, "clustered", "float64", np.random.default_rng(0))
            took = seconds(case, in_fastml, X, y)
            tracemalloc.start()
            case.run(in_fastml, X, y)
            measured.append((took, tracemalloc.get_traced_memory()[1]))
            tracemalloc.stop()
        slower, larger = np.divide(*measured[::-1])
        verdict = "  TOO STEEP" if max(slower, larger) > 2.5 * 10**case.power else ""
        yield f"{case.name}, {n:,} rows to {10 * n:,}: time {slower:.1f}x, memory {larger:.1f}x{verdict}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench.sweep", description=__doc__)
    parser.add_argument("--draws", type=int, default=5, help="inputs for each call")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--repeat", type=int, default=3, help="take each library's fastest of this many passes")
    parser.add_argument("--growth", action="store_true", help="show how time and memory grow with ten times the rows")
    parser.add_argument("-k", dest="pattern", default="", help="only the calls whose names match this pattern")
    parser.add_argument("--library", choices=LIBRARIES, help="print the times of this library alone")
    parser.add_argument("--publish", action="store_true", help="record the results, and update the manual from them")
    chosen = parser.parse_args()
    warnings.simplefilter("ignore")
    cases = [(number, case) for number, case in enumerate(CASES) if re.search(chosen.pattern, case.name)]
    if chosen.library:
        print_times(chosen.library, cases, chosen.draws, chosen.seed)
    elif chosen.growth:
        for line in growth(cases):
            print(line, flush=True)
    else:
        rows = compared(best_times(chosen.repeat))
        print(*summary(rows), sep="\n")
        if chosen.publish:
            record("sweep", rows)


if __name__ == "__main__":
    main()
