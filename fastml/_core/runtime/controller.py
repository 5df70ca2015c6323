"""Lets threadpoolctl see and limit the pool."""

from threadpoolctl import LibController, register  # type: ignore[import-untyped]

from fastml import __version__
from fastml._core.runtime.threads import set_default_count
from fastml._kernels.base import pool


class PoolController(LibController):  # type: ignore[misc]
    user_api = "openmp"  # so that a limit meant for scikit-learn's threads holds for those that replace them
    internal_api = "fastml"
    filename_prefixes = ("pool.",)
    check_symbols = ("fastml_thread_pool",)

    def get_num_threads(self) -> int:
        return pool.default_count()

    def set_num_threads(self, num_threads: int) -> None:
        set_default_count(num_threads)

    def get_version(self) -> str:
        return __version__


register(PoolController)
