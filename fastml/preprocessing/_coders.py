"""How one column of a table becomes columns of a matrix.

A recipe is what `fit` learns of a column, as plain data that a model stores. A coder carries it out: on a whole
column with NumPy, or on one value in plain Python, which is many times quicker for a single record.
"""

from collections.abc import Hashable
from typing import Any

import numpy as np

from fastml._core.data.validation import Array
from fastml.preprocessing._table import (
    CONVERSIONS,
    Column,
    as_levels,
    as_numbers,
    as_vectors,
    band_of,
    gaps_from,
    in_order,
    varies,
)

Recipe = dict[str, Any]
Entries = tuple[Array | None, Array]  # a place and a value for each row; or None, and the values of the first places

_EXACT = 2.0**52  # below it, floats hold integers and their differences


class NotPlainError(ValueError):
    """A value needs the care that a whole column gets."""


def category_recipe(column: Column, most: float, least_count: float, drop_first: bool) -> Recipe:
    """At most `most` outputs. The levels that are too rare, or do not fit, are pooled in the last."""
    levels, places = as_levels(column)
    count_of = dict(zip(levels, np.bincount(places + 1, minlength=len(levels) + 1)[1:].tolist(), strict=True))
    kept = [level for level in in_order(levels) if count_of[level] >= least_count]
    pooled = len(kept) < len(levels) or len(kept) > most
    if pooled and len(kept) >= most:
        kept = in_order(sorted(kept, key=count_of.__getitem__, reverse=True)[: int(most) - 1])
    first = int(drop_first)
    return {"levels": kept[first:], "reference": kept[:first], "pooled": pooled and len(kept) >= first}


def number_recipe(present: Array, kind: str, scale: str | None) -> Recipe:
    """A value x becomes (x - origin - shift) / unit. The origin is one of the values, so no digits are lost to it."""
    scaled = scale is not None and kind != "boolean" and len(present) > 0
    origin = present.min(keepdims=True) if scaled else np.zeros(1)
    gaps = gaps_from(origin, present) if len(present) else np.zeros(1)
    reach = float(np.abs(gaps).max()) or 1.0
    mean = float((gaps / reach).mean()) * reach
    shift = mean if scaled and scale == "standard" else 0.0
    unit, band = 1.0, 0.0
    if scaled and varies(gaps, origin, kind, present.dtype):
        unit = float((gaps / reach).std()) * reach if scale == "standard" else reach
    elif scaled:
        band = band_of(gaps, origin, kind, present.dtype)
    return {"origin": origin, "shift": shift, "unit": unit, "mean": mean, "band": band}


def vector_recipe(column: Column) -> Recipe:
    vectors = as_vectors(column)
    present = ~np.isnan(vectors)
    return {"mean": (vectors / present.sum(axis=0).clip(1)).sum(axis=0, where=present)}


class Coder:
    """Writes a column's outputs, the last of which flags missing values if there were any in `fit`."""

    def __init__(self, name: Hashable, recipe: Recipe) -> None:
        self.name, self.recipe = name, recipe
        self.weight, self.flagged = recipe["weight"], recipe["flagged"]
        self.suffixes = self._suffixes() + [" is missing"] * self.flagged  # of the outputs' names

    def _suffixes(self) -> list[str]:
        return [""]

    def entries(self, column: Column) -> Entries:
        """The outputs other than the flag."""
        raise NotImplementedError

    def entry(self, level: Any) -> tuple[int, float]:
        """The place and value that `entries` gives a row with this tidy value. Any error means: ask `entries`."""
        raise NotPlainError


def _as_typed(level: Any) -> Any:
    """A float32 as it is written, such as 0.1, which is how a record or a float64 column will give it."""
    return float(str(np.float32(level))) if type(level) is float and float(np.float32(level)) == level else level


