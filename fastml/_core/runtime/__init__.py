"""The machine: threads, limits and progress bars."""

from contextlib import suppress

from fastml._core.runtime import threads as threads  # which sizes the pool

with suppress(ImportError):  # threadpoolctl is optional
    from fastml._core.runtime import controller as controller
