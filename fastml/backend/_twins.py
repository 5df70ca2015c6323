"""Twins that are costly to make, kept for as long as what they were made from stays the same."""

import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from fastml._core.data.sparse import is_sparse

_kept: "weakref.WeakKeyDictionary[Any, tuple[Any, list[Any]]]" = weakref.WeakKeyDictionary()


def keep(model: Any, twin: Any, sources: Iterable[Any]) -> None:
    _kept[model] = twin, [bytearray(part) if isinstance(part, memoryview) else part for part in _parts(sources)]


def forget(model: Any) -> None:
    _kept.pop(model, None)


def recall(model: Any, sources: Iterable[Any]) -> Any:
    """The model's twin, or None if it has none or a source has changed."""
    twin, before = _kept.get(model, (None, []))
    now = list(_parts(sources))
    return twin if len(now) == len(before) and all(map(_is_unchanged, before, now)) else None


def _is_unchanged(before: Any, now: Any) -> bool:
    return before is now or (
        isinstance(before, (bytearray, str)) and isinstance(now, (memoryview, str)) and before == now
    )


def _parts(sources: Iterable[Any]) -> Iterator[Any]:
    """Arrays as their layout and bytes, and containers as their items."""
    for source in sources:
        if isinstance(source, np.ndarray):
            yield f"{source.shape} {source.strides} {source.dtype.str}"
            yield from source.flat if source.dtype.hasobject else [source.ravel("K").view(np.uint8).data]
        elif is_sparse(source):
            rows = source.tocsr()
            yield from _parts([str(rows.shape), rows.data, rows.indices, rows.indptr])
        elif isinstance(source, (list, tuple, dict)):
            yield str(len(source))
            yield from _parts(source.items() if isinstance(source, dict) else source)
        else:
            yield source
