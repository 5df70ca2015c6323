"""The progress bar behind `verbose=True`."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Protocol

from fastml._core.runtime.extras import needs_extra
from fastml._kernels.base.pool import progress_reporter


class Report(Protocol):
    def __call__(self, done: int, total: int, note: str = "") -> None: ...


_SILENT: AbstractContextManager[Report] = nullcontext(lambda done, total, note="": None)


def progress(verbose: int, label: str, *, nested: bool = True) -> AbstractContextManager[Report]:
    """Show a bar if `verbose`. The `nested` kernels drive it, or else a loop that calls `report(done, total)`."""
    return _bar(label, nested) if verbose else _SILENT


@contextmanager
def _bar(label: str, nested: bool) -> Iterator[Report]:
    with needs_extra("progress", "The progress bar of verbose=True"):
        from tqdm.auto import tqdm

    with tqdm(desc=label, total=1, bar_format="{l_bar}{bar}| {elapsed}<{remaining}{postfix}") as bar:

        def report(done: int, total: int, note: str = "") -> None:
            if note:
                bar.set_postfix_str(note, refresh=False)
            bar.update(min(done / max(total, 1), 1) - bar.n)

        token = progress_reporter.set(report if nested else None)
        try:
            yield report
            report(1, 1)
        finally:
            progress_reporter.reset(token)
