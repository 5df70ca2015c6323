"""Imports point down only, and a topic keeps out of another's private modules."""

import re
from pathlib import Path

import pytest

import fastml

pytestmark = pytest.mark.any_isa

# From the bottom up. A room may import from itself and from the rows above its own.
KERNELS = ["cpu", "base", "arrays", "distance", "linalg", "loss", "neighbors"]
FAMILIES = ["cluster", "hierarchy", "knapsack", "linear", "manifold", "mixture", "mlp", "recommend", "svm", "tree"]
LAYERS = [
    *([f"_kernels.{room}"] for room in KERNELS),
    [f"_kernels.{room}" for room in FAMILIES],
    ["_kernels.boosting", "_kernels.density"],  # on the stored tree, and on the spanning tree
    ["_core.display", "_core.docstrings", "_core.runtime", "_core.storage"],
    ["_core.data"],
    ["_core.arithmetic", "_core.drawing", "_core.estimator", "_core.folds", "_core.geometry", "_core.linalg"],
    ["_core.linear_classifier", "_core.optimise", "_core.trees"],
    ["distance", "hierarchy", "subsets"],
    ["decomposition", "knapsack", "linear_model", "metrics", "neighbors", "preprocessing"],
    ["cluster", "neural_network", "recommend", "svm", "tree"],
    ["ensemble", "manifold", "mixture"],
    ["plot"],
    ["backend", "distributed"],
]
LEVELS = {room: level for level, rooms in enumerate(LAYERS) for room in rooms}
ABOVE_THE_TOPICS = ("plot", "backend", "distributed")  # other faces of the topics, built from their parts

PACKAGE = Path(fastml.__file__).parent
SOURCES = sorted(path for path in PACKAGE.rglob("*") if path.suffix in (".py", ".pyi", ".pyx", ".pxd"))


def room_of(parts):
    return ".".join(parts[: 2 if parts[0] in ("_core", "_kernels") else 1])


def imports(text):
    """The dotted path below fastml of each name that is imported."""
    for module, names in re.findall(r"^\s*from fastml\.?(\S*) c?import (\([^)]*\)|.*)", text, re.MULTILINE):
        for name in names.strip("()").split(","):
            yield from ([*filter(None, module.split(".")), word] for word in name.split()[:1])
    yield from (module.split(".") for module in re.findall(r"^\s*c?import fastml\.(\S+)", text, re.MULTILINE))


def trespasses(room, text):
    for path in imports(text):
        if (other := room_of(path)) != room and other in LEVELS:
            private = not other.startswith("_") and any(part.startswith("_") for part in path)
            if LEVELS[other] >= LEVELS[room] or (private and room not in ABOVE_THE_TOPICS):
                yield f"{room} imports {'.'.join(path)}"


def test_the_check_can_fail():
    assert list(trespasses("_kernels.base", "from fastml._kernels.distance.tile cimport (\n    Tile,\n)"))
    assert list(trespasses("cluster", "    from fastml.hierarchy._cut import fcluster"))
    assert list(trespasses("svm", "from fastml import tree"))
    assert not list(trespasses("cluster", "from fastml.hierarchy import fcluster"))


def test_imports():
    found = []
    for path in SOURCES:
        room = room_of(path.relative_to(PACKAGE).with_suffix("").parts)
        if not room.endswith(("__init__", "__main__")):
            found += trespasses(room, path.read_text("utf-8"))
    assert found == []
