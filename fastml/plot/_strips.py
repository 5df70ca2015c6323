"""The bars of colour that say something about each row or column of a heat map."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from fastml._core.data import frames
from fastml._core.data.targets import is_missing
from fastml._core.data.validation import Array
from fastml.plot._style import MOST_IN_LEGEND, palette

_RAMPS = ("Greens", "Purples", "Oranges", "Greys")


class Strip(NamedTuple):
    name: str
    colors: Array  # RGBA, for each row or column
    key: dict[str, Any]  # what the colours stand for


def as_strips(given: Any, count: int, side: str, before: list[Strip]) -> list[Strip]:
    """One for a vector, or one for each column of a frame or dict. They avoid the colours of those `before` them."""
    if given is None:
        return []
    if frames.is_frame(given):
        named = list(zip(frames.column_names(given) or [], frames.columns_of(given), strict=True))
    elif isinstance(given, Mapping):
        named = list(given.items())
    else:
        named = [(given.name if frames.has(given, "name") else None, given)]
    strips: list[Strip] = []
    for name, column in named:
        if isinstance(column, str) or not hasattr(column, "__len__") or len(column) != count:
            raise ValueError(f"{side}_colors must have a label, number or colour for each of the {count} {side}s.")
        values = [
            tuple(value) if np.iterable(value) and not isinstance(value, str | bytes) else value
            for value in frames.as_list(column)
        ]
        distinct = list(dict.fromkeys(value for value in values if not is_missing(value)))
        colors, key = _chosen_colors(distinct, f"{side}_colors", before + strips)
        by_value = dict(zip(distinct, colors, strict=True))
        rows = np.array([by_value.get(value, (1, 1, 1, 1)) for value in values], float)
        strips.append(Strip("" if name is None else str(name), rows, key))
    return strips


def _chosen_colors(values: list[Any], name: str, before: list[Strip]) -> tuple[Any, dict[str, Any]]:
    """A colour for each of some distinct values, and the key to them."""
    from matplotlib import colormaps
    from matplotlib.colors import is_color_like, to_rgba

    if all(is_color_like(value) and not (isinstance(value, str) and value[0] in "0123456789.") for value in values):
        colors = [to_rgba(value) for value in values]  # "red" may be a label as well as a colour, so it gets a key
        words = [(value, color) for value, color in zip(values, colors, strict=True) if str(value).isalnum()]
        return colors, dict(words) if len(words) <= MOST_IN_LEGEND else {}
    if any(isinstance(value, tuple) for value in values):
        raise ValueError(f"{name} must be a vector, or RGB colours from 0 to 1. Several bars need a dict or frame.")
    is_numeric = all(isinstance(value, Real) for value in values)
    if is_numeric and (len(values) > MOST_IN_LEGEND or any(value % 1 for value in values)):
        if not np.isfinite(numbers := np.array(values, float)).all():
            raise ValueError(f"{name} contains infinity.")
        # By rank, since a few outliers would leave all the other values pale.
        ramp, ranks = colormaps[_RAMPS[len(before) % len(_RAMPS)]], numbers.argsort().argsort()
        shades = ramp(0.1 + 0.9 * ranks / max(len(ranks) - 1, 1))
        shown = numbers.argsort()[[-1, len(ranks) // 2, 0]]
        return shades, {np.format_float_positional(numbers[i], 7, fractional=False, trim="-"): shades[i] for i in shown}
    ordered = sorted(values, key=None if is_numeric else str)
    skipped = sum(len(strip.key) for strip in before)
    skipped *= skipped + len(values) <= MOST_IN_LEGEND
    by_value = dict(zip(ordered, palette(skipped + len(values))[skipped:], strict=True))
    key = {str(value): color for value, color in by_value.items()}
    return [by_value[value] for value in values], key if len(key) <= MOST_IN_LEGEND else {}
