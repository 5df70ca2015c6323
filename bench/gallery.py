"""Run scikit-learn's gallery under `python -m fastml`, and list any error that an example does not have without it.

The gallery is the folder `examples` in scikit-learn's source package. Examples that download are skipped.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import fastml

_DOWNLOADS = re.compile(r"\bfetch_\w+|urlopen|urlretrieve|scipy\.datasets|pooch|githubusercontent|read_\w+\(\s*f?.http")


def outcome(example: Path, prefix: list[str], timeout: float) -> tuple[str, str]:
    """One of "passed", "failed" and "timed out", and what the example wrote to stderr."""
    environment = os.environ | {"MPLBACKEND": "Agg", "PYTHONPATH": str(Path(fastml.__file__).parents[1])}
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as errors:
        command = [sys.executable, *prefix, example]
        try:
            done = subprocess.run(
                command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, stderr=errors, timeout=timeout
            )
        except subprocess.TimeoutExpired:
            return "timed out", ""
        errors.seek(0)
        return "failed" if done.returncode else "passed", errors.read()


def verdict(example: Path, timeout: float) -> tuple[str, str]:
    if _DOWNLOADS.search(example.read_text("utf-8")):
        return "skipped, as it downloads", ""
    result, errors = outcome(example, ["-m", "fastml", "--report"], timeout)
    if result == "failed":
        plain = outcome(example, [], timeout)[0]
        return "failed without fastml too" if plain == "failed" else "NEW ERROR", errors
    return "FAULT" if "FAULT" in errors else result, errors


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench.gallery", description=__doc__)
    parser.add_argument("examples", type=Path, help="the folder of examples")
    parser.add_argument("-k", dest="pattern", default="", help="run only the examples whose paths match this pattern")
    parser.add_argument("--timeout", type=float, default=300, help="seconds for each example")
    chosen = parser.parse_args()
    counts: Counter[str] = Counter()
    for example in sorted(chosen.examples.resolve().rglob("plot_*.py")):
        if re.search(chosen.pattern, name := example.relative_to(chosen.examples.resolve()).as_posix()):
            result, errors = verdict(example, chosen.timeout)
            counts[result] += 1
            print(f"{name}: {result}.", *re.findall(r"^fastml ran .*", errors, re.MULTILINE), flush=True)
            if result.isupper():
                print(errors, file=sys.stderr)
    print("; ".join(f"{result}: {count}" for result, count in counts.most_common()))
    return min(1, counts["NEW ERROR"] + counts["FAULT"])


if __name__ == "__main__":
    sys.exit(main())
