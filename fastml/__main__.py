"""Run a SciPy or scikit-learn program with fastml behind the names that it implements."""

import argparse
import os
import pkgutil
import sys
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import CodeType, ModuleType

from fastml import backend

parser = argparse.ArgumentParser(
    "python -m fastml", usage="%(prog)s [--report] (script.py | -m module) [args ...]", description=__doc__
)
parser.add_argument("--report", action="store_true", help="at the end, list where the time went, and why")
parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as python -m does")
parser.add_argument("script", nargs=argparse.REMAINDER, help="the program and its arguments")
chosen = parser.parse_args()
if not (command := (chosen.module or []) + chosen.script):
    parser.error("name a script, or a module after -m")
if chosen.module is None and not os.path.exists(command[0]):
    parser.error(f"there is no file {command[0]!r}")


def program() -> tuple[ModuleType, CodeType]:
    """The main module and its code, as Python would set them up. runpy would take the module down too early."""
    path = os.path.abspath(command[0])
    folder = None if chosen.module else pkgutil.get_importer(path)
    if not chosen.module and not sys.flags.safe_path:
        sys.path[0] = path if folder else os.path.dirname(os.path.realpath(path))
    if not chosen.module and not folder:
        main = ModuleType("__main__")
        main.__file__ = path
        return main, compile(Path(path).read_bytes(), path, "exec", dont_inherit=True)
    spec = folder.find_spec("__main__") if folder else find_spec(command[0])
    if spec and spec.submodule_search_locations is not None:
        spec = find_spec(f"{spec.name}.__main__")
    if spec is None:
        parser.error(f"{command[0]!r} has no module to run")
    main = module_from_spec(spec)
    main.__name__, command[0] = "__main__", command[0] if folder else spec.origin
    return main, spec.loader.get_code(spec.name)  # type: ignore[union-attr]


sys.argv = command
backend.enable(profile=chosen.report)
pid = os.getpid()
main, code = program()
sys.modules["__main__"] = main
try:
    exec(code, vars(main))
finally:
    if chosen.report and os.getpid() == pid:  # not in a forked child
        print(backend.report(), file=sys.stderr)
