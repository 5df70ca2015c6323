"""The calls and seconds that went to each place, in this process and in its workers."""

import os
import re
import threading
from contextlib import suppress
from time import perf_counter
from typing import Any, Self

FASTML, REFUSED, FAULT, UNCOVERED, NOTE = "fastml", "original", "FAULT", "not covered", "note"

Key = tuple[str, str, str]  # the place, the name and the reason
Rows = dict[Key, tuple[int, float]]  # calls and seconds

_MOST_ROWS = 500


def first_sentence(error: Exception) -> str:
    return re.split(r"(?<=\.)\s|[\n\r\t]", str(error).strip())[0][:120] or type(error).__name__


class Ledger:
    """A worker may be killed at any time, so it keeps its rows in a file too. Each has a line, rewritten in place."""

    def __init__(self) -> None:
        self.restart(None)

    def restart(self, folder: str | None) -> None:
        """Start empty. `folder` is where this process, if it is a worker, leaves its file."""
        self._rows: Rows = {}
        self._forgotten: Rows = {}  # the workers' rows at the last reset
        self._lock = threading.RLock()
        self._path = folder and os.path.join(folder, f"{os.urandom(8).hex()}.rows")
        self._offsets: dict[Key, int] = {}

    def add(self, place: str, name: str, reason: str, seconds: float = 0.0) -> None:
        with self._lock:
            if place == REFUSED and (place, name, reason) not in self._rows and len(self._rows) > _MOST_ROWS:
                reason = "other reasons"
            _add(self._rows, (place, name, reason), 1, seconds)
            if self._path:
                with suppress(OSError):  # the program goes on, even if its parent has gone or the disk is full
                    self._write(self._path, (place, name, reason))

    def _write(self, path: str, key: Key) -> None:
        calls, seconds = self._rows[key]
        with open(path, "r+b" if self._offsets else "wb", buffering=0) as file:
            file.seek(self._offsets.setdefault(key, file.seek(0, os.SEEK_END)))
            file.write("\t".join([f"{calls:020d}", f"{seconds:020.6f}", *key]).encode(errors="replace") + b"\n")

    def read(self, folder: str | None, reset: bool) -> Rows:
        """The rows since the last reset, with those of the workers whose files are in `folder`."""
        workers = _rows_in(folder) if folder else {}
        with self._lock:
            rows = dict(self._rows)
            for key, (calls, seconds) in workers.items():
                old_calls, old_seconds = self._forgotten.get(key, (0, 0.0))
                if calls > old_calls:
                    _add(rows, key, calls - old_calls, seconds - old_seconds)
            if reset:
                self._rows.clear()
                self._forgotten = workers
        return rows


def _add(rows: Rows, key: Key, calls: int, seconds: float) -> None:
    old_calls, old_seconds = rows.get(key, (0, 0.0))
    rows[key] = old_calls + calls, old_seconds + seconds


def _rows_in(folder: str) -> Rows:
    rows: Rows = {}
    with suppress(FileNotFoundError):  # a cleaner of temporary files may have taken it
        for entry in os.listdir(folder):
            if entry.endswith(".rows"):
                with open(os.path.join(folder, entry), encoding="utf-8", errors="replace") as file:
                    whole_lines = file.read().split("\n")[:-1]
                for calls, seconds, place, name, reason in (line.split("\t") for line in whole_lines):
                    _add(rows, (place, name, reason), int(calls), float(seconds))
    return rows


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
