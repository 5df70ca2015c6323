"""Put measured rows into the manual's table for their instruction set, and draw the chart from the tables."""

import re
from pathlib import Path

from matplotlib.figure import Figure

from bench.catalogue import JOBS

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
HEADINGS = {"avx512": "AVX-512", "avx2": "AVX2"}
CHARTED = 1.2  # the least goal of a job in the chart: the large jobs, and not the small and awkward ones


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


def draw(page: str) -> None:
    names = [name for name, job in JOBS.items() if job.goal >= CHARTED]
    figure = Figure(figsize=(9, 1 + 0.17 * len(names)), layout="constrained")
    ax = figure.subplots()
    for (isa, label), marker in zip(HEADINGS.items(), "oD", strict=True):
        rows = by_job(table_in(page, isa)[1].splitlines())
        places = [place for place, name in enumerate(names) if name in rows]
        ratios = [float(rows[names[place]].split("|")[5].strip(" x").replace(",", "")) for place in places]
        ax.plot(ratios, places, marker, markersize=4.5, label=label)
    ticks = [1, 2, 5, 10, 100, 1000]
    ax.axvline(1, color="black", linewidth=1)
    ax.set(xscale="log", ylim=(len(names), -1), title="Speed-up over the fastest peer, on two cores")
    ax.set_xticks(ticks, [f"{tick:,}x" for tick in ticks])
    ax.set_yticks(range(len(names)), names, fontsize=8)
    ax.grid(color="0.92")
    ax.legend(loc="upper right")
    figure.savefig(PAGE.with_name("speedups.png"), dpi=100)
