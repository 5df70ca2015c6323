"""Time each program from start to exit, with and without `python -m fastml`, and compare what it concludes.

The conclusions are the same if the words and whole numbers are, and every decimal is within 0.01 or 1%. That leaves
room for a forest, which is another draw from the same distribution.
"""

import argparse
import math
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from bench.job import DATA
from bench.record import record, rounded

PROGRAMS = {path.stem: path for path in sorted(Path(__file__).parent.glob("[a-z]*.py"))}
_DECIMAL = re.compile(r"(-?\d+\.\d+)(?![\d}]|, ')")  # but not a parameter's value in a dict


class Run(NamedTuple):
    seconds: float
    processor_seconds: float
    output: str


def run(*command: str | Path) -> Run:
    start, before = time.perf_counter(), os.times()
    output = subprocess.check_output([sys.executable, *command, DATA], text=True)
    seconds, after = time.perf_counter() - start, os.times()
    busy = after.children_user + after.children_system - before.children_user - before.children_system
    return Run(seconds, busy, output)


def same_conclusions(ours: str, theirs: str) -> bool:
    first, second = _DECIMAL.split(ours), _DECIMAL.split(theirs)
    return first[::2] == second[::2] and all(
        math.isclose(float(a), float(b), rel_tol=0.01, abs_tol=0.01)
        for a, b in zip(first[1::2], second[1::2], strict=True)
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench.programs", description=__doc__)
    parser.add_argument("-k", dest="pattern", default="", help="run only the programs whose names match this pattern")
    parser.add_argument("--repeat", type=int, default=1, help="take the fastest of this many runs")
    parser.add_argument("--publish", action="store_true", help="record the results, and update the manual from them")
    chosen = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # installed packages have their bytecode
    os.environ.setdefault("PYTHONPYCACHEPREFIX", str(Path(__file__).parents[2] / "build" / "bytecode"))
    print("| program | plain, s | fastml, s | speed-up | in processor time | conclusions |")
    print("| --- | --: | --: | --: | --: | --- |")
    rows, differences = [], []
    for name in filter(re.compile(chosen.pattern).search, PROGRAMS):
        run("-m", "fastml", PROGRAMS[name])  # which compiles what the program imports, and reads its data
        pairs = [(run(PROGRAMS[name]), run("-m", "fastml", PROGRAMS[name])) for _ in range(chosen.repeat)]
        plain, fast = map(min, zip(*pairs, strict=True))
        if not (same := same_conclusions(fast.output, plain.output)):
            differences.append(f"{name}, plain:\n{plain.output}{name}, with fastml:\n{fast.output}")
        ratios = f"{plain.seconds / fast.seconds:.2f}x | {plain.processor_seconds / fast.processor_seconds:.2f}x"
        print(
            f"| {name} | {plain.seconds:.2f} | {fast.seconds:.2f} | {ratios} | {'same' if same else 'OTHER'} |",
            flush=True,
        )
        times = {"plain_s": plain.seconds, "fastml_s": fast.seconds, "ratio": plain.seconds / fast.seconds}
        rows.append({"job": name} | {column: rounded(number) for column, number in times.items()})
    if chosen.publish and rows:
        record("programs", rows)
    print(*differences, sep="\n", end="", file=sys.stderr)
    return len(differences)


if __name__ == "__main__":
    sys.exit(main())
