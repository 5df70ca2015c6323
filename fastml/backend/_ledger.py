"""The calls and seconds that went to each place."""

import re
import threading
from time import perf_counter
from typing import Any, Self

FASTML, REFUSED, FAULT, UNCOVERED, NOTE = "fastml", "original", "FAULT", "not covered", "note"

Key = tuple[str, str, str]  # the place, the name and the reason
Rows = dict[Key, tuple[int, float]]  # calls and seconds

_MOST_ROWS = 500


def first_sentence(error: Exception) -> str:
    return re.split(r"(?<=\.)\s|\n", str(error).strip())[0][:120] or type(error).__name__


class Ledger:
    def __init__(self) -> None:
        self.rows: Rows = {}
        self._lock = threading.Lock()

    def add(self, place: str, name: str, reason: str, seconds: float = 0.0) -> None:
        with self._lock:
            if place == REFUSED and (place, name, reason) not in self.rows and len(self.rows) > _MOST_ROWS:
                reason = "other reasons"
            calls, total = self.rows.get((place, name, reason), (0, 0.0))
            self.rows[place, name, reason] = calls + 1, total + seconds


ledger = Ledger()


class _Thread(threading.local):
    counted = 0.0  # the seconds that this thread has put in the ledger


_thread = _Thread()


class Stopwatch:
    """Enters a call in the ledger, with its seconds less those of the calls inside it."""

    def __init__(self, name: str, place: str) -> None:
        self.name = name
        self.place = place
        self.reason = ""

    def __enter__(self) -> Self:
        self._start = perf_counter() - _thread.counted
        return self

    def __exit__(self, *error: Any) -> None:
        seconds = perf_counter() - _thread.counted - self._start
        _thread.counted += seconds
        ledger.add(self.place, self.name, self.reason, seconds)
