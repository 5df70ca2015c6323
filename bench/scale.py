"""Whole jobs at full size and on real data. Each runs once, in a process of its own, and reports its peak memory."""

import argparse
import csv
import re
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bench.job import DATA, Array, blobs, digits_split, table, use


def timed(call: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call(*arguments, **options)
    return time.perf_counter() - start, result


def cities() -> Array:
    return np.radians(pd.read_csv(DATA / "cities" / "world_cities.csv.gz")[["latitude", "longitude"]].to_numpy())


def linked(method: str, make: Callable[[], Array], metric: str = "euclidean") -> str:
    return f"{timed(use('fastml.hierarchy.linkage'), make(), method, metric)[0]:.2f} s"


def recogniser() -> str:
    X, y, queries, truth = digits_split()
    train, test = (pd.DataFrame((255 * pixels).round().astype(np.int64)) for pixels in (X, queries))
    model = use("fastml.neighbors.KNeighborsClassifier")(3)
    seconds, guesses = timed(lambda: model.fit(train, y).predict(test))
    return f"{seconds:.2f} s, {np.mean(guesses == truth):.2%} right"


def refined() -> str:
    """Ten seeds on each set, beside scikit-learn's ten starts."""
    ours, theirs, ratios, hits = use("fastml.cluster.KMeans"), use("sklearn.cluster.KMeans"), [], []
    with (DATA / "clustering" / "index.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if re.fullmatch(r"sipu_([sa]\d|birch\d|unbalance)", row["name"])]
    for row in rows:
        X, k = np.load(DATA / "clustering" / f"{row['name']}.npz")["X"].astype(float), int(row["k"])
        slow = timed(theirs(k, n_init=10, random_state=0).fit, X)[0]
        time.sleep(0.2)  # until its threads have stopped spinning
        fits = [timed(ours(k, refine=True, random_state=seed).fit, X) for seed in range(10)]
        ratios.append(slow / np.mean([seconds for seconds, _ in fits]))
        hits.append(sum(model.inertia_ <= 1.001 * float(row["sse_lloyd_from_label_means"]) for _, model in fits))
    return f"at least {min(hits)} seeds of 10 within 0.1%; {min(ratios):.1f}x to {max(ratios):.0f}x scikit-learn"


def linear_svc() -> str:
    X, y = table(1_000_000, 20)
    return f"{timed(use('fastml.svm.SVC')(kernel='linear').fit, X, y > 0)[0]:.2f} s"


def ranking() -> str:
    """Precision at 10 on a random fifth held out, as the mean of five seeds."""
    ratings = pd.read_csv(DATA / "ratings" / "ratings.csv.gz")
    pairs = np.array([pd.factorize(ratings[name])[0] for name in ("userId", "movieId")])
    held = np.random.default_rng(0).random(len(ratings)) < 0.2
    train, test = (
        use("scipy.sparse.csr_matrix")((np.ones(part.sum(), np.float32), tuple(pairs[:, part])), pairs.max(axis=1) + 1)
        for part in (~held, held)
    )
    users, liked, ours, theirs = np.arange(train.shape[0]), test.toarray(), [], []
    for seed in range(5):
        model = use("fastml.recommend.ImplicitALS")(32, regularization=10, max_iter=15, random_state=seed)
        ours.append(np.take_along_axis(liked, np.array(model.fit(train).recommend(users).items), 1).mean())
        with use("threadpoolctl.threadpool_limits")(1, "blas"):
            peer = use("implicit.cpu.als.AlternatingLeastSquares")(32, 10, iterations=15, random_state=seed)
            peer.fit(train, show_progress=False)
        theirs.append(np.take_along_axis(liked, peer.recommend(users, train)[0], 1).mean())
    return f"precision at 10 of {np.mean(ours):.4f}, against implicit's {np.mean(theirs):.4f}"


def unchanged() -> str:
    script = str(Path(__file__).parents[1] / "examples" / "unchanged.py")
    (slow, theirs), (fast, ours) = (
        timed(subprocess.check_output, [sys.executable, *prefix, script]) for prefix in ([], ["-m", "fastml"])
    )
    return f"{fast:.1f} s against {slow:.1f} s, {slow / fast:.1f}x; {'the same' if ours == theirs else 'OTHER'} output"


JOBS: dict[str, Callable[[], str]] = {
    "ward, blobs 1,000,000 x 2": partial(linked, "ward", partial(blobs, 30, 1, 1_000_000, 2)),
    "average, blobs 100,000 x 16": partial(linked, "average", partial(blobs, 30, 1, 100_000, 16)),
    "complete, blobs 100,000 x 16": partial(linked, "complete", partial(blobs, 30, 1, 100_000, 16)),
    "median_pairwise, blobs 5,000 x 16": partial(linked, "median_pairwise", partial(blobs, 30, 1, 5000, 16)),
    "single, 69,472 places by haversine": partial(linked, "single", cities, "haversine"),
    "average, 69,472 places by haversine": partial(linked, "average", cities, "haversine"),
    "3 nearest, 10,000 digits among 60,000, from int64 frames": recogniser,
    "k-means with refine, ten benchmark sets": refined,
    "linear SVC, table 1,000,000 x 20": linear_svc,
    "ImplicitALS on MovieLens": ranking,
    "examples/unchanged.py under the backend": unchanged,
}


def with_memory(job: Callable[[], str]) -> str:
    said = job()
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return f"{said} | {peak / (1e9 if sys.platform == 'darwin' else 1e9 / 1024):.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench.scale", description=__doc__)
    parser.add_argument("-k", dest="pattern", default="", help="run only the jobs whose names match this pattern")
    pattern = parser.parse_args().pattern
    print("| job | result | peak memory, GB |\n| --- | --- | --: |")
    for name in filter(re.compile(pattern).search, JOBS):
        with ProcessPoolExecutor(1) as process:
            try:
                print(f"| {name} | {process.submit(with_memory, JOBS[name]).result()} |", flush=True)
            except (FileNotFoundError, ModuleNotFoundError) as error:
                print(f"| {name} | skipped: {error} | |")


if __name__ == "__main__":
    main()
