"""The published results: a CSV file in bench/results for each kind, each row with its CPU and its version of fastml."""

import csv
import platform
import re
import sys
from pathlib import Path
from typing import Any

from bench.job import use

FOLDER = Path(__file__).parent / "results"
Row = dict[str, Any]


def cpu_info() -> str:
    return Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""


def cpu_name() -> str:
    """A virtual machine may hide the product's name, but not its family and model."""
    fields = dict(re.findall(r"^(model name|cpu family|model)\s*: (.*)", cpu_info(), re.MULTILINE))
    if "cpu family" not in fields:
        return platform.processor() or platform.machine()
    return f"{fields['model name']} (family {fields['cpu family']}, model {fields['model']})"


def rounded(number: float) -> float:
    return float(f"{number:.3g}")


def read(kind: str) -> list[Row]:
    with (FOLDER / f"{kind}.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def record(kind: str, rows: list[Row]) -> None:
    """Replace the rows of the same jobs and instruction set, and bring the manual up to date."""
    machine = {
        "isa": use("fastml._kernels.ISA"),
        "cpu": cpu_name(),
        "threads": use("fastml._core.runtime.threads._default_count")(),
        "version": use("fastml.__version__"),
    }
    merged = {(row["isa"], row["job"]): row for row in [*read(kind), *(row | machine for row in rows)]}
    with (FOLDER / f"{kind}.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0] | machine), lineterminator="\n")
        writer.writeheader()
        writer.writerows(merged[key] for key in sorted(merged))
    use("bench.publish.publish")()
