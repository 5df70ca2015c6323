"""The docstring entries that Dask's estimators share, and those that they take from their single-machine twins."""

import inspect
import re
from collections.abc import Callable
from typing import TypeVar

from fastml._core import docstrings

T = TypeVar("T")

documented = docstrings.documented.extended("""
X : Dask array or array-like of shape (n_samples, n_features)
    The samples, one in each row. A Dask data frame of numbers will also do.
""")


def with_sections_of(twin: type, *sections: str) -> Callable[[T], T]:
    """Put these sections of the twin's docstring before a class's examples."""

    def decorate(kind: T) -> T:
        if kind.__doc__ and twin.__doc__:  # `python -OO` drops docstrings
            theirs = re.split(r"\n\n(?=\w+\n---)", inspect.cleandoc(twin.__doc__))
            taken = "".join(f"{part}\n\n" for part in theirs if part.partition("\n")[0] in sections)
            kind.__doc__ = re.sub(
                r"(?m)^(?=(Attributes|Examples)\n)", lambda _: taken, inspect.cleandoc(kind.__doc__), count=1
            )
        return kind

    return decorate
