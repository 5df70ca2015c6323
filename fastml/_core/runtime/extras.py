"""The optional dependencies, by the extra that brings each."""

from collections.abc import Iterator
from contextlib import contextmanager

_REQUIREMENTS = {"dask": "dask[array,distributed]", "plot": "matplotlib", "progress": "tqdm"}


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Put around the imports of an extra's packages, so that the lack of one says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{purpose} needs fastml's `{extra}` extra ({error}). "
            f'Install it with `python -m pip install "{_REQUIREMENTS[extra]}"`.',
            name=error.name,
        ) from error
