"""Time fastml and each installed peer in a process of its own, check that they agree, and print the ratios."""

import argparse
import json
import os
import platform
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

# What holds each peer to AVX2, as FASTML_ISA=avx2 holds fastml.
AVX2_ALONE = {
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "FAISS_OPT_LEVEL": "avx2",
    "FAISS_SIMD_LEVEL": "AVX2",
    "AOCL_DA_ARCH": "zen3",
    "AOCL_ENABLE_INSTRUCTIONS": "AVX2",
}


class Timing(NamedTuple):
    seconds: float
    answer: Any


def cpu_info() -> str:
    return Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""


def environment(library: str) -> dict[str, str]:
    # These two, where a machine sets them, halve NumPy's speed. faiss's older OpenBLAS needs its core named.
    variables = {
        name: value for name, value in os.environ.items() if name not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    }
    if library == "faiss" and "avx512f" in cpu_info():
        variables["OPENBLAS_CORETYPE"] = "SkylakeX"
    return variables | (AVX2_ALONE if os.environ.get("FASTML_ISA") == "avx2" else {})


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


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.0f}" if seconds > 0.1 else f"{seconds * 1e3:.3g}"


def row(job: Job, timings: dict[tuple[str, str], Timing]) -> tuple[str, list[str]]:
    """The job's line in the table, and the peers whose answers differ from fastml's."""
    ours = timings[job.name, "fastml"]
    peers = {
        runner: timings[job.name, runner] for runner in job.runs if runner != "fastml" and (job.name, runner) in timings
    }
    if not peers:
        return f"| {job.name} | {milliseconds(ours.seconds)} | none installed | | | |", []
    allowed = job.tolerance * np.abs(ours.answer).max()
    differing = [runner for runner, timing in peers.items() if not np.abs(timing.answer - ours.answer).max() <= allowed]
    fastest = min(peers, key=lambda runner: peers[runner].seconds)
    goal = min(job.goal, 1) if use("fastml._kernels.ISA") != "avx512" else job.goal  # with less, it is to stay ahead
    ratio = peers[fastest].seconds / ours.seconds
    cells = [
        job.name,
        milliseconds(ours.seconds),
        fastest.replace(":", ", "),
        milliseconds(peers[fastest].seconds),
        f"{ratio:,.0f}x" if ratio > 100 else f"{ratio:.3g}x",
        f"{goal:,g}x{'' if ratio >= goal else ', short'}",
    ]
    return f"| {' | '.join(cells)} |", differing


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    parser.add_argument("topic", nargs="?", choices=TOPICS, help="run this topic alone")
    parser.add_argument("-k", dest="pattern", default="", help="run only the jobs whose names match this pattern")
    parser.add_argument("--peers", nargs="*", help="run only these peers")
    parser.add_argument("--publish", action="store_true", help="update docs/benchmarks.md and redraw its chart")
    chosen = parser.parse_args()
    jobs = [
        job
        for topic, listed in TOPICS.items()
        if chosen.topic in (None, topic)
        for job in listed
        if re.search(chosen.pattern, job.name)
    ]
    runs: dict[str, list[tuple[str, str]]] = {}
    for job in jobs:
        for runner in job.runs:
            runs.setdefault(runner.partition(":")[0], []).append((job.name, runner))
    timings: dict[tuple[str, str], Timing] = {}
    for library, listed in runs.items():
        if library == "fastml" or chosen.peers is None or library in chosen.peers:
            installed = find_spec(library) is not None
            print(f"{library}: {'timing' if installed else 'not installed, skipped'}", file=sys.stderr)
            if installed:
                timings |= time_library(library, listed)

    model = re.search(r"model name\s*: (.*)", cpu_info())
    print(f"CPU: {model[1] if model else platform.processor()}", flush=True)
    subprocess.run([sys.executable, "-c", "import fastml; fastml.show_config()"], check=True)
    print("\n| job | fastml, ms | fastest peer | ms | ratio | goal |\n| --- | --: | --- | --: | --: | --- |")
    lines, disagreements = [], []
    for job in jobs:
        if (job.name, "fastml") in timings:
            line, differing = row(job, timings)
            print(line)
            lines.append(line)
            disagreements += [f"{job.name}: {runner} gives a different answer" for runner in differing]
    if chosen.publish:
        use("bench.publish.publish")(lines, use("fastml._kernels.ISA"))
    sys.exit("\n".join(disagreements) or 0)


main()
