"""Simulate the jobs' gains on 16 and 64 workers, and check the model against the real gain on two threads.

The model leaves out memory bandwidth and the GIL, and counts LAPACK as serial. It needs Cython and a POSIX system.
"""

import argparse
import re
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pyximport
from threadpoolctl import threadpool_limits

from bench.catalogue import JOBS
from bench.job import use
from bench.record import record, rounded
from fastml._kernels.base import pool

LARGE = 0.1  # seconds on one thread


class Rounds(NamedTuple):
    """All the rounds of one task."""

    job: str
    rounds: int
    chunks: int
    serial: float  # seconds on one thread before them
    work: float
    span: float


class Rehearsal(NamedTuple):
    seconds: float
    tasks: list[Rounds]

    @property
    def serial(self) -> float:
        return self.seconds - sum(task.span for task in self.tasks)


def measured(run: Callable[[], Any], n_threads: int, clock: Callable[[], float]) -> float:
    pool.set_default_count(n_threads)
    start = clock()
    run()
    return clock() - start


def rehearsed(run: Callable[[], Any], n_workers: int) -> Rehearsal:
    pool.set_default_count(n_workers)
    pool.set_scheduler(use("bench.rehearsal.start")())
    run()
    pool.set_scheduler(None)
    seconds, tasks = use("bench.rehearsal.stop")()
    return Rehearsal(seconds, [Rounds(*task) for task in tasks])


def bound(rehearsal: Rehearsal, n_workers: int, alone: float) -> str:
    """The largest of the three ways in which the time exceeds `alone / n_workers`."""
    work = sum(task.work for task in rehearsal.tasks)
    losses = {
        "serial work": rehearsal.serial,
        "idle workers": rehearsal.seconds - rehearsal.serial - work / n_workers,
        "repeated work": (work + rehearsal.serial - alone) / n_workers,
    }
    worst = max(losses, key=losses.__getitem__)
    return f"{worst}, {losses[worst] / rehearsal.seconds:.0%}"


def print_tasks(rehearsal: Rehearsal) -> None:
    print(f"    {rehearsal.seconds * 1e3:.1f} ms, of which {rehearsal.serial * 1e3:.1f} are serial")
    for task in rehearsal.tasks:
        if task.serial + task.span > 0.01 * rehearsal.seconds:
            print(
                f"    {task.job}: {task.rounds} rounds of {task.chunks / task.rounds:.0f} chunks; serial before them "
                f"{task.serial * 1e3:.1f} ms, work {task.work * 1e3:.1f}, span {task.span * 1e3:.1f}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench.cores", description=__doc__)
    parser.add_argument("-k", dest="pattern", default="", help="run only the jobs whose names match this pattern")
    parser.add_argument("--tasks", action="store_true", help="show only where the time goes on 16 workers")
    parser.add_argument("--repeat", type=int, default=2, help="take the fastest of this many runs")
    parser.add_argument("--publish", action="store_true", help="record the results, and update the manual from them")
    chosen = parser.parse_args()
    pyximport.install(build_dir=str(Path(__file__).parents[1] / "build" / "rehearsal"))
    threadpool_limits(1, "blas")

    def best(trial: Callable[..., Any], *arguments: Any) -> Any:
        return min(trial(*arguments) for _ in range(chosen.repeat))

    rows, cores = [], pool.default_count()
    print("job | real gain on 2 threads | simulated on 2 | on 16 | on 64 | the largest loss on 16")
    for name in filter(re.compile(chosen.pattern).search, JOBS):
        try:
            run = partial(JOBS[name].runs["fastml"], *JOBS[name].inputs())
        except FileNotFoundError as error:
            print(f"{name}: skipped without {error.filename}")
            continue
        measured(run, cores, time.perf_counter)  # to warm up
        alone = best(measured, run, 1, time.thread_time)
        if chosen.tasks:
            sixteen = best(rehearsed, run, 16)
            print(f"{name}: {alone / sixteen.seconds:.1f}x on 16; {bound(sixteen, 16, alone)}")
            print_tasks(sixteen)
        elif alone >= LARGE:
            row = {"job": name, "real_2": rounded(alone / best(measured, run, 2, time.perf_counter))}
            played = {n: best(rehearsed, run, n) for n in (2, 16, 64)}
            row |= {f"simulated_{n}": rounded(alone / rehearsal.seconds) for n, rehearsal in played.items()}
            rows.append(row | {"bound": bound(played[16], 16, alone)})
            print(*rows[-1].values(), sep=" | ", flush=True)
    pool.set_default_count(cores)
    if chosen.publish and rows:
        record("cores", rows)


if __name__ == "__main__":
    main()
