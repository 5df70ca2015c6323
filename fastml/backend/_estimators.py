"""The accelerated classes, as the contract's tests list them."""

from types import SimpleNamespace

from fastml.backend._catalogue import targets

ADAPTERS = [
    SimpleNamespace(name=f"{target.module.removeprefix('sklearn.')}.{target.name}")
    for target in targets()
    if target.methods
]
