"""What a program's processes share: a temporary folder, and the cores.

Each process that starts others keeps a file whose length is the number of them that are alive. They divide its cores.
"""

import atexit
import functools
import os
from contextlib import suppress

from fastml.backend._ledger import ledger


class Crew:
    def __init__(self) -> None:
        self.folder: str | None = None
        self.ancestors: tuple[int, ...] = ()  # the process ids, from the program's own down; none unless a worker
        self._pid = os.getpid()
        self._has_workers = False
        self.busy_threads: set[int] = set()  # those in a call to fastml

    def open(self) -> None:
        """Make the folder, if this is the program's first worker."""
        import shutil
        import tempfile

        def remove(folder: str, owner: int) -> None:
            if os.getpid() == owner:
                shutil.rmtree(folder, ignore_errors=True)

        if self.folder is None:
            with suppress(OSError):  # without one, the workers have a thread each and are missing from the report
                self.folder = tempfile.mkdtemp(prefix="fastml-")
                atexit.register(remove, self.folder, os.getpid())

    def join(self, folder: str | None, ancestors: tuple[int, ...]) -> None:
        self.folder = folder
        self.ancestors = ancestors
        self._pid = os.getpid()
        self._has_workers = False
        self.busy_threads.clear()
        ledger.restart(folder)

    def lineage(self) -> tuple[int, ...]:
        """The `ancestors` of this process's children."""
        return (*self.ancestors, self._pid)

    def count_workers(self, count: int) -> None:
        self._has_workers = True
        with suppress(OSError), open(self._count_file(self._pid), "ab") as file:
            file.truncate(count)

    def free_cores(self) -> int:
        """This process's share, less one for each busy thread but the caller's."""
        share = _core_count(self._pid)
        for pid in self.ancestors:
            try:
                share //= max(1, os.stat(self._count_file(pid)).st_size)
            except OSError:
                return 1
        return max(1, share + 1 - len(self.busy_threads))

    def _count_file(self, pid: int) -> str:
        if self.folder is None:
            raise FileNotFoundError
        return os.path.join(self.folder, f"{pid}.workers")

    def _after_fork(self) -> None:
        """A child of a bare `os.fork` counts as a worker only if its parent has started some."""
        self.join(self.folder, self.lineage() if self._has_workers else self.ancestors)


@functools.cache
def _core_count(pid: int) -> int:
    from fastml._core.runtime.threads import core_count

    return core_count()


crew = Crew()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=crew._after_fork)
