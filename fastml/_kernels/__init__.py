"""The compiled loops, in rooms. A room's vector kernels are loaded from its folder for the chosen instruction set."""

import os
from collections.abc import MutableSequence

try:
    from fastml._kernels.cpu import instruction_sets
except ModuleNotFoundError:
    raise ImportError(
        f"The fastml in {os.path.dirname(__path__[0])} is source code whose kernels are not built, and it "
        "hides any installed fastml. Start Python from another folder to use the installed one, or build "
        "this one with `python -m pip install -e .` in the checkout."
    ) from None

_LEVELS = ("baseline", "dotprod", "avx2", "avx512")
_cap = os.environ.get("FASTML_ISA") or _LEVELS[-1]
if _cap not in _LEVELS:
    raise ValueError(f"FASTML_ISA must be one of {', '.join(_LEVELS)}; got {_cap!r}.")

ISA = [isa for isa in instruction_sets() if _LEVELS.index(isa) <= _LEVELS.index(_cap)][-1]


def add_instruction_set(room_path: MutableSequence[str]) -> None:
    room_path.insert(0, os.path.join(room_path[0], ISA))
