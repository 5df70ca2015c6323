"""The ledger as a table."""

from fastml.backend._ledger import FASTML, FAULT, NOTE, REFUSED, UNCOVERED, Rows

_MOST_UNCOVERED = 8


def table(rows: Rows) -> str:
    def total(*places: str) -> tuple[int, float]:
        chosen = [row for (place, _, _), row in rows.items() if place in places]
        return sum(calls for calls, _ in chosen), sum(seconds for _, seconds in chosen)

    fast_calls, fast_seconds = total(FASTML)
    slow_calls, slow_seconds = total(REFUSED, FAULT)
    heading = f"fastml ran {fast_calls:,} of {fast_calls + slow_calls:,} calls, in {fast_seconds:.2f} s."
    if slow_calls:
        heading += f" The rest took {slow_seconds:.2f} s in the originals."
    if (uncovered := total(UNCOVERED))[0]:
        heading += f" What it does not cover took {uncovered[1]:.2f} s."

    costliest = sorted(rows, key=lambda key: -rows[key][1])
    listed = [key for place in (FASTML, REFUSED, FAULT) for key in costliest if key[0] == place]
    listed += [key for key in costliest if key[0] == UNCOVERED][:_MOST_UNCOVERED]
    width = max((len(name) for _, name, _ in listed), default=0)
    lines = [heading, f"{'calls':>8}  {'seconds':>8}  {'name':<{width}}  where"] if listed else [heading]
    for place, name, reason in listed:
        calls, seconds = rows[place, name, reason]
        lines.append(f"{calls:>8,}  {seconds:>8.2f}  {name:<{width}}  {f'{place}: {reason}' if reason else place}")
    lines += [f"Note on {name}: {note}" for place, name, note in sorted(rows) if place == NOTE]
    return "\n".join(lines)
