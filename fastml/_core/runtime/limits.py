"""What the machine and its control group allow, and the refusal of work that exceeds it."""

import math
import os
import sys
from pathlib import Path

from fastml._kernels.base.pool import thread_count

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
_ALWAYS_FITS = 1 << 26
_TWO_DAYS = 2 * 86_400e9


def _read(file: Path) -> str:
    """A file's text. One that is absent or unreadable says nothing."""
    try:
        return file.read_text()
    except OSError:
        return ""


def _cgroups(controller: str) -> list[Path]:
    """The folders of this process's control groups and of those above them, under versions 2 and 1 (cgroups(7))."""
    folders = [_CGROUPS, _CGROUPS / controller]
    for line in _read(_MEMBERSHIP).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            folders += [_CGROUPS / controllers / group for group in (own, *own.parents)]
    return folders


def _numbers(folder: Path, *names: str) -> list[int]:
    """The positive numbers in these settings. "max", -1 and an empty file all mean no limit."""
    return [int(word) for name in names for word in _read(folder / name).split() if word.isdecimal() and int(word)]


def cpu_quota() -> float:
    """The cores' worth of time allowed. Python's own counts, `os.process_cpu_count` included, ignore it."""
    settings = (_numbers(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us") for folder in _cgroups("cpu"))
    return min((pair[0] / pair[1] for pair in settings if len(pair) == 2), default=math.inf)  # quota / period


def _physical_memory() -> int:
    if sys.platform == "win32":
        import ctypes

        status = (ctypes.c_uint64 * 8)(64)  # a MEMORYSTATUSEX, which starts with its own size and then the total
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return status[1]
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def memory_size() -> float:
    """The bytes of memory that this process can have at most."""
    caps = [cap for folder in _cgroups("memory") for cap in _numbers(folder, "memory.max", "memory.limit_in_bytes")]
    return min([_physical_memory(), *caps])


class TooLargeError(ValueError, MemoryError):
    """The work is too large for this machine. It can be caught as a ValueError or as a MemoryError."""


def require_memory(n_bytes: float, what: str, instead: str) -> None:
    """Refuse `what` if it needs more memory than there is, and say what to do `instead`."""
    if n_bytes > _ALWAYS_FITS and n_bytes > (size := memory_size()):
        raise TooLargeError(
            f"{what} would need {n_bytes / 1e9:,.1f} GB of memory, and there are {size / 1e9:,.1f} GB. {instead}"
        )


def require_time(nanoseconds: float, what: str, instead: str) -> None:
    """Refuse `what` if a rough estimate of its time on one core, shared among the threads, is over two days."""
    if nanoseconds > _TWO_DAYS and (days := nanoseconds / thread_count() / 86_400e9) > 2:
        raise TooLargeError(f"{what} would take about {days:,.0f} days. {instead}")
