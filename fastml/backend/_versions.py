"""The releases of the peers that the backend is tested with."""

import re
import sys

_TESTED = {"scipy": ("SciPy", (1, 15), (1, 18)), "sklearn": ("scikit-learn", (1, 7), (1, 10))}


def release(library: str) -> tuple[int, ...]:
    """The major and minor number of "scipy" or "sklearn", which has been imported."""
    return tuple(int(number) for number in re.findall(r"\d+", sys.modules[library].__version__)[:2])


def untested(library: str) -> str:
    """A sentence that says so, if this release is not one of those tested."""
    name, oldest, newest = _TESTED[library]
    if oldest <= release(library) <= newest:
        return ""
    tested = " to ".join(f"{major}.{minor}" for major, minor in (oldest, newest))
    return f"fastml is tested with {name} {tested}, and this is {sys.modules[library].__version__}."