class Categories(Coder):
    """Its lookup, `place_of`, gives -1 to a level that has no output."""

    def __init__(self, name: Hashable, recipe: Recipe) -> None:
        super().__init__(name, recipe)
        levels = recipe["levels"]
        self.place_of = dict.fromkeys(recipe["reference"], -1) | {level: place for place, level in enumerate(levels)}
        self.place_of = {_as_typed(level): place for level, place in self.place_of.items()} | self.place_of
        self.otherwise = len(levels) if recipe["pooled"] else -1
        self.textual = {isinstance(level, str) for level in self.place_of}

    def _suffixes(self) -> list[str]:
        return [f"={level}" for level in self.recipe["levels"]] + [" is infrequent"] * self.recipe["pooled"]

    def places(self, column: Column) -> Array:
        levels, places = as_levels(column)
        if levels and self.textual and self.textual.isdisjoint(isinstance(level, str) for level in levels):
            known = next(iter(self.place_of))
            raise ValueError(f"Column {column.name!r} held values like {known!r} in fit, and now holds {levels[0]!r}.")
        return np.array([*(self.place_of.get(level, self.otherwise) for level in levels), -1])[places]

    def place(self, level: Any) -> int:
        if level is None:
            return -1
        if isinstance(level, str) not in self.textual:
            raise NotPlainError
        return self.place_of.get(level, self.otherwise)

    def entries(self, column: Column) -> Entries:
        places = self.places(column)
        return places, (places >= 0) * self.weight

    def entry(self, level: Any) -> tuple[int, float]:
        place = self.place(level)
        return place, (place >= 0) * self.weight


class Numbers(Coder):
    """Numbers, booleans and dates."""

    def _numbers(self, column: Column) -> tuple[Array, Array]:
        """The column as numbers, and where it has none."""
        return as_numbers(column, self.recipe["kind"]), column.missing

    def _number(self, level: Any) -> float | None:
        return None if level is None else CONVERSIONS[self.recipe["kind"]](level)

    def _scaled(self, gaps: Any) -> Any:
        return (gaps - self.recipe["shift"]) / self.recipe["unit"] * self.weight

    def entries(self, column: Column) -> Entries:
        recipe, (numbers, missing) = self.recipe, self._numbers(column)
        gaps = gaps_from(recipe["origin"], numbers)
        gaps[missing] = recipe["mean"]
        if recipe["band"]:  # a constant's rounding becomes exactly 0
            gaps[np.abs(gaps - recipe["mean"]) <= recipe["band"]] = recipe["shift"]
        return None, self._scaled(gaps)[:, None]

    def entry(self, level: Any) -> tuple[int, float]:
        number, origin = self._number(level), self.recipe["origin"].item()
        if self.recipe["band"] or max(abs(number or 0), abs(origin)) >= _EXACT:
            raise NotPlainError
        return 0, self._scaled(self.recipe["mean"] if number is None else number - origin)


class Ranks(Numbers):
    """An ordinal's place in its order. A level that is not there has no rank, like a missing one."""

    def __init__(self, name: Hashable, recipe: Recipe) -> None:
        super().__init__(name, recipe)
        self.order = Categories(name, recipe | {"reference": [], "pooled": False})

    def _numbers(self, column: Column) -> tuple[Array, Array]:
        ranks = self.order.places(column)
        return ranks, ranks < 0

    def _number(self, level: Any) -> float | None:
        rank = self.order.place(level)
        return None if rank < 0 else rank


class Vectors(Coder):
    """They are not scaled, since that would change the angles between embeddings."""

    def _suffixes(self) -> list[str]:
        return [f"[{i}]" for i in range(len(self.recipe["mean"]))]

    def entries(self, column: Column) -> Entries:
        vectors = as_vectors(column, len(mean := self.recipe["mean"]))
        return None, np.where(np.isnan(vectors), mean, vectors) * self.weight


def coder_for(name: Hashable, recipe: Recipe) -> Coder:
    return {"category": Categories, "ordinal": Ranks, "vector": Vectors}.get(recipe["kind"], Numbers)(name, recipe)
