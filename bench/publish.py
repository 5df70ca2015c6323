"""Rewrite the tables of docs/benchmarks.md, and draw its chart, from the results in bench/results."""

import ast
import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import median

from matplotlib.figure import Figure

from bench.catalogue import FAMILIES, TOPICS
from bench.record import Row, read, rounded

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
ISAS = {"avx512": "AVX-512", "avx2": "AVX2"}
LARGE_MS = 20  # of the peer's time
FAMILY_OF = {job.name: FAMILIES[topic] for topic, jobs in TOPICS.items() for job in jobs}

Cells = Iterator[Iterable[object]]


def times(ratio: float | str) -> str:
    return f"{float(f'{float(ratio):.2g}') if float(ratio) < 100 else rounded(float(ratio)):,g}x"


def spread(rows: list[Row], column: str) -> str:
    """The median and the range."""
    values = [float(row[column]) for row in rows]
    if len(values) < 2:
        return "".join(map(times, values))
    return f"**{times(median(values))}** ({times(min(values))} to {times(max(values))})"


def by_family(rows: Iterable[Row]) -> dict[str, list[Row]]:
    grouped: dict[str, list[Row]] = {family: [] for family in FAMILIES.values()}
    for row in rows:
        if row["job"] in FAMILY_OF:
            grouped[FAMILY_OF[row["job"]]].append(row)
    return grouped


def widest(kind: str) -> list[Row]:
    """For a table with room for only one instruction set: the rows of the widest that has any."""
    rows = read(kind)
    isa = min((row["isa"] for row in rows), key=list(ISAS).index, default=None)
    return [row for row in rows if row["isa"] == isa]


def large_jobs(isa: str) -> dict[str, list[Row]]:
    return by_family(row for row in read("jobs") if row["isa"] == isa and float(row["peer_ms"]) >= LARGE_MS)


def families() -> Cells:
    wide, narrow = map(large_jobs, ISAS)
    yield "family", "fastest peers", *ISAS.values()
    for family, rows in wide.items():
        peers = sorted({row["peer"].partition(":")[0] for row in rows + narrow[family]})
        yield family, ", ".join(peers), spread(rows, "ratio"), spread(narrow[family], "ratio")


def losses() -> Cells:
    yield "job", "vectors", "fastml, ms", "fastest peer", "ms", "ratio"
    for row in sorted(read("jobs"), key=lambda row: float(row["ratio"])):
        if float(row["ratio"]) < 1 and row["job"] in FAMILY_OF:
            ours, theirs = (f"{float(row[column]):,g}" for column in ("fastml_ms", "peer_ms"))
            yield row["job"], ISAS[row["isa"]], ours, row["peer"].replace(":", ", "), theirs, times(row["ratio"])


def programs() -> Cells:
    yield "program", "what it does", "plain, s", "fastml, s", "ratio"
    for row in sorted(widest("programs"), key=lambda row: -float(row["ratio"])):
        purpose = ast.get_docstring(ast.parse((Path(__file__).parent / "programs" / f"{row['job']}.py").read_text()))
        yield f"`{row['job']}`", purpose, row["plain_s"], row["fastml_s"], times(row["ratio"])


def sweep() -> Cells:
    yield "the fastest peer takes", "inputs", "ratio", "below 1x", "below 2x"
    for label, least, most in (("0.05 to 1 ms", 0, 1), ("1 to 20 ms", 1, LARGE_MS), ("longer", LARGE_MS, math.inf)):
        rows = [row for row in widest("sweep") if least <= float(row["peer_ms"]) < most]
        below = (sum(float(row["ratio"]) < ratio for row in rows) for ratio in (1, 2))
        yield label, len(rows), spread(rows, "ratio"), *below


def cores() -> Cells:
    yield "family", "2 threads, real", "2, simulated", "16, simulated", "64, simulated"
    for family, rows in by_family(widest("cores")).items():
        if rows:
            pair = (times(median(float(row[column]) for row in rows)) for column in ("real_2", "simulated_2"))
            yield family, *pair, spread(rows, "simulated_16"), spread(rows, "simulated_64")


def markdown(cells: Cells) -> str:
    header, *rows = map(list, cells)
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in (header, ["---"] * len(header), *rows))


def draw() -> None:
    names = list(dict.fromkeys(FAMILIES.values()))
    figure = Figure(figsize=(8, 1 + 0.28 * len(names)), layout="constrained")
    ax = figure.subplots()
    for (isa, label), marker, shift in zip(ISAS.items(), "oD", (-0.17, 0.17), strict=True):
        rows = [(place + shift, row) for place, rows in enumerate(large_jobs(isa).values()) for row in rows]
        ratios, places = [float(row["ratio"]) for _, row in rows], [place for place, _ in rows]
        ax.plot(ratios, places, marker, markersize=4, alpha=0.75, label=label)
    ticks = [1, 2, 5, 10, 100, 1000]
    ax.axvline(1, color="black", linewidth=1)
    ax.set(xscale="log", ylim=(len(names) - 0.4, -0.6), title="Speed-up of each large job over its fastest peer")
    ax.set_xticks(ticks, [f"{tick:,}x" for tick in ticks])
    ax.set_yticks(range(len(names)), names)
    ax.grid(color="0.92")
    ax.legend(loc="upper right")
    figure.savefig(PAGE.with_name("speedups.png"), dpi=100)


def publish() -> None:
    """A table follows the comment that names its function."""
    page = PAGE.read_text("utf-8")
    for table in (families, losses, programs, sweep, cores):
        marker = f"<!-- bench.publish.{table.__name__} -->\n"
        before, after = page.split(marker)
        page = before + marker + "\n" + markdown(table()) + re.sub(r"\A\n(\|.*\n)*\n?", "\n", after)
    PAGE.write_text(page, "utf-8")
    draw()


if __name__ == "__main__":
    publish()
