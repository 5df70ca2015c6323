"""The format of stored models, and the way from an older one to today's.

To change what a class stores, raise FORMAT and give the class a step from the format before:

    _upgrades = {2: _renamed_weights}  # a function from a state in format 2 to the same in format 3
"""

from collections.abc import Callable, Mapping
from typing import Any

FORMAT = 4

State = dict[str, Any]
Upgrades = Mapping[int, Callable[[State], State]]  # by the format that a step reads


def stamped(state: State) -> State:
    return state | {"_format": FORMAT}


def upgraded(kind: type, stored: State) -> State:
    """A stored state in today's format, without its number. For each format, the base classes' steps come first."""
    state = dict(stored)
    found = state.pop("_format", None)
    if found not in range(1, FORMAT + 1):
        raise ValueError(
            f"This {kind.__name__} was stored in format {found}, and this fastml reads up to {FORMAT}. Upgrade fastml."
        )
    for version in range(found, FORMAT):
        for base in reversed(kind.__mro__):
            if step := vars(base).get("_upgrades", {}).get(version):
                state = step(state)
    return state
