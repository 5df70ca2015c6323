"""Acting on a module once the program has imported it."""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Action = Callable[[ModuleType], None]


class Watcher:
    """A finder that finds nothing itself, but hears when the modules that it waits for have run."""

    def __init__(self) -> None:
        self._waiting: dict[str, list[Action]] = {}

    def after_import(self, name: str, action: Action) -> None:
        """Call `action` with the module, at once if it is already imported."""
        if (module := sys.modules.get(name)) is not None:
            action(module)
            return
        self._waiting.setdefault(name, []).append(action)
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def stop(self) -> None:
        self._waiting.clear()
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._waiting:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if (spec := finder.find_spec(name, path, target)) is not None:
                spec.loader = spec.loader and _Loader(spec.loader, self._imported)  # type: ignore[assignment]
                return spec
        return None

    def _imported(self, module: ModuleType) -> None:
        for action in self._waiting.pop(module.__name__, []):
            action(module)


class _Loader:
    """Stands for a module's loader until the module runs."""

    def __init__(self, loader: Any, done: Action) -> None:
        self._loader = loader
        self._done = done

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._done(module)


watcher = Watcher()
