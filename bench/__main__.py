"""Time fastml and each installed peer in a process of its own, check that they agree, and print the ratios.

It fails only if fastml may be wrong. A peer that is outvoted is named, and its time still counts.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bench.catalogue import TOPICS
from bench.job import Job, use
from bench.peers import environment, version_of
from bench.record import Row, cpu_name, read, record, rounded
from bench.verdict import judge

NARROW_GOAL = 2  # without AVX-512


class Timing(NamedTuple):
    seconds: float
    answer: Any


def time_library(library: str, runs: list[tuple[str, str]]) -> dict[tuple[str, str], Timing]:
    """The best time of each run, after a warm-up."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        options = ["-q", "--tb=line", "-Wignore", "--benchmark-quiet", f"--benchmark-json={report}"]
        finished = subprocess.run(
            [sys.executable, "-m", "pytest", str(Path(__file__).with_name("test_jobs.py")), *options],
            env=environment(library) | {"FASTML_BENCH_RUNS": json.dumps(runs)},
            capture_output=True,
            text=True,
        )
        for line in re.findall(r"^(?:SKIPPED|FAILED|ERROR).*", finished.stdout, re.MULTILINE):
            print(f"{library}: {line}", file=sys.stderr)
        if finished.returncode and library == "fastml":
            sys.exit(finished.stdout + finished.stderr)
        if finished.returncode not in (0, 1):
            print(f"{library}: its process ended with status {finished.returncode}", file=sys.stderr)
        entries = json.loads(report.read_text() or "{}").get("benchmarks", [])
    return {
        (info["job"], info["runner"]): Timing(entry["stats"]["min"], np.array(info["answer"]))
        for entry in entries
        for info in [entry["extra_info"]]
    }


def compared(job: Job, timings: dict[str, Timing]) -> Row:
    """The job's result, from its timings by runner."""
    ours = timings["fastml"].seconds
    theirs, peer = min((timing.seconds, runner) for runner, timing in timings.items() if runner != "fastml")
    return {
        "job": job.name,
        "fastml_ms": rounded(ours * 1e3),
        "peer": peer,
        "peer_version": version_of(peer.partition(":")[0]),
        "peer_ms": rounded(theirs * 1e3),
        "ratio": rounded(theirs / ours),
        "goal": job.goal if use("fastml._kernels.ISA") == "avx512" else min(job.goal, NARROW_GOAL),
    }


def line_of(row: Row) -> str:
    short = ", short" if row["ratio"] < row["goal"] else ""
    return "| {job} | {fastml_ms:,g} | {peer} | {peer_ms:,g} | {ratio:,g}x | {goal:,g}x{0} |".format(short, **row)


def runs_by_library(jobs: list[Job], rivals_only: bool) -> dict[str, list[tuple[str, str]]]:
    """A job's rivals are the peers that are published as its fastest. A new job has all its peers."""
    published = read("jobs") if rivals_only else []
    runs: dict[str, list[tuple[str, str]]] = {}
    for job in jobs:
        rivals = {row["peer"] for row in published if row["job"] == job.name}
        for runner in job.runs:
            if runner == "fastml" or runner in rivals or not rivals:
                runs.setdefault(runner.partition(":")[0], []).append((job.name, runner))
    return runs


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    parser.add_argument("topic", nargs="?", choices=TOPICS, help="run this topic alone")
    parser.add_argument("-k", dest="pattern", default="", help="run only the jobs whose names match this pattern")
    parser.add_argument("--peers", nargs="*", help="run only these peers")
    parser.add_argument("--rivals", action="store_true", help="run only the peers that are published as the fastest")
    parser.add_argument("--publish", action="store_true", help="record the results, and update the manual from them")
    chosen = parser.parse_args()
    jobs = [
        job
        for topic, listed in TOPICS.items()
        if chosen.topic in (None, topic)
        for job in listed
        if re.search(chosen.pattern, job.name)
    ]
    timings: dict[str, dict[str, Timing]] = {job.name: {} for job in jobs}
    for library, listed in runs_by_library(jobs, chosen.rivals).items():
        if library == "fastml" or chosen.peers is None or library in chosen.peers:
            installed = find_spec(library) is not None
            print(f"{library}: {'timing' if installed else 'not installed, skipped'}", file=sys.stderr)
            if installed:
                for (name, runner), timing in time_library(library, listed).items():
                    timings[name][runner] = timing

    print(f"CPU: {cpu_name()}")
    use("fastml.show_config")()
    print("\n| job | fastml, ms | fastest peer | ms | ratio | goal |\n| --- | --: | --- | --: | --: | --- |")
    rows, wrong_peers, doubts = [], [], []
    for job in jobs:
        found = timings[job.name]
        if "fastml" in found and len(found) > 1:
            rows.append(compared(job, found))
            print(line_of(rows[-1]))
            verdict = judge({runner: timing.answer for runner, timing in found.items()}, job.tolerance)
            wrong_peers += [f"{job.name}: {peer} is wrong, by the others' answers" for peer in verdict.wrong_peers]
            doubts += [f"{job.name}: fastml may be wrong, as {peer} answers otherwise" for peer in verdict.unsettled]
        elif "fastml" in found:
            print(f"| {job.name} | {found['fastml'].seconds * 1e3:,.3g} | none installed | | | |")
    print(*wrong_peers, sep="\n")
    if chosen.publish and rows:
        record("jobs", rows)
    sys.exit("\n".join(doubts) or 0)


main()
