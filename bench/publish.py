"""Put measured rows into the manual's table for their instruction set, and draw the chart from the tables."""

import math
import re
from pathlib import Path

from matplotlib.figure import Figure

from bench.catalogue import JOBS

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
HEADINGS = {"avx512": "AVX-512", "avx2": "AVX2"}
CHARTED = 1.2  # the least goal of a large job. Small and awkward ones are charted only if they lose.


def table_in(page: str, isa: str) -> re.Match[str]:
    """Its first group is the rows."""
    found = re.search(rf"^## With {HEADINGS[isa]}\n.*?^\| ---[^\n]*\n((?:\|[^\n]*\n)*)", page, re.MULTILINE | re.DOTALL)
    assert found, f"{PAGE} has no table for {isa}"
    return found


def by_job(lines: list[str]) -> dict[str, str]:
    return {line.split("|")[1].strip(): line for line in lines if "none installed" not in line}


def publish(lines: list[str], isa: str) -> None:
    page = PAGE.read_text("utf-8")
    table = table_in(page, isa)
    rows = by_job(table[1].splitlines()) | by_job(lines)
    page = page[: table.start(1)] + "".join(f"{rows[name]}\n" for name in JOBS if name in rows) + page[table.end(1) :]
    PAGE.write_text(page, "utf-8")
    draw(page)


def ratios_in(page: str, isa: str) -> dict[str, float]:
    rows = by_job(table_in(page, isa)[1].splitlines())
    return {name: float(row.split("|")[5].strip(" x").replace(",", "")) for name, row in rows.items()}


def draw(page: str) -> None:
    measured = {label: ratios_in(page, isa) for isa, label in HEADINGS.items()}
    losses = {name for ratios in measured.values() for name, ratio in ratios.items() if ratio < 1}
    names = [name for name, job in JOBS.items() if job.goal >= CHARTED or name in losses]
    figure = Figure(figsize=(9, 1 + 0.17 * len(names)), layout="constrained")
    ax = figure.subplots()
    for (label, ratios), marker in zip(measured.items(), "oD", strict=True):
        ax.plot([ratios.get(name, math.nan) for name in names], range(len(names)), marker, markersize=4.5, label=label)
    ticks = [0.5, 1, 2, 5, 10, 100, 1000]
    ax.axvline(1, color="black", linewidth=1)
    ax.set(xscale="log", ylim=(len(names), -1), title="Speed-up over the fastest peer, on two cores")
    ax.set_xticks(ticks, [f"{tick:,}x" for tick in ticks])
    ax.set_yticks(range(len(names)), names, fontsize=8)
    ax.grid(color="0.92")
    ax.legend(loc="upper right")
    figure.savefig(PAGE.with_name("speedups.png"), dpi=100)
