"""A tree's arrays in little room, for pickles. Each saving is made only if it gives every bit back."""

import math
from typing import Any

import numpy as np

from fastml._core.data.validation import Array
from fastml._core.storage import State

# What leaves hold, which is left out. In the other arrays it is zero.
_USUAL = {"children_left": -1, "children_right": -1, "feature": -2, "threshold": -2}

# The type and shape, a bit for each entry that is not the usual one (None if none is), and those entries.
_Packed = tuple[str, tuple[int, ...], Array | None, Array]


def _same_bits(a: Array, b: Array) -> bool:
    return a.shape == b.shape and a.tobytes() == b.tobytes()


def _narrowest(values: Array) -> Array:
    top = values.max(initial=0)
    for dtype in (np.min_scalar_type(int(top)), np.float32) if top < 2**32 else (np.float32,):
        narrow = values.astype(dtype)
        if _same_bits(narrow.astype(values.dtype), values):
            return narrow
    return values


def _pack(array: Array, usual: int) -> _Packed:
    entries, as_bits = array.ravel(), f"u{array.itemsize}"
    unusual = entries.view(as_bits) != np.array(usual, array.dtype).view(as_bits)
    kept = _narrowest(entries.compress(unusual))
    return array.dtype.name, array.shape, None if len(kept) == len(entries) else np.packbits(unusual), kept


def _unpack(packed: _Packed, usual: int) -> Array:
    dtype, shape, bits, kept = packed
    entries = np.full(math.prod(shape), usual, dtype)
    entries[slice(None) if bits is None else np.unpackbits(bits).view(bool).nonzero()[0]] = kept
    return entries.reshape(shape)


def _can_pack(array: Any) -> bool:
    return type(array) is np.ndarray and array.dtype.isnative and array.dtype.char in "bBhHiIlLqQfd"


def _depth_first_left(right: Array) -> Array:
    return np.where(right == -1, -1, np.arange(1, len(right) + 1, dtype=right.dtype))


def _shares(totals: Array, weights: Array) -> Array:
    return totals / weights.reshape(-1, 1, 1)


def compacted(arrays: State) -> State:
    """From `Tree.to_arrays`. Left children that follow their parents are dropped, and class shares become counts."""
    state = dict(arrays)
    value, weights = state["value"], state["weighted_n_node_samples"]
    if _same_bits(_depth_first_left(state["children_right"]), state["children_left"]):
        del state["children_left"]
    with np.errstate(all="ignore"):
        if _can_pack(value) and _can_pack(weights) and value.ndim == 3 and weights.shape == value.shape[:1]:
            totals = np.rint(value * weights.reshape(-1, 1, 1))
            if _same_bits(_shares(totals, weights), value):
                state["totals"] = totals
                del state["value"]
        packed = {name: _pack(array, _USUAL.get(name, 0)) for name, array in state.items() if _can_pack(array)}
    return {name: item for name, item in state.items() if name not in packed} | {"packed": packed}


def expanded(state: State) -> State:
    """The inverse of `compacted`."""
    arrays = dict(state)
    arrays |= {name: _unpack(packed, _USUAL.get(name, 0)) for name, packed in arrays.pop("packed").items()}
    if "children_left" not in arrays:
        arrays["children_left"] = _depth_first_left(arrays["children_right"])
    if "totals" in arrays:
        with np.errstate(all="ignore"):
            arrays["value"] = _shares(arrays.pop("totals"), arrays["weighted_n_node_samples"])
    return arrays
