"""The names that the families accelerate, read from their files without importing them."""

import ast
import functools
import os
import re
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

_FOLDER = os.path.join(os.path.dirname(__file__), "_families")
_DECLARATION = re.compile(r"^(CLASSES|FUNCTIONS) = (\{[^}]*\})", re.MULTILINE)


class Target(NamedTuple):
    """A peer's function or class."""

    module: str
    name: str
    methods: tuple[str, ...]  # none for a function
    family: str

    def code(self) -> ModuleType:
        return import_module(f"fastml.backend._families.{self.family}")


@functools.cache
def targets() -> list[Target]:
    found = []
    for family in sorted(name.removesuffix(".py") for name in os.listdir(_FOLDER) if name.endswith(".py")):
        with open(os.path.join(_FOLDER, f"{family}.py"), encoding="utf-8") as file:
            declarations = _DECLARATION.findall(file.read())
        for kind, literal in declarations:
            for path, words in ast.literal_eval(literal).items():
                if kind == "FUNCTIONS":
                    found += [Target(path, name, (), family) for name in words.split()]
                else:
                    module, _, name = path.rpartition(".")
                    found.append(Target(module, name, tuple(words.split()), family))
    return found


@functools.cache
def adapter_of(target: Target) -> Any:
    return getattr(target.code(), target.name)(getattr(import_module(target.module), target.name))
