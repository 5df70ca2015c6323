"""The names and columns of pandas, Polars and PyArrow tables, read without importing any of them.

Attributes are looked up on the type, because a pandas object also answers to the names of its columns or rows.
"""

from collections.abc import Hashable, Iterable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

_FEW_ROWS = 2000  # Python numbers this many values in the time that Polars takes to plan a query


def has(data: Any, attribute: str) -> bool:
    """`hasattr`, which no name in the data can mislead."""
    return _type_has(type(data), attribute)  # type: ignore[arg-type]


@lru_cache(1024)
def _type_has(kind: type, attribute: str) -> bool:
    """Cached, since a miss on a type costs a formatted exception."""
    return hasattr(kind, attribute)


def is_frame(data: Any) -> bool:
    return has(data, "columns")


def is_series(data: Any) -> bool:
    return has(data, "to_numpy") and not is_frame(data)


def column_names(data: Any) -> list[Hashable] | None:
    """A frame's names, of any type; None for anything else."""
    names = data.column_names if has(data, "column_names") else data.columns if is_frame(data) else None
    return None if names is None else list(names)


def columns_of(frame: Any) -> Iterable[Any]:
    """Each column, as its library's series."""
    if has(frame, "iloc"):
        return (column for _, column in frame.items())
    return frame.columns if has(frame, "column_names") else (frame[name] for name in frame.columns)


def _type_name(series: Any) -> str:
    return str(series.type if has(series, "to_pylist") else series.dtype).lower()


def is_categorical(series: Any) -> bool:
    return _type_name(series).startswith(("categor", "enum", "dictionary"))


def is_boolean(series: Any) -> bool:
    return _type_name(series).startswith("bool")


def is_text(series: Any) -> bool:
    """Whether its type is text, or Python objects."""
    return _type_name(series).startswith(("object", "string", "large_string")) or _type_name(series) == "str"


def is_beyond_numpy(data: Any) -> bool:
    """Whether it is a series of 128-bit integers, or of PyArrow's categories with nulls, which NumPy would fill in."""
    if not is_series(data) or has(data, "iloc"):
        return False
    return is_categorical(data) and data.null_count > 0 if has(data, "to_pylist") else "int128" in _type_name(data)


def in_utc(series: Any) -> Any:
    """A pandas series of zoned times as plain ones in UTC, which is how the other libraries give theirs to NumPy."""
    return series.dt.tz_convert(None) if has(series, "iloc") and getattr(series.dtype, "tz", None) else series


def as_list(column: Any) -> list[Any]:
    """The values of a series, a vector or a sequence, unrounded."""
    for method in ("to_pylist", "to_list", "tolist"):
        if has(column, method):
            return getattr(column, method)()
    return list(column)


def as_objects(data: Any) -> NDArray[Any]:
    """A frame, a series or nested sequences as an array of their values, unrounded."""
    if is_frame(data):
        return np.stack([as_objects(column) for column in columns_of(data)]).T
    return np.fromiter(as_list(data), object, len(data)) if is_series(data) else np.array(data, object)


def distinct(column: Any) -> tuple[list[Any], NDArray[Any]]:
    """The values in a column, missing ones too, and each row's position among them."""
    if has(column, "factorize"):
        places, found = column.factorize()
        return [*found.tolist(), None], np.where(places < 0, len(found), places)
    if has(column, "dictionary_encode") and (is_categorical(column) or is_text(column)):
        # Decoded first, since each chunk has a dictionary of its own, which may hold repeats, nulls and unused values.
        encoded = (column.cast(column.type.value_type) if is_categorical(column) else column).dictionary_encode()
        whole = encoded.combine_chunks() if has(encoded, "combine_chunks") else encoded
        return [*whole.dictionary.to_pylist(), None], whole.indices.fill_null(len(whole.dictionary)).to_numpy()
    is_long_polars = has(column, "replace_strict") and len(column) > _FEW_ROWS
    if is_long_polars and (is_categorical(column) or _type_name(column) == "string"):
        found = column.unique(maintain_order=True).drop_nulls()
        places = column.replace_strict(found, np.arange(len(found)), default=len(found))
        return [*found.to_list(), None], places.to_numpy()
    if type(column) is np.ndarray and column.dtype.kind in "biuf":
        found, places = np.unique(column, return_inverse=True)
        return found.tolist(), places
    values = as_list(column)
    numbers = {value: number for number, value in enumerate(dict.fromkeys(values))}
    return list(numbers), np.fromiter(map(numbers.__getitem__, values), np.intp, len(values))


def require_same_index(**columns: Any) -> None:
    """Refuse pandas series that would pair differently by position and by label."""
    indexes = [(name, column.index) for name, column in columns.items() if has(column, "iloc")]
    for name, index in indexes[1:]:
        first, first_index = indexes[0]
        if len(index) == len(first_index) and not index.equals(first_index):
            raise ValueError(
                f"{first} and {name} have different indexes. Use {name}.loc[{first}.index] to pair them by label, "
                f"or {name}.to_numpy() to pair them by position."
            )
