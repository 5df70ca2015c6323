"""The report of what fastml runs on."""

import platform

import numpy as np

from fastml._kernels import ISA, cpu
from fastml._kernels.base import pool


def show_config() -> None:
    """Print the instruction set and thread count in use, and the versions of fastml, Python and NumPy.

    Examples
    --------
    >>> import fastml
    >>> fastml.show_config()
    fastml: ...
    instruction set: ...
    threads: ...
    Python: ...
    NumPy: ...
    """
    from fastml import __version__

    print(f"fastml: {__version__}")
    print(f"instruction set: {ISA} (this CPU has {', '.join(cpu.instruction_sets())})")
    print(f"threads: {pool.thread_count()}")
    print(f"Python: {platform.python_version()} on {platform.system()} {platform.machine()}")
    print(f"NumPy: {np.__version__}")
